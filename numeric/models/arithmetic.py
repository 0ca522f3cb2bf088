"""Array operations that serve float64 and mpmath numbers alike."""

from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.linalg import solve
from postselect.symbolic.errors import InputError


def real(array: Any) -> Array:
    array = np.asarray(array)
    if not is_exact(array):
        return array.real
    return np.asarray(np.frompyfunc(mpmath.re, 1, 1)(array), object)


def cholesky(cov: Array) -> Array:
    try:
        if np.allclose(cov, cov.mT.conj(), rtol=1e-9, atol=1e-12 * np.abs(cov).max()):
            return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        pass
    raise InputError("the covariance is not symmetric and positive definite at these values")


def floats(value: Any) -> Array:
    """Numbers of any kind in double precision."""
    array = np.asarray(value)
    if array.dtype != object:
        return array.astype(np.result_type(array, float), copy=False)
    array = array.astype(complex)
    return array if array.imag.any() else array.real


def rounding(exact: bool) -> Any:
    """The relative error of one operation, in mpmath at its present precision or in float64."""
    return +mpmath.mp.eps if exact else 2e-16


def distance(a: Array, b: Array) -> Array:
    """The largest difference between matrices (…, d, d), on the scale of the diagonal of `a`."""
    scale = np.abs(floats(np.diagonal(a, axis1=-2, axis2=-1))) ** 0.5
    scale = np.where(scale > 0, scale, 1)
    return np.max(np.abs(floats(a - b)) / scale[..., None] / scale[..., None, :], axis=(-2, -1))


def is_finite(array: Array) -> Array:
    if not is_exact(array):
        return np.isfinite(array)
    return np.frompyfunc(mpmath.isfinite, 1, 1)(array).astype(bool)


def finite_or(array: Array, other: float) -> Array:
    """The real, finite entries of `array`, and `other` in place of the rest."""
    return np.where(
        is_finite(array) & (real(array) == array),
        real(array),
        mpmath.mpf(other) if is_exact(array) else other,
    )


def inner(left: Array, right: Array) -> Array:
    """Re tr(leftᵢᴴ rightⱼ)."""
    return real(np.conj(left).reshape(len(left), -1) @ right.reshape(len(right), -1).T)


def inverse(matrix: Array) -> Array:
    """Of a symmetric matrix, which is first scaled to a unit diagonal."""
    scale = np.abs(np.diagonal(matrix))[:, None] ** -0.5
    result = solve(matrix * scale * scale.T, np.eye(len(matrix))) * scale * scale.T
    return (result + result.T) / 2


def conditioning(matrix: Array, unit: float) -> tuple[float, list[Any] | None]:
    """The scaled condition number of a symmetric matrix, negative if it is indefinite.

    With it comes a null vector, unless the matrix is positive definite beyond rounding of `unit`.
    """
    scale = np.abs(np.diagonal(matrix)) ** 0.5
    scale = np.where(scale > 0, scale, 1)
    scaled = matrix / np.outer(scale, scale)
    if is_exact(matrix):
        values = mpmath.eigsy(mpmath.matrix(scaled.tolist()), eigvals_only=True)
    else:
        values = np.linalg.eigvalsh(scaled)
    least, most, noise = values[0], max(values[len(matrix) - 1], 1), 100 * len(matrix) * unit
    if least > noise:
        return float(most / least), None
    direction = np.linalg.eigh(floats(scaled))[1][:, 0]
    direction = np.where(np.abs(direction) > 1e-7, direction, 0) / floats(scale)
    direction = direction / direction[np.flatnonzero(direction)[0]]
    weights = [
        int(round(w)) if abs(w - round(w)) <= 1e-6 * abs(w) else sp.Float(w, 4) for w in direction
    ]
    return -np.inf if least < -noise else np.inf, weights
