"""Bounds that keep their structure: short formulas, exports and batches, against plain NumPy."""

import inspect

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import postselect as ps
from postselect import Model, information
from postselect.symbolic.matrices.calculus import specified
from postselect.symbolic.models.parameters import named_symbols

x, y, b, w, u, z = sp.symbols("x y b w u z", real=True)
v, p, q = sp.symbols("v p q", positive=True)
K, M, L, i, m, k = sp.symbols("K M L i m k", integer=True)
east, north = sp.IndexedBase("e", real=True), sp.IndexedBase("n", real=True)
RANGE = sp.sqrt((x - east[i]) ** 2 + (y - north[i]) ** 2)
ANCHORS = np.array([(0, 0), (10, 0), (0, 10), (10, 12)])
theta = sp.MatrixSymbol("theta", K, 1)
STEERING = sp.FunctionMatrix(M, K, sp.Lambda((m, k), sp.exp(sp.I * m * theta[k, 0])))
P, S = ps.hermitian("P", K), ps.complex_matrix("S", K, L)


def every_route(bound, values):
    """The bound from .at, from .matrix and from the export, for values keyed by name."""
    scope, args = {}, sorted(named_symbols(bound.matrix), key=str)
    exec(bound.numpy_source(), scope)
    names = list(inspect.signature(scope["bound"]).parameters)[:-1]
    assert len(names) == len(args)
    given = [values[str(arg)] for arg in args]
    return bound.at(values), ps.lambdify(args, bound.matrix)(*given), scope["bound"](*given)


def assert_close(found, wanted, tolerance=1e-10):
    scale = np.sqrt(np.diagonal(wanted, axis1=-2, axis2=-1))
    assert np.all(abs(found - wanted) <= tolerance * scale[..., None] * scale[..., None, :])


def by_differences(mean, cov, at, snapshots=1, circular=True):
    """The inverse of Slepian and Bangs' information, from five-point slopes."""

    def slopes(f):
        steps = 1e-3 * np.eye(len(at))
        return [
            (8 * (f(at + h) - f(at - h)) - f(at + 2 * h) + f(at - 2 * h)) / 12e-3 for h in steps
        ]

    W = np.linalg.inv(cov(at))
    pairs = list(zip(slopes(mean), slopes(cov), strict=True))
    J = [
        [2 * np.vdot(a, W @ c) + snapshots * np.trace(W @ A @ W @ C) for c, C in pairs]
        for a, A in pairs
    ]
    return np.linalg.inv(np.real(J) / (1 if circular else 2))


@pytest.fixture
def points(monkeypatch):
    """The points that were evaluated one at a time."""
    seen, evaluate = [], information.evaluate
    monkeypatch.setattr(information, "evaluate", lambda *a: seen.append(a[3]) or evaluate(*a))
    return seen


def placed(origin):
    e, n = (ANCHORS + origin).T
    return {"x": 3 + origin[0], "y": 4 + origin[1], "e": e, "n": n, "K": 4, "v": 0.25, "p": 0.5}


@pytest.mark.parametrize("origin", [(0, 0), (5e5 + 0.25, 5.4e6)])
def test_ranges_are_right_wherever_the_origin_is(origin):
    listed = [sp.sqrt((x - e) ** 2 + (y - n) ** 2) for e, n in ANCHORS + origin]
    offsets = (3, 4) - ANCHORS
    directions = offsets / np.linalg.norm(offsets, axis=1)[:, None]
    wanted = 0.25 * np.linalg.inv(directions.T @ directions)
    assert np.diag(wanted) == pytest.approx([0.143830, 0.111581], abs=1e-6)
    indexed, plain = (
        Model.gaussian(RANGE, v, [x, y], n=K, index=i),
        Model.gaussian(listed, v, [x, y]),
    )
    laplace = Model.iid(stats.Laplace("r", RANGE, p), K, [x, y], index=i)
    for model in indexed, plain, laplace:
        assert len(ps.crb(model).latex()) < 1200 and "u_i u_iᵀ" in str(ps.crb(model))
        for found in every_route(ps.crb(model), placed(origin)):
            assert_close(found, wanted, 1e-13)
    for found in every_route(ps.mcrb(plain, Model.gaussian(listed, 3 * v, [x, y])), placed(origin)):
        assert_close(found, 3 * wanted, 1e-12)


