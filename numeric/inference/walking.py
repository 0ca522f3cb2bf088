"""Walks along paths from one piece to the next, for rules that know where a piece ends."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import ROUNDING, Lines, Pieces, rounded, union
from postselect.numeric.inference.targets import blocks
from postselect.symbolic.errors import ConvergenceError

STRIDE = 1e-10
"""How far past its end a piece's successor is looked for, relative to the distance walked."""
MAX_PIECES = 10**5

Piece = Callable[[Array, Array], tuple[Array, Array]]
"""For some walkers and their positions: how much further each one's piece runs, and its value."""


class Walked(NamedTuple):
    """Pieces in order of their walkers, and then of their places."""

    walkers: Array
    start: Array
    end: Array
    value: Array


def walked(piece: Piece, stop: Array, length: Array) -> Walked:
    """Take all the walkers together from 0 to their `stop`, which may be infinite.

    `length` is the size of the numbers that each one's data came from.
    """
    walkers, turns = np.arange(len(stop)), []
    start, stride = np.zeros((2, len(stop)))
    for _ in range(MAX_PIECES):
        reach, value = piece(walkers, start + stride)
        end = np.minimum(start + stride + reach, stop[walkers])
        turns.append((walkers, start, end, value))
        # Where rounding still shows the piece that has just ended, look further ahead.
        least = STRIDE * end + 8 * ROUNDING * length[walkers] + 1e-150
        stride = np.maximum(least, np.where(reach > 0, 0, 4 * stride))
        going = end < stop[walkers]
        walkers, start, stride = walkers[going], end[going], stride[going]
        if not len(walkers):
            found = [np.concatenate(part) for part in zip(*turns, strict=True)]
            order = np.argsort(found[0], kind="stable")
            return Walked(*(part[order] for part in found))
    raise ConvergenceError(f"the selection changes more than {MAX_PIECES:,} times along one line")


def collected(walkers: Array, start: Array, end: Array, count: int) -> Pieces:
    """A flat list of pieces, as one row for each of `count` walkers."""
    order = np.argsort(walkers, kind="stable")
    walkers = walkers[order]
    place = np.arange(len(order)) - np.searchsorted(walkers, walkers)
    ends = np.full((2, count, place.max(initial=0) + 1), np.inf)
    ends[:, walkers, place] = start[order], end[order]
    return Pieces(*ends)


def two_sided(ahead: Pieces) -> Pieces:
    """Whole lines from their walkers, of which the second half went backwards."""
    (lower, near), (upper, far) = (np.split(ends, 2) for ends in ahead)
    return union(Pieces(lower, upper), Pieces(-far, -near))


def kept(lines: Lines, walker: Callable[[Array, Array], Piece], width: int) -> Pieces:
    """Where the pieces' value is true. `walker` takes rows of the batch, and a step for each."""
    steps = np.broadcast_to(lines.steps, (*lines.shape, lines.origin.shape[1]))
    found = []
    for part in blocks(np.arange(np.prod(lines.shape)), 2 * width):
        own = np.unravel_index(part, lines.shape)
        rows, length = (
            np.tile(own[0], 2),
            np.tile(np.broadcast_to(lines.length, lines.shape)[own], 2),
        )
        piece = walker(rows, np.vstack([steps[own], -steps[own]]))
        walkers, start, end, keeps = walked(piece, np.full(len(rows), np.inf), length)
        # A step too small to change the data says only that they are on the edge.
        start, end = (rounded(ends, length[walkers])[keeps] for ends in (start, end))
        found.append(two_sided(collected(walkers[keeps], start, end, len(rows))))
    return Pieces.joined(found) if found else Pieces.whole((0,))


def first_fall(slack: Array, rate: Array, curvature: Array | float = 0) -> Array:
    """The least s ≥ 0 past which slack + s·rate + s²·curvature is negative, for each entry."""
    slack = slack.clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        root = np.sqrt(rate**2 - 4 * curvature * slack)
        late = np.where(np.less(curvature, 0), (rate + root) / (-2 * curvature), np.inf)
        return np.where((rate < 0) & (root > 0), 2 * slack / (root - rate), late)
