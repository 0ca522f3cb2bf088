"""Statements that generic test points, a sample or SymPy alone would misjudge."""

import pytest
import sympy as sp
from sympy import (
    Derivative,
    Integral,
    Limit,
    Q,
    Sum,
    Trace,
    cos,
    exp,
    log,
    oo,
    pi,
    sin,
    sqrt,
    stats,
)

import postselect as ps
from postselect.checking.nodes import derivative, expected, limit, with_order

x, t, mu = sp.symbols("x t mu", real=True)
p, q, u, sigma = sp.symbols("p q u sigma", positive=True)
m, n, N, M = sp.symbols("m n N M", integer=True, positive=True)
k, rate = sp.Symbol("k", integer=True), sp.Symbol("rate", complex=True)
A, B, H = ps.real_matrix("A", N, N), ps.real_matrix("B", N, N), ps.real_matrix("H", N, M)
S, C = ps.positive_definite("S", N), ps.positive_definite("C", N)
a, v, z, c = (*(ps.real_matrix(s, N) for s in "av"), *(ps.complex_matrix(s, N) for s in "zc"))
eye, w, s = sp.Identity(N), sp.IndexedBase("w"), sp.Function("s", complex=True)
F = ps.matrix_function("F", N, N, "positive definite")
white = ps.Model.gaussian(sp.ZeroMatrix(N, 1), sigma**2, [])
e = white.data
circular = {z: ps.Model.gaussian(c, C, [], complex=True)}
heavy = stats.LogLogistic("X", 1, 3)
sinc = sp.Piecewise((sin(t) / t, sp.Ne(t, 0)), (1, True))
ratio = exp((Trace(e.T * e) - Trace((e - a).T * (e - a))) / (2 * sigma**2))

FALSE = [
    (cos(x) > -1, {}),
    (sp.Gt((x**2 - 2) ** 2, 0, evaluate=False), {}),
    (exp(p) > p**sp.E, {}),
    (sp.arg(exp(sp.I * x)), x, {"assuming": abs(x) <= pi}),
    (Integral(exp(-rate * t), (t, 0, oo)), 1 / rate, {}),
    (Integral(exp(-x * t) * sin(t), (t, 0, oo)), 1 / (1 + x**2), {"assuming": x > -4}),
    (Integral(sin(m * x) * sin(n * x), (x, 0, pi)), 0, {}),
    (Integral(cos(m * x) * cos((3 * n + 11) * x), (x, 0, pi)), 0, {}),
    (Integral(exp(sp.I * k * x), (x, 0, 2 * pi)), 0, {}),
    (Sum(exp(2 * pi * sp.I * k * m / (N + 40)), (k, 0, N + 39)), 0, {}),
    (Trace(A) ** 2 <= 3 * Trace(A.T * A), {}),
    (Trace(A) ** 2 <= 30 * Trace(A.T * A), {}),
    (Trace(S) * Trace(S.inv()) > N**2, {}),
    (log(sp.Determinant(C)) <= Trace(C * C) - N, {}),
    (C * C + C.inv(), 2 * eye, ">=", {}),
    (Trace(a.T * v) ** 2, Trace(a.T * a) * Trace(v.T * v), "<", {}),
    (Sum(w[k], (k, 0, n + 5)) ** 2 < (n + 6) * Sum(w[k] ** 2, (k, 0, n + 5)), {}),
    (Integral(p ** (-q - 1), (p, 1, oo)) <= 5, {}),
    (Sum(1 / k, (k, 1, n)) >= sqrt(n) / 2, {}),
    (abs(s(t)) ** 2, s(t) ** 2, {}),
    (stats.Expectation(heavy**2), 2 * pi / sqrt(27), {}),
    (Derivative(Trace(c.T * z), z), 0, {}),
    (Limit((1 + x / N) ** N, N, oo), 1, {}),
    (Limit(log(u), u, oo), 5, {}),
    (sin(x), x + sp.O(x**4), {}),
    (u * log(u), sp.O(u, (u, oo)), {}),
    (ps.pinv(A * B), ps.pinv(B) * ps.pinv(A), {}),
    (sp.Determinant(A), 1, {"assuming": Q.orthogonal(A)}),
    (H * H.T, eye, {"assuming": sp.Eq(H.T * H, sp.Identity(M))}),
    (S * S, C * C, ">=", {"assuming": Q.positive_definite(S - C)}),
    (A.T, A, {"assuming": sp.Eq(A * A, A)}),
    (A.T * A, eye, {"assuming": sp.Eq(Trace(A.T * A), N)}),
    (abs(x), x + sp.O(x**2), {}),
    (Sum(1 / k, (k, 1, n)), sp.O(1, (n, oo)), {}),
    (Derivative(sinc, t, 2), sp.Piecewise(((sin(t) / t).diff(t, 2), sp.Ne(t, 0)), (0, True)), {}),
    (exp(Trace(a.T * e)), exp(sigma**2 * Trace(a.T * a)), {"model": white}),
    (expected(z * z.T), C + c * c.T, {"model": circular}),
    (derivative(F(t).inv(), t), -(F(t).inv() ** 2) * derivative(F(t), t), {}),
]
TRUE = [
    (sin(x) * sp.cot(x), cos(x), {}),
    (sp.atan(sp.tan(x)), x, {"assuming": abs(x) <= pi / 2}),
    (exp(x), x, "!=", {}),
    (Integral(exp(-rate * t), (t, 0, oo)), 1 / rate, {"assuming": sp.re(rate) > 0}),
    (Integral(sin(m * x) * sin(n * x), (x, 0, pi)), pi / 2 * sp.KroneckerDelta(m, n), {}),
    (Trace(S) * Trace(S.inv()) >= N**2, {}),
    (stats.Expectation(heavy**2), 4 * pi / sqrt(27), {}),
    (exp(Trace(a.T * e)), exp(sigma**2 * Trace(a.T * a) / 2), {"model": white}),
    (ratio, 1, {"model": white}),
    (Derivative(Trace(c.T * z), z), c, {}),
    (derivative(Trace(z.H * C * z), z.conjugate()), C * z, {}),
    (Limit(u / (1 + p * u), u, oo), 1 / p, {}),
    (Limit((1 + x / N) ** N, N, oo), exp(x), {}),
    (Limit(log(u), u, oo), oo, {}),
    (Limit(Sum(k**2, (k, 1, n)) / n**3, n, oo), sp.Rational(1, 3), {}),
    (limit((H.T * H + u * sp.Identity(M)).inv() * H.T, u, 0), ps.pinv(H), {}),
    (sin(x), x + sp.O(x**3), {}),
    (Limit(log(sp.Determinant(eye + u * C)) / log(u), u, oo), N, {}),
    ((eye + t * A).inv(), with_order(eye - t * A, sp.O(t**2)), {}),
    (A * A.T, eye, {"assuming": Q.orthogonal(A)}),
    (abs(x), x + sp.O(x**2), {"assuming": x > 0}),
    (z * z.H * z, N * z, {"assuming": sp.Eq(Trace(z.H * z), N)}),
    (A.T * A, A, {"assuming": [sp.Eq(A * A, A), Q.symmetric(A)]}),
    (C.inv(), S.inv(), ">", {"assuming": Q.positive_definite(S - C)}),
    (ps.expm(A + B), ps.expm(A) * ps.expm(B), {"assuming": sp.Eq(A * B, B * A)}),
    (expected(z * z.H), C + c * c.H, {"model": circular}),
    (ps.vec(A * B * H), sp.KroneckerProduct(H.T, A) * ps.vec(B), {}),
    (ps.khatri_rao(H, H).T * ps.khatri_rao(H, H), sp.HadamardProduct(H.T * H, H.T * H), {}),
    (Derivative(Trace(C**p), C), p * C ** (p - 1), {}),
    (derivative(F(t).inv(), t), -F(t).inv() * derivative(F(t), t) * F(t).inv(), {}),
    (derivative(derivative(Trace(H.T * C * H), H), x), 0, {}),
    (ps.hessian(Trace(H.T * C * H), H), 2 * sp.KroneckerProduct(sp.Identity(M), C), {}),
]


