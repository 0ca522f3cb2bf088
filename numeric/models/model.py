"""A model whose other symbols have numbers: its density, its samples and its likeliest θ."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.bridge.functions import lambdify
from postselect.numeric.models.least_squares import least_squares
from postselect.numeric.models.quantiles import quantile
from postselect.numeric.models.search import global_maximum
from postselect.numeric.newton import Jet, maximise
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.draws import INDEX, VALUE, by_entry
from postselect.symbolic.models.families import SIGN, Law, Z, is_unimodal, law_of
from postselect.symbolic.models.model import Model, in_scalars
from postselect.symbolic.models.parameters import named_symbols

PILOT = 64

_NOTHING = sp.Dummy()
"""Carries the batch shape of θ for a model without parameters."""


class NumericModel:
    """`model` with numbers from `values`. θ is (..., d) and x is (..., N), both flat.

    Data with several columns are flattened row by row. Nothing here checks its arguments, and
    object arrays of mpmath numbers are computed with at the current precision.
    """

    def __init__(self, model: Model, values: Mapping[Any, Any]) -> None:
        self.model = model
        stored = {
            symbol: np.frombuffer(raw, kind).reshape(shape)
            for symbol, shape, kind, raw in model.constants
        }
        self.values = {**stored, **values}

    def __reduce__(self) -> tuple[Any, ...]:
        return NumericModel, (self.model, self.values)

    @cached_property
    def known(self) -> dict[Any, Any]:
        """The values, with the sizes that their shapes imply."""
        known: dict[Any, Any] = {}
        for symbol, value in self.values.items():
            shape = symbol.shape if isinstance(symbol, sp.MatrixSymbol) else ()
            if isinstance(symbol, sp.IndexedBase) and symbol in self.model.symbols:
                shape = symbol.shape or (self._length,)
            for size, number in zip(shape, np.shape(value), strict=False):
                if size.is_Symbol:
                    known.setdefault(size, number)
        known |= self.values
        return {key: value for key, value in known.items() if key not in self.model.blocks}

    @property
    def _length(self) -> sp.Expr:
        model = self.model
        if model.draws is not None:
            return model.draws.count
        shape = getattr(model.data, "shape", (1,))
        if shape is None:
            raise InputError(f"give the data a length, as in IndexedBase('{model.data}', shape=n)")
        return sp.prod(shape, sp.S.One)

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

    def whole(self, size: Any) -> int:
        """The value of a size."""
        size = sp.S(size)
        self._require(size.free_symbols)
        return int(size.xreplace({symbol: int(self.known[symbol]) for symbol in size.free_symbols}))

    def _require(self, symbols: Any) -> None:
        if missing := sorted(str(symbol) for symbol in symbols if symbol not in self.known):
            raise InputError(f"no value is given for {', '.join(missing)}")

    @cached_property
    def size(self) -> int:
        return self.whole(self._length)

    @cached_property
    def widths(self) -> list[int]:
        """How many entries of θ each block of the parameters takes."""
        return [1 if block.is_Symbol else self.whole(block.rows) for block in self.model.blocks]

    @cached_property
    def dimension(self) -> int:
        return sum(self.widths)

    @property
    def names(self) -> list[Any]:
        """The entries of θ."""
        pairs = zip(self.model.blocks, self.widths, strict=True)
        return [
            b if b.is_Symbol else sp.Symbol(f"{b.name}[{k}]")
            for b, width in pairs
            for k in range(width)
        ]

    def spread(self, per_block: Mapping[Any, Any], default: Any) -> Array:
        """One entry per entry of θ, from one value (or one for each entry) per block."""
        shape = np.shape(default)
        parts = [
            np.broadcast_to(
                np.reshape(per_block.get(block, default), (-1, *shape)), (width, *shape)
            )
            for block, width in zip(self.model.blocks, self.widths, strict=True)
        ]
        return np.concatenate([np.empty((0, *shape)), *parts])

    @cached_property
    def limits(self) -> Array:
        """(d, 2): the parameter space, from the symbols' assumptions and the model's bounds."""
        ranges = {
            block: (0 if block.is_nonnegative else -np.inf, 0 if block.is_nonpositive else np.inf)
            for block in self.model.blocks
            if block.is_Symbol
        }
        signs = self.spread(ranges, (-np.inf, np.inf))
        bounds = self.spread(dict(self.model.bounds), (-np.inf, np.inf)).astype(float)
        return np.clip(bounds, signs[:, :1], signs[:, 1:])

    def admits(self, theta: Array) -> Array:
        return np.all((theta >= self.limits[:, 0]) & (theta <= self.limits[:, 1]), axis=-1)

    def function(self, exprs: Any, extra_args: Sequence[Any] = ()) -> Callable[..., Any]:
        """f(theta, *extras), for expressions in the parameters, the values and `extra_args`."""
        model, extras = self.model, tuple(extra_args)
        exprs = tuple(exprs) if isinstance(exprs, list) else exprs
        needed, sizes = _needs(exprs, model.blocks + extras)
        self._require(needed)
        names = needed + tuple(size for size in sizes if size in self.known)
        compiled = lambdify((*(model.blocks or [_NOTHING]), *extras, *names), exprs).unchecked
        given = [_shaped(name, self.known[name]) for name in names]
        rounded = [floats(value) for value in given]
        ends = np.cumsum(self.widths, dtype=int)
        places = [
            end - 1 if block.is_Symbol else slice(end - width, end)
            for block, width, end in zip(model.blocks, self.widths, ends, strict=True)
        ]

        def evaluate(theta: Array, *arrays: Any) -> Any:
            theta = np.asarray(theta)
            arrays = tuple(
                self._unflattened(array) if arg == model.data else array
                for arg, array in zip(extras, arrays, strict=True)
            )
            numbers = map(to_mpmath, given) if is_exact(theta, *arrays) else rounded
            blocks = [theta[..., place] for place in places] or [np.zeros(theta.shape[:-1])]
            return compiled(*blocks, *arrays, *numbers)

        return evaluate

    def _unflattened(self, x: Array) -> Array:
        data = self.model.data
        if isinstance(data, sp.MatrixSymbol) and data.cols != 1:
            return x.reshape(*x.shape[:-1], self.whole(data.rows), self.whole(data.cols))
        return x[..., 0] if data.is_Symbol and not isinstance(data, sp.IndexedBase) else x

    def per_draw(self, exprs: Sequence[Any]) -> Callable[..., tuple[Array, ...]]:
        """f(theta, x, draws) for scalars in VALUE and INDEX; the last axis of x follows `draws`."""
        if not exprs:
            return lambda *_: ()
        plain, entries, stand_ins = _without_indexing(tuple(exprs))
        columns = (
            self.function([by_entry(entry, self._length) for entry in entries]) if entries else None
        )
        compiled = self.function(plain, (VALUE, *stand_ins))

        def evaluate(theta: Array, x: Any = 0.0, draws: Any = slice(None)) -> tuple[Array, ...]:
            found = (column[..., draws] for column in columns(theta)) if columns else ()
            return compiled(theta[..., None, :], x, *found)

        return evaluate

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
    def _mean(self) -> Callable[..., Any]:
        return self.function(self.model.mean)

    def mean(self, theta: Array) -> Array:
        """A Gaussian model's mean, (..., rows, 1) or (..., rows, columns)."""
        mean = self._mean(theta)
        return mean[..., None] if self.model.mean.cols == 1 else mean

    @cached_property
    def covariance(self) -> Callable[..., Array]:
        """From θ to a Gaussian model's one variance, or else its covariance matrix."""
        return self.function(self.model.cov if self.model.variance is None else self.model.variance)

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
            z = (z[..., : self.size] + 1j * z[..., self.size :]) / np.sqrt(2)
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


