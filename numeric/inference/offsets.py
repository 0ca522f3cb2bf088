"""Sets of offsets s along lines x + s·direction, as unions of intervals, one row per line."""

from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array

ROUNDING = 2e-15
"""A margin this small, beside the numbers that it came from, is a tie."""


class Offsets(NamedTuple):
    """Intervals with ends (lines, pieces). Those with lower ≥ upper are empty.

    The functions here take pieces in any order, overlapping or not. `complement`, `union` and
    `intersection` return them disjoint and in order, as inference needs them.
    """

    lower: Array
    upper: Array


def complement(*regions: Offsets) -> Offsets:
    """The offsets that lie in none of the regions."""
    lower, upper = (np.concatenate(ends, axis=1) for ends in zip(*regions, strict=True))
    empty = ~(lower < upper)
    lower, upper = np.where(empty, np.inf, lower), np.where(empty, np.inf, upper)
    order = np.argsort(lower, axis=1)[:, : (~empty).sum(axis=1).max(initial=0)]
    covered = np.maximum.accumulate(np.take_along_axis(upper, order, axis=1), axis=1)
    end = np.full((len(lower), 1), np.inf)
    return Offsets(
        np.hstack([-end, covered]), np.hstack([np.take_along_axis(lower, order, 1), end])
    )


def union(*regions: Offsets) -> Offsets:
    return complement(complement(*regions))


def intersection(*regions: Offsets) -> Offsets:
    return complement(*map(complement, regions))


def rounded(value: Array, size: Array | float, tolerance: float = ROUNDING) -> Array:
    """`value`, or zero where it is only the rounding of numbers as large as `size`."""
    return np.where(np.abs(value) > tolerance * size, value, 0)


def affine(slack: Array, rate: Array, size: Array | float = 0) -> Offsets:
    """Where slack + s·rate ≥ 0 for every constraint; `rate` is (lines, constraints).

    `size` is that of the numbers that each slack came from.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        edge = -rounded(slack, size) / rate
    lower = np.where(rate > 0, edge, np.where((rate == 0) & (slack < 0), np.inf, -np.inf))
    upper = np.where(rate < 0, edge, np.inf)
    return Offsets(
        lower.max(axis=1, keepdims=True, initial=-np.inf),
        upper.min(axis=1, keepdims=True, initial=np.inf),
    )


def quadratic(slack: Array, rate: Array, curvature: Array, size: Array | float = 0) -> Offsets:
    """Where slack + s·rate + s²·curvature ≥ 0 for every constraint, each with slack ≥ 0."""
    slack = rounded(slack, size).clip(min=0)  # The rule has spoken: a slack below zero is rounding.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # This form of the roots does not cancel, so a narrow margin keeps its digits.
        q = -(rate + np.copysign(np.sqrt(rate**2 - 4 * curvature * slack), rate)) / 2
        near = np.where(q == 0, np.where(curvature < 0, 0, np.nan), slack / q)
        far = np.where(curvature == 0, np.copysign(np.inf, q), q / curvature)
    first, second = np.minimum(near, far), np.maximum(near, far)
    cap, end = curvature < 0, np.full(first.shape, np.inf)
    return complement(
        Offsets(np.where(cap, -end, first), np.where(cap, first, second)),
        Offsets(np.where(cap, second, end), end),
    )
