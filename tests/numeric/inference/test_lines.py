"""Each rule's line agrees with the rule itself, asked at points along it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import postselect as ps
from postselect.numeric.inference import lines

seeds = st.integers(0, 2**32)


def agree(rng, x, rule, line, points=60):
    steps, s = rng.normal(size=(2, len(x))), rng.normal(size=points) * rng.choice([0.2, 3], points)
    steps[0, ::2] = 0
    chosen = rule(x)
    for step, lower, upper in zip(steps, *line(steps, chosen), strict=True):
        kept = [int(np.array_equal(rule(x + t * step), chosen)) for t in s]
        assert [((lower < t) & (t < upper)).sum() for t in s] == kept


@given(seeds)
def test_order(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=5) * 1.7

    def rule(z):
        return np.argmin([(z[k:] ** 2).sum() + 2.3 * k for k in range(6)])

    agree(rng, z, rule, lambda steps, k: lines.order(z, steps, 2.3, k))


@given(seeds)
def test_thresholding_and_winner(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=4) * 2
    agree(rng, x, lambda x: abs(x) > 1.2, lambda steps, k: lines.thresholding(x, steps, 1.2, k))
    agree(rng, x, np.argmax, lambda steps, k: lines.winner(x, steps, k))


@given(seeds)
def test_lepski(seed):
    rng = np.random.default_rng(seed)
    T, s = rng.normal(size=5), np.linspace(0.1, 0.5, 5)
    agree(
        rng,
        T,
        lambda T: ps.lepski.select(T, s).index,
        lambda d, j: lines.lepski(T, d, 4 * s, j),
        30,
    )


@given(seeds)
def test_lasso(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(7, 4)), rng.normal(size=7)
    solver = Lasso(1.5 / 7, fit_intercept=False, tol=1e-13, max_iter=10**6)

    def rule(y):
        return np.sign(solver.fit(X, y).coef_)

    agree(rng, y, rule, lambda steps, signs: lines.lasso(y, steps, X, 1.5, signs), 15)
