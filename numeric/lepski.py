"""Lepski's rule: its thresholds, its comparisons, and the risk of the estimate that it picks."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array, positive_number
from postselect.symbolic.errors import InputError

Norm = Callable[[Array], Array]
"""From differences (rows, finer, *value) to their sizes (rows, finer)."""

BLOCK = 2**16  # Numbers handled at once, so that a block stays in cache.


def first_passing(estimates: Array, allowed: Array, norm: Norm = np.abs) -> Array:
    """The least j with ‖T_j − T_k‖ ≤ allowed_k for every k > j, for each row.

    `estimates` is (rows, J, *value), and `allowed` is (J,) or (rows, J).
    """
    allowed = np.broadcast_to(allowed, estimates.shape[:2])
    on_a_line = estimates.ndim == 2 and estimates.dtype.kind == "f"
    index = np.empty(len(estimates), dtype=np.intp)
    step = max(1, BLOCK // max(1, estimates[:1].size))
    # A difference that overflows is infinite, and fails its comparison as it should.
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(estimates), step):
            rows = slice(start, start + step)
            if on_a_line:
                index[rows] = _by_envelope(estimates[rows], allowed[rows])
            else:
                index[rows] = _literally(estimates[rows], allowed[rows], norm)
    return index


def _literally(estimates: Array, allowed: Array, norm: Norm) -> Array:
    count, J = allowed.shape
    index, rows = np.full(count, J - 1), np.arange(count)
    for j in range(J - 1):
        distance = norm(estimates[rows, j, None] - estimates[rows, j + 1 :])
        passes = (distance <= allowed[rows, j + 1 :]).all(axis=1)
        index[rows[passes]] = j
        rows = rows[~passes]
        if not rows.size:
            break
    return index


def _by_envelope(estimates: Array, allowed: Array) -> Array:
    """T_j passes when it lies in every finer band T_k ± allowed_k, which one sweep decides.

    The bands' edges round otherwise than the rule's differences do, so a row whose answer is within
    rounding of an edge is decided again by the rule as written.
    """
    T, radius = np.ascontiguousarray(estimates.T), allowed.T
    low, high = T - radius, T + radius
    for j in range(len(T) - 2, -1, -1):
        np.maximum(low[j], low[j + 1], out=low[j])
        np.minimum(high[j], high[j + 1], out=high[j])
    excess = np.maximum(np.subtract(low, T, out=low), np.subtract(T, high, out=high), out=low)
    rounding = 8 * np.finfo(float).eps * (np.abs(T).max(axis=0) + radius[-1])
    index = (excess <= rounding).argmax(axis=0)
    unsure = ~(excess[index, np.arange(len(index))] < -rounding)
    if unsure.any():
        index[unsure] = _literally(estimates[unsure], allowed[unsure], np.abs)
    return index


def square_root(cov: Array) -> Array:
    """F with F Fᵀ = cov, for (..., J, J). Smoothers' covariances are often all but singular."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))[..., None]
    values, vectors = np.linalg.eigh(cov / (sd * sd.mT))
    return sd * vectors * np.sqrt(values.clip(min=0))[..., None, :]


def simulate_errors(
    bias: Array, cov: Array, allowed: Array, trials: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Means and standard errors of (error, squared error), and how often each j is selected."""
    J, factor = len(bias), square_root(cov)
    counts, total, squares, centre = np.zeros(J), np.zeros(2), np.zeros(2), np.zeros(2)
    step = max(2, 4 * BLOCK // J)
    for start in range(0, trials, step):
        errors = bias + rng.standard_normal((min(step, trials - start), J)) @ factor.T
        index = first_passing(errors, allowed)
        counts += np.bincount(index, minlength=J)
        error = errors[np.arange(len(index)), index]
        values = np.stack([error, error**2])
        # Sums about the first block's mean keep the variance's digits under a large bias.
        centre = centre if start else values.mean(axis=1)
        values -= centre[:, None]
        total += values.sum(axis=1)
        squares += (values**2).sum(axis=1)
    variance = (squares - total**2 / trials).clip(min=0) / (trials - 1)
    return centre + total / trials, np.sqrt(variance / trials), counts / trials


def thresholds(sd: ArrayLike, delta: float) -> Array:
    """sd·√(2·log(2J/δ)) for J Gaussian estimates along the last axis.

    With probability at least 1 − δ, every estimate is within its threshold of its own mean,
    however they are correlated.
    """
    sd = np.atleast_1d(positive(sd, "sd"))
    return sd * math.sqrt(2 * (math.log(2 * sd.shape[-1]) - math.log(checked_delta(delta))))


def positive(value: ArrayLike, name: str) -> Array:
    array = as_array(value, name)
    if not array.size or (array <= 0).any():
        found = f", and holds {array.min():g}" if array.size else ""
        raise InputError(f"{name} must be positive numbers{found}")
    return array


def checked_delta(delta: float) -> float:
    if positive_number(delta, "delta") >= 1:
        raise InputError(f"delta is a probability of failure, and must be below 1, not {delta}")
    return float(delta)


def checked_thresholds(
    value: ArrayLike, shape: tuple[int, ...], beside: str = "estimates"
) -> Array:
    s = np.array(positive(value, "thresholds"), ndmin=1)
    fits = all(a in (1, b) for a, b in zip(s.shape[::-1], shape[::-1], strict=False))
    if s.shape[-1] != shape[-1] or s.ndim > len(shape) or not fits:
        raise InputError(
            f"thresholds has shape {s.shape}, which does not match {beside}; "
            f"give one threshold for each of the {shape[-1]} candidates"
        )
    falls = np.argwhere(s[..., 1:] < s[..., :-1])
    if len(falls):
        raise InputError(
            f"thresholds decrease after index {', '.join(map(str, falls[0]))}; order the "
            "candidates from coarse to fine, or raise the thresholds to their running maximum"
        )
    return s
