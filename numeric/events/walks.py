"""The probability of each order, from the partial sums of z_j² − c for z ~ N(δ, I).

Order k is selected when the sums that run back from k all stay above zero, and, independently,
those that run ahead from k + 1 do not. Each is a recursion from the last coordinate to the first:

    behind:  H(w) ← E H(max(0, w + c − z²)),  the chance that the sums so far lead by more than w
    ahead:   G(w) ← E G(w + c − z²),          the chance that no later order gains more than w

Both are analytic in y = √(w + c) for w ≥ 0: the kinks lie at w = −c, −2c, …, and integrating
over z, and not z², removes the density's pole. So log H and log G are held at Chebyshev points.
A complex coordinate has two `parts`, and z is then its modulus.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from postselect.numeric.arrays import Array
from postselect.numeric.events import moduli
from postselect.numeric.events.far_walks import far_walk
from postselect.numeric.newton import Jet
from postselect.numeric.table import lobatto
from postselect.numeric.tails import special

CERTAIN = 7.8
"""A sum this many standard deviations above zero is taken to be positive: Φ(−7.8) = 3e-15."""
TOLERANCE, ROUGH_TOLERANCE = 2e-10, 1e-4
"""Of the last coefficients, which overstate the errors: those stay below 1e-10 and 1e-5."""
ROUGH = 0.6
REFINEMENTS = (1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)
MAX_NODES = 200
WIDEST_STEP = 2.0
"""Of z per node, so that no peak of the integrand falls between two of them unseen."""
BLOCK = 2**15


class Grid(NamedTuple):
    """One step's points, in units of √c, which serve every δ and every penalty."""

    y: Array
    z: Array
    weights: Array
    basis: Array
    """From the previous step's table to its values at each (y, z)."""
    table_tail: Array
    integrand_tail: Array
    """These two give the last coefficients of a series, and so its error."""


def _nodes(left: int, refinement: float) -> int:
    """For a table that `left` more coordinates will read."""
    return int(refinement * (6 + 5 * np.sqrt(left))) if left else 1


def _grid(left: int, refinement: float, parts: int) -> Grid:
    count, before = _nodes(left, refinement), _nodes(left + 1, refinement)
    points, to_series = lobatto(count)
    y = 1 + (np.sqrt(left + 1) - 1) * (points + 1) / 2
    if parts == 1:  # The integrand is even in z, so half of a rule over (−y, y) is enough.
        u, weights = (part[before:] for part in legendre.leggauss(2 * before))
        last = legendre.legvander(u, 2 * before - 2)[:, -3::2]
    else:  # It is z times a smooth function of z².
        squares, weights = legendre.leggauss(before)
        u = np.sqrt((1 + squares) / 2)
        weights, last = weights / (4 * u), legendre.legvander(squares, before - 1)[:, -2:]
    read = 2 * (np.sqrt(1 + np.outer(y**2, 1 - u**2)) - 1) / (np.sqrt(left + 2) - 1) - 1
    basis = chebyshev.chebvander(read.ravel(), before - 1) @ lobatto(before)[1]
    return Grid(
        y[:, None],
        np.outer(y, u)[..., None],
        np.outer(y, weights)[..., None],
        basis.reshape(count, before, before),
        to_series[-2:] * bool(left),
        last.T * np.sqrt(before),
    )


_kept_grid = lru_cache(maxsize=192)(_grid)


class Step(NamedTuple):
    """One coordinate, with the batch last. The rest is its law given y and the event."""

    table: Array
    resolved: Array
    grid: Grid
    inside: Array | None
    """The probability of each z < y."""
    beyond: Array
    """The probability of z > y."""
    log_beyond: Array
    """The same, apart from the event."""


def _walk(delta: Array, root: float, refinement: float, tolerance: float, parts: int) -> list[Step]:
    """H for (length, b) means that are not negative; nothing if no row can be resolved."""
    steps: list[Step] = []
    for left in reversed(range(len(delta))):
        grid = (_kept_grid if _nodes(left, refinement) <= 72 else _grid)(left, refinement, parts)
        y, z, d = root * grid.y, root * grid.z, delta[left]
        tail = moduli.log_beyond(y, d, parts)
        peak, base, error, inside, total = tail, 0.0, 0.0, None, np.ones(1)
        if steps:
            base = steps[-1].table[0]
            near = grid.basis.reshape(z.size, -1) @ (steps[-1].table - base)
            near = near.reshape(*z.shape[:2], -1) - (z - d) ** 2 / 2
            peak = np.maximum(near.max(axis=1), peak)
            near = np.exp(near - peak[:, None]) * (root * grid.weights)
            near *= moduli.folding(z, d, parts)
            total = near.sum(axis=1) + np.exp(tail - peak)
            inside = near / total[:, None]
            # Gauss's rule is exact to twice the degree that its points resolve.
            last = np.abs(grid.integrand_tail @ inside).max(axis=1)
            error = np.max(last**2 / (inside.sum(axis=1) + 1e-300), axis=0)
        table = base + peak + np.log(total)
        error += np.abs(grid.table_tail @ table).max(axis=0)
        resolved = error <= tolerance + 1e-14 * np.abs(table).max(axis=0)
        if not resolved.any():
            return []
        steps.append(Step(table, resolved, grid, inside, np.exp(tail - peak) / total, tail))
    return steps


