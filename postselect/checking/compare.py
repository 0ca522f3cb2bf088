"""Whether a statement holds at one point, with the precision raised until that is settled."""

import contextlib
import operator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking import arrays, asymptotics
from postselect.checking.failures import Diverges, Mismatch, Tie, Undefined, Unsettled
from postselect.checking.noise import inexact
from postselect.checking.statement import Statement
from postselect.checking.values import (
    Point,
    Values,
    approach,
    as_point,
    spelled_out,
    value,
    with_closed_sums,
)
from postselect.numeric.arrays import to_mpmath
from postselect.symbolic.matrices.trees import free, is_matrix
from postselect.symbolic.special import LogFunction

_CONTINUOUS = (sp.exp, sp.sin, sp.cos, sp.erf, sp.erfc, sp.Abs, LogFunction)
GUARD = 15
DEEP = 1000
"""Digits of the evaluation that confirms a refutation, or looks for a very small slip."""


class Outcome(NamedTuple):
    holds: bool
    digits: float
    """How far the sides are known to agree; infinite if the arithmetic was exact."""
    lhs: Any = None
    rhs: Any = None
    why: str = ""
    precision: int = 20
    """The digits at which the matter was settled."""


class Reading(NamedTuple):
    """One evaluation. `gaps` are entries of lhs − rhs, or its least eigenvalue, with `scales`."""

    lhs: Any
    rhs: Any
    gaps: list[Any]
    scales: list[Any]


def compare(statement: Statement, values: Values, digits: int, deepest: int = DEEP) -> Outcome:
    """`deepest` is about the most digits to spend on telling a gap from rounding."""
    try:
        return _settle(statement, values, digits, deepest)
    except Mismatch as error:
        return Outcome(False, digits if statement.is_costly else mp.inf, why=str(error))


def _check_shapes(statement: Statement, values: Values) -> None:
    sizes = {s: v for s, v in values.items() if isinstance(v, sp.Integer)}

    def shape(matrix: Any) -> tuple[Any, ...]:
        return tuple(sp.S(size).xreplace(sizes) for size in matrix.shape)

    for node in statement.of_kind(sp.MatMul | sp.MatAdd):
        shapes = [shape(arg) for arg in node.args if is_matrix(arg)]
        for a, b in zip(shapes, shapes[1:], strict=False):
            if a[1] != b[0] if isinstance(node, sp.MatMul) else a != b:
                raise Mismatch(f"the factors or terms of {node} have shapes {a} and {b}")


def read(statement: Statement, values: Values, digits: int, moved: Any = None) -> Reading:
    """Evaluate both sides, with the rounded float `moved` at the end of its range."""
    with mp.workdps(digits + GUARD):
        return reading_of(statement, *sides(statement, values, moved))


def reading_of(statement: Statement, lhs: Any, rhs: Any) -> Reading:
    left, right = _aligned(lhs, rhs, statement)
    if not all(isinstance(x, Fraction) for x in (*left.flat, *right.flat)):
        left, right = to_mpmath(left), to_mpmath(right)
        if any(mp.isnan(x) for x in (*left.flat, *right.flat)):
            raise Undefined("a side has no value")
        if not all(mp.isfinite(x) for x in (*left.flat, *right.flat)):
            return _infinite(statement, lhs, rhs, left, right)
    gaps, scales = left - right, np.maximum(np.abs(left), np.abs(right))
    if statement.relation in ("==", "!="):
        return Reading(lhs, rhs, list(gaps.flat), list(scales.flat))
    is_rough = bool(statement.tolerance or statement.rounded)
    gaps = gaps if ">" in statement.relation else -gaps
    return Reading(lhs, rhs, *_least(gaps, scales, is_rough))


def sides(statement: Statement, values: Values, moved: Any = None) -> list[Any]:
    _check_shapes(statement, values)
    return sides_at(statement, point_of(statement, values, moved))


def point_of(statement: Statement, values: Values, moved: Any = None) -> Point:
    point = as_point(values)
    for symbol, (number, error) in statement.rounded.items():
        point[symbol] = number + error * (symbol == moved)
    return point


def sides_at(statement: Statement, point: Point) -> list[Any]:
    if statement.order:
        _require_order(statement, point)
        return [Fraction(), Fraction()]
    found, diverged = [], []
    speaks_of_infinity = {sp.oo, -sp.oo} & {statement.lhs, statement.rhs}
    for name, expr in ("left", statement.lhs), ("right", statement.rhs):
        try:
            found.append(value(expr, point))
        except Diverges as error:
            if speaks_of_infinity and error.infinity and isinstance(expr, sp.Limit):
                found.append(error.infinity)
            else:
                diverged.append(f"on the {name}, {error}")
    is_finite = found and mp.isfinite(arrays.largest(found[0]))
    if diverged and is_finite and statement.relation == "==":
        raise Mismatch(f"{diverged[0]}, while the other side is finite")
    if diverged:
        raise Unsettled(diverged[0])
    return found


