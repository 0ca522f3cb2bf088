"""The value of an expression at an exact point, at mpmath's current precision.

Rational arithmetic stays exact. Every other result is shaken in its last digits, so that what
rounding has absorbed, as in 1 − erf(100), shows as noise and not as a steady wrong value.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, partial, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath import mp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking import arrays, asymptotics, cubature, nodes, totals
from postselect.checking.failures import Diverges, Mismatch, Undefined, Unsettled
from postselect.checking.hoisting import steady_parts
from postselect.checking.matrix_values import matrix_value
from postselect.checking.noise import MOST_BITS, inexact, moderate, real, shaken, uncertain, whole
from postselect.numeric.tails.special import IMPLEMENTATIONS
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import (
    children,
    free,
    holds,
    raw,
    replaced,
)
from postselect.symbolic.matrices.trees import nodes as nodes_of

Point = dict[Any, Any]
"""Fractions and mpmath numbers for Symbols, arrays for matrices, functions for IndexedBases.

It may also hold the values of whole subexpressions.
"""
Values = dict[Any, Any]
"""Exact SymPy values, by symbol."""

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_RATIONAL: dict[Any, Callable[..., Any]] = {
    sp.Abs: abs, sp.Max: max, sp.Min: min, sp.floor: math.floor, sp.ceiling: math.ceil,
    sp.Mod: operator.mod, sp.sign: lambda x: (x > 0) - (x < 0), sp.frac: lambda x: x % 1,
    sp.re: operator.pos, sp.conjugate: operator.pos, sp.im: lambda x: 0,
    sp.KroneckerDelta: lambda i, j, *_: int(i == j),
    sp.Heaviside: lambda x, middle: middle if x == 0 else int(x > 0),
}  # fmt: skip
_SAME_NAME = (
    "exp log sin cos tan cot sec csc sinh cosh tanh coth sech asin acos atan atan2 asinh acosh "
    "atanh erf erfc erfi gamma loggamma factorial binomial beta besselj bessely besseli besselk "
    "re im arg sign floor legendre hermite zeta expint sinc"
)
_INEXACT: dict[Any, Callable[..., Any]] = {
    **_RATIONAL,
    **{getattr(sp, name): getattr(mpmath, name) for name in _SAME_NAME.split()},
    **IMPLEMENTATIONS,
    sp.ceiling: mpmath.ceil,
    sp.chebyshevt: mpmath.chebyt,
    sp.Ei: mpmath.ei,
    sp.Si: mpmath.si,
    sp.harmonic: lambda n, s=1: mpmath.harmonic(n) if s == 1 else mp.zeta(s) - mp.zeta(s, n + 1),
    sp.lowergamma: lambda a, x: mpmath.gammainc(a, 0, x),
    sp.uppergamma: mpmath.gammainc,
    sp.polygamma: lambda n, x: mpmath.psi(whole(n), x),
    sp.conjugate: mpmath.conj,
    sp.beta: lambda a, b, *_: mpmath.beta(a, b),
}


class Entries(dict[Any, Any]):
    """The entries of an IndexedBase, drawn when they are first asked for."""

    def __init__(self, base: Any, draw: Callable[[Any], Any]):
        self.base, self.draw = base, draw

    def __call__(self, *indices: int) -> Any:
        entry = self.base[indices]
        if entry not in self:
            self[entry] = self.draw(entry)
        return from_sympy(self[entry])


def as_point(values: Values) -> Point:
    return {
        symbol: item if isinstance(item, Entries) else from_sympy(item)
        for symbol, item in values.items()
        if not isinstance(item, sp.Lambda)
    }


def spelled_out(values: Values) -> Values:
    """With each sequence's entries under their own names, ready for `subs`."""
    found: Values = {}
    for symbol, item in values.items():
        found |= item if isinstance(item, Entries) else {symbol: item}
    return found


def from_sympy(number: Any) -> Any:
    """An exact SymPy value as an entry of a Point."""
    if isinstance(number, sp.MatrixBase):
        return _from_matrix(number, mp.prec)
    return Fraction(number.p, number.q) if number.is_Rational else value(number, {})


