"""Differences of probabilities that are held as logs, in float64."""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array

LOG_HALF = -np.log(2)

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def log_complement(log_p: Array) -> Array:
    """log(1 − p)."""
    return np.where(log_p < LOG_HALF, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


def log_sub_exp(a: Array, b: Array) -> Array:
    """log(e^a − e^b), which is NaN for a < b."""
    return np.where(b == -np.inf, a, a + log_complement(b - a))


def log_between(
    lo_tails: tuple[Array, Array], hi_tails: tuple[Array, Array]
) -> tuple[Array, Array]:
    """log P(lo < T <= hi) from (log cdf, log sf) at each end, and where that lost digits."""
    (below_lo, above_lo), (below_hi, above_hi) = lo_tails, hi_tails
    from_below = below_hi < above_lo
    whole = np.where(from_below, below_hi, above_lo)
    excess = np.where(from_below, below_lo, above_hi)
    return log_sub_exp(whole, np.minimum(excess, whole)), whole - excess < 0.25


def log_integral(log_density: Callable[[Array], Array], lo: Array, hi: Array) -> Array:
    """The log of a density's integral over intervals on which it barely changes."""
    width = hi - lo
    logs = log_density(lo + width * (1 + _NODES[:, None]) / 2)
    peak = logs.max(axis=0)
    return peak + np.log(width) + np.log(_WEIGHTS / 2 @ np.exp(logs - peak))


def complement_where(wrong_side: Array, log_p: Array) -> Array:
    """Replace log p by log(1 − p) at the marked points, where p is not near 1."""
    index = np.flatnonzero(wrong_side)
    log_p[index] = np.log1p(-np.exp(log_p[index]))
    return log_p
