"""Order selection, against references, direct integrals and plain simulation."""

import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import postselect as ps
from postselect.numeric.events.far_walks import far_walk
from postselect.numeric.events.walks import log_behind, under_noise

PAIRS = [("msl", "naive"), ("msnl", "normalized"), ("psml", "selective")]
SIGMA = 0.7
X = np.random.default_rng(0).normal(size=(9, 4)) + 0.4
PHI = X @ [0.5, -0.4, 0.3, 0.1] + 0.2 * np.cos(np.arange(9))
PROBLEM = ps.order_selection(X, 2.5, SIGMA)

# Computed apart from this project, in float64, with penalty 2.
UNDER_NOISE = [
    [0.734926394979, 0.117130020502, 0.060845502962, 0.038186096254, 0.026881085733, 0.02203089957],
    [
        *(0.717156822318, 0.113066829335, 0.05771129957, 0.035117862026, 0.023239064066),
        *(0.016191089599, 0.01170663543, 0.008732128623, 0.006727787438, 0.005431893863),
        0.00491858773,
    ],
]


def by_least_squares(x):
    fits = [X[:, :k] @ np.linalg.pinv(X[:, :k]) for k in range(5)]
    costs = [np.sum((x - x @ P) ** 2, axis=1) / SIGMA**2 + 2.5 * k for k, P in enumerate(fits)]
    return np.argmin(costs, axis=0)


@pytest.fixture(scope="module")
def draws():
    x = np.random.default_rng(1).normal(PHI, SIGMA, (400_000, 9))
    return x, by_least_squares(x)


@pytest.mark.parametrize("expected", UNDER_NOISE)
def test_reference_probabilities_under_noise(expected):
    design = np.random.default_rng(2).normal(size=(12, len(expected) - 1))
    found = ps.order_selection(design, "AIC", 3).probabilities(np.zeros(12))
    assert_allclose(found, expected, rtol=0, atol=1e-11)


def test_aic_limit_with_a_hundred_columns():
    found = ps.order_selection(np.eye(100), "aic").probabilities(np.zeros(100))
    assert_allclose(found[:3], [0.71173, 0.11196, 0.05697], rtol=0, atol=5e-6)
    assert_allclose(found.log, sum(under_noise(100, 2.0)), rtol=1e-10)


@pytest.mark.parametrize("penalty", [1e-8, 0.3, 7.0, 50.0, 1e6])
def test_recursion_agrees_with_sparre_andersen(penalty):
    found = ps.order_selection(np.eye(20), penalty).probabilities(np.zeros(20))
    assert_allclose(found.log, sum(under_noise(20, penalty)), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(("a", "b", "c"), [(1.2, -0.6, 2.0), (0.5, 9.0, 5.0), (3.0, 2.0, 90.0)])
def test_two_columns_against_direct_integrals(a, b, c):
    def above(mean, level):
        root = np.sqrt(max(level, 0))
        return stats.norm.sf(root - mean) + stats.norm.sf(root + mean)

    def over(mean, inner, low, high):
        def integrand(z):
            return (stats.norm.pdf(z - mean) + stats.norm.pdf(z + mean)) * inner(2 * c - z * z)

        return integrate.quad(integrand, low**0.5, high**0.5, epsabs=0, epsrel=1e-11)[0]

    expected = [
        over(a, lambda level: stats.ncx2.cdf(level, 1, b * b), 0, c),
        above(a, c) * stats.ncx2.cdf(c, 1, b * b),
        over(b, lambda level: above(a, level), c, 2 * c) + above(b, 2 * c),
    ]
    assert_allclose(ps.order_selection(np.eye(2), c).probabilities([a, b]), expected, rtol=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 8), st.floats(-3, 5), st.floats(-1, 7))
def test_probabilities_add_up_at_any_scale(seed, columns, log_penalty, log_size):
    rng = np.random.default_rng(seed)
    phi = rng.normal(size=columns) * 10 ** rng.uniform(-1, log_size, columns)
    found = ps.order_selection(np.eye(columns), 10**log_penalty).probabilities(phi)
    assert np.isfinite(found.log).all()
    assert found.sum() == pytest.approx(1, abs=1e-10)


def test_huge_coefficients_keep_their_logarithms():
    found = ps.order_selection(np.eye(4), 2).probabilities([1e6, -1e6, 0, 0])
    assert_allclose(found[2:], np.exp(sum(under_noise(2, 2.0))), rtol=1e-11)
    # The nearest point of each region gives the leading term.
    nearest = [-((1e6 - 2**0.5) ** 2), -((1e6 - 2**0.5) ** 2) / 2]
    assert_allclose(found.log[:2], nearest, rtol=1e-10)


