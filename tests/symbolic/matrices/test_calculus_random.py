"""Random compositions against finite differences of a plain evaluator that shares no code."""

import random

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

import postselect as ps
from postselect.symbolic.matrices import operators
from postselect.symbolic.matrices.structure import real_matrix

N, M = sp.symbols("N M", integer=True, positive=True)
p = sp.Symbol("p", integer=True, positive=True)
SIZES = {N: 3, M: 2, p: 3}
s, u = sp.symbols("s u", real=True)


def evaluate(e, at):
    """The value of a SymPy tree by the definitions, on object arrays of mpmath numbers."""
    if e in at:
        return at[e]
    if e.is_number and not e.is_Matrix:
        return int(e) if e.is_Integer else mp.mpmathify(e.evalf(80))
    if isinstance(e, sp.MatrixBase):
        return np.array([[evaluate(x, at) * mp.mpf(1) for x in row] for row in e.tolist()])
    if isinstance(e, sp.BlockMatrix):
        return np.block([[evaluate(block, at) for block in row] for row in e.blocks.tolist()])
    if isinstance(e, sp.Sum):
        body, *inner, (k, low, high) = e.args
        body = sp.Sum(body, *inner) if inner else body
        steps = range(evaluate(low, at), evaluate(high, at) + 1)
        return sum(evaluate(body, {**at, k: step}) for step in steps)
    if isinstance(e, sp.FunctionMatrix):
        (i, j), body = e.lamda.args
        rows, cols = (range(evaluate(n, at)) for n in e.shape)
        return np.array([[evaluate(body, {**at, i: a, j: b}) for b in cols] for a in rows])
    if isinstance(e, ElementwiseApplyFunction):
        (x,), body = e.function.args
        return np.frompyfunc(lambda v: evaluate(body, {**at, x: v}), 1, 1)(evaluate(e.expr, at))
    a = [evaluate(arg, at) for arg in e.args]
    rules = {
        sp.MatAdd: lambda: sum(a),
        sp.Add: lambda: sum(a),
        sp.Mul: lambda: np.prod(np.array(a, dtype=object)),
        sp.Pow: lambda: mp.mpmathify(a[0]) ** a[1],
        sp.MatMul: lambda: multiply(a),
        sp.HadamardProduct: lambda: np.prod(a, axis=0),
        sp.Transpose: lambda: a[0].T,
        sp.Adjoint: lambda: a[0].conj().T,
        sp.Inverse: lambda: np.array((mp.matrix(a[0].tolist()) ** -1).tolist()),
        sp.MatPow: lambda: np.array((mp.matrix(a[0].tolist()) ** a[1]).tolist()),
        sp.Trace: lambda: a[0].trace(),
        sp.Determinant: lambda: mp.det(mp.matrix(a[0].tolist())),
        sp.Identity: lambda: np.eye(int(a[0]), dtype=int) * mp.mpf(1),
        sp.OneMatrix: lambda: np.full(a, mp.mpf(1)),
        sp.ZeroMatrix: lambda: np.full(a, mp.mpf(0)),
        sp.DiagMatrix: lambda: np.diag(a[0].ravel()),
        MatrixElement: lambda: a[0][a[1], a[2]],
        sp.KroneckerProduct: lambda: np.kron(*a),
        operators.Vec: lambda: a[0].T.reshape(-1, 1),
        operators.KhatriRao: lambda: (a[0][:, None] * a[1]).reshape(-1, a[0].shape[1]),
        operators.MatrixExponential: lambda: np.array(mp.expm(mp.matrix(a[0].tolist())).tolist()),
        operators.PseudoInverse: lambda: pseudo_inverse(mp.matrix(a[0].tolist())),
        sp.Abs: lambda: abs(a[0]),
        sp.conjugate: lambda: mp.conj(a[0]),
    }
    return rules[type(e)]() if type(e) in rules else getattr(mp, type(e).__name__)(*a)


