"""The noncentral χ² for large ξ = √(x·nc) and small df, where √T is nearly normal about √nc.

The density is a Bessel function of ξ, and Hankel's expansion of it in 1/ξ integrates term by term
to a normal tail and a short correction (Temme's expansion of the Marcum function).
"""

import numpy as np
from scipy.special import erfcx

from postselect.numeric.arrays import Array
from postselect.numeric.tails.logspace import complement_where


def serves(x: Array, df: Array, nc: Array) -> Array:
    """The expansion must fall from its first term, and the tail's recurrence must be stable."""
    xi = np.sqrt(x) * np.sqrt(nc)
    stable = np.abs(x - nc) * (df + 8) < 16 * xi
    return (xi >= 30) & (df * df <= 4 * xi) & stable


def _term_ratio(k: int, order: Array, xi: Array) -> Array:
    """Term k over term k − 1, in the expansion of √(2πξ) e^(−ξ) I_order(ξ)."""
    return ((k - 0.5) ** 2 - order * order) / (2 * k * xi)


def _geometry(x: Array, nc: Array) -> tuple[Array, Array, Array]:
    """ξ, the distance √x − √nc, and √(x/nc) − 1."""
    root_x, root_nc = np.sqrt(x), np.sqrt(nc)
    distance = (x - nc) / (root_x + root_nc)
    return root_x * root_nc, distance, distance / root_nc


def _last_order(df: Array, xi: Array) -> int:
    """How many terms bring every point's expansion down to rounding."""
    spread, least_xi = float((df * df / xi).max()) / 4, float(xi.min())
    bound, k = 1.0, 0
    while bound > 1e-17:
        k += 1
        bound *= max((k - 0.5) ** 2 / least_xi, spread, 1 / least_xi) / (2 * k)
    return k


def logpdf(x: Array, df: Array, nc: Array) -> Array:
    xi, distance, excess = _geometry(x, nc)
    order, total = df / 2 - 1, np.ones_like(xi)
    for k in range(_last_order(df, xi), 0, -1):
        total = 1 + total * _term_ratio(k, order, xi)
    log_ratio = order * np.log1p(excess)
    return log_ratio - distance * distance / 2 + np.log(total / np.sqrt(8 * np.pi * xi))


def logtail(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    xi, distance, excess = _geometry(x, nc)
    a, ratio, exponent = df / 2, 1 + excess, distance * distance / 2
    depth = np.sqrt(exponent)
    normal_tail = erfcx(depth)
    # moment k is the integral of t^(−k − 1/2) exp(−exponent·(t − 1)) over t > 1.
    moment = 2 - 2 * np.sqrt(np.pi) * depth * normal_tail
    # Term k is (ratio · its value at order a − 1) − (its value at order a). The two nearly
    # cancel, so their difference has its own recurrence.
    term, difference, correction = np.ones_like(xi), excess, np.zeros_like(xi)
    drift = (2 * a - 1) / (2 * xi)
    for k in range(1, _last_order(df, xi) + 1):
        factor, shift = _term_ratio(k, a, xi), drift / k
        difference = difference * (factor + shift) + term * shift
        term = term * factor
        correction += difference * moment
        moment = (1 - exponent * moment) / (k + 0.5)
    total = normal_tail + np.copysign(np.sqrt(xi / ratio / (2 * np.pi)), distance) * correction
    log_p = (a - 0.5) * np.log1p(excess) - exponent + np.log(total / 2)
    return complement_where((distance >= 0) != upper, log_p)
