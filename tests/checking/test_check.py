import math
import threading
import time

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from sympy import Abs, Integral, Rational, Sum, Trace, cos, exp, log, oo, pi, sin, sqrt

import postselect as ps
from postselect.symbolic.deadline import within

x, y, t = sp.symbols("x y t")
a, b, sigma = sp.symbols("a b sigma", positive=True)
mu = sp.Symbol("mu", real=True)
z = sp.Symbol("z", complex=True)
n, N, M = sp.symbols("n N M", integer=True, positive=True)
k = sp.Symbol("k", integer=True)
A, B = sp.MatrixSymbol("A", N, N), sp.MatrixSymbol("B", N, N)
H, G, v = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("G", N, M), sp.MatrixSymbol("v", N, 1)
C, S, Z = ps.positive_definite("C", N), ps.symmetric("S", N), ps.complex_matrix("Z", N, N)
P = ps.projector("P", N, rank=N - M, annihilates=H)
hat, eye = H * (H.T * H).inv() * H.T, sp.Identity(N)
f, w = sp.Function("f"), sp.IndexedBase("w")
tiny = Rational(1, 10**400)
bell = exp(-((t - mu) ** 2) / (2 * sigma**2))

TRUE = [
    (sin(x) ** 2 + cos(x) ** 2, 1),
    (sin(x) ** 2 + cos(x) ** 2 - 1, 0),
    ((x**2 - 1) / (x - 1), x + 1),
    (1 - sp.erf(x), sp.erfc(x)),
    (log(1 + exp(x)), x + log(1 + exp(-x))),
    (sqrt(a**2), a),
    (sqrt(x**2), Abs(x)),
    (cos(pi * k), (-1) ** k),
    (z * sp.conjugate(z), Abs(z) ** 2),
    (exp(sp.I * x), cos(x) + sp.I * sin(x)),
    (sp.floor(log(2**n) / log(2)), n),
    (sp.Max(x, y), (x + y + Abs(x - y)) / 2),
    (sp.gamma(a + 1), a * sp.gamma(a)),
    (sp.LambertW(a) * exp(sp.LambertW(a)), a),
    (0.1 * x, x / 10),
    (0.1 + 0.2, Rational(3, 10)),
    (a ** (1 / 3), sp.cbrt(a)),
    (math.sqrt(2) * x, sqrt(2) * x),
    (Sum(k**2, (k, 1, n)), n * (n + 1) * (2 * n + 1) / 6),
    (Sum(a**k / sp.factorial(k), (k, 0, oo)), exp(a)),
    (Sum(1 / k**2, (k, 1, oo)), pi**2 / 6),
    (Sum((-1) ** k / k, (k, 1, oo)), -log(2)),
    (Sum(w[k] - w[k - 1], (k, 1, n)), w[n] - w[0]),
    (Integral(bell, (t, -oo, oo)), sqrt(2 * pi) * sigma),
    (Integral(t ** (a - 1) * exp(-t), (t, 0, oo)), sp.gamma(a)),
    (Integral(exp(-Abs(t - mu)), (t, -oo, oo)), 2),
    (Integral(1 / sqrt(1 - t**2), (t, -1, 1)), pi),
    (Integral(exp(-(t**2)) + exp(-((t - 40) ** 2)), (t, -oo, oo)), 2 * sqrt(pi)),
    (Integral(sin(t) / t, (t, 0, oo)), pi / 2),
    (sp.Derivative(f(x) ** 2, x), 2 * f(x) * sp.Derivative(f(x), x)),
    (sp.Derivative(log(1 + Trace(v.T * S * v)), v), 2 * S * v / (1 + Trace(v.T * S * v))),
    (sp.Transpose(A * B), B.T * A.T),
    (hat * hat, hat),
    (Trace(hat), M),
    (P * H, 0),
    (P, eye - hat),
    (Trace(S * A), Trace(S * A.T)),
    (sp.Determinant(eye + H * G.T), sp.Determinant(sp.Identity(M) + G.T * H)),
    ((C + H * H.T).inv(), C.I - C.I * H * (sp.Identity(M) + H.T * C.I * H).inv() * H.T * C.I),
    (v.T * v, Sum(v[k, 0] ** 2, (k, 0, N - 1))),
    (sp.Matrix([[a, 1], [0, b]]).inv(), [[1 / a, -1 / (a * b)], [0, 1 / b]]),
    (exp(x), 1 + x, ">="),
    (x**2 + y**2 >= 2 * x * y,),
    (log(a) <= a - 1,),
    (sp.Eq(sin(2 * x), 2 * sin(x) * cos(x)),),
    (eye, hat, ">="),
    (C + C.I, 2 * eye, ">="),
    (C, 0, ">"),
    (sp.tanh(1000), 1, "<"),
    (1 - sp.erf(a + 100), sp.erfc(a + 100)),
    (Integral(exp(-(t**2)), (t, -20, 20)), sqrt(pi) * sp.erf(20)),
    (Integral(sp.DiracDelta(t - x) * t**2, (t, -oo, oo)), x**2),
    (Sum(k, (k, 1, 10**6)), 500000500000),
    (Sum(sp.Piecewise((2**-k, sp.Eq(k % 2, 0)), (0, True)), (k, 0, oo)), Rational(4, 3)),
    (Sum(sp.KroneckerDelta(k, 400), (k, 0, oo)), 1),
    (Sum(exp(-(k**2)) + exp(-((k - 200) ** 2)), (k, -oo, oo)), 2 * Sum(exp(-(k**2)), (k, -oo, oo))),
    (Integral(sp.Piecewise((1, Abs(t - 7) < 0.01), (0, True)), (t, -oo, oo)), 0.02),
    (sp.Piecewise((1, sin(x) ** 2 + cos(x) ** 2 >= 1), (0, True)), 1),
    (Trace(sp.MatrixSymbol("Q", 200, 200).T), Trace(sp.MatrixSymbol("Q", 200, 200))),
]

