"""Bounds under equality constraints g(θ) = 0, of which there may be none.

The information is inverted along the constraints' tangent space, where it may still be singular.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, to_mpmath
from postselect.numeric.bounds.projection import (
    Attempt,
    Projection,
    projected,
    settled,
    tangents,
    units,
    with_trials,
)
from postselect.numeric.models.arithmetic import distance, floats, real, rounding
from postselect.numeric.models.axes import DISAGREEMENT, Unsearchable
from postselect.numeric.models.batches import Batch, Values, shape_of
from postselect.numeric.models.fisher import fisher
from postselect.numeric.models.gaussian_moments import moments
from postselect.numeric.models.guesses import HITS, scattered
from postselect.numeric.models.information import TARGET, TOLERABLE, Evaluation, Pair, evaluate
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import Moments, SampledMoments
from postselect.numeric.newton import Jet, maximise
from postselect.symbolic.bounds.closed_form import slope_of
from postselect.symbolic.bounds.constraints import Constraints
from postselect.symbolic.errors import (
    ConvergenceError,
    DerivationError,
    InputError,
    PostselectError,
)
from postselect.symbolic.matrices.calculus import hessian
from postselect.symbolic.matrices.structure import real_matrix
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

FEASIBLE = 1e-7
"""How nearly a point must meet a constraint, beside the size of the constraint's terms."""
STARTS = (32, 64, 128)
MOST_STEPS = 50


def constrained(
    model: Model,
    truth: Model | None,
    of: Any,
    constraints: Constraints,
    values: Values,
    dps: int | None,
) -> Evaluation:
    """For checked `values`. Those of a CRB may be arrays."""
    left_out = set(model.blocks) - set(values)
    checked = [not named_symbols(g) & left_out for g in constraints]

    def run(values: Values) -> Evaluation:
        numeric = NumericModel(model, values)
        if truth is not None:
            attempt = _Misspecified(model, truth, of, constraints, values).attempt
        else:
            attempt = partial(_cramer_rao, model, of, constraints, checked)
        return settled(attempt, values, dps, TARGET if numeric.dimension <= 60 else TOLERABLE)

    return with_trials(run, model, truth, values)


def _cramer_rao(
    model: Model,
    of: Any,
    constraints: Constraints,
    checked: Sequence[bool],
    values: Values,
    digits: int | None,
) -> Attempt:
    batch, shape = Batch(values, bool(digits)), shape_of(values)

    def rows(exprs: Sequence[Any]) -> Array:
        parts = [real(batch(e if e.is_Matrix else sp.ImmutableMatrix([e]))) for e in exprs]
        return np.concatenate([np.broadcast_to(p, shape + p.shape[-2:]) for p in parts], axis=-2)

    slopes = [rows([slope_of(g, model)]) for g in constraints]
    for g, slope, is_checked in zip(constraints, slopes, checked, strict=True):
        if is_checked:
            _require_met(g, *map(floats, (rows([g]), slope, rows(model.blocks))))
    J, error = fisher(model, values, digits)
    basis = tangents(np.concatenate(slopes, axis=-2), units(J)) if constraints else None
    gradient = None if of is None else real(batch(slope_of(of, model)))
    theta = rows(model.blocks)[..., 0]
    details = Evaluation(J, theta, -J, J, "Fisher's information, inverted where θ is free", 0)
    names = NumericModel(model, values).names
    return projected(Projection.of(J, error, basis), gradient, None, names, details)


def _require_met(g: sp.MatrixExpr, value: Array, slope: Array, theta: Array) -> None:
    name = g[0] if isinstance(g, sp.MatrixBase) else g
    size = np.abs(slope) @ (np.abs(theta) + 1e-7 * np.abs(theta).max(axis=-2, keepdims=True))
    if not np.isfinite(value + size).all():
        raise InputError(f"the constraint {name} = 0 is not smooth at these values")
    if np.any(is_broken := np.abs(value) > FEASIBLE * size):
        raise InputError(
            f"these values break the constraint {name} = 0, by {value[is_broken][0]:.3g}; give a "
            "point that meets it to 7 digits"
        )
    if not slope.any(axis=(-2, -1)).all():
        raise DerivationError(
            f"the constraint {name} = 0 has no slope at these values, so it rules out no "
            "direction; write it without a square or a product that vanishes twice"
        )


