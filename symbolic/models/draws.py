"""Independent scalar observations: their support, their covariates and one log-density."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import as_expression
from postselect.symbolic.models.floats import without_floats
from postselect.symbolic.models.parameters import as_symbols, named_symbols

# Fixed dummy indices keep a pickled model equal to itself in another process.
INDEX = sp.Dummy("i", dummy_index=5001, integer=True, nonnegative=True)
"""Numbers the observations, from 0."""

VALUE = sp.Dummy("x", dummy_index=5002, real=True)
"""Stands for one observation."""


@dataclass(frozen=True)
class Support:
    """An interval, the whole numbers in it if `discrete`, or just the listed `points`."""

    low: sp.Expr = -sp.oo
    high: sp.Expr = sp.oo
    discrete: bool = False
    points: tuple[sp.Expr, ...] = ()
    turn: sp.Tuple | None = None
    """For an angle, which may take any value: the ends of the period that expectations cover."""

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return named_symbols(self.low, self.high, *self.points) - {INDEX}

    @property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(self.low, self.high, sp.Tuple(*self.points), self.turn or ())

    def with_formulas(self, formulas: sp.Tuple) -> "Support":
        """The same kind of support, after a substitution in its `formulas`."""
        low, high, points, turn = formulas
        return Support(low, high, self.discrete, tuple(points), turn or None)


@dataclass(frozen=True)
class Draws:
    """`count` independent observations; `term` is the log-density of number INDEX at VALUE."""

    term: sp.Expr
    count: sp.Expr
    support: Support
    is_normalised: bool = False
    """Whether `term` is known to be a density as it stands."""
    is_shared_out: bool = False
    """Whether `term` holds an even share of normalising terms that may differ between draws."""


def as_support(support: Any, symbol: sp.Basic) -> Support:
    """From a SymPy set, a (low, high) pair or a set of values; else from the symbol's own range."""
    if support is None:
        discrete = bool(symbol.is_integer)
        low = int(discrete and bool(symbol.is_positive)) if symbol.is_nonnegative else -sp.oo
        return Support(sp.S(low), sp.S.Zero if symbol.is_nonpositive else sp.oo, discrete)
    if isinstance(support, tuple | list):
        ends = [as_expression(end, "support") for end in support]
        if len(ends) == 2 and (isinstance(support, tuple) or sp.Tuple(*ends).has(sp.oo, -sp.oo)):
            return Support(ends[0], ends[1], bool(symbol.is_integer))
    if isinstance(support, sp.Interval):
        return Support(support.start, support.end, bool(symbol.is_integer))
    if support in (sp.S.Naturals0, sp.S.Naturals, sp.S.Integers):
        return Support(support.inf, sp.oo, True)
    if isinstance(support, sp.Range | range) and support.step == 1:
        return Support(sp.S(support.start), sp.S(support.stop) - 1, True)
    if isinstance(support, sp.FiniteSet | set | frozenset | list | tuple | range) and support:
        points = tuple(sp.ordered(without_floats(as_expression(p, "support")) for p in support))
        return Support(sp.Min(*points), sp.Max(*points), True, points)
    raise InputError(
        "support must be a pair (low, high), an Interval, S.Naturals0, S.Integers, a Range or a "
        f"set of values, not {support!r}"
    )


def free_indices(expr: sp.Basic) -> set[sp.Basic]:
    """The symbols that index an array in `expr` and are not summed over."""
    used = [entry.args[1:] for entry in expr.atoms(sp.Indexed, MatrixElement)]
    return {place for places in used for place in places if place.is_Symbol} & expr.free_symbols


def constant(symbol: sp.Basic, values: Any) -> tuple[Any, ...]:
    """Numbers for `symbol`, in a form that can be hashed."""
    array = np.asarray(values)
    try:
        array = array.astype(complex if array.dtype.kind == "c" else float)
    except (TypeError, ValueError):
        raise InputError(f"the values of {symbol} must be numbers") from None
    return symbol, array.shape, array.dtype.str, array.tobytes()


def per_draw(expr: Any, count: Any, covariates: Any, index: Any) -> tuple[Any, Any, list[Any]]:
    """`expr` for draw number INDEX, the number of draws, and the covariates' values."""
    if not isinstance(covariates, Mapping):
        covariates = dict.fromkeys(as_symbols(covariates, "covariates"))
    indices = free_indices(expr) if index is None else {index}
    if len(indices) > 1:
        raise InputError(f"say which of {indices} counts the draws, with index=")
    changes, constants = dict.fromkeys(indices, INDEX), []
    for symbol, values in covariates.items():
        if not isinstance(symbol, sp.Basic) or not expr.has(symbol):
            raise InputError(f"the covariate {symbol} is not a symbol of the model")
        if values is not None and count not in (None, len(values)) and count.is_number:
            raise InputError(f"the covariate {symbol} has {len(values)} values for {count} draws")
        count = sp.Integer(len(values)) if count is None and values is not None else count
        base = (
            symbol if isinstance(symbol, sp.IndexedBase) else sp.IndexedBase(symbol.name, real=True)
        )
        if isinstance(symbol, sp.MatrixSymbol):
            shape = [sp.Integer(size) for size in symbol.shape]
            changes[symbol] = sp.ImmutableMatrix(
                *shape, [base[INDEX, k] for k in range(sp.prod(shape))]
            )
        elif base != symbol:
            changes[symbol] = base[INDEX]
        constants += [] if values is None else [constant(base, values)]
    if count is None and changes:
        raise InputError("give the number of draws, with n=")
    return expr.xreplace(changes), sp.S.One if count is None else count, constants


def by_entry(entry: sp.Expr, rows: sp.Expr) -> Any:
    """The column whose entry number INDEX is `entry`."""
    return sp.FunctionMatrix(rows, 1, sp.Lambda((INDEX, _COLUMN), entry))


def entry_of(column: Any) -> sp.Expr | None:
    """Entry number INDEX of a column that one formula describes; None for any other."""
    if column.cols != 1:
        return None
    if isinstance(column, sp.MatrixBase):
        return column[0] if len(set(column)) == 1 else None
    if isinstance(column, sp.MatAdd):
        parts = [entry_of(part) for part in column.args]
        return None if None in parts else sp.Add(*parts)
    if isinstance(column, sp.MatMul):
        scale, matrices = column.as_coeff_matrices()
        entry = entry_of(matrices[0]) if len(matrices) == 1 else None
        return None if entry is None else scale * entry
    if isinstance(column, sp.FunctionMatrix | sp.OneMatrix | sp.ZeroMatrix):
        return column._entry(INDEX, 0)
    return None


_COLUMN = sp.Dummy("j", dummy_index=5003, integer=True)
