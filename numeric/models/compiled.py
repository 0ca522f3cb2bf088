"""A model's formulas as functions of θ, once its other symbols have numbers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.bridge.functions import lambdify
from postselect.numeric.models.arithmetic import floats
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.draws import INDEX, VALUE, by_entry
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

_NOTHING = sp.Dummy()
"""Carries the batch shape of θ for a model without parameters."""


class Compiled:
    """The sizes, the layout of θ and the compiled expressions of `model` at `values`."""

    def __init__(self, model: Model, values: Mapping[Any, Any]) -> None:
        self.model = model
        stored = {
            symbol: np.frombuffer(raw, kind).reshape(shape)
            for symbol, shape, kind, raw in model.constants
        }
        self.values = {**stored, **values}
        self._kept: Array | None = None

    def thinned(self, kept: Array) -> Self:
        """For `per_draw` alone: the same model with only some of its independent draws."""
        other = type(self)(self.model, self.values)
        other._kept = kept
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.values)

    @cached_property
    def known(self) -> dict[Any, Any]:
        """The values, with the sizes that their shapes imply."""
        known: dict[Any, Any] = {}
        blocks = set(self.model.blocks)
        for symbol, value in self.values.items():
            shape = symbol.shape if isinstance(symbol, sp.MatrixSymbol) else ()
            if isinstance(symbol, sp.IndexedBase) and symbol in self.model.symbols:
                shape = symbol.shape or (self._length,)
            for size, number in zip(shape, np.shape(value), strict=False):
                if size.is_Symbol:
                    known.setdefault(size, number)
        known |= self.values
        return {key: value for key, value in known.items() if key not in blocks}

    @property
    def _length(self) -> sp.Expr:
        model = self.model
        if model.draws is not None:
            return model.draws.count
        shape = getattr(model.data, "shape", (1,))
        if shape is None:
            raise InputError(f"give the data a length, as in IndexedBase('{model.data}', shape=n)")
        return sp.prod(shape, sp.S.One)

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
        return self.whole(self._length) if self._kept is None else len(self._kept)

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

    def per_draw(
        self, exprs: Sequence[Any], extra_args: Sequence[Any] = ()
    ) -> Callable[..., tuple[Array, ...]]:
        """f(theta, x, draws, *extras) for scalars in VALUE and INDEX.

        The last axis of x, and of each extra argument, follows `draws`.
        """
        if not exprs:
            return lambda *_: ()
        plain, entries, stand_ins = _without_indexing(tuple(exprs))
        columns = [self._column(entry) for entry in entries]
        compiled = self.function(plain, (VALUE, *extra_args, *stand_ins))

        def evaluate(
            theta: Array, x: Any = 0.0, draws: Any = slice(None), *extras: Array
        ) -> tuple[Array, ...]:
            found = (column(theta)[..., draws] for column in columns)
            return compiled(theta[..., None, :], x, *extras, *found)

        return evaluate

    def _column(self, entry: sp.Expr) -> Callable[[Array], Array]:
        """From θ to an array's entry for each draw. Covariates are looked up only once."""
        stored, kept = self._stored(entry), slice(None) if self._kept is None else self._kept
        if stored is not None:
            stored = stored[kept]
            return lambda theta: to_mpmath(stored) if is_exact(theta) else floats(stored)
        function = self.function(by_entry(entry, self._length))
        if entry.has(*self.model.blocks):
            return lambda theta: function(theta)[..., kept]
        fixed = cache(lambda: function(np.zeros(self.dimension))[kept])
        return lambda theta: function(theta)[..., kept] if is_exact(theta) else fixed()

    def _stored(self, entry: sp.Expr) -> Array | None:
        """The given numbers that are `entry` as they stand: a covariate, or a design's column."""
        count = self.whole(self._length)
        if entry == INDEX:
            return np.arange(float(count))
        if not isinstance(entry, sp.Indexed | MatrixElement):
            return None
        array, row, *others = entry.args
        values = np.asarray(self.known.get(array, ()))
        is_whole = row == INDEX and values.ndim == 1 + len(others) and len(values) == count
        sizes = zip(others, values.shape[1:], strict=False)
        if not is_whole or not all(k.is_Integer and 0 <= k < size for k, size in sizes):
            return None
        return np.moveaxis(values, 0, -1)[tuple(map(int, others))]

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
