"""Constrained, singular, Van Trees and Barankin bounds, each against a second route."""

import inspect
import pickle

import mpmath
import numpy as np
import pytest
import scipy.stats as ss
import sympy as sp
from scipy import integrate, linalg, optimize
from sympy import stats

import postselect as ps
from postselect import Model

v, s, k, A = sp.symbols("v s k A", positive=True)
a, b, c, h, w, p = sp.symbols("a b c h w p", real=True)
N, K, n = sp.symbols("N K n", integer=True)
H, theta, C = sp.MatrixSymbol("H", N, K), sp.MatrixSymbol("theta", K, 1), sp.MatrixSymbol("C", 2, K)

TONE = Model.gaussian(sp.exp(sp.I * w * n), v, w, complex=True, n=N, index=n)
WAVE = Model.gaussian(A * sp.exp(sp.I * (w * n + p)), v, [A, w, p], complex=True, n=N, index=n)
LINEAR = Model.gaussian(H * theta, v, theta)
COUNTS = Model.iid(stats.Poisson("x", s), N, s)


def both_routes(bound, values):
    """The numbers, once the exported formula has been seen to agree with them."""
    names, given = {}, {str(key): value for key, value in values.items()}
    exec(bound.numpy_source("f"), names)
    wanted = inspect.signature(names["f"]).parameters.values()
    exported = names["f"](*(given[q.name] for q in wanted if q.kind != q.KEYWORD_ONLY))
    found = bound.at(values)
    assert np.squeeze(exported) == pytest.approx(np.squeeze(found), rel=1e-8, abs=1e-12)
    assert "begin{align" in bound.latex()
    return found


def test_the_unit_sphere():
    model = Model.gaussian([a, 2 * b, 3 * c], 1, [a, b, c])
    bound = ps.crb(model, constraints=[a**2 + b**2 + c**2 - 1])
    found = both_routes(bound, {a: 1 / 3, b: 2 / 3, c: 2 / 3})
    assert np.diag(found) == pytest.approx([13 / 22, 13 / 88, 1 / 11])
    thirds = {a: sp.Rational(1, 3), b: sp.Rational(2, 3), c: sp.Rational(2, 3)}
    with mpmath.workdps(50):
        assert abs(bound.of(a).at(thirds, dps=40).item() * 22 - 13) < 1e-38
    turn = np.array([0, 0.4, np.pi / 2])
    swept = bound.of(a).at({a: np.cos(turn), b: np.sin(turn), c: 0})
    assert swept.ravel() == pytest.approx(np.sin(turn) ** 2 / (1 + 3 * np.cos(turn) ** 2))
    with pytest.raises(ps.InputError, match="break the constraint"):
        bound.at({a: [1, 0.9], b: 0, c: 0})


@pytest.mark.parametrize("seed", range(4))
def test_linear_constraints_against_a_null_space(seed):
    rng = np.random.default_rng(seed)
    design, rows = rng.normal(size=(9, 5)), rng.normal(size=(2, 5))
    if seed % 2:
        design[:, 4] = design[:, 0] - design[:, 1]
    U = linalg.null_space(rows)
    expected = 0.3 * U @ np.linalg.inv(U.T @ design.T @ design @ U) @ U.T
    values = {H: design, C: rows, v: 0.3, N: 9, K: 5}
    assert both_routes(ps.crb(LINEAR, constraints=C * theta), values) == pytest.approx(expected)
    repeated = ps.crb(LINEAR, constraints=[C * theta, 3 * C * theta])
    assert repeated.at(values) == pytest.approx(expected)


def test_constraints_in_very_different_units():
    model = Model.gaussian([a * 10**9, b / 10**9, c], 1, [a, b, c])
    assert ps.crb(model, constraints=[a + b, a - b]).at() == pytest.approx(np.diag([0, 0, 1]))


