"""The noncentral F at mpmath's current precision, one point at a time. The letters are `ncf`'s."""

import math
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import mpmath
from mpmath import inf, mp, mpf, nan

from postselect.numeric.tails.tails_mpmath import GUARD_BITS, Real, log_complement


class _Logs(NamedTuple):
    cdf: Real
    sf: Real
    pdf: Real
    slope: Real


def _step(a: Real, b: Real, u: Real, v: Real) -> Real:
    """I_u(a, b) − I_u(a + 1, b)."""
    log_beta = mpmath.loggamma(a + 1) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
    return mpmath.exp(a * mpmath.log(u) + b * mpmath.log(v) - log_beta)


def _beta_cdf(a: Real, b: Real, u: Real, v: Real) -> Real:
    """I_u(a, b), by its continued fraction on the side where that converges quickly."""
    if u * (b + 1) > v * (a + 1):
        return 1 - _beta_cdf(b, a, v, u)
    gap = a * v - b * u + 1
    value = above = a * gap / (a + 1)
    below, tolerance = mpf(0), mpmath.ldexp(1, GUARD_BITS - mp.prec)
    for n in count(1):
        part = n * (b - n) * u / (a + 2 * n - 1)
        top = (a + n - 1) * (a + b + n - 1) * u * part / (a + 2 * n - 1)
        bottom = n + part + (a + n) * (gap + n * (1 + v)) / (a + 2 * n + 1)
        above, below = bottom + top / above, 1 / (bottom + top * below)
        value *= above * below
        if abs(above * below - 1) < tolerance:
            break
    return a * _step(a, b, u, v) / value


def _poisson(j: int, m: Real) -> Real:
    return mpmath.exp(j * mpmath.log(m) - m - mpmath.loggamma(j + 1)) if j else mpmath.exp(-m)


def _window(centre: Real, negligible: float) -> range:
    """The terms that matter. If they are very many, a sample of them gives the sum."""
    reach = mpmath.sqrt(2 * negligible * centre)
    stride = int(mp.pi * mpmath.sqrt(centre / negligible))
    ends = max(int(centre - reach - 2), 0), int(centre + reach + negligible)
    return range(*ends, stride if stride > 50 else 1) if centre else range(1)


def _weights(a: Real, b: Real, u: Real, v: Real, m: Real, js: range) -> list[tuple[Real, Real]]:
    """The Poisson weight and the beta step of each j."""
    if js.step > 1:
        return [(js.step * _poisson(j, m), _step(a + j, b, u, v)) for j in js]
    pairs = [(_poisson(js[0], m), _step(a + js[0], b, u, v))]
    for j in js[1:]:
        weight, step = pairs[-1]
        pairs.append((weight * m / j, step * u * (a + b + (j - 1)) / (a + j)))
    return pairs


def _tail(a: Real, b: Real, u: Real, v: Real, m: Real, js: range, upper: bool) -> Real:
    def beta_tail(j: int) -> Real:
        return _beta_cdf(b, a + j, v, u) if upper else _beta_cdf(a + j, b, u, v)

    pairs = _weights(a, b, u, v, m, js)
    if js.step > 1:
        return mpmath.fsum(weight * beta_tail(j) for j, (weight, _) in zip(js, pairs, strict=True))
    # Each tail grows by a step at a time, from the end at which it is smallest.
    total, tail = mpf(0), beta_tail(js[0] if upper else js[-1] + 1)
    for weight, step in pairs if upper else reversed(pairs):
        total += weight * (tail if upper else tail + step)
        tail += step
    return total


@lru_cache(maxsize=1024)
def _logs(x: Real, dfn: Real, dfd: Real, nc: Real, bits: int) -> _Logs:
    if not (dfn > 0 and dfd > 0 and nc >= 0 and dfn + dfd + nc < inf):
        return _Logs(nan, nan, nan, nan)
    if x == inf:
        return _Logs(mpf(0), -inf, -inf, -inf)
    if x <= 0:
        density = -inf if x < 0 or dfn > 2 else inf if dfn < 2 else -nc / 2
        return _Logs(-inf, mpf(0), density, -inf)
    negligible = (bits + GUARD_BITS) * math.log(2)
    # The exponents are differences of terms as large as the arguments.
    spare = mpmath.mag(1 + dfn + dfd + nc) + mpmath.mag(1 + 1 / dfn + 1 / dfd)
    with mpmath.workprec(bits + 3 * GUARD_BITS + spare):
        a, b, m = dfn / 2, dfd / 2, nc / 2
        u, v = a * x / (a * x + b), b / (a * x + b)
        root = mpmath.sqrt((m * u - a) ** 2 + 4 * m * u * (a + b))
        peak = 2 * m * u * (a + b) / (root + a - m * u)
        js = _window(peak, negligible)
        terms = [weight * step for weight, step in _weights(a, b, u, v, m, js)]
        density = mpmath.fdot(terms, (a + j for j in js)) / x
        for upper in (x > 1 + m / a, x <= 1 + m / a):
            js = _window(max(peak, m) if upper else min(peak, m), negligible)
            if (small := mpmath.log(_tail(a, b, u, v, m, js, upper))) < -0.01:
                break
        cdf, sf = (log_complement(small), small) if upper else (small, log_complement(small))
        return _Logs(cdf, sf, mpmath.log(density), mpmath.log(mpmath.fsum(terms) / 2))


def logpdf(*point: Real) -> Real:
    return _logs(*point, mp.prec).pdf


def logcdf(*point: Real) -> Real:
    return _logs(*point, mp.prec).cdf


def logsf(*point: Real) -> Real:
    return _logs(*point, mp.prec).sf


def logslope(*point: Real) -> Real:
    return _logs(*point, mp.prec).slope
