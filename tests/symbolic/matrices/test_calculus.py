"""Closed forms, conventions and refusals of the matrix calculus, and of `simplify`."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import Abs, Identity, Sum, Trace, conjugate, det, exp, log

import postselect as ps
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.matrices.structure import real_matrix
from postselect.symbolic.printing import text
from postselect.symbolic.special import LogAddExp, Ncx2LogSf

N, M, r = sp.symbols("N M r", integer=True, positive=True)
i, k = sp.symbols("i k", integer=True)
sigma, gamma = sp.symbols("sigma gamma", positive=True)
a, b, omega = sp.symbols("a b omega")
H, C = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("C", N, N)
x, u, t = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("u", N, 1), sp.MatrixSymbol("t", M, 1)
P, K = ps.projector("P", N, rank=r, annihilates=H), ps.positive_definite("K", N)
z, R = ps.complex_matrix("z", N), ps.hermitian("R", N)
w = sp.Symbol("w", complex=True)
rng = np.random.default_rng(0)


def same(left, right):
    difference = ps.simplify(left - right)
    return difference == 0 or isinstance(difference, sp.ZeroMatrix)


@pytest.mark.parametrize(
    ("expr", "wrt", "expected"),
    [
        # SymPy's own `diff` gives 0 for the first two.
        (log(1 + Trace(u.T * C * u)), u, (C + C.T) * u / (1 + Trace(u.T * C * u))),
        (log(det(C)), C, C.I.T),
        ((u.T * C * u)[0, 0], u, C * u + C.T * u),
        (u.T * K * u, u, 2 * K * u),
        (sp.sqrt(u.T * u), u, u / sp.sqrt(Trace(u.T * u))),
        (((x - H * t).T * K.I * (x - H * t))[0, 0], t, -2 * H.T * K.I * (x - H * t)),
        (Trace(C**3), C, 3 * C.T * C.T),
        (log(det(C + sigma * Identity(N))), sigma, Trace((C + sigma * Identity(N)).I)),
        (Trace(K * C), K, (C + C.T) / 2),
        (log(det(R)) + Trace(z.adjoint() * R.I * z), R, R.I - R.I * z * z.adjoint() * R.I),
        (Trace(z.adjoint() * R * z), z, R * z),
        (Trace(u.T * z), z, sp.ZeroMatrix(N, 1)),
        (Abs(w - a) ** 2, w, w - a),
        (Abs(a - b), b, -sp.sign(a - b)),
        (Trace(u.T * u), u[0, 0], 2 * u[0, 0]),
        (
            log(sp.Product(a * exp(-a * x[i, 0]), (i, 0, N - 1))),
            a,
            N / a - Sum(x[k, 0], (k, 0, N - 1)),
        ),
    ],
)
def test_gradient(expr, wrt, expected):
    assert same(ps.gradient(expr, wrt), expected)


def test_results_read_like_a_paper():
    fit = -Trace((x - H * t).T * (x - H * t)) / (2 * sigma**2)
    assert text(ps.gradient(fit, t)) == "Hᵀ (x - H t)/σ²"
    assert text(ps.hessian(fit, t)) == "-Hᵀ H/σ²"
    eta = (H * t)[i, 0]
    poisson = Sum(x[i, 0] * eta - exp(eta), (i, 0, N - 1))
    assert text(ps.hessian(poisson, t)) == "-Hᵀ diag([exp((H t)[i]) for i]) H"


def test_log_tail_has_two_terms_and_survives_underflow():
    tail = LogAddExp(Ncx2LogSf(gamma, r, Trace(u.T * P * u) / sigma**2), a)
    hessian = ps.hessian(tail, u)
    assert [term.as_coeff_matrices()[1] for term in hessian.args] == [[P], [P, u, u.T, P]]
    args, values = [u, P, gamma, sigma, a], [np.diag([1.0, 1, 0]), 3000.0, 1.3, -2000.0]
    value = ps.lambdify(args, tail).unchecked
    with mpmath.workdps(40):
        expected = mpmath.diff(lambda s: value(np.array([s, 1, 2]), *values), 2, 2, h=1e-9)
    assert ps.lambdify(args, hessian)([2, 1, 2], *values)[0, 0] == pytest.approx(float(expected))


def test_quadratic_form_in_a_projector_is_never_negative():
    columns = rng.normal(size=(6, 2))
    across = np.eye(6) - columns @ np.linalg.pinv(columns)
    inside = rng.normal(size=(200, 2)) @ columns.T
    assert (ps.lambdify([u, P], Trace(u.T * P * u))(inside, across) >= 0).all()


def test_residual_is_not_multiplied_out():
    slope = ps.gradient(((x - u).T * (x - u))[0, 0] / sigma, sigma)
    assert ps.lambdify([x, u, sigma], slope)([1e9 + 1, 1e9], [1e9, 1e9 + 2], 2) == -5 / 4


def test_logistic_regression_over_indexed_bases():
    X, y, beta = sp.IndexedBase("X"), sp.IndexedBase("y"), sp.IndexedBase("beta", shape=(M,))
    eta = Sum(X[i, k] * beta[k], (k, 0, M - 1))
    log_pdf = Sum(y[i] * eta - log(1 + exp(eta)), (i, 0, N - 1))
    both = ps.lambdify([X, y, beta], [ps.gradient(log_pdf, beta), ps.hessian(log_pdf, beta)])
    design, outcome, theta = rng.normal(size=(7, 3)), rng.integers(2, size=7), rng.normal(size=3)
    design[0] = 1000 * theta
    p = (1 + np.tanh(design @ theta / 2)) / 2
    score, hessian = both(design, outcome, theta)
    np.testing.assert_allclose(score, design.T @ (outcome - p))
    np.testing.assert_allclose(hessian, -design.T * (p * (1 - p)) @ design)


def test_plain_symbols_are_real_parameters_of_a_complex_tone():
    y = sp.IndexedBase("y")
    misfit = Sum(Abs(y[k] - a * exp(sp.I * omega * k)) ** 2, (k, 0, N - 1))
    n = np.arange(5)
    hessian = ps.lambdify([y, a, omega], ps.hessian(misfit, [a, omega]))
    expected = np.diag([2 * 5, 2 * 1.5**2 * (n**2).sum()])
    np.testing.assert_allclose(hessian(1.5 * np.exp(0.4j * n), 1.5, 0.4), expected, atol=1e-12)


def test_conjugated_plain_matrix_is_complex():
    form = u.adjoint() * R * u
    assert same(ps.gradient(form, u), R * u)
    assert same(ps.gradient(form, conjugate(u)), R * u)
    assert same(ps.gradient((z.H * R * z)[0, 0], conjugate(z)), R * z)
    assert ps.gradient(a**2 * conjugate(a), conjugate(a)) == a**2
    assert same(ps.gradient(form, u, complex=True), R * u)
    assert same(ps.gradient(form, u, complex=False), R * u + R.T * u)
    v = real_matrix("v", N)
    assert same(ps.gradient(v.adjoint() * R * v, v), R * v + R.T * v)
    assert same(ps.hessian(z.adjoint() * R * z, z), R)
    assert ps.gradient(a * conjugate(a), a, complex=True) == a


def test_real_kink_refuses_complex_values():
    with pytest.raises(ps.InputError, match="declare complex"):
        ps.lambdify([a, b], ps.gradient(Abs(a - b), b))(1j, 2)


def test_assuming_does_not_outlive_its_block():
    with sp.assuming(sp.Q.symmetric(C)):
        assert text(ps.gradient(u.T * C * u, u)) == "2 C u"
    assert text(ps.gradient(u.T * C * u, u)) == "C u + Cᵀ u"


def test_jacobians_and_matrix_derivatives():
    assert ps.jacobian(H * t, t) == H
    assert ps.jacobian([a * b, a], [a, b]) == sp.Matrix([[b, a], [1, 0]])
    assert same(derivative((C + a * K).I, a), -(C + a * K).I * K * (C + a * K).I)
    mixed = ps.lambdify([H, t, a], ps.jacobian(a * (H * t).applyfunc(exp), [t, a]))
    design, theta = rng.normal(size=(4, 2)), rng.normal(size=2)
    mean = np.exp(design @ theta)[:, None]
    np.testing.assert_allclose(mixed(design, theta, 3), np.hstack([3 * mean * design, mean]))


def test_blocks_slices_and_kronecker_products():
    stacked = sp.BlockMatrix([[H * t], [t]])
    f = (
        Trace(stacked.T * stacked)
        + Trace(sp.KroneckerProduct(t * t.T, C))
        + (t[1:, :].T * t[1:, :])[0, 0]
    )
    design, theta, square = rng.normal(size=(4, 3)), rng.normal(size=3), rng.normal(size=(4, 4))
    expected = 2 * (design.T @ design + (1 + square.trace()) * np.eye(3) + np.diag([0, 1, 1]))
    np.testing.assert_allclose(
        ps.lambdify([H, t, C], ps.hessian(f, t))(design, theta, square), expected
    )


def test_sinc_is_smooth_at_zero():
    assert ps.lambdify([a], ps.hessian(sp.sinc(a), a))(0) == pytest.approx(-1 / 3)


@pytest.mark.parametrize(
    ("expr", "wrt", "error", "words"),
    [
        (sp.floor(Trace(u.T * u)), u, ps.DerivationError, "floor"),
        (sp.besseli(a, 2), a, ps.DerivationError, "besseli"),
        (
            sp.Trace(sp.MatPow(sp.MatrixSymbol("X", 2, 2), sigma)),
            sigma,
            ps.DerivationError,
            "MatPow",
        ),
        (sp.Function("g")(Trace(u.T * u)), u, ps.DerivationError, "differentiates g"),
        (Trace(H.T * P * C * H), H, ps.DerivationError, "declaration of P"),
        (Trace(P * C), P, ps.DerivationError, "projector"),
        (Sum(a * i, (i, 0, N)), N, ps.DerivationError, "Sum"),
        (H * t, t, ps.InputError, "jacobian"),
        (sigma**2, sp.Symbol("sigma"), ps.InputError, "different symbols"),
        (a, a**2, ps.InputError, "symbols"),
        (a, [a, a], ps.InputError, "twice"),
        ("a**2", a, ps.InputError, "SymPy expression"),
    ],
)
def test_refusals(expr, wrt, error, words):
    with pytest.raises(error, match=words):
        ps.gradient(expr, wrt)


HAT = H * (H.T * H).I * H.T


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (P * (x - H * t), "P x"),
        (H.T * P, "0"),
        (Trace(P * P), "r"),
        ((Identity(N) - P) ** 2, "I - P"),
        ((Identity(N) - HAT) * H, "0"),
        (Trace(HAT), "M"),
        (Trace(C * K) - Trace(C.T * K), "0"),
        (u * u.T * P * u, "(uᵀ P u) u"),
        ((x - H * t).T * (x - H * t), "(x - H t)ᵀ (x - H t)"),
        (exp(a) * exp(-b), "exp(a - b)"),
        (1 / a + 1 / b - (a + b) / (a * b), "0"),
        ((Identity(N) + P).I + P / 2, "I"),
        (sp.MatMul(C, sp.ZeroMatrix(N, 1), sp.ImmutableMatrix([[a]])), "0"),
        ((a + b + omega + sigma) ** 200, "(a + b + ω + σ)²⁰⁰"),
    ],
)
def test_simplify(expr, expected):
    assert text(ps.simplify(expr)) == expected


def test_simplify_assumes_nothing_undeclared():
    assert not same(C, C.T)
    assert not same(R, R.T)
    assert not same(x.adjoint(), x.T)
    assert not same(C * K, K * C)
    assert not same(ps.projector("Q", N, annihilates=H, complex=True).T * H, sp.ZeroMatrix(N, M))


@pytest.mark.filterwarnings("error")
def test_simplify_leaves_a_hypergeometric_function_whole():
    value = sp.hyper([1], [2], sigma)
    assert ps.simplify(sigma * (value + 1) - sigma) == sigma * value
