"""Test matrices that meet the conditions of `assuming`, which chance alone would never do."""

import contextlib
import itertools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp
from sympy.polys.matrices import DomainMatrix

from postselect.checking.degrees import degree
from postselect.checking.failures import Undefined, Unsettled
from postselect.checking.matrix_draws import Draw
from postselect.checking.nodes import Definite, Equal, Semidefinite
from postselect.checking.values import Values, as_point, value
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import free, holds, is_matrix

_MOST_UNKNOWNS, _LONGEST = 80, 10**60


def is_constraint(condition: Any) -> bool:
    return isinstance(condition, Equal | Semidefinite) or (
        isinstance(condition, sp.Eq) and holds(condition, sp.MatrixSymbol)
    )


def meet(assuming: Any, values: Values, draws: dict[Any, Draw]) -> None:
    """Change the matrices that have `draws` so as to meet the conditions. This may fail."""
    constraints = list(filter(is_constraint, sp.And.make_args(assuming)))
    movable = [symbol for symbol in draws if not structure.is_projector(symbol)]
    with contextlib.suppress(Undefined, Unsettled):
        for symbol in list(movable):
            if (special := _special(symbol, constraints, values, draws[symbol])) is not None:
                values[symbol] = special
                movable.remove(symbol)
        for count, constraint in enumerate(constraints, 1):
            unknowns = [symbol for symbol in movable if _is_linear(constraint, symbol)]
            if unknowns and not value(constraint, as_point(values)):
                symbol = draws[unknowns[0]].source.choice(unknowns)
                linear = [each for each in constraints[:count] if _is_linear(each, symbol)]
                values[symbol] = _nearest(symbol, linear, values, draws[symbol])


def _is_linear(constraint: Any, symbol: Any) -> bool:
    return max(degree(side, frozenset([symbol])) for side in constraint.args) == 1


def _special(symbol: Any, constraints: list[Any], values: Values, draw: Draw) -> Any:
    """An orthonormal or an idempotent matrix, if that is what a quadratic equation asks for."""
    own = [
        each
        for each in constraints
        if {s for s in free(each) if is_matrix(s)} == {symbol} and not _is_linear(each, symbol)
    ]
    if not own or value(sp.And(*own), as_point(values)):
        return None
    rows, cols = values[symbol].shape
    makers: list[Callable[[], Any]] = [lambda: draw.orthonormal(rows, cols)]
    if rows == cols:
        makers += [lambda k=k: draw.idempotent(sp.eye(rows), None, k) for k in (False, True)]  # type: ignore[misc]
    whole = sp.And(*(each for each in constraints if free(each) <= free(sp.Tuple(*own))))
    for make in makers:
        trial = make()
        fits = trial is not None and _is_as_declared(symbol, trial)
        if fits and value(whole, as_point(values | {symbol: trial})):
            return trial
    return None


def _is_as_declared(symbol: Any, matrix: Any) -> bool:
    if structure.is_positive_definite(symbol):
        return bool(value(Definite(matrix, sp.S.Zero), {}))
    return not structure.is_hermitian(symbol) or bool(matrix == matrix.H)


def _directions(symbol: Any, shape: tuple[int, int], is_complex: bool) -> list[Any]:
    """A real basis of the matrices that the symbol may be."""
    found = []
    for i, j, unit in itertools.product(*map(range, shape), [1, sp.I][: 1 + is_complex]):
        step = sp.zeros(*shape)
        step[i, j] = unit
        if structure.is_hermitian(symbol):
            step = (step + step.H) * int(i <= j)
        found += [sp.ImmutableMatrix(step)] * any(step)
    return found


def _nearest(symbol: Any, constraints: list[Any], values: Values, draw: Draw) -> Any:
    """The least change that meets linear constraints. An order is an equation with a random gap."""
    start = values[symbol]
    if len(start) * (1 + draw.is_complex) > _MOST_UNKNOWNS:
        raise Unsettled("a condition has too many unknowns")

    def gaps(matrix: Any) -> list[Any]:
        point = as_point(values | {symbol: matrix})
        sides = ([_rational(value(side, point)) for side in each.args] for each in constraints)
        return [lhs - rhs for lhs, rhs in sides]

    def slack(constraint: Any, size: int) -> Any:
        if not isinstance(constraint, Semidefinite):
            return 0
        rank = size if isinstance(constraint, Definite) else draw.source.choice((1, size))
        return _rational(value(draw.gram(size, rank), {}))

    with mp.workdps(200):
        steps, here = _directions(symbol, start.shape, draw.is_complex), gaps(start)
        slopes = [_flat(a - b for a, b in zip(gaps(start + s), here, strict=True)) for s in steps]
        wanted = _flat(slack(c, len(gap)) - gap for c, gap in zip(constraints, here, strict=True))
    system = DomainMatrix.from_list([*slopes, wanted], sp.QQ).transpose().rref()[0]
    rows = system.to_Matrix()[: system.rank(), :]
    left, right = (DomainMatrix.from_Matrix(m).to_field() for m in (rows[:, :-1], rows[:, -1:]))
    if left.rank() < rows.rows or not rows.rows:
        return start
    weights = (left.transpose() * (left * left.transpose()).lu_solve(right)).to_Matrix()
    result = sum((w * step for w, step in zip(weights, steps, strict=True)), start).expand()
    return result if _is_as_declared(symbol, result) else start


def _flat(parts: Any) -> list[tuple[int, int]]:
    return [(x.numerator, x.denominator) for part in parts for x in part.flat]


def _rational(numbers: Any) -> Any:
    """The real and imaginary parts of a matrix, along a last axis, as the fractions they are."""
    matrix = np.atleast_2d(numbers)
    parts = [_fraction(part) for x in matrix.flat for part in (x.real, x.imag)]
    return np.array(parts, dtype=object).reshape(*matrix.shape, 2)


def _fraction(number: Any) -> Fraction:
    if isinstance(number, Fraction | int):
        return Fraction(number)
    binary = Fraction(int(mp.ldexp(number, mp.prec)), 2**mp.prec)
    if abs((simple := binary.limit_denominator(_LONGEST)) - binary) * _LONGEST**2 > 1e-30:
        raise Unsettled("a condition has irrational coefficients")
    return simple
