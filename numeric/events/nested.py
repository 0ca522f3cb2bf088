"""The event that order k wins among nested models, in orthonormal coordinates with unit noise."""

from dataclasses import replace

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.events.known import Known, Probability
from postselect.numeric.events.laws import DataLaw
from postselect.numeric.events.walks import log_ahead, log_behind, under_noise
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.numeric.routes import Effort
from postselect.numeric.sampling.clouds import Cloud, Select, scramblings, sobol_normals
from postselect.numeric.selection.fits import climb, difference, normaliser
from postselect.numeric.selection.selector import Assumed, Fit, Law
from postselect.numeric.selection.truth import Truth
from postselect.numeric.tails.cut_normal import draw_outside
from postselect.symbolic.selection.rules import Rule

FEWEST_POINTS, MOST_NUMBERS = 4 * SCRAMBLINGS, 2**25


def _recursion(select: Select, size: int, penalty: float, rough: bool, parts: int) -> Rule:
    def jet(k: int, model: NumericModel, delta: Array, derivatives: bool) -> Jet:
        """Given k, the later coordinates are independent of all that candidate k fits.

        No estimate or bound depends on their moments, so their derivatives are left at zero.
        """
        value, slope, bend = log_behind(delta[:, : parts * k], penalty, derivatives, rough, parts)
        if delta.shape[1] == parts * k:
            return value + under_noise(size // parts, penalty, parts)[1][k], slope, bend
        value += [log_ahead(tuple(row), penalty, parts)[k] for row in delta]
        none, rest = (0, 0), (0, size - parts * k)
        return value, np.pad(slope, (none, rest)), np.pad(bend, (none, rest, rest))

    return Rule(select, jet=jet)


class Nested(Known):
    """Each order adds `parts` coordinates, and `penalty` to the criterion."""

    def __init__(
        self,
        assumed: Assumed,
        key: Array,
        select: Select,
        penalty: float,
        truth: NumericModel,
        parts: int = 1,
    ) -> None:
        fine, rough = (
            _recursion(select, truth.size, penalty, rough, parts) for rough in (False, True)
        )
        super().__init__(assumed, key, select, fine, int(key), truth)
        self.parts, self.width = parts, parts * self.k
        self.penalty, self.rough_pi = penalty, Probability(rough, self.k, assumed.model)

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        """Inside a total, a coarser recursion serves the rows that it can."""
        fine = replace(effort, rough=False)
        if not (effort.rough and isinstance(law, DataLaw)):
            return super().maximise(law, interpretation, floor, fine)
        log_z = normaliser(self.rough_pi, interpretation, floor.value)
        theta, converged = climb(difference(law.likelihood, log_z), law.start(), effort, False)
        left = ~converged
        rest = super().maximise(self.observed(law.typical[left]), interpretation, floor, fine)
        theta[left], converged[left] = rest.theta.value, rest.converged
        return rest._replace(theta=Quantity(theta), converged=converged)

    def points(self, truth: Truth, share: float) -> Cloud:
        """Each estimate is costly, so an order gets points in proportion to its share.

        They are kept if their weights are even enough, and add up to the known probability.
        """
        delta, count = truth.phi, max(share * truth.samples, FEWEST_POINTS)
        exact = log_behind(delta[None, : self.width], self.penalty, False, parts=self.parts)[0][0]
        rng = truth.effort.rng(5, self.k)
        for spare, widen in ((1, False), (4, True), (16, False), (64, True)):
            cloud = self._draw(delta, spare << int(np.ceil(np.log2(count))), widen, rng)
            if cloud.effective_size > count / 3 and abs(cloud.log_mass - exact) < 0.3:
                return cloud if spare == 1 else cloud.thinned(2 * count * cloud.weights, rng)
            if 4 * len(cloud) * len(delta) > MOST_NUMBERS:
                break
        return cloud[np.arange(0)]

    def _draw(self, delta: Array, count: int, widen: bool, rng: np.random.Generator) -> Cloud:
        """From the last kept coordinate, each given that it keeps the sum above zero.

        A long run of weak coordinates survives by being larger throughout, which `widen` imitates.
        """
        # Sobol sets are slow to build and are cached by size, so nearby orders share one.
        normals = sobol_normals(count, 1 << (self.width - 1).bit_length(), rng)[:, : self.width]
        x = np.tile(delta, (count, 1))
        lead, log_weights = np.zeros(count), np.full(count, -np.log(count))
        for j, level in zip(reversed(range(self.width)), normals.T, strict=True):
            least, mean = np.sqrt(np.maximum(self.penalty - lead, 0)), delta[j]
            order, is_free = divmod(j, self.parts)
            power = np.sum(delta[self.parts * order :][: self.parts] ** 2)
            wanted = self.penalty - lead / (order + 1) - power
            if is_free:  # Its partner makes up what it lacks, and is spared half of that.
                wanted, least = np.maximum(wanted, least**2 - power) / 2, 0 * least
            spread = np.sqrt(np.maximum(wanted, 1)) if is_free or (widen and j) else 1.0
            step, mass = draw_outside((-least - mean) / spread, (least - mean) / spread, level)
            x[:, j] += spread * step
            lead += x[:, j] ** 2 - (0 if is_free else self.penalty)
            log_weights += mass + np.log(spread) + (1 - spread**2) * step**2 / 2
        return Cloud(self.truth, delta, delta, normals, x, log_weights, scramblings(count))
