"""Parameters that give the same distribution: aliases, sign flips and swapped labels.

The formulas suggest maps of the parameters that enter nonlinearly. Least squares completes each
with a map of the linear ones, and it is kept if it leaves the distribution as it was.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.axes import Axis
from postselect.numeric.models.columns import ALL, Columns, Subset
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.predictors import as_column, chained
from postselect.symbolic.models.separable import linear_in, phases

DRAWS = 128
"""About how many observations a map is tried on."""
TOLERANCE = 1e-8


class Map(NamedTuple):
    """θ goes to θ·matrix + shift."""

    matrix: Array
    shift: Array
    swapped: tuple[int, int] | None = None
    """For a swap of labels, the two places whose entries ascend in the principal order."""

    def __call__(self, theta: Array) -> Array:
        return theta @ self.matrix + self.shift


@lru_cache(maxsize=256)
def _formulas(model: Model) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """What fixes the distribution, and the sums in which parameters may enter linearly."""
    if model.mean is not None:
        cov = model.cov if model.variance is None else model.variance
        mean = as_column(model.mean, model.blocks) if model.data.cols == 1 else model.mean
        whole = tuple(part for part in (mean, cov) if part.has(*model.blocks))
        return whole, whole
    if model.draws is None or (form := chained(model)) is None:
        return (model.log_pdf,), ()
    term = form.term.xreplace(dict(zip(form.symbols, form.predictors, strict=True)))
    sums = [predictor for predictor in form.predictors if not predictor.is_Symbol]
    mixtures = [log.args[0] for log in sp.ordered(term.atoms(sp.log)) if log.args[0].is_Add]
    return (term,), tuple(sums or [total for total in mixtures if total.has(VALUE)])


class Equivalents:
    """Of a model in scalar parameters."""

    def __init__(self, numeric: Compiled) -> None:
        self.numeric, self.params = numeric, numeric.model.blocks
        self.whole, self.sums = _formulas(numeric.model)
        linear = linear_in(sp.Add(*map(_as_scalar, self.sums)), self.params)
        self.linear = [k for k, param in enumerate(self.params) if param in linear]
        self.axes = {
            k: Axis(numeric, self.whole, k) for k in range(len(self.params)) if k not in self.linear
        }
        self.periods = np.zeros(len(self.params))
        self.periods[list(self.axes)] = [axis.period for axis in self.axes.values()]

    def nearest(self, theta: Array, reference: Array | None) -> Array:
        """For θ (b, d). Entries of `reference` that are NaN have no say."""
        rows = np.flatnonzero(np.isfinite(theta).all(axis=1))
        if not len(rows) or not (self._proposals or self.periods.any()):
            return theta
        found, anchor = theta[rows], theta[rows[0]]
        is_known = np.zeros(len(anchor), bool) if reference is None else np.isfinite(reference)
        target = np.where(is_known, 0 if reference is None else reference, 0)
        with np.errstate(all="ignore"):
            maps, weights = self._maps(target if is_known.all() else anchor)
            turns = [one for one in maps if not one.swapped]
            found = self._descend(found, turns, 0 * target, self._oddness)
            for swap in [one for one in maps if one.swapped] * len(self.params):
                assert swap.swapped is not None
                image = swap(found)
                is_better = np.subtract(*found[:, swap.swapped].T) > 0
                found = np.where((is_better & self.numeric.admits(image))[:, None], image, found)
            if len(turns) < len(maps):
                found = self._descend(found, turns, 0 * target, self._oddness)
            if is_known.any():
                pairs = [Map(a.matrix @ b.matrix, b(a.shift)) for a, b in combinations(maps, 2)]
                maps += pairs if len(maps) <= 12 else []
                weights = weights * is_known
                found = self._descend(found, maps, target, lambda at: (at - target) ** 2 @ weights)
        theta = theta.copy()
        theta[rows] = found
        return theta

    def _descend(
        self, theta: Array, maps: list[Map], centre: Array, cost: Callable[[Array], Array]
    ) -> Array:
        """Apply the map that lowers `cost` most, until none does."""
        theta = self._wrapped(theta, centre)
        least = np.where(self.numeric.admits(theta), cost(theta), np.inf)
        rows = np.arange(len(theta))
        for _ in range(8 * len(self.params)):
            here, has_moved = theta[rows], np.zeros(len(rows), bool)
            for one in maps:
                image = self._wrapped(one(here), centre)
                costs = cost(image)
                is_better = (costs < least[rows] * (1 - 1e-12)) & self.numeric.admits(image)
                theta[rows[is_better]], least[rows[is_better]] = image[is_better], costs[is_better]
                has_moved |= is_better
            if not len(rows := rows[has_moved]):
                break
        return theta

    def _wrapped(self, theta: Array, centre: Array) -> Array:
        """Each periodic entry as near `centre` as its limits allow."""
        theta = theta.copy()
        for k in np.flatnonzero(self.periods):
            period, (low, high) = self.periods[k], self.numeric.limits[k]
            middle = max(min(centre[k], high - period / 2), low + period / 2)
            middle = (low + high) / 2 if high - low < period else middle
            theta[:, k] -= period * np.round((theta[:, k] - middle) / period)
        return theta

    def _oddness(self, theta: Array) -> Array:
        """Least for low frequencies, then for positive shapes, then for positive amplitudes."""
        sizes, signs = self._preferences
        return np.abs(theta) @ sizes + (theta < 0) @ signs + 1e-9

    @cached_property
    def _preferences(self) -> tuple[Array, Array]:
        sizes, signs = np.zeros(len(self.params)), np.ones(len(self.params))
        for k, axis in self.axes.items():
            is_phase = bool(axis.period) and not axis.is_frequency and len(axis.role.rates) <= 2
            if axis.is_frequency:
                sizes[k] = 1e4 * np.abs(axis.steady).max()
            elif axis.period:
                sizes[k] = (1e-2 if is_phase else 1e4) / axis.period
            signs[k] = 1e-4 if is_phase else 10
        return sizes, signs * (1 - np.arange(len(signs)) / (2 * len(signs)))

    @cached_property
    def _proposals(self) -> list[Map]:
        """Maps of the nonlinear parameters that the formulas suggest."""
        d, found = len(self.params), {}
        for flipped, shifts in self._turns():
            signs, shift = np.ones(d), np.zeros(d)
            signs[list(flipped)], shift[list(shifts)] = -1, list(shifts.values())
            found[signs.tobytes(), shift.tobytes()] = Map(np.diag(signs), shift)
        for left, right in self._swaps():
            order = np.arange(d)
            order[[*left, *right]] = [*right, *left]
            ranks = [not (self.axes[k].is_frequency or self.axes[k].is_location) for k in left]
            first = ranks.index(min(ranks))
            low, high = sorted((left[first], right[first]))
            # A sine is a cosine a quarter of a turn later.
            quarter = np.zeros(d)
            for side, sign in ((left, 1), (right, -1)):
                shifted = [k for k in side if not self.axes[k].is_frequency and len(side) > 1]
                quarter[shifted] = sign * self.periods[shifted] / 4
            for shift in (0 * quarter, quarter + 0, 0 - quarter)[: 3 if quarter.any() else 1]:
                found[order.tobytes(), shift.tobytes()] = Map(np.eye(d)[order], shift, (low, high))
        return list(found.values())

    def _held(self, *exprs: Any) -> tuple[int, ...]:
        present = sp.Tuple(*exprs).free_symbols
        return tuple(k for k in self.axes if self.params[k] in present)

    @cached_property
    def _totals(self) -> set[tuple[tuple[int, ...], ...]]:
        """For each sum in the formulas, the nonlinear parameters of its terms."""
        exprs = next(iter(self.axes.values())).exprs if self.axes else ()
        return {
            tuple(sorted(set(map(self._held, total.args))))
            for total in sp.Tuple(*exprs).atoms(sp.Add)
        }

    def _turns(self) -> Iterator[tuple[tuple[int, ...], dict[int, float]]]:
        """Places whose signs flip, with shifts."""
        groups = {tuple(sorted({k for part in total for k in part})) for total in self._totals}
        groups |= {(k,) for k in self.axes}
        for k, axis in self.axes.items():
            group = self._held(*phases(axis.exprs, axis.param))
            halves = {j: (self.periods[j] or self.axes[j].band) / 2 for j in group}
            groups.add(group)
            for j, half in halves.items():
                yield from (((), {j: half}), ((), {j: half, k: halves[k]})) if half else ()
                yield from ((group, {j: half}), ((j,), {j: half})) if half else ()
            if axis.band and not np.isclose(axis.band, axis.period):
                # An alias of samples that do not start at zero has another phase.
                first = axis.steady[np.abs(axis.steady).argmin()]
                others = [j for j in group if self.periods[j] and len(self.axes[j].steady) == 1]
                for step in (axis.band, -axis.band):
                    yield (
                        (),
                        {k: step} | {j: -step * first / self.axes[j].steady[0] for j in others},
                    )
        limits = self.numeric.limits
        for group in sorted(groups):
            if group and all(self.periods[k] or limits[k, 0] < 0 < limits[k, 1] for k in group):
                yield group, {}

    def _swaps(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        pairs = {
            (tuple(k for k in a if k not in b), tuple(k for k in b if k not in a))
            for total in self._totals
            for a, b in combinations(total, 2)
        }
        # The sources of an array differ by columns of a matrix, and not by terms of a sum.
        pairs |= {((a,), (b,)) for a, b in combinations(np.flatnonzero(self.periods).tolist(), 2)}
        for left, right in sorted(pairs):
            if left and len(left) == len(right):
                yield from ((left, o) for o in (permutations(right) if len(left) < 5 else [right]))

    @cached_property
    def _functions(self) -> tuple[Any, Any]:
        numeric, model = self.numeric, self.numeric.model
        if model.mean is not None:
            columns = Columns(numeric, self.whole)
            return (lambda theta, x, draws: columns(theta, draws),) * 2
        if model.draws is not None:
            return numeric.per_draw(self.whole), numeric.per_draw(self.sums)
        joint = numeric.function(model.log_pdf, [model.data])
        return lambda theta, x, draws: [joint(theta, x)[..., None]], None

    def _probe(self, anchor: Array) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """From θ (..., d) to the formulas, and to the sums, at some data that suit `anchor`."""
        model, size = self.numeric.model, self.numeric.size
        x = np.zeros((1, 1))
        if model.mean is None:
            low, high = self.numeric.per_draw([model.support.low, model.support.high])(anchor)
            ends = low.max(), max(low.max(), high.min())
            values = np.concatenate([[0.3, 1, 2.6], anchor + 0.1, np.abs(anchor) * 1.3])
            values = np.round(values) if model.support.discrete else values
            x = np.unique(np.clip(values, *ends))[:, None]
            if model.draws is None:
                x = np.random.default_rng(0).choice(x[:, 0], (8, size))
        draws: Subset = ALL
        if size > DRAWS and self.whole[0].has(INDEX) and not any(f.is_Matrix for f in self.whole):
            draws = self._telling(anchor, x[-1:])

        def flat(function: Any, theta: Array) -> Array:
            parts = function(theta[..., None, :], x, draws)
            batch = theta.shape[:-1]
            joined = np.concatenate([part.reshape(*batch, -1) for part in parts], axis=-1)
            joined = (
                np.concatenate([joined.real, joined.imag], -1) if model.complex else joined.real
            )
            return np.nan_to_num(joined, nan=0, posinf=0, neginf=0)

        return lambda at: flat(self._functions[0], at), lambda at: flat(self._functions[1], at)

    def _telling(self, anchor: Array, x: Array) -> Array:
        """Draws from all over, and those that each parameter moves most."""
        size = self.numeric.size
        chosen = [np.random.default_rng(0).choice(size, DRAWS // 2)]
        here = self._functions[0](anchor, x, ALL)[0]
        for moved in anchor * (1 + 1e-9 * np.eye(len(anchor))):
            change = np.nan_to_num(np.abs(self._functions[0](moved, x, ALL)[0] - here)).ravel()
            chosen.append(np.argpartition(-change, 8)[:8])
        return np.unique(np.concatenate(chosen))

    def _maps(self, anchor: Array) -> tuple[list[Map], Array]:
        """The proposals that hold near `anchor`, and the weight of each entry in a distance."""
        anchor = anchor.copy()
        anchor[self.linear] += anchor[self.linear] == 0
        whole, sums = self._probe(anchor)
        steps, slopes = _reach(whole, anchor)
        probes = anchor + steps * np.random.default_rng(0).uniform(0.3, 1, (3, len(anchor)))
        # A parameter that changes nothing here would pass any test.
        maps = [
            one for one in self._proposals if np.all((slopes > 0) | (one(probes[0]) == probes[0]))
        ]
        if maps and self.linear:
            maps = self._completed(maps, sums, probes[0])
        if maps:
            images = np.array([one(probes) for one in maps])
            here, there = whole(probes), whole(images)
            noise = TOLERANCE * np.abs(here - here[::-1]).max(axis=0) + 1e-10 * np.abs(here)
            # A phase of many turns is coarsely rounded.
            for points, values in ((probes, here), (images, there)):
                noise = noise + np.abs(whole(points * (1 + 1e-14)) - values).max(-2, keepdims=True)
            holds = np.abs(there - here) <= noise + 1e-11 * np.abs(here).max()
            maps = [one for one, held in zip(maps, holds, strict=True) if held.all()]
        return maps, (slopes / max(slopes.max(), 1e-300)) ** 2

    def _completed(self, maps: list[Map], sums: Callable[[Array], Array], at: Array) -> list[Map]:
        """Each map, with the change of the linear parameters that best undoes it."""
        linear, units = self.linear, np.abs(at[self.linear])
        corners = np.repeat(at[None], len(linear) + 1, axis=0)
        corners[:, linear] = np.eye(len(linear) + 1, len(linear), -1) * units
        here, found = sums(corners), []
        for one, there in zip(maps, sums(np.array([one(corners) for one in maps])), strict=True):
            wanted = np.vstack([here[0] - there[0], here[1:] - here[0]])
            design = there[1:] - there[0]
            lengths = np.maximum(np.linalg.norm(design, axis=1), 1e-300)
            if not np.isfinite(lengths).all():
                continue
            solved = np.linalg.lstsq(design.T / lengths, wanted.T, 1e-13)[0].T * units / lengths
            solved[1:] /= units[:, None]
            natural = np.vstack([units, units / units[:, None]])
            solved = np.where(np.abs(solved) < 1e-8 * natural, 0, solved)
            solved = np.where(np.abs(np.abs(solved) - 1) < 1e-7, np.sign(solved), solved)
            matrix, shift = one.matrix.copy(), one.shift.copy()
            matrix[np.ix_(linear, linear)], shift[linear] = solved[1:], solved[0]
            if abs(abs(np.linalg.det(solved[1:])) - 1) < 1e-6:
                found.append(Map(matrix, shift, one.swapped))
        return found


def _as_scalar(expr: Any) -> sp.Expr:
    """Something of the same degree that can be added to scalars."""
    return sp.Trace(sp.MatMul(expr, sp.OneMatrix(expr.cols, expr.rows))) if expr.is_Matrix else expr


def _reach(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """For each entry, a step over which `function` is still nearly linear, and its slope."""
    steps = np.where(at == 0, 1, np.abs(at))[:, None] * np.logspace(-11, 0, 12)
    here = function(at)
    changes = function(at + steps[..., None] * np.eye(len(at))[:, None]) - here
    sizes = np.linalg.norm(changes, axis=2)
    is_seen = sizes[:, :-1] > 1e-11 * np.linalg.norm(here)
    is_bent = np.linalg.norm(changes[:, 1:] - 10 * changes[:, :-1], axis=2) > 3 * sizes[:, :-1]
    ends = np.c_[is_seen & is_bent, np.ones(len(at), bool)][:, :-1]
    last = (np.arange(len(at)), np.where(ends.any(axis=1), ends.argmax(axis=1), 10))
    return steps[last], np.where(is_seen[last], sizes[last] / steps[last], 0)