@pytest.mark.parametrize(
    ("length", "penalty", "size"), [(1, 3, 1), (5, 3, 1.5), (4, 60, 6), (25, 4, 1)]
)
def test_jet_against_differences_and_adaptive_panels(length, penalty, size):
    delta = size * np.random.default_rng(length).normal(size=(1, length))
    value, slope, bend = log_behind(delta, penalty, True)
    assert value[0] == pytest.approx(far_walk(delta[0], penalty, True)[0], abs=1e-10)
    up, down = (log_behind(delta + h * np.eye(length), penalty, True) for h in (1e-4, -1e-4))
    assert_allclose(slope[0], (up[0] - down[0]) / 2e-4, atol=1e-6)
    assert_allclose(bend[0], (up[1] - down[1]) / 2e-4, atol=1e-6)


def test_selection_and_probabilities_agree_with_least_squares(draws):
    x, selected = draws
    assert np.array_equal(PROBLEM.select(x), selected)
    p = PROBLEM.probabilities(PHI)
    assert np.all(np.abs(np.bincount(selected) / len(x) - p) < 4 * np.sqrt(p / len(x)))


def test_ties_go_to_the_smaller_order():
    assert ps.order_selection(np.eye(3), 4, 1).select([[2, 2, 2], [3, 2, 0]]).tolist() == [0, 1]
    assert ps.order_selection(np.eye(3), 0).select([1, 1, 0]) == 2
    assert ps.order_selection(np.eye(3), 2, 1).select([1e12, 1.5, 1.4]) == 2


def test_naive_bound_is_least_squares_given_the_order(draws):
    x, selected = draws
    bound, errors = PROBLEM.bound(PHI, "naive"), np.tile(-PHI, (len(x), 1))
    for k in range(1, 5):
        theta = x[selected == k] @ np.linalg.pinv(X[:, :k]).T
        errors[selected == k] += theta @ X[:, :k].T
        model, error = bound.models[k], 5 / np.sqrt(len(theta))
        assert_allclose(model.pseudo_true, theta.mean(axis=0), atol=error * theta.std(0).max())
        assert_allclose(model.mcrb, np.cov(theta.T), atol=error * theta.var(0).max())
        assert_allclose(model.A, -X[:, :k].T @ X[:, :k] / SIGMA**2, rtol=1e-10)
    assert_allclose(bound.matrix, errors.T @ errors / len(x), atol=0.006)
    assert_allclose(PROBLEM.risk(PHI, "msl").mse, bound.matrix, atol=1e-12)
    assert bound.models[0].pseudo_true.shape == (0,)
    assert bound.trace_se is None


@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS[1:])
def test_estimates_maximise_the_stated_objective(estimator, interpretation):
    x = X @ [0.9, -0.6, 0.95, 0] + 0.1 * np.sin(np.arange(9))
    found, k = PROBLEM.estimate(x, estimator), PROBLEM.select(x)
    floor = (1 - PROBLEM.probabilities(0 * x)[k]) * (estimator == "msnl")

    def cost(theta):
        mean = X[:, :k] @ theta
        return np.sum((x - mean) ** 2) / 2 / SIGMA**2 + np.log(
            PROBLEM.probabilities(mean)[k] + floor
        )

    best = optimize.minimize(cost, PROBLEM.estimate(x, "msl").theta, jac="3-point", tol=1e-9)
    assert k == 3
    assert_allclose(found.theta, best.x, atol=1e-6)
    assert_allclose(found.phi, X[:, :k] @ found.theta, atol=1e-12)
    values = PROBLEM.derive(interpretation)[k].at(x=x, theta=found.theta)
    assert_allclose(values.score, 0, atol=1e-8)


@pytest.mark.parametrize("interpretation", ["naive", "normalized", "selective"])
def test_formulas_in_the_users_coordinates_agree_with_the_bound(interpretation, draws):
    x, selected = draws
    model = PROBLEM.bound(PHI, interpretation).models[3]
    formulas = PROBLEM.derive(interpretation)[3]
    values = formulas.at(x=x[selected == 3].mean(axis=0), theta=model.pseudo_true, phi=PHI)
    assert_allclose(values.A, model.A, rtol=1e-8)
    assert_allclose(values.B, model.B, rtol=1e-8)
    assert_allclose(model.A @ model.mcrb @ model.A, model.B, rtol=1e-8)
    assert np.all(np.abs(values.score) < 5 * np.sqrt(np.diag(model.B) / np.sum(selected == 3)))
    assert isinstance(formulas.score, sp.MatrixExpr)
    assert formulas.latex()


