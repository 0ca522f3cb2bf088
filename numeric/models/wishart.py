"""Complex Gaussian snapshots of mean zero, seen through their sample covariance S.

S is sufficient, so the cost does not grow with the number of snapshots. It is held as M² real
coordinates with its Frobenius norm, and the log-density and its derivatives are affine in them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from math import isqrt
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.bridge.functions import lambdify
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.quantiles import quantile
from postselect.numeric.newton import Jet
from postselect.symbolic.matrices.calculus import gradient
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.structure import positive_definite
from postselect.symbolic.models.model import Model

M, L = sp.symbols("M L", integer=True, positive=True)
"""How many sensors, and how many snapshots."""


def coordinates(S: Array) -> Array:
    """Of Hermitian (..., M, M): the diagonal, then √2 times the parts of what lies below it."""
    rows, columns = np.tril_indices(S.shape[-1], -1)
    below = np.sqrt(2) * S[..., rows, columns]
    return np.concatenate([np.diagonal(S, 0, -2, -1).real, below.real, below.imag], axis=-1)


def matrices(y: Array) -> Array:
    """The inverse of `coordinates`."""
    places, factors = _layout(isqrt(y.shape[-1]))
    return (np.take(y, places, axis=-1) * factors).view(complex)[..., 0]


@cache
def _layout(size: int) -> tuple[Array, Array]:
    """For each entry's real and imaginary parts, a coordinate and the factor that it takes."""
    rows, columns = np.tril_indices(size, -1)
    places, factors = np.zeros((size, size, 2), dtype=int), np.zeros((size, size, 2))
    places[rows, columns] = places[columns, rows] = np.arange(size, size**2).reshape(2, -1).T
    factors[rows, columns], factors[columns, rows] = np.sqrt(0.5) * np.array([[1, 1], [1, -1]])
    places[range(size), range(size), 0], factors[range(size), range(size), 0] = range(size), 1
    return places, factors


def congruent(C: Array, S: Array) -> Array:
    return C @ S @ C.conj().mT


@cache
def _derivatives() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """At R = I, for one snapshot: G, with dℓ = tr(G dR), and the change in G along D.

    Any other R is first whitened, which keeps the digits that R⁻¹ S R⁻¹ would lose at a high SNR.
    """
    R, S, D = (sp.MatrixSymbol(name, M, M) for name in "RSD")
    G = gradient(-sp.log(sp.Determinant(R)) - sp.Trace(R.inverse() * S), R).T
    change = gradient(sp.Trace(G * D), R).T
    G, change = (simplify(own.xreplace({R: sp.Identity(M)}).doit()) for own in (G, change))
    return lambdify([S], G).unchecked, lambdify([S, D], change).unchecked


