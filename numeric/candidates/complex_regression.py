"""Subsets of a complex design's columns, under circular white noise with E|w|² = σ².

In real and imaginary parts this is a real regression of twice the size, with half the variance,
whose columns enter in pairs. `InParts` gives the results back in complex numbers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import (
    MAX_DIGITS,
    Array,
    as_array,
    is_exact,
    join_parts,
    noise_level,
    stack_parts,
    to_mpmath,
    working_digits,
)
from postselect.numeric.candidates.designs import Design, column_names
from postselect.numeric.candidates.frames import as_real, hermitian
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.inference.pieces import Region
from postselect.numeric.inference.targets import Chosen, Targets, in_parts
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift
from postselect.numeric.routes import Effort
from postselect.numeric.selection.keys import ByLabel, Label, Masks, Orders
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    RegionBound,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.numeric.selection.derivation import Derivation


def is_complex(X: ArrayLike, asked: bool | None) -> bool:
    """Whether the user asked for complex data, or gave a complex design."""
    return np.iscomplexobj(as_array(X, "X", allow_complex=asked is not False)) or bool(asked)


def design_in_parts(X: ArrayLike) -> Design:
    """2N × 2M. Columns j and M + j take the real and imaginary parts of coefficient j."""
    matrix = as_array(X, "X", allow_complex=True)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise InputError(f"X must be an N × M matrix with some entries, not {matrix.shape}")
    given = matrix = as_real(matrix.reshape(len(matrix), -1))
    if is_exact(np.asarray(X)):
        with working_digits(MAX_DIGITS):
            given = as_real(to_mpmath(X).reshape(len(matrix) // 2, -1))
    return Design(matrix, given, column_names(X), getattr(X, "axes", [None])[0])


def noise_in_parts(noise: Noise) -> Noise:
    """White noise's real and imaginary parts, each with half the variance."""
    half = replace(noise, size=2 * noise.size)
    if noise.is_unknown:
        return half
    half = replace(half, sigma=noise.sigma / np.sqrt(2))
    if noise.given is None:
        return half
    with working_digits(MAX_DIGITS):
        return replace(half, given=to_mpmath(noise.given).item() / mpmath.sqrt(2))


class PairedOrders(Orders):
    """The first k of `size` complex columns."""

    def mask(self, keys: Array) -> Array:
        return np.tile(super().mask(keys), 2)

    def covering(self, needed: Array) -> Label:
        return super().covering(np.logical_or(*np.split(needed, 2)))


class PairedMasks(Masks):
    """A support among `size` complex columns."""

    def mask(self, keys: Array) -> Array:
        return np.tile(super().mask(keys), 2)

    def covering(self, needed: Array) -> Label:
        return np.logical_or(*np.split(needed, 2))


def in_pairs(matrix: Array) -> Array:
    """Each complex column's two real ones, side by side."""
    return matrix.reshape(len(matrix), 2, -1).swapaxes(1, 2).reshape(matrix.shape)


class ComplexRegression(Regression):
    """Takes `design_in_parts(X)`, and the complex data's own noise. Solve it within `InParts`.

    A rule sees real y. Columns j and M + j of `R` are orthogonal and equally long, and their
    products with y are the two parts of column j's product with the data. If the columns are
    `independent`, the jth of them adds coordinates 2j and 2j + 1 of y.
    """

    def __init__(
        self,
        design: Design,
        noise: Noise,
        keys: PairedOrders | PairedMasks,
        stem: str = "beta",
        *,
        independent: bool = False,
    ) -> None:
        paired = replace(design, matrix=in_pairs(design.matrix))
        super().__init__(paired, noise_in_parts(noise), keys, stem, independent=independent)
        self.design, self.R = design, np.hstack([self.R[:, ::2], self.R[:, 1::2]])


def _joined_parameters(theta: Array) -> Array:
    """An odd entry at the end is an unknown variance, of which each part has half."""
    even = theta.shape[-1] // 2 * 2
    return np.concatenate([join_parts(theta[..., :even]), 2 * theta[..., even:]], axis=-1)


def _joined_errors(errors: Array) -> Array:
    """Standard errors of the moduli."""
    return np.abs(_joined_parameters(errors))


