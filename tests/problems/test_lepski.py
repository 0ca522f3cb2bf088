"""Lepski's rule against a literal reading of it, and its guarantee and risk by other routes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, sparse, stats

import postselect as ps


def literal(T, s, constant=4, norm=abs):
    J = len(s)
    passes = (all(norm(T[j] - T[k]) <= constant * s[k] for k in range(j + 1, J)) for j in range(J))
    return list(passes).index(True)


@settings(max_examples=200)
@given(st.data(), st.integers(1, 7))
def test_any_floats(data, J):
    numbers = st.floats(allow_nan=False, allow_infinity=False)
    T = data.draw(st.lists(numbers, min_size=J, max_size=J))
    s = sorted(data.draw(st.lists(st.floats(5e-324, 1e307), min_size=J, max_size=J)))
    result = ps.lepski.select(T, s)
    assert result.index == literal(T, s)
    assert result.estimate == T[result.index]


@given(st.integers(0, 2**32), st.sampled_from([0, 0.7, 1e6]), st.sampled_from([4, 3, 0.5]))
def test_ties_fall_as_the_literal_rule_rounds_them(seed, shift, constant):
    rng = np.random.default_rng(seed)
    T = shift + rng.integers(-12, 12, (300, 5)) / 10
    s = np.sort(rng.integers(1, 4, (300, 5)), axis=1) / 10
    wanted = [literal(*pair, constant) for pair in zip(T, s, strict=True)]
    assert ps.lepski.select(T, s, constant=constant).index.tolist() == wanted


@pytest.mark.parametrize(
    ("norm", "size"),
    [
        ("sup", lambda v: abs(v).max()),
        ("l2", lambda v: (abs(v) ** 2).sum() ** 0.5),
        ("rms", lambda v: (abs(v) ** 2).mean() ** 0.5),
        (3, lambda v: (abs(v) ** 3).sum() ** (1 / 3)),
        (lambda v: abs(v).ravel()[0], lambda v: abs(v).ravel()[0]),
    ],
)
def test_norms(norm, size):
    rng = np.random.default_rng(1)
    T, s = rng.normal(size=(40, 5, 3, 2)), np.linspace(0.3, 1, 5)
    wanted = [literal(row, s, norm=size) for row in T]
    assert len(set(wanted)) > 1
    images = ps.lepski.select(T, s, norm=norm, axis=1)
    assert images.index.tolist() == wanted
    assert np.array_equal(images.estimate, T[range(40), wanted])
    flat = T.reshape(40, 5, 6)
    assert ps.lepski.select(flat, s, norm=norm).index.tolist() == wanted
    assert ps.lepski.select(flat.mT, s, norm=norm, axis=-1).index.tolist() == wanted
    assert images[7].plot().axes


def test_shapes_and_complex_estimates():
    rng = np.random.default_rng(2)
    T, s = rng.normal(size=(3, 4, 5)) + 1j * rng.normal(size=(3, 4, 5)), np.linspace(0.2, 0.6, 5)
    wanted = [[literal(row, s) for row in rows] for rows in T]
    assert ps.lepski.select(T, s).index.tolist() == wanted
    assert ps.lepski.select(np.moveaxis(T, -1, 0), s, axis=0).index.tolist() == wanted
    assert ps.lepski.select(np.empty((0, 5)), s).index.shape == (0,)


def test_explanation_names_the_failed_comparison():
    # Neighbours agree throughout; only the comparisons two steps apart see the drift.
    result = ps.lepski.select([[0, 3, 6, 9], [0, 0, 0, 0]], [1, 1, 1, 1])
    assert result[0].rejections == ((0, 2, 6, 4), (1, 3, 6, 4))
    assert "0 is rejected by 2" in repr(result[0])
    assert result[1].rejections == ()
    with pytest.raises(ValueError, match="batch"):
        result.plot()


@pytest.mark.parametrize(
    "s", [[0, 1, 2], [-1, 1, 2], [1, 3, 2], [1, 2], 1, [1, 2, np.nan], [[1, 2, 3]] * 2]
)
def test_bad_thresholds(s):
    with pytest.raises(ValueError, match="thresholds"):
        ps.lepski.select([1, 2, 3], s)


def test_memory_is_in_proportion_to_the_input():
    T = np.random.default_rng(0).normal(size=(20_000, 64))
    tracemalloc.start()
    ps.lepski.select(T, np.linspace(0.1, 1, 64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * T.nbytes


def test_guarantee_holds_as_often_as_stated():
    sd, B = np.array([0.1, 0.2, 0.4, 0.8]), np.array([6, 2, 0.9, 0.1])
    s = ps.lepski.thresholds(sd, 0.2)
    assert s == pytest.approx(sd * np.sqrt(2 * np.log(40)))
    found = ps.lepski.benchmark(B, s, sd=sd)
    assert (found.index, found.guarantee) == (2, 6 * s[2])
    assert found.probability == pytest.approx(1 - 2 * stats.norm.sf(s / sd).sum())
    assert ps.lepski.benchmark(B, s, delta=0.2).probability == 0.8 < found.probability
    noise = sd * np.random.default_rng(0).normal(size=(10**5, 4))
    calm = (abs(noise) <= s).all(axis=1)
    result = ps.lepski.select((B * [1, -1, 1, -1] + noise)[calm], s)
    assert calm.mean() > found.probability - 0.002
    assert result.index.max() <= 2 and abs(result.estimate).max() <= found.guarantee


def test_no_benchmark_and_broken_assumptions():
    found = ps.lepski.benchmark([5, 4], [1, 2], delta=0.1)
    assert not found.exists and found.guarantee is None and "no benchmark" in repr(found)
    with pytest.raises(ValueError, match="bias_bounds"):
        ps.lepski.benchmark([0, 4], [1, 2])
    with pytest.raises(ValueError, match="constant"):
        ps.lepski.benchmark([4, 0], [1, 2], constant=2)


def test_linear_smoothers():
    rng = np.random.default_rng(3)
    W, y, root = rng.normal(size=(3, 4, 6)), rng.normal(size=(2, 6)), rng.normal(size=(6, 6))
    found = ps.lepski.linear_smoothers(W, y, noise_cov=root @ root.T)
    assert found.estimates[1, 3, 2] == pytest.approx(W[2, 3] @ y[1])
    assert found.cov[3, 0, 2] == pytest.approx((W[0, 3] @ root) @ (W[2, 3] @ root))
    assert ps.lepski.linear_smoothers(W[:, 0], y[0], 3).sd == pytest.approx(
        3 * np.linalg.norm(W[:, 0], axis=1)
    )


def test_risk_against_quadrature():
    mean, cov, s, theta = np.array([2.2, 1.1]), np.array([[0.2, 0.1], [0.1, 0.9]]), [0.1, 0.3], 1
    difference = stats.norm(1.1, np.sqrt(0.9))

    def given_difference(d, j):
        shared = cov[j] @ [1, -1]
        bias = mean[j] - theta + shared / 0.9 * (d - 1.1)
        return (bias**2 + cov[j, j] - shared**2 / 0.9) * difference.pdf(d)

    parts = [(-np.inf, -1.2, 1), (-1.2, 1.2, 0), (1.2, np.inf, 1)]
    wanted = sum(integrate.quad(given_difference, a, b, (j,))[0] for a, b, j in parts)
    runs = ps.lepski.risk(np.tile(mean, (200, 1)), cov, s, theta, trials=2000)
    assert runs.mse.mean() == pytest.approx(wanted, abs=4 * runs.mse_se.mean() / 200**0.5)
    assert runs.mse.std() == pytest.approx(runs.mse_se.mean(), rel=0.2)
    assert runs.bias.std() == pytest.approx(runs.bias_se.mean(), rel=0.2)
    one = ps.lepski.risk(mean, cov, s, theta)
    p = difference.cdf(1.2) - difference.cdf(-1.2)
    assert one.probabilities[0] == pytest.approx(p, abs=4 * one.probabilities_se[0])
    assert one.fixed_mse == pytest.approx([1.64, 0.91])


def test_problem_with_two_candidates_against_closed_forms():
    mean, cov = np.array([2.2, 1.1]), np.array([[0.2, 0.1], [0.1, 0.9]])
    problem, difference = ps.lepski.problem(cov, [0.1, 0.3]), stats.norm(1.1, np.sqrt(0.9))
    p = problem.probabilities(mean)
    assert p[0] == pytest.approx(difference.cdf(1.2) - difference.cdf(-1.2), abs=4 * p.se[0])
    assert problem.bound(mean, "naive").trace == pytest.approx(np.trace(cov), rel=0.01)
    assert not problem.risk(mean, "psml", samples=64).finite

    # PSML matches the conditional mean of the difference to the one observed.
    fit = problem.estimate([1.5, 1.0], "psml")
    centre, scale = fit.phi[0] - fit.phi[1], np.sqrt(0.9)
    given = stats.truncnorm((-1.2 - centre) / scale, (1.2 - centre) / scale, centre, scale)
    assert fit.selected == 0 and given.mean() == pytest.approx(0.5, abs=4 * fit.phi_se.sum())


def test_indexing_a_batch_keeps_each_sequence_whole():
    batch = ps.lepski.select([[1, 9, 9], [1, 1, 1]], [1, 1, 1])
    assert batch[..., 0].rejections == batch[0].rejections == ((0, 1, 8, 4),)
    assert [one.index for one in batch] == batch[:].index.tolist() == [1, 0]
    with pytest.raises(TypeError, match="one sequence"):
        list(batch[0])


@pytest.mark.parametrize("unit", [1e-4, 1, 1e3])
def test_high_powers_do_not_depend_on_units(unit):
    T = unit * np.array([[[0, 0], [3, 3]], [[0, 0], [5, 1]], [[1, 1], [1, 1]]])
    assert ps.lepski.select(T, [unit, unit], norm=200).index.tolist() == [0, 1, 0]


def test_sparse_smoothers_and_a_column_of_data():
    weights = [sparse.eye_array(3) / 2, sparse.eye_array(3)]
    found = ps.lepski.linear_smoothers(weights, [[2], [4], [6]], sigma=2)
    assert found.estimates.tolist() == [[1, 2], [2, 4], [3, 6]]


def test_benchmark_prefers_sd_to_delta():
    found = ps.lepski.benchmark([3, 1], [1, 2], sd=[0.5, 1], delta=0.5)
    assert found.probability == pytest.approx(1 - 4 * stats.norm.sf(2))


def msnl_of_difference(observed, edge):
    """By brute force, for a difference with unit variance that is allowed up to `edge`."""
    grid = np.linspace(-2 * edge - 8, 2 * edge + 8, 8001)
    beyond = np.logaddexp(stats.norm.logcdf(grid - edge), stats.norm.logcdf(-grid - edge))
    within = stats.norm.cdf(edge - abs(grid)) - stats.norm.cdf(-edge - abs(grid))
    log_z = np.where(abs(observed[:, None]) > edge, beyond, np.log(within + np.exp(beyond.min())))
    return grid[np.argmax(-((grid - observed[:, None]) ** 2) / 2 - log_z, axis=1)]


def test_msnl_is_bounded_by_a_least_probability_far_below_sampling():
    problem = ps.lepski.problem([[1, 1], [1, 2]], [1, 2.5])
    fit = problem.estimate([0, 9.99], "msnl")
    assert np.diff(fit.phi) == pytest.approx(msnl_of_difference(np.array([9.99]), 10), abs=0.01)


def test_msnl_has_a_finite_risk():
    problem, mean = ps.lepski.problem([[1, 1], [1, 2]], [0.5, 0.75]), [1, 3.5]
    observed = np.arange(-3, 9, 0.02) + 0.01
    squares = (msnl_of_difference(observed, 3) - 2.5) ** 2
    risk = problem.risk(mean, "msnl")
    wanted = 2 + 0.02 * squares @ stats.norm.pdf(observed, 2.5)
    assert risk.trace == pytest.approx(wanted, abs=4 * risk.trace_se) and risk.trace_se < 0.25
    assert 0 < problem.biased_bound(mean, "msnl").trace < risk.trace


@pytest.mark.parametrize(("constant", "wanted"), [(1, -15.769), (4, -220.420)])
def test_least_probability_of_the_finest(constant, wanted):
    # From quadrature over the two differences, minimised from several starts.
    counts = np.array([400, 240, 144])
    cov = 1.7**2 / np.maximum.outer(counts, counts)
    problem = ps.lepski.problem(
        cov, ps.lepski.thresholds(np.sqrt(np.diagonal(cov)), 0.05), constant
    )
    assert problem.solver.selector.least_finest.value == pytest.approx(wanted, abs=0.2)
