"""The truncated t, against quadrature, ordinary t results and a walk along the arc."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import postselect as ps
from postselect.numeric.inference.pieces import Pieces
from postselect.numeric.inference.student import log_odds

X = np.array(
    [
        [1, 1, 1, 1, 1, 1, 1, 1, 1],
        [-2, -1, 0, 1, 2, -2, 0, 1, 3],
        [1, 0, -1, 2, 0, -1, 1, -2, 1],
        [0, 2, 1, -1, 0, -2, 1, 0, 2.0],
    ]
).T
y = np.array([-0.3, 1.1, 0.4, 2.6, 2.0, -1.4, 1.9, 0.3, 3.9])


@pytest.mark.parametrize("df", [1, 2, 7.5, 300, 1e6])
@pytest.mark.parametrize("m", [0.3, -9, 60, -1e7])
@pytest.mark.parametrize("margin", [1e-11, 2e-3, 0.4])
def test_the_odds_keep_their_digits(df, m, margin):
    def mass(a, b):
        ends = (
            min(max((mpmath.mpf(s) - m) / mpmath.hypot(m, mpmath.sqrt(df)), -1), 1) for s in (a, b)
        )
        a, b = ends
        if df < 1e3:
            return mpmath.betainc(df / 2, df / 2, *sorted((1 - np.sign(a) * u) / 2 for u in (a, b)))
        # Cuts crowd towards both ends, where all the mass may lie.
        cuts = [(b - a) / 4**j for j in range(1, 14)]
        top = max(1 - a**2, 1 - b**2)
        points = sorted([a, b, *(a + c for c in cuts), *(b - c for c in cuts)])
        whole = mpmath.quad(
            lambda u: ((1 - u**2) / (top or 1)) ** (df / 2 - 1), points, maxdegree=3
        )
        return whole * top ** (df / 2 - 1)

    lower, upper = np.array([-3, -margin, 2]), np.array([-1, 0.7, 5])
    with mpmath.workdps(50):
        wanted = mpmath.log((mass(0, 0.7) + mass(2, 5)) / (mass(-3, -1) + mass(-margin, 0)))
    with np.errstate(all="ignore"):
        found = log_odds(Pieces(lower, upper), np.array(m), df)
    assert found == pytest.approx(float(wanted), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("unit", [1, 1e-20, 1e20])
def test_order_selection_matches_a_separate_computation(unit):
    result = ps.order_selection(X, "bic", "unknown").infer(unit * y)
    wanted = [0.593246056, 1.13463407, 0.468872287, 0.815707669, 0.374450818, 0.817314105]
    assert_allclose(result.interval.ravel() / unit, [*wanted, -0.0349574143, 0.505156256], 1e-8)
    assert_allclose(result.p_value, [0.000437886497, 0.000216245249, 0.0033964643, 0.0791567198])


def test_the_lasso_on_stack_loss_and_its_naive_columns():
    data = sm.datasets.stackloss.load_pandas()
    result = ps.lasso(data.exog, 20, "unknown", intercept=True).infer(data.endog)
    wanted = [[0.304903357, 1.00267776], [0.462838079, 2.07174945], [-0.465289841, 1.091578]]
    assert_allclose(result.interval, wanted, 1e-8)
    assert_allclose(result.p_value, [0.00599327647, 0.00750291927, 0.966213583])
    fit = sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
    assert_allclose(result.naive_interval, fit.conf_int()[1:])
    assert_allclose(result.naive_p_value, fit.pvalues[1:])
    assert (result.sigma, result.df) == (pytest.approx(fit.scale**0.5), 17)
    assert "truncated t" in repr(result) and [*result.summary().index] == [*data.exog]


def test_a_fixed_model_and_its_contrasts_are_ordinary_regression():
    fit, problem = sm.OLS(y, X).fit(), ps.order_selection(X, "bic", "unknown").fixed(4)
    assert_allclose(problem.infer(y, 0.9).interval, fit.conf_int(0.1))
    assert_allclose(problem.infer(y, contrasts=np.eye(9)).interval, fit.get_prediction().conf_int())


def walked(keeps, gap, rss, df):
    """The pivot, from the selection at equally likely points (offset, RSS) of the arc."""
    t = stats.t.ppf((np.arange(20_000) + 0.5) / 20_000, df)
    moved = np.sqrt(gap**2 + rss) * t / np.sqrt(df + t**2)
    kept = keeps(moved - gap, gap**2 + rss - moved**2)
    return np.mean(moved[kept] < gap)


@pytest.mark.parametrize("df", [1, 2, 5])
@pytest.mark.parametrize("rule", [ps.order_selection, ps.lasso])
def test_the_limits_solve_the_pivot_on_the_arc(rule, df):
    H, x = X[: 4 + df], y[: 4 + df] + np.cos(np.arange(4 + df) ** 2)
    problem = rule(H, 2, "unknown")
    result, residual = problem.infer(x, 0.6), x - H @ np.linalg.lstsq(H, x)[0]
    columns = result.selected if np.ndim(result.selected) else slice(result.selected)
    row = np.linalg.pinv(H[:, columns])[-1]
    length, rss = np.linalg.norm(row), residual @ residual

    def keeps(s, w):
        points = x + np.outer(s, row / length) + np.outer(np.sqrt(w / rss) - 1, residual)
        if rule is ps.order_selection:
            return problem.select(points) == result.selected
        return (problem.estimate(points, "msl").signs == problem.estimate(x, "msl").signs).all(1)

    for b, wanted in zip([*result.interval[-1], result.median[-1]], [0.8, 0.2, 0.5], strict=True):
        assert walked(keeps, (row @ x - b) / length, rss, df) == pytest.approx(wanted, abs=0.01)


def test_an_independent_estimate_moves_the_order_s_penalty():
    result = ps.order_selection(X, "aic", 0.6, df=3).infer(y, 0.8)
    Q, R = np.linalg.qr(X[:, : result.selected])
    z, step = y @ np.linalg.qr(X)[0], np.sign(R[-1, -1]) * np.eye(4)[result.selected - 1]

    def keeps(s, w):
        gains = np.cumsum((z + np.outer(s, step)) ** 2 - 2 * w[:, None] / 3, axis=1)
        return np.c_[0 * s, gains].argmax(axis=1) == result.selected

    for b, wanted in zip(result.interval[-1], [0.9, 0.1], strict=True):
        gap = (result.estimate[-1] - b) * abs(R[-1, -1])
        assert walked(keeps, gap, 3 * 0.6**2, 3) == pytest.approx(wanted, abs=0.005)


def test_the_winner_with_an_independent_estimate():
    result = ps.winner(3, 2, df=4).infer([0, 3, 5])
    for b, wanted in zip(result.interval[0], [0.975, 0.025], strict=True):
        radius = np.hypot(5 - b, 4)
        own, edge = (2 * np.tan(np.arcsin(max((v - b) / radius, -1))) for v in (5, 3))
        assert 1 - stats.t.sf(own, 4) / stats.t.sf(edge, 4) == pytest.approx(wanted)
    assert_allclose(ps.top_k(3, 1, 2, df=4).infer([0, 3, 5]).interval, result.interval)
    known = ps.winner(3, 2).infer([0, 3, 5]).interval
    assert_allclose(ps.winner(3, 2, df=1e9).infer([0, 3, 5]).interval, known, 1e-6)
    for df in (1, 4):
        tie = ps.winner(3, 2, df=df).infer([0, 5, 5])
        assert np.isinf(tie.interval).all() and np.isnan(tie.median) and tie.p_value == 1


@pytest.mark.parametrize("df", [2, 6, 24])
@pytest.mark.parametrize("rule", [ps.order_selection, ps.lasso])
def test_coverage(rule, df):
    rng = np.random.default_rng(df)
    H = rng.normal(size=(3 + df, 3))
    mean, covered = H @ [0.6, 0.3, 0], []
    problem, data = rule(H, 2, "unknown"), rng.normal(mean, 0.7, (600, len(H)))
    results = problem.infer(data, 0.8)
    for result in results:
        columns = result.selected if np.ndim(result.selected) else slice(result.selected)
        if len(target := np.linalg.lstsq(H[:, columns], mean)[0]):
            covered.append(result.interval[-1, 0] < target[-1] < result.interval[-1, 1])
    assert np.mean(covered) == pytest.approx(0.8, abs=3.3 * 0.4 / len(covered) ** 0.5)
    assert_allclose(problem.infer(data[7], 0.8).interval, results[7].interval, 1e-9)


def test_dependent_columns_take_no_degrees_of_freedom():
    more = np.c_[X, X[:, 1] / 3 + X[:, 2] / 7]
    found = ps.lasso(more, 1, "unknown", intercept=True).infer(y)
    assert found.df == 5
    assert_allclose(
        found.interval, ps.lasso(X[:, 1:], 1, "unknown", intercept=True).infer(y).interval
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.order_selection(X[:4], 2, "unknown"), "number for sigma"),
        (lambda: ps.lasso(X[:4, 1:], 2, "unknown", intercept=True), "number for sigma"),
        (lambda: ps.winner(3, "unknown"), "df="),
        (lambda: ps.winner(3, df=3), "number for sigma"),
        (lambda: ps.winner(3, 1, df=0.5), "df must"),
        (lambda: ps.lasso(X, 2, "unknown", df=3), "number for sigma"),
        (lambda: ps.lasso(X, 2, "unknown").infer(X @ [1, 2, 3, 4]), "exactly"),
    ],
)
def test_what_has_no_estimate_of_sigma_is_refused(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()
