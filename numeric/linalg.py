"""Batched linear algebra that works on float64 and on mpmath numbers alike."""

from typing import Any

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath

_LARGEST_SWEPT = 6
"""For larger matrices, one call of LAPACK for each beats array operations on all of them."""


def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ right, for (..., n, n) and (..., n, m). A singular matrix raises LinAlgError."""
    if not is_exact(matrix, right):
        return np.linalg.solve(matrix, right)
    batch = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    matrix = np.broadcast_to(matrix, batch + matrix.shape[-2:])
    right = np.broadcast_to(right, batch + right.shape[-2:])
    solution = np.empty(right.shape, dtype=object)
    if solution.size:
        for index in np.ndindex(batch):
            determinant, solution[index] = _eliminate(matrix[index], right[index])
            if determinant == 0:
                raise np.linalg.LinAlgError("Singular matrix")
    return solution


def exact_determinant(matrix: Array) -> Any:
    """The determinant of one matrix, at the current mpmath precision."""
    return _eliminate(matrix, matrix[:, :0])[0]


def _eliminate(matrix: Array, right: Array) -> tuple[Any, Array]:
    """det(matrix) and matrix⁻¹ right, by Gauss-Jordan elimination with row pivoting.

    mpmath's own routines call a matrix singular when its entries merely differ greatly in scale.
    """
    n = len(matrix)
    rows = to_mpmath(np.hstack([matrix.astype(object), right.astype(object)]))
    scales = [max(map(abs, row[:n])) or 1 for row in rows]
    determinant = mpmath.mpf(1)
    for k in range(n):
        best = max(range(k, n), key=lambda row: abs(rows[row, k]) / scales[row])
        rows[[k, best]], scales[best] = rows[[best, k]], scales[k]
        determinant *= rows[k, k] if best == k else -rows[k, k]
        if determinant == 0:
            break
        rows[k, k:] = rows[k, k:] / rows[k, k]
        others = np.arange(n) != k
        rows[others, k:] -= rows[others, k, None] * rows[k, k:]
    return determinant, rows[:, n:]


def definite_inverse(matrix: Array) -> tuple[Array, Array]:
    """The inverses of Hermitian matrices, and their condition numbers at a unit diagonal.

    The condition number is infinite where a matrix is not positive definite.
    """
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    is_definite = np.all(_rounded(diagonal).real > 0, axis=-1)
    scale = np.where(is_definite[..., None], np.abs(diagonal), 1) ** -0.5
    scale = scale[..., None] * scale[..., None, :]
    scaled = matrix * scale
    invert = _by_sweeps if is_exact(matrix) or matrix.shape[-1] <= _LARGEST_SWEPT else _by_lapack
    inverse, is_definite = invert(scaled, is_definite)
    condition = _norm(scaled) * _norm(inverse)
    return inverse * scale, np.where(is_definite & (condition < np.inf), condition, np.inf)


def _norm(matrix: Array) -> Array:
    return np.einsum("...ij->...i", np.abs(_rounded(matrix))).max(axis=-1)


def _rounded(array: Array) -> Array:
    return array.astype(complex) if is_exact(array) else array


def _by_sweeps(matrix: Array, is_definite: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination on all the matrices at once, which checks each pivot's sign."""
    work = np.array(np.moveaxis(matrix, (-2, -1), (0, 1)), order="C")
    for k in range(len(work)):
        is_definite = is_definite & (_rounded(work[k, k : k + 1]).real[0] > 0)
        pivot = np.where(is_definite, work[k, k : k + 1], 1)
        row, column = work[k] / pivot, work[:, k].copy()
        work -= column[:, None] * row
        work[k], work[:, k] = row, -column / pivot
        work[k, k : k + 1] = 1 / pivot
    return np.moveaxis(work, (0, 1), (-2, -1)), is_definite


def _by_lapack(matrix: Array, is_definite: Array) -> tuple[Array, Array]:
    is_definite = is_definite & np.isfinite(matrix).all(axis=(-2, -1))

    def safe() -> Array:
        return np.where(is_definite[..., None, None], matrix, np.eye(matrix.shape[-1]))

    try:
        np.linalg.cholesky(matrix := matrix if is_definite.all() else safe())
        return np.linalg.inv(matrix), is_definite
    except np.linalg.LinAlgError:
        is_definite = is_definite & (np.linalg.eigvalsh(matrix)[..., 0] > 1e-14)
        return np.linalg.inv(safe()), is_definite


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of one Hermitian matrix in rising order, and its eigenvectors."""
    if not is_exact(matrix):
        return np.linalg.eigh(matrix)
    values, vectors = mpmath.eigh(mpmath.matrix(matrix.tolist()))
    return np.array(list(values), object), np.array(vectors.tolist(), object)


def sandwich(A: Array, B: Array) -> Array:
    """A⁻¹ B A⁻¹ for symmetric A and B, as in (6) and (58)."""
    product = solve(A, solve(A, B).mT)
    return (product + product.mT) / 2
