"""Data, and the true law of the data given the selection (41), under a candidate's density."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.newton import Jet
from postselect.numeric.sampling.clouds import Cloud
from postselect.numeric.sampling.tilting import most_samples
from postselect.numeric.selection.selector import Assumed

if TYPE_CHECKING:
    from postselect.symbolic.models.model import Model


def has_affine_score(assumed: Assumed) -> bool:
    from postselect.symbolic.selection import interpretations

    return interpretations.has_affine_score(assumed.model.model)


@dataclass(frozen=True, eq=False)
class DataLaw:
    """Rows of data. With `Sigma`, they are the means of laws, under a score that is affine.

    E[log f_k] is then log f_k at the mean, up to a constant. `phi` picks among equivalent maxima.
    """

    assumed: Assumed
    typical: Array
    Sigma: Array | None = None
    phi: Array | None = None

    @cached_property
    def _rounded(self) -> Array:
        return self.typical.astype(float) if is_exact(self.typical) else self.typical

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        x = self.typical if is_exact(theta) else self._rounded
        return self.assumed.model.jet(x[rows], theta)

    def start(self) -> Array:
        return _nearest(self.assumed, self.assumed.maximum_likelihood(self._rounded)[0], self.phi)

    def score_moments(self, theta: Array) -> Jet:
        model = self.assumed.model
        if not model.dimension:
            _, mean, hessian = formulas.constant(theta, theta)
            return mean, hessian, hessian
        assert self.Sigma is not None
        Sigma = self.Sigma[..., 0] if model.model.data.rows == 1 else self.Sigma
        mean, cov, hessian = model.function(*_moment_rule(model.model))(theta, self.typical, Sigma)
        return mean, formulas.square(cov, theta), formulas.square(hessian, theta)


@cache
def _moment_rule(model: Model) -> tuple[list[Any], tuple[Any, Any]]:
    import sympy as sp

    from postselect.symbolic.selection.interpretations import affine_score_moments

    size = model.data.rows
    moments = sp.MatrixSymbol("mu_k", size, 1), sp.MatrixSymbol("Sigma_k", size, size)
    return list(affine_score_moments(model, *moments)), moments


def _nearest(assumed: Assumed, theta: Array, phi: Array | None) -> Array:
    """Among aliases and swapped labels, the pseudo-true vector is the one nearest the truth."""
    if phi is None or assumed.is_linear or not np.isfinite(theta).all():
        return theta
    return assumed.model.nearest(theta, assumed.preimage(phi.astype(float), theta)[0])


@dataclass(frozen=True, eq=False)
class PointLaw:
    """Weighted points, as a batch of one."""

    assumed: Assumed
    cloud: Cloud

    @cached_property
    def _at_mean(self) -> DataLaw | None:
        mean = (self.cloud.weights @ self.cloud.x)[None]
        return DataLaw(self.assumed, mean, phi=self.cloud.anchor) if self._is_affine else None

    @property
    def _is_affine(self) -> bool:
        return has_affine_score(self.assumed)

    @property
    def typical(self) -> Array:
        return self.cloud.resampled(32)

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        if self._at_mean is not None:
            return self._at_mean.likelihood(theta, rows)
        model, cloud = self.assumed.model, self.cloud
        parts = np.array_split(np.arange(len(cloud)), 1 + 4 * len(cloud) // most_samples(model))
        sums = [
            [
                np.tensordot(cloud.weights[own], part, 1)
                for part in model.jet(cloud.x[own], theta[0])
            ]
            for own in parts
        ]
        value, slope, bend = (np.sum(part, axis=0)[None] for part in zip(*sums, strict=True))
        return value, slope, bend

    def start(self) -> Array:
        """Among fits to single points, the best for all of them: there may be many maxima."""
        if self._at_mean is not None:
            return self._at_mean.start()
        model, fits = self.assumed.model, self.assumed.maximum_likelihood(self.typical)[0]
        if not model.dimension:
            return fits[:1]
        fits = np.r_[fits, np.nanmedian(model.nearest(fits, fits[0]), axis=0, keepdims=True)]
        with np.errstate(all="ignore"):
            values = model.log_pdf(self.cloud.resampled(2048), fits[:, None]).mean(axis=1)
        best = fits[[np.argmax(np.where(np.isfinite(values), values, -np.inf))]]
        return _nearest(self.assumed, best, self.cloud.anchor)

    def score_moments(self, theta: Array) -> Jet:
        _, mean, hessian = self.likelihood(theta, np.arange(1))
        if not theta.size:
            return mean, hessian, hessian
        centred = self.assumed.model.scores(self.cloud.x, theta[0]) - mean
        return mean, (centred.T * self.cloud.weights @ centred)[None], hessian
