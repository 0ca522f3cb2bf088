"""The value of an expression at an exact point, at mpmath's current precision.

Rational arithmetic stays exact. Every other result is shaken in its last digits, so that what
rounding has absorbed, as in 1 − erf(100), shows as noise and not as a steady wrong value.
Matrix operations go through `lambdify`.
"""

import itertools
import math
import operator
import random
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath import mp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking import limits
from postselect.checking.landmarks import roots, turning_parts
from postselect.checking.limits import Undefined, Unsettled
from postselect.numeric.arrays import to_mpmath
from postselect.numeric.bridge import lambdify
from postselect.numeric.special import IMPLEMENTATIONS
from postselect.symbolic.trees import children, free, is_matrix, mapped, nested, nodes, raw

Point = dict[Any, Any]
"""Fractions and mpmath numbers for Symbols, arrays for matrices, functions for IndexedBases."""

_MOST_BITS = 20_000
_MOST_TERMS = 20_000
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
    "re im arg sign floor"
)
_INEXACT: dict[Any, Callable[..., Any]] = {
    **_RATIONAL,
    **{getattr(sp, name): getattr(mpmath, name) for name in _SAME_NAME.split()},
    **IMPLEMENTATIONS,
    sp.ceiling: mpmath.ceil,
    sp.conjugate: mpmath.conj,
    sp.beta: lambda a, b, *_: mpmath.beta(a, b),
}
_noise = random.Random(0)


def restart_noise() -> None:
    _noise.seed(0)


def inexact(number: Any) -> Any:
    if type(number) in (int, Fraction):
        return mp.mpf(number.numerator) / number.denominator
    return number


def from_sympy(number: Any) -> Any:
    """An exact SymPy value as an entry of a Point."""
    if isinstance(number, sp.MatrixBase):
        return np.array([from_sympy(z) for z in number], dtype=object).reshape(number.shape)
    return Fraction(number.p, number.q) if number.is_Rational else value(number, {})


@cache
def _factors(bits: int) -> list[Any]:
    return [1 + mp.ldexp(k, -bits) for k in range(-1021, 1022, 34)]


def _shaken(number: Any) -> Any:
    if isinstance(number, mpmath.mpc):
        return number * mp.mpc(1, mp.ldexp(_noise.uniform(-999, 999), -mp.prec)) * _shaken(mp.one)
    return number * _noise.choice(_factors(mp.prec))


def _real(number: Any) -> Any:
    if not isinstance(number, mpmath.mpc):
        return number
    if abs(number.imag) > mp.sqrt(mp.eps) * abs(number.real):
        raise Undefined("a complex number is put in order")
    return number.real


def _whole(number: Any) -> int:
    nearest = round(_real(number))
    if abs(number - nearest) > (0 if isinstance(number, Fraction) else mp.sqrt(mp.eps)):
        raise Undefined("an index is not a whole number")
    return int(nearest)


def _moderate(number: Any) -> Any:
    """exp(2^n) needs n digits of log 2, in one step that nothing could interrupt."""
    number = inexact(number)
    if _MOST_BITS < mp.mag(number) < math.inf:
        raise Unsettled("a number is too large to compute with")
    return number


def value(node: Any, point: Point) -> Any:
    """A Fraction, an mpmath number, a truth value, or a 2-D object array."""
    try:
        return _rule(type(node))(node, point)
    except (ZeroDivisionError, ValueError) as error:
        if type(error) not in (ZeroDivisionError, ValueError):
            raise
        raise Undefined("a pole, or an argument outside its domain") from None
    except (mpmath.libmp.NoConvergence, OverflowError):
        raise Unsettled("a special function could not be evaluated") from None


@cache
def _rule(kind: type) -> Callable[[Any, Point], Any]:
    return next(rule for kinds, rule in _RULES if issubclass(kind, kinds))


def _arithmetic(node: Any, point: Point) -> Any:
    parts = [value(arg, point) for arg in node.args]
    combine = operator.add if node.is_Add else operator.mul
    rest = [part for part in parts if type(part) is not Fraction]
    if len(rest) < len(parts):
        known = reduce(combine, (part for part in parts if type(part) is Fraction))
        if not rest:
            return known
        rest.append(inexact(known))
    return _shaken(reduce(combine, rest))


