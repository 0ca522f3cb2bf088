"""Starting values for parameters that no scan places: plain numbers, and the data's own scales."""

import numpy as np

from postselect.numeric.arrays import Array

PLAIN = (0, 1, 0.5, 0.1, -1, 5)
HITS = 4
"""How many climbs from scattered starts must reach the highest of several maxima."""


def data_pool(x: Array) -> Array:
    """(b, g) numbers, among them the location and the scale of each row of x."""
    x = np.abs(x) if np.iscomplexobj(x) else x
    mean, sd = x.mean(axis=1), x.std(axis=1)
    quantiles = np.quantile(x, [0.5, 0.25, 0.75, 0.05, 0.95], axis=1)
    plain = [np.full(len(x), number) for number in PLAIN]
    moments = [mean, sd, sd**2, 1 / mean, sd**-2, np.log(np.abs(mean))]
    return np.stack([*plain, *moments, *quantiles], axis=1)


def noise_pool(sd: Array) -> Array:
    """(b, g) numbers, among them each way to write a noise level `sd`."""
    plain = [np.full(len(sd), number) for number in (*PLAIN, 1e-2, 1e-4, 1e2, 1e4)]
    return np.stack([*plain, sd, sd**2, 2 * sd**2, sd / 4, 1 / sd, sd**-2, np.log(sd)], axis=1)


def patterns(size: int, d: int) -> Array:
    """(g, d) ways to give each of d parameters one of `size` numbers."""
    unit = np.eye(d, dtype=int)[:64]
    mixed = np.random.default_rng(0).integers(size, size=(48, d))
    return np.unique(
        np.vstack([np.tile(np.arange(size)[:, None], d), unit, 1 - unit, mixed]), axis=0
    )


def within(guesses: Array, limits: Array) -> Array:
    """`guesses` (..., g, d), with other values for those that are not inside the limits."""
    low, high = limits.T
    size = np.abs(guesses) + (guesses == 0)
    inside = np.where(np.isfinite(high), high - size, low + size)
    luck = np.random.default_rng(0).random(guesses.shape[-2:])
    inside = np.where(np.isfinite(high - low), low + (high - low) * luck, inside)
    return np.where((guesses > low) & (guesses < high), guesses, inside)


def scattered(centres: Array, limits: Array, rng: np.random.Generator) -> Array:
    """Points (..., g, d) within the limits, about as far from `centres` as those are from zero."""
    noise, (low, high) = rng.normal(size=(2, *centres.shape[-2:])), limits.T
    size = np.median(np.abs(centres) + 0.1, axis=-1, keepdims=True)
    points = centres * (1 + noise[0]) + noise[1] * size
    return within(np.where(np.isfinite(high - low), np.nan, points), limits)


def clipped(theta: Array, limits: Array) -> Array:
    """θ, moved just inside the limits."""
    low, high = limits.T
    margin = 1e-4 * np.fmin(high - low, np.abs(np.where(np.isfinite(low), low, high)) + 1e-4)
    return np.where(theta <= low, low + margin, np.where(theta >= high, high - margin, theta))
