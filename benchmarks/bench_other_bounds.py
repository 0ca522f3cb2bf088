"""Barankin, constrained and Van Trees bounds, beside NumPy written for each one model."""

import itertools

import numpy as np
import sympy as sp
from scipy import linalg, optimize
from sympy import stats
from timing import Row, best_time

import postselect as ps

w, p, a, b, c = sp.symbols("w p a b c", real=True)
v, n = sp.Symbol("v", positive=True), sp.Symbol("n", integer=True)


def compared(work, beside, ours, theirs):
    assert np.allclose(ours(), theirs(), rtol=1e-7, atol=1e-14)
    return Row(work, beside, best_time(ours, 3), best_time(theirs, 3))


def barankin_row(size):
    bound = ps.barankin(
        ps.Model.gaussian(sp.exp(sp.I * w * n), v, w, complex=True, n=size, index=n)
    )
    levels, t = size * np.logspace(-2, 0.5, 15), np.arange(size)
    # A new frequency each time, so that no scan is kept from the last call.
    frequencies = itertools.count(0.3, 0.01)

    def ratio(h, level):
        distance = 4 * (np.sin(np.multiply.outer(h, t) / 2) ** 2).sum(axis=-1)
        return h**2 / np.expm1(np.minimum(2 * distance / level, 700))

    def by_hand():
        grid = np.linspace(0, np.pi, 8 * size + 1)[1:]
        tops = grid[ratio(grid, levels[:, None]).argmax(axis=1)]
        peaks = [
            optimize.minimize_scalar(
                lambda h, level=level: -ratio(h, level),
                bounds=(top - grid[0], min(top + grid[0], np.pi)),
                options={"xatol": 1e-10},
            ).fun
            for top, level in zip(tops, levels, strict=True)
        ]
        return np.maximum(np.negative(peaks), levels / (2 * t @ t))

    return compared(
        f"Barankin bound of a tone, N = {size}, 15 noise levels",
        "A grid and SciPy's bounded search",
        lambda: bound.at({v: levels, w: next(frequencies)}).ravel(),
        by_hand,
    )


def constrained_row():
    model = ps.Model.gaussian([a, 2 * b, 3 * c], 1, [a, b, c])
    bound, J = ps.crb(model, constraints=[a**2 + b**2 + c**2 - 1]), np.diag([1.0, 4, 9])
    points = np.random.default_rng(0).normal(size=(1000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)

    def by_hand(point):
        U = linalg.null_space(point[None])
        return U @ np.linalg.solve(U.T @ J @ U, U.T)

    return compared(
        "Constrained CRB on a sphere, 1,000 points",
        "scipy.linalg.null_space in a loop",
        lambda: bound.at(dict(zip((a, b, c), points.T, strict=True))),
        lambda: np.array([by_hand(point) for point in points]),
    )


def van_trees_row(size=32):
    model = ps.Model.gaussian(sp.cos(w * n + p), v, [w, p], n=size, index=n)
    bound = ps.crb(model, prior={w: stats.Normal("w", 1, 0.02), p: stats.Normal("p", 0, 0.5)})
    levels, t = np.logspace(-2, 1, 100), np.c_[np.arange(size), np.ones(size)]

    def by_hand():
        z, weights = np.polynomial.hermite_e.hermegauss(24)
        phases = (1 + 0.02 * z)[:, None, None] * t[:, 0] + 0.5 * z[:, None]
        squares = np.einsum("i,j,ijn->n", weights, weights, np.sin(phases) ** 2) / (2 * np.pi)
        return np.linalg.inv(t.T * squares @ t / levels[:, None, None] + np.diag([2500, 4]))

    return compared(
        "Van Trees bound of a real tone, two priors, 100 noise levels",
        "Gauss–Hermite in NumPy",
        lambda: bound.at({v: levels}),
        by_hand,
    )


def rows():
    yield from map(barankin_row, (32, 512))
    yield constrained_row()
    yield van_trees_row()
