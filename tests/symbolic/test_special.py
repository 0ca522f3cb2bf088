import mpmath
import numpy as np
import pytest
import sympy as sp

from postselect.numeric.tails.special import IMPLEMENTATIONS
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.special import (
    LogAddExp,
    LogSubExp,
    Ncx2LogCdf,
    Ncx2LogInterval,
    Ncx2LogPdf,
    Ncx2LogSf,
    NormalLogCdf,
    NormalLogInterval,
    as_paper,
)

gamma, r, lam = sp.symbols("gamma r lambda", positive=True)
z = sp.Symbol("z", real=True)

POINTS = {
    Ncx2LogPdf: (3.25, 1.5, 2.5),
    Ncx2LogCdf: (3.25, 1.5, 2.5),
    Ncx2LogSf: (3.25, 1.5, 2.5),
    Ncx2LogInterval: (0.75, 3.25, 1.5, 2.5),
    NormalLogCdf: (-1.25,),
    NormalLogInterval: (-0.5, 1.75),
    LogAddExp: (0.5, -1.25),
    LogSubExp: (0.5, -1.25),
}


@pytest.mark.parametrize("function", POINTS)
def test_two_derivatives_in_each_argument_match_differences(function):
    point = POINTS[function]
    symbols = sp.symbols(f"t:{len(point)}", real=True)
    expr = function(*symbols)
    for i, symbol in enumerate(symbols):
        if function.__name__.startswith("Ncx2") and i == len(point) - 2:
            with pytest.raises(DerivationError, match="degrees of freedom"):
                expr.diff(symbol)
            continue
        for order in (1, 2):
            orders = [order * (j == i) for j in range(len(point))]
            expected = mpmath.diff(IMPLEMENTATIONS[function], list(map(mpmath.mpf, point)), orders)
            derivative = sp.lambdify(symbols, expr.diff(symbol, order))
            assert derivative(*point) == pytest.approx(float(expected), rel=1e-12)


@pytest.mark.parametrize("function", POINTS)
def test_the_arithmetic_follows_the_arguments_and_nan_passes_through(function):
    implementation, point = IMPLEMENTATIONS[function], POINTS[function]
    for i, value in enumerate(point):
        floats = implementation(*point[:i], np.array([value, np.nan]), *point[i + 1 :])
        objects = implementation(*point[:i], np.array([value, np.nan], object), *point[i + 1 :])
        assert floats.dtype == float and np.isnan(floats[1])
        assert isinstance(objects[0], mpmath.mpf) and mpmath.isnan(objects[1])
        assert floats[0] == pytest.approx(float(objects[0]), rel=1e-14)


@pytest.mark.parametrize("number", [float, mpmath.mpf])
def test_zero_probabilities_and_points_outside_the_domain(number):
    zero, one = number("-inf"), number(1)
    assert IMPLEMENTATIONS[LogAddExp](zero, zero) == IMPLEMENTATIONS[LogSubExp](zero, zero) == zero
    assert IMPLEMENTATIONS[LogAddExp](zero, one) == IMPLEMENTATIONS[LogSubExp](one, zero) == one
    assert IMPLEMENTATIONS[LogSubExp](one, one) == zero
    for function, args in [
        (LogSubExp, (one, 2)),
        (NormalLogInterval, (one, 0)),
        (Ncx2LogInterval, (2, one, 3, 1)),
        (Ncx2LogSf, (one, 0, 1)),
        (Ncx2LogPdf, (one, 2, -1)),
    ]:
        assert mpmath.isnan(IMPLEMENTATIONS[function](*args))


def test_derivatives_stay_finite_in_the_far_tail():
    slope = sp.lambdify(z, NormalLogCdf(-z).diff(z))(40.0)
    assert slope == pytest.approx(float(-mpmath.npdf(40) / mpmath.ncdf(-40)), rel=1e-12)
    # At λ = 0 with two degrees of freedom, f_4 / (1 − F_2) is γ/4.
    assert sp.lambdify(lam, Ncx2LogSf(5000, 2, lam).diff(lam))(0.0) == pytest.approx(
        1250, rel=1e-11
    )


def test_infinite_ends_drop_out_before_they_are_differentiated():
    assert NormalLogInterval(z, sp.oo) == NormalLogCdf(-z)
    assert NormalLogInterval(-sp.oo, z) == NormalLogCdf(z)
    assert Ncx2LogInterval(0, gamma, r, lam) == Ncx2LogCdf(gamma, r, lam)
    assert Ncx2LogInterval(gamma, sp.oo, r, lam) == Ncx2LogSf(gamma, r, lam)
    assert LogAddExp(z, Ncx2LogCdf(0, r, lam)) == z


def test_evalf_gives_the_digits_asked_for():
    assert abs(Ncx2LogSf(sp.pi, 2, 0).evalf(60) + sp.pi.evalf(70) / 2) < 1e-59
    width = sp.Rational(1, 10**90)
    expected = sp.log(width / sp.sqrt(2 * sp.pi)) - 1
    got = NormalLogInterval(sp.sqrt(2), sp.sqrt(2) + width).evalf(30)
    assert abs(got - expected.evalf(40)) < 1e-27
    assert Ncx2LogSf(1, -2, 3).evalf().has(Ncx2LogSf)
    assert Ncx2LogSf(gamma, 2, 3).evalf().has(Ncx2LogSf)


def test_marcum_q_matches_its_integral():
    expected = mpmath.quad(
        lambda x: x**3 * mpmath.exp(-(x * x + 2.25) / 2) * mpmath.besseli(2, 1.5 * x) / 2.25,
        [2.5, 6, 30],
    )
    for m in (3, mpmath.mpf(3)):
        assert abs(IMPLEMENTATIONS[sp.marcumq](m, 1.5, 2.5) - expected) < 1e-14


def test_ratios_print_as_in_the_paper():
    slope = Ncx2LogSf(gamma, r, lam).diff(lam)
    assert str(as_paper(slope)) == "f_{r+2}(gamma; lambda)/(1 - F_r(gamma; lambda))"
    assert sp.pretty(as_paper(sp.exp(Ncx2LogCdf(gamma, r, lam))), use_unicode=True) == "F_r(γ; λ)"
    at = r"\left(\gamma; \lambda\right)"
    assert sp.latex(as_paper(2 * slope, cdf_differences=True)) == (
        rf"\frac{{F_{{r}}{at} - F_{{r + 2}}{at}}}{{1 - F_{{r}}{at}}}"
    )
    assert sp.latex(Ncx2LogCdf(gamma, r, lam) ** 2) == rf"\left(\log F_{{r}}{at}\right)^{{2}}"
    assert str(as_paper(LogAddExp(NormalLogCdf(z), sp.log(r)))) == "log(r + Φ(z))"
