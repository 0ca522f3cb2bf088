"""Order selection and the winner, beside what a user would write with NumPy and SciPy."""

import numpy as np
from scipy import integrate, optimize, special, stats
from timing import Row, best_time

import postselect as ps

TRIALS = 10**6


def winner_probabilities(n):
    phi, problem = np.random.default_rng(0).normal(size=n), ps.winner(n, 1)

    def by_cdf():
        cov = np.eye(n - 1) + 1
        leads = [phi[k] - np.delete(phi, k) for k in range(n)]
        return [stats.multivariate_normal.cdf(lead, cov=cov) for lead in leads]

    def by_quadrature():
        def integrand(t):
            logs = special.log_ndtr(t - phi)
            return np.exp(logs.sum() - logs - (t - phi) ** 2 / 2) / np.sqrt(2 * np.pi)

        return integrate.quad_vec(integrand, -12, 12, epsabs=1e-10, epsrel=0)[0]

    ours = best_time(lambda: problem.probabilities(phi))
    others = [("SciPy's quad_vec", by_quadrature, 1e-9)]
    if n <= 10:
        others.append(("SciPy's multivariate normal cdf, to 1e-5 only", by_cdf, 1e-4))
    for name, theirs, tolerance in others:
        np.testing.assert_allclose(problem.probabilities(phi), theirs(), rtol=0, atol=tolerance)
        yield Row(f"winner: {n} probabilities", name, ours, best_time(theirs, 3), 2)


def winner_estimates(n=5, count=200):
    x, problem = np.random.default_rng(0).normal(size=(count, n)), ps.winner(n, 1)
    # Nearer to a tie, the root finder fails.
    x = x[np.diff(np.sort(x))[:, -1] > 0.3]
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)

    def one(row):
        k = row.argmax()

        def score(theta):
            u = nodes[:, None] + row[k] - np.delete(theta, k)
            logs = special.log_ndtr(u)
            law = special.softmax(logs.sum(axis=1) + nodes * (theta[k] - row[k]) + np.log(weights))
            pull = law @ np.exp(-u * u / 2 - logs) / np.sqrt(2 * np.pi)
            return row - theta + np.insert(pull, k, -pull.sum())

        return optimize.root(score, row, tol=1e-10).x

    def theirs():
        return [one(row) for row in x]

    np.testing.assert_allclose(problem.estimate(x, "psml").phi, theirs(), atol=1e-6)
    ours = best_time(lambda: problem.estimate(x, "psml"))
    beside = "SciPy's root with Gauss–Hermite"
    yield Row(f"winner: PSML of {len(x)} vectors of {n}", beside, ours, best_time(theirs, 3), 2)


def order_totals(columns):
    delta, problem = 4 * 0.7 ** np.arange(columns), ps.order_selection(np.eye(columns), "aic")
    calls = iter(range(100))

    def simulated():
        rng, counts, squares = np.random.default_rng(0), np.zeros(columns + 1), 0.0
        for _ in range(100):
            z = rng.normal(delta, 1, (TRIALS // 100, columns))
            order = np.pad(np.cumsum(z**2 - 2, axis=1), ((0, 0), (1, 0))).argmax(axis=1)
            counts += np.bincount(order, minlength=columns + 1)
            squares += np.sum((z * (np.arange(columns) < order[:, None]) - delta) ** 2)
        return counts / TRIALS, squares / TRIALS

    def exact():
        # A new φ each time, so that nothing is remembered.
        bound = problem.bound(delta + 1e-12 * next(calls), "naive")
        return bound.probabilities, bound.trace

    for found, expected in zip(exact(), simulated(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=5e-3, atol=2e-3)
    work = f"order: probabilities and MSE, {columns} columns"
    yield Row(work, "10⁶ trials, to 1e-3 only", best_time(exact, 2), best_time(simulated, 2), 1)


def rows():
    yield from winner_probabilities(5)
    yield from winner_probabilities(100)
    yield from winner_estimates()
    yield from order_totals(10)
    yield from order_totals(100)
