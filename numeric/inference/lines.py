"""Where the lines x + s·steps[i] keep each rule's selection. `steps` is (lines, N).

The caller says what was selected at x, so a margin that rounds below zero counts as zero.
"""

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference.offsets import (
    Offsets,
    affine,
    complement,
    intersection,
    quadratic,
)


def whole(lines: int) -> Offsets:
    return Offsets(np.full((lines, 1), -np.inf), np.full((lines, 1), np.inf))


def _within(value: Array, rate: Array, allowed: Array | float) -> Offsets:
    """Where |value + s·rate| ≤ allowed, in every column."""
    slack = np.concatenate([allowed - value, allowed + value])
    return affine(slack, np.hstack([-rate, rate]))


def energy(statistic: float, rate: Array, curvature: Array, threshold: float, k: int) -> Offsets:
    """Where statistic + s·rate + s²·curvature is above the threshold (k = 1), or is not (k = 0)."""
    if not 0 < threshold < np.inf:
        return whole(len(rate))
    sign = 1 if k else -1
    slack = np.array([sign * (statistic - threshold)])
    return quadratic(slack, sign * rate[:, None], sign * curvature[:, None])


def order(z: Array, steps: Array, penalty: float, k: int) -> Offsets:
    """Order k maximises the partial sums of z_j² − penalty, in orthonormal units of the noise."""

    def lead(terms: Array) -> Array:
        behind = np.cumsum(terms[..., :k][..., ::-1], axis=-1)
        return np.concatenate([behind, -np.cumsum(terms[..., k:], axis=-1)], axis=-1)

    return quadratic(lead(z**2 - penalty), lead(2 * z * steps), lead(steps**2))


def thresholding(x: Array, steps: Array, cut: float, kept: Array) -> Offsets:
    """The same coordinates exceed `cut` in size, with either sign."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ends = (np.array([-cut, cut])[:, None, None] - x[kept]) / steps[:, kept]
    gaps = Offsets(ends.min(axis=0), ends.max(axis=0))
    return complement(gaps, complement(_within(x[~kept], steps[:, ~kept], cut)))


def winner(x: Array, steps: Array, k: int) -> Offsets:
    return affine(x[k] - x, steps[:, k, None] - steps)


def lasso(y: Array, steps: Array, X: Array, penalty: float, signs: Array) -> Offsets:
    """The optimality conditions hold with the same `signs`, which are zero off the support."""
    active = signs != 0
    Q, R = np.linalg.qr(X[:, active])
    pull = penalty * np.linalg.solve(R.T, signs[active])
    coefficients = np.linalg.solve(R, Q.T @ y - pull)
    others = X[:, ~active]
    across = others - Q @ (Q.T @ others)
    correlations = y @ across + (Q @ pull) @ others
    return intersection(
        affine(
            np.maximum(signs[active] * coefficients, 0),
            signs[active] * np.linalg.solve(R, (steps @ Q).T).T,
        ),
        _within(correlations.clip(-penalty, penalty), steps @ across, penalty),
    )


def lepski(T: Array, steps: Array, allowed: Array, j: int) -> Offsets:
    """Candidate j passes all its comparisons, and no coarser one does."""

    def passes(i: int) -> Offsets:
        finer = slice(i + 1, None)
        return _within(T[i] - T[finer], steps[:, i, None] - steps[:, finer], allowed[finer])

    return complement(complement(passes(j)), *map(passes, range(j)))
