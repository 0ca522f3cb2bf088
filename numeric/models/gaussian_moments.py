"""The moments of a Gaussian assumed model as numbers, and the choice of a route."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.linalg import solve
from postselect.numeric.models.arithmetic import (
    cholesky,
    floats,
    inner,
    real,
)
from postselect.numeric.models.expectations import Observations, tolerance
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import (
    Moments,
    QuadratureMoments,
    SampledMoments,
    require_normalised,
)
from postselect.numeric.newton import Jet
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.calculus import derivative, gradient, hessian, jacobian
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.structure import hermitian, symmetric
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols


class GaussianMoments(Moments):
    """A Gaussian's score is quadratic in the data, so it needs four cumulants of them at most.

    B is written out, in the notation of `symbolic.models.gaussian_information`.
    """

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        super().__init__(assumed, truth, phi)
        model = assumed.model
        self.rows, self.columns = (assumed.whole(size) for size in model.data.shape)
        self.halves = 1 if model.complex else 2
        self.cumulants: list[Array] = []
        if truth.model.mean is not None:
            self.m, self.Sigma = truth.mean(phi), _checked(truth.covariance(phi))
            return
        self.method = "quadrature"
        self.observations = observations = Observations(truth, phi)
        require_normalised(observations, True)
        mean = self._integral(observations, lambda x, draws: [x])[0]
        orders = (2, 3, 4) if model.cov.has(*model.blocks) else (2,)
        central = self._integral(
            observations, lambda x, draws: [(x - mean[draws]) ** k for k in orders]
        )
        self.m, variance, *self.cumulants = (
            np.broadcast_to(part, self.rows)[:, None] for part in (mean, *central)
        )
        self.cumulants[1:] = [fourth - 3 * variance**2 for fourth in self.cumulants[1:]]
        self.Sigma = variance[:, 0]

    def _integral(self, observations: Observations, f: Any) -> Array:
        means, _, error = observations.integrate(f)
        self.error = max(self.error, error)
        return means

    def typical(self) -> Array:
        return floats(np.broadcast_to(self.m, (self.rows, self.columns))).ravel()

    @cached_property
    def _functions(self) -> tuple[NumericModel, Array, Any, Callable[..., Any]]:
        model = self.assumed.model
        one = self.assumed
        if model.single is not None and self.m.shape[1] == 1:
            one = NumericModel(model.single, self.assumed.known)
        Sigma, noise = _noise_term(model)
        if self.Sigma.ndim == 2:
            value = self.Sigma if Sigma.is_Matrix else real(np.trace(self.Sigma))
        else:
            value = np.broadcast_to(self.Sigma, self.rows)
            value = np.diag(value) if Sigma.is_Matrix else real(value.sum())
        x = np.broadcast_to(self.m, (self.rows, one.size // self.rows)).ravel()
        return one, x, value, self.assumed.function(noise, [Sigma])

    def jet(self, theta: Array) -> Jet:
        one, x, Sigma, noise = self._functions
        copies = self.assumed.size // one.size
        value, slope, bend = (
            copies * part + self.columns * real(extra).reshape(part.shape)
            for part, extra in zip(one.jet(x, theta), noise(theta, Sigma), strict=True)
        )
        return value, slope, bend

    def B(self, theta: Array) -> Array:
        C = _checked(self.assumed.covariance(theta))
        mean, mean_slopes, cov_slopes = slopes(self.assumed, theta)
        if C.ndim:
            self.error = max(self.error, np.linalg.cond(floats(C)) * (tolerance(theta) / 1000))
        W = solve(C, np.eye(len(C)) + 0 * C) if C.ndim else 1 / C
        a = _times(W, mean_slopes)
        if cov_slopes is not None:
            G = W @ cov_slopes @ W if C.ndim else (cov_slopes * W**2)[:, None, None]
            if not self.is_fisher:
                a = a + (G @ (self.m - mean) if C.ndim else G * (self.m - mean))
        B = inner(a, mean_slopes if self.is_fisher else _times(self.Sigma, a)) * (
            2 * self.columns // a.shape[2]
        )
        if cov_slopes is None:
            return B / self.halves
        if C.ndim:
            weighted, diagonal = _times(self.Sigma, G), np.diagonal(G, axis1=1, axis2=2)
            quadratic = inner(np.conj(weighted.mT), weighted)
        else:
            squares = np.abs(self.Sigma + np.zeros(self.rows)) ** 2
            quadratic, diagonal = real(np.outer(G, G)) * squares.sum(), G[..., 0]
        B = (B + self.columns * quadratic) / self.halves
        if self.cumulants:
            diagonal = np.broadcast_to(diagonal, a.shape[:2])[..., None]
            skew = inner(a, self.cumulants[0] * diagonal) / 2
            B = B + skew + skew.T + inner(diagonal, self.cumulants[1] * diagonal) / 4
        return B


def _checked(cov: Array) -> Array:
    cov = np.asarray(cov)
    if cov.ndim:
        cholesky(floats(cov))
    elif not real(cov) > 0:
        raise InputError(f"the variance is {cov} at these values, but must be positive")
    return cov if cov.ndim else real(cov)


def _times(matrix: Any, stack: Array) -> Array:
    """A full matrix, a diagonal or a scalar, times each matrix of a stack."""
    return matrix @ stack if np.ndim(matrix) == 2 else np.reshape(matrix, (-1, 1)) * stack


@lru_cache(maxsize=128)
def _noise_term(model: Model) -> tuple[Any, tuple[Any, ...]]:
    """A symbol for the true covariance, or its trace, and the jet of what it adds to E[log f]."""
    if model.variance is None:
        Sigma = (hermitian if model.complex else symmetric)("true covariance", model.mean.rows)
        term = sp.Trace(sp.MatMul(sp.Inverse(model.cov), Sigma))
    else:
        Sigma = sp.Symbol("true variances", real=True)
        term = Sigma / model.variance
    term = -term / (1 if model.complex else 2)
    return Sigma, (
        term,
        gradient(term, model.params, complex=False),
        hessian(term, model.params, complex=False),
    )


def slopes(numeric: NumericModel, theta: Array) -> tuple[Array, Array, Array | None]:
    """A Gaussian's mean, and the derivatives (d, ...) of its mean and of its covariance, if any."""
    model, mean = numeric.model, numeric.mean(theta)
    cov = model.cov if model.variance is None else model.variance

    def stack(expr: Any, shape: tuple[int, ...]) -> Array:
        places, exprs = _derivatives(expr, model.blocks)
        found = numeric.function(exprs)(theta) if exprs else ()
        result = np.zeros(
            (numeric.dimension, int(np.prod(shape))),
            np.result_type(theta, *set(map(np.result_type, map(np.asarray, found)))),
        )
        starts = np.cumsum([0, *numeric.widths])
        for (k, entry), value in zip(places, found, strict=True):
            result[starts[k] : starts[k + 1], entry] = np.reshape(value, (-1, numeric.widths[k])).T
        return result.reshape(-1, *shape)

    is_free = not cov.has(*model.blocks)
    return (
        mean,
        stack(model.mean, mean.shape),
        None if is_free else stack(cov, (len(mean),) * 2 * cov.is_Matrix),
    )


