"""Estimates, risks and bounds where σ² is a parameter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

import postselect as ps

rng = np.random.default_rng(3)
X = rng.normal(size=(8, 2)) * [1, 3] + 0.4
phi = X @ [0.8, 0.1] + 0.3 * np.cos(np.arange(8))
x = phi + 0.7 * rng.normal(size=8)


def test_the_order_has_the_least_criterion():
    data = rng.normal(phi, 0.7, (200, 8))
    rss = [np.sum((data - data @ X[:, :k] @ np.linalg.pinv(X[:, :k])) ** 2, 1) for k in range(3)]
    wanted = np.argmin(8 * np.log(rss) + 2 * np.arange(3)[:, None], axis=0)
    problem = ps.order_selection(X, "aic", "unknown")
    assert_allclose(problem.select(data), wanted)
    assert problem.select(X[:, 0] / 3) == 1


def test_msl_ends_with_the_variance():
    fit = ps.lasso(X, 0.01, "unknown", intercept=True).estimate(x + 1e6, "msl")
    H = np.c_[np.ones(8), X]
    theta, rss = np.linalg.lstsq(H, x)[:2]
    assert_allclose([fit.intercept - 1e6, *fit.theta], [*theta, rss[0] / 8], 1e-7)
    assert_allclose(fit.phi - 1e6, H @ theta, atol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e-8])
def test_psml_maximises_the_likelihood_given_an_f_test(unit):
    h, cut = X[:, 0], 7 * np.expm1(2 / 8)
    data = x - 0.6 * h * (h @ x) / (h @ h)

    def cost(point):
        b, v = point[0], np.exp(point[1])
        log_pi = stats.ncf.logsf(cut, 1, 7, b**2 * (h @ h) / v)
        return log_pi - stats.norm.logpdf(data, b * h, v**0.5).sum()

    b, log_v = minimize(cost, [0.3, 0], tol=1e-10).x
    fit = ps.order_selection(h, "aic", "unknown").estimate(unit * data, "psml", samples=2**15)
    units = np.array([unit, unit**2])
    assert np.all(np.abs(fit.theta / units - [b, np.exp(log_v)]) < 4 * fit.theta_se / units)
    assert np.all(fit.theta_se / units < 0.02)


def test_totals_match_plain_simulation():
    problem = ps.lasso(X, 2, "unknown", intercept=True)
    fits = problem.estimate(rng.normal(phi, 0.7, (40_000, 8)), "msl")
    errors, risk = fits.phi - phi, problem.risk(phi, "msl", sigma=0.7, samples=2**14)
    assert_allclose(risk.matrix, errors.T @ errors / len(errors), atol=0.012)
    assert_allclose(risk.bias, errors.mean(axis=0), atol=0.012)
    known = ps.lasso(X, 2, 0.7, intercept=True).risk(phi, "msl", samples=2**14)
    assert risk.trace == pytest.approx(known.trace, rel=0.01) and not risk.units
    inclusion = problem.probabilities(phi, sigma=0.7, samples=2**14).inclusion
    assert_allclose(inclusion, fits.selected.mean(axis=0), atol=0.01)


def test_a_fixed_model_has_the_classical_bound():
    problem = ps.order_selection(X, "aic", "unknown").fixed(2)
    bound = problem.bound(X @ [1, 2], "naive", sigma=0.7).models[2]
    assert_allclose(bound.pseudo_true, [1, 2, 0.49])
    assert_allclose(bound.mcrb[:2, :2], 0.49 * np.linalg.inv(X.T @ X))
    assert bound.mcrb[2, 2] == pytest.approx(2 * 0.7**4 / 8)


def test_the_empty_model_has_only_the_variance():
    bound = ps.order_selection(X, "aic", "unknown").bound(0 * phi, "naive", sigma=3, samples=2**13)
    # Under noise alone, the selection is independent of the data's length.
    assert_allclose(bound.models[0].pseudo_true, [9], 0.02)


def test_more_digits_are_refused():
    with pytest.raises(ps.DerivationError, match="known sigma"):
        ps.order_selection(X, "aic", "unknown").estimate(x, "msl", dps=30)


@pytest.mark.parametrize("size", [3, 8, 400])
def test_the_order_s_totals_count_a_mean_outside_the_columns(size):
    H, mean = np.resize(X, (size, 2)), np.resize(phi, size) * (8 / size) ** 0.5
    problem = ps.order_selection(H, "aic", "unknown")
    fits = problem.estimate(rng.normal(mean, 0.7, (10_000, size)), "msl")
    found = problem.probabilities(mean, sigma=0.7, samples=2**13)
    assert_allclose(found, np.bincount(fits.selected) / 10_000, atol=0.018)
    wanted = np.sum((fits.phi - mean) ** 2, axis=1).mean()
    risk = problem.risk(mean, "msl", sigma=0.7, samples=2**13)
    assert risk.trace == pytest.approx(wanted, rel=0.03)
