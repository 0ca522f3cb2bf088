"""Numbers as the checker holds them: Fractions, or mpmath numbers with noise in the last digits."""

import math
import random
from fractions import Fraction
from functools import cache
from typing import Any

import mpmath
from mpmath import mp

from postselect.checking.failures import Undefined, Unsettled

MOST_BITS = 20_000
SPARE_BITS = 46
"""Integrals and series are good to the working precision less this."""
_noise = random.Random(0)


def restart_noise() -> None:
    _noise.seed(0)


def inexact(number: Any) -> Any:
    if type(number) in (int, Fraction):
        return mp.mpf(number.numerator) / number.denominator
    return number


@cache
def _factors(bits: int) -> list[Any]:
    return [1 + mp.ldexp(k, -bits) for k in range(-1021, 1022, 34)]


def rescaled(number: Any) -> Any:
    """With noise in its size."""
    return number * _noise.choice(_factors(mp.prec))


def shaken(number: Any) -> Any:
    """With noise in its size and, if it is complex, in its direction."""
    if isinstance(number, mpmath.mpc):
        number *= mp.mpc(1, mp.ldexp(_noise.uniform(-999, 999), -mp.prec))
    return rescaled(number)


def real(number: Any) -> Any:
    if not isinstance(number, mpmath.mpc):
        return number
    if abs(number.imag) > mp.sqrt(mp.eps) * abs(number.real):
        raise Undefined("a complex number is put in order")
    return number.real


def whole(number: Any) -> int:
    nearest = round(real(number))
    if abs(number - nearest) > (0 if isinstance(number, Fraction) else mp.sqrt(mp.eps)):
        raise Undefined("an index is not a whole number")
    return int(nearest)


def moderate(number: Any) -> Any:
    """exp(2^n) needs n digits of log 2, in one step that nothing could interrupt."""
    number = inexact(number)
    if MOST_BITS < mp.mag(number) < math.inf:
        raise Unsettled("a number is too large to compute with")
    return number


def uncertain(result: Any, scale: Any) -> Any:
    return result + mp.ldexp(scale, SPARE_BITS - mp.prec) * _noise.uniform(-1, 1)
