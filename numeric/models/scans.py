"""Grids over the parameters in which a likelihood has many maxima, such as frequencies."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.least_squares import project
from postselect.numeric.newton import Jet, Objective, maximise
from postselect.symbolic.errors import ConvergenceError
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.models.draws import entry_of
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree

POINTS_PER_CYCLE = 6
LARGEST_SCAN = 10**8
"""Grid points times observations."""
FREQUENCIES = 32
"""How many are tried where the whole scan would be too large."""
CHUNK = 2**21


@lru_cache(maxsize=256)
def _structure(model: Model) -> tuple[dict[Any, tuple[Any, ...]], frozenset[Any], frozenset[Any]]:
    """The slopes of the phases that each parameter is in; the periodic ones; the linear ones."""
    whole = model.draws.term if model.draws else model.log_pdf
    if model.mean is not None:
        entry = entry_of(model.mean)
        whole = sp.Tuple(model.mean if entry is None else entry, model.cov)
    waves = {
        wave
        for wave in whole.atoms(sp.sin, sp.cos, sp.exp)
        if wave.func != sp.exp or wave.has(sp.I)
    }
    slopes, periodic = {}, set()
    for block in model.blocks:
        held = {
            wave: derivative(wave.args[0], block)
            for wave in waves
            if block.is_Symbol and wave.has(block)
        }
        held = {
            wave: slope / sp.I if wave.func == sp.exp else slope for wave, slope in held.items()
        }
        held = {
            wave: slope
            for wave, slope in held.items()
            if wave.func != sp.exp or not sp.expand(slope).has(sp.I)
        }
        if held and (model.draws or model.mean is not None):
            slopes[block] = tuple(sp.ordered(set(held.values())))
            steady = {
                wave: sp.Dummy() for wave, slope in held.items() if not slope.has(*model.blocks)
            }
            periodic |= set() if whole.xreplace(steady).has(block) else {block}
    linear: list[Any] = []
    for block in model.blocks if model.mean is not None else ():
        linear += (
            [block] if model.mean.has(block) and degree(model.mean, [*linear, block]) == 1 else []
        )
    return slopes, frozenset(periodic), frozenset(linear)


def grid_axes(numeric: Compiled, is_guided: bool, cost: int) -> tuple[dict[int, Array], Array]:
    """The grid of each parameter that is scanned, by its place in θ, and each one's period."""
    model, periods = numeric.model, np.zeros(numeric.dimension)
    slopes, periodic, linear = _structure(model)
    axes, loose, trouble = {}, [], ""
    probes = np.random.default_rng(0).uniform(0.1, 3, (8, len(periods)))
    for block, place in zip(model.blocks, (np.cumsum(numeric.widths) - 1).tolist(), strict=True):
        low, high = numeric.limits[place]
        if block in slopes:
            found = [np.abs(part) for part in numeric.per_draw(slopes[block])(probes)]
            steady = [
                part[0]
                for part, slope in zip(found, slopes[block], strict=True)
                if not slope.has(*model.blocks)
            ]
            periods[place] = period = _period(np.concatenate(steady)) if block in periodic else 0
            if period and high - low > period:
                low = max(low, min(-period / 2, high - period))
                high = low + period
            fastest = max(part.max() for part in found)
            count = np.ceil((high - low) * fastest * POINTS_PER_CYCLE / (2 * np.pi) - 1e-9)
            if count < LARGEST_SCAN:
                axes[place] = low + (high - low) * (np.arange(max(count, 2)) + 0.5) / max(count, 2)
            else:
                trouble = f"the likelihood oscillates in {block}, with no period to search"
        elif (
            block.is_Symbol
            and model.mean is not None
            and model.mean.has(block)
            and block not in linear
        ):
            loose.append(place)
    work = numeric.size * cost * (1 if _is_least_squares(model) else 50)
    room = LARGEST_SCAN / (prod(map(len, axes.values())) * work)
    if room < 1 and (loose or lone_frequency(numeric, axes) is None):
        trouble = "the likelihood has too many local maxima to search"
    if trouble:
        if not is_guided:
            raise ConvergenceError(f"{trouble}; give the Model bounds= or start=")
        return {}, periods
    for place in loose:
        axis = _wide_axis(numeric, numeric.limits[place], int(min(room, 4000) ** (1 / len(loose))))
        axes |= {place: axis} if len(axis) else {}
    return axes, periods


def lone_frequency(numeric: Compiled, axes: dict[int, Array]) -> tuple[int, float] | None:
    """If the scan is of one frequency and its phases, its place and its phase step per sample."""
    model, ends = numeric.model, np.cumsum(numeric.widths)
    slopes, _, linear = _structure(model)
    blocks = {place: model.blocks[np.searchsorted(ends, place + 1)] for place in axes}
    long = [place for place, axis in axes.items() if len(axis) > 2 * POINTS_PER_CYCLE]
    if len(long) != 1 or not linear or not set(blocks.values()) <= set(slopes):
        return None
    found = slopes[blocks[long[0]]]
    if not _is_least_squares(model) or len(found) != 1 or found[0].has(*model.blocks):
        return None
    slope = numeric.per_draw(found)(np.ones(numeric.dimension))[0]
    steps = np.diff(np.broadcast_to(slope, numeric.size))
    return (long[0], steps[0]) if np.allclose(steps, steps[0], rtol=1e-9, atol=0) else None