@pytest.mark.parametrize(
    ("mean", "variance"),
    [
        (sp.atan((y - north[i]) / (x - east[i])) + b, v),
        (b - 25 * sp.log(RANGE, 10), v),
        (RANGE + b, v + RANGE**2 / 50),
    ],
)
def test_bearings_strengths_and_noise_that_grows(mean, variance):
    bound = ps.crb(Model.gaussian(mean, variance, [x, y, b, v], n=K, index=i))
    both = sp.Tuple(mean, variance).xreplace({east[i]: w, north[i]: u})
    f = sp.lambdify([(x, y, b, v), w, u], tuple(both))
    wanted = by_differences(
        lambda t: f(t, *ANCHORS.T)[0],
        lambda t: f(t, *ANCHORS.T)[1] * np.eye(4),
        np.array([3, 4, 1, 0.25]),
        circular=False,
    )
    assert len(bound.latex()) < 2000
    for found in every_route(bound, placed((1e5, -1e5)) | {"b": 1}):
        assert_close(found, wanted, 1e-8)


def test_a_sum_of_outer_products_that_is_singular_says_so():
    bound = ps.crb(Model.gaussian(RANGE + b + 2 * u, v, [x, y, b, u], n=K, index=i))
    assert bound.B.shape == (4, 4)
    with pytest.raises(ps.DerivationError, match="b - u/2 cannot be identified"):
        bound.numpy_source()


def test_a_written_density_must_be_normalised():
    log_pdf = -((z - RANGE) ** 2) / (2 * v * RANGE**2)
    with pytest.raises(ps.DerivationError, match="not a density"):
        _ = ps.crb(Model(log_pdf, z, [x, y], n=K, index=i)).matrix


def test_logistic_regression(points):
    model = Model.iid(stats.Bernoulli("c", 1 / (1 + sp.exp(-b - w * z))), K, [b, w], covariates=[z])
    design, slopes = np.c_[np.ones(7), np.linspace(-1, 2, 7)], np.linspace(-2, 3, 30)
    odds = np.exp(0.3 + np.outer(slopes, design[:, 1]))
    wanted = np.linalg.inv(design.T * (odds / (1 + odds) ** 2)[:, None] @ design)
    for found in every_route(ps.crb(model), {"b": 0.3, "w": slopes, "z": design[:, 1], "K": 7}):
        assert_close(found, wanted)
    assert not points


ONE = sp.FunctionMatrix(M, 1, sp.Lambda((m, k), sp.exp(sp.I * m * w)))
SPIKES = {
    "product": p * ONE * ONE.adjoint() + v * sp.Identity(M),
    "table": sp.FunctionMatrix(M, M, sp.Lambda((m, k), p * sp.exp(sp.I * (m - k) * w)))
    + v * sp.Identity(M),
    "explicit": sp.Matrix(5, 5, lambda m, k: p * sp.exp(sp.I * (m - k) * w)) + v * sp.eye(5),
}


@pytest.mark.parametrize("spelling", SPIKES)
def test_one_stochastic_source(spelling):
    cov = SPIKES[spelling]
    M = cov.rows
    bound = ps.crb(Model.gaussian(0, cov, [w, p, v], complex=True, snapshots=L))
    assert sp.cancel(bound.matrix[0, 0] - 6 * v * (1 + v / (M * p)) / (L * p * M * (M**2 - 1))) == 0
    lags = np.subtract.outer(range(5), range(5))
    wanted = by_differences(
        lambda t: np.zeros(5),
        lambda t: t[1] * np.exp(1j * t[0] * lags) + t[2] * np.eye(5),
        np.array([0.4, 1.5, 0.7]),
        snapshots=9,
    )
    for found in every_route(bound, {"w": 0.4, "p": 1.5, "v": 0.7, "M": 5, "L": 9}):
        assert_close(found, wanted, 1e-8)