def test_a_constant_modulus_and_a_known_mean():
    q = sp.Symbol("q", complex=True)
    model = Model.gaussian(q * sp.exp(sp.I * w * n), v, [q, w], complex=True, n=N, index=n)
    bound = ps.crb(model, of=w, constraints=sp.Eq(abs(q) ** 2, 1))
    assert bound.at({q: 0.6 + 0.8j, v: 2, N: 8}).item() == pytest.approx(12 / (8 * 63))
    gamma = ps.crb(Model.iid(stats.Gamma("x", k, s), N, [k, s]), of=k, constraints=[k * s - 2])
    solved = ps.crb(Model.iid(stats.Gamma("x", k, 2 / k), N, k))
    assert both_routes(gamma, {k: 4, s: 0.5, N: 3}) == pytest.approx(solved.at({k: 4, N: 3}))


def test_a_curved_constraint_that_the_truth_breaks():
    """The fit is x/|x|, so the delta method gives the bound. The curvature changes it 25-fold."""
    assumed, truth = Model.gaussian([a, b], 1, [a, b]), Model.gaussian([-3, 4], [v, 1], [])
    found = ps.mcrb(assumed, truth, constraints=[a**2 + b**2 - 1]).evaluate({v: 2})
    slope = (np.eye(2) - np.outer([-0.6, 0.8], [-0.6, 0.8])) / 5
    assert found.pseudo_true == pytest.approx([-0.6, 0.8])
    assert found.matrix == pytest.approx(slope @ np.diag([2, 1]) @ slope)
    line = ps.mcrb(assumed, truth, of=b, constraints=[a - 2 * b])
    assert both_routes(line, {v: 2}).item() == pytest.approx(9 / 25)
    assert list(line.pseudo_true) == [sp.Rational(-4, 5), sp.Rational(-2, 5)]


def test_a_constrained_mcrb_is_that_of_the_solved_model():
    truth = Model.iid(stats.LogNormal("x", 0, sp.S.Half), N, [])
    tied = ps.mcrb(Model.iid(stats.Gamma("x", k, s), N, [k, s]), truth, constraints=[k * s - 2])
    solved = ps.mcrb(Model.iid(stats.Gamma("x", k, 2 / k), N, k), truth, of=[k, 2 / k])
    assert tied.at({N: [4, 9]}) == pytest.approx(solved.at({N: [4, 9]}))


def test_a_singular_model_bounds_what_it_can_estimate():
    model, values = Model.gaussian(a * b, v, [a, b], n=N), {a: 2, b: 3, v: 2, N: 5}
    assert ps.crb(model, of=a * b).matrix == sp.Matrix([v / N])
    assert both_routes(ps.crb(model, of=a * b), values).item() == pytest.approx(0.4)
    assert ps.crb(model).of(a * b).at(values | {v: [1, 5]}).ravel() == pytest.approx([0.2, 1])
    wrong = ps.mcrb(model, Model.gaussian(c, s, [], n=N), of=a * b)
    assert wrong.at({c: 3, s: 7, v: 2, N: 5}).item() == pytest.approx(1.4)
    with pytest.raises(ps.DerivationError, match=r"moves along \(1, -1.5\)"):
        ps.crb(model, of=a).at(values)
    with pytest.raises(ps.DerivationError, match="moves along"):
        _ = ps.crb(model, of=a).matrix


def test_contrasts_in_a_design_of_low_rank():
    design, weights = np.c_[np.ones(6), np.eye(3)[[0, 0, 0, 1, 1, 2]]], sp.MatrixSymbol("e", K, 1)
    bound = ps.crb(LINEAR, of=weights.T * theta)
    assert bound.at({H: design, v: 3, weights: [0, 1, -1, 0]}).item() == pytest.approx(2.5)
    with pytest.raises(ps.DerivationError, match="cannot be identified"):
        bound.at({H: design, v: 3, weights: [0, 1, -1.001, 0]})


def test_van_trees_for_a_tone():
    bound = ps.crb(TONE, prior={w: stats.Normal("w", 1, 0.1)})
    assert both_routes(bound, {v: 8, N: 16}).item() == pytest.approx(1 / 410)
    assert bound.at({v: [8, 4], N: [[16], [2]]}).ravel() == pytest.approx(
        1 / np.array([410, 720, 100.25, 100.5])
    )
    bump = ps.crb(TONE, prior={w: 2 * sp.pi * stats.Beta("w", 3, 3) - sp.pi})
    assert both_routes(bump, {v: 8, N: 16}).item() == pytest.approx(1 / (310 + 10 / np.pi**2))


