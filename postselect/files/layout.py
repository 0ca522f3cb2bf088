"""Which rows are titles, the header and data. What could be read two ways is refused."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from postselect.files.cells import SAMPLE, Cells, Sheet, TextFormat
from postselect.symbolic.errors import InputError

# Loose patterns, for telling data from headings. `TextFormat.number` is the strict one.
NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
MISSING = re.compile(r"NA|na|<NA>|(?i:-?nan|#?n/a|n\.[ad]\.|null|missing|#[\w/]+[!?])|[-–—.?]*")
DAMAGED = re.compile(rf"{MISSING.pattern}|\W*\d[\d.,]*\W*|(?i:[-+]?inf(inity)?|none)")
SPOILT = re.compile(rf"{DAMAGED.pattern}|[-+−(<>~$€£]*[.,]?\d.*|.* -?\d+[.,]\d+")
SUMMARY = re.compile(r"(grand )?totals?:?|sum|mean|average", re.I)
Rows = NDArray[np.int_]


class Grid(NamedTuple):
    """The data's cells and their lines, under their column names (None without a header)."""

    names: list[str] | None
    cells: Cells
    lines: Rows
    notes: list[str]


def find_table(sheet: Sheet, form: TextFormat) -> Grid:
    cells, lines, filled = sheet.cells, sheet.lines, sheet.cells.astype(bool)
    rows = np.flatnonzero(filled.any(axis=1))
    start = _first_data_row(sheet, rows, form.header)
    above, body = rows[:start], rows[start:]
    reach = cells.shape[1] - filled[body, ::-1].argmax(axis=1)
    headed = len(above) and any(cells[above[-1], 1:])
    if sheet.delimiter == "," and not form.delimiter and not headed:
        _refuse_split_numbers(sheet, body)
    names = None if form.header is False else _header(sheet, above, body, reach)
    if form.header is None and not names:
        _refuse_doubtful_first_row(sheet, body)
    elif form.header is None:
        _refuse_doubtful_title(sheet, above, body)
    width = len(names) if names else int(np.median(reach) + 0.5)
    width = _checked_width(sheet, body, reach, width, names)
    if SUMMARY.fullmatch(last := cells[body[-1], 0]) and len(body) > 1:
        raise InputError(
            f"line {lines[body[-1]]} ({last!r}) looks like a summary of the rows above; remove "
            "it, or rename it if it is data"
        )

    notes = [f"line {lines[i]} was read as a title" for i in (above[:-1] if names else above)]
    names = names and names + [""] * (width - len(names))
    used = [i for i in range(width) if (names and names[i]) or filled[body, i].any()]
    names = names and [names[i] for i in used]
    if len(used) < width:
        notes.append(f"{width - len(used)} empty column(s) were left out, and are not counted")
    if names and len(used) == 1:
        notes.append(f"line {lines[above[-1]]} ({names[0]!r}) was read as the header")
    top = above[-1] + 1 if names else body[0] if len(above) or used[1:] else 0
    # A one-column file has no other way to write an empty cell; pandas writes it as "".
    quoted = [i for i in range(body[-1], len(cells) - 1) if sheet.written(i) == '""']
    span = np.arange(top, max([body[-1], *quoted]) + 1)
    if len(used) == 1 and not form.skip_empty_rows:
        body = span
    elif len(empty := span[~filled[span].any(axis=1)]):
        notes.append(f"{len(empty)} empty row(s) were skipped, the first on line {lines[empty[0]]}")
    return Grid(names, cells[:, used][body], lines[body], notes)


def _numeric_columns(sheet: Sheet, body: Rows) -> NDArray[np.bool_]:
    return np.array([any(map(NUMERIC.fullmatch, cells)) for cells in sheet.cells[body[:SAMPLE]].T])


