"""How to sample the risk of MSNL and PSML over orders, given MSL's exact risk.

Each estimate is costly, so an order gets points in proportion to its probability or its share
of MSL's MSE. They are drawn inside its region, and only in the coordinates that it keeps.
"""

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.selection import bounds
from postselect.numeric.selection.clouds import SCRAMBLINGS, Cloud, check_size, sobol_normals
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures.order_walks import log_behind
from postselect.numeric.tails.cut_normal import draw_outside
from postselect.symbolic.errors import ConvergenceError

FEWEST_POINTS, MOST_NUMBERS = 128, 2**25
MAY_SKIP = 1e-3
"""The largest share of the MSE that may go uncorrected because the samples miss it."""


class OrderBudget:
    """`terms[k]` is order k's share of MSL's bias, stacked on its share of MSL's MSE."""

    def __init__(self, spine: Spine, delta: Array, penalty: float) -> None:
        self.spine, self.delta, self.penalty = spine, delta, penalty
        naive = spine.bound(delta, "naive", Effort())
        self.p = naive.probabilities
        self.terms = {
            k: np.vstack(bounds.sum_63(spine, delta, self.p, {k: naive.models[k].parts}, 0)[::-1])
            for k in np.flatnonzero(self.p).tolist()
        }

    def spend(self, samples: int, seed: int) -> tuple[dict[int, Cloud], Array, str]:
        """The clouds to fit; the sum of MSL's terms for the other orders; and a note on those."""
        check_size(samples, len(self.delta))
        traces = {k: np.trace(term[1:]) for k, term in self.terms.items()}
        whole, rng = sum(traces.values()) or 1, np.random.default_rng([seed, 5])
        clouds: dict[int, Cloud] = {}
        skipped: list[float] = []
        for share, k in sorted((max(traces[k] / whole, self.p[k]), k) for k in traces if k):
            count = max(share * samples, FEWEST_POINTS)
            if (sum(skipped) + share) * samples > 1 and (cloud := self._cloud(k, count, rng)):
                clouds[k] = cloud
            else:
                skipped.append(share)
        if sum(skipped) > MAY_SKIP:
            raise ConvergenceError(
                f"the samples miss orders that carry {sum(skipped):.1%} of MSL's MSE, so this "
                "estimator's cannot be found; raise samples=, or use bound"
            )
        note = (
            f"takes MSL's errors for {len(skipped)} rare order(s), "
            f"which carry at most {sum(skipped):.1e} of its MSE"
        )
        rest = sum((term for k, term in self.terms.items() if k not in clouds), np.zeros(()))
        return clouds, rest, note if skipped else ""

    def _cloud(self, k: int, count: float, rng: np.random.Generator) -> Cloud | None:
        """About `count` points of even enough weight, if they add up to the known probability."""
        exact = log_behind(self.delta[None, :k], self.penalty, False)[0][0]
        for spare, widen in ((1, False), (4, True), (16, False), (64, True)):
            cloud = self._draw(k, spare << int(np.ceil(np.log2(count))), widen, rng)
            if cloud.effective_size > count / 3 and abs(cloud.log_mass - exact) < 0.3:
                return cloud if spare == 1 else _thinned(cloud, 2 * count, rng)
            if 4 * len(cloud) * len(self.delta) > MOST_NUMBERS:
                break
        return None

    def _draw(self, k: int, count: int, widen: bool, rng: np.random.Generator) -> Cloud:
        """From the last coordinate, each given that it keeps the sum above zero.

        A long run of weak coordinates survives by being larger throughout, which `widen` imitates.
        """
        # Sobol sets are slow to build and are cached by size, so nearby orders share one.
        normals = sobol_normals(count, 1 << (k - 1).bit_length(), rng)[:, :k]
        x = np.tile(self.delta, (count, 1))
        lead, log_weights = np.zeros(count), np.full(count, -np.log(count))
        for j, level in zip(reversed(range(k)), normals.T, strict=True):
            least, mean = np.sqrt(np.maximum(self.penalty - lead, 0)), self.delta[j]
            wanted = self.penalty - lead / (j + 1) - mean**2
            spread = np.sqrt(np.maximum(wanted, 1)) if widen and j else 1.0
            step, mass = draw_outside((-least - mean) / spread, (least - mean) / spread, level)
            x[:, j] += spread * step
            lead += x[:, j] ** 2 - self.penalty
            log_weights += mass + np.log(spread) + (1 - spread**2) * step**2 / 2
        scrambling = np.repeat(np.arange(SCRAMBLINGS), count // SCRAMBLINGS)
        return Cloud(self.spine.truth, self.delta, self.delta, normals, x, log_weights, scrambling)

    def controlled(self, k: int, sampled: Array, plain: Array) -> Array:
        """Take from region k's terms the sampling error that they share with MSL's.

        Some is left on purpose, so that the standard error covers corrections too rare to be seen.
        """
        own, shared = (np.trace(terms[1:, 1:], axis1=1, axis2=2) for terms in (sampled, plain))
        covariance, variance = np.cov(own, shared)[1]
        return sampled - np.clip(covariance / (variance or 1), 0, 0.95) * (plain - self.terms[k])


def _thinned(cloud: Cloud, count: float, rng: np.random.Generator) -> Cloud:
    """About `count` points, kept by lot in proportion to their weights, which grow to make up."""
    chance = np.minimum(count * cloud.weights, 1)
    kept = rng.random(len(cloud)) < chance
    part = cloud[kept]
    part.log_weights[:] -= np.log(chance[kept])
    return part
