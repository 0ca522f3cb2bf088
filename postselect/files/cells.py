"""Text files and workbooks, split into cells by pandas. Every cell stays text."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from postselect.symbolic.errors import InputError, LimitError

Cells = NDArray[np.object_]
SAMPLE = 200
"""The delimiter, and which columns hold numbers, are what this many rows show."""
MAX_CELLS = 50_000_000
COMMENT = re.compile(r"[#%]+(\s+|$)")
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TextFormat:
    """The options that settle how a file is read. None means "as the file shows"."""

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
            group = re.escape(SPACES if self.thousands == " " else self.thousands)
            whole = rf"([1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+|[0-9]+)"
        real = rf"({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+−]?[0-9]+)?"
        return re.compile(rf"[-+−]?{real}|\(?([-+]?{real} ?[-+] ?|[-+]?){real}[ij]\)?")


class Sheet(NamedTuple):
    """Rows padded to one length. A workbook has no delimiter, text or comments."""

    cells: Cells
    lines: NDArray[np.int_]
    """Where each row starts, counted from 1."""
    delimiter: str = ""
    text: tuple[str, ...] = ()
    comments: int = 0
    """The line of the last comment above the table."""

    def written(self, row: int) -> str:
        """The row as the file has it. The last row is always empty, so another follows."""
        return "\n".join(self.text[self.lines[row] - 1 : self.lines[row + 1] - 1])


def read_lines(path: Path, form: TextFormat) -> list[str]:
    try:
        text = path.read_text(form.encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise InputError(
            f'this is not {form.encoding} text; save it as "CSV UTF-8", or pass its --encoding, '
            "such as cp1252 or utf-16"
        ) from None
    if "\0" in text:  # pandas would cut the cell short there.
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"line {line} holds a NUL character; remove it, or if the file is UTF-16 pass "
            "--encoding utf-16-le"
        )
    return text.rstrip("\n").split("\n")


def split_text(text: list[str], form: TextFormat) -> Sheet:
    lines, skip, comments = [*text, ""], form.skip_rows, 0
    delimiter = DELIMITER_NAMES.get(form.delimiter or "", form.delimiter)
    if stated := re.fullmatch(r"sep=(.)", lines[0]):  # Excel's own way of naming it.
        delimiter, skip = delimiter or stated[1], max(skip, 1)
    if delimiter and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter must be one ASCII mark, tab or space, not {delimiter!r}")
    for number, line in enumerate(lines[skip:], skip + 1):
        if mark := COMMENT.match(line):  # np.savetxt writes its header as a comment.
            lines[number - 1], comments = line[mark.end() :], number
        elif line.strip():
            break
    delimiter = delimiter or _delimiter(lines[max(skip, comments) :][:SAMPLE], form)
    skip = max(skip, comments - 1)
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    kept = lines[skip:]
    width = 2 + max((line.count(delimiter) for line in kept), default=0)
    if width * len(kept) > MAX_CELLS:
        raise LimitError(f"text files are read up to {MAX_CELLS:,} cells; save it as .npy or .mat")
    try:
        # pandas takes the width from its first line, so that is one of ours, wider than any.
        frame = pd.read_csv(
            io.BytesIO("\n".join([delimiter.join("x" * width), *kept, ""]).encode()),
            sep=delimiter,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        row = re.search(r"(?<=starting at row )\d+", str(error))
        place = f"line {skip + int(row[0])}" if row else "a row"
        raise InputError(f"{place} cannot be split into cells; check its quotes") from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError(f"line {skip + 1} cannot be split into cells; check its quotes")
    cells = frame.to_numpy()
    spans = np.ones(len(cells), int)
    if len(cells) < len(kept):
        spans += ["".join(row).count("\n") for row in cells]
    starts = skip + 1 + spans.cumsum() - spans
    return Sheet(np.frompyfunc(str.strip, 1, 1)(cells), starts, delimiter, (*lines,), comments)


def bare_numbers(lines: list[str], delimiter: str, decimal: str) -> NDArray[np.float64] | None:
    """Rows that hold nothing but finite numbers, with no string made for each cell; else None."""
    text = "\n".join(lines).encode()
    others = text.translate(None, f"0123456789+-eE \n{decimal}{delimiter}".encode())
    if others or decimal == delimiter or re.search(rb"[eE] ", text if b" " in text else b""):
        return None
    # Before 3.1, pandas rounds correctly only on request.
    older = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    try:
        values = pd.read_csv(
            io.BytesIO(text),
            sep=r"\s+" if delimiter == " " else delimiter,
            decimal=decimal or ".",
            header=None,
            dtype=float,
            **{"float_precision": "round_trip"} if older else {},
        ).to_numpy()
    except ValueError:
        return None
    return values if len(values) == len(lines) and np.isfinite(values).all() else None


def _delimiter(sample: list[str], form: TextFormat) -> str:
    """The first usual delimiter that most rows have, outside quotes."""
    sample = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in sample if line.strip()]
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    if "," in (form.decimal, form.thousands):
        number, cell = form.number(), re.compile(r"[^\s;|]+")
        sample = [cell.sub(lambda m: "0" if number.fullmatch(m[0]) else m[0], s) for s in sample]
    spaced = re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?( +[-+]?\d+(,\d+)?(e[-+]?\d+)?)+", re.I)
    sample = ["0 0" if spaced.fullmatch(line) else line for line in sample]  # 1,5 2,5
    for mark in "\t;|, ":
        if 2 * sum(mark in line for line in sample) >= len(sample) and mark != form.thousands:
            return mark
    return "," if any(re.search(r"\d,\d", line) for line in sample) else "\t"


def _is_number(cell: object) -> bool:
    return bool(re.fullmatch(r"[-+−]?\d[\d.,]*(e[-+]\d+)?", str(cell)))


def split_workbook(path: Path, wanted: str, form: TextFormat) -> tuple[Sheet, str, str]:
    """The sheet that `wanted` (SHEET:COLUMNS, SHEET or COLUMNS) means, its name, and COLUMNS."""
    try:
        book = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # A damaged file fails in the reader in many ways.
        raise InputError(
            f"this is not an Excel workbook ({error}); if it is text, rename it to .csv"
        ) from None
    name, colon, columns = wanted.partition(":")
    numeric = [own for own, frame in book.items() if frame[:SAMPLE].map(_is_number).any(axis=None)]
    sheets = numeric or [own for own, frame in book.items() if frame.size] or [*book][:1]
    # A sheet may share its name with one of its columns.
    if name not in book or (sheets == [name] and not colon and name in book[name][:SAMPLE].values):
        if len(sheets) > 1:
            raise InputError(f"name a sheet, as in {path}:SHEET:COLUMN, from: {', '.join(sheets)}")
        name, columns = sheets[0], wanted

    def as_text(cell: object) -> str:
        if isinstance(cell, float):  # pandas reads Excel's errors as NaN.
            return repr(cell).replace("nan", "#N/A").replace(".", form.decimal or ".")
        return str(cell).removesuffix(" 00:00:00").strip()

    frame = book[name][form.skip_rows :]
    frame = frame.loc[:, (frame != "").any().cummax()]  # The table may start in any column.
    cells = np.frompyfunc(as_text, 1, 1)(frame.to_numpy())
    return Sheet(cells, form.skip_rows + 1 + np.arange(len(cells))), name, columns
