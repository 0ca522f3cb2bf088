"""The spine for Lepski's rule, with what is known about MSNL there."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import sympy as sp
from scipy.special import log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import Quantity
from postselect.numeric.selection import bounds, clouds, infinite, sampled_risk
from postselect.numeric.selection.fits import Fit
from postselect.numeric.selection.minima import Floors
from postselect.numeric.selection.regions import Region
from postselect.numeric.selection.results import BiasedBound, Estimate, Risk
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures import lepski_floor
from postselect.numeric.structures.lepski import first_passing
from postselect.symbolic.matrices.structure import positive_definite
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.selection.rules import Rule, always

FITS = 2**9
"""About how many MSNL estimates a risk takes by default. Each needs clouds of its own."""
FEWEST = 2**6
RETRIES = 5
LOG_PLAIN = np.log(1e-2)
"""Above this, the general search finds the least π more precisely."""


class LepskiSpine(Spine):
    """T ~ N(φ, cov), where candidate j passes if |T_j − T_k| ≤ allowed_k for every k > j."""

    def __init__(self, cov: Array, allowed: Array) -> None:
        self.cov, self.allowed = cov, allowed
        self.gaps = np.sqrt(np.add.outer(np.diagonal(cov), np.diagonal(cov)) - 2 * cov)
        """The standard deviations of T_j − T_k."""
        J = sp.Symbol("J", integer=True, positive=True)
        C = positive_definite("C", J)
        theta, phi = sp.MatrixSymbol("theta", J, 1), sp.MatrixSymbol("varphi", J, 1)
        rule = Rule(partial(first_passing, allowed=allowed), log_minimum=self._log_minimum)
        super().__init__(
            [Candidate(Model.gaussian(theta, C, theta), theta)] * len(cov),
            rule if len(cov) > 1 else always(0),
            Model.gaussian(phi, C, phi),
            {C: cov},
        )
        self.floors = _Floors(self)

    def _log_minimum(self, k: int) -> float | None:
        if k < self.count - 1:
            return -np.inf  # Means far apart make it as unlikely as one likes.
        return self.log_neighbour if self.count == 2 else None

    @property
    def log_neighbour(self) -> float:
        """The least log probability that the finest rejects its neighbour: at equal means."""
        return float(np.log(2) + log_ndtr(-self.allowed[-1] / self.gaps[-2, -1]))

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        """Only the finest's region has no outer edge, and its least π bounds MSNL in the others."""
        return infinite.OUTER_EDGE if interpretation == "selective" and self.count > 1 else ""

    def fit(self, k: int, x: Array, interpretation: str, effort: Effort) -> Fit:
        """Off the edges a maximum exists, so where noise hid it, other clouds get a turn."""
        found = super().fit(k, x, interpretation, effort)
        for attempt in range(1, RETRIES + 1):
            if found.converged.all() or found.replicas is None:
                break
            rows = np.flatnonzero(~found.converged)
            seed = effort.seed + attempt * 2**32
            again = super().fit(k, x[rows], interpretation, replace(effort, seed=seed))
            found.theta[rows], found.converged[rows] = again.theta, again.converged
            found.replicas[:, rows] = again.replicas
        # Rows seldom share a cloud, so a total's spread over the rows already holds their noise.
        return replace(found, replicas=None) if effort.rough else found

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        found = super().estimate(x, interpretation, effort)
        if interpretation != "normalized" or self.count < 4:
            return found
        caveat = "where it differs from PSML, it rests on a local search for the least π as well"
        return replace(found, accuracy=f"{found.accuracy}; {caveat}")

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        if self._is_linear(interpretation):
            return super().risk(phi, interpretation, effort)
        return self._of_msnl(Risk, phi, effort)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        if self._is_linear(interpretation):
            return super().biased_bound(phi, interpretation, effort)
        return self._of_msnl(BiasedBound, phi, effort)

    def _of_msnl(self, kind: type[sampled_risk.T], phi: Array, effort: Effort) -> sampled_risk.T:
        budget = _NearEdges(self, phi, effort.samples or FITS)
        effort = replace(effort, samples=clouds.default_samples(self.size))
        return sampled_risk.total(kind, self, phi, "normalized", effort, budget)

    def margin(self, x: Array, k: int) -> Array:
        """About how many standard deviations each row lies from the edge of its region k."""
        excess = [
            ((np.abs(x[:, [j]] - x[:, j + 1 :]) - self.allowed[j + 1 :]) / self.gaps[j, j + 1 :])
            for j in range(min(k + 1, self.count - 1))
        ]
        return np.min([np.abs(part.max(axis=1)) for part in excess], axis=0)


class _Floors(Floors):
    def __init__(self, spine: LepskiSpine) -> None:
        super().__init__(spine.regions, spine.truth)
        self.cov, self.allowed = spine.cov, spine.allowed

    @cached_property
    def cooled(self) -> Quantity:
        return Quantity.gather(lepski_floor.least_log_probability(self.cov, self.allowed))

    def _least(self, region: Region, x: Array, effort: Effort) -> Quantity:
        if region.rule.declared_minimum(region.k) is None and self.cooled.value < LOG_PLAIN:
            return self.cooled
        return super()._least(region, x, effort)


@dataclass(frozen=True)
class _NearEdges:
    """MSL's MSE is `cov`. What MSNL adds arises near the edges, so half of the fits go there."""

    spine: LepskiSpine
    phi: Array
    fits: int

    def spend(self, samples: int, seed: int) -> tuple[dict[int, clouds.Cloud], Array, str]:
        spine, rng = self.spine, np.random.default_rng([seed, 5])
        truth = bounds.Conditioning(spine, self.phi, Effort(None, samples, seed))
        log_p, found = truth.log_p.value, {}
        for k in np.flatnonzero(log_p > bounds.MAY_OMIT).tolist():
            cloud = truth.sampled.cloud(k)
            # The correction grows like 1/margin, until π_k falls to the least π.
            near = cloud.weights / (spine.margin(cloud.x, k) ** 2 - 0.5 / spine.log_neighbour)
            count = max(FEWEST, self.fits * np.exp(log_p[k]))
            chance = np.minimum(count * (cloud.weights + near / near.sum()) / 2, 1)
            # Evenly through the sorted chances, so that the kept weights keep their total.
            order = np.argsort(chance)
            steps = np.diff(np.floor(np.cumsum(chance[order]) + rng.random()), prepend=0)
            kept = np.sort(order[steps > 0])
            found[k] = cloud[kept]
            found[k].log_weights[:] -= np.log(chance[kept])
        rare = np.exp([log_p[k] for k in range(spine.count) if k not in found]).sum()
        note = f"MSL stands in for MSNL in regions of total probability {rare:.1e}"
        return found, np.vstack([np.zeros(spine.size), spine.cov]), note * bool(rare > 1e-12)

    def controlled(self, k: int, sampled: Array, plain: Array) -> Array:
        return sampled - plain
