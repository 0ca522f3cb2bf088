"""Candidates whose means are free on a support and zero off it, under independent noise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.free_means import FreeMeans
from postselect.numeric.inference.targets import Chosen, blocks
from postselect.numeric.quantities import check_dense
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.selector import Assumed, Candidates, Statement

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel


@dataclass(frozen=True, eq=False)
class Kept(Assumed):
    """Equally many `entries` for each row. The engine's parameters are their means, over `sd`."""

    family: SparseMeans
    entries: Array

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return int(self.entries.shape[1])

    @cached_property
    def sd(self) -> Array:
        return self.family.noise.sd[self.entries]

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        return np.take_along_axis(y, self.entries, axis=1) / self.sd, np.ones(len(y), dtype=bool)

    def phi(self, theta: Array) -> Array:
        means = np.zeros((max(len(theta), len(self.sd)), self.family.size), dtype=theta.dtype)
        np.put_along_axis(means, self.entries, self.parameters(theta), axis=1)
        return means

    def jacobian(self, theta: Array) -> Array:
        return (np.arange(self.family.size)[:, None] == self.entries[:, None]) * self.sd[:, None]

    def parameters(self, theta: Array) -> Array:
        return theta * self.sd

    def scales(self) -> tuple[Array, Array]:
        unit = np.eye(self.dimension)
        return unit * self.sd[:, None], unit / self.sd[:, None]

    @cached_property
    def model(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel

        candidate, _, values = self.family.spanned(self.jacobian(self.sd)[0])
        return NumericModel(candidate.model, {**values, **candidate.values})


class SparseMeans(FreeMeans):
    """The truth and the targets are those of free means."""

    width = Candidates.width

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Kept]]:
        sizes = keys.sum(axis=1)
        for k in np.unique(sizes).tolist():
            for rows in blocks(np.flatnonzero(sizes == k), self.size + k * k):
                yield rows, Kept(self, np.nonzero(keys[rows])[1].reshape(len(rows), k))

    def unselected(self) -> None:  # type: ignore[override]
        return None

    def true_label(self, phi: Array) -> Label:  # type: ignore[override]
        return phi != 0

    def chosen(self, key: Array) -> Chosen:
        return replace(super().chosen(key), parameters=None)

    def statement(self, label: Label) -> Statement:
        check_dense(self.size)
        return self.spanned(np.eye(self.size, dtype=int)[:, np.flatnonzero(label)])

    def spanned(self, columns: Array) -> Statement:
        from postselect.symbolic.selection import subspace

        linear = subspace.models(self.noise.shape is not None)[0][0]
        candidate = replace(linear, values={subspace.H: columns})
        return super().statement(0)._replace(candidate=candidate)
