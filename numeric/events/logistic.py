"""The logistic lasso. One Newton step from its solution is asymptotically Gaussian.

That step is weighted least squares on the selected columns, and the lasso's coefficients are it
less the penalty's pull. So the signs confine it to an orthant, as they do for Gaussian data. The
other columns' conditions are asymptotically independent of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.special import expit, logit

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.designs import Design
from postselect.numeric.inference.pieces import PARALLEL, Pieces, affine, rounded
from postselect.numeric.inference.targets import Chosen, Targets
from postselect.numeric.lasso import LassoSolver
from postselect.numeric.newton import Jet, maximise
from postselect.numeric.routes import Effort, Route
from postselect.numeric.selection.keys import Label, Masks
from postselect.numeric.selection.results import Estimate
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError

ROUTE = Route(
    "asymptotic: truncated normal, on the one-step Gaussian approximation",
    1e-8,
    caveat="coverage is only approximate in a finite sample",
    is_asymptotic=True,
)
ASYMPTOTIC = "the intervals and p-values are asymptotic, on the log-odds scale"
MAX_STEPS = 200


def _log_likelihood(y: Array, eta: Array) -> Array:
    return -np.logaddexp(0, (1 - 2 * y) * eta).sum(axis=-1)


def _weights(eta: Array) -> Array:
    return (expit(eta) * expit(-eta)).clip(min=1e-30)


@dataclass(eq=False)
class Logistic(Solver):
    """φ holds the probabilities. The work is on columns that are over their `spreads`."""

    design: Design
    keys: Masks
    penalty: float
    spreads: Array
    intercept: bool
    positive: bool
    note: str

    def __post_init__(self) -> None:
        X = self.design.matrix
        self.size = self.dimension = len(X)
        self.noise, self.row_labels, self.is_slow = None, self.design.row_labels, True
        self.centres = X.mean(axis=0) * self.intercept
        self.X = (X - self.centres) / self.spreads
        self._last: tuple[bytes, list[tuple[Array, float]]] = b"", []

    def _solutions(self, x: Array) -> list[tuple[Array, float]]:
        """Each row's coefficients and constant. `infer` asks twice about the same data."""
        if not np.isin(x, (0, 1)).all():
            raise InputError('with family="binomial", x must be 0 or 1 (or False or True)')
        if self.intercept and not np.ptp(x, axis=1).all():
            raise InputError("x must hold both 0 and 1, or the intercept is infinite")
        if (last := self._last)[0] != x.tobytes():
            last = self._last = x.tobytes(), [self._solved(y) for y in x.astype(float)]
        return last[1]

    def _solved(self, y: Array) -> tuple[Array, float]:
        """Newton's method, in which each step is a Gaussian lasso."""
        X, b = self.X, np.zeros(self.X.shape[1])
        level = float(logit(y.mean())) if self.intercept else 0.0

        def cost(b: Array, level: float) -> Array:
            return self.penalty * np.abs(b).sum() - _log_likelihood(y, level + X @ b)

        for _ in range(MAX_STEPS):
            eta = level + X @ b
            weights, miss = _weights(eta), y - expit(eta)
            shares, root = self.intercept * weights / weights.sum(), np.sqrt(weights)
            working, centres = eta + miss / weights, shares @ X
            both = root[:, None] * np.c_[X - centres, working - shares @ working]
            R = np.asarray(np.linalg.qr(both, mode="r"))[: len(b)]
            goal = LassoSolver(R[:, :-1], self.penalty, self.positive).coefficients(R[:, -1])
            step, rise = goal - b, shares @ working - centres @ goal - level
            if np.abs(rise + X @ step).max() < 1e-7:
                return goal, level + rise
            most, length = cost(b, level) * (1 + 1e-13), 1.0
            while cost(b + length * step, level + length * rise) > most and length > 1e-12:
                length /= 2
            b, level = b + length * step, level + length * rise
        raise ConvergenceError("the logistic lasso did not converge; raise the penalty")

    def select(self, x: Array) -> Array:
        signs = np.sign([b for b, _ in self._solutions(x)]).reshape(len(x), self.keys.size)
        return signs.astype(bool if self.positive else np.int8)

    def _columns(self, b: Array) -> Array:
        """Any constant comes last."""
        return np.c_[self.X[:, b != 0], np.ones((self.size, int(self.intercept)))]

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Pieces]]:
        if contrasts is not None:
            raise InputError(
                'family="binomial" gives intervals for the coefficients; omit contrasts'
            )
        for row, (b, level) in enumerate(self._solutions(x)):
            active, eta = b != 0, level + self.X @ b
            H, signs = self._columns(b), np.sign(b[active])
            if np.isnan(_refitted(H, x[row], np.r_[b[active], [level] * self.intercept])).any():
                raise ConvergenceError(
                    "the selected columns separate the classes, so their fit is infinite and has "
                    "no Gaussian approximation; it needs more data or fewer columns"
                )
            inverse = np.linalg.inv(np.linalg.qr(np.sqrt(_weights(eta))[:, None] * H, mode="r"))
            cov = inverse[: len(signs)] @ inverse[: len(signs)].T
            estimate, sd = b[active] + self.penalty * cov @ signs, np.sqrt(cov.diagonal())
            growth = rounded(cov / sd[:, None] * signs, sd, PARALLEL)
            estimate, sd = (part[None] / self.spreads[active] for part in (estimate, sd))
            yield (
                Targets(np.array([row]), estimate, sd, ROUTE),
                affine(abs(b[active]), growth[None]),
            )

    def chosen(self, key: Array) -> Chosen:
        note = "; ".join(filter(None, [self.note, ASYMPTOTIC]))
        return Chosen("beta", np.flatnonzero(key), False, self.design.names, note=note)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        """MSL is the logistic fit to the selected columns, with no penalty."""
        if interpretation != "naive" or effort.dps:
            self._refuse()
        keys, solutions = self.select(x), self._solutions(x)
        full, level = np.zeros(keys.shape), np.zeros(len(x))
        for row, (b, start) in enumerate(solutions):
            found = _refitted(self._columns(b), x[row], np.r_[b[b != 0], [start] * self.intercept])
            full[row, b != 0] = found[: np.count_nonzero(b)]
            level[row] = found[-1] if self.intercept else 0
        phi, full = expit(level[:, None] + full @ self.X.T), full / self.spreads
        own = np.reshape([b for b, _ in solutions], keys.shape) / self.spreads
        details = {"signs": keys.astype(np.int8), "coefficients": own}
        details |= {"intercept": level - full @ self.centres} if self.intercept else {}

        def theta(label: Label) -> Array:
            return full[self.keys.matching(keys, label)][:, np.asarray(label) != 0]

        return Estimate(
            selected=self.keys.selected(keys),
            phi=phi,
            theta=self.keys.lookup(theta),
            converged=np.isfinite(phi).all(axis=1),
            details=details,
            route=Route("maximum likelihood", 1e-10),
        )

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise DerivationError(
            'family="binomial" gives select, infer and the MSL estimate; the rest needs the exact '
            "law of the selection, which the Gaussian approximation does not give"
        )

    draw = probabilities = bound = risk = derive = fixed = true_label = _refuse


def _refitted(H: Array, y: Array, start: Array) -> Array:
    """NaN if the columns separate the classes."""

    def likelihood(theta: Array, rows: Array) -> Jet:
        eta = theta @ H.T
        miss = np.where(y, expit(-eta), -expit(eta))
        return _log_likelihood(y, eta), miss @ H, -(H.T * _weights(eta)[:, None]) @ H

    if not len(start):
        return start
    theta, converged = maximise(likelihood, start[None])
    return np.where(converged, theta[0], np.nan)
