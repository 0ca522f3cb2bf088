"""The moments of a Gaussian assumed model as numbers, and the choice of a route."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.arithmetic import cholesky, floats, real, rounding
from postselect.numeric.models.batches import Batch
from postselect.numeric.models.expectations import Observations
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import (
    Moments,
    QuadratureMoments,
    SampledMoments,
    require_normalised,
)
from postselect.numeric.models.slopes import (
    compact_covariance,
    score_covariance,
    value_of,
)
from postselect.numeric.newton import Jet
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.calculus import gradient, hessian
from postselect.symbolic.matrices.structure import hermitian, symmetric
from postselect.symbolic.models.gaussian_score import Truth
from postselect.symbolic.models.model import Model


class GaussianMoments(Moments):
    """A Gaussian's score is quadratic in the data, so it needs four cumulants of them at most."""

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        super().__init__(assumed, truth, phi)
        model = assumed.model
        self.rows, self.columns = (assumed.whole(size) for size in model.data.shape)
        self.cumulants: list[Array] = []
        if truth.model.mean is not None:
            batch, blocks = _batch(truth, phi), truth.model.blocks
            self.m = value_of(truth.model.mean, blocks, batch)
            self.Sigma = _checked(value_of(compact_covariance(truth.model), blocks, batch))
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
        self.Sigma = variance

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
        if self.Sigma.shape[1] > 1:
            value = self.Sigma if Sigma.is_Matrix else real(np.trace(self.Sigma))
        else:
            value = np.broadcast_to(self.Sigma[:, 0], self.rows)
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
        assumed, model, batch = self.assumed, self.assumed.model, _batch(self.assumed, theta)
        truth = None
        if not self.is_fisher:
            _checked(value_of(compact_covariance(model), model.blocks, batch))
            gap = self.m - value_of(model.mean, model.blocks, batch)
            truth = Truth(gap, self.Sigma, tuple(self.cumulants))
        shape = self.rows, self.columns
        B, condition = score_covariance(model, assumed.widths, shape, batch, truth)
        self.error = max(self.error, float(condition) * rounding(batch.exact))
        return B


def _batch(numeric: NumericModel, theta: Array) -> Batch:
    pieces = zip(numeric.model.blocks, np.split(theta, np.cumsum(numeric.widths)), strict=False)
    own = {block: piece if block.is_Matrix else piece[0] for block, piece in pieces}
    return Batch(numeric.known | own, is_exact(theta))


def _checked(cov: Array) -> Array:
    if cov.shape[1] > 1:
        cholesky(floats(cov))
    elif not np.all(real(cov) > 0):
        raise InputError(f"the variance is {real(cov).min()} at these values, but must be positive")
    return cov if cov.shape[1] > 1 else real(cov)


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


def moments(assumed: NumericModel, truth: NumericModel, phi: Array) -> Moments:
    """The most exact route that serves this pair."""
    model, source = assumed.model, truth.model
    if model.mean is not None and (
        source.mean is not None or (source.draws and model.data.cols == 1)
    ):
        return GaussianMoments(assumed, truth, phi)
    is_independent = source.draws is not None
    if source.mean is not None:
        cov = floats(_checked(np.atleast_2d(truth.covariance(phi))))
        is_independent = not np.any(cov - np.diag(np.diagonal(cov)))
    route = QuadratureMoments if model.draws and is_independent else SampledMoments
    return route(assumed, truth, phi)
