"""Columns of users' files as numbers: delimited text, .xlsx, .npy, .npz and MATLAB .mat."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postselect.files.binary import read_array
from postselect.files.cells import (
    SAMPLE,
    SPACES,
    Cells,
    Sheet,
    TextFormat,
    bare_numbers,
    read_lines,
    split_text,
    split_workbook,
)
from postselect.files.layout import MISSING, NUMERIC, SPOILT, Grid, Rows, find_table
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError

INDEX_NAME = re.compile(r"index|id|row|#|no\.?", re.I)
SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.\d+|level_0|rownames")
"""What pandas, readr and R call an unnamed first column when they save it again."""
DATE = re.compile(
    r"\d{4}-(\d\d|Q\d)|\d+([-/])\w+\2\d+|\d+\.\d\d?\.\d+|\d+:\d\d|\d+ [A-Za-z]{3,},? \d+"
)
SHAPE = str.maketrans("012345678", "9" * 9)


@dataclass(frozen=True)
class Table:
    """A file's columns. Cells become numbers only when their column is asked for."""

    path: Path
    names: list[str]
    """From the header, or "1", "2", ... without one."""
    cells: Cells | Array
    """Text, or a binary file's numbers."""
    lines: Rows
    """Each row's line in the file."""
    rows: Rows
    """Each row's place among the data, from 0, which dropping other rows does not change."""
    form: TextFormat
    """The options, with the decimal mark that the file shows."""
    notes: Sequence[str] = ()
    """What was set aside in reading, to be shown to the user."""
    headed: bool = False
    unnamed: bool = False
    """Whether the first column has no heading, and so holds row names."""
    variable: str = ""
    """The variable or the sheet."""
    chosen: list[int] | None = None
    """The columns named after the colon."""
    row_names: list[str] | None = None
    """Those that `cells` does not hold as text."""

    @cached_property
    def words(self) -> list[int]:
        """The columns that hold words or dates, and no numbers."""
        text = self.cells.dtype == object
        return [i for i, cells in enumerate(self.cells.T) if text and _holds_words(cells)]

    @property
    def labels(self) -> list[str] | None:
        """Row names, from a first column that has no heading, or else the first column of words."""
        labels = self.row_names and [self.row_names[row] for row in self.rows]
        if not labels:
            columns = [0] if self.unnamed else [i for i in self.words if all(self.cells[:, i])]
            if not columns:
                return None
            labels = self.cells[:, columns[0]].tolist()
        # A name that several rows share would not say which of them was selected.
        counts, named = Counter(labels), zip(labels, self.rows.tolist(), strict=True)
        return [own if counts[own] == 1 else f"{own} (row {row + 1})" for own, row in named]

    def find(self, wanted: str) -> list[int]:
        """The columns in a comma-separated list of names, or of numbers counted from 1."""
        found = []
        for name in [wanted] if wanted in self.names else map(str.strip, wanted.split(",")):
            matches = [i for i, own in enumerate(self.names) if own == name]
            matches = matches or [
                i for i, own in enumerate(self.names) if own.lower() == name.lower()
            ]
            if not matches and name.isdecimal() and 1 <= int(name) <= len(self.names):
                matches = [int(name) - 1]
            if len(matches) != 1:
                raise InputError(
                    f"{self.path} has {len(matches) or 'no'} columns called {name!r}; "
                    f"give a name or a number from: {self._listing()}"
                )
            found += matches
        return found

    def take(self, keep: NDArray[np.bool_]) -> "Table":
        return replace(self, cells=self.cells[keep], lines=self.lines[keep], rows=self.rows[keep])

    def transposed(self, columns: list[int]) -> "Table":
        """The only row as one column, whose rows are named by the headings."""
        name, rows = self.variable or "1", np.arange(len(columns))
        cells = self.cells[:, columns].T
        lines = self.lines.repeat(len(rows)) if cells.dtype == object else rows + 1
        across = [self.names[i] for i in columns] if self.headed else None
        return Table(self.path, [name], cells, lines, rows, self.form, row_names=across)

    def matrix(self, columns: list[int] | None = None) -> tuple[Array, list[str]]:
        """(rows × columns) numbers and the names: of `columns`, the chosen ones, or all."""
        columns = columns or self.chosen or self.others([])
        return np.array([*map(self.numbers, columns)]).T, [self.names[i] for i in columns]

    def vector_columns(self, excluded: Sequence[int] = ()) -> list[int]:
        """The one chosen column, or the file's only column, or the columns of its only row."""
        words = self.words if not self.chosen and self.names[len(self.words) :] else []
        columns = self.chosen or self.others([*words, *excluded])
        if len(columns) > 1 and len(self.cells) > 1:
            raise InputError(
                f"{self.path} has several columns; name one, as in {self._source()}:NAME, "
                f"from: {self._listing()}"
            )
        return columns

    def vector(self) -> tuple[Array, list[str] | None]:
        """The values in `vector_columns`, and their names."""
        values, names = self.matrix(self.vector_columns())
        return values.ravel(), self.labels if len(names) == 1 else names if self.headed else None

    def is_logical(self, column: int) -> bool:
        cells = self.cells[:, column]
        return cells.dtype == object and all(cell.lower() in ("true", "false") for cell in cells)

    def spare(self, taken: list[int]) -> list[int]:
        """The columns besides those `taken` and the unnamed one that holds row names."""
        return [i for i in range(self.unnamed, len(self.names)) if i not in taken]

    def others(self, taken: list[int]) -> list[int]:
        """The spare columns, as data. One of row numbers is never taken for data unasked."""
        columns = self.spare(taken)
        if not columns:
            raise InputError(f"{self.path} has too few columns: {self._listing()}")
        for i in filter(self._numbers_the_rows, columns if self.names[1:] else []):
            raise InputError(
                f"{self.path}: column {self.names[i]!r} looks like row numbers; --exclude it, or "
                f"name the columns to use (FILE:A, or --design A,B) from: {self._listing()}"
            )
        return columns

    def _numbers_the_rows(self, column: int) -> bool:
        name, cells = self.names[column], self.cells[:, column]
        if SAVED_INDEX.fullmatch(name) or (column == 0 and INDEX_NAME.fullmatch(name)):
            return True
        # R calls its row names X, and then X.1. Users' own variables are called X too.
        from_r = re.fullmatch(r"X(\.\d+)?", name) and len(self.names) > 2
        if not (from_r or INDEX_NAME.fullmatch(name)):
            return False
        if not all(str(cell).removesuffix(".0").isdecimal() for cell in cells):
            return False
        counting = (cells.astype(float) == self.rows + 1).all()
        leading = self.unnamed and all(own[0] == "X" for own in self.names[1:column])
        return bool(counting or ((leading or not from_r) and len(set(cells)) == len(cells)))

    def missing(self, column: int) -> NDArray[np.bool_]:
        cells = self.cells[:, column]
        if cells.dtype != object:
            return np.isnan(cells)
        shapes = "\0".join(cells).translate(SHAPE).split("\0")
        marks = {shape for shape in set(shapes) if MISSING.fullmatch(shape)}
        return np.array(
            [shape in marks for shape in shapes] if marks else np.zeros(len(cells), bool)
        )

    def numbers(self, column: int) -> Array:
        values, form = self.cells[:, column], self.form
        if values.dtype == object:
            text, number = "\0".join(values), form.number()
            # Cells that differ only in their digits pass or fail together, save for 0,123.
            shapes = values if form.thousands else set(text.translate(SHAPE).split("\0"))
            if not all(map(number.fullmatch, shapes)):
                raise self.bad_cell([*map(number.fullmatch, values)].index(None), column)
            marks = dict.fromkeys(SPACES + (form.thousands or "")) | {form.decimal or ".": "."}
            text = text.translate(str.maketrans(marks | {"−": "-", "i": "j"}))
            values = np.array([*map(complex if "j" in text else float, text.split("\0"))])
        for row in np.flatnonzero(~np.isfinite(values)):
            raise self.bad_cell(int(row), column)
        return values

    def bad_cell(self, row: int, column: int, remedy: str = "mend the cell") -> InputError:
        line, cell, name = self.lines[row], self.cells[row, column], self.names[column]
        if not isinstance(cell, str):
            return InputError(f"{self.path}: row {line}, column {name} is {cell}; {remedy}")
        grouped = re.fullmatch(r"[-+−]?\d{1,3}([.,'’\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", cell)
        if grouped and not self.form.thousands:
            mark = " " if grouped[1].isspace() else grouped[1]
            remedy = f'if its mark groups thousands, pass --thousands "{mark}"'
        elif re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
            remedy = "write a negative number with the minus sign first"
        elif re.fullmatch(r"[-+−]?\d+([.,'’\s]\d+)+([eE][-+]?\d+)?", cell):
            remedy = "check --decimal, --thousands and --delimiter"
        elif re.fullmatch(r"[-+−(]*([$€£¥] ?[-\d.,]+|[\d.,]+ ?[%$€£¥])\)?", cell):
            remedy = "save the column as plain numbers, with no currency or per cent sign"
        elif not cell and not self.names[1:] and len(set(self.lines)) > 1:
            remedy += ", or skip such lines with --skip-empty-rows"
            if row == 0 and self.headed:
                remedy += f"; if the line above is a title, pass --skip-rows {line}"
        elif column in self.words:
            remedy = "the column holds no numbers, so name another"
        elif row == 0 and not self.headed:
            remedy += "; if the line is a header pass --header, and if a title --skip-rows"
        elif [*self.cells[row]] == self.names:
            remedy = "the header is repeated here, so remove the line"
        elif row == 0 and self.names[1:] and not any(map(NUMERIC.fullmatch, self.cells[0])):
            remedy += "; if the line holds units, remove it"
        fault = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
        place = f"line {line} (data row {self.rows[row] + 1}), column {name!r}"
        return InputError(f"{self.path}: {place} {fault}; {remedy}")

    def _source(self) -> str:
        return f"{self.path}:{self.variable}" if self.variable else str(self.path)

    def _listing(self) -> str:
        return ", ".join(map(repr, self.names[:20])) + (", ..." if self.names[20:] else "")