def test_selective_pseudo_true_vector_is_the_projection():
    for k, model in enumerate(PROBLEM.bound(PHI, "selective").models):
        assert_allclose(model.pseudo_true, np.linalg.pinv(X[:, :k]) @ PHI, atol=1e-9)
        assert_allclose(model.A, -model.B, atol=1e-7)


@pytest.mark.parametrize("estimator", ["msl", "msnl", "psml"])
def test_risk_agrees_with_simulation(estimator):
    risk, simulated = PROBLEM.risk(PHI, estimator), PROBLEM.simulate(PHI, estimator, 40_000)
    assert simulated.trusted
    assert abs(risk.trace - simulated.trace) < 4 * np.hypot(risk.trace_se or 0, simulated.trace_se)
    assert PROBLEM.biased_bound(PHI, estimator).trace <= risk.trace * (1 + 1e-12)


@pytest.mark.parametrize("ready_made", [True, False])
def test_risk_in_a_rare_region_against_an_integral(ready_made):
    edge, norm = 30**0.5, stats.norm

    def psml(z):
        def conditional_mean(t):
            above, below = edge - t, edge + t
            return t + (norm.pdf(above) - norm.pdf(below)) / (norm.sf(above) + norm.sf(below))

        return optimize.brentq(lambda t: conditional_mean(t) - z, 0, z)

    exact = 2 * integrate.quad(lambda z: psml(z) ** 2 * norm.pdf(z), edge, 12, epsabs=0)[0]
    problem = ps.order_selection(np.eye(2, 1), 30)
    if not ready_made:
        a, b = sp.symbols("a b", real=True)
        means = [(0, 0), (a, 0), (a, b)]
        *models, truth = (
            ps.Model.gaussian(m, 1, [a, b][:k]) for k, m in enumerate(map(list, means))
        )

        def log_probability(k, model):
            tail = ps.special.Ncx2LogSf if k else ps.special.Ncx2LogCdf
            return tail(30, 1, model.mean[0, 0] ** 2)

        rule = ps.Rule(lambda x: x[:, 0] ** 2 > 30, log_probability)
        problem = ps.Problem(list(map(ps.Candidate, models, means)), rule, truth)
    for seed in range(3):
        risk = problem.risk([0, 0], "psml", seed=seed)
        assert abs(risk.trace - exact) < 4 * risk.trace_se < 0.05 * exact


@pytest.mark.parametrize("penalty", [50, 400])
def test_narrow_peaks_are_not_missed_under_a_large_penalty(penalty):
    delta = np.random.default_rng(0).uniform(0, 1.5, (40, 2)) * penalty**0.5
    expected = [far_walk(row, penalty, True)[0] for row in delta]
    for rough, tolerance in ((False, 1e-10), (True, 1e-5)):
        assert_allclose(
            log_behind(delta, penalty, True, rough)[0], expected, rtol=0, atol=tolerance
        )


def test_a_batch_equals_its_rows(draws):
    x = draws[0][:40] * np.geomspace(1, 30, 40)[:, None]
    batch, rows = PROBLEM.estimate(x, "psml"), [PROBLEM.estimate(row, "psml") for row in x]
    assert_allclose(batch.phi, [row.phi for row in rows], atol=1e-9)
    assert_allclose(batch.theta[2], [row.theta for row in rows if row.selected == 2], atol=1e-9)


@pytest.mark.parametrize("interpretation", ["naive", "normalized", "selective"])
def test_certain_selection_gives_the_classical_bound(interpretation):
    bound = PROBLEM.bound(X @ [1e6, -2e6, 3e5, 1e6], interpretation)
    assert_allclose(bound.matrix, SIGMA**2 * X @ np.linalg.pinv(X), atol=1e-9)
    assert ps.order_selection(X, 0, SIGMA).bound(X[:, 0], interpretation).trace == pytest.approx(
        4 * SIGMA**2
    )
    nothing = ps.order_selection(X, 1e9, SIGMA).bound(PHI, interpretation)
    assert_allclose(nothing.matrix, np.outer(PHI, PHI), atol=1e-12)


