"""The engine, for users who hold snapshots and covariance matrices and not their coordinates."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array
from postselect.numeric.candidates.sources import Sources
from postselect.numeric.models.wishart import coordinates, matrices
from postselect.numeric.routes import Effort
from postselect.numeric.selection.derivation import Derivation, Derivations
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.results import Estimate
from postselect.symbolic.errors import DerivationError, InputError, LimitError

MAX_SPREAD = 1e8
"""Of the eigenvalues of φ. Rounding takes this factor from the noise's digits."""
MAX_POWER = 1e60


class SourceEngine(Engine):
    candidates: Sources

    @property
    def phi_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.candidates.sensors,) * 2

    def flat_data(self, x: ArrayLike) -> Array:
        data = as_array(x, "x", allow_complex=True)
        shape = self.candidates.sensors, self.candidates.snapshots
        if data.ndim > 3 or data.shape[-2:] != shape:
            raise InputError(
                f"x must be sensors × snapshots, {shape}, or a batch of such matrices, not "
                f"{data.shape}{'; transpose it' * (data.shape[-2:] == shape[::-1])}"
            )
        with np.errstate(all="ignore"):
            S = data @ data.conj().mT / shape[1]
        values = _eigenvalues(S, "x")
        if np.any(values[..., 0] <= 1e-14 * values[..., -1]):
            raise InputError(
                "the sample covariance of x is singular, and the rule needs noise on every "
                "sensor; leave out a sensor that is dead or repeated"
            )
        return coordinates(S)

    def flat_phi(self, phi: ArrayLike) -> Array:
        R = as_array(phi, "phi", allow_complex=True)
        if R.shape != self.phi_shape:
            raise InputError(
                f"phi must be the covariance matrix A P Aᴴ + v I, of shape {self.phi_shape}, "
                f"not {R.shape}"
            )
        if np.abs(R - R.conj().T).max() > 1e-10 * np.abs(R).max():
            raise InputError("phi must be Hermitian; is a .conj() missing from A P Aᴴ?")
        values = _eigenvalues(R, "phi")
        if values[0] <= 1e-15 * values[-1]:
            raise InputError("phi must be positive definite; add the noise's v I to A P Aᴴ")
        if values[-1] > MAX_SPREAD * values[0]:
            raise LimitError(f"the eigenvalues of phi are limited to a ratio of {MAX_SPREAD:g}")
        return coordinates(R)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        if effort.dps is not None:
            raise InputError("sources are fitted in float64; leave dps out")
        found = super().estimate(x, interpretation, effort)
        errors = None if found.phi_se is None else np.abs(matrices(found.phi_se))
        return replace(found, phi=matrices(found.phi), phi_se=errors)

    def errors(self, estimates: Array, phi: Array) -> Array:
        return (estimates - matrices(phi)).reshape(len(estimates), -1)

    def fixed(self, label: Label) -> SourceEngine:
        return SourceEngine(self.selector.fixed(label))

    def derive(self, interpretation: str) -> Derivations:
        selector = self.selector

        def build(k: int) -> Derivation:
            return _FormulasOnly(selector.formulas(k, interpretation), lambda _: selector, k, None)

        return Derivations(selector, interpretation, build)


class _FormulasOnly(Derivation):
    def at(self, *_: object, **__: object) -> NoReturn:
        raise DerivationError(
            "the formulas for sources have no .at; bound(phi, ...).models[k] has A and B, and "
            "ps.lambdify evaluates a naive score"
        )


def _eigenvalues(R: Array, name: str) -> Array:
    power = np.abs(R).max(axis=(-2, -1))
    if not np.all((power < MAX_POWER) & ((power > 1 / MAX_POWER) | (power == 0))):
        raise LimitError(f"the power of {name} must be within {MAX_POWER:g} of 1; change its units")
    return np.linalg.eigvalsh(R)
