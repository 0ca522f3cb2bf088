"""Least squares on subsets of a design's columns, many subsets at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.selection.keys import distinct
from postselect.numeric.selection.selector import Assumed

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel

BLOCK = 2**20
"""Numbers held at once for a batch of subsets."""
DEPENDENT = 1e-10
"""A unit column this near to the span of others is taken to lie in it."""
SHARED = 64
"""A subset that this many rows hold is worth a group of its own."""


def times(matrices: Array, vectors: Array) -> Array:
    """(b or 1, m, n) matrices times (..., n) vectors."""
    if len(matrices) == 1 and vectors.ndim == 2:
        return vectors @ matrices[0].T
    return np.einsum("...ij,...j->...i", matrices, vectors)


@dataclass(frozen=True, eq=False)
class Span(Assumed):
    """Equally many columns for each row, as Q R. The engine's parameters lie along Q.

    Its data have unit noise, and `sigma` is their unit.
    """

    columns: Array
    Q: Array
    R: Array
    inverse: Array
    """Of R."""
    dependent: Array
    """Which columns lie in the span of earlier ones."""
    sigma: float = 1.0

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return int(self.columns.shape[1])

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        return times(self.Q.mT, y), np.ones(len(y), dtype=bool)

    def phi(self, theta: Array) -> Array:
        return times(self.Q, theta)

    def jacobian(self, theta: Array) -> Array:
        return self.Q

    def parameters(self, theta: Array) -> Array:
        return self.sigma * times(self.inverse, theta)

    def scales(self) -> tuple[Array, Array]:
        return self.sigma * self.inverse, self.R / self.sigma

    @cached_property
    def model(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel
        from postselect.symbolic.selection import subspace

        return NumericModel(
            subspace.models()[0][0].model, {subspace.H: self.Q[0], subspace.sigma: 1}
        )


def spans(
    X: Array, masks: Array, sigma: float = 1.0, *, weight: int = 0, share: bool = False
) -> Iterator[tuple[Array, Span]]:
    """Every row, in groups. The caller holds `weight` numbers for each of a row's columns.

    With `share`, the rows of a frequent mask get one entry between them.
    """
    lengths, sizes = np.linalg.norm(X, axis=0), masks.sum(axis=1)
    if share and len(masks) >= SHARED:
        found, which = distinct(masks)
        for k in np.flatnonzero(np.bincount(which) >= SHARED):
            rows = np.flatnonzero(which == k)
            sizes[rows] = -1
            yield rows, _factorised(X, lengths, found[[k]], slice(None), sigma)
    for k in np.unique(sizes[sizes >= 0]).tolist():
        among = np.flatnonzero(sizes == k)
        step = max(1, BLOCK // ((k + 1) * (len(X) + weight)))
        for start in range(0, len(among), step):
            rows = among[start : start + step]
            yield rows, _factorised(X, lengths, *distinct(masks[rows]), sigma)


def _factorised(X: Array, lengths: Array, masks: Array, which: Array | slice, sigma: float) -> Span:
    columns = np.nonzero(masks)[1].reshape(len(masks), -1)
    Q, R = np.linalg.qr(X.T[columns].mT)
    dependent = np.abs(R.diagonal(0, 1, 2)) <= DEPENDENT * lengths[columns]
    singular = (np.abs(R.diagonal(0, 1, 2)) <= 1e-15 * lengths[columns]).any(axis=1)
    inverse = np.linalg.inv(np.where(singular[:, None, None], np.eye(columns.shape[1]), R))
    return Span(columns[which], Q[which], R[which], inverse[which], dependent[which], sigma)
