"""Maximise a region's objective: exactly, or where π_k is sampled, cloud by cloud."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from postselect.numeric.arrays import Array, to_mpmath
from postselect.numeric.newton import Jet, Objective, maximise, polish
from postselect.numeric.quantities import NUDGE, Quantity
from postselect.numeric.selection import clouds, formulas, smoothing
from postselect.numeric.selection.regions import Region, corrected
from postselect.numeric.selection.solver import TARGET_ERROR, Effort
from postselect.numeric.selection.tilting import Tilting

MAX_ANCHORS = 60
ROUGH_SAMPLES = 2**13
SHARED, TRUSTED, LOST = 1.0, 1.2, 1.6
"""Distances from a cloud's anchor: rows this near use it, stay with it, and may step no further."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Maximisers (b, d). If π_k was sampled, also each scrambling's, and the last cloud."""

    theta: Array
    converged: Array
    replicas: Array | None = None
    tilting: Tilting | None = None

    def se_of(self, function: Callable[[Array], Array]) -> Array:
        """The standard error of a function of θ, to first order."""
        return Quantity(None, function(self.nudged()) / NUDGE).se

    def nudged(self) -> Array:
        assert self.replicas is not None
        return self.theta + NUDGE * (self.replicas - self.theta)


def fit(
    region: Region,
    likelihood: Objective,
    start: Array,
    interpretation: str,
    log_floor: Quantity,
    effort: Effort,
) -> Fit:
    if not region.is_corrected(interpretation):
        return _fit_exactly(likelihood, start, effort.dps, from_start=False)
    if region.rule.is_exact:
        objective = corrected(likelihood, region.log_pi, interpretation, log_floor.value)
        return _fit_exactly(objective, start, effort.dps, from_start=True)
    effort.refuse_digits()
    return _Sweeps(region, likelihood, interpretation, log_floor, start, effort).run()


def _fit_exactly(objective: Objective, start: Array, dps: int | None, from_start: bool) -> Fit:
    theta, converged = maximise(objective, start, from_start=from_start)
    if dps is None:
        return Fit(theta, converged)
    if not converged.all():
        # Far in a tail, float64 cannot resolve the curvature.
        def rounded(point: Array, rows: Array) -> Jet:
            value, slope, bend = objective(to_mpmath(point), rows)
            return value.astype(float), slope.astype(float), bend.astype(float)

        theta, converged = maximise(rounded, start)
    theta, found = to_mpmath(theta), np.flatnonzero(converged)
    theta[found] = polish(lambda point, _: objective(point, found), theta[found], dps)
    return Fit(theta, converged)


@dataclass
class _Sweeps:
    """Passes over a batch, each with more samples, for the rows whose error is still large."""

    region: Region
    likelihood: Objective
    interpretation: str
    log_floor: Quantity
    start: Array
    effort: Effort

    def __post_init__(self) -> None:
        self.theta = np.array(self.start)
        self.converged = np.zeros(len(self.theta), dtype=bool)
        self.replicas = np.full((clouds.SCRAMBLINGS, *self.theta.shape), np.nan)
        self.error = np.full(len(self.theta), np.nan)
        self.guides = np.full(len(self.theta), None, dtype=object)
        self.last: Tilting | None = None
        # Seeding with the data too keeps the blocks of a simulation from sharing their clouds.
        self.rng = np.random.default_rng(
            [self.effort.seed, 4, self.region.k, crc32(self.theta.tobytes())]
        )

    def run(self) -> Fit:
        with np.errstate(all="ignore"):
            self.sweep(np.flatnonzero(np.isfinite(self.theta).all(axis=1)), ROUGH_SAMPLES)
            rows = np.flatnonzero(self.converged)
            for samples in self._schedule():
                self.sweep(rows, samples)
                rows = rows[self.converged[rows] & (self.error[rows] > TARGET_ERROR)]
        return Fit(self.theta, self.converged, self.replicas, self.last)

    def _schedule(self) -> list[int]:
        if self.effort.rough:
            return []
        if self.effort.samples:
            return [self.effort.samples]
        usual = clouds.default_samples(self.region.model.size)
        return [usual, 4 * usual, 16 * usual] if len(self.theta) <= 16 else [usual // 4, usual]

    def sweep(self, pending: Array, samples: int) -> None:
        """Anchor a cloud at the first pending row, and let it serve all the rows near it."""
        self.converged[pending] = False
        turns = np.zeros(len(self.theta), dtype=int)
        while len(pending):
            leader = pending[0]
            turns[leader] += 1
            tilting = self._around(self.theta[leader].copy(), samples, self.guides[leader])
            if tilting is None:
                pending = pending[1:]
                continue
            near = pending[tilting.distance(self.theta[pending]) <= SHARED]
            if smoothing.pays(len(near), len(tilting.anchor)):
                tilting = self._for_many(tilting, len(near), samples)
                near = near[tilting.distance(self.theta[near]) <= SHARED]
            self.last = tilting
            self._climb(tilting, near, samples)
            moved = tilting.distance(self.theta[[leader]])[0] > 0.1
            finished = self.converged[pending]
            finished[0] |= not moved or turns[leader] >= MAX_ANCHORS
            pending = pending[~finished]

    def _around(self, anchor: Array, samples: int, guide: Tilting | None) -> Tilting | None:
        region, points = self.region, guide.inside if guide else None
        return Tilting.around(region.contains, region.model, anchor, samples, self.rng, points)

    def _for_many(self, tilting: Tilting, rows: int, samples: int) -> Tilting:
        """Rows that share a cloud share its error, so a total over them needs a larger one."""
        more = min(16 << rows.bit_length(), clouds.default_samples(self.region.model.size))
        if self.effort.rough and more > samples:
            larger = self._around(tilting.anchor, more, tilting)
            if larger and (smooth := smoothing.smoothed(larger, TRUSTED, more)) is not larger:
                return smooth
        return smoothing.smoothed(tilting, TRUSTED, samples)

    def _climb(self, tilting: Tilting, rows: Array, samples: int) -> None:
        objective = corrected(
            lambda theta, among: self.likelihood(theta, rows[among]),
            near_only(tilting),
            self.interpretation,
            self.log_floor.value,
        )
        self.theta[rows], found = climb_near(tilting, objective, self.theta[rows])
        found &= tilting.holds_at(self.theta[rows])
        if found.any():
            self._measure(tilting, rows[found], samples)
        # A row that is far from this anchor and noisy waits for a nearer one.
        found &= (self.error[rows] < 4 / samples**0.5) | (tilting.distance(self.theta[rows]) < 0.4)
        found &= np.isfinite(self.error[rows])
        self.converged[rows] = found
        # Clouds are large, so keep one only for the rows that may need to be led back.
        needy = rows if tilting.inside.log_mass < np.log(clouds.RARE) else rows[~found]
        self.guides[needy] = tilting

    def _measure(self, tilting: Tilting, rows: Array, samples: int) -> None:
        """Each scrambling's own solution, to first order: one Newton step from the pooled one."""
        theta = self.theta[rows]
        floors = np.array([self.log_floor[r + 1] for r in range(clouds.SCRAMBLINGS)])
        floors = np.logaddexp(np.log1p(-NUDGE) + self.log_floor.value, np.log(NUDGE) + floors)
        _, slope, bend = formulas.log_normaliser(
            self.interpretation, tilting.jet(theta, nudged=True), floors[:, None]
        )
        # One scrambling's complement can exceed 1. The row's error is then NaN, and it moves on.
        inverse = np.linalg.pinv(np.nan_to_num(self.likelihood(theta, rows)[2] - bend.mean(axis=0)))
        shifts = (inverse @ (slope - slope.mean(axis=0))[..., None])[..., 0] / NUDGE
        width = np.sqrt(np.abs(np.diagonal(inverse, axis1=1, axis2=2)))
        # What no sample reached may still have a probability of a few in `samples`.
        shifts += self.rng.normal(size=shifts.shape) * 3 * width / samples * np.sqrt(len(shifts))
        self.replicas[:, rows] = theta + shifts
        scale = np.maximum(np.abs(theta), width)
        self.error[rows] = np.max(Quantity(theta, shifts).se / scale, axis=1)


def climb_near(tilting: Tilting, objective: Objective, start: Array) -> tuple[Array, Array]:
    def is_trusted(theta: Array) -> Array:
        return tilting.distance(theta) <= TRUSTED

    return maximise(objective, start, 1e-3, is_trusted, from_start=True)


def near_only(tilting: Tilting) -> Callable[[Array], Any]:
    """The cloud's jet, and NaN where its weights would be too uneven to trust."""

    def log_pi(theta: Array) -> Jet:
        near = tilting.distance(theta) <= LOST
        shapes = ((len(theta),), theta.shape, (*theta.shape, theta.shape[1]))
        value, slope, bend = (np.full(shape, np.nan) for shape in shapes)
        value[near], slope[near], bend[near] = tilting.jet(theta[near])
        return value, slope, bend

    return log_pi
