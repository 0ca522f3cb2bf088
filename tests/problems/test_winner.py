"""The largest of n means, against references, closed forms and plain simulation."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import postselect as ps

SIGMA = 0.7
PHI = np.array([0.1, 1.0, 0.5, 1.2, -0.4])
PROBLEM = ps.winner(5, SIGMA)


def information_given_larger(difference, v):
    """Routtenberg and Tong's closed form; `difference` is the selected mean less the other."""
    with mpmath.workdps(60):
        delta = difference / mpmath.sqrt(sum(v))
        z = mpmath.npdf(delta) / mpmath.ncdf(delta)
        loss = z * (delta + z) / sum(v) * mpmath.matrix([[1, -1], [-1, 1]])
        J = mpmath.diag([1 / mpmath.mpf(each) for each in v]) - loss
        return np.array(J.tolist(), dtype=float), np.array((J**-1).tolist(), dtype=float)


def slope_of_log_win(theta, k):
    """By a plain, fine rule over the winner's value."""
    t = np.linspace(-20, 20, 8001)[:, None]
    rivals = np.delete(theta, k)
    logs = special.log_ndtr(t - rivals)
    weights = special.softmax(logs.sum(axis=1) - (t[:, 0] - theta[k]) ** 2 / 2)
    slopes = -weights @ np.exp(-((t - rivals) ** 2) / 2 - logs) / np.sqrt(2 * np.pi)
    return np.insert(slopes, k, -slopes.sum())


def test_reference_psml():
    # Computed apart from this project, in float64.
    expected = np.array([0.0017122425, 1.0189802602, 2.1266463528, 3.6738358989, 3.1788252455])
    assert_allclose(ps.winner(5, 1).estimate(np.arange(5), "psml").phi, expected, rtol=0, atol=1e-9)
    mixed = [3, 0, 4, 2, 1]
    found = ps.winner(5, 1e-6).estimate(1e-6 * np.array(mixed), "msnl")
    assert found.selected == 2
    assert_allclose(found.theta * 1e6, expected[mixed], rtol=0, atol=1e-9)


@pytest.mark.parametrize("difference", [0.4, -2.0, 30.0, 500.0, -2000.0])
def test_larger_of_two(difference):
    bound = ps.winner(2, 0.5).bound([3 + difference, 3], "selective")
    for model, sign in zip(bound.models, (1, -1), strict=True):
        J, inverse = information_given_larger(sign * difference, (0.25, 0.25))
        assert_allclose(model.B, J, atol=1e-10)
        assert_allclose(model.A, -J, atol=1e-8)
        assert_allclose(model.mcrb, inverse, rtol=1e-7, atol=1e-10)
        assert_allclose(model.pseudo_true, [3 + difference, 3], atol=1e-8 * abs(difference))


def test_larger_of_two_with_unequal_variances_as_a_user_states_it():
    v, theta = (sp.Rational(1, 2), sp.Integer(3)), sp.Matrix(sp.symbols("a b", real=True))
    model = ps.Model.gaussian(theta, sp.diag(*v), theta)

    def log_probability(k, model):
        return ps.special.NormalLogCdf((model.mean[k, 0] - model.mean[1 - k, 0]) / sp.sqrt(sum(v)))

    rule = ps.Rule(lambda x: x.argmax(axis=1), log_probability, lambda k: -sp.oo)
    bound = ps.Problem([ps.Candidate(model, theta)] * 2, rule, model).bound([0.3, 1.4], "selective")
    for k, difference in enumerate((-1.1, 1.1)):
        J, inverse = information_given_larger(difference, (0.5, 3))
        assert_allclose(bound.models[k].B, J, rtol=1e-9)
        assert_allclose(bound.models[k].mcrb, inverse, rtol=1e-9)


