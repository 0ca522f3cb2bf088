"""MSNL and PSML under a radial rule, where they only shorten the residual.

With t = ‖P⊥x‖/σ and ρ = ‖P⊥θ̂‖/σ, the estimate is x − d(t)·P⊥x for d = 1 − ρ/t. The spine
finds ρ in one coordinate; for a large batch, d is tabulated once to a checked tolerance.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath, working_digits
from postselect.numeric.selection import formulas
from postselect.numeric.selection.conditional import likelihood_at
from postselect.numeric.selection.fits import Fit, fit
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.symbolic.errors import ConvergenceError

TOLERANCE = 2e-11
FINER_CELLS = 16
MARGIN = 9.0
"""This many σ past the threshold, selection is certain to double precision and d is zero."""


class Shrinkage:
    """`line` is the spine for one coordinate, whose candidate 1 is the free one."""

    def __init__(self, line: Spine, threshold: float, interpretation: str) -> None:
        self.line, self.region, self.interpretation = line, line.regions[1], interpretation
        self.first = np.sqrt(threshold)
        self.last, self._origin = self.first + MARGIN, self.first - 0.01

    def __call__(self, t: Array, dps: int | None = None, tabulate: bool = False) -> Array:
        """d(t), for t at or past the threshold."""
        if is_exact(t):
            return 1 - self._solve(t, dps) / t
        if tabulate:
            return self._table(np.sqrt(np.minimum(t, self.last) - self._origin))
        d, near = np.zeros(len(t)), t < self.last
        if near.any():
            d[near] = 1 - self._solve_to_tolerance(t[near]) / t[near]
        return d

    @cached_property
    def _table(self) -> "Table":
        """Over √(t − origin), as d bends most just past the threshold."""
        ends = np.sqrt(np.array([self.first, self.last]) - self._origin)
        return Table(lambda root: self(self._origin + root**2), ends[0], ends[1], 200, depth=2)

    @cached_property
    def _forward(self) -> tuple[Array, Array, Array]:
        """On a grid of ρ: the t that gives it, and the error that rounding in log π leaves in d."""
        rho = np.unique(
            np.outer([min(self.last, 4 / self.first), self.last], np.linspace(0, 1, 200))
        )
        log_pi = self.region.log_pi(rho[:, None])
        floor = self.line.floors.without(self.region, self.interpretation, rho, Effort()).value
        _, slope, bend = formulas.log_normaliser(self.interpretation, log_pi, floor)
        t = rho + slope[:, 0]
        noise = 1e-15 * np.abs(log_pi[0] * slope[:, 0] / (1 + bend[:, 0, 0]))
        return rho, t, noise / np.maximum(t, self.first)

    def _solve(self, t: Array, dps: int | None) -> Array:
        found = self._fit(t, dps)
        if not found.converged.all():
            raise ConvergenceError(f"no estimate was found at t = {t[~found.converged][0]}")
        return found.theta[:, 0]

    def _fit(self, t: Array, dps: int | None) -> Fit:
        rho, at, _ = self._forward
        plain = t.astype(float)
        start = np.where(plain < self.last, np.interp(plain, at, rho), plain)[:, None]
        x, effort = t[:, None], Effort(dps)
        floor = self.line.floors.without(self.region, self.interpretation, x, effort)
        likelihood = likelihood_at(self.region.model, x)
        return fit(self.region, likelihood, start, self.interpretation, floor, effort)

    def _solve_to_tolerance(self, t: Array) -> Array:
        found, (_, at, noise) = self._fit(t, None), self._forward
        rho = found.theta[:, 0]
        # Just past a very high threshold, ρ is too sensitive to t for float64.
        doubtful = ~found.converged | (np.interp(t, at, noise) > TOLERANCE / 2)
        if doubtful.any():
            # Newton's method doubles the digits with the step that confirms them.
            with working_digits(7):
                rho[doubtful] = self._solve(to_mpmath(t[doubtful]), 7).astype(float)
        return rho


class Table:
    """A quintic on each of equal cells. A cell that fails its check gets a finer table."""

    NODES = (1 - np.cos(np.pi * np.arange(7) / 6)) / 2
    """The middle one is held back for the check."""

    def __init__(
        self, function: Callable[[Array], Array], low: float, high: float, cells: int, depth: int
    ) -> None:
        self.function, self.low, self.depth = function, low, depth
        self.width = (high - low) / cells
        # One more cell, so that `high` itself has one.
        points = low + self.width * (np.arange(cells + 1)[:, None] + self.NODES)
        values = function(points.ravel()).reshape(points.shape)
        powers = np.vander(self.NODES, 6)
        self.coefficients = np.linalg.solve(np.delete(powers, 3, 0), np.delete(values, 3, 1).T)
        self.failed = np.abs(powers[3] @ self.coefficients - values[:, 3]) > TOLERANCE
        self.finer: dict[int, Table] = {}

    def __call__(self, t: Array) -> Array:
        position = (t - self.low) * (1 / self.width)
        cell = position.astype(np.intp)
        position -= np.trunc(position)
        # The cells are in range, and "wrap" skips NumPy's check of that.
        values = self.coefficients[0].take(cell, mode="wrap")
        for row in self.coefficients[1:]:
            values *= position
            values += row.take(cell, mode="wrap")
        if self.failed.any():
            unsettled = np.flatnonzero(self.failed[cell])
            indices, counts = np.unique(cell[unsettled], return_counts=True)
            crowded = indices[counts > FINER_CELLS * len(self.NODES)] if self.depth else indices[:0]
            for index in crowded.tolist():
                rows = unsettled[cell[unsettled] == index]
                values[rows] = self._within(index)(t[rows])
            rows = unsettled[~np.isin(cell[unsettled], crowded)]
            if len(rows):
                values[rows] = self.function(t[rows])
        return values

    def _within(self, index: int) -> Callable[[Array], Array]:
        if index not in self.finer:
            low = self.low + index * self.width
            self.finer[index] = Table(
                self.function, low, low + self.width, FINER_CELLS, self.depth - 1
            )
        return self.finer[index]
