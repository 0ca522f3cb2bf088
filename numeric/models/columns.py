"""Formulas with one value for each observation, evaluated together."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, is_exact, stack_parts
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.models.draws import INDEX

Subset = slice | Array
"""Some of the observations."""
ALL = slice(None)
PIECE = 4096


class Columns:
    """From θ (..., d) to arrays that broadcast to (..., N), for formulas in INDEX or matrices.

    What does not depend on θ is computed once, and what does not depend on the draw is not spread.
    """

    def __init__(self, numeric: Compiled, exprs: Sequence[Any]) -> None:
        self.exprs = list(exprs)
        self._groups = [
            (moves, is_matrix, group, (numeric.function if is_matrix else numeric.per_draw)(group))
            for (moves, is_matrix, _), group in _kinds(tuple(self.exprs), numeric.model.blocks)
        ]
        self._fixed: dict[Any, Array] = {}

    def __call__(self, theta: Array, draws: Subset = ALL) -> list[Array]:
        found: dict[Any, Array] = {}
        for moves, is_matrix, group, function in self._groups:
            if moves or is_exact(theta):
                found.update(
                    zip(group, _run(function, is_matrix, group, theta, draws), strict=True)
                )
                continue
            if group[0] not in self._fixed:
                values = _run(function, is_matrix, group, np.zeros(theta.shape[-1]), ALL)
                self._fixed.update(zip(group, values, strict=True))
            found.update({expr: taken(self._fixed[expr], draws) for expr in group})
        return [found[expr] for expr in self.exprs]


@lru_cache(maxsize=512)
def _kinds(exprs: tuple[Any, ...], params: tuple[Any, ...]) -> list[tuple[Any, list[Any]]]:
    """The distinct formulas by whether they hold θ, are matrices, and hold the draw's number."""
    kinds: dict[tuple[bool, bool, bool], list[Any]] = {}
    for expr in dict.fromkeys(exprs):
        present = expr.free_symbols
        kind = (not present.isdisjoint(params), expr.is_Matrix, INDEX in present)
        kinds.setdefault(kind, []).append(expr)
    return list(kinds.items())


def _run(function: Any, is_matrix: bool, group: list[Any], theta: Array, draws: Subset) -> Any:
    if not is_matrix:
        return function(theta, 0.0, draws)
    return [value.reshape(*theta.shape[:-1], -1)[..., draws] for value in function(theta)]


def taken(column: Array, draws: Subset) -> Array:
    """The entries of a column for some draws."""
    return column if column.shape[-1] == 1 else column[..., draws]


def stacked(columns: Sequence[Array], length: int, is_complex: bool) -> Array:
    """(..., k, length), or twice that length for the real and imaginary parts."""
    batch = np.broadcast_shapes(*(column.shape[:-1] for column in columns))
    if any(map(is_exact, columns)):
        whole = np.stack([np.broadcast_to(c, (*batch, length)) for c in columns], axis=-2)
        return stack_parts(whole) if is_complex else whole
    whole = np.empty((*batch, len(columns), length * (1 + is_complex)))
    # The columns of a design lie side by side in memory, so they are copied a piece at a time.
    for first in range(0, length, PIECE):
        part = slice(first, min(first + PIECE, length))
        for k, column in enumerate(columns):
            whole[..., k, part] = taken(column, part).real
            if is_complex:
                whole[..., length:][..., k, part] = taken(column, part).imag
    return whole
