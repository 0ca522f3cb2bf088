"""Users' own problems: rules with a formula, and rules that are plain functions."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from sympy.stats import Exponential, Laplace

import postselect as ps
from postselect.special import Ncx2LogCdf, Ncx2LogSf, NormalLogCdf

PAIRS = [("msl", "naive"), ("msnl", "normalized"), ("psml", "selective")]
H = np.array([[1, 0.3], [1, 1], [0.5, 2], [-1, 3]])
PERP = np.eye(4) - H @ np.linalg.pinv(H)
SIGMA, GAMMA, PHI = 1.3, 4.5, np.array([1.5, -1.5, 2.0, 0.7])


def black_box(threshold=GAMMA):
    b, theta = sp.MatrixSymbol("b", 2, 1), sp.MatrixSymbol("theta", 4, 1)
    design = sp.MatrixSymbol("H", 4, 2)
    free = ps.Model.gaussian(theta, SIGMA**2, theta)
    line = ps.Candidate(ps.Model.gaussian(design * b, SIGMA**2, b), design * b)
    return ps.Problem(
        [line, ps.Candidate(free, theta)],
        rule=lambda x: np.sum(x @ PERP * x, axis=1) > threshold * SIGMA**2,
        truth=free,
        values={design: H},
    )


BOX, EXACT = black_box(), ps.subspace_detection(H, GAMMA, SIGMA)


def agrees(sampled, exact, *names):
    for name in names:
        error = np.abs(getattr(sampled, name) - getattr(exact, name))
        assert np.all(error <= 4.5 * getattr(sampled, f"{name}_se") + 1e-12), name


@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS)
def test_a_black_box_agrees_with_the_closed_forms(estimator, interpretation):
    bound, exact = BOX.bound(PHI, interpretation), EXACT.bound(PHI, interpretation)
    agrees(bound, exact, "matrix", "trace")
    assert bound.trace_se < 0.0025 * bound.trace
    for sampled, closed in zip(bound.models, exact.models, strict=True):
        agrees(sampled, closed, "pseudo_true", "A", "B", "mcrb")
    risk = BOX.risk(PHI, estimator, samples=2**12)
    agrees(risk, EXACT.risk(PHI, estimator), "mse", "bias", "trace")
    biased = BOX.biased_bound(PHI, estimator, samples=2**12)
    agrees(biased, EXACT.biased_bound(PHI, estimator), "matrix", "trace")


@pytest.mark.parametrize("estimator", ["msnl", "psml"])
def test_sampled_estimates(estimator):
    x = PHI + SIGMA * np.random.default_rng(0).normal(size=(12, 4))
    agrees(BOX.estimate(x, estimator, samples=2**15), EXACT.estimate(x, estimator), "phi")


def test_standard_errors_cover_at_their_nominal_rate():
    exact, scores = EXACT.bound(PHI, "selective").trace, []
    for seed in range(60):
        bound = BOX.bound(PHI, "selective", samples=2**13, seed=seed)
        scores.append((bound.trace - exact) / bound.trace_se)
    assert np.mean(np.abs(scores) < 1.96) > 0.85
    assert 0.7 < np.std(scores) < 1.3


def test_a_rare_region_is_sampled_better():
    box, exact = black_box(60), ps.subspace_detection(H, 60, SIGMA)
    found, expected = box.probabilities(PHI), exact.probabilities(PHI)
    assert expected[1] < 1e-7
    assert abs(found[1] - expected[1]) < 4.5 * found.se[1] < 0.1 * expected[1]
    agrees(box.bound(PHI, "naive").models[1], exact.bound(PHI, "naive").models[1], "mcrb")


def test_a_region_out_of_reach_is_reported():
    bound = black_box(1e6).bound(PHI, "naive", samples=2**12)
    assert "no sample reached" in bound.note
    assert bound.probabilities.se[1] > 0
    with pytest.raises(ps.ConvergenceError, match="barely reach"):
        bound.models[1]


t, CUT = sp.Symbol("t", real=True), 0.9
SCALAR = ps.Model.gaussian(sp.Matrix([t]), SIGMA**2, t)
ZERO = ps.Model.gaussian(sp.zeros(1, 1), SIGMA**2, [])


def one_sided(exact, cut=CUT):
    def log_probability(k, model):
        return NormalLogCdf((2 * k - 1) * (model.mean[0, 0] - cut) / SIGMA)

    rule = ps.Rule(lambda x: x[:, 0] > CUT, log_probability if exact else None)
    return ps.Problem([ps.Candidate(ZERO, 0), ps.Candidate(SCALAR, t)], rule, SCALAR)


def truncated(mean):
    return stats.truncnorm((CUT - mean) / SIGMA, np.inf, mean, SIGMA)


def test_a_rule_with_a_formula_is_exact():
    problem = one_sided(exact=True)
    bound = problem.bound([0.4], "selective")
    assert bound.trace_se is None
    assert_allclose(bound.models[1].mcrb, SIGMA**4 / truncated(0.4).var())
    assert_allclose(truncated(problem.estimate([1.0], "psml").theta[0]).mean(), 1.0)
    precise = problem.bound([0.4], "normalized", dps=30).trace
    assert_allclose(float(precise), problem.bound([0.4], "normalized").trace, rtol=1e-12)


@pytest.mark.parametrize("exact", [True, False])
def test_an_outer_edge_makes_the_mse_of_psml_infinite(exact):
    problem = one_sided(exact)
    risk = problem.risk([0.4], "psml")
    assert risk.trace == np.inf and "outer edge" in risk.reason
    assert 0 < risk.quantiles[0.5] < risk.quantiles[0.99] < np.inf
    assert problem.biased_bound([0.4], "psml").trace == np.inf
    with pytest.warns(UserWarning, match="cannot be trusted"):
        assert not problem.simulate([0.4], "psml", 500).trusted
    assert problem.risk([0.4], "msnl").finite


def test_heavy_tails_are_seen_in_the_errors_themselves():
    model = ps.Model.gaussian(sp.Matrix([t]), 1, t)
    problem = ps.Problem([ps.Candidate(model, 1 / t)], lambda x: np.zeros(len(x)), model)
    with pytest.warns(UserWarning, match="fall off too slowly"):
        problem.simulate([1.0], "msl", 10**4)
    assert not problem.risk([1.0], "msl").finite


def test_a_least_probability_at_infinity_makes_msnl_psml():
    first, second = sp.symbols("a b", real=True)
    free = ps.Model.gaussian(sp.Matrix([first, second]), SIGMA**2, [first, second])
    candidates = [ps.Candidate(free, [first, second])] * 2
    problem = ps.Problem(candidates, lambda x: np.argmax(x, axis=1), free)
    expected = ps.winner(2, SIGMA).estimate([1.0, 0.2], "psml")
    agrees(problem.estimate([1.0, 0.2], "msnl"), expected, "phi")


def test_a_missing_maximum_raises_or_is_flagged():
    problem = ps.Problem(
        [ps.Candidate(ZERO, 0), ps.Candidate(SCALAR, t)],
        ps.Rule(lambda x: x[:, 0] >= CUT, one_sided(True).solver.selector.rule.log_probability),
        SCALAR,
    )
    with pytest.raises(ps.ConvergenceError, match="no maximum"):
        problem.estimate([CUT], "psml")
    batch = problem.estimate([[CUT], [2.0]], "psml")
    assert batch.converged.tolist() == [False, True]
    assert np.isnan(batch.phi[0, 0]) and np.isfinite(batch.phi[1, 0])


def test_a_formula_that_contradicts_the_rule_is_refused():
    with pytest.raises(ValueError, match="same regions"):
        one_sided(True, cut=-CUT).bound([0.4], "naive")


def test_a_non_gaussian_problem_against_quadrature():
    life, n, cut, truth = sp.Symbol("tau", positive=True), 5, 1.4, 1.7
    free = ps.Model.iid(Exponential("x", 1 / life), n, life)
    nominal = ps.Candidate(ps.Model.iid(Exponential("x", 1), n, []), 1)
    problem = ps.Problem([nominal, ps.Candidate(free, life)], lambda x: x.mean(1) > cut, free)

    def moment(scale, power):
        law = stats.gamma(n, scale=scale / n)
        return integrate.quad(lambda s: s**power * law.pdf(s), cut, np.inf)[0] / law.sf(cut)

    model = problem.bound([truth], "selective").models[1]
    information = n**2 * (moment(truth, 2) - moment(truth, 1) ** 2) / truth**4
    assert abs(model.mcrb[0, 0] - 1 / information) < 4.5 * model.mcrb_se[0, 0] < 0.02 / information
    assert_allclose(problem.oracle([truth]).bound([truth], "naive").trace, truth**2 / n)
    estimate = problem.estimate([0.5, 3, 2, 1, 3.5], "psml")
    expected = optimize.brentq(lambda scale: moment(scale, 1) - 2, 0.3, 3)
    assert abs(estimate.phi[0] - expected) < 4.5 * estimate.phi_se[0] < 0.02


@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS)
def test_one_candidate_gives_the_mml_and_the_mcrb(estimator, interpretation):
    b, n = 0.8, 6
    assumed = ps.Model.gaussian(sp.ones(n, 1) * t, SIGMA**2, t)
    truth = ps.Model.iid(Laplace("x", t, b), n, t)
    problem = ps.Problem([ps.Candidate(assumed, t)], lambda x: np.zeros(len(x), int), truth)
    assert_allclose(problem.estimate(np.arange(n), estimator).phi, [2.5])
    bound = problem.bound([0.3], interpretation)
    assert_allclose(bound.trace, 2 * b**2 / n, rtol=1e-10)
    assert_allclose(bound.models[0].pseudo_true, [0.3])


def test_a_nonlinear_map_makes_the_bound_first_order():
    problem = ps.Problem([ps.Candidate(SCALAR, sp.tanh(t))], lambda x: np.zeros(len(x)), SCALAR)
    bound = problem.bound([0.0], "naive")
    assert bound.first_order and "first order" in repr(bound)
    assert_allclose(bound.trace, SIGMA**2)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(lambda x: x[:, 0], "whole numbers"), (lambda x: 0, "one index for each row")],
)
def test_a_malformed_rule_is_refused(rule, cause):
    problem = ps.Problem([ps.Candidate(ZERO, 0), ps.Candidate(SCALAR, t)], rule, SCALAR)
    with pytest.raises(ValueError, match=cause):
        problem.select([0.5])


def test_a_rare_region_with_two_lobes():
    centre, cut = 3, 4 * SIGMA
    problem = ps.Problem(
        [ps.Candidate(SCALAR, t)] * 2, lambda x: abs(x[:, 0] - centre) > cut, SCALAR
    )
    found = problem.estimate([centre + cut + 0.03], "psml", samples=2**16)
    expected = centre + ps.thresholding(1, 4, SIGMA).estimate([cut + 0.03], "psml").phi
    assert abs(found.phi - expected) < 4.5 * found.phi_se < 0.02

    def normaliser(theta):
        return stats.norm.cdf([cut, -cut], theta - centre, SIGMA) @ [1, -1] + 2 * stats.norm.sf(4)

    x = centre + cut - 0.2
    grid = np.linspace(x, x + 8, 4001)
    best = grid[np.argmax([-((x - g) ** 2) / 2 / SIGMA**2 - np.log(normaliser(g)) for g in grid])]
    found = problem.estimate([x], "msnl", samples=2**16)
    assert abs(found.phi - best) < 4.5 * found.phi_se + 1e-3 < 0.05


def test_a_conjugate_in_the_rule_or_the_map_leaves_real_parameters_real():
    theta = sp.MatrixSymbol("theta", 3, 1)
    signal = ps.Model.gaussian(theta, SIGMA**2, theta)
    noise = ps.Candidate(ps.Model.gaussian(sp.zeros(3, 1), SIGMA**2, []), sp.zeros(3, 1))

    def log_probability(k, model):
        nc = sp.Trace(sp.Adjoint(model.mean) * model.mean) / SIGMA**2
        return (Ncx2LogSf if k else Ncx2LogCdf)(GAMMA, 3, nc)

    rule = ps.Rule(lambda x: np.sum(x**2, axis=1) > GAMMA * SIGMA**2, log_probability)
    problem = ps.Problem([noise, ps.Candidate(signal, theta.conjugate())], rule=rule, truth=signal)
    exact, phi = ps.subspace_detection(np.zeros((3, 0)), GAMMA, SIGMA), PHI[:3]
    assert_allclose(problem.bound(phi, "selective").matrix, exact.bound(phi, "selective").matrix)
    assert_allclose(problem.estimate(2 * phi, "psml").phi, exact.estimate(2 * phi, "psml").phi)


def laplace_truth(rule):
    mu = sp.Symbol("mu", real=True)
    level = ps.Candidate(ps.Model.gaussian(mu * sp.ones(3, 1), 2, [mu]), [mu])
    truth = ps.Model.iid(Laplace("x", mu, sp.Rational(3, 2)), 3, [mu])
    return ps.Problem([level] * (1 if rule is None else 2), rule, truth)


def test_a_truth_with_a_corner_has_a_risk_and_a_biased_bound():
    # The mean has variance 2b²/3, and the Fisher information is 3/b².
    problem = laplace_truth(None)
    assert problem.risk([0.4], "psml").trace == pytest.approx(1.5)
    bound = problem.biased_bound([0.4], "msl")
    assert abs(bound.trace - 0.75) < 4 * bound.trace_se < 0.01
    problem = laplace_truth(lambda x: np.abs(x.mean(axis=1)) > 1)
    risk, simulated = problem.risk([0.4], "msnl"), problem.simulate([0.4], "msnl", 10**5)
    assert abs(risk.trace - simulated.trace) < 4 * np.hypot(risk.trace_se, simulated.trace_se)


def test_a_rule_that_mixes_rows_is_refused():
    with pytest.raises(ValueError, match="each row alone"):
        laplace_truth(lambda x: x[:, 0] > x.std()).bound([0.4], "naive")
