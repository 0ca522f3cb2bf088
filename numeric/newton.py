"""Damped Newton ascent on a batch of smooth objectives."""

from collections.abc import Callable

import mpmath
import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.linalg import solve
from postselect.symbolic.errors import ConvergenceError

Jet = tuple[Array, Array, Array]
"""Values (b,), gradients (b, d) and Hessians (b, d, d)."""

Objective = Callable[[Array, Array], Jet]
"""From parameters (b, d), and the rows of the batch that they belong to, to a jet."""

Direction = Callable[[Array, Array], tuple[Array, Array, Array]]
"""From gradients and Hessians, which may be packed as (b, r, d), to the uphill Newton steps,
whether each Hessian is negative definite, and each coordinate's scale."""

TOLERANCE = 1e-10
ROUNDING_TOLERANCE = 1e-7
MAX_STEPS = 200
MAX_HALVINGS = 60


def maximise(
    objective: Objective,
    start: Array,
    tolerance: float = TOLERANCE,
    within: Callable[[Array], Array] | None = None,
    *,
    from_start: bool = False,
    direction: Direction | None = None,
) -> tuple[Array, Array]:
    """Climb from each row of `start`; return the points, and which are strict local maxima.

    A value that is not finite marks a point outside the parameter space. Convergence is judged
    by the step and not by the gradient, which also vanishes on the way to a supremum at infinity.
    A row stops, unconverged, once it is no longer `within` the part where the objective holds.
    Steps are judged beside θ, or with `from_start` beside the way travelled: a correction for
    selection is no larger for being far from zero.
    """
    theta = np.array(start, dtype=float)
    origin = theta * from_start
    converged = np.full(len(theta), theta.shape[1] == 0)
    if theta.size == 0:
        return theta, converged
    with np.errstate(all="ignore"):
        rows = np.arange(len(theta))
        jet = tuple(np.array(part, dtype=float) for part in objective(theta, rows))
        alive = _is_finite(jet)
        scale = np.full(theta.shape, np.inf)
        last_size, longest = np.full((2, len(theta)), np.inf)
        for _ in range(MAX_STEPS):
            rows, jet = rows[alive], tuple(part[alive] for part in jet)
            if not len(rows):
                break
            step, concave, width = (direction or _ascent_step)(jet[1], jet[2])
            scale[rows] = np.minimum(scale[rows], width)
            reach = np.abs(theta[rows] - origin[rows]) + np.abs(theta[rows]) * (1e-14 / tolerance)
            size = np.max(np.abs(step) / (reach + scale[rows]), axis=1)
            stalled = (size < ROUNDING_TOLERANCE) & (size > last_size[rows] / 2)
            # Where the steps shrink quadratically, the one after this would be far too short.
            is_last = (
                (size**2 < 1e-5 * tolerance)
                & (size < 10 * last_size[rows] ** 2)
                & (size < last_size[rows] / 100)
            )
            done = (size < tolerance) | stalled | (is_last & np.isfinite(last_size[rows]) & concave)
            last_size[rows] = size
            theta[rows[done]] += step[done]
            converged[rows[done]] = concave[done]
            # After a step that had to be cut, the next is not tried at many times its length.
            step *= np.minimum(1, longest[rows] / size)[:, None]
            tried = np.abs(step).max(axis=1)
            alive = _line_search(objective, theta, rows, step, jet, ~done)
            share = np.abs(step).max(axis=1) / tried
            taken = np.minimum(size, longest[rows]) * share
            longest[rows] = np.where(share < 1, 8 * taken, 64 * longest[rows])
            alive &= taken > 1e-6 * tolerance
            if within is not None:
                alive &= within(theta[rows])
    return theta, converged


def approach(
    objective: Objective, start: Array, steps: int, share: float, floor: Array | float
) -> tuple[Array, Array]:
    """A rough climb with Levenberg's damping; returns the points and their heights.

    It suits starts that are far from any maximum, and Hessians that are approximate. A row stops
    once its step promises less than `floor` plus a `share` of its height.
    """
    theta, rows = np.array(start, dtype=float), np.arange(len(start))
    with np.errstate(all="ignore"):
        heights, gradient, hessian = jet = tuple(map(np.array, objective(theta, rows)))
        is_alive, floor = _is_finite(jet), np.broadcast_to(floor, len(rows))
        rows, damping = rows[is_alive], np.full(len(rows), 1e-4)
        for _ in range(steps):
            step = _ascent_step(gradient[rows], hessian[rows], damping[rows])[0]
            promise = np.sum(step * gradient[rows], axis=1) / 2
            is_open = promise > floor[rows] + share * np.abs(heights[rows])
            if not len(rows := rows[is_open]):
                break
            points = theta[rows] + step[is_open]
            trial = objective(points, rows)
            climbs = _is_finite(trial) & (trial[0] > heights[rows])
            for part, new in zip((theta, *jet), (points, *trial), strict=True):
                part[rows[climbs]] = new[climbs]
            failed = np.maximum(10 * damping[rows], 1e-2)
            damping[rows] = np.where(climbs, np.maximum(damping[rows] / 8, 1e-10), failed)
    return theta, np.where(is_alive, heights, -np.inf)


