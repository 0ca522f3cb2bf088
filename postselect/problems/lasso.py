"""Regression after the lasso has chosen the columns."""

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import as_array, noise_level, positive_number
from postselect.numeric.structures.lasso import Lasso
from postselect.problem import Problem
from postselect.symbolic.errors import InputError


def lasso(X: ArrayLike, penalty: float, sigma: float = 1.0) -> Problem:
    """y = φ + noise; the minimiser of ½‖y − Xb‖² + penalty·‖b‖₁ selects a support and its signs.

    The columns are used as given, with no intercept, and may outnumber the rows. `.selected` is a
    mask, and `.theta` holds the active coefficients in column order. MSL is the least-squares
    refit; an estimate also has the `.signs` and the lasso's own `.coefficients`. `.models`,
    `.probabilities` and `derive` take a mask, which covers any signs, or `.signed[signs]`.
    """
    matrix = np.array(as_array(X, "X"))
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"X must be an N × M matrix with some entries, not shape {matrix.shape}")
    matrix.flags.writeable = False
    given = np.array(X).reshape(matrix.shape), sigma
    penalty, sigma = positive_number(penalty, "penalty"), noise_level(sigma)
    settings = {"N": len(matrix), "M": matrix.shape[1], "penalty": penalty, "sigma": sigma}
    solver = Lasso(matrix, penalty, sigma, given)
    return Problem.from_solver(solver, "lasso", {"X": matrix, **settings})
