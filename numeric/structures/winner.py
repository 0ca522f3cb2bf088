"""The largest of n means. Only differences matter, so the spine sees (x − max x)/σ."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.newton import TOLERANCE, Jet
from postselect.numeric.quantities import Lift, Probabilities, Quantity, check_dense
from postselect.numeric.selection import infinite
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, RegionBound, Risk
from postselect.numeric.selection.sampled_risk import T
from postselect.numeric.selection.solver import Effort
from postselect.numeric.structures.reduced import ROUGH_STEP, Reduced, blocks, refuse_digits
from postselect.numeric.structures.winner_gaps import log_win, log_wins, meeting_point, psml_by_gaps
from postselect.symbolic.errors import ConvergenceError, InputError
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.interpretations import INTERPRETATIONS, Candidate
from postselect.symbolic.selection.rules import Rule

MAX_JOINT, MAX_BOUND = 1000, 256
NARROW = 0.02
"""Below this winning margin, the spine's Hessian, of size margin², would lose too many digits."""
MAX_UPSET = 2000.0
"""The same holds for a bound, with the margin expected when means this far off must meet."""


def _check_size(n: int, limit: int, what: str) -> None:
    if n > limit:
        raise InputError(
            f"n is {n:,}, past the limit of {limit:,} for {what}; select, infer and MSL "
            "have no such limit"
        )


def _jet(k: int, model: Any, theta: Array, derivatives: bool) -> Jet:
    return log_win(theta, k, derivatives)


def _largest(x: Array) -> Array:
    return x.argmax(axis=1)


class Winner(Reduced):
    def __init__(self, n: int, sigma: Any) -> None:
        super().__init__(n, n, sigma, None if n > 1 else 0)

    def _rule(self) -> Rule:
        return Rule(_largest, log_minimum=lambda k: -sp.oo, jet=_jet, outer_edge=True)

    def _candidates(self, reduced: bool) -> list[Candidate]:
        return [subspace.models()[0][1]] * self.count

    def _coordinates(self, x: Array) -> Array:
        return self._in_units(x, "x")

    def select(self, x: Array) -> Array:
        return self.reduced.rule.select(x)

    def _scaled(self, power: int) -> Lift:
        factor = self.sigma**power
        return Lift(
            lambda core: core * factor,
            lambda core: core * factor**2,
            lambda core: np.trace(core) * factor**2,
        )

    def _behind(self, values: Array, name: str) -> Array:
        with np.errstate(over="ignore"):
            return self._in_units(values - values.max(axis=-1, keepdims=True), name)

    def _place(self, phi: Array) -> tuple[Array, Lift]:
        return self._behind(phi, "phi"), self._scaled(1)

    def _lift_region(self, bound: Bound, k: int, phi: Array) -> RegionBound:
        if self._is_corrected(bound.interpretation):
            upset = -meeting_point(self._place(phi)[0][None], k)[0]
            if upset > MAX_UPSET:
                raise ConvergenceError(
                    f"for candidate {k} to win, the leader must fall {upset:.3g} sigma; past "
                    f"{MAX_UPSET:g} sigma, float64 cannot resolve its bound"
                )
        lift = replace(self._scaled(1), vector=lambda core: core * self.sigma + phi.max())
        return replace(bound.models[k], lift=lift, information_lift=self._scaled(-1))

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        selected, phi = self.select(x), x.copy()
        if self._is_corrected(interpretation):
            refuse_digits(effort)
            _check_size(self.size, MAX_JOINT, "MSNL and PSML")
            z = self._behind(x, "x")
            # All winners are alike, so each row is solved with its own put last.
            order = np.argsort(z, axis=1)
            z = np.take_along_axis(z, order, 1)
            shift = np.empty(z.shape)
            for rows in blocks(len(z), self.size):
                shift[rows[:, None], order[rows]] = self._psml(z[rows], effort) - z[rows]
            phi += self.sigma * shift
        return self._estimate(
            selected, phi, lambda k: phi[selected == k], interpretation, effort.dps
        )

    def _psml(self, z: Array, effort: Effort) -> Array:
        """For sorted rows; NaN where no maximum was reached, as in a tie."""
        theta, margin, k = np.full(z.shape, np.nan), -z[:, -2], self.size - 1
        if (wide := margin >= (np.inf if effort.rough else NARROW)).any():
            fit = self.reduced.fit(k, z[wide], "selective", effort)
            theta[wide] = np.where(fit.converged[:, None], fit.theta, np.nan)
        if (narrow := (margin > 0) & ~wide).any():
            found, converged = psml_by_gaps(z[narrow], k, ROUGH_STEP if effort.rough else TOLERANCE)
            theta[narrow] = np.where(converged[:, None], found, np.nan)
        return theta

    def probabilities(self, phi: Array, effort: Effort) -> Any:
        if self.choice is not None:
            return super().probabilities(phi, effort)
        refuse_digits(effort)
        _check_size(self.size, MAX_JOINT, "selection probabilities")
        return Probabilities.from_logs(Quantity(log_wins(self._place(phi)[0])))

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        _check_size(self.size, MAX_BOUND if self.choice is None else MAX_JOINT, "bounds")
        return super().bound(phi, interpretation, effort)

    def _unselected(self, kind: type[T], interpretation: str) -> T:
        """The only estimate with a finite MSE is x itself, whoever wins."""

        def matrix(variance: Array) -> Array:
            check_dense(self.size)
            return variance * np.eye(self.size)

        return kind(
            parts={"matrix": Quantity(self.sigma**2), "bias": Quantity(np.zeros(self.size))},
            lift=Lift(matrix=matrix, trace=lambda variance: variance * self.size),
            estimator=INTERPRETATIONS[interpretation],
            method="closed form",
            accuracy="exact",
        )

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return self._unselected(Risk, interpretation)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return self._unselected(BiasedBound, interpretation)

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        return infinite.OUTER_EDGE if self._is_corrected(interpretation) else ""

    def true_candidate(self, phi: Array) -> int:
        """Every candidate holds the truth; this is the one that ought to win."""
        return int(phi.argmax())
