"""Where on its grid a component best matches a residual.

A small grid is one matrix product. Along a frequency or a delay on even samples it is an FFT.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import fft

from postselect.numeric.arrays import Array, join_parts
from postselect.numeric.models.axes import Unsearchable, common_period
from postselect.numeric.models.columns import Columns
from postselect.numeric.models.signals import Whitening, orthonormal
from postselect.numeric.models.templates import CHUNK, Templates, angles, shrunk, varied
from postselect.symbolic.models.separable import envelope

SMALL = 2 * 10**6
"""Entries of shapes up to which a grid is multiplied out even where an FFT would serve."""
MOST_STORED = 3 * 10**7
MOST_TRANSFORMED = 10**8


class Scan(Protocol):
    is_whole: bool
    """Whether the grid covers every value that the data can tell apart."""

    def best(
        self, residuals: Array, basis: Array, whiten: Whitening, count: int
    ) -> tuple[Array, Array]:
        """The points (b, count, d) of the highest local maxima of the fall in RSS, and the falls.

        The white residuals (b, n) are orthogonal to the orthonormal `basis` (b or 1, l, n).
        """


def scan(templates: Templates, point: Array, places: list[int]) -> Scan:
    """The scan over `places`, with the component's other parameters as in `point`."""
    *outer, last = [place for place in templates.order if place in places]
    axis, cost = templates.axes[last], templates.width * len(templates.columns)
    if axis.is_frequency and Modulations.serves(templates, last):
        lines, _, is_whole = templates.spread(point[None], outer)
        values = templates.frequencies(templates.centre, last, ())
        if len(lines) * len(values) * cost > SMALL:
            return Modulations(templates, lines, last, values, is_whole)
    if templates.slides(point, last):
        lines, _, is_whole = templates.spread(point[None], outer)
        return Shifts(templates, lines, last, is_whole)
    return Products(templates, *templates.spread(point[None], [*outer, last]))


