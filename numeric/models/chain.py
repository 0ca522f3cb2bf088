"""A log-likelihood's derivatives by the chain rule through its predictors, as matrix products.

With log-densities ℓ(x, η) and D = ∂η/∂θ, the score is Dᵀℓ′ and the Hessian Dᵀ diag(ℓ″) D + Σ ℓ′∇²η.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact, join_parts, stack_parts, to_mpmath
from postselect.numeric.models.arithmetic import real
from postselect.numeric.models.columns import ALL, Columns, Subset, stacked, taken
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.newton import Jet
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.models.draws import VALUE
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.models.predictors import Chained, slope

BLOCK = 2**14
"""Observations that are taken at a time, so that the temporaries stay in the cache."""


@lru_cache(maxsize=256)
def _derivatives(predictor: Any, params: tuple[Any, ...]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The nonzero first derivatives by block, and the second by pair. Vectors enter linearly."""
    present = predictor.free_symbols
    slopes = {
        i: slope(predictor, param) if param.is_Symbol else jacobian(predictor, param, complex=False)
        for i, param in enumerate(params)
        if param in present
    }
    bends = {
        (i, j): slope(first, params[j])
        for i, first in slopes.items()
        for inside in [first.free_symbols]
        for j in slopes
        if j >= i and params[j] in inside
    }
    return slopes, bends


@lru_cache(maxsize=256)
def _outer(form: Chained) -> tuple[sp.Expr, list[sp.Expr]]:
    """The part of ℓ that is free of η; and the rest, with its first and second derivatives."""
    constant, term = form.term.as_independent(*form.symbols, as_Add=True)
    if degree(term, [VALUE]) == 1:
        collected = VALUE * slope(term, VALUE) + term.xreplace({VALUE: sp.S.Zero})
        term = collected if collected.count(sp.log) < term.count(sp.log) else term
    first = [slope(term, symbol) for symbol in form.symbols]
    pairs = combinations_with_replacement(range(len(first)), 2)
    return constant, [term, *first, *(slope(first[k], form.symbols[j]) for k, j in pairs)]


@lru_cache(maxsize=256)
def _offset(predictor: Any, params: tuple[Any, ...]) -> Any:
    """What is left to evaluate of an affine predictor at θ = 0."""
    return (
        predictor if predictor.is_Matrix else predictor.xreplace(dict.fromkeys(params, sp.S.Zero))
    )


class Predictor:
    """One η and its derivatives. `places` are the entries of θ that it holds."""

    def __init__(self, numeric: Compiled, expr: Any, is_complex: bool) -> None:
        self.numeric, self.expr, self.is_complex = numeric, expr, is_complex
        self.slopes, self.bends = _derivatives(expr, numeric.model.blocks)
        starts = np.cumsum([0, *numeric.widths])
        self.places = [k for block in self.slopes for k in range(starts[block], starts[block + 1])]
        self.pairs = starts[np.array(list(self.bends), int).reshape(-1, 2).T]
        self.settled = np.isin(np.arange(numeric.dimension), self.places)

    @cached_property
    def _value(self) -> Columns:
        return Columns(self.numeric, [self.expr])

    @cached_property
    def _jet(self) -> Columns:
        return Columns(self.numeric, [self.expr, *self.slopes.values(), *self.bends.values()])

    def _stacked(self, columns: list[Array]) -> Array:
        length = max(column.shape[-1] for column in columns)
        if self.numeric.model.complex and length > 1 and not self.is_complex:
            return np.tile(stacked(columns, length, False), 2)
        return stacked(columns, self.numeric.size if self.is_complex else length, self.is_complex)

    def value(self, theta: Array, draws: Subset) -> Array:
        return self._stacked(self._value(theta, draws))[..., 0, :]

    def jet(self, theta: Array, draws: Subset) -> tuple[Array, Array, list[Array]]:
        """η (..., n), its slopes (..., places, n), and its second derivatives as they come."""
        value, *rest = self._jet(theta, draws)
        whole = self._stacked([value, *rest[: len(self.places)]])
        return whole[..., 0, :], whole[..., 1:, :], rest[len(self.places) :]

    def bent(self, bends: list[Array], weights: Array) -> Array:
        """Σ weights·bend over the observations, for each second derivative."""
        if is_exact(weights) or any(bend.shape[-1] == 1 for bend in bends):
            return _weighed(self._stacked(bends), weights)
        if self.numeric.model.complex:
            weights = join_parts(weights) if self.is_complex else np.add(*np.split(weights, 2, -1))
        sums = [np.vecdot(weights, bend).real for bend in bends]
        return np.stack(np.broadcast_arrays(*sums), axis=-1)