@pytest.mark.parametrize(
    "power", [ps.hermitian("P", 1), ps.positive_definite("P", 1, complex=True)]
)
def test_one_source_with_a_matrix_for_its_power(power):
    a = sp.Matrix([sp.exp(sp.I * n * w) for n in range(4)])
    cov = a * power * a.H + v * sp.Identity(4)
    bound = ps.crb(Model.gaussian(0, cov, [w, power, v], complex=True, snapshots=100), of=w)
    for found in every_route(bound, {"w": 0.3, "P": [[1]], "v": 0.5}):
        assert found[0, 0] == pytest.approx(5.625e-4, rel=1e-12)


@pytest.mark.parametrize(("snapshots", "data"), [(None, 4), (4, 16), (20, 80)])
def test_a_multiple_of_the_identity_gives_the_length_of_a_snapshot(snapshots, data):
    bound = ps.crb(Model.gaussian(0, v * sp.eye(4), [v], complex=True, snapshots=snapshots))
    assert bound.matrix[0] == v**2 / data and bound.at({v: 3})[0, 0] == pytest.approx(9 / data)


def test_a_list_of_piecewise_means():
    pieces = [sp.Piecewise((w * (t - b), t > b), (0, True)) for t in range(5)]
    wanted = np.linalg.inv([[8.75, -9], [-9, 12]])
    for mean in pieces, [w * sp.Max(t - b, 0) for t in range(5)]:
        for found in every_route(ps.crb(Model.gaussian(mean, 1, [w, b])), {"w": 2, "b": 1.5}):
            assert_close(found, wanted)


def stochastic(steering=STEERING, angles=theta, power=P, noise=None):
    noise = v * sp.Identity(steering.rows) if noise is None else noise
    cov = steering * power * steering.adjoint() + noise
    return Model.gaussian(0, cov, [angles, power, v], complex=True, snapshots=L)


def test_two_stochastic_sources():
    # The figure is from mpmath, by the formula of Stoica and Nehorai.
    bound = ps.crb(stochastic(), of=theta)
    values = {"theta": [0.3, 0.7], "P": [[1, 0.3 + 0.4j], [0.3 - 0.4j, 1]], "v": 0.5}
    assert "(Dᴴ P⊥ D) ⊙ Uᵀ" in str(bound) and "U = P Aᴴ R⁻¹ A P" in str(bound)
    for found in every_route(bound, values | {"M": 8, "K": 2, "L": 100}):
        assert np.diag(found) == pytest.approx([5.273139e-4] * 2, rel=1e-6)


@settings(max_examples=4, deadline=None)
@given(sources=st.integers(1, 3), spare=st.integers(2, 4), seed=st.integers(0, 99))
def test_projectors_agree_with_the_whole_information(sources, spare, seed):
    rng, sensors = np.random.default_rng(seed), sources + spare
    signals, root = (rng.normal(size=(n, 6, 2)) @ [1, 1j] for n in (sources, sensors))
    values = {"theta": np.arange(sources) + rng.uniform(0, 0.3, sources), "v": 0.7, "S": signals}
    values |= {"P": signals @ signals.conj().T, "M": sensors, "K": sources, "L": 6}
    values |= {"Q": root @ root.conj().T + np.eye(sensors)}
    coloured = v * ps.positive_definite("Q", M, complex=True)
    models = [stochastic(), stochastic(noise=coloured)]
    models += [Model.gaussian(STEERING * S, c, [theta, S, v], complex=True) for c in (v, coloured)]
    for model in models:
        whole = ps.crb(model).at(values)[:sources, :sources]
        for found in every_route(ps.crb(model, of=theta), values):
            assert_close(found, whole, 1e-9)


