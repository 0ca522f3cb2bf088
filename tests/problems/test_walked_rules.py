"""Each rule against a plain function, and its intervals against a search of the line or arc."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn.linear_model import LassoLars

import postselect as ps
from postselect.cli import main
from postselect.symbolic.errors import InputError, LimitError

X = np.array(
    [
        [1.0, 1, 1, 1, 1, 1, 1, 1, 1],
        [-2, -1, 0, 1, 2, -2, 0, 1, 3],
        [1, 0, -1, 2, 0, -1, 1, -2, 1],
        [0, 2, 1, -1, 0, -2, 1, 0, 2],
    ]
).T
Y = np.array([-0.3, 1.1, 0.4, 2.6, 2.0, -1.4, 1.9, 0.3, 3.9])
PENALTIES = [1.5, 9.0, 0.3, 4.0, 60.0, 90.0]


def design(rng, rows, columns, is_complex=False):
    X = rng.normal(size=(rows, columns)) + 0.6 * rng.normal(size=(rows, 1)) + 0.3
    return (X + 1j * rng.normal(size=X.shape) if is_complex else X) * rng.uniform(0.5, 2, columns)


def residual(X, y, columns):
    return y - X[:, columns] @ np.linalg.lstsq(X[:, columns], y)[0]


def rss(X, y, columns):
    return np.linalg.norm(residual(X, y, list(columns))) ** 2


def plain_stepwise(X, y, steps):
    chosen = []
    for _ in range(steps):
        rest = [j for j in range(X.shape[1]) if j not in chosen]
        chosen.append(min(rest, key=lambda j: rss(X, y, [*chosen, j])))
    return sorted(chosen)


def plain_pursuit(X, y, steps):
    chosen = []
    for _ in range(steps):
        chosen.append(np.argmax(abs(residual(X, y, chosen) @ X.conj()) / np.linalg.norm(X, axis=0)))
    return sorted(chosen)


def plain_subset(X, y, misfit):
    every = (list(s) for k in range(X.shape[1] + 1) for s in combinations(range(X.shape[1]), k))
    return min(every, key=lambda s: misfit(rss(X, y, s)) + 2.5 * len(s))


def plain_cv(X, y, labels, intercept):
    def fit(rows, penalty):
        return LassoLars(penalty / len(y), fit_intercept=intercept).fit(X[rows], y[rows])

    def error(penalty):
        tests = [labels == label for label in set(labels)]
        return sum(np.sum((y[t] - fit(~t, penalty).predict(X[t])) ** 2) for t in tests)

    best = min(sorted(PENALTIES, reverse=True), key=error)
    return best, fit(slice(None), best).coef_


@pytest.mark.parametrize(
    ("problem", "x", "wanted"),
    [
        (
            partial(ps.forward_stepwise, X, 2, 0.8),
            Y,
            [[0.0236769672, 1.50196223], [0.335580079, 1.11071895]],
        ),
        (
            partial(ps.best_subset, X, "aic", 0.8),
            Y,
            [[0.292155499, 1.46784991], [0.359373183, 1.04275078], [0.0171368864, 1.05686897]],
        ),
        (
            partial(ps.lasso_cv, X, [6, 2, 0.5], 3, 0.8),
            Y,
            [
                [0.298562402, 1.40631474],
                [0.29052544, 0.995385791],
                [0.110158118, 1.03948879],
                [-0.512520611, 0.726118569],
            ],
        ),
        (
            partial(ps.benjamini_hochberg, 5, 0.05, 1),
            [2.4, -0.3, 3.0, 1.9, -2.8],
            [[-0.575773483, 3.924591], [-0.15587369, 4.9112794], [-4.66402928, 0.306730543]],
        ),
    ],
)
def test_known_intervals(problem, x, wanted):
    np.testing.assert_allclose(problem().infer(x).interval, wanted, rtol=1e-8)


@pytest.mark.parametrize(
    ("rule", "plain"), [(ps.forward_stepwise, plain_stepwise), (ps.matching_pursuit, plain_pursuit)]
)
@pytest.mark.parametrize("kind", ["real", "intercept", "complex"])
@pytest.mark.parametrize("shape", [(12, 6), (7, 11)])
def test_greedy_rules_are_their_plain_functions(rule, plain, kind, shape):
    rng = np.random.default_rng(1)
    X, ys = design(rng, *shape, kind == "complex"), design(rng, 12, shape[0], kind == "complex")
    masks = rule(X, 4, 0.7, intercept=kind == "intercept").select(ys)
    if kind == "intercept":
        X, ys = X - X.mean(axis=0), ys - ys.mean(axis=1, keepdims=True)
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [plain(X, y, 4) for y in ys]


@pytest.mark.parametrize(
    ("sigma", "misfit"), [(0.7, lambda rss: rss / 0.49), ("unknown", lambda rss: 12 * np.log(rss))]
)
def test_best_subset_is_its_plain_function(sigma, misfit):
    rng = np.random.default_rng(2)
    X, ys = design(rng, 12, 5), design(rng, 25, 12)
    masks = ps.best_subset(X, 2.5, sigma, intercept=True).select(ys)
    wanted = [plain_subset(X - X.mean(axis=0), y - y.mean(), misfit) for y in ys]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == wanted


def test_discoveries_are_those_of_adjusted_p_values():
    rng = np.random.default_rng(3)
    sd = rng.uniform(0.5, 2, 30)
    x = rng.normal(size=(200, 30)) * sd * rng.uniform(1, 2.5, (200, 1))
    wanted = stats.false_discovery_control(2 * stats.norm.sf(abs(x) / sd), axis=1) <= 0.2
    problem = ps.benjamini_hochberg(30, 0.2, sd)
    np.testing.assert_array_equal(problem.select(x), wanted)
    np.testing.assert_allclose(problem.estimate(x, "msl").phi, x * wanted, rtol=1e-15)


@pytest.mark.parametrize(
    ("shape", "intercept", "folds"),
    [((23, 4), True, 3), ((23, 4), False, list("abcab" * 5)[:23]), ((10, 14), True, 3)],
)
def test_cross_validation_is_its_plain_function(shape, intercept, folds):
    rng = np.random.default_rng(4)
    X = design(rng, *shape)
    ys = rng.normal(size=(5, shape[0])) + rng.uniform(0, 1, (5, 1)) * X[:, 1] + 0.5
    found = ps.lasso_cv(X, PENALTIES, folds, 0.7, intercept=intercept).estimate(ys, "msl")
    runs = np.array_split(np.arange(shape[0]), 3)
    labels = np.repeat([0, 1, 2], list(map(len, runs))) if folds == 3 else np.array(folds)
    penalties, coefficients = zip(*(plain_cv(X, y, labels, intercept) for y in ys), strict=True)
    np.testing.assert_array_equal(found.penalty, penalties)
    np.testing.assert_allclose(found.coefficients, coefficients, atol=1e-9)


def pivot(problem, y, contrast, mean, sigma, full):
    """P(estimate below its own value), given the key, by asking the rule along the line or arc."""
    sd = np.linalg.norm(contrast)
    unit, z = contrast / sd, (np.vdot(contrast, y).real - mean) / sd
    rest = np.zeros_like(y) if sigma else residual(full, y, slice(None))
    df = (len(y) - full.shape[1]) * (1 + np.iscomplexobj(y))
    law = stats.norm(scale=sigma) if sigma else stats.t(df)
    here = z if sigma else z * np.sqrt(df) / np.linalg.norm(rest)

    def keeps(t):
        t = t[:, None]
        shrink = 1 if sigma else np.sqrt((here**2 + df) / (t**2 + df))
        moved = y + (t * shrink * z / here - z) * unit + (shrink - 1) * rest
        return (problem.solver.select(moved) == problem.solver.select(y[None])).all(axis=1)

    t = here + (sigma or 1) * np.sinh(np.linspace(-1, 1, 1201) * (5 if sigma else 9)) / 2
    inside = keeps(t)
    edges = np.flatnonzero(np.diff(inside))
    low, high = t[edges], t[edges + 1]
    for _ in range(4 * bool(len(edges))):
        finer = np.linspace(low, high, 33)
        same = (keeps(finer[1:-1].ravel()).reshape(31, -1) == inside[edges]).sum(axis=0)
        low, high = (finer[same + side, np.arange(len(edges))] for side in (0, 1))
    ends = np.r_[[-np.inf] * int(inside[0]), low, [np.inf] * int(inside[-1])].reshape(-1, 2)

    def mass(ends):
        ends = np.where(ends[:, :1] > 0, -ends, ends)
        return np.sum(abs(np.diff(law.cdf(ends))))

    return mass(ends.clip(max=here)) / mass(ends)


RULES = {
    "stepwise": lambda X, sigma, **more: ps.forward_stepwise(X, 3, sigma, **more),
    "pursuit": lambda X, sigma, **more: ps.matching_pursuit(X, 3, sigma, **more),
    "subset": lambda X, sigma, **more: ps.best_subset(X, "aic", sigma, **more),
    "cv": lambda X, sigma, **more: ps.lasso_cv(X, PENALTIES, 3, sigma, **more),
}


def check_limits(problem, y, contrasts, found, sigma, full, most=4):
    scores = abs(found.interval - found.estimate[:, None]) / found.sd[:, None]
    places = np.argwhere(scores < 15)[:most]
    for row, side in places:
        below = pivot(problem, y, contrasts[row], found.interval[row, side], sigma, full)
        assert below == pytest.approx([0.975, 0.025][side], abs=2e-6)
    below = pivot(problem, y, contrasts[0], 0, sigma, full)
    assert 2 * min(below, 1 - below) == pytest.approx(found.p_value[0], abs=2e-6)
    return len(places)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("sigma", [0.7, None])
def test_limits_invert_the_pivot_of_a_search(name, sigma, seed=1):
    rng = np.random.default_rng(seed)
    X = design(rng, 61, 5)
    y = X @ [0.4, 0, -0.3, 0.1, 0] + 0.7 * rng.normal(size=61) + 3
    problem = RULES[name](X, sigma or "unknown", intercept=True)
    centred, full = X - X.mean(axis=0), np.c_[X, np.ones(61)]
    own, other = np.linalg.pinv(centred[:, problem.select(y)]), X.T[:1] - X.T[4:]
    checked = check_limits(problem, y, own, problem.infer(y), sigma, full, 3)
    assert checked + check_limits(problem, y, other, problem.infer(y, 0.95, other), sigma, full, 1)


@pytest.mark.parametrize("name", ["stepwise", "pursuit", "cv"])
def test_limits_with_more_columns_than_rows(name, seed=6):
    rng = np.random.default_rng(seed)
    X = design(rng, 9, 13)
    y = 1.5 * X[:, 2] + 0.7 * rng.normal(size=9)
    problem = RULES[name](X, 0.7)
    contrasts = np.linalg.pinv(X[:, problem.select(y)])
    assert check_limits(problem, y, contrasts, problem.infer(y), 0.7, X, 2)


@pytest.mark.parametrize("name", ["stepwise", "pursuit"])
@pytest.mark.parametrize("sigma", [0.7, None])
def test_complex_limits(name, sigma, seed=7):
    rng = np.random.default_rng(seed)
    X = design(rng, 12, 6, True)
    y = X[:, :2] @ [0.5j, 0.3] + design(rng, 12, 1, True)[:, 0] / 2
    problem = RULES[name](X, sigma or "unknown")
    rows = np.linalg.pinv(X[:, problem.select(y)]).conj()
    found, part = problem.infer(y), sigma and sigma / np.sqrt(2)
    assert check_limits(problem, y, np.r_[rows, 1j * rows], found, part, X, 12)


def test_best_subset_of_many_columns_with_unknown_sigma():
    rng = np.random.default_rng(13)
    X = design(rng, 40, 10)
    y = X[:, :3] @ [0.6, -0.4, 0.3] + 0.7 * rng.normal(size=40)
    problem = ps.best_subset(X, "bic", "unknown")
    assert check_limits(
        problem, y, np.linalg.pinv(X[:, problem.select(y)]), problem.infer(y), None, X
    )


def test_contrasts_after_discoveries(seed=8):
    rng = np.random.default_rng(seed)
    problem, x = ps.benjamini_hochberg(12, 0.3, 0.7), 1.2 * rng.normal(size=12)
    own = np.eye(12)[problem.select(x)]
    contrasts = np.r_[rng.normal(size=(3, 12)), np.eye(12)[:3], np.ones((1, 12))]
    found = problem.infer(x, contrasts=contrasts)
    assert check_limits(problem, x, contrasts, found, 0.7, own, 14)
    np.testing.assert_allclose(problem.infer(x, contrasts=own).interval, problem.infer(x).interval)


@pytest.mark.parametrize(
    ("name", "sigma", "trials"),
    [
        *((name, 0.7, 600) for name in RULES),
        ("stepwise", "unknown", 300),
        ("pursuit", "unknown", 300),
        ("subset", "unknown", 150),
    ],
)
def test_coverage(name, sigma, trials):
    """One target a trial, so that trials are independent. At level ½ faults show soonest."""
    rng = np.random.default_rng(9)
    X = design(rng, 16, 6)
    mean = X @ [0.3, 0, 0, -0.2, 0, 0]
    found = RULES[name](X, sigma).infer(mean + 0.7 * rng.normal(size=(trials, 16)), 0.5)
    hits = []
    for each in (each for each in found if each.selected.any()):
        target = np.linalg.lstsq(X[:, each.selected], mean)[0][-1]
        hits.append(each.interval[-1, 0] < target < each.interval[-1, 1])
    assert abs(np.mean(hits) - 0.5) < 1.5 / np.sqrt(len(hits))


def test_coverage_of_discoveries_among_many():
    rng = np.random.default_rng(10)
    sd, mean = rng.uniform(0.5, 2, 10**5), 3 * rng.normal(size=10**5) * (rng.random(10**5) < 0.2)
    found = ps.benjamini_hochberg(10**5, 0.2, sd).infer(rng.normal(mean, sd))
    hits = (found.interval[:, 0] < mean[found.selected]) & (
        mean[found.selected] < found.interval[:, 1]
    )
    assert abs(hits.mean() - 0.95) < 3 * np.sqrt(0.05 * 0.95 / len(hits))


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter_where_sigma_is_unknown(name, unit):
    if name == "cv":
        scaled = ps.lasso_cv(X, np.multiply(PENALTIES, unit), 3, "unknown")
    else:
        scaled = RULES[name](X, "unknown")
    wanted = RULES[name](X, "unknown").infer(Y).interval
    np.testing.assert_allclose(scaled.infer(Y * unit).interval / unit, wanted, rtol=1e-6)


@pytest.mark.parametrize("rule", [ps.forward_stepwise, ps.matching_pursuit])
def test_repeated_and_empty_columns_change_nothing(rule):
    found = rule(np.c_[X, -3 * X, 0 * X], 3, 0.8).infer(Y)
    assert not found.selected[4:].any()
    np.testing.assert_allclose(found.interval, rule(X, 3, 0.8).infer(Y).interval, rtol=1e-9)


def test_stepwise_on_the_identity_keeps_the_largest_in_size():
    x = np.array([5.0, -3.5, 3.0, 1.0])
    found = ps.forward_stepwise(np.eye(4), 2, 1).infer(x)
    np.testing.assert_allclose(
        found.interval, ps.thresholding(4, 3, 1).infer(x * [1, 1, 0, 0]).interval
    )
    tied = ps.forward_stepwise(np.eye(4), 2, 1).infer([5, 3, 3, 1])
    low, high = tied.interval[1]
    np.testing.assert_allclose([*tied.interval[0], low], [*found.interval[0], -high])
    assert stats.norm.sf(3 + high) / stats.norm.sf(3 - high) == pytest.approx(0.025 / 0.975)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: ps.best_subset(np.ones((50, 40)), "aic", 1), LimitError, "40 columns"),
        (lambda: ps.best_subset(np.c_[X, X], "aic", 1), InputError, "rank-deficient"),
        (lambda: ps.forward_stepwise(X, 5, 1), InputError, "at most 4"),
        (lambda: ps.matching_pursuit(np.c_[X, X], 5, 1).select(Y), InputError, "4 independent"),
        (lambda: ps.benjamini_hochberg(5, 5, 1), InputError, "below 1"),
        (lambda: ps.benjamini_hochberg(2, 0.1).select([1, 2]), InputError, "sigma"),
        (lambda: ps.lasso_cv(X, [1, 0], 3, 1), InputError, "positive"),
        (lambda: ps.lasso_cv(X, [1, 2], 10, 1), InputError, "at most the 9 rows"),
        (lambda: ps.lasso_cv(X, [1, 2], [0, 1], 1), InputError, "9 labels"),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_estimates_of_discoveries_maximise_their_objectives():
    """π_k is counted from draws, with no use of its closed form."""
    sd, x = np.array([0.7, 1.5, 0.4]), np.array([1.5, -3.1, 0.1])
    problem, rng = ps.benjamini_hochberg(3, 0.3, sd), np.random.default_rng(11)
    mask, noise = problem.select(x), rng.normal(size=(2 * 10**5, 3)) * sd
    floor = np.mean((problem.select(noise) != mask).any(axis=1))
    for estimator, rest in (("psml", 0), ("msnl", floor)):
        phi = problem.estimate(x, estimator).phi
        inside = noise[(problem.select(phi + noise) == mask).all(axis=1)]
        pull = inside.sum(axis=0) / (len(inside) + rest * len(noise))
        np.testing.assert_allclose((x - phi)[mask], pull[mask], atol=0.015)


@pytest.mark.parametrize("name", ["stepwise", "subset", "cv", "discoveries"])
def test_risk_is_that_of_a_simulation(name):
    phi = X @ [0.4, 0.3, 0, 0.2] + np.arange(9) % 2 / 4
    problem = ps.benjamini_hochberg(9, 0.3, 0.8) if name == "discoveries" else RULES[name](X, 0.8)
    draws = phi + 0.8 * np.random.default_rng(12).normal(size=(4000, 9))
    errors = np.sum((problem.estimate(draws, "msl").phi - phi) ** 2, axis=1)
    found = problem.risk(phi, "msl", samples=4096).trace
    assert found == pytest.approx(errors.mean(), abs=4 * errors.std() / np.sqrt(2000))


@pytest.mark.parametrize(
    ("options", "make"),
    [
        ("forward_stepwise --steps 2", lambda: ps.forward_stepwise(X, 2, 0.8)),
        ("matching_pursuit --steps 3", lambda: ps.matching_pursuit(X, 3, 0.8)),
        ("best_subset --penalty bic", lambda: ps.best_subset(X, "bic", 0.8)),
        ("lasso_cv --penalties 6,2,0.5 --folds 3", lambda: ps.lasso_cv(X, [6, 2, 0.5], 3, 0.8)),
        ("benjamini_hochberg --rate 0.1", lambda: ps.benjamini_hochberg(9, 0.1, 0.8)),
    ],
)
def test_commands(options, make, tmp_path):
    data, out = tmp_path / "data.csv", tmp_path / "out.csv"
    pd.DataFrame(np.c_[Y, X], columns=list("yabcd")).to_csv(data, index=False)
    name, *rest = options.split()
    rest += [] if "--rate" in rest else ["--design", "a,b,c,d"]
    words = ["estimate", name, f"{data}:y", "--sigma", "0.8", "--out", str(out)]
    result = CliRunner().invoke(main, words + rest)
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(pd.read_csv(out)[["lower", "upper"]], make().infer(Y).interval)


@pytest.mark.parametrize("name", RULES)
def test_the_oracle_knows_the_true_columns(name):
    phi = X @ [0.4, 0, 0, 0.2]
    assert RULES[name](X, 0.8).oracle(phi).risk(phi, "msl").trace == pytest.approx(2 * 0.64)
