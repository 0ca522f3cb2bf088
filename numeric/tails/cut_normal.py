"""A normal variable of unit variance, confined to a half-line or kept out of an interval."""

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from postselect.numeric.arrays import Array

LOG_ROOT = np.log(2 * np.pi) / 2
UNCUT = 30.0
"""A mean this far inside does not feel the edge, and `erfcx` overflows soon after."""


def log_mass(a: Array) -> Array:
    """The log of the integral of exp(a t − t²/2) over t > 0."""
    near = np.minimum(a, UNCUT)
    return np.log(erfcx(near * -(0.5**0.5)) / 2) + LOG_ROOT + (a - near) * (a + near) / 2


def half_line(a: Array) -> tuple[Array, Array, Array]:
    """`log_mass`, and the mean and variance of t ~ N(a, 1) given t > 0."""
    log = log_mass(a)
    hazard = np.exp(-np.minimum(log, 700))
    mean = a + hazard
    variance = 1 - hazard * mean
    if (far := a < -6).any():
        # Laplace's continued fraction gives both without subtracting.
        depth, rest = -a[far], np.zeros(())
        for term in range(24, 1, -1):
            rest = term / (depth + rest)
        mean[far] = close = 1 / (depth + rest)
        variance[far] = close * (rest - close)
    return log, mean, variance


def draw_positive(a: Array, uniform: Array) -> tuple[Array, Array]:
    """The t that has this probability above it, given t > 0; and `log_mass`."""
    tail, log = np.log(uniform), log_mass(a)
    t = a - ndtri_exp(tail + np.minimum(log - a * a / 2 - LOG_ROOT, 0))
    if (far := a < -300).any():  # The sum above cancels, but the law is nearly exponential.
        rate = -a[far] - 1 / a[far]
        t[far] = -2 * tail[far] / (rate + np.sqrt(rate**2 - 2 * tail[far]))
    return t, log


def draw_outside(low: Array, high: Array, normals: Array) -> tuple[Array, Array]:
    """Standard normal numbers, moved in order to outside (low, high); and its log probability."""
    left = log_ndtr(low)
    log = np.logaddexp(left, log_ndtr(-high))
    side = np.where(log_ndtr(normals) + log < left, 1, -1)
    return side * ndtri_exp(np.minimum(log_ndtr(side * normals) + log, -1e-300)), log