def _require_order(statement: Statement, point: Point) -> None:
    order: Any = statement.order
    (t,), (target,) = order.variables, order.point
    if t in free(sp.Tuple(*statement.sizes)):
        raise Unsettled("O(·) is in the size of a matrix")

    parts = with_closed_sums(sp.Tuple(statement.lhs, statement.rhs, order.expr), t, point)

    def ratio(x: Any) -> Any:
        lhs, rhs, size = (value(part, point | {t: x}) for part in parts)
        gap = arrays.combined(operator.sub, *_aligned(lhs, rhs, statement))
        return arrays.largest(gap) / abs(inexact(size))

    def is_allowed(where: asymptotics.Where) -> bool:
        (x,) = where().near(40)
        has_sign = not (t.is_nonnegative and x < 0 or t.is_nonpositive and x > 0)
        return has_sign and value(statement.near, point | {t: x})

    sides = [1] if target.is_infinite else [1, -1]
    approaches = list(filter(is_allowed, (approach(parts, t, target, k, point) for k in sides)))
    if not approaches:
        raise Undefined(f"{t} cannot approach {target}")
    try:
        for where in approaches:
            asymptotics.require_bounded(ratio, where, str(order))
    except ZeroDivisionError:
        raise Undefined("the order is zero") from None


def matrices_at(statement: Statement, point: Point) -> tuple[Any, Any]:
    """The two sides as matrices of one shape."""
    lhs, rhs = sides_at(statement, point)
    return _aligned(lhs, rhs, statement)


def _aligned(lhs: Any, rhs: Any, statement: Statement) -> tuple[Any, Any]:
    left, right = (np.atleast_2d(np.asarray(x, dtype=object)) for x in (lhs, rhs))
    if statement.rhs == 0:
        right = np.broadcast_to(right, left.shape)
    elif statement.lhs == 0:
        left = np.broadcast_to(left, right.shape)
    if left.shape != right.shape:
        raise Mismatch(f"the sides have shapes {np.shape(lhs)} and {np.shape(rhs)}")
    return left, right


def _infinite(statement: Statement, lhs: Any, rhs: Any, left: Any, right: Any) -> Reading:
    """An infinite value is a pole, unless the statement speaks of infinity."""
    if left.size > 1 or not {sp.oo, -sp.oo} & {statement.lhs, statement.rhs} and statement.symbols:
        raise Undefined("a side is infinite")
    gap = 0 if left.item() == right.item() else 1 if mp.re(left.item() - right.item()) > 0 else -1
    return Reading(lhs, rhs, [Fraction(-gap if "<" in statement.relation else gap)], [1])


def _least(gaps: Any, scales: Any, is_rough: bool) -> tuple[list[Any], list[Any]]:
    """The least eigenvalue, after scaling the diagonal so that small rows count."""
    if gaps.shape[0] != gaps.shape[1]:
        raise Mismatch("only square matrices have a positive semidefinite order")
    if gaps.size == 1:
        gap = gaps.item()
        if isinstance(gap, mp.mpc) and abs(gap.imag) > mp.sqrt(mp.eps) * scales.item():
            raise Undefined("a side is complex")
        return [gap.real], [scales.item()]
    if not is_rough and arrays.is_rational(gaps):
        return [Fraction(arrays.definiteness(gaps, gaps))], [Fraction(1)]
    gaps, scales = to_mpmath(gaps), to_mpmath(scales)
    units = np.array([mp.sqrt(x + scales.max() * 1e-10) or 1 for x in scales.diagonal()])
    matrix = mp.matrix((gaps / np.outer(units, units)).tolist())
    skew = mp.mnorm(matrix - matrix.H, 1)
    least = min(mp.eigh((matrix + matrix.H) / 2, eigvals_only=True)) if gaps.size else mp.zero
    # A matrix that is not Hermitian is not positive semidefinite.
    is_skew = skew > (1e-9 if is_rough else mp.sqrt(mp.eps))
    return [min(least, -skew) if is_skew else least], [mp.one]