@lru_cache(maxsize=256)
def _from_matrix(matrix: Any, bits: int) -> Any:
    return np.array(list(map(from_sympy, children(matrix))), dtype=object).reshape(matrix.shape)


def value(node: Any, point: Point) -> Any:
    """A Fraction, an mpmath number, a truth value, or a 2-D object array."""
    if (known := point.get(node)) is not None:
        return known
    try:
        return _rule(node.__class__)(node, point)
    except (Undefined, Unsettled, Mismatch):
        raise
    except (mpmath.libmp.NoConvergence, OverflowError):
        raise Unsettled("a special function could not be evaluated") from None
    except Exception as error:  # SymPy's nodes are too many to foresee how each can fail.
        if type(error) in (ZeroDivisionError, ValueError):
            raise Undefined("a pole, or an argument outside its domain") from None
        raise Unsettled(f"the {type(node).__name__} in it could not be evaluated") from error


def _scalar(node: Any, point: Point) -> Any:
    """The value, with a 1 × 1 matrix as its entry."""
    found = value(node, point)
    return found.item() if type(found) is np.ndarray and found.size == 1 else found


def _unknown(symbol: Any, point: Point) -> Any:
    raise Unsettled(f"{symbol} has no value")


@cache
def _rule(kind: Any) -> Callable[[Any, Point], Any]:
    return next(rule for kinds, rule in _RULES if issubclass(kind, kinds))


def _arithmetic(node: Any, point: Point) -> Any:
    parts = [_scalar(arg, point) for arg in node.args]
    combine = operator.add if node.is_Add else operator.mul
    if np.ndarray in map(type, parts):
        kind = sp.MatAdd if node.is_Add else sp.MatMul
        known = dict(zip(node.args, parts, strict=True))
        return matrix_value(raw(kind, *node.args), known.__getitem__)
    rest = [part for part in parts if type(part) is not Fraction]
    if len(rest) < len(parts):
        known = reduce(combine, (part for part in parts if type(part) is Fraction))
        if not rest:
            return known
        rest.append(inexact(known))
    return shaken(reduce(combine, rest))


def _power(node: Any, point: Point) -> Any:
    base, exponent = _scalar(node.base, point), _scalar(node.exp, point)
    if type(base) is np.ndarray:
        return arrays.power(base, exponent)
    if isinstance(exponent, Fraction) and exponent.denominator == 1:
        if isinstance(base, Fraction):
            bits = max(abs(base.numerator), base.denominator).bit_length() - 1
            if bits * abs(exponent) < MOST_BITS:
                return base**exponent.numerator
        if abs(exponent) < 2**16:
            return shaken(inexact(base) ** exponent.numerator)
    # A large exponent magnifies the rounding of the base, as in (1 + 1/n)^n.
    with mp.extraprec(max(0, min(mp.mag(moderate(exponent)), MOST_BITS))):
        result = mp.power(inexact(base), inexact(exponent))
    return shaken(result)


def _function(node: Any, point: Point) -> Any:
    args, kind = [_scalar(arg, point) for arg in node.args], type(node)
    if kind in (sp.conjugate, sp.re, sp.im) and type(args[0]) is np.ndarray:
        return np.frompyfunc(lambda x: _applied(kind, [x]), 1, 1)(args[0])
    return _applied(kind, args)


def _applied(kind: Any, args: list[Any]) -> Any:
    if kind in _RATIONAL and all(isinstance(arg, Fraction) for arg in args):
        return Fraction(_RATIONAL[kind](*args))
    if kind in (sp.Max, sp.Min, sp.Heaviside, sp.Mod, sp.frac):
        args = list(map(real, args))
    if kind is sp.log and args[0] == 1:
        return Fraction()
    function = _INEXACT.get(kind) or getattr(kind, "_imp_", None)
    if function is None:
        return _by_sympy(kind(*map(_to_sympy, args)))
    result = function(*(map(inexact if kind is sp.log else moderate, args)))
    return shaken(mp.mpmathify(result.item() if isinstance(result, np.ndarray) else result))


def _to_sympy(number: Any) -> Any:
    if isinstance(number, np.ndarray):
        return sp.ImmutableMatrix(*number.shape, list(map(_to_sympy, number.flat)))
    return sp.Rational(number) if isinstance(number, Fraction) else sp.sympify(moderate(number))


