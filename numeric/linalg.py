"""Batched linear algebra that works on float64 and on mpmath numbers alike."""

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, is_exact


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
            try:
                inverse = mpmath.inverse(mpmath.matrix(matrix[index].tolist()))
            except (ZeroDivisionError, TypeError) as error:
                raise np.linalg.LinAlgError("Singular matrix") from error
            solution[index] = np.array(inverse.tolist(), dtype=object) @ right[index]
    return solution


def sandwich(A: Array, B: Array) -> Array:
    """A⁻¹ B A⁻¹ for symmetric A and B, as in (6) and (58)."""
    product = solve(A, solve(A, B).mT)
    return (product + product.mT) / 2
