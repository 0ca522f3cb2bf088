"""vec, Kronecker and Khatri–Rao products, pinv, expm and powers; and named intermediates."""

import numpy as np
import pytest
import sympy as sp
from scipy import linalg

import postselect as ps
from postselect.symbolic.matrices import operators

N, M, K = sp.symbols("N M K", integer=True, positive=True)
A, B, C = sp.MatrixSymbol("A", N, M), sp.MatrixSymbol("B", K, M), sp.MatrixSymbol("C", M, M)
p, q = sp.symbols("p q", real=True)
rng = np.random.default_rng(1)


def routes(args, expr, **options):
    names = {}
    exec(ps.numpy_source(args, expr, **options), names)
    return [ps.lambdify(args, expr, dps, **options) for dps in (None, 15)] + [names["evaluate"]]


@pytest.mark.parametrize("unit", [0, 1j])
@pytest.mark.parametrize(
    ("expr", "reference"),
    [
        (operators.vec(A), lambda a, b, c: a.ravel("F")),
        (operators.Unvec(operators.vec(A), M, N), lambda a, b, c: a.reshape(2, 3, order="F")),
        (operators.Commutation(N, M) * operators.vec(A), lambda a, b, c: a.ravel()),
        (sp.KroneckerProduct(A, B, C), lambda a, b, c: np.kron(np.kron(a, b), c)),
        (operators.khatri_rao(A, B), lambda a, b, c: linalg.khatri_rao(a, b)),
        (operators.pinv(A), lambda a, b, c: np.linalg.pinv(a)),
        (operators.pinv(A.T), lambda a, b, c: np.linalg.pinv(a.T)),
        (operators.expm(C), lambda a, b, c: linalg.expm(c)),
        (C**sp.S.Half, lambda a, b, c: linalg.sqrtm(c)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_operators_on_batches(expr, reference, unit):
    a, b, c = (rng.normal(size=s) + unit * rng.normal(size=s) for s in [(2, 3, 2), (4, 2), (2, 2)])
    c = np.stack([c + 4 * np.eye(2), [[2, 1], [0, 2]]])
    expected = np.array([reference(a[k], b, c[k]) for k in range(2)])
    for f in routes([A, B, C], expr):
        found = np.array(f(a, b, c).tolist())
        np.testing.assert_allclose(found.astype(complex), expected, atol=1e-12)
        assert unit or not any(x.imag for x in found.flat)


def test_pinv_and_powers_of_a_singular_matrix():
    c = np.array([[1.0, 2], [2, 4]])
    for f in routes([C], operators.pinv(C)):
        np.testing.assert_allclose(f(c).astype(float), c / 25)
    root = ps.lambdify([C, p], C**p, dps=15)(c, [0.5, 2])
    np.testing.assert_allclose(root.astype(float), [c / 5**0.5, 5 * c])
    np.testing.assert_allclose(
        ps.lambdify([C, p], C**p)([[4, 0], [0, 9]], [0.5, 2])[:, 1, 1], [3, 81]
    )
    with pytest.raises(ps.InputError, match="rank"):
        ps.lambdify([C], operators.pinv(C))([[1, 1], [1, 1 + 1e-12]])


def test_an_unspecified_matrix_is_an_argument():
    unspecified = operators.matrix_function("G", N, N)(p)
    assert ps.lambdify([unspecified], sp.Trace(unspecified) + N)([[1, 2], [3, 4]]) == 7
    with pytest.raises(ps.InputError, match="add it to args"):
        ps.lambdify([p, N], sp.Trace(unspecified))


def test_named_intermediates():
    G = sp.MatrixSymbol("G", M, M)
    where = {q: sp.Trace(G) * p, G: A.T * A}
    a = rng.normal(size=(3, 2))
    for f in routes([A, p], q * G, where=where):
        np.testing.assert_allclose(f(a, 2).astype(float), 2 * (a * a).sum() * a.T @ a)
    assert "    G = " in ps.numpy_source([A, p], q * G, where=where)
    for bad, words in [({q: q + 1}, "itself"), ({p: 1}, "not among"), ({G: A}, "shape")]:
        with pytest.raises(ps.InputError, match=words):
            ps.lambdify([A, p], q, where=bad)


@pytest.mark.parametrize("batch", [(), (1,), (5, 3)])
def test_weights_that_alone_vary_over_the_batch(batch):
    w = sp.MatrixSymbol("w", M, 1)
    a, b, weights = rng.normal(size=(3, 5)), rng.normal(size=(2, 5)), rng.normal(size=(*batch, 5))
    for f in routes([A, B, w], A * sp.DiagMatrix(w) * B.T):
        expected = np.einsum("ik,...k,jk->...ij", a, weights, b)
        np.testing.assert_allclose(f(a, b, weights).astype(float), expected)
