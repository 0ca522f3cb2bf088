"""Candidates that all leave every mean free, so that selection changes only the law of the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Lines
from postselect.numeric.inference.targets import Chosen, Targets, blocks, directions
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.selection.keys import Keys, Label
from postselect.numeric.selection.selector import Assumed, Candidates, Parts, Statement

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel


@dataclass(frozen=True, eq=False)
class Free(Assumed):
    """θ is φ."""

    family: FreeMeans

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.family.size

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        return y, np.ones(len(y), dtype=bool)

    def phi(self, theta: Array) -> Array:
        return theta

    def jacobian(self, theta: Array) -> Array:
        return np.eye(self.dimension)

    @property
    def model(self) -> NumericModel:
        return self.family.truth


class FreeMeans(Candidates):
    """The default targets are the means of the entries that a key chooses, named by `labels`."""

    noise: Noise
    has_unit_noise = False

    def __init__(self, noise: Noise, keys: Keys, labels: Sequence[str] | None = None) -> None:
        self.noise, self.keys, self.labels = noise, keys, labels
        self.size = self.dimension = noise.size

    @cached_property
    def truth(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel

        statement = self.statement(0)
        return NumericModel(statement.truth, statement.values)

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Assumed]]:
        yield np.arange(len(keys)), Free(self)

    def width(self, label: Label) -> int:
        return self.size

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.noise.draw(phi, count, rng)

    def unselected(self) -> tuple[Parts, Lift]:
        """MSL is x itself."""
        noise = self.noise
        parts = {"matrix": Quantity(np.array(1.0)), "bias": Quantity(np.zeros(self.size))}
        return parts, Lift(
            matrix=lambda one: one * noise.sigma**2 * noise.matrix_shape,
            trace=lambda one: one * np.sum(noise.sd**2),
        )

    def true_label(self, phi: Array) -> None:
        return None

    def chosen(self, key: Array) -> Chosen:
        entries = np.flatnonzero(self.keys.mask(key[None]))
        return Chosen("phi", entries, of_data=True, labels=self.labels, parameters=entries)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Lines]]:
        if contrasts is not None:
            sd, steps = directions(contrasts, self.noise.spread)
            for rows in blocks(np.arange(len(x)), steps.size):
                targets, size = Targets(rows, x[rows] @ contrasts.T, sd), abs(x[rows] @ contrasts.T)
                yield targets.along(x[rows], steps[None], size / sd)
            return
        # Each target is a row of its own, so that many of them fit in memory.
        owners, entries = np.nonzero(self.keys.mask(keys))
        for part in blocks(np.arange(len(owners)), self.size):
            rows, own = owners[part], entries[part]
            sd = self.noise.sd[own, None]
            steps = self.noise.spread(1.0 * (np.arange(self.size) == own[:, None])) / sd
            targets = Targets(rows, x[rows, own, None], sd)
            yield targets.along(x[rows], steps[:, None], abs(targets.estimate) / sd)

    def statement(self, label: Label) -> Statement:
        from postselect.symbolic.selection import subspace

        noise, is_coloured = self.noise, self.noise.shape is not None
        (_, free), truth = subspace.models(is_coloured)
        values = {subspace.N: self.size, subspace.sigma: noise.exact_sigma}
        values |= {subspace.C: noise.matrix_shape} if is_coloured else {}
        return Statement(free, truth, values)