def polish(
    objective: Objective, theta: Array, dps: int, *, direction: Direction | None = None
) -> Array:
    """Refine maximisers, given as mpmath numbers, to `dps` digits at the working precision."""
    rows = np.arange(len(theta))
    if theta.size == 0:
        return theta
    for _ in range(30):
        _, gradient, hessian = objective(theta, rows)
        step, _, width = (direction or _plain_step)(gradient, hessian)
        theta = theta + step
        if np.all(np.abs(step) <= (np.abs(theta) + width) * mpmath.mpf(10) ** -dps):
            return theta
    raise ConvergenceError(f"Newton's method did not settle to {dps} digits")


def _plain_step(gradient: Array, hessian: Array) -> tuple[Array, Array, Array]:
    """Newton's step in any arithmetic, where the objective is known to be concave."""
    width = np.abs(np.diagonal(hessian, axis1=1, axis2=2)) ** -0.5
    return -solve(hessian, gradient[..., None])[..., 0], np.ones(len(width), dtype=bool), width


def _is_finite(jet: tuple[Array, ...]) -> Array:
    value, gradient, hessian = jet
    return np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))


def _ascent_step(
    gradient: Array, hessian: Array, damping: Array | float = 0.0
) -> tuple[Array, Array, Array]:
    """Newton's step, turned uphill where need be; concavity; and each coordinate's scale."""
    diagonal = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
    width = np.where(diagonal > 0, diagonal, 1) ** -0.5
    scaled = -hessian * width[:, :, None] * width[:, None, :]
    slope, damping = (gradient * width)[..., None], np.reshape(damping, (-1, 1, 1))
    if width.shape[1] == 1:
        step = slope / np.maximum(np.abs(scaled) + damping, 1e-14)
        return step[..., 0] * width, scaled[:, 0, 0] > 1e-14, width
    try:
        damped = scaled + damping * np.eye(width.shape[1])
        if np.diagonal(np.linalg.cholesky(damped), axis1=1, axis2=2).min(initial=1) > 1e-6:
            step = np.linalg.solve(damped, slope)
            return step[..., 0] * width, np.ones(len(step), dtype=bool), width
    except np.linalg.LinAlgError:
        pass  # Some row is not concave here, which the slower route handles.
    curvature, axes = np.linalg.eigh(np.nan_to_num(scaled))
    step = axes @ (axes.mT @ slope / np.maximum(np.abs(curvature)[..., None] + damping, 1e-14))
    return step[..., 0] * width, curvature[:, 0] > 1e-14, width


def _line_search(
    objective: Objective,
    theta: Array,
    rows: Array,
    step: Array,
    jet: tuple[Array, ...],
    wanted: Array,
) -> Array:
    """Halve each wanted step until it climbs. Updates `theta` and `jet`; returns who moved."""
    moved = np.zeros(len(rows), dtype=bool)
    trying = np.flatnonzero(wanted)
    for _ in range(MAX_HALVINGS):
        if not len(trying):
            break
        point = theta[rows[trying]] + step[trying]
        trial = objective(point, rows[trying])
        slope = np.sum(jet[1][trying] * step[trying], axis=1)
        gain = trial[0] - jet[0][trying]
        # Near the top the gain drowns in rounding, and the slope along the step decides.
        drowned = np.abs(gain) < 1e-9 * (1 + np.abs(trial[0]))
        flatter = np.abs(np.sum(trial[1] * step[trying], axis=1)) <= slope
        climbs = _is_finite(trial) & ((gain > 1e-4 * slope) | (drowned & flatter))
        theta[rows[trying[climbs]]] = point[climbs]
        for part, new in zip(jet, trial, strict=True):
            part[trying[climbs]] = new[climbs]
        moved[trying[climbs]] = True
        trying = trying[~climbs]
        step[trying] /= 2
        # Pressed against the end of the parameter space, the step is lost in rounding.
        here = theta[rows[trying]]
        trying = trying[np.any(np.abs(step[trying]) > 1e-15 * np.abs(here), axis=1)]
    return moved
