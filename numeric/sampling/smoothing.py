"""A polynomial in place of a cloud's log π, so that many rows cost no more than a few nodes."""

from functools import cache, reduce
from itertools import product

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import NUDGE, Quantity
from postselect.numeric.sampling.tilting import Tilting

DEGREES = {1: 12, 2: 10, 3: 7, 4: 6}
"""By the number of parameters. With more, few rows share a cloud."""


class Basis:
    """Monomials on the unit ball, and their least-squares fit to values and slopes at `nodes`."""

    def __init__(self, size: int) -> None:
        self.degree = DEGREES[size]
        powers = np.array(list(product(range(self.degree + 1), repeat=size)))
        self.powers = powers = powers[powers.sum(axis=1) <= self.degree]
        # Applied to a polynomial's coefficients, these give those of each partial derivative.
        self.slopes = np.array(
            [np.all(powers[:, None] + unit == powers, 2) * (powers @ unit) for unit in np.eye(size)]
        )
        count = 3 * len(powers) // (size + 1)
        # Chebyshev's points, each turned in a direction of its own.
        radii = np.cos(np.pi * np.arange(count) / (count - 1))[:, None]
        directions = np.random.default_rng(0).normal(size=(count, size))
        directions *= np.sign(radii * directions[:, :1])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        self.nodes = directions * np.abs(radii) ** (1 / size)
        self.design = self(self.nodes) @ np.concatenate([np.eye(len(powers))[None], self.slopes])
        self.fit = np.linalg.pinv(np.concatenate(self.design))

    def __call__(self, points: Array) -> Array:
        tables = np.polynomial.polynomial.polyvander(points.T, self.degree)
        return reduce(np.multiply, (t[:, p] for t, p in zip(tables, self.powers.T, strict=True)))


basis = cache(Basis)


def pays(rows: int, size: int) -> bool:
    return size in DEGREES and rows > 2 * len(basis(size).nodes)


class Smoothed(Tilting):
    """Holds in the ball that θ = anchor + u @ axes maps from the unit ball."""

    def __init__(self, tilting: Tilting, metric: Array, axes: Array, coefficients: Array) -> None:
        super().__init__(tilting.inside, tilting.outside)
        self.metric, self.basis, self.inverse = metric, basis(len(axes)), np.linalg.inv(axes)
        slopes = np.tensordot(self.inverse, self.basis.slopes, 1)
        self.values, self.slopes = coefficients, (slopes @ coefficients).T
        self.bends = (slopes[:, None] @ slopes @ coefficients.mean(axis=1)).T

    def holds_at(self, theta: Array) -> Array:
        return np.ones(len(theta), dtype=bool)

    def jet(self, theta: Array, nudged: bool = False) -> Jet:
        terms = self.basis((theta - self.anchor) @ self.inverse)
        bend = np.tensordot(terms, self.bends, 1)
        if not nudged:
            return terms @ self.values.mean(axis=1), terms @ self.slopes.mean(axis=0), bend
        bend = np.broadcast_to(bend, (len(self.slopes), *bend.shape))
        return self.values.T @ terms.T, terms @ self.slopes, bend


def smoothed(tilting: Tilting, radius: float, samples: int) -> Tilting:
    """Out to a distance of `radius`, if the misfit is well below the sampling error.

    Where it is not, distances are stretched so that the ball shrinks; failing that, `tilting`.
    """
    fitted = basis(len(tilting.anchor))
    spread, turn = np.linalg.eigh(tilting.metric)
    if not spread[0] > 1e-12 * spread[-1]:
        return tilting
    for stretch in (1, 1.6, 2.5):
        axes = turn.T * (radius / stretch / np.sqrt(spread))[:, None]
        nodes = tilting.anchor + fitted.nodes @ axes
        if not tilting.holds_at(nodes).all():
            continue
        value, slope, _ = tilting.jet(nodes, nudged=True)
        found = np.concatenate([value.T[None], (slope @ axes.T).T])
        coefficients = fitted.fit @ np.concatenate(found)
        misfit = np.linalg.norm((fitted.design @ coefficients - found)[1:].mean(axis=2), axis=0)
        error = np.linalg.norm(Quantity(found, found[1:].T / NUDGE).error, axis=1)
        if np.all(misfit <= error / 2 + 1 / samples):
            return Smoothed(tilting, tilting.metric * stretch**2, axes, coefficients)
    return tilting
