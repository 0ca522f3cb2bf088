"""Counting sources, against snapshots that are drawn and fitted in plain NumPy."""

import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import postselect as ps
from postselect.cli import main
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.wishart import coordinates

FEW = {"samples": 2**13}


def steering(sensors, omegas):
    return np.exp(1j * np.outer(np.arange(sensors), omegas))


def covariance(sensors, theta):
    k = len(theta) // 2
    A = steering(sensors, theta[:k])
    return A * theta[k:-1] @ A.conj().T + theta[-1] * np.eye(sensors)


def snapshots(R, length, count, seed=0):
    z = np.random.default_rng(seed).normal(size=(count, len(R), length, 2)) @ [1, 1j]
    return np.linalg.cholesky(R / 2) @ z


def sample_covariance(x):
    return x @ x.conj().mT / x.shape[-1]


def misfit(R, S):
    return np.linalg.slogdet(R)[1] + np.einsum("ij,...ji", np.linalg.inv(R), S).real


@pytest.fixture(scope="module")
def weak():
    """One source that MDL misses in a quarter of the trials; and the S of those that find it."""
    problem, R = ps.source_enumeration(4, 20, "mdl"), covariance(4, [0.5, 1.5, 3])
    x = snapshots(R, 20, 20_000)
    return problem, R, x, sample_covariance(x[problem.select(x) == 1])


@pytest.mark.parametrize(("penalty", "cost"), [("aic", 1), ("MDL", np.log(9) / 2)])
def test_the_rule_is_that_of_wax_and_kailath(penalty, cost):
    x = snapshots(covariance(5, [0.3, 2, 1, 0.6, 0.7]), 9, 200)
    values = np.linalg.svd(x, compute_uv=False) ** 2
    criteria = [
        9 * (5 - k) * (np.log(values[:, k:].mean(1)) - np.log(values[:, k:]).mean(1))
        + cost * k * (10 - k)
        for k in range(5)
    ]
    selected = ps.source_enumeration(5, 9, penalty).select(x)
    assert np.array_equal(selected, np.argmin(criteria, axis=0)) and len(set(selected)) > 2


def test_probabilities(weak):
    # From 200,000 plain trials.
    assert_allclose(weak[0].probabilities(weak[1]), [0.281, 0.702, 0.015, 0.002], atol=0.004)


def test_the_jet_is_that_of_the_stated_model():
    problem, theta = ps.source_enumeration(3, 5, "aic"), np.array([0.8, 1.7, 0.6])
    own, x = problem.solver.candidates.each[1].model, snapshots(covariance(3, [2, 1, 2]), 5, 20)
    stated = NumericModel(own.model, own.values)
    wanted = stated.jet(x.reshape(20, -1), theta)
    y = coordinates(sample_covariance(x))
    for count in (2, 20):
        for found, part in zip(own.jet(y[:count], theta), wanted, strict=True):
            assert_allclose(found, part[:count], rtol=1e-9, atol=1e-9)
    assert problem.derive("naive")[1].score.shape == (3, 1)


def test_fits_are_global_and_in_order():
    R = covariance(5, [3.1, -1, 0.4, 4, 3, 4, 0.7])
    x, rng = snapshots(R, 12, 4), np.random.default_rng(1)
    fit = ps.source_enumeration(5, 12, "mdl").fixed(2).estimate(x, "msl")
    for S, theta, phi in zip(sample_covariance(x), fit.theta[2], fit.phi, strict=True):

        def cost(t, S=S):
            return misfit(covariance(5, np.r_[t[:2], np.exp(t[2:])]), S)

        best = min(minimize(cost, np.r_[rng.uniform(-3, 3, 2), 1, 1, 1]).fun for _ in range(5))
        assert misfit(phi, S) < best + 1e-9 and -np.pi < theta[0] < theta[1] <= np.pi
        assert_allclose(phi, covariance(5, theta))


def test_bounds_given_the_count(weak):
    problem, R, _, S = weak

    def scores(theta, S):
        steps = 1e-4 * np.eye(3)
        ends = [[misfit(covariance(4, theta + s * h), S) for h in steps] for s in (1, -1)]
        return -20 * np.subtract(*ends) / 2e-4

    mean = S.mean(axis=0)
    theta = minimize(lambda t: misfit(covariance(4, t), mean), [0.5, 1.5, 3]).x
    A = [(scores(theta + h, mean) - scores(theta - h, mean)) / 2e-3 for h in 1e-3 * np.eye(3)]
    naive = problem.bound(R, "naive", **FEW).models[1]
    assert_allclose(naive.pseudo_true, theta, rtol=0.01)
    wanted = np.cov(np.linalg.solve(A, scores(theta, S)))
    assert_allclose(np.diag(naive.mcrb), np.diag(wanted), rtol=0.05)

    selective, truth = problem.bound(R, "selective", **FEW).models[1], np.array([0.5, 1.5, 3])
    assert_allclose(selective.pseudo_true, truth)
    wanted = np.linalg.inv(np.cov(scores(truth, S)))
    assert_allclose(np.diag(selective.mcrb), np.diag(wanted), rtol=0.05)
    normalized = problem.bound(R, "normalized", **FEW).models[1]
    assert 1.55 < normalized.pseudo_true[1] < naive.pseudo_true[1] - 0.03


