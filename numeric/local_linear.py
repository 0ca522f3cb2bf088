"""Local linear fits at a ladder of bandwidths, and Lepski's choice among them at each point.

The kernel is Epanechnikov's, so a fit's weights are a cubic in the distance. Every estimate,
variance and covariance then follows from a few running sums, whatever the window holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array

RATIO = 1.3
MAX_BANDWIDTHS = 48
REACH = 1.0
"""How far past its ends, in spans, a series may be extrapolated."""
CONSTANTS = np.geomspace(0.25, 16, 49)
FLAT = 1e-4
"""A window whose times have less variance than this, in bandwidths², gets no slope."""
LOPSIDED = 0.6
"""A window whose times centre farther from the point than this, in bandwidths, is unused."""
NOISIEST = 2.5
"""A fit with more variance than this many times an observation's extrapolates, and is unused."""


@dataclass(frozen=True)
class Series:
    """Sorted times, centred values, and weights that are the inverse variances."""

    t: Array
    y: Array
    weight: Array


class Fits(NamedTuple):
    """(bandwidths, points) arrays, from wide to narrow."""

    estimate: Array
    variance: Array
    """Infinite where a window holds too little for a fit."""
    worst: Array
    """The largest distance to a finer estimate, in standard deviations of the difference."""


