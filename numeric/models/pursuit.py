"""The least-squares fits of a signal, by adding its components one at a time.

Each component is scanned over its whole grid beside those already there, and all are then refitted.
After that each is taken out and scanned again, until no such move gives a better fit.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.axes import DISAGREEMENT, Unsearchable
from postselect.numeric.models.banks import Bank, distinct_rows
from postselect.numeric.models.signals import Whitening, orthonormal
from postselect.numeric.models.templates import CHUNK, Templates, angles
from postselect.numeric.newton import Jet, approach

SAME = 1e-5
"""Fits whose RSS agree this closely are taken for one."""
ALIKE = 0.9
"""The angle within which two points of a scan lead to the same fit."""
BEGINNING = 96
DECISIVE = 20
"""A lead in log-likelihood that more of the same data will not overturn."""


class Fits(NamedTuple):
    """Partial or whole fits: each one's row of the data, its point, what is placed, and −RSS/2."""

    rows: Array
    points: Array
    placed: Array
    heights: Array

    def at(self, which: Array) -> "Fits":
        return Fits(*(part[which] for part in self))

    @staticmethod
    def joined(many: Sequence["Fits"]) -> "Fits":
        return Fits(*map(np.concatenate, zip(*many, strict=True)))

    def best(self, count: int, groups: Array | None = None) -> "Fits":
        """The highest distinct fits of each row, or of each group, in descending order."""
        return self.at(leaders(self.rows if groups is None else groups, self.heights, count, SAME))


def leaders(groups: Array, heights: Array, count: int, same: float) -> Array:
    """The places of each group's `count` highest distinct heights, by group and then descending."""
    if np.all(groups[1:] > groups[:-1]):
        return np.arange(len(groups))
    order = np.lexsort((-heights, groups))
    groups, heights = groups[order], heights[order]
    is_first = np.append(True, groups[1:] != groups[:-1])
    is_new = is_first | np.append(True, -np.diff(heights) > same * np.abs(heights[:-1]))
    is_new &= is_first | np.isfinite(heights)
    ranks = np.cumsum(is_new)
    return order[is_new & (ranks - np.maximum.accumulate(ranks * is_first) < count)]