def _first_data_row(sheet: Sheet, rows: Rows, header: bool | None) -> int:
    """Its place in `rows`, which are those that are not empty."""
    cells, first = sheet.cells, int(np.sum(sheet.lines[rows] <= sheet.comments))

    def is_data(row: Cells) -> bool:
        return any(map(NUMERIC.fullmatch, row)) or all(map(SPOILT.fullmatch, row))

    if header is None:
        start = next((i for i in range(first, len(rows)) if is_data(cells[rows[i]])), len(rows))
    else:
        commented = first and len({np.count_nonzero(cells[i]) for i in rows[:2]}) == 1
        start = first + (header and not commented)
    if start >= len(rows):
        raise InputError("found no rows of numbers")
    numeric = _numeric_columns(sheet, rows[start:])
    # A row with a name and no values is data too, and never the header.
    while header is None and start > first and numeric.any():
        row = rows[start - 1]
        if not all(map(DAMAGED.fullmatch, cells[row, numeric])):
            break
        # One word may yet be a title that stands apart, or R's heading of a single column.
        from_r = re.fullmatch(r'"[^"]*"', sheet.written(row))
        if start == first + 1 and not any(cells[row, 1:]) and (from_r or row + 1 < rows[start]):
            break
        start -= 1
    return start


def _header(sheet: Sheet, above: Rows, body: Rows, reach: Rows) -> list[str] | None:
    if not len(above):
        return None
    row, width = above[-1], int(np.median(reach))
    names = [" ".join(cell.split()) for cell in sheet.cells[row]]
    names = names[: max(i + 1 for i, name in enumerate(names) if name)]
    if sheet.delimiter == " " and width == 1:
        return [" ".join(names)]
    if sheet.lines[row] <= sheet.comments:
        return names if len(names) == width else None
    if len(names) >= width:
        return names
    if not sheet.text or sheet.written(row).count(sheet.delimiter) + 1 >= width:
        return names + [""] * (width - len(names)) if names[1:] else None  # Else a padded title.
    if len(names) == 1 and row + 1 < body[0]:
        return None
    first = sheet.cells[body, 0].tolist()
    counted = first == [str(i + 1) for i in range(len(body))]
    quoted = sheet.written(body[0]).startswith('"')
    if len(names) == width - 1 and (counted or quoted or not any(map(SPOILT.fullmatch, first))):
        return ["", *names]  # R leaves out the heading of its row names.
    raise InputError(
        f"line {sheet.lines[row]} ({', '.join(names)[:60]!r}) has {len(names)} heading(s), but "
        f"the rows below have {width} cells; if it is a title, pass --skip-rows "
        f"{sheet.lines[row]}, or else check --delimiter and --decimal"
    )


def _checked_width(
    sheet: Sheet, body: Rows, reach: Rows, width: int, names: list[str] | None
) -> int:
    """A row that lost or gained a delimiter has its values in the wrong columns."""
    if not sheet.text:
        return max(width, int(reach.max()))

    def count(row: int) -> int:
        return sheet.written(row).count(sheet.delimiter) + 1

    widest, others = int(reach.max()), [*body[reach <= width], *([body[0] - 1] if names else [])]
    if widest > width and all(count(row) >= widest for row in others):
        width = widest  # The last column is mostly empty.
    for row, last in zip(body[reach != width], reach[reach != width], strict=True):
        if last > width or count(row) < width:
            found = last if last > width else count(row)
            column = names[found] if names and found < len(names) else min(found, width) + 1
            title = f", pass --header, or --skip-rows {sheet.lines[row]} if it is a title"
            title = title if row == body[0] and not names else ""
            raise InputError(
                f"line {sheet.lines[row]} ({sheet.written(row)[:40]!r}) has {found} cell(s) where "
                f"{'the header has' if names else 'other rows have'} {width}, so column {column!r} "
                f"is {'extra' if last > width else 'missing'}; mend or remove the line{title}, or "
                "check --delimiter and --decimal"
            )
    for row in body[np.diff(sheet.lines)[body] > 1]:
        parts = sheet.written(row).split("\n")
        if all(part.count(sheet.delimiter) + 1 >= width for part in parts):
            raise InputError(f"line {sheet.lines[row]} runs into the next; check its quotes")
    return width


