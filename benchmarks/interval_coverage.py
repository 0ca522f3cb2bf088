"""The simulated coverage that docs/data.md quotes: python benchmarks/interval_coverage.py"""

from contextlib import suppress

import numpy as np
import statsmodels.api as sm
from scipy.special import expit

import postselect as ps


def shares(results, targets):
    """How often the 95% intervals hold their targets: after selection, and naive."""
    limits = np.concatenate([np.c_[r.interval, r.naive_interval] for r in results])
    truth = np.concatenate([targets(r.selected) for r in results])[:, None]
    own, naive = np.mean((limits[:, ::2] < truth) & (truth < limits[:, 1::2]), axis=0)
    return f"{own:.1%} (naive {naive:.1%}) of {len(truth):,} intervals"


def unknown_sigma(rule, df, rng):
    X = rng.normal(size=(4 + df, 4))
    mean = X @ [1, 0.4, 0, 0]
    problem = rule(X, 2 if rule is ps.order_selection else len(X) ** 0.5, "unknown")

    def targets(selected):
        return np.linalg.lstsq(X[:, selected if np.ndim(selected) else slice(selected)], mean)[0]

    return shares(problem.infer(rng.normal(mean, 0.7, (5000, len(X)))), targets)


def binomial(size, rng):
    X = rng.normal(size=(size, 10))
    chances = expit(X[:, :3] @ [1, -0.5, 0.25] - 0.5)
    problem = ps.lasso(X, 0.6 * size**0.5, family="binomial", intercept=True)

    def targets(selected):
        model = sm.GLM(chances, np.c_[np.ones(size), X[:, selected]], sm.families.Binomial())
        return model.fit(method="newton").params[1:]

    results = []
    for y in rng.random((1000, size)) < chances:
        with suppress(ps.ConvergenceError):  # The classes are separated.
            results.append(problem.infer(y))
    return f"{shares(results, targets)}; {1000 - len(results)} runs refused"


if __name__ == "__main__":
    for rule in (ps.order_selection, ps.lasso):
        for df in (2, 6, 24):
            print(rule.__name__, df, unknown_sigma(rule, df, np.random.default_rng(df)), flush=True)
    for size in (50, 200, 1000):
        print("binomial", size, binomial(size, np.random.default_rng(size)), flush=True)
