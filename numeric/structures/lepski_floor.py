"""The least probability, over all means, that Lepski's rule selects the finest estimate.

It is the one positive term of (34), and so what keeps MSNL bounded. With the usual thresholds it is
near 1e-100, and several ways of failing the comparisons share it, which one cloud of points cannot
follow. So a population in the region is cooled from wide noise to the true noise.
"""

import numpy as np
from scipy.special import logsumexp

from postselect.numeric.arrays import Array
from postselect.numeric.selection.clouds import SCRAMBLINGS
from postselect.numeric.selection.minima import LOG_ZERO
from postselect.numeric.structures.lepski import first_passing

SEARCH_POINTS = 2**11
POINTS = 2**14
DESCENTS = (12, 12, 12, 5, 5, 0)
"""Steps downhill between fresh populations, since a way of failing that dies out stays lost."""
SPREAD = 0.5
"""The standard deviation of the log weights that one step may bring."""


def least_log_probability(cov: Array, allowed: Array) -> list[float]:
    """By a local search under ever narrower noise: pooled, then by family of points."""
    rng, root = np.random.default_rng(0), _root(cov)
    mean, widest = 0.3 * allowed[0] * rng.standard_normal(len(cov)), _widest(root, allowed)
    for width in np.geomspace(widest, 1, 2 + int(1.5 * np.log2(widest))):
        tried = []
        for steps in DESCENTS:
            points = _Population(width * root, allowed, mean, SEARCH_POINTS, rng)
            tried.append((points.log_mass, mean))
            for _ in range(steps):
                points.descend()
            mean = points.mean
        least, mean = min(tried, key=lambda trial: trial[0])
        if least < LOG_ZERO:
            return [-np.inf]
    points = _Population(root, allowed, mean, POINTS, rng)
    shares = np.bincount(points.family, minlength=SCRAMBLINGS) * SCRAMBLINGS / POINTS
    with np.errstate(divide="ignore"):
        return list(points.log_mass + np.log(np.r_[1, shares]))


def _root(cov: Array) -> Array:
    """(J, J − 1), from standard normal numbers to the estimates less the finest."""
    differences = np.c_[np.eye(len(cov) - 1), -np.ones(len(cov) - 1)]
    root = np.linalg.cholesky(differences @ cov @ differences.T)
    return np.vstack([root, np.zeros(len(root))])


def _widest(root: Array, allowed: Array) -> float:
    """A factor on the noise at which every comparison of neighbours often fails."""
    return max(1, (allowed[1:] / np.linalg.norm(np.diff(root, axis=0), axis=1)).max() / 1.5)


class _Population:
    """Standard normal z, given that mean + width·root·z selects the finest; width ends at 1."""

    def __init__(
        self, root: Array, allowed: Array, mean: Array, count: int, rng: np.random.Generator
    ) -> None:
        self.root, self.allowed, self.mean, self.rng = root, allowed, mean, rng
        self.width, self.log_mass = _widest(root, allowed), 0.0
        self.z = rng.standard_normal((count, root.shape[1]))
        self.family = np.arange(count) % SCRAMBLINGS
        while (inside := self._inside(self.z)).mean() < 0.05:
            self.width *= 2
        self._reweigh(np.where(inside, 0, -np.inf))
        while self.width > 1:
            self._move(4)
            energy = _energy(self.z)
            ratio = min(np.sqrt(1 + SPREAD / energy.std()), self.width)
            self.z, self.width = self.z * ratio, self.width / ratio
            self._reweigh((1 - ratio**2) * energy + root.shape[1] * np.log(ratio))

    def descend(self) -> None:
        """A damped Newton step on log π, whose gradient is E z and Hessian Cov z − I."""
        self._move(2)
        bend = np.cov(self.z, rowvar=False) + np.eye(self.z.shape[1])
        step = -np.linalg.solve(bend, self.z.mean(axis=0))
        step /= max(1, np.sqrt(step @ bend @ step) / SPREAD)
        gain = self.z @ step - step @ step / 2
        self.z, self.mean = self.z - step, self.mean + self.root @ step
        self._reweigh(gain)

    def _inside(self, z: Array) -> Array:
        estimates = self.mean + z @ (self.width * self.root.T)
        return first_passing(estimates, self.allowed) == len(self.allowed) - 1

    def _reweigh(self, log_weights: Array) -> None:
        total, count = logsumexp(log_weights), len(self.z)
        self.log_mass += total - np.log(count)
        cuts = np.cumsum(np.exp(log_weights - total))
        rows = np.searchsorted(cuts, (np.arange(count) + self.rng.random()) / count * cuts[-1])
        self.z, self.family = self.z[rows], self.family[rows]

    def _move(self, times: int) -> None:
        """Metropolis in direction and energy, since the points lie in a thin shell."""
        count, size = self.z.shape
        for _ in range(times):
            energy = _energy(self.z)
            turn = 30 ** -self.rng.random((count, 1)) / np.sqrt(energy.mean())
            z = self.z / np.sqrt(energy)[:, None] + turn * self.rng.standard_normal((count, size))
            proposed = np.abs(energy + self.rng.standard_normal(count))
            z *= np.sqrt(proposed / _energy(z))[:, None]
            gain = energy - proposed + (size / 2 - 1) * np.log(proposed / energy)
            taken = (gain > -self.rng.exponential(size=count)) & self._inside(z)
            self.z[taken] = z[taken]


def _energy(z: Array) -> Array:
    return np.einsum("ij,ij->i", z, z) / 2
