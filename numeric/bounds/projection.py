"""D·A⁻BA⁻·Dᵀ for a batch of matrices that may be singular, along the directions that are free."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import GUARD_DIGITS, Array, is_exact, working_digits
from postselect.numeric.models.arithmetic import distance, floats, rounding
from postselect.numeric.models.batches import Values, picked, swept
from postselect.numeric.models.information import (
    TARGET,
    TOLERABLE,
    Evaluation,
    missing,
    trial_values,
)
from postselect.symbolic.errors import ConvergenceError, DerivationError
from postselect.symbolic.models.information import unidentified
from postselect.symbolic.models.model import Model

CANCELLED = 1e-10
"""A sum that is this small beside its terms is zero but for the rounding of the given values."""


def generalised_inverse(matrix: Array, floor: Any) -> tuple[Array, Array, Array]:
    """Of positive semidefinite matrices (…, d, d), by elimination on the pivots above `floor`.

    With it come the least pivot that was used, and columns that are zero or span the null space.
    """
    d = matrix.shape[-1]
    inverse, least = 0 * matrix, np.ones(matrix.shape[:-2])
    null = np.eye(d) + inverse
    for _ in range(d):
        diagonal = floats(np.diagonal(matrix, axis1=-2, axis2=-1))
        place, is_used = diagonal.argmax(axis=-1)[..., None, None], diagonal.max(axis=-1) > floor
        if not is_used.any():
            break
        column, direction = (np.take_along_axis(part, place, -1) for part in (matrix, null))
        pivot = np.where(is_used[..., None, None], np.take_along_axis(column, place, -2), np.inf)
        inverse = inverse + direction / pivot * direction.mT
        row = np.take_along_axis(matrix, place, -2) / pivot
        matrix, null = matrix - column * row, null - direction * row
        least = np.where(is_used, np.minimum(least, diagonal.max(axis=-1)), least)
    return inverse, least, null


def tangents(slopes: Array, scale: Array) -> Array:
    """Columns (…, d, d) that are zero or span the null space of `slopes` (…, k, d).

    Rows may be dependent. `scale` (…, d) is each coordinate's natural unit, which picks the pivots.
    """
    basis = np.eye(scale.shape[-1]) * scale[..., None] + 0 * slopes[..., :1, :]
    for k in range(slopes.shape[-2]):
        row = slopes[..., k : k + 1, :]
        row = _unless_cancelled(row @ basis, np.abs(row) @ np.abs(basis))
        place = np.abs(floats(row)).argmax(axis=-1)[..., None]
        pivot = np.take_along_axis(row, place, -1)
        change = np.take_along_axis(basis, place, -1) * (row / np.where(pivot == 0, 1, pivot))
        basis = _unless_cancelled(basis - change, np.abs(basis))
    return basis


def _unless_cancelled(total: Array, size: Array) -> Array:
    return np.where(np.abs(total) > CANCELLED * size, total, 0 * total)


def units(information: Array) -> Array:
    """Each parameter's standard error if the others were known; 1 where it has none."""
    diagonal = np.abs(np.diagonal(information, axis1=-2, axis2=-1))
    return np.where(diagonal > 0, diagonal, 1) ** -0.5


@dataclass(frozen=True)
class Projection:
    """The inverse of an information matrix along the columns of a basis."""

    inverse: Array
    null: Array
    """Columns that are zero, or directions along which there is no information."""
    error: Array
    """Relative, or infinite where the matrix has a negative direction."""

    @staticmethod
    def of(information: Array, error: Any, basis: Array | None = None) -> "Projection":
        basis = np.eye(information.shape[-1]) if basis is None else basis
        basis = basis * units(np.abs(basis.mT) @ np.abs(information) @ np.abs(basis))[..., None, :]
        noise = information.shape[-1] * (error + float(rounding(is_exact(information))))
        floor = np.maximum(100 * np.minimum(noise, 1e-12), CANCELLED**2.4)
        reduced = basis.mT @ information @ basis
        inverse, least, null = generalised_inverse(reduced, floor)
        is_semidefinite = np.abs(floats(reduced @ null)).max(axis=(-2, -1)) <= 100 * floor
        error = np.where(is_semidefinite, noise / least, np.inf)
        null = _unless_cancelled(null, np.abs(null).max(axis=-2, keepdims=True) / 1000)
        return Projection(basis @ inverse @ basis.mT, basis @ null, error)

    def lost(self, slope: Array) -> Array:
        """Along which columns of `null` (…, d) the functions with this Jacobian move."""
        size = np.abs(slope) @ np.abs(self.null)
        return np.any(np.abs(slope @ self.null) > CANCELLED / 100 * size, axis=-2)


