"""The derived formulas of Section VII are the paper's, and are what the numbers come from."""

from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, ncx2

import postselect as ps
from postselect.symbolic.matrices.trees import replaced
from postselect.symbolic.selection import subspace as s
from postselect.symbolic.selection.interpretations import PSI
from postselect.symbolic.selection.names import ESTIMATORS
from postselect.symbolic.special import F

RNG = np.random.default_rng(8)
H, SIGMA, GAMMA = RNG.normal(size=(5, 2)), 0.8, 4.0
PERP = np.eye(5) - H @ np.linalg.pinv(H)
X, THETA, PHI = RNG.normal(size=(3, 5))
PROBLEM = ps.subspace_detection(H, GAMMA, SIGMA)
VALUES = {s.H: H, s.P: PERP, s.sigma: SIGMA, s.gamma: GAMMA, s.r: 3}


def evaluate(expr, values):
    values = VALUES | values
    return ps.lambdify(list(values), expr)(*values.values())


def pi(k, mean):
    return (ncx2.cdf, ncx2.sf)[k](GAMMA, 3, max(mean @ PERP @ mean, 0) / SIGMA**2)


def log_pdf(interpretation, k, theta):
    mean = theta if k else H @ theta
    normaliser = {
        "naive": 1,
        "selective": pi(k, mean),
        "normalized": pi(k, mean) + pi(1 - k, 0 * X),
    }
    return multivariate_normal.logpdf(X, mean, SIGMA**2) - np.log(normaliser[interpretation])


@pytest.mark.parametrize("interpretation", ["naive", "normalized", "selective"])
@pytest.mark.parametrize("k", [0, 1])
def test_formulas_match_finite_differences_and_their_own_numbers(interpretation, k):
    derived, theta = PROBLEM.derive(interpretation)[k], THETA[: 2 + 3 * k]
    numbers = derived.at(x=X, theta=theta, phi=PHI)
    assert_allclose(numbers.log_pdf, log_pdf(interpretation, k, theta))
    steps = 1e-5 * np.eye(len(theta))
    slopes = [
        log_pdf(interpretation, k, theta + h) - log_pdf(interpretation, k, theta - h) for h in steps
    ]
    assert_allclose(numbers.score, np.array(slopes) / 2e-5, atol=1e-8)
    bends = [derived.at(X, theta + h).score - derived.at(X, theta - h).score for h in steps]
    assert_allclose(numbers.hessian, np.array(bends) / 2e-5, atol=1e-8)
    point = {derived.data: X, derived.params: theta}
    point[derived.mu] = evaluate(derived.conditional_mean, {derived.phi: PHI})
    point[derived.Sigma] = evaluate(derived.conditional_covariance, {derived.phi: PHI})
    for name in ("log_pdf", "score", "hessian", "A", "B"):
        assert_allclose(evaluate(getattr(derived, name), point), getattr(numbers, name), atol=1e-11)


@pytest.mark.parametrize("k", [0, 1])
def test_conditional_moments_match_simulation(k):
    x = PHI + SIGMA * np.random.default_rng(0).normal(size=(10**6, 5))
    x, derived = x[PROBLEM.select(x) == k], PROBLEM.derive("naive")[k]
    error = 5 / np.sqrt(len(x))
    assert_allclose(evaluate(derived.conditional_mean, {s.phi: PHI}), x.mean(axis=0), atol=error)
    assert_allclose(evaluate(derived.conditional_covariance, {s.phi: PHI}), np.cov(x.T), atol=error)


def test_sizes_stay_symbolic_and_the_matrices_are_the_papers():
    structured, free = PROBLEM.derive("naive")
    assert structured.A.shape == (s.M, s.M) and free.A.shape == (s.N, s.N)
    assert ps.simplify(-s.H.T * s.H / s.sigma**2) == structured.A
    for derived in (PROBLEM.derive(name)[1] for name in ("naive", "normalized", "selective")):
        assert derived.B_at_pseudo_true == ps.simplify(derived.Sigma / s.sigma**4)


def test_the_joined_pdf_is_the_selected_candidates():
    pdf = PROBLEM.derive("normalized").pdf.subs(PSI, 1)
    point = {str(symbol): symbol for symbol in pdf.free_symbols}
    found = evaluate(pdf, {point["x"]: X, point["theta_1"]: THETA})
    assert_allclose(np.log(found), log_pdf("normalized", 1, THETA))


