"""The global maximum of a log-likelihood, or of its expectation: where to start, and which wins."""

from collections.abc import Callable
from math import prod

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.scans import (
    CHUNK,
    LARGEST_SCAN,
    grid_axes,
    local_maxima,
    lone_frequency,
    profile,
    thinned,
)
from postselect.numeric.newton import Objective, maximise

Value = Callable[[Array, Array], Array]
"""From parameters (b, d), and the rows that they belong to, to the objective alone."""


def global_maximum(
    numeric: Compiled,
    value: Value,
    jet: Objective,
    x: Array,
    start: Array | None = None,
    cost: int = 1,
    trust_start: bool = True,
) -> tuple[Array, Array]:
    """The best θ for each row of the (typical) data x, and whether it is a strict maximum.

    Parameters inside a sinusoid are scanned over a whole period. Of equal maxima, such as aliases,
    the one nearest `start` wins, or else the one with positive and small entries. One evaluation
    takes `cost` times the work of one log-density. Where a scan is too large, only a trusted
    start gives an answer.
    """
    hint = numeric.spread(dict(numeric.model.start), np.nan).astype(float)
    hint = np.broadcast_to(
        hint if start is None else np.where(np.isnan(start), hint, start), (len(x), len(hint))
    )
    keep = 16 if len(x) <= 16 else 4
    with np.errstate(all="ignore"):
        axes, periods = grid_axes(numeric, trust_start and not np.isnan(hint).all(), cost)
        points = max(prod(map(len, axes.values())), 100)
        step = max(1, CHUNK // max(points * len(periods), 100 * x.shape[1]))
        # A batch shares one scan, so it pays for a larger one.
        is_large = points * numeric.size > LARGEST_SCAN / (1 if len(x) > 16 else 10)
        tone = lone_frequency(numeric, axes) if is_large else None
        step = step if tone is None else 1
        found = []
        for first in range(0, len(x), step):
            rows = np.arange(first, min(first + step, len(x)))
            starts = _guesses(numeric, x[rows], hint[rows])
            heights = _heights(value, starts, rows, x.shape[1] * cost)
            starts = _best(
                starts, heights, 1 if numeric.model.has_fixed_hessian else keep, hint[rows]
            )
            if axes:
                own = (
                    axes if tone is None else thinned(numeric, x[first], starts[0, 0], axes, *tone)
                )
                grid, heights = profile(numeric, jet, x, rows, starts[:, 0], own, cost)
                heights = local_maxima(heights, own, tone and tone[0])
                peaks = _best(grid, heights, keep if tone is None else 4, hint[rows])
                starts = peaks if periods.any() else np.concatenate([peaks, starts], axis=1)
            if not np.isnan(hint).all():
                given = np.where(np.isnan(hint[rows]), starts[:, 0], hint[rows])
                starts = np.concatenate([given[:, None], starts], axis=1)
            found.append(_climb(numeric, value, jet, starts, rows, periods, hint[rows]))
    return np.concatenate([part[0] for part in found]), np.concatenate([part[1] for part in found])


def _climb(
    numeric: Compiled,
    value: Value,
    jet: Objective,
    starts: Array,
    rows: Array,
    periods: Array,
    hint: Array,
) -> tuple[Array, Array]:
    owner = np.repeat(rows, starts.shape[1])

    def is_clear(theta: Array) -> Array:
        """A climb that presses against a bound would otherwise creep along it."""
        gaps = np.abs(theta[..., None] - numeric.limits)
        return ~np.any(gaps < 1e-6 * np.abs(numeric.limits), axis=(1, 2))

    tops, converged = maximise(
        lambda theta, k: jet(theta, owner[k]), starts.reshape(len(owner), -1), within=is_clear
    )
    heights = np.nan_to_num(value(tops, owner), nan=-np.inf, neginf=-np.inf).reshape(len(rows), -1)
    tops, converged = tops.reshape(starts.shape), converged.reshape(heights.shape)
    for centre in (periods / 2, np.nan_to_num(hint)[:, None]):
        moved = np.where(periods > 0, tops - periods * np.round((tops - centre) / periods), tops)
        tops = np.where(
            (moved >= numeric.limits[:, 0]) & (moved <= numeric.limits[:, 1]), moved, tops
        )
    best = heights.max(axis=1, keepdims=True)
    winners = converged & (heights >= best - 1e-11 * (1 + np.abs(best)))
    choice = np.where(winners, _oddness(tops, hint), np.inf).argmin(axis=1)
    choice = np.where(winners.any(axis=1), choice, heights.argmax(axis=1))
    return tops[np.arange(len(rows)), choice], winners.any(axis=1)


def _oddness(points: Array, hint: Array) -> Array:
    """In [0, 1]: how far from the hint, or else how negative (early entries first) and large."""
    weights = 0.5 ** np.arange(1, points.shape[-1] + 1)
    distance = np.abs(points - np.nan_to_num(hint)[:, None])
    unguided = (points < 0) + 1e-3 * distance / (1 + distance)
    return np.where(np.isnan(hint)[:, None], 0.1 * unguided, distance / (1 + distance)) @ weights


def _best(points: Array, heights: Array, count: int, hint: Array) -> Array:
    """The highest `count` points of each row, with one of each set of equally high ones."""
    heights = np.where(np.isfinite(heights), heights, -np.inf)
    some = min(8 * count, heights.shape[1])
    order = np.argpartition(-heights, some - 1, axis=1)[:, :some]
    points, heights = (
        np.take_along_axis(points, order[..., None], 1),
        np.take_along_axis(heights, order, 1),
    )
    order = np.argsort(-heights + 1e-10 * np.abs(heights) * _oddness(points, hint), axis=1)
    heights = np.take_along_axis(heights, order, 1)
    repeats = np.abs(np.diff(heights, axis=1, prepend=np.inf)) < 1e-10 * np.abs(heights)
    fresh = np.argsort(repeats, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(points, np.take_along_axis(order, fresh, 1)[..., None], 1)


def _heights(value: Value, points: Array, rows: Array, work: int) -> Array:
    flat, owner = points.reshape(-1, points.shape[-1]), np.repeat(rows, points.shape[1])
    step = max(1, CHUNK // work)
    parts = [value(flat[k : k + step], owner[k : k + step]) for k in range(0, len(flat), step)]
    return np.concatenate(parts).reshape(points.shape[:2])


def _guesses(numeric: Compiled, x: Array, hint: Array) -> Array:
    """(b, g, d): mixtures of plain numbers and of the data's own location and scale."""
    x = np.abs(x) if np.iscomplexobj(x) else x
    d, mean, sd = numeric.dimension, x.mean(axis=1), x.std(axis=1)
    plain = [np.full(len(x), number) for number in (0, 1, 0.5, 0.1, -1, 5)]
    quantiles = np.quantile(x, [0.5, 0.25, 0.75, 0.05, 0.95], axis=1)
    pool = np.stack(
        [*plain, mean, sd, sd**2, 1 / mean, sd**-2, np.log(np.abs(mean)), *quantiles], 1
    )
    rng, size = np.random.default_rng(0), pool.shape[1]
    patterns = [
        np.tile(np.arange(size)[:, None], d),
        np.eye(d, dtype=int)[:64],
        1 - np.eye(d, dtype=int)[:64],
    ]
    choices = np.unique(np.concatenate([*patterns, rng.integers(size, size=(48, d))]), axis=0)
    guesses, (low, high) = pool[:, choices], numeric.limits.T
    inside = np.where(
        np.isfinite(high),
        high - np.abs(guesses) - (guesses == 0),
        low + np.abs(guesses) + (guesses == 0),
    )
    inside = np.where(
        np.isfinite(high - low), low + (high - low) * rng.random(choices.shape), inside
    )
    guesses = np.where((guesses > low) & (guesses < high), guesses, inside)
    hinted = np.where(np.isnan(hint)[:, None], guesses, hint[:, None])
    return guesses if np.isnan(hint).all() else np.concatenate([hinted, guesses], axis=1)
