"""The lasso's support and signs. A guess counts only once the optimality conditions confirm it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import ConvergenceError, InputError

BLOCK = 2**20
"""Numbers held at once for a batch of supports."""
ROUNDING = 8 * np.finfo(float).eps
TINY = 1e-300
DEPENDENT = 1e-10
"""A unit column this near to the span of others is taken to lie in it."""


def distinct(signs: Array) -> tuple[Array, Array]:
    """The distinct rows, and which of them each row is."""
    if len(signs) == 1:
        return signs, np.zeros(1, dtype=int)
    size = signs.shape[1]
    keys = signs @ 3 ** np.arange(size) if size < 39 else signs.copy().view(f"V{size}")[:, 0]
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return signs[first], which


def times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", matrices, vectors)


@dataclass(frozen=True, eq=False)
class Faces:
    """Rows of a batch whose supports are equally large, and each one's active columns as Q R."""

    rows: Array
    columns: Array
    signs: Array
    Q: Array
    R: Array
    inverse: Array
    """Of R."""
    dependent: Array
    """Which columns lie in the span of earlier ones."""

    def refit(self, z: Array) -> Array:
        return times(self.inverse, times(self.Q.mT, z))

    def pull(self, penalty: float) -> Array:
        """What the penalty takes from the fit, along the columns of Q."""
        return penalty * times(self.inverse.mT, self.signs)