def test_van_trees_is_the_posterior_covariance_of_a_linear_model():
    rng = np.random.default_rng(0)
    design, cov, S = (
        rng.normal(size=(2, 3)),
        np.cov(rng.normal(size=(3, 9))),
        sp.MatrixSymbol("S", K, K),
    )
    bound = ps.crb(
        LINEAR, prior={theta: stats.MultivariateNormal("t", sp.MatrixSymbol("m", K, 1), S)}
    )
    gain = cov @ design.T @ np.linalg.inv(design @ cov @ design.T + 2 * np.eye(2))
    values = {H: design, v: 2, "m": np.ones(3), S: cov, N: 2, K: 3}
    assert both_routes(bound, values) == pytest.approx(cov - gain @ design @ cov)


def test_the_information_is_averaged_over_the_prior():
    bound = ps.crb(COUNTS, of=s**2, prior={s: stats.Gamma("s", k, v)})
    law = ss.gamma(2.5, scale=2)
    total = 3 * law.expect(lambda x: 1 / x) + law.expect(lambda x: (1.5 / x - 0.5) ** 2)
    assert both_routes(bound, {k: 2.5, v: 2, N: 3}).item() == pytest.approx(10**2 / total)
    real = Model.gaussian(sp.cos(w * n + p), v, [w, p], n=5, index=n)
    joint = stats.Normal(
        "t", [1, 0], [[sp.Rational(1, 9), sp.Rational(1, 5)], [sp.Rational(1, 5), 1]]
    )
    cov, t = np.array([[1 / 9, 0.2], [0.2, 1]]), np.c_[np.arange(5), np.ones(5)]
    squares = (1 - np.cos(2 * t[:, 0]) * np.exp(-2 * np.einsum("ni,ij,nj->n", t, cov, t))) / 2
    expected = np.linalg.inv(t.T * squares @ t / 2 + np.linalg.inv(cov))
    assert ps.crb(real, prior={(w, p): joint}).at({v: 2}) == pytest.approx(expected)


def test_information_that_fills_a_small_part_of_the_prior():
    pulse = Model.gaussian(sp.exp(-((n - a) ** 2) / 4), v, a, n=8, index=n)
    grid = np.linspace(-20, 30, 501)
    lags = grid[:, None] - np.arange(8)
    mean = (lags**2 / 4 * np.exp(-(lags**2) / 2)).sum(axis=1) @ ss.norm(100, 300).pdf(grid) / 10
    found = ps.crb(pulse, prior={a: stats.Normal("a", 100, 300)}).at({v: 1e-3})
    assert found.item() == pytest.approx(1 / (1000 * mean + 300**-2))


def test_hybrid_bounds():
    values = {v: 8, N: 16, A: 2, w: 1, s: 0.1}
    expected = np.linalg.inv(np.linalg.inv(ps.crb(WAVE).at(values)) + np.diag([0, 0, 100]))
    hybrid = ps.crb(WAVE, prior={p: stats.Normal("p", 0, s)})
    assert both_routes(hybrid, values) == pytest.approx(expected, abs=1e-14)
    layered = ps.crb(Model.gaussian(a, v, [a, b], n=N), of=b, prior={a: stats.Normal("a", b, s)})
    assert both_routes(layered, {N: 4, v: 2, s: 0.5}).item() == pytest.approx(2 / 4 + 0.25)


@pytest.mark.parametrize(
    ("variable", "reason"),
    [
        (stats.Uniform("w", 0, 1), "does not vanish"),
        (stats.Exponential("w", 1), "does not vanish"),
        (stats.Gamma("w", k, 1), "does not vanish"),
        (stats.VonMises("w", 0, 1), "does not vanish"),
        (stats.Beta("w", 2, 2), "information is infinite"),
        (stats.Poisson("w", 2), "discrete"),
    ],
)
def test_irregular_priors_are_refused(variable, reason):
    with pytest.raises(ps.DerivationError, match=reason):
        ps.crb(TONE, prior={w: variable}).at({v: 8, N: 16, k: 1})


