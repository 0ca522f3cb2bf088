"""Estimation after choosing how many columns to keep."""

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import positive_number
from postselect.numeric.structures.order import Order
from postselect.numeric.structures.reduced import design_matrix
from postselect.problem import Problem
from postselect.symbolic.errors import InputError

MAX_PENALTY = 1e15


def order_selection(X: ArrayLike, penalty: str | float, sigma: float = 1.0) -> Problem:
    """x = φ + white noise. Candidate k, for k = 0 to M, is φ = X[:, :k] θ.

    The rule takes the k with the least RSS/σ² + penalty·k, and the smaller k in a tie.

    Args:
        X: (N, M), of full column rank, with its columns in the order in which they enter.
        penalty: "aic" (2), "bic" or "mdl" (log N), or a number that is not negative.
        sigma: The noise's standard deviation, which is known.
    """
    matrix, given = design_matrix(X)
    size, columns = matrix.shape
    if columns > size:
        raise InputError(f"X must be an N × M matrix with M ≤ N, but has shape {matrix.shape}")
    cost = _cost(penalty, size)
    solver = Order(matrix, cost, sigma, (given, cost if isinstance(penalty, str) else penalty))
    settings = {"N": size, "M": columns, "penalty": cost, "sigma": solver.sigma}
    return Problem.from_solver(solver, "order_selection", {"X": matrix, **settings})


def _cost(penalty: str | float, size: int) -> float:
    if isinstance(penalty, str):
        named = {"aic": 2.0, "bic": float(np.log(size)), "mdl": float(np.log(size))}
        if penalty.lower() not in named:
            raise InputError(f"penalty must be 'aic', 'bic', 'mdl' or a number, not {penalty!r}")
        return named[penalty.lower()]
    cost = positive_number(penalty, "penalty", allow_zero=True)
    if cost > MAX_PENALTY:
        raise InputError(f"penalty is {cost:g}, past the limit of {MAX_PENALTY:g}")
    return cost
