"""What commands print and write. Names stay text, and files are written whole or not at all."""

import csv
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

import click

from postselect.symbolic.errors import InputError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_figure(figure: Any, path: Path, dpi: int) -> None:
    from matplotlib import rc_context

    # Journals refuse matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=dpi)


def to_json(value: Any) -> str:
    """Strict JSON for results, arrays and plain containers."""
    from postselect.numeric.report import plain

    return json.dumps(plain(value), indent=2, ensure_ascii=False, allow_nan=False)


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text starts a spreadsheet formula."""
    buffer = StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        ["'" + c if isinstance(c, str) and c.lstrip().startswith(tuple("=+-@")) else c for c in row]
        for row in rows
    )
    return buffer.getvalue()


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def table_text(rows: Sequence[Sequence[Any]], ratio: float = 1) -> str:
    """Aligned columns under the first row. Nothing is cut short, whatever the terminal's width.

    `ratio` is that of a value to its noise. A large one needs more digits, to keep limits apart.
    """
    digits = 4 + int(math.log10(min(max(ratio, 100), 1e13)))
    cells = [
        [
            f"{c:.{digits}g}" if isinstance(c, float) else printable("" if c is None else str(c))
            for c in row
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def deliver(
    text: Callable[[], str],
    rows: Sequence[Sequence[Any]],
    record: Callable[[], Any],
    figure: Callable[[], Any],
    notes: Sequence[str],
    options: dict[str, Any],
) -> None:
    """Print the result as `output_options` ask, after writing all of its files or none.

    Each form is made only if it is asked for, since a result can have a million rows.
    """
    out, plot = options["out"], options["plot"]
    if options["as_json"] and options["as_csv"]:
        raise InputError("choose --json or --csv, not both")
    forms = {".json": lambda: to_json(record()) + "\n", ".csv": lambda: csv_text(rows)}
    with ExitStack() as files:
        if out:
            files.enter_context(replacing(out)).write_text(forms[out.suffix.lower()](), "utf-8")
        if plot:
            import matplotlib

            matplotlib.use("Agg")
            save_figure(figure(), files.enter_context(replacing(plot)), dpi=150)
    form = ".json" if options["as_json"] else ".csv" if options["as_csv"] else None
    click.echo(forms[form]() if form else text() + "\n", nl=False)
    for note in notes if form != ".json" else ():
        click.echo(f"Note: {printable(note)}", err=bool(form))
