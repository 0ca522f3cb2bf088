"""Intervals after selection, beside lassoinf, whose answers are good to about four digits."""

import warnings

import numpy as np
from lassoinf import LassoInference
from lassoinf.bivariate_normal import TruncBivariateNormal
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from timing import Row, best_time

import postselect as ps


def unknown_sigma():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 5))
    data = X[:, 0] + rng.normal(size=(200, 30))
    for problem in (ps.lasso(X, 5, "unknown"), ps.order_selection(X, "aic", "unknown")):
        ours = best_time(lambda: problem.infer(data), 2)  # noqa: B023
        loop = best_time(lambda: [problem.infer(row) for row in data], 1)  # noqa: B023
        work = f"Intervals with unknown σ, {problem.name}, 200 vectors"
        yield Row(work, "our single calls in a loop", ours, loop)


def rows():
    yield from unknown_sigma()
    y, winner = np.arange(5.0), ps.winner(5, 1)

    def their_winner():
        law = TruncBivariateNormal(a_coeff=1, b_coeff=1, L=3, U=np.inf, sig_omega=0, sig_x=1)
        return law.equal_tailed_interval(4.0, alpha=0.05)

    assert np.allclose(winner.infer(y).interval[0], their_winner(), atol=1e-5)
    times = best_time(lambda: winner.infer(y), 20), best_time(their_winner)
    yield Row("One interval for the winner", "lassoinf", *times, goal=10)

    batch = np.random.default_rng(0).normal(size=(10**4, 5))
    loop = 10 * best_time(lambda: [winner.infer(row) for row in batch[:1000]], 2)
    work, ours = "Intervals for 10⁴ winners", best_time(lambda: winner.infer(batch))
    yield Row(work, "our single calls in a loop", ours, loop, goal=20)

    X, y = load_diabetes(return_X_y=True)
    y, Q, penalty = (y - y.mean()) / 54, X.T @ X, 2.0

    def our_lasso():
        return ps.lasso(X, penalty, 1).infer(y).interval

    def their_lasso():
        b = Lasso(penalty / len(y), fit_intercept=False, tol=1e-10).fit(X, y).coef_
        given = b, Q @ b - X.T @ y, Q, np.full(len(b), penalty), None, None, X.T @ y, Q
        with warnings.catch_warnings(action="ignore"):  # It adds a little noise, and says so.
            found = LassoInference(*given, scalar_noise=0).summary_
        return found[["lower_conf", "upper_conf"]].to_numpy()

    assert np.allclose(our_lasso(), their_lasso(), atol=0.05)
    work = "The lasso on the diabetes data, fit and intervals"
    yield Row(work, "lassoinf", best_time(our_lasso), best_time(their_lasso), goal=10)
