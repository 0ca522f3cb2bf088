"""The noncentral F in float64, as a Poisson mixture of beta laws. `numpy_source` copies this.

Here a = dfn/2, b = dfd/2, m = nc/2, u = ax/(ax + b) and v = 1 − u. Term j of the cdf is
Poisson(j; m) I_u(a + j, b). Every term is positive. Sums that peak at a small j run from 0 by
recurrences; the others are smooth in j, and 43 of their terms give them to rounding.
"""

import numpy as np
from scipy import special

from postselect.numeric.arrays import Array
from postselect.numeric.tails.blocks import either, in_blocks


def stirling_error(a: Array) -> Array:
    """log Γ(a) less Stirling's formula."""
    s = 1 / (a * a)
    far = 1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * 691 / 360360))
    far = (1 / 12 - s * (1 / 360 - s * far)) / a
    if np.all(a > 12):
        return far
    near = special.gammaln(a) - (a - 0.5) * np.log(a) + a - np.log(2 * np.pi) / 2
    return np.where(a > 12, far, near)


def half_deviance(k: Array, mean: Array, excess: Array, log_mean: Array) -> Array:
    """k log(k/mean) − excess, where excess = k − mean, without cancellation."""
    w = excess / (k + mean)
    square, odd_powers = w * w, w * 0
    for n in range(21, 1, -2):
        odd_powers = (odd_powers + 1 / n) * square
    far = k * np.where(mean > 1e-280, np.log(k / mean), np.log(k) - log_mean) - excess
    return np.where(square < 0.03, w * (excess + 2 * k * odd_powers), far)


