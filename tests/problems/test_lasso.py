"""The lasso, against its optimality conditions, quadrature, an orthogonal design and simulation."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import erfcx
from scipy.stats import norm

import postselect as ps
from postselect.problems import lasso as rule
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.names import ESTIMATORS

X = np.array(
    [
        [1, 0.2, -0.7, 0.9, -0.4, 0.6, -1, 0.3],
        [0.5, 1, 0.3, -0.8, -0.6, 0.2, 0.7, -1],
        [-0.3, 0.4, 1, 0.1, -0.9, 0.7, -0.2, 0.5],
    ]
).T
Y = np.array([2.1, -0.9, -1.6, 3, 0.4, 1.1, -3.2, 1.9])
SIGMA, PHI = 1.3, X @ [1.5, -0.5, 0] + 0.2
PROBLEM = ps.lasso(X, 2, SIGMA)


def assert_optimal(problem, y, tolerance=1e-8):
    estimate = problem.estimate(y, "msl")
    b = estimate.coefficients
    correlation = (y - b @ problem.X.T) @ problem.X / problem.penalty
    assert np.abs(correlation).max() < 1 + tolerance
    assert_allclose(correlation[b != 0], np.sign(b[b != 0]), atol=tolerance)
    assert np.array_equal(np.sign(b), estimate.signs)
    assert np.array_equal(b != 0, problem.select(y))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 45), st.floats(-3, 1.5), st.floats(0, 5), st.integers(0))
def test_optimality(N, M, log_penalty, common, seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(N, M)) + common * rng.normal(size=(N, 1))
    assert_optimal(ps.lasso(design, 10**log_penalty), 2 * rng.normal(size=(12, N)))


def test_ill_conditioned_columns():
    problem = ps.lasso(np.vander(np.linspace(0, 1, 40), 10), 1e-5)
    assert_optimal(problem, np.random.default_rng(0).normal(size=(40, 40)), 1e-4)


def test_refit_and_lookups():
    estimate = PROBLEM.estimate(Y, "msl")
    assert estimate.selected.tolist() == [True, True, False]
    assert_allclose(estimate.theta, np.linalg.lstsq(X[:, :2], Y)[0])
    assert_allclose(PROBLEM.estimate(Y, "msl", dps=30).phi.astype(float), estimate.phi)
    batch = PROBLEM.estimate([Y, 0 * Y, -Y], "msl")
    assert_allclose(batch.theta[1, 1, 0], [estimate.theta, -estimate.theta])
    assert_allclose(batch.theta.signed[estimate.signs], [estimate.theta])
    assert batch.theta[0, 0, 0].shape == (1, 0)
    with pytest.raises(ps.InputError, match="signed"):
        batch.theta[1, -1, 0]


def test_ties_and_duplicates():
    assert ps.lasso(np.eye(3), 2).select([2, 2 + 1e-12, -5]).tolist() == [False, True, True]
    for extra in (X[:, 0], -X[:, 1], (X[:, 0] - X[:, 1]) / 2):
        with pytest.raises(ps.InputError, match="no unique solution"):
            ps.lasso(np.c_[X, extra], 2).select(Y)
    assert ps.lasso(np.c_[X, X[:, 2], 0 * Y], 2).select(Y).sum() == 2


def one_sided_psml(margin):
    """The mean of a unit normal whose mean above zero is `margin`."""
    return brentq(lambda m: m + (2 / np.pi) ** 0.5 / erfcx(-m / 2**0.5) - margin, -1e3, 30)


@pytest.mark.parametrize("margin", [3, 0.5, 0.01, 1e-6])
def test_one_active_column_is_exact(margin):
    estimate = ps.lasso([[2.0], [0]], 3, SIGMA).estimate([-1.5 - SIGMA * margin, 1], "psml")
    mean = one_sided_psml(margin) if margin > 1e-3 else 2 * margin - 1 / margin
    assert_allclose(estimate.theta, -(1.5 + SIGMA * mean) / 2, rtol=1e-8)
    assert estimate.theta_se == 0


def test_twenty_orthogonal_columns():
    margins = np.geomspace(0.01, 5, 20)
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(25, 20)))[0]
    estimate = ps.lasso(Q, 1, 1).estimate(Q @ (1 + margins), "psml")
    expected = 1 + np.array([one_sided_psml(margin) for margin in margins])
    assert np.all(np.abs(estimate.theta - expected) < 4.5 * estimate.theta_se + 1e-9)
    assert np.all(estimate.theta_se < 1e-3 * (1 + np.abs(expected)))


@pytest.mark.parametrize("shrunk", [[1.8, -0.8], [0.3, -0.05], [1, -1e-6], [1e-6, -1e-6]])
def test_psml_matches_the_conditional_mean_by_quadrature(shrunk):
    signs, A, shrunk = np.array([1, -1]), X[:, :2], np.array(shrunk)
    y = Y + A @ (shrunk - PROBLEM.estimate(Y, "msl").coefficients[:2])
    estimate = PROBLEM.estimate(y, "psml")
    nodes, weights = np.polynomial.legendre.leggauss(200)
    b = np.stack(np.meshgrid(nodes + 1, nodes + 1), -1).reshape(-1, 2)
    b *= signs * np.minimum(20 * np.abs(shrunk), 6)
    natural = (A.T @ A @ estimate.theta - 2 * signs) / SIGMA**2
    density = np.exp(b @ natural - np.sum((b @ A.T) ** 2, axis=1) / 2 / SIGMA**2)
    density *= np.outer(weights, weights).ravel()
    # One Newton step on the exact moments measures the estimate's error.
    cov = np.cov(b.T, aweights=density, ddof=0)
    miss = np.linalg.solve(cov @ A.T @ A / SIGMA**2, density @ b / density.sum() - shrunk)
    assert np.all(np.abs(miss) < 4 * estimate.theta_se)
    assert np.all(estimate.theta_se < 1e-3 * (1 + np.abs(estimate.theta)))


@pytest.mark.parametrize(("estimator", "interpretation"), ESTIMATORS.items())
def test_sampling_agrees_from_the_bare_rule(estimator, interpretation):
    estimate, derived = PROBLEM.estimate(Y, estimator), PROBLEM.derive(interpretation)

    def select(y):
        signs = PROBLEM.solver.select(y)
        return np.where((signs == estimate.signs).all(axis=1), 1, 2 * signs.any(axis=1))

    (linear, _), truth = subspace.models()
    bare = ps.Problem(
        [ps.Candidate(linear.model, linear.phi, {subspace.H: X[:, :k]}) for k in (0, 2, 3)],
        ps.Rule(select, log_minimum=lambda k: -sp.oo if k else None),
        truth,
        {subspace.N: len(Y), subspace.sigma: SIGMA},
    )
    model = PROBLEM.bound(PHI, interpretation).models.signed[estimate.signs]
    ours, theirs = (
        formulas.at(x=Y, theta=model.pseudo_true, phi=PHI)
        for formulas in (derived[estimate.selected], bare.derive(interpretation)[1])
    )
    for name in ("log_pdf", "score", "hessian", "A", "B"):
        error = np.hypot(ours.se.get(name, 0), theirs.se.get(name, 0))
        assert np.all(np.abs(getattr(ours, name) - getattr(theirs, name)) < 4 * error + 1e-12)
    assert np.all(np.abs(theirs.A - model.A) < 4 * np.hypot(theirs.se["A"], model.A_se) + 1e-12)
    assert np.all(np.abs(theirs.B - model.B) < 4 * np.hypot(theirs.se["B"], model.B_se))
    at = derived.signed[estimate.signs].at(x=Y, theta=estimate.theta)
    assert np.all(np.abs(at.score) < (4 * at.se["score"] if at.se else 1e-12))
    with pytest.raises(ps.InputError, match="signs"):
        derived[estimate.selected].at(x=0 * Y, theta=estimate.theta, phi=PHI)


def test_formulas_have_values_among_a_hundred_columns():
    rng = np.random.default_rng(0)
    problem = ps.lasso(rng.normal(size=(40, 100)), 20, 1)
    y = problem.X[:, :3] @ [2, 1, -1] + rng.normal(size=40)
    estimate = problem.estimate(y, "psml")
    at = problem.derive("selective")[estimate.selected].at(x=y, theta=estimate.theta, phi=y)
    # The estimate is sampled too, and its error moves the score.
    error = np.hypot(at.se["score"], np.linalg.norm(at.hessian * estimate.theta_se, axis=1))
    assert np.all(np.abs(at.score) < 4 * error)
    uncorrected = problem.derive("naive")[estimate.selected].at(x=y, theta=estimate.theta).score
    assert np.max(np.abs(uncorrected) / error) > 100
    assert np.all(at.se["score"] < 1e-3 * np.sqrt(np.diag(at.B)))


def test_a_support_that_is_seldom_drawn_averages_over_all_its_signs():
    phi, mask = np.r_[3, 0.3, -0.2, np.zeros(4)], np.arange(7) < 3
    bound = ps.lasso(np.eye(7), 2.5).bound(phi, "naive", samples=4096)
    exact = ps.thresholding(7, 2.5).bound(phi, "naive")
    assert exact.probabilities[mask] < 1 / 4096
    assert bound.probabilities.log[mask] == pytest.approx(exact.probabilities.log[mask], abs=1e-6)
    assert_allclose(bound.models[mask].pseudo_true, exact.models[mask].pseudo_true, atol=2e-3)
    assert_allclose(bound.models[mask].mcrb, exact.models[mask].mcrb, atol=5e-3)


def test_a_far_edge_does_not_drag_a_safe_coefficient_to_its_own():
    design = np.array([[1, 0.7], [0, 0.714]])
    cov = np.linalg.inv(design.T @ design)
    logs = ps.lasso(design, 1).probabilities(design @ ([-1000, 900] + cov.sum(axis=1))).log
    assert logs.signed[1, 1] == pytest.approx(norm.logcdf(-1000 / cov[0, 0] ** 0.5), abs=1e-3)


def test_a_region_that_every_sample_misses_has_no_log_probability():
    design = np.random.default_rng(0).normal(size=(40, 100))
    with pytest.raises(ps.ConvergenceError, match="too unlikely"):
        ps.lasso(design, 1).probabilities(np.zeros(40)).log.signed[1 * (np.arange(100) < 20)]


def test_formulas_keep_the_digits_of_fractions():
    design, third = [[1], [Fraction(1, 3)]], Fraction(1, 3)
    for problem, k in (
        (ps.lasso(design, 1, third), [1]),
        (ps.order_selection(design, 1, third), 1),
    ):
        formulas = problem.derive("naive")[k]
        assert abs(formulas.at(x=[1, 2], theta=[1], dps=30).hessian[0, 0] + 10) < 1e-29
        assert formulas.at(x=[1, 2], theta=[1], phi=[1, 2]).A[0, 0] == pytest.approx(-10)
    assert abs(ps.winner(1, third).derive("naive")[0].at([1], [1], dps=30).hessian + 9) < 1e-29


def test_an_orthonormal_design_is_thresholding():
    phi = np.array([0.4, -2.0, 1.0])
    lasso, plain = ps.lasso(np.eye(3), 1.2 * SIGMA, SIGMA), ps.thresholding(3, 1.2, SIGMA)
    ours, exact = lasso.bound(phi, "naive"), plain.bound(phi, "naive")
    assert np.all(np.abs(ours.matrix - exact.matrix) < 4 * ours.matrix_se)
    for mask in product([0, 1], repeat=3):
        assert_allclose(ours.probabilities[mask], exact.probabilities[mask], rtol=1e-8)
    for name in ("pseudo_true", "A", "B", "mcrb"):
        found, expected = (getattr(bound.models[1, 0, 1], name) for bound in (ours, exact))
        assert np.all(
            np.abs(found - expected) < 4 * getattr(ours.models[1, 0, 1], f"{name}_se") + 1e-9
        )
    expected = np.prod(norm.sf(1.2 - phi / SIGMA))
    assert_allclose(ours.probabilities.signed[1, 1, 1], expected, rtol=1e-8)


def test_probabilities_agree_with_frequencies():
    found = PROBLEM.probabilities(PHI)
    selected = PROBLEM.select(PHI + SIGMA * np.random.default_rng(0).normal(size=(200_000, 8)))
    for mask in product([False, True], repeat=3):
        p = found[mask]
        assert abs((selected == mask).all(axis=1).mean() - p) < 4 * np.sqrt(p / len(selected))
        assert found.se[mask] < 1e-3 * p
    assert_allclose(found.inclusion, selected.mean(axis=0), atol=0.005)


@pytest.mark.parametrize("design", [X, np.c_[X, X[::-1] ** 2][:4]], ids=["listed", "wide"])
@pytest.mark.parametrize("estimator", ["msl", "msnl"])
def test_risk_agrees_with_simulation(design, estimator):
    problem, phi = ps.lasso(design, 2, SIGMA), PHI[: len(design)]
    risk, simulated = problem.risk(phi, estimator), problem.simulate(phi, estimator, 40_000)
    assert np.all(np.abs(risk.mse - simulated.mse) < 4 * np.hypot(risk.mse_se, simulated.mse_se))
    assert np.all(
        np.abs(risk.bias - simulated.bias) < 4 * np.hypot(risk.bias_se, simulated.bias_se)
    )
    assert risk.trace_se < 0.0025 * risk.trace


def test_msnl_with_one_column_against_quadrature():
    problem, phi = ps.lasso([[1.0]], 1, 1), 0.7
    nodes, weights = np.polynomial.legendre.leggauss(60)
    mse = bound = phi**2 * (norm.cdf(1 - phi) - norm.cdf(-1 - phi))

    def shift(t, x):
        return x - t - norm.pdf(t - 1) / (norm.cdf(t - 1) + 1 - 2 * norm.sf(1))

    for sign in (1, -1):
        x = 1 + 4 * (nodes + 1)
        theta = sign * np.array([brentq(shift, -5, 20, (at,), xtol=1e-14) for at in x])
        assert_allclose(problem.estimate(sign * x[:, None], "msnl").phi[:, 0], theta, atol=1e-9)
        w = 4 * weights * norm.pdf(sign * x - phi)
        mse += w @ (theta - phi) ** 2
        bound += w @ np.polyval(np.polyfit(x, theta - phi, 1, w=w**0.5), x) ** 2
    for found, expected in ((problem.risk, mse), (problem.biased_bound, bound)):
        result = found([phi], "msnl", samples=2**16)
        assert abs(result.trace - expected) < 4 * result.trace_se < 0.002 * expected


@pytest.mark.parametrize("interpretation", ["naive", "normalized", "selective"])
def test_drawn_supports_agree_with_listed_ones(interpretation, monkeypatch):
    listed = PROBLEM.bound(PHI, interpretation)
    monkeypatch.setattr(rule, "MAX_LISTED", 0)
    drawn = PROBLEM.bound(PHI, interpretation)
    assert np.all(
        np.abs(listed.matrix - drawn.matrix) < 4.5 * np.hypot(listed.matrix_se, drawn.matrix_se)
    )


def test_the_simulated_mse_on_a_support_attains_the_naive_bound():
    model = PROBLEM.bound(PHI, "naive").models[1, 0, 1]
    simulated = PROBLEM.simulate(PHI, "msl", 200_000).models[1, 0, 1]
    assert np.all(np.abs(simulated.mse - model.mcrb) < 4 * simulated.mse_se)


def test_psml_has_infinite_mse():
    risk = PROBLEM.risk(PHI, "psml")
    assert risk.trace == np.inf and "outer edge" in risk.reason
    assert 0 < risk.quantiles[0.5] < risk.quantiles[0.99] < np.inf


def test_fixed_and_oracle():
    phi = X @ [1, 0, -2]
    oracle = PROBLEM.oracle(phi)
    assert_allclose(oracle.risk(phi, "psml").trace, 2 * SIGMA**2)
    expected = SIGMA**2 * np.linalg.inv(X[:, ::2].T @ X[:, ::2])
    assert_allclose(oracle.bound(phi, "selective").models[1, 0, 1].mcrb, expected)
    assert_allclose(oracle.estimate(Y, "psml").theta, np.linalg.lstsq(X[:, ::2], Y)[0])
    with pytest.raises(ps.InputError, match="no oracle"):
        PROBLEM.oracle(PHI)


def test_what_is_out_of_reach_is_refused():
    wide = ps.lasso(np.random.default_rng(0).normal(size=(8, 13)), 100)
    with pytest.raises(ps.InputError, match="12 columns"):
        wide.bound(PHI, "selective")
    with pytest.raises(ps.ConvergenceError, match="too few"):
        wide.risk(0 * PHI, "msl")
    with pytest.raises(ps.InputError, match="check its units"):
        PROBLEM.risk(1e200 * PHI, "msl")
    with pytest.raises(ps.InputError, match="dps"):
        PROBLEM.estimate(Y, "psml", dps=30)


@pytest.mark.parametrize(
    "arguments", [(X, 0), (X, "aic"), (X[:, :0], 1), (X * np.nan, 1), (X, 1, 0), (X * 1e160, 1)]
)
def test_bad_input(arguments):
    with pytest.raises(ps.InputError):
        ps.lasso(*arguments)


@pytest.mark.parametrize("size", [3, 7])
def test_the_log_probability_of_a_rare_support_is_finite(size):
    """With orthonormal columns, coordinate i is dropped when |y_i| ≤ penalty."""
    phi = np.r_[60, 0.5, -9, np.zeros(size - 3)]
    logs = ps.lasso(np.eye(size), 2, SIGMA).probabilities(phi).log
    up, down = norm.logsf((2 - phi) / SIGMA), norm.logsf((2 + phi) / SIGMA)
    near, far = (norm.logcdf((edge - np.abs(phi)) / SIGMA) for edge in (2, -2))
    dropped, mask = near + np.log1p(-np.exp(far - near)), np.isin(range(size), (1, 2))
    assert logs[0 * mask] == pytest.approx(dropped.sum(), abs=1e-6)
    assert logs[mask] == pytest.approx(
        np.where(mask, np.logaddexp(up, down), dropped).sum(), abs=1e-3
    )
    assert logs.signed[1 * mask] == pytest.approx(np.where(mask, up, dropped).sum(), abs=1e-3)


def test_a_log_probability_out_of_reach_raises_unless_the_support_is_impossible():
    assert ps.lasso(X.T, 2).probabilities(Y[:3]).log[[1] * 4 + [0] * 4] == -np.inf
    with pytest.raises(ps.ConvergenceError, match="signed"):
        ps.lasso(np.eye(7), 5).probabilities(np.zeros(7)).log[[1] * 7]
