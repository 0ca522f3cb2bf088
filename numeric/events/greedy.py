"""Rules that add one column at a time, and refit: forward stepwise and matching pursuit."""

from collections.abc import Iterator, Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.candidates.spans import DEPENDENT
from postselect.numeric.events.rules import Sampling
from postselect.numeric.inference import walking
from postselect.numeric.inference.pieces import PARALLEL, ROUNDING, Lines, Pieces, rounded
from postselect.numeric.inference.targets import blocks
from postselect.numeric.routes import Limits
from postselect.symbolic.errors import InputError, LimitError

MAX_SETS = 30
"""Corrected bounds and risks solve for each set of columns apart."""
MAX_WORK = 10**10
"""Targets × steps² × the entries of the design, once it is reduced to its rank."""
WORN = 1e-3
"""A squared length that subtraction has brought below this is computed afresh."""


class Turn(NamedTuple):
    """The column that each row adds, and the scores (vectors, b, M) of those that it beat."""

    column: Array
    scores: Array
    rivals: Array


class Greedy(Sampling):
    """Adds the column with the greatest |residual·column|/length, and the first in a tie.

    With `refits`, the length is that of the part outside the columns already chosen, so the RSS
    falls most.
    """

    outer_edge = False  # Each region is a cone that holds −y with y.

    def __init__(self, candidates: Regression, steps: int, refits: bool) -> None:
        super().__init__(candidates)
        X, columns = candidates.R, self.keys.size
        if X.shape[1] > columns:
            # These have the products of the complex columns, with each other and with the data.
            X = X[:, :columns] - 1j * X[:, columns:]
        corrected, sampled = min(64, 256 // steps), min(256, 8192 // steps)
        totals = max(m for m in range(min(corrected, 12) + 1) if comb(m, steps) <= MAX_SETS)
        self.limits = Limits(columns, "columns", corrected, sampled, sampled, totals, totals)
        lengths = np.linalg.norm(X, axis=0)
        self.unit, self.usable = X / np.where(lengths > 0, lengths, 1), lengths > 0
        self.conjugate, self.steps, self.refits = self.unit.conj(), steps, refits
        self.width = (steps + 4) * len(X) + 12 * X.shape[1]

    def samples(self) -> Sequence[int]:
        return 2**14, 2**18 if self.steps * self.keys.size <= 64 else 2**14

    def select(self, y: Array) -> Array:
        masks = np.zeros((len(y), self.unit.shape[1]), dtype=bool)
        for rows in blocks(np.arange(len(y)), self.width):
            for turn in self._turns(y[None, rows], None):
                masks[rows, turn.column] = True
        return masks

    def along(self, keys: Array, lines: Lines) -> Pieces:
        """A piece keeps the order of entry, as far as the first column that is not in the mask."""
        if self.steps == self.usable.sum():
            return Pieces.whole(lines.shape)
        if (work := lines.shape[1] * self.steps**2 * self.unit.size) > MAX_WORK:
            raise LimitError(
                f"targets × steps² × M × min(N, M) is {work:.1e}, past the limit of {MAX_WORK:.0e} "
                "for intervals; take fewer steps, or ask for a few contrasts at a time"
            )

        def walker(rows: Array, steps: Array) -> walking.Piece:
            def piece(walkers: Array, at: Array) -> tuple[Array, Array]:
                own, each = rows[walkers], np.arange(len(at))
                reach, keeps = np.full(len(at), np.inf), np.ones(len(at), dtype=bool)
                for turn in self._turns(np.stack([lines.origin[own], steps[walkers]]), at):
                    reach = np.where(keeps, np.minimum(reach, _lead(turn, each)), reach)
                    keeps &= keys[own, turn.column]
                    if not keeps.any():
                        break
                return reach, keeps

            return piece

        return walking.kept(lines, walker, self.width)

    def _turns(self, vectors: Array, at: Array | None) -> Iterator[Turn]:
        """On vectors[0] or, given positions, on vectors[0] + at·vectors[1]."""
        _, count, size = vectors.shape
        each, residual = np.arange(count), vectors.astype(self.unit.dtype)
        tie = 2 * ROUNDING * np.linalg.norm(vectors[0], axis=1, keepdims=True)
        Q = np.zeros((count, self.steps, size), dtype=residual.dtype)
        free, left = np.tile(self.usable, (count, 1)), np.ones((count, len(self.usable)))
        for k in range(self.steps):
            if not free.any(axis=1).all():
                raise InputError(f"X has only {k} independent columns; lower steps to {k} or less")
            scores = (residual.reshape(-1, size) @ self.conjugate).reshape(len(vectors), count, -1)
            if at is not None:
                scores[1] = rounded(scores[1], 1, PARALLEL / 100)
                scores[0] += at[:, None] * scores[1]
            if self.refits:
                scores /= np.sqrt(np.where(free, left, 1))
            merit = np.where(free, np.abs(scores[0]), -np.inf)
            best = merit.max(axis=1, keepdims=True)
            column = (merit >= best - tie).argmax(axis=1)
            q = _outside(Q[:, :k], self.unit.T[column])
            Q[:, k] = q = q / np.linalg.norm(q, axis=1, keepdims=True)
            residual -= q * np.vecdot(q, residual)[..., None]
            left -= np.abs(q @ self.conjugate) ** 2
            left[each, column] = 0
            rows, worn = np.nonzero(
                free & (left < WORN) & (np.arange(len(left.T)) != column[:, None])
            )
            for part in blocks(np.arange(len(rows)), Q[0].size):
                rest = _outside(Q[rows[part], : k + 1], self.unit.T[worn[part]])
                left[rows[part], worn[part]] = np.vecdot(rest, rest).real
            # Columns that would add the same direction keep their ratio whatever the data.
            alike = free & (left <= DEPENDENT**2)
            free = free & ~alike
            yield Turn((alike & (merit >= best * (1 - 1e-7) - tie)).argmax(axis=1), scores, free)


def _outside(Q: Array, vectors: Array) -> Array:
    """The part of each vector outside the rows of its Q. The second pass restores its digits."""
    for _ in range(2):
        vectors = vectors - (np.vecdot(Q, vectors[:, None])[:, None] @ Q)[:, 0]
    return vectors


def _lead(turn: Turn, each: Array) -> Array:
    """How much further the chosen column stays ahead: |a|² − |b|² is Re (a − b)*(a + b)."""
    own = turn.scores[:, each, turn.column, None]
    (less, slower), (more, faster) = own - turn.scores, own + turn.scores
    size = np.abs(own[1])
    slower, faster = rounded(slower, size, PARALLEL), rounded(faster, size, PARALLEL)
    falls = walking.first_fall(
        (less.conj() * more).real,
        (less.conj() * faster + slower.conj() * more).real,
        rounded((slower.conj() * faster).real, np.abs(slower * faster), PARALLEL),
    )
    return falls.min(axis=1, where=turn.rivals, initial=np.inf)
