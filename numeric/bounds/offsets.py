"""The offset along one parameter that gives the largest bound (Δg)²/(E[L²] − 1).

An alias of θ gives the same distribution, and would make that infinite. So the search stops half
way to the nearest alias on each side: at half a period, or at the mirror of a sign flip.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import DerivationError

Curve = Callable[[Array], Array]

FARTHEST = 2.0**24
"""How far an open side is searched, in standard errors."""


class Scan(NamedTuple):
    """Distances that resolve log E[L²], its values, and whether the side goes on beyond them."""

    grid: Array
    logs: Array
    is_open: bool


@dataclass(frozen=True)
class Side:
    """One direction along one parameter. Its curves take distances from θ."""

    name: str
    log_moment: Curve
    """log E[L²]"""
    room: float
    """The distance to the end of the parameter space."""
    information: float
    """Fisher's, along this parameter; 0 if there is none."""
    size: float
    """|θ| or 1, for the scale of a model with no information."""
    oscillates: bool
    """Whether the parameter is inside a sinusoid."""
    most_steps: int

    def best(self, change: Curve, floor: float) -> tuple[float, float]:
        """The best distance for a function that moves by `change`, and the log of its bound.

        Peaks well below `floor` are not looked at closely.
        """

        def height(distances: Array, logs: Array) -> Array:
            value = 2 * np.log(np.abs(change(distances))) - logs - np.log(-np.expm1(-logs))
            return np.where(np.isnan(value), -np.inf, value)

        grid, logs, is_open = self._scan
        heights = height(grid, logs)
        if is_open and heights[-1] > max(floor, heights[:-4].max() + 0.01):
            raise DerivationError(
                f"the bound grows without limit as the test point moves away in {self.name}, so "
                "no estimate is unbiased everywhere; give the Model bounds=, or give test_points="
            )
        padded = np.pad(heights, 1, constant_values=-np.inf)
        is_peak = (heights >= padded[:-2]) & (heights > padded[2:])
        is_peak[0] &= self.information == 0  # That end is no more than the CRB.
        # A high, narrow sidelobe may fall between two steps.
        peaks = np.flatnonzero(is_peak & (heights > max(floor, heights.max()) - 5 - logs / 4))
        peaks = peaks[np.argsort(-heights[peaks])[: 64 if self.oscillates else 6]]
        if not len(peaks):
            return 0.0, -np.inf
        low, high = grid[np.maximum(peaks - 1, 0)], grid[np.minimum(peaks + 1, len(grid) - 1)]
        places, tops = _zoomed(lambda h: height(h, self.log_moment(h)), low, high, is_race=True)
        return float(places[tops.argmax()]), float(tops.max())

    @cached_property
    def _scan(self) -> Scan:
        unit = self.information**-0.5 if self.information > 0 else self.size
        lobe = self._lobe(unit)
        first = min(unit, lobe, self.room) / (2**7 if self.information > 0 else 2**30)
        if self.oscillates and np.isfinite(lobe):
            return self._walk(np.geomspace(first, min(lobe, self.room), 40)[:-1], lobe / 2)
        last = self.room if np.isfinite(self.room) else FARTHEST * unit
        grid = np.geomspace(first, last, int(4 * np.log2(last / first)) + 2)
        if last == self.room:
            # Where the likelihood levels off, as for a pulse's delay, echoes may lie anywhere.
            middle, end = self.log_moment(last * np.array([0.5, 0.99]))
            count = np.clip(2 * last / lobe, 16, self.most_steps) if end < 2 * middle else 16
            even = np.linspace(0, last, int(count) + 1)[1:]
            grid = np.union1d(np.r_[grid[:-1], last * (1 - 1e-12)], even)
        logs = self.log_moment(grid)
        return self._before_alias(grid, logs, 1) or Scan(grid, logs, last < self.room)

    def _lobe(self, unit: float) -> float:
        """The power of two up to which the information describes the likelihood."""
        powers = np.round(np.log2(unit)) + np.arange(-30, 60 if self.oscillates else 25)
        distances = 2.0 ** powers[2.0**powers < self.room]
        if not (self.information > 0 and len(distances)):
            return np.inf
        is_near = np.abs(self.log_moment(distances) / (distances / unit) ** 2 - 1) < 0.3
        return float(distances[is_near].max()) if is_near.any() else np.inf

    def _walk(self, grid: Array, step: float) -> Scan:
        """Even steps, out to an alias or to the end of the parameter space."""
        logs, count = self.log_moment(grid), 2
        while count < self.most_steps:
            stop = count + max(256, count // 4)
            more = np.unique(np.minimum(step * np.arange(count, stop), self.room))
            grid, logs, count = np.r_[grid, more], np.r_[logs, self.log_moment(more)], stop
            if found := self._before_alias(grid, logs, len(grid) - len(more) - 1):
                return found
            if grid[-1] == self.room:
                return Scan(grid, logs, False)
        raise DerivationError(
            f"no period of {self.name} was found within an offset of {grid[-1]:.3g}; give the "
            "Model narrower bounds=, or give test_points="
        )

    def _before_alias(self, grid: Array, logs: Array, start: int) -> Scan | None:
        """The scan up to half way to its first alias from entry `start` on, if it has one."""
        left, middle, right = logs[:-2], logs[1:-1], logs[2:]
        sides = np.maximum(left, right)
        dips = 1 + np.flatnonzero((middle <= np.minimum(left, right)) & (middle < 0.3 * sides))
        dips = dips[dips >= start]
        if not (len(dips) and self.information > 0):
            return None
        places, depths = _zoomed(lambda h: -self.log_moment(h), grid[dips - 1], grid[dips + 1])
        around = self.information * np.minimum(grid[dips + 1] - grid[dips - 1], grid[dips]) ** 2
        half = places[-depths < 1e-10 * np.minimum(sides[dips - 1], around)][:1] / 2
        if not len(half):
            return None
        near = grid < half
        return Scan(np.r_[grid[near], half], np.r_[logs[near], self.log_moment(half)], False)


def _zoomed(curve: Curve, low: Array, high: Array, is_race: bool = False) -> tuple[Array, Array]:
    """The top of `curve` in each interval. In a race the lower ones drop out on the way.

    A race needs only the height, which settles sooner than the place.
    """
    for _ in range(7 if is_race else 12):
        grid = np.linspace(low, high, 17, axis=1)
        values = curve(grid.ravel()).reshape(grid.shape)
        values = np.where(np.isnan(values), -np.inf, values)
        rows = (
            np.argsort(-values.max(axis=1))[: len(low) // 4 + 1] if is_race else np.arange(len(low))
        )
        top = values[rows].argmax(axis=1)
        low, high = grid[rows, np.maximum(top - 1, 0)], grid[rows, np.minimum(top + 1, 16)]
    return grid[rows, top], values[rows, top]