class Design(Predictor):
    """An η that is affine in θ, so that its slopes are one matrix, which is found once."""

    @cached_property
    def _rounded(self) -> tuple[Array, Array]:
        return self._matrices(np.zeros(self.numeric.dimension))

    def _matrices(self, zero: Array) -> tuple[Array, Array]:
        """η at θ = 0, and the design (places, n)."""
        numeric, exprs = self.numeric, list(self.slopes.values())
        offset, *columns = Columns(numeric, [_offset(self.expr, numeric.model.blocks), *exprs])(
            zero
        )
        rows = [
            row
            for block, column in zip(self.slopes, columns, strict=True)
            if numeric.widths[block]
            for row in column.reshape(-1, numeric.widths[block]).T
        ]
        return self._stacked([offset])[0], self._stacked(rows) if rows else np.zeros((0, 1))

    def value(self, theta: Array, draws: Subset) -> Array:
        return self.jet(theta, draws)[0]

    def jet(self, theta: Array, draws: Subset) -> tuple[Array, Array, list[Array]]:
        is_rounded = not is_exact(theta)
        both = self._rounded if is_rounded else self._matrices(to_mpmath(np.zeros(theta.shape[-1])))
        offset, design = (taken(part, draws) for part in both)
        value = theta[..., self.places] @ design
        return value if offset.size == 1 and offset == 0 else value + offset, design, []

    def least_squares(
        self, y: Array, root: Array | None, subsets: int
    ) -> tuple[Array, Array, Array]:
        """Weighted fits to each row of y, and to random subsets of it, which outliers may miss.

        Returns their rows, θ with NaN for other parameters, and the residuals' typical sizes.
        """
        offset, design = self._rounded
        design, y = np.broadcast_to(design, (len(design), y.shape[1])), y - offset
        root, rng, fits = (
            np.ones(y.shape[1]) if root is None else root,
            np.random.default_rng(0),
            [],
        )
        size = min(2 * len(design), y.shape[1])
        chosen: list[Subset] = [rng.choice(y.shape[1], size, False) for _ in range(subsets)]
        for some in [ALL, *chosen]:
            white = design[:, some] * root[some]
            lengths = np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-300)
            basis = white / lengths
            moments = basis @ (y[:, some] * root[some]).T
            fits.append((np.linalg.lstsq(basis @ basis.T, moments, 1e-15)[0] / lengths).T)
        rows = np.tile(np.arange(len(y)), len(fits))
        theta = np.full((len(rows), self.numeric.dimension), np.nan)
        theta[:, self.places] = fitted = np.vstack(fits)
        return rows, theta, np.sqrt(np.mean((y[rows] - fitted @ design) ** 2, axis=1))


