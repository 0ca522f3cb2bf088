"""CRB and MCRB. Formulas and numbers take separate routes, and check each other."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from sympy import stats

import postselect as ps
from postselect import Model
from postselect.symbolic.models import closed_forms
from postselect.symbolic.models.parameters import named_symbols

A, w, p, s, v, mu, a, b, d, nu, x, z = sp.symbols("A w p sigma v mu a b d nu x z")
N, M, n, j = sp.symbols("N M n j", integer=True)
H, theta = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("theta", M, 1)
TONE = A * sp.exp(sp.I * (w * n + p))
NORMAL = Model.iid(stats.Normal("x", mu, sp.sqrt(v)), N, [mu, v])


def series(entry, cov, params, **options):
    return Model.gaussian(sp.FunctionMatrix(N, 1, sp.Lambda((n, j), entry)), cov, params, **options)


def iid(variable, *params, **options):
    return Model.iid(variable, N, params, **options)


def same(left, right):
    return sp.cancel(left - right) == 0


def test_complex_tone():
    bound = ps.crb(series(TONE, s**2, [A, w, p], complex=True))
    assert same(bound.matrix[0, 0], s**2 / (2 * N))
    assert bound.matrix[1, 1] == 6 * s**2 / (A**2 * N * (N - 1) * (N + 1))
    assert same(bound.of(p).matrix[0], s**2 * (2 * N - 1) / (A**2 * N * (N + 1)))
    assert bound.large_n(leading=True)[1, 1] == 6 * s**2 / (A**2 * N**3)
    swept = bound.at({"A": [1, 2], s**2: 0.5, N: 16})
    assert swept[:, 1, 1] == pytest.approx([3 / 4080, 3 / 16320])
    scope = {}
    exec(bound.numpy_source(), scope)
    assert scope["bound"](2, 16, 0.5**0.5) == pytest.approx(swept[1])
    assert r"\sigma^{2}" in bound.latex()


def test_real_sinusoid_keeps_its_large_n_form_apart():
    bound = ps.crb(series(A * sp.cos(2 * sp.pi * w * n + p), s**2, [A, w, p]))
    large, eta = bound.large_n(), A**2 / (2 * s**2)
    assert same(large[0, 0], 2 * s**2 / N)
    assert same(large[1, 1], 12 / ((2 * sp.pi) ** 2 * eta * N * (N**2 - 1)))
    values = {A: 1.3, w: 0.08, p: 0.3, s: 0.7, N: 16}
    exact = ps.lambdify(list(values), bound.matrix)(*values.values())
    assert bound.at(values) == pytest.approx(exact, rel=1e-10)
    assert abs(exact[1, 1] / large[1, 1].subs(values) - 1) > 0.01


def test_variance_with_a_wrong_mean():
    bound = ps.mcrb(Model.gaussian(mu, v, v, n=N), Model.gaussian(mu + d, v, v, n=N))
    assert bound.pseudo_true[0] == v + d**2
    assert same(bound.matrix[0], (2 * v**2 + 4 * v * d**2) / N)


def test_gaussian_fit_to_other_data():
    assert ps.mcrb(NORMAL, iid(stats.Laplace("x", mu, b), mu, b)).matrix[1, 1] == 20 * b**4 / N
    student = ps.mcrb(NORMAL, iid(stats.StudentT("x", nu), nu))
    formula = 2 * nu**2 * (nu - 1) / ((nu - 2) ** 2 * (nu - 4) * N)
    assert same(student.matrix[1, 1], formula) and student.conditions == [nu > 4]
    values = {nu: 4.1, N: 10**9}
    assert student.at(values)[1, 1] == pytest.approx(float(formula.subs(values)), rel=1e-10, abs=0)
    with pytest.raises(ps.DerivationError, match="nu > 4"):
        student.at({nu: 4, N: 10})


def test_location_information_of_students_t():
    bound = ps.crb(Model.iid(mu + stats.StudentT("x", 5), 1, mu))
    assert bound.B[0] == sp.Rational(3, 4)
    with mpmath.workdps(30):
        assert abs(bound.at({mu: 2}, dps=25)[0, 0] * 3 - 4) < 1e-25


def test_array_bounds():
    # The figures were computed with mpmath, from the formulas of Stoica and Nehorai.
    angles, P, S = sp.symbols("t1 t2"), ps.hermitian("P", 2), ps.complex_matrix("S", 2, 2)
    steering = sp.Matrix(8, 2, lambda m, k: sp.exp(sp.I * sp.pi * m * sp.sin(angles[k])))

    def stochastic(cov, params, at):
        cov = steering * cov * steering.H + v * sp.Identity(8)
        model = Model.gaussian(0, cov, [angles, params, v], complex=True, snapshots=100)
        values = {angles: at, P: np.diag([1, 2]), a: 1, b: 2, v: 0.5}
        return ps.crb(model, of=angles).at(values).flat[[0, 1, 3]]

    def near(*figures):
        return pytest.approx(figures, rel=1e-9, abs=0)

    assert stochastic(P, P, [-0.2, 0.3]) == near(7.398742386e-6, 3.274107043e-10, 3.778846588e-6)
    assert stochastic(P, P, [0.3, 0.3001]) == near(9681474.506657, 4840849.166598, 2420536.713375)
    uncorrelated = stochastic(sp.diag(a, b), [a, b], [-0.2, 0.3])
    assert uncorrelated == near(7.374531956e-6, 2.443494601e-8, 3.754841511e-6)
    deterministic = ps.crb(Model.gaussian(steering * S, v, [angles, S], complex=True), of=angles)
    matrix = deterministic.at({angles: [-0.2, 0.3], S: np.diag([100, 200]) ** 0.5, v: 0.5})
    assert np.diag(matrix) == near(6.963454921e-6, 3.664318365e-6)


C, m = sp.MatrixSymbol("C", N, N), sp.MatrixSymbol("m", N, 1)
u, pair = sp.IndexedBase("u"), sp.MatrixSymbol("t", 2, 1)
vector, k = sp.MatrixSymbol("x", N, 1), sp.Symbol("k", integer=True, nonnegative=True)
misfit = sp.Trace((vector - H * theta).T * (vector - H * theta))
BOUNDS = {
    "laplace": lambda: ps.crb(iid(stats.Laplace("x", mu, b), mu, b)),
    "student": lambda: ps.crb(iid(mu + s * stats.StudentT("x", nu), mu, s)),
    "gamma": lambda: ps.crb(iid(stats.Gamma("x", nu, b), nu, b), of=[nu * b, b]),
    "bernoulli": lambda: ps.crb(iid(stats.Bernoulli("x", p), p)),
    "regression": lambda: ps.crb(iid(stats.Poisson("x", sp.exp(a * z)), a, covariates=[z])),
    "waveform": lambda: ps.crb(series(A * u[n] * sp.exp(sp.I * p), v, [A, p], complex=True)),
    "entries": lambda: ps.crb(iid(stats.Gamma("x", pair[0], pair[1]), pair), of=pair[0] * pair[1]),
    "written": lambda: ps.crb(Model(sp.log(sp.exp(-((x - mu) ** 2) / s**2) / s), x, [mu, s], n=N)),
    "counts": lambda: ps.crb(Model(sp.log(a**k * sp.exp(-a) / sp.factorial(k)), k, a, n=N)),
    "quadratic": lambda: ps.crb(Model(-misfit / v - N * sp.log(v) / 2, vector, [theta, v])),
    "rayleigh": lambda: ps.mcrb(iid(stats.Rayleigh("x", s), s), iid(stats.Exponential("x", s), s)),
    "skewed": lambda: ps.mcrb(NORMAL, iid(stats.Poisson("x", nu))),
    "coloured": lambda: ps.mcrb(Model.gaussian(H * theta, v, [theta, v]), Model.gaussian(m, C, [])),
    "correlated": lambda: ps.mcrb(
        Model.gaussian([a, a], v, [a, v], snapshots=N),
        Model.gaussian([0, d], [[v, p], [p, 2]], [], snapshots=N),
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
@given(seed=st.integers(0, 3))
def test_formulas_agree_with_numbers(name, seed):
    rng, bound = np.random.default_rng(seed), BOUNDS[name]()
    values = {symbol: rng.uniform(0.5, 0.9) for symbol in (A, p, s, v, mu, a, b, d)}
    values |= {N: 6, M: 2, nu: rng.uniform(2, 9), H: rng.normal(size=(6, 2)), theta: [1, 2]}
    values |= {C: np.cov(rng.normal(size=(6, 20))), m: rng.normal(size=6), pair: [1.5, 2.5]}
    values |= {"z": rng.normal(size=6), u: rng.normal(size=6) + 1j * rng.normal(size=6)}
    args = list(named_symbols(bound.matrix))
    formula = ps.lambdify(args, bound.matrix)(*(values.get(arg, values["z"]) for arg in args))
    assert bound.at(values).ravel() == pytest.approx(formula.ravel(), rel=1e-9, abs=1e-12)


def test_corners():
    laplace = iid(stats.Laplace("x", mu, 1), mu)
    median = ps.mcrb(laplace, iid(stats.Normal("x", mu, s), mu, s))
    assert median.at({mu: 3, s: 2, N: 5})[0, 0] == pytest.approx(2 * np.pi / 5, rel=1e-10)
    with pytest.raises(ps.DerivationError, match=r"\.at\(\)"):
        _ = median.matrix
    loss = Model(sp.Piecewise(((mu - x) / 4, x > mu), (3 * (x - mu) / 4, True)), x, mu, n=N)
    quartile = ps.mcrb(loss, iid(stats.Exponential("x", 2))).evaluate({N: 1})
    assert quartile.pseudo_true == pytest.approx([np.log(4 / 3) / 2])
    assert quartile.matrix[0, 0] == pytest.approx(1 / 12) and "quadrature" in quartile.method
    with pytest.raises(ps.DerivationError, match="jumps"):
        ps.fit(loss, [1, 2, 5])


def test_floats_do_not_spoil_a_formula():
    assert ps.crb(series(a + b * n, 0.5, [a, b])).matrix[1, 1] == 6 / (N * (N - 1) * (N + 1))
    slope = ps.crb(series(a + np.pi * b * n, 0.3**2, [a, b])).matrix[1, 1]
    assert float(slope * N * (N - 1) * (N + 1)) == pytest.approx(1.08 / np.pi**2, rel=1e-14)
    line = a + b * (np.pi * n + 0.3) + d * n
    for model in (
        series(line, 0.3, [a, b, d]),
        iid(stats.Laplace("x", line, np.e), a, b, d, index=n),
    ):
        with pytest.raises(ps.DerivationError, match="cannot be identified"):
            _ = ps.crb(model).matrix
    assert float(ps.crb(iid(stats.Weibull("x", a, np.e), a)).matrix[0] * N / a**2) == pytest.approx(
        np.e**-2
    )
    decay = ps.crb(Model.gaussian([a * sp.exp(-b * t) for t in np.sqrt([2, 3, 5])], 0.1, [a, b]))
    formula = ps.lambdify([a, b], decay.matrix)(1, 2)
    np.testing.assert_allclose(formula, decay.at({a: 1, b: 2}), rtol=1e-10)


@pytest.mark.parametrize(
    ("family", "first", "second", "mean", "variance"),
    [
        (stats.Binomial, 5, 0.3, 1.5, 1.05),
        (stats.Uniform, 0.3, 1.7, 1, 1.4**2 / 12),
        (stats.Logistic, 0.3, 0.7, 0.3, (0.7 * np.pi) ** 2 / 3),
    ],
)
def test_moment_rules_take_floats(family, first, second, mean, variance):
    bound = ps.mcrb(NORMAL, iid(family("x", first, second)))
    assert list(map(float, bound.pseudo_true)) == pytest.approx([mean, variance], rel=1e-12)


def test_the_central_moments_of_a_large_mean_keep_their_digits():
    rate = 1234567.8
    bound = ps.mcrb(NORMAL, iid(stats.Poisson("x", rate))).matrix * N
    assert list(map(float, bound)) == pytest.approx([rate] * 3 + [2 * rate**2 + rate], rel=1e-9)


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_regression_with_an_unknown_variance_has_a_bound_in_blocks(is_gaussian):
    C, m, rng = sp.MatrixSymbol("C", N, N), sp.MatrixSymbol("m", N, 1), np.random.default_rng(0)
    truth = Model.gaussian(m, C, []) if is_gaussian else iid(stats.Gamma("x", 2, 3))
    bound = ps.mcrb(Model.gaussian(H * theta, v, [theta, v]), truth)
    values = {H: rng.normal(size=(5, 2)), m: rng.normal(size=5), C: np.eye(5) + 0.3}
    formula = ps.lambdify(list(values), bound.matrix)(*values.values())
    np.testing.assert_allclose(formula, bound.at(values), rtol=1e-9)


def test_large_whole_shapes():
    cases = {
        stats.Binomial("x", 5000, a): 0.25 / 5000,
        stats.Gamma("x", 1000, a): 0.25 / 1000,
        a + stats.StudentT("x", 500): 503 / 501,
    }
    for variable, variance in cases.items():
        bound = ps.crb(iid(variable, a))
        assert bound.at({a: 0.5, N: 1})[0, 0] == pytest.approx(variance, rel=1e-10)
        assert float(bound.matrix[0].subs({a: 0.5, N: 1})) == pytest.approx(variance, rel=1e-10)


def test_likelihoods_as_a_textbook_writes_them():
    y = sp.IndexedBase("y")
    waits = Model(sp.log(sp.Product(a * sp.exp(-a * y[j]), (j, 1, N))), y, a, support=(0, sp.oo))
    assert ps.crb(waits).matrix[0] == a**2 / N
    squares = sp.Sum((y[j] - a - b * j) ** 2, (j, 1, N))
    line = Model(-squares / (2 * v) - N * sp.log(2 * sp.pi * v) / 2, y, [a, b, v])
    assert same(ps.crb(line).matrix[0, 0], 2 * v * (2 * N + 1) / (N * (N - 1)))
    data, W = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("W", N, N)
    weighted = ps.crb(Model(-0.5 * (data - H * theta).T * W * (data - H * theta), data, theta))
    formula = ps.lambdify([H, W], weighted.matrix)(np.eye(3, 2), np.diag([2, 4, 5]))
    np.testing.assert_allclose(formula, np.diag([1 / 2, 1 / 4]))


def test_a_truth_may_leave_out_its_constant():
    mixture = Model(sp.log(9 * sp.exp(-(x**2) / 2) + sp.exp(-(x**2) / 18) / 3), x, [], n=N)
    assert ps.mcrb(NORMAL, mixture).at({N: 1})[1, 1] == pytest.approx(27 - 1.8**2)


def test_values_and_data_must_fit_the_model():
    with pytest.raises(ps.InputError, match="0.5, which is outside"):
        ps.fit(iid(stats.Binomial("x", 10, p), p), [0.5, 0.2])
    with pytest.raises(ps.InputError, match=r"shape \(2, N\)"):
        ps.fit(Model.gaussian([a, b], 1, [a, b], n=N), np.ones((30, 2)))
    P = ps.projector("P", N)
    with pytest.raises(ps.InputError, match="declared a projector"):
        ps.crb(Model.gaussian(P * H * theta, 1, theta)).at({P: 2 * np.eye(3), H: np.eye(3, 2)})


def test_the_pseudo_true_frequency_is_the_stronger_tones():
    truth = series(sp.exp(sp.I * n / 2) + 1.2 * sp.exp(2.2 * sp.I * n), 1, [], complex=True)
    bound = ps.mcrb(series(TONE, 1, [A, w, p], complex=True), truth)
    assert bound.evaluate({N: 64}).pseudo_true == pytest.approx([1.2, 2.2, 0], abs=0.05)
    assert bound.evaluate({N: 2000}).pseudo_true == pytest.approx([1.2, 2.2, 0], abs=0.005)
    chirp = series(A * sp.exp(sp.I * (w * n + d * n**2)), 1, [A, w, d], complex=True)
    height, frequency, rate = ps.mcrb(chirp, truth).evaluate({N: 1000}).pseudo_true
    # Adding π to both the frequency and the rate gives the same samples.
    times = np.arange(1000)
    fitted = height * np.exp(1j * (frequency * times + rate * times**2))
    assert fitted == pytest.approx(1.2 * np.exp(2.2j * times), abs=0.01)


def test_an_ill_conditioned_design():
    design = np.vander(np.linspace(1, 2, 30), 10)
    with mpmath.workdps(80):
        exact = mpmath.matrix(design.tolist())
        expected = float(((exact.T * exact) ** -1)[0, 0])
    matrix = ps.crb(Model.gaussian(H * theta, 2, theta)).at({H: design})
    assert matrix[0, 0] == pytest.approx(2 * expected, rel=1e-10)


def test_a_singular_matrix_names_the_combination():
    bound = ps.crb(series(2 * a + b + d * n, 1, [a, b, d]))
    with pytest.raises(ps.DerivationError, match=r"a - 2\*b cannot be identified"):
        bound.at({N: 5})
    with pytest.raises(ps.DerivationError, match="cannot be identified"):
        _ = bound.matrix
    column = np.random.default_rng(0).normal(size=9)
    with pytest.raises(ps.DerivationError, match="cannot be identified"):
        ps.crb(Model.gaussian(H * theta, 1, theta)).at({H: np.c_[column, column / 10]})


def test_irregular_models_are_refused():
    for model in iid(stats.Uniform("x", 0, a), a), Model(-sp.log(a), x, a, support=(0, a)):
        with pytest.raises(ps.DerivationError, match="support depends on a"):
            ps.crb(model)
    unnormalised = ps.crb(Model(-(x**2) / (2 * v) - sp.log(2 * sp.pi) / 2, x, v))
    for ask in (lambda: unnormalised.matrix, lambda: unnormalised.at({v: 1})):
        with pytest.raises(ps.DerivationError, match="not a density"):
            ask()


def test_dependent_data_need_a_sampler():
    def sampler(centre, count, rng):
        return centre + rng.normal(size=(count, 2)) / np.sqrt(rng.chisquare(5, (count, 1)) / 5)

    log_pdf = -7 * sp.log(1 + ((x - a) ** 2 + (z - b) ** 2) / 5) / 2
    result = ps.crb(Model(log_pdf, [x, z], [a, b], sampler=sampler)).evaluate({a: 1, b: 2})
    assert result.method == "sampling" and result.accuracy < 0.005
    assert result.matrix[0, 0] == pytest.approx(9 / 7, rel=4 * result.accuracy)
    with pytest.raises(ps.InputError, match="sampler="):
        ps.crb(Model(log_pdf, [x, z], [a, b])).at({a: 1, b: 2})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({N: 3}, "no value is given for c"),
        ({"c": -1, N: 3}, "declared positive"),
        ({"c": 1, N: 2.5}, "whole number"),
        ({"c": np.nan, N: 3}, "NaN"),
        ({"c": "1", N: 3}, "text"),
    ],
)
def test_bad_values(values, message):
    c = sp.Symbol("c", positive=True)
    with pytest.raises(ps.InputError, match=message):
        ps.crb(iid(stats.Exponential("x", c), c)).at(values)


def test_a_derivation_gives_up(monkeypatch):
    monkeypatch.setattr(closed_forms, "MOST_SECONDS", 0.05)
    with pytest.raises(ps.DerivationError, match="too large"):
        closed_forms.bounded("this", lambda: sp.expand((a + b + d + x + z) ** 40))


def test_complex_data_are_not_integrated_over_the_real_line():
    u = sp.Symbol("u", complex=True)
    with pytest.raises(ps.DerivationError, match="complex data"):
        ps.crb(Model(-(abs(u - a) ** 4), u, a))
    with pytest.raises(ps.InputError, match="u is complex"):
        Model(-(abs(u - a) ** 4), u, a, n=3)


@pytest.mark.parametrize("family", [stats.Gamma, stats.Laplace])
def test_the_mcrb_of_a_correct_model_is_its_crb(family):
    assumed, truth = iid(family("x", a, b), a, b), iid(family("x", d, z), d, z)
    bound = ps.mcrb(assumed, truth)
    assert list(bound.pseudo_true) == [d, z]
    assert all(same(entry, 0) for entry in bound.matrix - ps.crb(truth).matrix)


def test_exported_source_keeps_the_conditions():
    nu, names = sp.Symbol("nu"), {}
    bound = ps.mcrb(iid(stats.Normal("x", 0, sp.sqrt(a)), a), iid(stats.StudentT("x", nu), nu))
    exec(bound.numpy_source(), names)
    np.testing.assert_allclose(names["bound"](2, [3, 6]), [[[np.nan]], [[5.625]]])


def test_a_correlation_of_zero():
    i, j = sp.symbols("i j")
    cov = sp.FunctionMatrix(N, N, sp.Lambda((i, j), a * b ** abs(i - j)))
    found = ps.crb(Model.gaussian(0, cov, [a, b])).at({a: 2, b: 0, N: 6})
    np.testing.assert_allclose(found, np.diag([8 / 6, 1 / 5]), atol=1e-14)
