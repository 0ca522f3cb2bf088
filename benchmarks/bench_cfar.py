"""PSML after the F test, beside a spline through SciPy's noncentral F."""

import numpy as np
from scipy import interpolate, stats
from timing import Row, best_time

import postselect as ps


def by_spline(x, Q, smaller, threshold):
    """The likelihood equations give the data's angle explicitly from √λ, so invert that."""
    (size, larger), y = Q.shape, x @ Q
    r, nu, rho = larger - smaller, size - larger, np.linspace(1e-3, 40, 4000)
    raised = stats.ncf.sf(threshold * r / (r + 2), r + 2, nu, rho**2)
    m = rho * raised / stats.ncf.sf(threshold, r, nu, rho**2)
    u = np.sqrt(size + rho * m)
    kept = interpolate.CubicSpline(m / u, rho / m)
    tested, rss = np.sum(y[:, smaller:] ** 2, axis=1), np.sum((x - y @ Q.T) ** 2, axis=1)
    share = kept(np.sqrt(tested / (tested + rss))) * (tested * nu > threshold * r * rss)
    y[:, smaller:] *= share[:, None]
    return y @ Q.T


def rows():
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(rng.normal(size=(24, 5)))[0]
    problem = ps.subspace_detection(Q[:, :2], 4, "unknown", within=Q)
    for count in (1, 200_000):
        x = 4 * Q[:, 3] + rng.normal(size=(count, 24))
        ours = lambda: problem.estimate(x, "psml").phi  # noqa: B023, E731
        theirs = lambda: by_spline(x, Q, 2, 4)  # noqa: B023, E731
        assert np.allclose(ours(), theirs(), atol=1e-8)
        work = f"PSML after the F test, {count:,} × 24"
        yield Row(work, "a spline through scipy.stats.ncf", best_time(ours), best_time(theirs))