def _settle(statement: Statement, values: Values, digits: int, deepest: int) -> Outcome:
    equality, strict = statement.relation in ("==", "!="), statement.relation in ("<", ">")
    most = max(digits * 4, 0 if statement.is_costly else deepest)
    coarse, start = read(statement, values, digits), digits
    while True:
        slack = _slack(statement, values, digits, coarse)
        signs = [
            _sign(*each, digits) for each in zip(coarse.gaps, coarse.scales, slack, strict=True)
        ]
        if None in signs:
            if digits > most:
                raise Unsettled("too many digits cancel")
            fine = read(statement, values, 2 * digits)
            pairs = zip(signs, coarse.gaps, fine.gaps, slack, strict=True)
            signs = [_trend(a, b, room, digits) if s is None else s for s, a, b, room in pairs]
            if None in signs and not any(signs):
                coarse, digits = fine, 2 * digits
                continue
        break
    is_exact = not statement.order and all(isinstance(gap, Fraction) for gap in coarse.gaps)
    if equality:
        holds = any(signs) == (statement.relation == "!=")
    else:
        holds = signs[0] == 1 or (signs[0] == 0 and not strict)
    if not holds and not is_exact:
        if not any(signs) and not statement.tolerance and not _is_tie(statement, values):
            with contextlib.suppress(Unsettled):
                if digits < most:
                    return _settle(statement, values, most, deepest)
            raise Tie("the sides are too close to be told apart")
        _confirm(statement, values, digits, coarse, signs)
    known = mp.inf if is_exact else start
    if any(slack):
        known = round(-mp.log10(statement.tolerance)) if statement.tolerance else 15
    vanishes = holds and not is_exact and 0 in (statement.lhs, statement.rhs) and not any(signs)
    why = "against zero, the digits are those of the terms that cancel" * vanishes
    return Outcome(holds, known, coarse.lhs, coarse.rhs, why, digits)


def _is_tie(statement: Statement, values: Values) -> bool:
    """Whether the sides are exactly equal here; or for matrices in order, the gap singular."""
    if statement.is_costly or statement.rounded:
        return False
    table = spelled_out(values)
    lhs, rhs = (side.xreplace(table).doit() for side in (statement.lhs, statement.rhs))
    gap = lhs if rhs == 0 else rhs if lhs == 0 else None
    if not is_matrix(lhs) and not is_matrix(rhs):
        return bool(sp.simplify(lhs - rhs) == 0)
    gap = (lhs - rhs if gap is None else gap).as_explicit()
    return bool(sp.simplify(gap.norm() if statement.relation == "!=" else gap.det()) == 0)


def _slack(statement: Statement, values: Values, digits: int, reading: Reading) -> list[Any]:
    """What the stated tolerance, and the rounding of floats, allow for each gap."""
    room = statement.tolerance * inexact(max(reading.scales, default=0))
    slack = [room] * len(reading.gaps)
    for symbol in statement.rounded:
        moved = read(statement, values, digits, symbol).gaps
        slack = [s + abs(a - b) for s, a, b in zip(slack, moved, reading.gaps, strict=True)]
    return slack


def _sign(gap: Any, scale: Any, slack: Any, digits: int) -> int | None:
    """0 for no gap, ±1 for a sure one, and None if one evaluation cannot tell."""
    if abs(inexact(gap)) <= slack:
        return 0
    if isinstance(gap, Fraction):
        return 1 if gap > 0 else -1
    return 0 if abs(gap) <= scale * mp.mpf(10) ** -digits else None


def _trend(coarse: Any, fine: Any, slack: Any, digits: int) -> int | None:
    """A real gap stays put as the precision doubles; rounding error shrinks in step."""
    coarse, fine = inexact(coarse), inexact(fine)
    if abs(coarse - fine) < abs(fine) * 1e-6:
        return 1 if mp.re(fine) > 0 else -1
    return 0 if abs(fine) <= max(slack, abs(coarse) * mp.mpf(10) ** (6 - digits)) else None


def _confirm(statement: Statement, values: Values, digits: int, first: Reading, signs: Any) -> None:
    """On a jump or a branch cut, two shaken evaluations may agree by chance."""
    if statement.is_costly or not any(signs):
        return
    k = next(k for k, sign in enumerate(signs) if sign)
    calls, powers = statement.of_kind(sp.Function), statement.of_kind(sp.Pow | sp.MatPow)
    is_continuous = all(isinstance(f, _CONTINUOUS) for f in calls) and all(
        power.exp.is_integer or power.base.is_positive for power in powers
    )
    for extra in [*range(0 if is_continuous else 16), 4 * digits]:
        gap = read(statement, values, digits + extra).gaps[k]
        if not _trend(first.gaps[k], gap, 0, digits):
            raise Unsettled("the value sits on a jump")
