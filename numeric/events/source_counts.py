"""Wax and Kailath's rule, and the law of the sample covariance given the count that it selects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.sources import SomeSources, Sources, source_count
from postselect.numeric.events.rules import Fixed, Sampling
from postselect.numeric.events.sampled import Sampled
from postselect.numeric.models.wishart import congruent, coordinates, matrices
from postselect.numeric.newton import Jet, Objective, maximise
from postselect.numeric.quantities import SCRAMBLINGS, Quantity, Replicated
from postselect.numeric.routes import CLOSED_FORM, SAMPLING, BarelyReached, Effort
from postselect.numeric.sampling.clouds import Cloud
from postselect.numeric.selection.bounds import NoPseudoTrue
from postselect.numeric.selection.keys import Label, Lookup
from postselect.numeric.selection.selector import Event, Fit, Law, Moments, Selector
from postselect.numeric.selection.truth import Truth

if TYPE_CHECKING:
    from collections.abc import Sequence

MARGIN = 3.0
"""A pseudo-true vector must stay the best fit when the mean moves by this many standard errors."""
STRONG = 1e6
FLOOR_SAMPLES = 2**14


@dataclass(frozen=True, eq=False)
class Spread:
    """S = `origin` + z @ `axes`, where z has this mean and these second moments."""

    assumed: SomeSources
    origin: Array
    axes: Array
    mean: Array
    second: Array

    @property
    def typical(self) -> Array:
        return (self.origin + self.mean @ self.axes)[None]

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        return self.assumed.model.jet(self.typical, theta)

    def start(self) -> Array:
        return self.assumed.maximum_likelihood(self.typical)[0]

    def score_moments(self, theta: Array) -> Jet:
        _, score, hessian = self.likelihood(theta, np.arange(1))
        slope = self.assumed.model.jet(self.typical + self.axes, theta)[1] - score
        cov = self.second - np.outer(self.mean, self.mean)
        return score, (slope.T @ cov @ slope)[None], hessian


class Count(Sampled):
    """The score is affine in S, so two moments of S settle the pseudo-true vector, A and B."""

    assumed: SomeSources

    def log_probability(self, truth: Truth) -> Quantity:
        return self.points(truth, 1).log_probability.map(np.atleast_1d)

    def points(self, truth: Truth, share: float) -> Cloud:
        """Plain draws: a search for each of the unlikely counts would take most of the time."""
        drawn, keys = truth.plain
        return drawn[keys == self.keys[0]]

    def moments(self, truth: Truth) -> Moments:
        self._refuse_spare(truth.phi)
        drawn, keys = truth.plain
        frame, is_inside = _Frame(self.assumed, truth.phi), keys == self.keys[0]
        inside = truth.cloud(self.keys[0])
        if inside.effective_size < 2 * SCRAMBLINGS or len(set(inside.scrambling)) < SCRAMBLINGS:
            raise BarelyReached(
                f"the samples barely reach the data that select {self.keys[0]} sources; "
                "raise samples="
            )
        # The moments over all data are known, so a likely region needs only the points outside it.
        is_likely = is_inside.mean() > 0.5
        cloud = drawn[~is_inside] if is_likely else inside
        laws = [frame.given(cloud.replica(r), is_likely) for r in range(SCRAMBLINGS + 1)]
        self._refuse_ties(laws)
        exact = self._at_own(truth.phi, laws, inside.log_probability)
        return Moments(Replicated[Law](laws[0], laws[1:]), SAMPLING, exact)

    def _refuse_spare(self, phi: Array) -> None:
        count, own = source_count(phi), self.assumed.count
        if count is not None and count < own:
            raise NoPseudoTrue(
                f"candidate {own} has more sources than phi, which has {count}, so the spare ones "
                "have no direction, and there is no unique pseudo-true vector; "
                f"bound(...).models[{count}] and those below it are not affected"
            )

    def _refuse_ties(self, laws: Sequence[Spread]) -> None:
        """Between equal sources, or at a power of zero, noise or rounding would pick the fit."""
        law, assumed, own = laws[0], self.assumed, self.assumed.count
        shifts = np.array([other.mean - law.mean for other in laws]) * MARGIN / SCRAMBLINGS**0.5
        shifts += 1e-5 * np.random.default_rng(0).normal(size=shifts.shape)
        means = law.typical + np.r_[shifts, -shifts] @ law.axes
        model, theta = assumed.model, law.start()
        near, holds = maximise(
            lambda at, rows: model.jet(means[rows], at), theta.repeat(len(means), axis=0), 1e-5
        )
        gaps = model.nearest(assumed.maximum_likelihood(means)[0], theta[0]) - near
        distances = -np.vecdot(gaps @ law.likelihood(theta, np.arange(1))[2][0], gaps)
        if not (holds.all() and np.all(distances < 0.01)):
            raise NoPseudoTrue(
                f"candidate {own} has no unique pseudo-true vector that the samples can show: two "
                "fits are equally good, as between sources of equal power, or a source is spare"
            )

    def _at_own(self, phi: Array, laws: Sequence[Spread], log_p: Quantity) -> Fit | None:
        """If the candidate holds the truth, the derivatives of log π are moments of the score."""
        if source_count(phi) != self.assumed.count:
            return None
        theta, converged = self.assumed.maximum_likelihood(phi[None])

        def log_pi(replica: int) -> Objective:
            score, cov, hessian = laws[replica].score_moments(theta)
            return lambda *_: (log_p[replica][None], score, cov + hessian)

        replicas = Lookup(SCRAMBLINGS, lambda r: log_pi(r + 1))
        return Fit(Quantity(theta), converged, Replicated(log_pi(0), replicas), SAMPLING)


class _Frame:
    """z is S, whitened along the eigenvectors of φ, less the identity. Its covariance is I/L."""

    def __init__(self, assumed: SomeSources, phi: Array) -> None:
        (values, vectors), units = np.linalg.eigh(matrices(phi)), np.eye(len(phi))
        self.assumed, self.phi, self.second = assumed, phi, units / assumed.model.snapshots
        self.axes = coordinates(congruent(vectors * values**0.5, matrices(units)))
        self.back = coordinates(congruent((vectors / values**0.5).conj().T, matrices(units)))

    def whole(self) -> Spread:
        return Spread(self.assumed, self.phi, self.axes, 0 * self.phi, self.second)

    def given(self, cloud: Cloud, is_outside: bool) -> Spread:
        """The law on these points, or else on all the others.

        The rule sees only eigenvalues, so the phases of z off its diagonal stay uniform. Those
        entries keep a mean of zero and are uncorrelated, which takes most of the noise away.
        """
        size, z = self.assumed.model.sensors, (cloud.x - self.phi) @ self.back
        weights = np.exp(cloud.log_weights) if is_outside else cloud.weights
        diagonal, squares = z[:, :size], (weights @ z[:, size:] ** 2).reshape(2, -1).mean(axis=0)
        mean = np.r_[weights @ diagonal, 0 * squares, 0 * squares]
        second = np.diag(np.r_[np.zeros(size), squares, squares])
        second[:size, :size] = diagonal.T * weights @ diagonal
        if is_outside:
            mean, second = (part / (1 - weights.sum()) for part in (-mean, self.second - second))
        return Spread(self.assumed, self.phi, self.axes, mean, second)


class WaxKailath(Sampling):
    """The count k with the least L (M − k) log(a/g) + `cost`·k (2M − k).

    a and g are the arithmetic and geometric means of the M − k least eigenvalues of S.
    """

    candidates: Sources
    outer_edge = False
    risk_samples = (2**13, 2**16)

    def __init__(self, candidates: Sources, cost: float) -> None:
        super().__init__(candidates)
        self.cost = cost

    def select(self, y: Array) -> Array:
        size, values = self.candidates.sensors, np.linalg.eigvalsh(matrices(y))
        values = np.maximum(values / values[:, -1:], 1e-300)
        rest = np.arange(1, size + 1)
        misfit = rest * np.log(values.cumsum(axis=1) / rest) - np.log(values).cumsum(axis=1)
        criterion = self.candidates.snapshots * misfit + self.cost * (size**2 - rest**2)
        return criterion[:, ::-1].argmin(axis=1)

    def event(self, key: Array) -> Count:
        event = Count(self.candidates.each[key], key, self.select)
        # The rule ignores the scale of S, which is all that the empty candidate can change.
        event.is_corrected = bool(key)
        return event

    def samples(self) -> Sequence[int]:
        usual = min(super().samples()[0], 2**16)
        return usual, 4 * usual

    def fixed(self, label: Label) -> Selector:
        return FixedCount(self.candidates, np.asarray(label))

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        others = np.arange(self.keys.size) != event.keys[0]
        return Quantity.through(lambda least: np.log(least @ others), self._least)

    @cached_property
    def _least(self) -> Quantity:
        """Each π_k at its least, among the limits in which each power is zero or infinite."""
        size, least = self.candidates.sensors, np.full((SCRAMBLINGS, self.keys.size), np.inf)
        for strong in range(size):
            if not least[:, strong:].any():
                break
            phi = coordinates(np.diag(np.where(np.arange(size) < strong, STRONG, 1)))
            effort = Effort(samples=FLOOR_SAMPLES if strong else self.samples()[0])
            keys = Truth(self.candidates.truth, phi, self.select, effort).plain[1]
            shares = (keys.reshape(SCRAMBLINGS, -1, 1) == np.arange(size)).mean(axis=1)
            is_less = (shares.sum(axis=0) < least.sum(axis=0)) & (np.arange(size) >= strong)
            least = np.where(is_less, shares, least)
        return Quantity(least.mean(axis=0), least)


class _Always(Count):
    def moments(self, truth: Truth) -> Moments:
        self._refuse_spare(truth.phi)
        law = _Frame(self.assumed, truth.phi).whole()
        self._refuse_ties([law] * 8)
        return Moments(Replicated[Law](law), CLOSED_FORM)


class FixedCount(Fixed):
    candidates: Sources
    risk_samples = WaxKailath.risk_samples

    def event(self, key: Array) -> Count:
        event = _Always(self.candidates.each[key], key, self.select)
        event.is_corrected = False
        return event

    def fixed(self, label: Label) -> Selector:
        return FixedCount(self.candidates, np.asarray(label))
