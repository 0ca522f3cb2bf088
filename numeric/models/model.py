"""A model whose other symbols have numbers: its density, its samples and its likeliest θ."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, join_parts
from postselect.numeric.models.arithmetic import cholesky, floats, real
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.equivalents import Equivalents
from postselect.numeric.models.least_squares import least_squares
from postselect.numeric.models.quantiles import quantile
from postselect.numeric.models.search import global_maximum
from postselect.numeric.newton import Jet, maximise
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.draws import VALUE
from postselect.symbolic.models.families import SIGN, Law, Z, is_unimodal, law_of
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.models.rewriting import in_scalars

PILOT = 64


class NumericModel(Compiled):
    """`model` with numbers from `values`. θ is (..., d) and x is (..., N), both flat.

    Data with several columns are flattened row by row. Nothing here checks its arguments, and
    object arrays of mpmath numbers are computed with at the current precision.
    """

    def in_scalars(self) -> "NumericModel":
        """The same, with a Symbol for each entry of θ."""
        shapes = [block.shape for block in self.model.blocks if block.is_Matrix]
        if not shapes:
            return self
        sizes = {size: sp.Integer(self.whole(size)) for size in sp.ordered(named_symbols(*shapes))}
        values = {
            key.xreplace(sizes): value for key, value in self.known.items() if key not in sizes
        }
        return NumericModel(in_scalars(self.model, tuple(sizes.items())), self.known | values)

    @cached_property
    def scalars(self) -> "NumericModel":
        return self.in_scalars()

    @cached_property
    def _equivalents(self) -> Equivalents:
        return Equivalents(self.scalars)

    def nearest(self, theta: Array, reference: Array | None = None) -> Array:
        """The aliases, sign flips or relabellings of θ (..., d) that are nearest `reference` (d,).

        With no reference they are the principal ones: low and positive frequencies, positive
        widths and amplitudes, and components in ascending order.
        """
        if self.dimension == 0 or self.model.is_linear_gaussian:
            return theta
        flat = np.reshape(theta, (-1, self.dimension)).astype(float)
        target = None if reference is None else floats(reference)
        found = self._equivalents.nearest(flat, target).reshape(np.shape(theta))
        return np.where(found == flat.reshape(found.shape), theta, found)

    @cached_property
    def _log_pdf(self) -> Callable[..., Any]:
        return self.function(self.model.log_pdf, [self.model.data])

    def log_pdf(self, x: Array, theta: Array) -> Array:
        return self._confined(real(self._log_pdf(theta, x)), x, theta)

    def _confined(self, value: Array, x: Array, theta: Array) -> Array:
        if np.isfinite(self.limits).any():
            value = np.where(self.admits(theta), value, -np.inf)
        if self._has_moving_covariance:
            cov = np.nan_to_num(floats(self.covariance(theta)), posinf=0, neginf=0)
            value = np.where(np.linalg.eigvalsh(cov)[..., 0] > 0, value, -np.inf)
        if self.model.support.low.is_infinite and self.model.support.high.is_infinite:
            return value
        return np.where(self.supports(x, theta).all(axis=-1), value, -np.inf)

    @cached_property
    def _has_moving_covariance(self) -> bool:
        """A positive determinant does not make such a matrix a covariance."""
        model = self.model
        return model.cov is not None and model.variance is None and model.cov.has(*model.blocks)

    def supports(self, x: Array, theta: Array) -> Array:
        """Which entries of x lie between the ends of the support."""
        low, high = self.ends(theta)
        return (x >= low) & (x <= high)

    @cached_property
    def ends(self) -> Callable[..., tuple[Array, ...]]:
        return self.per_draw([self.model.support.low, self.model.support.high])

    @cached_property
    def _jet(self) -> Callable[..., Any]:
        model = self.model
        if model.has_corners:
            raise DerivationError(
                "the score jumps as the parameters pass a data point, so there is no Hessian for "
                "Newton's method or a sandwich; ps.crb and ps.mcrb do cover such a model"
            )
        hessian = model.hessian.replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        return self.function([model.log_pdf, model.score, hessian], [model.data])

    def jet(self, x: Array, theta: Array) -> Jet:
        """The log-density (...), its score (..., d) and its Hessian (..., d, d)."""
        d = self.dimension
        if d == 0:
            value = self.log_pdf(x, theta)
            return value, np.zeros((*value.shape, 0)), np.zeros((*value.shape, 0, 0))
        value, score, hessian = map(real, self._jet(theta, x))
        score, hessian = score.reshape(*value.shape, d), hessian.reshape(*value.shape, d, d)
        return self._confined(value, x, theta), score, hessian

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
        return self.sample(theta, rng.uniform(2**-53, 1, (count, self.size)))

    def maximum_likelihood(self, x: Array, start: Array | None = None) -> tuple[Array, Array]:
        """θ (b, d) for data (b, N), and whether each row is a strict maximum."""
        if self.dimension == 0:
            return np.empty((len(x), 0)), np.ones(len(x), dtype=bool)
        if self.model.is_linear_gaussian:
            return self._least_squares(x)
        if start is not None or len(x) <= 4 * PILOT or not self._is_unimodal:
            return self._search(x, start)
        # Any strict maximum is the highest, so the first rows' estimates are start enough.
        theta, converged = self._search(x[:PILOT], None)
        if not converged.any():
            return self._search(x, None)
        centre = np.broadcast_to(np.median(theta[converged], axis=0), (len(x), self.dimension))
        theta, converged = maximise(lambda at, rows: self.jet(x[rows], at), centre)
        if not converged.all():
            theta[~converged], converged[~converged] = self._search(x[~converged], None)
        return theta, converged

    @cached_property
    def _is_unimodal(self) -> bool:
        model = self.model
        is_guided = bool(model.start or model.bounds)
        return not is_guided and model.draws is not None and is_unimodal(model.draws, model.blocks)

    def _search(self, x: Array, start: Array | None) -> tuple[Array, Array]:
        return global_maximum(
            self,
            lambda theta, rows: self.log_pdf(x[rows], theta),
            lambda theta, rows: self.jet(x[rows], theta),
            x,
            start,
        )

    @cached_property
    def _least_squares(self) -> Callable[[Array], tuple[Array, Array]]:
        d, model = self.dimension, self.model
        root = None if model.variance is not None else cholesky(self.covariance(np.zeros(d)))
        return least_squares(self, root)
