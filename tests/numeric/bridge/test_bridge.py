"""`lambdify` and `numpy_source`."""

import pickle
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import Identity, Sum, Trace, det, erf, erfc, exp, log, sqrt

import postselect as ps
from postselect.numeric import linalg
from postselect.numeric.arrays import to_mpmath
from postselect.numeric.bridge.special_functions import FUNCTIONS
from postselect.symbolic import special

N, M, r = sp.symbols("N M r", integer=True, positive=True)
i, k = sp.symbols("i k", integer=True)
sigma = sp.Symbol("sigma", positive=True)
a, b, c = sp.symbols("a b c")
H, C = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("C", N, N)
x, u, t = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("u", N, 1), sp.MatrixSymbol("t", M, 1)
y = sp.IndexedBase("y")
P = ps.projector("P", N, rank=r, annihilates=H)
rng = np.random.default_rng(0)


def exported(args, expr):
    names = {}
    exec(ps.numpy_source(args, expr), names)
    return names["evaluate"]


# The next five are inputs on which SymPy's own lambdify fails.
def test_marcum_q():
    expected = mpmath.quad(
        lambda s: s * mpmath.exp(-(s * s + 1) / 2) * mpmath.besseli(0, s), [2, 40]
    )
    assert ps.lambdify([a, b], sp.marcumq(1, a, b))(1, 2) == pytest.approx(float(expected), 1e-12)


@pytest.mark.parametrize("tail", [erfc(a / sqrt(2)) / 2, 1 - (1 + erf(a / sqrt(2))) / 2])
def test_derivative_of_the_log_normal_tail_at_40(tail):
    expected = float(-mpmath.npdf(40) / mpmath.ncdf(-40))
    for slope in (ps.gradient(log(tail), a), log(tail).diff(a)):
        assert ps.lambdify([a], slope)(40) == pytest.approx(expected, 1e-11)


def test_sum_with_shared_subexpressions():
    total = Sum(exp(a * y[i]) + a * y[i], (i, 0, N - 1))
    one, two = ps.lambdify([y, a], [total, total**2])([1, 2, 3], [0.5, 0.0])
    np.testing.assert_allclose(one, [np.exp([0.5, 1, 1.5]).sum() + 3, 3])
    np.testing.assert_allclose(two, one**2)


def test_hessian_with_a_constant_entry_on_arrays():
    values = ps.lambdify([a, b], ps.hessian(a**2 + b**3, [a, b]))(np.zeros(3), np.arange(3))
    np.testing.assert_array_equal(values, [[[2, 0], [0, 6 * n]] for n in range(3)])


def test_score_with_flat_data_and_a_column_parameter():
    score = ps.gradient(-Trace((x - H * t).T * (x - H * t)) / (2 * sigma**2), t)
    design, data, theta = rng.normal(size=(4, 2)), rng.normal(size=4), rng.normal(size=2)
    value = ps.lambdify([H, x, t, sigma], score)(design, data, theta[:, None], 2)
    np.testing.assert_allclose(value, design.T @ (data - design @ theta) / 4, strict=True)


def test_every_result_carries_the_whole_batch():
    f = ps.lambdify([C, x, [a, b], c], [a * C.I * x, Identity(N), 1])
    square, data = rng.normal(size=(3, 3)), rng.normal(size=(5, 1, 3))
    solved, unit, one = f(square, data, np.full((4, 2), 2), 0)
    assert (solved.shape, unit.shape, one.shape) == ((5, 4, 3), (5, 4, 3, 3), (5, 4))
    np.testing.assert_allclose(solved @ square.T, np.broadcast_to(2 * data, (5, 4, 3)))


@pytest.mark.parametrize("dps", [None, 20])
def test_no_columns(dps):
    f = ps.lambdify([H, x], [x - H * (H.T * H).I * H.T * x, log(det(H.T * H)), M], dps)
    residual, size, count = f(np.ones((2, 0)), [1, 2])
    assert (list(residual), size, count) == ([1, 2], 0, 0)


