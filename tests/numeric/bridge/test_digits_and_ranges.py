"""Cancellation under dps=, and special functions over their whole range."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special
from sympy import erf, exp

import postselect as ps

a, b = sp.symbols("a b")
i = sp.Symbol("i", integer=True)
x, C = sp.MatrixSymbol("x", 4, 1), sp.MatrixSymbol("C", 2, 2)


@pytest.mark.parametrize(
    ("expr", "point"),
    [
        (1 + exp(a**2) * (1 - erf(a)), 15),
        (exp(a**2) * (1 - erf(a)), 40),
        (1 + exp(a**2) - exp(a**2) * erf(a), 15),
        (1 + exp(a**2) * (erf(a + 1) - erf(a)), 20),
        (1 + exp(2 * a) * (1 - sp.tanh(a)), 500),
        (1 - sp.tanh(a), 900),
        (2 + exp(a) * (sp.sqrt(1 + exp(-a)) - 1), 400),
        (3 + a * (sp.atan(a) - sp.pi / 2), 1e200),
        (1 + (1 - sp.cos(a)) / a**2, 1e-150),
        (1 + 2**a * sp.log(sp.zeta(a)), 700),
        (1 + exp(a) * (sp.lowergamma(3, a) - 2), 600),
        (sp.Piecewise((1, sp.tanh(a) < 1), (2, True)), 200),
        (3 + sp.floor(sp.tanh(a)), 150),
    ],
    ids=str,
)
def test_cancellation_is_resolved(expr, point):
    found = ps.lambdify([a], expr, dps=30)(point)
    with mpmath.workdps(900):
        assert abs(found / sp.lambdify(a, expr, "mpmath")(mpmath.mpf(point)) - 1) < 1e-30


def test_a_long_fraction_is_not_rounded_to_a_short_one():
    nearly_one = 1 + sp.Rational(1, 10**200)
    for expr, point in [(1 + b * sp.log(a), nearly_one), (1 + b * (nearly_one - a), 1)]:
        assert abs(ps.lambdify([a, b], expr, dps=20)(point, 1e200) - 2) < 1e-15


def test_cancellation_inside_sums_and_solves():
    total = ps.lambdify([x], sp.Sum(x[i, 0], (i, 0, 3)), dps=20)([1e200, 1, -1e200, 2])
    size = ps.lambdify([C, a], 1 + sp.det(C + a * sp.Identity(2)) / a, dps=20)
    assert abs(total - 3) < 1e-20
    assert abs(size(np.ones((2, 2)), 1e-200) - 3) < 1e-20


@pytest.mark.parametrize(
    "expr",
    [1 - sp.tanh(a), 1 + exp(2 * a) * (1 - sp.tanh(a)), sp.sqrt(1 + exp(-a)) - 1],
    ids=str,
)
def test_what_cannot_be_resolved_raises(expr):
    with pytest.raises(ps.ConvergenceError, match="cancel"):
        ps.lambdify([a], expr, dps=30)(1e5)


@pytest.mark.parametrize(
    ("expr", "point", "value"),
    [
        (sp.sin(sp.pi * a) ** 2, 1, 0),
        (sp.cos(sp.pi * a) + 1, 1, 0),
        (exp(a) - exp(b), 0.3, 0),
        (sp.floor(sp.gamma(a)), 5, 24),
        (sp.acos(sp.cos(sp.pi * a)) / sp.pi, 1, 1),
        (1 + exp(-a), 1e9, 1),
        (sp.log(a), 1, 0),
        (sp.log(a), 0, -np.inf),
    ],
    ids=str,
)
def test_exact_values_stay_exact(expr, point, value):
    assert ps.lambdify([a, b], expr, dps=30)(point, point) == value


@pytest.mark.parametrize(
    ("expr", "point", "is_exported"),
    [
        (sp.lowergamma(a, b), (172, 2), True),
        (sp.lowergamma(a, b), (150, 0.3), True),
        (sp.lowergamma(a, b) / sp.gamma(a), (172, 2), True),
        (sp.lowergamma(a, b), (-0.5, 2), False),
        (sp.uppergamma(a, b), (-0.5, 1), True),
        (sp.uppergamma(a, b), (-2, 0.25), False),
        (sp.uppergamma(a, b), (150, 1200), True),
        (sp.uppergamma(a, b) / sp.gamma(a), (2, -2.5), False),
        (sp.jn(a, b), (0.5, 1), True),
        (sp.jn(a, b), (-2, 1), True),
        (sp.polygamma(a, b), (0.5, 2), False),
        (sp.polygamma(a, b), (180, 40), False),
        (sp.polygamma(a, b), (1, 1 + 2j), False),
        (sp.digamma(b), (0, 1 + 2j), True),
        (sp.beta(a, b), (2, 3e5), True),
        (sp.beta(a, b), (2, 1 + 1j), False),
        (sp.binomial(a, b), (-3, 2), False),
        (sp.binomial(a, b), (9e5, 30), True),
        (sp.bessely(a, b), (150, 3e9), False),
        (sp.log(sp.besseli(a, b)), (400, 34.6), True),
        (sp.log(sp.besseli(a, b)), (1, 2e9), True),
        (sp.log(sp.besselk(a, b)), (2, 2000), True),
        (sp.log(sp.beta(a, b)), (900, 800), True),
        (sp.log(sp.binomial(a, b)), (2000, 1000), True),
        (exp(b**2) * sp.erfc(b), (0, 1 + 2j), True),
        (exp(b) * sp.besselk(a, b), (1, 1 + 2j), True),
        (sp.log(sp.besselk(a, b)), (1, 1 + 2j), True),
    ],
    ids=str,
)
def test_special_functions_have_sympys_values(expr, point, is_exported):
    exact = [sp.Rational(v.real) + sp.I * sp.Rational(v.imag) for v in point]
    with sp.evaluate(False):
        held = expr.xreplace(dict(zip((a, b), exact, strict=True)))
    expected = complex(held.rewrite(sp.jn, sp.besselj).doit().evalf(30, maxn=2000))
    names = {}
    exec(ps.numpy_source([a, b], expr), names)
    routes = [ps.lambdify([a, b], expr, dps) for dps in (None, 20)]
    for f in routes + [names["evaluate"]] * is_exported:
        assert complex(f(*point)) == pytest.approx(expected, rel=1e-11, abs=0)
    if not is_exported and expected.imag == 0:
        assert np.isnan(names["evaluate"](*point))


def test_a_tiny_tail_times_a_huge_exponential():
    z = sp.Symbol("z", real=True)
    found = ps.lambdify([z], exp(z**2) * (1 - erf(z)))([-2, 15, 40])
    np.testing.assert_allclose(found, special.erfcx([-2, 15, 40]), rtol=1e-11)


def test_only_the_points_out_of_range_go_to_mpmath():
    found = ps.lambdify([a, b], sp.uppergamma(a, b)).unchecked([[1], [-1]], [0.5, np.nan])
    expected = [[np.exp(-0.5), np.nan], [float(mpmath.gammainc(-1, 0.5)), np.nan]]
    np.testing.assert_allclose(found, expected)
