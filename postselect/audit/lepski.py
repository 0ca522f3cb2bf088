"""The argument for Lepski's rule, and the two shortcuts that it warns against."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from postselect import lepski
from postselect.audit.findings import NOT_GENERAL
from postselect.checking.claims import Claim
from postselect.numeric.arrays import Array


class Ladder(NamedTuple):
    """Thresholds s_j and bias bounds B_j, coarse to fine, about the target θ = 0."""

    s: tuple[float, ...]
    B: tuple[float, ...]


class Runs(NamedTuple):
    T: Array
    selected: Array
    error: Array
    star: int
    s: Array


@cache
def runs(ladder: Ladder) -> Runs:
    """The rule on sequences within B_j + s_j of θ, most of them at the corners of that event."""
    s, B, rng = np.array(ladder.s), np.array(ladder.B), np.random.default_rng(0)
    T = (B + s) * np.clip(rng.uniform(-2, 2, (20_000, len(s))), -1, 1)
    found = lepski.select(T, s)
    return Runs(T, found.index, np.abs(found.estimate), int(np.argmax(s >= B)), s)


LADDERS = {
    "six candidates, s_j doubling": Ladder((0.25, 0.5, 1, 2, 4, 8), (24, 8, 1, 0.5, 0.25, 0)),
    "five candidates, s_j constant": Ladder((0.5,) * 5, (6, 3, 0.5, 0.5, 0.5)),
}


def on_the_event(id: str, says: str, lhs: Any, rhs: Any, **options: Any) -> Claim:
    def sides(ladder: Ladder) -> tuple[Any, Any]:
        return lhs(runs(ladder)), rhs(runs(ladder))

    return Claim(id, sides, None, "<=", says=says, on=LADDERS, tolerance=1e-12, **options)


def within(bound: Any, *parts: Any) -> list[Any]:
    return [abs(part) <= bound for part in parts]


b1, b2, e1, e2, gap = sp.symbols("b_star b_k e_star e_k gap", real=True)
s1, s2, delta = sp.symbols("s_star s_k delta", positive=True)
J = sp.Symbol("J", integer=True, positive=True)

DRIFT, UNIT = np.array([9.0, 6.0, 3.0, 0.0]), np.ones(4)


def by_neighbours(T: Array, s: Array) -> float:
    """The first estimate from which every later step is small."""
    steps = np.abs(np.diff(T)) <= 4 * s[1:]
    return T[next(j for j in range(len(T)) if steps[j:].all())]


def coverage(radius: Any) -> tuple[float, float]:
    """How often the target is within `radius(s, selected)` of the estimate, and 1 − δ."""
    sd, mean, rng = np.array([0.01, 1.0]), np.array([2.0, 0.0]), np.random.default_rng(0)
    s = lepski.thresholds(sd, 0.05)
    found = lepski.select(mean + sd * rng.standard_normal((10_000, 2)), s)
    return float(np.mean(np.abs(found.estimate) <= radius(s, found.index))), 0.95


SMALL_BIAS = "10,000 draws with sd (0.01, 1), bias (2, 0) and δ = 0.05"
DRIFTING = "T = (9, 6, 3, 0) with no noise, θ = 0 and s_j = 1, so that j* = 3"

CLAIMS = [
    on_the_event(
        "lepski-benchmark", "the benchmark passes: |T_j* − T_k| ≤ 4s_k for every finer k",
        lambda r: (np.abs(r.T - r.T[:, [r.star]]) / r.s)[:, r.star :].max(), lambda r: 4,
        asides=[
            Claim(
                "triangle", abs(b1 + e1 - b2 - e2), 4 * s2, "<=", says="the triangle inequality",
                assuming=[*within(s1, b1, b2, e1), *within(s2, e2), s1 <= s2],
            )
        ],
    ),
    on_the_event(
        "lepski-no-finer", "the selected index is no finer than j*",
        lambda r: r.selected.max(), lambda r: r.star,
    ),
    on_the_event(
        "lepski-6s", "the selected estimate is within 6s_j* of the target",
        lambda r: r.error.max(), lambda r: 6 * r.s[r.star],
        asides=[
            Claim(
                "triangle", abs(gap + b1 + e1), 6 * s1, "<=", says="the triangle inequality",
                assuming=[*within(s1, b1, e1), *within(4 * s1, gap)],
            )
        ],
    ),
    on_the_event(
        "lepski-2s", "if j* itself is selected, the error is at most 2s_j*",
        lambda r: r.error[r.selected == r.star].max(), lambda r: 2 * r.s[r.star],
    ),
    Claim(
        "lepski-union-bound", J * sp.erfc(sp.sqrt(2 * sp.log(2 * J / delta)) / sp.sqrt(2)), delta,
        "<=", assuming=delta < 1,
        says="with s_j = sd_j·√(2·log(2J/δ)), the J Gaussian tails add up to at most δ",
        asides=[
            Claim(
                "thresholds", lambda: lepski.thresholds([0.5, 2, 3], 0.1),
                sp.Matrix([sp.S.Half, 2, 3]) * sp.sqrt(2 * sp.log(60)), tolerance=1e-12,
                says="lepski.thresholds gives those thresholds",
            )
        ],
    ),
    Claim(
        "lepski-neighbours", lambda T: abs(by_neighbours(T, UNIT)), 6, "<=", on={DRIFTING: DRIFT},
        says="(a shortcut) comparing only neighbours keeps the 6s_j* guarantee", expect="refuted",
        label=NOT_GENERAL,
        note="The source warns of this: small steps add up to a large drift.",
        correction=Claim(
            "all", lambda T: abs(lepski.select(T, UNIT).estimate), 6, "<=", on={DRIFTING: DRIFT},
            says="comparing with every finer candidate keeps it",
        ),
    ),
    Claim(
        "lepski-confidence-radius", coverage, None, ">=", on={SMALL_BIAS: lambda s, j: s[j]},
        says="(a shortcut) the selected threshold is a 1 − δ confidence radius", expect="refuted",
        label=NOT_GENERAL,
        note="The source warns of this: a coarse estimate can pass with a bias far above its own "
        "threshold.",
        correction=Claim(
            "benchmark", coverage, None, ">=", on={SMALL_BIAS: lambda s, j: 6 * s[1]},
            says="6s_j* is one, but takes known bias bounds to find j*", tolerance=1e-12,
        ),
    ),
]  # fmt: skip
