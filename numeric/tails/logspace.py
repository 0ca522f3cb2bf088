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
