import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postselect.numeric.tails import checked as tails
from postselect.symbolic.errors import InputError

NCX2 = (tails.ncx2_logcdf, tails.ncx2_logsf, tails.ncx2_logpdf)


def poisson_mixture(x, df, nc):
    """The three logs from their definitions, with mpmath's incomplete gamma function."""
    with mpmath.workdps(70):
        y, a, m = mpmath.mpf(x) / 2, mpmath.mpf(df) / 2, mpmath.mpf(nc) / 2
        cdf = sf = pdf = 0
        for j in range(int(2 * max(m, mpmath.sqrt(m * y))) + 120 if nc else 1):
            weight = mpmath.exp(-m) * m**j / mpmath.factorial(j)
            cdf += weight * mpmath.gammainc(a + j, 0, y, regularized=True)
            sf += weight * mpmath.gammainc(a + j, y, regularized=True)
            pdf += weight * y ** (a + j - 1) * mpmath.exp(-y) / mpmath.gamma(a + j) / 2
        if cdf < sf:
            return mpmath.log(cdf), mpmath.log1p(-cdf), mpmath.log(pdf)
        return mpmath.log1p(-sf), mpmath.log(sf), mpmath.log(pdf)


@pytest.mark.parametrize(
    "point",
    [
        (3.7, 2.5, 1.3),
        (2000, 2, 3),
        (10, 2, 500),
        (1000, 1000, 1),
        (1e-8, 1, 400),
        (1e-9, 1e-6, 0),
        (5e-324, 1e-5, 0),
        (0.4, 0.3, 0.1),
        (170, 7.3, 160),
        (290, 120.5, 170),
        (300, 300, 0),
        (5000, 0.7, 0),
    ],
)
def test_both_arithmetics_match_the_poisson_mixture(point):
    for function, expected in zip(NCX2, poisson_mixture(*point), strict=True):
        assert abs(function(*point, dps=50) - expected) < 1e-50 * abs(expected)
        assert function(*point) == pytest.approx(float(expected), rel=1e-12, abs=0)


def regions(rng, n):
    """Random points for each float64 method, and for the borders between them."""

    def decades(low, high):
        return 10 ** rng.uniform(low, high, n)

    def near_the_mean(df, nc, spread):
        return np.abs(df + nc + spread * rng.normal(size=n) * np.sqrt(2 * df + 4 * nc)), df, nc

    nc = decades(1, 30)
    return {
        "small": (decades(-3, 2.8), decades(-2, 2.4), decades(-3, 2.8)),
        "central": near_the_mean(decades(-1, 2.5), decades(-1, 3), 2),
        "wide": (decades(-8, 6), decades(-1, 4), decades(-8, 6) * (rng.random(n) > 0.1)),
        "large nc": near_the_mean(2 * np.sqrt(nc) * rng.uniform(0, 1.1, n), nc, 5),
        "large df": near_the_mean(decades(2, 30), decades(-3, 30), 10),
        "tiny df": (decades(-30, 3), decades(-100, -1), decades(-30, 2)),
        "extreme": (decades(-323, 300), decades(-100, 300), decades(-320, 300)),
    }


@pytest.mark.parametrize("name", regions(np.random.default_rng(), 1))
def test_float64_matches_mpmath_in_batches_and_point_by_point(name):
    args = regions(np.random.default_rng(5), 120)[name]
    for function in NCX2:
        expected = function(*args, dps=17).astype(float)
        scale = np.maximum(np.abs(expected), 1 if function is tails.ncx2_logpdf else 1e-300)
        for got in (function(*args), [function(*point) for point in zip(*args, strict=True)]):
            error = np.abs(got - expected)
            assert (error / scale).max() < 2e-12
            assert (error / np.maximum(scale, 1)).max() < 1e-13


@pytest.mark.parametrize("nc", [0.3, 80, 1e6, 1e12, 1e30, 1e300])
@pytest.mark.parametrize("shift", [-0.4, 0, 3, 50])
def test_one_degree_of_freedom_is_a_folded_normal(nc, shift):
    x = min((np.sqrt(nc) + shift) ** 2, 1e300)
    with mpmath.workdps(400):
        s, centre = mpmath.sqrt(x), mpmath.sqrt(nc)
        expected = tails.normal_loginterval(-s - centre, s - centre, dps=60)
    assert abs(tails.ncx2_logcdf(x, 1, nc, dps=60) - expected) < 1e-60 * abs(expected)
    assert tails.ncx2_logcdf(x, 1, nc) == pytest.approx(float(expected), rel=1e-12, abs=0)


@given(st.floats(1e-3, 900), st.floats(0.1, 250))
def test_cdfs_two_degrees_apart_differ_by_twice_a_density(x, df):
    nc = np.linspace(0, np.sqrt(x) + 10, 60) ** 2
    total = np.logaddexp(tails.ncx2_logsf(x, df, nc), np.log(2) + tails.ncx2_logpdf(x, df + 2, nc))
    np.testing.assert_allclose(total, tails.ncx2_logsf(x, df + 2, nc), rtol=1e-13, atol=1e-13)


