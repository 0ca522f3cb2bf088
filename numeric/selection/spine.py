"""The spine: any candidates and any rule. Structures such as `Radial` reduce to a small one."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.model import NumericModel
from postselect.numeric.quantities import Lookup, Probabilities
from postselect.numeric.selection import bounds, clouds, infinite, sampled_risk
from postselect.numeric.selection.conditional import SampledTruth, likelihood_at
from postselect.numeric.selection.derivation import Derivations
from postselect.numeric.selection.fits import Fit, fit
from postselect.numeric.selection.minima import Floors
from postselect.numeric.selection.regions import Probability, Region
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, Risk
from postselect.numeric.selection.solver import SAMPLED, Effort, Solver, exact_accuracy
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import (
    INTERPRETATIONS,
    Candidate,
    free_mean,
    has_affine_score,
)
from postselect.symbolic.selection.rules import Rule, always


class Spine(Solver):
    def __init__(
        self, candidates: Sequence[Candidate], rule: Rule, truth: Model, values: Mapping[Any, Any]
    ) -> None:
        self.candidates, self.rule, self.values = candidates, rule, values
        self.truth = NumericModel(truth, values)
        self.size, self.dimension = self.truth.size, self.truth.dimension
        self.count, self.complex_data = len(candidates), truth.complex
        self.is_sampled = not rule.is_exact
        self.regions = Lookup(self.count, self._region)
        self.true_log_p = Lookup(self.count, partial(Probability, rule, model=self.truth))
        self.floors = Floors(self.regions, self.truth)

    def _region(self, k: int) -> Region:
        candidate = self.candidates[k]
        model = NumericModel(candidate.model, {**self.values, **candidate.values})
        return Region(k, candidate, model, self.rule, self.select)

    @cached_property
    def free_truth(self) -> NumericModel | None:
        """The truth as a function of its mean, where that gives exact conditional moments."""
        if self.rule.is_exact and has_affine_score(self.truth.model):
            return NumericModel(free_mean(self.truth.model), self.values)
        return None

    def select(self, x: Array) -> Array:
        data = (x.astype(float) if is_exact(x) else x).view()
        data.flags.writeable = False
        selected = np.asarray(self.rule.select(data))
        if selected.shape != (len(x),):
            raise InputError(
                f"rule must return one index for each row of (batch, N) data, but gave shape "
                f"{selected.shape} for {x.shape}"
            )
        if selected.dtype.kind not in "biuf" or np.any(
            (selected < 0) | (selected >= self.count) | (selected != selected // 1)
        ):
            raise InputError(f"rule must return whole numbers from 0 to {self.count - 1}")
        return selected.astype(int, copy=False)

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.truth.draw(phi, count, rng)

    def accuracy(self, dps: int | None) -> str:
        """Of an exact route."""
        if dps is not None and dps > 15:
            stated = [self.truth.model.log_pdf]
            for region in self.regions:
                stated += [region.model.model.log_pdf, region.candidate.phi, region.log_pi.expr]
            if any(expr is not None and expr.has(sp.Float) for expr in stated):
                return "about 15 digits, as the problem holds floats; use Rationals, or values="
        return exact_accuracy(dps)

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities:
        return bounds.Conditioning(self, phi, effort).probabilities

    def fit(self, k: int, x: Array, interpretation: str, effort: Effort) -> Fit:
        """Maximise candidate k's objective at each row of x, without selecting again."""
        region = self.regions[k]
        start, converged = region.model.maximum_likelihood(x.astype(float) if is_exact(x) else x)
        interpretation = interpretation if region.is_corrected(interpretation) else "naive"
        if interpretation == "naive" and effort.dps is None:
            return Fit(start, converged)
        floor = self.floors.without(region, interpretation, x, effort)
        return fit(region, likelihood_at(region.model, x), start, interpretation, floor, effort)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        selected = self.select(x)
        sampled = self.is_sampled and interpretation != "naive"
        phi = np.empty((len(x), self.dimension), dtype=object if is_exact(x) else float)
        phi_se = np.zeros(phi.shape) if sampled else None
        converged = np.zeros(len(x), dtype=bool)
        fits: dict[int, Fit] = {}
        for k in np.unique(selected).tolist():
            rows, region = np.flatnonzero(selected == k), self.regions[k]
            found = fits[k] = self.fit(k, x[rows], interpretation, effort)
            found.theta[~found.converged] = np.nan
            phi[rows], converged[rows] = region.phi(found.theta), found.converged
            if phi_se is not None and found.replicas is not None:
                phi_se[rows] = found.se_of(region.phi)
        phi[~converged] = np.nan

        def theta(k: int) -> Array:
            return fits[k].theta if k in fits else np.empty((0, self.regions[k].model.dimension))

        def theta_se(k: int) -> Array:
            exact = k not in fits or fits[k].replicas is None
            return np.zeros(theta(k).shape) if exact else fits[k].se_of(lambda theta: theta)

        method = "maximum likelihood" if interpretation == "naive" else "Newton's method from MSL"
        return Estimate(
            selected,
            phi,
            self.per_candidate(theta),
            converged,
            f"{method}, with π_k by sampling" if sampled else method,
            SAMPLED if sampled else self.accuracy(effort.dps),
            phi_se,
            self.per_candidate(theta_se) if sampled else None,
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        return bounds.refined(
            lambda effort: bounds.total_bound(self, phi, interpretation, effort),
            effort,
            clouds.default_samples(self.size),
            self.size,
        )

    def _is_linear(self, interpretation: str) -> bool:
        """Whether the estimate is affine in x on each region, and so attains the naive bound."""
        return all(
            region.is_linear and not region.is_corrected(interpretation) for region in self.regions
        )

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        if not self._is_linear(interpretation):
            return sampled_risk.risk(self, phi, interpretation, effort)
        bound = self.bound(phi, "naive", effort)
        return Risk(estimator=INTERPRETATIONS[interpretation], **bound.as_total())

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        # An affine estimate attains the bound when the true score is affine in all of x.
        free = self.truth.model.is_linear_gaussian and self.dimension == self.size
        if not (free and self._is_linear(interpretation)):
            return sampled_risk.biased_bound(self, phi, interpretation, effort)
        bound = self.bound(phi, "naive", effort)
        return BiasedBound(estimator=INTERPRETATIONS[interpretation], **bound.as_total())

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        if interpretation == "naive" or self.rule.outer_edge is False:
            return ""
        truth = SampledTruth(self.truth, phi, self.select, clouds.PILOT, 0)
        for region in self.regions:
            if not region.is_corrected(interpretation):
                continue
            if self.rule.outer_edge:
                x = self.draw(phi, 4, np.random.default_rng(0))
            else:
                x = truth.cloud(region.k).x
                linear = region.model.model.is_linear_gaussian
                if not (linear and len(x) and infinite.has_outer_edge(region, x)):
                    continue
            # A positive floor in Z_k keeps the normalized estimate within bounds.
            if self.floors.without(region, interpretation, x, Effort()).value == -np.inf:
                return infinite.OUTER_EDGE
        return ""

    def derive(self, interpretation: str) -> Derivations:
        return Derivations(
            self.candidates, self.rule, self.truth.model, interpretation, lambda exact: self
        )

    def fixed(self, k: int) -> "Spine":
        return Spine(self.candidates, always(self.regions[k].k), self.truth.model, self.values)

    def true_candidate(self, phi: Array) -> int:
        x = self.draw(phi, 16, np.random.default_rng(0))
        log_pdf = self.truth.log_pdf(x, phi)
        for region in sorted(self.regions, key=lambda region: region.model.dimension):
            theta = region.preimage(phi, region.model.maximum_likelihood(x[:1])[0][0])
            if np.allclose(region.model.log_pdf(x, theta), log_pdf, rtol=1e-9, atol=1e-7):
                return region.k
        raise InputError(
            "phi belongs to none of the candidates, so there is no oracle among them; "
            "ps.crb(truth) gives the true family's own bound"
        )
