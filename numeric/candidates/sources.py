"""0 to M − 1 uncorrelated sources before a line array, where any covariance may be true."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.directions import likeliest
from postselect.numeric.models.wishart import FreeCovariance, L, LineArray, M, coordinates, matrices
from postselect.numeric.quantities import Lift
from postselect.numeric.routes import ROUNDING
from postselect.numeric.selection.keys import Indices, Label, by_key
from postselect.numeric.selection.selector import Assumed, Candidates, Placement, Statement
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.operators import vec
from postselect.symbolic.selection.interpretations import Candidate


@dataclass(frozen=True, eq=False)
class SomeSources(Assumed):
    count: int
    sizes: dict[sp.Basic, object]
    is_linear = False

    @cached_property
    def model(self) -> LineArray:
        return LineArray(LineArray.statement(self.count), self.sizes)

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return 2 * self.count + 1

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        return likeliest(self.model, y)

    def phi(self, theta: Array) -> Array:
        return coordinates(self.model.matrix(theta))

    def jacobian(self, theta: Array) -> Array:
        return coordinates(self.model.slopes(theta)).mT

    def parameters(self, theta: Array) -> Array:
        return self.model.nearest(theta)


def source_count(phi: Array) -> int | None:
    """How many uncorrelated sources make this covariance; None if no number does.

    By Carathéodory's theorem some do if it is Toeplitz, and its least eigenvalue is the noise's.
    """
    R = matrices(phi)
    values = np.linalg.eigvalsh(R)
    rounding = 1e-13 * values[-1] + 1e-9 * values[0]
    if np.abs(R[1:, 1:] - R[:-1, :-1]).max() > rounding:
        return None
    return int(np.sum(values - values[0] > rounding))


class Sources(Candidates):
    """Data and φ are the coordinates of covariance matrices."""

    is_linear = has_affine_maps = has_free_mean = False

    def __init__(self, sensors: int, snapshots: int) -> None:
        self.sensors, self.snapshots, self.keys = sensors, snapshots, Indices(sensors)
        self.size = self.dimension = sensors**2
        self.sizes: dict[sp.Basic, object] = {M: sensors, L: snapshots}
        self.each = [SomeSources(count, self.sizes) for count in range(sensors)]

    @cached_property
    def truth(self) -> FreeCovariance:
        return FreeCovariance(FreeCovariance.statement(), self.sizes)

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Assumed]]:
        return ((rows, self.each[key]) for key, rows in by_key(keys))

    def width(self, label: Label) -> int:
        return self.each[label].dimension

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.truth.draw(phi, count, rng)

    def place(self, phi: Array) -> Placement:
        placement = Placement(phi)
        placement.lift = Lift(matrices, _by_entry)
        return placement

    def rounding(self, x: Array | None, keys: Array) -> float:
        if x is None:
            return 0.0
        return ROUNDING * float(np.linalg.cond(matrices(x)).max(initial=1))

    def true_label(self, phi: Array) -> Label:
        if (count := source_count(phi)) is None:
            raise InputError(
                "phi is not Toeplitz, so no uncorrelated sources make it and there is no oracle; "
                "fix a number of sources with .fixed(k)"
            )
        return count

    def statement(self, label: Label) -> Statement:
        model = self.each[label].model.model
        return Statement(Candidate(model, vec(model.cov.T)), self.truth.model, self.sizes)

    def chosen(self, key: Array) -> NoReturn:
        raise DerivationError(
            "infer covers linear functions of a Gaussian mean, and sources have none; "
            "bound(phi, ...).models[k] gives the spread of their directions and powers"
        )

    def targets(self, x: Array, keys: Array, contrasts: Array | None) -> NoReturn:
        self.chosen(keys[0])


def _by_entry(core: Array) -> Array:
    """From second moments of the coordinates to E[e eᴴ], where e holds the entries row by row."""
    basis = matrices(np.eye(len(core))).reshape(core.shape)
    return basis.T @ core @ basis.conj()
