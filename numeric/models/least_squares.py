"""The parameters in which a Gaussian's mean is affine, by linear algebra."""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array, stack_parts
from postselect.numeric.models.compiled import Compiled


def least_squares(numeric: Compiled, root: Array | None) -> Callable[[Array], tuple[Array, Array]]:
    """The ML estimator of a linear Gaussian model, whose covariance has Cholesky factor `root`."""
    d, model = numeric.dimension, numeric.model
    offset = numeric.mean(np.zeros(d))
    solver, is_identified = None, True
    if model.mean != model.params or model.complex:
        design = numeric.mean(np.eye(d)) - offset
        white = (design if root is None else np.linalg.solve(root, design)).reshape(d, -1)
        flat = _stacked(white, numeric)
        lengths = np.maximum(np.linalg.norm(flat, axis=1), 1e-300)
        solver = np.linalg.pinv(flat / lengths[:, None], 1e-13) / lengths
        is_identified = round(np.sum(flat.T * solver)) == d
        if model.complex:
            solver = solver[: offset.size] - 1j * solver[offset.size :]
        if root is not None:
            solver = np.linalg.solve(root.T, solver.reshape(len(root), -1)).reshape(-1, d)

    def estimate(x: Array) -> tuple[Array, Array]:
        x = x.reshape(len(x), *offset.shape, numeric.size // offset.size)
        residual = ((x.mean(axis=3) if x.shape[3] > 1 else x[..., 0]) - offset).reshape(
            -1, offset.size
        )
        theta = residual if solver is None else np.real(residual @ solver)
        return theta, numeric.admits(theta) & is_identified

    return estimate


def _stacked(array: Array, numeric: Compiled) -> Array:
    """A complex model's vectors as real ones of twice the length."""
    return stack_parts(array) if numeric.model.complex else array
