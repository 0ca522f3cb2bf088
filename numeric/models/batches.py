"""Formulas at a whole array of values. What does not vary over the array is computed once."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.numeric.arrays import Array, to_mpmath
from postselect.numeric.bridge.functions import Function, lambdify
from postselect.numeric.models.arithmetic import distance, floats, rounding
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import SERIES, Explicit, mapped, nodes, raw, replaced
from postselect.symbolic.models.named import Named, Where
from postselect.symbolic.models.parameters import named_symbols

Values = Mapping[sp.Basic, Any]
Found = tuple[Array, Array]
"""Matrices (…, d, d) and their relative errors (…)."""

_KIND = sp.Dummy("kind")
"""An argument of every program, which makes even a constant come out in the right arithmetic."""
_SHAKE = sp.Dummy("shake", real=True)
_MAGNIFIED = 256
"""Rounding errors are imitated this many times too large, so that real ones do not blur them."""


def swept(values: Values) -> dict[sp.Basic, Array]:
    """The scalar symbols that were given an array of values."""
    return {s: value for s, value in values.items() if isinstance(s, sp.Symbol) and np.ndim(value)}


def shape_of(values: Values) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*map(np.shape, swept(values).values()))
    except ValueError:
        raise InputError(
            f"the values of {list(swept(values))} have shapes that do not broadcast"
        ) from None


def picked(values: Values, where: Any) -> dict[sp.Basic, Any]:
    """The values at one index of the array, or at the points of a mask."""
    shape = shape_of(values)
    grids = {key: np.broadcast_to(value, shape) for key, value in swept(values).items()}
    return {**values, **{key: np.asarray(grid[where]) for key, grid in grids.items()}}


class Batch:
    """Evaluates expressions in the symbols of `values`, and in the names of `where`.

    Results have the batch axes of the symbols that they hold. A matrix always has two more.
    """

    def __init__(self, values: Values, exact: bool = False, where: Where | None = None) -> None:
        self.values, self.exact, self.where = values, exact, where or {}
        self.axes = len(shape_of(values))
        self.numbers: dict[sp.Basic, Array] = {}

    def holding(self, where: Where, numbers: Mapping[Any, Array] | None = None) -> "Batch":
        """The same batch, with more names, and with `numbers` for more symbols."""
        other = Batch(self.values, self.exact, self.where | where)
        other.numbers = {k: n for k, n in self.numbers.items() if k not in where} | {
            **(numbers or {})
        }
        return other

    def __call__(self, expr: sp.Basic) -> Array:
        return self._number(expr) if self._has(expr) else self.many((expr,))[0]

    def many(self, exprs: Sequence[sp.Basic]) -> list[Array]:
        exprs = tuple(exprs)
        needed, sizes = _symbols(exprs)
        if missing := [str(s) for s in needed if not self._has(s) and s not in sizes]:
            raise InputError(f"no value is given for {', '.join(missing)}")
        args = tuple(filter(self._has, needed))
        arrays = (
            self._number(arg)[..., 0] if _is_column(arg) else self._number(arg) for arg in args
        )
        results = _compiled(args, exprs).unchecked(self._converted(0.0), *arrays)
        return [
            np.asarray(result)[..., None] if _is_column(expr) else np.asarray(result)
            for expr, result in zip(exprs, results, strict=True)
        ]

    def _has(self, symbol: sp.Basic) -> bool:
        return symbol in self.numbers or symbol in self.values or symbol in self.where

    def _number(self, symbol: Any) -> Array:
        if symbol not in self.numbers:
            if symbol in self.where:
                value = self(self.where[symbol])
            else:
                value = self._converted(self.values[symbol])
            if isinstance(symbol, sp.MatrixSymbol) and value.ndim < 2:
                value = value.reshape((1, -1) if symbol.rows == 1 else (-1, 1))
            self.numbers[symbol] = value
        return self.numbers[symbol]

    def _converted(self, value: Any) -> Array:
        return to_mpmath(value) if self.exact else floats(value)


def _is_column(expr: sp.Basic) -> bool:
    return bool(expr.is_Matrix and expr.cols == 1)


@lru_cache(maxsize=1024)
def _symbols(exprs: tuple[sp.Basic, ...]) -> tuple[tuple[sp.Basic, ...], set[sp.Basic]]:
    """Those that `exprs` hold, and the sizes among them, which shapes can settle."""
    found = named_symbols(*exprs)
    shapes = [symbol.shape for symbol in found if isinstance(symbol, sp.MatrixSymbol)]
    return tuple(sp.ordered(found)), named_symbols(*shapes)


@lru_cache(maxsize=1024)
def _compiled(args: tuple[sp.Basic, ...], exprs: tuple[sp.Basic, ...]) -> Function:
    return lambdify((_KIND, *args), exprs)


def with_error(formula: Named, batch: Batch) -> tuple[Array, Array]:
    """A symmetric matrix, and an estimate of its relative error on the scale of its diagonal.

    The formula is run twice. The second time, whatever is about to be inverted, and each term of
    a sum of scalars, is changed as rounding might have changed it.
    """
    expr, where, inverted = _delicate(formula)
    unit = rounding(batch.exact)
    plain = batch.holding(where, {_SHAKE: np.asarray(0 * unit)})
    matrix = plain(expr)
    # What comes before the first inverse is the same in both runs.
    early = {name: plain.numbers[name] for name in where if name in plain.numbers}
    late = set(inverted)
    for name, value in where.items():
        late |= {name} if late & nodes(value) else set()
    shaken = batch.holding(where, {name: early[name] for name in early if name not in late})
    shaken.numbers[_SHAKE] = np.asarray(_MAGNIFIED * unit)
    for name in inverted:
        value = shaken(name)
        noise = np.random.default_rng(0).uniform(-2, 2, value.shape[-2:])
        shaken.numbers[name] = value * (1 + noise * (_MAGNIFIED * unit))
    return matrix, distance(matrix, shaken(expr)) * (2 / _MAGNIFIED)


@lru_cache(maxsize=128)
def _delicate(formula: Named) -> tuple[sp.Basic, Where, list[sp.Basic]]:
    """The formula's steps, with a name for each matrix that is inverted, and those names."""
    where: Where = {}
    names: Where = {}

    def cut(expr: Any) -> Any:
        for node in sorted(sp.ordered(nodes(expr)), key=lambda node: len(nodes(node))):
            if isinstance(node, sp.Inverse) and node not in names:
                name = sp.MatrixSymbol(f"inverted {len(names)}", *node.shape)
                where[name] = replaced(node.arg, names)
                names[node] = raw(sp.Inverse, name, -sp.S.One)
        return replaced(expr, names)

    expr, steps = formula.steps
    for name, value in steps.items():
        where[name] = cut(value)
    expr = _shaken(expr) if isinstance(expr, Explicit) else expr
    return cut(expr), where, [inverse.arg for inverse in names.values()]


def _shaken(expr: Any) -> Any:
    """With a factor near 1 on each computed term of a sum. A difference of two inputs is exact."""
    rng = np.random.default_rng(0)
    seen: Where = {}

    def is_input(term: sp.Expr) -> bool:
        core = term.as_coeff_Mul()[1]
        return bool(core.is_Atom or isinstance(core, sp.Indexed | MatrixElement))

    def shake(node: Any) -> Any:
        if node in seen or not (node.is_Add or node.is_Mul or node.is_Pow or node.is_Function):
            if isinstance(node, SERIES):
                return raw(type(node), shake(node.function), *node.limits)
            return seen.get(node, node)
        seen[node] = mapped(shake, node) if not node.is_Matrix else node
        if seen[node].is_Add and not node.is_Matrix:
            shares = rng.permutation(np.linspace(-1, 1, len(seen[node].args)))
            pairs = zip(seen[node].args, shares, strict=True)
            seen[node] = sp.Add(*(t if is_input(t) else t * (1 + r * _SHAKE) for t, r in pairs))
        return seen[node]

    return mapped(shake, expr)
