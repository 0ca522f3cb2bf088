"""Where lines x + s·step stay in a region: unions of intervals of s, for any batch of lines.

The caller says what was selected at x, so a margin that rounds below zero counts as zero. Measured
data often tie, and then neither a margin's rounding nor a rate's may be taken for an edge.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array

ROUNDING = 2e-15
"""A margin this small, beside the numbers that it came from, is a tie."""
PARALLEL = 1e-12
"""A line at a smaller angle than this to an edge runs along it."""


class Rss(NamedTuple):
    """Where σ is estimated, its sum of squares at offset s is value + rate·s − s².

    `value` is (b, 1) and `rate` (b, t). Offsets at which that is negative are cut off later.
    """

    value: Array
    rate: Array


class Lines(NamedTuple):
    """Through each row of `origin` (b, n), one line for each of `steps` (b or 1, t, n).

    A step moves its target by one standard deviation. In those units, `length` is the size of the
    numbers that the data came from, and `null` the s at which the target's estimate is zero. Both
    broadcast to (b, t). `rss` and the (b, n) `residual` go to the rules that read them.
    """

    origin: Array
    steps: Array
    length: Array
    null: Array
    rss: Rss | None = None
    residual: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.origin), self.steps.shape[1]


class Pieces(NamedTuple):
    """Intervals with ends (..., pieces). Those with lower ≥ upper are empty.

    The functions here take pieces in any order, overlapping or not. `complement`, `union` and
    `intersection` return them disjoint and in order, as inference needs them.
    """

    lower: Array
    upper: Array

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Pieces":
        return cls(np.full((*shape, 1), -np.inf), np.full((*shape, 1), np.inf))

    @classmethod
    def gathered(cls, groups: Sequence[tuple[Array, "Pieces"]]) -> "Pieces":
        """One flat batch, from groups of rows that each have equally many lines."""
        lines = np.concatenate([rows.repeat(part.lower.shape[1]) for rows, part in groups])
        order = np.argsort(lines, kind="stable")
        return cls(*(ends[order] for ends in cls.joined([part for _, part in groups])))

    @classmethod
    def joined(cls, parts: Sequence["Pieces"]) -> "Pieces":
        """The lines of all the parts, as one flat batch."""
        width = max(part.lower.shape[-1] for part in parts)
        flat = [np.reshape(part, (2, -1, part.lower.shape[-1])) for part in parts]
        ends = np.full((2, sum(part.shape[1] for part in flat), width), np.inf)
        at = 0
        for part in flat:
            ends[:, at : at + part.shape[1], : part.shape[2]] = part
            at += part.shape[1]
        return cls(*ends)


Region = Pieces | Callable[[Array, Rss], Pieces]
"""Where the selection holds. If that depends on the RSS, it is asked about some of the rows."""


def complement(*regions: Pieces) -> Pieces:
    """The offsets that lie in none of the regions."""
    lower, upper = (np.concatenate(ends, axis=-1) for ends in zip(*regions, strict=True))
    empty = ~(lower < upper)
    lower, upper = np.where(empty, np.inf, lower), np.where(empty, np.inf, upper)
    order = np.argsort(lower, axis=-1)[..., : (~empty).sum(axis=-1).max(initial=0)]
    covered = np.maximum.accumulate(np.take_along_axis(upper, order, axis=-1), axis=-1)
    end = np.full((*lower.shape[:-1], 1), np.inf)
    starts = np.take_along_axis(lower, order, axis=-1)
    return Pieces(np.concatenate([-end, covered], -1), np.concatenate([starts, end], -1))


def union(*regions: Pieces) -> Pieces:
    return complement(complement(*regions))


def intersection(*regions: Pieces) -> Pieces:
    return complement(*map(complement, regions))


def rounded(value: Array, size: Array | float, tolerance: float = ROUNDING) -> Array:
    """`value`, or zero where it is only the rounding of numbers as large as `size`."""
    return np.where(np.abs(value) > tolerance * size, value, 0)


def affine(slack: Array, rate: Array, size: Array | float = 0) -> Pieces:
    """Where slack + s·rate ≥ 0 for every constraint; they lie along the last axis.

    `size` is that of the numbers that each slack came from.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        edge = -rounded(slack, size) / rate
    lower = np.where(rate > 0, edge, np.where((rate == 0) & (slack < 0), np.inf, -np.inf))
    upper = np.where(rate < 0, edge, np.inf)
    return Pieces(
        lower.max(axis=-1, keepdims=True, initial=-np.inf),
        upper.min(axis=-1, keepdims=True, initial=np.inf),
    )


def within(value: Array, rate: Array, allowed: Array | float, size: Array) -> Pieces:
    """Where |value + s·rate| ≤ allowed, for every constraint."""
    slack = np.concatenate([allowed - value, allowed + value], axis=-1)
    return affine(slack, np.concatenate([-rate, rate], -1), np.concatenate([size, size], -1))


def quadratic(slack: Array, rate: Array, curvature: Array, size: Array | float = 0) -> Pieces:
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
        Pieces(np.where(cap, -end, first), np.where(cap, first, second)),
        Pieces(np.where(cap, second, end), end),
    )
