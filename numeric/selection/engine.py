"""Every verb, for any selector."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.inference.pieces import Region
from postselect.numeric.inference.targets import Chosen, Targets
from postselect.numeric.quantities import NUDGE, SCRAMBLINGS
from postselect.numeric.routes import CLOSED_FORM, Effort, Route
from postselect.numeric.selection import bounds, risks
from postselect.numeric.selection.fits import estimates
from postselect.numeric.selection.infinite import InfiniteMSE
from postselect.numeric.selection.keys import ByLabel, Label
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    SupportProbabilities,
    Total,
    first_label,
)
from postselect.numeric.selection.selector import Placement, Selector
from postselect.numeric.selection.solver import Solver
from postselect.numeric.selection.totals import refined
from postselect.numeric.selection.weights import Weights, truths

if TYPE_CHECKING:
    from postselect.numeric.selection.derivation import Derivation

LONG_DATA = 16


class Engine(Solver):
    def __init__(self, selector: Selector) -> None:
        self.selector, self.candidates = selector, selector.candidates
        self.keys, self.noise = selector.keys, self.candidates.noise
        self.size, self.dimension = self.candidates.size, self.candidates.dimension
        self.complex_data = self.candidates.complex_data
        self.complex_phi = self.complex_data and not self.candidates.is_stated
        self.reads_noise, self.is_fixed = selector.reads_noise, selector.is_fixed
        self.is_slow, self.row_labels = selector.is_slow, self.candidates.row_labels

    def select(self, x: Array) -> Array:
        if is_exact(x):
            return self.selector.select_exactly(x)
        return self.selector.select(self.candidates.reduce(x))

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.candidates.draw(phi, count, rng)

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        point = self._place(phi, effort).point
        return Weights.at(self.selector, point, effort).result(self.selector, point, effort)

    def _place(self, phi: Array, effort: Effort) -> Placement:
        if not self.candidates.is_stated:
            effort.refuse_digits()
        return self.candidates.place(phi)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        return self.estimate_given(x, None, interpretation, effort)

    def estimate_given(
        self, x: Array, keys: Array | None, interpretation: str, effort: Effort
    ) -> Estimate:
        selector, candidates = self.selector, self.candidates
        y = x if is_exact(x) else candidates.reduce(x)
        if keys is None:
            keys = selector.select_exactly(x) if is_exact(x) else selector.select(y)
        groups = list(estimates(selector, y, keys, interpretation, effort))
        width = max((assumed.dimension for _, assumed, _ in groups), default=0)
        kind = object if is_exact(x) else float
        theta = np.zeros((len(x), width), dtype=kind)
        phi = np.empty((len(x), self.dimension if candidates.is_stated else y.shape[1]), dtype=kind)
        converged = np.zeros(len(x), dtype=bool)
        route = Route.worst(found.route for *_, found in groups)
        is_sampled = route.is_sampled and not effort.rough
        phi_se, theta_se = (np.zeros((len(x), n * is_sampled)) for n in (self.dimension, width))
        for rows, assumed, found in groups:
            own, shown = found.theta, assumed.parameters(found.theta.value)
            d = shown.shape[1]
            phi[rows], theta[rows, :d] = assumed.phi(own.value), shown
            converged[rows] = found.converged
            if is_sampled and len(own.replicas):
                theta_se[rows, :d] = own.map(assumed.parameters).se
                for r in range(1, SCRAMBLINGS + 1):
                    moved = (assumed.phi(own.nudged(r)) - phi[rows]) / NUDGE
                    phi_se[rows] = np.hypot(phi_se[rows], candidates.restore(moved))
        phi[~converged] = np.nan
        phi, constant = candidates.restore(phi), candidates.constant(x)

        def by_label(values: Array) -> ByLabel[Array]:
            def rows_of(label: Label) -> Array:
                found, d = values[self.keys.matching(keys, label)], candidates.width(label)
                return found[:, :d].reshape(len(found), d)

            return self.keys.lookup(rows_of)

        details = {}
        if not effort.rough:
            route = route.plus(candidates.rounding(x, keys)).to_digits(effort.dps)
            details = {**selector.details(x, keys), **candidates.details(x, keys, theta)}
        return Estimate(
            selected=self.keys.selected(keys),
            phi=phi if constant is None else phi + constant,
            theta=by_label(theta),
            converged=converged,
            phi_se=phi_se / np.sqrt(SCRAMBLINGS * (SCRAMBLINGS - 1)) if is_sampled else None,
            theta_se=by_label(theta_se) if is_sampled else None,
            details=details,
            route=route,
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        selector, limits = self.selector, self.selector.limits
        limits.require(limits.bounds, "bounds")
        if interpretation != "naive":
            limits.require(limits.corrected_totals, f"the {interpretation} bound")
        placement = self._place(phi, effort)
        try:
            total, weights, effort = self._sum(placement, interpretation, effort)
        except bounds.NoPseudoTrue as error:
            if selector.is_fixed:
                raise
            weights = Weights.at(selector, placement.point, effort)
            total = Total(parts={}, route=weights.route, failure=str(error))
        one = partial(bounds.of_candidate, selector, placement.point, interpretation, effort)
        return Bound(
            **total.as_total(),
            interpretation=interpretation,
            probabilities=weights.result(selector, placement.point, effort),
            models=self.keys.lookup(one, effort.dps),
            first_order=not self.candidates.has_affine_maps,
        )

    def _sum(
        self, placement: Placement, interpretation: str, effort: Effort
    ) -> tuple[Total, Weights, Effort]:
        """The total (63). Linear candidates attain the naive one, which is then MSL's risk."""
        selector, samples = self.selector, self.selector.samples()
        run = partial(bounds.total, selector, interpretation)
        if interpretation == "naive" and self.candidates.is_linear:
            if (unselected := self._unselected()) is not None:
                return unselected, Weights.at(selector, placement.point, effort), effort
            if selector.listed(placement.point) is None:
                run = partial(risks.total, selector, interpretation, False, None)
        elif self._is_costly(effort) and interpretation != "naive":
            # The same error could take many times the samples that the naive bound does.
            effort = self._sum(placement, "naive", effort)[2]
        return refined(run, selector, placement, effort, samples)

    def _is_costly(self, effort: Effort) -> bool:
        is_sampled = self.selector.route.is_sampled and effort.samples is None
        return is_sampled and self.candidates.is_stated and self.size > LONG_DATA

    def _unselected(self) -> Total | None:
        if (found := self.selector.unselected()) is None:
            return None
        return Total(parts=found[0], lift=found[1], route=CLOSED_FORM)

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        selector, candidates, limits = self.selector, self.candidates, self.selector.limits
        is_plain = interpretation == "naive" or not selector.is_corrected
        # An affine estimate attains the biased bound when the true score is affine in all of x.
        is_attained = candidates.is_linear and (not as_bound or candidates.has_free_mean)
        if is_plain and is_attained and (unselected := self._unselected()) is not None:
            return unselected
        placement = self._place(phi, effort)
        if is_plain and is_attained:
            return self._sum(placement, "naive", effort)[0]
        if not is_plain:
            limits.require(limits.corrected_totals, "the risks of MSNL and PSML")
            limits.require(limits.biased_bounds if as_bound else np.inf, "their biased bounds")
        msl = None if is_plain else self._exact_msl(placement, effort)
        run = partial(risks.total, selector, interpretation, as_bound, msl)
        samples = selector.risk_samples
        try:
            return refined(run, selector, placement, effort, samples)[0]
        except InfiniteMSE:
            # A few bounded outliers look like a power tail until there are enough of them.
            more = min(16 * (effort.samples or samples[0]), selector.samples()[1])
            return refined(run, selector, placement, replace(effort, samples=more), samples)[0]

    def _exact_msl(self, placement: Placement, effort: Effort) -> risks.Exact | None:
        selector = self.selector
        if (unselected := self._unselected()) is not None:
            return risks.Exact(np.vstack([unselected.bias, unselected.matrix]))
        if not (selector.has_exact_moments and self.candidates.is_linear):
            return None
        sums = bounds.total(selector, "naive", truths(selector, placement.point, effort)[0])
        return risks.Exact(np.vstack([sums.bias.value, sums.matrix.value]), sums.shares)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        for targets, lines in self.candidates.targets(x, keys, contrasts):
            targets = replace(targets, route=self.selector.line_route.plus(targets.route.error))
            yield targets, self.selector.along(keys[targets.rows], lines)

    def chosen(self, key: Array) -> Chosen:
        return replace(self.candidates.chosen(key), note=self.selector.remark(key))

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        from postselect.numeric.selection.derivation import derivations

        return derivations(self.selector, interpretation, self.noise)

    def softened(self, scale: float) -> Engine:
        soft = Engine(self.selector.softened(scale))
        soft.noise = self.noise
        return soft

    def target_values(self, x: Array, keys: Array, contrasts: Array | None) -> Iterator[Targets]:
        return (targets for targets, _ in self.candidates.targets(x, keys, contrasts))

    def fixed(self, label: Label) -> Engine:
        return Engine(self.selector.fixed(label))

    def true_label(self, phi: Array) -> Label:
        label = self.candidates.true_label(phi)
        # Among equals, the one that the rule would select with no noise.
        return first_label(self.keys.selected(self.select(phi[None]))) if label is None else label

    def check_phi(self, phi: Array) -> None:
        self.selector.check_phi(phi)

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        if interpretation == "naive" or self.is_fixed:
            return False
        return self.selector.has_outer_edge(self.candidates.place(phi).point, interpretation)

    def errors(self, estimates: Array, phi: Array) -> Array:
        return self.candidates.errors(estimates, phi)

    def parameter_errors(self, label: Label, theta: Array, centre: Array) -> Array:
        if self.candidates.is_linear:
            return theta - centre
        return self.candidates.one(np.asarray(label)).model.nearest(theta, centre) - centre
