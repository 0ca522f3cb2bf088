"""Thresholding, against closed forms, sums over all supports, and simulation."""

import pickle
from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

import postselect as ps
from postselect.numeric.events import coupled
from postselect.symbolic.selection.names import ESTIMATORS

C, SIGMA = 1.4, 1.7
PHI = np.array([0.9, -4.0, 0.0, 2.5])
PROBLEM = ps.thresholding(4, C, SIGMA)
MASKS = [np.array(mask) for mask in product([False, True], repeat=4)]


def kept(theta, c=C, sigma=SIGMA):
    return norm.sf(c - theta / sigma) + norm.sf(c + theta / sigma)


def test_reference_psml():
    # mpmath, from the definition.
    estimate = ps.thresholding(3, 1.959963984540054, 1).estimate([2.5, 0.3, -3.5], "psml")
    assert estimate.selected.tolist() == [True, False, True]
    assert_allclose(estimate.theta, [1.1379207151253859468, -3.3291409560597817026], rtol=1e-11)
    assert estimate.phi[1] == 0


def test_information_given_selection():
    # Meir and Routtenberg's closed form.
    a, b, pi = C - PHI / SIGMA, C + PHI / SIGMA, kept(PHI)
    slope = (norm.pdf(a) - norm.pdf(b)) / pi
    information = (1 + (a * norm.pdf(a) + b * norm.pdf(b)) / pi - slope**2) / SIGMA**2
    model = PROBLEM.bound(PHI, "selective").models[[1, 1, 1, 1]]
    assert_allclose(model.pseudo_true, PHI, atol=1e-10)
    assert_allclose(model.B, np.diag(information), rtol=1e-10)
    assert_allclose(model.mcrb, np.diag(1 / information), rtol=1e-10)


def test_probabilities_and_spellings_of_a_mask():
    found = PROBLEM.probabilities(PHI)
    assert_allclose(found.inclusion, kept(PHI), rtol=1e-12)
    assert_allclose(sum(found[mask] for mask in MASKS), 1, rtol=1e-12)
    expected = np.where([1, 0, 0, 1], kept(PHI), 1 - kept(PHI)).prod()
    for mask in ([1, 0, 0, 1], (True, False, False, True), np.array([1.0, 0, 0, 1])):
        assert_allclose([found[mask], np.exp(found.log[mask])], expected, rtol=1e-12)
    for wrong in (2, [0, 3], [1, 0, 0, -1], "1001"):
        with pytest.raises(ps.InputError, match="mask"):
            found[wrong]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-8, 8), min_size=1, max_size=5), st.floats(0.01, 3))
def test_msnl_is_stationary(x, c):
    x = np.array(x)
    estimate = ps.thresholding(len(x), c, SIGMA).estimate(x, "msnl")
    others = (1 - kept(0, c)) ** np.sum(~estimate.selected)

    def objective(theta):
        Z = others * (kept(theta, c).prod() - kept(0 * theta, c).prod()) + 1
        return -np.sum((x[estimate.selected] - theta) ** 2) / 2 / SIGMA**2 - np.log(Z)

    for step in 1e-5 * np.eye(len(estimate.theta)):
        assert abs(objective(estimate.theta + step) - objective(estimate.theta - step)) < 1e-12


@pytest.mark.parametrize("interpretation", ESTIMATORS.values())
def test_bound_is_the_sum_of_the_candidates_own_terms(interpretation):
    bound, matrix = PROBLEM.bound(PHI, interpretation), 0
    for mask in MASKS:
        model, H = bound.models[mask], np.eye(4)[:, mask]
        offset = H @ model.pseudo_true - PHI
        matrix += bound.probabilities[mask] * (H @ model.mcrb @ H.T + np.outer(offset, offset))
        at = PROBLEM.derive(interpretation)[mask].at(theta=model.pseudo_true, phi=PHI)
        assert_allclose([model.A, model.B], [at.A, at.B], atol=1e-10)
        assert_allclose(at.A @ model.mcrb @ at.A, at.B, atol=1e-10)
    assert_allclose(bound.matrix, matrix, atol=1e-10)
    assert_allclose(bound.trace, np.trace(matrix))


