"""Any event, known only by asking the rule. π_k is sampled, cloud by cloud, as a fit moves."""

from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array
from postselect.numeric.events.laws import DataLaw, PointLaw
from postselect.numeric.newton import Jet, Objective, maximise
from postselect.numeric.quantities import NUDGE, SCRAMBLINGS, Quantity, Replicated
from postselect.numeric.routes import SAMPLING, TARGET_ERROR, BarelyReached, Effort, Route
from postselect.numeric.sampling import clouds, smoothing
from postselect.numeric.sampling.clouds import Cloud, Select
from postselect.numeric.sampling.tilting import Tilting, most_samples
from postselect.numeric.selection.fits import difference, normaliser, normalisers
from postselect.numeric.selection.keys import Lookup, equal
from postselect.numeric.selection.selector import Assumed, Event, Fit, Law, Moments
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import ConvergenceError

ROUTE = Route("Newton's method from MSL, with π_k by sampling", is_sampled=True)
MAX_ANCHORS = 60
ROUGH_SAMPLES = 2**13
SHARED, TRUSTED, LOST = 1.0, 1.2, 1.6
"""Distances from a cloud's anchor: rows this near use it, stay with it, and may step no further."""


class Sampled(Event):
    assumed: Assumed

    def __init__(self, assumed: Assumed, key: Array, select: Select) -> None:
        self.assumed, self.keys, self.select = assumed, key[None], select
        self.is_corrected = assumed.dimension > 0

    def contains(self, y: Array) -> Array:
        return equal(self.select(y), self.keys[0])

    def observed(self, y: Array) -> Law:
        return DataLaw(self.assumed, y)

    def log_probability(self, truth: Truth) -> Quantity:
        return truth.cloud(self.keys[0]).log_probability.map(np.atleast_1d)

    def moments(self, truth: Truth) -> Moments:
        cloud = truth.cloud(self.keys[0])
        if cloud.effective_size < 2 * SCRAMBLINGS or len(set(cloud.scrambling)) < SCRAMBLINGS:
            raise BarelyReached(
                f"the samples barely reach region {self.keys[0].astype(int)}; raise samples=, or "
                "give the rule a log_probability"
            )
        laws = Lookup[Law](SCRAMBLINGS + 1, lambda r: PointLaw(self.assumed, cloud.replica(r)))
        return Moments(Replicated(laws[0], laws[1:]), SAMPLING, self._at_truth(laws[0], cloud))

    def _at_truth(self, law: Law, cloud: Cloud) -> Fit | None:
        """If the candidate holds the truth, that is its selective limit; the same points serve."""
        if not self.is_corrected:
            return None
        model, some = self.assumed.model, cloud.resampled(16)
        with np.errstate(all="ignore"):
            theta = self.assumed.preimage(cloud.anchor, law.start())
            gap = model.log_pdf(some, theta[0]) - cloud.model.log_pdf(some, cloud.anchor)
        if not np.ptp(gap) < 1e-7:
            return None
        log_pi = replicated(Tilting(replace(cloud, model=model, anchor=theta[0])))
        return Fit(Quantity(theta), np.ones(1, dtype=bool), log_pi, SAMPLING)

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        effort.refuse_digits()
        start, most = law.start(), most_samples(self.assumed.model)
        fits = [
            _Sweeps(self, law.likelihood, interpretation, floor, start, block).run()
            for block in ([effort] if effort.rough else effort.in_blocks(most))
        ]
        converged = np.all([fit.converged for fit in fits], axis=0)
        return fits[0]._replace(theta=Quantity.mean([f.theta for f in fits]), converged=converged)

    def log_pi(self, theta: Array, effort: Effort) -> Replicated[Objective]:
        effort.refuse_digits()
        model = self.assumed.model
        samples = min(clouds.default_samples(model.size), most_samples(model))
        tilting = Tilting.around(self.contains, model, theta[0], samples, effort.rng())
        if tilting is None:
            raise ConvergenceError(f"the samples do not reach region {self.keys[0]} at this theta")
        return replicated(tilting)


def replicated(tilting: Tilting) -> Replicated[Objective]:
    """log π from a cloud, and from each of its scramblings."""

    def own(replica: int) -> Objective:
        part = tilting.replica(replica + 1)
        return lambda theta, rows: part.jet(theta)

    return Replicated(lambda theta, rows: tilting.jet(theta), Lookup(SCRAMBLINGS, own))