def _power(node: Any, point: Point) -> Any:
    base, exponent = value(node.base, point), value(node.exp, point)
    if isinstance(exponent, Fraction) and exponent.denominator == 1:
        if isinstance(base, Fraction):
            bits = max(abs(base.numerator), base.denominator).bit_length() - 1
            if bits * abs(exponent) < _MOST_BITS:
                return base**exponent.numerator
        if abs(exponent) < 2**64:
            return _shaken(inexact(base) ** exponent.numerator)
    return _shaken(mp.power(inexact(base), _moderate(exponent)))


def _function(node: Any, point: Point) -> Any:
    args, kind = [value(arg, point) for arg in node.args], type(node)
    if kind in _RATIONAL and all(isinstance(arg, Fraction) for arg in args):
        return Fraction(_RATIONAL[kind](*args))
    if kind in (sp.Max, sp.Min, sp.Heaviside, sp.Mod, sp.frac):
        args = list(map(_real, args))
    if kind is sp.log and args[0] == 1:
        return Fraction()
    function = _INEXACT.get(kind) or getattr(kind, "_imp_", None)
    if function is None:
        return _by_sympy(kind(*map(_to_sympy, args)))
    result = function(*(map(inexact if kind is sp.log else _moderate, args)))
    return _shaken(mp.mpmathify(result.item() if isinstance(result, np.ndarray) else result))


def _to_sympy(number: Any) -> Any:
    if isinstance(number, np.ndarray):
        return sp.ImmutableMatrix(*number.shape, list(map(_to_sympy, number.flat)))
    return sp.Rational(number) if isinstance(number, Fraction) else sp.sympify(_moderate(number))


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
    real, imaginary = expr.evalf(mp.dps + 5).as_real_imag()
    if not (real.is_Number and imaginary.is_Number):
        raise Unsettled(f"{type(expr).__name__} has no numerical value")
    return _shaken(mp.mpc(real, imaginary) if imaginary else mp.mpf(real))


def _relation(node: Any, point: Point) -> bool:
    a, b = value(node.lhs, point), value(node.rhs, point)
    if not (isinstance(a, Fraction) and isinstance(b, Fraction)):
        a, b = inexact(a), inexact(b)
        if node.rel_op not in _ORDERS and abs(a - b) < mp.sqrt(mp.eps) * abs(a):
            a = b
    if node.rel_op in _ORDERS:
        return bool(_ORDERS[node.rel_op](_real(a), _real(b)))
    return bool(a == b) == (node.rel_op == "==")


def _piecewise(node: Any, point: Point) -> Any:
    for expr, condition in node.args:
        if value(condition, point):
            return value(expr, point)
    raise Undefined("no piece applies")


def _uncertain(result: Any, scale: Any) -> Any:
    return result + mp.ldexp(scale, limits.SPARE_BITS - mp.prec) * _noise.uniform(-1, 1)


def _series(node: Any, point: Point) -> Any:
    body, k, *ends = nested(node)
    low, high = (value(end, point) for end in ends)
    is_sum, k = isinstance(node, sp.Sum), k.label if isinstance(k, sp.Idx) else k

    def at(index: int) -> Any:
        return value(body, {**point, k: Fraction(index)})

    def tail(start: int, step: int) -> Any:
        if is_sum:
            return _uncertain(*limits.series(lambda j: inexact(at(start + step * j))))
        return _uncertain(*limits.series(lambda j: mp.log(inexact(at(start + step * j)))))

    if (down := ends[0] == -sp.oo) | (up := ends[1] == sp.oo):
        start = 0 if down and up else _whole(high if down else low)
        total = (tail(start, 1) if up else 0) + (tail(start - up, -1) if down else 0)
        return total if is_sum else mp.exp(total)
    # Reversed limits follow Karr's convention, as in SymPy.
    first, stop = sorted([_whole(low), _whole(high) + 1])
    if stop - first > _MOST_TERMS:
        raise Unsettled("a sum is too long")
    terms = [at(index) for index in range(first, stop)]
    if not all(isinstance(term, Fraction) for term in terms):
        terms = list(map(inexact, terms))
    total = (sum(terms) if is_sum else math.prod(terms)) if terms else Fraction(not is_sum)
    return total if first == _whole(low) else -total if is_sum else 1 / total