def _other(node: Any, point: Point) -> Any:
    table = {s: _to_sympy(point[s]) for s in free(node) if not callable(point[s])}
    return _by_sympy(node.subs(table, simultaneous=True).doit())


def _by_sympy(expr: Any) -> Any:
    if expr.is_Rational:
        return Fraction(expr.p, expr.q)
    if expr in (sp.oo, -sp.oo):
        return mp.inf if expr > 0 else -mp.inf
    if expr in (sp.nan, sp.zoo):
        raise Undefined("a pole, or an argument outside its domain")
    a, b = expr.evalf(mp.dps + 5).as_real_imag()
    if not (a.is_Number and b.is_Number):
        raise Unsettled(f"{type(expr).__name__} has no numerical value")
    return shaken(mp.mpc(a, b) if b else mp.mpf(a))


def _relation(node: Any, point: Point) -> bool:
    a, b = _scalar(node.lhs, point), _scalar(node.rhs, point)
    if not (isinstance(a, Fraction) and isinstance(b, Fraction)):
        a, b = inexact(a), inexact(b)
        # Noise must not break a tie. An order gets little room, since it also bounds integrals.
        if abs(a - b) < (mp.eps * 2**16 if node.rel_op in _ORDERS else mp.sqrt(mp.eps)) * abs(a):
            a = b
    if node.rel_op in _ORDERS:
        return bool(_ORDERS[node.rel_op](real(a), real(b)))
    return bool(a == b) == (node.rel_op == "==")


def _matrix_condition(node: Any, point: Point) -> bool:
    a, *others = (np.atleast_2d(value(arg, point)) for arg in node.args)
    if isinstance(node, nodes.FullRank):
        return len(arrays.pivots(a)) == min(a.shape)
    b = others[0]
    if a.shape != b.shape and 0 not in node.args:
        return False
    gap = arrays.combined(operator.sub, a, b)
    if isinstance(node, nodes.Equal):
        return arrays.is_negligible(gap, a)
    return arrays.definiteness(gap, a) >= isinstance(node, nodes.Definite)


def _eigenvalue(node: Any, point: Point) -> Any:
    a = np.atleast_2d(value(node.args[0], point))
    if not arrays.is_negligible(arrays.combined(operator.sub, a, arrays.conjugate(a.T)), a):
        raise Unsettled("eigenvalues are found only for symmetric or Hermitian matrices")
    return uncertain(arrays.eigenvalues(a)[int(node.args[1])], inexact(arrays.largest(a)))


def _piecewise(node: Any, point: Point) -> Any:
    for expr, condition in node.args:
        if value(condition, point):
            return value(expr, point)
    raise Undefined("no piece applies")


def _entries(node: Any, point: Point) -> Any:
    shape = [whole(value(sp.S(size), point)) for size in node.shape]
    if isinstance(node, sp.FunctionMatrix):
        (i, j), places = node.lamda.variables, itertools.product(*map(range, shape))
        points = ({**point, i: Fraction(a), j: Fraction(b)} for a, b in places)
        entries = [value(node.lamda.expr, each) for each in points]
    else:
        entries = [value(entry, point) for entry in children(node)]
    return np.array(entries, dtype=object).reshape(shape)


def approach(body: Any, t: Any, target: Any, side: int, point: Point) -> asymptotics.Where:
    """How the variable t of `body` tends to `target`."""
    counts = target == sp.oo and bool(_counted_by(body, t))
    side = -1 if target == sp.oo else 1 if target == -sp.oo else side
    return lambda: asymptotics.Approach(value(target, point), side, bool(t.is_integer), counts)


def _counted_by(body: Any, t: Any) -> list[Any]:
    found = (part for part in nodes_of(body) if isinstance(part, sp.Sum | sp.Product))
    return [total for total in found if t in free(sp.Tuple(*total.limits))]


def with_closed_sums(body: Any, t: Any, point: Point) -> Any:
    """`body` with SymPy's formula for each sum that t ends, where short sums confirm it."""
    table = {}
    for total in _counted_by(body, t):
        formula = _closed(total)
        with contextlib.suppress(Undefined, Unsettled):
            pairs = (
                [value(e, point | {t: Fraction(n)}) for e in (total, formula)] for n in (7, 30)
            )
            if all(arrays.is_negligible(inexact(a) - inexact(b), a) for a, b in pairs):
                table[total] = formula
    return replaced(body, table)