@pytest.mark.parametrize("margin", [3, 0.1, 0.021, 0.019, 1e-3, 1e-6, 1e-12])
def test_psml_of_two_down_to_a_near_tie(margin):
    with mpmath.workdps(80):
        gap = mpmath.mpf(margin) / mpmath.sqrt(2)
        root = mpmath.findroot(lambda u: u + mpmath.npdf(u) / mpmath.ncdf(u) - gap, gap - 1 / gap)
        half = float(root / mpmath.sqrt(2))
    found = ps.winner(2, 1).estimate([0, margin], "psml").phi
    assert_allclose(found, [margin / 2 - half, margin / 2 + half], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("x", [[-3, -0.03, 0, -0.05, -900], [-1, -2, 0, -0.5, -0.4]])
def test_psml_matches_the_conditional_mean_to_the_data(x):
    theta = ps.winner(5, 1).estimate(x, "psml").phi
    assert_allclose(theta + slope_of_log_win(theta, 2), x, rtol=1e-9, atol=1e-9)


def test_a_tie_has_no_psml():
    problem = ps.winner(3, 1)
    assert problem.select([1, 2, 2]) == 1
    with pytest.raises(ps.ConvergenceError):
        problem.estimate([1, 2, 2], "psml")
    assert problem.estimate([[1, 2, 2], [1, 2, 3]], "psml").converged.tolist() == [False, True]


@pytest.mark.parametrize("n", [2, 3, 10, 100, 1000])
@pytest.mark.parametrize("lead", [-5, 0, 2.5, 5.5, 8])
def test_quadrature_against_a_much_finer_rule(n, lead):
    t = np.linspace(-20, 20, 8001)
    logs = (n - 1) * special.log_ndtr(t + lead) - t**2 / 2
    expected = special.logsumexp(logs) + np.log(0.005 / np.sqrt(2 * np.pi))
    solver, phi = ps.winner(n).solver, lead * np.eye(n)[0]
    ((_, event),) = solver.selector.events(np.zeros(1, dtype=int), phi[None])
    assert_allclose(event.log_probability(None).value, expected, rtol=1e-11, atol=1e-11)
    shared = ps.winner(n).probabilities(lead * np.eye(n)[0]).log[0]
    assert shared == pytest.approx(expected, rel=1e-11, abs=1e-11)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 30), st.floats(-3, 6))
def test_probabilities_add_up_and_psml_keeps_the_sum(seed, n, log_spread):
    x = np.random.default_rng(seed).normal(size=n) * 10**log_spread
    problem = ps.winner(n, 2)
    assert problem.probabilities(x).sum() == pytest.approx(1, abs=1e-11)
    theta = problem.estimate(x, "psml").phi
    assert theta.sum() == pytest.approx(x.sum(), abs=1e-9 * np.abs(theta).sum())
    assert theta[x.argmax()] <= x.max() + 1e-12


def test_means_far_apart():
    phi = 1e9 + np.array([0, 1000, 2000])
    assert_allclose(ps.winner(3).probabilities(phi).log[1:], [special.log_ndtr(-(5e5**0.5)), 0])
    bound = ps.winner(3).bound(phi, "selective")
    assert_allclose(bound.matrix, np.eye(3), atol=1e-12)
    assert_allclose(bound.models[0].pseudo_true, phi, rtol=0, atol=1e-4)
    upset = ps.winner(2).bound([0, 1e6], "selective").models[0]
    assert_allclose(upset.mcrb, information_given_larger(-1e6, (1, 1))[1], rtol=1e-8)


def test_bounds_agree_with_simulated_moments():
    x = np.random.default_rng(0).normal(PHI, SIGMA, (500_000, 5))
    naive, selective = (PROBLEM.bound(PHI, name) for name in ("naive", "selective"))
    for k, p in enumerate(PROBLEM.probabilities(PHI)):
        won = x[x.argmax(axis=1) == k]
        assert len(won) / len(x) == pytest.approx(p, abs=4 * np.sqrt(p / len(x)))
        assert_allclose(naive.models[k].pseudo_true, won.mean(axis=0), atol=3 / np.sqrt(len(won)))
        assert_allclose(naive.models[k].mcrb, np.cov(won.T), atol=3 / np.sqrt(len(won)))
        assert_allclose(
            selective.models[k].mcrb @ naive.models[k].mcrb, SIGMA**4 * np.eye(5), atol=1e-9
        )
    assert_allclose(naive.matrix, SIGMA**2 * np.eye(5), atol=1e-11)
    assert_allclose(PROBLEM.bound(PHI, "normalized").matrix, selective.matrix, atol=1e-10)


