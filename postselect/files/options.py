"""For commands that read tables and write them: the options, and output that keeps names text."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from typing import Any

import click

from postselect.files.output import json_option, replacing
from postselect.symbolic.errors import InputError

NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def stacked(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several click options as one decorator."""

    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


# These reach the command as the keywords that `postselect.files.tables.read_table` takes.
file_options = stacked(
    click.option("--delimiter", help="One character, tab or space. [default: as the file shows]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--thousands", help="The mark that groups thousands."),
    click.option("--header/--no-header", default=None, help="Whether the first row is names."),
    click.option("--skip-rows", type=click.IntRange(0), default=0, help="Lines to pass over."),
    click.option("--skip-empty-rows", is_flag=True, help="Allow gaps in a one-column file."),
)

output_options = stacked(
    json_option,
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV."),
    click.option("--out", type=NEW_FILE, help="Also write the result to a .json or .csv file."),
    click.option("--plot", type=NEW_FILE, help="Write a figure: .png, .pdf or .svg."),
)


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


def table_text(rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns under the first row. Nothing is cut short, whatever the terminal's width."""
    cells = [
        [
            f"{c:.6g}" if isinstance(c, float) else printable("" if c is None else str(c))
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
    record: Callable[[], str],
    figure: Callable[[], Any],
    notes: Sequence[str],
    options: dict[str, Any],
) -> None:
    """Print the result as `output_options` ask, after writing all of its files or none."""
    out, plot = options["out"], options["plot"]
    if options["as_json"] and options["as_csv"]:
        raise InputError("choose --json or --csv, not both")
    forms = {".json": lambda: record() + "\n", ".csv": lambda: csv_text(rows)}
    with ExitStack() as files:
        if out:
            if out.suffix.lower() not in forms:
                raise InputError(f"--out is {out}; give a name that ends in .json or .csv")
            files.enter_context(replacing(out)).write_text(forms[out.suffix.lower()](), "utf-8")
        if plot:
            if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
                raise InputError(f"--plot is {plot}; give a name that ends in .png, .pdf or .svg")
            import matplotlib

            matplotlib.use("Agg")
            figure().savefig(files.enter_context(replacing(plot)), dpi=150)
    form = ".json" if options["as_json"] else ".csv" if options["as_csv"] else None
    click.echo(forms[form]() if form else text() + "\n", nl=False)
    for note in notes if form != ".json" else ():
        click.echo(f"Note: {printable(note)}", err=bool(form))