def test_sums_that_are_ragged_shifted_or_batched():
    assert ps.lambdify([N], Sum(i * k, (k, 0, i), (i, 0, N)))(3) == 25
    assert ps.lambdify([y], Sum((y[i + 1] - y[i]) ** 2, (i, 0, N - 2)))([1, 2, 4]) == 5
    assert list(ps.lambdify([y, N], Sum(y[i - 1], (i, 1, N)))([1, 2, 4], [1, 3])) == [1, 7]


def test_large_sizes_form_no_square_array_and_do_not_overflow():
    n, operator = 20_000, sigma * Identity(N) + H * H.T
    exprs = [
        operator * x,
        Trace(H * H.T),
        Trace(sp.DiagMatrix(x) * H * H.T),
        log(det(sigma * Identity(N))),
    ]
    f = ps.lambdify([H, x, sigma], exprs)
    tracemalloc.start()
    applied, trace, weighted, size = f(np.ones((n, 2)), np.ones(n), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7
    assert (applied[0], trace, weighted) == (3 + 2 * n, 2 * n, 2 * n)
    assert size == pytest.approx(n * np.log(3))
    assert ps.lambdify([C], log(det(2 * C)))(3 * np.eye(1000)) == pytest.approx(1000 * np.log(6))


@pytest.mark.parametrize(
    ("expr", "point"),
    [
        (log(erf(a + 1) - erf(a)), 30),
        (log(1 - erf(a - 1) / 2 - erf(a + 1) / 2), 30),
        (log(1 + exp(a)), 800),
        (log(1 - exp(-a)), 50),
        (log(exp(-(a**2)) / 3 + 2 * a * exp(-((a - 1) ** 2))), 50),
        (log(sp.besseli(0, a)), 2000),
        (sp.gamma(a + sp.S.Half) / sp.gamma(a), 1000),
        (log(sp.cosh(a)), -900),
        (log(Sum(exp(a * i), (i, 0, 3))), 400),
    ],
)
def test_far_out(expr, point):
    slope = [] if expr.has(Sum) else [expr.diff(a)]
    with mpmath.workdps(1000):
        expected = [
            float(sp.lambdify(a, e.doit(), "mpmath")(mpmath.mpf(point))) for e in [expr, *slope]
        ]
    exprs = [expr, ps.gradient(expr, a)][: len(expected)]
    for f in (ps.lambdify([a], exprs), exported([a], exprs), ps.lambdify([a], exprs, dps=15)):
        np.testing.assert_allclose(np.array(f(point), float), expected, rtol=1e-8)


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_each_function_in_both_arithmetics(function):
    two = (sp.Max, sp.Min, sp.Mod, sp.beta, sp.polygamma)
    args = (2, a) if function in two or 1 not in function.nargs else (a,)
    point = sp.Rational(11 if function is sp.acosh else 3, 8)
    expr = function(*args, evaluate=False)
    expected = expr.subs(a, point)
    expected = (1 - point if function is sp.erfcinv else expected).evalf(40)
    expected = sp.erfinv(expected) if function is sp.erfcinv else expected
    assert ps.lambdify([a], expr)(float(point)) == pytest.approx(float(expected), 1e-12)
    assert abs(ps.lambdify([a], expr, dps=30)(point) - expected) < 1e-30


def test_digits_are_right():
    with mpmath.workdps(80):
        value = ps.lambdify([a], a / 3 + sp.pi * a**2 + 0.1, dps=50)(Fraction(1, 7))
        assert abs(value - (mpmath.mpf(1) / 21 + mpmath.pi / 49 + 0.1)) < 1e-50
        value = ps.lambdify([C], 0.3 * Trace(0.1 * C), dps=50)([[1]])
        assert abs(value - mpmath.mpf(0.3) * 0.1) < 1e-50
        assert abs(ps.lambdify([a], sqrt(1 + a) - 1, dps=30)(1e-100) / 1e-100 - 0.5) < 1e-30
    assert ps.lambdify([a], sp.sin(a) ** 2 + sp.cos(a) ** 2 - 1, dps=30)(0.3) == 0
    hilbert = [[Fraction(1, m + n + 1) for m in range(20)] for n in range(20)]
    assert abs(ps.lambdify([C], C.I[0, 0], dps=20)(hilbert) - 400) < 1e-17


def test_exact_solve_takes_badly_scaled_matrices():
    matrix = to_mpmath([[0, 1e-40], [1e40, 1]])
    np.testing.assert_allclose(linalg.solve(matrix, matrix).astype(float), np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        linalg.solve(to_mpmath(np.ones((2, 2))), matrix)


@pytest.mark.parametrize("kind", [float, object])
def test_unchecked_lets_nan_through(kind):
    f = ps.lambdify([C, a], [C.I[0, 0], sqrt(a), 1 / (a + 1)]).unchecked
    values = f(np.array([np.ones((2, 2)), np.eye(2)], kind), np.array([-1, 4], kind))
    np.testing.assert_allclose(np.array(values, float), [[np.nan, 1], [np.nan, 2], [np.inf, 0.2]])


@pytest.mark.parametrize(
    ("args", "expr", "values", "words"),
    [
        ([x], a * x, [], "value for a"),
        ([a], a * Identity(N), [], "value for N"),
        ([y], Sum(y[i], (i, 1, N)), [], "value for N"),
        (["a"], a, [], "args holds"),
        ([a], a, [1, 2], "give 1 value"),
        ([a], a, [np.nan], "a is NaN"),
        ([a], log(a), [-1], "no value"),
        ([x, u], x - u, [np.ones(3), np.ones(4)], r"u has shape \(4,\)"),
        ([x, y], Sum(x[i, 0] * y[i], (i, 0, N - 1)), [np.ones(3), np.ones(4)], "y has shape"),
        ([x], x, [np.ones((4, 1))], "one column or a batch"),
        ([x, a], a * x, [np.ones((2, 3)), np.ones(3)], "do not broadcast"),
        ([x, N], x, [np.ones(3), 4], "length 4"),
        ([C], C, [np.ones((2, 3))], "C has shape"),
        ([C], C.I, [np.ones((2, 2))], "singular"),
        ([y, N], Sum(y[i], (i, 1, N)), [np.ones(3), 3], "out of range"),
        ([sigma], sigma, [-1], "declared positive"),
        ([ps.symmetric("S", N)], N, [[[1, 2], [0, 1]]], "symmetric"),
        ([ps.hermitian("R", N)], N, [[[1, 1j], [1j, 1]]], "Hermitian"),
        ([ps.positive_definite("K", N)], N, [[[1, 2], [2, 1]]], "positive definite"),
        ([P], P, [2 * np.eye(2)], "a projector"),
        ([P, r], P, [np.eye(2), 1], "of rank r"),
        ([P, H], P, [np.eye(2), np.ones((2, 1))], "annihilate H"),
    ],
)
def test_refusals(args, expr, values, words):
    with pytest.raises(ps.InputError, match=words):
        ps.lambdify(args, expr)(*values)


def test_function_without_numbers_is_named():
    with pytest.raises(ps.DerivationError, match="Integral"):
        ps.lambdify([a], sp.Integral(exp(a * b**3), (b, 0, 1)))


def test_names_never_become_code():
    names = ["x); raise SystemExit #", "lambda", "exp", "v0", "np", "a\nb'\"", "batch", "θ", "arg0"]
    symbols = [sp.Symbol(name) for name in names] + [sp.Dummy("a"), sp.Dummy("a")]
    expr = exp(sum(n * symbol for n, symbol in enumerate(symbols)))
    for f in (ps.lambdify(symbols, expr), exported(symbols, expr)):
        assert f(*[0.01] * 11) == pytest.approx(np.exp(0.55))
    with pytest.raises(ps.InputError, match="name"):
        ps.numpy_source([a], a, name="f(): pass\ndef g")


def test_second_call_compiles_nothing_and_functions_pickle():
    f = ps.lambdify([x, P], Trace(x.T * P * x))
    assert ps.lambdify([x, P], Trace(x.T * P * x)) is f
    assert pickle.loads(pickle.dumps(f))([1, 2], np.eye(2)) == 5


def test_source_stands_alone():
    expr = ps.gradient(log(det(C + x * x.T)) + special.Ncx2LogSf(9, 2, Trace(x.T * x)), x)
    values = ([[2, 1], [0, 3]], [1, 2])
    script = f"import sys\n{ps.numpy_source([C, x], expr, name='score')}\nprint(*score(*{values}))"
    script += "\nassert not {'postselect', 'sympy', 'mpmath'} & set(sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    np.testing.assert_allclose(
        np.array(done.stdout.split(), float), ps.lambdify([C, x], expr)(*values)
    )


def test_exported_tails_match_the_toolkit():
    tails = [f(a, b, c) for f in (special.Ncx2LogPdf, special.Ncx2LogCdf, special.Ncx2LogSf)]
    tails += [special.Ncx2LogInterval(a, 2 * a, b, c), special.NormalLogInterval(a - 10, a + c)]
    grid = np.meshgrid([0.01, 10, 2000], [1, 2, 7, 1000], [0, 3, 500])
    ours, theirs = ps.lambdify([a, b, c], tails)(*grid), exported([a, b, c], tails)(*grid)
    np.testing.assert_allclose(theirs, ours, rtol=1e-9, atol=1e-300)


def test_a_one_by_one_hessian_is_a_matrix_and_the_gradient_a_vector():
    f = ps.lambdify([a], [ps.gradient(a**4, [a]), ps.hessian(a**4, [a])])
    for slope, bend in (f([1, 2, 3]), pickle.loads(pickle.dumps(f))([1, 2, 3])):
        assert (slope.shape, bend.shape) == ((3, 1), (3, 1, 1))
    assert ps.hessian(a**4, [a]) == sp.Matrix([12 * a**2])
    assert ps.lambdify([a], sp.Matrix([12 * a**2]))(1).shape == (1,)


def test_a_sympy_column_is_one_vector():
    assert ps.lambdify([x], Trace(x.T * x))(sp.Matrix([1, 2, 3])) == 14


def test_an_ill_conditioned_solve_is_refused_and_a_badly_scaled_one_is_not():
    hilbert, f = 1 / (1.0 + np.add.outer(range(12), range(12))), ps.lambdify([C, x], C.I * x)
    for matrix in (hilbert, np.stack([np.eye(12), hilbert])):
        with pytest.raises(ps.InputError, match="condition number.*dps="):
            f(matrix, np.ones(12))
    exact = ps.lambdify([C, x], C.I * x, dps=20)(hilbert, np.ones(12))
    assert max(abs(to_mpmath(hilbert) @ exact - 1)) < 1e-6
    plain, scale = np.array([[2.0, 1, 0], [1, 3, -1], [0.5, 1, 4]]), np.array([1e-12, 1, 1e12])
    found = f(plain * scale * scale[:, None], scale) * scale
    np.testing.assert_allclose(found, np.linalg.solve(plain, np.ones(3)), rtol=1e-12)


def test_derivatives_of_a_power_series_at_zero():
    series = Sum(y[i] * a**i, (i, 0, N - 1))
    f = ps.lambdify([a, y], [ps.gradient(series, a), ps.hessian(series, a)])
    assert f(0, [2, 3, 5, 7]) == (3, 10)


def test_a_nearly_singular_determinant_is_refused():
    hilbert = 1 / (1 + np.add.outer(np.arange(13), np.arange(13)))
    for function in ps.lambdify([C], log(det(C))), exported([C], log(det(C))):
        assert function(np.diag([1e-200, 1e100])) == pytest.approx(-100 * np.log(10))
        with pytest.raises(ValueError, match="dps="):
            function([np.eye(13), hilbert])
    assert ps.lambdify([C], det(C))([np.ones((2, 2)), 2 * np.eye(2)]) == pytest.approx([0, 4])
