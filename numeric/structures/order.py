"""Nested linear models, in the coordinates z = Qᵀx/σ, where X = QR.

One more coordinate lies along the part of φ outside the columns of X. No estimate has any of it,
so the other directions outside those columns play no part.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.linalg import solve
from postselect.numeric.newton import Jet, maximise
from postselect.numeric.quantities import Lift
from postselect.numeric.selection.conditional import likelihood_at
from postselect.numeric.selection.fits import Fit
from postselect.numeric.selection.regions import Probability, corrected
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, RegionBound, Risk
from postselect.numeric.selection.sampled_risk import T, total
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures.frames import orthonormalise
from postselect.numeric.structures.order_risk import OrderBudget
from postselect.numeric.structures.order_walks import log_ahead, log_behind, under_noise
from postselect.numeric.structures.reduced import (
    ROUGH_STEP,
    Reduced,
    blocks,
    negligible,
    refuse_digits,
)
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.interpretations import INTERPRETATIONS, Candidate
from postselect.symbolic.selection.rules import Rule, always

MAX_EXACT_COLUMNS = 256


def best_order(z: Array, columns: int, penalty: float) -> Array:
    """Sums run from the last column, so that large early terms take no digits from them."""
    forgone = np.zeros((len(z), columns + 1), dtype=z.dtype)
    np.cumsum(z[:, columns - 1 :: -1] ** 2 - penalty, axis=1, out=forgone[:, columns - 1 :: -1])
    return forgone.argmin(axis=1)


def order_rule(columns: int, penalty: float, rough: bool = False) -> Rule:
    select = partial(best_order, columns=columns, penalty=penalty)
    if not penalty:
        return replace(always(columns), select=select)

    def jet(k: int, model: Any, delta: Array, derivatives: bool) -> Jet:
        """Given k, the later coordinates are independent of all that candidate k fits.

        No estimate or bound depends on their moments, so their derivatives are left at zero.
        """
        if columns > MAX_EXACT_COLUMNS:
            raise InputError(
                f"X has {columns} columns, past the limit of {MAX_EXACT_COLUMNS} for selection "
                "probabilities; select, infer and MSL estimates need none"
            )
        value, slope, bend = log_behind(delta[:, :k], penalty, derivatives, rough)
        if delta.shape[1] == k:
            return value + under_noise(columns, penalty)[1][k], slope, bend
        value += [log_ahead(tuple(row[:columns]), penalty)[k] for row in delta]
        none, rest = (0, 0), (0, delta.shape[1] - k)
        return value, np.pad(slope, (none, rest)), np.pad(bend, (none, rest, rest))

    def log_minimum(k: int) -> float:
        """Each z_j² grows, in law, with |δ_j|, so π_k is least under noise alone."""
        behind, ahead = under_noise(columns, penalty)
        return float(behind[k] + ahead[k])

    return Rule(select, log_minimum=log_minimum, jet=jet, outer_edge=False)


class NestedSpine(Spine):
    """Fits a block at a time, and inside a simulation, first with coarser probabilities."""

    def __init__(self, order: "Order") -> None:
        super().__init__(*order.statement(reduced=True))
        self.rough_rule = order_rule(order.columns, order.penalty, rough=True)

    def fit(self, k: int, x: Array, interpretation: str, effort: Effort) -> Fit:
        region = self.regions[k]
        theta, converged = x[:, :k].copy(), np.full(len(x), not region.is_corrected(interpretation))
        for rows in [] if converged.all() else blocks(len(x), k):
            if effort.rough:
                floor = self.floors.without(region, interpretation, x, effort).value
                log_pi = Probability(self.rough_rule, k, region.model)
                likelihood = likelihood_at(region.model, x[rows])
                objective = corrected(likelihood, log_pi, interpretation, floor)
                theta[rows], converged[rows] = maximise(objective, theta[rows], ROUGH_STEP)
            if len(left := rows[~converged[rows]]):
                found = super().fit(k, x[left], interpretation, effort)
                theta[left], converged[left] = found.theta, found.converged
        return Fit(theta, converged)


class Order(Reduced):
    """`given` holds X and the penalty as the user gave them, for `dps` to start from."""

    def __init__(self, X: Array, penalty: float, sigma: Any, given: tuple[Array, Any]) -> None:
        super().__init__(len(X), X.shape[1] + 1, sigma, None)
        self.columns, self.penalty, self.given = X.shape[1], penalty, given
        self.Q, self.R = orthonormalise(X, "X")

    def _rule(self) -> Rule:
        return order_rule(self.columns, self.penalty)

    @cached_property
    def reduced(self) -> Spine:
        return NestedSpine(self)

    def _candidates(self, reduced: bool) -> list[Candidate]:
        design, linear = np.eye(self.count) if reduced else self.given[0], subspace.models()[0][0]
        return [replace(linear, values={subspace.H: design[:, :k]}) for k in range(self.count)]

    def _coordinates(self, x: Array) -> Array:
        return self._in_units(x @ self.Q, "x")

    def _place(self, phi: Array) -> tuple[Array, Lift]:
        scaled = self._in_units(phi, "phi")
        delta = scaled @ self.Q
        outside = scaled - self.Q @ delta
        length = np.linalg.norm(outside)
        basis = np.column_stack([self.Q, outside / (length or 1)])
        return np.append(delta, length), Lift.along(self.sigma * basis)

    def _coefficients(self, z: Array) -> Array:
        k = z.shape[-1]
        return self.sigma * solve_triangular(self.R[:k, :k], z.T, check_finite=False).T

    def _lift_region(self, bound: Bound, k: int, phi: Array) -> RegionBound:
        return replace(
            bound.models[k],
            lift=Lift.along(self._coefficients(np.eye(k)).T),
            information_lift=Lift.along(self.R[:k, :k].T / self.sigma),
        )

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        if self._is_corrected(interpretation):
            refuse_digits(effort)
        if is_exact(x):
            return self._exact_refit(x, effort.dps)
        z = self._coordinates(x)
        selected = self.reduced.rule.select(z)
        z *= np.arange(self.columns) < selected[:, None]
        if self._is_corrected(interpretation):
            for k in np.unique(selected).tolist():
                rows = selected == k
                fit = self.reduced.fit(k, np.pad(z[rows], ((0, 0), (0, 1))), interpretation, effort)
                z[rows, :k] = np.where(fit.converged[:, None], fit.theta, np.nan)

        def theta(k: int) -> Array:
            return self._coefficients(z[selected == k, :k])

        return self._estimate(selected, z @ (self.sigma * self.Q.T), theta, interpretation, None)

    def _exact_refit(self, x: Array, dps: int | None) -> Estimate:
        X, penalty, sigma = map(to_mpmath, (*self.given, self.given_sigma))
        Q, R = orthonormalise(X, "X")
        z = x @ Q
        if self.choice is None:
            selected = best_order(z / sigma, self.columns, penalty.item())
        else:
            selected = np.full(len(x), self.choice)
        z *= np.arange(self.columns) < selected[:, None]
        theta = solve(R, z.T).T
        return self._estimate(selected, z @ Q.T, lambda k: theta[selected == k, :k], "naive", dps)

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return self._total(Risk, phi, interpretation, effort)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return self._total(BiasedBound, phi, interpretation, effort)

    def _total(self, kind: type[T], phi: Array, interpretation: str, effort: Effort) -> T:
        if not self._is_corrected(interpretation):
            naive = self.bound(phi, "naive", effort)  # Least squares attains it.
            return kind(estimator=INTERPRETATIONS[interpretation], **naive.as_total())
        point, lift = self._place(phi)
        budget = OrderBudget(self.reduced, point, self.penalty)
        return replace(total(kind, self.reduced, point, interpretation, effort, budget), lift=lift)

    def true_candidate(self, phi: Array) -> int:
        point = self._place(phi)[0]
        needed = np.abs(point) > negligible(point, 1)
        if needed[-1]:
            raise InputError(
                "phi lies outside the columns of X, so no order is true and there is no oracle; "
                "use fixed(k) for a chosen order"
            )
        return int(np.flatnonzero(needed).max(initial=-1)) + 1
