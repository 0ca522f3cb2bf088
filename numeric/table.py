"""A smooth function of one variable, as polynomials on cells, each checked against it."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import ConvergenceError

MAX_CELLS = 20_000
SMALLEST = 2.0**-48
"""The narrowest cell, as a share of the table's range."""


@cache
def lobatto(count: int) -> tuple[Array, Array]:
    """Chebyshev points from −1 to 1, and the matrix from values there to the series."""
    points = -np.cos(np.linspace(0, np.pi, count))
    return points, np.linalg.inv(chebyshev.chebvander(points, count - 1))


@cache
def _to_powers(count: int) -> Array:
    """From a Chebyshev series to its coefficients in powers, highest first."""
    rows = [np.pad(chebyshev.cheb2poly(row), (0, count))[:count] for row in np.eye(count)]
    return np.array(rows)[:, ::-1]


class Table:
    """A cell holds once the last terms of its series are below `tolerance`.

    That is absolute, and `relative` adds a share of the values. A cell that fails is split when
    enough points ask for it to repay the work; until then they go to the function itself.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        low: float,
        high: float,
        cells: int,
        tolerance: float,
        *,
        relative: float = 0.0,
        nodes: int = 7,
    ) -> None:
        self.function, self.low, self.high, self.nodes = function, low, high, nodes
        self.tolerance, self.relative, self.cells = tolerance, relative, cells
        self.half = np.full(cells, (high - low) / cells / 2)
        self.left = low + 2 * self.half * np.arange(cells)
        self.powers, self.failed = self._fit(self.left, self.half)

    def _fit(self, left: Array, half: Array) -> tuple[Array, Array]:
        points, to_series = lobatto(self.nodes)
        values = self.function((left[:, None] + half[:, None] * (points + 1)).ravel())
        values = values.reshape(len(left), -1)
        series = values @ to_series.T
        # The spacing of the floats moves a steep function by this much.
        rounding = 1e-15 * np.abs(left) / half * np.abs(values - values[:, :1]).max(axis=1)
        allowed = self.tolerance + self.relative * np.abs(values).min(axis=1) + rounding
        # A long series may be even or odd on its cell, so its last two terms are read.
        tail = np.abs(series[:, -1 - self.nodes // 10 :]).max(axis=1)
        return (series @ _to_powers(self.nodes)).T.copy(), ~(tail <= allowed)

    def _split(self, cells: Array) -> None:
        half = np.tile(self.half[cells] / 2, 2)
        left = np.r_[self.left[cells], self.left[cells] + self.half[cells]]
        powers, failed = self._fit(left, half)
        kept = np.delete(np.arange(len(self.left)), cells)
        order = np.argsort(np.r_[self.left[kept], left])
        self.left, self.half, self.failed, self.powers = (
            np.concatenate([old[..., kept], new], axis=-1)[..., order]
            for old, new in (
                (self.left, left),
                (self.half, half),
                (self.failed, failed),
                (self.powers, powers),
            )
        )

    def _splittable(self) -> Array:
        has_room = len(self.left) < MAX_CELLS
        return self.failed & (self.half > SMALLEST * (self.high - self.low)) & has_room

    def complete(self) -> "Table":
        """Split cells until all hold, so that the function is never called again."""
        while self.failed.any():
            if not self._splittable().any():
                raise ConvergenceError("a function varies too quickly to be tabulated")
            self._split(np.flatnonzero(self._splittable()))
        return self

    def _locate(self, t: Array) -> tuple[Array, Array]:
        """Each point's cell, and its place there from −1 to 1."""
        if len(self.left) > self.cells:
            cell = np.searchsorted(self.left[1:], t)
            return cell, (t - self.left[cell]) / self.half[cell] - 1
        place = (t - self.low) * (1 / self.half[0])
        cell = np.minimum(place.astype(np.intp) >> 1, self.cells - 1)
        place -= 2 * cell + 1
        return cell, place

    def __call__(self, t: Array) -> Array:
        """For t from `low` to `high`."""
        cell, place = self._locate(t)
        while self.failed.any():
            asked = np.bincount(cell.ravel(), minlength=len(self.left))
            if not (crowded := self._splittable() & (asked > 8 * self.nodes)).any():
                break
            self._split(np.flatnonzero(crowded))
            cell, place = self._locate(t)
        # The cells are in range, and "wrap" skips NumPy's check of that.
        values = self.powers[0].take(cell, mode="wrap")
        for row in self.powers[1:]:
            values *= place
            values += row.take(cell, mode="wrap")
        if self.failed.any() and (unsettled := self.failed[cell]).any():
            values[unsettled] = self.function(t[unsettled])
        return values
