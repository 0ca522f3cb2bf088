"""Estimation after Lepski's rule, where candidate j passes if |T_j − T_k| ≤ allowed_k for k > j."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from postselect.numeric import lepski as rule
from postselect.numeric.arrays import Array, as_array, positive_number
from postselect.numeric.candidates.free_means import FreeMeans
from postselect.numeric.events.minima import LOG_ZERO
from postselect.numeric.events.rules import Sampling
from postselect.numeric.events.sampled import Sampled
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, complement, rounded, within
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Quantity
from postselect.numeric.routes import Effort
from postselect.numeric.sampling.clouds import Cloud, default_samples
from postselect.numeric.sampling.cooling import Population
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import Indices
from postselect.numeric.selection.selector import NO_FLOOR, Fit, Law
from postselect.numeric.selection.truth import Truth
from postselect.options import Kind, Option
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError

HEADINGS = {"file": "estimate", "bias_bounds": "bias_bound"}
FITS, FEWEST = 2**9, 2**6
"""About how many MSNL estimates a risk takes by default, and the fewest in a region."""
RETRIES = 5
LOG_PLAIN = np.log(1e-2)
"""Above this, the general search finds the least π more precisely."""
STARTS = 4
SEARCH_POINTS, POINTS = 2**10, 2**13
DESCENTS = (12, 12, 12, 5, 5, 0)
"""Steps downhill between fresh populations, since a way of failing that dies out stays lost."""


def lepski(
    cov: Annotated[ArrayLike, Option(Kind.COVARIANCE, "The covariance of the estimates.")],
    thresholds: Annotated[
        ArrayLike | None, Option(Kind.PER_ENTRY, "s_j.", "threshold", "delta")
    ] = None,
    delta: Annotated[float | None, Option(Kind.NUMBER, "Or make them, to fail this often.")] = None,
    constant: Annotated[
        float, Option(Kind.NUMBER, "c in |T_j − T_k| ≤ c·s_k; by default 4.")
    ] = 4.0,
) -> Problem:
    """T ~ N(φ, cov), and every candidate is the model with free means."""
    if thresholds is not None and delta is not None:
        raise InputError("give thresholds or delta, not both")
    noise = Noise.of(len(np.atleast_1d(as_array(cov, "cov"))), None, cov)
    note = ""
    if thresholds is None:
        delta = 0.05 if delta is None else delta
        note = f"the thresholds are sd·√(2·log(2J/δ)) with δ = {delta:g}"
        thresholds = rule.thresholds(noise.sd, delta)
    s = rule.checked_thresholds(thresholds, (noise.size,), "cov")
    constant, labels = positive_number(constant, "constant"), [f"E[T_{j}]" for j in range(len(s))]
    selector = Lepski(FreeMeans(noise, Indices(len(s)), labels), constant * s)
    engine = Engine(selector if len(s) > 1 else selector.fixed(0))
    settings = {"cov": noise.shape, "thresholds": s, "constant": constant}
    return ReadyMade(engine, "lepski", settings, note)


class Lepski(Sampling):
    candidates: FreeMeans
    note = "the interval is for E[T_{key}]; only the one widened by bias bounds covers θ"

    def __init__(self, candidates: FreeMeans, allowed: Array) -> None:
        super().__init__(candidates)
        self.allowed, self.cov = allowed, candidates.noise.matrix_shape
        self.gaps = np.sqrt(np.add.outer(self.cov.diagonal(), self.cov.diagonal()) - 2 * self.cov)
        """The standard deviations of T_j − T_k."""
        self.risk_samples = (default_samples(len(allowed)),) * 2

    def select(self, y: Array) -> Array:
        return rule.first_passing(y, self.allowed)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        """Candidate j passes all its comparisons, and no coarser one does."""
        T, steps, failures = lines.origin[:, None], lines.steps, []
        for i in range(keys.max() + 1):
            own, finer = slice(i, i + 1), slice(i + 1, None)
            rate = rounded(steps[..., own] - steps[..., finer], np.abs(steps[..., own]), PARALLEL)
            size = np.abs(T[..., own]) + np.abs(T[..., finer])
            passes = within(T[..., own] - T[..., finer], rate, self.allowed[finer], size)
            for applies, ends in ((keys > i, passes), (keys == i, complement(passes))):
                failures.append(Pieces(*np.where(applies[:, None, None], ends, np.inf)))
        return complement(*failures)

    def event(self, key: Array) -> Sampled:
        return NearEdges(self, key)

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        """Only the finest's region has none, and its least π bounds MSNL in the others."""
        return interpretation == "selective"

    @property
    def log_neighbour(self) -> float:
        """The least log probability that the finest rejects its neighbour: at equal means."""
        return float(np.log(2) + log_ndtr(-self.allowed[-1] / self.gaps[-2, -1]))

    def log_minimum(self, key: Array, typical: Array, effort: Effort) -> Quantity:
        if key < self.keys.size - 1:
            return NO_FLOOR  # Means far apart make it as unlikely as one likes.
        if self.keys.size == 2:
            return Quantity(np.array(self.log_neighbour))
        if self.least_finest.value < LOG_PLAIN:
            return self.least_finest
        return super().log_minimum(key, typical, effort)

    @cached_property
    def least_finest(self) -> Quantity:
        """The least log probability, over all means, of selecting the finest estimate.

        It is near 1e-100 with the usual thresholds, and has many local minima. Several searches
        run, and their disagreement counts as error.
        """
        found = [self._cooled_minimum(np.random.default_rng(start)) for start in range(STARTS)]
        values = np.array([float(each.value) for each in found])
        if values.min() == -np.inf:
            return NO_FLOOR
        return found[values.argmin()].widened(np.sqrt(np.mean((values - values.min()) ** 2)))

    def _cooled_minimum(self, rng: np.random.Generator) -> Quantity:
        """A local search under ever narrower noise, in the estimates less the finest."""
        differences = np.c_[np.eye(len(self.cov) - 1), -np.ones(len(self.cov) - 1)]
        root = np.linalg.cholesky(differences @ self.cov @ differences.T)
        mean = 0.3 * self.allowed[0] * rng.standard_normal(len(root))
        # Under this much more noise, every comparison of neighbours often fails.
        widest = max(1, (self.allowed[1:] / self.gaps.diagonal(1)).max() / 1.5)

        def population(width: float, count: int) -> Population:
            def inside(z: Array) -> Array:
                return self.select(z @ np.c_[width * root.T, np.zeros(len(root))]) == len(root)

            points = Population(inside, np.linalg.solve(width * root, mean), count, rng)
            points.cool(np.inf)
            return points

        for width in np.geomspace(widest, 1, 2 + int(1.5 * np.log2(widest))):
            tried = []
            for steps in DESCENTS:
                points = population(width, SEARCH_POINTS)
                tried.append((points.log_mass, mean))
                for _ in range(steps):
                    points.descend()
                mean = width * root @ points.shift
            least, mean = min(tried, key=lambda trial: trial[0])
            if least < LOG_ZERO:
                return NO_FLOOR
        return population(1, POINTS).log_probability

    def margin(self, x: Array, k: int) -> Array:
        """About how many standard deviations each row lies from the edge of its region k."""
        excess = [
            ((np.abs(x[:, [j]] - x[:, j + 1 :]) - self.allowed[j + 1 :]) / self.gaps[j, j + 1 :])
            for j in range(min(k + 1, self.keys.size - 1))
        ]
        return np.min([np.abs(part.max(axis=1)) for part in excess], axis=0)


