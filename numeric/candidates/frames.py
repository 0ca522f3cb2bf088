"""A column space and a noise covariance, as coordinates in which the noise is white and real."""

from collections.abc import Callable
from functools import cached_property

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, is_exact, join_parts, stack_parts
from postselect.numeric.candidates.designs import cholesky, orthonormalise
from postselect.numeric.linalg import solve
from postselect.numeric.quantities import Lift, check_dense

SHORT = 8


def as_real(matrix: Array) -> Array:
    """The matrix that acts on stacked parts as `matrix` does on complex vectors."""
    return np.hstack([stack_parts(matrix, 0), stack_parts(1j * matrix, 0)])


def hermitian(real: Array) -> Array:
    """E[e eᴴ], from the second moments of e's stacked parts."""
    return join_parts(join_parts(real).conj().T).T


class Frame:
    """x = H θ + residual, where the noise covariance is σ² C, and C = None is the identity.

    Complex data become real data of twice the length, with half the variance in each part.
    """

    def __init__(
        self, H: Array, sigma: float, C: Array | None, is_complex: bool, name: str = "H"
    ) -> None:
        if is_complex:
            H, C = as_real(H), None if C is None else as_real(C)
            sigma = sigma / (mpmath.sqrt(2) if is_exact(H) else np.sqrt(2))
        self.H, self.sigma, self.C, self.is_complex = H, sigma, C, is_complex
        self.size, self.columns = H.shape
        self.root = None if C is None else cholesky(C)
        self.whitener = None if self.root is None else solve(self.root, self.identity())
        Q, self.R = orthonormalise(self.whiten(H.T).T, name)
        self.basis = Q if self.root is None else self.root @ Q
        self.dual = Q if self.whitener is None else self.whitener.T @ Q

    def identity(self) -> Array:
        check_dense(self.size)
        return np.eye(self.size, dtype=int)

    def to_real(self, vectors: Array) -> Array:
        return stack_parts(vectors) if self.is_complex else vectors

    def from_real(self, vectors: Array) -> Array:
        return join_parts(vectors) if self.is_complex else vectors

    def whiten(self, vectors: Array) -> Array:
        return vectors if self.whitener is None else vectors @ self.whitener.T

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((count, self.size))
        white *= self.sigma
        return self.from_real(white if self.root is None else white @ self.root.T)

    def residual(self, x: Array) -> Array:
        if self.size <= SHORT:
            # In column order, so that later passes run along the batch and not along short rows.
            return (self._removal @ x.T).T
        fit = x @ self.dual @ self.basis.T
        return np.subtract(x, fit, out=fit)

    @cached_property
    def _removal(self) -> Array:
        return self.identity() - self.basis @ self.dual.T

    def statistic(self, residual: Array) -> Array:
        """The left side of (82)."""
        white = self.whiten(residual)
        with np.errstate(over="ignore"):
            return np.einsum("...i,...i->...", white, white) / self.sigma**2

    @cached_property
    def inverse_R(self) -> Array:
        return solve(self.R, np.eye(self.columns, dtype=int))

    def coefficients(self, x: Array) -> Array:
        return x @ (self.dual @ self.inverse_R.T)

    def precision(self) -> Array:
        return self.identity() if self.whitener is None else self.whitener.T @ self.whitener

    def residual_form(self) -> Array:
        """P⊥, or what takes its place under coloured noise."""
        return self.precision() - self.dual @ self.dual.T


class Ray:
    """A frame and a φ. Three coordinates stand for all: within H, along P⊥φ, and across both."""

    def __init__(self, frame: Frame, phi: Array) -> None:
        self.frame, self.phi = frame, frame.to_real(phi)
        residual = frame.residual(self.phi)
        self.rho = frame.statistic(residual) ** 0.5
        self.fit = self.phi - residual
        self.along = residual / (frame.sigma * self.rho) if self.rho else 0 * residual
        self.reduced = np.array([0 * self.rho, self.rho, 0 * self.rho])

    def _spread(self, core: Array, whole: Array, basis: Array, along: Array) -> Array:
        """a P + b (P⊥ − u uᵀ) + c u uᵀ from diag(a, c, b), in the metric `whole`."""
        a, c, b = np.diagonal(core)
        return whole * b + basis @ basis.T * (a - b) + np.outer(along, along) * (c - b)

    def _covariance(self, core: Array) -> Array:
        frame = self.frame
        whole = frame.identity() if frame.C is None else frame.C
        return self._spread(core, whole, frame.basis, self.along) * frame.sigma**2

    def _information(self, core: Array) -> Array:
        frame, whole = self.frame, self.frame.precision()
        return self._spread(core, whole, frame.dual, whole @ self.along) / frame.sigma**2

    def _trace(self, core: Array) -> Array:
        frame, (a, c, b) = self.frame, np.diagonal(core)
        within, along = np.sum(frame.basis**2), np.sum(self.along**2)
        across = (frame.size if frame.C is None else np.trace(frame.C)) - within - along
        return frame.sigma**2 * (a * within + c * along + b * across)

    def _offset(self, core: Array) -> Array:
        return self.along * (self.frame.sigma * core[1])

    def errors(self) -> Lift:
        """For a bias, and for E[e eᴴ]."""

        def matrix(core: Array) -> Array:
            real = self._covariance(core)
            return hermitian(real) if self.frame.is_complex else real

        return Lift(lambda core: self.frame.from_real(self._offset(core)), matrix, self._trace)

    def parameters(self, k: int) -> tuple[Lift, Lift]:
        """For candidate k's θ and its covariance; and for its information matrices."""
        frame = self.frame
        if k == 1:
            point = lambda core: frame.from_real(self.fit + self._offset(core))  # noqa: E731
            return Lift(point, self._covariance, self._trace), Lift(matrix=self._information)

        def times(root: Array) -> Callable[[Array], Array]:
            return lambda core: root @ root.T * core[0, 0]

        covariance = times(frame.inverse_R * frame.sigma)
        return Lift(
            lambda core: frame.from_real(frame.coefficients(self.phi)),
            covariance,
            lambda core: np.trace(covariance(core)),
        ), Lift(matrix=times(frame.R.T / frame.sigma))