def read_table(source: str | Path, **options: Any) -> Table:
    """Open FILE or FILE:COLUMNS; or, for a variable or a sheet, FILE:NAME or FILE:NAME:COLUMNS.

    `options` are a command's, from `postselect.files.options.file_options`. Those that are not
    fields of TextFormat are ignored.
    """
    path, wanted = split_source(str(source))
    form = TextFormat(**{k: options[k] for k in asdict(TextFormat()) if k in options})
    if form.thousands and (len(form.thousands) != 1 or form.thousands == form.decimal):
        raise InputError("--thousands must be one character, other than the decimal mark")
    form = replace(form, decimal=form.decimal or {".": ",", ",": "."}.get(form.thousands or ""))
    suffix, variable = path.suffix.lower(), ""
    try:
        if suffix in (".xls", ".ods", ".numbers"):
            raise InputError('save this workbook as .xlsx, or its sheet as "CSV UTF-8"')
        if suffix in (".npy", ".npz", ".mat"):
            if suffix != ".npy":
                variable, _, wanted = wanted.partition(":")
            array, variable = read_array(path, variable)
            names, rows = [str(i + 1) for i in range(array.shape[1])], np.arange(len(array))
            table = Table(path, names, array, rows + 1, rows, form)
        elif suffix in (".xlsx", ".xlsm"):
            sheet, variable, wanted = split_workbook(path, wanted, form)
            table = _from_sheet(path, sheet, form)
        else:
            table = _from_text(path, read_lines(path, form), form)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    return replace(table, variable=variable, chosen=table.find(wanted) if wanted else None)