def tone_ratio(offsets, variance, size=16):
    """The Chapman–Robbins bound of the tone at each offset."""
    distance = 2 * (1 - np.cos(np.multiply.outer(offsets, np.arange(size)))).sum(axis=-1)
    return np.square(offsets) / np.expm1(np.minimum(2 * distance / variance, 700))


def test_the_threshold_of_a_tone():
    found = ps.barankin(TONE).evaluate({v: 8, N: 16})
    assert found.matrix.item() == pytest.approx(0.00480361, abs=5e-9)
    assert abs(found.test_points.item()) == pytest.approx(2.950, abs=5e-4)
    assert both_routes(ps.barankin(TONE, [h]), {v: 8, N: 16, h: 2.95}) == pytest.approx(
        found.matrix
    )
    noise, grid = 10.0 ** np.arange(-6, 7), np.linspace(1e-7, np.pi, 20001)
    expected = [tone_ratio(grid, variance, 25).max() for variance in noise]
    curve = ps.barankin(TONE).at({v: noise, N: 25, w: 0.3}).ravel()
    assert curve == pytest.approx(expected, rel=1e-4)
    assert np.all(curve >= ps.crb(TONE).at({v: noise, N: 25}).ravel() * (1 - 1e-13))
    assert "best h" in str(ps.barankin(TONE))


def test_crowded_test_points_get_more_digits():
    offsets = [0.001, 0.002, 0.003, 0.004, 2.95]
    with mpmath.workdps(60):
        moves = mpmath.matrix(
            [[mpmath.expj(mpmath.mpf(x) * t) - 1 for x in offsets] for t in range(16)]
        )
        excess = (moves.H * moves).apply(lambda z: mpmath.expm1(z.real / 4))
        expected = (mpmath.matrix(offsets).T * excess**-1 * mpmath.matrix(offsets))[0]
    found = ps.barankin(TONE, offsets).at({v: 8, N: 16, w: 1})
    assert found.item() == pytest.approx(float(expected), rel=1e-10)


def test_several_parameters_stay_above_the_crb():
    values = {v: 12, N: 16, w: 1, A: 1, p: 0.2}
    given = both_routes(ps.barankin(WAVE, [{w: 2.95}, [0, 1, -0.5]]), values)
    alone = ps.barankin(WAVE, of=w).at(values).item()
    assert alone == pytest.approx(tone_ratio(np.linspace(2, np.pi, 9999), 12).max(), rel=1e-5)
    for matrix in given, ps.barankin(WAVE).at(values):
        assert np.linalg.eigvalsh(matrix - ps.crb(WAVE).at(values))[0] > -1e-14
        assert matrix[1, 1] >= alone


def test_a_moving_mean_and_covariance_against_an_integral():
    def density(t):
        return ss.multivariate_normal([t, t * t], [[2 + t, t / 2], [t / 2, 1]])

    model = Model.gaussian([a, a * a], [[2 + a, a / 2], [a / 2, 1]], a)
    grid = np.stack(np.meshgrid(*[np.arange(-18, 18, 0.2)] * 2), axis=-1)
    offsets = np.array([-0.7, 0.3, -0.2])
    logs = np.array(
        [density(0.4 + x).logpdf(grid) - density(0.4).logpdf(grid) / 2 for x in offsets]
    )
    excess = np.einsum("ixy,jxy->ij", np.exp(logs), np.exp(logs)) * 0.04 - 1
    found = ps.barankin(model, offsets).at({a: 0.4})
    assert found.item() == pytest.approx(offsets @ np.linalg.solve(excess, offsets))


def test_the_search_stops_at_the_mirror_of_a_real_tone():
    grid, t = np.linspace(0, np.pi, 40000)[:, None], np.arange(16)
    ratios = (grid[:, 0] - 1) ** 2 / np.expm1(((np.cos(grid * t) - np.cos(t)) ** 2).sum(axis=1) / 4)
    model = Model.gaussian(sp.cos(w * n), 4, w, n=16, index=n)
    assert ps.barankin(model).at({w: 1}).item() == pytest.approx(ratios.max(), rel=1e-5)


