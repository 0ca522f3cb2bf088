"""A total over the candidates, sampled in blocks of bounded size until its error is small."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.numeric.routes import TARGET_ERROR, BarelyReached, Effort, Route
from postselect.numeric.sampling import clouds
from postselect.numeric.selection.results import Total
from postselect.numeric.selection.selector import Placement, Selector
from postselect.numeric.selection.truth import Truth
from postselect.numeric.selection.weights import Weights, truths

UNSEEN = 25.0
"""A squared error, in units of σ², at the edge of what the draws reach."""


@dataclass(frozen=True, eq=False)
class Sums:
    """In the engine's coordinates. `shares` are each key's part of the trace."""

    matrix: Quantity
    bias: Quantity
    weights: Weights
    route: Route
    note: str = ""
    shares: Array | None = None

    @classmethod
    def mean(cls, blocks: Sequence["Sums"]) -> "Sums":
        return replace(
            blocks[0],
            matrix=Quantity.mean([block.matrix for block in blocks]),
            bias=Quantity.mean([block.bias for block in blocks]),
            weights=Weights.mean([block.weights for block in blocks]),
        )


def sum_63(
    weights: Array, offsets: Array, left: Array, right: Array, diagonal: Array | None = None
) -> tuple[Array, Array]:
    """Σ p_k (M_k + e_k e_kᵀ) and Σ p_k e_k, where M_k = left_k right_kᵀ + diag(diagonal_k).

    `offsets` are the e_k = φ_k(ϑ_k) − φ, as (b, n); `left` and `right` are (b, n, any).
    """
    matrix = np.tensordot(left * weights[:, None, None], right, ([0, 2], [0, 2]))
    matrix = matrix + offsets.T * weights @ offsets
    return matrix + (0 if diagonal is None else np.diag(weights @ diagonal)), weights @ offsets


def refined(
    run: Callable[[Truth], Sums],
    selector: Selector,
    placement: Placement,
    effort: Effort,
    samples: Sequence[int],
) -> tuple[Total, Weights, Effort]:
    """The total in the user's terms, its weights, and the effort that was enough."""
    weights = []

    def in_blocks(effort: Effort) -> Total:
        pending = truths(selector, placement.point, effort)
        blocks = [run(pending.pop())]
        while pending and blocks[0].route.is_sampled:
            blocks.append(run(pending.pop()))
        sums = Sums.mean(blocks)
        likeliest = sums.weights.keys[np.argsort(-sums.weights.log_p.value.astype(float))[:4]]
        route = sums.route.plus(selector.candidates.rounding(None, likeliest))
        total = Total(
            parts=placement.parts(sums.matrix, sums.bias),
            lift=placement.lift,
            route=route.to_digits(effort.dps),
            note=sums.note,
            dps=effort.dps,
        )
        if (noise := selector.candidates.noise) and sums.weights.keys.ndim > 1:
            _require_reach(sums.weights, total.trace / noise.sigma**2)
        weights.append(sums.weights)
        return total

    total, effort = refine(in_blocks, effort, samples, selector.candidates.truth.size)
    return total, weights[-1], effort


def _require_reach(weights: Weights, trace: float) -> None:
    """Draws miss the rare supports, which may be all the error. `trace` is in units of σ²."""
    others = 1 - np.exp(weights.log_p.value.max())
    if others < SCRAMBLINGS * weights.resolution and UNSEEN * weights.resolution > 0.01 * trace:
        raise BarelyReached(
            f"nearly all of {1 / weights.resolution:,.0f} draws select one support, which leaves "
            "too few for a result; raise samples="
        )


def refine(
    run: Callable[[Effort], Total], effort: Effort, samples: Sequence[int], width: int
) -> tuple[Total, Effort]:
    """Unless the user set them, `samples` of `width` numbers grow until the errors are small."""
    count, most = (effort.samples,) * 2 if effort.samples else samples
    while most > count and most * width > clouds.MAX_NUMBERS:
        most //= 2
    while True:
        effort = replace(effort, samples=count)
        try:
            total = run(effort)
        except BarelyReached:
            if count >= min(most, clouds.most_samples(width)):
                raise
            count = min(4 * count, most)
            continue
        if (core := total.parts["matrix"]).se is None or count == most:
            return total, effort
        pairs = (total.trace_se, total.trace), (np.max(core.se), core.value.max())
        excess = max(se and se / (TARGET_ERROR * abs(value)) for se, value in pairs)
        if excess <= 1:
            return total, effort
        count = min(count << int(np.ceil(np.fmin(np.log2(1.2 * excess**2), 4))), most)
