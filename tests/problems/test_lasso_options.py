"""The lasso on tables, with standardized columns, positive coefficients or binary data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import Lasso

import postselect as ps

rng = np.random.default_rng(5)
X = rng.normal(size=(30, 4)) @ (np.eye(4) + 0.3) * [1, 20, 0.1, 3] + 1
phi = X @ [0.5, -0.02, 3, 0]
y = phi + 0.8 * rng.normal(size=30)
SPREADS = X.std(axis=0)


@pytest.mark.parametrize("sigma", [0.8, "unknown"])
@pytest.mark.parametrize("intercept", [False, True])
def test_standardized_results_are_in_the_original_units(sigma, intercept):
    own = ps.lasso(X, 2, sigma, intercept=intercept, standardize=True)
    plain = ps.lasso(X / SPREADS, 2, sigma, intercept=intercept)
    found, wanted = own.infer(y), plain.infer(y)
    spreads = SPREADS[found.selected]
    assert_allclose(found.interval * spreads[:, None], wanted.interval)
    assert ("no intercept" in repr(found)) != intercept
    fit, wanted = (each.estimate(y, "msl" if found.df else "psml") for each in (own, plain))
    error = 1e-9 if found.df else 5 * wanted.theta_se.max()
    assert_allclose(fit.theta[: len(spreads)] * spreads, wanted.theta[: len(spreads)], atol=error)
    assert_allclose(fit.coefficients * SPREADS, wanted.coefficients)


def test_a_constant_column_cannot_be_standardized():
    with pytest.raises(ps.InputError, match="intercept=True"):
        ps.lasso(np.c_[X, np.full(30, 0.1)], 2, 1, standardize=True)
    problem = ps.lasso(np.c_[X, np.full(30, 0.1)], 2, 1, standardize=True, intercept=True)
    assert not problem.select(y)[-1]


def test_the_positive_lasso_and_its_region():
    problem = ps.lasso(X, 1, 0.8, intercept=True, positive=True)
    wanted = Lasso(1 / 30, positive=True, tol=1e-14, max_iter=10**5).fit(X, y).coef_
    assert_allclose(problem.estimate(y, "msl").coefficients, wanted, atol=1e-9)
    row = X[:, 1] - X[:, 1].mean()
    result, s = problem.infer(y, contrasts=row), np.linspace(-12, 12, 24_001) + 5e-4
    points = y + np.outer(0.8 * s, row / np.linalg.norm(row))
    kept = (problem.select(points) == result.selected).all(axis=1)
    weights = kept * stats.norm.pdf(s + result.estimate / result.sd)
    below = weights[s < 0].sum() / weights.sum()
    assert not kept.all() and result.p_value == pytest.approx(2 * min(below, 1 - below), rel=2e-3)


def test_the_positive_lasso_s_probabilities_and_risk():
    problem = ps.lasso(X, 1, 0.8, positive=True, standardize=True)
    fits = problem.estimate(rng.normal(phi / 4, 0.8, (40_000, 30)), "msl")
    found = problem.probabilities(phi / 4)
    for mask, count in zip(*np.unique(fits.selected, axis=0, return_counts=True), strict=True):
        assert found[mask] == pytest.approx(count / 40_000, abs=0.008)
    wanted = np.sum((fits.phi - phi / 4) ** 2, axis=1).mean()
    assert problem.risk(phi / 4, "msl").trace == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("rule", [ps.lasso, ps.order_selection])
def test_a_series_must_have_the_design_s_index(rule):
    table, series = pd.DataFrame(X, range(5, 35), list("abcd")), pd.Series(y, range(5, 35))
    problem = rule(table, 0.01, "unknown")
    assert [*problem.infer(series).summary().index] == list("abcd")
    for other in (series[::-1], series.reset_index(drop=True), series[::-1].to_frame()):
        with pytest.raises(ps.InputError, match="index"):
            problem.infer(other)


H = rng.normal(size=(200, 5)) * [1, 5, 0.5, 1, 1] + 0.5
classes = rng.random(200) < expit(H @ [1, -0.1, 0.5, 0, 0] - 0.5)


@pytest.mark.parametrize("positive", [False, True])
def test_the_logistic_lasso_meets_its_optimality_conditions(positive):
    options = {"family": "binomial", "standardize": True, "positive": positive}
    fit = ps.lasso(H, 6, **options).estimate(classes, "msl")
    slopes = (classes - expit(H @ fit.coefficients)) @ H / H.std(axis=0)
    assert_allclose(slopes[fit.selected], 6 * fit.signs[fit.selected])
    assert np.all((slopes if positive else abs(slopes))[~fit.selected] < 6)
    assert_allclose(fit.theta, sm.Logit(classes, H[:, fit.selected]).fit(disp=0).params)


def test_binomial_intervals_are_the_gaussian_lasso_s_on_the_working_data():
    problem = ps.lasso(H, 6, family="binomial", intercept=True)
    result, b = problem.infer(classes), problem.estimate(classes, "msl").coefficients
    eta = H @ b + sm.GLM(1.0 * classes, np.ones(200), sm.families.Binomial(), H @ b).fit().params
    root = np.sqrt(expit(eta) * expit(-eta))
    across = np.eye(200) - np.outer(root, root) / (root @ root)
    working = ps.lasso(across @ (root[:, None] * H), 6, 1)
    wanted = working.infer(root * eta + (classes - expit(eta)) / root)
    assert_allclose(result.interval, wanted.interval, 1e-6)
    assert "asymptotic" in result.method and "asymptotic" in result.note


def test_what_the_binomial_family_refuses():
    problem = ps.lasso(H, 6, family="binomial", intercept=True)
    with pytest.raises(ps.InputError, match="0 or 1"):
        problem.infer(classes + 1)
    with pytest.raises(ps.InputError, match="sigma"):
        ps.lasso(H, 6, 1, family="binomial")
    with pytest.raises(ps.DerivationError, match="binomial"):
        problem.risk(np.full(200, 0.5), "msl")
    with pytest.raises(ps.ConvergenceError):
        problem.estimate(H[:, 0] > 0, "msl")
    with pytest.raises(ps.ConvergenceError, match="separate"):
        problem.infer(H[:, 0] > 0)
    assert not ps.lasso(H, 1e4, family="binomial").infer(classes).targets


@pytest.mark.parametrize(("cell", "message"), [("low", "get_dummies"), (np.nan, "row 'second'")])
def test_a_table_s_faulty_column_is_named(cell, message):
    with pytest.raises(ps.InputError, match=f"column 'b'.*{message}"):
        ps.lasso(pd.DataFrame({"a": [1, 2], "b": [1, cell]}, ["first", "second"]), 1, 1)