def test_two_angles_for_each_source_and_a_shared_parameter():
    angles, places = (
        sp.symbols("a:4", real=True),
        np.array([(0, 0), (1, 0), (0, 1), (2, 1), (1, 3), (3, 2)]),
    )
    steering = sp.Matrix(
        6, 2, lambda m, k: sp.exp(sp.I * (places[m] @ angles[2 * k : 2 * k + 2]) - b * m)
    )
    signals = ps.complex_matrix("S", 2, 3)
    model = Model.gaussian(steering * signals, v, [angles, b, signals], complex=True)
    at = np.r_[0.3, -0.5, 1.2, 0.9, 0.1, np.random.default_rng(0).normal(size=12)]

    def mean(t):
        A = np.exp(1j * places @ t[:4].reshape(2, 2).T - t[4] * np.arange(6)[:, None])
        return A @ (t[5:].reshape(2, 3, 2) @ [1, 1j])

    values = dict(zip(map(str, [*angles, b]), at, strict=False))
    values |= {"S": at[5:].reshape(2, 3, 2) @ [1, 1j], "v": 0.7}
    wanted = by_differences(mean, lambda t: 0.7 * np.eye(6), at)[np.ix_([2, 4], [2, 4])]
    bound = ps.crb(model, of=[angles[2], b])
    assert bound.matrix[0, 1].has(signals) and "S" in str(bound.matrix[0, 0])
    for found in every_route(bound, values):
        assert_close(found, wanted, 1e-8)


def test_real_factors_and_regressors_as_nuisances():
    rng, power = np.random.default_rng(1), ps.symmetric("P", K)
    decays = sp.FunctionMatrix(M, K, sp.Lambda((m, k), sp.exp(-m * theta[k, 0])))
    H, G = sp.MatrixSymbol("H", M, K), sp.MatrixSymbol("G", M, L)
    beta = sp.MatrixSymbol("beta", L, 1)
    values = {"theta": [0.1, 0.9], "P": [[2, 0.5], [0.5, 1]], "v": 0.3, "M": 7, "K": 2, "L": 3}
    values |= {"H": rng.normal(size=(7, 2)), "G": rng.normal(size=(7, 3)), "beta": np.ones(3)}
    cov = decays * power * decays.T + v * sp.Identity(M)
    for model in (
        Model.gaussian(0, cov, [theta, power, v], snapshots=L),
        Model.gaussian(H * theta + G * beta, v, [theta, beta]),
    ):
        assert "P⊥" in str(ps.crb(model, of=theta))
        for found in every_route(ps.crb(model, of=theta), values):
            assert_close(found, ps.crb(model).at(values)[:2, :2], 1e-9)


def test_close_sources_get_more_digits_in_a_batch(points):
    steering = sp.Matrix(6, 2, lambda m, k: sp.exp(sp.I * m * [w, u][k]))
    bound = ps.crb(stochastic(steering, [w, u], ps.hermitian("P", 2)), of=[w, u])
    values = {w: 0.3, "P": [[1, 0.2j], [-0.2j, 2]], v: 0.5, L: 50}
    others = 0.3 + np.array([1, 1e-2, 1e-3, 1e-5])
    found, exact = bound.at(values | {u: others}), bound.at(values | {u: others[-1]}, dps=30)
    assert not points
    for matrix, other in zip(found, others, strict=True):
        wanted = bound.evaluate(values | {u: other}, dps=30).matrix
        assert_close(matrix, wanted.astype(float))
    with mpmath.workdps(40):
        assert abs(exact[0, 0] / wanted[0, 0] - 1) < 1e-29
    with pytest.raises(ps.DerivationError, match="cannot be identified"):
        bound.at(values | {u: [1, 0.3], "P": np.eye(2)})


