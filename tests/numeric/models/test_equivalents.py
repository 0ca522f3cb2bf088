"""Aliases, sign flips and swapped labels are one parameter."""

import numpy as np
import pytest
import sympy as sp
from numpy import pi
from sympy import stats

from postselect import Model
from postselect.numeric.models.model import NumericModel

A, B, w, u, p, q, s, r, k, n, x, z = sp.symbols("A B w u p q s r k n x z", real=True)
GRID = np.linspace(400, 700, 300)


def series(mean, *params, **options):
    return Model.gaussian(mean, 0.3, params, n=20, index=n, **options)


def peak(centre, width):
    return sp.exp(-((z - centre) ** 2) / (2 * width**2))


def bell(centre):
    return sp.exp(-((x - centre) ** 2) / 2) / sp.sqrt(2 * sp.pi)


def array():
    steering = sp.Matrix(4, 2, lambda m, j: sp.exp(sp.I * sp.pi * m * sp.sin((w, u)[j])))
    cov = steering * sp.diag(A, B) * steering.H + s * sp.eye(4)
    return Model.gaussian(0, cov, [w, u, A, B, s], complex=True, snapshots=5)


# Each case has a model, principal parameters, and equivalent ones.
CASES = {
    "real tone": (
        lambda: series(A * sp.cos(w * n + p), A, w, p),
        [2, 0.7, -0.5],
        [-2, 2 * pi - 0.7, 0.5 + 3 * pi],
    ),
    "complex tone": (
        lambda: series(A * sp.exp(sp.I * (w * n + p)), A, w, p, complex=True),
        [1, 4 - 2 * pi, 3.1],
        [-1, 4, 3.1 - pi],
    ),
    "two tones": (
        lambda: series(A * sp.cos(w * n + p) + B * sp.sin(u * n + q), A, w, p, B, u, q),
        [2, 0.7, -0.5, 1, 2, 0.3],
        [1, -2, pi / 2 - 0.3, -2, 0.7, -pi / 2 - 0.5],
    ),
    "quadratures": (
        lambda: series(A * sp.cos(w * n) + B * sp.sin(w * n), A, B, w),
        [2, -3, 0.7],
        [2, 3, -0.7],
    ),
    "late start": (
        lambda: series(A * sp.cos(w * (n + 0.37) + p), A, w, p),
        [2, 0.7, -0.5],
        [2, 0.7 + 2 * pi, -0.5 - 0.74 * pi],
    ),
    "chirp": (
        lambda: series(A * sp.exp(sp.I * (w * n + r * n**2)), A, w, r, complex=True),
        [2, -0.5, -0.01],
        [2, pi - 0.5, pi - 0.01],
    ),
    "counted peaks": (
        lambda: Model.iid(
            stats.Poisson("y", k + A * peak(w, s) + B * peak(u, r)),
            300,
            [k, A, s, w, B, r, u],
            covariates={z: GRID},
        ),
        [5, 20, 3, 430, 10, 2, 588],
        [5, 10, -2, 588, 20, 3, 430],
    ),
    "mixture": (
        lambda: Model(sp.log(p * bell(w) + (1 - p) * bell(u)), x, [p, w, u], n=9),
        [0.3, -1, 2],
        [0.7, 2, -1],
    ),
    "directions": (array, [-0.2, 0.3, 1, 2, 0.5], [pi - 0.3, -0.2, 2, 1, 0.5]),
    "deviation": (lambda: Model.gaussian(A, s**2, [A, s], n=5), [-1, 2], [-1, -2]),
}


@pytest.mark.parametrize("name", CASES)
def test_each_equivalent_maps_to_the_other(name):
    build, principal, other = CASES[name]
    numeric, both = NumericModel(build(), {}), np.array([principal, other], float)
    np.testing.assert_allclose(numeric.nearest(both), both[[0, 0]], atol=1e-9)
    np.testing.assert_allclose(numeric.nearest(both, both[1] + 1e-3), both[[1, 1]], atol=1e-9)


def test_what_is_not_equivalent_stays():
    numeric = NumericModel(series(A * sp.exp(-w * n) + B * sp.cos(u * n), A, w, B, u), {})
    theta = np.array([[-1, -0.1, -2, 0.4], [np.nan] * 4])
    np.testing.assert_array_equal(numeric.nearest(theta, np.array([1, 0.4, 2, 0.1])), theta)


def test_a_long_chirps_alias_is_seen_through_its_rounding():
    mean = A * sp.exp(sp.I * (w * n + r * n**2))
    numeric = NumericModel(Model.gaussian(mean, 1, [A, w, r], True, n=3000, index=n), {})
    assert numeric.nearest(np.array([1, 2.2 - pi, pi - 1e-6])) == pytest.approx([1, 2.2, -1e-6])


def test_an_alias_stays_within_the_bounds():
    numeric = NumericModel(series(A * sp.cos(w * n), A, w, bounds={w: (4, 6)}), {})
    assert numeric.nearest(np.array([1, 0.7])) == pytest.approx([1, 2 * pi - 0.7])