class Pursuit:
    """One search, for each row of y. A `thorough` one keeps more fits, and tries more starts."""

    def __init__(self, bank: Bank, y: Array, whiten: Whitening, thorough: bool) -> None:
        self.bank, self.signal, self.whiten = bank, bank.signal, whiten
        self.y, self.thorough, self.is_whole = whiten(y), thorough, True
        self.work = y.shape[1] * (len(self.signal.shapes) + self.signal.holds.sum())
        self.beam = 4 if thorough and self.work < 10**5 else 2
        self.is_rough = not thorough and len(self.signal.places) == 1
        """Whether the grid's own points are given, which is start enough in one dimension."""
        self.rounding = 1e-24 * np.einsum("bn,bn->b", self.y, self.y)

    def run(self, hints: Array, trust_hints: bool) -> Fits:
        """The best few fits of each row. `hints` (b, d) are points, with NaN where unknown."""
        signal, empty = self.signal, self._empty()
        if not signal.components:
            return self._climbed(empty, 0)
        is_given, found = np.isfinite(hints) & signal.holds.any(axis=0), []
        try:
            if is_given.any():
                given = empty._replace(points=np.where(is_given, hints, 1), placed=is_given)
                found.append(self._grown(self._climbed(given, 30)))
                if not self.is_rough and self._is_exact(found[0]).all():
                    return found[0]
            try:
                greedy = self._grown(empty)
                fits = self._improved(Fits.joined([*found, greedy]))
            except Unsearchable:
                if (continued := self._continued()) is None:
                    raise
                return Fits.joined([*found, continued]).best(2 * self.beam)
            # Tones are nearly orthogonal, but other shapes can overlap in ways that mislead.
            overlap = any(not axis.role.rates for axis in signal.axes.values())
            is_tangled = len(signal.components) > 1 and overlap
            if not self.is_whole or is_tangled or (self.thorough and len(signal.places) > 1):
                fits = self._shaken(fits, trust_hints)
        except Unsearchable:
            if not (trust_hints and found):
                raise
            return found[0]
        # Variants of one spike may fill the top places, so the first fits stay in the running.
        return Fits.joined([fits.best(2 * self.beam), greedy]).best(5 * self.beam)

    def _continued(self) -> Fits | None:
        """For a record too long to scan: the fit to its beginning, followed to its end.

        That is trusted only if it stands far above its rivals there, and suits the rest as well.
        """
        signal, length = self.signal, BEGINNING
        if signal.expr.is_Matrix or self.whiten.root is not None or signal.length < 2 * length:
            return None
        times = np.arange(self.y.shape[1]) % signal.length
        while 2 * length <= signal.length:
            y = self.y[:, times < length]
            first = Pursuit(self.bank.beginning(length), y, self.whiten, self.thorough)
            first.is_rough = False
            fits = first._improved(first._grown(first._empty()))
            best, rivals = fits.best(1), fits.best(2)
            lead = 2 * best.heights - np.bincount(rivals.rows, rivals.heights)
            lead = np.where(np.bincount(rivals.rows) > 1, lead, best.heights + np.vecdot(y, y) / 2)
            if np.all(lead > DECISIVE * -2 * best.heights / y.shape[1]):
                break
            length *= 2
        else:
            return None
        share = 1 + 2 * best.heights / np.vecdot(y, y)
        while length < signal.length:
            length += length // 2
            part = Pursuit(self.bank, self.y, Whitening(1.0 * (times < length)), False)
            best = part._climbed(best, 20)
        is_borne_out = 1 + 2 * best.heights / np.vecdot(self.y, self.y) > 0.7 * share
        return best if is_borne_out.all() else None

    def _empty(self) -> Fits:
        rows, shape = np.arange(len(self.y)), (len(self.y), len(self.signal.params))
        return Fits(rows, np.ones(shape), np.zeros(shape, bool), np.full(len(rows), -np.inf))

    def _is_exact(self, fits: Fits) -> Array:
        return -fits.best(1).heights <= self.rounding

    def _climbed(self, fits: Fits, steps: int) -> Fits:
        signal, places = self.signal, self.signal.places

        def part(own: Fits) -> Fits:
            def objective(values: Array, k: Array) -> Jet:
                points = own.points[k]
                points[:, places] = values
                return signal.profile(self.y[own.rows[k]], points, own.placed[k], self.whiten)

            points, floor = own.points.copy(), self.rounding[own.rows] / 100
            points[:, places], heights = approach(
                objective, points[:, places], steps, SAME / 30, floor
            )
            return own._replace(points=points, heights=heights)

        count = -(-len(fits.rows) * self.work // (2 * CHUNK))
        parts = np.array_split(np.arange(len(fits.rows)), min(count, len(fits.rows)))
        return Fits.joined([part(fits.at(some)) for some in parts])

    def _grown(self, fits: Fits) -> Fits:
        """Whole fits from partial ones."""
        done, places = [], self.signal.places
        while not (is_whole := np.asarray(fits.placed[:, places].all(axis=1))).all():
            done.append(fits.at(is_whole))
            fits = fits.at(~is_whole)
            patterns, groups = distinct_rows(fits.placed)
            added = [new for k in range(len(patterns)) for new in self._added(fits.at(groups == k))]
            fits = Fits.joined(added)
            fits = fits if self.is_rough else self._climbed(fits, 25)
            patterns, groups = distinct_rows(fits.placed)
            fits = fits.best(self.beam, fits.rows * len(patterns) + groups)
            fits = fits.best(3 * self.beam, fits.rows * (len(places) + 1) + fits.placed.sum(axis=1))
        return Fits.joined([*done, fits])

    def _added(self, fits: Fits) -> Iterator[Fits]:
        """Fits with the same parameters placed, each with one more component in its best places."""
        placed, signal = fits.placed[0], self.signal
        residuals, basis = self._residuals(fits)
        squares = np.vecdot(residuals, residuals)
        missing = {c: tuple(k for k in c.places if not placed[k]) for c in signal.components}
        missing = {component: places for component, places in missing.items() if places}
        kinds = {
            self.bank.first_alike(component, places): list(places)
            for component, places in reversed(missing.items())
            if not any(set(others) < set(places) for others in missing.values())
        }
        for (templates, own), places in kinds.items():
            for some, found in self.bank.at(templates, own, fits.points):
                self.is_whole &= found.is_whole
                picks = self.beam * (2 if self.thorough and len(signal.components) == 1 else 1)
                count = picks * (1 if len(own) == 1 else 24 if self.thorough else 12)
                others = basis if len(basis) == 1 else basis[some]
                points, falls = found.best(residuals[some], others, self.whiten, count)
                if len(own) > 1:
                    points, falls = _unalike(templates, points, falls, picks)
                is_last = placed.sum() + len(places) == len(signal.places)
                least = 0 if self.thorough else 0.7 if is_last else 0.2
                is_kept = falls > np.where(falls[:, :1] > 0, least * falls[:, :1], -np.inf)
                is_kept[:, 0] = True
                chosen = some[np.nonzero(is_kept)[0]]
                new = fits.at(chosen)._replace(heights=(falls[is_kept] - squares[chosen]) / 2)
                new.points[:, places], new.placed[:, places] = points[is_kept][:, own], True
                yield new

    def _residuals(self, fits: Fits) -> tuple[Array, Array]:
        """The residuals, and an orthonormal basis of what refitting could change."""
        signal, placed, y = self.signal, fits.placed[0], self.y[fits.rows]
        is_on = ~signal.holds[:, ~placed].any(axis=1)
        if not is_on.any():
            return y, np.zeros((1, 0, y.shape[1]))
        some = slice(None) if placed.any() else slice(1)
        _, residuals, shapes, tangents = signal.solve(
            y, fits.points[some], fits.placed[some], self.whiten, with_slopes=True
        )
        basis = orthonormal(np.hstack([shapes[:, is_on], tangents[some, placed[signal.places]]]))
        residuals = np.nan_to_num(residuals, posinf=0, neginf=0)
        return residuals - (residuals[:, None] @ basis.mT @ basis)[:, 0], basis

    @cached_property
    def _removals(self) -> list[Array]:
        """Masks of the parameters to take out: those of one component, or of two."""
        holds = self.signal.holds
        masks = {
            holds[:, k].tobytes(): (holds == holds[:, [k]]).all(axis=0) for k in self.signal.places
        }
        single = list(masks.values())
        pairs = [a | b for a, b in combinations(single, 2)]
        return single + (pairs if self.beam > 2 and 2 < len(single) < 7 else [])

    def _improved(self, fits: Fits, is_open: Array | bool = True) -> Fits:
        """Take out components and add them anew, for as long as that helps."""
        is_open = is_open & np.full(len(self.y), len(self._removals) > 1)
        for _ in range(4 * len(self._removals)):
            fits, best = fits.best(2 * self.beam), fits.best(1)
            if not (is_open := is_open & ~self._is_exact(best)).any():
                return fits
            start = best.at(is_open)
            parts = Fits.joined([start._replace(placed=start.placed & ~m) for m in self._removals])
            fits = Fits.joined([fits, self._grown(self._climbed(parts, 8))])
            is_open = fits.best(1).heights > best.heights * (1 - 10 * SAME)
        return fits

    def _shaken(self, fits: Fits, is_guided: bool) -> Fits:
        """Climb from random changes of the best fits, which finds what no single move does."""
        rng, count = np.random.default_rng(0), int(np.clip(10**6 // self.work, 4, 160))
        count = count if self.thorough else 6
        count = max(count, 16) if not self.is_whole else count
        hits, is_open = np.zeros(len(self.y)), np.ones(len(self.y), bool)
        for _ in range(8):
            best = fits.best(1)
            if not (is_open := is_open & ~self._is_exact(best)).any():
                return fits
            starts = best.at(np.repeat(np.flatnonzero(is_open), count))
            is_fresh = self._shake(starts.points.reshape(is_open.sum(), count, -1), rng)
            found = self._climbed(starts, 40)
            fits = Fits.joined([fits, found])
            is_better = fits.best(1).heights > best.heights * (1 - 10 * SAME)
            fits = self._improved(fits, is_better) if is_better.any() else fits
            is_hit = found.heights > fits.best(1).heights[found.rows] * (1 + 100 * SAME)
            is_hit &= np.tile(is_fresh, is_open.sum())
            hits = hits * ~is_better + np.bincount(found.rows, is_hit, len(hits))
            is_open &= (is_better & self.thorough) | ((hits < 2) & (not self.is_whole))
        if not self.is_whole and not is_guided and np.any(is_open & (hits < 2)):
            raise Unsearchable(DISAGREEMENT)
        return fits

    def _shake(self, points: Array, rng: np.random.Generator) -> Array:
        """Move each component a little, beside another, or anywhere; say which forgot the fit.

        Each row of `points` (b, count, d) gets the same moves.
        """
        old, count = points.copy(), points.shape[1]
        alike = {c: self.bank.first_alike(c, c.places) for c in self.signal.components}
        is_fresh = np.arange(count) % (4 if self.is_whole else 2) == 0
        for component, (templates, own) in alike.items():
            peers = np.array([c.places for c, kind in alike.items() if kind == (templates, own)])
            luck: Array = np.asarray(rng.random(count)) * len(alike)
            sources = np.where(luck[:, None] < 0.7, rng.choice(peers, count), component.places)
            for k, place in enumerate(component.places):
                path, values = templates.paths[own[k]], old[:, np.arange(count), sources[:, k]]
                steps = np.arange(len(path))
                near = np.interp(values, path, steps) + rng.normal(size=count) * rng.choice(
                    [0.5, 2], count
                )
                is_anywhere = is_fresh | (luck > len(alike) - 0.3)
                chosen = np.where(is_anywhere, rng.uniform(0, len(path) - 1, count), near)
                points[..., place] = np.interp(chosen, steps, path)
        return is_fresh


def _unalike(templates: Templates, points: Array, falls: Array, count: int) -> tuple[Array, Array]:
    """The best `count` points of each row whose shapes differ from those of better ones."""
    distinct, which = distinct_rows(points.reshape(-1, points.shape[2]))
    sketches = templates.sketch(distinct).astype(np.float32)[which.reshape(falls.shape)]
    rows, falls, found = np.arange(len(points)), falls.copy(), []
    for _ in range(count):
        best = falls.argmax(axis=1)
        found.append((points[rows, best], falls[rows, best]))
        falls[angles(sketches, sketches[rows, best, None]) < ALIKE] = -np.inf
        falls[rows, best] = -np.inf
    points, falls = (np.stack(part, axis=1) for part in zip(*found, strict=True))
    return points, falls