def bandwidths(t: Array) -> Array:
    """From one that reaches everywhere down to the spacing of the times where they are dense."""
    times = np.unique(t)
    # The finest windows hold a few points. Where times are tied, one time's points are enough.
    span, step = times[-1] - times[0], min(-(-4 * len(times) // len(t)), len(times) - 1)
    finest = np.quantile(times[step:] - times[:-step], 0.05, method="lower") / step
    count = min(int(np.ceil(np.log(span / finest) / np.log(RATIO))) + 1, MAX_BANDWIDTHS - 1)
    return np.r_[(1.5 + REACH) * span, np.geomspace(span, finest, count)]


def noise_sd(t: Array, y: Array) -> float:
    """From the scatter at tied times, and of each time's mean about its neighbours' chord."""
    times, group, count = np.unique(t, return_inverse=True, return_counts=True)
    mean = np.bincount(group, y) / count
    a = np.diff(times)[1:] / (times[2:] - times[:-2])
    off = a * mean[:-2] + (1 - a) * mean[2:] - mean[1:-1]
    variance = a**2 / count[:-2] + (1 - a) ** 2 / count[2:] + 1 / count[1:-1]
    scatter, tied = np.sum((y - mean[group]) ** 2), len(y) - len(times)
    if tied >= max(10, len(times)):  # The scatter alone then serves, and it holds no curvature.
        return float(np.sqrt(scatter / tied))
    return float(np.sqrt((scatter + np.sum(off**2 / variance)) / (len(y) - 2)))


def smooth(series: Series, h: Array, x: Array, constant: float) -> tuple[Array, Array]:
    """The estimates at the sorted points `x`, and the index of each one's bandwidth."""
    estimate, index = np.empty(len(x)), np.empty(len(x), int)
    for part in _parts(len(x)):
        found = fits(series, h, x[part])
        passed = (found.worst <= constant).argmax(axis=0)
        index[part] = _stepped_back(found, passed, steps_back(constant))
        estimate[part] = np.take_along_axis(found.estimate, index[None, part], 0)[0]
    return estimate, index


def calibrate(series: Series, h: Array) -> float:
    """The constant with which the whole rule best predicts each point from the others."""
    loss = np.zeros(len(CONSTANTS))
    for part in _parts(len(series.t)):
        found = fits(series, h, series.t[part], left_out=part)
        errors = series.weight[part] * (found.estimate - series.y[part]) ** 2
        # Candidate j passes first from its own worst up to the least of the wider ones'.
        first = np.searchsorted(CONSTANTS, np.minimum.accumulate(found.worst))[:-1].ravel()
        finer = np.isfinite(found.variance[1:])
        for steps in range(steps_back(CONSTANTS[-1]) + 1):
            # Below its `first`, a constant passes over candidate j, and pays the change to j + 1.
            paid = np.bincount(first, np.diff(errors, axis=0).ravel(), len(CONSTANTS) + 1)
            total = errors[0].sum() + paid[::-1].cumsum()[::-1][1:]
            loss += total * (steps_back(CONSTANTS) == steps)
            errors[:-1] = np.where(finer, errors[1:], errors[:-1])
    # The loss is a step function, whose single dips are luck.
    smoothed = np.convolve(np.pad(loss, 2, "edge"), [1, 2, 3, 2, 1], "valid")
    return float(CONSTANTS[::-1][smoothed[::-1].argmin()])


def steps_back(constant: float | Array) -> Array:
    """How much finer the estimate's bandwidth is than the widest that passes.

    That one's bias is about `constant` standard deviations, and their ratio goes as h^2.5.
    """
    return np.rint(np.log(constant) / (2.5 * np.log(RATIO))).clip(0).astype(int)


def _stepped_back(found: Fits, index: Array, steps: Array) -> Array:
    usable = np.pad(np.isfinite(found.variance), [(0, 1), (0, 0)])
    for _ in range(steps):
        index = index + usable[index + 1, np.arange(len(index))]
    return index


def _parts(size: int) -> Iterator[slice]:
    step = max(2**15, size // 8 + 1)
    return (slice(start, start + step) for start in range(0, size, step))


def fits(series: Series, h: Array, x: Array, left_out: slice | None = None) -> Fits:
    """Every bandwidth's fit at sorted `x`. If x is t[left_out], each fit omits its own point."""
    estimate, variance, worst = np.zeros((3, len(h), len(x)))
    cubic, moments = np.zeros((2, len(h), 4, len(x)))
    # Only a point that is far from all others may be fitted by its own value.
    far = 5 * np.median(np.diff(np.unique(series.t)))
    for j, width in enumerate(h):
        s, sy, count = _window_sums(series, width, x)
        if left_out is not None:
            s[0] -= series.weight[left_out]
            sy[0] -= series.weight[left_out] * series.y[left_out]
            count -= 1
        # With d the distance in bandwidths, k[p] = Σ weight·(1 − d²)·dᵖ.
        k, ky = s[:5] - s[2:], sy[:2] - sy[2:]
        filled = (count >= (1 if width > far else 2)) & (k[0] > 1e-3 * s[0])
        total = np.where(filled, k[0], 1)
        centre = k[1] / total
        spread = k[2] / total - centre**2
        sloped = spread > FLAT
        usable = filled & (np.abs(centre) < np.where(sloped, LOPSIDED, 0.01)) | (j == 0)
        # The fit is Σ weight·(1 − d²)·(a + b·d)·y.
        b = np.where(usable & sloped, -centre / (total * np.maximum(spread, FLAT)), 0)
        a = np.where(usable, 1 / total - b * centre, 0)
        estimate[j] = a * ky[0] + b * ky[1]
        cubic[j], moments[j] = (a, b, -a, -b), a * k[:4] + b * k[1:]
        own = np.einsum("pn,pn->n", cubic[j], moments[j])
        usable &= (own * s[0] <= NOISIEST * count) | (j == 0)
        variance[j] = np.where(usable, own, np.inf)
        # In units of the widest bandwidth, the cubics and moments of all bandwidths combine.
        scale = (width / h[0]) ** np.arange(4)[:, None]
        cubic[j] /= scale
        moments[j] *= scale
    for start in range(0, len(x), 1024):  # Few enough points to stay in the cache.
        part = np.s_[..., start : start + 1024]
        worst[part] = _worst(estimate[part], variance[part], cubic[part], moments[part])
    return Fits(estimate, variance, worst)


def _worst(estimate: Array, variance: Array, cubic: Array, moments: Array) -> Array:
    worst, floor = np.zeros(estimate.shape), 1e-6 * variance
    for j in range(len(estimate) - 1):
        # A finer window lies inside this one, where this one's weights are still its cubic.
        of_difference = np.einsum("pn,kpn->kn", -2 * cubic[j], moments[j + 1 :])
        of_difference += variance[j + 1 :]
        of_difference += variance[j]
        np.maximum(of_difference, floor[j + 1 :], out=of_difference)
        worst[j] = (np.square(estimate[j + 1 :] - estimate[j]) / of_difference).max(axis=0)
    return np.where(np.isfinite(variance), np.sqrt(worst), np.inf)


def _window_sums(series: Series, h: float, x: Array) -> tuple[Array, Array, Array]:
    """Σ weight·dᵖ to p = 6, Σ weight·y·dᵖ to p = 3, and the count, over |d| = |t − x|/h < 1.

    Powers of t itself would cancel. So the axis is cut into blocks of width 2h. A window holds one
    edge between blocks, and its sums are taken about that edge and then moved to x.
    """
    start, end = np.searchsorted(series.t, [x[0] - 1.5 * h, x[-1] + 1.5 * h])
    t, y, weight = series.t[start:end], series.y[start:end], series.weight[start:end]
    u, v = (t - x[0]) / h, (x - x[0]) / h
    block, edge = 2 * np.floor(u / 2), 2 * np.floor((v + 1) / 2)
    # A time at the very rim has no weight, and rounding must not count it.
    low, high = np.searchsorted(u, v - 1 + 1e-9), np.searchsorted(u, v + 1 - 1e-9)
    middle = np.searchsorted(u, edge).clip(low, high)
    sums, running = np.zeros((11, len(x))), np.zeros(len(u) + 1)
    for offset, first, last in ((u - block - 2, low, middle), (u - block, middle, high)):
        for term, rows in ((weight.copy(), sums[:7]), (weight * y, sums[7:])):
            for row in rows:
                np.cumsum(term, out=running[1:])
                row += running[last] - running[first]
                term *= offset
    shift = edge - v
    for rows in (sums[:7], sums[7:]):
        for p in range(1, len(rows)):  # Pascal's triangle, for the powers of offset + shift.
            rows[p:] += shift * rows[p - 1 : -1]
    return sums[:7], sums[7:], high - low
