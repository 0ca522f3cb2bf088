"""Numbers from users' files: delimited text, .npy, .npz and MATLAB .mat."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from postselect.files.text_tables import NUMERIC, SAMPLE, SPOILT, Grid, TextFormat, read_grid
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError

BINARY = (".npy", ".npz", ".mat")
INDEX_NAMES = ("index", "id", "row", "#", "no", "no.")
DATE = re.compile(r"\d{4}-(\d\d|Q\d)|\d+/\d+/\d+|\d+:\d\d")
SUMMARY = re.compile(r"(grand )?totals?:?|sum|mean|average", re.I)


@dataclass(frozen=True)
class Table:
    """A file's columns. Cells become numbers only when their column is asked for."""

    path: Path
    names: list[str]
    """From the header, or "1", "2", ... without one."""
    chosen: list[int] | None
    """The columns named after the colon."""
    labels: list[str] | None
    """Row names, from a first column that has no heading, or else the first column of words."""
    words: list[int]
    """The columns that hold words or dates, and no numbers."""
    notes: list[str]
    """What was set aside in reading, to be shown to the user."""
    content: Grid | Array
    form: TextFormat
    """The options, with the decimal mark that the file shows."""
    unnamed: bool = False
    """Whether the first column has no heading, and so holds row names."""
    variable: str = ""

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

    def matrix(self, columns: list[int] | None = None) -> tuple[Array, list[str]]:
        """(rows × columns) numbers and the names: of `columns`, the chosen ones, or all."""
        columns = columns or self.chosen or self.others([])
        names = [self.names[i] for i in columns]
        if isinstance(self.content, Grid):
            return np.column_stack([self._numbers(self.content, i) for i in columns]), names
        values = self.content[:, columns]
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            raise InputError(
                f"{self.path}: row {row + 1}, column {names[column]} is {values[row, column]}; "
                "give finite numbers"
            )
        return values, names

    def vector(self) -> tuple[Array, list[str] | None]:
        """The one chosen column, or the file's only column or row, and its entries' names."""
        columns = self.chosen or self.others(self.words if self.names[len(self.words) :] else [])
        grid = self.content if isinstance(self.content, Grid) else None
        if len(columns) == 1:
            return self.matrix(columns)[0][:, 0], self.labels and _distinct(self.labels)
        if len(grid.rows if grid else self.content) != 1:
            raise InputError(
                f"{self.path} has several columns; name one, as in {self.path}:NAME, "
                f"from: {self._listing()}"
            )
        values, names = self.matrix(columns)
        return values[0], names if grid and grid.names else None

    def spare(self, taken: list[int]) -> list[int]:
        """The columns besides those `taken` and the unnamed one that holds row names."""
        return [i for i in range(self.unnamed, len(self.names)) if i not in taken]

    def others(self, taken: list[int]) -> list[int]:
        """The spare columns, as data. One of row numbers is never taken for data unasked."""
        columns = self.spare(taken)
        if not columns:
            raise InputError(f"{self.path} has too few columns: {self._listing()}")
        if columns[0] == 0 and self.names[1:] and self.names[0].lower() in INDEX_NAMES:
            raise InputError(
                f"{self.path}: column {self.names[0]!r} looks like row numbers; name the "
                f"columns to use (FILE:A, or --design A,B) from: {self._listing()}"
            )
        return columns

    def _listing(self) -> str:
        return ", ".join(map(repr, self.names[:20])) + (", ..." if self.names[20:] else "")

    def _numbers(self, grid: Grid, column: int) -> Array:
        form = self.form
        cells = [row.cells[column] for row in grid.rows]
        number = form.number()
        for i, cell in enumerate(cells):
            if not number.fullmatch(cell):
                raise self._bad_cell(grid, i, column)
        marks = {form.thousands or " ": "", form.decimal or ".": ".", "−": "-", "i": "j", " ": ""}
        text = "\n".join(cells).translate(str.maketrans(marks))
        values = np.array([*map(complex if "j" in text else float, text.split("\n"))])
        for i in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            raise self._bad_cell(grid, i, column)
        return values

    def _bad_cell(self, grid: Grid, row: int, column: int) -> InputError:
        line, cell = grid.rows[row].line, grid.rows[row].cells[column]
        remedy = "mend the cell, or name the columns to use (FILE:A, or --design A,B)"
        if re.fullmatch(r"[-+−]?\d+([.,'’\s]\d+)+([eE][-+]?\d+)?", cell):
            remedy = "check --decimal, --thousands and --delimiter"
        elif row == 0 and not grid.names:
            remedy = "mend it, or pass --header if the line is a header, or --skip-rows if a title"
        fault = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
        place = f"line {line} (data row {row + 1}), column {self.names[column]!r}"
        return InputError(f"{self.path}: {place} {fault}; {remedy}")