class Wishart(NumericModel, ABC):
    """`model` states the snapshots' law, and x holds the coordinates of their S."""

    @abstractmethod
    def matrix(self, theta: Array) -> Array:
        """The covariance R, (..., M, M)."""

    @cached_property
    def sensors(self) -> int:
        return self.whole(M)

    @cached_property
    def snapshots(self) -> int:
        return self.whole(L)

    @cached_property
    def size(self) -> int:
        return self.sensors**2

    @property
    def uniforms(self) -> int:
        return self.size

    def from_normals(self, theta: Array, z: Array) -> Array:
        """By Bartlett's decomposition: a triangle of normal numbers, under roots of gamma ones."""
        size = self.sensors
        levels = np.clip(ndtr(z[:, :size]), 1e-300, 1 - 2**-53)
        diagonal = np.sqrt(quantile("gamma", levels, self.snapshots - np.arange(float(size))))
        triangle = matrices(np.c_[diagonal, z[:, size:]])
        triangle *= np.tri(size)
        root = (_root(self.matrix(theta)) / np.sqrt(self.snapshots)) @ triangle
        return coordinates(root @ root.conj().mT)

    def draw(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        return self.from_normals(theta, rng.standard_normal((count, self.size)))

    def log_pdf(self, x: Array, theta: Array) -> Array:
        """Of any snapshots that have this S."""
        return self._log_pdf_with(x, self._whitener(theta))

    def _whitener(self, theta: Array) -> Array:
        return np.linalg.inv(_root(self.matrix(theta)))

    def _log_pdf_with(self, x: Array, white: Array) -> Array:
        volume = np.log(np.pi / np.diagonal(white, 0, -2, -1).real ** 2).sum(axis=-1)
        misfit = np.vecdot(x, coordinates(white.conj().mT @ white))
        return np.where(np.isnan(volume), -np.inf, -self.snapshots * (volume + misfit))


def _root(R: Array) -> Array:
    """Cholesky's factor, and NaN where R is not positive definite."""
    try:
        return np.linalg.cholesky(R)
    except np.linalg.LinAlgError:
        if R.ndim == 2 or len(R) == 1:
            return np.full_like(R, np.nan)
        return np.concatenate([_root(half) for half in np.array_split(R, 2)])


class FreeCovariance(Wishart):
    """θ holds the coordinates of R."""

    @staticmethod
    @cache
    def statement() -> Model:
        R = positive_definite("R", M, complex=True)
        return Model.gaussian(0, R, [R], complex=True, snapshots=L)

    @cached_property
    def dimension(self) -> int:
        return self.size

    def matrix(self, theta: Array) -> Array:
        return matrices(theta)

    def scores(self, x: Array, theta: Array) -> Array:
        white = self._whitener(theta)
        G = _derivatives()[0](congruent(white, matrices(x)))
        return self.snapshots * coordinates(congruent(white.conj().mT, G))


def _steering(omega: sp.Expr, m: sp.Expr) -> sp.Expr:
    return sp.exp(sp.I * m * omega)


@cache
def _source() -> Callable[..., Any]:
    """One source's entry of R at a lag, and its derivatives by ω, p, ωω and ωp."""
    omega, p, lag = sp.symbols("omega p lag", real=True)
    entry = p * _steering(omega, lag)
    orders = [omega], [p], [omega, omega], [omega, p]
    return lambdify([omega, p, lag], [entry, *(entry.diff(*by) for by in orders)]).unchecked


class LineArray(Wishart):
    """Uncorrelated sources before a uniform line array. θ is (ω's, powers, noise variance).

    R is Toeplitz, so it and its derivatives are held by their lags, 1 − M to M − 1.
    """

    @staticmethod
    @cache
    def statement(count: int) -> Model:
        omegas = sp.symbols(f"omega:{count}", real=True) if count else ()
        powers = sp.symbols(f"p:{count}", positive=True) if count else ()
        v, place = sp.Symbol("v", positive=True), sp.symbols("m k", integer=True)
        R = v * sp.Identity(M)
        for omega, p in zip(omegas, powers, strict=True):
            a = sp.FunctionMatrix(M, 1, sp.Lambda(place, _steering(omega, place[0])))
            R += p * a * a.adjoint()
        return Model.gaussian(0, R, [*omegas, *powers, v], complex=True, snapshots=L)

    @property
    def count(self) -> int:
        return self.dimension // 2

    @cached_property
    def _lags(self) -> Array:
        return np.arange(1.0 - self.sensors, self.sensors)

    @cached_property
    def _places(self) -> Array:
        """Of each entry's lag."""
        return np.subtract.outer(*[np.arange(self.sensors)] * 2) + self.sensors - 1

    def _sources(self, theta: Array) -> tuple[Array, ...]:
        k = self.count
        return _source()(theta[..., :k, None], theta[..., k:-1, None], self._lags)

    def matrix(self, theta: Array) -> Array:
        """NaN unless the powers and the noise variance are positive."""
        lags = self._sources(theta)[0].sum(axis=-2) + theta[..., -1:] * (self._lags == 0)
        is_allowed = (theta[..., self.count :] > 0).all(axis=-1, keepdims=True)
        return np.where(is_allowed, lags, np.nan)[..., self._places]

    def slopes(self, theta: Array) -> Array:
        """∂R/∂θ, (..., d, M, M)."""
        noise = np.broadcast_to(self._lags == 0, (*theta.shape[:-1], 1, len(self._lags)))
        return np.concatenate([*self._sources(theta)[1:3], noise], axis=-2)[..., self._places]

    def scores(self, x: Array, theta: Array) -> Array:
        return self._affine(x, lambda some: self._jet_at(some, theta[None])[1])

    def jet(self, x: Array, theta: Array) -> Jet:
        is_shared = theta.ndim == 1 or theta.shape[-2] == 1
        if not (x.ndim == 2 and len(x) > 2 * self.size and is_shared):
            return self._jet_at(x, theta)
        d, theta = self.dimension, np.atleast_2d(theta)

        def derivatives(some: Array) -> Array:
            _, score, hessian = self._jet_at(some, theta)
            return np.concatenate([score, hessian.reshape(*score.shape[:-1], -1)], axis=-1)

        both = self._affine(x, derivatives)
        return self.log_pdf(x, theta), both[..., :d], both[..., d:].reshape(*both.shape[:-1], d, d)

    def _affine(self, x: Array, function: Callable[[Array], Array]) -> Array:
        """An affine function at many points, from its values at the corners of a simplex."""
        origin, step = x[0], x[0, : self.sensors].mean()
        corners = function(origin + step * np.eye(self.size + 1, self.size, -1))
        first = corners[..., :1, :]
        return first + (x - origin) @ ((corners[..., 1:, :] - first) / step)

    def _jet_at(self, x: Array, theta: Array) -> Jet:
        """By the chain rule, from the derivatives in R."""
        (slope_at, change_at), k = _derivatives(), self.count
        white = self._whitener(theta)
        S, D = congruent(white, matrices(x)), congruent(white[..., None, :, :], self.slopes(theta))
        G = slope_at(S)
        score = _traces(G[..., None, :, :], D)[..., 0, :]
        hessian = _traces(change_at(S[..., None, :, :], D), D)
        bends = np.concatenate(self._sources(theta)[3:], axis=-2)[..., self._places]
        bent = _traces(congruent(white.conj().mT, G)[..., None, :, :], bends)[..., 0, :]
        own = np.arange(k)
        hessian[..., own, own] += bent[..., :k]
        hessian[..., own, own + k] += bent[..., k:]
        hessian[..., own + k, own] += bent[..., k:]
        hessian = (hessian + hessian.mT) / 2
        return self._log_pdf_with(x, white), self.snapshots * score, self.snapshots * hessian

    def nearest(self, theta: Array, reference: Array | None = None) -> Array:
        """With no reference, the directions ascend within (−π, π]."""
        k = self.count
        omegas = _wrapped(theta[..., :k])
        order = np.argsort(omegas, axis=-1)
        if reference is not None and k:
            # On a circle, the best matching of two sorted lists is a rotation of one.
            ranks = np.argsort(np.argsort(_wrapped(reference[:k])))
            turns = (np.arange(k)[:, None] + ranks) % k
            gaps = _wrapped(np.take_along_axis(omegas, order, -1)[..., turns] - reference[:k])
            order = np.take_along_axis(order, turns[(gaps**2).sum(axis=-1).argmin(axis=-1)], -1)
        omegas, powers = (np.take_along_axis(own, order, -1) for own in (omegas, theta[..., k:-1]))
        if reference is not None:
            omegas = reference[:k] + _wrapped(omegas - reference[:k])
        return np.concatenate([omegas, powers, theta[..., -1:]], axis=-1)


def _wrapped(angles: Array) -> Array:
    return angles - 2 * np.pi * np.ceil(angles / (2 * np.pi) - 0.5)


def _traces(A: Array, B: Array) -> Array:
    """tr(A_i B_j), for stacks of Hermitian matrices."""
    size = A.shape[-1] ** 2
    first, second = (
        np.ascontiguousarray(own).reshape(*own.shape[:-2], size).view(float) for own in (A, B)
    )
    return first @ second.mT
