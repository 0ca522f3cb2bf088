"""`Problem.infer`: reference values, the line search as a second route, and coverage."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import postselect as ps
from postselect.numeric.inference import line_search
from postselect.numeric.inference.pieces import Pieces
from postselect.numeric.inference.truncated import limits_and_p_value

# Computed with mpmath from the definitions, independently of this package: 95%, σ = 1.
CUT = 1.959963984540054
LASSO_X = np.array(
    [
        [1, 0.2, -0.7, 0.9, -0.4, 0.6, -1, 0.3],
        [0.5, 1, 0.3, -0.8, -0.6, 0.2, 0.7, -1],
        [-0.3, 0.4, 1, 0.1, -0.9, 0.7, -0.2, 0.5],
    ]
).T
LASSO_Y = np.array([2.1, -0.9, -1.6, 3, 0.4, 1.1, -3.2, 1.9])
REFERENCE = [
    (
        "thresholding",
        [2.5],
        [-0.418653132262747, 4.32910658279362],
        0.248386613031045,
        1.54310848636612,
    ),
    (
        "thresholding",
        [3.5],
        [0.734816580023932, 5.45604079207309],
        0.00930516316142100,
        3.40723387869659,
    ),
    (
        "winner",
        [0, 1, 2, 3, 4],
        [0.0674273116383290, 5.93267239112452],
        0.0469239025334006,
        3.68627552474972,
    ),
    (
        "winner",
        [0.3, -0.5, 1.99, 2],
        [-366.890234581007, -0.183002543461112],
        0.0468190471966511,
        -67.3052941058449,
    ),
]


@pytest.mark.parametrize("sigma", [1, 0.03])
@pytest.mark.parametrize(("name", "x", "interval", "p", "median"), REFERENCE)
def test_reference(name, x, interval, p, median, sigma):
    problem = ps.winner(len(x), sigma) if name == "winner" else ps.thresholding(1, CUT, sigma)
    result = problem.infer(sigma * np.array(x))
    assert result.interval[0] / sigma == pytest.approx(interval, rel=1e-10)
    assert [result.p_value[0], result.median[0] / sigma] == pytest.approx([p, median], rel=1e-10)
    assert result.naive_interval[0] / sigma == pytest.approx([x[-1] - CUT, x[-1] + CUT])


@pytest.mark.parametrize("idle", [False, True])
def test_lasso_reference(idle):
    # A column of zeros is never active, and must change nothing.
    X = np.c_[LASSO_X, np.zeros(8)] if idle else LASSO_X
    result = ps.lasso(X, 2, 1).infer(LASSO_Y)
    wanted = [[1.22924555315867, 3.26515911695299], [-2.29420667280937, 0.124710154192356]]
    assert result.interval == pytest.approx(np.array(wanted), rel=1e-10)
    assert result.p_value == pytest.approx([5.95476592709818e-5, 0.0700217010585876], rel=1e-10)


def stated(rule, cov, designs):
    """A Gaussian problem with one linear candidate per design."""
    size = len(cov)
    phi = sp.MatrixSymbol("phi", size, 1)
    candidates = []
    for design in designs:
        theta = sp.MatrixSymbol("b", design.shape[1], 1)
        mean = sp.ImmutableMatrix(design) * theta
        candidates.append(ps.Candidate(ps.Model.gaussian(mean, cov, theta), mean))
    return ps.Problem(candidates, rule, ps.Model.gaussian(phi, cov, phi))


rng = np.random.default_rng(5)
X, root = rng.normal(size=(6, 3)), np.eye(6) + 0.3 * rng.normal(size=(6, 6))
C, sigma = root @ root.T, 0.7
Z, complex_root = X[:, :2] + 1j * rng.normal(size=(6, 2)), root + 0.3j * rng.normal(size=(6, 6))
W = complex_root @ complex_root.conj().T
LEPSKI_COV = 0.5 * np.minimum.outer(*[np.geomspace(0.1, 1, 6)] * 2) + 0.05 * C
WHITE = sigma**2 * np.eye(6)


def first_two(x):
    return (x[:, 0] ** 2 + np.abs(x[:, 1]) > 1.5).astype(int)


def fit(design, cov=WHITE):
    """The contrasts that give generalised least-squares coefficients."""
    weighted = np.linalg.solve(cov, design).conj().T
    return np.linalg.solve(weighted @ design, weighted)


# Each is a problem, its noise covariance, and its default contrasts given the selection.
CASES = {
    "subspace": (
        lambda: ps.subspace_detection(X, 4, sigma),
        WHITE,
        lambda k: np.eye(6) if k else fit(X),
    ),
    "coloured": (
        lambda: ps.subspace_detection(X, 5, sigma, cov=C),
        sigma**2 * C,
        lambda k: np.eye(6) if k else fit(X, C),
    ),
    "complex": (
        lambda: ps.subspace_detection(Z, 12, sigma, cov=W),
        sigma**2 * W,
        lambda k: np.eye(6) if k else fit(Z, W),
    ),
    "order": (lambda: ps.order_selection(X, "aic", sigma), WHITE, lambda k: fit(X[:, :k])),
    "thresholding": (lambda: ps.thresholding(6, 1.5, sigma), WHITE, lambda k: np.eye(6)[k]),
    "winner": (lambda: ps.winner(6, sigma), WHITE, lambda k: np.eye(6)[[k]]),
    "lasso": (lambda: ps.lasso(X, 1.5, sigma), WHITE, lambda k: fit(X[:, k])),
    "lepski": (
        lambda: ps.lepski.problem(LEPSKI_COV, np.linspace(0.1, 0.3, 6)),
        LEPSKI_COV,
        lambda k: np.eye(6)[[k]],
    ),
    "function": (
        lambda: stated(first_two, C, [X[:, :1], X]),
        C,
        lambda k: fit(X if k else X[:, :1], C),
    ),
}
PHI = np.array([0.6, -0.3, 0.2, 0, 0.4, -0.1])


def draws(cov, count, seed):
    z = np.random.default_rng(seed).normal(size=(2, count, 6))
    white = (z[0] + 1j * z[1]) / np.sqrt(2) if np.iscomplexobj(cov) else z[0]
    return PHI + white @ np.linalg.cholesky(cov).T


def real_rows(contrasts, cov):
    """Rows c whose targets are Re(c φ)."""
    return np.vstack([contrasts, -1j * contrasts]) if np.iscomplexobj(cov) else contrasts


@pytest.mark.parametrize("name", CASES)
def test_coverage_given_the_selection(name):
    build, cov, default = CASES[name]
    problem, outcomes = build(), []
    for i, x in enumerate(draws(cov, 400 if name == "function" else 1000, 0)):
        result = problem.infer(x, level=0.6)
        truth = (real_rows(default(result.selected), cov) @ PHI).real
        if len(truth):  # One target per trial keeps the outcomes independent.
            j = i % len(truth)
            (low, high), middle = result.interval[j], result.median[j]
            outcomes.append(np.searchsorted([low, middle, high], truth[j]))
    counts = np.bincount(outcomes, minlength=4)
    assert stats.chisquare(counts, counts.sum() * np.array([0.2, 0.3, 0.3, 0.2])).pvalue > 1e-3


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("lasso", "function")])
def test_exact_regions_agree_with_a_search_of_the_rule(name):
    build, cov, default = CASES[name]
    problem, is_complex = build(), np.iscomplexobj(cov)
    extra = np.array([[1, -2, 0, 0.5, 0, 1]]) + (1j * X[:, 0] if is_complex else 0)
    for x in draws(cov, 5, 1):
        k = problem.select(x)
        for contrasts in (None, extra):
            result = problem.infer(x, 0.9, contrasts)
            rows = real_rows(default(k) if contrasts is None else contrasts, cov)
            assert len(rows) == len(result.targets)
            for i, row in enumerate(rows):
                moved = cov @ row.conj() / (1 + is_complex)
                sd, estimate = np.sqrt((row @ moved).real), (row @ x).real

                def keeps(s, step=moved / sd, x=x, k=k):
                    same = problem.select(x + s[:, None] * step) == k
                    return same.reshape(len(s), -1).all(axis=1)

                ends = line_search.search(keeps, -estimate / sd).T[:, None]
                limits, log_p = limits_and_p_value(Pieces(*ends), np.array([-estimate / sd]), 0.9)
                assert result.interval[i] == pytest.approx(estimate + sd * limits[0, ::2], rel=1e-8)
                assert result.log_p_value[i] == pytest.approx(log_p[0], abs=1e-8)


@pytest.mark.parametrize("x", [[1, 1 + 1e-6], [1000, 1000 + 1e-3], [0, 1000]])
def test_a_plain_function_matches_the_winner_near_the_edge_and_far_out(x):
    problem = stated(lambda x: x.argmax(axis=1), np.eye(2), [np.eye(2)] * 2)
    searched, exact = problem.infer(x, contrasts=[0, 1]), ps.winner(2, 1).infer(x)
    assert searched.interval == pytest.approx(exact.interval, rel=1e-8)
    assert searched.log_p_value == pytest.approx(exact.log_p_value, rel=1e-8)
    assert "line search" in searched.method and "narrower" in searched.accuracy


def test_a_tie_is_reported():
    problem = stated(lambda x: x.argmax(axis=1), np.eye(2), [np.eye(2)] * 2)
    for result in (ps.winner(2, 1).infer([3, 3]), problem.infer([3, 3], contrasts=[1, 0])):
        assert result.interval.tolist() == [[-np.inf, np.inf]] and "tie" in result.note


SIGNS = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [1, -1, -1.0]])


@pytest.mark.parametrize("shift", [0, 0.1, 0.3, 1000.7])
@pytest.mark.parametrize(
    "build",
    [
        lambda: ps.order_selection(SIGNS[:, :2], 1, 1),
        lambda: ps.subspace_detection(SIGNS[:, :1], 1, 1),
        lambda: ps.lasso(SIGNS, 2, 1),
    ],
)
def test_rounding_does_not_turn_a_tie_into_a_finding(build, shift):
    # The second column sits exactly on its cut, whichever way the decimals round.
    result = build().infer(np.array([14, 13, 14, 13]) + shift, contrasts=SIGNS.T[:2])
    assert result.interval[0] == pytest.approx(result.naive_interval[0])
    assert result.p_value[1] == pytest.approx(1)


def test_ties_in_decimals():
    winner = ps.winner(3, 1).infer([0.1 + 0.2, 0.3, 0])
    dropped = ps.thresholding(2, 3, sigma=0.2).infer([0.6, 0], contrasts=[1, 0])
    for result in (winner, dropped):
        assert result.interval.tolist() == [[-np.inf, np.inf]] and "tie" in result.note


@pytest.mark.parametrize("T", [[0.1, 0.5, 0.2], [0.3, 0.7, 0.2], [1.2, 0.8, 1]])
def test_a_tie_that_the_target_cannot_move_changes_nothing(T):
    # Of nested means, the coarsest is independent of every difference.
    windows = np.abs(np.linspace(-1, 1, 201)) <= np.array([[1], [0.4], [0.15]])
    weights = windows / windows.sum(axis=1, keepdims=True)
    result = ps.lepski.problem(4 * weights @ weights.T, [0.05, 0.1, 0.2]).infer(T)
    assert result.selected == 0 and result.interval == pytest.approx(result.naive_interval)


def test_no_selection_gives_the_naive_interval():
    for problem in (ps.subspace_detection(X, 4, sigma).fixed(1), ps.winner(6, sigma).fixed(2)):
        result = problem.infer(PHI)
        assert result.interval == pytest.approx(result.naive_interval)


def test_lepski_keeps_the_interval_for_theta_apart():
    problem, bounds = CASES["lepski"][0](), [6, 5, 4, 3, 2, 1]
    T = [3, 0.2, 0, 0.1, 0.3, 0]
    plain, widened = problem.infer(T), problem.infer(T, bias_bounds=bounds)
    assert plain.theta_interval is None and plain.targets == ["E[T_1]"]
    assert np.array_equal(plain.interval, widened.interval)
    assert widened.theta_interval == pytest.approx(plain.interval + [-5, 5])


def test_a_plot_far_from_zero_shows_its_intervals():
    left, right = ps.winner(2, 1).infer([1000, 1000.5]).plot().axes[0].get_xlim()
    assert 980 < left < 993 and 1002.5 < right < 1020


def test_nothing_selected():
    for problem in (ps.thresholding(6, 9, 1), ps.lasso(X, 99, 1), ps.order_selection(X, 99, 1)):
        result = problem.infer(PHI)
        assert result.interval.shape == (0, 2) and result.plot().axes


@pytest.mark.parametrize(
    "keywords",
    [{"level": 95}, {"contrasts": [1, 2]}, {"contrasts": [0, 0, 0]}, {"bias_bounds": -1}],
)
def test_bad_input(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        ps.winner(3, 1).infer([1, 2, 3], **keywords)


def test_a_truth_that_is_not_gaussian_with_known_covariance_is_refused():
    mu, v = sp.Symbol("mu", real=True), sp.Symbol("v", positive=True)
    model = ps.Model.gaussian(mu, v, [mu, v], n=3)
    problem = ps.Problem([ps.Candidate(model, [mu, v])] * 2, first_two, model)
    with pytest.raises(ValueError, match="covariance free of the parameters"):
        problem.infer([1, 2, 3])


def test_complex_snapshots_with_a_constant_term():
    a, b = sp.symbols("a b", real=True)
    cov, steering, constant = np.array([[2, 0.5j], [-0.5j, 1]]), np.array([1, 2j]), [1e3, 0]
    mean = sp.Matrix([(a + sp.I * b) + 1000, 2 * sp.I * (a + sp.I * b)])
    model = ps.Model.gaussian(mean, cov, [a, b], complex=True, snapshots=3)
    x = np.array([[1001, 1000.5 + 1j, 999], [1j, 2, 0.3]])
    row = fit(steering[:, None], cov)[0]
    amplitude, variance = row @ (x.mean(axis=1) - constant), (row @ cov @ row.conj()).real / 6

    def rule(batch):
        return ((batch.reshape(-1, 2, 3).mean(axis=2) - constant) @ row).real > amplitude.real - 0.1

    result = ps.Problem([ps.Candidate(model, [a, b])] * 2, rule, model).infer(x.ravel())
    assert result.targets == ["a", "b"]
    assert result.estimate == pytest.approx([amplitude.real, amplitude.imag], rel=1e-10)
    assert result.sd**2 == pytest.approx([variance] * 2)
    # The rule sees a, and b not at all.
    assert result.interval[1] == pytest.approx(result.naive_interval[1])
    law = stats.norm(result.median[0], result.sd[0])
    assert law.sf(result.estimate[0]) / law.sf(result.estimate[0] - 0.1) == pytest.approx(0.5)


def test_a_rule_s_own_line_is_used():
    def line(k, x, direction):
        return [[(0.5 - x[0]) / direction[0], np.inf]]

    rule = ps.Rule(lambda x: x[:, 0] > 0.5, line=line)
    exact, searched = (
        stated(r, C, [X] * 2).infer(PHI, contrasts=np.eye(6)[0]) for r in (rule, rule.select)
    )
    assert "exact" in exact.method and exact.interval == pytest.approx(searched.interval, rel=1e-10)
