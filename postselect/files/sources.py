"""The files that one command reads, and the notes that reading them leaves for the user."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from postselect import lepski
from postselect.files.designs import read_design
from postselect.files.layout import Rows
from postselect.files.tables import Table, read_table, split_source
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError

Design = tuple[Array, list[str]]


class Observations(NamedTuple):
    values: Array
    labels: list[str] | None
    design: Design | None
    rows: Rows
    """Each value's place in its file, from 0. There are gaps where rows were dropped."""


class Sources:
    """Resolves each SOURCE: columns of the main file, another file, or numbers typed out."""

    def __init__(self, options: dict[str, Any], file: str | None = None) -> None:
        self.options = options
        self.delta = 0.05 if options.get("delta") is None else options["delta"]
        self.notes: list[str] = []
        self.main = None if file is None else self._open(file)

    def _open(self, source: str) -> Table:
        table = read_table(source, **self.options)
        for key in ("out", "plot"):
            if (path := self.options[key]) and path.exists() and path.samefile(table.path):
                raise InputError(f"--{key} would overwrite the input {path}; give another name")
        self.notes += [note for note in table.notes if note not in self.notes]
        return table

    def table(self, source: str) -> Table:
        if self.main is not None:
            try:
                return replace(self.main, chosen=self.main.find(source))
            except InputError as no_column:
                try:
                    split_source(source)
                except InputError as no_file:
                    raise InputError(f"{no_file}, and {no_column}") from None
        return self._open(source)

    def heading(self, name: str) -> str | None:
        """The main file's own spelling of a column that is known by its name."""
        spelt = {own.lower().replace(" ", "_"): own for own in self.main.names} if self.main else {}
        return spelt.get(name) or spelt.get(name + "s")

    def vector(self, source: str | None, heading: str = "") -> Array | None:
        """`source`, or else the main file's column under `heading`, or else None."""
        if source is None:
            source = self.heading(heading) if heading else None
        elif (typed := self._typed(source)) is not None:
            return typed
        return None if source is None else self.table(source).vector()[0]

    def labels(self, source: str) -> Array:
        """Numbers typed out, or a column of numbers or words."""
        if (typed := self._typed(source)) is not None:
            return typed
        table = self.table(source)
        column, *others = table.vector_columns()
        if others or column not in table.words:
            return table.vector()[0]
        for row in np.flatnonzero(table.missing(column)):
            raise table.bad_cell(int(row), column, "fill it in")
        return table.cells[:, column]

    def _typed(self, source: str) -> Array | None:
        if self.main and source.isdecimal() and 0 < int(source) <= len(self.main.names):
            self.notes.append(f"{source} was read as a column; write {source}.0 for the number")
            return None
        return typed_numbers(source)

    def contrasts(self, size: int) -> Array | None:
        """Rows of `size` weights. One row may be typed out, or stand in a column."""
        source = self.options["contrasts"]
        if not source:
            return None
        if (typed := self._typed(source)) is not None:
            return typed[None]
        rows = self.table(source).matrix()[0]
        return rows.T if rows.shape == (size, 1) else rows

    def observations(self, heading: str = "", design: bool = False) -> Observations:
        """The main file's vector, from the column under `heading` unless one was chosen.

        With `design`, also --design, or else the other columns if the vector's was chosen.
        """
        assert self.main is not None
        if not self.main.chosen and (own := heading and self.heading(heading)):
            self.main = self.table(own)
        main, source = self.main, design and self.options["design"]
        table = self.table(source) if source else main
        same = table.path.samefile(main.path) and table.variable == main.variable
        excluded = self._named("exclude", table)
        if same and set(excluded) & set(main.chosen or ()):
            raise InputError("--exclude names the observations; name only other columns")
        own_columns, columns = main.vector_columns(excluded if same else ()), []
        if source:
            columns = self._design_columns(table)
            if same and set(columns) & set(own_columns):
                raise InputError("--design includes the observations; name the other columns")
        elif design and main.chosen and len(main.chosen) == 1:
            # Row names are no variable for a polynomial, which then runs over the row number.
            taken = main.chosen + excluded + main.words * (self.options["degree"] is not None)
            columns = main.others(taken) if main.spare(taken) else []
        if len(own_columns) > 1:
            main, own_columns = main.transposed(own_columns), [0]
        if columns:
            table, columns = _upright(table, columns)
            if len(table.cells) != len(main.cells):
                raise InputError(
                    f"the design has {len(table.cells)} rows, but there are {len(main.cells)} "
                    "observations"
                )
        elif self.options.get("categorical"):
            raise InputError("--categorical applies to a design's columns, and there are none")
        beside = [i for i, name in enumerate(main.names) if name == self.options.get("sigma")]
        beside *= typed_numbers(self.options.get("sigma") or "") is None
        keep = self.complete_rows((main, own_columns + beside), (table, columns))
        main = replace(main.take(keep), chosen=own_columns)
        if len(self.main.cells) == len(keep):
            self.main = self.main.take(keep)
        read = self._design(table.take(keep), columns) if columns else None
        if main.is_logical(own_columns[0]):
            self.notes.append("the observations TRUE and FALSE were read as 1 and 0")
            values = np.array([cell.lower() == "true" for cell in main.cells[:, own_columns[0]]])
            return Observations(1.0 * values, None, read, main.rows)
        return Observations(*main.vector(), read, main.rows)

    def design(self) -> Design | None:
        """--design, for a command that has no observations."""
        if not self.options["design"]:
            for key in filter(self.options.get, ("exclude", "categorical", "drop_incomplete")):
                raise InputError(f"--{key.replace('_', '-')} applies to --design, so give one")
            return None
        table = self.table(self.options["design"])
        table, columns = _upright(table, self._design_columns(table))
        return self._design(table.take(self.complete_rows((table, columns))), columns)

    def complete_rows(self, *used: tuple[Table, list[int]]) -> NDArray[np.bool_]:
        """The rows with no missing cell in these columns. Others need --drop-incomplete."""
        keep = np.ones(len(used[0][0].cells), bool)
        for table, column in ((table, i) for table, columns in used for i in columns):
            missing = table.missing(column)
            if missing.all():
                raise InputError(
                    f"{table.path}: column {table.names[column]!r} has no values; --exclude it"
                )
            if missing.any() and not self.options.get("drop_incomplete"):
                remedy = "fill it in" + ", or pass --drop-incomplete" * (
                    "drop_incomplete" in self.options
                )
                raise table.bad_cell(int(missing.argmax()), column, remedy)
            keep &= ~missing
        if not keep.any():
            raise InputError("every row has a missing value; --exclude the emptiest columns")
        if self.options.get("drop_incomplete"):
            dropped = len(keep) - keep.sum()
            self.notes.append(f"{dropped:,} of {len(keep):,} rows were dropped as incomplete")
        return keep

    def _named(self, option: str, table: Table) -> list[int]:
        return [i for names in self.options.get(option, ()) for i in table.find(names)]

    def _design_columns(self, table: Table) -> list[int]:
        excluded = self._named("exclude", table)
        if columns := [i for i in table.chosen or table.others(excluded) if i not in excluded]:
            return columns
        raise InputError("--exclude leaves no column of --design")

    def _design(self, table: Table, columns: list[int]) -> Design:
        categorical = self._named("categorical", table)
        for i in set(categorical) - set(columns):
            raise InputError(f"--categorical names {table.names[i]!r}, which is not in the design")
        X, names, notes = read_design(table, columns, categorical, self.options["intercept"])
        self.notes += notes
        return X, names

    def square(self, source: str | None) -> Array | None:
        """A covariance matrix, whose rows may carry names."""
        if source is None:
            return None
        table = self.table(source)
        return table.matrix(table.chosen or table.others(table.words))[0]

    def lepski_thresholds(self, sd: Array | None) -> Array:
        source, delta = self.options["thresholds"], self.options["delta"]
        if source and delta is not None:
            raise InputError("give --thresholds or --delta, not both")
        given = self.vector(source, "threshold") if delta is None else None
        if given is not None:
            return given
        if sd is None:
            raise InputError(
                "give --thresholds, or --sd to make them from; or head a column threshold or sd"
            )
        self.notes.append(f"the thresholds are sd·√(2·log(2J/δ)) with δ = {self.delta:g}")
        return lepski.thresholds(sd, self.delta)


def _upright(table: Table, columns: list[int]) -> tuple[Table, list[int]]:
    """A design that is a single row, as MATLAB's vectors are, is meant as a column."""
    if len(table.cells) == 1 and len(columns) > 1 and not table.headed:
        return table.transposed(columns), [0]
    return table, columns


def typed_numbers(text: str) -> Array | None:
    """Numbers between commas or spaces, as in "1,2.5,3"; None if the text is anything else."""
    try:
        values = np.array([complex(part) for part in re.split(r"\s*,\s*|\s+", text.strip("[] "))])
    except ValueError:
        return None
    if not np.isfinite(values).all():
        raise InputError(f"{text!r} holds a number that is not finite")
    return values if "j" in text else values.real
