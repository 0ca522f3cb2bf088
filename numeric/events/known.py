"""An event whose probability the rule gives: as a formula, or as numbers with their derivatives."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.events.laws import DataLaw, has_affine_score
from postselect.numeric.events.sampled import Sampled
from postselect.numeric.models.information import evaluate
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.quantities import Quantity, Replicated
from postselect.numeric.routes import Effort, Route
from postselect.numeric.sampling.clouds import Select
from postselect.numeric.selection.fits import PARTS, climb, difference, normalisers
from postselect.numeric.selection.selector import Assumed, Fit, Law, Moments, Parts
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.rules import Rule

FAR_TAIL = -30.0
"""Below this log p_k, conditional moments lose digits in float64, and go through mpmath."""
FORMULA, QUADRATURE = Route("closed form", 1e-13), Route("quadrature", 1e-10)


@lru_cache(maxsize=1024)
def _jet_of(expr: sp.Expr, model: Model) -> list[sp.Basic]:
    return list(interpretations.Jet.of(expr, model.params))


@lru_cache(maxsize=256)
def _free_mean(truth: NumericModel) -> NumericModel:
    return NumericModel(interpretations.free_mean(truth.model), truth.values)


class Probability:
    """The log probability of region k under one model."""

    def __init__(self, rule: Rule, k: int, model: NumericModel) -> None:
        self.rule, self.k, self.model = rule, k, model

    @cached_property
    def expr(self) -> sp.Expr | None:
        if self.rule.log_probability is None:
            return None
        expr = self.rule.log_probability(self.k, self.model.model)
        if not isinstance(expr, sp.Expr | int | float):
            raise InputError(f"log_probability must return a SymPy expression, not {expr!r}")
        return sp.sympify(expr)

    @cached_property
    def is_constant(self) -> bool:
        if not self.model.dimension:
            return True
        return self.expr is not None and not self.expr.has(*self.model.model.blocks)

    @cached_property
    def _value(self) -> Callable[[Array], tuple[Array]]:
        return self.model.function([self.expr])

    @cached_property
    def _jet(self) -> Callable[[Array], Jet]:
        return self.model.function(_jet_of(self.expr, self.model.model))

    def value(self, theta: Array) -> Array:
        if self.rule.jet is not None:
            return self.rule.jet(self.k, self.model, theta, False)[0]
        return np.broadcast_to(self._value(theta)[0], theta.shape[:-1])

    def __call__(self, theta: Array, rows: Array | None = None) -> Jet:
        if self.is_constant:
            return formulas.constant(self.value(theta), theta)
        if self.rule.jet is not None:
            return self.rule.jet(self.k, self.model, theta, True)
        value, slope, bend = self._jet(theta)
        return value, slope, formulas.square(bend, theta)


class Known(Sampled):
    """The moments are exact too for Gaussian data with a known covariance, and else are sampled.

    `k` is what `rule` calls this event. `truth.phi` may be a batch.
    """

    def __init__(
        self, assumed: Assumed, key: Array, select: Select, rule: Rule, k: int, truth: NumericModel
    ) -> None:
        super().__init__(assumed, key, select)
        self.rule, self.k, self.truth = rule, k, truth
        self.pi, self.p = Probability(rule, k, assumed.model), Probability(rule, k, truth)
        self.is_corrected = not self.pi.is_constant

    @cached_property
    def route(self) -> Route:
        if self.rule.jet is not None:
            return QUADRATURE
        stated = [self.truth.model.log_pdf, self.assumed.model.model.log_pdf, self.pi.expr]
        return replace(FORMULA, digits=15) if sp.Tuple(*stated).has(sp.Float) else FORMULA

    @cached_property
    def has_exact_moments(self) -> bool:
        return interpretations.has_affine_score(self.truth.model) and has_affine_score(self.assumed)

    def log_probability(self, truth: Truth) -> Quantity:
        return Quantity(self.p.value(np.atleast_2d(truth.phi)))

    @cached_property
    def _of_mean(self) -> tuple[Callable[[Array], tuple[Array, Array]], Probability]:
        model = self.truth.model
        log_p = Probability(self.rule, self.k, _free_mean(self.truth))
        return self.truth.function([model.mean, model.cov]), log_p

    def exact_law(self, phi: Array) -> tuple[DataLaw, Array]:
        """μ and Σ from the derivatives of log p_k, and log p_k, for a batch of φ."""
        moments, log_p = self._of_mean
        mean, cov = moments(phi)
        jet = log_p(mean)
        mu, Sigma = formulas.conditional_moments(mean, formulas.square(cov, mean), jet)
        return DataLaw(self.assumed, mu, Sigma, phi[0]), jet[0]

    def moments(self, truth: Truth) -> Moments:
        if not self.has_exact_moments:
            return replace(super().moments(truth), exact=None)
        law, log_p = self.exact_law(np.atleast_2d(truth.phi))
        # Σ is a difference of ratios as large as log p, each as uncertain as log p.
        loss = 0 if is_exact(log_p) else 1e-16 * np.max(np.abs(log_p)) ** 3
        return Moments(Replicated[Law](law), self.route.plus(loss if self.rule.jet is None else 0))

    def extra_digits(self, truth: Truth) -> int:
        if self.rule.jet is not None or not self.has_exact_moments:
            return 0
        log_p = float(self.log_probability(truth).value[0])
        return int(3 * np.log10(-log_p)) if -np.inf < log_p < FAR_TAIL else 0

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        log_z = normalisers(self.log_pi(np.empty(0), effort), interpretation, floor)
        start = law.start()
        if isinstance(law, DataLaw) and law.phi is not None and interpretation == "selective":
            start = self._near_truth(law.phi, start)
        objective = difference(law.likelihood, log_z.value)
        theta, converged = climb(objective, start, effort, corrects=True)
        route = replace(
            self.route, method=f"Newton's method from MSL, with π_k by {self.route.method}"
        )
        return Fit(Quantity(theta), converged, log_z, route)

    def _near_truth(self, phi: Array, start: Array) -> Array:
        """Where each step is costly. This is the maximum if a linear candidate holds the truth."""
        is_costly = self.rule.jet is not None and self.assumed.is_linear
        return self.assumed.preimage(phi, start) if is_costly else start

    def log_pi(self, theta: Array, effort: Effort) -> Replicated[Objective]:
        return Replicated(self.pi)

    def known_parts(self, truth: Truth) -> tuple[Parts, Route] | None:
        """The MCRB (6), where this candidate is always selected and that saves sampling."""
        model = self.assumed.model
        is_certain = self.p.is_constant and self.log_probability(truth).value[0] == 0
        if not (is_certain and model.dimension) or self.has_exact_moments:
            return None
        with suppress(DerivationError, ConvergenceError):
            near = self.assumed.preimage(truth.phi.astype(float), np.ones((1, model.dimension)))
            values = _by_block(model, near[0]) | model.values | _by_block(self.truth, truth.phi)
            found = evaluate(model.model, self.truth.model, None, values, truth.effort.dps)
            if not found.is_sampled:
                parts = found.pseudo_true, found.A, found.B, found.matrix
                batch = (Quantity(np.asarray(part)[None]) for part in parts)
                return dict(zip(PARTS, batch, strict=True)), Route(found.method, found.accuracy)
        return None


def _by_block(model: NumericModel, theta: Array) -> dict[sp.Basic, Array]:
    parts = np.split(theta, np.cumsum(model.widths)[:-1]) if model.widths else []
    pairs = zip(model.model.blocks, parts, strict=True)
    return {block: part[0] if block.is_Symbol else part for block, part in pairs}