FALSE = [
    (sqrt(x**2), x),
    (log(x * y), log(x) + log(y)),
    (z**2, Abs(z) ** 2),
    (sp.conjugate(x), x),
    (exp(x) * (1 + Rational(1, 10**18)), exp(x)),
    (sin(x) ** 2 + cos(x) ** 2 + tiny, 1),
    (sin(x) ** 2 + cos(x) ** 2 + exp(-1000), 1),
    (tiny, 2 * tiny),
    (exp(-921), 0),
    (sp.erfc(30), sp.erfc(30) * 2),
    (1 - sp.erf(a + 100), 0),
    (sp.tanh(5000), 1),
    (log(1 + exp(-5000)), 0),
    (1 / x + exp(-1000 * x**2 - 3000), 1 / x),
    (Sum(1 / sp.factorial(k), (k, 0, 100)), sp.E),
    (Integral(exp(-(t**2)), (t, -20, 20)), sqrt(pi)),
    (Integral(sp.DiracDelta(t), (t, -1, 1)), 0),
    (1.0 + 1e-15, 1),
    (3.14159, pi),
    (sp.Min(x, 10**9), x),
    (sp.Piecewise((0, (x > 17) & (x < 17.01)), (x, True)), x),
    (sp.asin(sin(a / 100)), a / 100),
    (sp.sign(x) ** 2, 1),
    (Sum(x**k, (k, 0, oo)), 1 / (1 - x)),
    (Sum(1 / k**2, (k, 1, oo)), pi**2 / 6 + Rational(1, 10**18)),
    (Integral(exp(-mu * t), (t, 0, oo)), 1 / mu),
    (Integral(bell, (t, -oo, oo)), sqrt(2 * pi) * sigma * (1 + Rational(1, 10**18))),
    (Integral(1 / t**2, (t, -1, 1)), -2),
    (Integral(sp.Min(t, 20), (t, 0, a)), a**2 / 2),
    (Sum(1 / k, (k, 1, oo)), 5),
    (Sum(k**-a, (k, 1, oo)), sp.zeta(a)),
    (f(x + y), f(x) + f(y)),
    (Sum(w[k], (k, 1, n)), Sum(w[k], (k, 0, n - 1))),
    (sp.Derivative(log(sp.Determinant(A)), A), sp.ZeroMatrix(N, N)),
    (A * B, B * A),
    (A + tiny * B, A),
    (H.T * H, H * H.T),
    (H * G, H * G),
    (Trace(hat), N),
    (Z.adjoint(), Z.T),
    (x**2 > 0,),
    (exp(x) > 1 + x,),
    (hat, 0, ">"),
    (exp(x) >= Rational(272, 100) * x,),
    (exp(x) >= 3 * x - Rational(2958, 10000),),
    (a**10 <= exp(a) + 10**5,),
    (hat, eye, ">="),
    (A * A, 0, ">="),
    (sp.Matrix([[1, 2], [2, 1]]), 0, ">="),
    (sp.Matrix([[1, Rational(1, 10**18)], [0, 1]]), 0, ">="),
]


@pytest.mark.parametrize("statement", TRUE, ids=str)
def test_true_statements_hold(statement):
    result = ps.check(*statement, seconds=30)
    assert result.verdict in ("proved", "agrees"), result
    assert result.counterexample is None


@pytest.mark.parametrize("statement", FALSE, ids=str)
def test_false_statements_are_refuted_again_at_their_counterexample(statement):
    result = ps.check(*statement, seconds=30)
    assert result.verdict == "refuted", result
    assert not result
    assert ps.check(*statement, at=result.counterexample, seconds=30).verdict == "refuted"


