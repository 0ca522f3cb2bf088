"""Floats in a model. Algebra needs exact numbers, since rounding keeps terms from cancelling."""

from typing import Any

import sympy as sp

from postselect.symbolic.matrices.trees import holds, mapped

_LONG = 10**6


def without_floats(expr: Any, long: bool = False) -> Any:
    """With the short decimal or simple ratio that each float rounds; with `long`, any decimal."""
    if not holds(expr, sp.Float):
        return expr
    if expr.is_Pow:  # SymPy never finishes raising a number to a long fraction.
        return without_floats(expr.base, long) ** without_floats(expr.exp)
    if not expr.is_Float:
        return mapped(lambda part: without_floats(part, long), expr)
    exact = sp.Rational(expr)
    guesses = sp.Rational(f"{float(expr):.5g}"), exact.limit_denominator(1000)
    near = (guess for guess in guesses if abs(guess - exact) <= abs(exact) / 2**51)
    return next(near, sp.Rational(repr(float(expr))) if long else expr)


def with_floats(expr: Any) -> Any:
    """With a float for each fraction that is too long to read."""
    if expr.is_Rational:
        return sp.Float(expr, 17) if max(abs(expr.p), expr.q) > _LONG else expr
    if expr.is_Mul and not expr.is_Matrix:
        return mapped(with_floats, sp.Mul(*(part for f in expr.args for part in _scaled_down(f))))
    return mapped(with_floats, expr)


def _scaled_down(factor: Any) -> list[Any]:
    """A power of a sum with huge whole coefficients, as a number and a power of a modest sum."""
    base, power = factor.as_base_exp()
    largest = max(abs(term.as_coeff_Mul()[0]) for term in sp.Add.make_args(base))
    if not (base.is_Add and power.is_Integer and largest > _LONG):
        return [factor]
    return [largest**power, (base / largest) ** power]
