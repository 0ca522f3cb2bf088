"""A problem whose rule sees x + ω, where Cov ω = scale²·Cov x. Its data are x beside ω."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference import randomised
from postselect.numeric.inference.intervals import Groups
from postselect.numeric.inference.pieces import Pieces, Region
from postselect.numeric.inference.targets import Chosen, Targets
from postselect.numeric.routes import Effort, Route
from postselect.numeric.selection.keys import ByLabel, Label
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver

if TYPE_CHECKING:
    from postselect.numeric.selection.derivation import Derivation

METHOD = "a normal density times the chance of the selection, by quadrature"


class Randomised(Solver):
    """`plain` selects and knows the regions. `soft` has the probabilities that ω leaves."""

    def __init__(self, plain: Solver, scale: float) -> None:
        self.plain, self.soft, self.scale = plain, plain.softened(scale), scale
        self.keys, self.noise, self.row_labels = plain.keys, plain.noise, plain.row_labels
        self.size, self.dimension, self.is_fixed = plain.size, plain.dimension, plain.is_fixed
        self.complex_data, self.complex_phi = plain.complex_data, plain.complex_phi
        self.is_slow = self.soft.is_slow

    def perturbation(self, count: int, rng: np.random.Generator) -> Array:
        return self.scale * self.plain.draw_noise(count, rng)

    def select(self, x: Array) -> Array:
        return self.plain.select(x[:, : self.size] + x[:, self.size :])

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([self.plain.draw(phi, count, rng), self.perturbation(count, rng)])

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        return self.soft.probabilities(phi, effort)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        return self.soft.estimate_given(x[:, : self.size], self.select(x), interpretation, effort)

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        return self.soft.bound(phi, interpretation, effort)

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        return self.soft.risk(phi, interpretation, as_bound, effort)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """The estimates are those of x, and the pieces lie along the line through x + ω."""
        own, seen = x[:, : self.size], x[:, : self.size] + x[:, self.size :]
        found = self.plain.target_values(own, keys, contrasts)
        for targets, (moved, region) in zip(
            found, self.plain.lines(seen, keys, contrasts), strict=True
        ):
            shift = ((moved.estimate - targets.estimate) / targets.error).reshape(-1, 1)
            route = Route(METHOD, max(moved.route.error, 1e-9), caveat=moved.route.caveat)
            pieces = Pieces(*(ends + shift for ends in Pieces.joined([cast(Pieces, region)])))
            yield Targets(targets.rows, targets.estimate, targets.sd, route), pieces

    def pivot(self, groups: Groups, level: float) -> tuple[Array, Array]:
        null = np.concatenate([(-t.estimate / t.error).ravel() for t, _ in groups])
        pieces = Pieces.joined([cast(Pieces, region) for _, region in groups])
        return randomised.limits_and_p_value(pieces, null, level, self.scale)

    def chosen(self, key: Array) -> Chosen:
        return self.plain.chosen(key)

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        return self.soft.derive(interpretation)

    def fixed(self, label: Label) -> Solver:
        return self.plain.fixed(label)

    def true_label(self, phi: Array) -> Label:
        return self.plain.true_label(phi)

    def check_phi(self, phi: Array) -> None:
        self.plain.check_phi(phi)

    def errors(self, estimates: Array, phi: Array) -> Array:
        return self.plain.errors(estimates, phi)

    def parameter_errors(self, label: Label, theta: Array, centre: Array) -> Array:
        return self.plain.parameter_errors(label, theta, centre)
