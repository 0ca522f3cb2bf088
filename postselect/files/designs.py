"""A design matrix from a table's columns, with indicators for those that hold categories."""

import numpy as np

from postselect.files.layout import NUMERIC
from postselect.files.tables import Table
from postselect.numeric.arrays import Array
from postselect.symbolic.errors import InputError, LimitError

MAX_LEVELS = 1000
TRUTH = {"true": "TRUE", "false": "FALSE"}


def read_design(
    table: Table, columns: list[int], categorical: list[int], constant: bool
) -> tuple[Array, list[str], list[str]]:
    """The design, its columns' names, and notes. `constant` says whether one will be added."""
    if words := [table.names[i] for i in columns if i in table.words and i not in categorical]:
        raise InputError(
            f"{table.path}: the design's column(s) {', '.join(map(repr, words))} hold no numbers; "
            "name them in --categorical to make indicators, or in --exclude to leave them out"
        )
    numbers = {i: table.numbers(i) for i in columns if i not in categorical}
    constant = constant or any(own[0] and (own == own[0]).all() for own in numbers.values())
    found: list[tuple[str, Array]] = []
    notes = []
    for i in columns:
        name = table.names[i]
        if i in numbers:
            found.append((name, numbers[i]))
            continue
        levels, codes = _levels(table, i)
        # With no constant to stand for the first level, the first such column keeps it, as in R.
        first = int(constant or levels == ["FALSE", "TRUE"])
        constant = constant or not first
        found += [(f"{name}={levels[k]}", 1.0 * (codes == k)) for k in range(first, len(levels))]
        baseline = f"against the baseline {levels[0]!r}" if first else "one for every level"
        notes.append(f"{name!r} became {len(levels) - first} indicator(s), {baseline}")
    return np.array([own for _, own in found]).T, [name for name, _ in found], notes


def _levels(table: Table, column: int) -> tuple[list[str], Array]:
    """The sorted levels, and each row's place among them."""
    cells, place = table.cells[:, column], f"{table.path}: column {table.names[column]!r}"
    if cells.dtype != object or all(map(NUMERIC.fullmatch, cells)):
        values, codes = np.unique(table.numbers(column), return_inverse=True)
        levels = [f"{value:.15g}" for value in values]
    else:
        values, codes = np.unique([TRUTH.get(c.lower(), c) for c in cells], return_inverse=True)
        levels = values.tolist()
    spelt = {level.casefold(): level for level in levels}
    for level in levels:
        if (other := spelt[level.casefold()]) != level and len(level) > 2:
            raise InputError(
                f"{place} holds both {level!r} and {other!r}; spell each level one way"
            )
    if len(levels) in (1, len(cells)):
        kind = "only one level" if len(levels) == 1 else "another level in every row"
        raise InputError(f"{place} has {kind}; name it in --exclude, not --categorical")
    if len(levels) > MAX_LEVELS:
        raise LimitError(
            f"{place} has more than {MAX_LEVELS:,} levels; merge some, or --exclude it"
        )
    return levels, codes
