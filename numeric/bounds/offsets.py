"""The offset along one parameter that gives the largest bound (Δg)²/(E[L²] − 1).

An alias of θ gives the same distribution, and would make that infinite. So the search stops half
way to the nearest alias on each side: at half a period, or at the mirror of a sign flip.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import DerivationError

Curve = Callable[[Array], Array]

FARTHEST = 2.0**24
"""How far an open side is searched, in standard errors or in widths of the main lobe."""
MOST_STEPS = 2**18
ZOOMS = 12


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

    def scan(self) -> tuple[Array, Array, bool]:
        """Distances that resolve log E[L²], its values, and whether the side goes on beyond."""
        unit = self.information**-0.5 if self.information > 0 else self.size
        lobe = self._lobe(unit)
        first = min(unit, lobe, self.room) / (2**7 if self.information > 0 else 2**30)
        last = min(self.room, FARTHEST * min(unit, lobe * FARTHEST))
        if self.oscillates and np.isfinite(lobe):
            return self._walk(np.geomspace(first, min(lobe, self.room), 40)[:-1], lobe / 2)
        grid = np.geomspace(first, last, int(4 * np.log2(last / first)) + 2)
        if last == self.room:
            count = int(np.clip(2 * last / lobe, 16, MOST_STEPS if self.has_echoes else 16))
            grid = np.union1d(grid[:-1], np.linspace(0, last, count + 1)[1:])
            grid = np.insert(grid, -1, last * (1 - 1e-12))
        logs = self.log_moment(grid)
        return self._before_alias(grid, logs) or (grid, logs, last < self.room)

    @property
    def has_echoes(self) -> bool:
        """Whether the far end is about as near θ as the middle is, as for a pulse's delay."""
        middle, end = self.log_moment(self.room * np.array([0.5, 0.99]))
        return bool(end < 2 * middle < np.inf)

    def _lobe(self, unit: float) -> float:
        """The distance up to which the information describes the likelihood."""
        distances = unit * 2.0 ** np.arange(-30, 25)
        distances = distances[distances < self.room]
        if not (self.information > 0 and len(distances)):
            return np.inf
        is_near = np.abs(self.log_moment(distances) / (distances / unit) ** 2 - 1) < 0.3
        return float(distances[is_near].max()) if is_near.any() else np.inf

    def _walk(self, grid: Array, step: float) -> tuple[Array, Array, bool]:
        """Even steps, out to an alias or to the end of the parameter space."""
        logs, count = self.log_moment(grid), 2
        while count < MOST_STEPS:
            stop = count + max(256, count // 2)
            more = np.unique(np.minimum(step * np.arange(count, stop), self.room))
            grid, logs, count = np.r_[grid, more], np.r_[logs, self.log_moment(more)], stop
            if found := self._before_alias(grid, logs, len(grid) - len(more) - 1):
                return found
            if grid[-1] == self.room:
                return grid, logs, False
        raise DerivationError(
            f"no period of {self.name} was found within {MOST_STEPS:,} half widths of the main "
            "lobe; give the Model narrower bounds=, or give test_points="
        )

    def _before_alias(
        self, grid: Array, logs: Array, start: int = 1
    ) -> tuple[Array, Array, bool] | None:
        """The scan up to half way to its first alias, if it has one."""
        left, middle, right = logs[:-2], logs[1:-1], logs[2:]
        sides = np.maximum(left, right)
        dips = 1 + np.flatnonzero((middle <= np.minimum(left, right)) & (middle < 0.3 * sides))
        dips = dips[(dips >= start) & (grid[dips] * self.information**0.5 > 0)]
        if not len(dips):
            return None
        places, depths = _zoomed(lambda h: -self.log_moment(h), grid[dips - 1], grid[dips + 1])
        aliases = places[-depths < 1e-10 * np.minimum(sides[dips - 1], 1e6)]
        if not len(aliases):
            return None
        half = aliases[:1] / 2
        return (
            np.r_[grid[grid < half], half],
            np.r_[logs[grid < half], self.log_moment(half)],
            False,
        )

    def best(self, scan: tuple[Array, Array, bool], change: Curve) -> tuple[float, float]:
        """The best distance for a function that moves by `change`, and the log of its bound."""

        def height(h: Array, logs: Array) -> Array:
            value = 2 * np.log(np.abs(change(h))) - logs - np.log(-np.expm1(-logs))
            return np.where(np.isnan(value), -np.inf, value)

        grid, logs, is_open = scan
        heights = height(grid, logs)
        if (
            is_open
            and heights[-1] > heights[: len(grid) // 2].max() + 1e-6
            and heights[-1] > heights[-5] + 0.01
        ):
            raise DerivationError(
                f"the bound grows without limit as the test point moves away in {self.name}, so "
                "no estimate is unbiased everywhere; give the Model bounds=, or give test_points="
            )
        padded = np.pad(heights, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights >= padded[:-2]) & (heights > padded[2:]))
        peaks = peaks[np.argsort(-heights[peaks])[: 64 if self.oscillates else 6]]
        peaks = peaks[heights[peaks] > heights.max() - 5]
        if not len(peaks):
            return 0.0, -np.inf
        low, high = grid[np.maximum(peaks - 1, 0)], grid[np.minimum(peaks + 1, len(grid) - 1)]
        places, tops = _zoomed(lambda h: height(h, self.log_moment(h)), low, high, is_race=True)
        return float(places[tops.argmax()]), float(tops.max())


def _zoomed(curve: Curve, low: Array, high: Array, is_race: bool = False) -> tuple[Array, Array]:
    """The top of `curve` in each interval. In a race, the lower ones drop out on the way."""
    for _ in range(ZOOMS):
        grid = np.linspace(low, high, 17, axis=1)
        values = curve(grid.ravel()).reshape(grid.shape)
        values = np.where(np.isnan(values), -np.inf, values)
        rows = (
            np.argsort(-values.max(axis=1))[: len(low) // 4 + 1] if is_race else np.arange(len(low))
        )
        top = values[rows].argmax(axis=1)
        low, high = grid[rows, np.maximum(top - 1, 0)], grid[rows, np.minimum(top + 1, 16)]
    return grid[rows, top], values[rows, top]
