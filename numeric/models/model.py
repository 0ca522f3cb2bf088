"""A model whose other symbols have numbers: its density, its samples and its likeliest θ."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, join_parts
from postselect.numeric.models.arithmetic import cholesky
from postselect.numeric.models.expectations import Observations
from postselect.numeric.models.guesses import within
from postselect.numeric.models.least_squares import least_squares
from postselect.numeric.models.likelihood import Likelihood
from postselect.numeric.models.quantiles import quantile
from postselect.numeric.models.search import global_maximum
from postselect.numeric.newton import TOLERANCE, maximise
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.draws import VALUE
from postselect.symbolic.models.families import SIGN, Law, Z, law_of

PILOT = 64
"""Rows of a batch whose estimates start the others, where there is only one maximum."""
THINNING = 16
LEAST_DRAWS = 512


class NumericModel(Likelihood):
    """`model` with numbers from `values`. θ is (..., d) and x is (..., N), both flat.

    Data with several columns are flattened row by row. Nothing here checks its arguments, and
    object arrays of mpmath numbers are computed with at the current precision.
    """

    @cached_property
    def law(self) -> Law | None:
        return None if self.model.draws is None else law_of(self.model.draws)

    @property
    def uniforms(self) -> int | None:
        """How many numbers `sample` takes for one data vector; None if it cannot serve."""
        if self.model.mean is not None:
            return self.size * (1 + self.model.complex)
        return self.size if self.law else None

    def from_normals(self, theta: Array, z: Array) -> Array:
        """(b, N) data from (b, uniforms) standard normal numbers."""
        from scipy.special import ndtr

        if self.model.mean is None:
            return self.sample(theta, np.clip(ndtr(z), 1e-300, 1 - 2**-53))
        if self.model.complex:
            z = join_parts(z) / np.sqrt(2)
        mean, cov = self.mean(theta), self.covariance(theta)
        z = z.reshape(*z.shape[:-1], mean.shape[-2], -1)
        if self.model.variance is not None:
            noise = np.sqrt(np.real(cov))[..., None, None] * z
        else:
            noise = (z.mT @ cholesky(cov).mT).mT
        data = mean + noise
        return data.reshape(*data.shape[:-2], -1)

    def sample(self, theta: Array, uniforms: Array) -> Array:
        """(b, N) data from (b, uniforms) numbers in (0, 1), by inverse cdfs."""
        from scipy import special

        if self.model.mean is not None:
            return self.from_normals(theta, special.ndtri(uniforms))
        if self.law is None:
            raise InputError(
                "this model's distribution is not one that can be drawn from; give the Model a "
                "sampler=, a function (theta, count, rng) that returns (count, N) data"
            )
        shape, values = self._sampling
        level = uniforms
        if self.law.value.has(SIGN):
            level = np.minimum(np.abs(2 * uniforms - 1), 1 - 2**-53)
        left, right = values(theta, quantile(self.law.kind, level, *shape(theta)))
        return np.where(uniforms < 0.5, left, right)

    @cached_property
    def _sampling(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        assert self.law is not None
        values = [self.law.value.xreplace({Z: VALUE, SIGN: sign}) for sign in (-1, 1)]
        return self.per_draw(self.law.shape), self.per_draw(values)

    def draw(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """(count, N) data."""
        if self.model.sampler is not None:
            data = np.asarray(self.model.sampler(theta, count, rng))
            if data.size != count * self.size or len(data) != count:
                raise InputError(f"sampler gave shape {data.shape}, not {(count, self.size)}")
            return data.reshape(count, self.size)
        if self.model.mean is not None:
            return self.from_normals(theta, rng.standard_normal((count, self.uniforms or 0)))
        levels = rng.uniform(2**-53, 1, (count, self.size))
        if self.law is None and self.model.draws is not None:
            return Observations(self, theta).quantiles(levels)
        return self.sample(theta, levels)

    def maximum_likelihood(
        self, x: Array, start: Array | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Array, Array]:
        """θ (b, d) for data (b, N), and whether each row is a strict maximum.

        Of equivalent maxima it is the one nearest `start`, or else the principal one. Where one
        climb is enough, its last step is within `tolerance`.
        """
        if self.dimension == 0 or not len(x):
            return np.empty((len(x), self.dimension)), np.ones(len(x), dtype=bool)
        if self.model.is_linear_gaussian:
            return self._least_squares(x)
        hint = self.hint(start, len(x))
        with np.errstate(all="ignore"):
            if (first := self._shortcut(x, hint)) is None:
                return global_maximum(self, *self.objective(x), x, hint)
            theta, converged = maximise(self.objective(x)[1], first, tolerance)
        theta = self.reported(theta, converged, hint)
        if not converged.all():
            rest = x[lost := ~converged]
            theta[lost], converged[lost] = global_maximum(
                self, *self.objective(rest), rest, hint[lost]
            )
        return theta, converged

    def _shortcut(self, x: Array, hint: Array) -> Array | None:
        """Starts from which one climb is enough, if they can be had cheaply."""
        chain = self.chain if self.model.draws is not None else None
        is_long = self.size >= THINNING * LEAST_DRAWS and self._kept is None
        if chain is not None and chain.is_affine and is_long:
            # So many observations leave no doubt which maximum of a sample is the highest.
            kept = np.sort(np.random.default_rng(0).choice(self.size, self.size // THINNING, False))
            theta, converged = (
                self.in_scalars().thinned(kept).maximum_likelihood(x[:, kept], hint, 1e-3)
            )
            if converged.all():
                return theta
        if not self.is_unimodal:
            return None
        if chain is not None and chain.is_concave:
            return within(np.nan_to_num(hint)[:, None], self.limits)[:, 0]
        if len(x) <= 4 * PILOT:
            return None
        theta, converged = self.maximum_likelihood(x[:PILOT], hint[:PILOT])
        return (
            np.broadcast_to(np.median(theta[converged], axis=0), hint.shape)
            if converged.any()
            else None
        )

    @cached_property
    def _least_squares(self) -> Callable[[Array], tuple[Array, Array]]:
        d, model = self.dimension, self.model
        root = None if model.variance is not None else cholesky(self.covariance(np.zeros(d)))
        return least_squares(self, root)