def test_assumed_pdfs_for_any_number_of_candidates():
    K = sp.Symbol("K", integer=True, positive=True)
    f, pi, p = (sp.IndexedBase(name, positive=True) for name in ("f", "pi", "p"))
    expected = {
        "naive": f[2],
        "normalized": f[2] / (pi[0] + pi[1] + pi[2]),
        "selective": p[2] * f[2] / pi[2],
    }
    for name, value in expected.items():
        assert ps.assumed_pdf(name, K).subs(K, 3).doit().subs(PSI, 2) == value
        assert ps.assumed_pdf(name, 3).subs(PSI, 2) == value


def test_a_rule_with_no_closed_form_is_a_named_function():
    derived = ps.lepski.problem([[1, 0.2], [0.2, 2]], [1, 2]).derive("selective")[0]
    assert r"\nabla\log \pi_{0}" in derived.latex()
    numbers = derived.at(x=[0.5, 1], theta=[0, 6], phi=[0, 6])
    assert_allclose(
        numbers.A, -numbers.B, atol=6 * np.hypot(numbers.se["A"], numbers.se["B"]).max()
    )


def test_terms_of_a_sum_are_not_named_outside_it():
    theta, i = sp.MatrixSymbol("theta", 3, 1), sp.Symbol("i", integer=True)
    model = ps.Model.gaussian(theta, 1, theta)

    def log_probability(k, model):
        every = sp.Sum(ps.special.Ncx2LogSf(2, 1, model.mean[i, 0] ** 2), (i, 0, 2))
        return every if k else ps.special.LogSubExp(0, every)

    rule = ps.Rule(lambda x: np.all(x**2 > 2, axis=1), log_probability)
    shown = ps.Problem([ps.Candidate(model, theta)] * 2, rule, model).derive("selective")[1]
    assert "λ" not in repr(shown) and "θ[" in repr(shown)


@pytest.mark.parametrize("cov", [None, [[2, 1, 0], [1, 3, 1], [0, 1, 1]]])
def test_values_have_the_digits_asked_for(cov):
    """The score vanishes at PSML, and A and B at the pseudo-true vector are the bound's."""
    H, x, phi = [[1], [Fraction(1, 3)], [2]], [3, -4, 1], [1, -2, 0.5]
    problem = ps.subspace_detection(H, Fraction(7, 3), Fraction(13, 10), cov=cov)
    derived, model = problem.derive("selective")[1], problem.bound(phi, "selective", 40).models[1]
    theta = problem.estimate(x, "psml", dps=40).theta
    assert np.abs(derived.at(x, theta, dps=40).score).max() < 1e-38
    values = derived.at(theta=model.pseudo_true, phi=phi, dps=40)
    assert max(np.abs(values.A - model.A).max(), np.abs(values.B - model.B).max()) < 1e-38


@pytest.mark.parametrize("estimator", ["msl", "msnl", "psml"])
@pytest.mark.parametrize("k", [0, 1])
def test_printed_estimates_pseudo_true_vectors_and_bounds_are_the_computed_ones(estimator, k):
    interpretation = ESTIMATORS[estimator]
    derived, x = PROBLEM.derive(interpretation)[k], X * (0.3, 4)[k]
    assert PROBLEM.select(x) == k
    model = PROBLEM.bound(PHI, interpretation).models[k]
    rows = derived.formulas.entries
    estimate, pseudo_true, mcrb = list(rows.values())[-3:]

    def at(expr, theta):
        point = {s.phi: PHI, derived.data: x, derived.params: theta}
        for _ in range(3):
            expr = replaced(expr, dict(derived.formulas.where))
        expr = expr.replace(F, lambda *args: sp.exp(ps.special.Ncx2LogCdf(*args)))
        return evaluate(expr, point)

    theta = PROBLEM.estimate(x, estimator).theta
    assert_allclose(at(estimate, theta), theta)
    assert_allclose(at(pseudo_true, model.pseudo_true), model.pseudo_true)
    assert_allclose(at(mcrb, model.pseudo_true), model.mcrb, atol=1e-10)
