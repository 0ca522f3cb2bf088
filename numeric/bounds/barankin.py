"""Barankin bounds: what an estimate's covariance with the likelihood ratios of test points forces.

With Δ the changes of the estimand and Ψ = E[LLᵀ], the bound is Δ(Ψ − 11ᵀ)⁻¹Δᵀ. Ψ overflows, so it
is scaled to a correlation matrix while it is still a logarithm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath, working_digits
from postselect.numeric.bounds.offsets import Side
from postselect.numeric.bounds.projection import generalised_inverse, units
from postselect.numeric.bounds.ratios import RatioMoments, expm1, ratio_moments
from postselect.numeric.models.arithmetic import floats, is_finite, real, rounding
from postselect.numeric.models.batches import Values
from postselect.numeric.models.gaussian_moments import moments
from postselect.numeric.models.information import TARGET, TOLERABLE, Evaluation, for_derivatives
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.values import parameter_vector
from postselect.symbolic.bounds.barankin import Offset
from postselect.symbolic.bounds.closed_form import slope_of
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.gaussian_information import as_gaussian
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

MOST_REFINED = 10**6
"""Products of two numbers that may be taken with more digits, when test points crowd together."""


@dataclass(frozen=True, repr=False, eq=False)
class BarankinEvaluation(Evaluation):
    """`test_points` holds the offsets from θ that gave the bound; none if that is the CRB."""

    test_points: Array

    shown = ("matrix", "test_points", "method", "accuracy")  # type: ignore[assignment]


def barankin(
    model: Model,
    of: Any,
    offsets: Sequence[Offset] | None,
    crb: Evaluation | None,
    values: Values,
    dps: int | None,
) -> BarankinEvaluation:
    """At one point, given the CRB there if one applies."""
    points = _TestPoints(NumericModel(as_gaussian(model) or model, values), of, crb)
    with np.errstate(all="ignore"):
        best = points.best() if offsets is None else None
        for digits in [dps + 15, dps + 60] if dps else [None, 30, 120]:
            with working_digits(digits):
                theta = (to_mpmath if digits else floats)(points.theta)
                given = points.numbers(offsets, theta) if best is None else best
                found, is_whole = points.bound(theta, to_mpmath(given) if digits else given)
            if is_whole and found.accuracy <= (10.0 ** -min(dps, 300) if dps else TARGET):
                break
            if not dps and len(given) ** 2 * points.cost > MOST_REFINED:
                break
    if dps:
        return found
    return replace(found, matrix=floats(found.matrix), accuracy=max(found.accuracy, 1e-14))


class _TestPoints:
    def __init__(self, numeric: NumericModel, of: Any, crb: Evaluation | None) -> None:
        self.numeric, self.of, self.crb, model = numeric, of, crb, numeric.model
        self.theta = parameter_vector(numeric)
        self._estimand: Callable[[Array], Array] = (
            (lambda theta: theta) if of is None else numeric.function(of)
        )
        self.information = np.zeros(len(self.theta))
        if crb is not None and crb.B is not None:
            self.information = floats(np.diagonal(crb.B))
        self.cost = numeric.size
        """Of one moment, in products of two numbers."""
        if model.draws is not None:
            self.cost = 10**3 * (numeric.size if model.draws.term.has(INDEX) else 100)
        elif model.mean is not None and model.variance is None:
            self.cost = numeric.whole(model.data.rows) ** 3 + numeric.size * model.mean.has(
                *model.blocks
            )

    def change(self, theta: Array, offsets: Array) -> Array:
        """Of the estimand, (b, r)."""
        points = np.vstack([theta, theta + offsets])
        estimands = real(self._estimand(points)).reshape(len(points), -1)
        return estimands[1:] - estimands[0]

    def numbers(self, offsets: Any, theta: Array) -> Array:
        """(k, d), from an expression for each block of each offset."""
        widths, d = self.numeric.widths, len(theta)
        parts = self.numeric.function([part for offset in offsets for part in offset])(theta)
        if [np.size(part) for part in parts] != widths * len(offsets):
            raise InputError(f"a test point's offsets must have the lengths {widths}")
        rows = real(np.concatenate([np.ravel(part) for part in parts])).reshape(-1, d)
        if not (is_inside := self.numeric.admits(floats(theta + rows))).all():
            raise _outside(rows[~is_inside][0])
        return rows

    def best(self) -> Array:
        """For each function, the offset along one parameter that beats the CRB by most, if any."""
        theta = floats(self.theta)
        moment, d = ratio_moments(self.numeric, theta), len(theta)
        best = np.zeros((self.change(theta, np.zeros((1, d))).shape[1], d))
        tops = np.log(floats(np.diagonal(self.crb.matrix)) if self.crb else np.zeros(len(best)))
        for k, sign in product(range(d), (1, -1)):
            axis = sign * np.eye(d)[k]

            def change(distances: Array, function: Any, axis: Array = axis) -> Array:
                return self.change(theta, np.outer(distances, axis))[:, function]

            side = self._side(moment, k, axis)
            moving = np.any(change(side.size * np.array([1e-3, 0.3]), slice(None)) != 0, axis=0)
            for j in np.flatnonzero(moving & (side.room > 0)):
                distance, top = side.best(partial(change, function=j), tops[j])
                # A smaller gain is rounding, and the two sides of a symmetric model tie.
                if top > tops[j] + 1e-9:
                    best[j], tops[j] = distance * axis, top
        return np.unique(best[best.any(axis=1)], axis=0)

    def _side(self, moment: RatioMoments, k: int, axis: Array) -> Side:
        numeric, at = self.numeric, float(self.theta[k])

        def log_moment(distances: Array) -> Array:
            offsets = np.outer(distances, axis)
            return moment(offsets, offsets)

        block = numeric.model.blocks[np.searchsorted(np.cumsum(numeric.widths), k, "right")]
        return Side(
            name=str(numeric.names[k]),
            log_moment=log_moment,
            room=abs(numeric.limits[k, int(axis[k] > 0)] - at),
            information=self.information[k],
            size=abs(at) or 1,
            oscillates=block in _angles(numeric.model),
            most_steps=min(max(64 * numeric.size, 2**24 // self.cost), 2**18),
        )

    def bound(self, theta: Array, offsets: Array) -> tuple[BarankinEvaluation, bool]:
        """With whether every test point could be told from the others at this precision."""
        crb, moment = self.crb, ratio_moments(self.numeric, theta)
        offsets, logs = self._log_moments(moment, offsets)
        if not len(offsets):
            return self._the_crb(), True
        # log|Ψ − 1|, whichever side of 1 it is on.
        sizes = np.maximum(logs, 0) + log(-expm1(-np.abs(logs)))
        half = np.diagonal(sizes) / 2
        correlation = np.sign(floats(logs)) * exp(sizes - half - half[:, None])
        change = self.change(theta, offsets).T * exp(-half)
        if not is_finite(change).all():
            raise InputError("`of` is not finite at a test point")
        is_joint = crb is not None and len(change) > 1
        if is_joint:
            correlation, change = self._with_scores(theta, offsets, exp(-half), correlation, change)
        # θ + h keeps only some of the digits of a small h.
        lost = floats(np.abs(theta) @ (offsets != 0).T / np.abs(offsets).sum(axis=1)).max()
        noise = (
            moment.error * (1 + min(float(logs.max()), 100))
            + float(rounding(is_exact(theta))) * lost
        )
        noise *= len(correlation)
        inverse, least, null = generalised_inverse(correlation, noise / TOLERABLE)
        matrix = change @ inverse @ change.T
        is_whole = not np.any(np.abs(change @ null) > 1000 * noise * np.abs(change) @ np.abs(null))
        if crb is not None and not is_joint and matrix <= crb.matrix:
            return self._the_crb(), is_whole
        method = moment.method + ", less the test points that others nearly repeat" * (not is_whole)
        matrix, error = (matrix + matrix.T) / 2, float(noise / least)
        found = BarankinEvaluation(
            matrix, floats(theta), None, None, method, error, floats(offsets)
        )
        return found, is_whole

    def _the_crb(self) -> BarankinEvaluation:
        if (crb := self.crb) is None:
            raise DerivationError(
                "no test point has a likelihood ratio of finite variance; each must give only "
                "data that the true parameters can give"
            )
        method, none = f"the CRB, by {crb.method}", np.empty((0, len(self.theta)))
        return BarankinEvaluation(
            crb.matrix,
            crb.pseudo_true,
            crb.A,
            crb.B,
            method,
            crb.accuracy,
            none,
            is_sampled=crb.is_sampled,
        )

    def _log_moments(self, moment: RatioMoments, offsets: Array) -> tuple[Array, Array]:
        """The test points whose ratios have a finite variance, since no other counts, and log Ψ."""
        offsets = offsets[np.any(offsets != 0, axis=1)]
        own = moment(offsets, offsets) if len(offsets) else np.empty(0)
        if np.any(is_outside := np.isnan(floats(own))):
            raise _outside(offsets[is_outside][0])
        if np.any(is_alias := own <= 1e-22 * offsets**2 @ self.information):
            raise DerivationError(
                f"the test point θ + {floats(offsets[is_alias][0])} gives the same distribution as "
                "θ, so no estimate is unbiased at both; leave it out"
            )
        offsets, logs = offsets[is_finite(own)], np.diag(own[is_finite(own)])
        i, j = np.triu_indices(len(offsets), 1)
        if len(i):
            logs[i, j] = logs[j, i] = moment(offsets[i], offsets[j])
        if not is_finite(logs).all():
            raise _outside(offsets[np.argwhere(~is_finite(logs))[0, 0]])
        return offsets, logs

    def _with_scores(
        self, theta: Array, offsets: Array, scale: Array, correlation: Array, change: Array
    ) -> tuple[Array, Array]:
        """With the score beside the ratios. Their covariance is its mean under each test point."""
        assumed = for_derivatives(self.numeric)
        J = moments(assumed, assumed, theta).B(theta)
        truth = NumericModel(self.numeric.model, self.numeric.values)
        means = np.array(
            [moments(assumed, truth, theta + h).jet(theta[None])[1][0] for h in offsets]
        )
        slope, unit = np.eye(len(theta)), units(J)
        if self.of is not None:
            slope = real(self.numeric.function(slope_of(self.of, self.numeric.model))(theta))
        cross = means * unit * scale[:, None]
        whole = np.block([[J * unit * unit[:, None], cross.T], [cross, correlation]])
        return whole, np.hstack([slope.reshape(-1, len(theta)) * unit, change])


@lru_cache(maxsize=128)
def _angles(model: Model) -> set[sp.Basic]:
    """The symbols inside a sinusoid."""
    waves = model.log_pdf.atoms(sp.sin, sp.cos, sp.tan, sp.sinc, sp.exp)
    return named_symbols(*(wave for wave in waves if wave.func != sp.exp or wave.has(sp.I)))


def _outside(offset: Array) -> InputError:
    return InputError(
        f"the test point θ + {floats(offset)} is outside the model's range of parameters, or too "
        "far for quadrature; test points are offsets from the true θ"
    )