def test_proof_and_agreement_are_told_apart():
    assert ps.check((x + y) ** 2, x**2 + 2 * x * y + y**2).verdict == "proved"
    assert ps.check(hat * hat, hat).verdict == "proved"
    assert ps.check(Abs(x) ** 2, x**2).reason == "x taken as real"
    result = ps.check(sp.Determinant(eye + H * G.T), sp.Determinant(sp.Identity(M) + G.T * H))
    assert result.verdict == "agrees" and result.points >= 10 and result.digits >= 50


def test_counterexamples_can_be_substituted():
    found = ps.check(sqrt(x**2), x).counterexample
    assert sqrt(x**2).subs(found) == -found[x] > 0
    found = ps.check(A * B, B * A).counterexample
    assert not (A * B - B * A).subs(found).doit().is_zero_matrix


@pytest.mark.parametrize(
    ("lhs", "rhs", "words"),
    [
        (x - y, y - x, "a sign"),
        (H.T * v / 2, H.T * v, "a constant factor, 1/2"),
        (H.T * H / sigma**2, H.T * H / sigma**4, "sigma**2"),
        (A * B, B.T * A.T, "a transpose"),
        (H, H.T, "a transpose"),
        (C / sigma**2, sigma**2 * C.I, "an inverse"),
        (log(2 * a), log(a), "an added constant"),
        (x / sqrt(pi), x / pi, "a constant factor, sqrt(pi)"),
    ],
)
def test_a_simple_slip_is_named(lhs, rhs, words):
    assert words in ps.check(lhs, rhs).difference


@pytest.mark.parametrize(
    "sides", [(sp.KroneckerDelta(k, n), 0), (log(1 + exp(-921)), exp(-921)), (sp.Max(x, -50), x)]
)
def test_a_slip_that_does_not_explain_the_counterexample_is_not_named(sides):
    result = ps.check(*sides)
    assert result.verdict == "refuted" and not result.difference


def test_a_part_too_faint_to_compare_is_not_passed():
    result = ps.check(log(1 + exp(-(10**6))), 0)
    assert result.verdict == "undecided" and "too faint" in result.reason


def test_the_slip_in_an_inequality_is_named():
    assert ps.check(sigma**2 * eye, eye / sigma**2, ">=").difference.endswith("**4, or an inverse")
    assert ps.check(1.5, 2.5, ">=", tolerance=1e-7).difference == ""


def test_a_gap_that_floats_may_explain_says_so():
    assert "tolerance=" in ps.check(math.sqrt(2) * (1 + 1e-14), sqrt(2)).reason
    assert "tolerance=" in ps.check(1 - 0.95, Rational(1, 20)).reason


def test_a_float_that_looks_like_a_decimal_may_still_be_rounded():
    for result in ps.check(0.1 * x, Rational(0.1) * x), ps.check(math.log(5113), sp.log(5113)):
        assert (result.verdict, result.digits) == ("agrees", 15)
    assert not ps.check(0.5 * x, x / 2 * (1 + Rational(1, 10**18)))


def test_floats_in_a_model_do_not_refute_its_moments():
    from sympy.stats import Exponential, Poisson

    counts, waits = (
        ps.Model.iid(v, 1, []) for v in (Poisson("y", 2.37), Exponential("y", math.pi))
    )
    assert ps.check((counts.data[0, 0] - 2.37) ** 3, 2.37, model=counts).verdict == "proved"
    assert ps.check(waits.data[0, 0], 1 / sp.pi, model=waits).digits == 12
    assert not ps.check(waits.data[0, 0], 0.318309886, model=waits)


def test_an_expectation_is_only_tested_where_its_inverses_exist():
    theta = sp.MatrixSymbol("theta", M, 1)
    model = ps.Model.gaussian(H * theta, 1, theta)
    residual = model.data - H * (H.T * H).inv() * H.T * model.data
    assert ps.check(residual.T * residual, abs(N - M), model=model)


def test_moments_of_sympy_stats():
    from sympy.stats import Die, Variance

    assert ps.check(Variance(Die("d")), Rational(35, 12))


def test_conditions_and_tolerance():
    assert ps.check(Sum(x**k, (k, 0, oo)), 1 / (1 - x), assuming=Abs(x) < 1, seconds=30)
    assert ps.check(a**2 + a * b, a, assuming=sp.Eq(a + b, 1))
    assert ps.check(x, x, assuming=x**2 < -1).verdict == "undecided"
    matrix = np.random.default_rng(0).normal(size=(3, 3))
    assert ps.check(matrix @ np.linalg.inv(matrix), np.eye(3), tolerance=1e-12)
    assert not ps.check(matrix, matrix * (1 + 1e-9), tolerance=1e-12)


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=4), st.integers(1, 300))
def test_any_slip_in_a_product_is_refuted(roots, digits):
    product = sp.prod(exp(x) - root for root in roots)
    assert ps.check(product, product.expand() + Rational(1, 10**digits)).verdict == "refuted"