def beta_shares(x: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return 1 / (1 + b / a / x), 1 / (1 + a / b * x)


def log_beta_step(x: Array, a: Array, b: Array, j: Array | float) -> Array:
    """log of u^(a + j) v^b / B(a + j, b), which is a + j times the step between two beta cdfs."""
    (u, v), c, log_odds = beta_shares(x, a, b), a + j, np.log(a / b) + np.log(x)
    n, excess = c + b, (a * (1 - x) + j) / (1 + a / b * x)
    excess = np.where(x < 2, excess, c * v - b * u)
    exponent = half_deviance(c, n * u, excess, np.log(n) + log_odds)
    exponent = exponent + half_deviance(b, n * v, -excess, np.log(n) - log_odds)
    errors = stirling_error(n) - stirling_error(c) - stirling_error(b)
    return np.log(c * b / (2 * np.pi * n)) / 2 + errors - exponent


def log_beta_tail(x: Array, a: Array, b: Array, j: Array | float, upper: bool) -> Array:
    """log I_u(a + j, b), or with `upper` the log of its complement."""

    def by_fraction(x: Array, a: Array, b: Array, j: Array) -> Array:
        # DiDonato and Morris's continued fraction, which is short this far out.
        u, v = beta_shares(x, a, b)
        p, q, u, v = (b, a + j, v, u) if upper else (a + j, b, u, v)
        gap, rest = p * v - q * u + 1, u * 0
        for n in range(16, 0, -1):
            part = n * (q - n) * u / (p + 2 * n - 1)
            below = n + part + (p + n) * (gap + n * (1 + v)) / (p + 2 * n + 1) + rest
            rest = (p + n - 1) * (p + q + n - 1) * u * part / (p + 2 * n - 1) / below
        return log_beta_step(x, a, b, j) - np.log(p * gap / (p + 1) + rest)

    u, v = beta_shares(x, a, b)
    x, a, b, j, u, v = np.broadcast_arrays(*np.atleast_1d(x, a, b, j, u, v))
    value, left = np.empty(x.shape), u < v
    # SciPy takes one share, and only the smaller has all of its digits.
    value[left] = (special.betaincc if upper else special.betainc)((a + j)[left], b[left], u[left])
    value[~left] = (special.betainc if upper else special.betaincc)(
        b[~left], (a + j)[~left], v[~left]
    )
    far = (value < 1e-100) | ((v if upper else u) < 1e-300)
    value = np.log(value)
    if far.any():
        value[far] = by_fraction(x[far], a[far], b[far], j[far])
    return value


def mixture_peak(x: Array, a: Array, b: Array, m: Array) -> Array:
    """The j at which the terms of the density are largest."""
    mean = m * beta_shares(x, a, b)[0]
    root = np.sqrt((mean - a) ** 2 + 4 * mean * (a + b))
    return np.where(mean > a, (mean - a + root) / 2, 2 * mean * (a + b) / (root + a - mean))


def mixture_series(kind: str, x: Array, a: Array, b: Array, m: Array) -> Array:
    """Sums from j = 0, scaled by the first step. `newest` is step j times Poisson(j)."""
    u, log_step = beta_shares(x, a, b)[0], log_beta_step(x, a, b, 0) - np.log(a)
    first = log_beta_tail(x, a, b, 0, True).reshape(log_step.shape) if kind == "sf" else log_step
    newest = steps = np.exp(log_step - first) + 0 * m
    term = total = a + 0 * m if kind == "pdf" else 1 + 0 * m
    for k in range(1, 2000):
        ratio, share = u * (a + b + (k - 1)) / (a + k), m * (1 / k)
        if kind == "sf":
            term = (term + newest) * share
        newest = newest * ratio * share
        if kind == "cdf":
            term, steps = term * ratio + newest, steps + newest
        elif kind != "sf":
            term = newest * (a + k) if kind == "pdf" else newest
        total = total + term
        if k % 4 == 0 and not np.any(
            newest > 1e-18 * steps if kind == "cdf" else term > 1e-18 * total
        ):
            break
    value = first - m + np.log(total)
    if kind != "cdf":
        return value
    # Term i was step i times P(Poisson <= i), and the steps that remain add up to one beta cdf.
    rest = log_beta_tail(x, a, b, k + 1, False).reshape(log_step.shape)
    return np.logaddexp(value, rest + np.log(special.pdtr(k, m)))


def mixture_window(kind: str, x: Array, a: Array, b: Array, m: Array, centre: Array) -> Array:
    """The trapezoid rule in j, whose error falls like exp(−2π² (width / stride)²)."""
    stride = np.floor(np.sqrt(np.atleast_1d(centre)) / 2)
    j = np.round(centre) + stride * np.arange(-20, 23)[:, None]
    logs = -half_deviance(j, m, j - m, np.log(m)) - stirling_error(j) - np.log(2 * np.pi * j) / 2
    if kind in ("cdf", "sf"):
        # With one x and one pair of dfs, neighbouring points share most of their beta tails.
        needed, places = (
            np.unique(j, return_inverse=True) if x.size * a.size * b.size == 1 else (j, ...)
        )
        logs = logs + log_beta_tail(x, a, b, needed, kind == "sf")[places]
    else:
        logs = logs + log_beta_step(x, a, b, j) - (np.log(a + j) if kind == "slope" else 0)
    peak = logs.max(axis=0)
    return peak + np.log(stride * np.exp(logs - peak).sum(axis=0))


def log_mixture(kind: str, x: Array, a: Array, b: Array, m: Array) -> Array:
    """The log of the "cdf", the "sf", x times the "pdf", or the "slope" of the sf in m."""
    centre = mixture_peak(x, a, b, m)
    if kind in ("cdf", "sf"):
        centre = (np.minimum if kind == "cdf" else np.maximum)(centre, m)
    routes = (
        lambda *args: mixture_series(kind, *args[:4]),
        lambda *args: mixture_window(kind, *args),
    )
    return either(centre < 150, *routes, x, a, b, m, centre)


def ncf_log_tail(x: Array, a: Array, b: Array, m: Array, upper: bool) -> Array:
    """The smaller tail is summed, and the larger is its complement."""

    def tails(above: Array, *args: Array) -> Array:
        sf, cdf = (lambda *point, kind=kind: log_mixture(kind, *point) for kind in ("sf", "cdf"))
        return np.array(either(above, sf, cdf, *args), ndmin=1)

    above = np.atleast_1d(x > 1 + m / a + 0 * b)
    log_p = tails(above, x, a, b, m)
    if (large := np.flatnonzero(log_p > np.log(0.8))).size:
        above[large] = ~above[large]
        log_p[large] = tails(above[large], *(p[large] if p.ndim else p for p in (x, a, b, m)))
    return np.where(above == upper, log_p, np.log1p(-np.exp(log_p)))


def ncf_anywhere(kind: str, *point: Array) -> Array:
    def inside(x: Array, a: Array, b: Array, m: Array) -> Array:
        if kind in ("cdf", "sf"):
            return ncf_log_tail(x, a, b, m, kind == "sf")
        return log_mixture(kind, x, a, b, m) - np.log(x if kind == "pdf" else 2)

    def edge(x: Array, a: Array, b: Array, m: Array) -> Array:
        is_defined = (a > 0) & (b > 0) & (m >= 0) & (a + b + m < np.inf) & ~np.isnan(x)
        value = np.where(x > 0, 0 if kind == "cdf" else -np.inf, 0 if kind == "sf" else -np.inf)
        if kind == "pdf":
            value = np.where((x == 0) & (a <= 1), np.where(a == 1, -m, np.inf), value)
        return np.where(is_defined, value, np.nan)

    def block(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
        is_inside = (x > 0) & (dfn > 0) & (dfd > 0) & (nc >= 0) & (x + dfn + dfd + nc < np.inf)
        return either(is_inside, inside, edge, x, dfn / 2, dfd / 2, nc / 2)

    return in_blocks(block, *(np.asarray(arg, dtype=float) for arg in point))


def ncf_logpdf(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    return ncf_anywhere("pdf", x, dfn, dfd, nc)


def ncf_logcdf(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    return ncf_anywhere("cdf", x, dfn, dfd, nc)


def ncf_logsf(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    return ncf_anywhere("sf", x, dfn, dfd, nc)


def ncf_logslope(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    return ncf_anywhere("slope", x, dfn, dfd, nc)