@dataclass(frozen=True)
class Attempt:
    """Bounds (…, r, r) and their relative errors, with why any that is infinite is so."""

    matrix: Array
    error: Array
    failure: Exception | None
    details: Evaluation
    """It describes the result when that is for one point."""


def projected(
    projection: Projection,
    slope: Array | None,
    B: Array | None,
    names: Sequence[Any],
    details: Evaluation,
) -> Attempt:
    """The bound on the functions with Jacobian `slope`; a sandwich if there is a B."""
    slope = np.eye(len(names)) if slope is None else slope
    gain = slope @ projection.inverse
    matrix = gain @ slope.mT if B is None else gain @ B @ gain.mT
    lost = projection.lost(slope)
    failure: Exception | None = None
    if lost.any():
        *point, column = np.argwhere(lost)[0]
        null = np.broadcast_to(projection.null, (*lost.shape, len(names)))
        direction = floats(null[(*point, ..., column)])
        weights = direction / direction[np.flatnonzero(direction)[0]]
        weights = [
            round(w) if abs(w - round(w)) <= 1e-6 * abs(w) else sp.Float(w, 4) for w in weights
        ]
        failure = unidentified(names, weights)
    elif not np.isfinite(floats(matrix)).all():
        failure = DerivationError("the derivatives of `of` are not finite at these values")
    is_bad = lost.any(axis=-1) | ~np.isfinite(floats(matrix)).all(axis=(-2, -1))
    error = np.where(is_bad, np.inf, projection.error)
    return Attempt((matrix + matrix.mT) / 2, error, failure, details)


def settled(
    attempt: Callable[[Values, int | None], Attempt],
    values: Values,
    dps: int | None,
    goal: float = TARGET,
) -> Evaluation:
    """`attempt(values, digits)`, repeated with more digits at the points that miss `goal`."""

    def run(values: Values, digits: int | None) -> Attempt:
        with working_digits(digits), np.errstate(all="ignore"):
            return attempt(values, digits)

    digits = dps and dps + 15
    found = run(values, digits)
    matrix, error = np.array(found.matrix), np.array(found.error)
    is_sampled = found.details.is_sampled
    if not (dps or is_sampled) and (pending := ~(error <= goal)).any():
        digits = 25
        found = run(picked(values, pending) if swept(values) else values, digits)
        matrix[pending], error[pending] = floats(found.matrix), found.error
    worst = float(error.max(initial=0))
    if not worst <= (1 if is_sampled else 10.0 ** -min(dps, 300) if dps else TOLERABLE):
        raise found.failure or ConvergenceError(
            f"the bound only reached a relative error of {worst:.0e}"
        )
    details = found.details
    if not dps:
        theta, A, B = (
            x if x is None else floats(x) for x in (details.pseudo_true, details.A, details.B)
        )
        details = replace(details, pseudo_true=theta, A=A, B=B)
    method = details.method + (f", at {digits + GUARD_DIGITS} digits" if digits else "")
    return replace(details, matrix=matrix, method=method, accuracy=max(worst, 0 if dps else 1e-14))


def with_trials(
    evaluate: Callable[[Values], Evaluation], model: Model, truth: Model | None, values: Values
) -> Evaluation:
    """With trial values for the symbols that were left out, which must then make no difference."""
    values, trials = trial_values(model, truth, values)
    if not trials:
        return evaluate(values)
    first, second = (evaluate(values | trial) for trial in trials)
    slack = min(10 * max(first.accuracy, second.accuracy, 1e-14), TOLERABLE)
    if not np.all(distance(first.matrix, second.matrix) <= slack):
        raise missing(trials[0])
    return replace(first, pseudo_true=None, A=None, B=None)
