"""The lasso's support and signs. A guess counts only once the optimality conditions confirm it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.spans import DEPENDENT, Span, spans, times
from postselect.symbolic.errors import ConvergenceError, InputError

ROUNDING = 8 * np.finfo(float).eps
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Faces:
    """Rows of a batch whose supports are equally large, with their active columns and signs."""

    rows: Array
    span: Span
    signs: Array

    def pull(self, penalty: float) -> Array:
        """What the penalty takes from the fit, along the columns of Q."""
        return penalty * times(self.span.inverse.mT, self.signs)

    def shrunk(self, z: Array, penalty: float) -> Array:
        """The lasso's coefficients, if these are its signs."""
        return times(self.span.inverse, times(self.span.Q.mT, z) - self.pull(penalty))


class LassoSolver:
    """Works on z, of min(N, M) entries, and the design X in the same coordinates."""

    def __init__(self, X: Array, penalty: float, positive: bool = False) -> None:
        self.positive = positive
        self.X, self.penalty, self.lengths = X, penalty, np.linalg.norm(X, axis=0)
        self.unit = X / np.where(self.lengths > 0, self.lengths, 1)

    def faces(self, signs: Array, sigma: float = 1.0, weight: int = 0) -> Iterator[Faces]:
        for rows, span in spans(self.X, signs != 0, sigma, weight=weight):
            yield Faces(rows, span, np.take_along_axis(signs[rows], span.columns, axis=1))

    def signs(self, z: Array) -> Array:
        """scikit-learn solves one row. Its answer, mended where need be, serves the others."""
        signs = np.zeros((len(z), self.X.shape[1]), dtype=np.int8)
        if not len(z):
            return signs
        signs[:], pending, b = self._guess(z[0]), np.arange(len(z)), np.zeros(signs.shape)
        for turn in range(200 + 50 * len(self.X)):
            before, at_once = signs[pending], turn < 3 and self.X.shape[1] <= len(self.X)
            for faces in self.faces(before):
                rows = pending[faces.rows]
                signs[rows], b[rows] = self._mended(z[rows], signs[rows], b[rows], faces, at_once)
            pending = pending[(signs[pending] != before).any(axis=1)]
            if not len(pending):
                return signs
        raise ConvergenceError(
            "no support of the lasso met the optimality conditions; the columns of X may be "
            "nearly dependent, or the penalty too small for double precision"
        )

    def coefficients(self, z: Array) -> Array:
        """For one vector."""
        b, (faces,) = np.zeros(self.X.shape[1]), self.faces(self.signs(z[None]))
        b[faces.span.columns] = faces.shrunk(z[None], self.penalty)
        return b

    def _guess(self, z: Array) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lasso_path

        scale = self.lengths.max() or 1.0
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", ConvergenceWarning)
            X, y = np.asfortranarray(self.X / scale), z * (len(z) * scale / self.penalty)
            path = lasso_path(
                X, y, alphas=[1.0], precompute=False, check_input=False, positive=self.positive
            )
        b = np.nan_to_num(path[1][:, 0])
        b[np.argsort(-np.abs(b) * self.lengths)[len(z) :]] = 0
        return np.sign(b)

    def _faults(self, z: Array, signs: Array, faces: Faces) -> tuple[Array, Array, Array]:
        """The coefficients that these signs give; which must go; and by how much others must come.

        The last is signed, and is zero wherever the optimality condition holds.
        """
        fit = times(faces.span.Q.mT, z) - faces.pull(self.penalty)
        b, place = np.zeros(signs.shape), (np.arange(len(z))[:, None], faces.span.columns)
        b[place], correlation = (
            times(faces.span.inverse, fit),
            (z - times(faces.span.Q, fit)) @ self.X,
        )
        rounding = ROUNDING * np.outer(np.abs(z).sum(axis=1), self.lengths)
        # How far the correlation of each column is past the penalty, or would be without it.
        excess = (correlation if self.positive else np.abs(correlation)) - self.penalty
        active = signs != 0
        excess[place] = faces.signs * b[place] / np.sum(faces.span.inverse**2, axis=2)
        singular = faces.span.dependent.any(axis=1)
        excess[singular], b[singular] = np.where(active[singular], np.inf, -np.inf), 0
        excess[place] = np.where(faces.span.dependent, -np.inf, excess[place])
        drop, add = active & (excess <= rounding), ~active & (excess > 2 * rounding)
        tied = ~active & (excess > -2 * rounding - DEPENDENT * self.penalty)
        settled = ~(drop | add).any(axis=1)
        for row in np.flatnonzero(settled & tied.any(axis=1) & active.any(axis=1)):
            self._require_unique(np.flatnonzero(active[row] | tied[row]))
        return b, drop, np.where(add, np.copysign(excess, correlation), 0)

    def _mended(
        self, z: Array, signs: Array, b: Array, faces: Faces, at_once: bool
    ) -> tuple[Array, Array]:
        """Signs and coefficients after one step.

        Changing all the wrong signs `at_once` is quick, but can cycle. One change lowers the cost.
        """
        target, drop, push = self._faults(z, signs, faces)
        if at_once:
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
        column, Q = self.X.T[new] * signs[rows, new, None], faces.span.Q[rows]
        along = times(Q.mT, column)
        spanned = np.linalg.norm(column - times(Q, along), axis=1) <= DEPENDENT * self.lengths[new]
        if spanned.any():
            rows, new = rows[spanned], new[spanned]
            place = rows[:, None], faces.span.columns[rows]
            rate = times(faces.span.inverse[rows], along[spanned])
            speed = rate / b[place]
            b[place] -= rate / speed.max(axis=1, keepdims=True)
            b[rows, new] = signs[rows, new] / speed.max(axis=1)
            signs[rows, faces.span.columns[rows, speed.argmax(axis=1)]] = 0
        return signs, b * (signs != 0)

    def _require_unique(self, columns: Array) -> None:
        if np.linalg.matrix_rank(self.unit[:, columns], DEPENDENT) < len(columns):
            raise InputError(
                f"the lasso has no unique solution here, as columns {columns.tolist()} of X tie "
                "and are linearly dependent; remove duplicate or redundant columns"
            )