def test_a_delay_needs_bounds():
    pulse = sp.exp(-((n - a) ** 2) / 4)
    with pytest.raises(ps.DerivationError, match="bounds="):
        ps.barankin(Model.gaussian(pulse, 1, a, n=64, index=n)).at({a: 20})
    found = ps.barankin(Model.gaussian(pulse, 1, a, n=64, index=n, bounds={a: (0, 50)})).at({a: 20})
    assert found.item() == pytest.approx(30**2 / np.expm1(2 * np.sqrt(2 * np.pi)))


def test_barankin_bounds_of_independent_draws():
    square = ps.barankin(COUNTS, [h], of=s**2)
    found = both_routes(square, {s: 2, N: 3, h: 0.5})
    assert found.item() == pytest.approx(2.25**2 / np.expm1(3 * 0.25 / 2))
    assert square.at({s: 2, N: 10**6, h: 50}).item() == pytest.approx(32e-6)
    best = optimize.minimize_scalar(
        lambda x: -(x**2) / (((2 + x) ** 2 / (4 + 4 * x)) ** 3 - 1), bounds=(0.1, 50)
    )
    waits = Model.iid(stats.Exponential("x", s), 3, s)
    assert ps.barankin(waits).at({s: 2}).item() == pytest.approx(-best.fun)
    moment = integrate.quad(
        lambda x: np.exp(abs(x) - 2 * abs(x - 0.5)) / 2, -40, 40, points=[0, 0.5]
    )
    corner = ps.barankin(Model.iid(stats.Laplace("x", a, 1), 1, a), 0.5)
    assert corner.at({a: 2}).item() == pytest.approx(0.25 / (moment[0] - 1))


def test_a_moving_support_has_a_barankin_bound_and_no_crb():
    assert ps.barankin(Model.iid(stats.Uniform("x", 0, s), 1, s)).at(
        {s: 3}
    ).item() == pytest.approx(9 / 4)


def test_bounds_survive_pickling():
    for bound in ps.barankin(TONE, [2.95]), ps.crb(TONE, prior={w: stats.Normal("w", 1, 0.1)}):
        assert pickle.loads(pickle.dumps(bound)).at({v: 8, N: 16}) == bound.at({v: 8, N: 16})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.crb(WAVE, constraints=[A > 1]), "inequality"),
        (lambda: ps.crb(WAVE, constraints=[v - 1]), "depend on the parameters"),
        (lambda: ps.crb(WAVE, constraints=["w - 1"]), "constraints"),
        (lambda: ps.crb(WAVE, prior={v: stats.Normal("v", 0, 1)}), "real parameters"),
        (lambda: ps.crb(WAVE, prior={w: ss.norm()}), "sympy.stats"),
        (lambda: ps.crb(WAVE, prior={w: stats.Normal("w", 0, 1)}, constraints=[p]), "or a prior"),
        (lambda: ps.crb(COUNTS, prior={s: stats.Normal("s", 1, 1)}).at({N: 3}), "reaches values"),
        (lambda: ps.barankin(WAVE, [0.1, 0.2]), "offset for each"),
        (lambda: ps.barankin(TONE, []), "empty"),
        (lambda: ps.barankin(COUNTS, [-3]).at({s: 2, N: 1}), "offsets from the true"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()


def test_van_trees_over_a_grid_of_noise_levels_and_amplitudes():
    model = Model.gaussian(A * sp.sin(w), c * s**2, w, n=3)
    bound = ps.crb(model, prior={w: stats.Normal("w", 0, 2)})
    sizes, levels = np.array([[1], [4]]), np.array([0.5, 1, 3])
    information = 3 * sizes**2 * (1 + np.exp(-8)) / 2 / (2 * levels**2) + 1 / 4
    np.testing.assert_allclose(bound.at({A: sizes, s: levels, c: 2})[..., 0, 0], 1 / information)
    with pytest.raises(ps.InputError):
        bound.at({A: 1, s: 1, c: [2, -2]})