@pytest.mark.parametrize("row", FALSE, ids=lambda row: str(row[0]))
def test_false_statements_are_refuted(row):
    result = ps.check(*row[:-1], **row[-1])
    assert result.verdict == "refuted", result


@pytest.mark.parametrize("row", TRUE, ids=lambda row: str(row[0]))
def test_true_statements_hold(row):
    result = ps.check(*row[:-1], **row[-1])
    assert result, result


def test_a_failure_that_no_point_can_reach_is_not_passed():
    assert ps.check(Sum(1 / k, (k, 1, n)) <= 20).verdict == "undecided"
    assert not ps.check(
        Trace(A), 0, assuming=[sp.Eq(A**3, eye), sp.Ne(Trace(A), N), sp.Ne(Trace(A), -1)]
    )
    assert ps.check(Integral(p ** (-q - 1), (p, 1, oo)) <= 5000).verdict == "undecided"


def test_sides_that_may_meet_are_not_said_to_differ():
    assert ps.check(cos(p), p, "!=").verdict == "undecided"
    assert ps.check(1 + Trace(z.H * c), 0, "!=").verdict == "undecided"


def test_an_assumed_range_must_give_the_moment():
    square = stats.Expectation(stats.StudentT("T", p) ** 2)
    assert ps.check(square, p / (p - 2), assuming=p > 2)
    assert "needs p > 2" in ps.check(square, p / (p - 2), assuming=p > 1).reason


def test_slow_growth_at_small_counts_refutes_no_order():
    assert ps.check(Sum(cos(k / 1000), (k, 1, n)), sp.O(1, (n, oo))).verdict != "refuted"


def test_a_sample_that_misses_the_tail_decides_nothing():
    pair = ps.Model.gaussian(sp.Matrix([0, 0]), 4, [])
    first, second = pair.data[0, 0], pair.data[1, 0]
    hidden = first + sp.Piecewise((10**20, first + second > 20), (0, True))
    steep = first + exp(5 * abs(first + second) - 100)
    for side, mean in (hidden, 10**20 * sp.erfc(5) / 2), (hidden, 0), (steep, 1 + sp.erf(10)):
        assert ps.check(side, mean, model=pair).verdict == "undecided"


def test_inverse_wishart_moments():
    X = ps.real_matrix("X", N, M)
    law = {X: ps.Model.gaussian(sp.ZeroMatrix(N, 1), C, [], snapshots=M)}
    mean = expected((X * X.T).inv())
    assert ps.check(mean, C.inv() / (M - N - 1), model=law, assuming=M > N + 1)
    assert ps.check(mean, C.inv() / (M - N), model=law, assuming=M > N + 1).verdict == "refuted"
    few = ps.Model.gaussian(sp.zeros(2, 1), 1, [], snapshots=12)
    result = ps.check(
        log(sp.Determinant(few.data * few.data.T)),
        2 * log(2) + sp.digamma(6) + sp.digamma(5.5),
        model=few,
    )
    assert result and result.method == "sampling"


def test_a_failed_order_shows_its_eigenvalue():
    assert "eigenvalue -1.0" in ps.check(sp.Matrix([[1, 2], [2, 1]]), 0, ">=").reason