@pytest.mark.parametrize("bad", [("x + 1", x), (x, "__import__('os')"), (x,), (True,), (x, x, "~")])
def test_bad_input_is_refused(bad):
    with pytest.raises(ps.InputError):
        ps.check(*bad)


def test_the_time_limit_holds_in_any_thread_and_leaves_nothing_behind():
    u = sp.symbols("u:5")
    slow = Integral(exp(sin(sp.prod(u))), *((each, 0, 1) for each in u))
    found, threads = [], threading.active_count()
    worker = threading.Thread(target=lambda: found.append(ps.check(slow, 1, seconds=0.3)))
    start = time.process_time()
    worker.start()
    worker.join(120)
    found.append(ps.check(slow, 1, seconds=0.3))
    assert time.process_time() - start < 10
    assert [result.verdict for result in found] == ["undecided"] * 2
    assert "0.3 seconds" in found[0].reason
    assert threading.active_count() == threads and mpmath.mp.dps == 15


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        (Integral(sin(t**2), (t, 0, oo)), sqrt(pi / 8)),
        (Sum(exp(sp.I * k) / sqrt(k), (k, 1, oo)), sp.polylog(sp.S.Half, exp(sp.I))),
        (Sum(5000**k / sp.factorial(k), (k, 0, oo)), exp(5000)),
        (Integral(sp.Piecewise((1 / t, Abs(log(t) - 3) < 0.001), (0, True)), (t, 0, oo)), 0.002),
    ],
)
def test_what_quadrature_or_summation_could_miss_is_not_refuted(lhs, rhs):
    assert ps.check(lhs, rhs).verdict != "refuted"


def test_time_spent_waiting_does_not_count():
    assert within(0.05, lambda: time.sleep(0.3) or "done") == "done"


def test_towers_do_not_hang():
    assert ps.check(exp(exp(exp(x))) * exp(1), exp(exp(exp(x)) + 1))
    assert ps.check(Sum(3**k, (k, 0, 10**12)), 1).verdict == "undecided"
    assert not ps.check(a ** (10**10) + a ** (-(10**10)), sp.Max(a, 1 / a) ** 10**10, at={a: 3})


def test_expectations_by_moment_rules():
    m = sp.MatrixSymbol("m", N, 1)
    model = ps.Model.gaussian(m, sigma**2, m)
    data = model.data
    assert ps.check(data * data.T, m * m.T + sigma**2 * eye, model=model).verdict == "proved"
    assert ps.check(data * data.T, m * m.T + sigma * eye, model=model).verdict == "refuted"


def test_moment_rules_are_confirmed_by_a_sample(monkeypatch):
    model = ps.Model.gaussian(sp.Matrix([mu, mu]), sigma**2, mu)
    square = model.data[0, 0] ** 2
    assert "draws" in ps.check(square, mu**2 + sigma**2, model=model).accuracy
    monkeypatch.setattr("postselect.checking.expectation.expectation", lambda *_: mu**2)
    assert ps.check(square, mu**2, model=model).verdict == "undecided"


def test_conditional_expectations_by_quadrature():
    u = sp.Symbol("u", positive=True)
    model = ps.Model(log(a) - a * u, u, a)
    result = ps.check(u, 1 + 1 / a, model=model, given=u > 1, seconds=60)
    assert result and "quadrature" in result.method
    assert ps.check(u, 1 + 1 / a + Rational(1, 10**15), model=model, given=u > 1).counterexample


def test_expectations_by_sampling_state_their_error():
    model = ps.Model.gaussian(sp.Matrix([mu, mu]), sigma**2, mu)
    first, second = model.data[0, 0], model.data[1, 0]
    result = ps.check(sp.Max(first, second), mu + sigma / sqrt(pi), model=model)
    assert result.verdict == "agrees" and "standard error" in result.accuracy
    assert ps.check(first, mu + sigma / sqrt(pi), model=model, given=first > second)
    assert ps.check(sp.Max(first, second), mu + sigma / 2, model=model).verdict == "refuted"
    rare = sp.Piecewise((1, first + second > 2 * mu + 12 * sigma), (0, True))
    assert {ps.check(rare, p, model=model).verdict for p in (0, sp.erfc(6) / 2)} == {"undecided"}
    assert ps.check(1 / (first - second), 0, model=model).verdict == "undecided"
