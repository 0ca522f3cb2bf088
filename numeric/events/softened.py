"""Selection that sees x + ω, where Cov ω = scale²·Cov x.

With τ² = 1 + scale², π_k is that of the same rule under noise τ times as large: the wide problem.
For Gaussian data, log f_k is τ² times the wide problem's own, up to a constant. And given x + ω,
the data are Gaussian about a point 1/τ² of the way to it from their mean. So every result is the
wide problem's, with scale² times the likelihood of no selection added.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Lines, Pieces
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.quantities import Lift, Quantity, Replicated, replica_numbers
from postselect.numeric.routes import Effort
from postselect.numeric.sampling.clouds import Cloud, sobol_normals
from postselect.numeric.selection.keys import Label, equal
from postselect.numeric.selection.selector import (
    Assumed,
    Event,
    Fit,
    Law,
    Moments,
    Parametrised,
    Parts,
    Selector,
    Statement,
)
from postselect.numeric.selection.truth import Truth

if TYPE_CHECKING:
    from postselect.symbolic.selection.derivation import RegionFormulas


@dataclass(frozen=True, eq=False)
class Blend:
    """A law of the wide problem, plus `weight` times the likelihood of some `plain` data."""

    assumed: Parametrised
    law: Law
    plain: Law
    weight: float

    @property
    def typical(self) -> Array:
        return self.law.typical

    def _unselected(self, theta: Array, rows: Array) -> Jet:
        whole = self.assumed.log_normaliser(theta, rows)
        return formulas.minus(self.plain.likelihood(theta, rows), whole)

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        return _sum(self.law.likelihood(theta, rows), self._unselected(theta, rows), self.weight)

    def start(self) -> Array:
        own = self.law.start()
        if self.plain is self.law or not self.assumed.is_linear:
            return own
        return (own + self.weight * self.plain.start()) / (1 + self.weight)

    def score_moments(self, theta: Array) -> Jet:
        _, mean, hessian = self._unselected(theta, np.arange(len(theta)))
        information = -hessian
        if isinstance(self.assumed, Assumed) and not self.assumed.is_linear:
            model = self.assumed.model
            centre = model.from_normals(theta[0], np.zeros((1, model.uniforms or 0)))
            information = -model.jet(centre, theta)[2]
        return _sum(self.law.score_moments(theta), (mean, information, hessian), self.weight)


def _sum(first: Jet, second: Jet, weight: float) -> Jet:
    a, b, c = (mine + weight * theirs for mine, theirs in zip(first, second, strict=True))
    return a, b, c


class SoftEvent(Event):
    def __init__(self, wide: Event, selector: Softened) -> None:
        self.wide, self.selector, self.weight = wide, selector, selector.scale**2
        self.assumed, self.keys, self.is_corrected = wide.assumed, wide.keys, wide.is_corrected

    def observed(self, y: Array) -> Law:
        law = self.wide.observed(y)
        return Blend(self.assumed, law, law, self.weight)

    def log_probability(self, truth: Truth) -> Quantity:
        return self.wide.log_probability(truth)

    def moments(self, truth: Truth) -> Moments:
        found = self.wide.moments(truth)
        plain = self.wide.observed(_mean(truth).repeat(len(self.keys), axis=0))
        laws: list[Law] = [
            Blend(self.assumed, found.laws[r], plain, self.weight)
            for r in replica_numbers(found.laws)
        ]
        return replace(found, laws=Replicated(laws[0], laws[1:]))

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        return self.wide.maximise(law, interpretation, floor, effort)

    def log_pi(self, theta: Array, effort: Effort) -> Replicated[Objective]:
        return self.wide.log_pi(theta, effort)

    def points(self, truth: Truth, share: float) -> Cloud:
        cloud, rows = self.wide.points(truth, share), None
        if truth.has_drawn:
            rows = equal(truth.plain[1], self.keys[0])
            rows = rows if np.array_equal(truth.plain[0].x[rows], cloud.x) else None
        return self.selector.data_behind(cloud, truth, rows)


def _mean(truth: Truth) -> Array:
    return truth.model.from_normals(truth.phi, np.zeros((1, truth.model.uniforms or 0)))


class Softened(Selector):
    """`wide` is the rule under the wider noise, whose draws stand for x + ω."""

    def __init__(self, narrow: Selector, wide: Selector, scale: float) -> None:
        self.narrow, self.wide, self.scale = narrow, wide, scale
        self.candidates, self.limits, self.route = wide.candidates, wide.limits, wide.route
        self.is_fixed, self.is_corrected = wide.is_fixed, wide.is_corrected
        self.is_slow, self.has_exact_moments = wide.is_slow, wide.has_exact_moments
        self.risk_samples = wide.risk_samples

    def select(self, y: Array) -> Array:
        return self.wide.select(y)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        return ((rows, SoftEvent(event, self)) for rows, event in self.wide.events(keys, y))

    def along(self, keys: Array, lines: Lines) -> Pieces:
        return self.wide.along(keys, lines)

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        assert isinstance(event, SoftEvent)
        return self.wide.log_floor(event.wide, typical, effort)

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        return False

    def formulas(self, label: Label, interpretation: str) -> RegionFormulas:
        stated = self.narrow.formulas(label, interpretation)
        if self.is_fixed:
            return stated
        least = () if stated.log_minima == () else None
        return replace(stated, closed_log_pi=None, closed_log_p=None, log_minima=least)

    def statement(self, label: Label) -> Statement:
        return self.narrow.statement(label)

    def unselected(self) -> tuple[Parts, Lift] | None:
        return self.narrow.unselected()

    def fixed(self, label: Label) -> Selector:
        return self.narrow.fixed(label)

    def is_possible(self, label: Label) -> bool:
        return self.wide.is_possible(label)

    def listed(self, point: Array) -> Array | None:
        return self.wide.listed(point)

    def log_probabilities(self, keys: Array, truth: Truth) -> Quantity:
        return self.wide.log_probabilities(keys, truth)

    def samples(self) -> Sequence[int]:
        return self.wide.samples()

    def data_behind(self, cloud: Cloud, truth: Truth, rows: Array | slice | None) -> Cloud:
        size, rng = truth.model.uniforms or 0, truth.effort.rng(8)
        if rows is None:
            normals = rng.standard_normal((len(cloud), size))
        else:  # Further coordinates of the same Sobol points.
            normals = sobol_normals(truth.samples, 2 * size, rng)[rows, size:]
        mean, spread = _mean(truth), 1 + self.scale**2
        noise = truth.model.from_normals(truth.phi, normals) - mean
        return replace(cloud, x=mean + (cloud.x - mean + self.scale * noise) / spread)
