"""Delimited text as spreadsheets and people save it. What could be read two ways is refused."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from postselect.symbolic.errors import InputError

# Loose patterns, for telling data from headings. `TextFormat.number` is the strict one.
NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
SPOILT = re.compile(
    r"[-+−(<>~$€£]*[.,]?\d.*|.* -?\d+[.,]\d+|[-+]?(na|nan|n/a|null|none|inf|#\S+|\W+)", re.I
)
COMMENT = re.compile(r"[#%]+(\s+|$)")
SAMPLE = 200
"""The delimiter is the one that this many lines show."""
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TextFormat:
    """The options that settle how a text file is read. None means "as the file shows"."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_empty_rows: bool = False

    def number(self) -> re.Pattern[str]:
        point, whole = re.escape(self.decimal or "."), "[0-9]+"
        if self.thousands:
            whole = rf"([1-9][0-9]{{0,2}}({re.escape(self.thousands)}[0-9]{{3}})+|[0-9]+)"
        real = rf"({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+−]?[0-9]+)?"
        return re.compile(rf"[-+−]?{real}|\(?([-+]?{real} ?[-+] ?|[-+]?){real}[ij]\)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Grid(NamedTuple):
    """Rows of equal length, under their column names (None without a header)."""

    names: list[str] | None
    rows: list[Row]
    delimiter: str
    notes: list[str]


def read_grid(text: str, form: TextFormat) -> Grid:
    lines, skip = text.split("\n"), form.skip_rows
    delimiter = DELIMITER_NAMES.get(form.delimiter or "", form.delimiter)
    if stated := re.fullmatch(r"sep=(.)", lines[0]):  # Excel's own way of naming it.
        delimiter, skip = delimiter or stated[1], max(skip, 1)
    if delimiter and len(delimiter) != 1:
        raise InputError(f"--delimiter must be one character, tab or space, not {delimiter!r}")
    comments = set()
    for number, line in enumerate(lines[skip:], skip + 1):
        if mark := COMMENT.match(line):  # np.savetxt writes its header as a comment.
            lines[number - 1] = line[mark.end() :]
            comments.add(number)
        elif line.strip():
            break
    sample = enumerate(lines[skip : skip + SAMPLE], skip + 1)
    delimiter = delimiter or _delimiter([line for n, line in sample if n not in comments], form)
    rows = _split(lines, skip, delimiter)
    filled = [row for row in rows if any(row.cells)]
    plain = [row for row in filled if row.line not in comments]
    if form.header is None:
        body = next((plain[i:] for i, row in enumerate(plain) if _is_data(row)), [])
    else:
        body = plain[form.header and not comments :]
    if not body:
        raise InputError("found no rows of numbers")
    above = [row for row in filled if row.line < body[0].line]
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    names = None if form.header is False else _header(above, body, width, comments, delimiter)
    if delimiter == "," and not form.delimiter and not (names and len(names) > 1):
        _refuse_split_numbers(body, lines)
    if names is None and form.header is None:
        _refuse_doubtful_first_row(body)
    titles = above[:-1] if names else above
    _refuse_doubtful_titles([row for row in above[:-1] if row.line not in comments], above)
    names = _squared(names, body, width)
    notes = [f"line {row.line} was read as a title" for row in titles]

    used = [i for i in range(width) if (names and names[i]) or any(row.cells[i] for row in body)]
    if len(used) < width or any(len(row.cells) > width for row in body):
        body = [Row(line, [cells[i] for i in used]) for line, cells in body]
        names = names and [names[i] for i in used]
    if len(used) < width:
        notes.append(f"{width - len(used)} empty column(s) were left out, and are not counted")
    if names and len(used) == 1:
        notes.append(f"line {above[-1].line} ({names[0]!r}) was read as the header")
    top = above[-1].line if names else body[0].line if above or used[1:] else skip
    # A one-column file has no other way to write an empty cell; pandas writes it as "".
    empty = [
        line
        for line, cells in rows
        if line > top and not any(cells) and (line < body[-1].line or lines[line - 1] == '""')
    ]
    if empty and len(used) == 1 and not form.skip_empty_rows:
        raise InputError(
            f"line {empty[0]}, column {names[0] if names else 1!r} is empty; "
            "fill it in, or pass --skip-empty-rows"
        )
    if empty:
        notes.append(f"{len(empty)} empty row(s) were skipped, the first on line {empty[0]}")
    return Grid(names, body, delimiter, notes)


def _delimiter(sample: list[str], form: TextFormat) -> str:
    """The first usual delimiter that most rows have, outside quotes."""
    sample = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in sample if line.strip()]
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    if "," in (form.decimal, form.thousands):
        number = TextFormat(decimal=form.decimal, thousands=form.thousands).number()
        cell = re.compile(r"[^\s;|]+")
        sample = [cell.sub(lambda m: "0" if number.fullmatch(m[0]) else m[0], s) for s in sample]
    spaced = re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?( +[-+]?\d+(,\d+)?(e[-+]?\d+)?)+", re.I)
    sample = ["0 0" if spaced.fullmatch(line) else line for line in sample]  # 1,5 2,5
    for mark in "\t;|, ":
        if 2 * sum(mark in line for line in sample) >= len(sample) and mark != form.thousands:
            return mark
    return "," if any(re.search(r"\d,\d", line) for line in sample) else "\t"


