"""Batched linear algebra that works on float64 and on mpmath numbers alike."""

from typing import Any

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath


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


def sandwich(A: Array, B: Array) -> Array:
    """A⁻¹ B A⁻¹ for symmetric A and B, as in (6) and (58)."""
    product = solve(A, solve(A, B).mT)
    return (product + product.mT) / 2