def test_a_long_batch_broadcasts_across_blocks_and_methods():
    x, nc = np.array([[0.5], [30.0], [700.0]]), np.linspace(0, 900, 20_001)
    for function in NCX2:
        batch = function(x, 3, nc)
        assert batch.shape == (3, 20_001)
        for row, value in zip(batch, x[:, 0], strict=True):
            np.testing.assert_allclose(row, function(value, 3, nc), rtol=2e-12, atol=1e-300)
        assert function([], 3, 1).shape == (0,)
        assert isinstance(function(1, 3, 1), float)


@pytest.mark.parametrize("dps", [None, 20])
def test_ends_of_the_support(dps):
    x, inf = [-np.inf, -1, 0, np.inf], np.inf
    assert list(tails.ncx2_logcdf(x, 3, 2, dps)) == [-inf, -inf, -inf, 0]
    assert list(tails.ncx2_logsf(x, 3, 2, dps)) == [0, 0, 0, -inf]
    assert list(tails.ncx2_logpdf(x, 3, 2, dps)) == [-inf] * 4
    assert tails.ncx2_logpdf(0, 1.5, 2, dps) == inf
    assert float(tails.ncx2_logpdf(0, 2, 3, dps)) == pytest.approx(-1.5 - np.log(2))
    assert list(tails.normal_logcdf([-inf, inf], dps)) == [-inf, 0]
    assert list(tails.normal_loginterval([-inf, 2, inf], [inf, 2, inf], dps)) == [0, -inf, -inf]
    assert list(tails.ncx2_loginterval([-2, 0, 1], [-1, inf, 1], 3, 2, dps)) == [-inf, 0, -inf]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (0, 1e-20),
        (-1e-200, 3e-200),
        (1000, 1000 + 1e-6),
        (-41, -40),
        (-0.3, 1.7),
        (-9, 12),
        (3, 3.07),
    ],
)
def test_normal_interval(a, b):
    with mpmath.workdps(300):
        upper = mpmath.ncdf(-a) - mpmath.ncdf(-b)
        expected = mpmath.log(upper if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a))
    for ends in ((a, b), (-b, -a)):
        assert abs(tails.normal_loginterval(*ends, dps=40) - expected) < 1e-40 * abs(expected)
        assert tails.normal_loginterval(*ends) == pytest.approx(float(expected), rel=1e-13, abs=0)


@pytest.mark.parametrize("dps", [None, 20])
def test_normal_tail_at_the_limit(dps):
    assert float(tails.normal_logsf(1e154, dps)) == pytest.approx(-5e307, rel=1e-15)


@pytest.mark.parametrize(
    ("lo", "hi", "df", "nc"),
    [(4, 4 + 1e-12, 3, 2), (900, 900.1, 2.5, 7), (1, 6, 0.4, 0), (1e-9, 400, 9, 3), (2, 3, 4, 300)],
)
def test_ncx2_interval(lo, hi, df, nc):
    with mpmath.workdps(400):
        ends = [mpmath.exp(tails.ncx2_logsf(x, df, nc, dps=300)) for x in (lo, hi)]
        expected = mpmath.log(ends[0] - ends[1])
    assert abs(tails.ncx2_loginterval(lo, hi, df, nc, dps=30) - expected) < 1e-30 * abs(expected)
    assert tails.ncx2_loginterval(lo, hi, df, nc) == pytest.approx(
        float(expected), rel=1e-12, abs=0
    )


def test_ncx2_intervals_that_subtraction_and_quadrature_both_miss():
    args = [1e-20, 1e-40, 1e30], [1e-15, 3e-40, 1e30 + 2e14], [1e-10, 2, 5], [10, 1e30, 1e30]
    expected = tails.ncx2_loginterval(*args, dps=20).astype(float)
    np.testing.assert_allclose(tails.ncx2_loginterval(*args), expected, rtol=1e-13)


@pytest.mark.parametrize("dps", [None, 20])
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (([np.inf, np.nan], 2, 1), "x is NaN"),
        ((1, 0, 1), "df must be positive"),
        ((1, 2, -1), "nc must be zero or positive"),
        ((1, 2, np.inf), "nc is NaN or infinite"),
        ((1e301, 2, 1), "x is past the limit"),
        ((1j, 2, 1), "x is complex"),
        (([[1, 2], [3]], 2, 1), "x must be a rectangular array"),
        (([1, 2], 2, [1, 2, 3]), "do not broadcast"),
    ],
)
def test_bad_input_is_named(args, message, dps):
    with pytest.raises(InputError, match=message):
        tails.ncx2_logsf(*args, dps=dps)


def test_reversed_intervals_are_refused():
    with pytest.raises(InputError, match="a must not exceed b"):
        tails.normal_loginterval(2, 1)
    with pytest.raises(InputError, match="lo must not exceed hi"):
        tails.ncx2_loginterval(2, 1, 3, 0)
