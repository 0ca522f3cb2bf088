"""The global maximum of a log-likelihood, or of its expectation: where to start, and which wins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models import guesses
from postselect.numeric.models.axes import DISAGREEMENT, Unsearchable
from postselect.numeric.models.chain import Design
from postselect.numeric.models.likelihood import Likelihood, Value
from postselect.numeric.models.pursuit import Pursuit, leaders
from postselect.numeric.models.responses import Response
from postselect.numeric.models.scans import highest, local_maxima
from postselect.numeric.models.signals import Signal
from postselect.numeric.models.templates import CHUNK
from postselect.numeric.newton import Jet, Objective, approach, maximise

FEW = 16
"""Up to this many data vectors get the thorough search at once; more get a light one first."""
LEAD = 8
"""The lead in log-likelihood over all else at which a light search is believed."""
OVERLAP = 0.5
TIE = 1e-11
ROUNDS = 6


class Tops(NamedTuple):
    """Where climbs ended: each one's row of the data, θ, its height, and if it is a maximum."""

    rows: Array
    theta: Array
    heights: Array
    converged: Array

    def at(self, which: Array) -> "Tops":
        return Tops(*(part[which] for part in self))

    @staticmethod
    def joined(many: Sequence["Tops"]) -> "Tops":
        return Tops(*map(np.concatenate, zip(*many, strict=True)))