@lru_cache(maxsize=256)
def _closed(total: Any) -> Any:
    if holds(total, sp.MatrixExpr):
        return total
    summand = sp.expand(total.function.rewrite((sp.sin, sp.cos), sp.exp))
    return total.func(summand, *total.limits).doit()


def _limit(node: Any, point: Point) -> Any:
    body, t, target, direction = node.args
    body = with_closed_sums(body, t, point)
    sides = {"+": [1], "-": [-1], "+-": [1, -1]}[str(direction)]
    first, *other = (
        asymptotics.limit(
            lambda x: value(body, {**point, t: x}), approach(body, t, target, side, point)
        )
        for side in sides
    )
    if other and arrays.largest(first - other[0]) > mp.sqrt(mp.eps) * (1 + arrays.largest(first)):
        raise Diverges("the limits from the two sides differ")
    return first


def _gaussian_mean(node: Any, point: Point) -> Any:
    function, covariances, degree, q_degree = node.args
    variables, (f, q) = function.variables, function.expr
    laws = [
        (cubature.cholesky(value(cov, point)), whole(value(sp.S(w.cols), point)), is_complex(w))
        for w, cov in zip(variables, covariances, strict=True)
    ]
    size = sum(len(factor) * columns * (1 + doubled) for factor, columns, doubled in laws)
    steady = steady_parts(function.expr, frozenset(variables))
    known = point | {part: value(part, point) for part in steady}

    def at(z: Any) -> Point:
        return known | dict(zip(variables, cubature.coloured(z, laws), strict=True))

    conjugates = holds(f, (sp.conjugate, sp.Adjoint, sp.re, sp.im, sp.Abs))
    return cubature.mean(
        lambda z: value(f, at(z)),
        int(degree),
        lambda z: inexact(_scalar(q, at(z))),
        int(q_degree),
        size,
        is_analytic=not conjugates,
    )


_RULES: list[tuple[Any, Callable[[Any, Point], Any]]] = [
    (sp.Symbol | sp.MatrixSymbol | sp.IndexedBase, _unknown),
    (nodes.Shaped, lambda node, point: np.atleast_2d(value(node.args[0], point))),
    (sp.Idx, lambda node, point: value(node.label, point)),
    (sp.Rational, lambda node, point: Fraction(node.p, node.q)),
    (sp.MatrixBase | sp.FunctionMatrix, _entries),
    (
        sp.MatrixExpr | sp.Trace | sp.Determinant,
        lambda n, p: matrix_value(n, lambda x: value(x, p)),
    ),
    (MatrixElement, partial(totals.element, value=value)),
    (sp.Indexed, lambda n, p: value(n.base, p)(*(whole(value(i, p)) for i in n.indices))),
    (sp.Add | sp.Mul, _arithmetic),
    (sp.Pow, _power),
    (sp.Piecewise, _piecewise),
    (sp.Sum | sp.Product, partial(totals.series, value=value)),
    (sp.Integral, partial(totals.integral, value=value)),
    (sp.Limit, _limit),
    (nodes.GaussianMean, _gaussian_mean),
    (nodes.Eigenvalue, _eigenvalue),
    (nodes.MatrixCondition, _matrix_condition),
    (sp.Rel, _relation),
    (sp.And, lambda node, point: all(value(arg, point) for arg in node.args)),
    (sp.Or, lambda node, point: any(value(arg, point) for arg in node.args)),
    (sp.Not, lambda node, point: not value(node.args[0], point)),
    (sp.ITE, lambda node, point: value(node.to_nnf(), point)),
    (sp.logic.boolalg.BooleanAtom, lambda node, point: bool(node)),
    (type(sp.pi), lambda node, point: shaken(+mp.pi)),
    (type(sp.I), lambda node, point: mp.j),
    (sp.hyper | sp.meijerg, _other),
    (sp.Function | sp.Max | sp.Min, _function),
    (sp.Basic, _other),
]