@pytest.mark.parametrize("swept", ["z", "u", "p"])
def test_batches_agree_with_single_points(swept, points):
    a, c = (sp.Matrix([sp.exp(sp.I * n * angle) for n in (0, 1, 3, 4)]) for angle in (w, u))
    cov = p * a * a.H + q * c * c.H + z**2 * sp.eye(4)
    bound = ps.crb(Model.gaussian(b * a, cov, [w, u, p, q, z, b], complex=True, snapshots=L))
    at = {"w": 0.3, "u": 1.1, "p": 2, "q": 0.5, "z": 0.7, "b": 0.4}
    grid = np.array([1.3, 0.6, 2.0])
    found = bound.at(at | {swept: grid, L: [[1], [5]]})
    lags = np.array([0, 1, 3, 4])

    def cov(t):
        A = np.exp(1j * np.outer(lags, t[:2]))
        return A * t[2:4] @ A.conj().T + t[4] ** 2 * np.eye(4)

    for value, matrices in zip(grid, found.swapaxes(0, 1), strict=True):
        point = np.array(list((at | {swept: value}).values()))
        wanted = by_differences(lambda t: t[5] * np.exp(1j * lags * t[0]), cov, point)
        assert_close(matrices, np.array([wanted, wanted / 5]), 1e-8)
    assert not points and len(bound.latex()) < 5000


def test_weak_noise_needs_more_digits_only_once(points):
    a, c = (sp.Matrix([sp.exp(sp.I * n * angle) for n in range(4)]) for angle in (w, u))
    cov = p * a * a.H + q * c * c.H + v * sp.eye(4)
    bound = ps.crb(Model.gaussian(b * c, cov, [w, u, p, q, v, b], complex=True), of=[w, p])
    values = {w: 0.3, u: 1.1, p: 2, q: 0.5, b: 0.4}
    found = bound.at(values | {v: [1e-9, 1e-6, 1]})
    assert not points
    assert_close(found[0], bound.at(values | {v: 1e-9}, dps=20).astype(float), 1e-12)


def test_a_parameter_that_the_model_does_not_hold():
    with pytest.raises(ps.DerivationError, match=r"b cannot be identified.*at w = 1"):
        ps.crb(Model.gaussian([w, w], 1, [w, b])).at({w: [1, 2], b: 1})


def test_a_large_batch_is_cut_into_pieces(points):
    waves = p * sp.cos(w * i) + q * sp.cos(u * i + b)
    bound = ps.crb(Model.gaussian(waves, v, [p, w, q, u, b], n=M, index=i))
    values = {"p": 1, "q": 2, "b": 0.3, "v": np.array([[[1]], [[3]]]), "M": 1000}
    values |= {"w": np.linspace(0.2, 0.9, 30)[:, None], "u": np.linspace(1, 2, 9)}
    found, formula, _ = every_route(bound, values)
    assert found.shape == (2, 30, 9, 5, 5) and not points
    assert_close(found, formula)


def test_a_batch_refuses_the_point_that_is_outside_the_model():
    scale, sweep = sp.Symbol("s"), np.linspace(2.05, -0.05, 30)
    sources = {"theta": [0.3, 1], "M": 5, "L": 9, v: np.linspace(9, 0.1, 30), "P": [[1, 2], [2, 1]]}
    for bound, values, place in [
        (ps.crb(Model.gaussian(x, scale, [x, scale], n=5)), {scale: sweep}, "s = -0.05"),
        (ps.crb(Model.iid(stats.Laplace("r", x, scale), 5, [x])), {scale: sweep}, "s = -0.05"),
        (ps.crb(stochastic(), of=theta), sources, "positive definite"),
    ]:
        with pytest.raises(ValueError, match=place):
            bound.at(values)


def test_a_closed_form_that_cancels_gets_more_digits():
    bound = ps.crb(Model.iid(p * stats.StudentT("t", q), 1, [p, q]))
    degrees = np.logspace(0, 4, 20)
    wanted = ps.lambdify([p, q], bound.matrix, dps=20)(2, degrees).astype(float)
    assert_close(bound.at({p: 2, q: degrees}), wanted)