def test_psml_matches_the_score_to_its_mean_given_the_count(weak):
    problem, _, x, _ = weak
    x = x[:20][problem.select(x[:20]) == 1][1]
    theta = problem.estimate(x, "psml", **FEW).theta
    again = snapshots(covariance(4, theta), 20, 20_000, seed=1)
    mean = sample_covariance(again[problem.select(again) == 1]).mean(axis=0)
    a, S = steering(4, theta[:1])[:, 0], sample_covariance(x)
    assert (a.conj() @ mean @ a).real == pytest.approx((a.conj() @ S @ a).real, rel=0.01)
    assert np.trace(mean).real == pytest.approx(np.trace(S).real, rel=0.01)
    assert theta[1] < 0.95 * problem.estimate(x, "msl").theta[1]


@pytest.mark.parametrize("power", [30, 1e6])
def test_a_high_snr_gives_the_stochastic_crb(power):
    theta = np.array([-1, 3.1, 2e-9 * power, 1e-9 * power, 0.7e-9])
    problem, R = ps.source_enumeration(8, 100, "mdl"), covariance(8, theta)
    A = steering(8, theta[:2])
    D = 1j * np.arange(8)[:, None] * A
    slopes = [p * np.outer(d, a.conj()) for p, d, a in zip(theta[2:4], D.T, A.T, strict=True)]
    slopes = [own + own.conj().T for own in slopes] + [np.outer(a, a.conj()) for a in A.T]
    white = np.linalg.inv(np.linalg.cholesky(R))
    slopes = white @ np.array([*slopes, np.eye(8)]) @ white.conj().T
    crb = np.diag(np.linalg.inv(100 * np.einsum("aij,bji", slopes, slopes).real))
    assert_allclose(np.diag(problem.oracle(R).bound(R, "naive").models[2].mcrb), crb, rtol=1e-6)
    found = problem.bound(R, "selective", samples=4096).models[2]
    assert_allclose(np.diag(found.mcrb), crb, rtol=0.01)
    assert_allclose(found.pseudo_true, theta, rtol=1e-7)


def test_risks_are_about_the_matrix(weak):
    problem, R, x, _ = weak
    errors = problem.estimate(x[:3000], "msl").phi - R
    flat = errors.reshape(-1, 16)
    mse = flat.T @ flat.conj() / len(flat)
    risk = problem.risk(R, "msl", samples=2**14)
    for found in risk, problem.simulate(R, "msl", 3000):
        assert_allclose(found.bias, errors.mean(axis=0), atol=0.08)
        assert_allclose(found.mse, mse, atol=0.12)
        assert found.trace == pytest.approx(np.trace(mse).real, rel=0.08)
    always = problem.fixed(0)
    # The noise's estimate is linear in S, and so attains its biased bound.
    wanted = np.sum(np.abs(R - 4.5 * np.eye(4)) ** 2) + np.sum(np.abs(R) ** 2) / 80
    assert always.biased_bound(R, "msl", **FEW).trace == pytest.approx(wanted, rel=1e-3)


def test_only_what_needs_a_spare_source_raises(weak):
    problem, R, _, _ = weak
    bound = pickle.loads(pickle.dumps(problem)).bound(R, "naive", **FEW)
    assert bound.models[0].pseudo_true[0] < 4.5
    for ask in lambda: bound.trace, lambda: bound.models[2], lambda: bound.models[3]:
        with pytest.raises(ps.ConvergenceError, match="more sources than phi, which has 1"):
            ask()
    sweep = ps.sweep(lambda _: (problem, R), [0], columns="bound_naive")
    assert np.isnan(sweep.rows[0]["bound_naive"]) and "more sources" in str(sweep)


def test_one_of_two_equal_sources_is_not_unique():
    problem, R = ps.source_enumeration(4, 20, "mdl"), covariance(4, [0, 2, 0.6, 0.6, 1])
    for own in problem, problem.fixed(1):
        with pytest.raises(ps.ConvergenceError, match="equally good"):
            own.bound(R, "naive", **FEW).models[1]


def test_bad_input(weak):
    problem, R, x, _ = weak
    for ask, words in [
        (lambda: problem.select(x[0].T), "transpose"),
        (lambda: problem.select(x[0, [0, 1, 2, 2]]), "singular"),
        (lambda: problem.probabilities([0.5, 1.5, 3]), "covariance matrix"),
        (lambda: problem.probabilities(R + np.triu(R)), "Hermitian"),
        (lambda: problem.probabilities(R - 3 * np.eye(4)), "positive definite"),
        (lambda: problem.oracle(np.diag([1, 2, 3, 4])), "no oracle"),
        (lambda: problem.estimate(x[0], "msl", dps=30), "dps"),
        (lambda: ps.source_enumeration(8, 5, "mdl"), "at least sensors"),
    ]:
        with pytest.raises(ps.InputError, match=words):
            ask()
    with pytest.raises(ps.DerivationError, match="sources have none"):
        problem.infer(x[0])
    done = CliRunner().invoke(main, ["bounds", "source_enumeration"])
    assert done.exit_code and "in Python" in done.output
