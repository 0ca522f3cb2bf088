"""The noncentral χ² by inverting its Laplace transform: constant cost, however large the arguments.

With a = df/2, y = x/2 and m = nc/2, the density of T/2 at y is the integral of
exp(yz + m/z − y − m) z^(−a) dz/(2πi) around the origin, and a factor 1/(z − 1) gives a tail.
On the circle z = z₀e^(iθ) through the saddle z₀ = (a + R)/x, with R = √(a² + x·nc), the integrand
is its value at z₀ times exp(−R(1 − cos θ) − ia(θ − sin θ)). That is a narrow bell, so the
midpoint rule needs only 13 to 23 nodes.
"""

from collections.abc import Iterator
from functools import cache
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from postselect.numeric.arrays import Array
from postselect.numeric.tails.logspace import complement_where

LEAST_RADIUS = 20
"""Below this R, the bell has not died out where the circle meets the branch cut."""

_NEGLIGIBLE = 38  # The rule's errors are about exp(−38).
_BANDS_PER_OCTAVE = 4
_CHUNK = 640  # Keeps each array of nodes × points in the processor's cache.


class _Rules(NamedTuple):
    """Midpoint rules for bands of R, one column a band, so that points share their sines."""

    step: Array
    size: Array
    theta: Array
    sine: Array
    versine: Array  # 1 − cos θ
    lag: Array  # θ − sin θ


@cache
def _rules() -> _Rules:
    root = np.sqrt(LEAST_RADIUS) * 2 ** (
        np.arange(1021 * _BANDS_PER_OCTAVE) / _BANDS_PER_OCTAVE / 2
    )
    step = 2 * np.pi / (np.sqrt(2 * _NEGLIGIBLE) * root[1:] + _NEGLIGIBLE / 3)
    reach = 2 * np.arcsin(np.sqrt((_NEGLIGIBLE - 2) / 2) / root[:-1])
    count = np.ceil(reach / step).astype(int)
    theta = (np.arange(count.max())[:, None] + 0.5) * step
    sine = np.sin(theta)
    lag_series = theta**3 * polyval(-(theta**2), [1 / factorial(k) for k in range(3, 21, 2)])
    lag = np.where(theta < 1, lag_series, theta - sine)
    return _Rules(step, count, theta, sine, 2 * np.sin(theta / 2) ** 2, lag)


def _bands(radius: Array) -> Array:
    return (_BANDS_PER_OCTAVE * np.log2(radius / LEAST_RADIUS)).astype(np.int16)


def _chunks(band: Array) -> Iterator[tuple[Array, int]]:
    """Indices of points with similar R, and the number of nodes that they need."""
    order = np.argsort(band, kind="stable")
    for start in range(0, len(order), _CHUNK):
        index = order[start : start + _CHUNK]
        yield index, _rules().size[band[index[0]]]


class _Saddle(NamedTuple):
    radius: Array
    offset: Array  # 1/z₀ − 1, which is positive above the mean
    log_z: Array
    log_height: Array


def _saddle(x: Array, df: Array, nc: Array) -> _Saddle:
    a, y, m = df / 2, x / 2, nc / 2
    radius = np.hypot(a, np.sqrt(x) * np.sqrt(nc))
    yz = a / 2 + radius / 2
    # In this order the first subtraction is exact near the mean.
    v = (y - np.maximum(a, m) - np.minimum(a, m)) / (yz + m)
    log_z = -np.log1p(v)
    far_below = np.flatnonzero(v < -0.5)
    if far_below.size:
        z = 2 * (yz[far_below] / x[far_below])
        overflowed = np.log(yz[far_below]) + np.log(2) - np.log(x[far_below])
        log_z[far_below] = np.where(z < np.inf, np.log(z), overflowed)
    # v − log(1 + v) cancels for small v, where log(1 + v) = 2 atanh w has a quick series.
    w = v / (2 + v)
    series = w * (v - 2 * w * w * polyval(w * w, 1 / np.arange(3, 21, 2)))
    deviance = np.where(np.abs(v) < 0.25, series, v + log_z)
    return _Saddle(radius, v, log_z, -m * v * v - a * deviance)


def logpdf(x: Array, df: Array, nc: Array) -> Array:
    saddle, rules = _saddle(x, df, nc), _rules()
    band = _bands(saddle.radius)
    total = np.empty_like(x)
    for index, count in _chunks(band):
        theta, versine, lag = (
            table[:count].take(band[index], axis=1)
            for table in (rules.theta, rules.versine, rules.lag)
        )
        bell = np.exp(versine * -saddle.radius[index])
        total[index] = np.einsum("kn,kn->n", bell, np.cos(theta - lag * (df[index] / 2)))
    return saddle.log_height + saddle.log_z + np.log(total * rules.step[band] / (2 * np.pi))


def logtail(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    saddle, rules = _saddle(x, df, nc), _rules()
    band = _bands(saddle.radius)
    step = rules.step[band]
    above = saddle.offset > 0
    # With p the smaller of z₀ and 1/z₀, the pole's squared distance is (1 − p)² + 2p(1 − cos θ).
    gap = np.where(above, saddle.offset / (1 + saddle.offset), -saddle.offset)
    p = np.where(above, 1 / (1 + saddle.offset), 1 + saddle.offset)
    even, odd = np.empty((2, len(x)))
    for index, count in _chunks(band):
        sine, versine, lag = (
            table[:count].take(band[index], axis=1)
            for table in (rules.sine, rules.versine, rules.lag)
        )
        # One tangent of half the phase gives its cosine and sine, at half their cost.
        tangent = np.tan(lag * (df[index] / 4))
        square = tangent * tangent
        weight = np.exp(versine * -saddle.radius[index])
        weight /= (1 + square) * (gap[index] ** 2 + versine * (2 * p[index]))
        cosine = (1 - square) * weight
        even[index] = cosine.sum(axis=0)
        odd[index] = np.einsum("kn,kn->n", cosine, versine)
        odd[index] -= 2 * np.einsum("kn,kn,kn->n", tangent, weight, sine)
    total = np.where(above, gap * even - odd, gap * even + p * odd) * (step / np.pi)
    log_scale = saddle.log_height + np.minimum(saddle.log_z, 0)
    # Near the mean the pole is close to the circle, and the rule's error is exactly its residue's.
    near = np.flatnonzero(saddle.log_height > -_NEGLIGIBLE)
    decay = 2 * np.pi * np.abs(saddle.log_z[near]) / step[near]
    total[near] += np.exp(-decay - log_scale[near]) / (1 + np.exp(-decay))
    return complement_where(above != upper, log_scale + np.log(total))
