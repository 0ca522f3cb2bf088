"""Which points a statement is tried at, in which order, and to how many digits."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking import compare, special_points
from postselect.checking.failures import NO_VALUE, Mismatch
from postselect.checking.matrix_draws import Draw
from postselect.checking.noise import inexact
from postselect.checking.points import Points
from postselect.checking.values import Values
from postselect.symbolic.matrices.structure import is_positive_definite, is_projector
from postselect.symbolic.special import LogFunction

FEWEST_POINTS = 3
_ROUGH_DIGITS, _STEPS, _FEWEST_STEPS = 10, 30, 4


class Trial(NamedTuple):
    """An optional point is dropped if it is slow. A suspect one must be cleared."""

    values: Values
    digits: int
    role: Literal["generic", "required", "optional", "suspect"]


def trials(
    points: Points, digits: int, seen: list[Values], if_possible: Callable[..., Any]
) -> Iterator[Trial]:
    """`seen` is where the caller keeps the points that have borne the statement out."""
    if points.statement.is_costly:
        return _few_trials(points, digits, seen, if_possible)
    return itertools.chain(
        _many_trials(points, digits, seen), _suspects(points, digits, if_possible)
    )


def _many_trials(points: Points, digits: int, seen: list[Values]) -> Iterator[Trial]:
    statement = points.statement
    yield from (Trial(values, digits, "generic") for values in points.generic())
    if 0 < len(seen) < 2 * FEWEST_POINTS or not (seen or points.is_constrained):
        yield from (Trial(values, digits, "generic") for values in points.generic())
    if points.open:
        yield from (Trial(values, digits, "optional") for values in special_points.many(points))
    if statement.tolerance or not seen:
        return
    # The log tails take seconds at that depth.
    if not points.open or not statement.of_kind(LogFunction):
        yield Trial(seen[0], max(compare.DEEP, 2 * digits), "optional")
    if statement.is_inequality and points.open:
        yield from (Trial(values, digits, "optional") for values in _tightest(points, seen))


def _few_trials(
    points: Points, digits: int, seen: list[Values], if_possible: Callable[..., Any]
) -> Iterator[Trial]:
    """For integrals, series and limits. Special points look for gross failures, at few digits."""
    statement, generic = points.statement, points.generic()
    yield from (Trial(each, digits, "generic") for each in itertools.islice(generic, FEWEST_POINTS))
    if not points.open:
        yield from [Trial(v, 3 * digits, "optional") for v in seen[: not statement.tolerance]]
        return
    if len(seen) < FEWEST_POINTS:
        yield from (Trial(values, digits, "generic") for values in generic)
    yield from (Trial(each, _ROUGH_DIGITS, "required") for each in special_points.ties(points))
    yield from _suspects(points, digits, if_possible)
    role: Any = "required" if statement.is_inequality else "optional"
    yield from (Trial(each, _ROUGH_DIGITS, role) for each in special_points.edges(points))
    yield from (Trial(each, _ROUGH_DIGITS, "optional") for each in special_points.few(points))
    yield from (Trial(values, digits, "optional") for values in generic)


def _suspects(points: Points, digits: int, if_possible: Callable[..., Any]) -> Iterator[Trial]:
    """A bound on a sum or an integral may fail only far beyond the points that are affordable."""
    statement = points.statement
    has_totals = statement.of_kind(sp.Sum | sp.Product | sp.Integral)
    if statement.is_inequality and has_totals and not statement.of_kind(sp.MatrixExpr | sp.Indexed):
        found = if_possible(lambda: _closed_form_fails(points), 1 / 10)
        yield from [Trial(found, digits, "suspect")] * bool(found)


def _closed_form_fails(points: Points) -> Values | None:
    """Where SymPy's closed form of the statement fails. It is cheap to search, and not trusted."""
    statement = points.statement
    closed = dataclasses.replace(statement, lhs=statement.lhs.doit(), rhs=statement.rhs.doit())
    if closed.is_costly or closed.of_kind(sp.Sum | sp.Product):
        return None
    seen: list[Values] = []
    for values, digits, _ in _many_trials(Points(closed, points.fixed, 0), 20, seen):
        try:
            if digits == 20 and not compare.compare(closed, values, digits).holds:
                return values
        except NO_VALUE:
            continue
        seen.append(values)
    return None


def _tightest(points: Points, seen: list[Values]) -> Iterator[Values]:
    """Walk downhill from where an inequality is tightest, to find a narrow violation."""
    statement = points.statement

    def margin(values: Values) -> Any:
        try:
            reading = compare.read(statement, values, 20)
        except (*NO_VALUE, Mismatch):
            return mp.inf
        if np.size(reading.lhs) + np.size(reading.rhs) == 2:
            return inexact(reading.gaps[0]) / (inexact(reading.scales[0]) + 1e-3)
        left, right = (np.array(side, dtype=complex) for side in (reading.lhs, reading.rhs))
        gap = (left - right) * (1 if ">" in statement.relation else -1)
        size = np.abs(left).max() + np.abs(right).max() + 1e-3
        return np.linalg.eigvalsh(gap)[0] / size if np.isfinite(gap).all() else mp.inf

    ranked = sorted((margin(values), k) for k, values in enumerate(seen[:24]))
    starts = ranked[:2] + ranked[len(ranked) // 2 :][:1]
    if points.matrices:
        # The smallest matrices are the quickest to search, and often the tightest case.
        k = min(range(len(seen)), key=lambda k: sum(len(seen[k][m]) for m in points.matrices))
        starts[2:] = [(margin(seen[k]), k)]
    for least, k in starts:
        best, step = seen[k], sp.S.One
        entries = sum(len(best[matrix]) for matrix in points.matrices)
        for _ in range(max(_FEWEST_STEPS, _STEPS // max(1, entries))):
            near = list(_neighbours(points, best, step))
            lowest, j = min(((margin(v), j) for j, v in enumerate(near)), default=(mp.inf, 0))
            best, least, step = (
                (near[j], lowest, step) if lowest < least - 1e-15 else (best, least, step / 4)
            )
            if least < -1e-15 or step < 1e-6:
                break
        yield best


def _neighbours(points: Points, base: Values, step: Any) -> Iterator[Values]:
    """Each number moved; each matrix, and all of them, scaled; and each mixed with another."""
    for symbol, sign in itertools.product(points.scalars, (-1, 1)):
        if not points.is_count(symbol):
            yield from points.moved(base, symbol, base[symbol] + sign * step)
    if not points.matrices or any(map(is_projector, points.matrices)):
        return
    groups = [[matrix] for matrix in points.matrices] + [points.matrices] * bool(
        points.matrices[1:]
    )
    changes = [
        {matrix: base[matrix] * factor for matrix in group}
        for group in groups
        for factor in (1 + step, 1 / (1 + step))
    ]
    for matrix in points.matrices:
        draw = Draw(points.random, 2, points.is_complex(matrix))
        other = draw.matrix(matrix, base[matrix].shape, "generic", step / 4)
        signs = (1,) if is_positive_definite(matrix) else (1, -1)
        changes += [{matrix: base[matrix] + sign * other} for sign in signs]
    yield from (base | change for change in changes if points.admits(base | change))