@pytest.mark.parametrize(("estimator", "interpretation"), ESTIMATORS.items())
def test_formulas_vanish_at_the_estimate(estimator, interpretation):
    x = np.array([3.0, -2.6, 0.4, 5.0])
    estimate = PROBLEM.estimate(x, estimator)
    derived = PROBLEM.derive(interpretation)[estimate.selected]
    known = {"H": np.eye(4)[:, estimate.selected], "sigma": SIGMA, "gamma": C**2, "M": 3, "N": 4}
    names = list(derived.hessian.free_symbols | derived.score.free_symbols)
    values = known | {"x": x, "theta": estimate.theta}
    function = ps.lambdify(names, [derived.score, derived.hessian])
    score, hessian = function(*(values[symbol.name] for symbol in names))
    assert_allclose(score, 0, atol=1e-10)
    assert_allclose(hessian, derived.at(x=x, theta=estimate.theta).hessian, atol=1e-12)
    assert "θ[i]" in str(derived) and "align" in derived.latex()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_risk_agrees_with_simulation(estimator):
    risk, simulated = PROBLEM.risk(PHI, estimator), PROBLEM.simulate(PHI, estimator, 400_000)
    assert np.all(np.abs(risk.mse - simulated.mse) < 4 * simulated.mse_se)
    assert np.all(np.abs(risk.bias - simulated.bias) < 4 * simulated.bias_se)
    assert PROBLEM.biased_bound(PHI, estimator).trace <= risk.trace * (1 + 1e-12)


@pytest.mark.parametrize("estimator", ["msnl", "psml"])
def test_biased_bound_is_what_the_score_explains(estimator):
    problem, phi = ps.thresholding(2, C, SIGMA), PHI[:2]
    x = phi + SIGMA * np.random.default_rng(1).normal(size=(400_000, 2))
    estimate, unexplained = problem.estimate(x, estimator), 0
    for mask in product([False, True], repeat=2):
        rows = (estimate.selected == mask).all(axis=1)
        assert_allclose(estimate.theta[mask], estimate.phi[rows][:, mask])
        regressors = np.c_[x[rows], np.ones(rows.sum())]
        unexplained += np.linalg.lstsq(regressors, estimate.phi[rows])[1].sum() / len(x)
    totals = (f(phi, estimator, samples=2**17) for f in (problem.risk, problem.biased_bound))
    assert_allclose(next(totals).trace - next(totals).trace, unexplained, rtol=0.05)


def test_sampled_supports_agree_with_listed_ones(monkeypatch):
    for problem, phi in ((PROBLEM, PHI), (ps.thresholding(4, 6), np.zeros(4))):
        exact = problem.bound(phi, "normalized")
        with monkeypatch.context() as patch:
            patch.setattr(coupled, "MAX_LISTED", 1)
            sampled = problem.bound(phi, "normalized")
        assert exact.trace_se is None and 0 < sampled.trace_se < 0.0025 * exact.trace
        assert abs(sampled.trace - exact.trace) < 4 * sampled.trace_se


def test_sampled_risk_of_a_rare_selection():
    # With one coordinate the risk is a quadrature, and two that are seldom kept hardly interact.
    exact = ps.thresholding(1, 6).risk([0.0], "msnl")
    sampled = ps.thresholding(2, 6).risk([0.0, 0.0], "msnl")
    assert abs(sampled.trace - 2 * exact.trace) < 4 * sampled.trace_se < 0.01 * exact.trace


