"""Where a line keeps the selection, for a rule that can only be asked about points."""

import math
from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.routes import Route
from postselect.symbolic.errors import ConvergenceError, InputError

STEP = 0.005
FINEST = 2e-5
NEAR = 12.0
"""Within NEAR deviations of the estimate and of zero, the grid is even."""
FARTHEST = 1e18
MAX_EDGES = 2000
SPLIT = 16

ROUTE = Route(
    "truncated normal, on a region found by line search",
    1e-10,
    caveat=f"a piece of the region, or a gap, can be missed if narrower than {STEP} sd and than a "
    f"quarter of those found, or beyond {NEAR:g} sd than {STEP:.1%} of its distance",
)


def search(keeps: Callable[[Array], Array], null: float) -> Array:
    """The (m, 2) intervals of offsets, in standard deviations, at which `keeps` is true.

    The p-value rests on the region around `null`. A limit lies about 1/margin away, so a narrow
    margin sends the search far out. Past its reach, the region is taken to go on as it is. A narrow
    piece shows that others may be as narrow, and makes the search finer.
    """
    step, reach = STEP, 100 + 2 * abs(null)
    close = np.geomspace(1e-15, STEP, 64)
    if not keeps(np.zeros(1))[0]:
        raise InputError("rule selects differently for the same data; it must not be random")
    while True:
        points = np.unique(np.concatenate([grid(step, null, reach), close, -close]))
        intervals = crossings(lambda lines, offsets: keeps(offsets), points, 1)
        margin = np.abs(intervals).min(initial=np.inf)
        farther = min(200 / max(margin, 1 / FARTHEST), FARTHEST)
        widths = np.diff(intervals.ravel())
        # What is as narrow as rounding is a tie, and no feature of the region.
        finer = widths[widths > 1e-9].min(initial=np.inf) / 4
        own = np.ptp(intervals[np.searchsorted(intervals[:, 1], 0)])
        if 1e-9 < own < 2 * FINEST:
            raise ConvergenceError(
                f"the piece of the region that holds x is only {own:.1e} sd wide, and a search "
                "could miss others like it; give the rule a `line`"
            )
        if farther <= 1.01 * reach and max(finer, FINEST) >= step / 1.01:
            return intervals
        step, reach = min(step, max(finer, FINEST)), max(reach, farther)


def grid(step: float, null: float, reach: float) -> Array:
    even, ratio = step * np.arange(-round(NEAR / step), round(NEAR / step) + 1), max(step, STEP)
    outward = np.geomspace(NEAR, reach, 2 + int(math.log(reach / NEAR) / math.log1p(ratio)))
    return np.unique(
        np.concatenate([even, (null + even)[abs(null + even) > NEAR], outward, -outward])
    )


def crossings(keeps: Callable[[Array, Array], Array], grid: Array, count: int) -> Array:
    """The (m, 2) intervals of `count` lines, line after line. `keeps` takes lines and offsets."""
    inside = keeps(np.arange(count).repeat(len(grid)), np.tile(grid, count)).reshape(count, -1)
    lines, changes = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    if len(changes) > MAX_EDGES * count:
        raise ConvergenceError(
            f"the selection changes over {MAX_EDGES} times along one line, which is too fine for "
            "the search, or x lies on an edge that runs along the line; give the rule a `line`"
        )
    edges = np.where(changes, np.inf, -np.inf)
    is_finite = (changes > 0) & (changes < len(grid))
    lines, changes = lines[is_finite], changes[is_finite]
    # Each edge lies between a point that keeps the selection and one that loses it.
    rising, rows, split = (
        inside[lines, changes],
        np.arange(len(changes)),
        SPLIT if count < 16 else 2,
    )
    kept, lost = grid[changes - ~rising], grid[changes - rising]
    while (np.abs(lost - kept) > 4e-16 * np.maximum(np.abs(kept), 1e-3)).any():
        points = np.linspace(kept, lost, split + 1, axis=1)
        stays = keeps(lines.repeat(split - 1), points[:, 1:-1].ravel()).reshape(len(rows), -1)
        last = np.logical_and.accumulate(stays, axis=1).sum(axis=1)
        kept, lost = points[rows, last], points[rows, last + 1]
    edges[is_finite] = kept
    return edges.reshape(-1, 2)
