"""Estimation after picking the largest of several measurements."""

from postselect.numeric.arrays import whole_number
from postselect.numeric.structures.winner import Winner
from postselect.problem import Problem

MAX_SIZE = 10**7


def winner(n: int, sigma: float = 1.0) -> Problem:
    """x = φ + white noise. Candidate k is selected when x[k] is the largest; the first, in a tie.

    Every candidate leaves all n means free, so MSL is x itself, and PSML corrects the means
    jointly. MSNL equals PSML, as each π_k can be made zero, and their MSE is infinite.

    Args:
        n: How many measurements there are.
        sigma: The noise's standard deviation, which is known.
    """
    solver = Winner(whole_number(n, "n", most=MAX_SIZE), sigma)
    return Problem.from_solver(solver, "winner", {"n": solver.size, "sigma": solver.sigma})
