"""Sparse recovery by orthogonal matching pursuit."""

from postselect.options import Columns, Df, Intercept, Sigma
from postselect.problem import Problem
from postselect.problems.forward_stepwise import IsComplex, Steps, greedy


def matching_pursuit(
    X: Columns,
    steps: Steps,
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
    complex: IsComplex = None,
) -> Problem:
    """Each step adds the column with the greatest |residual·column|/‖column‖, and refits them all.

    The arguments and results are those of `forward_stepwise`. With `intercept`, the columns are
    centred first. For complex data, each coefficient's two parts get an interval each.
    """
    return greedy("matching_pursuit", X, steps, sigma, df, bool(intercept), complex, refits=False)
