"""Grids over a component's parameters, so fine that neighbouring shapes look alike."""

from functools import cached_property

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.axes import Axis, Unsearchable, evenly
from postselect.numeric.models.signals import Component, Signal, orthonormal
from postselect.symbolic.models.separable import phases

ANGLE = 0.45
"""Between the shapes at neighbouring points, so that the nearest keeps 95% of a match."""
SKETCH = 96
"""Shapes are compared after a random projection to this many dimensions."""
FOLD = 4096
LONG = 250_000
"""Entries of shapes, times samples, from which a delay is scanned by FFT."""
CHUNK = 2**19
MOST_WORK = 2 * 10**8
"""Entries of shapes that one grid may take to lay out."""


class Templates:
    """The grids of one component. Lines of points are kept as rows laid out like θ."""

    def __init__(self, signal: Signal, component: Component) -> None:
        self.signal, self.columns = signal, component.columns
        self.axes = {place: signal.axes[place] for place in component.places}
        self.width = signal.length * (1 + signal.is_complex)
        self.order = sorted(self.axes, key=self._rank)
        """The parameter that needs the finest grid comes last."""

    def _rank(self, place: int) -> tuple[int, float]:
        axis = self.axes[place]
        if axis.is_frequency:
            return 3, -len(np.unique(np.diff(axis.steady).round(9)))
        return 2 if axis.role.rates else int(axis.is_location), 0

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """Signs with which a long shape is folded, and the matrix that then shortens it."""
        rng, size = np.random.default_rng(0), max(SKETCH, 4 * len(self.columns))
        signs = rng.choice(np.array([-1, 1], np.float32), self.width)
        return signs, rng.standard_normal((min(self.width, FOLD), size), np.float32)

    def sketch(self, points: Array) -> Array:
        """An orthonormal basis (b, columns, k) of the shapes at each point, in few dimensions."""
        step, parts = max(1, CHUNK // (self.width * len(self.columns))), []
        for first in range(0, len(points), step):
            atoms = self.signal.atoms(self.columns, points[first : first + step])
            if self.width > 2 * max(SKETCH, 4 * len(self.columns)):
                (signs, matrix), rows = self._projection, shrunk(atoms).reshape(-1, self.width)
                if self.width > FOLD:
                    rows = np.pad(rows * signs, ((0, 0), (0, -self.width % FOLD)))
                    rows = rows.reshape(len(rows), -1, FOLD).sum(axis=1)
                atoms = (rows @ matrix).reshape(*atoms.shape[:2], -1)
            parts.append(orthonormal(atoms, 1e-4))
        return np.concatenate(parts)

    def slides(self, point: Array, place: int) -> bool:
        """Whether the record is long, and moving a location by samples only moves the shapes."""
        signal, axis = self.signal, self.axes[place]
        if not axis.is_location or self.width * len(self.columns) * signal.length < LONG:
            return False
        roots = axis.roots(point)
        even = np.linspace(roots[0], roots[-1], signal.length)
        if len(roots) != len(even) or not np.allclose(roots, even, 0, np.ptp(roots) * 1e-9):
            return False
        move = len(roots) // 7
        atoms = signal.atoms(self.columns, varied(point[None], place, roots[[3 * move, 4 * move]]))
        here, there = atoms.reshape(2, -1, signal.length)
        return np.allclose(here[:, :-move], there[:, move:], 0, 1e-6 * np.abs(here).max())

    def _slid(self, point: Array, place: int) -> Array:
        """Even values of such a location, at the step that suits the middle of the record."""
        axis = self.axes[place]
        roots = axis.roots(point)
        steps = np.ptp(roots) / len(roots) * 2.0 ** np.arange(-1, np.log2(len(roots)))
        sketches = self.sketch(varied(point[None], place, np.median(roots) + np.append(0, steps)))
        step = steps[np.append(angles(sketches[1:], sketches[:1])[1:] > ANGLE / 2, True).argmax()]
        low, high = np.clip([roots.min(), roots.max()], axis.low, axis.high)
        return evenly(low, high, step)

    @cached_property
    def _survey(self) -> tuple[Array, dict[int, Array]]:
        point, paths = np.ones(len(self.signal.params)), {}
        for place, axis in self.axes.items():
            point[place] = np.clip(
                0.6931, *np.nextafter([axis.low, axis.high], [axis.high, axis.low])
            )
        for place, axis in self.axes.items():
            if axis.is_frequency:
                low, high = axis.window(axis.band or axis.period)
                point[place] = low + 0.6931 * (high - low)
            elif axis.is_location:
                point[place] = np.clip(np.median(axis.roots(point)), axis.low, axis.high)
            elif axis.is_bounded:
                point[place] = axis.low + 0.6931 * (axis.high - axis.low)
        others = [place for place in self.order if not self.axes[place].is_frequency]
        for place in others + others[:-1]:
            axis = self.axes[place]
            if self.slides(point, place):
                paths[place] = self._slid(point, place)
                continue
            values = self.along(point[None], place, axis.seeds(point[None]), ANGLE / 2)[1]
            positive = values[values > 0]
            if axis.low <= -axis.high and self._is_same(point, place, positive, -positive):
                values = positive
            paths[place] = values
            if not axis.is_location or np.ptp(values) > 3 * np.ptp(axis.roots(point)):
                point[place] = np.quantile(
                    positive if len(positive) else values, 0.5, method="lower"
                )
        for place in self.axes.keys() - paths.keys():
            paths[place] = self.frequencies(point, place, ())
        return point, paths

    @property
    def centre(self) -> Array:
        """A point at which the shapes are neither flat nor spikes."""
        return self._survey[0]

    @property
    def paths(self) -> dict[int, Array]:
        """For each parameter, the values that the shapes tell apart there."""
        return self._survey[1]

    def _is_same(self, point: Array, place: int, values: Array, others: Array) -> bool:
        """Whether the shapes span the same space at both sets of values."""
        if not len(values):
            return False
        some = np.linspace(0, len(values) - 1, 5).astype(int)
        a, b = (self.sketch(varied(point[None], place, v[some])) for v in (values, others))
        return bool(a.any() and np.all(angles(a, b) < 0.01))

    def frequencies(self, point: Array, place: int, finer: tuple[int, ...]) -> Array:
        """An even grid over one period. The `finer` frequencies take up what they can of a step."""
        axis = self.axes[place]
        here, sizes = point[[place]], np.abs(axis.steady)
        # With a free phase, only the differences between the rates count.
        is_closed = self._is_same(point, place, here, here + axis.band) and axis.band > 0
        has_phase = is_closed and len(self.columns) > 1
        period = axis.band if is_closed or not axis.role.is_periodic else axis.period
        low, high = axis.window(period)
        if low == -high and self._is_same(point, place, here, -here):
            low = 0.0
        elif low == 0 and high == period and self._is_same(point, place, here, high - here):
            high /= 2
        step = np.pi / 2 / np.ptp(sizes) if has_phase else 1 / sizes.max()
        others = [self.axes[k] for k in finer if self.axes[k].is_frequency]
        if others and all(_is_beside(axis, other) for other in others):
            design = np.stack([np.full(len(sizes), has_phase), *(o.steady for o in others)], axis=1)
            left = axis.steady - design @ np.linalg.lstsq(design, axis.steady)[0]
            step = max(step, 1.5 * ANGLE / max(np.sqrt(np.mean(left**2)), 1e-9 * sizes.max()))
        return evenly(low, high, step, 4)

    def along(
        self, points: Array, place: int, seeds: Array, angle: float = ANGLE
    ) -> tuple[Array, Array]:
        """Values of one parameter that are `angle` apart, from each point; with their rows."""
        rows, values = np.repeat(np.arange(len(points)), seeds.shape[1]), seeds.ravel()
        axis, floor, span = self.axes[place], 0.0, np.zeros(2)
        if axis.is_location:
            roots = np.unique(np.nan_to_num(axis.roots(points[0])))
            floor, span = np.median(np.diff(roots)) / 3 if len(roots) > 1 else 0.0, roots[[0, -1]]
        sketches = self.sketch(varied(points[rows], place, values))
        gaps = angles(sketches[:-1], sketches[1:])
        slots = np.arange(len(values))
        for depth in range(40):
            low, high = values[:-1], values[1:]
            is_inside = (high > span[0]) & (low < span[1]) & (floor > 0)
            is_seen = np.asarray(sketches[:, 0].any(axis=1))[slots]
            is_open = np.where(
                is_inside, high - low > floor, depth < (20 if axis.role.rates else 8)
            )
            is_open &= (is_seen[:-1] & is_seen[1:]) | is_inside | (depth < 3)
            cuts = np.flatnonzero((gaps > 1.5 * angle) & (rows[:-1] == rows[1:]) & is_open)
            if not len(cuts):
                break
            if (len(values) + len(cuts)) * self.width * len(self.columns) > 2 * MOST_WORK:
                raise Unsearchable
            a, b = low[cuts], high[cuts]
            is_wide = (a * b > 0) & ~is_inside[cuts]
            middle = np.where(is_wide, np.sign(a) * np.sqrt(np.abs(a * b)), (a + b) / 2)
            new = self.sketch(varied(points[rows[cuts]], place, middle))
            gaps[cuts] = angles(sketches[slots[cuts]], new)
            gaps = np.insert(gaps, cuts + 1, angles(new, sketches[slots[cuts + 1]]))
            slots = np.insert(slots, cuts + 1, len(sketches) + np.arange(len(cuts)))
            rows, values = (
                np.insert(rows, cuts + 1, rows[cuts]),
                np.insert(values, cuts + 1, middle),
            )
            sketches = np.concatenate([sketches, new])
        is_seen = np.asarray(sketches.any(axis=(1, 2)))[slots]
        gaps = np.where(is_seen[:-1] & is_seen[1:] & (rows[:-1] == rows[1:]), gaps, 0)
        kept = _spaced(rows, np.append(0, np.cumsum(gaps)), is_seen, angle)
        return (rows[kept], values[kept]) if len(kept) else (rows[:1], points[:1, place])

    def spread(self, points: Array, places: list[int], more: int = 1) -> tuple[Array, Array, bool]:
        """The grid over `places` from each point, and the line of the last place that each is on.

        If the grid would be too large, it is a random part of one, and the flag is False. It is
        to be extended to `more` times as many points.
        """
        rng, is_whole, lines = np.random.default_rng(0), True, np.zeros(len(points), int)
        for level, place in enumerate(places):
            axis, cost = self.axes[place], self.width * len(self.columns)
            if axis.is_frequency:
                finer = tuple(self.order[self.order.index(place) + 1 :])
                values = self.frequencies(self.centre, place, finer)
                if len(points) * len(values) * more * cost > 2 * MOST_WORK:
                    raise Unsearchable
                lines = np.repeat(np.arange(len(points)), len(values))
                points = varied(points[lines], place, np.tile(values, len(points)))
                continue
            path = self.paths[place]
            path = np.unique(np.append(path[:: max(1, len(path) // 24)], path[-1]))
            room = max(4, MOST_WORK // (cost * more * 4 * len(path) * (len(places) - level) ** 2))
            room = room if len(places) <= 4 else min(room, 64)
            if len(points) > room:
                if any(self.axes[k].role.rates for k in places):
                    raise Unsearchable
                points, is_whole = points[np.sort(rng.choice(len(points), room, False))], False
            seeds = np.broadcast_to(path, (len(points), len(path)))
            if axis.is_location:
                seeds = axis.with_roots(points, seeds)
            elif axis.role.rates:
                seeds = np.broadcast_to(self.paths[place], (len(points), len(self.paths[place])))
            lines, values = self.along(points, place, seeds)
            points = varied(points[lines], place, values)
        return points, lines, is_whole


def _is_beside(axis: Axis, other: Axis) -> bool:
    """Whether two frequencies are in the same phases, so that their rates line up."""
    is_same = phases(axis.exprs, axis.param) == phases(other.exprs, other.param)
    return is_same and len(axis.steady) == len(other.steady)


def _spaced(rows: Array, arc: Array, is_seen: Array, angle: float) -> Array:
    """The points nearest the middles of equal pieces, at most `angle` long, of each row's arc."""
    seen = np.flatnonzero(is_seen)
    kept = []
    for own in np.split(seen, np.flatnonzero(np.diff(rows[seen])) + 1) if len(seen) else ():
        first, last = arc[own[[0, -1]]]
        # A short arc still gets several points, as a shape's length may change without its look.
        marks = evenly(first, last, angle, 3)
        found = np.interp(marks, arc[own] + 1e-12 * np.arange(len(own)), np.arange(len(own)))
        kept.append(own[np.unique(np.round(found).astype(int))])
    return np.concatenate(kept) if kept else seen


def varied(points: Array, place: int, values: Array) -> Array:
    """A row for each of `values`, which stand in one place."""
    points = np.array(np.broadcast_to(points, (len(values), points.shape[1])))
    points[:, place] = values
    return points


def shrunk(atoms: Array) -> Array:
    """Each shape in single precision, with 1 as its largest entry; zero if it is not finite."""
    largest = np.maximum(atoms.max(axis=-1), -atoms.min(axis=-1))[..., None]
    is_fine = (largest > 1e-150) & (largest < 1e150)
    small = (atoms * np.where(is_fine, 1 / largest, 0)).astype(np.float32)
    # Subnormal numbers slow matrix products a hundredfold.
    small[~(np.abs(small) > 1e-15)] = 0
    return small


def angles(a: Array, b: Array) -> Array:
    """The largest angle from a row of `a` to the span of `b`, both orthonormal or zero."""
    kept, has_row = np.sum((a @ b.mT) ** 2, axis=-1), a.any(axis=-1)
    least = np.where(has_row, kept, 1).min(axis=-1)
    least = np.where(has_row.any(axis=-1) | ~b.any(axis=(-2, -1)), least, 0)
    return np.arccos(np.sqrt(np.clip(least, 0, 1)))