def _distinct(labels: list[str]) -> list[str]:
    """A name that several rows share would not say which of them was selected."""
    counts = Counter(labels)
    return [own if counts[own] == 1 else f"{own} (row {i + 1})" for i, own in enumerate(labels)]


def read_table(source: str | Path, **options: Any) -> Table:
    """Open FILE, FILE:COLUMNS, FILE.mat:VARIABLE or FILE.mat:VARIABLE:COLUMNS.

    `options` are a command's, from `postselect.files.options.file_options`. Those that are not
    fields of TextFormat are ignored.
    """
    path, wanted = split_source(str(source))
    form = TextFormat(**{k: options[k] for k in asdict(TextFormat()) if k in options})
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f'{path} is a workbook; save the sheet as "CSV UTF-8"')
    if path.suffix.lower() in BINARY:
        variable = ""
        if path.suffix.lower() != ".npy":
            variable, _, wanted = wanted.partition(":")
        array = _read_array(path, variable)
        names = [str(i + 1) for i in range(array.shape[1])]
        table = Table(path, names, None, None, [], [], array, form, variable=variable)
    else:
        table = _read_text(path, form)
    return replace(table, chosen=table.find(wanted)) if wanted else table


def split_source(source: str) -> tuple[Path, str]:
    # Paths may hold colons too, so the file is the longest part that exists.
    for end in [len(source), *(m.start() for m in reversed([*re.finditer(":", source)]))]:
        if end and len(Path(source[:end]).name) < 256 and Path(source[:end]).exists():
            return Path(source[:end]), source[end + 1 :]
    raise InputError(f"there is no file {source!r}")