@lru_cache(maxsize=1024)
def _hoisted(body: Any, t: Any) -> tuple[Any, dict[Any, Any]]:
    """`body` with a symbol for each part that is free of t, and so is worked out only once."""
    table: dict[Any, Any] = {}

    def hoist(part: Any) -> Any:
        if t not in free(part):
            return table.setdefault(part, sp.Dummy())
        if part.is_Add or part.is_Mul:
            steady = part.func(*(arg for arg in part.args if t not in free(arg)))
            rest = [hoist(arg) for arg in part.args if t in free(arg)]
            return raw(part.func, *[hoist(steady)] * (steady != part.identity), *rest)
        if part.is_Pow and part.exp.is_Integer:
            return raw(sp.Pow, hoist(part.base), part.exp)
        return (
            raw(type(part), *map(hoist, part.args)) if part.is_Pow or part.func is sp.exp else part
        )

    return hoist(body), table


def _integral(node: Any, point: Point) -> Any:
    if len(node.limits[-1]) < 3:
        raise Unsettled("an integral has no limits; differentiate both sides")
    body, t, *ends = nested(node)
    low, high = (inexact(_real(value(end, point))) for end in ends)
    breaks = [x for part in turning_parts(body, t) for x in roots(part, point, value)]

    varying, constants = _hoisted(body, t)
    with mp.extraprec(mp.prec):
        known = point | {name: value(part, point) for part, name in constants.items()}
        known |= {name: inexact(known[name]) for name in constants.values()}

    def f(x: Any) -> Any:
        return inexact(value(varying, {**known, t: x}))

    waves = [
        abs(inexact(value(rate, point)))
        for wave in sp.ordered(body.atoms(sp.sin, sp.cos))
        if not (rate := wave.args[0].diff(t)).has(t) and free(rate) <= point.keys()
    ]
    try:
        return _uncertain(*limits.integral(f, low, high, map(inexact, breaks)))
    except (Unsettled, limits.Diverges):
        if not any(waves) or mp.isfinite(high - low):
            raise
    middle = low if mp.isfinite(low) else high if mp.isfinite(high) else mp.zero
    return sum(
        side
        * _uncertain(*limits.oscillating_integral(f, middle, mp.sign(end) * mp.pi / max(waves)))
        for side, end in ((-1, low), (1, high))
        if mp.isinf(end)
    )


def _element(node: Any, point: Point) -> Any:
    matrix, i, j = value(node.parent, point), *(_whole(value(k, point)) for k in node.args[1:])
    if not (0 <= i < matrix.shape[0] and 0 <= j < matrix.shape[1]):
        raise Undefined("an index is out of range")
    return matrix[i, j]


def _entries(node: Any, point: Point) -> Any:
    shape = [_whole(value(sp.S(size), point)) for size in node.shape]
    if isinstance(node, sp.FunctionMatrix):
        (i, j), places = node.lamda.variables, itertools.product(*map(range, shape))
        points = ({**point, i: Fraction(a), j: Fraction(b)} for a, b in places)
        entries = [value(node.lamda.expr, each) for each in points]
    else:
        entries = [value(entry, point) for entry in children(node)]
    return np.array(entries, dtype=object).reshape(shape)


def _is_inverse(node: Any) -> bool:
    return isinstance(node, sp.MatPow) and bool(node.exp.is_negative)