def test_formulas_agree_with_the_bound_and_the_estimate():
    model, formulas = PROBLEM.bound(PHI, "selective").models[3], PROBLEM.derive("selective")[3]
    assert_allclose(formulas.at(theta=PHI, phi=PHI).A, model.A, atol=1e-9)
    theta = PROBLEM.estimate(PHI, "psml").theta
    assert_allclose(formulas.at(x=PHI, theta=theta).score, 0, atol=1e-9)
    assert formulas.latex()


def test_only_msl_has_a_finite_mse():
    assert PROBLEM.risk(PHI, "msl").trace == pytest.approx(5 * SIGMA**2)
    for estimator in ("msnl", "psml"):
        risk = PROBLEM.risk(PHI, estimator, samples=1000)
        assert risk.trace == np.inf and "outer edge" in risk.reason
        assert risk.quantiles[0.99] > 20 * risk.quantiles[0.5]
        assert PROBLEM.biased_bound(PHI, estimator).trace == np.inf
    with pytest.warns(UserWarning, match="cannot be trusted"):
        assert PROBLEM.simulate(PHI, "psml", 3000).failed == 0


def test_without_a_contest_nothing_is_corrected():
    for problem, phi in ((ps.winner(1, SIGMA), PHI[:1]), (PROBLEM.fixed(0), PHI)):
        assert_allclose(problem.estimate(phi, "psml").phi, phi)
        assert problem.probabilities(phi)[0] == 1
        assert problem.risk(phi, "psml").trace == pytest.approx(len(phi) * SIGMA**2)
    assert PROBLEM.oracle(PHI).select(-PHI) == 3


def test_a_hundred_means():
    assert_allclose(ps.winner(100).probabilities(np.zeros(100)), 0.01, rtol=1e-11)
    x = np.random.default_rng(3).normal(size=100)
    theta, k = ps.winner(100, 1).estimate(x, "psml").phi, x.argmax()
    assert_allclose(theta + slope_of_log_win(theta, k), x, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.winner(0), "n must be"),
        (lambda: ps.winner(2.5), "n must be"),
        (lambda: ps.winner(3, -1), "sigma must be"),
        (lambda: ps.winner(5000, 1).estimate(np.arange(5000), "psml"), "limit"),
        (lambda: ps.winner(5000).probabilities(np.arange(5000)), "limit"),
        (lambda: ps.winner(300).bound(np.arange(300), "naive"), "limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()


def test_msl_keeps_the_digits_of_x():
    estimate = ps.winner(2).estimate([1, 1 + Fraction(1, 10**30)], "msl", dps=40)
    assert estimate.selected == 1
    assert float(estimate.theta[1] - 1) == pytest.approx(1e-30, rel=1e-12, abs=0)
    with pytest.raises(ps.InputError, match="only for MSL"):
        PROBLEM.estimate(PHI, "psml", dps=40)


def test_the_risk_of_msl_needs_no_matrix():
    risk = ps.winner(10**5, 2).risk(np.arange(10**5), "msl")
    assert risk.trace == 4e5 and not risk.bias.any()
    assert_allclose(PROBLEM.biased_bound(PHI, "msl").matrix, SIGMA**2 * np.eye(5))


def test_a_lead_that_overflows_is_refused():
    with pytest.raises(ps.InputError, match="check its units"):
        ps.winner(2, 1).estimate([1e308, -1e308], "psml")


def test_many_means_take_fewer_trials_for_their_quantiles():
    assert "1,024 trials" in ps.winner(25).risk(np.arange(25), "psml").accuracy