def split_source(source: str) -> tuple[Path, str]:
    # Paths may hold colons too, so the file is the longest part that exists.
    for end in [len(source), *(m.start() for m in reversed([*re.finditer(":", source)]))]:
        if end and len(Path(source[:end]).name) < 256 and Path(source[:end]).exists():
            return Path(source[:end]), source[end + 1 :]
    raise InputError(f"there is no file {source!r}")


def _from_text(path: Path, lines: list[str], form: TextFormat) -> Table:
    """The rules judge a long file by its first rows, if bare numbers are all that follow."""
    head = form.skip_rows + 2 * SAMPLE
    with suppress(InputError):  # Reading every cell then finds the fault, if there is one.
        if len(lines) > head:
            table = _from_sheet(path, sheet := split_text(lines[:head], form), form)
            body = lines[table.lines[0] - 1 :]
            values = bare_numbers(body, sheet.delimiter, table.form.decimal or "")
            if values is not None and values.shape[1] == len(table.names):
                rows, mark = np.arange(len(body)), sheet.delimiter.strip(" ") or None
                names = [line.split(mark)[0].strip() for line in body] if table.unnamed else None
                return replace(
                    table, cells=values, lines=table.lines[0] + rows, rows=rows, row_names=names
                )
    return _from_sheet(path, split_text(lines, form), form)


def _from_sheet(path: Path, sheet: Sheet, form: TextFormat) -> Table:
    grid = find_table(sheet, form)
    headings = grid.names or [""] * grid.cells.shape[1]
    unnamed = bool(grid.names and (not headings[0] or SAVED_INDEX.fullmatch(headings[0])))
    notes = grid.notes + ["the first column has no heading, and was read as row names"] * unnamed
    return Table(
        path,
        [name or str(i + 1) for i, name in enumerate(headings)],
        grid.cells,
        grid.lines,
        np.arange(len(grid.cells)),
        replace(form, decimal=form.decimal or _decimal_mark(grid, sheet.delimiter)),
        [f"{path}: {note}" for note in notes],
        headed=bool(grid.names),
        unnamed=unnamed,
    )


def _holds_words(cells: Cells) -> bool:
    if any(NUMERIC.fullmatch(cell) and not DATE.match(cell) for cell in cells):
        return False
    given = [cell for cell in set(cells) if not MISSING.fullmatch(cell)]
    return 2 * sum(bool(SPOILT.fullmatch(c)) and not DATE.match(c) for c in given) < len(given)


def _decimal_mark(grid: Grid, delimiter: str) -> str | None:
    """A mark is decimal if some cell could not be a group of thousands, as 1,234 could."""
    for mark in ",.":
        # A point is in doubt only where semicolons suggest a decimal comma.
        sure, doubtful = mark == "." and delimiter != ";", None
        marked = re.compile(rf"[-+−]?[\d\s'’]*[{mark}]\d+([eE][-+]?\d+)?")
        grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        for cells in (cells for cells in grid.cells.T if mark in "".join(cells)):
            for line, cell in zip(grid.lines, cells, strict=True):
                if marked.fullmatch(cell):
                    if sure or not grouped.fullmatch(cell):
                        return mark
                    doubtful = doubtful or f"line {line}: the mark in {cell!r}"
        if doubtful:
            raise InputError(
                f"{doubtful} may be decimal or group thousands; "
                f"pass --decimal {mark} or --thousands {mark}"
            )
    return None
