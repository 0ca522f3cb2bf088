"""Fits of a user's own model, beside statsmodels, SciPy and hand-written NumPy."""

import numpy as np
import statsmodels.api as sm
import sympy as sp
from scipy.optimize import least_squares
from sympy import stats
from timing import Row, best_time

import postselect as ps
from postselect.numeric.models.model import NumericModel

N, P, n = sp.symbols("N P n", integer=True)


def regression(work, family, theirs, draw, size, width):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(size, width))
    data = draw(rng, design @ rng.normal(0, 0.2, width))
    X, beta = sp.MatrixSymbol("X", N, P), sp.MatrixSymbol("beta", P, 1)
    model = ps.Model.iid(family((X * beta)[n, 0]), N, beta, index=n)

    def ours():
        return ps.fit(model, data, {X: design})

    def other():
        return theirs(data, design).fit(disp=0, cov_type="HC0")

    np.testing.assert_allclose(ours().theta, other().params, atol=1e-9)
    np.testing.assert_allclose(ours().se, other().bse, rtol=1e-7)
    return Row(f"{work}, {size:,} × {width}", "statsmodels", best_time(ours), best_time(other), 2)


def periodogram_peak(x):
    """The frequencies of complex tones, by an FFT and Newton's method."""
    steps = np.arange(x.shape[1])
    omega = np.abs(np.fft.fft(x, 8 * len(steps))).argmax(axis=1) * 2 * np.pi / (8 * len(steps))
    for _ in range(4):
        turned = x * np.exp(-1j * omega[:, None] * steps)
        total, first, second = (turned @ (-1j * steps) ** k for k in range(3))
        omega -= (total.conj() * first).real / (np.abs(first) ** 2 + (total.conj() * second).real)
    return omega


def trials():
    A, omega, phi = sp.symbols("A omega phi", real=True)
    wave = A * sp.exp(sp.I * (omega * n + phi))
    model = NumericModel(ps.Model.gaussian(wave, 1, [A, omega, phi], True, n=32, index=n), {})
    x = model.draw(np.array([1, 0.9, 0.3]), 10**4, np.random.default_rng(0))
    np.testing.assert_allclose(model.maximum_likelihood(x)[0][:, 1], periodogram_peak(x), atol=1e-8)
    ours, other = (
        best_time(lambda: model.maximum_likelihood(x)),
        best_time(lambda: periodogram_peak(x)),
    )
    return Row("10⁴ fits of one tone, N = 32", "FFT and Newton in NumPy", ours, other, 0.2)


def two_tones():
    params, steps = sp.symbols("A omega phi B nu psi", real=True), np.arange(128)

    def mean(theta, n, cos):
        return theta[0] * cos(theta[1] * n + theta[2]) + theta[3] * cos(theta[4] * n + theta[5])

    model, rng = (
        ps.Model.gaussian(mean(params, n, sp.cos), 1, params, n=128, index=n),
        np.random.default_rng(0),
    )
    data = mean([2, 0.7, 1, 1, 0.76, -1], steps, np.cos) + rng.normal(0, 0.5, 128)
    starts = rng.uniform(0, np.pi, (100, 6))

    def other():
        fits = (
            least_squares(lambda at: mean(at, steps, np.cos) - data, at, method="lm")
            for at in starts
        )
        return min(fit.cost for fit in fits)

    assert np.sum((mean(ps.fit(model, data).theta, steps, np.cos) - data) ** 2) / 2 < other() + 1e-9
    ours = best_time(lambda: ps.fit(model, data))
    return Row(
        "Fit of two tones, N = 128", "SciPy from 100 random starts", ours, best_time(other, 1)
    )


def rows():
    yield regression(
        "Logistic fit with sandwich errors",
        lambda eta: stats.Bernoulli("y", 1 / (1 + sp.exp(-eta))),
        sm.Logit,
        lambda rng, eta: 1.0 * (rng.logistic(size=len(eta)) < eta),
        80_000,
        12,
    )
    yield regression(
        "Poisson fit with sandwich errors",
        lambda eta: stats.Poisson("y", sp.exp(eta)),
        sm.Poisson,
        lambda rng, eta: 1.0 * rng.poisson(np.exp(eta)),
        100_000,
        10,
    )
    yield trials()
    yield two_tones()
