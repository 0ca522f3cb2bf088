"""The keys that a total runs over, with their probabilities: every one, or those that are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from postselect.numeric.arrays import Array, exp
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.numeric.routes import SAMPLING, Effort, Route
from postselect.numeric.sampling import clouds
from postselect.numeric.selection.keys import Label, Masks, distinct
from postselect.numeric.selection.results import Probabilities, SupportProbabilities
from postselect.numeric.selection.selector import Selector
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import ConvergenceError

LOG_ERROR = 0.05
"""The standard error that the logarithm of a support's probability may have."""


def truths(selector: Selector, point: Array, effort: Effort) -> list[Truth]:
    """One for each block of the samples. Take them one at a time, as each holds its draws."""
    selector.limits.require(selector.limits.probabilities, "probabilities, risks and bounds")
    model = selector.candidates.truth
    effort = replace(effort, samples=effort.samples or selector.samples()[0])
    if selector.route.is_sampled:
        clouds.check_size(effort.samples or 0, model.size)
    blocks = effort.in_blocks(clouds.most_samples(model.size))
    return [Truth(model, point, selector.select, block) for block in reversed(blocks)]


@dataclass(frozen=True, eq=False)
class Weights:
    keys: Array
    log_p: Quantity
    route: Route
    resolution: float
    """The probability that may lie where no sample went."""

    @classmethod
    def of(cls, selector: Selector, truth: Truth) -> "Weights":
        keys = selector.listed(truth.phi)
        if keys is not None:
            log_p = selector.log_probabilities(keys, truth)
            if len(log_p.replicas):  # Each was sampled apart, so they need not add up to one.
                log_p = Quantity.through(lambda logs: logs - np.logaddexp.reduce(logs), log_p)
            route = SAMPLING if len(log_p.replicas) else selector.route
            unseen = truth.has_drawn / truth.samples
            return cls(keys, log_p, route.to_digits(truth.effort.dps), unseen)
        return cls.drawn(truth)

    @classmethod
    def drawn(cls, truth: Truth) -> "Weights":
        cloud, drawn = truth.plain
        keys, which = distinct(drawn)
        counts = np.bincount(cloud.scrambling * len(keys) + which, None, SCRAMBLINGS * len(keys))
        with np.errstate(divide="ignore"):
            logs = np.log(counts.reshape(SCRAMBLINGS, -1) * SCRAMBLINGS / len(cloud))
        return cls(keys, Quantity.of_masses(logs), SAMPLING, 1 / len(cloud))

    @classmethod
    def mean(cls, blocks: Sequence["Weights"]) -> "Weights":
        if len(blocks) == 1:
            return blocks[0]
        keys, which = distinct(np.concatenate([block.keys for block in blocks]))

        def pooled(*logs: Array) -> Array:
            total = np.full(len(keys), -np.inf)
            np.logaddexp.at(total, which, np.concatenate(logs))
            return total - np.log(len(logs))

        log_p = Quantity.through(pooled, *(block.log_p for block in blocks))
        return cls(keys, log_p, blocks[0].route, blocks[0].resolution / len(blocks))

    @classmethod
    def at(cls, selector: Selector, point: Array, effort: Effort) -> "Weights":
        pending = truths(selector, point, effort)
        blocks = [cls.of(selector, pending.pop())]
        while pending and blocks[0].route.is_sampled:
            blocks.append(cls.of(selector, pending.pop()))
        return cls.mean(blocks)

    def result(
        self, selector: Selector, point: Array, effort: Effort
    ) -> Probabilities | SupportProbabilities:
        keys = selector.keys
        if not isinstance(keys, Masks):
            return Probabilities.from_logs(self.log_p, self.resolution)
        p = Quantity.through(exp, self.log_p)

        def chance(label: Label) -> Quantity:
            return p.map(keys.matching(self.keys, label).__matmul__)

        def error(chances: Quantity) -> Array:
            return np.maximum(chances.error, self.resolution)

        def log(label: Label) -> float:
            if (found := chance(label)).value > 1e-290 and error(found) <= LOG_ERROR * found.value:
                return float(np.log(found.value))
            return float(log_chance(selector, label, truths(selector, point, effort)[0]).value)

        inclusion, sampled = p.map(keys.mask(self.keys).T.__matmul__), self.route.is_sampled
        return SupportProbabilities(
            value=keys.lookup(lambda label: float(chance(label).value)),
            log=keys.lookup(log),
            inclusion=inclusion.value,
            se=keys.lookup(lambda label: float(error(chance(label)))) if sampled else None,
            inclusion_se=error(inclusion) if sampled else None,
            mean_inclusion_se=float(error(inclusion.map(np.mean))) if sampled else None,
            route=self.route,
        )


def members(selector: Selector, label: Label, truth: Truth) -> tuple[Array, Quantity]:
    """The keys that a label stands for, and their log probabilities.

    They are integrated where they are few, as draws would miss the signs of a rare support.
    """
    if (keys := selector.keys.members(label)) is not None:
        return keys, selector.log_probabilities(keys, truth)
    weights = Weights.of(selector, truth)
    rows = selector.keys.matching(weights.keys, label)
    return weights.keys[rows], weights.log_p.map(lambda logs: logs[rows])


def log_chance(selector: Selector, label: Label, truth: Truth) -> Quantity:
    if not selector.is_possible(label):
        return Quantity(np.array(-np.inf))
    return resolved(members(selector, label, truth)[1], LOG_ERROR)


def resolved(log_p: Quantity, tolerance: float) -> Quantity:
    """The log of the sum of these probabilities, if its standard error is within `tolerance`."""
    total = Quantity.through(lambda logs: np.logaddexp.reduce(logs, initial=-np.inf), log_p)
    if total.value > -np.inf and total.error <= tolerance:
        return total
    raise ConvergenceError(
        "this support is too unlikely here for the samples to resolve; raise samples=, or ask for "
        "one choice of signs with .signed[signs]"
    )
