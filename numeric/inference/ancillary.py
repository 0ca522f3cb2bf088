"""Condition only on what the model leaves unknown.

Where the true mean lies in a subspace, the residual has a known law, and need not be held fixed.
It runs over a lattice of its quantiles that passes through the observed residual. Given that
lattice, each of its points is equally likely, so the law of the target is a sum of truncated
normals, and intervals cover exactly however few the points are.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.inference import line_search
from postselect.numeric.inference.targets import blocks
from postselect.numeric.routes import Route

ROUTE = Route(
    "truncated normals, over a lattice of residuals, on regions found by line search",
    1e-10,
    caveat="coverage is exact given the lattice, but a piece narrower than 0.04 sd can be missed",
)
STEP = 0.04
"""Of the search along each line but the observed one, in standard deviations."""
MAX_NUMBERS = 2**22
FEWEST, MOST = 16, 2048
FARTHEST = 6.0
"""A residual further out than this contradicts the model, and stays as it is."""


def pieces(
    keeps: Callable[[Array], Array],
    x: Array,
    step: Array,
    free: Array,
    residual: Array,
    null: float,
    observed: Array,
) -> Array | None:
    """The (m, 2) intervals of s, over the rest of the lattice, on which the selection is kept.

    Row j of `free` moves the data by one standard deviation of `residual[j]`. The answer is None if
    the rule does not read the residual, so that every line has the `observed` intervals.
    """
    grid = line_search.grid(STEP, null, 100 + 2 * abs(null))
    count = 2 ** int(np.log2(np.clip(MAX_NUMBERS / grid.size / x.size, FEWEST, MOST)))
    # Odd multipliers visit every quantile of each coordinate once.
    multipliers = np.random.default_rng(0).integers(count // 2, size=len(residual)) * 2 + 1
    multipliers[:2] = [1, int(0.382 * count) | 1][: len(residual)]
    levels = (ndtr(residual) + np.outer(np.arange(1, count), multipliers) / count) % 1
    shifts = np.where(np.abs(residual) < FARTHEST, ndtri(levels.clip(1e-12)) - residual, 0)
    origins = x + shifts @ free

    def along(lines: Array, offsets: Array) -> Array:
        parts = blocks(np.arange(len(lines)), len(x))
        points = (origins[lines[own]] + offsets[own, None] * step for own in parts)
        return np.concatenate([np.empty(0, dtype=bool), *map(keeps, points)])

    # Each line is first tried just inside and outside the observed edges.
    edges = observed[np.isfinite(observed) & (observed[:, :1] < observed[:, 1:])]
    probes = np.r_[edges - 1e-6, edges + 1e-6, np.arange(-12.1, 13, 2)]
    lines, offsets = np.arange(len(origins)).repeat(len(probes)), np.tile(probes, len(origins))
    with np.errstate(all="ignore"):
        if np.all(
            along(lines, offsets).reshape(len(origins), -1) == keeps(x + probes[:, None] * step)
        ):
            return None
        return line_search.crossings(along, grid, len(origins))
