"""The shorter of an expression's normal form and its multiplied-out form."""

import itertools
import math
from collections import defaultdict
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.algebra import (
    ZERO,
    add,
    identity,
    product,
    shape,
    split,
    term,
    terms,
    times,
    trace,
    transpose,
)
from postselect.symbolic.matrices.identities import multiplied, traced
from postselect.symbolic.matrices.indices import contract, element
from postselect.symbolic.matrices.normal import canonical, conjugate, under_assumptions
from postselect.symbolic.matrices.operators import KhatriRao, Unvec, Vec
from postselect.symbolic.matrices.projectors import collected
from postselect.symbolic.matrices.structure import is_projector
from postselect.symbolic.matrices.trees import (
    OPAQUE,
    Explicit,
    as_expression,
    children,
    is_matrix,
    mapped,
    opened,
    raw,
    remembered,
)

__all__ = ["canonical", "simplify"]

_MOST_TERMS = 600
_LARGEST = 5000


class _TooLong(Exception):
    pass


def simplify(expr: Any) -> Any:
    """`expr` in a short form, using the structure declared for its matrices.

    Products are multiplied out only where that shortens the result. The work is bounded.
    """
    return under_assumptions(lambda e: _shortest(collected(canonical(e))), as_expression(expr))


@remembered
def _size(expr: Any) -> int:
    return 1 + sum(map(_size, children(expr)))


@remembered
def _shortest(expr: Any) -> Any:
    if isinstance(expr, Explicit | sp.BlockMatrix):
        return mapped(_shortest, expr)
    if is_matrix(expr):
        pairs = map(split, terms(expr))
        expr = add(term(_shortest(scalar), chain, shape(expr)) for scalar, chain in pairs)
    if not isinstance(expr, sp.Expr) or _size(expr) > _LARGEST:
        return expr
    try:
        return min(
            expr, collected(_expanded(expr) if is_matrix(expr) else _reduced(expr)), key=_size
        )
    except _TooLong:
        return expr


def _reduced(scalar: Any) -> Any:
    """A scalar multiplied out, or 0 if its terms cancel over a common denominator."""
    scalar = _expanded(scalar)
    if scalar.is_Add and _size(scalar) < _LARGEST / 10:
        top, bottom = scalar.as_numer_denom()
        try:
            if not bottom.is_Number and _expanded(canonical(top)) == 0:
                return ZERO
        except _TooLong:
            pass
    return scalar


def _combinations(choices: list[Any]) -> Any:
    if math.prod(map(len, choices)) > _MOST_TERMS:
        raise _TooLong
    return itertools.product(*choices)


def _on_projector(matrix: Any) -> tuple[Any, Any, Any] | None:
    """a, b and P, if `matrix` is aI + bP for a projector P."""
    weights = {chain: scalar for scalar, chain in map(split, _monomials(matrix))}
    a = weights.pop((), None)
    for chain, b in weights.items():
        if (
            a is not None
            and a + b != 0
            and len(weights) == len(chain) == 1
            and is_projector(chain[0])
        ):
            return a, b, chain[0]
    return None


def _monomials(matrix: Any) -> list[Any]:
    """Terms that add up to `matrix`, with no sum left among their factors."""
    if len(terms(matrix)) > 1:
        return [monomial for part in terms(matrix) for monomial in _monomials(part)]
    scalar, chain = split(matrix)
    if scalar == 0:
        return [matrix]
    if isinstance(matrix, sp.Inverse) and (pair := _on_projector(_expanded(matrix.arg))):
        a, b, P = pair
        return [product(1 / a, identity(P.rows)), product(1 / (a + b) - 1 / a, P)]
    if isinstance(matrix, sp.KroneckerProduct | KhatriRao | Vec | Unvec):
        choices = _combinations([_monomials(a) if is_matrix(a) else [a] for a in matrix.args])
        return [canonical(raw(type(matrix), *parts)) for parts in choices]
    if isinstance(matrix, sp.Transpose) and isinstance(matrix.arg, KhatriRao | Vec | Unvec):
        return [transpose(part) for part in _monomials(matrix.arg)]
    if len(chain) == 1 and scalar == 1:
        inside = isinstance(matrix, Explicit | sp.Inverse | sp.DiagMatrix | sp.HadamardProduct)
        return [canonical(mapped(_expanded, matrix)) if inside else matrix]
    start = identity(shape(matrix)[0])
    choices = _combinations([_monomials(factor) for factor in chain])
    return [multiplied(scalar, start, *factors) for factors in choices]


@remembered
def _expanded(expr: Any) -> Any:
    if is_matrix(expr):
        like = defaultdict(list)
        for scalar, chain in map(split, _monomials(expr)):
            like[chain].append(scalar)
        total = add(term(_reduced(sp.Add(*s)), chain, shape(expr)) for chain, s in like.items())
        if isinstance(total, Explicit):
            total = mapped(_reduced, total)
            return total if any(children(total)) else term(ZERO, (), shape(expr))
        return total
    if isinstance(expr, sp.Trace | MatrixElement):
        parts = [split(part) for part in _monomials(expr.args[0])]
        units = [(scalar, term(sp.S.One, chain, shape(expr.args[0]))) for scalar, chain in parts]
        read = traced if isinstance(expr, sp.Trace) else lambda m: element(m, *expr.args[1:])
        total = sp.Add(*(times(scalar, read(unit)) for scalar, unit in units))
        # One trace is final: turning it again may go round in a circle.
        return total if total == expr or isinstance(total, sp.Trace) else _expanded(total)
    if isinstance(expr, sp.Determinant) and (pair := _on_projector(_expanded(expr.arg))):
        a, b, P = pair
        return times(a ** (P.rows - trace(P)), (a + b) ** trace(P))
    if isinstance(expr, sp.Sum):
        body, k = opened(expr)
        return _multiplied_out(contract(part, k) for part in sp.Add.make_args(_expanded(body)))
    if isinstance(expr, sp.re | sp.im):
        value = expr.args[0]
        halves = (value, conjugate(value)) if expr.func is sp.re else (value, -conjugate(value))
        return _expanded(sp.Add(*halves) / (2 if expr.func is sp.re else 2 * sp.I))
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((_expanded(value), where) for value, where in expr.args))
    if not isinstance(expr, sp.Expr):
        return expr
    if not children(expr) or isinstance(expr, (sp.Product, sp.hyper, sp.meijerg, *OPAQUE)):
        return expr
    return _multiplied_out([canonical(mapped(_expanded, expr))])


def _multiplied_out(parts: Any) -> Any:
    found = []
    for part in sp.Add.make_args(sp.Add(*parts)):
        total = sp.S.One
        for factor in sp.Mul.make_args(part):
            repeated = factor.is_Pow and factor.base.is_Add and factor.exp.is_Integer
            if repeated and factor.exp > 20:
                raise _TooLong
            for one in [factor.base] * factor.exp if repeated and factor.exp > 0 else [factor]:
                pairs = _combinations([sp.Add.make_args(total), sp.Add.make_args(one)])
                total = sp.Add(*(times(a, b) for a, b in pairs))
        found.append(total)
    return sp.Add(*found)