def _scaled(matrix: Array, factor: float) -> Array:
    """For θ with the whole variance as its last entry, where it has one."""
    scale = np.r_[np.ones(len(matrix) // 2 * 2), [factor] * (len(matrix) % 2)]
    return matrix * np.outer(scale, scale)


def _joined_lift(lift: Lift) -> Lift:
    return Lift(
        lambda core: join_parts(lift.vector(core)),
        lambda core: hermitian(lift.matrix(core)),
        lift.trace,
    )


def _joined_region(region: RegionBound) -> RegionBound:
    lift, information = region.lift, region.information_lift

    def covariance(core: Array) -> Array:
        return _scaled(lift.matrix(core), 2)

    return replace(
        region,
        lift=Lift(
            lambda core: _joined_parameters(lift.vector(core)),
            covariance,
            lambda core: np.trace(covariance(core)),
        ),
        information_lift=Lift(matrix=lambda core: _scaled(information.matrix(core), 0.5)),
    )


def _weights(contrasts: Array | None) -> Array | None:
    return None if contrasts is None else in_parts(contrasts)


class InParts(Solver):
    """Complex data, for a solver of their real and imaginary parts. `noise` is the user's."""

    complex_data = complex_phi = True
    noise: Noise

    def __init__(self, real: Solver, noise: Noise, sigma: float | None = None) -> None:
        self.real, self.noise, self.keys = real, noise, real.keys
        self.size = self.dimension = noise.size
        self.reads_noise, self.is_fixed = real.reads_noise, real.is_fixed
        self.is_slow, self.row_labels, self.sigma = real.is_slow, real.row_labels, sigma

    @property
    def units(self) -> str:
        return "" if self.sigma else self.noise.units

    def at_sigma(self, sigma: float | None) -> Solver:
        if not self.noise.is_unknown:
            return super().at_sigma(sigma)
        level = 1.0 if sigma is None else noise_level(sigma)
        return InParts(self.real.at_sigma(level / np.sqrt(2)), self.noise, sigma)

    def select(self, x: Array) -> Array:
        return self.real.select(stack_parts(x))

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return join_parts(self.real.draw(stack_parts(phi), count, rng))

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        return self._once(self.real.probabilities(stack_parts(phi), effort))

    def _once(
        self, found: Probabilities | SupportProbabilities
    ) -> Probabilities | SupportProbabilities:
        """A column's two parts are kept together."""
        if isinstance(found, Probabilities):
            return found
        own, se = slice(self.keys.size), found.inclusion_se
        return replace(
            found, inclusion=found.inclusion[own], inclusion_se=None if se is None else se[own]
        )

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        return self._joined(self.real.estimate(stack_parts(x), interpretation, effort), effort)

    def estimate_given(
        self, x: Array, keys: Array | None, interpretation: str, effort: Effort
    ) -> Estimate:
        real = self.real.estimate_given(stack_parts(x), keys, interpretation, effort)
        return self._joined(real, effort)

    def softened(self, scale: float) -> InParts:
        return InParts(self.real.softened(scale), self.noise, self.sigma)

    def _joined(self, real: Estimate, effort: Effort) -> Estimate:
        lookup = self.keys.lookup
        theta = lookup(lambda label: _joined_parameters(real.theta.at(label)), effort.dps)
        found = replace(real, phi=join_parts(real.phi), theta=theta)
        if real.phi_se is None:
            return found
        errors = lookup(lambda label: _joined_errors(real.theta_se.at(label)))
        return replace(found, phi_se=_joined_errors(real.phi_se), theta_se=errors)

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        real = self.real.bound(stack_parts(phi), interpretation, effort)
        return replace(
            real,
            lift=_joined_lift(real.lift),
            probabilities=self._once(real.probabilities),
            models=self.keys.lookup(lambda label: _joined_region(real.models.at(label))),
        )

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        real = self.real.risk(stack_parts(phi), interpretation, as_bound, effort)
        return replace(real, lift=_joined_lift(real.lift))

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        return self.real.targets(stack_parts(x), keys, _weights(contrasts))

    def lines(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        return self.real.lines(stack_parts(x), keys, _weights(contrasts))

    def target_values(self, x: Array, keys: Array, contrasts: Array | None) -> Iterator[Targets]:
        return self.real.target_values(stack_parts(x), keys, _weights(contrasts))

    def chosen(self, key: Array) -> Chosen:
        both = self.real.chosen(key)
        return replace(both, entries=both.entries[: len(both.entries) // 2])

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        return self.real.derive(interpretation)

    def fixed(self, label: Label) -> InParts:
        return InParts(self.real.fixed(label), self.noise, self.sigma)

    def true_label(self, phi: Array) -> Label:
        return self.real.true_label(stack_parts(phi))

    def check_phi(self, phi: Array) -> None:
        self.real.check_phi(stack_parts(phi))

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        return self.real.has_outer_edge(stack_parts(phi), interpretation)
