"""A signal fitted by least squares, with its amplitudes and phases solved for exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.axes import Axis
from postselect.numeric.models.columns import Columns, stacked
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.models.predictors import slope
from postselect.symbolic.models.separable import Term, separable

RIDGE = 1e-13


@dataclass(frozen=True, eq=False)
class Whitening:
    """Makes the noise of vectors (..., n) white: by nothing, by weights (n,) or by a matrix."""

    root: Array | None = None

    def __call__(self, vectors: Array) -> Array:
        if self.root is None:
            return vectors
        root = self.root.astype(vectors.dtype, copy=False)
        return vectors * root if root.ndim == 1 else vectors @ root.T

    @property
    def transpose(self) -> "Whitening":
        return self if self.root is None else Whitening(self.root.T)


@dataclass(frozen=True, eq=False)
class Component:
    """The shapes of a signal that hold the same nonlinear parameters."""

    places: tuple[int, ...]
    columns: tuple[int, ...]


class Signal:
    """`expr`, which has `length` entries, as a sum of shapes times coefficients.

    A point is laid out as θ. Only its `places`, the parameters inside the shapes, are read, and
    a period's place holds its reciprocal.
    """

    def __init__(self, numeric: Compiled, expr: Any, length: int, is_column: bool) -> None:
        self.numeric, self.length, self.is_complex = numeric, length, numeric.model.complex
        self.expr, self.is_column = expr, is_column
        self.params = params = numeric.model.blocks
        self.terms, reciprocals = separable(expr, params, is_column)
        self.shapes = [shape for term in self.terms for shape in term.shapes]
        owners = [term for term in self.terms for _ in term.shapes]
        self.is_free = np.array([term.is_free for term in owners], dtype=bool)
        self.signs = np.array([self._sign(term) for term in owners])
        self.holds = np.array(
            [[p in held for p in params] for s in self.shapes for held in [s.free_symbols]], bool
        ).reshape(len(self.shapes), len(params))
        self.places = np.flatnonzero(self.holds.any(axis=0))
        self.settled = np.array([param in expr.free_symbols for param in params])
        self.inverted = [k for k, param in enumerate(params) if param in reciprocals]
        groups: dict[tuple[int, ...], list[int]] = {}
        for column, held in enumerate(self.holds):
            groups.setdefault(tuple(np.flatnonzero(held).tolist()), []).append(column)
        self.components = [Component(key, tuple(group)) for key, group in groups.items() if key]
        self._columns: dict[tuple[int, ...], Columns] = {}

    def beginning(self, length: int) -> "Signal":
        """The first entries of a signal that is one formula."""
        return Signal(self.numeric.thinned(np.arange(length)), self.expr, length, True)

    def _sign(self, term: Term) -> int:
        """The sign that the limits allow a lone coefficient, or 0 for either."""
        if term.param is None or term.phase is not None or term.over is not None:
            return 0
        if term.weight != term.param:
            weights = self._table(term)[1]
            return int(weights[0] >= 0) - int(weights[-1] <= 0)
        low, high = self.numeric.limits[self.params.index(term.param)]
        return int(low >= 0) - int(high <= 0)

    def _table(self, term: Term) -> tuple[Array, Array]:
        """Values of a gain, and its weights in ascending order."""
        place = self.params.index(term.param)
        values = np.concatenate([np.logspace(-15, 15, 3000), np.linspace(1, 300, 3000)])
        values, (low, high) = np.concatenate([values, -values]), self.numeric.limits[place]
        values = values[(values > low) & (values < high)]
        values = np.linspace(low, high, 3000)[1:-1] if np.isfinite(high - low) else values
        with np.errstate(all="ignore"):
            weights = self.numeric.function(term.weight)(
                np.outer(values, np.ones(len(self.params)))
            )
        order = np.argsort(weights.real)[: np.sum(~np.isnan(weights))]
        return values[order], weights.real[order]

    @cached_property
    def limits(self) -> Array:
        limits = self.numeric.limits.copy()
        for k in self.inverted:
            with np.errstate(divide="ignore"):
                limits[k] = 1 / limits[k, ::-1] if limits[k, 0] >= 0 else (-np.inf, np.inf)
        return limits

    @cached_property
    def axes(self) -> dict[int, Axis]:
        return {
            k: Axis(
                self.numeric, self.shapes_of(np.flatnonzero(self.holds[:, k])), k, self.limits[k]
            )
            for k in self.places.tolist()
        }

    def shapes_of(self, columns: Any) -> list[Any]:
        return [self.shapes[column] for column in columns]

    def atoms(self, columns: tuple[int, ...], points: Array) -> Array:
        """(b, columns, n): some shapes at each point."""
        if columns not in self._columns:
            self._columns[columns] = Columns(self.numeric, self.shapes_of(columns))
        found = stacked(self._columns[columns](points), self.length, self.is_complex)
        return np.broadcast_to(found, (len(points), *found.shape[-2:]))

    @cached_property
    def _shapes(self) -> Columns:
        return Columns(self.numeric, self.shapes)

    @cached_property
    def _with_slopes(self) -> Columns:
        pairs = np.argwhere(self.holds)
        slopes = [slope(self.shapes[column], self.params[k]) for column, k in pairs]
        return Columns(self.numeric, self.shapes + slopes)

    def solve(
        self, y: Array, points: Array, placed: Array, whiten: Whitening, with_slopes: bool = False
    ) -> tuple[Array, Array, Array, Array]:
        """Fit the shapes whose parameters are all `placed` (b, d) to each row of white data y.

        Returns the coefficients, the residuals, the fitted shapes at unit length, and if asked
        for, the derivatives of the fit by the `places`.
        """
        count, (columns, places) = len(self.shapes), np.nonzero(self.holds & with_slopes)
        found = self._with_slopes(points) if with_slopes else self._shapes(points)
        whole = stacked(found, self.length, self.is_complex)
        whole = whiten(np.broadcast_to(whole, (len(points), *whole.shape[-2:])))
        is_on = ~placed @ self.holds.T == 0
        if not is_on.all():
            whole = np.where(np.hstack([is_on, is_on[:, columns]])[..., None], whole, 0)
        shapes = whole[:, :count]
        if not self.is_free.all():
            y = y - shapes[:, ~self.is_free].sum(axis=1)
        lengths = np.sqrt(np.einsum("bln,bln->bl", shapes, shapes))
        scales = np.where(self.is_free & (lengths > 1e-150), 1 / lengths, 0)
        basis = shapes * scales[..., None]
        fitted = regress(basis, y[:, None])[..., 0]
        if (is_barred := fitted * self.signs < 0).any():
            basis[is_barred] = 0
            fitted = regress(basis, y[:, None])[..., 0]
        residual = y - (fitted[:, None] @ basis)[:, 0]
        coefficients = np.where(self.is_free, fitted * scales, 1)
        mixing = (places == self.places[:, None]) * coefficients[:, None, columns]
        return coefficients, residual, basis, mixing @ whole[:, count:]

    def profile(self, y: Array, points: Array, placed: Array, whiten: Whitening) -> Any:
        """−RSS/2 at the best coefficients, with its gradient and Gauss–Newton Hessian."""
        _, residual, basis, tangents = self.solve(y, points, placed, whiten, with_slopes=True)
        tangents = tangents - regress(basis, tangents).mT @ basis
        is_inside = np.all(
            ~placed | (points >= self.limits[:, 0]) & (points <= self.limits[:, 1]), 1
        )
        value = np.where(is_inside, -np.einsum("bn,bn->b", residual, residual) / 2, -np.inf)
        return value, (tangents @ residual[..., None])[..., 0], -tangents @ tangents.mT

    def overlap(self, points: Array) -> Array:
        """(b,): how nearly one component, or a small change of it, can stand in for another."""
        owners = np.append(np.arange(len(self.shapes)), np.nonzero(self.holds)[0])
        whole = stacked(self._with_slopes(points), self.length, self.is_complex)
        spans = [orthonormal(whole[:, np.isin(owners, c.columns)]) for c in self.components]
        cosines = [np.linalg.norm(a @ b.mT, axis=(1, 2)) for a, b in combinations(spans, 2)]
        return np.max([np.zeros(len(points)), *cosines], axis=0)

    def point(self, theta: Array) -> Array:
        """The point of θ, or the reverse."""
        theta = theta.copy()
        theta[..., self.inverted] = 1 / theta[..., self.inverted]
        return theta

    def parameters(self, points: Array, coefficients: Array) -> Array:
        """θ, with NaN for the parameters that the signal does not hold."""
        theta = np.where(self.settled, self.point(points), np.nan)
        ends = np.cumsum([len(term.shapes) for term in self.terms])
        for term, own in zip(self.terms, np.split(coefficients, ends[:-1], axis=1), strict=True):
            if term.over is not None:
                own = own / theta[:, [self.params.index(term.over)]]
            weight = own[:, 0]
            if term.phase is not None:
                weight = self._set_phase(theta, term, self._rates[term](points).real, own)
            if term.param is not None and term.weight != term.param:
                values, weights = self._table(term)
                weight = values[np.searchsorted(weights[:-1], weight)]
            if term.param is not None:
                theta[:, self.params.index(term.param)] = weight
        return theta

    @cached_property
    def _rates(self) -> dict[Term, Callable[[Array], Array]]:
        return {term: self.numeric.function(sp.S(term.rate)) for term in self.terms if term.phase}

    def _set_phase(self, theta: Array, term: Term, rate: Array, pair: Array) -> Array:
        """Write a phase within its limits, and return the amplitude that goes with it."""
        place, period = self.params.index(term.phase), 2 * np.pi / np.abs(rate)
        low, high = self.numeric.limits[place]
        sign = 1.0
        if term.param is not None and term.weight == term.param:
            least, most = self.numeric.limits[self.params.index(term.param)]
            sign = -1.0 if most <= 0 else 1.0
            period = period / (2 if least < 0 < most else 1)
        angle = np.arctan2(sign * pair[:, 1], sign * pair[:, 0]) / rate
        middle = np.maximum(np.minimum(0, high - period / 2), low + period / 2)
        middle = np.where(high - low < period, (low + high) / 2, middle)
        theta[:, place] = phase = angle - period * np.round((angle - middle) / period)
        return pair[:, 0] * np.cos(rate * phase) + pair[:, 1] * np.sin(rate * phase)


def regress(basis: Array, vectors: Array) -> Array:
    """(b, l, k): the coefficients of `vectors` (b, k, n) on rows (b, l, n) of length 1 or 0."""
    gram = np.nan_to_num(basis @ basis.mT) + RIDGE * basis.shape[1] * np.eye(basis.shape[1])
    return np.linalg.solve(gram, basis @ vectors.mT)


def orthonormal(vectors: Array, least: float = 1e-7) -> Array:
    """Gram–Schmidt on the rows of each matrix. A row that adds nothing becomes zero."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True, initial=0)
    rows = np.where((largest > 1e-150) & (largest < 1e150), vectors / largest, 0)
    for k in range(rows.shape[-2]):
        row, earlier = rows[..., k : k + 1, :], rows[..., :k, :]
        if k:
            row -= row @ earlier.mT @ earlier
        length = np.sqrt(row @ row.mT)
        row *= np.where(length > least, 1 / length, 0)
    return rows