def _read_text(path: Path, form: TextFormat) -> Table:
    if form.thousands and (len(form.thousands) != 1 or form.thousands == form.decimal):
        raise InputError("--thousands must be one character, other than the decimal mark")
    try:
        text = path.read_text(form.encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise InputError(
            f'{path} is not {form.encoding} text; save it as "CSV UTF-8", or pass its '
            "--encoding, such as cp1252 or utf-16"
        ) from None
    with suppress(ValueError):  # The full reading then finds the fault, if there is one.
        if table := _plain_table(path, text, form):
            return table
    try:
        return _text_table(path, text, form)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _plain_table(path: Path, text: str, form: TextFormat) -> Table | None:
    """A long file of bare numbers, quickly; None for any other.

    The rules judge the first lines and the last. Full rows of bare numbers between them, with
    the decimal mark that those lines show, cannot change the verdict, and go straight to NumPy.
    """
    lines, head = text.rstrip("\n").split("\n"), form.skip_rows + SAMPLE
    if len(lines) <= head + 1:
        return None
    table = _text_table(path, "\n".join(lines[:head] + lines[-1:]), form)
    assert isinstance(table.content, Grid)
    delimiter, mark = table.content.delimiter, table.form.decimal or ""
    lines = lines[table.content.rows[0].line - 1 :]
    if mark == delimiter or "".join(lines).encode().translate(
        None, f"0123456789+-eE {mark}{delimiter}".encode()
    ):
        return None
    separator = None if delimiter == " " else delimiter
    pointed = [line.replace(",", ".") for line in lines] if mark == "," else lines
    values = np.loadtxt(pointed, delimiter=separator, comments=None, ndmin=2)
    if values.shape != (len(lines), len(table.names)) or not np.isfinite(values).all():
        return None
    labels = [line.split(separator, 1)[0].strip() for line in lines] if table.unnamed else None
    return replace(table, content=values, labels=labels)


def _text_table(path: Path, text: str, form: TextFormat) -> Table:
    grid = read_grid(text, form)
    first = [row.cells[0] for row in grid.rows]
    if SUMMARY.fullmatch(first[-1]) and first[1:]:
        raise InputError(
            f"line {grid.rows[-1].line} ({first[-1]!r}) looks like a summary of the rows "
            "above; remove it, or rename it if it is data"
        )
    headings = grid.names or [""] * len(grid.rows[0].cells)
    headings[0] = headings[0].replace("Unnamed: 0", "")  # pandas, on saving its index again.
    unnamed = bool(grid.names) and not headings[0]
    columns = [[row.cells[i] for row in grid.rows] for i in range(len(headings))]
    words = [i for i, cells in enumerate(columns) if _holds_words(cells)]
    labels = first if unnamed else next((columns[i] for i in words if all(columns[i])), None)
    notes = grid.notes + ["the first column has no heading, and was read as row names"] * unnamed
    return Table(
        path,
        names=[name or str(i + 1) for i, name in enumerate(headings)],
        chosen=None,
        labels=labels,
        words=words,
        notes=[f"{path}: {note}" for note in notes],
        content=grid,
        form=replace(form, decimal=form.decimal or _decimal_mark(grid, form.thousands)),
        unnamed=unnamed,
    )


def _holds_words(cells: list[str]) -> bool:
    if any(map(NUMERIC.fullmatch, cells)):
        return False
    spoilt = sum(bool(SPOILT.fullmatch(cell)) and not DATE.match(cell) for cell in cells)
    return 2 * spoilt < sum(map(bool, cells))


def _decimal_mark(grid: Grid, thousands: str | None) -> str | None:
    """A mark is decimal if some cell could not be a group of thousands, as 1,234 could."""
    if thousands in (".", ","):
        return "," if thousands == "." else "."
    for mark in ",.":
        # A point is in doubt only where semicolons suggest a decimal comma.
        sure = mark == "." and grid.delimiter != ";"
        marked = re.compile(rf"[-+−]?[\d\s'’]*[{mark}]\d+([eE][-+]?\d+)?")
        grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        doubtful = None
        for line, cells in grid.rows:
            for cell in cells:
                if mark in cell and marked.fullmatch(cell):
                    if sure or not grouped.fullmatch(cell):
                        return mark
                    doubtful = doubtful or f"line {line}: the mark in {cell!r}"
        if doubtful:
            raise InputError(
                f"{doubtful} may be decimal or group thousands; "
                f"pass --decimal {mark} or --thousands {mark}"
            )
    return None


def _read_array(path: Path, variable: str) -> Array:
    try:
        if path.suffix.lower() == ".mat":
            from scipy.io import loadmat

            stored = {k: v for k, v in loadmat(path).items() if not k.startswith("__")}
        else:
            loaded = np.load(path, allow_pickle=False)
            stored = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file; save it with save(..., '-v7')") from None
    except Exception as error:  # A damaged file fails in the readers in many ways.
        reason = "pickled objects are never loaded" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read as an array of numbers ({reason})") from None
    if variable not in stored and (variable or len(stored) != 1):
        raise InputError(f"name a variable, as in {path}:NAME, from: {', '.join(stored)}")
    value = stored[variable or next(iter(stored))]
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind not in "biufc" or array.ndim > 2 or not array.size:
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}; give a vector or matrix of numbers"
        )
    array = array.astype(complex if array.dtype.kind == "c" else float)
    return array if array.ndim == 2 else array.reshape(-1, 1)
