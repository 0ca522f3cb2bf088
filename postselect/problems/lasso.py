"""Regression after the lasso has chosen the columns."""

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import as_given, noise_level, positive_number
from postselect.numeric.structures.lasso import Lasso
from postselect.numeric.structures.reduced import design_matrix
from postselect.problem import Problem
from postselect.symbolic.errors import InputError


def lasso(X: ArrayLike, penalty: float, sigma: float = 1.0) -> Problem:
    """y = φ + noise; the minimiser of ½‖y − Xb‖² + penalty·‖b‖₁ selects a support and its signs.

    The columns are used as given, with no intercept, and may outnumber the rows. `.selected` is a
    mask, and `.theta` holds the active coefficients in column order. MSL is the least-squares
    refit; an estimate also has the `.signs` and the lasso's own `.coefficients`. `.models`,
    `.probabilities` and `derive` take a mask, which covers any signs, or `.signed[signs]`.
    """
    matrix, exact = design_matrix(X)
    largest = np.abs(matrix).max(axis=0)
    if largest.max() > 1e100 or np.any(largest[largest > 0] < 1e-100):
        raise InputError("each column of X must be between 1e-100 and 1e100 in size; change units")
    given = exact, as_given(sigma, "sigma")
    penalty, sigma = positive_number(penalty, "penalty"), noise_level(sigma)
    settings = {"N": len(matrix), "M": matrix.shape[1], "penalty": penalty, "sigma": sigma}
    solver = Lasso(matrix, penalty, sigma, given)
    return Problem.from_solver(solver, "lasso", {"X": matrix, **settings})
