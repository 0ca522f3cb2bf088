"""The files that one command reads, and the notes that reading them leaves for the user."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from postselect import lepski
from postselect.files.tables import Table, read_table, split_source
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError


class Sources:
    """Resolves each SOURCE: columns of the main file, another file, or numbers typed out."""

    def __init__(self, options: dict[str, Any], file: str | None = None) -> None:
        self.options = options
        self.delta = 0.05 if options["delta"] is None else options["delta"]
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

    def data(self, heading: str = "") -> tuple[Array, list[str] | None]:
        """The main file's vector and its labels. The column that it came from stays chosen."""
        assert self.main is not None
        if not self.main.chosen and (own := heading and self.heading(heading)):
            self.main = self.table(own)
        return self.main.vector()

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

    def settings(self, name: str, data: Array) -> dict[str, Any]:
        """The options for `problem_options.build`, with their files read."""
        cov = self.square(self.options["cov"])
        if cov is not None and cov.shape != (len(data), len(data)):
            raise InputError(f"--cov has shape {cov.shape}, but there are {len(data)} observations")
        found = {**self.options, "cov": cov, "complex": np.iscomplexobj(data) or None}
        if name == "lepski":
            if cov is None:
                raise InputError("lepski needs --cov, the covariance matrix of the estimates")
            found["thresholds"] = self.lepski_thresholds(np.sqrt(np.abs(np.diagonal(cov))))
            found["constant"] = 4.0 if found["constant"] is None else found["constant"]
        return found


def typed_numbers(text: str) -> Array | None:
    """Numbers between commas or spaces, as in "1,2.5,3"; None if the text is anything else."""
    try:
        values = np.array([complex(part) for part in re.split(r"\s*,\s*|\s+", text.strip("[] "))])
    except ValueError:
        return None
    if not np.isfinite(values).all():
        raise InputError(f"{text!r} holds a number that is not finite")
    return values if "j" in text else values.real
