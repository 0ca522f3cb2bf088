"""Floats in a model. Algebra needs exact numbers, since rounding keeps terms from cancelling."""

from collections.abc import Sequence
from typing import Any

import mpmath
import sympy as sp

from postselect.symbolic.matrices.trees import holds, mapped

_SHORT, _LONG = 1000, 10**6


def without_floats(expr: Any, long: bool = True) -> Any:
    """With a fraction for each float that rounds a short one; with `long`, for the others too."""
    if not holds(expr, sp.Float):
        return expr
    if expr.is_Float:
        return _fraction(expr, long)
    if expr.is_Pow:  # SymPy never finishes raising a number to a long fraction.
        return without_floats(expr.base, long) ** without_floats(expr.exp, False)
    return mapped(lambda part: without_floats(part, long), expr)


def exact_density(log_pdf: Any, params: Sequence[Any]) -> Any:
    """Long floats stay where they stand for powers and odds: in c·log x, and in c·x alone."""

    def exact(term: Any) -> Any:
        if term.is_Mul and any(isinstance(factor, sp.log) for factor in term.args):
            return mapped(exact, term)
        return without_floats(term, term.has(*params))

    return mapped(exact, log_pdf) if log_pdf.is_Add else exact(log_pdf)


def short_fraction(number: sp.Float) -> sp.Rational | None:
    """The simple fraction, or the decimal of up to 12 digits, that rounds to this float."""
    spare = max(0, mpmath.libmp.prec_to_dps(number._prec) - 15)
    decimal = sp.Rational(mpmath.libmp.to_str(number._mpf_, 12 + spare))
    for guess in decimal, sp.Rational(number).limit_denominator(_SHORT):
        if sp.Float(guess, precision=number._prec)._mpf_ == number._mpf_:
            return guess
    return None


def _fraction(number: sp.Float, long: bool) -> Any:
    binary = sp.Rational(number)
    for guess in binary.limit_denominator(_SHORT), sp.Rational(f"{float(number):.12g}"):
        is_near = abs(guess - binary) <= abs(binary) / 2**51
        if is_near and (long or max(abs(guess.p), guess.q) <= _SHORT):
            return guess
    return sp.Rational(repr(float(number))) if long else number


def widened(expr: Any) -> Any:
    """With the same floats, held to 60 digits."""
    return expr.xreplace({number: sp.Float(number, 60) for number in expr.atoms(sp.Float)})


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
    # A large constant term is an offset, and rounding the others would lose the difference.
    terms = [term for term in sp.Add.make_args(base) if not term.is_number]
    largest = max((abs(term.as_coeff_Mul()[0]) for term in terms), default=0)
    if not (base.is_Add and power.is_Integer and largest > _LONG):
        return [factor]
    return [largest**power, (base / largest) ** power]
