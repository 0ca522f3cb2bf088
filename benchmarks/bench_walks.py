"""Rules whose regions are walked, beside sicore, which gives p-values and no intervals.

sicore searches a line with a function that the user writes. Those here are vectorised over the
columns. It asks for NumPy 1, but runs on NumPy 2: `pip install --no-deps sicore tqdm`.
"""

from importlib.util import find_spec

import numpy as np
from scipy import stats
from sklearn.linear_model import LassoCV
from timing import Row, best_time

import postselect as ps


def stepwise_piece(X, steps, a, b, z):
    """The set chosen on a + b·z, and the stretch on which its order and signs hold."""
    left, chosen, lower, upper = X.copy(), [], -np.inf, np.inf
    for _ in range(steps):
        free = np.setdiff1d(np.arange(X.shape[1]), chosen)
        lengths = np.sqrt(np.einsum("ij,ij->j", left, left))[free]
        scores = (np.stack([a, b]) @ left)[:, free] / lengths
        best = np.abs([1, z] @ scores).argmax()
        own = scores[:, [best]] * np.sign([1, z] @ scores[:, best])
        slack, rate = np.hstack([own - scores, own + scores])
        lower = np.max(-slack[rate > 1e-12] / rate[rate > 1e-12], initial=lower)
        upper = np.min(-slack[rate < -1e-12] / rate[rate < -1e-12], initial=upper)
        chosen.append(free[best])
        q = left[:, free[best]] / lengths[best]
        left -= np.outer(q, q @ left)
    return sorted(chosen), [[lower, upper]]


def their_p_values(X, y, steps):
    from sicore import SelectiveInferenceNorm

    chosen = stepwise_piece(X, steps, y, 0 * y, 0)[0]
    found = [
        SelectiveInferenceNorm(y, 1.0, contrast / np.linalg.norm(contrast)).inference(
            lambda a, b, z: stepwise_piece(X, steps, a, b, z),
            lambda model: model == chosen,
            inference_mode="exhaustive",
        )
        for contrast in np.linalg.pinv(X[:, chosen])
    ]
    # Its two-sided p-value is by |z|, so the equal-tailed one is taken from its region.
    p_values = []
    for each in found:
        ends = np.array(each.truncated_intervals) * np.sign(each.stat)
        beyond, whole = (
            np.abs(np.diff(stats.norm.sf(e))).sum() for e in (ends.clip(abs(each.stat)), ends)
        )
        p_values.append(2 * min(beyond / whole, 1 - beyond / whole))
    return p_values


def stepwise(size, columns, steps):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, columns))
    y = X[:, :3].sum(axis=1) * 3 / size**0.5 + rng.normal(size=size)
    theirs = []
    their_time = best_time(lambda: theirs.extend(their_p_values(X, y, steps)), 1)
    assert np.allclose(ps.forward_stepwise(X, steps, 1).infer(y).p_value, theirs, atol=1e-6)
    ours = best_time(lambda: ps.forward_stepwise(X, steps, 1).infer(y), 3)
    work = f"{steps} stepwise steps on {size:,} × {columns}, with intervals"
    return Row(work, "sicore, p-values only", ours, their_time, goal=10)


def rows():
    if find_spec("sicore"):
        yield stepwise(100, 20, 5)
        yield stepwise(1000, 200, 10)

    rng = np.random.default_rng(1)
    X, penalties = rng.normal(size=(200, 50)), np.geomspace(100, 1, 20)
    y = X[:, :5].sum(axis=1) / 2 + rng.normal(size=200)
    peer = LassoCV(alphas=penalties / 200, cv=5, fit_intercept=False, tol=1e-10)
    ours = ps.lasso_cv(X, penalties, 5, 1).estimate(y, "msl")
    assert np.allclose(ours.coefficients, peer.fit(X, y).coef_, atol=1e-6)
    times = (
        best_time(lambda: ps.lasso_cv(X, penalties, 5, 1).infer(y), 3),
        best_time(lambda: peer.fit(X, y)),
    )
    yield Row("Cross-validated lasso on 200 × 50, with intervals", "LassoCV, one fit", *times)

    x = rng.normal(size=10**5) + 4 * (np.arange(10**5) < 5000)

    def adjusted():
        return stats.false_discovery_control(2 * stats.norm.sf(np.abs(x))) <= 0.1

    assert np.array_equal(ps.benjamini_hochberg(len(x), 0.1, 1).select(x), adjusted())
    ours = best_time(lambda: ps.benjamini_hochberg(len(x), 0.1, 1).select(x))
    yield Row("Discoveries among 100,000", "SciPy", ours, best_time(adjusted), goal=2)