@lru_cache(maxsize=4096)
def _lowered(node: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function for the matrix operations at the top of `node`, and the parts that it takes.

    Plain symbols stand for the parts, so that no simplification by structure is taken on trust.
    """
    table: dict[Any, Any] = {}

    def lift(part: Any, apart: bool = False) -> Any:
        if is_matrix(part):
            kinds = sp.MatrixSymbol | sp.MatrixBase | sp.FunctionMatrix
            if not (apart or isinstance(part, kinds) or _is_inverse(part)):
                return operation(part)
            return table.setdefault(part, sp.MatrixSymbol(f"part{len(table)}", *part.shape))
        return part if part.is_Integer else table.setdefault(part, sp.Dummy())

    def operation(part: Any) -> Any:
        if isinstance(part, sp.MatMul):
            return raw(sp.MatMul, *map(lift, part.args))
        return mapped(lambda arg: lift(arg, _is_inverse(part)) if is_matrix(arg) else arg, part)

    expr = operation(node)
    shapes = [sp.S(size) for part in nodes(expr) if is_matrix(part) for size in part.shape]
    for symbol in sp.ordered(free(sp.Tuple(expr, *shapes)) - set(table.values())):
        table[sp.Tuple(symbol)] = symbol
    parts = [part[0] if isinstance(part, sp.Tuple) else part for part in table]
    return lambdify(list(table.values()), expr).unchecked, parts


def _matrix(node: Any, point: Point) -> Any:
    function, parts = _lowered(node)
    inputs = [value(part, point) for part in parts]
    # Matrix operations are not shaken inside, so they get the digits that their scalars span.
    spread = sum(abs(mp.mag(inexact(x))) for x in inputs if np.ndim(x) == 0 and x)
    if not spread < _MOST_BITS:
        raise Unsettled("a number is too large to compute with")
    with mp.extraprec(int(spread)):
        arrays = [
            to_mpmath(x[:, 0] if is_matrix(part) and part.cols == 1 else x)
            for part, x in zip(parts, inputs, strict=True)
        ]
        result = np.asarray(function(*arrays), dtype=object)
    entries = [mp.mpmathify(entry) for entry in result.flat]
    if any(map(mp.isnan, entries)):
        raise Undefined("a matrix is singular")
    size = max(map(abs, entries), default=0)
    if _is_inverse(node) and entries:
        condition = size ** (-1 / inexact(value(node.exp, point))) * np.abs(arrays[0]).max()
        if condition**2 * mp.eps > 1:
            raise Undefined("a matrix is singular")
    if not is_matrix(node):
        return _shaken(entries[0])
    shape = [_whole(value(sp.S(length), point)) for length in node.shape]
    return np.array(list(map(_shaken, entries)), dtype=object).reshape(shape)


_RULES: list[tuple[Any, Callable[[Any, Point], Any]]] = [
    (sp.Symbol | sp.MatrixSymbol, lambda node, point: point[node]),
    (sp.Idx, lambda node, point: value(node.label, point)),
    (sp.Rational, lambda node, point: Fraction(node.p, node.q)),
    (sp.MatrixBase | sp.FunctionMatrix, _entries),
    (sp.MatrixExpr | sp.Trace | sp.Determinant, _matrix),
    (MatrixElement, _element),
    (sp.Indexed, lambda n, p: p[n.base](*(_whole(value(i, p)) for i in n.indices))),
    (sp.Add | sp.Mul, _arithmetic),
    (sp.Pow, _power),
    (sp.Piecewise, _piecewise),
    (sp.Sum | sp.Product, _series),
    (sp.Integral, _integral),
    (sp.Rel, _relation),
    (sp.And, lambda node, point: all(value(arg, point) for arg in node.args)),
    (sp.Or, lambda node, point: any(value(arg, point) for arg in node.args)),
    (sp.Not, lambda node, point: not value(node.args[0], point)),
    (sp.ITE, lambda node, point: value(node.to_nnf(), point)),
    (sp.logic.boolalg.BooleanAtom, lambda node, point: bool(node)),
    (type(sp.pi), lambda node, point: _shaken(+mp.pi)),
    (type(sp.I), lambda node, point: mp.j),
    (sp.hyper | sp.meijerg, _other),
    (sp.Function | sp.Max | sp.Min, _function),
    (sp.Basic, _other),
]
