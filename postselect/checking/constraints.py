"""Test matrices that meet the conditions of `assuming`, which chance alone would never do."""

import contextlib
import itertools
from fractions import Fraction
from functools import lru_cache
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
from postselect.symbolic.matrices.algebra import split
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.trees import free, holds, is_matrix, raw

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
        for symbol, (kind, scale) in _quadratics(assuming, tuple(movable)).items():
            values[symbol] = _special(symbol, kind, scale, values, draws[symbol])
            movable.remove(symbol)
        for count, constraint in enumerate(constraints, 1):
            unknowns = [symbol for symbol in movable if _is_linear(constraint, symbol)]
            if unknowns and not value(constraint, as_point(values)):
                symbol = draws[unknowns[0]].source.choice(unknowns)
                linear = [each for each in constraints[:count] if _is_linear(each, symbol)]
                values[symbol] = _nearest(symbol, linear, values, draws[symbol])


def unsolved(assuming: Any, matrices: list[Any]) -> list[Any]:
    """The equations that `meet` leaves to chance, which finds only their simplest solutions."""
    special = _quadratics(assuming, tuple(matrices))
    movable = [s for s in matrices if s not in special and not structure.is_projector(s)]
    return [
        each
        for each in filter(is_constraint, sp.And.make_args(assuming))
        if not isinstance(each, Semidefinite) and not free(each).isdisjoint(matrices)
        if not any(_is_linear(each, symbol) for symbol in movable)
        if not any(
            _kind(each, s) in (found, ("idempotent", None))
            or (found[0] == "projector" and _is_symmetry(each, s))
            for s, found in special.items()
        )
    ]


def _is_linear(constraint: Any, symbol: Any) -> bool:
    return max(degree(side, frozenset([symbol])) for side in constraint.args) == 1


@lru_cache(maxsize=256)
def _quadratics(assuming: Any, matrices: tuple[Any, ...]) -> dict[Any, tuple[str, Any]]:
    """The matrices that are said to be orthonormal, of a set norm, or idempotent."""
    equations = [c for c in sp.And.make_args(assuming) if isinstance(c, Equal | sp.Eq)]
    found = {}
    for symbol, equation in itertools.product(matrices, equations):
        if match := _kind(equation, symbol):
            found[symbol] = match
    for symbol, (kind, _) in found.items():
        is_symmetric = any(_is_symmetry(equation, symbol) for equation in equations)
        if kind == "idempotent" and (is_symmetric or structure.is_hermitian(symbol)):
            found[symbol] = "projector", None
    return found


def _kind(equation: Any, symbol: Any) -> tuple[str, Any] | None:
    """Which quadratic equation this is, with the constant on its other side."""
    if symbol not in free(equation) or structure.is_projector(symbol):
        return None
    is_real = structure.is_real(symbol) or not holds(equation, (sp.Adjoint, sp.conjugate))
    flipped = raw(
        sp.Transpose if is_real and not structure.is_complex(symbol) else sp.Adjoint, symbol
    )
    grams = [canonical(raw(sp.MatMul, *pair)) for pair in ((flipped, symbol), (symbol, flipped))]
    for one, other in itertools.permutations(map(canonical, equation.args)):
        if other == symbol and one == canonical(raw(sp.MatMul, symbol, symbol)):
            return "idempotent", None
        if isinstance(other, sp.MatrixBase) and other == other[0] * sp.eye(other.rows):
            other = other[0]
        scale, chain = split(other) if is_matrix(other) else (other, ())
        if chain or holds(scale, sp.MatrixSymbol) or structure.is_hermitian(symbol):
            continue
        if one in grams:
            return "orthonormal", scale
        if one == canonical(raw(sp.Trace, grams[0])):
            return "normalised", scale
    return None


def _is_symmetry(equation: Any, symbol: Any) -> bool:
    flip = sp.Adjoint if structure.is_complex(symbol) else sp.Transpose
    return set(equation.args) == {symbol, raw(flip, symbol)}


def _special(symbol: Any, kind: str, scale: Any, values: Values, draw: Draw) -> Any:
    rows, cols = values[symbol].shape
    if scale is None:
        trial = draw.idempotent(sp.eye(rows), None, kind == "projector") if rows == cols else None
        return trial if trial is not None and _is_as_declared(symbol, trial) else values[symbol]
    unit = draw.orthonormal(*((rows, cols) if kind == "orthonormal" else (rows * cols, 1)))
    return (sp.sqrt(scale.xreplace(values)) * unit.reshape(rows, cols)).expand()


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
