"""The noncentral F, and the quantiles of both noncentral laws."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import postselect as ps

x, dfn, dfd, nc = LAW = sp.symbols("x m n lambda", positive=True)
KINDS = [getattr(ps.special, f"NcfLog{kind}") for kind in ("Cdf", "Sf", "Pdf", "Slope")]
LOGS = (ps.tails.ncf_logcdf, ps.tails.ncf_logsf, ps.tails.ncf_logpdf)


def mixture(x, dfn, dfd, nc):
    """The definition, term by term, from mpmath's own incomplete beta function."""
    a, b, m = (mpmath.mpf(value) / 2 for value in (dfn, dfd, nc))
    u, v = a * x / (a * x + b), b / (a * x + b)
    cdf = sf = 0
    for j in range(120):
        weight = mpmath.exp(-m) * m**j / mpmath.factorial(j)
        cdf += weight * mpmath.betainc(a + j, b, 0, u, regularized=True)
        sf += weight * mpmath.betainc(b, a + j, 0, v, regularized=True)
    pdf = mpmath.exp(-m) * u**a * v**b / x / mpmath.beta(a, b) * mpmath.hyp1f1(a + b, a, m * u)
    return [mpmath.log(value) for value in (cdf, sf, pdf)]


@pytest.mark.parametrize("point", [(2.5, 3, 7, 4), (1e6, 1.5, 120, 9), (1e-4, 200, 1, 0.5)])
def test_digits_against_the_definition(point):
    with mpmath.workdps(50):
        for function, expected in zip(LOGS, mixture(*point), strict=True):
            assert abs(function(*point, dps=35) - expected) < 1e-35 * max(1, abs(expected))


def test_float64_against_mpmath_near_and_far():
    rng = np.random.default_rng(3)
    m, n, shift = 10 ** rng.uniform([[-1], [-1], [-2]], [[3], [4], [4]], (3, 50))
    points = (1 + shift / m) * np.exp(rng.normal(size=50) * rng.choice([0.1, 1, 5, 100], 50))
    exprs = [kind(*LAW) for kind in KINDS]
    names = {}
    exec(ps.numpy_source(LAW, exprs), names)
    exact = ps.lambdify(LAW, exprs).unchecked(points.astype(object), m, n, shift)
    exact = np.array(exact, float)
    for f in (ps.lambdify(LAW, exprs), names["evaluate"]):
        found = np.array(f(points, m, n, shift))
        np.testing.assert_allclose(found, exact, rtol=1e-13, atol=1e-13)
        np.testing.assert_allclose(found[:2], exact[:2], rtol=2e-12, atol=1e-300)


def test_the_bulk_against_scipy_up_to_a_large_noncentrality():
    shift = np.array([[0.3], [40], [700], [3e5]])
    points = (1 + shift / 4) * np.array([0.7, 1, 1.5])
    for ours, theirs in zip(LOGS, (stats.ncf.cdf, stats.ncf.sf, stats.ncf.pdf), strict=True):
        expected = np.log(theirs(points, 4, 30, shift))
        np.testing.assert_allclose(ours(points, 4, 30, shift), expected, rtol=1e-8)
        assert float(ours(points[3, 1], 4, 30, 3e5, dps=15)) == pytest.approx(expected[3, 1], 1e-8)


@pytest.mark.parametrize("dps", [None, 20])
def test_edges(dps):
    ends = [-1, 0, np.inf]
    assert list(ps.tails.ncf_logsf(ends, 2, 3, 1, dps)) == [0, 0, -np.inf]
    assert list(ps.tails.ncf_logcdf(ends, 2, 3, 1, dps)) == [-np.inf, -np.inf, 0]
    assert list(ps.tails.ncf_logpdf(0, [1, 2, 3], 3, 1, dps)) == [np.inf, -0.5, -np.inf]
    assert float(ps.tails.ncf_logsf(3, 2, 4, 0, dps)) == pytest.approx(-2 * np.log(2.5), 1e-14)
    assert list(ps.tails.ncf_ppf([0, 1], 2, 3, 1, dps)) == [0, np.inf]
    assert list(ps.tails.ncx2_isf([0, 1], 2, 1, dps)) == [np.inf, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("symbol", [x, nc])
def test_derivatives(kind, symbol):
    point = dict(zip(LAW, map(sp.Rational, ("7/2", 3, "3/2", "9/4")), strict=True))
    expr, step = kind(*LAW), sp.Rational(1, 10**15)
    up, down = (expr.subs(point | {symbol: point[symbol] + s}).evalf(45) for s in (step, -step))
    slope = ps.lambdify(LAW, ps.gradient(expr, symbol), dps=25)(*point.values())
    assert abs((up - down) / (2 * step) - sp.Float(slope, 30)) < 1e-24


def test_printing():
    slope = ps.special.as_paper(ps.special.NcfLogSf(*LAW).diff(x))
    assert str(slope) == "-f_{m,n}(x; lambda)/(1 - F_{m,n}(x; lambda))"
    assert r"F_{m,n}\left(x; \lambda\right)" in ps.latex(slope)
    assert "F_{m,n}(x; λ)" in sp.pretty(slope, use_unicode=True)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("ncx2", (3, 7)),
        ("ncx2", (0.5, 0)),
        ("ncx2", (40, 1e7)),
        ("ncf", (3, 9, 7)),
        ("ncf", (50, 2000, 900)),
    ],
)
@pytest.mark.parametrize(("inverse", "tail"), [("ppf", "logcdf"), ("isf", "logsf")])
def test_quantiles_invert_the_tails(name, law, inverse, tail):
    inverse, tail = (getattr(ps.tails, f"{name}_{kind}") for kind in (inverse, tail))
    logs = np.array([-1e-40, -0.01, -0.69, -0.7, -5, -150])
    np.testing.assert_allclose(tail(inverse(logs, *law, log=True), *law), logs, rtol=1e-10)
    with mpmath.workdps(40):
        assert abs(tail(inverse(0.75, *law, dps=25), *law, dps=25) - mpmath.log(0.75)) < 1e-25


def test_quantiles_against_scipy_and_past_its_range():
    assert ps.tails.ncf_isf(0.05, 3, 11, 0) == pytest.approx(stats.f.isf(0.05, 3, 11), 1e-13)
    assert ps.tails.ncx2_ppf(0.3, 4, 9) == pytest.approx(stats.ncx2.ppf(0.3, 4, 9), 1e-12)
    assert ps.tails.ncx2_isf([-5e3, -1e30], 2, 0, log=True) == pytest.approx([1e4, 2e30], 1e-14)
    assert (ps.tails.ncx2_ppf(1e-3, 0.01, 0), ps.tails.ncf_isf(1e-200, 1, 1, 2)) == (0, np.inf)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ps.tails.ncf_logsf(1, 0, 2, 1), ps.InputError, "dfn"),
        (lambda: ps.tails.ncf_logsf(1, 2, 2, -1), ps.InputError, "nc"),
        (lambda: ps.tails.ncf_logsf(1, 2, 2, 1e13), ps.LimitError, "nc"),
        (lambda: ps.tails.ncf_ppf(1.5, 2, 2, 1), ps.InputError, "between"),
        (lambda: ps.tails.ncx2_isf(0.5, 2, 1, log=True), ps.InputError, "at most 0"),
        (lambda: KINDS[0](*LAW).diff(dfd), ps.DerivationError, "degrees"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()
