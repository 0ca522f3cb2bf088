"""Fits to data, and their sandwich covariances."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import linprog, minimize
from scipy.stats import betabinom
from sympy import stats
from test_information import A, H, N, a, b, d, iid, j, mu, n, p, theta, v, w, x, z

import postselect as ps
from postselect import Model
from postselect.numeric.models.model import NumericModel


def test_poisson_sandwich():
    # The figures were computed with mpmath, from the definitions.
    dose, counts = [-1.5, -1, -0.6, -0.2, 0, 0.3, 0.7, 1, 1.4, 2], [0, 3, 0, 1, 6, 0, 2, 11, 1, 14]
    scalar = iid(stats.Poisson("y", sp.exp(a + b * z)), a, b, covariates={z: dose})
    vector = iid(stats.Poisson("y", sp.exp((H * theta)[n, 0])), theta, index=n)
    for fit in ps.fit(scalar, counts), ps.fit(vector, counts, {H: np.vander(dose, 2, True)}):
        assert fit.theta == pytest.approx([0.82313578074262909, 0.81176187646405087], rel=1e-12)
        cov = [0.16120344560503186, -0.070168451199150126, 0.056601339250305531]
        assert fit.cov.flat[[0, 1, 3]] == pytest.approx(cov, rel=1e-12)


def test_least_squares_sandwich():
    rng = np.random.default_rng(0)
    design, data = rng.normal(size=(20, 3)), rng.normal(size=20) * np.arange(20)
    fit, solver = (
        ps.fit(Model.gaussian(H * theta, v, [theta, v]), data, {H: design}),
        np.linalg.pinv(design),
    )
    assert fit.cov[:3, :3] == pytest.approx(
        solver * (data - design @ solver @ data) ** 2 @ solver.T
    )


def test_a_maximum_at_infinity_is_no_fit():
    model = iid(stats.Bernoulli("y", 1 / (1 + sp.exp(-a - b * z))), a, b, covariates={z: range(4)})
    with pytest.raises(ps.ConvergenceError, match="infinity"):
        ps.fit(model, [0, 0, 1, 1])


@pytest.mark.parametrize("data", [[1, 2, 4, 7, 12], [1, 2, 4, 7], [1, 1, 1, 5]])
def test_a_laplace_fit_is_a_median(data):
    fit, median = ps.fit(iid(stats.Laplace("x", mu, b), mu, b), data), np.median(data)
    spread = np.mean(np.abs(data - median))
    assert np.mean(np.abs(data - fit.theta[0])) == pytest.approx(spread, rel=1e-10)
    assert fit.theta[1] == pytest.approx(spread, rel=1e-10) and fit.cov is None
    np.testing.assert_allclose(fit.model_cov, spread**2 / len(data) * np.eye(2), atol=1e-9)


def test_quantile_regression_solves_its_linear_program():
    covariate, noise = np.random.default_rng(0).normal(size=(2, 41))
    data, u = 2 * covariate + noise, x - a - b * z
    model = Model(-sp.Max(0.25 * u, -0.75 * u), x, [a, b], covariates={z: covariate})
    dual = linprog(-data, A_eq=[np.ones(41), covariate], b_eq=[0, 0], bounds=(-0.75, 0.25))
    np.testing.assert_allclose(ps.fit(model, data).theta, -dual.eqlin.marginals, atol=1e-9)


def test_hubers_loss_in_floats_has_no_corner():
    c, u = 1.345, abs(x - mu)
    huber = Model(-sp.Piecewise((u**2 / 2, u <= c), (c * u - c**2 / 2, True)), x, mu, n=N)
    assert ps.fit(huber, [1, 2.5, 3, 50]).theta == pytest.approx([2.75])


@pytest.mark.parametrize("first", [0, 1])
def test_all_the_sums_of_a_model_count_from_the_same_index(first):
    y, data = sp.IndexedBase("y", shape=N), np.array([9, 2, 3, 5])
    later = (j, first + 1, first + N - 1)
    steps = sp.Sum(a * y[j], later) - sp.Sum(b * y[j] * y[j - 1], later) + d * y[first]
    fit = ps.fit(Model(steps - (a**2 + b**2 + d**2) / 2, y, [a, b, d]), data)
    assert fit.theta == pytest.approx([10, -39, 9])


def test_parameters_may_be_called_x_and_y():
    y = sp.Symbol("y")
    assert ps.fit(Model.gaussian([x, y**3], 1, [x, y]), [2, 27]).theta == pytest.approx([2, 3])


def test_a_sandwich_does_not_depend_on_how_the_sum_is_written():
    covariate, counts = [-2, -1, 0, 1, 2, 3], [0, 3, 1, 6, 2, 11]
    reference = Model.iid(
        stats.Poisson("y", sp.exp(a + b * z)), 6, [a, b], covariates={z: covariate}
    )
    ys = sp.symbols("y0:6", integer=True, nonnegative=True)
    kernel = sum(y * (a + b * c) - sp.exp(a + b * c) for y, c in zip(ys, covariate, strict=True))
    whole = Model(kernel - sum(sp.loggamma(y + 1) for y in ys), ys, [a, b])
    np.testing.assert_allclose(ps.fit(whole, counts).cov, ps.fit(reference, counts).cov, rtol=1e-9)
    # Without the factorials nothing says which normalising term is whose.
    assert ps.fit(Model(kernel, ys, [a, b]), counts).cov is None


@pytest.mark.parametrize("frequency", [0.002, 0.21, 0.497])
def test_a_coded_tone_on_a_trend_is_found_in_a_long_record(frequency):
    k, rng, steps = sp.Symbol("k"), np.random.default_rng(1), np.arange(6000)
    code = rng.choice([-1, 1], 6000)
    mean = z * A * sp.cos(2 * sp.pi * w * k + p) + d * k
    model = Model.gaussian(mean, 1, [A, w, p, d], index=k, covariates={z: code})
    data = code * 0.3 * np.cos(2 * np.pi * frequency * steps + 1) + steps + rng.normal(size=6000)
    fit = ps.fit(model, data)
    assert np.all(np.abs(fit.theta - [0.3, frequency, 1, 1]) < 4 * fit.se)
    assert fit.se[1] < 1e-5


@pytest.mark.parametrize("size", [300, 20_000])
def test_a_logistic_sandwich_is_that_of_statsmodels(size):
    from statsmodels.api import Logit

    rng = np.random.default_rng(2)
    design, offset = rng.normal(size=(size, 3)) * [1, 30, 0.01], rng.normal(size=size)
    data = 1.0 * (rng.logistic(size=size) < design @ [0.5, -0.02, 9] + offset)
    chance = 1 / (1 + sp.exp(-(H * theta)[n, 0] - z))
    model = iid(stats.Bernoulli("y", chance), theta, index=n, covariates=[z])
    fit = ps.fit(model, data, {H: design, z: offset})
    reference = Logit(data, design, offset=offset).fit(disp=0, cov_type="HC0", tol=1e-13)
    np.testing.assert_allclose(fit.theta, reference.params, rtol=1e-10)
    np.testing.assert_allclose(fit.cov, reference.cov_params(), rtol=1e-8)
    assert fit.log_likelihood == pytest.approx(reference.llf, rel=1e-12)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Model.gaussian(
            A * sp.exp(sp.I * w * n - p * n), v, [A, w, p, v], True, n=5, index=n
        ),
        lambda: Model.gaussian(A * sp.cos(w * n), v * sp.exp(p * n), [A, w, p, v], n=5, index=n),
        lambda: Model.gaussian([A * w, w**2 * sp.I], sp.diag(v, p * v), [A, w, p, v], True),
        lambda: Model.iid(
            stats.Gamma("y", v, (A + w * sp.exp(p * n)) / v), 5, [A, w, p, v], index=n
        ),
        lambda: Model.iid(
            stats.Poisson("y", v * sp.exp(-A * (n - w) ** 2 + p * n)), 5, [A, w, p, v], index=n
        ),
    ],
)
def test_the_chain_rule_agrees_with_differences_of_the_whole_density(build):
    numeric, at = NumericModel(build(), {}), np.array([0.7, 1.3, 0.2, 1.9])
    data = numeric.draw(at, 3, np.random.default_rng(0))
    value, score, hessian = numeric.jet(data, at)
    assert value == pytest.approx(numeric.log_pdf(data, at))
    assert next(numeric.chain.scores(data[0], at)).sum(axis=1) == pytest.approx(score[0])
    for k, step in enumerate(1e-6 * np.eye(4)):
        rise = numeric.log_pdf(data, at + step) - numeric.log_pdf(data, at - step)
        bend = numeric.jet(data, at + step)[1] - numeric.jet(data, at - step)[1]
        assert score[:, k] == pytest.approx(rise / 2e-6, abs=1e-6)
        assert hessian[:, k] == pytest.approx(bend / 2e-6, abs=1e-6)


def test_a_weighted_sandwich_with_a_diagonal_covariance():
    rng, C = np.random.default_rng(3), ps.positive_definite("C", N)
    design, data, variances = rng.normal(size=(9, 2)), rng.normal(size=9), rng.uniform(1, 3, 9)
    fit = ps.fit(Model.gaussian(H * theta, C, theta), data, {H: design, C: np.diag(variances)})
    solver = np.linalg.solve(design.T / variances @ design, design.T / variances)
    assert fit.cov == pytest.approx(solver * (data - design @ solver @ data) ** 2 @ solver.T)


def test_the_trials_of_a_count_may_be_a_covariate():
    trials, counts = [5, 9, 20, 6, 9], [1, 8, 3, 0, 7]
    fit = ps.fit(iid(stats.BetaBinomial("y", j, a, b), a, b, covariates={j: trials}), counts)
    best = minimize(lambda at: -betabinom.logpmf(counts, trials, *at).sum(), [1, 1], tol=1e-9)
    assert fit.theta == pytest.approx(best.x, rel=1e-5)