def test_slepian_bangs_for_unspecified_functions():
    mean, cov = ps.matrix_function("mu", 2), ps.matrix_function("C", 2, 2)
    bound = ps.crb(Model.gaussian(mean(x, y), cov(x, y), [x, y]))
    assert "∂C" in str(bound) and "∂μ" in str(bound)
    formulas = {
        mean: lambda x, y: sp.Matrix([x * y, sp.sin(x)]),
        cov: lambda x, y: sp.Matrix([[2 + x**2, y], [y, 3]]),
    }
    wanted = by_differences(
        lambda t: np.array([t[0] * t[1], np.sin(t[0])]),
        lambda t: np.array([[2 + t[0] ** 2, t[1]], [t[1], 3]]),
        np.array([0.4, 0.9]),
        circular=False,
    )
    assert_close(ps.lambdify([x, y], specified(bound.matrix, formulas))(0.4, 0.9), wanted, 1e-8)


@pytest.mark.parametrize("declare", [ps.symmetric, ps.hermitian])
def test_a_matrix_of_symbolic_size_is_the_same_parameter_as_at_that_size(declare):
    rng, is_complex = np.random.default_rng(0), declare is ps.hermitian
    data = rng.normal(size=(3, 40, 2)) @ [1, 1j if is_complex else 0]
    free, sized = (
        Model.gaussian(0, C, C, complex=is_complex, snapshots=40)
        for C in map(declare, "CC", (K, 3))
    )
    values = {"C": data @ data.conj().T / 40}
    assert_close(ps.crb(free).at(values), ps.crb(sized).at(values))
    C, point = declare("C", K), ps.crb(sized).evaluate(values).pseudo_true
    (column,), ((_, form),) = free.blocks, free.forms
    np.testing.assert_allclose(ps.lambdify([column, K], form)(point, 3), values["C"])
    for found in every_route(ps.crb(free), values | {"K": 3}):
        assert_close(found, ps.crb(sized).at(values))
    power = ps.crb(free, of=sp.Trace(C)).at(values)[0, 0]
    assert power == pytest.approx((2 - is_complex) * np.sum(abs(values["C"]) ** 2) / 40)


def test_the_matlab_export(octave):
    bound = ps.crb(stochastic(), of=theta)
    values = {"K": 2, "L": 9, "M": 5, "P": np.array([[1, 0.4j], [-0.4j, 2]]), "v": 0.5}
    values["theta"] = np.array([[0.3], [0.9]])
    found = octave("c = crb(K, L, M, P, theta, v);", {"crb": bound.matlab_source("crb")}, **values)
    assert_close(found["c"], bound.at(values))


@pytest.mark.parametrize("trials", [2.5, -3])
def test_a_batch_refuses_the_numbers_of_trials_that_one_point_does(trials):
    grouped = ps.crb(Model.iid(stats.Binomial("y", z, x), 3, [x], covariates=[z]))
    chances = np.linspace(0.1, 0.9, 25)
    found = grouped.at({x: chances, z: [0, 3, 4]})
    np.testing.assert_allclose(found.ravel(), chances * (1 - chances) / 7)
    with pytest.raises(ps.InputError, match="range"):
        grouped.at({x: chances, z: [trials, 3, 4]})


def test_a_one_bit_bound_is_exported_without_cancelling_in_the_tail():
    bit = stats.Bernoulli("y", (1 + sp.erf(x / sp.sqrt(2))) / 2)
    wanted = float(mpmath.ncdf(-12) / mpmath.npdf(12) ** 2 / 5)
    for found in every_route(ps.crb(Model.iid(bit, K, [x])), {"x": 12, "K": 5}):
        np.testing.assert_allclose(found, [[wanted]], rtol=1e-12)


@pytest.mark.parametrize("rate", [1e5, 1e8, 1e12])
def test_large_counts_take_the_formula_in_place_of_more_digits(rate):
    found = ps.crb(Model.iid(stats.Poisson("y", 2 * p), 4, [p])).evaluate({p: rate})
    assert found.method == "closed form"
    assert_close(found.matrix, [[rate / 8]], 1e-14)