class Products:
    """Any grid, with the shapes fitted alongside those that are already there."""

    def __init__(self, templates: Templates, points: Array, lines: Array, is_whole: bool) -> None:
        self.templates, self.points, self.is_whole = templates, points, is_whole
        self.joins = lines[1:] == lines[:-1]
        signal, columns = templates.signal, list(templates.columns)
        self.is_free = signal.is_free[columns].any()
        self.sign = signal.signs[columns[0]] if len(columns) == 1 else 0
        self.cost = templates.width * len(columns)
        self._stored: tuple[Whitening | None, list[Array]] = None, []

    def _chunks(self, whiten: Whitening) -> "list[Array] | map[Array]":
        def chunk(first: int) -> Array:
            atoms = self.templates.signal.atoms(self.templates.columns, self.points[first:][:step])
            return orthonormal(whiten(shrunk(atoms)), 1e-3) if self.is_free else whiten(atoms)

        step = max(1, CHUNK // self.cost)
        chunks = map(chunk, range(0, len(self.points), step))
        if len(self.points) * self.cost > MOST_STORED:
            return chunks
        if self._stored[0] is not whiten:
            self._stored = whiten, list(chunks)
        return self._stored[1]

    def best(
        self, residuals: Array, basis: Array, whiten: Whitening, count: int
    ) -> tuple[Array, Array]:
        step = max(
            1, 2 * CHUNK // (len(self.points) * len(self.templates.columns) * basis.shape[1] + 1)
        )
        step = max(min(step, CHUNK // (4 * len(self.points))), 16)
        found = []
        for first in range(0, len(residuals), step):
            own = basis if len(basis) == 1 else basis[first : first + step]
            falls = [
                self._falls(a, residuals[first : first + step], own) for a in self._chunks(whiten)
            ]
            whole = np.concatenate(falls, axis=1)
            places, heights = highest(local_maxima(whole, self.joins), count)
            found.append((self._vertices(whole, places), heights))
        points, heights = map(np.concatenate, zip(*found, strict=True))
        return points, heights

    def _vertices(self, falls: Array, places: Array) -> Array:
        """The tops of the parabolas through each of `places` and its neighbours on its line."""
        is_inner = (np.append(False, self.joins) & np.append(self.joins, False))[places]
        left, right = places - is_inner, places + is_inner
        a, b, c = (np.take_along_axis(falls, k, 1) for k in (left, places, right))
        shift = np.clip(np.nan_to_num((a - c) / (2 * (a - 2 * b + c))), -0.5, 0.5)[..., None]
        here, there = self.points[places], self.points[np.where(shift[..., 0] > 0, right, left)]
        return here + np.abs(shift) * (there - here)

    def _falls(self, atoms: Array, residuals: Array, basis: Array) -> Array:
        if not self.is_free:
            # A known amplitude leaves nothing to fit but the other shapes.
            atoms = atoms.sum(axis=1)
            left = np.sum(atoms**2, axis=1) - np.sum((basis @ atoms.T) ** 2, axis=1)
            return 2 * residuals @ atoms.T - left
        scale = np.abs(residuals).max(axis=1, keepdims=True) + 1e-300
        small, rows = (residuals / scale).astype(np.float32), atoms.swapaxes(0, 1)
        flat = basis.reshape(-1, basis.shape[2]).astype(np.float32)
        flat[np.abs(flat) < 1e-15] = 0
        matches = [small @ row.T for row in rows]
        overlaps = [(flat @ row.T).reshape(*basis.shape[:2], len(row)) for row in rows]
        # Eliminate the shapes in turn from their Gram matrix, I − overlaps·overlapsᵀ.
        total = np.zeros(matches[0].shape, np.float32)
        for k, (match, overlap) in enumerate(zip(matches, overlaps, strict=True)):
            left = np.maximum(1 - np.einsum("blg,blg->bg", overlap, overlap), np.float32(1e-4))
            total += np.maximum(match * self.sign, 0) ** 2 / left if self.sign else match**2 / left
            for j in range(k + 1, len(rows) if basis.shape[1] else 0):
                shared = np.einsum("blg,blg->bg", overlaps[j], overlap)
                matches[j] += match * (shared / left)
                overlaps[j] += overlap * (shared / (left + np.sqrt(left)))[:, None]
        return total * scale**2


class Modulations:
    """Shapes h·exp(iωs) with s on a lattice: one FFT for each line of ω."""

    def __init__(
        self, templates: Templates, lines: Array, place: int, values: Array, is_whole: bool
    ) -> None:
        self.signal, self.lines, self.is_whole = templates.signal, lines, is_whole
        self.place, self.values = place, values
        self.has_phase = len(templates.columns) > 1
        self.waves = []
        for shape, rates, step in _waves(templates, place):
            slots = np.round((rates - rates.min()) / step).astype(int)
            length = fft.next_fast_len((4 if self.has_phase else 12) * (slots.max() + 1))
            bins = np.round(values * step * length / (2 * np.pi)).astype(int) % length
            turns = np.exp(-1j * values * (rates.min() + step * slots.max() / 2))
            turns *= np.exp(1j * np.pi * _signed(values * step, length) * slots.max() / length)
            self.waves.append((shape, slots, length, bins, turns.astype(np.complex64)))
        self.length = max(sum(wave[2] for wave in self.waves), len(values))
        if len(lines) * self.length > MOST_TRANSFORMED:
            raise Unsearchable

    @staticmethod
    def serves(templates: Templates, place: int) -> bool:
        return bool(_waves(templates, place))

    def best(
        self, residuals: Array, basis: Array, whiten: Whitening, count: int
    ) -> tuple[Array, Array]:
        vectors = whiten.transpose(residuals)
        scales = np.abs(vectors).max(axis=1, keepdims=True) + 1e-300
        vectors = join_parts(vectors / scales) if self.signal.is_complex else vectors / scales
        weights = _weights(whiten, self.signal.length)

        def falls(rows: slice, lines: slice) -> Array:
            total = 0
            for shape, slots, length, bins, turns in self.waves:
                wave = np.atleast_2d(shape(self.lines[lines])[0]) * np.ones(len(slots))
                wave /= np.abs(wave).max(axis=1, keepdims=True)
                wave = np.nan_to_num(np.conj(wave) / np.sqrt(np.abs(wave) ** 2 @ weights)[:, None])
                spread = np.zeros((len(vectors[rows]), len(wave), length), np.complex64)
                if len(np.unique(slots)) < len(slots):
                    np.add.at(spread.T, slots, (vectors[rows, None] * wave).T)
                else:
                    spread[..., slots] = vectors[rows, None] * wave
                match = fft.fft(spread, overwrite_x=True)[..., bins]
                total += (
                    match.real**2 + match.imag**2 if self.has_phase else (match * turns).real ** 2
                )
            return np.asarray(total)

        lines, steps, found = _by_lines(falls, len(vectors), len(self.lines), self.length, count)
        points = self.lines[lines]
        points[..., self.place] = self.values[steps]
        return points, found * scales**2 * (1 if self.signal.is_complex else 2)


def _signed(angles: Array, length: int) -> Array:
    """The nearest bins of an FFT, before they are reduced to its length."""
    return np.round(angles * length / (2 * np.pi))


def _waves(templates: Templates, place: int) -> list[tuple[Columns, Array, float]]:
    """Each distinct envelope, with its rates and their spacing; none if an FFT cannot serve."""
    signal, found = templates.signal, {}
    for shape in signal.shapes_of(templates.columns):
        if not (parts := envelope(shape, signal.params[place], signal.is_complex)):
            return []
        key = parts[0].as_independent(*parts[0].free_symbols, as_Add=False)[1], parts[1]
        rates = Columns(signal.numeric, parts[1:])(templates.centre)[0].real * np.ones(
            signal.length
        )
        period = common_period(rates - rates.min())
        if not period or np.ptp(rates) * period > 2 * np.pi * 64 * len(rates):
            return []
        found[key] = Columns(signal.numeric, parts[:1]), rates, 2 * np.pi / period
    return list(found.values())


class Shifts:
    """Shapes that only move along even samples as a location changes: one FFT for each line."""

    OFFSETS = np.array([-1, 0, 1]) / 3

    def __init__(self, templates: Templates, lines: Array, place: int, is_whole: bool) -> None:
        self.templates, self.place, self.is_whole = templates, place, is_whole
        self.size = size = templates.signal.length
        self.length = fft.next_fast_len(2 * size)
        ends = templates.axes[place].roots(lines)[:, [0, -1]]
        steps = (ends[:, 1] - ends[:, 0]) / (size - 1)
        middle = ends.mean(axis=1)
        here, there = (templates.sketch(varied(lines, place, middle + k * steps)) for k in (0, 0.5))
        # Only shapes that change within a sample are also tried between the samples.
        is_wanted = (self.OFFSETS == 0) | (angles(here, there)[:, None] > 0.3)
        rows, offsets = np.nonzero(is_wanted)
        self.steps = steps[rows]
        self.lines = varied(lines[rows], place, ends[rows, 0] + self.OFFSETS[offsets] * self.steps)
        if len(self.lines) * self.length * len(templates.columns) > MOST_TRANSFORMED:
            raise Unsearchable
        signal, columns = templates.signal, list(templates.columns)
        self.sign = signal.signs[columns[0]] if len(columns) == 1 else 0
        self.sign = self.sign if signal.is_free[columns].any() else 1

    def _kernels(self, lines: slice) -> Array:
        """(lines, columns, 2n − 1): each shape at every distance from its location."""
        signal, first = self.templates.signal, self.lines[lines]
        last = varied(first, self.place, first[:, self.place] + (self.size - 1) * self.steps[lines])
        halves = [signal.atoms(self.templates.columns, points) for points in (last, first)]
        before, after = (join_parts(half) if signal.is_complex else half for half in halves)
        kernels = np.concatenate([before[..., :-1], after], axis=-1)
        return np.nan_to_num(kernels / np.abs(kernels).max(axis=-1, keepdims=True), posinf=0)

    def _slide(self, vectors: Array, kernels: Array) -> Array:
        """The real inner product of vectors and kernels at each location."""
        forward, back = (fft.fft, fft.ifft) if np.iscomplexobj(kernels) else (fft.rfft, fft.irfft)
        product = forward(vectors, self.length) * forward(np.conj(kernels[..., ::-1]), self.length)
        return back(product, self.length)[..., self.size - 1 : 2 * self.size - 1].real

    def best(
        self, residuals: Array, basis: Array, whiten: Whitening, count: int
    ) -> tuple[Array, Array]:
        signal, axis = self.templates.signal, self.templates.axes[self.place]
        vectors = whiten.transpose(residuals)
        vectors = join_parts(vectors) if signal.is_complex else vectors
        weights = _weights(whiten, self.size)

        def falls(rows: slice, lines: slice) -> Array:
            kernels = self._kernels(lines)
            match = self._slide(vectors[rows, None, None], kernels)
            match = np.maximum(self.sign * match, 0) if self.sign else match
            energy = self._slide(weights, np.abs(kernels) ** 2)
            total = np.sum(match**2 / (energy + 1e-9 * energy.max(axis=-1, keepdims=True)), axis=2)
            places = self.lines[lines, self.place, None] + self.steps[lines, None] * np.arange(
                self.size
            )
            return np.where((places > axis.low) & (places < axis.high), total, -np.inf)

        cost = self.length * len(self.templates.columns)
        lines, steps, found = _by_lines(falls, len(vectors), len(self.lines), cost, count)
        points = self.lines[lines]
        points[..., self.place] += steps * self.steps[lines]
        return points, found


def _weights(whiten: Whitening, length: int) -> Array:
    """The weight of each observation, which ignores the noise's correlations."""
    if whiten.root is None:
        return np.ones(length)
    return np.sum(np.atleast_2d(whiten.root) ** 2, axis=0)[:length]


def _by_lines(
    falls: Callable[[slice, slice], Array], rows: int, lines: int, cost: int, count: int
) -> tuple[Array, Array, Array]:
    """The lines, the steps along them and the heights of each row's highest local maxima."""
    line_step = min(max(1, CHUNK // cost), lines)
    row_step, parts = max(1, CHUNK // (cost * line_step)), []
    for top in range(0, rows, row_step):
        found = []
        for first in range(0, lines, line_step):
            block = local_maxima(falls(slice(top, top + row_step), slice(first, first + line_step)))
            places, heights = highest(block.reshape(len(block), -1), count)
            found.append((first + places // block.shape[2], places % block.shape[2], heights))
        line, step, heights = map(np.hstack, zip(*found, strict=True))
        order, heights = highest(heights, count)
        parts.append((*(np.take_along_axis(part, order, 1) for part in (line, step)), heights))
    line, step, heights = map(np.vstack, zip(*parts, strict=True))
    return line, step, heights


def local_maxima(heights: Array, joins: Array | bool = True) -> Array:
    """The heights of the local maxima along the last axis, and −∞ elsewhere.

    `joins` says which neighbours are on one line.
    """
    heights[np.isnan(heights)] = -np.inf
    rises = heights[..., 1:] > heights[..., :-1]
    is_lower = np.zeros(heights.shape, bool)
    is_lower[..., :-1] = rises & joins
    is_lower[..., 1:] |= ~rises & joins
    return np.where(is_lower, -np.inf, heights)


def highest(heights: Array, count: int) -> tuple[Array, Array]:
    """The places and heights of the `count` highest entries of each row, in descending order."""
    count, rows = min(count, heights.shape[1]), np.arange(len(heights))[:, None]
    if count <= 4:
        heights, found = heights.copy(), []
        for _ in range(count):
            places = heights.argmax(axis=1)[:, None]
            found.append((places, heights[rows, places]))
            heights[rows, places] = -np.inf
        places, tops = map(np.hstack, zip(*found, strict=True))
        return places, tops
    places = np.argpartition(-heights, count - 1, axis=1)[:, :count]
    places = np.take_along_axis(places, np.argsort(-heights[rows, places], axis=1), 1)
    return places, heights[rows, places]
