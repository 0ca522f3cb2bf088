"""The truncated normal against mpmath, and the geometry of offsets against point-by-point truth."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postselect.numeric.inference import line_search, pieces
from postselect.numeric.inference.pieces import Pieces
from postselect.numeric.inference.truncated import limits_and_p_value

seeds = st.integers(0, 2**32)


def cdf(edges, m):
    """P(S ≤ 0) for S ~ N(m, 1) within the pieces, from the definition."""

    def mass(a, b):
        a, b = mpmath.mpf(a) - m, mpmath.mpf(b) - m
        return (
            0
            if a >= b
            else mpmath.ncdf(-a) - mpmath.ncdf(-b)
            if a > 0
            else mpmath.ncdf(b) - mpmath.ncdf(a)
        )

    pieces = edges.reshape(-1, 2)
    return sum(mass(a, min(b, 0)) for a, b in pieces) / sum(mass(a, b) for a, b in pieces)


def check(edges, null, level=0.95):
    region = Pieces(edges[None, ::2], edges[None, 1::2])
    (limits,), (log_p,) = limits_and_p_value(region, np.array([null]), level)
    with mpmath.workdps(60):
        tail = (1 - mpmath.mpf(level)) / 2
        for m, wanted in zip(limits, [1 - tail, 0.5, tail], strict=True):
            slack = 1e-9 * max(1, abs(m))
            assert cdf(edges, m - slack) > wanted > cdf(edges, m + slack)
        smaller = min(cdf(edges, null), cdf(-edges[::-1], -null))
        assert log_p == pytest.approx(float(mpmath.log(2 * smaller)), rel=1e-10, abs=1e-10)


@given(seeds, st.sampled_from([0.95, 0.2, 1 - 1e-9]))
def test_unions_of_every_scale(seed, level):
    rng = np.random.default_rng(seed)
    sides = np.cumsum(10 ** rng.uniform(-7, 3.5, (2, 5)), axis=1)
    sides[np.arange(5) >= rng.integers(0, 6, (2, 1))] = np.inf
    sides[0, 0] = max(sides[0, 0], 1e-3)
    sides[0] = np.sort(sides[0])
    check(
        np.concatenate([-sides[0, ::-1], sides[1]]), rng.normal() * 10 ** rng.uniform(0, 3), level
    )


@pytest.mark.parametrize("margin", [1e-6, 1e-12, 1000])
def test_narrow_margins_far_out(margin):
    check(np.array([-margin, np.inf]), -1000)
    check(np.array([-np.inf, -2000 - margin, -margin, np.inf]), -1000 - margin)


def test_rows_are_independent_and_an_edge_is_flagged():
    lower = np.append(-np.geomspace(1e-6, 10, 9000), 0)[:, None]
    region = Pieces(lower, np.full(lower.shape, np.inf))
    limits, log_p = limits_and_p_value(region, np.full(len(lower), -2.0), 0.9)
    one = limits_and_p_value(Pieces(lower[[7000]], region.upper[:1]), np.array([-2.0]), 0.9)
    assert np.array_equal(limits[7000], one[0][0]) and log_p[7000] == one[1][0]
    assert np.array_equal(limits[-1], [-np.inf, np.nan, np.inf], equal_nan=True) and log_p[-1] == 0


def holds(region, s):
    return ((region.lower[..., None] < s) & (s < region.upper[..., None])).sum(axis=1)


@given(seeds)
def test_geometry(seed):
    rng = np.random.default_rng(seed)
    s, (slack, rate, curvature) = 3 * rng.normal(size=200), rng.integers(-2, 3, (3, 20, 2)) / 1.0
    line = pieces.affine(slack, rate)
    on_line = (slack[..., None] + rate[..., None] * s >= 0).all(axis=1)
    curve = pieces.quadratic(abs(slack), rate, curvature)
    values = abs(slack)[..., None] + rate[..., None] * s + curvature[..., None] * s**2
    on_curve = (values >= 0).all(axis=1)
    assert np.array_equal(holds(line, s), on_line)
    assert np.array_equal(holds(curve, s), on_curve)
    assert np.array_equal(holds(pieces.union(line, curve), s), on_line | on_curve)
    assert np.array_equal(holds(pieces.intersection(line, curve), s), on_line & on_curve)
    assert np.array_equal(holds(pieces.complement(curve), s), ~on_curve)


def test_search_reaches_as_far_as_a_narrow_margin_needs():
    edges = np.array([-2e6, -1e6, -500.3, -500.29, -1e-6, 0.7, 0.71, np.inf])
    found = line_search.search(lambda s: np.searchsorted(edges, s) % 2 == 1, null=-499)
    assert found.ravel() == pytest.approx(edges, rel=1e-12)
