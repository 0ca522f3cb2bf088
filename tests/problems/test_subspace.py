"""Section VII by independent routes, at its extremes, and on bad input."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2, ncx2

import postselect as ps
from postselect.numeric.routes import Effort
from postselect.numeric.selection.engine import Engine

PAIRS = [("msl", "naive"), ("msnl", "normalized"), ("psml", "selective")]
RNG = np.random.default_rng(5)
H, PHI, SIGMA, GAMMA = RNG.normal(size=(5, 2)), RNG.normal(size=5) * 1.5, 0.7, 6.5
PERP = np.eye(5) - H @ np.linalg.pinv(H)


@st.composite
def setups(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    size = draw(st.integers(1, 7))
    matrix = rng.normal(size=(size, draw(st.integers(0, size - 1))))
    sigma, threshold = 10 ** rng.uniform(-2, 2), 10 ** rng.uniform(-2, 2)
    return matrix, threshold, sigma, sigma * rng.normal(size=size) * rng.uniform(0, 4)


def within_errors(found, se, expected):
    assert np.all(np.abs(found - expected) <= 4.5 * se + 1e-12)


@given(setups())
def test_msl_has_the_pretest_risk_and_attains_the_naive_bound(setup):
    matrix, threshold, sigma, phi = setup
    problem, r = ps.subspace_detection(matrix, threshold, sigma), len(phi) - matrix.shape[1]
    nc = np.sum((phi - matrix @ np.linalg.lstsq(matrix, phi)[0]) ** 2) / sigma**2
    F2, F4 = ncx2.cdf(threshold, [r + 2, r + 4], nc)
    expected = sigma**2 * (len(phi) - r * F2 + nc * (2 * F2 - F4))
    for result in (problem.risk(phi, "msl"), problem.bound(phi, "naive")):
        assert_allclose(result.trace, expected, rtol=1e-9, atol=1e-13 * sigma**2)


@given(setups())
def test_the_biased_bound_holds_and_is_tight_for_msl(setup):
    *settings, phi = setup
    problem = ps.subspace_detection(*settings)
    for estimator, _ in PAIRS:
        risk, bound = problem.risk(phi, estimator), problem.biased_bound(phi, estimator)
        gaps = np.linalg.eigvalsh(risk.mse - bound.matrix) / settings[2] ** 2
        assert gaps.min() > -1e-9
        assert estimator != "msl" or gaps.max() < 1e-9


@given(setups())
def test_a_batch_agrees_with_single_vectors(setup):
    matrix, threshold, sigma, phi = setup
    problem = ps.subspace_detection(matrix, threshold, sigma)
    x = sigma * np.random.default_rng(0).normal(size=(3000, len(phi))) * np.sqrt(1 + threshold)
    for estimator in ("msnl", "psml"):
        table, direct = problem.estimate(x, estimator), problem.estimate(x[:1000], estimator)
        assert_allclose(table.phi[:1000], direct.phi, atol=1e-9 * sigma)


@pytest.mark.parametrize(("estimator", "floor"), [("msnl", chi2.cdf(GAMMA, 3)), ("psml", 0)])
def test_estimates_solve_the_papers_score_equations(estimator, floor):
    x = PHI + SIGMA * np.random.default_rng(1).normal(size=(200, 5))
    estimate = ps.subspace_detection(H, GAMMA, SIGMA).estimate(x, estimator)
    free, theta = estimate.selected == 1, estimate.theta[1]
    assert_array_equal(free, np.sum(x @ PERP * x, axis=1) / SIGMA**2 > GAMMA)
    F, F2 = ncx2.cdf(GAMMA, [[3], [5]], np.sum(theta @ PERP * theta, axis=1) / SIGMA**2)
    assert_allclose(
        x[free] - theta, ((F - F2) / (floor + 1 - F))[:, None] * theta @ PERP, atol=1e-10
    )
    assert_allclose(estimate.theta[0], np.linalg.lstsq(H, x[~free].T)[0].T)


def variants():
    rng = np.random.default_rng(2)
    real, imaginary = rng.normal(size=(2, 5, 5))
    root = real + 1j * imaginary
    yield {"H": H}, PHI
    yield {"H": H, "cov": real @ real.T + np.eye(5)}, 2 * PHI
    yield {"H": H, "complex": True}, 0.3 * PHI + 0.2j * real[0]
    yield {"H": H + 1j * real[:, :2], "cov": root @ root.conj().T + np.eye(5)}, PHI + 1j * real[0]


@pytest.mark.parametrize(("settings", "phi"), list(variants()))
@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS)
def test_exact_risk_agrees_with_simulation(settings, phi, estimator, interpretation):
    problem = ps.subspace_detection(threshold=GAMMA, sigma=SIGMA, **settings)
    risk, simulation = problem.risk(phi, estimator), problem.simulate(phi, estimator, 200_000)
    within_errors(simulation.mse, simulation.mse_se, risk.mse)
    within_errors(simulation.bias, simulation.bias_se, risk.bias)
    within_errors(simulation.trace, simulation.trace_se, risk.trace)
    assert_allclose(np.trace(risk.mse), risk.trace)
    assert simulation.trusted


def test_complex_coloured_noise_follows_the_stated_convention():
    settings, phi = list(variants())[-1]
    problem = ps.subspace_detection(threshold=GAMMA, sigma=SIGMA, **settings)
    whitener = np.linalg.inv(np.linalg.cholesky(settings["cov"]))
    white = whitener @ settings["H"]
    nc = 2 * np.linalg.lstsq(white, whitener @ phi)[1][0] / SIGMA**2
    assert_allclose(problem.probabilities(phi)[1], ncx2.sf(GAMMA, 6, nc))
    assert_allclose(
        problem.fixed(1).bound(phi, "naive").matrix, SIGMA**2 * settings["cov"], atol=1e-12
    )


@pytest.mark.parametrize("settings", [settings for settings, _ in variants()][:2])
@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS)
def test_three_coordinates_give_what_the_engine_gives_at_full_size(
    settings, estimator, interpretation
):
    problem = ps.subspace_detection(threshold=GAMMA, sigma=SIGMA, **settings)
    engine, x = Engine(problem.solver.full_size(False)), np.array([3 * PHI, 0.1 * PHI])
    fast, full = problem.bound(PHI, interpretation), engine.bound(PHI, interpretation, Effort())
    assert_allclose(fast.matrix, full.matrix, atol=1e-10)
    for ours, theirs in zip(fast.models, full.models, strict=True):
        for name in ("pseudo_true", "A", "B", "mcrb", "trace"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert_allclose(
        problem.estimate(x, estimator).phi, engine.estimate(x, interpretation, Effort()).phi
    )


def test_the_biased_bound_is_its_definition():
    problem = ps.subspace_detection(H, GAMMA, SIGMA)
    x = 0.6 * PHI + SIGMA * np.random.default_rng(3).normal(size=(10**6, 5))
    estimate, expected = problem.estimate(x, "psml"), 0
    for k in (0, 1):
        rows = estimate.selected == k
        cov, b = np.cov(estimate.phi[rows].T, x[rows].T), estimate.phi[rows].mean(0) - 0.6 * PHI
        C, J = cov[:5, 5:], cov[5:, 5:]
        expected += rows.mean() * (C @ np.linalg.solve(J, C.T) + np.outer(b, b))
    assert_allclose(problem.biased_bound(0.6 * PHI, "psml").matrix, expected, atol=3e-3)


def test_the_kth_mse_of_msl_is_the_kth_bound():
    problem = ps.subspace_detection(H, GAMMA, SIGMA)
    simulation, bound = problem.simulate(PHI / 2, "msl", 200_000), problem.bound(PHI / 2, "naive")
    for simulated, exact in zip(simulation.models, bound.models, strict=True):
        within_errors(simulated.mse, simulated.mse_se, exact.mcrb)
    assert sum(model.trials for model in simulation.models) == 200_000


def test_oracle_and_fixed_models():
    problem, inside = ps.subspace_detection(H, GAMMA, SIGMA), H @ [1, -2]
    assert_allclose(problem.oracle(inside).bound(inside, "naive").trace, 2 * SIGMA**2)
    assert_allclose(problem.oracle(PHI).bound(PHI, "naive").trace, 5 * SIGMA**2)
    assert_allclose(problem.fixed(0).estimate(9 * PHI, "psml").phi, 9 * (PHI - PERP @ PHI))
    expected = SIGMA**2 * (np.eye(5) - PERP) + np.outer(PERP @ PHI, PERP @ PHI)
    assert_allclose(problem.fixed(0).bound(PHI, "selective").matrix, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "threshold", "sigma", "phi"),
    [
        (H, 3000, SIGMA, PHI),
        (H, 2e5, SIGMA, PHI),
        (H[:3], 1e4, 1.0, 100 * PHI[:3]),
        (H, 1e-12, SIGMA, PHI),
        (H, GAMMA, SIGMA, 0 * PHI),
        (H, GAMMA, 1e-6, PHI),
        (H, GAMMA, 1e-14, PHI),
        (H, GAMMA, 1e-6, H @ [1, 2]),
        (H[:, :0], GAMMA, SIGMA, 0 * PHI),
        (H[:1, :0], 900, 2.0, [58.0]),
    ],
)
@pytest.mark.parametrize(("estimator", "interpretation"), PAIRS)
def test_extremes_agree_with_high_precision(
    matrix, threshold, sigma, phi, estimator, interpretation
):
    problem = ps.subspace_detection(matrix, threshold, sigma)
    bound, exact = problem.bound(phi, interpretation), problem.bound(phi, interpretation, dps=25)
    pairs = [(bound.matrix, exact.matrix)]
    for ours, theirs in zip(bound.models, exact.models, strict=True):
        pairs += [(getattr(ours, name), getattr(theirs, name)) for name in ("A", "B", "mcrb")]
    for found, expected in pairs:
        expected = expected.astype(float)
        assert_allclose(found, expected, rtol=0, atol=1e-9 * np.abs(expected).max(initial=0))
    assert np.isfinite(problem.risk(phi, estimator).mse).all()
    assert np.isfinite(problem.estimate(phi, estimator).phi).all()


def log_sf(threshold, df, nc):
    """A Poisson mixture, term by term."""
    terms = (
        (nc / 2) ** j
        / mpmath.factorial(j)
        * mpmath.gammainc(df / 2 + j, threshold / 2, regularized=True)
        for j in range(1300 if threshold > 100 else 150)
    )
    return mpmath.log(mpmath.fsum(terms)) - nc / 2


@pytest.mark.parametrize(("threshold", "x", "phi"), [(5, 3, 1.25), (1600, 20.125, 2.5)])
def test_fifty_digits(threshold, x, phi):
    problem = ps.subspace_detection(np.zeros((2, 0)), threshold, Fraction(1, 2))
    estimate = problem.estimate([x, 0], "psml", dps=50).phi[0]
    mcrb = problem.bound([phi, 0], "selective", dps=50).models[1].mcrb[0, 0]
    with mpmath.workdps(130):
        h = mpmath.mpf(10) ** -30

        def log_pi(theta):
            return log_sf(mpmath.mpf(threshold), 2, 4 * mpmath.mpf(theta) ** 2)

        slope = (log_pi(estimate + h) - log_pi(estimate - h)) / (2 * h)
        assert abs(x - estimate - slope / 4) < 1e-48
        bend = (log_pi(phi + h) - 2 * log_pi(phi) + log_pi(phi - h)) / h**2
        assert abs(mcrb * (4 + bend) - 1) < 1e-48


def test_estimates_just_past_a_very_high_threshold():
    problem = ps.subspace_detection(np.zeros((1, 0)), 1e4, 1)
    x = 100 + np.array([[1e-9], [0.0105], [0.02], [0.3]])
    exact = problem.estimate(x, "psml", dps=20).phi.astype(float)
    assert_allclose(problem.estimate(x, "psml").phi, exact, atol=1e-7)


def test_fifty_thousand_dimensions_need_no_square_matrix():
    rng = np.random.default_rng(0)
    problem = ps.subspace_detection(rng.normal(size=(50_000, 3)), false_alarm=0.05, sigma=2.0)
    phi = 0.2 * rng.normal(size=50_000)
    bound, simulation = problem.bound(phi, "naive"), problem.simulate(phi, "msl", 300)
    within_errors(simulation.trace, simulation.trace_se, bound.trace)
    with pytest.raises(ValueError, match="limit"):
        _ = bound.matrix


def test_false_alarm_probability():
    problem = ps.subspace_detection(H, false_alarm=1e-9, sigma=SIGMA)
    assert_allclose(problem.probabilities(H @ [1, 2])[1], 1e-9, rtol=1e-9)


def test_other_numbers_compile_nothing(monkeypatch):
    def work(problem, phi):
        for estimator, interpretation in PAIRS:
            problem.risk(phi, estimator), problem.bound(phi, interpretation)

    work(ps.subspace_detection(H, GAMMA, SIGMA), PHI)
    monkeypatch.setattr("builtins.compile", None)
    monkeypatch.setattr("builtins.exec", None)
    work(ps.subspace_detection(H[:4, :1], 2.2, 3.0), PHI[:4])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ps.subspace_detection(np.ones((4, 2)), 1), "rank-deficient"),
        (lambda: ps.subspace_detection(np.zeros((4, 1)), 1), "rank-deficient"),
        (lambda: ps.subspace_detection(H.T, 1), "fewer columns"),
        (lambda: ps.subspace_detection(H, 1, 0), "sigma"),
        (lambda: ps.subspace_detection(H, 1, np.nan), "sigma"),
        (lambda: ps.subspace_detection(H, -1), "threshold"),
        (lambda: ps.subspace_detection(H), "false_alarm"),
        (lambda: ps.subspace_detection(H, false_alarm=1), "false_alarm"),
        (lambda: ps.subspace_detection(H, 1, cov=-np.eye(5)), "positive definite"),
        (lambda: ps.subspace_detection(H, 1).estimate([1, 2, np.inf, 4, 5], "msl"), "x is NaN or"),
        (lambda: ps.subspace_detection(H, 1).estimate([1, 2], "msl"), "x must have shape"),
        (lambda: ps.subspace_detection(H, 1).estimate(PHI * 1j, "msl"), "complex"),
        (lambda: ps.subspace_detection(H, 1).estimate(PHI, "ml"), "estimator"),
        (lambda: ps.subspace_detection(H, 1).bound([1, 2], "naive"), "phi must have shape"),
        (lambda: ps.subspace_detection(H, 1).bound(PHI, "naive", dps=0), "dps"),
        (lambda: ps.subspace_detection(H, 1).simulate(PHI, "msl", 1), "trials"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
