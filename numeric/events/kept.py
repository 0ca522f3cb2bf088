"""One coordinate that thresholding keeps: its bound, and its share of a total.

Each of its real `parts` has unit noise, and a complex mean is turned to lie on the real axis.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from postselect.numeric.arrays import Array, exp
from postselect.numeric.events import moduli, quadric
from postselect.numeric.events import shrinkage as shrink
from postselect.numeric.events.coupled import Goal
from postselect.numeric.routes import Effort, Route
from postselect.numeric.selection.bounds import UNDERFLOW
from postselect.numeric.selection.fits import PARTS, region_parts
from postselect.numeric.selection.selector import Parts
from postselect.numeric.selection.truth import Truth
from postselect.numeric.table import Table
from postselect.symbolic.errors import ConvergenceError

BELOW, ABOVE = 39.0, 14.0
"""A mean this far below the threshold is never kept, and this far above is left as it is."""

Threshold = float | Fraction


def kept_parts(
    cut: shrink.Cut,
    parts: int,
    delta: Array,
    interpretation: str,
    dps: int | None,
    solve: Callable[..., tuple[Parts, Route, Array]] = region_parts,
) -> Array:
    """(4, n): ϑ, A, B and the MCRB of kept coordinates, one at a time, along their means."""
    line = quadric.reduced(1, parts, cut)
    truth = Truth(line.candidates.truth, delta[:, None], line.select, Effort(dps))
    found, _, errors = solve(line, line.known[1], truth, interpretation)
    if np.isnan(errors).any():
        raise ConvergenceError("a kept coordinate's pseudo-true value was not reached")
    return np.array([found[name].value.ravel() for name in PARTS])


def kept_share(
    cut: shrink.Cut, parts: int, goal: Goal, interpretation: str, delta: Array, dps: int | None
) -> Array:
    """What being kept adds to the mean square (or the bound) and to the bias, for each δ ≥ 0."""
    shares = np.zeros((2, len(delta)), dtype=delta.dtype)
    log_p = quadric.reduced(1, parts, cut).known[1].p.value(delta[:, None])
    seen = log_p > UNDERFLOW - 2.31 * (dps or 0)
    if not seen.any():
        return shares
    delta, log_p = delta[seen], log_p[seen]
    # MSL attains the naive bound, and the others' risks are found as changes to it.
    plain = interpretation if goal is Goal.BOUND else "naive"
    centre, A, B, spread = kept_parts(cut, parts, delta, plain, dps)
    across = 0 * delta + 1
    terms = np.array([spread + (centre - delta) ** 2, centre - delta])
    if parts > 1:
        mu = centre if plain == "naive" else kept_parts(cut, parts, delta, "naive", dps)[0]
        across = moduli.across(delta, mu, centre, A, B)[2]
        terms[0] += across
    if goal is not Goal.BOUND and interpretation != "naive":
        own = quadric.shrinkage(parts, cut, interpretation)
        moments, axis = shrink.shrinkage_moments(own, parts, delta**2, log_p), np.eye(3)[1]
        for i, at in enumerate(delta):
            law = centre[i] * axis, np.diag([1, spread[i], across[i]]), moments[..., i]
            square, bias = shrink.shrinkage_effect(at * axis, *law, goal is Goal.BIASED_BOUND)
            terms[:, i] += np.diagonal(square)[1 : 1 + parts].sum(), bias[1]
    shares[:, seen] = terms * exp(log_p)
    return shares


@lru_cache(maxsize=64)
def tabulated(
    cut: shrink.Cut, parts: int, goal: Goal, interpretation: str
) -> Callable[[Array], Array]:
    low, high = max(cut.radius - BELOW * cut.spread, 0), cut.radius + ABOVE * cut.spread
    scale = 1 + cut.radius**2

    def packed(delta: Array) -> Array:
        """Both shares ride in one table, as the parts of a complex number."""
        return np.dot([1, 1j], kept_share(cut, parts, goal, interpretation, delta, None)) / scale

    table = Table(packed, low, high, int(32 * (high - low) / cut.spread), shrink.TOLERANCE)

    def shares(delta: Array) -> Array:
        values = table(delta.clip(low, high)) * scale
        return np.array([values.real, values.imag])

    return shares