@dataclass
class _Sweeps:
    """Passes over a batch, each with more samples, for the rows whose error is still large."""

    event: Sampled
    likelihood: Objective
    interpretation: str
    log_floor: Quantity
    start: Array
    effort: Effort

    def __post_init__(self) -> None:
        self.model, self.theta = self.event.assumed.model, np.array(self.start)
        self.converged = np.zeros(len(self.theta), dtype=bool)
        self.replicas = np.full((SCRAMBLINGS, *self.theta.shape), np.nan)
        self.error = np.full(len(self.theta), np.nan)
        self.guides = np.full(len(self.theta), None, dtype=object)
        self.last: Tilting | None = None
        # Seeding with the data too keeps the blocks of a simulation from sharing their clouds.
        self.rng = self.effort.rng(4, crc32(self.event.keys.tobytes() + self.theta.tobytes()))

    def run(self) -> Fit:
        with np.errstate(all="ignore"):
            self.sweep(np.flatnonzero(np.isfinite(self.theta).all(axis=1)), ROUGH_SAMPLES)
            rows = np.flatnonzero(self.converged)
            for samples in self._schedule():
                self.sweep(rows, samples)
                rows = rows[self.converged[rows] & (self.error[rows] > TARGET_ERROR)]
        log_z = Replicated[Objective](self.event.assumed.log_normaliser)
        if self.last is not None:
            log_z = normalisers(replicated(self.last), self.interpretation, self.log_floor)
        return Fit(Quantity(self.theta, self.replicas), self.converged, log_z, ROUTE)

    def _schedule(self) -> list[int]:
        if self.effort.rough:
            return []
        usual = clouds.default_samples(self.model.size)
        wanted = [usual, 4 * usual, 16 * usual] if len(self.theta) <= 16 else [usual // 4, usual]
        wanted = [self.effort.samples] if self.effort.samples else wanted
        return sorted({min(samples, most_samples(self.model)) for samples in wanted})

    def sweep(self, pending: Array, samples: int) -> None:
        """Anchor a cloud at the first pending row, and let it serve all the rows near it."""
        self.converged[pending] = False
        turns = np.zeros(len(self.theta), dtype=int)
        while len(pending):
            leader = pending[0]
            turns[leader] += 1
            tilting = self._around(self.theta[leader].copy(), samples, self.guides[leader])
            if tilting is None:
                pending = pending[~self._twins(pending)]
                continue
            near = pending[tilting.distance(self.theta[pending]) <= SHARED]
            if smoothing.pays(len(near), len(tilting.anchor)):
                tilting = self._for_many(tilting, len(near), samples)
                near = near[tilting.distance(self.theta[near]) <= SHARED]
            self.last = tilting
            self._climb(tilting, near, samples)
            moved = tilting.distance(self.theta[[leader]])[0] > 0.1
            finished = self.converged[pending]
            if not moved or turns[leader] >= MAX_ANCHORS:
                finished |= self._twins(pending)
            pending = pending[~finished]

    def _twins(self, rows: Array) -> Array:
        """The rows that have climbed as the first has. Counts repeat, and fail together."""
        paths = np.c_[self.start[rows], self.theta[rows]]
        return np.isclose(paths, paths[0], rtol=1e-6, atol=0, equal_nan=True).all(axis=1)

    def _around(self, anchor: Array, samples: int, guide: Tilting | None) -> Tilting | None:
        points = guide.inside if guide else None
        return Tilting.around(self.event.contains, self.model, anchor, samples, self.rng, points)

    def _for_many(self, tilting: Tilting, rows: int, samples: int) -> Tilting:
        """Rows that share a cloud share its error, so a total over them needs a larger one."""
        more = min(16 << rows.bit_length(), clouds.default_samples(self.model.size))
        if self.effort.rough and more > samples:
            larger = self._around(tilting.anchor, more, tilting)
            if larger and (smooth := smoothing.smoothed(larger, TRUSTED, more)) is not larger:
                return smooth
        return smoothing.smoothed(tilting, TRUSTED, samples)

    def _climb(self, tilting: Tilting, rows: Array, samples: int) -> None:
        log_z = normaliser(near_only(tilting), self.interpretation, self.log_floor.value)
        objective = difference(lambda theta, among: self.likelihood(theta, rows[among]), log_z)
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
        floors = np.array([self.log_floor.nudged(r + 1) for r in range(SCRAMBLINGS)])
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
        self.error[rows] = np.max(Quantity(theta, shifts).error / scale, axis=1)


def climb_near(tilting: Tilting, objective: Objective, start: Array) -> tuple[Array, Array]:
    def is_trusted(theta: Array) -> Array:
        return tilting.distance(theta) <= TRUSTED

    return maximise(objective, start, 1e-3, is_trusted, from_start=True)


def near_only(tilting: Tilting) -> Objective:
    """The cloud's jet, and NaN where its weights would be too uneven to trust."""

    def log_pi(theta: Array, rows: Array) -> Jet:
        near = tilting.distance(theta) <= LOST
        shapes = ((len(theta),), theta.shape, (*theta.shape, theta.shape[1]))
        value, slope, bend = (np.full(shape, np.nan) for shape in shapes)
        value[near], slope[near], bend[near] = tilting.jet(theta[near])
        return value, slope, bend

    return log_pi