def _split(lines: list[str], skip: int, delimiter: str) -> list[Row]:
    kept = lines[skip:]
    if delimiter == " ":
        kept = [line.replace("\t", " ").strip() for line in kept]
    text = io.StringIO("\n".join(kept))
    # Strict, since a quote that never closes would swallow the rows below it.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], skip + 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be split ({error}); check its quotes") from None
    return rows


def _is_data(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell]
    return any(map(NUMERIC.fullmatch, cells)) or all(map(SPOILT.fullmatch, cells))


def _header(
    above: list[Row], body: list[Row], width: int, comments: set[int], delimiter: str
) -> list[str] | None:
    if not above:
        return None
    line, names = above[-1]
    if delimiter == " " and width == 1:
        return [" ".join(names)]
    padded_title = len(names) == width and sum(map(bool, body[0].cells[1:])) and not any(names[1:])
    if padded_title or (line in comments and len(names) != width):
        return None
    return [" ".join(name.split()) for name in names]


def _squared(names: list[str] | None, body: list[Row], width: int) -> list[str] | None:
    """Check that every row is as wide as the rest, and give each column its name."""
    if names is not None:
        first = [row.cells[0] for row in body]
        counted = first == [str(i + 1) for i in range(len(body))]
        filled = max(len(row.cells) - _trailing_blanks(row.cells) for row in body)
        if len(names) == filled - 1 and (counted or not any(map(SPOILT.fullmatch, first))):
            names = ["", *names]  # R leaves out the heading of its row names.
        if len(names) < min(filled, width) or any(names[width:]):
            raise InputError(
                f"the header ({', '.join(names)!r}) has {len(names)} cell(s), but the rows from "
                f"line {body[0].line} have {width}; if it is a title, pass --skip-rows "
                f"{body[0].line - 1}, or else check --delimiter and --decimal"
            )
        names = (names + [""] * width)[:width]
    for line, cells in body:
        if len(cells) < width or any(cells[width:]):
            short = len(cells) < width
            column = (names and short and names[len(cells)]) or min(len(cells), width) + 1
            raise InputError(
                f"line {line} ({' '.join(cells)[:40]!r}) has {len(cells)} cell(s) where other rows "
                f"have {width}, so column {column!r} is {'missing' if short else 'extra'}; mend "
                "the line, or check --delimiter, --decimal and --skip-rows"
            )
    return names


def _trailing_blanks(cells: list[str]) -> int:
    return next(i for i, cell in enumerate(reversed(cells)) if cell)


def _refuse_split_numbers(body: list[Row], lines: list[str]) -> None:
    """Under no header of several names, 1,5 may be one number or two."""
    one_number = re.compile(r"[-+]?[\d.]*\d(,\d+([eE][-+]?\d+)?)?|[-+]?\d{1,3}(,\d{3})+(\.\d*)?")
    texts = [lines[row.line - 1].strip() for row in body]
    grouped = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),.*")
    split = [(row.line, text) for row, text in zip(body, texts, strict=True) if "," in text]
    if split and all(map(one_number.fullmatch, texts)) and all(grouped.match(t) for _, t in split):
        raise InputError(
            f"line {split[0][0]}: {split[0][1]!r} may be one number or several; "
            "pass --decimal , or --thousands , for one, or --delimiter , for several"
        )


def _refuse_doubtful_first_row(body: list[Row]) -> None:
    """A header may hold numbers; pandas even heads unnamed columns 0, 1, 2, ..."""
    line, cells = body[0]
    for i, (cell, below) in enumerate(zip(cells, body[-1].cells, strict=False)):
        if cell and not SPOILT.fullmatch(cell) and NUMERIC.fullmatch(below):
            raise InputError(
                f"line {line}, column '{i + 1}' holds {cell[:40]!r} among numbers; mend it, or "
                f"pass --header if the line is a header, or --skip-rows {line} if it is a title"
            )
    whole = (all(cell.lstrip("-").isdigit() for cell in row.cells) for row in body[1:])
    if body[1:] and cells == [*map(str, range(len(cells)))] and (cells[2:] or not any(whole)):
        raise InputError(
            f"line {line} ({', '.join(cells)[:40]}) may be column numbers or data; "
            "pass --header or --no-header"
        )


def _refuse_doubtful_titles(titles: list[Row], above: list[Row]) -> None:
    """A title is narrower than the header, or stands apart. Else the "header" may be a bad row."""
    if not titles:
        return
    title, header = titles[-1], above[-1]
    narrower = sum(map(bool, title.cells)) < sum(map(bool, header.cells))
    if not narrower and title.line + 1 == header.line:
        raise InputError(
            f"line {header.line} ({' '.join(header.cells)[:40]!r}) is not numbers, and line "
            f"{title.line} may be the header; mend the line, or pass --skip-rows {title.line} if "
            f"line {header.line} is the header"
        )
