"""Expectations over independent scalar observations, by double-exponential quadrature or by sums.

The rule puts nodes at every scale around each cut, and the cuts are the support's ends, the mode,
the places that the formulas single out, and the corners of the integrand. Counts that spread too
far to add up are summed near the cuts and integrated between them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from scipy import special

from postselect.numeric import quadrature
from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath
from postselect.numeric.models.arithmetic import (
    finite_or,
    floats,
    is_finite,
    real,
)
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError
from postselect.symbolic.models.corners import corners
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.families import law_of

Rows = slice | Array
"""Which observations the last axis follows. An array of indices may repeat them."""

Integrand = Callable[[Array, slice], Sequence[Array]]
"""From nodes (q, r), and which r observations they belong to, to several functions' values."""

LEVELS = range(3, 12)
"""The step of the rule is 2^−level."""
CHUNK = 2**19
MOST_TERMS = 2**11
"""Counts that spread further than this from their mode are not added up one by one."""


class QuadratureError(ConvergenceError):
    """An integral did not converge, perhaps because it does not exist."""


def tolerance(theta: Array) -> Any:
    """What quadrature aims at in the arithmetic of θ."""
    return mpmath.mpf(10) ** (10 - mpmath.mp.dps) if is_exact(theta) else 2e-13


