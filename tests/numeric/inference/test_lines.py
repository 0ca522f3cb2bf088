"""Each rule's line agrees with the rule itself, asked at points along it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import postselect as ps
from postselect.numeric.inference.pieces import Pieces

seeds = st.integers(0, 2**32)


def agree(rng, x, rule, problem, points=60):
    """Under unit noise, a contrast of unit length is its own step."""
    steps, s = rng.normal(size=(2, len(x))), rng.normal(size=points) * rng.choice([0.2, 3], points)
    steps[0, ::2] = 0
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    chosen, solver = rule(x), problem.solver
    ((_, pieces),) = solver.targets(x[None], solver.select(x[None]), steps)
    for step, lower, upper in zip(steps, *Pieces.joined([pieces]), strict=True):
        kept = [int(np.array_equal(rule(x + t * step), chosen)) for t in s]
        assert [((lower < t) & (t < upper)).sum() for t in s] == kept


@given(seeds)
def test_order(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=5) * 1.7

    def rule(z):
        return np.argmin([(z[k:] ** 2).sum() + 2.3 * k for k in range(6)])

    agree(rng, z, rule, ps.order_selection(np.eye(5), 2.3, 1))


@given(seeds)
def test_thresholding_and_winner(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=4) * 2
    agree(rng, x, lambda x: abs(x) > 1.2, ps.thresholding(4, 1.2, 1))
    agree(rng, x, np.argmax, ps.winner(4, 1))


@given(seeds, st.integers(1, 8))
def test_top_k(seed, k):
    rng = np.random.default_rng(seed)
    agree(rng, rng.normal(size=9), lambda x: np.sort(np.argsort(x)[-k:]), ps.top_k(9, k, 1))


@given(seeds)
def test_lepski(seed):
    rng = np.random.default_rng(seed)
    T, s = rng.normal(size=5), np.linspace(0.1, 0.5, 5)
    agree(
        rng,
        T,
        lambda T: ps.lepski.select(T, s).index,
        ps.lepski.problem(np.eye(5), s),
        30,
    )


@given(seeds)
def test_lasso(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(7, 4)), rng.normal(size=7)
    solver = Lasso(1.5 / 7, fit_intercept=False, tol=1e-13, max_iter=10**6)

    def rule(y):
        return np.sign(solver.fit(X, y).coef_)

    agree(rng, y, rule, ps.lasso(X, 1.5, 1), 15)