def thinned(
    numeric: Compiled, x: Array, base: Array, axes: dict[int, Array], place: int, step: float
) -> dict[int, Array]:
    """`axes` with only the frequencies at which an FFT finds the model's waveform in the data."""
    from scipy.fft import fft, next_fast_len

    axis, linear = axes[place], _structure(numeric.model)[2]
    points = np.repeat(base[None], 2, axis=0)
    points[:, place] = axis[(len(axis) * np.array([0.618, 0.795])).astype(int)]
    fitted = points[None, :1].copy()
    project(numeric, linear, x[None], fitted)
    residual = x - numeric.mean(fitted[0, 0])[:, 0]
    # The difference of two means is the waveform alone, without the terms that hold no frequency.
    points[:, numeric.spread(dict.fromkeys(linear, 1), 0) > 0] = 1
    wave = np.subtract(*numeric.mean(points)[..., 0])
    length = next_fast_len(2 * POINTS_PER_CYCLE * len(x))
    spectrum = np.abs(fft(residual * np.conj(wave), length))
    bins = np.round((axis - points[:, place, None]) * step * length / (2 * np.pi)).astype(int)
    match = np.maximum(*(spectrum[sign * bins % length].min(axis=0) for sign in (1, -1)))
    best = np.argsort(-local_maxima(match[None], {place: axis})[0])[:FREQUENCIES]
    return axes | {place: axis[np.sort(best)]}


def _period(slopes: Array) -> float:
    """The least common period of sinusoids with these slopes; zero if they have none."""
    gaps = np.diff(np.unique(np.append(slopes, 0)))
    unit = gaps[gaps > 1e-9 * slopes.max()].min(initial=np.inf)
    if np.isfinite(unit) and abs((count := slopes.max() / unit) - round(count)) < 1e-3:
        unit = slopes.max() / round(count)  # A gap between large slopes is coarsely rounded.
    for divisor in range(1, 17):
        multiples = slopes * divisor / unit
        if np.allclose(multiples, np.round(multiples), rtol=1e-12, atol=1e-9):
            return 2 * np.pi * divisor / unit if np.isfinite(unit) else 0.0
    return 0.0


def _wide_axis(numeric: Compiled, limits: Array, count: int) -> Array:
    """Where a delay, a width or a rate may lie: along the draws or covariates, or at any scale."""
    (low, high), count = limits, min(count, 4 * numeric.size + 100)
    if np.isfinite(high - low):
        return np.linspace(low, high, count + 2)[1:-1]
    spans = [(0, numeric.size)] + [
        (np.min(value), np.max(value))
        for symbol, value in numeric.known.items()
        if isinstance(symbol, sp.IndexedBase) and np.isrealobj(value)
    ]
    scales = np.geomspace(1e-4, 1e4, count // 4)
    lines = [np.linspace(float(a), float(b), count // (2 * len(spans))) for a, b in spans]
    axis = np.unique(np.concatenate([scales, -scales, *lines]))
    return axis[(axis > low) & (axis < high)]


def _is_least_squares(model: Model) -> bool:
    return (
        model.variance is not None
        and model.data.cols == 1
        and not model.variance.has(*_structure(model)[0])
    )


def profile(
    numeric: Compiled,
    jet: Objective,
    x: Array,
    rows: Array,
    base: Array,
    axes: dict[int, Array],
    cost: int,
) -> tuple[Array, Array]:
    """Grid points (b, g, d) with the unscanned parameters at their best, and the heights there."""
    grid = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(-1, len(axes))
    points = np.repeat(base[:, None], len(grid), axis=1)
    points[..., list(axes)] = grid
    heights = np.empty(points.shape[:2])
    step = max(1, CHUNK // (numeric.size * cost * numeric.dimension))
    for first in range(0, len(grid), step):
        part = slice(first, first + step)
        if _is_least_squares(numeric.model):
            heights[:, part] = project(
                numeric, _structure(numeric.model)[2], x[rows], points[:, part]
            )
        else:
            heights[:, part] = _settle(jet, rows, points[:, part], list(axes))
    return points, np.where(numeric.admits(points), heights, -np.inf)


def _settle(jet: Objective, rows: Array, points: Array, frozen: list[int]) -> Array:
    """Climb in the unfrozen parameters of `points`, in place; return the heights."""
    flat, owner = points.reshape(-1, points.shape[-1]).copy(), np.repeat(rows, points.shape[1])
    free = np.setdiff1d(np.arange(flat.shape[1]), frozen)

    def partial(theta: Array, k: Array) -> Jet:
        whole = flat[k]
        whole[:, free] = theta
        value, gradient, hessian = jet(whole, owner[k])
        return value, gradient[:, free], hessian[:, free][:, :, free]

    steps = iter(range(8))
    flat[:, free] = maximise(
        partial, flat[:, free], 1e-2, lambda theta: np.full(len(theta), next(steps, -1) >= 0)
    )[0]
    points[...] = flat.reshape(points.shape)
    return jet(flat, owner)[0].reshape(points.shape[:2])


def local_maxima(heights: Array, axes: dict[int, Array], sparse: int | None = None) -> Array:
    """The heights of the grid's local maxima, and -inf elsewhere.

    Points along a `sparse` axis are not neighbours.
    """
    from scipy.ndimage import maximum_filter

    field = np.where(np.isnan(heights), -np.inf, heights).reshape(-1, *map(len, axes.values()))
    around = maximum_filter(
        field, (1, *(1 if place == sparse else 3 for place in axes)), mode="nearest"
    )
    return np.where(field >= around, field, -np.inf).reshape(heights.shape)