def pseudo_inverse(A):
    """As the limit of ridge regression."""
    with mp.workdps(250):
        return np.array(((A.H * A + mp.eye(A.cols) / 10**60) ** -1 * A.H).tolist())


def multiply(factors):
    matrices = [f for f in factors if isinstance(f, np.ndarray)]
    result = matrices[0]
    for matrix in matrices[1:]:
        result = result @ matrix
    for factor in factors:
        result = result if isinstance(factor, np.ndarray) else result * factor
    return result


class Composer:
    def __init__(self, seed, complex):
        self.random, self.complex = random.Random(seed), complex
        # One in four has integer sizes, and explicit matrices among its leaves.
        self.n, self.m = (sp.S(3), sp.S(2)) if seed % 4 == 0 else (N, M)
        n, m = self.n, self.m
        make = ps.complex_matrix if complex else sp.MatrixSymbol
        self.t, self.X = make("t", m, 1), make("X", n, m)
        shapes = {"x": (n, 1), "row": (1, m), "one": (1, 1), "C": (n, n), "D": (m, m)}
        self.matrices = [self.t, self.X, *(make(name, *shape) for name, shape in shapes.items())]
        self.matrices.append(ps.hermitian("S", m) if complex else ps.symmetric("S", m))
        self.matrices.append(real_matrix("H", n, m))

    def pick(self, *options):
        return self.random.choice(options)()

    def size(self):
        return self.random.choice([self.n, self.m, self.m, sp.S.One])

    def flip(self, matrix):
        return self.random.choice([sp.Transpose, sp.Adjoint][: 1 + self.complex])(matrix)

    def leaf(self, r, c):
        found = [A for A in self.matrices if A.shape == (r, c)]
        found += [self.flip(A) for A in self.matrices if A.shape == (c, r)]
        if self.random.random() < 0.05:
            return sp.BlockMatrix([[self.random.choice(found)]])
        if r.is_Integer and c.is_Integer and self.random.random() < 0.15:
            return sp.ImmutableMatrix(r, c, lambda *_: self.scalar(0))
        return self.random.choice(found)

    def matrix(self, r, c, depth):
        if depth <= 0:
            return self.leaf(r, c)
        k, (i, j) = self.size(), sp.symbols("i j", integer=True)

        def sub(a=r, b=c):
            return self.matrix(a, b, depth - self.random.randint(1, 2))

        def table():
            body = sp.sin(MatrixElement(sub(), i, j) + s * i) * MatrixElement(
                sub(r, sp.S.One), i, 0
            )
            return sp.FunctionMatrix(r, c, sp.Lambda((i, j), body))

        return self.pick(
            lambda: sp.MatAdd(sub(), sp.MatMul(-1, sub()), sp.OneMatrix(r, c)),
            lambda: sp.MatAdd(sub(), sp.MatMul(-2, sub())),
            lambda: sp.MatMul(sub(r, k), sub(k, c)),
            lambda: sp.MatMul(sub(r, k), sub(k, k), sub(k, c)),
            lambda: sp.MatMul(self.scalar(depth - 1), sub()),
            lambda: self.flip(sub(c, r)),
            lambda: sp.MatMul(sp.Inverse(self.regular(r, depth - 1)), sub()),
            lambda: sp.MatMul(sub(), sp.MatPow(self.regular(c, depth - 2), -2)),
            lambda: sp.HadamardProduct(sub(), sub()),
            lambda: sp.MatMul(sp.DiagMatrix(sub(r, sp.S.One)), sub()),
            lambda: ElementwiseApplyFunction(sp.sin, sub()),
            table,
        )

    def regular(self, n, depth):
        return sp.MatAdd(self.matrix(n, n, depth), sp.MatMul(5, sp.Identity(n)))

    def scalar(self, depth):
        if depth <= 0:
            return self.pick(lambda: s, lambda: u * s, lambda: self.t[1, 0], lambda: self.X[2, 1])
        n, m, k = self.size(), self.size(), sp.Symbol(self.random.choice("kl"), integer=True)
        one = sp.S.One

        def sub():
            return self.scalar(depth - 1)

        def entry(i, j, r=n, c=m):
            return MatrixElement(self.matrix(r, c, depth - 1), i, j)

        def not_analytic():
            function = self.random.choice([sp.re, sp.im, sp.conjugate, sp.Abs])
            return function(sub() + sp.I, evaluate=False)

        return self.pick(
            lambda: sub() * sub(),
            lambda: sub() + sp.exp(sub() / 9) / (3 + sub() ** 2),
            lambda: sp.log(2 + sub() ** 2) * sp.sqrt(2 + sp.cos(sub())),
            lambda: sp.Trace(self.matrix(n, n, depth)),
            lambda: sp.Trace(self.matrix(one, one, depth)),
            lambda: sp.log(sp.Determinant(self.regular(n, depth - 1)) ** 2),
            lambda: sp.Determinant(self.regular(n, depth - 1)),
            lambda: entry(n - 1, 0),
            lambda: sp.Sum(entry(k, 0) * entry(k, m - 1), (k, 0, n - 1)),
            lambda: sp.Sum(sp.atan(entry(k, k, n, n) / 9) * k, (k, 0, n - 1)),
            lambda: sp.Sum(entry(k, 0, self.m) * entry(0, k - 1, n, self.n), (k, 1, self.m - 1)),
            not_analytic if self.complex else sub,
        )

    def point(self):
        def number(real):
            return mp.mpf(self.random.uniform(-1, 1)) + (0 if real else 1j * number(True))

        at = {**SIZES, s: number(True), u: number(True)}
        for A in self.matrices:
            real = not self.complex or A.name == "H"
            rows, cols = (range(evaluate(n, at)) for n in A.shape)
            value = np.array([[number(real) for _ in cols] for _ in rows])
            at[A] = (value + value.conj().T) / 2 if A.name == "S" else value
        return at


