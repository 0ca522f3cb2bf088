"""Complex order selection and thresholding, against their definitions and against sampling."""

import numpy as np
import pytest
from scipy import stats

import postselect as ps
from postselect.numeric.candidates import complex_regression as pairs
from postselect.numeric.events.rules import Sampling
from postselect.numeric.noise import Noise
from postselect.numeric.routes import Effort
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.truth import Truth
from postselect.problem import ReadyMade

SIGMA = 0.7


def circular(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


X = circular(0, 6, 3)
MEAN = X @ [0.6 - 0.3j, 0.3j, 0]
SPARSE = np.array([0.5 - 0.9j, 0, -0.3 + 0.2j])


def sampled(design, keys, rule):
    """The same problem from its definition alone. `rule` sees the fit to all the columns."""
    noise = Noise.white(len(design), SIGMA)
    own = pairs.ComplexRegression(pairs.design_in_parts(design), noise, keys, independent=True)

    class Plain(Sampling):
        def select(self, y):
            real, imaginary = np.split(own.restore(y), 2, axis=1)
            return rule(real + 1j * imaginary)

        def log_minimum(self, key, typical, effort):
            truth = Truth(own.truth, 0 * typical[0], self.select, Effort(samples=2**16))
            return truth.cloud(key).log_probability

    return ReadyMade(pairs.InParts(Engine(Plain(own)), noise), "plain", {})


def residuals(x):
    fits = [x @ (X[:, :k] @ np.linalg.pinv(X[:, :k])).T for k in range(4)]
    return np.sum(np.abs(x - np.array(fits)) ** 2, axis=-1).T


def by_aic(x):
    return np.argmin(2 * residuals(x) / SIGMA**2 + 2 * 2 * np.arange(4), axis=1)


def test_orders_follow_the_criteria():
    x = MEAN + SIGMA * circular(1, 500, 6)
    assert np.array_equal(ps.order_selection(X, "aic", SIGMA).select(x), by_aic(x))
    cost = 2 * 6 * np.log(residuals(x)) + np.log(6) * 2 * np.arange(4)
    assert np.array_equal(ps.order_selection(X, "bic", "unknown").select(x), cost.argmin(axis=1))


@pytest.mark.parametrize("sigma", [SIGMA, "unknown"])
def test_msl_is_complex_least_squares(sigma):
    x = MEAN + SIGMA * circular(2, 6)
    found = ps.order_selection(X, "aic", sigma).estimate(x, "msl")
    theta, rss = np.linalg.lstsq(X[:, : found.selected], x)[:2]
    assert found.selected
    assert found.theta == pytest.approx(np.r_[theta, rss / 6] if sigma == "unknown" else theta)


@pytest.mark.parametrize("interpretation", ["normalized", "selective"])
@pytest.mark.parametrize("name", ["order", "threshold"])
def test_exact_bounds_agree_with_sampling(name, interpretation):
    if name == "order":
        exact, phi, label = ps.order_selection(X, "aic", SIGMA), MEAN, 2
        plain = sampled(X, pairs.PairedOrders(3), by_aic)
    else:
        exact, phi, label = ps.thresholding(2, 1.1, SIGMA, complex=True), SPARSE[::2], [1, 1]
        plain = sampled(np.eye(2), pairs.PairedMasks(2), lambda x: np.abs(x) > 1.1 * SIGMA)
    found, check = exact.bound(phi, interpretation), plain.bound(phi, interpretation, samples=2**16)
    assert np.abs(found.matrix - check.matrix).max() < 5 * check.matrix_se.max()
    own, other = found.models[label], check.models[label]
    for part in ("pseudo_true", "A", "B", "mcrb"):
        gap = np.abs(getattr(own, part) - getattr(other, part)).max()
        assert gap < 5 * getattr(other, f"{part}_se").max() + 1e-12  # ϑ may be exact in both.


@pytest.mark.parametrize("estimator", ["msl", "msnl", "psml"])
def test_thresholding_risks_agree_with_simulation(estimator):
    problem = ps.thresholding(3, 1.4, SIGMA, complex=True)
    risk, trials = problem.risk(SPARSE, estimator), problem.simulate(SPARSE, estimator, 40_000)
    assert np.abs(risk.mse - trials.mse).max() < 4 * trials.mse_se.max()
    assert np.abs(risk.bias - trials.bias).max() < 4 * trials.bias_se.max()


def test_noise_alone_is_kept_with_the_rayleigh_tail():
    found = ps.thresholding(2, 1.5, SIGMA, complex=True).probabilities([0, 0]).inclusion
    assert found == pytest.approx([np.exp(-(1.5**2))] * 2, rel=1e-12)


def test_real_thresholding_refuses_complex_data():
    with pytest.raises(ValueError, match="complex"):
        ps.thresholding(3, 1.4, SIGMA).select(SPARSE)


@pytest.mark.parametrize("name", ["known", "unknown", "threshold"])
def test_p_values_are_uniform_given_the_selection(name):
    if name == "threshold":
        problem, phi, label = ps.thresholding(2, 1, SIGMA, complex=True), [0, 1j], [True, True]
    else:
        problem = ps.order_selection(X, 1.0, SIGMA if name == "known" else name)
        phi, label = X[:, 0], 2
    x = phi + SIGMA * circular(3, 1000, len(phi))
    x = x[(problem.select(x) == label).reshape(len(x), -1).all(axis=1)][:150]
    null = [0, 2] if name == "threshold" else [1, 3]
    p = np.array([found.p_value[null] for found in problem.infer(x)])
    assert min(stats.kstest(column, "uniform").pvalue for column in p.T) > 0.005
