"""Inference on a normal mean from one draw that is known to lie in a union of intervals.

Everything is an offset from the observed value, in standard deviations: the region, and the unknown
mean m. The density at offset s is then proportional to exp(s·(m − s/2)). No term of size m² is ever
formed, which is what keeps the digits when a limit lies millions of deviations away.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Pieces
from postselect.symbolic.errors import ConvergenceError

FARTHEST = 1e140  # Offsets past this count as infinite; their squares stay finite.
NARROW = 2e-3  # Below this, a series is more accurate than a difference of two tails.
TOLERANCE = 1e-12
MAX_STEPS = 200
BLOCK = 2**13  # Intervals handled at once, so that a block stays in cache.


def limits_and_p_value(region: Pieces, null: Array, level: float) -> tuple[Array, Array]:
    """Each row's (lower limit, median-unbiased estimate, upper limit), and log p for m = `null`.

    A row whose draw lies exactly on an end of its region says nothing about m. It gets the whole
    line, a NaN median and p = 1.
    """
    below, above = _side(-region.upper[:, ::-1], -region.lower[:, ::-1]), _side(*region)
    inside = (below[1] > below[0]).any(axis=0) & (above[1] > above[0]).any(axis=0)
    limits = np.tile([-np.inf, np.nan, np.inf], (len(null), 1))
    log_p = np.zeros(len(null))
    tail = (1 - level) / 2
    sides = np.array([-1.0, 0.0, 1.0])
    step = max(1, BLOCK // (3 * (len(below[0]) + len(above[0]))))
    rows = np.flatnonzero(inside)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            odds = _LogOdds(
                np.concatenate([below[..., block], above[..., block]], 1), len(below[0])
            )
            at_null = odds(null[block].clip(-FARTHEST, FARTHEST), slice(None))
            log_p[block] = math.log(2) - np.logaddexp(0, np.abs(at_null))
            wanted = sides * (math.log1p(-tail) - math.log(tail))
            guess = odds.guess(wanted, sides * -ndtri(tail))
            which = np.arange(len(block)).repeat(3)
            roots = solve_odds(odds, which, np.tile(wanted, len(block)), guess.ravel())
            limits[block] = roots.reshape(-1, 3)
    return limits, log_p


def log_odds(region: Pieces, m: Array) -> Array:
    """log P(S > 0) − log P(S < 0) within each row's region."""
    below, above = _side(-region.upper[:, ::-1], -region.lower[:, ::-1]), _side(*region)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return _LogOdds(np.concatenate([below, above], 1), len(below[0]))(m, slice(None))


def _side(lower: Array, upper: Array) -> Array:
    """The parts at positive offsets, as (2, pieces, rows): the nearest first, then empty ones."""
    ends = np.stack([lower.T, upper.T]).clip(0, FARTHEST)
    empty = ends[1] <= ends[0]
    order = np.argsort(empty, axis=0, kind="stable")[: (~empty).sum(axis=0).max(initial=1)]
    return np.take_along_axis(np.where(empty, 0, ends), order[None], axis=1)


class _LogOdds:
    """log P(S > 0) − log P(S < 0) within the region, which increases with m.

    The first `split` pieces lie below the draw, and are stored mirrored.
    """

    def __init__(self, ends: Array, split: int) -> None:
        self.ends, self.split = ends, split
        self.mirror = np.where(np.arange(ends.shape[1]) < split, -1.0, 1.0)[:, None]

    def __call__(self, m: Array, rows: Array | slice) -> Array:
        mass = _log_mass(self.ends[..., rows], self.mirror * m)
        total = np.logaddexp.reduce
        return total(mass[self.split :]) - total(mass[: self.split])

    def guess(self, odds: Array, z: Array) -> Array:
        """The untruncated answer, moved as an exponential tail moves it near an outer edge."""
        reach = self.ends[1, :, :, None]
        down, up = reach[: self.split].max(axis=0), reach[self.split :].max(axis=0)
        pull_down = np.logaddexp(0, -odds) * np.exp(-(down**2) / 2) / down
        pull_up = np.logaddexp(0, odds) * np.exp(-(up**2) / 2) / up
        return (z - pull_down + pull_up).clip(-FARTHEST, FARTHEST)


def _log_mass(ends: Array, m: Array) -> Array:
    """log ∫ exp(s·(m − s/2)) ds from ends[0] to ends[1], less log √(π/2)."""
    a, b = ends
    peak = np.minimum(np.maximum(m, a), b)
    z, step = ends - m, ends - peak
    # Each end's tail away from m, relative to the density at the peak.
    tails = np.exp(-step * (z - step / 2)) * erfcx(np.abs(z) * math.sqrt(0.5))
    tails = np.copysign(tails, z)
    mass = tails[0] - tails[1] + 2.0 * (np.signbit(z[0]) != np.signbit(z[1]))
    width = b - a
    narrow = width * (1 + np.abs(z[0])) < NARROW
    if narrow.any():
        middle = a + width / 2
        series = width * (1 + (((middle - m) * width) ** 2 - width**2) / 24)
        mass = np.where(narrow, series * math.sqrt(2 / math.pi), mass)
        peak = np.where(narrow, middle, peak)
    return peak * (m - peak / 2) + np.log(mass)


def solve_odds(
    odds: Callable[[Array, Array], Array], rows: Array, wanted: Array, guess: Array
) -> Array:
    """m with odds(m) = wanted, by secants that fall back on bisection.

    On the asinh scale of both, the curve is close to straight lines over any range of sizes.
    """
    root, place = np.empty(len(rows)), np.arange(len(rows))
    y, wanted = np.arcsinh(guess), np.arcsinh(wanted)
    high = np.full(len(y), math.asinh(FARTHEST))
    low, slope, last_y, last_miss = -high, 1.5, y, y
    for count in range(MAX_STEPS):
        miss = np.arcsinh(odds(np.sinh(y), rows)) - wanted
        low, high = np.where(miss < 0, y, low), np.where(miss > 0, y, high)
        step = -miss * ((y - last_y) / (miss - last_miss) if count else 1 / slope)
        size = np.abs(miss)
        settled = (np.abs(step) < 1e-11) & (size < 1e-9)
        done = settled | (size < TOLERANCE) | (high - low < 4e-16 * (1 + np.abs(y)))
        # A flat stretch must not throw the search far, nor a slow one hold it up.
        reach = 2 + np.abs(y)
        following = y + np.minimum(np.maximum(step, -reach), reach)
        trusted = (low < following) & (following < high) & (count < 12 or count % 2 == 1)
        middle = np.minimum(np.maximum((low + high) / 2, y - reach), y + reach)
        last_y, last_miss, y = y, miss, np.where(trusted, following, middle)
        if done.any():
            root[place[done]] = np.where(settled & trusted, y, last_y)[done]
            if done.all():
                return np.where(
                    np.abs(root) < math.asinh(FARTHEST / 2), np.sinh(root), root * np.inf
                )
            place, rows, wanted, y, low, high, last_y, last_miss = (
                values[~done] for values in (place, rows, wanted, y, low, high, last_y, last_miss)
            )
    raise ConvergenceError("a limit of the interval was not found")