def global_maximum(
    numeric: Likelihood,
    value: Value,
    jet: Objective,
    x: Array,
    start: Array | None = None,
    cost: int = 1,
    trust_start: bool = True,
    spread: Array | None = None,
) -> tuple[Array, Array]:
    """The best θ for each row of the (typical) data x, and whether it is a strict maximum.

    Of equivalent maxima the one nearest `start` is given, or else the principal one. One evaluation
    takes `cost` times the work of one log-density. Where the search cannot cover the parameters,
    only a trusted start gives an answer. `spread` is the covariance about x, if x is only a mean.
    """
    hint = numeric.hint(start, len(x))
    theta, converged = np.empty(hint.shape), np.zeros(len(x), bool)
    heights = np.empty(len(x))

    def search(rows: Array, thorough: bool) -> Array:
        """Fit these rows, and return those that are left in doubt."""
        own = _Search(
            numeric,
            lambda theta, k: value(theta, rows[k]),
            lambda theta, k: jet(theta, rows[k]),
            x[rows],
            hint[rows],
            numeric.size * cost,
            thorough,
            trust_start and not np.isnan(hint).all(),
        )
        best = own.best(tops := own.run(spread))
        is_new = ~converged[rows] | (best.heights > heights[rows] - 1e-6)
        new = rows[is_new]
        _, theta[new], heights[new], converged[new] = best.at(is_new)
        return rows[:0] if thorough else rows[~own.is_sure(best, tops)]

    rows, step = np.arange(len(x)), max(1, CHUNK // (6 * x.shape[1]))
    with np.errstate(all="ignore"):
        if len(x) > FEW:
            rows = np.concatenate([search(some, False) for some in _pieces(rows, step)])
        # Rows that are searched together share the weights that stand in for their likelihoods.
        is_weighted = len(rows) and numeric.responses and not numeric.responses.is_exact
        for some in _pieces(rows, 1 if is_weighted else min(step, 256)):
            search(some, True)
    return numeric.reported(theta, converged, hint), converged


class _Search:
    def __init__(
        self,
        numeric: Likelihood,
        value: Value,
        jet: Objective,
        x: Array,
        hint: Array,
        work: int,
        thorough: bool,
        is_guided: bool,
    ) -> None:
        self.numeric, self.value, self.jet, self.x, self.hint = numeric, value, jet, x, hint
        self.work, self.thorough, self.is_guided = work, thorough, is_guided
        self.rows = np.arange(len(x))

    def run(self, spread: Array | None) -> Tops:
        found, is_settled = [], np.zeros(self.numeric.dimension, bool)
        if self.numeric.is_unimodal:
            found.append(self._from_guesses(self.rows, 1))
            if found[0].converged.all():
                return found[0]
        try:
            if self.numeric.responses is not None:
                climbs, is_settled = self._from_signal(spread)
                found += climbs
        except Unsearchable:
            if not self.is_guided:
                raise
            is_settled[:] = True
        if not np.isnan(self.hint).all():
            found.append(hinted := self._from_guesses(self.rows, 1, self.hint))
        if not found or not is_settled.any():
            found.append(self._from_guesses(self.rows, 16 if self.thorough else 4))
        elif (
            len(lost := np.flatnonzero(~self.best(Tops.joined(found)).converged)) and self.thorough
        ):
            found.append(self._from_guesses(lost, 8))
        tops = self._explored(Tops.joined(found), is_settled)
        if not self.is_guided:
            return tops
        # Where the likelihood has no highest maximum, a start picks a local one.
        is_local = hinted.converged & ~self.best(tops).converged
        return Tops.joined([tops.at(~is_local[tops.rows]), hinted.at(is_local)])

    def best(self, tops: Tops) -> Tops:
        """For each row the highest; of equally high ones a maximum, and the nearest the hint."""
        top = np.full(len(self.x), -np.inf)
        np.maximum.at(top, tops.rows, tops.heights)
        wins = tops.converged & (tops.heights >= (top - TIE * (1 + np.abs(top)))[tops.rows])
        gaps = np.nan_to_num(np.abs(tops.theta - self.hint[tops.rows]), posinf=1e300)
        ranks = np.where(wins, np.sum(gaps / (1 + gaps), axis=1), -tops.heights)
        order = np.lexsort((ranks, ~wins, tops.rows))
        return tops._replace(converged=wins).at(order[np.diff(tops.rows[order], prepend=-1) > 0])

    def is_sure(self, best: Tops, tops: Tops) -> Array:
        """Which rows have no close rival, no overlapping components, and a steep top."""
        numeric, responses = self.numeric, self.numeric.responses
        signal = responses.signal if responses else None
        if numeric.is_unimodal or (responses and responses.is_exact and isinstance(signal, Design)):
            return best.converged
        gaps = best.heights[tops.rows] - tops.heights
        rivals = np.bincount(tops.rows, (gaps > 1e-3) & (gaps < LEAD))
        is_sure = best.converged & (rivals == 0)
        if isinstance(signal, Signal) and len(signal.components) > 1:
            is_sure &= signal.overlap(signal.point(best.theta)) < OVERLAP
        elif isinstance(signal, Signal) and responses and responses.is_exact:
            # The scan of a lone frequency has shown every rival.
            is_tone = [axis.is_frequency for axis in signal.axes.values()] == [True]
            if is_tone:
                return is_sure
        if len(rows := np.flatnonzero(is_sure)):
            # A weak component leaves a ridge, along which the likelihood is far from a parabola.
            free = np.flatnonzero(signal.settled if signal else np.ones(numeric.dimension))
            steps = np.zeros((len(rows), len(free), numeric.dimension))
            steps[..., free] = _axes(self.jet(best.theta[rows], rows)[2][:, free][..., free])
            points = best.theta[rows, None] + np.sqrt(2 * LEAD) * np.hstack([steps, -steps])
            falls = best.heights[rows, None] - self._heights(points, rows)
            is_sure[rows] = np.all((falls > LEAD / 2) & (falls < 4 * LEAD), axis=1)
        return is_sure

    def _heights(self, points: Array, rows: Array) -> Array:
        """Of points (b, g, d) that belong to `rows` (b,)."""
        flat, owner = points.reshape(-1, points.shape[-1]), np.repeat(rows, points.shape[1])
        step = max(1, CHUNK // self.work)
        parts = [
            self.value(flat[k : k + step], owner[k : k + step]) for k in range(0, len(flat), step)
        ]
        heights = np.concatenate(parts).reshape(points.shape[:2])
        return np.where(np.isfinite(heights), heights, -np.inf)

    def _climbed(self, starts: Array, rows: Array) -> Tops:
        """Climb roughly from all the starts, and then to the end from the best of each row."""
        step = max(1, 4 * CHUNK // (self.work * self.numeric.dimension))
        tops = Tops(rows, starts.copy(), np.full(len(rows), -np.inf), np.zeros(len(rows), bool))

        def at(places: Array) -> Objective:
            def objective(theta: Array, k: Array) -> Jet:
                # A climb that converges is last evaluated at its top.
                jet = self.jet(theta, rows[places[k]])
                tops.heights[places[k]] = jet[0]
                return jet

            return objective

        has_rivals = np.bincount(rows)[rows] > 1
        for k in _pieces(np.flatnonzero(has_rivals), step):
            tops.theta[k], tops.heights[k] = approach(at(k), starts[k], 60, 0, 1e-8)
        chosen = leaders(rows, tops.heights, 3 if self.thorough else 1, 1e-9)
        within = self._is_clear if np.isfinite(self.numeric.limits).any() else None
        for k in _pieces(chosen, step):
            tops.theta[k], tops.converged[k] = maximise(at(k), tops.theta[k], within=within)
        if len(lost := chosen[~tops.converged[chosen] & np.isfinite(tops.heights[chosen])]):
            # Rounding spoils the top of an alias that is many periods away.
            near = self.numeric.nearest(tops.theta[lost])
            is_far = np.any(np.abs(tops.theta[lost]) > 1e4 * np.abs(near), axis=1)
            k = lost[is_far]
            tops.theta[k], tops.converged[k] = maximise(at(k), near[is_far], within=within)
        for k in _pieces(chosen, step):
            last, heights = tops.heights[k], self._heights(tops.theta[k, None], rows[k])[:, 0]
            tops.heights[k] = np.where(tops.converged[k], last, heights)
            # Where a parameter has next to no effect, the last step can be long, and fall.
            tops.converged[k] &= heights > last - 1e-6 * (1 + np.abs(last))
        return tops

    def _is_clear(self, theta: Array) -> Array:
        """A climb that presses against a bound would otherwise creep along it."""
        limits = self.numeric.limits
        return ~np.any(np.abs(theta[..., None] - limits) < 1e-6 * np.abs(limits), axis=(1, 2))

    def _guesses(self, rows: Array) -> Array:
        pool = guesses.data_pool(self.x[rows])
        chosen = guesses.patterns(pool.shape[1], self.numeric.dimension)
        return guesses.within(pool[:, chosen], self.numeric.limits)

    def _from_guesses(self, rows: Array, count: int, hint: Array | None = None) -> Tops:
        points = self._guesses(rows)
        if hint is not None:
            points = np.where(np.isnan(hint)[:, None], points, hint[:, None])
            points = points if np.isnan(hint).any() else points[:, :1]
        owners = np.repeat(rows, points.shape[1])
        chosen = leaders(owners, self._heights(points, rows).ravel(), count, 1e-10)
        return self._climbed(points.reshape(len(owners), -1)[chosen], owners[chosen])

    def _from_signal(self, spread: Array | None) -> tuple[list[Tops], Array]:
        """Climbs from the least-squares fits of the signal, and which parameters those place."""
        numeric, responses = self.numeric, self.numeric.responses
        assert responses is not None
        guess = guesses.within(np.ones((1, numeric.dimension)), numeric.limits)
        theta = np.where(np.isnan(self.hint), guess, self.hint)
        found = [self._from_response(responses.first(self.x, theta, spread))]
        for _ in range(0 if responses.is_exact else ROUNDS if self.thorough else 1):
            best = self.best(Tops.joined(found))
            found += map(self._from_response, responses.around(self.x, best.theta, spread))
            if np.all(self.best(Tops.joined(found)).heights < best.heights + 1e-6):
                break
        for _ in range(
            ROUNDS if self.thorough and self.work < 10**4 and not responses.is_exact else 0
        ):
            best = self.best(Tops.joined(found))
            if not best.converged.any():
                break
            found.append(self._jolted(best.at(best.converged)))
            if np.all(self.best(Tops.joined(found)).heights < best.heights + 1e-6):
                break
        signal = responses.signal
        # Heavy tails give even an affine signal several maxima, which guesses may find.
        is_sure = responses.is_exact or not isinstance(signal, Design)
        return found, signal.settled & is_sure

    def _jolted(self, tops: Tops) -> Tops:
        """Climbs from a few standard errors away, for maxima that least squares sees as one."""
        d = self.numeric.dimension
        jolts = np.random.default_rng(0).normal(size=(16, d)) * np.geomspace(1, 5, 16)[:, None]
        starts = tops.theta[:, None] + jolts @ _axes(self.jet(tops.theta, tops.rows)[2])
        return self._climbed(starts.reshape(-1, d), np.repeat(tops.rows, 16))

    def _from_response(self, response: Response) -> Tops:
        numeric, responses, (y, whiten) = self.numeric, self.numeric.responses, response
        assert responses is not None
        signal, y = responses.signal, np.nan_to_num(y, posinf=0, neginf=0)
        if isinstance(signal, Design):
            subsets = 8 if self.thorough and not responses.is_exact else 0
            rows, theta, noise = signal.least_squares(y, whiten.root, subsets)
            return self._climbed(self._completed(theta, rows, noise), rows)
        pursuit = Pursuit(numeric.bank, y, whiten, self.thorough)
        fits = pursuit.run(signal.point(self.hint), self.is_guided)
        if responses.is_exact and self.thorough:
            fits = fits.at(fits.heights >= 1.01 * fits.best(1).heights[fits.rows])
        fits = fits if self.thorough else fits.best(2)
        y, theta = y[fits.rows], np.empty(fits.points.shape)
        rest = np.arange(len(y))
        # A fit that gives a negative rate is flattened until it does not.
        for share in (0, 0.3, 0.6, 0.9):
            flatter = y[rest] + share * (y[rest].mean(axis=1)[:, None] - y[rest]) if share else y
            own = fits.at(rest)
            fitted, residuals, *_ = signal.solve(whiten(flatter), own.points, own.placed, whiten)
            noise = np.sqrt(np.vecdot(residuals, residuals) / y.shape[1])
            theta[rest] = self._completed(signal.parameters(own.points, fitted), own.rows, noise)
            if responses.is_exact:
                break
            if not len(rest := rest[np.isinf(self._heights(theta[rest, None], own.rows)[:, 0])]):
                break
        return self._climbed(theta, fits.rows)

    def _completed(self, theta: Array, rows: Array, noise: Array) -> Array:
        """θ within its limits, with guesses for what is NaN: mostly, the level of the noise."""
        limits = self.numeric.limits
        theta = guesses.clipped(theta, limits)
        if not len(rest := np.flatnonzero(np.isnan(theta).any(axis=0))):
            return theta
        pool = guesses.noise_pool(noise)
        chosen = guesses.patterns(pool.shape[1], len(rest))

        def filled(some: Array | slice, chosen: Array) -> Array:
            points = np.repeat(theta[some, None], len(chosen), axis=1)
            guessed = guesses.within(pool[some][:, chosen], limits[rest])
            points[..., rest] = np.where(np.isnan(points[..., rest]), guessed, points[..., rest])
            return points

        # The way to write the noise that suits the first few fits suits them all.
        pilot = slice(1 if self.work > 10**4 else 4)
        heights = self._heights(filled(pilot, chosen), rows[pilot])
        scores = np.maximum(heights - heights.max(axis=1, keepdims=True), -1e100)
        return filled(slice(None), chosen[[np.nansum(scores, axis=0).argmax()]])[:, 0]

    def _explored(self, tops: Tops, is_settled: Array) -> Tops:
        """Scan the other locations and periodic parameters, until climbs agree on the best."""
        if self.numeric.is_unimodal or is_settled.all():
            return tops
        axes = [(own, a) for own, a in self.numeric.rough_axes if not is_settled[own[a.place]]]
        if not axes:
            return self._scattered(tops) if self.thorough and not is_settled.any() else tops
        rng, fresh, rows = np.random.default_rng(0), [tops], self.rows
        for _ in range(ROUNDS if self.thorough else 1):
            best, starts = self.best(tops), []
            theta = best.theta[rows]
            scattered = np.repeat(theta[:, None], 24 if self.thorough else 2 * len(axes), axis=1)
            if self.thorough:
                others = self._guesses(rows)
                scattered[:, ::3] = others[:, rng.choice(others.shape[1], 8)]
            for own, axis in axes:
                try:
                    values = axis.candidates(theta[:, own], self.x[rows])
                except Unsearchable:
                    if not self.is_guided:
                        raise
                    return tops
                points = np.repeat(theta[:, None], values.shape[1], axis=1)
                points[..., own[axis.place]] = values
                peaks = highest(local_maxima(self._heights(points, rows)), 2 + self.thorough)[0]
                starts.append(np.take_along_axis(points, peaks[..., None], 1))
                chosen = rng.choice(values.shape[1], scattered.shape[1])
                scattered[..., own[axis.place]] = values[:, chosen]
            near, far = (self._from_each(p, rows, best) for p in (np.hstack(starts), scattered))
            tops, fresh = Tops.joined([tops, near, far]), [*fresh, far]
            is_open = self.best(tops).heights > best.heights + 1e-6
            if not len(rows := rows[(is_open | (self._hits(tops, Tops.joined(fresh)) < 3))[rows]]):
                break
        if not self.thorough or is_settled.any():
            return tops
        is_lone = self._hits(tops, Tops.joined(fresh)) < 2
        return self._without(tops, is_lone & (self._distinct(tops) > 2))

    def _scattered(self, tops: Tops) -> Tops:
        """Where nothing can be scanned: climb from ever more starts, until they agree."""
        rng, rows = np.random.default_rng(0), self.rows
        is_open = (self._hits(tops, tops) < guesses.HITS) | (self._distinct(tops) > 1)
        for count in (64, 128, 256):
            best = self.best(tops)
            if not len(rows := rows[(is_open & best.converged)[rows]]):
                break
            centres = self._guesses(rows)
            centres = centres[:, rng.choice(centres.shape[1], count)]
            centres[:, ::2] = best.theta[rows, None]
            starts = guesses.scattered(centres, self.numeric.limits, rng)
            tops = Tops.joined([tops, self._from_each(starts, rows, best)])
            # Many maxima that few climbs reached are a sign of others that none did.
            is_open = self._hits(tops, tops) < np.maximum(guesses.HITS, self._distinct(tops) / 3)
        return self._without(tops, is_open & (self._distinct(tops.at(tops.converged)) > 1))

    def _from_each(self, starts: Array, rows: Array, best: Tops) -> Tops:
        """Climbs from (b, g, d), but for those that shrank a scale to nothing.

        A mixture's part always can, on one datum.
        """
        tops = self._climbed(starts.reshape(-1, starts.shape[2]), np.repeat(rows, starts.shape[1]))
        is_scale = self.numeric.limits[:, 0] == 0
        is_nothing = is_scale & (tops.theta < 1e-6 * best.theta[tops.rows])
        return tops.at(~is_nothing.any(axis=1) | tops.converged | ~best.converged[tops.rows])

    def _without(self, tops: Tops, is_lone: Array) -> Tops:
        """Refuse the rows whose best was found by luck. In a batch they have no maximum."""
        if self.is_guided:
            return tops
        if np.all(is_lone & self.best(tops).converged):
            raise Unsearchable(DISAGREEMENT)
        return tops._replace(converged=tops.converged & ~is_lone[tops.rows])

    def _distinct(self, tops: Tops) -> Array:
        """How many different heights each row has."""
        heights = np.where(np.isfinite(tops.heights), tops.heights, -np.inf)
        chosen = leaders(tops.rows, heights, len(heights), 1e-6)
        return np.bincount(tops.rows[chosen], minlength=len(self.x))

    def _hits(self, tops: Tops, fresh: Tops) -> Array:
        """How many of the `fresh` climbs reached the best of each row."""
        top = self.best(tops).heights[fresh.rows]
        return np.bincount(fresh.rows, fresh.heights > top - 1e-6 * (1 + np.abs(top)), len(self.x))


def _axes(hessian: Array) -> Array:
    """(b, d, d): steps of one standard error along each principal axis of a maximum."""
    widths = np.abs(np.diagonal(hessian, axis1=1, axis2=2))[:, None] ** -0.5
    curvatures, axes = np.linalg.eigh(np.nan_to_num(-hessian * widths * widths.mT))
    return axes.mT / np.sqrt(curvatures[..., None]) * widths


def _pieces(places: Array, size: int) -> list[Array]:
    return [places[first : first + size] for first in range(0, len(places), size)]
