"""Polygamma functions below zero, where SciPy and mpmath take one step for each unit."""

import mpmath
import numpy as np
import pytest
import sympy as sp

import postselect as ps

x = sp.Symbol("x")


@pytest.mark.parametrize("order", [1, 2, 3])
def test_negative_arguments(order):
    points = np.array([2.5, -0.25, -3.5, -150.125])
    with mpmath.workdps(30):
        wanted = [float(mpmath.psi(order, point)) for point in points]
    for dps in None, 20:
        found = ps.lambdify([x], sp.polygamma(order, x), dps)(points)
        np.testing.assert_allclose(found.astype(float), wanted, rtol=1e-13)


def test_far_below_zero():
    # By the reflection formula, these tend to π²/sin²(πx) and its derivative.
    found = ps.lambdify([x], [sp.polygamma(1, x), sp.polygamma(2, x)])(0.25 - 1e12)
    assert found == pytest.approx([2 * np.pi**2, -4 * np.pi**3], rel=1e-11)
