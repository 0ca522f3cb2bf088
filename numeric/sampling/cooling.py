"""Points in a rare region of many lobes, which no single proposal follows.

A population starts under noise so wide that the region is common, and is cooled to the true noise.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import SCRAMBLINGS, Quantity

SPREAD = 0.5
"""The standard deviation of the log weights that one step may bring."""
COMMON = 0.05
FEW = 12


class Population:
    """Standard normal z, given that `inside(shift + width·z)`. The width ends at 1.

    Each point keeps the family of its first ancestor, and the families stand for scramblings.
    """

    def __init__(
        self, inside: Callable[[Array], Array], shift: Array, count: int, rng: np.random.Generator
    ) -> None:
        self.inside, self.shift, self.rng = inside, shift, rng
        self.width, self.log_mass = 1.0, 0.0
        self.z = rng.standard_normal((count, len(shift)))
        self.family = np.arange(count) * SCRAMBLINGS // count

    def cool(self, widest: float) -> bool:
        """Whether noise up to `widest` times the true one reached the region."""
        while (inside := self._holds(self.z)).mean() < COMMON:
            self.width *= 1.25
            if self.width > widest:
                return False
        self._reweigh(np.where(inside, 0, -np.inf))
        while self.width > 1:
            self.move(4)
            energy = _energy(self.z)
            ratio = min(np.sqrt(1 + SPREAD / energy.std()), self.width)
            self.z, self.width = self.z * ratio, self.width / ratio
            self._reweigh((1 - ratio**2) * energy + len(self.shift) * np.log(ratio))
        return True

    @property
    def log_probability(self) -> Quantity:
        shares = np.bincount(self.family, minlength=SCRAMBLINGS) * SCRAMBLINGS / len(self.z)
        return Quantity(np.array(self.log_mass), self.log_mass + shares - 1)

    def descend(self) -> None:
        """Move `shift` so that the region is less likely. The gradient of log π there is E z."""
        self.move(2)
        metric = np.cov(self.z, rowvar=False) + np.eye(len(self.shift))
        step = -np.linalg.solve(metric, self.z.mean(axis=0))
        step /= max(1, np.sqrt(step @ metric @ step) / SPREAD)
        gain = self.z @ step - step @ step / 2
        self.z, self.shift = self.z - step, self.shift + step
        self._reweigh(gain)

    def move(self, times: int) -> None:
        """Metropolis in direction and energy, since the points lie in a thin shell.

        Some coordinates are also drawn afresh, which frees those that a lobe does not confine.
        """
        count, size = self.z.shape
        for _ in range(times):
            if size > FEW:
                fresh = self.rng.random((count, size)) < self.rng.random((count, 1))
                z = np.where(fresh, self.rng.standard_normal((count, size)), self.z)
                np.copyto(self.z, z, where=self._holds(z)[:, None])
            energy = _energy(self.z)
            turn = 30 ** -self.rng.random((count, 1)) / np.sqrt(energy.mean())
            z = self.z / np.sqrt(energy)[:, None] + turn * self.rng.standard_normal((count, size))
            proposed = np.abs(energy + self.rng.standard_normal(count))
            z *= np.sqrt(proposed / _energy(z))[:, None]
            gain = energy - proposed + (size / 2 - 1) * np.log(proposed / energy)
            taken = (gain > -self.rng.exponential(size=count)) & self._holds(z)
            self.z[taken] = z[taken]

    def _holds(self, z: Array) -> Array:
        return self.inside(self.shift + self.width * z)

    def _reweigh(self, log_weights: Array) -> None:
        total, count = logsumexp(log_weights), len(self.z)
        self.log_mass += total - np.log(count)
        cuts = np.cumsum(np.exp(log_weights - total))
        rows = np.searchsorted(cuts, (np.arange(count) + self.rng.random()) / count * cuts[-1])
        self.z, self.family = self.z[rows], self.family[rows]


def _energy(z: Array) -> Array:
    return np.einsum("ij,ij->i", z, z) / 2