def real(array: Any) -> Array:
    array = np.asarray(array)
    return (
        np.asarray(np.frompyfunc(mpmath.re, 1, 1)(array), object) if is_exact(array) else array.real
    )


def cholesky(cov: Array) -> Array:
    try:
        if np.allclose(cov, cov.mT.conj(), rtol=1e-9, atol=1e-12 * np.abs(cov).max()):
            return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        pass
    raise InputError("the covariance is not symmetric and positive definite at these values")


def floats(value: Any) -> Array:
    """Numbers of any kind in double precision."""
    array = np.asarray(value)
    if array.dtype != object:
        return array.astype(np.result_type(array, float), copy=False)
    array = array.astype(complex)
    return array if array.imag.any() else array.real


def _shaped(symbol: sp.Basic, value: Any) -> Any:
    """Columns go to the compiled code as 1-D arrays."""
    is_column = isinstance(symbol, sp.MatrixSymbol) and symbol.cols == 1
    return np.reshape(value, -1) if is_column else value


@lru_cache(maxsize=1024)
def _needs(exprs: Any, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The symbols that must have values, and those that the arguments' shapes could settle."""
    found = named_symbols(*(exprs if isinstance(exprs, tuple) else [exprs]))
    entries = {
        entry for arg in args for entry in (arg if isinstance(arg, sp.MatrixBase) else [arg])
    }
    sizes = named_symbols(*args) - entries
    return tuple(sp.ordered(found - entries - sizes)), tuple(sp.ordered(found & sizes))


@lru_cache(maxsize=256)
def _without_indexing(exprs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Any], list[Any]]:
    """`exprs` with a plain symbol for each array entry that changes from draw to draw."""
    stand_ins: dict[Any, Any] = {}

    def replace(node: sp.Basic) -> sp.Basic:
        if not node.has(INDEX):
            return node
        if isinstance(node, sp.Symbol | sp.Indexed | MatrixElement | sp.Sum | sp.Trace):
            return stand_ins.setdefault(node, sp.Symbol(f"entry{len(stand_ins)} ", real=True))
        return node.func(*map(replace, node.args))

    plain = tuple(replace(sp.S(expr)) for expr in exprs)
    return plain, list(stand_ins), list(stand_ins.values())