def test_an_unlikely_order_has_the_bound_of_its_own_columns():
    small = ps.order_selection(np.eye(2), 3).bound([1, 2], "selective").models[2]
    unlikely = ps.order_selection(np.eye(3), 3).bound([1, 2, 1e6], "selective").models[2]
    assert_allclose(unlikely.mcrb, small.mcrb, rtol=1e-8)


def test_an_order_far_out_of_reach_is_accurate_or_raises():
    with mpmath.workdps(50):
        bend = mpmath.diff(lambda t: mpmath.log(mpmath.ncdf(t - 100) + mpmath.ncdf(-t - 100)), 1, 2)
    model = ps.order_selection([[1]], 1e4).bound([1], "selective").models[1]
    assert model.trace == pytest.approx(float(1 / (1 + bend)), rel=1e-7)
    with pytest.raises(ps.ConvergenceError):
        ps.order_selection([[1]], 1e6).bound([1], "selective").models[1]


def test_units_do_not_matter():
    scaled = ps.order_selection(X * [1e-8, 1, 1e5, 1], 2.5, SIGMA * 1e-6)
    expected = PROBLEM.bound(PHI, "normalized").matrix
    assert_allclose(scaled.bound(PHI * 1e-6, "normalized").matrix * 1e12, expected, atol=1e-9)


def test_fixed_and_oracle():
    oracle = PROBLEM.oracle(X[:, :2] @ [1, -2])
    assert oracle.select(PHI) == 2
    assert oracle.bound(X[:, 0], "selective").trace == pytest.approx(2 * SIGMA**2)
    assert_allclose(oracle.estimate(PHI, "psml").theta, np.linalg.pinv(X[:, :2]) @ PHI)
    assert PROBLEM.oracle(0 * PHI).select(100 * PHI) == 0
    with pytest.raises(ps.InputError, match="outside the columns"):
        PROBLEM.oracle(PHI)


def test_long_data_need_no_square_matrix():
    t = np.linspace(-1, 1, 200_000)
    problem = ps.order_selection(np.vander(t, 4, increasing=True), "Mdl")
    assert problem.penalty == np.log(200_000)
    assert 2 < problem.bound(1 + t, "selective").trace < 2.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.order_selection(X, "hqc"), "penalty must be"),
        (lambda: ps.order_selection(X, -1), "penalty must be"),
        (lambda: ps.order_selection(X.T, 2), "X must be"),
        (lambda: ps.order_selection(X[:, [0, 1, 0]], 2), "rank-deficient"),
        (lambda: PROBLEM.bound(PHI, "naive", dps=30), "dps"),
        (lambda: PROBLEM.fixed(5), "not a candidate"),
        (lambda: ps.order_selection(np.eye(300), 2).probabilities(np.zeros(300)), "limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()


def test_msl_gives_the_digits_that_are_asked_for():
    """The line through (0, 1), (1/3, 2), (1, 6) is 5/7 + 36 t/7, by the normal equations."""
    design = [[1, t, t * t] for t in (0, Fraction(1, 3), 1)]
    problem = ps.order_selection(design, 2, Fraction(1, 2))
    estimate = problem.estimate([[1, 2, 6], [0, 0, 0]], "msl", dps=40)
    assert estimate.selected.tolist() == [2, 0] and estimate.accuracy == "40 digits"
    with mpmath.workdps(50):
        assert max(abs(7 * estimate.theta[2][0] - [5, 36])) < 1e-39
        assert max(abs(7 * estimate.phi[0] - [5, 17, 41])) < 1e-39
        assert abs(problem.fixed(1).estimate([1, 2, 6], "psml", dps=40).theta[0] - 3) < 1e-39
    with pytest.raises(ps.InputError, match="only for MSL"):
        problem.estimate([1, 2, 6], "psml", dps=40)


def test_a_used_problem_can_be_sent_to_another_process():
    expected = PROBLEM.estimate(PHI, "psml").phi
    assert_allclose(pickle.loads(pickle.dumps(PROBLEM)).estimate(PHI, "psml").phi, expected)


def test_the_oracle_sees_a_drift_beside_a_huge_offset():
    design = np.vander(np.linspace(-1, 1, 9), 3, increasing=True)
    phi = design @ [1e10, 0.1, 0]
    assert ps.order_selection(design, 2, 0.01).oracle(phi).select(phi) == 2
    assert ps.lasso(design, 2, 0.01).oracle(phi).select(phi).tolist() == [True, True, False]
