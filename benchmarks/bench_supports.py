"""Thresholding and the lasso, beside what SciPy and scikit-learn offer for the same numbers."""

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr
from sklearn.linear_model import Lasso
from timing import Row, best_time

import postselect as ps


def psml_by_roots(x, c):
    def score(theta, t):
        densities = np.exp(-((c - theta) ** 2) / 2) - np.exp(-((c + theta) ** 2) / 2)
        return t - theta - densities / np.sqrt(2 * np.pi) / (ndtr(theta - c) + ndtr(-theta - c))

    t = np.abs(kept := x[np.abs(x) > c])
    return np.sign(kept) * find_root(score, (0, t + 1), args=(t,), tolerances={"xrtol": 1e-10}).x


def supports_by_fits(X, Y, penalty):
    model = Lasso(penalty / len(X), fit_intercept=False, precompute=True, tol=1e-12, max_iter=10**5)
    return model.fit(X, Y.T).coef_ != 0


def rows():
    rng = np.random.default_rng(0)
    x, problem = 2.5 * rng.normal(size=10**6), ps.thresholding(10**6, 2, 1)
    assert np.allclose(problem.estimate(x, "psml").theta, psml_by_roots(x, 2), rtol=0, atol=1e-8)
    yield Row(
        "PSML after thresholding 10⁶ coordinates",
        "SciPy's vectorised find_root",
        best_time(lambda: problem.estimate(x, "psml"), 3),
        best_time(lambda: psml_by_roots(x, 2), 3),
        goal=2,
    )
    X = rng.normal(size=(50, 10))
    Y, lasso = X[:, :3].sum(axis=1) + rng.normal(size=(5000, 50)), ps.lasso(X, 10)
    for name, y, goal in (("one vector", Y[0], None), ("5,000 vectors", Y, 2)):
        assert np.array_equal(lasso.select(y), supports_by_fits(X, y, 10))
        yield Row(
            f"The lasso's confirmed support, 50 × 10, {name}",
            "scikit-learn's Lasso, unconfirmed",
            best_time(lambda y=y: lasso.select(y), 3),
            best_time(lambda y=y: supports_by_fits(X, y, 10), 3),
            goal=goal,
        )
