"""The values of sums, products and integrals, and of the entries of their matrices."""

import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking import arrays, quadrature
from postselect.checking.failures import Diverges, Undefined, Unsettled
from postselect.checking.hoisting import hoisted
from postselect.checking.landmarks import has_hidden_jump, roots, turning_parts
from postselect.checking.noise import inexact, real, uncertain, whole
from postselect.symbolic.matrices.trees import (
    free,
    holds,
    is_matrix,
    nested,
    raw,
)

Point = dict[Any, Any]
Evaluate = Callable[[Any, Point], Any]

MOST_TERMS = 20_000
_SHARED = "shared"
"""In a Point: a matrix integrand, its variables, and its values so far, for all its entries."""
_STEADY = (sp.exp, sp.log, sp.Abs, sp.Piecewise, sp.Heaviside, sp.erf, sp.erfc, sp.cosh, sp.sinh)


def _marks(body: Any, t: Any, point: Point, value: Evaluate) -> list[Any]:
    """The kinks, poles and peaks of a summand or an integrand."""
    return [x for part in turning_parts(body, t) for x in roots(part, point, value)]


def _by_entries(node: Any, point: Point, value: Evaluate) -> Any:
    """The integral or the infinite sum of a matrix."""
    rows, cols = (whole(value(sp.S(size), point)) for size in node.function.shape)
    places = itertools.product(map(sp.S, range(rows)), map(sp.S, range(cols)))
    entries = (raw(MatrixElement, node.function, i, j) for i, j in places)
    point = point | {_SHARED: (node.function, node.variables, {})}
    totals = [value(raw(type(node), entry, *node.limits), point) for entry in entries]
    return np.array(totals, dtype=object).reshape(rows, cols)


def series(node: Any, point: Point, value: Evaluate) -> Any:
    body, k, *ends = nested(node)
    low, high = (value(end, point) for end in ends)
    is_sum, k = isinstance(node, sp.Sum), k.label if isinstance(k, sp.Idx) else k

    def at(index: int) -> Any:
        return value(body, {**point, k: Fraction(index)})

    def tail(start: int, step: int) -> Any:
        def term(j: int) -> Any:
            number = inexact(at(start + step * j))
            return number if is_sum else mp.log(number)

        marks = (step * (inexact(mark) - start) for mark in _marks(body, k, point, value))
        return uncertain(*quadrature.series(term, max(marks, default=0)))

    if (down := ends[0] == -sp.oo) | (up := ends[1] == sp.oo):
        if is_sum and is_matrix(node.function):
            return _by_entries(node, point, value)
        start = 0 if down and up else whole(high if down else low)
        total = (tail(start, 1) if up else 0) + (tail(start - up, -1) if down else 0)
        return total if is_sum else mp.exp(total)
    # Reversed limits follow Karr's convention, as in SymPy.
    first, stop = sorted([whole(low), whole(high) + 1])
    if stop - first > MOST_TERMS:
        raise Unsettled("a sum is too long")
    terms = [at(index) for index in range(first, stop)]
    if is_matrix(node.function):
        if first != whole(low) or not terms:
            raise Undefined("a sum of matrices is empty")
        return arrays.combined(operator.add, *terms) if is_sum else reduce(arrays.product, terms)
    if not all(isinstance(term, Fraction) for term in terms):
        terms = list(map(inexact, terms))
    total = (sum(terms) if is_sum else math.prod(terms)) if terms else Fraction(not is_sum)
    return total if first == whole(low) else -total if is_sum else 1 / total


def integral(node: Any, point: Point, value: Evaluate) -> Any:
    if len(node.limits[-1]) < 3:
        raise Unsettled("an integral has no limits; differentiate both sides")
    if is_matrix(node.function):
        return _by_entries(node, point, value)
    body, t, *ends = nested(node)
    if holds(body, sp.DiracDelta) or has_hidden_jump(body, t):
        raise Unsettled("an integrand has a jump or a spike that quadrature could miss")
    low, high = (inexact(real(value(end, point))) for end in ends)
    breaks = _marks(body, t, point, value)

    varying, constants = hoisted(body, t)
    with mp.extraprec(mp.prec):
        known = point | {name: value(part, point) for part, name in constants.items()}
        known |= {name: inexact(known[name]) for name in constants.values()}

    def f(x: Any) -> Any:
        return inexact(value(varying, {**known, t: x}))

    waves = [
        abs(inexact(value(rate, point)))
        for wave in sp.ordered(body.atoms(sp.sin, sp.cos))
        if not holds(wave, sp.MatrixExpr)
        if not (rate := wave.args[0].diff(t)).has(t) and free(rate) <= point.keys()
    ]
    try:
        return uncertain(*quadrature.integral(f, low, high, map(inexact, breaks)))
    except (Unsettled, Diverges):
        if _has_steady_waves(body, t) and any(quadrature.explodes(f, end) for end in (low, high)):
            raise Diverges("an integral diverges") from None
        if all(isinstance(f, _STEADY) for f in body.atoms(sp.Function) if f.has(t)):
            raise
        # Where the integrand may oscillate, its size says nothing: ∫sin(t²) converges.
        if not any(waves) or mp.isfinite(high - low):
            raise Unsettled("an integral did not converge") from None
    middle = low if mp.isfinite(low) else high if mp.isfinite(high) else mp.zero
    half_period = mp.pi / max(waves)
    return sum(
        side * uncertain(*quadrature.oscillating_integral(f, middle, mp.sign(end) * half_period))
        for side, end in ((-1, low), (1, high))
        if mp.isinf(end)
    )


def _has_steady_waves(body: Any, t: Any) -> bool:
    """Whether it oscillates at fixed rates only, so that its lobes cannot narrow as they grow."""
    calls = (call for call in body.atoms(sp.Function) if call.has(t))
    if holds(body, sp.MatrixExpr) or any(power.exp.has(t) for power in body.atoms(sp.Pow)):
        return False
    return all(
        isinstance(call, sp.exp | sp.sin | sp.cos) and not call.args[0].diff(t).has(t)
        for call in calls
    )


def element(node: Any, point: Point, value: Evaluate) -> Any:
    body, variables, known = point.get(_SHARED, (None, (), {}))
    if node.parent is not body:
        matrix = value(node.parent, point)
    elif (matrix := known.get(key := (mp.prec, *(point[v] for v in variables)))) is None:
        matrix = known[key] = value(body, point)
    i, j = (whole(value(k, point)) for k in node.args[1:])
    if not (0 <= i < matrix.shape[0] and 0 <= j < matrix.shape[1]):
        raise Undefined("an index is out of range")
    return matrix[i, j]
