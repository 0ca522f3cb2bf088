"""Derivatives of a Piecewise at removable points, and its simplification."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy import Eq, Ne, Piecewise, sin

import postselect as ps

x, a = sp.symbols("x a")
SINC = Piecewise((sin(x) / x, Ne(x, 0)), (1, True))


@pytest.mark.parametrize(
    ("expr", "point", "slope", "bend"),
    [
        (SINC, 0, 0, -1 / 3),
        (Piecewise((1, Eq(x, 0)), ((sp.exp(x) - 1) / x, True)), 0, 1 / 2, 1 / 3),
        (Piecewise((sin(x) / x, x > 0), (sin(x) / x, x < 0), (1, True)), 0, 0, -1 / 3),
        (Piecewise((sin(x) / x, abs(x) > 0), (1, True)), 0, 0, -1 / 3),
        (Piecewise((sp.log(x) / (x - 1), Ne(x, 1)), (1, True)), 1, -1 / 2, 2 / 3),
        (Piecewise((3, Eq(sin(x), 0)), (sin(3 * x) / sin(x), True)), 0, 0, -8),
        (Piecewise((x**2 / (1 - sp.cos(x)), 1 - sp.cos(x) > 0), (2, True)), 0, 0, 1 / 3),
        (Piecewise((x + sp.exp(-1 / x**2), Ne(x, 0)), (0, True)), 0, 1, 0),
        (Piecewise((x**2, x >= 0), (0, True)), 0, 0, 2),
    ],
)
def test_removable_points(expr, point, slope, bend):
    found = ps.lambdify([x], [ps.gradient(expr, x), ps.hessian(expr, x)])(point)
    assert_allclose(found, [slope, bend])


def test_a_product_that_vanishes_through_either_factor():
    f = ps.lambdify([x, a], ps.hessian(x**2 * SINC.subs(x, a * x), [x, a]))
    assert_allclose(f(3, 0), [[2, 0], [0, -27]])
    assert_allclose(f(0, 3), [[2, 0], [0, 0]])


def test_the_centre_of_a_radial_function():
    square = x**2 + a**2
    blob = Piecewise(((1 - sp.exp(-square)) / square, square > 0), (1, True))
    assert_allclose(ps.lambdify([x, a], ps.hessian(blob, [x, a]))(0, 0), -np.eye(2))


def test_entries_of_a_vector():
    v, i = sp.MatrixSymbol("v", 2, 1), sp.Symbol("i", integer=True)
    total = sp.Sum(SINC.subs(x, v[i, 0]), (i, 0, 1))
    assert_allclose(
        ps.lambdify([v], ps.hessian(total, v))([0, np.pi]).diagonal(), [-1 / 3, 2 / np.pi**2]
    )


@pytest.mark.parametrize(
    "expr",
    [
        Piecewise((x * sin(1 / x), Ne(x, 0)), (0, True)),
        Piecewise((x, x > 0), (-x, x < 0), (0, True)),
    ],
)
def test_no_slope_is_no_value(expr):
    slope = ps.lambdify([x], ps.gradient(expr, x))
    assert np.isfinite(slope(0.5))
    with pytest.raises(ps.PostselectError):
        slope(0)


def test_the_bound_of_a_box_cox_mean_at_zero():
    means = [x + Piecewise(((z**x - 1) / x, Ne(x, 0)), (sp.log(z), True)) for z in (2, 3, 5)]
    bound = ps.crb(ps.Model.gaussian(means, 1, x)).at({x: 0})
    assert_allclose(bound, 1 / np.sum((1 + np.log([2, 3, 5]) ** 2 / 2) ** 2))


def test_piecewise_simplifies_and_gives_the_bound_that_max_gives():
    ramp = Piecewise((x, x > 0), (0, True))
    assert ps.simplify(ramp) == ramp
    means = [ramp.subs(x, x - k) for k in range(4)]
    assert_allclose(ps.crb(ps.Model.gaussian(means, 2, x)).at({x: 2.5}), 2 / 3)