class Chain:
    """The log-likelihood of independent observations."""

    def __init__(self, numeric: Compiled, form: Chained) -> None:
        self.numeric, self.form, model = numeric, form, numeric.model
        self.predictors = [
            (Predictor if _derivatives(expr, model.blocks)[1] else Design)(
                numeric, expr, model.complex and k == 0
            )
            for k, expr in enumerate(form.predictors)
        ]
        self.is_affine = all(isinstance(predictor, Design) for predictor in self.predictors)

    @cached_property
    def _constant(self) -> Any:
        return self.numeric.per_draw([_outer(self.form)[0]])

    @cached_property
    def _term(self) -> Any:
        return self.numeric.per_draw(_outer(self.form)[1][:1], self.form.symbols)

    @cached_property
    def _outer(self) -> Any:
        return self.numeric.per_draw(_outer(self.form)[1], self.form.symbols)

    def _data(self, x: Array, draws: Subset) -> Array:
        return stack_parts(x[..., draws]) if self.numeric.model.complex else x[..., draws]

    def _blocks(self, draws: Subset) -> Iterator[Subset]:
        size = self.numeric.size
        if draws is not ALL or size <= BLOCK or self.numeric.model.complex:
            yield draws
        elif any(expr.is_Matrix for expr in self.form.predictors):
            yield ALL
        else:
            yield from (slice(first, first + BLOCK) for first in range(0, size, BLOCK))

    def outer(self, x: Array, etas: list[Array], draws: Subset = ALL) -> list[Array]:
        """For the real data x of `draws`: ℓ less its constant, each ℓ′, and ℓ″'s upper triangle."""
        nowhere = np.zeros(self.numeric.dimension)
        return list(map(real, self._outer(nowhere, x, draws, *etas)))

    def constant(self, x: Array) -> Array:
        """The part of the log-likelihood that is free of θ."""
        data = self._data(x, ALL)
        return real(self._constant(np.zeros(self.numeric.dimension), data)[0]).sum(axis=-1)

    def value(self, x: Array, theta: Array, draws: Subset = ALL) -> Array:
        """The log-likelihood, but for its constant."""
        total, nowhere = 0, np.zeros(self.numeric.dimension)
        for block in self._blocks(draws):
            etas = [predictor.value(theta, block) for predictor in self.predictors]
            total += real(self._term(nowhere, self._data(x, block), block, *etas)[0]).sum(axis=-1)
        return np.asarray(total)

    def jet(self, x: Array, theta: Array, draws: Subset = ALL) -> Jet:
        """The same, with its score and Hessian."""
        batch, d = np.broadcast_shapes(x.shape[:-1], theta.shape[:-1]), theta.shape[-1]
        kind = object if is_exact(x, theta) else float
        value, score, hessian = (np.zeros(batch + (d,) * order, kind) for order in range(3))
        count = len(self.predictors)
        pairs = list(combinations_with_replacement(range(count), 2))
        for block in self._blocks(draws):
            etas, slopes, bends = zip(*(p.jet(theta, block) for p in self.predictors), strict=True)
            term, *outer = self.outer(self._data(x, block), list(etas), block)
            value += _total(term)
            for predictor, first, D, bend in zip(
                self.predictors, outer, slopes, bends, strict=False
            ):
                score[..., predictor.places] += _weighed(D, first)
                if bend:
                    i, j = predictor.pairs
                    sums = predictor.bent(bend, first)
                    hessian[..., i, j] += sums
                    hessian[..., j, i] += sums * (i != j)
            for (k, j), second in zip(pairs, outer[count:], strict=True):
                rows, columns = np.ix_(self.predictors[k].places, self.predictors[j].places)
                part = _between(slopes[k], second, slopes[j])
                hessian[..., rows, columns] += part
                if k != j:
                    hessian[..., columns, rows] += part
        return value, score, hessian

    def scores(self, x: Array, theta: Array) -> Iterator[Array]:
        """The score of each observation of one data vector, in blocks (d, n)."""
        for block in self._blocks(ALL):
            etas, slopes, _ = zip(*(p.jet(theta, block) for p in self.predictors), strict=True)
            outer = self.outer(self._data(x, block), list(etas), block)[1:]
            parts = [D * first for D, first in zip(slopes, outer, strict=False)]
            scores = parts[0]
            if len(parts) > 1 or len(scores) < len(theta):
                scores = np.zeros((len(theta), scores.shape[-1]), scores.dtype)
                for predictor, part in zip(self.predictors, parts, strict=True):
                    scores[predictor.places] += part
            yield np.add(*np.split(scores, 2, axis=1)) if self.numeric.model.complex else scores

    @cached_property
    def is_concave(self) -> bool:
        """Whether θ enters through one affine η, and ℓ″ is nowhere positive along a wide range."""
        numeric, support = self.numeric, self.numeric.model.support
        if len(self.predictors) != 1 or not self.is_affine or numeric.model.draws is None:
            return False
        # Other functions may bend between the points tried, or be slow to evaluate far out.
        smooth = (sp.exp, sp.log, sp.erf, sp.erfc, sp.cosh, sp.tanh)
        functions = self.form.term.atoms(sp.Function, sp.Max, sp.Min)
        if any(f.has(*self.form.symbols) and not isinstance(f, smooth) for f in functions):
            return False
        draws, zero = np.linspace(0, numeric.size - 1, 8).astype(int), np.zeros(numeric.dimension)
        steps = np.concatenate([np.logspace(-12, 12, 49), np.linspace(0.1, 6, 16)])
        steps = np.concatenate([steps, -steps])[:, None, None]
        ends = numeric.per_draw([support.low, support.high])(zero, 0.0, draws)
        x = np.clip(np.array([-3.0, 0, 1, 2, 7, 1000])[:, None], *ends) * np.ones(len(draws))
        with np.errstate(all="ignore"):
            etas = np.concatenate([steps + 0 * x, steps + x])
            term, first, second = map(real, self._outer(zero, x, draws, etas))
            # Far in a tail the second derivative is the rounding of a difference.
            noise = 1e-9 * (first**2 + np.abs(first) + 1) * (np.abs(etas) > 5)
            is_convex = np.isfinite(term + second) & (second > noise) & (np.abs(term) < 1e9)
        return not is_convex.any()


def _total(terms: Array) -> Array:
    return terms.sum(axis=-1) if is_exact(terms) else terms @ np.ones(terms.shape[-1])


def _weighed(columns: Array, weights: Array) -> Array:
    """Σ columns·weights over the observations, (..., k)."""
    if columns.shape[-1] == 1:
        return columns[..., 0] * np.asarray(_total(weights))[..., None]
    return weights @ columns.T if columns.ndim == 2 else np.vecdot(columns, weights[..., None, :])


def _between(left: Array, weights: Array, right: Array) -> Array:
    """left · diag(weights) · rightᵀ."""
    if right.shape[-1] == 1:
        return _weighed(left, weights)[..., None] * right.mT
    if left.shape[-1] == 1:
        return _between(right, weights, left).mT
    left = left * weights[..., None, :]
    if left.ndim > 2 and len(left) > 16 and left.shape[-2] * right.shape[-2] <= 16:
        # Many tiny matrix products cost more in calls than in arithmetic.
        return np.vecdot(left[..., None, :], right[..., None, :, :])
    return left @ right.mT
