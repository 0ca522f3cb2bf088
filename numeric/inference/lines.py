"""Where the lines x + s·steps[i] keep each rule's selection. `steps` is (lines, N).

The caller says what was selected at x, so a margin that rounds below zero counts as zero. Measured
data often tie, and then neither a margin's rounding nor a rate's may be taken for an edge.
"""

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference.offsets import (
    Offsets,
    affine,
    complement,
    intersection,
    quadratic,
    rounded,
)

PARALLEL = 1e-12
"""A line at a smaller angle than this to an edge runs along it."""


def whole(lines: int) -> Offsets:
    return Offsets(np.full((lines, 1), -np.inf), np.full((lines, 1), np.inf))


def _within(value: Array, rate: Array, allowed: Array | float, size: Array) -> Offsets:
    """Where |value + s·rate| ≤ allowed, in every column."""
    slack = np.concatenate([allowed - value, allowed + value])
    return affine(slack, np.hstack([-rate, rate]), np.concatenate([size, size]))


def _differences(steps: Array, i: int, others: slice) -> Array:
    own = steps[:, i, None]
    return rounded(own - steps[:, others], np.abs(own), PARALLEL)


def energy(
    statistic: float, rate: Array, curvature: Array, threshold: float, k: int, length: float
) -> Offsets:
    """Where statistic + s·rate + s²·curvature is above the threshold (k = 1), or is not (k = 0).

    `length` is that of x, in units of the noise.
    """
    if not 0 < threshold < np.inf:
        return whole(len(rate))
    sign = 1 if k else -1
    slack = np.array([sign * (statistic - threshold)])
    moves = np.where(curvature > PARALLEL**2, sign, 0)[:, None]
    size = 2 * np.sqrt(statistic) * length
    return quadratic(slack, moves * rate[:, None], moves * curvature[:, None], size)


def order(z: Array, steps: Array, penalty: float, k: int) -> Offsets:
    """Order k maximises the partial sums of z_j² − penalty, in orthonormal units of the noise."""

    def lead(terms: Array) -> Array:
        behind = np.cumsum(terms[..., :k][..., ::-1], axis=-1)
        return np.concatenate([behind, -np.cumsum(terms[..., k:], axis=-1)], axis=-1)

    steps, size = rounded(steps, 1, PARALLEL), np.abs(lead(2 * np.abs(z) * np.linalg.norm(z)))
    return quadratic(lead(z**2 - penalty), lead(2 * z * steps), lead(steps**2), size)


def thresholding(x: Array, steps: Array, cut: float, kept: Array) -> Offsets:
    """The same coordinates exceed `cut` in size, with either sign."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ends = rounded(np.array([-cut, cut])[:, None, None] - x[kept], cut) / steps[:, kept]
    gaps = Offsets(ends.min(axis=0), ends.max(axis=0))
    small = x[~kept].clip(-cut, cut)
    return complement(gaps, complement(_within(small, steps[:, ~kept], cut, np.abs(small))))


def winner(x: Array, steps: Array, k: int) -> Offsets:
    return affine(x[k] - x, _differences(steps, k, slice(None)), abs(x[k]))


def lasso(y: Array, steps: Array, X: Array, penalty: float, signs: Array) -> Offsets:
    """The optimality conditions hold with the same `signs`, which are zero off the support."""
    active = signs != 0
    Q, R = np.linalg.qr(X[:, active])
    pull = penalty * np.linalg.solve(R.T, signs[active])
    inverse = signs[active, None] * np.linalg.inv(R)
    others = X[:, ~active]
    across = others - Q @ (Q.T @ others)
    correlations = y @ across + (Q @ pull) @ others
    length, stride = np.linalg.norm(y), np.linalg.norm(steps, axis=1, keepdims=True)
    rows, columns = np.linalg.norm(inverse, axis=1), np.linalg.norm(others, axis=0)
    growth = rounded(steps @ Q @ inverse.T, stride * rows, PARALLEL)
    drift = rounded(steps @ across, stride * columns, PARALLEL)
    return intersection(
        affine((inverse @ (Q.T @ y - pull)).clip(min=0), growth, length * rows),
        _within(correlations.clip(-penalty, penalty), drift, penalty, length * columns),
    )


def lepski(T: Array, steps: Array, allowed: Array, j: int) -> Offsets:
    """Candidate j passes all its comparisons, and no coarser one does."""

    def passes(i: int) -> Offsets:
        finer = slice(i + 1, None)
        size = abs(T[i]) + np.abs(T[finer])
        return _within(T[i] - T[finer], _differences(steps, i, finer), allowed[finer], size)

    return complement(complement(passes(j)), *map(passes, range(j)))
