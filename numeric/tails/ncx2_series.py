"""The noncentral χ² as a Poisson mixture of gamma laws, for small df and small x·nc.

Here a = df/2, y = x/2 and m = nc/2. Every term is positive, and each sum is scaled by its first
term's exp(−y − m) y^a / Γ(a), so nothing cancels or underflows.
"""

from itertools import count

import numpy as np
from scipy.special import gammaincc, gammaln

from postselect.numeric.arrays import Array
from postselect.numeric.tails.logspace import complement_where


def _log_gamma_factor(x: Array, a: Array) -> Array:
    # Halving a subnormal x would round it.
    return a * (np.log(x) - np.log(2)) - x / 2 - gammaln(a)


def _converged(k: int, term: Array, total: Array) -> bool:
    return k % 4 == 0 and not (term > 2e-17 * total).any()


def logpdf(x: Array, df: Array, nc: Array) -> Array:
    a, my = df / 2, x * nc / 4
    term, total = np.ones((2, len(x)))
    for k in count(1):
        term *= my / (k * (a + (k - 1)))
        total += term
        if _converged(k, term, total):
            break
    return _log_gamma_factor(x, a) - np.log(x) - nc / 2 + np.log(total)


def _logcdf(x: Array, df: Array, nc: Array) -> Array:
    """Term k is the gamma density of shape a + k + 1, times P(Poisson <= k)."""
    a, y, m = df / 2, x / 2, nc / 2
    newest, term, total = np.tile(1 / a, (3, 1))
    for k in count(1):
        ratio = y / (a + k)
        newest *= ratio * m
        newest *= 1 / k
        term *= ratio
        term += newest
        total += term
        if _converged(k, term, total):
            break
    return _log_gamma_factor(x, a) - m + np.log(total)


def _logsf(x: Array, df: Array, nc: Array) -> Array:
    """Term k is the gamma tail of shape a + k, times P(Poisson = k)."""
    a, y, m = df / 2, x / 2, nc / 2
    log_factor = _log_gamma_factor(x, a)
    term = gammaincc(a, y) * np.exp(-log_factor)
    far = np.flatnonzero(y > 200)
    if far.size:
        # The gamma tail may underflow here, and its asymptotic series is exact to rounding.
        ratios = (a[far] - np.arange(1, 17)[:, None]) / y[far]
        term[far] = (1 + ratios.cumprod(axis=0).sum(axis=0)) / y[far]
    tiny = np.flatnonzero(x < 1e-300)
    if tiny.size:
        # Here y may have been rounded, so take the tail at x and add the mass between the two.
        term[tiny] = gammaincc(a[tiny], x[tiny]) * np.exp(-log_factor[tiny])
        term[tiny] += np.expm1(a[tiny] * np.log(2)) / a[tiny]
    total, gain = term.copy(), m / a
    for k in count(1):
        term *= m
        term += gain
        term *= 1 / k
        total += term
        gain *= (m * y / k) / (a + k)
        if _converged(k, term, total):
            break
    return log_factor - m + np.log(total)


def logtail(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    above = x > df + nc
    log_p = np.zeros_like(x)
    index = np.flatnonzero(~above)
    if index.size:
        log_p[index] = _logcdf(x[index], df[index], nc[index])
    # With a tiny df, the upper tail is the smaller one even far below the mean.
    above = log_p > np.log(0.75)
    index = np.flatnonzero(above)
    if index.size:
        log_p[index] = _logsf(x[index], df[index], nc[index])
    return complement_where(above != upper, log_p)
