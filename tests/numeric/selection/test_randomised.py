"""Randomised selection against plain simulation, hybrid intervals, and a residual left free."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import postselect as ps

SIGMA, SCALE = 0.7, 0.6
X = np.random.default_rng(0).normal(size=(5, 2)) + 0.3
PHI = X @ [0.6, -0.3] + 0.2 * np.cos(np.arange(5))
COV = 0.5 ** np.abs(np.subtract.outer(range(5), range(5))) * np.outer(*[np.arange(2, 7) / 6] * 2)


def stated():
    theta = sp.MatrixSymbol("theta", 5, 1)
    free = ps.Model.gaussian(theta, COV, theta)
    a = sp.Symbol("a", real=True)
    level = ps.Candidate(ps.Model.gaussian([a] * 5, COV, [a]), [a] * 5)
    slope = ps.Candidate(
        ps.Model.gaussian(a * sp.Matrix(X[:, 0]), COV, [a]), a * sp.Matrix(X[:, 0])
    )
    return ps.Problem([level, slope], lambda x: x[:, 1] > x[:, 3] ** 2, free)


PROBLEMS = {
    "winner": lambda: ps.winner(5, np.sqrt(COV.diagonal())),
    "top": lambda: ps.top_k(5, 2, SIGMA),
    "order": lambda: ps.order_selection(X, 2, SIGMA),
    "lasso": lambda: ps.lasso(X, 1, SIGMA),
    "subspace": lambda: ps.subspace_detection(X, 4, SIGMA),
    "thresholding": lambda: ps.thresholding(5, 1.2, SIGMA),
    "stated": stated,
}


def draws(name, mean, count):
    root = {"stated": np.linalg.cholesky(COV), "winner": np.diag(COV.diagonal() ** 0.5)}
    white = np.random.default_rng(3).normal(size=(2, count, 5))
    x, omega = white @ root.get(name, SIGMA * np.eye(5)).T
    return mean + x, SCALE * omega


def test_references():
    # From a search along the line and SciPy's quadrature, computed apart from this project.
    found = ps.winner(3, 1).randomized(1).infer([0.15, 1.55, 1.9], noise=[-0.15, 0.35, 0.1])
    assert_allclose(found.interval, [[-1.49630438, 3.43557919]], rtol=2e-7)
    risk = ps.winner(2, 1).randomized(0.5).risk([1, 0], "psml", samples=2**15)
    assert abs(risk.trace - 3.19731478) < 4 * risk.trace_se < 0.06
    found = ps.winner(3, [0.004, 0.01, 0.003]).infer([0.1, 0.112, 0.104], method="hybrid")
    assert_allclose(found.interval, [[0.0813273278, 0.131516094]], rtol=2e-7)


@pytest.mark.parametrize("name", PROBLEMS)
def test_moments_and_psml_agree_with_simulation(name):
    plain = PROBLEMS[name]()
    problem, (x, omega) = plain.randomized(SCALE), draws(name, PHI, 100_000)
    found = problem.estimate(x, "msl", noise=omega)
    assert np.array_equal(found.selected, plain.select(x + omega))
    row = next(i for i in range(99) if np.any(found.selected[i]))
    label, bound = found.selected[row], problem.bound(PHI, "naive", samples=2**15)
    theta, model = found.theta[label], bound.models[label]
    assert bound.probabilities[label] == pytest.approx(len(theta) / len(x), abs=0.007)
    error = 6 * theta.std(axis=0) / len(theta) ** 0.5
    assert np.all(np.abs(model.pseudo_true - theta.mean(axis=0)) < error)
    assert np.all(np.abs(model.mcrb - np.cov(theta.T)) < 1.5 * np.outer(error, theta.std(axis=0)))
    assert bound.trace == pytest.approx(np.sum((found.phi - PHI) ** 2) / len(x), rel=0.015)
    psml = problem.estimate(x[row], "psml", noise=omega[row], samples=2**15)
    at = problem.derive("selective")[label].at(x=x[row], theta=psml.theta)
    assert np.all(np.abs(at.score) < (1e-6 if at.se is None else 0.02))


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("estimator", ["msnl", "psml"])
def test_the_risk_is_finite_and_agrees_with_simulation(name, estimator):
    problem = PROBLEMS[name]().randomized(SCALE)
    risk, simulated = (
        problem.risk(PHI, estimator, samples=1),
        problem.simulate(PHI, estimator, 3000),
    )
    assert simulated.trusted
    assert abs(risk.trace - simulated.trace) < 4 * np.hypot(risk.trace_se or 0, simulated.trace_se)


@pytest.mark.parametrize("name", ["winner", "lasso", "subspace", "thresholding"])
def test_intervals_cover(name):
    x, omega = draws(name, PHI, 600)
    contrast = np.array([1, -0.5, 0, 2, 0])
    found = PROBLEMS[name]().randomized(SCALE).infer(x, 0.8, contrast, noise=omega)
    covered = [np.prod(result.interval - contrast @ PHI) < 0 for result in found]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.055)


@pytest.mark.parametrize("scale", [0.002, 0.3, 20])
def test_the_pivot_against_quadrature(scale):
    found = ps.thresholding(1, 2, 1).randomized(scale).infer([2.1], noise=[0.5 * scale])

    def above(mean):
        def density(x):
            return stats.norm.pdf(x - mean) * stats.norm.cdf([x - 2, -x - 2], 0, scale).sum()

        low = integrate.quad(density, -15, 2.1, points=[-2.02, -1.98, 1.98, 2.02], epsabs=0)[0]
        high = integrate.quad(density, 2.1, 20, epsabs=0)[0]
        return high / (low + high)

    assert_allclose([above(m) for m in found.interval[0]], [0.025, 0.975], rtol=1e-7)


def test_calls_on_the_same_data_see_the_same_selection():
    problem, x = ps.winner(5, 1).randomized(1), np.zeros(5)
    with pytest.raises(ps.InputError, match="seed="):
        problem.select(x)
    first, second = problem.estimate(x, "psml", seed=4), problem.infer(x, seed=4)
    assert np.array_equal(first.noise, second.noise) and first.selected == second.selected
    assert problem.select(x, noise=first.noise) == problem.select(x, seed=4) == first.selected
    with pytest.raises(ps.InputError, match="sigma="):
        ps.winner(5).randomized(1).select(x, seed=0)
    for call in (lambda: problem.randomized(1), lambda: ps.winner(5, 1).select(x, noise=x)):
        with pytest.raises(ps.InputError, match="randomised"):
            call()


@pytest.mark.parametrize("noise", [{"sigma": SIGMA}, {"cov": COV}])
def test_hybrid_intervals_are_finite_and_cover(noise):
    root = np.linalg.cholesky(noise.get("cov", SIGMA**2 * np.eye(5)))
    x = 0.2 * PHI + np.random.default_rng(0).normal(size=(3000, 5)) @ root.T
    problem = ps.top_k(5, 2, **noise)
    found = problem.infer(x, 0.9, method="hybrid")
    covered = [(r.interval - 0.2 * PHI[r.selected, None]).prod(axis=1) < 0 for r in found]
    assert 0.885 < np.mean(covered) < 0.925
    assert max(np.max(np.diff(r.interval)[:, 0] / r.sd) for r in found) < 6.2
    assert all(np.array_equal(r.p_value < 0.1, r.interval.prod(axis=1) > 0) for r in found)
    assert np.isfinite(problem.infer([1, 1, 1, 0, 0], method="hybrid").interval).all()


def test_a_two_stage_trial_conditions_only_on_continuing():
    mu, sd = sp.Symbol("mu", real=True), 50**-0.5
    model = ps.Model.gaussian([mu, mu], sp.Rational(1, 50), [mu])
    problem = ps.Problem([ps.Candidate(model, mu)] * 2, lambda x: abs(x[:, 0]) < 2.178 * sd, model)

    def above(mean):
        def density(first, weight):
            return stats.norm.pdf(first, mean, sd) * weight(first)

        parts = [lambda first: stats.norm.sf(0.52 - first, mean, sd), lambda first: 1]
        return np.divide(
            *(integrate.quad(density, -2.178 * sd, 2.178 * sd, (w,))[0] for w in parts)
        )

    wanted = [optimize.brentq(lambda m, p=p: above(m) - p, 0, 1) for p in (0.025, 0.975)]
    assert_allclose(problem.infer([0.28, 0.24]).interval[0], wanted, atol=1e-3)