def test_many_distinct_means():
    phi = np.random.default_rng(0).normal(size=200_000) * 3
    phi[:2] = 0, 1e6 * SIGMA
    large, small = ps.thresholding(len(phi), C, SIGMA), ps.thresholding(50, C, SIGMA)
    for method, kind in (("bound", "selective"), ("risk", "psml"), ("biased_bound", "psml")):
        whole, part = getattr(large, method)(phi, kind), getattr(small, method)(phi[:50], kind)
        assert_allclose(whole.bias[:50], part.bias, atol=1e-9)
        assert_allclose(whole.parts["matrix"].value[0, :50], part.parts["matrix"].value[0], 1e-9)
    assert large.risk(phi, "msnl").trace == large.risk(phi, "msl").trace
    with pytest.raises(ps.InputError, match="limit"):
        whole.matrix  # noqa: B018
    with pytest.raises(ps.InputError, match="does not factorise"):
        ps.thresholding(5000, 5).bound(np.zeros(5000), "normalized")


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_units_and_extremes(estimator):
    tiny = ps.thresholding(4, C, SIGMA * 1e-6).risk(PHI * 1e-6, estimator)
    assert_allclose(tiny.mse * 1e12, PROBLEM.risk(PHI, estimator).mse, atol=1e-9)
    assert_allclose(PROBLEM.risk(np.full(4, -1e6), estimator).mse, SIGMA**2 * np.eye(4), atol=1e-9)
    assert PROBLEM.estimate([1e300, 0, 0, 0], estimator).theta == [1e300]
    assert ps.thresholding(2, 1000).bound([0, 0], ESTIMATORS[estimator]).trace == 0
    assert_allclose(ps.thresholding(4, 0, SIGMA).risk(PHI, estimator).trace, 4 * SIGMA**2)


def test_pretest_risk_in_the_far_tail():
    expected = 2 * (10 * norm.pdf(10) + norm.sf(10))
    assert_allclose(ps.thresholding(3, 10).risk(np.zeros(3), "msl").trace, 3 * expected, 1e-9)


def test_digits():
    problem = ps.thresholding(2, Fraction(13, 10), Fraction(1, 3))
    theta = problem.estimate([1, 0], "msnl", dps=30).theta[0]
    trace = problem.bound([0, 0], "naive", dps=30).trace
    with mpmath.workdps(45):
        c = mpmath.mpf(13) / 10

        def objective(t):
            pi, null = mpmath.ncdf(3 * t - c) + mpmath.ncdf(-3 * t - c), 2 * mpmath.ncdf(-c)
            return -9 * (1 - t) ** 2 / 2 - mpmath.log((pi - null) * (1 - null) + 1)

        assert abs(mpmath.diff(objective, theta)) < 1e-29
        assert abs(trace - 4 * (c * mpmath.npdf(c) + mpmath.ncdf(-c)) / 9) < 1e-29
    exact = PROBLEM.bound(PHI, "normalized", dps=20)
    assert_allclose(exact.matrix.astype(float), PROBLEM.bound(PHI, "normalized").matrix, atol=1e-11)


def test_fixed_and_oracle():
    assert_allclose(PROBLEM.oracle(PHI).bound(PHI, "selective").trace, 3 * SIGMA**2)
    fixed = PROBLEM.fixed([1, 0, 0, 0])
    assert fixed.estimate([0.1, 9, 9, 9], "psml").phi.tolist() == [0.1, 0, 0, 0]
    assert_allclose(fixed.risk(PHI, "msnl").trace, SIGMA**2 + np.sum(PHI[1:] ** 2))
    with pytest.raises(ps.DerivationError, match="never selected"):
        fixed.bound(PHI, "naive").models[0, 1, 0, 0]


def test_sweep():
    sweep = ps.sweep(lambda c: (ps.thresholding(4, c, SIGMA), PHI), [C], estimators="psml")
    assert_allclose(sweep.rows[0]["p_kept"], kept(PHI).mean())


@pytest.mark.parametrize("arguments", [(0, 1), (2.5, 1), (2, -1), (2, np.nan), (2, 1e4), (2, 1, 0)])
def test_bad_input(arguments):
    with pytest.raises(ps.InputError):
        ps.thresholding(*arguments)


@pytest.mark.parametrize("threshold", [mpmath.pi, sp.pi.evalf(50)])
def test_an_irrational_threshold_keeps_its_digits(threshold):
    problem = ps.thresholding(1, threshold)
    with mpmath.workdps(50):
        expected = 2 * mpmath.ncdf(-mpmath.pi)
        assert abs(problem.probabilities([0], dps=40).inclusion[0] / expected - 1) < 1e-39
    rounded = ps.thresholding(1, np.pi).bound([3], "selective").trace
    assert problem.bound([3], "selective").trace == pytest.approx(rounded, rel=1e-12)


def test_a_used_problem_can_be_sent_to_another_process():
    expected = PROBLEM.estimate(PHI, "psml").phi
    assert_allclose(pickle.loads(pickle.dumps(PROBLEM)).estimate(PHI, "psml").phi, expected)
