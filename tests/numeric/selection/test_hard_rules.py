"""Rules with far dips, many lobes or thin pieces; and what every result promises about itself."""

import pickle
import tracemalloc
from dataclasses import FrozenInstanceError

import joblib
import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sympy.stats import Poisson

import postselect as ps

a = sp.Symbol("a", real=True)
ONE = ps.Model.gaussian(sp.Matrix([a]), 1, [a])


def twice(model, rule):
    return ps.Problem([ps.Candidate(model, [a])] * 2, rule, model)


def test_the_least_probability_does_not_depend_on_earlier_calls():
    def rule(x):
        return ~((np.abs(x[:, 0]) < 1) | (np.abs(x[:, 0] - 20) < 3))

    def cost(t):
        return (0.8 - t) ** 2 / 2 + np.log(np.diff(stats.norm.cdf([-1, 1], t))[0] + floor)

    floor, used = 2 * stats.norm.sf(3), twice(ONE, rule)
    used.estimate([22.5], "msnl")
    first, later = (problem.estimate([0.8], "msnl") for problem in (twice(ONE, rule), used))
    assert first.phi == later.phi
    wanted = optimize.minimize_scalar(cost, bounds=(0, 8)).x
    assert abs(first.phi[0] - wanted) < 4 * first.phi_se[0] < 0.03


@pytest.mark.parametrize(("size", "cut"), [(32, 6), (8, 5), (3, 6)])
def test_a_rare_region_of_many_lobes(size, cut):
    model = ps.Model.gaussian(a, 1, [a], n=size)
    found = twice(model, lambda x: np.abs(x).max(axis=1) > cut).probabilities([0])
    wanted = -np.expm1(size * np.log1p(-2 * stats.norm.sf(cut)))
    assert abs(found[1] - wanted) < 4 * found.se[1] < 0.7 * wanted


def test_a_thin_piece_makes_the_line_search_finer():
    problem = twice(ONE, lambda x: np.abs(np.abs(x[:, 0]) - 2.0012) < 0.0005)
    mass = np.diff(stats.norm.cdf([2.0007, 2.0013, 2.0017]))
    assert problem.infer([2.0013]).p_value == pytest.approx(mass[1] / mass.sum(), rel=1e-8)
    with pytest.raises(ps.ConvergenceError, match="give the rule a `line`"):
        twice(ONE, lambda x: np.abs(np.abs(x[:, 0]) - 2) < 1e-6).infer([2.0])


@pytest.mark.parametrize("size", [10, 300])
def test_the_selective_bound_of_a_plain_function_fits_in_memory(size):
    problem = twice(ps.Model.gaussian(a, 1, [a], n=size), lambda x: abs(x.mean(1)) > 2 / size**0.5)
    tracemalloc.start()
    bound = problem.bound([size**-0.5], "selective", samples=2**16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    inside = stats.truncnorm(-3, 1)
    p = np.diff(stats.norm.cdf([-3, 1]))[0]
    mean = -p * inside.mean() / (1 - p)
    outside = (1 - p * inside.moment(2)) / (1 - p) - mean**2
    wanted = (p / inside.var() + (1 - p) / outside) / size
    assert abs(bound.trace - wanted) < 4 * bound.trace_se < 0.03 * wanted
    assert peak < 300e6


def test_problems_are_frozen():
    problem = ps.thresholding(3, 2.0)
    with pytest.raises(FrozenInstanceError):
        problem.threshold = 1.0
    with pytest.raises(TypeError):
        problem.settings["threshold"] = 1.0


@pytest.mark.parametrize(
    ("build", "columns"),
    [(lambda X: ps.order_selection(X, 0, 1), 8), (lambda X: ps.lasso(X, 1e-11), 12)],
)
@pytest.mark.parametrize("is_hard", [False, True])
def test_accuracy_is_an_estimate_of_this_error(build, columns, is_hard):
    rng = np.random.default_rng(0)
    X = np.vander(np.linspace(0, 1, 40), columns) if is_hard else rng.normal(size=(40, columns))
    y = X @ np.ones(columns) + 0.1 * rng.normal(size=40)
    found = build(X).estimate(y, "msl")
    kept = X[:, : len(found.theta)] if np.ndim(found.selected) == 0 else X[:, found.selected]
    with mpmath.workdps(60):
        exact = np.array(list(mpmath.lu_solve(kept.tolist(), y.tolist())), float)
    error = np.abs(found.theta - exact).max() / np.abs(exact).max()
    stated = float(found.accuracy.split()[1].rstrip(","))
    assert error / 3 < stated < 1e3 * max(error, 1e-16)


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda: ps.winner(3, 0.7), [0.2, 1, 0.4]),
        (lambda: ps.lasso(np.eye(3)[:, :2], 1, 0.7), [2, 0.1, 1]),
        (lambda: ps.thresholding(3, 1), [2, 0.1, 1]),
        (lambda: ps.subspace_detection(np.ones(3), 2, 0.7), [2, 0.1, 1]),
        (lambda: twice(ONE, lambda x: np.abs(x[:, 0]) > 1), [1.5]),
    ],
)
def test_problems_and_results_survive_pickle(build, x):
    problem = build()
    results = [problem, problem.bound(x, "naive", samples=4096), problem.simulate(x, "msl", 500)]
    results += [problem.risk(x, "msl", samples=4096), problem.derive("naive")]
    if not problem.solver.units:
        results += [problem.estimate([x, x], "msl"), problem.infer(x)]
    copies = pickle.loads(pickle.dumps(results))
    assert list(map(repr, copies)) == list(map(repr, results))
    k = np.ones(problem.solver.keys.size) if hasattr(results[1].probabilities, "inclusion") else 1
    assert_allclose(copies[1].models[k].mcrb, results[1].models[k].mcrb)
    assert copies[1].probabilities.log[k] == results[1].probabilities.log[k]


