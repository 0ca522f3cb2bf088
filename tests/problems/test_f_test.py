"""Subspace detection with an unknown noise level."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import postselect as ps

G = np.array(
    [
        [1, 1, 1, 1, 1, 1, 1, 1, 1],
        [-2, -1, 0, 1, 2, -2, 0, 1, 3],
        [1, 0, -1, 2, 0, -1, 1, -2, 1],
        [0, 2, 1, -1, 0, -2, 1, 0, 2.0],
    ]
).T
H, SIGMA = G[:, :2], 0.8
Y = np.array([-0.3, 1.1, 0.4, 2.6, 2.0, -1.4, 1.9, 0.3, 3.9])
INSIDE = G @ [1, 0.5, 0.3, -0.2]
OUTSIDE = INSIDE + np.array([0.9, 0, 0, -0.7, 0, 0.5, 0, 0, 0])


def f_test(threshold=1.5, **settings):
    return ps.subspace_detection(H, threshold, "unknown", within=G, **settings)


def statistic(x, small=H, large=G):
    rss = [np.sum(abs(x - x @ (X @ np.linalg.pinv(X)).T) ** 2, axis=-1) for X in (small, large)]
    dfn, dfd = large.shape[1] - small.shape[1], len(large) - large.shape[1]
    return (rss[0] - rss[1]) / dfn / (rss[1] / dfd)


def test_reference_values():
    """From SciPy's noncentral F and a general optimiser, apart from this package."""
    problem = f_test(22)
    for estimator, first, variance in [
        ("msnl", 0.174004388, 0.0525376788),
        ("psml", 0.172385054, 0.0538968316),
    ]:
        found = problem.estimate(Y, estimator)
        assert (found.phi[0], found.theta[-1]) == pytest.approx((first, variance), rel=1e-8)
    assert problem.probabilities(INSIDE, sigma=SIGMA)[1] == pytest.approx(0.0150574644, rel=1e-8)
    assert problem.risk(INSIDE, "msl", sigma=SIGMA).trace == pytest.approx(2.81027565, rel=1e-8)
    mcrb = problem.bound(INSIDE, "selective", sigma=SIGMA).models[1].mcrb
    expected = [0.0750205517, 0.02963002, 0.0606937401, 0.0432274633, 0.124772801]
    assert np.diag(mcrb) == pytest.approx(expected, rel=1e-7)


def test_one_column_and_no_h_is_the_t_test():
    none, ones = np.empty((8, 0)), np.ones(8)
    problem = ps.subspace_detection(none, sigma="unknown", within=ones, false_alarm=0.05)
    assert problem.threshold == pytest.approx(stats.t.isf(0.025, 7) ** 2, rel=1e-12)
    assert problem.probabilities(0.8 * ones)[1] == pytest.approx(0.496382, abs=1e-6)
    assert problem.bound(0 * ones, "naive").models[0].A.shape == (1, 1)


def test_against_a_plain_function():
    v, mean = sp.Symbol("v", positive=True), sp.MatrixSymbol("m", 9, 1)
    candidates = []
    for X in (H, G):
        design, theta = sp.MatrixSymbol("X", *X.shape), sp.MatrixSymbol("theta", X.shape[1], 1)
        model = ps.Model.gaussian(design * theta, v, [theta, v])
        candidates.append(ps.Candidate(model, design * theta, {design: X}))
    truth = ps.Model.gaussian(mean, SIGMA**2, mean)
    plain = ps.Problem(candidates, lambda x: statistic(x) > 1.5, truth)
    found = f_test().bound(OUTSIDE, "selective", sigma=SIGMA)
    check = plain.bound(OUTSIDE, "selective", samples=2**14)
    assert np.abs(found.matrix - check.matrix).max() < 5 * check.matrix_se.max()
    for own, other in zip(found.models, check.models, strict=True):
        for part in ("pseudo_true", "A", "B", "mcrb"):
            gap = np.abs(getattr(own, part) - getattr(other, part))
            assert np.all(gap < 6 * getattr(other, f"{part}_se") + 1e-9)


@pytest.mark.parametrize(
    ("kind", "estimator"), [("outside", "msl"), ("outside", "psml"), ("complex", "msnl")]
)
def test_risks_agree_with_simulation(kind, estimator):
    problem, phi = f_test(), OUTSIDE
    if kind == "complex":
        cov = 0.6 ** abs(np.subtract.outer(range(9), range(9)))
        problem, phi = f_test(complex=True, cov=cov), INSIDE * np.exp(0.7j) + 0.2j * G[:, 3]
    risk = problem.risk(phi, estimator, sigma=SIGMA)
    trials = problem.simulate(phi, estimator, 10**5, sigma=SIGMA)
    assert np.abs(risk.mse - trials.mse).max() < 4 * trials.mse_se.max()
    assert np.abs(risk.bias - trials.bias).max() < 4 * trials.bias_se.max()
    assert abs(risk.trace - trials.trace) < 4 * trials.trace_se


def test_the_biased_bound_is_what_the_true_score_explains():
    problem, noise = f_test(), SIGMA * np.random.default_rng(0).normal(size=(10**5, 9))
    found, score = problem.estimate(OUTSIDE + noise, "psml"), np.c_[noise, np.sum(noise**2, 1)]
    rows = found.selected == 1
    errors, regressors = found.phi[rows] - OUTSIDE, np.c_[score[rows], np.ones(rows.sum())]
    rest = np.linalg.lstsq(regressors, errors)[1].sum() / len(noise)
    risk, bound = (
        verb(OUTSIDE, "psml", sigma=SIGMA) for verb in (problem.risk, problem.biased_bound)
    )
    assert risk.trace - bound.trace == pytest.approx(rest, rel=0.03)


