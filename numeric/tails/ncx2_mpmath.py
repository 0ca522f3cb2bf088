"""The noncentral χ² at mpmath's current precision, one point at a time.

The methods and letters are those of `ncx2_series` and `ncx2_contour`. Here extra bits take the
place of their careful orderings, and the cost depends on the precision but hardly on the point.
"""

import math
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import mpmath
from mpmath import inf, mp, mpf, nan

from postselect.numeric.tails.tails_mpmath import GUARD_BITS, Real, log_complement, log_interval


class _Logs(NamedTuple):
    cdf: Real
    sf: Real
    pdf: Real


def _series(a: Real, y: Real, m: Real, negligible: float) -> _Logs:
    tolerance = mpmath.exp(-negligible)
    log_factor = a * mpmath.log(y) - y - mpmath.loggamma(a)
    above = y > a + m or a + m < 1 and a * mpmath.log(y) > -1
    term = _scaled_gamma_tail(a, y, negligible) if above else 1 / a
    total, newest, density = term, 1 / a, mpf(1)
    for k in count(1):
        ratio = y / (a + k)
        gain = newest * m / k
        newest = gain * ratio
        term = term * m / k + gain if above else term * ratio + newest
        total += term
        density += gain * y
        if term <= tolerance * total and gain * y <= tolerance * density:
            break
    return _both_tails(
        log_factor - m + mpmath.log(total), above, log_factor - m + mpmath.log(density / (2 * y))
    )


def _scaled_gamma_tail(a: Real, y: Real, negligible: float) -> Real:
    """Γ(a, y) e^y / y^a. mpmath's own fails to converge for some of these arguments."""
    if y > 2 * negligible:
        term = total = 1 / y
        for k in count(1):
            term *= (a - k) / y
            total += term
            if abs(term) <= mpmath.ldexp(total, -int(negligible / math.log(2))):
                return total
    # The whole integral less its lower part, with the bits that this cancels.
    with mpmath.extraprec(int(1.5 * y) + max(-mpmath.mag(a), 0) + GUARD_BITS):
        return (
            mpmath.gamma(a) * mpmath.exp(y) / y**a - mpmath.hyp1f1(1, a + 1, y, maxterms=10**6) / a
        )


def _contour(a: Real, y: Real, m: Real, radius: Real, negligible: float) -> _Logs:
    z = (a + radius) / (2 * y)
    log_z = mpmath.log(z)
    log_height = radius - y - m - a * log_z
    above = z < 1
    p = min(z, 1 / z)
    gap = 1 - p
    step = 2 * mp.pi / (mpmath.sqrt(2 * negligible * radius) + negligible / 3)
    even = odd = density = mpf(0)
    for k in count():
        theta = (k + 0.5) * step
        cos_theta, sin_theta = mpmath.cos_sin(theta)
        versine = 1 - cos_theta
        if radius * versine > negligible:
            break
        bell = mpmath.exp(-radius * versine)
        cosine, sine = mpmath.cos_sin(a * (theta - sin_theta))
        density += bell * (cosine * cos_theta + sine * sin_theta)
        weight = bell / (gap * gap + 2 * p * versine)
        even += weight * cosine
        odd += weight * (cosine * versine - sine * sin_theta)
    total = (p * (gap * even - odd) if above else gap * even + p * odd) * step / mp.pi
    if log_height > -negligible:
        total += mpmath.exp(-log_height) / (1 + mpmath.exp(2 * mp.pi * abs(log_z) / step))
    log_density = log_height + log_z + mpmath.log(density * step / (2 * mp.pi))
    return _both_tails(log_height + mpmath.log(total), above, log_density)


def _both_tails(log_p: Real, above: bool, log_density: Real) -> _Logs:
    other = log_complement(log_p)
    return _Logs(other, log_p, log_density) if above else _Logs(log_p, other, log_density)


def _at_edge(x: Real, df: Real, nc: Real) -> _Logs:
    if x == inf:
        return _Logs(mpf(0), -inf, -inf) if mpmath.isfinite(df + nc) else _Logs(nan, nan, nan)
    if x == 0 and df <= 2:
        return _Logs(-inf, mpf(0), inf if df < 2 else -nc / 2 - mp.ln2)
    return _Logs(-inf, mpf(0), -inf)


@lru_cache(maxsize=1024)
def _logs(x: Real, df: Real, nc: Real, bits: int) -> _Logs:
    if not (df > 0 and nc >= 0):
        return _Logs(nan, nan, nan)
    if x <= 0 or mpmath.isinf(x + df + nc):
        return _at_edge(x, df, nc)
    negligible = (bits + GUARD_BITS) * math.log(2)
    # The exponent is a difference of terms as large as the arguments.
    with mpmath.workprec(bits + 2 * GUARD_BITS + max(mpmath.mag(x + df + nc), 0)):
        a, y, m = df / 2, x / 2, nc / 2
        radius = mpmath.sqrt(a * a + x * nc)
        if radius < 0.6 * negligible:
            return _series(a, y, m, negligible)
        return _contour(a, y, m, radius, negligible)


def logpdf(x: Real, df: Real, nc: Real) -> Real:
    return _logs(x, df, nc, mp.prec).pdf


def logcdf(x: Real, df: Real, nc: Real) -> Real:
    return _logs(x, df, nc, mp.prec).cdf


def logsf(x: Real, df: Real, nc: Real) -> Real:
    return _logs(x, df, nc, mp.prec).sf


def loginterval(lo: Real, hi: Real, df: Real, nc: Real) -> Real:
    return log_interval(lambda x: _logs(x, df, nc, mp.prec)[:2], lo, hi)
