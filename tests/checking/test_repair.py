# ruff: noqa: E501
import pickle
import random

import numpy as np
import pytest
import sympy as sp
from sympy import Determinant, Sum, Trace, exp, log

import postselect as ps
from postselect.checking import edits
from postselect.checking.nodes import derivative, expected

N, M = sp.symbols("N M", integer=True, positive=True)
k, t, p = sp.Symbol("k", integer=True), sp.Symbol("t", real=True), sp.Symbol("p", positive=True)
A, B, H = ps.real_matrix("A", N, N), ps.real_matrix("B", N, N), ps.real_matrix("H", N, M)
C, W = ps.positive_definite("C", N), ps.positive_definite("W", M)
a, b, u, w = *(ps.real_matrix(s, N) for s in "ab"), *(ps.complex_matrix(s, N) for s in "uw")
eye, hat = sp.Identity(N), H * (H.T * H).I * H.T


@pytest.mark.parametrize(
    ("words", "statement"),
    [
        ("an inverse: on the right, W in", ((C + H * W * H.T).I * H, C.I * H * (W + H.T * C.I * H).I * W.I)),
        ("M in M + N should be -M", (Trace(eye - hat), N + M)),
        ("u.T in", (abs(Trace(u.H * w)) ** 2, Trace(w.H * u * u.T * w))),
        ("should be t**N", (Sum(t**k, (k, 0, N - 1)), (1 - t ** (N + 1)) / (1 - t))),
        ("it holds if A is symmetric", (derivative(Trace(a.T * A * a), a), 2 * A * a)),
        ("it holds if A and B commute", ((A + B) * (A + B), A * A + 2 * A * B + B * B)),
        ("it holds if H is square", (hat, eye)),
        ("convention", (derivative(log(Determinant(C)), C), 2 * C.I - sp.HadamardProduct(C.I, eye))),
        ("a missing factor N", (Trace(A) ** 2, Trace(A.T * A), "<=")),
        (">= should be <=", (hat, eye, ">=")),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)  # fmt: skip
def test_the_slip_is_located(words, statement):
    assert words in ps.check(*statement).repair


def test_a_slip_beside_an_expectation():
    law = {b: ps.Model.gaussian(a, C, [])}
    assert "a sign" in ps.check(expected(b * b.T), C - a * a.T, model=law).repair


def test_there_is_no_repair_for_what_holds_or_is_far_off():
    assert ps.check(hat * hat, hat).repair is None
    assert ps.check(exp(t), t**3 + 7 * t + 5).repair is None
    assert ps.check(2.5, 5).repair is None


def test_the_repair_is_printed_and_survives_pickling():
    result = pickle.loads(pickle.dumps(ps.check(A * B, (A * B).T)))
    assert "transpose" in result.repair and result.repair in repr(result)


MUTANTS = 6
TRUE = [
    (Determinant(A + a * b.T), (1 + Trace(b.T * A.I * a)) * Determinant(A), "=="),
    ((C + p * a * a.T).I * a, C.I * a / (1 + p * Trace(a.T * C.I * a)), "=="),
    (abs(Trace(u.H * w)) ** 2, Trace(w.H * u * u.H * w), "=="),
    (Sum(k * t**k, (k, 0, N)) * (1 - t) ** 2, t - (N + 1) * t ** (N + 1) + N * t ** (N + 2), "=="),
    (Trace(A) ** 2, N * Trace(A.T * A), "<="),
    (log(Determinant(C)), Trace(C) - N, "<="),
    (Sum(1 / k, (k, 1, N)), 1 + log(N), "<="),
]


def is_false(lhs, rhs, relation, rng):
    """By a search in float64 that shares no points and no arithmetic with the checker."""
    for _ in range(60):
        n, noise = rng.choice([1, 2, 3, 6, 12]), 10.0 ** rng.choice([0, -3])
        root, square = (np.eye(n) + noise * rng.normal(size=(n, n)) for _ in range(2))
        values = {A: square, C: root @ root.T, t: rng.normal(), p: rng.exponential(), N: int(n)}
        values |= {v: rng.normal(size=n) for v in (a, b)}
        values |= {v: rng.normal(size=n) + 1j * rng.normal(size=n) for v in (u, w)}
        try:
            left, right = ps.lambdify(list(values), [lhs, rhs])(*values.values())
        except (ValueError, TypeError):
            continue
        gap = np.abs(left - right).max() if relation == "==" else np.real(left - right)
        if gap > 1e-5 * (1 + np.abs(left).max()):
            return True
    return False


@pytest.mark.parametrize("seed", range(len(TRUE)))
def test_no_false_mutant_of_a_true_statement_is_passed(seed):
    lhs, rhs, relation = TRUE[seed]
    symbols = list(sp.ordered(rhs.free_symbols))
    tiers = edits.signs, edits.common_changes, edits.missing_symbols, edits.rare_changes
    pool = [(at, new) for at in edits.places(rhs) for f in tiers for _, new in f(at, symbols)]
    rng, false = np.random.default_rng(seed), 0
    assert ps.check(lhs, rhs, relation)
    for at, new in random.Random(seed).sample(pool, MUTANTS):
        mutant = at.whole_with(new)
        result = ps.check(lhs, mutant, relation)
        false += result.verdict == "refuted"
        assert not (result and is_false(lhs, mutant, relation, rng)), mutant
    assert false
