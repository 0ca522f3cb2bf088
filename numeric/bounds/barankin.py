"""Barankin bounds: what an estimate's covariance with the likelihood ratios of test points forces.

With Δ the changes of the estimand and Ψ = E[LLᵀ], the bound is Δ(Ψ − 11ᵀ)⁻¹Δᵀ. Ψ overflows, so it
is scaled to a correlation matrix while it is still a logarithm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath, working_digits
from postselect.numeric.bounds.offsets import Side
from postselect.numeric.bounds.projection import generalised_inverse, units
from postselect.numeric.bounds.ratios import expm1, ratio_moments
from postselect.numeric.models.arithmetic import floats, is_finite, real
from postselect.numeric.models.batches import Values
from postselect.numeric.models.gaussian_moments import moments
from postselect.numeric.models.information import TARGET, Evaluation, for_derivatives
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.values import parameter_vector
from postselect.symbolic.bounds.closed_form import slope_of
from postselect.symbolic.errors import DerivationError, InputError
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
    offsets: Sequence[Sequence[Any]] | None,
    crb: Evaluation | None,
    values: Values,
    dps: int | None,
) -> BarankinEvaluation:
    """At one point, given the CRB there if one applies. An offset has an entry for each block."""
    points = _TestPoints(model, of, values)
    with np.errstate(all="ignore"):
        best = points.best(crb) if offsets is None else None
        for digits in [dps + 15, dps + 60] if dps else [None, 30, 120]:
            with working_digits(digits):
                found = points.bound(
                    points.numbers(offsets, digits) if best is None else best, crb, digits
                )
            cost = len(found.test_points) ** 2 * points.cost
            if found.accuracy <= (10.0**-dps if dps else TARGET) or (
                cost > MOST_REFINED and not dps
            ):
                break
    if isinstance(found.failure, Exception):
        raise found.failure
    matrix, used = found.matrix if dps else floats(found.matrix), floats(found.test_points)
    theta, accuracy = (
        floats(points.theta),
        max(min(found.accuracy, found.error), 0 if dps else 1e-14),
    )
    return BarankinEvaluation(matrix, theta, None, None, found.method, accuracy, used)


@dataclass(frozen=True)
class _Found:
    matrix: Array
    test_points: Array
    method: str
    error: float
    """Relative, for the test points that could be told apart."""
    accuracy: float
    """The same, or infinite if some could not."""
    failure: Exception | None = None


class _TestPoints:
    def __init__(self, model: Model, of: Any, values: Values) -> None:
        self.numeric, self.of = NumericModel(as_gaussian(model) or model, values), of
        self.theta = parameter_vector(self.numeric)
        self._estimand = (lambda theta: theta) if of is None else self.numeric.function(of)
        gaussian = self.numeric.model
        self.cost = 10**5 if gaussian.mean is None else self.numeric.size
        if gaussian.mean is not None and gaussian.variance is None:
            self.cost += self.numeric.whole(gaussian.data.rows) ** 3

    def change(self, offsets: Array) -> Array:
        """Of the estimand, (b, r)."""
        theta = to_mpmath(self.theta) if is_exact(offsets) else floats(self.theta)
        points = real(self._estimand(np.vstack([theta, theta + offsets]))).reshape(
            len(offsets) + 1, -1
        )
        return points[1:] - points[0]

    def numbers(self, offsets: Any, digits: int | None) -> Array:
        theta = (to_mpmath if digits else floats)(self.theta)
        rows = []
        for offset in offsets:
            parts = [real(part).ravel() for part in self.numeric.function(list(offset))(theta)]
            widths = self.numeric.widths
            pairs = list(zip(parts, widths, strict=True))
            if any(len(part) != width and np.any(part != 0) for part, width in pairs):
                raise InputError(f"a test point's entries must have the lengths {widths}")
            rows.append(np.concatenate([np.resize(part, width) for part, width in pairs]))
            if not self.numeric.admits(floats(theta + rows[-1])):
                raise _outside(rows[-1])
        return np.array(rows)

    def best(self, crb: Evaluation | None) -> Array:
        """For each function, the offset along one parameter that beats the CRB by most, if any."""
        theta, numeric = floats(self.theta), self.numeric
        moment, d = ratio_moments(numeric, theta), len(theta)
        count = self.change(np.zeros((1, d))).shape[1]
        tops = np.log(floats(np.diagonal(crb.matrix))) + 1e-9 if crb else np.full(count, -np.inf)
        information = floats(np.diagonal(crb.B)) if crb and crb.B is not None else np.zeros(d)
        blocks = [
            b
            for b, width in zip(numeric.model.blocks, numeric.widths, strict=True)
            for _ in range(width)
        ]
        best = np.zeros((count, d))
        for k, sign in ((k, sign) for k in range(d) for sign in (1, -1)):
            axis = sign * np.eye(d)[k]
            probes = np.outer(np.array([1e-3, 0.3]) * (abs(theta[k]) or 1), axis)
            if not len(moving := np.flatnonzero(np.any(self.change(probes) != 0, axis=0))):
                continue

            def log_moment(h: Array, axis: Array = axis) -> Array:
                offsets = np.outer(h, axis)
                return moment(offsets, offsets)

            room = abs(numeric.limits[k, int(sign > 0)] - theta[k])
            if room == 0:
                continue
            oscillates = blocks[k] in _angles(numeric.model)
            side = Side(
                str(numeric.names[k]),
                log_moment,
                room,
                information[k],
                abs(theta[k]) or 1,
                oscillates,
            )
            scan = side.scan()
            for j in moving:
                distance, top = side.best(scan, partial(self._change_along, axis, j))
                if top > tops[j] + 1e-9:
                    best[j], tops[j] = distance * axis, top
        return np.unique(best[best.any(axis=1)], axis=0)

    def _change_along(self, axis: Array, function: int, distances: Array) -> Array:
        return self.change(np.outer(distances, axis))[:, function]

    def bound(self, offsets: Array, crb: Evaluation | None, digits: int | None) -> _Found:
        as_numbers = to_mpmath if digits else floats
        theta, offsets = as_numbers(self.theta), as_numbers(offsets)
        moment = ratio_moments(self.numeric, theta)
        own = moment(offsets, offsets) if len(offsets) else np.empty(0)
        if np.any(is_outside := np.isnan(floats(own))):
            raise _outside(offsets[is_outside][0])
        # A ratio with no variance to speak of says nothing; nor does one with an infinite variance.
        counts = is_finite(own) & np.any(offsets != 0, axis=1)
        offsets, own = offsets[counts], own[counts]
        if not len(offsets):
            if crb is None:
                raise DerivationError(
                    "no test point has a likelihood ratio of finite variance; each must give only "
                    "data that the true parameters can give"
                )
            return _Found(crb.matrix, offsets, f"the CRB, by {crb.method}", *[crb.accuracy] * 2)
        i, j = np.triu_indices(len(offsets), 1)
        logs = np.diag(own)
        if len(i):
            logs[i, j] = logs[j, i] = moment(offsets[i], offsets[j])
        if not is_finite(logs).all():
            raise _outside(offsets[np.argwhere(~is_finite(logs))[0, 0]])
        # log|Ψ − 1|, whichever side of 1 it is on.
        sizes = np.maximum(logs, 0) + log(-expm1(-np.abs(logs)))
        if np.any(own < 1e-24):
            raise _aliased(offsets[own < 1e-24][0])
        half = np.diagonal(sizes) / 2
        correlation = np.sign(floats(logs)) * exp(sizes - half - half[:, None])
        change = self.change(offsets).T * exp(-half)
        if not is_finite(change).all():
            raise InputError("`of` is not finite at a test point")
        is_joint = crb is not None and len(change) > 1
        if is_joint:
            correlation, change = self._with_scores(theta, offsets, exp(-half), correlation, change)
        noise = moment.error * len(correlation) * (1 + min(float(own.max()), 100))
        inverse, least, null = generalised_inverse(correlation, 1000 * noise)
        matrix, error = change @ inverse @ change.T, float(noise / least)
        size = np.abs(change) @ np.abs(null)
        is_whole = not np.any(np.abs(change @ null) > 1000 * noise * size)
        dropped = int(np.any(np.abs(floats(null)) > 0.5, axis=0).sum())
        method = moment.method + f", without {dropped} test points that others nearly repeat" * (
            not is_whole
        )
        accuracy = error if is_whole else np.inf
        if crb is not None and not is_joint and matrix <= crb.matrix:
            return _Found(
                crb.matrix, offsets[:0], f"the CRB, by {crb.method}", crb.accuracy, accuracy
            )
        return _Found((matrix + matrix.T) / 2, offsets, method, error, accuracy)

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


def _aliased(offset: Array) -> DerivationError:
    return DerivationError(
        f"the test point θ + {floats(offset)} gives the same distribution as θ, so no estimate is "
        "unbiased at both; leave it out"
    )