class OperatorComposer(Composer):
    """Adds Kronecker and Khatri–Rao products, vec, pinv, expm, powers and projectors."""

    def matrix(self, r, c, depth):
        if depth <= 0 or self.random.random() < 0.4:
            return super().matrix(r, c, depth)
        k, m = self.size(), self.size()

        def sub(a=r, b=c):
            return self.matrix(a, b, depth - self.random.randint(1, 2))

        def wide(cols):
            return self.pick(
                lambda: ps.khatri_rao(sub(k, cols), sub(m, cols)),
                lambda: sp.KroneckerProduct(sub(k, cols), sub(m, sp.S.One)),
                lambda: sp.MatMul(ps.vec(sub(m, k)), sub(sp.S.One, cols)),
            )

        def projected():
            A = self.random.choice([self.X, self.leaf(self.n, sp.S.One)])
            B = self.flip(A)
            Q = self.pick(lambda: A * sp.Inverse(B * A) * B, lambda: A * ps.pinv(A))
            L, R = sub(r, self.n), sub(self.n, c)
            P = sp.MatAdd(sp.Identity(self.n), -Q)
            return self.pick(
                lambda: sp.MatAdd(sp.MatMul(L, R), sp.MatMul(-1, L, Q, R)),
                lambda: sp.MatMul(L, self.flip(P), P, R),
            )

        def between():
            K = sp.KroneckerProduct(sub(k, k), sub(m, m))
            return self.pick(lambda: K, lambda: sp.Inverse(sp.MatAdd(K, 9 * sp.Identity(k * m))))

        return self.pick(
            lambda: ps.pinv(self.leaf(c, r)),
            lambda: sp.MatMul(ps.pinv(self.regular(r, depth - 1)), sub()),
            lambda: sp.MatMul(ps.expm(sp.MatMul(s, sub(r, r))), sub()),
            lambda: sp.MatMul(sub(), sp.MatPow(sub(c, c), p)),
            lambda: sp.MatMul(self.flip(wide(r)), wide(c)),
            lambda: sp.MatMul(self.flip(wide(r)), between(), wide(c)),
            projected,
        )

    def scalar(self, depth):
        if depth <= 0 or self.random.random() < 0.5:
            return super().scalar(depth)
        n, m = self.size(), self.size()
        A, B = self.regular(n, depth - 1), self.regular(m, depth - 1)
        K = sp.KroneckerProduct(A, B)
        return self.pick(
            lambda: sp.log(sp.Determinant(K) ** 2),
            lambda: sp.Determinant(sp.MatAdd(K, sp.Identity(n * m))) / 25 ** (n * m),
            lambda: sp.Trace(sp.Inverse(K)),
            lambda: sp.Trace(sp.MatPow(A, p)),
            lambda: sp.Trace(ps.expm(self.matrix(n, n, depth - 1))),
        )


