"""The log tails at mpmath's current precision, one point at a time."""

from collections.abc import Callable
from typing import Any

import mpmath
from mpmath import inf, nan

Real = Any
Tails = tuple[Real, Real]
"""The log cdf and the log survival function."""

GUARD_BITS = 20


def log_complement(log_p: Real) -> Real:
    """log(1 − p)."""
    return mpmath.log1p(-mpmath.exp(log_p)) if log_p < -1 else mpmath.log(-mpmath.expm1(log_p))


def log_add_exp(a: Real, b: Real) -> Real:
    a, b = max(a, b), min(a, b)
    return a if mpmath.isinf(b) else a + mpmath.log1p(mpmath.exp(b - a))


def log_sub_exp(a: Real, b: Real) -> Real:
    if a < b or b == inf:
        return nan
    return a if b == -inf else a + log_complement(b - a)


def log_interval(tails: Callable[[Real], Tails], lo: Real, hi: Real) -> Real:
    """log P(lo < T <= hi), with as many more bits as the subtraction cancels."""
    if lo >= hi:
        return -inf if lo == hi else nan
    extra = 2 * GUARD_BITS
    while True:
        with mpmath.extraprec(extra):
            (below_lo, above_lo), (below_hi, above_hi) = tails(lo), tails(hi)
            whole, excess = (below_hi, below_lo) if below_hi < above_lo else (above_lo, above_hi)
            if not mpmath.isfinite(excess):
                return whole
            if whole - excess > mpmath.ldexp(abs(whole), GUARD_BITS - extra):
                return log_sub_exp(whole, excess)
        extra *= 2


def normal_tails(z: Real) -> Tails:
    if mpmath.isinf(z):
        small = -inf
    else:
        # The log of the larger tail has the relative error of exp(−z²/2).
        with mpmath.extraprec(GUARD_BITS + 2 * max(mpmath.mag(z), 0)):
            # mpmath's erfc overflows on a huge argument, and its incomplete gamma does not.
            tail = (
                mpmath.ncdf(-abs(z))
                if abs(z) < 1e100
                else mpmath.gammainc(0.5, z * z / 2, regularized=True) / 2
            )
            small = mpmath.log(tail)
    large = log_complement(small)
    return (small, large) if z < 0 else (large, small)


def normal_logcdf(z: Real) -> Real:
    return normal_tails(z)[0]


def normal_loginterval(a: Real, b: Real) -> Real:
    return log_interval(normal_tails, a, b)