@pytest.mark.parametrize("interpretation", ["naive", "normalized", "selective"])
def test_the_formulas_give_the_bounds(interpretation):
    problem = f_test()
    bound = problem.bound(OUTSIDE, interpretation, sigma=SIGMA)
    for derived, own in zip(problem.derive(interpretation), bound.models, strict=True):
        values = derived.at(theta=own.pseudo_true, phi=OUTSIDE, sigma=SIGMA)
        assert pytest.approx(own.A, abs=1e-9) == values.A
        assert pytest.approx(own.B, abs=1e-9) == values.B
    theta = problem.estimate(Y, {"naive": "msl", "normalized": "msnl"}.get(interpretation, "psml"))
    assert problem.derive(interpretation)[1].at(Y, theta.theta).score == pytest.approx(0, abs=1e-7)


def test_the_printed_moments_are_those_of_the_selected_data():
    derived, noise = f_test().derive("naive")[1], np.random.default_rng(1).normal(size=(10**5, 9))
    noise = SIGMA * noise[statistic(INSIDE + SIGMA * noise) > 1.5]
    T = np.c_[noise, np.sum(noise**2, axis=1)]
    exprs = [derived.conditional_mean, derived.conditional_covariance]
    P = G @ np.linalg.pinv(G) - H @ np.linalg.pinv(H)
    values = {"P": P, "varphi": INSIDE, "sigma": SIGMA, "gamma": 1.5, "r": 2, "nu": 5, "N": 9}
    values["P_perp"] = np.eye(9) - G @ np.linalg.pinv(G)
    symbols = [s for s in sp.Tuple(*exprs).atoms(sp.MatrixSymbol, sp.Symbol) if s.name in values]
    mean, cov = ps.lambdify(symbols, exprs)(*(values[s.name] for s in symbols))
    assert mean == pytest.approx(T.mean(axis=0), rel=0.01, abs=0.02)
    assert cov == pytest.approx(np.cov(T.T), rel=0.04, abs=0.04)


def test_complex_false_alarms_and_variance():
    rng = np.random.default_rng(2)
    large = rng.normal(size=(6, 3, 2)) @ [1, 1j]
    small = large @ [[1], [2j], [0.5]]
    problem = ps.subspace_detection(small, sigma="unknown", within=large, false_alarm=0.2)
    assert problem.threshold == pytest.approx(stats.f.isf(0.2, 4, 6))
    x = small[:, 0] + 3 * rng.normal(size=(200, 6, 2)) @ [1, 1j]
    assert np.array_equal(problem.select(x), statistic(x, small, large) > problem.threshold)
    own = x[problem.select(x).argmax()]
    theta, rss = np.linalg.lstsq(large, own)[:2]
    assert problem.estimate(own, "msl").theta == pytest.approx(np.r_[theta, rss / 6])
    assert problem.infer(own).sigma == pytest.approx(np.sqrt(rss[0] / 3))
    oracle = problem.fixed(1).bound(large[:, 0], "naive", sigma=SIGMA).models[1]
    assert oracle.pseudo_true[-1] == pytest.approx(SIGMA**2)
    assert oracle.mcrb[-1, -1] == pytest.approx(SIGMA**4 / 6)


@pytest.mark.parametrize("k", [0, 1])
def test_intervals_cover_given_the_selection(k):
    problem = f_test()
    x = INSIDE + SIGMA * np.random.default_rng(3).normal(size=(600, 9))
    target = np.linalg.lstsq((H, G)[k], INSIDE)[0]
    moved = problem.infer(x[problem.select(x) == k][:150], level=0.5)
    ends = np.array([found.interval for found in moved])
    covered = (ends[..., 0] < target) & (target < ends[..., 1])
    assert covered.mean(axis=0) == pytest.approx(0.5, abs=0.13)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sigma": "unknown"}, "within="),
        ({"sigma": 1, "within": G}, 'needs sigma="unknown"'),
        ({"sigma": "unknown", "within": G[:, 1:]}, "span every column"),
        ({"sigma": "unknown", "within": G[:, 2:]}, "more columns"),
        ({"sigma": "unknown", "within": np.c_[G, G[:, 0]]}, "within is rank-deficient"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(ValueError, match=words):
        ps.subspace_detection(H, 2, **settings)


def test_a_high_threshold_recovers_the_truth_and_then_is_refused():
    """Under the selective interpretation, a candidate that holds the truth has A = −B there."""
    own = f_test(1e5).bound(40 * INSIDE, "selective", sigma=SIGMA).models[1]
    assert own.pseudo_true == pytest.approx([40, 20, 12, -8, SIGMA**2], rel=1e-8)
    assert pytest.approx(-own.B, rel=1e-8, abs=1e-9) == own.A
    with pytest.raises(ps.LimitError, match="lower the threshold"):
        f_test(1e10).estimate(Y, "psml")


def test_an_exact_fit_has_no_estimate_of_the_noise():
    found = f_test().estimate([INSIDE, H[:, 1], Y], "psml")
    assert found.selected.tolist() == [1, 0, 1]
    assert found.converged.tolist() == [False, False, True]
