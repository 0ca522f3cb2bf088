"""Inverse cdfs of the standard variables of the known families, tabulated where that pays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.table import Table

FEWEST = 2**14
"""Fewer values do not repay a table."""
CELLS = 2**9
REACH = 8
"""A continuous table covers the levels whose log odds are within this of zero."""
TOLERANCE = 1e-11


def quantile(kind: str, level: Array, *shape: Array) -> Array:
    """The values at `level` (..., N). Each shape parameter broadcasts against it."""
    from scipy import special, stats

    if kind == "finite":
        points, masses = (np.stack(part, axis=-1) for part in (shape[::2], shape[1::2]))
        reached = level[..., None] > np.cumsum(masses, axis=-1)[..., :-1]
        return points[..., 0] + np.sum(reached * np.diff(points, axis=-1), axis=-1)
    if kind == "norm":
        return special.ndtri(level)
    if kind == "gamma" and np.all(shape[0] == 1):
        return -np.log1p(-level)
    law = None if kind in ("gamma", "beta prime") else getattr(stats, kind)
    if level.ndim != 2 or len(level) < 256 or any(np.ndim(part) > 1 for part in shape):
        return law.ppf(level, *shape) if law else _continuous(kind, shape, level)
    # Columns with the same parameters share a table.
    columns = np.transpose([np.broadcast_to(part, level.shape[1]) for part in shape])
    distinct, group = np.unique(columns, axis=0, return_inverse=True)
    values = np.empty(level.shape)
    for k, numbers in enumerate(distinct):
        own = slice(None) if len(distinct) == 1 else group.ravel() == k
        if law:
            values[:, own] = _by_search(law, numbers, level[:, own])
        else:
            values[:, own] = _by_interpolation(partial(_continuous, kind, numbers), level[:, own])
    return values


def _continuous(kind: str, shape: Any, level: Array) -> Array:
    from scipy import special

    if kind == "gamma":
        return special.gammaincinv(*shape, level)
    return special.betaincinv(*shape, level) / special.betainccinv(*shape[::-1], level)


def _by_search(law: Any, shape: Array, level: Array) -> Array:
    from scipy.special import ndtri

    mean, variance, skew = law.stats(*shape, moments="mvs")
    if variance > 1e5 and abs(skew) < 4 / variance**0.5:
        # SciPy's search takes milliseconds here, and Cornish and Fisher are within one count.
        z = ndtri(level)
        guess = np.floor(mean + variance**0.5 * (z + skew * (z * z - 1) / 6))
        return guess + (law.cdf(guess, *shape) < level)
    low, high = law.ppf([level.min(), level.max()], *shape)
    if not high - low < 10 * level.size:
        return law.ppf(level, *shape)
    return low + np.searchsorted(law.cdf(np.arange(low, high), *shape), level)


def _by_interpolation(exact: Callable[[Array], Array], level: Array) -> Array:
    """From a table of the value's logarithm over the level's log odds."""
    from scipy.special import expit, logit

    if level.size < FEWEST:
        return exact(level)
    with np.errstate(all="ignore"):
        table = Table(lambda t: np.log(exact(expit(t))), -REACH, REACH, CELLS, TOLERANCE, nodes=5)
        odds = logit(level)
        outside = ~(np.abs(odds) < REACH)
        values = np.exp(table(np.where(outside, 0, odds)))
    values[outside] = exact(level[outside])
    return values