class NearEdges(Sampled):
    """Each MSNL estimate needs clouds of its own, and differs from MSL only near the edges."""

    def __init__(self, selector: Lepski, key: Array) -> None:
        super().__init__(selector.candidates.one(key), key, selector.select)
        self.selector = selector

    def points(self, truth: Truth, share: float) -> Cloud:
        """Half go near the edges, where the correction grows like 1/margin until π_k is least."""
        cloud, own = truth.cloud(self.keys[0]), self.selector
        near = cloud.weights / (own.margin(cloud.x, self.keys[0]) ** 2 - 0.5 / own.log_neighbour)
        count = FITS if truth.samples == own.risk_samples[0] else truth.samples
        chance = max(FEWEST, count * share) * (cloud.weights + near / (near.sum() or 1)) / 2
        return cloud.thinned(chance, truth.effort.rng(5, self.keys[0]))

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        """Off the edges a maximum exists, so where noise hid it, other clouds get a turn."""
        found = super().maximise(law, interpretation, floor, effort)
        theta, replicas = found.theta.value, np.asarray(found.theta.replicas)
        for attempt in range(1, RETRIES + 1):
            if not len(rows := np.flatnonzero(~found.converged)):
                break
            other = replace(effort, seed=effort.seed + attempt * 2**32)
            own = law if len(theta) == 1 else self.observed(law.typical[rows])
            again = super().maximise(own, interpretation, floor, other)
            theta[rows], found.converged[rows] = again.theta.value, again.converged
            replicas[:, rows], found = again.theta.replicas, found._replace(log_z=again.log_z)
        # Rows seldom share a cloud, so a total's spread over the rows already holds their noise.
        return found._replace(theta=Quantity(theta, () if effort.rough else replicas))
