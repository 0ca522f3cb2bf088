"""A regression whose rows are split into folds, as cross-validation sees it."""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, whole_number
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.noise import Noise
from postselect.numeric.selection.keys import Keys, Label
from postselect.symbolic.errors import InputError


def fold_numbers(folds: int | ArrayLike, size: int) -> Array:
    """Each row's fold, from a label for each or from a count of runs; the first are the longer."""
    if not np.ndim(folds):
        if (count := whole_number(folds, "folds", least=2)) > size:
            raise InputError(f"folds must be at most the {size} rows of X, not {count}")
        return np.arange(count).repeat(size // count + (np.arange(count) < size % count))
    labels = np.ravel(folds).tolist()
    if len(labels) != size or any(label is None or label != label for label in labels):
        raise InputError(f"folds must be a count, or {size} labels: one for each row, none missing")
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    if len(numbers) < 2:
        raise InputError("folds must hold at least two different labels")
    return np.array([numbers[label] for label in labels])


class Split(NamedTuple):
    """Each fold's training and test rows, and last all the rows with no test.

    A fold fits y @ `train` with the design `X`, and predicts y @ `test` with `test_X`. Both are in
    orthonormal coordinates, padded with zeros to one size.
    """

    X: Array
    train: Array
    test_X: Array
    test: Array
    shares: Array
    """Of the rows that each one trains on."""


class Folded(Regression):
    """The engine also sees each fold's own products with the columns, in further coordinates."""

    def __init__(
        self, design: Design, noise: Noise, keys: Keys, folds: Array, intercept: bool
    ) -> None:
        super().__init__(design, noise, keys, intercept=intercept)
        self.folds, self.plain = folds, copy(self)
        self.full_basis, rank, parts = self.plain.full_basis, len(self.R), [self.basis]
        X = self._centred(design.matrix.T).T
        for fold in range(folds.max() + 1):
            rows = folds == fold
            # The last fold's products follow from the others'.
            columns = X[rows] if fold < folds.max() else X[rows, :0]
            own = np.c_[columns, np.ones((len(columns), int(intercept)))]
            parts.append(np.zeros((self.size, min(own.shape))))
            parts[-1][rows] = np.linalg.qr(own)[0]
        further = np.linalg.qr(np.hstack(parts))[0][:, rank:]
        self.basis, self.R = (
            np.c_[self.basis, further],
            np.pad(self.R, [(0, len(further.T)), (0, 0)]),
        )

    def true_label(self, phi: Array) -> Label:
        return Regression.true_label(self.plain, phi)

    def split(self) -> Split:
        X, count = self._centred(self.design.matrix.T).T, self.folds.max() + 2
        sizes = np.bincount(self.folds, minlength=count)
        heights = np.minimum([self.size, sizes.max()], X.shape[1])
        designs = [np.zeros((count, height, X.shape[1])) for height in heights]
        maps = [np.zeros((count, len(self.R), height)) for height in heights]
        for fold in range(count):
            train = self.folds != fold
            # With an intercept, the training rows' means are what a fold takes away.
            own, basis = (each - self.intercept * each[train].mean(0) for each in (X, self.basis))
            for side, rows in enumerate((train, ~train)):
                Q, R = np.linalg.qr(own[rows])
                designs[side][fold, : len(R)], maps[side][fold, :, : len(R)] = R, basis[rows].T @ Q
        return Split(designs[0], maps[0], designs[1], maps[1], 1 - sizes / self.size)