def test_a_candidate_with_no_pseudo_true_vector_blocks_only_what_needs_it():
    b = sp.Symbol("b", real=True)
    redundant = ps.Candidate(ps.Model.gaussian(sp.Matrix([a * b]), 1, [a, b]), [a * b])
    problem = ps.Problem([ps.Candidate(ONE, [a]), redundant], lambda x: x[:, 0] > 1, ONE)
    bound = problem.bound([0.3], "naive", samples=2**14)
    assert bound.models[0].trace == pytest.approx(stats.truncnorm(-np.inf, 0.7).var(), rel=0.01)
    assert "no unique pseudo-true" in repr(bound)
    for ask in (lambda: bound.trace, lambda: bound.models[1]):
        with pytest.raises(ps.ConvergenceError, match="candidate 1 has no unique"):
            ask()


@pytest.mark.parametrize("phi", [np.zeros(4), [0.01, 0, 0, 0]])
def test_a_simulation_that_never_sees_the_rare_selection_is_not_trusted(phi):
    with pytest.warns(UserWarning, match="too rare"):
        assert not ps.thresholding(4, 5.5).simulate(phi, "msl", 10**5).trusted
    assert ps.thresholding(4, 5.5).fixed([0] * 4).simulate(phi, "msl", 10**4).trusted


@pytest.mark.parametrize("sigma", [1e-99, 1e-46, 1e39, 1e99])
def test_simulations_scale_with_the_noise(sigma):
    ours, unit = (ps.winner(3, s).simulate(np.zeros(3), "msl", 1000) for s in (sigma, 1))
    assert_allclose(
        [ours.trace_se, ours.mse_se[0, 1]], np.r_[unit.trace_se, unit.mse_se[0, 1]] * sigma**2
    )
    ours, unit = (
        ps.winner(3, s).risk(np.zeros(3), "psml", samples=64).quantiles for s in (sigma, 1)
    )
    assert ours[0.9] == pytest.approx(unit[0.9] * sigma, rel=0.005, abs=0)


def test_the_multiprocessing_backend_serves():
    problem = ps.winner(2)
    with joblib.parallel_config(backend="multiprocessing"):
        shared = problem.simulate([0, 1], "msl", 2**20, jobs=2)
    assert shared.trace == problem.simulate([0, 1], "msl", 2**20).trace


@pytest.mark.parametrize(
    "call",
    [
        lambda: ps.lasso(np.eye(3), 1).infer([3, 0, 1]),
        lambda: ps.lasso(np.eye(3), 1).estimate([3, 0, 1], "psml"),
        lambda: ps.winner(3).fixed(0).infer([3, 0, 1]),
        lambda: ps.thresholding(3, 2).select([3, 0, 1]),
        lambda: ps.order_selection(np.eye(3), 2).estimate([3, 0, 1], "msl"),
        lambda: ps.subspace_detection(np.ones(3), 2).select([3, 0, 1]),
        lambda: ps.subspace_detection(np.ones(3), 2).derive("naive")[0].at([3, 0, 1], [1]),
    ],
)
def test_sigma_is_never_assumed_for_data(call):
    with pytest.raises(ps.InputError, match="sigma="):
        call()


def test_results_say_what_sigma_they_used():
    assert ps.winner(3).select([3, 0, 1]) == 0
    assert ps.lasso(np.eye(3), 1).estimate([3, 0, 0.5], "msl").theta == [3]
    problem, phi = ps.winner(3), [3, 0, 1]
    bound = problem.bound(phi, "naive")
    for result in (bound, bound.models[0], problem.risk(phi, "msl"), problem.probabilities(phi)):
        assert "σ = 1" in repr(result)
    for result in (ps.winner(3, 0.75).infer(phi), ps.winner(3, 0.75).estimate(phi, "psml")):
        assert result.sigma == 0.75 and "0.75" in repr(result)


def test_a_tone_s_aliases_are_one_maximum():
    A, (omega, phase, n) = sp.Symbol("A", positive=True), sp.symbols("omega phi n", real=True)
    params = [A, omega, phase]
    real = ps.Model.gaussian(A * sp.cos(omega * n + phase), 0.01, params, n=32, index=n)
    bound = ps.Problem([ps.Candidate(real, params)], None, real).bound([2, 0.7, -0.5], "naive")
    assert bound.trace == pytest.approx(0.00127261, rel=1e-5)
    wave = A * sp.exp(sp.I * (omega * n + phase))
    tone = ps.Model.gaussian(wave, 0.1, params, complex=True, n=16, index=n)
    found = ps.Problem([ps.Candidate(tone, params)], None, tone).simulate([1, 4, 3.1], "msl", 2000)
    assert_allclose(np.diag(found.mse)[1:], [1.47e-4, 0.0114], rtol=0.15)


def test_counts_on_the_edge_have_no_maximum():
    rate = sp.Symbol("rate", positive=True)
    free = ps.Model.iid(Poisson("x", rate), 5, rate)
    problem = ps.Problem([ps.Candidate(free, rate)] * 2, lambda x: x.sum(axis=1) >= 20, free)
    with pytest.raises(ps.ConvergenceError):
        problem.estimate([5, 4, 4, 3, 4], "psml")
    with pytest.raises(ps.InputError, match=r"14\.5, which is outside"):
        problem.estimate([5, 4, 1, 3, 14.5], "msl")
    with pytest.raises(ps.ConvergenceError, match="no maximum"):
        problem.risk([3.5], "psml", samples=2048)