@lru_cache(maxsize=128)
def _derivatives(expr: Any, blocks: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """The derivatives that are not plainly zero, each with its block and the entries it fills."""
    expr = simplify(expr)
    parts = [(slice(None), expr)]
    if isinstance(expr, sp.MatrixBase) and all(block.is_Symbol for block in blocks):
        parts = [(slice(k, k + 1), entry) for k, entry in enumerate(expr)]
    found = [
        ((k, entries), (derivative if block.is_Symbol else jacobian)(part, block, complex=False))
        for entries, part in parts
        for present in [named_symbols(part)]
        for k, block in enumerate(blocks)
        if block in present
    ]
    return [place for place, _ in found], tuple(slope for _, slope in found)


def moments(assumed: NumericModel, truth: NumericModel, phi: Array) -> Moments:
    """The most exact route that serves this pair."""
    model, source = assumed.model, truth.model
    if model.mean is not None and (
        source.mean is not None or (source.draws and model.data.cols == 1)
    ):
        return GaussianMoments(assumed, truth, phi)
    is_independent = source.draws is not None
    if source.mean is not None:
        cov = floats(_checked(truth.covariance(phi)))
        is_independent = not cov.ndim or not np.any(cov - np.diag(np.diagonal(cov)))
    route = QuadratureMoments if model.draws and is_independent else SampledMoments
    return route(assumed, truth, phi)