class Observations:
    """The distribution of each observation of a model at θ: `rows` of them, or one for all."""

    def __init__(self, numeric: Compiled, theta: Array, is_varied: bool = False) -> None:
        model, self.numeric, self.theta = numeric.model, numeric, theta
        self.support, self.is_exact = model.support, is_exact(theta)
        self._ends = list(self.support.turn or (self.support.low, self.support.high))
        if model.draws is None:
            shape = [numeric.whole(size) for size in model.data.shape]
            mean = np.broadcast_to(real(numeric.mean(theta)), shape)
            cov = real(numeric.covariance(theta))
            variance = np.broadcast_to(
                cov if model.variance is not None else np.diagonal(cov)[:, None], mean.shape
            )
            self._moments = mean.ravel(), variance.ravel()
            is_varied |= any(np.any(part != part[0]) for part in self._moments)
        else:
            term = model.draws.term
            self._term = numeric.per_draw([term, *sp.Add.make_args(term)])
            is_varied |= sp.Tuple(term, self.support.formulas).has(INDEX)
        self.rows = numeric.size if is_varied else 1
        self.weight = numeric.size // self.rows
        self.most_nodes = 0

    def log_density(self, x: Array, draws: Rows) -> Array:
        """It is NaN where its terms cancel to the last digit, as they may far out in a tail."""
        if self.numeric.model.draws is not None:
            value, rounding = self._log_density(x, draws)
            return np.where(rounding > 1, np.nan, value)
        mean, variance = (p[draws] if is_exact(x) else floats(p[draws]) for p in self._moments)
        pi = +mpmath.pi if is_exact(x) else np.pi
        return -((x - mean) ** 2 / variance + log(2 * pi * variance)) / 2

    def _log_density(self, x: Array, draws: Rows) -> tuple[Array, Array]:
        """With the rounding error that comes from adding up its terms."""
        value, *parts = self._term(self.theta if is_exact(x) else floats(self.theta), x, draws)
        size = reduce(np.maximum, (np.abs(floats(finite_or(part, 0))) for part in parts))
        return real(value), size * float(tolerance(x) / 2000)

    def per_row(self, exprs: Sequence[Any], model: Compiled, theta: Array) -> Array:
        """(len(exprs), rows): formulas in the parameters of `model`, at each observation."""
        parts = model.per_draw(exprs)(theta, 0.0, slice(self.rows))
        return np.array([np.broadcast_to(part, self.rows) for part in parts]).reshape(-1, self.rows)

    def _per_row(self, exprs: Sequence[Any]) -> Array:
        return self.per_row(exprs, self.numeric, self.theta)

    @cached_property
    def ends(self) -> Array:
        return self._per_row(self._ends)

    @property
    def mode(self) -> Array:
        return self._bulk[0]

    @property
    def width(self) -> Array:
        return self._bulk[1]

    @cached_property
    def _mass(self) -> Array:
        return self.integrate(lambda x, draws: [])[1]

    @cached_property
    def _rounding(self) -> Any:
        """The relative error of a density whose logarithm is a difference of large terms."""
        if self.numeric.model.draws is None or self.support.points:
            return 0.0
        mode = to_mpmath(self._bulk[0]) if self.is_exact else self._bulk[0]
        return self._log_density(mode, slice(self.rows))[1].max()

    def density(self, x: Array) -> Array:
        """The normalised density of each observation at x (q, rows)."""
        inside = (x > self.ends[0]) & (x < self.ends[1])
        return exp(finite_or(self.log_density(x, slice(self.rows)), -np.inf)) * inside / self._mass

    @cached_property
    def _landmarks(self) -> Array:
        draws = self.numeric.model.draws
        if draws is None:
            return self._moments[0][None, : self.rows]
        return finite_or(self._per_row(landmarks(draws.term)), 0)

    @cached_property
    def _bulk(self) -> tuple[Array, Array]:
        """Each observation's mode, and the distance from it that holds the most probability."""
        low, high = floats(self.ends)
        marks = np.clip(
            np.vstack([floats(self._landmarks), finite_or(low, 0), finite_or(high, 0)]), low, high
        )
        draws = self.numeric.model.draws
        # A formula with a term for each count cannot be probed far out.
        is_long = draws is not None and self.support.discrete and draws.term.has(sp.Sum, sp.Product)
        steps = 4.0 ** np.arange(0 if self.support.discrete else -40, 6 if is_long else 41)[:, None]
        steps = np.vstack([-steps, steps])

        def height(x: Array) -> Array:
            value = self.log_density(
                np.clip(np.round(x), low, high) if self.support.discrete else x, slice(self.rows)
            )
            return np.where((x >= low) & (x <= high) & np.isfinite(value), value, -np.inf)

        def pick(x: Array, place: Array) -> Array:
            return np.take_along_axis(x, np.clip(place, 0, len(x) - 1)[None], axis=0)[0]

        x = np.sort(
            np.vstack([marks, *(mark + steps for mark in np.unique(marks, axis=0))]), axis=0
        )
        if not np.isfinite(height(x).max(axis=0)).all():
            raise InputError("the density is zero or undefined at these values; check their ranges")
        for _ in range(14):
            mode = pick(x, height(x).argmax(axis=0))
            below = np.where(x < mode, x, x[0]).max(axis=0)
            above = np.where(x > mode, x, x[-1]).min(axis=0)
            x = np.vstack([np.linspace(below, mode, 5), np.linspace(mode, above, 5)])
        width = np.abs(steps[(height(mode + steps) + np.log(np.abs(steps))).argmax(axis=0), 0])
        if width.max() > 1e23:
            raise DerivationError(
                "log_pdf has no finite integral at these values; is support= missing, or a term "
                "in the data alone?"
            )
        return np.round(mode) if self.support.discrete else mode, width

    def nodes(
        self, level: int, draws: Rows, cuts: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Nodes (q, r), their probabilities, and which nodes end a piece that goes on beyond."""
        as_numbers: Any = to_mpmath if self.is_exact else np.asarray
        if self.support.points:
            x = self._per_row(self.support.points)[:, draws]
            size, is_open = np.zeros(x.shape), np.zeros(x.shape, dtype=bool)
        elif self.support.discrete and self._is_widespread:
            x, size, is_open = self._blended(level, draws, cuts)
        elif self.support.discrete:
            low, high = floats(self.ends)[:, draws]
            mode, width = (part[draws] for part in self._bulk)
            reach = (width + 1) * 2.0**level
            first, last = np.maximum(mode - reach, low), np.minimum(mode + reach, high)
            if np.max(last - first) > 4e6:
                raise QuadratureError("the distribution spreads over too many values to sum")
            steps = first + np.arange(np.max(last - first) + 1)[:, None]
            is_open = ((steps == first) & (first > low)) | ((steps == last) & (last < high))
            x, size = as_numbers(np.minimum(steps, last)), np.where(steps <= last, 0, -np.inf)
        else:
            x, size, is_open = self._pieces(level, draws, self._marks(draws, cuts))
        if self.is_exact and not self.support.points:
            # Double precision can tell which nodes are not worth the cost of more digits.
            mode, width = (part[draws] for part in self._bulk)
            rough = self.log_density(floats(x), draws) + floats(size)
            is_faint = (rough < -10 * mpmath.mp.dps) & (np.abs(floats(x) - mode) < 1e6 * width)
            keep = ~np.all(is_faint & np.isfinite(rough), axis=1)
            x, size, is_open = x[keep], size[keep], is_open[keep]
        logs = finite_or(self.log_density(x, draws) + size, -np.inf)
        return x, exp(np.maximum(logs, as_numbers(-1e6))) * (logs > -1e6), is_open

    @cached_property
    def _is_widespread(self) -> bool:
        """Whether counts are too many to add up, and their formula is smooth between them."""
        draws, (mode, width), (low, high) = self.numeric.model.draws, self._bulk, floats(self.ends)
        if draws is None or not _is_smooth(draws.term):
            return False
        far = mode + np.array([[-1], [0], [1]]) * np.maximum(MOST_TERMS, 4 * width)
        heights = np.where(
            (far >= low) & (far <= high), self.log_density(far, slice(self.rows)), -np.inf
        )
        is_wide = np.minimum(width * 16, high - low).max() > MOST_TERMS
        return bool(is_wide or np.any(heights[::2] > heights[1] - 100))

    def _blended(self, level: int, draws: Rows, cuts: Array | None) -> tuple[Array, Array, Array]:
        """Σ f = Σ (1 − u)·f + ∫ u·f, where u rises smoothly from 0 at each cut to 1 far from it.

        By Poisson's summation formula the error is exp(−π²·rise²).
        """
        density = self.numeric.model.draws
        if self.width.max() > 10 * MOST_TERMS and density is not None and law_of(density):
            # Its moment rules are exact, where these logarithms would need many more digits.
            raise QuadratureError("the distribution spreads over too many values to sum")
        rise = float(-log(tolerance(self.theta) / 1e6)) ** 0.5 / np.pi
        # It moves with the level, so that a function that is not smooth shows as an error.
        middle = np.pi * rise**2 + level / 2
        marks = self._marks(draws, cuts)
        erfc = np.frompyfunc(mpmath.erfc, 1, 1) if self.is_exact else special.erfc

        def share(x: Array) -> Array:
            gaps = np.abs(x[:, None] - marks)
            shares, is_rising = np.ones_like(gaps), gaps < 2 * middle
            shares[is_rising] = erfc((middle - gaps[is_rising]) / rise) / 2
            return np.prod(shares, axis=1)

        steps = np.arange(-np.ceil(2 * middle), 2 * middle + 1)[:, None, None]
        near = np.sort((np.round(floats(marks)) + steps).reshape(-1, marks.shape[1]), axis=0)
        low, high = floats(self.ends)[:, draws]
        is_new = (np.diff(near, axis=0, prepend=-np.inf) > 0) & (near >= low) & (near <= high)
        near = np.clip(near, low, high)
        near = to_mpmath(near) if self.is_exact else near
        x, size, is_open = self._pieces(level + 2, draws, marks)
        counts = (np.abs(floats(x)[:, None] - floats(marks)).min(axis=1) > 0.5).any(axis=1)
        x, size, is_open = x[counts], size[counts], is_open[counts]
        # Beside what cannot be computed, a term stands for all that is left out.
        lost = np.pad(~is_finite(self.log_density(x, draws)), ((1, 1), (0, 0)))
        return (
            np.vstack([near, x]),
            np.vstack([log((1 - share(near)) * is_new), size + log(share(x))]),
            np.vstack([np.zeros(near.shape, bool), is_open | lost[2:] | lost[:-2]]),
        )

    def _marks(self, draws: Rows, cuts: Array | None) -> Array:
        """The cuts (m, r), in order."""
        (low, high), (mode, width) = self.ends[:, draws], (part[draws] for part in self._bulk)
        ends = np.array([low, high])[[not end.is_infinite for end in self._ends]]
        marks = np.vstack([self._landmarks[:, draws], *([] if cuts is None else [cuts]), *ends])
        if not np.all(np.abs(floats(marks) - mode).min(axis=0, initial=np.inf) < width / 4):
            marks = np.vstack([marks, mode])
        if np.any(np.abs(floats(marks) - mode) > 1000 * width):  # Else a narrow peak is slow.
            marks = np.vstack([marks, mode - 16 * width, mode + 16 * width])
        return np.sort(np.clip(to_mpmath(marks) if self.is_exact else marks, low, high), axis=0)

    def _pieces(self, level: int, draws: Rows, marks: Array) -> tuple[Array, Array, Array]:
        width = self.width[draws]
        pieces = [
            quadrature.between(left, right, level)
            for left, right in pairwise(marks)
            if np.any(left < right)
        ]
        for mark, sign, end in zip((marks[0], marks[-1]), (-1, 1), self._ends, strict=True):
            if end.is_infinite:
                is_heavy = np.any(self.log_density(floats(mark) + sign * width * 1e6, draws) > -1e4)
                reach = (9.0 if self.is_exact else 6.0) if is_heavy else 3.0
                scale = to_mpmath(width) if self.is_exact else width
                pieces.append(quadrature.beyond(mark, sign * scale, level, reach))
        ends = [
            np.isin(np.arange(len(x)), (0, len(x) - 1))[:, None] & np.ones(x.shape, bool)
            for x, _ in pieces
        ]
        nodes, sizes = zip(*pieces, strict=True)
        return np.vstack(nodes), np.vstack(sizes), np.vstack(ends)

    def quantiles(self, levels: Array) -> Array:
        """The values at `levels` (b, N), from the rule's nodes: counts exactly, others to 10⁻⁵."""
        if self.support.discrete and not self.support.points and self._is_widespread:
            raise InputError("these counts spread too far to be drawn; give the Model a sampler=")
        values = np.empty(levels.shape)
        for row in range(self.rows):
            with np.errstate(all="ignore"):
                x, weights, _ = (part[:, 0] for part in self.nodes(8, slice(row, row + 1)))
            order = np.argsort(x, kind="stable")
            x, weights = x[order], weights[order] / weights.sum()
            own, reached = row if self.rows > 1 else slice(None), np.cumsum(weights)
            if self.support.discrete:
                values[:, own] = x[np.searchsorted(reached[:-1], levels[:, own])]
            else:
                values[:, own] = np.interp(levels[:, own], reached - weights / 2, x)
        return values

    def integrate(self, f: Integrand, cuts: Array | None = None) -> tuple[Array, Array, float]:
        """E[f] (m, rows), each observation's total probability, and the relative error."""
        step = 1 if self.is_exact else max(1, CHUNK // 2000)
        with np.errstate(all="ignore"):
            parts = [
                self._converged(f, draws, None if cuts is None else cuts[:, draws])
                for first in range(0, self.rows, step)
                for draws in [slice(first, min(first + step, self.rows))]
            ]
        totals = np.hstack([total for total, _ in parts])
        error, model = max(self._rounding, *(error for _, error in parts)), self.numeric.model
        is_normalised = model.draws is not None and model.draws.is_normalised
        if is_normalised and np.abs(totals[0] - 1).max() > 1e-6 + 10 * error:
            raise InputError("these values are outside the distribution's range of parameters")
        return totals[1:] / totals[0], totals[0], error

    def _converged(self, f: Integrand, draws: slice, cuts: Array | None) -> tuple[Array, float]:
        last, aim, errors = None, max(tolerance(self.theta), 1e3 * self._rounding), [np.inf] * 2
        for level in LEVELS:
            x, weights, is_open = self.nodes(level, draws, cuts)
            self.most_nodes = max(self.most_nodes, len(x))
            terms = np.array([weights, *(weights * value for value in f(x, draws))])
            is_lost = ~is_finite(terms).all(axis=0) | (not self.is_exact) & (weights < 1e-290)
            terms = np.where(is_lost, 0 * aim, terms)
            total, scale = terms.sum(axis=1), np.abs(terms).sum(axis=1)
            if self.support.points:
                return total, np.inf if np.any(is_lost & (weights > 1e-290)) else 0.0
            # Terms next to an end, or next to an overflow, stand for all that was left out.
            gaps = np.pad(
                is_lost & (weights > 0) if self.support.discrete else is_lost, ((1, 1), (0, 0))
            )
            edge = np.abs(terms * (is_open | gaps[2:] | gaps[:-2])).sum(axis=1) * 2**level
            # An integrand that is all rounding, such as a score that vanishes, has no scale.
            scale = np.maximum(scale, scale.max(axis=1, keepdims=True) * 1e-3) + (scale == 0)
            tail = np.max(edge / scale)
            error = np.inf if last is None else max(np.max(np.abs(total - last) / scale), tail)
            if self.is_exact and error < errors[-1] ** 1.5 < 1e-6:
                error = max(error**1.5, tail)  # The digits are doubling, and a level is dear.
            if error < aim or (
                level > 5 and error > errors[-2] / 4 and (error < 1e-6 or tail == error)
            ):
                break
            last, errors = total, [*errors, error]
        if not np.all(total[0] > 0):
            raise QuadratureError("quadrature found no probability at these values")
        if tail > 1e-3 and (self.is_exact or self.support.discrete):
            raise QuadratureError(
                "quadrature diverges: an expectation that this needs may not exist"
            )
        # Halving the step doubles the digits, so a settled rule is far better than its last change.
        return total, max(tail, tolerance(self.theta) / 200) if error < aim else error


def _is_smooth(term: sp.Expr) -> bool:
    """Whether a formula for counts means something between them."""
    steps = term.atoms(sp.floor, sp.ceiling, sp.Mod, sp.Sum, sp.Product, sp.KroneckerDelta)
    return not any(node.has(VALUE) for node in steps)


@lru_cache(maxsize=256)
def landmarks(term: sp.Expr) -> list[sp.Expr]:
    """The corners of `term`, and the zeros of what it squares: the centres of its components."""
    lines = {power.base for power in term.atoms(sp.Pow) if power.exp == 2 and power.base.has(VALUE)}
    polys = [line.as_poly(VALUE) for line in sp.ordered(lines)]
    centres = [-p.nth(0) / p.nth(1) for p in polys if p is not None and p.degree() == 1]
    return [*corners(term, ()), *centres]