class Selection:
    """Works on z = y·basis, which has min(N, M) entries and is all that the lasso sees of y."""

    def __init__(self, X: Array, penalty: float) -> None:
        self.basis, self.X = np.linalg.qr(X)
        self.penalty, self.lengths = penalty, np.linalg.norm(X, axis=0)
        self.unit = self.X / np.where(self.lengths > 0, self.lengths, 1)

    def faces(self, signs: Array, weight: int = 0) -> Iterator[Faces]:
        """Every row, in batches. The caller holds `weight` numbers for each active column."""
        sizes = np.count_nonzero(signs, axis=1)
        for k in np.unique(sizes).tolist():
            among = np.flatnonzero(sizes == k)
            step = max(1, BLOCK // ((k + 1) * (len(self.X) + weight)))
            for start in range(0, len(among), step):
                rows = among[start : start + step]
                patterns, which = distinct(signs[rows])
                columns = np.nonzero(patterns)[1].reshape(len(patterns), k)
                Q, R = np.linalg.qr(self.X.T[columns].mT)
                dependent = np.abs(R.diagonal(0, 1, 2)) <= DEPENDENT * self.lengths[columns]
                inverse = np.linalg.inv(np.where(dependent.any(1)[:, None, None], np.eye(k), R))
                active = patterns[patterns != 0].reshape(columns.shape)
                parts = columns, active, Q, R, inverse, dependent
                yield Faces(rows, *(part[which] for part in parts))

    def signs(self, z: Array) -> Array:
        """scikit-learn solves one row. Its answer, mended where need be, serves the others."""
        signs = np.zeros((len(z), self.X.shape[1]), dtype=np.int8)
        if not len(z):
            return signs
        signs[:], pending, b = self._guess(z[0]), np.arange(len(z)), np.zeros(signs.shape)
        for turn in range(200 + 50 * len(self.X)):
            before, bold = signs[pending], turn < 3 and self.X.shape[1] <= len(self.X)
            for faces in self.faces(before):
                rows = pending[faces.rows]
                signs[rows], b[rows] = self._mended(z[rows], signs[rows], b[rows], faces, bold)
            pending = pending[(signs[pending] != before).any(axis=1)]
            if not len(pending):
                return signs
        raise ConvergenceError(
            "no support of the lasso met the optimality conditions; the columns of X may be "
            "nearly dependent, or the penalty too small for double precision"
        )

    def _guess(self, z: Array) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lasso_path

        scale = self.lengths.max() or 1.0
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", ConvergenceWarning)
            X, y = np.asfortranarray(self.X / scale), z * (len(z) * scale / self.penalty)
            path = lasso_path(X, y, alphas=[1.0], precompute=False, check_input=False)
        b = np.nan_to_num(path[1][:, 0])
        b[np.argsort(-np.abs(b) * self.lengths)[len(z) :]] = 0
        return np.sign(b)

    def _faults(self, z: Array, signs: Array, faces: Faces) -> tuple[Array, Array, Array]:
        """The coefficients that these signs give; which must go; and by how much others must come.

        The last is signed, and is zero wherever the optimality condition holds.
        """
        fit = times(faces.Q.mT, z) - faces.pull(self.penalty)
        b, place = np.zeros(signs.shape), (np.arange(len(z))[:, None], faces.columns)
        b[place], correlation = times(faces.inverse, fit), (z - times(faces.Q, fit)) @ self.X
        rounding = ROUNDING * np.outer(np.abs(z).sum(axis=1), self.lengths)
        # How far the correlation of each column is past the penalty, or would be without it.
        excess, active = np.abs(correlation) - self.penalty, signs != 0
        excess[place] = faces.signs * b[place] / np.sum(faces.inverse**2, axis=2)
        singular = faces.dependent.any(axis=1)
        excess[singular], b[singular] = np.where(active[singular], np.inf, -np.inf), 0
        excess[place] = np.where(faces.dependent, -np.inf, excess[place])
        drop, add = active & (excess <= rounding), ~active & (excess > 2 * rounding)
        tied = ~active & (excess > -2 * rounding - DEPENDENT * self.penalty)
        settled = ~(drop | add).any(axis=1)
        for row in np.flatnonzero(settled & tied.any(axis=1) & active.any(axis=1)):
            self._require_unique(np.flatnonzero(active[row] | tied[row]))
        return b, drop, np.where(add, np.copysign(excess, correlation), 0)

    def _mended(
        self, z: Array, signs: Array, b: Array, faces: Faces, bold: bool
    ) -> tuple[Array, Array]:
        """A bold turn mends every fault. Others mend one and lower the cost, so cannot cycle."""
        target, drop, push = self._faults(z, signs, faces)
        if bold:
            return np.where(drop, 0, signs + np.sign(push)), b
        # Move towards the target until a coefficient reaches zero.
        reach = np.where(drop, (np.abs(b) + TINY) / (np.abs(b) + np.abs(target) + TINY), 2)
        b += reach.min(axis=1, keepdims=True).clip(max=1) * (target - b)
        rows = np.flatnonzero(drop.any(axis=1))
        signs[rows, reach[rows].argmin(axis=1)] = 0
        rows = np.flatnonzero(push.any(axis=1) & ~drop.any(axis=1))
        new = np.argmax(np.abs(push[rows]) / (self.lengths + TINY), axis=1)
        signs[rows, new] = np.sign(push[rows, new])
        # A column in the span of the active ones takes the place of the first that it cancels.
        column, Q = self.X.T[new] * signs[rows, new, None], faces.Q[rows]
        along = times(Q.mT, column)
        spanned = np.linalg.norm(column - times(Q, along), axis=1) <= DEPENDENT * self.lengths[new]
        if spanned.any():
            rows, new = rows[spanned], new[spanned]
            place = rows[:, None], faces.columns[rows]
            rate = times(faces.inverse[rows], along[spanned])
            speed = rate / b[place]
            b[place] -= rate / speed.max(axis=1, keepdims=True)
            b[rows, new] = signs[rows, new] / speed.max(axis=1)
            signs[rows, faces.columns[rows, speed.argmax(axis=1)]] = 0
        return signs, b * (signs != 0)

    def _require_unique(self, columns: Array) -> None:
        if np.linalg.matrix_rank(self.unit[:, columns], DEPENDENT) < len(columns):
            raise InputError(
                f"the lasso has no unique solution here, as columns {columns.tolist()} of X tie "
                "and are linearly dependent; remove duplicate or redundant columns"
            )
