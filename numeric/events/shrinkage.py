"""MSNL and PSML under a radial rule, where they only shorten the residual.

With t = ‖P⊥x‖/σ and ρ = ‖P⊥θ̂‖/σ, the estimate is x − d(t)·P⊥x for d = 1 − ρ/t. The engine
finds ρ in one coordinate; for a large batch, d is tabulated once to a checked tolerance.
"""

from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, is_exact, to_mpmath, working_digits
from postselect.numeric.events.rules import RuleSelector
from postselect.numeric.panels import integrate
from postselect.numeric.routes import Effort
from postselect.numeric.selection.fits import climb, difference, normaliser
from postselect.numeric.table import Table
from postselect.numeric.tails import special
from postselect.symbolic.errors import ConvergenceError

TOLERANCE = 2e-11
MARGIN = 9.0
"""This many σ past the threshold, selection is certain to double precision and d is zero."""
SHORTEST = 1e-6
"""Of t. d is even in t, so it hardly changes below this."""


class Cut(NamedTuple):
    """A threshold γ on t², as x + ω has it, where Cov ω = scale²·Cov x."""

    gamma: float | Fraction
    scale: float = 0.0

    @property
    def radius(self) -> float:
        return float(self.gamma) ** 0.5

    @property
    def spread(self) -> float:
        """The standard deviation of x + ω."""
        return float(np.hypot(1, self.scale))

    @property
    def ends(self) -> tuple[float, float]:
        """Of the t that can be selected, and need correcting."""
        return SHORTEST if self.scale else self.radius, self.radius + MARGIN * self.spread


class Shrinkage:
    """`line` is the selector for one coordinate, whose candidate 1 is the free one."""

    def __init__(self, line: RuleSelector, cut: Cut, interpretation: str) -> None:
        self.line, self.event, self.interpretation = line, line.known[1], interpretation
        self.cut, (self.first, self.last) = cut, cut.ends
        self._origin = self.first - 0.01

    def __call__(self, t: Array, dps: int | None = None, tabulate: bool = False) -> Array:
        """d(t), for t that were selected."""
        t = np.maximum(t, SHORTEST + 0 * t) if self.cut.scale else t
        if is_exact(t):
            return 1 - self._solve(t, dps) / t
        if tabulate:
            return self._table(np.sqrt(np.minimum(t, self.last) - self._origin))
        d, near = np.zeros(len(t)), t < self.last
        if near.any():
            d[near] = 1 - self._solve_to_tolerance(t[near]) / t[near]
        return d

    @cached_property
    def _table(self) -> Table:
        """Over √(t − origin), as d bends most just past the threshold."""
        ends = np.sqrt(np.array([self.first, self.last]) - self._origin)
        return Table(
            lambda root: self(self._origin + root**2), ends[0], ends[1], 200, TOLERANCE / 2
        )

    @cached_property
    def _forward(self) -> tuple[Array, Array, Array]:
        """On a grid of ρ: the t that gives it, and the error that rounding in log π leaves in d."""
        rho = np.unique(
            np.outer([min(self.last, 4 / self.cut.radius), self.last], np.linspace(0, 1, 200))
        )
        log_pi, floor = self.event.pi(rho[:, None]), self._floor(rho)
        _, slope, bend = formulas.log_normaliser(self.interpretation, log_pi, floor)
        t = rho + slope[:, 0]
        noise = 1e-15 * np.abs(log_pi[0] * slope[:, 0] / (1 + bend[:, 0, 0]))
        return rho, t, noise / np.maximum(t, self.first)

    def _solve(self, t: Array, dps: int | None) -> Array:
        rho, converged = self._fit(t, dps)
        if not converged.all():
            raise ConvergenceError(f"no estimate was found at t = {t[~converged][0]}")
        return rho[:, 0]

    def _floor(self, t: Array) -> Array:
        return self.line.log_floor(self.event, t[:, None], Effort()).value

    def _fit(self, t: Array, dps: int | None) -> tuple[Array, Array]:
        rho, at, _ = self._forward
        plain = t.astype(float)
        start = np.where(plain < self.last, np.interp(plain, at, rho), plain)[:, None]
        log_z = normaliser(self.event.pi, self.interpretation, self._floor(t))
        objective = difference(self.event.observed(t[:, None]).likelihood, log_z)
        return climb(objective, start, Effort(dps), corrects=True)

    def _solve_to_tolerance(self, t: Array) -> Array:
        (found, converged), (_, at, noise) = self._fit(t, None), self._forward
        rho = found[:, 0]
        # Just past a very high threshold, ρ is too sensitive to t for float64.
        doubtful = ~converged | (np.interp(t, at, noise) > TOLERANCE / 2)
        if doubtful.any():
            # Newton's method doubles the digits with the step that confirms them.
            with working_digits(7):
                rho[doubtful] = self._solve(to_mpmath(t[doubtful]), 7).astype(float)
        return rho


def shrinkage_moments(shrink: Shrinkage, df: int, nc: Array, log_p: Array) -> Array:
    """E[d | 1] and E[d² | 1], each with χ²_{r+2}(λ) and χ²_{r+4}(λ) for the law of t².

    For z ~ N(δ, I) and h a function of ‖z‖², E[h z] = δ E₂h and E[h z zᵀ] = I E₂h + δδᵀ E₄h.
    `nc` and `log_p` may be a batch, which comes last in the result.
    """
    nc, log_p, cut = np.asarray(nc), np.asarray(log_p)[..., None], shrink.cut

    def integrand(t: Array) -> Array:
        logs = np.stack([special.ncx2_logpdf(t**2, df + more, nc[..., None]) for more in (2, 4)])
        if cut.scale:  # The chance that ω carries t past the threshold.
            logs += special.ncx2_logsf((cut.radius / cut.scale) ** 2, df, (t / cut.scale) ** 2)
        d = shrink(t)
        once = 2 * t * d * np.exp(logs - log_p)
        return np.stack([once, once * d])

    edges = shrink.first + MARGIN * np.array([0, 1 / 128, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1])
    if cut.scale:
        near = cut.radius + cut.scale * np.array([-9, -3, -1, 0, 1, 3, 9])
        even = np.linspace(0, shrink.last, min(2 + int(shrink.last), 1000))
        edges = np.unique(np.r_[even, near.clip(0, shrink.last)])
    return integrate(integrand, edges, 1e-10, 1e-13)


def shrinkage_effect(
    delta: Array, mu: Array, Sigma: Array, moments: Array, as_bound: bool
) -> tuple[Array, Array]:
    """On region 1, what taking D = d·P⊥z from z does to the MSE (or biased bound) and the bias."""
    (d2, d4), (dd2, dd4) = moments
    across, along = np.diag([0.0, 1, 1]), np.outer(delta, delta)
    mean, offset = d2 * delta, mu - delta
    cross = d2 * across + d4 * along - np.outer(mean, mu)
    b = offset - mean
    if as_bound:
        # C J⁻¹ Cᵀ + b bᵀ. The covariance J of the true score is diagonal here.
        term = (Sigma - cross) / np.diagonal(Sigma) @ (Sigma - cross).T + np.outer(b, b)
    else:
        spread = dd2 * across + dd4 * along - np.outer(mean, mean)
        term = Sigma - 2 * cross + spread + np.outer(b, b)
    return term - Sigma - np.outer(offset, offset), -mean
