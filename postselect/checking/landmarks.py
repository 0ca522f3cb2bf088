"""Where an expression may change its behaviour: kinks, poles, peaks and branch points."""

import itertools
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking.failures import Undefined, Unsettled
from postselect.symbolic.matrices.trees import free, holds, is_matrix, nodes

_HIGHEST_DEGREE = 6


@lru_cache(maxsize=1024)
def turning_parts(expr: Any, t: Any) -> list[tuple[Any, ...]]:
    """The coefficients of each polynomial in t that `expr` passes to a function, power or test."""
    found = {expr}
    for node in nodes(expr):
        if isinstance(node, sp.Rel | sp.Max | sp.Min | sp.KroneckerDelta):
            terms = [arg for arg in node.args if isinstance(arg, sp.Expr)]
            found.update(a - b for a, b in itertools.combinations(terms, 2))
        elif isinstance(node, sp.Function | sp.Pow):
            found.update(node.args)
        elif isinstance(node, sp.Integral | sp.Sum):
            found.update(_beats(node))
    found = {branch for part in found for branch in _branches(part)}
    return [
        tuple(poly.all_coeffs())
        for part in sp.ordered(found)
        if isinstance(part, sp.Expr) and not is_matrix(part) and t in free(part)
        if not holds(part, (sp.MatrixExpr, sp.Sum, sp.Product, sp.Integral, sp.Piecewise))
        if part.is_polynomial(t) and _degree(part) <= _HIGHEST_DEGREE
        if (poly := part.as_poly(t)) is not None
    ]


def _beats(total: Any) -> list[Any]:
    """The frequencies in an integrand, with their sums and differences. At zero, waves resonate."""
    waves = (n for n in nodes(total.function) if isinstance(n, sp.sin | sp.cos | sp.exp))
    phases = [wave.args[0] for wave in sp.ordered(waves) if not holds(wave, sp.MatrixExpr)]
    rates = [phase.diff(t) for phase in phases for t in total.variables]
    rates = [rate for rate in rates if rate != 0 and not rate.has(*total.variables)][:4]
    sums = (
        sp.expand(sp.Add(*(sign * rate for sign, rate in zip(signs, rates, strict=True))))
        for signs in itertools.product((0, 1, -1), repeat=len(rates))
    )
    return [sp.expand(beat / sp.I) if beat.has(sp.I) else beat for beat in sums]


def _branches(expr: Any) -> list[Any]:
    """`expr` with each |u| in it read as u and as −u, if there are only a few."""
    corners = list(expr.atoms(sp.Abs)) if isinstance(expr, sp.Expr) else []
    if not 0 < len(corners) <= 3 or holds(expr, (sp.MatrixExpr, sp.Piecewise)):
        return [expr]
    choices = itertools.product(*((corner.args[0], -corner.args[0]) for corner in corners))
    return [expr.xreplace(dict(zip(corners, choice, strict=True))) for choice in choices]


@lru_cache(maxsize=1024)
def has_hidden_jump(expr: Any, t: Any) -> bool:
    """Whether a test on t switches where `turning_parts` cannot say, so that nodes may miss it."""
    tests = [node.lhs - node.rhs for node in nodes(expr) if isinstance(node, sp.Rel)]
    tests += [node.args[0] for node in nodes(expr) if isinstance(node, sp.Heaviside)]
    return not all(b.is_polynomial(t) for test in tests if t in free(test) for b in _branches(test))


def _degree(expr: Any) -> int:
    """At least the degree in any symbol, without multiplying out."""
    if expr.is_Pow and expr.exp.is_Integer:
        return abs(int(expr.exp)) * _degree(expr.base)
    if expr.is_Add:
        return max(map(_degree, expr.args))
    return sum(map(_degree, expr.args)) if expr.is_Mul else int(not expr.is_number)


def roots(coefficients: tuple[Any, ...], point: Any, value: Callable[..., Any]) -> list[Any]:
    """The real roots of such a polynomial at this point, and a parabola's vertex."""
    try:
        numbers = [value(coefficient, point) for coefficient in coefficients]
    except (KeyError, Undefined, Unsettled):
        return []
    numbers = list(itertools.dropwhile(lambda number: number == 0, numbers))
    if len(numbers) < 2 or not all(isinstance(number, Fraction | mp.mpf) for number in numbers):
        return []
    if not all(isinstance(number, Fraction) for number in numbers):
        numbers = [mp.convert(number) for number in numbers]
    if len(numbers) == 2:
        return [-numbers[1] / numbers[0]]
    if len(numbers) == 3:
        middle = -numbers[1] / numbers[0] / 2
        square, centre = mp.convert(middle**2 - numbers[2] / numbers[0]), mp.convert(middle)
        real = square > mp.sqrt(mp.eps) * centre**2
        return [middle, *(centre + side * mp.sqrt(square) for side in (-1, 1) if real)]
    try:
        found = mp.polyroots([mp.convert(number) for number in numbers], extraprec=mp.prec)
    except mp.NoConvergence:
        return []
    return [root for root in found if np.isreal(complex(root))]