def _refuse_split_numbers(sheet: Sheet, body: Rows) -> None:
    """Under no header of several names, 1,5 may be one number or two."""
    one_number = re.compile(
        r"[-+]?([\d.]*\d|(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d*)?)"
    )
    if all(one_number.fullmatch(sheet.written(i).strip()) for i in body):
        for row in (i for i in body if "," in sheet.written(i)):
            raise InputError(
                f"line {sheet.lines[row]}: {sheet.written(row)!r} may be one number or several; "
                "pass --decimal , or --thousands , for one, or --delimiter , for several"
            )


def _refuse_doubtful_first_row(sheet: Sheet, body: Rows) -> None:
    """A header may hold numbers: years, doses, or the 0, 1, 2, ... that pandas writes."""
    line, first, numeric = sheet.lines[body[0]], sheet.cells[body[0]], _numeric_columns(sheet, body)
    header = f"--header --skip-rows {line - 1}" if line - 1 > sheet.comments else "--header"
    for i in np.flatnonzero(numeric):
        if not SPOILT.fullmatch(first[i]):
            raise InputError(
                f"line {line}, column '{i + 1}' holds {first[i][:40]!r} among numbers; mend it, or "
                f"pass {header} if the line is a header, or --skip-rows {line} if it is a title"
            )

    def rough(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return np.nan

    values = np.vectorize(rough, [float])(sheet.cells[body[:SAMPLE]][:, numeric])
    values[np.isinf(values)] = np.nan
    values = values[:, np.isfinite(values[0]) & np.isfinite(values[1:]).any(axis=0)]
    whole = all(cell.lstrip("-").isdigit() for cell in first[numeric] if NUMERIC.fullmatch(cell))
    corner = whole and not first[0] and all(sheet.cells[body[1:], 0]) and not numeric[0]
    if values.size and (corner or _stands_apart(values[0], values[1:], whole)):
        raise InputError(
            f"line {line} ({', '.join(filter(None, first))[:40]}) stands apart from the rows "
            f"below, so this first row may be a header; pass {header} or --no-header"
        )


def _stands_apart(first: NDArray[np.float64], rest: NDArray[np.float64], whole: bool) -> bool:
    """Whether `first` reads as headings: far from the values, or a run that they do not follow."""
    size, steps = len(first), np.diff(first)
    if len(set(first)) < size or not (whole or size > 2):
        return False
    with np.errstate(all="ignore"):
        low, high = np.nanmin(rest, axis=0), np.nanmax(rest, axis=0)
        # A few rows understate their spread, and a column of zeros has none.
        spread = np.maximum(high - low, np.abs(high) / len(rest) ** 2) * (3 + 12 / len(rest))
        far = (np.maximum(first - high, low - first) > spread) & (spread > 0)
    rising = bool(whole and (steps > 0).all())
    years = size > 1 and first[0] >= 1800 and first[-1] <= 2100 and steps.max() <= 10
    counting = first.tolist() == [*range(size)]
    fractions = (rest % 1 != 0).any(axis=1).all() if counting else (rest % 1 != 0).mean() > 0.75
    return bool(
        2 * far.sum() > size
        or (rising and years and not np.array_equal(np.diff(rest[0]), steps))
        or (rising and fractions and (size > 2 or counting or steps.tolist() == [1]))
        or (rising and counting and size > 2)
    )


def _refuse_doubtful_title(sheet: Sheet, above: Rows, body: Rows) -> None:
    """A title stands apart, or cannot head the columns. Else the "header" may be a bad row."""
    if len(above) < 2 or above[-2] + 1 < above[-1] or sheet.lines[above[-2]] <= sheet.comments:
        return
    title, header = sheet.cells[above[-2:]].astype(bool)
    numeric = _numeric_columns(sheet, body)
    # R's header is one cell short, as its row names have no heading.
    quoted = all(sheet.written(row).startswith('"') for row in above[-2:])
    from_r = quoted and title.sum() == header.sum() - 1
    if title[numeric & header].all() or from_r:
        upper, lower = sheet.lines[above[-2:]]
        raise InputError(
            f"line {lower} ({' '.join(sheet.cells[above[-1]]).strip()[:40]!r}) is not numbers, and "
            f"line {upper} may be the header; mend or remove line {lower} if it holds data or "
            f"units, or pass --skip-rows {upper} if it is the header"
        )