class _Misspecified:
    """The MCRB at the θ that maximises E[log f] on the constraints.

    The mean score need not vanish there, so A is the Hessian of the Lagrangian.
    """

    def __init__(
        self, model: Model, truth: Model, of: Any, constraints: Constraints, values: Values
    ) -> None:
        self.pair, self.numeric = (
            Pair(model, truth, None, dict(values)),
            NumericModel(model, values),
        )
        self.of, self.values = of, values
        self._parts = [self._compiled(g) for g in constraints]
        with np.errstate(all="ignore"):
            self.peak = self._search(
                moments(self.pair.assumed, self.pair.truth, floats(self.pair.phi))
            )

    def _compiled(self, g: sp.MatrixExpr) -> tuple[Any, Any]:
        model, weights = self.numeric.model, real_matrix("Lagrange multipliers", g.rows)
        bend = hessian(sp.Trace(weights.T * g), model.params, complex=False)
        return self.numeric.function([g, slope_of(g, model)]), self.numeric.function(
            bend, [weights]
        )

    def _constraints(self, theta: Array) -> tuple[Array, Array]:
        """g (b, k, 1) and its Jacobian (b, k, d)."""
        b, d = theta.shape
        found = [first(theta) for first, _ in self._parts] or [(0 * theta[:, :1], 0 * theta)]
        return (
            np.hstack([real(g).reshape(b, -1, 1) for g, _ in found]),
            np.hstack([real(slope).reshape(b, -1, d) for _, slope in found]),
        )

    def _normal(self, slope: Array, scale: Array) -> Array:
        """The right inverse of the Jacobian that moves θ least, in units of `scale`."""
        towards = (slope * scale**2).mT
        return towards @ Projection.of(slope @ towards, 0).inverse

    def _onto_constraints(self, theta: Array, scale: Array) -> Array:
        """By Newton's method; NaN where that fails."""
        for _ in range(30):
            g, slope = self._constraints(theta)
            step = (self._normal(slope, scale) @ g)[..., 0]
            theta = theta - step
            if not np.any(np.abs(step) > 1e-13 * (np.abs(theta) + scale)):
                break
        size = np.abs(slope) @ (np.abs(theta) + 1e-5 * scale)[..., None]
        return np.where(np.all(np.abs(g) <= FEASIBLE * size, axis=1), theta, np.nan)

    def _lagrangian(
        self, theta: Array, jet: Jet, scale: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Its gradient and Hessian, the constraints' Jacobian, and the step back onto them."""
        g, slope = self._constraints(theta)
        normal = self._normal(slope, scale)
        weights, A = (jet[1][:, None] @ normal)[:, 0], jet[2]
        gradient = jet[1] - (weights[:, None] @ slope)[:, 0]
        for first, second in self._parts:
            count = np.size(first(theta[0])[0])
            own, weights = weights[:, :count], weights[:, count:]
            A = A - real(second(theta, own)).reshape(A.shape)
        return gradient, A, slope, (normal @ g)[..., 0]

    def _centres(self) -> Array:
        """The truth's own values, and the peak without constraints if there is one."""
        pair, (low, high) = self.pair, self.numeric.limits.T
        inside = np.where(np.isfinite(low + high), (low + high) / 2, np.clip(1, low + 1, high - 1))
        centres = [np.where(np.isnan(pair.hint), inside, pair.hint)]
        if self._parts:
            with suppress(PostselectError):
                centres.append(np.asarray(evaluate(*pair.arguments, None).pseudo_true))
        return np.array(centres)

    def _search(self, route: Moments) -> Array:
        """The highest point, from more and more starts until there is reason to trust it."""
        centres, rng, limits = self._centres(), np.random.default_rng(0), self.numeric.limits
        ceiling = route.rough_jet(centres[1:])[0][0] if len(centres) > 1 else np.inf
        theta, heights = centres[:0], np.empty(0)
        for count in STARTS:
            starts = scattered(np.tile(centres[-1], (count, 1)), limits, rng)
            ends, tops = self._climbed(
                route, starts if len(theta) else np.vstack([centres, starts])
            )
            theta, heights = np.vstack([theta, ends]), np.append(heights, tops)
            if not np.isfinite(top := heights.max()):
                continue
            is_hit = heights > top - 1e-6 * (1 + abs(top))
            # Rivals far below matter little if the constraints cost next to nothing.
            lead = top - heights.max(where=~is_hit, initial=-np.inf)
            is_sure = is_hit.sum() >= HITS or lead > 4 * (ceiling - top)
            if is_sure or (count == STARTS[-1] and (self.numeric.model.start or lead == np.inf)):
                theta = theta[heights >= top - 1e-11 * (1 + abs(top))]
                return theta[[np.abs(theta - centres[-1]).sum(axis=1).argmin()]]
        if np.isfinite(top):
            raise Unsearchable(DISAGREEMENT)
        raise ConvergenceError(
            "no θ that meets the constraints was found; check that they can hold together, or "
            "give the Model start="
        )

    def _climbed(self, route: Moments, theta: Array) -> tuple[Array, Array]:
        """Where climbs along the constraints end, and how high."""
        scale = np.nan_to_num(np.nanmedian(units(route.rough_jet(theta)[2]), axis=0), nan=1)

        def on_constraints(theta: Array, _: Any = None) -> Jet:
            theta = self._onto_constraints(theta, scale)
            is_lost = np.isnan(theta.sum(axis=1))
            jet = route.rough_jet(np.where(is_lost[:, None], scale, theta))
            gradient, A, slope, _ = self._lagrangian(theta, jet, scale)
            across = self._normal(slope, scale) @ slope
            along = np.eye(len(scale)) - across
            bend = along.mT @ A @ along - (across.mT / scale**2) @ across
            return np.where(is_lost, -np.inf, jet[0]), gradient, bend

        # One step at a time, since each must start on the constraints.
        theta, rows = self._onto_constraints(theta, scale), np.arange(len(theta))
        for _ in range(MOST_STEPS):
            moved = maximise(on_constraints, theta[rows], 1e-6, lambda at: np.zeros(len(at), bool))[
                0
            ]
            moved = self._onto_constraints(moved, scale)
            is_moving = np.any(np.abs(moved - theta[rows]) > 1e-5 * (np.abs(moved) + scale), axis=1)
            theta[rows], rows = moved, rows[is_moving]
            if not len(rows):
                break
        return theta, np.nan_to_num(on_constraints(theta)[0], nan=-np.inf, neginf=-np.inf)

    def attempt(self, _: Values, digits: int | None) -> Attempt:
        pair, as_numbers = self.pair, to_mpmath if digits else floats
        route, theta = (
            moments(pair.assumed, pair.truth, as_numbers(pair.phi)),
            as_numbers(self.peak),
        )
        unit, move = float(rounding(bool(digits))), np.inf
        for _step in range(12):
            jet = route.jet(theta)
            scale = units(jet[2])[0]
            gradient, A, slope, back = (part[0] for part in self._lagrangian(theta, jet, scale))
            basis = tangents(slope, scale)
            projection = Projection.of(-A, max(route.error, min(move, 1e-12)), basis)
            if move < 1e4 * unit + 10 * route.error:
                break
            step = projection.inverse @ (gradient - A @ back) - back
            theta, move = theta + step, float(np.max(np.abs(step) / (np.abs(theta) + scale)))
        projection = Projection.of(-A, float(route.error) + unit, basis)
        if not (move < 1e-6 and np.isfinite(projection.error) and pair.assumed.admits(theta)):
            raise ConvergenceError(
                "the expected log-likelihood has no maximum on the constraints that could be "
                "found; it may lie on the edge of the parameter space. Give the Model start="
            )
        pair.check_models(theta[0], route.phi)
        B, of = route.B(theta[0]), self.of
        if of is not None:
            of = real(self.numeric.function(slope_of(of, self.numeric.model))(theta[0]))
            of = of.reshape(-1, len(B))
        method = f"{route.method}, with the pseudo-true vector by optimisation"
        totals = A * pair.copies, B * pair.copies
        details = Evaluation(B, theta[0], *totals, method, 0, is_sampled=route.is_sampled)
        found = projected(projection, of, B / pair.copies, self.numeric.names, details)
        if isinstance(route, SampledMoments) and found.failure is None:
            parts = [
                projected(
                    Projection.of(jet[2][0] - A - a, 0, basis),
                    of,
                    b / pair.copies,
                    self.numeric.names,
                    details,
                ).matrix
                for *_, a, b in route.batches(theta[0])
            ]
            spread = distance(
                found.matrix, found.matrix + np.std(parts, axis=0, ddof=1) / len(parts) ** 0.5
            )
            return Attempt(found.matrix, np.hypot(spread, route.error), None, details)
        return found
