"""A model's log-density and its derivatives, and what a search needs to know of their shape."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.arithmetic import floats, real
from postselect.numeric.models.axes import Axis
from postselect.numeric.models.banks import Bank
from postselect.numeric.models.chain import Chain
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.equivalents import Equivalents
from postselect.numeric.models.responses import Responses, responses
from postselect.numeric.models.signals import Signal
from postselect.numeric.newton import Jet, Objective
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.families import is_unimodal
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree, named_symbols
from postselect.symbolic.models.predictors import chained
from postselect.symbolic.models.rewriting import in_scalars

Value = Callable[[Array, Array], Array]
"""From parameters (b, d), and the rows that they belong to, to the objective alone."""


_require_regular = lru_cache(maxsize=256)(Model.require_regular)


class Likelihood(Compiled):
    """θ is (..., d) and x is (..., N), both flat."""

    def in_scalars(self) -> Self:
        """The same, with a Symbol for each entry of θ."""
        return self if all(block.is_Symbol for block in self.model.blocks) else self._scalars

    @cached_property
    def _scalars(self) -> Self:
        shapes = [block.shape for block in self.model.blocks if block.is_Matrix]
        sizes = {size: sp.Integer(self.whole(size)) for size in sp.ordered(named_symbols(*shapes))}
        values = {
            key.xreplace(sizes): value for key, value in self.known.items() if key not in sizes
        }
        return type(self)(in_scalars(self.model, tuple(sizes.items())), self.known | values)

    @cached_property
    def _in_mean(self) -> list[Any]:
        """The blocks of an affine mean, if they hold every vector and the covariance none."""
        model = self.model
        if model.mean is None or degree(model.mean, model.blocks) > 1:
            return []
        inside = [block for block in model.blocks if model.mean.has(block)]
        others = [block for block in model.blocks if block not in inside]
        return [] if model.cov.has(*inside) or any(b.is_Matrix for b in others) else inside

    @property
    def written_out(self) -> Self:
        """In scalars, unless the vectors only meet a design matrix."""
        return self if self._in_mean else self.in_scalars()

    @cached_property
    def chain(self) -> Chain | None:
        """The log-density by its observations, if they are independent."""
        if self.model.mean is None and self.model.draws is None:
            return None
        numeric = self.written_out
        if numeric is not self:
            return numeric.chain
        form = chained(self.model) if self.dimension else None
        return None if form is None else Chain(self, form)

    @cached_property
    def _log_pdf(self) -> Callable[..., Any]:
        return self.function(self.model.log_pdf, [self.model.data])

    def log_pdf(self, x: Array, theta: Array) -> Array:
        return self._supported(self._admitted(real(self._log_pdf(theta, x)), theta), x, theta)

    def _admitted(self, value: Array, theta: Array) -> Array:
        if np.isfinite(self.limits).any():
            value = np.where(self.admits(theta), value, -np.inf)
        if self._has_moving_covariance:
            cov = np.nan_to_num(floats(self.covariance(theta)), posinf=0, neginf=0)
            value = np.where(np.linalg.eigvalsh(cov)[..., 0] > 0, value, -np.inf)
        return value

    def _supported(self, value: Array, x: Array, theta: Array) -> Array:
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

    def require_support(self, x: Array) -> None:
        """Refuse data that the model cannot give. Its support must not move with θ."""
        support, anywhere = self.model.support, np.ones(self.dimension)
        with np.errstate(all="ignore"):
            allowed = self.supports(x, anywhere)
        if support.points:
            points = self.per_draw(support.points)(anywhere)
            allowed &= np.any([x == point for point in points], axis=0)
        elif support.discrete:
            allowed &= (x - np.nan_to_num(self.ends(anywhere)[0], neginf=0)) % 1 == 0
        if not allowed.all():
            raise InputError(f"data holds {x[~allowed][0]:g}, which is outside the model's support")

    @cached_property
    def ends(self) -> Callable[..., tuple[Array, ...]]:
        return self.per_draw([self.model.support.low, self.model.support.high])

    @cached_property
    def _smooth_chain(self) -> Chain | None:
        """The chain, where that is the better route to a Hessian, and there is one."""
        if self.model.has_corners:
            raise DerivationError(
                "the score jumps as the parameters pass a data point, so there is no Hessian for "
                "Newton's method or a sandwich; ps.crb and ps.mcrb do cover such a model"
            )
        _require_regular(self.model)
        return None if self.model.is_linear_gaussian else self.chain

    @cached_property
    def _jet(self) -> Callable[..., Any]:
        model = self.model
        hessian = model.hessian.replace(sp.DiracDelta, lambda *_: sp.S.Zero)
        return self.function([model.log_pdf, model.score, hessian], [model.data])

    def jet(self, x: Array, theta: Array) -> Jet:
        """The log-density (...), its score (..., d) and its Hessian (..., d, d)."""
        d = self.dimension
        if d == 0:
            value = self.log_pdf(x, theta)
            return value, np.zeros((*value.shape, 0)), np.zeros((*value.shape, 0, 0))
        if chain := self._smooth_chain:
            with np.errstate(all="ignore"):
                value, score, hessian = chain.jet(x, theta)
                value = np.asarray(value + chain.constant(x))
        else:
            value, score, hessian = map(real, self._jet(theta, x))
            score, hessian = score.reshape(*value.shape, d), hessian.reshape(*value.shape, d, d)
        return self._supported(self._admitted(value, theta), x, theta), score, hessian

    def scores(self, x: Array, theta: Array) -> Array:
        """(points, d), without the Hessian at each point, which a model with a corner lacks."""
        found = self.function(self.model.score, [self.model.data])(theta, x)
        return np.real(found).reshape(len(x), self.dimension)

    def objective(self, x: Array) -> tuple[Value, Objective]:
        """The log-likelihood of each row of x (b, N) but for a constant: alone, and as a jet."""
        chain, d = self._smooth_chain, self.dimension
        floor = self._supported(np.zeros(len(x)), x, np.ones(d)) if chain else np.zeros(len(x))

        def value(theta: Array, rows: Array) -> Array:
            data, theta = x if len(x) == 1 else x[rows], self._inside(theta)
            if chain is None:
                return self.log_pdf(data, theta)
            return self._admitted(chain.value(data, theta) + floor[rows], theta)

        def jet(theta: Array, rows: Array) -> Jet:
            data, theta = x if len(x) == 1 else x[rows], self._inside(theta)
            if chain is None:
                return self.jet(data, theta)
            height, score, hessian = chain.jet(data, theta)
            return self._admitted(height + floor[rows], theta), score, hessian

        return value, jet

    def _inside(self, theta: Array) -> Array:
        """NaN for what is past the limits, where special functions can be very slow."""
        is_limited = np.isfinite(self.limits).any()
        return np.where(self.admits(theta)[:, None], theta, np.nan) if is_limited else theta

    def hint(self, start: Array | None, count: int) -> Array:
        """(count, d): `start`, then the model's own, and NaN where neither says anything."""
        hint = self.spread(dict(self.model.start), np.nan).astype(float)
        hint = hint if start is None else np.where(np.isnan(start), hint, start)
        return np.broadcast_to(hint, (count, self.dimension))

    @cached_property
    def is_unimodal(self) -> bool:
        """Whether any strict maximum is the highest."""
        model = self.model
        if model.draws is None:
            return model.is_linear_gaussian
        if is_unimodal(model.draws, model.blocks):
            return True
        return not model.has_corners and self.chain is not None and self.chain.is_concave

    @cached_property
    def responses(self) -> Responses | None:
        if self.model.mean is None:
            return responses(self, self.chain)
        numeric = self.written_out if self.chain or not self._in_mean else self.in_scalars()
        return responses(numeric, self.chain)

    @cached_property
    def bank(self) -> Bank:
        assert self.responses is not None and isinstance(self.responses.signal, Signal)
        return Bank(self.responses.signal)

    @cached_property
    def _equivalents(self) -> tuple[Array, Equivalents | None]:
        """The entries of θ that may have equivalents, and those."""
        model, everything = self.model, np.arange(self.dimension)
        if not self.dimension or model.is_linear_gaussian or (self.chain and self.chain.is_concave):
            return everything, None
        if not self._in_mean:
            # A joint log-density in vectors would have to be multiplied out.
            is_joint = model.mean is None and not model.draws
            is_opaque = is_joint and any(block.is_Matrix for block in model.blocks)
            return everything, None if is_opaque else Equivalents(self.in_scalars())
        others = tuple(block for block in model.blocks if block not in self._in_mean)
        noise = model.changed(mean=sp.ZeroMatrix(*model.mean.shape), blocks=others)
        places = np.flatnonzero(self.spread(dict.fromkeys(others, 1), 0))
        return places, Equivalents(Compiled(noise, self.known))

    @cached_property
    def rough_axes(self) -> list[tuple[Array, Axis]]:
        """The locations and the angles, along which the likelihood may have many maxima.

        Each comes with the entries of θ that it knows.
        """
        places, equivalents = self._equivalents
        axes = equivalents.axes.values() if equivalents else ()
        return [(places, axis) for axis in axes if axis.is_location or axis.role.rates]

    def nearest(self, theta: Array, reference: Array | None = None) -> Array:
        """The aliases, sign flips or relabellings of θ (..., d) that are nearest `reference` (d,).

        With no reference they are the principal ones: low and positive frequencies, positive
        widths and amplitudes, and components in ascending order.
        """
        places, equivalents = self._equivalents
        if equivalents is None:
            return theta
        own = np.asarray(theta)[..., places]
        rounded = own.astype(float)
        target = None if reference is None else floats(reference)[places]
        found = equivalents.nearest(rounded.reshape(-1, len(places)), target).reshape(own.shape)
        theta = np.array(theta, dtype=np.result_type(own, float))
        theta[..., places] = np.where(found == rounded, own, found)
        return theta

    def reported(self, theta: Array, converged: Array, hint: Array) -> Array:
        """Each maximum as the equivalent nearest its row's hint, or else as the principal one."""
        theta, rows = theta.copy(), np.flatnonzero(converged)
        is_shared = np.array_equal(hint, np.broadcast_to(hint[0], hint.shape), equal_nan=True)
        for some in ([rows] if is_shared else rows[:, None]) if len(rows) else ():
            theta[some] = self.nearest(theta[some], hint[some[0]])
        return theta
