"""The true law of the data given the selection, (41): two moments, or weighted points."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.selection import clouds
from postselect.numeric.selection.clouds import Cloud, Select
from postselect.numeric.selection.regions import square
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import affine_score_moments


@cache
def _score_moments(model: Model) -> tuple[list[Any], tuple[Any, Any]]:
    size = model.data.rows
    moments = sp.MatrixSymbol("mu_k", size, 1), sp.MatrixSymbol("Sigma_k", size, size)
    return list(affine_score_moments(model, *moments)), moments


@dataclass(frozen=True, eq=False)
class MomentLaw:
    """A batch of means (b, N) and covariances (b, N, N), for models with an affine score."""

    mu: Array
    Sigma: Array

    @classmethod
    def of(cls, cloud: Cloud) -> "MomentLaw":
        mu = cloud.weights @ cloud.x
        centred = cloud.x - mu
        return cls(mu[None], (centred.T * cloud.weights @ centred)[None])

    def likelihood(self, model: NumericModel) -> Objective:
        """E[log f_k | k] is log f_k at x = μ, up to a constant."""
        return likelihood_at(model, self.mu)

    def typical(self) -> Array:
        return self.mu

    def start(self, model: NumericModel) -> Array:
        return model.maximum_likelihood(self.mu.astype(float))[0]

    def score_moments(self, model: NumericModel, theta: Array) -> Jet:
        Sigma = self.Sigma[..., 0] if model.model.data.rows == 1 else self.Sigma
        mean, cov, hessian = model.function(*_score_moments(model.model))(theta, self.mu, Sigma)
        return mean, square(cov, theta), square(hessian, theta)


@dataclass(frozen=True, eq=False)
class PointLaw:
    """A batch of one."""

    cloud: Cloud

    def likelihood(self, model: NumericModel) -> Objective:
        def expected(theta: Array, rows: Array) -> Jet:
            value, slope, bend = map(self._mean, model.jet(self.cloud.x, theta[0]))
            return value, slope, bend

        return expected

    def typical(self) -> Array:
        return self.cloud.resampled(32)

    def start(self, model: NumericModel) -> Array:
        """Among fits to single points, the best for all of them: there may be many maxima."""
        fits = model.maximum_likelihood(self.typical())[0]
        fits = np.concatenate([fits, np.nanmedian(fits, axis=0, keepdims=True)])
        with np.errstate(all="ignore"):
            values = model.log_pdf(self.cloud.resampled(2048), fits[:, None]).mean(axis=1)
        return fits[[np.argmax(np.where(np.isfinite(values), values, -np.inf))]]

    def score_moments(self, model: NumericModel, theta: Array) -> Jet:
        _, score, hessian = model.jet(self.cloud.x, theta[0])
        mean = self._mean(score)
        centred = score - mean
        return mean, (centred.T * self.cloud.weights @ centred)[None], self._mean(hessian)

    def _mean(self, values: Array) -> Array:
        return np.tensordot(self.cloud.weights, values, 1)[None]


Law = MomentLaw | PointLaw


def likelihood_at(model: NumericModel, x: Array) -> Objective:
    """log f_k at each row of x, in the arithmetic of θ."""
    rounded = x.astype(float) if is_exact(x) else x
    return lambda theta, rows: model.jet((x if is_exact(theta) else rounded)[rows], theta)


class SampledTruth:
    """One set of draws from the truth, split by region. Rare regions are sampled again."""

    def __init__(
        self, truth: NumericModel, phi: Array, select: Select, samples: int, seed: int
    ) -> None:
        self.truth, self.phi, self.select = truth, phi, select
        self.samples, self.seed = samples, seed
        self._clouds: dict[int, Cloud] = {}

    @cached_property
    def _plain(self) -> tuple[Cloud, Array]:
        rng = np.random.default_rng([self.seed, 2])
        plain = clouds.draw(self.truth, self.phi, self.samples, rng)
        return plain, self.select(plain.x)

    def cloud(self, k: int) -> Cloud:
        """Empty if region k cannot be reached."""
        if k not in self._clouds:
            plain, selected = self._plain
            cloud = plain[selected == k]
            if len(cloud) < clouds.RARE * self.samples:
                rng = np.random.default_rng([self.seed, 3, k])
                # A quarter of the samples is plenty, unless the proposal fits the region poorly.
                for samples in (max(self.samples // 4, clouds.PILOT), self.samples):
                    better = clouds.reach(
                        lambda x: self.select(x) == k, self.truth, self.phi, samples, rng, cloud
                    )
                    cloud = max(cloud, better, key=lambda points: points.effective_size)
                    if not 0 < cloud.effective_size < clouds.RARE * samples:
                        break
            self._clouds[k] = cloud
        return self._clouds[k]