def _derivatives(steps: list[Step], delta: Array, root: float, parts: int) -> tuple[Array, Array]:
    """Of log H(0): the mean of z − δ, and its covariance less I, from the first coordinate on.

    `carried` holds the law of y at each step, and then that law weighted by each earlier z − δ.
    """
    length, rows = delta.shape
    mean, products = np.zeros((rows, length)), np.zeros((rows, length, length))
    carried = np.ones((rows, 1, 1))
    for j, (step, d) in enumerate(zip(reversed(steps), delta, strict=True)):
        slopes = moduli.beyond_slopes(root * step.grid.y, d, parts, step.log_beyond)
        first, second = outside = step.beyond * np.array(slopes)
        if step.inside is not None:
            z = root * step.grid.z
            along = z * moduli.cosine(z, d, parts) * step.inside
            centred = along - d * step.inside
            first = first + centred.sum(axis=1)
            if parts > 1:  # This much of z² lies across δ.
                second = second - along.sum(axis=1) / d
            second = second + ((z * z - d * d - 1) * step.inside - 2 * d * centred).sum(axis=1)
        moments = (carried @ first.T[..., None])[..., 0]
        mean[:, j], products[:, j, :j], products[:, :j, j] = moments[:, 0], *[moments[:, 1:]] * 2
        law = carried[:, 0].T
        products[:, j, j] = (law * second).sum(axis=0)
        if step.inside is not None:
            moves = step.inside.transpose(0, 2, 1) @ step.grid.basis
            moves[..., 0] += step.beyond
            basis = step.grid.basis.reshape(z.size, -1)
            weighted = (law[:, None] * centred).reshape(z.size, -1).T @ basis
            weighted[:, 0] += (law * outside[0]).sum(axis=0)
            carried = np.concatenate([carried @ moves.transpose(1, 0, 2), weighted[:, None]], 1)
    bend = products - mean[:, :, None] * mean[:, None, :]
    # Hundreds of σ from the region, the variance is lost beside the square of the mean.
    bend[np.any(mean**2 > 1e9 * (1 + np.diagonal(bend, axis1=1, axis2=2)), axis=1)] = np.nan
    return mean, bend


def _uncertain(delta: Array, penalty: float) -> Array:
    """How many of the last coordinates matter, since P(χ²_m(λ) ≤ mc) ≤ Φ(√(mc) − √λ)."""
    counts = np.arange(1, delta.shape[1] + 1)
    lead = np.sqrt(np.cumsum(delta[:, ::-1] ** 2, axis=1)) - np.sqrt(counts * penalty)
    return np.max(counts * (lead < CERTAIN), axis=1, initial=0)


def log_behind(
    delta: Array, penalty: float, derivatives: bool, rough: bool = False, parts: int = 1
) -> Jet:
    """log P(order k beats all smaller ones) for (b, parts·k) means, with its gradient and Hessian.

    Derivatives that the finest grid does not resolve are NaN.
    """
    signed, delta = delta, moduli.lengths(delta, parts)
    size, root = delta.shape[1] * derivatives, np.sqrt(penalty)
    value = np.where(np.isnan(delta).any(axis=1), np.nan, 0.0)
    slope, bend = np.zeros((len(delta), size)), np.zeros((len(delta), size, size))
    ladder, tolerance = (
        ((ROUGH, *REFINEMENTS), ROUGH_TOLERANCE) if rough else (REFINEMENTS, TOLERANCE)
    )
    lengths = _uncertain(delta, penalty)
    for length in np.unique(lengths[lengths > 0]).tolist():
        pending, last = np.flatnonzero(lengths == length), slice(-length, None)
        value[pending] = np.nan
        for refinement in ladder if derivatives else ladder[:2]:
            nodes = _nodes(length - 1, refinement)
            if length > 1 and not root * np.sqrt(length) / WIDEST_STEP <= nodes <= MAX_NODES:
                continue
            block = max(1, BLOCK // nodes**2 // min(length, 2))
            for start in range(0, len(pending), block):
                rows = pending[start : start + block]
                means = np.ascontiguousarray(delta[rows, last].T)
                if steps := _walk(means, root, refinement, tolerance, parts):
                    resolved = np.all([step.resolved for step in steps], axis=0)
                    value[rows] = np.where(resolved, steps[-1].table[0], np.nan)
                    if derivatives:
                        slope[rows, last], bend[rows, last, last] = _derivatives(
                            steps, means, root, parts
                        )
            pending = pending[np.isnan(value[pending])]
        slope[pending], bend[pending] = np.nan, np.nan
        if not derivatives:
            value[pending] = [
                far_walk(delta[row, last], penalty, True, parts)[0] for row in pending
            ]
    return np.minimum(value, 0), *moduli.lifted(signed[:, : parts * size], slope, bend, parts)


@lru_cache(maxsize=16)
def log_ahead(delta: tuple[float, ...], penalty: float, parts: int = 1) -> Array:
    """log P(no larger order beats k), for k = 0 to M."""
    means = moduli.lengths(np.array(delta), parts)
    return np.minimum([*far_walk(means, penalty, False, parts), 0], 0)


@lru_cache(maxsize=16)
def under_noise(columns: int, penalty: float, parts: int = 1) -> tuple[Array, Array]:
    """Both logs for k = 0 to M at δ = 0, by Sparre Andersen's n·p_n = Σ P(S_j > 0)·p_{n−j}."""
    counts = np.arange(1, columns + 1)
    logs = np.zeros((2, columns + 1))
    tails = [
        tail(counts * penalty, parts * counts, 0)
        for tail in (special.ncx2_logsf, special.ncx2_logcdf)
    ]
    for n in counts:
        terms = np.array(tails)[:, :n] + logs[:, n - 1 :: -1]
        logs[:, n] = np.logaddexp.reduce(terms, axis=1) - np.log(n)
    return logs[0], np.minimum(logs[1][::-1], 0)
