"""vec, Kronecker and Khatri–Rao products, pinv, expm, powers, projectors and matrix functions."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import linalg
from sympy import Determinant, Trace
from sympy import KroneckerProduct as kron

import postselect as ps
from postselect.symbolic.printing import text

N, M, K, p = sp.symbols("N M K p", integer=True, positive=True)
t = sp.Symbol("t")
A, B, H = sp.MatrixSymbol("A", M, K), sp.MatrixSymbol("B", N, K), sp.MatrixSymbol("H", N, M)
X, Y, W = sp.MatrixSymbol("X", N, N), sp.MatrixSymbol("Y", N, N), sp.MatrixSymbol("W", K, N * M)
x, y, theta = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("y", K, 1), sp.MatrixSymbol("theta", M, 1)
Z, R, S = ps.complex_matrix("Z", N, M), ps.hermitian("R", N), ps.positive_definite("S", N)
C, mu = ps.matrix_function("C", N, N, "positive definite"), ps.matrix_function("mu", N, 1, "real")
PERP = sp.Identity(N) - Z * (Z.H * Z).I * Z.H
RNG = np.random.default_rng(3)


@pytest.mark.parametrize(
    ("derive", "expr", "wrt", "expected"),
    [
        (ps.gradient, sp.log(Determinant(kron(A * A.T, B * B.T))), A, "2·N (A Aᵀ)⁻¹ A"),
        (ps.gradient, Trace(X**p), X, "p (Xᵀ)^(p - 1)"),
        (ps.gradient, Trace((H * H.T) ** p), H, "2·p (H Hᵀ)^(p - 1) H"),
        (ps.gradient, Trace(ps.expm(X)), X, "expm(Xᵀ)"),
        (ps.derivative, ps.expm(t * X), t, "X expm(t X)"),
        (ps.hessian, sp.log(Determinant(X)), X, "-(X⁻¹ ⊗ X⁻ᵀ) K[N, N]"),
        (ps.hessian, (y - W * ps.vec(H)).T * (y - W * ps.vec(H)), H, "2 Wᵀ W"),
        (ps.jacobian, X * H * A, H, "Aᵀ ⊗ X"),
        (ps.jacobian, H * theta, [H, theta], "[θᵀ ⊗ I_{N}, H]"),
        (ps.gradient, Trace(PERP * R), Z, "-(I - Z (Zᴴ Z)⁻¹ Zᴴ) R Z (Zᴴ Z)⁻¹"),
        (ps.gradient, Trace(Z * ps.pinv(Z) * R), Z, "(I - Z Z†) R (Zᴴ)†"),
        (ps.gradient, sp.log(Determinant(C(t))), t, "tr((∂C(t)/∂t) C(t)⁻¹)"),
        (ps.gradient, mu(theta).T * S * x, theta, "(∂μ(θ)/∂θᵀ)ᵀ S x"),
    ],
)
def test_derivatives_are_the_textbooks(derive, expr, wrt, expected):
    assert text(derive(expr, wrt)) == expected


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (ps.vec(X * H * A), kron(A.T, X) * ps.vec(H)),
        (ps.khatri_rao(A, B).T * ps.khatri_rao(A, B), sp.HadamardProduct(A.T * A, B.T * B)),
        (kron(X, S).I * kron(X + Y, S), kron(sp.Identity(N) + X.I * Y, sp.Identity(N))),
        (Z * ps.pinv(Z) * Z, Z),
        (ps.pinv(Z) * Z * Z.H, Z.H),
        (PERP.adjoint() * PERP * (x + Z * theta), PERP * x),
        (Determinant(ps.expm(X)), sp.exp(Trace(X))),
    ],
)
def test_identities(left, right):
    assert text(ps.simplify(left - right)) == "0"


def test_formulas_name_the_projector():
    schur = ps.simplify(B.T * B - B.T * H * (H.T * H).I * H.T * B)
    lines = str(ps.Formulas("Nuisance", {"J": schur})).splitlines()
    assert lines[1:] == ["  J = Bᵀ P⊥ B", "  where P⊥ = I - H (Hᵀ H)⁻¹ Hᵀ"]


def differences(f, value, h=1e-5):
    """The Jacobian of vec f by vec X."""
    steps = h * np.eye(value.size).reshape(-1, *value.shape[::-1]).mT
    return np.array([np.ravel(f(value + e) - f(value - e), "F") for e in steps]).T / (2 * h)


@pytest.mark.parametrize(
    ("expr", "plain"),
    [
        (Trace(Y * ps.expm(X)), lambda X, Y: np.trace(Y @ linalg.expm(X))),
        (Trace(Y * X**0.3), lambda X, Y: np.trace(Y @ linalg.fractional_matrix_power(X, 0.3)).real),
        (Trace(Y * ps.pinv(X)), lambda X, Y: np.trace(Y @ np.linalg.pinv(X))),
        (
            sp.log(Determinant(kron(X, Y) + sp.Identity(N * N))),
            lambda X, Y: np.linalg.slogdet(np.kron(X, Y) + np.eye(9))[1],
        ),
    ],
)
def test_gradients_and_hessians_by_a_matrix(expr, plain):
    value, other = 2 * np.eye(3) + RNG.normal(size=(2, 3, 3)) / 2
    slope, bend = (ps.lambdify([X, Y], of(expr, X)) for of in (ps.gradient, ps.hessian))
    expected = differences(lambda X: plain(X, other), value)
    assert_allclose(slope(value, other).ravel("F"), expected[0], rtol=1e-6, atol=1e-8)
    assert_allclose(bend(value, other), differences(lambda X: slope(X, other), value), atol=1e-7)


def test_pinv_at_deficient_rank():
    along = (H + t * X * H) * H.T
    values = RNG.normal(size=(4, 2)), RNG.normal(size=(4, 4))
    slope = ps.lambdify([H, X, t], ps.derivative(ps.pinv(along), t))(*values, 0.2)
    ends = [np.linalg.pinv(ps.lambdify([H, X, t], along)(*values, s)) for s in (0.20001, 0.19999)]
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-5, atol=1e-7)


def test_derivatives_of_matrix_functions_commute_with_specifying_them():
    mean = mu(theta * t)
    f = sp.log(Determinant(C(theta, t))) + Trace((x - mean).T * C(theta, t).I * (x - mean))
    formulas = {
        C: lambda v, s: sp.exp(s) * S + H * v * v.T * H.T,
        mu: lambda v: (H * v).applyfunc(sp.sin),
    }
    early = ps.hessian(ps.specified(f, formulas), [theta, t])
    late = ps.specified(ps.hessian(f, [theta, t]), formulas)
    values = RNG.normal(size=(3, 2)), np.eye(3) + 0.3, RNG.normal(size=3), [0.4, -0.7], 0.6
    assert_allclose(*ps.lambdify([H, S, x, theta, t], [early, late])(*values))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ps.expm(H), "square"),
        (lambda: ps.vec(t), "scalar"),
        (lambda: ps.khatri_rao(A, H), "columns"),
        (lambda: ps.matrix_function("C", N, M, "symmetric"), "square"),
        (lambda: ps.matrix_function("C", N, N, "big"), "kind"),
        (lambda: ps.specified(C(t), {C: lambda t: H}), "shape"),
    ],
)
def test_bad_operands(make, words):
    with pytest.raises(ps.InputError, match=words):
        make()
