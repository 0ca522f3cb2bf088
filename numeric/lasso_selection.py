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
        signs[:] = self._guess(z[0], homotopy=False)
        for row in self._mend(z, signs, np.arange(len(z))):
            signs[row] = self._guess(z[row], homotopy=True)
            if len(self._mend(z, signs, np.array([row]))):
                raise ConvergenceError(
                    "no support of the lasso met the optimality conditions; the columns of X may "
                    "be nearly dependent, or the penalty too small for double precision"
                )
        return signs

    def _guess(self, z: Array, homotopy: bool) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lars_path, lasso_path

        # The library's tolerances are absolute, so it is given a penalty of one per row.
        scale = self.lengths.max() or 1.0
        X, y = np.asfortranarray(self.X / scale), z * (len(z) * scale / self.penalty)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", ConvergenceWarning)
            if homotopy:
                steps = 8 * X.shape[1] + 500
                b = lars_path(X, y, alpha_min=1, method="lasso", max_iter=steps)[2][:, -1]
            else:
                b = lasso_path(X, y, alphas=[1.0], precompute=False, check_input=False)[1][:, 0]
        b = np.nan_to_num(b)
        b[np.argsort(-np.abs(b) * self.lengths)[len(z) :]] = 0
        return np.sign(b)

    def _mend(self, z: Array, signs: Array, pending: Array) -> Array:
        """Change signs that break the conditions. Returns the rows that are still unconfirmed."""
        for turn in range(20 + 4 * len(self.X)):
            if not len(pending):
                break
            bold = turn < 4 and self.X.shape[1] <= len(self.X)
            before = signs[pending]
            for faces in self.faces(before):
                rows = pending[faces.rows]
                signs[rows] = self._mended(z[rows], signs[rows], faces, bold)
            stuck = np.count_nonzero(signs[pending], axis=1) > len(self.X)
            changed = (signs[pending] != before).any(axis=1)
            for row in pending[stuck]:
                self._exchange(z[row], signs[row], before[np.searchsorted(pending, row)])
            pending = pending[changed]
        return pending

    def _mended(self, z: Array, signs: Array, faces: Faces, bold: bool) -> Array:
        """Drop what has the wrong sign, and add what is too correlated: all, or just the worst."""
        fit = times(faces.Q.mT, z) - faces.pull(self.penalty)
        b, place = times(faces.inverse, fit), (np.arange(len(z))[:, None], faces.columns)
        correlation = (z - times(faces.Q, fit)) @ self.X
        size = np.abs(z).sum(axis=1) + np.sum(np.abs(b) * self.lengths[faces.columns], axis=1)
        rounding = ROUNDING * np.outer(size, self.lengths)
        # How far the correlation of each column is past the penalty, or would be without it.
        excess = np.abs(correlation) - self.penalty
        excess[place] = faces.signs * b / np.sum(faces.inverse**2, axis=2)
        singular = faces.dependent.any(axis=1)
        excess[singular], active = np.where(signs[singular], np.inf, -np.inf), signs != 0
        excess[place] = np.where(faces.dependent, -np.inf, excess[place])
        drop, add = active & (excess <= rounding), ~active & (excess > 2 * rounding)
        tied = ~active & (excess > -2 * rounding - DEPENDENT * self.penalty)
        settled = ~(drop | add).any(axis=1)
        for row in np.flatnonzero(settled & tied.any(axis=1) & active.any(axis=1)):
            self._require_unique(np.flatnonzero(active[row] | tied[row]))
        if not bold:
            worst = np.argmax(np.where(add, excess / (self.lengths + 1e-300), -1), axis=1)
            add &= (np.arange(add.shape[1]) == worst[:, None]) & ~drop.any(axis=1, keepdims=True)
        return np.where(add, np.sign(correlation), np.where(drop, 0, signs))

    def _exchange(self, z: Array, signs: Array, before: Array) -> None:
        """A full support takes a column only in place of the first that it would bring to zero."""
        (faces,), (new,) = self.faces(before[None]), np.flatnonzero(signs != before)
        b = faces.refit(z[None]) - times(faces.inverse, faces.pull(self.penalty))
        rate = faces.refit(signs[new] * self.X[None, :, new]) / b
        signs[faces.columns[0, np.argmax(rate)]] = 0

    def _require_unique(self, columns: Array) -> None:
        if np.linalg.matrix_rank(self.unit[:, columns], DEPENDENT) < len(columns):
            raise InputError(
                f"the lasso has no unique solution here, as columns {columns.tolist()} of X tie "
                "and are linearly dependent; remove duplicate or redundant columns"
            )