def test_a_sample_on_a_corner_of_the_signal_has_no_bound():
    pulse = ps.crb(Model.gaussian(sp.Max(0, 1 - sp.Abs(i - x) / 4), 2, x, n=20, index=i))
    np.testing.assert_allclose(pulse.at({x: [10.001, 9.5]}).ravel(), 2 * 16 / 8)
    with pytest.raises(ps.DerivationError, match="corner at x = 10"):
        pulse.at({x: [9.5, 10]})
    with pytest.raises(ps.DerivationError, match="corner"):
        pulse.evaluate({x: 0})
    smooth = ps.crb(Model.gaussian(sp.Max(0, i - x) ** 2, 2, x, n=5, index=i))
    assert smooth.at({x: 2})[0, 0] == pytest.approx(2 / (2**2 + 4**2))


def test_covariates_have_one_value_for_each_draw():
    plane = Model.gaussian(x * u + y * z, 2, [x, y], n=K, covariates=[u, z])
    bound, H = ps.crb(plane), np.array([[1, 2], [0, 3], [5, 1]])
    assert_close(bound.at({u: H[:, :1], z: H[:, 1]}), 2 * np.linalg.inv(H.T @ H))
    for own, other in (H[:, 0], [1, 2, 3, 4]), ([1, 2, 3, 4], H[:, 0]):
        with pytest.raises(ps.InputError, match="equally many"):
            bound.at({u: own, z: other})
        with pytest.raises(ps.InputError, match="equally many"):
            ps.fit(plane, [1, 2, 4], {u: own, z: other})
    with pytest.raises(ps.InputError, match="3 values for 4 draws"):
        bound.at({u: H[:, 0], z: H[:, 1], K: 4})
    with pytest.raises(ps.InputError, match="one number for each draw"):
        bound.at({u: H, z: H[:, 1]})


@pytest.mark.parametrize("rate", [1e-13, 1e-9])
def test_a_ratio_near_zero_over_zero_gets_more_digits(rate):
    rise = (1 - sp.exp(-x * i)) / x
    slope = np.array([-(t**2) / 2 + rate * t**3 / 3 for t in range(4)])
    wanted = np.array([[2 / (slope @ slope)]])
    for mean, keywords in (rise, {"n": 4, "index": i}), ([rise.subs(i, t) for t in range(4)], {}):
        model = Model.gaussian(mean, 2, x, **keywords)
        assert_close(ps.crb(model).at({x: [rate, 1]})[0], wanted)
        assert_close(ps.mcrb(model, model).at({x: rate}), wanted)


def test_a_raised_cosine_sampled_next_to_its_removable_pole():
    t = i * p - x
    pulse = sp.sinc(sp.pi * t) * sp.cos(sp.pi * t / 4) / (1 - t**2 / 4)

    def smooth(t):
        return np.sinc(t) * np.pi / 4 * (np.sinc(t / 4 + 0.5) + np.sinc(t / 4 - 0.5))

    times = np.arange(32) / 10 - 0.3
    slope = (smooth(times + 1e-5) - smooth(times - 1e-5)) / 2e-5
    found = ps.crb(Model.gaussian(pulse, 2, x, n=32, index=i)).at({x: 0.3, p: 0.1})
    assert found[0, 0] == pytest.approx(2 / (slope @ slope), rel=1e-8)


@pytest.mark.parametrize("noise", [None, q])
def test_an_export_refuses_times_whose_sums_cancel(noise):
    line, truth = (Model.gaussian(x + y * z, s, [x, y], n=K, covariates=[z]) for s in (v, q))
    bound = ps.crb(line, of=y) if noise is None else ps.mcrb(line, truth, of=y)
    times, values = np.arange(8) / 10, {"K": 8, "v": 3, "q": 3}
    for found in every_route(bound, values | {"z": times + 5}):
        assert_close(found, np.array([[3 / 8 / times.var()]]))
    scope = {}
    exec(bound.numpy_source(), scope)
    with pytest.raises(ValueError, match="condition number"):
        scope["bound"](8, 3, times + 1e6)