def differences(f, at, symbol, direction):
    """∂f/∂x + direction·∂f/∂y over each entry x + iy of `symbol`, on the last axes."""
    h, value = mp.mpf(10) ** -15, np.array(at[symbol])

    def along(step):
        ends = [f({**at, symbol: (value + sign * h * step)}) for sign in (1, -1)]
        return (np.asarray(ends[0]) - np.asarray(ends[1])) / (2 * h)

    slopes = []
    for where in np.ndindex(value.shape):
        unit = np.zeros(value.shape, dtype=object)
        unit[where] = 1
        unit = unit[()]
        if direction:
            slopes.append((along(unit) + direction * along(1j * unit)) / 2)
        else:
            slopes.append(along(unit))
    return np.moveaxis(np.array(slopes), 0, -1)


def assert_close(ours, expected, tolerance):
    ours, expected = np.ravel(ours), np.ravel(expected)
    assert len(ours) == len(expected)
    assert max(abs(ours - expected)) <= tolerance * (1 + max(abs(expected)))


def check_composition(seed, complex, depth=2, kind=Composer):
    composer = kind(seed, complex)
    t, X = composer.t, composer.X
    f = composer.scalar(depth) + composer.scalar(depth) * sp.Trace(
        composer.matrix(t.rows, t.rows, 1)
    )
    turn = 1j * complex
    with mp.workdps(60):
        at = composer.point()
        symbols = [s, u, p, *composer.matrices]

        def ours(expr, at, kind=object):
            return ps.lambdify(symbols, expr).unchecked(*(np.array(at[a], kind) for a in symbols))

        def plain(at):
            return evaluate(f, at)

        assert_close(ours(f, at), plain(at), 1e-40)
        assert_close(ours(ps.simplify(f), at), plain(at), 1e-40)
        assert_close(ours(ps.gradient(f, X), at), differences(plain, at, X, turn), 1e-20)
        F = composer.matrix(composer.size(), composer.size(), 1)
        by_entry = differences(lambda at: evaluate(F, at).T.ravel(), at, X, -turn)
        by_vec = by_entry.reshape(-1, *at[X].shape).swapaxes(1, 2)
        assert_close(ours(ps.jacobian(F, X), at), by_vec, 1e-20)
        slope, curvature = ps.gradient(f, [t, s]), ps.hessian(f, [t, s])
        for ours_now, function, direction in [
            (slope, plain, turn),
            (curvature, lambda at: ours(slope, at), -turn),
        ]:
            parts = differences(function, at, t, direction), differences(function, at, s, 0)
            assert_close(ours(ours_now, at), np.concatenate(parts, -1), 1e-20)
        in_floats = [
            np.array(at[a], np.complex128 if complex and a not in (s, u, p) else float)
            for a in symbols
        ]
        assert_close(ps.lambdify(symbols, curvature)(*in_floats), ours(curvature, at), 1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_real_compositions(seed):
    check_composition(seed, complex=False)


@pytest.mark.parametrize("seed", range(100, 112))
def test_complex_compositions(seed):
    check_composition(seed, complex=True)


@pytest.mark.parametrize("seed", range(200, 210))
def test_compositions_of_operators(seed):
    check_composition(seed, complex=seed % 2 == 1, depth=1, kind=OperatorComposer)
