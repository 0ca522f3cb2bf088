"""With no start, a fit is the highest maximum, or else it raises."""

import numpy as np
import pytest
import sympy as sp
from sympy import I, cos, exp, stats

import postselect as ps
from postselect import Model
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import maximise

A, B, C, w, u, t, p, q, r, k, n, z = sp.symbols("A B C w u t p q r k n z", real=True)
s, d, v = sp.symbols("s d v", positive=True)
GRID = np.linspace(400, 700, 300)


def peak(centre, width):
    return exp(-((z - centre) ** 2) / (2 * width**2))


def along(grid, mean, variance, *params, **options):
    return Model.gaussian(mean, variance, params, covariates={z: grid}, **options)


def directions():
    steering = sp.Matrix(5, 2, lambda m, j: exp(I * sp.pi * m * sp.sin((w, u)[j])))
    signals = ps.complex_matrix("S", 2, 2)
    return Model.gaussian(steering * signals, 0.01, [w, u, signals], complex=True)


# Each case has a model and its principal true parameters.
CASES = {
    "Gaussian peaks": lambda: (
        along(GRID, k + A * peak(w, s) + B * peak(u, d), v, k, A, w, s, B, u, d, v),
        [1, 2, 430, 3, 1, 588, 7, 0.01],
    ),
    "Lorentzians of one width, one of them a dip": lambda: (
        along(
            GRID,
            sum(a / (1 + ((z - m) / s) ** 2) for a, m in ((A, w), (B, u), (C, t))),
            0.01,
            *(A, w, B, u, C, t, s),
        ),
        [2, 500, 1, 509, -1, 680, 4],
    ),
    "counted peaks": lambda: (
        Model.iid(
            stats.Poisson("y", k + A * peak(w, 3) + B * peak(u, 3)),
            300,
            [k, A, w, B, u],
            covariates={z: GRID},
        ),
        [2, 9, 471, 30, 655],
    ),
    "echoes in a long record, in nanoseconds": lambda: (
        along(np.arange(5000) * 1e-9, A * peak(w, s) + B * peak(u, s), 0.04, A, w, B, u, s),
        [1, 3.1e-7, -2, 4.4e-6, 5e-9],
    ),
    "three tones": lambda: (
        along(
            np.arange(48),
            A * cos(w * z + p) + B * cos(u * z + q) + C * cos(t * z + r),
            0.04,
            *(A, w, p, B, u, q, C, t, r),
        ),
        [1, 0.9, 1, 2, 1.0, -2, 0.5, 2.8, 0.3],
    ),
    "damped complex tones": lambda: (
        along(
            np.arange(64) / 100,
            A * exp((I * w - s) * z + I * p) + B * exp((I * u - d) * z + I * q),
            0.01,
            *(A, w, s, p, B, u, d, q),
            complex=True,
        ),
        [1, -200, 3, 1, 2, 90, 9, -2],
    ),
    "a long chirp": lambda: (
        along(np.arange(900), A * cos(w * z + r * z**2 + p), 0.25, A, w, r, p),
        [1, 0.4, 7e-4, 1],
    ),
    "a period in years": lambda: (
        along(np.arange(1900, 2000), k + A * sp.sin(2 * sp.pi * z / s), 0.2, k, A, s),
        [3, 1, 11.2],
    ),
    "exponentials": lambda: (
        along(np.linspace(0, 9, 80), A * exp(-z / s) + B * exp(-z / d), 1e-4, A, s, B, d),
        [2, 0.4, -1, 3],
    ),
    "a tone among outliers": lambda: (
        Model.iid(A * cos(w * n + p) + s * stats.StudentT("y", 1), 90, [A, w, p, s], index=n),
        [1, 2.2, 1, 0.3],
    ),
    "directions": lambda: (
        directions(),
        [-0.9, 0.4, 1, 0.5, -1, 2, 0.3, -1, 1, 1],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit_is_the_maximum_at_the_truth(name):
    model, truth = CASES[name]()
    numeric = NumericModel(model, {})
    data = numeric.draw(np.array(truth, float), 1, np.random.default_rng(0))
    (expected,), (converged,) = maximise(lambda at, _: numeric.jet(data, at), np.array([truth]))
    fit = ps.fit(model, data.reshape(model.shape))
    assert converged
    np.testing.assert_allclose(fit.theta, expected, rtol=1e-7)


@pytest.mark.parametrize("name", ["counted peaks", "three tones", "exponentials"])
def test_a_batch_reaches_the_maxima_too(name):
    model, truth = CASES[name]()
    numeric = NumericModel(model, {})
    data = numeric.draw(np.array(truth, float), 30, np.random.default_rng(1))
    expected = maximise(lambda at, k: numeric.jet(data[k], at), np.tile(truth, (30, 1)))[0]
    np.testing.assert_allclose(numeric.maximum_likelihood(data)[0], expected, rtol=1e-7)


def test_the_pseudo_true_peaks_are_the_truths():
    assumed = along(GRID, k + A * peak(w, 3) + B * peak(u, 3), 0.01, k, A, w, B, u)
    truth = along(GRID, 1 + 2 * peak(430, 3) + peak(588, 3), 0.01)
    assert ps.mcrb(assumed, truth).evaluate().pseudo_true == pytest.approx([1, 2, 430, 1, 588])


def test_the_pseudo_true_tone_is_the_truths_alias():
    tone = Model.gaussian(A * cos(w * n + p), 0.01, [A, w, p], n=32, index=n)
    found = ps.mcrb(tone, tone).evaluate({A: -2, w: 5.5, p: 4})
    assert found.pseudo_true == pytest.approx([-2, 5.5, 4])


def test_one_source_points_at_the_stronger_of_two():
    def source(angle):
        steering = sp.Matrix([exp(I * sp.pi * m * sp.sin(angle)) for m in range(4)])
        return steering * steering.H

    def model(cov, *params):
        return Model.gaussian(0, cov, params, complex=True, snapshots=10)

    truth = model(source(0.3) + 3 * source(-0.7) + sp.eye(4))
    found = ps.mcrb(model(s * source(w) + v * sp.eye(4), w, s, v), truth).evaluate()
    assert found.pseudo_true[0] == pytest.approx(-0.7, abs=0.03)


@pytest.mark.parametrize(("first", "bounds"), [(0, None), (0, {w: (0, 99)}), (400, None)])
def test_a_counted_peak_is_found_anywhere(first, bounds):
    steps = np.arange(100)
    counts = np.random.default_rng(4).poisson(10 + 30 * np.exp(-((steps - 73) ** 2) / 8))
    variable, grid = stats.Poisson("y", k + A * peak(w, 2)), {z: first + steps}
    fit = ps.fit(Model.iid(variable, 100, [k, A, w], covariates=grid, bounds=bounds), counts)
    assert fit.theta[2] == pytest.approx(first + 73, abs=0.05)


def test_a_cauchy_location_is_the_highest_of_its_maxima():
    data = np.array([-40, -39, 3, 55, 55.1, 55.3, 200])
    grid = np.linspace(-50, 210, 26001)
    best = grid[np.log(0.01 + (data - grid[:, None]) ** 2).sum(axis=1).argmin()]
    fit = ps.fit(Model.iid(stats.Cauchy("y", w, 0.1), 7, w), data)
    assert fit.theta == pytest.approx([best], abs=0.01)


def test_a_frequency_with_no_period_needs_bounds_or_a_start():
    times = np.sort(np.random.default_rng(0).uniform(0, 50, 40))

    def fit(**guide):
        return ps.fit(along(times, A * cos(w * z + p), 1, A, w, p, **guide), np.cos(2 * times + 1))

    with pytest.raises(ps.ConvergenceError, match="bounds= or start="):
        fit()
    for guide in {"bounds": {w: (0, 30)}}, {"start": {w: 2.01}}:
        assert fit(**guide).theta == pytest.approx([1, 2, 1])


def test_a_start_picks_a_local_maximum_where_none_is_highest():
    grid = np.arange(40.0)
    data = np.exp(-((grid - 10) ** 2) / 8)
    data[30:32] += 5
    with pytest.raises(ps.ConvergenceError, match="spike"):
        ps.fit(along(grid, A * peak(w, s), 1, A, w, s), data)
    fit = ps.fit(along(grid, A * peak(w, s), 1, A, w, s, start=[1, 9, 2.5]), data)
    assert fit.theta == pytest.approx([1, 10, 2])


def test_a_row_of_overlapping_peaks_is_fitted_as_if_alone(monkeypatch):
    monkeypatch.setattr("postselect.numeric.models.search.FEW", 1)
    mean, truth = A * peak(w, s) + B / (1 + ((z - u) / d) ** 2), np.array([3, 13, 2, 2, 17, 2.5])
    numeric = NumericModel(along(np.arange(30.0), mean, 0.04, A, w, s, B, u, d), {})
    data = np.vstack([numeric.draw(truth, 1, np.random.default_rng(j)) for j in (9, 12, 19)])
    alone = [numeric.maximum_likelihood(x[None])[0][0] for x in data]
    np.testing.assert_allclose(numeric.maximum_likelihood(data)[0], alone, rtol=1e-7)


def test_a_rugged_density_in_a_vector_gives_its_highest_maximum_or_raises():
    theta, x = sp.MatrixSymbol("theta", 2, 1), sp.MatrixSymbol("x", 8, 1)
    pairs = [sp.ImmutableMatrix(sp.eye(8)[2 * j : 2 * j + 2, :]) * x for j in range(4)]
    waves = sum(cos(sp.Trace(pair.T * theta) + j) for j, pair in enumerate(pairs))
    numeric = NumericModel(Model(waves - sp.Trace(theta.T * theta) / 20, x, theta), {})
    data = np.random.default_rng(0).normal(0, 3, (30, 8))
    grid = np.mgrid[-8:8:300j, -8:8:300j].reshape(2, -1).T
    found, converged = numeric.maximum_likelihood(data)
    for row, point in zip(data[converged], found[converged], strict=True):
        heights = np.cos(grid @ row.reshape(4, 2).T + range(4)).sum(1) - (grid**2).sum(1) / 20
        assert numeric.log_pdf(row, point) > heights.max() - 1e-9
    assert converged.sum() > 10
    with pytest.raises(ps.ConvergenceError, match="bounds= or start="):
        numeric.maximum_likelihood(data[~converged][:1])


def test_a_constrained_tone_is_found_or_refused():
    """An amplitude far too large fits no tone at all best, which few starts lead to."""
    assumed = Model.gaussian(A * cos(w * n + p), 1, [A, w, p], n=400, index=n)
    truth = Model.gaussian(cos(2.1 * n + 0.3) + 0.2, 1, [], n=400, index=n)
    found = ps.mcrb(assumed, truth, constraints=[A - 1.1]).evaluate({}).pseudo_true
    assert found == pytest.approx([1.1, 2.1, 0.3], abs=0.01)
    with pytest.raises(ps.ConvergenceError, match="do not agree"):
        ps.mcrb(assumed, truth, constraints=[A - 3]).evaluate({})


def test_a_climb_that_ends_on_a_distant_alias_is_brought_back():
    mean = A * exp(-n / s + I * (w * n + p))
    numeric = NumericModel(Model.gaussian(mean, 1, [A, w, p, s], True, n=32, index=n), {})
    data = numeric.draw(np.array([2.5, 0.9, 0.3, 10]), 100, np.random.default_rng(77))[[48, 86]]
    theta, converged = numeric.maximum_likelihood(data)
    assert converged.all() and theta[:, 1] == pytest.approx([0.9, 0.9], abs=0.1)
