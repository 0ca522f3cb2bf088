import mpmath
import numpy as np

from postselect.numeric.arrays import to_mpmath, working_digits
from postselect.numeric.newton import maximise, polish


def poisson(counts):
    """Log-likelihood of a log rate. A count of zero has its supremum at minus infinity."""

    def objective(theta, rows):
        rate = np.exp(theta)
        slope = counts[rows, None] - rate
        return counts[rows] * theta[:, 0] - rate[:, 0], slope, -rate[..., None]

    return objective


def test_a_supremum_at_infinity_is_flagged_and_other_rows_converge():
    theta, converged = maximise(poisson(np.array([3.0, 0.0, 1e6])), np.zeros((3, 1)))
    assert converged.tolist() == [True, False, True]
    np.testing.assert_allclose(theta[converged, 0], np.log([3, 1e6]), rtol=1e-14)


def double_well(theta, rows):
    return (theta**2 - theta**4 / 4)[:, 0], 2 * theta - theta**3, (2 - 3 * theta**2)[..., None]


def test_a_minimum_is_left_or_flagged():
    theta, converged = maximise(double_well, np.array([[0.1], [0.0]]))
    assert converged.tolist() == [True, False]
    np.testing.assert_allclose(theta[0], np.sqrt(2), rtol=1e-14)


def test_polish_reaches_the_digits_asked_for():
    with working_digits(60):
        theta = polish(double_well, to_mpmath([[1.41421356]]), 60)
        assert abs(theta[0, 0] - mpmath.sqrt(2)) < 1e-60
