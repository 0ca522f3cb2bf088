"""Section VII: many estimates, an exact risk, and growth with N."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import chi2, ncx2
from timing import Row, best_time

import postselect as ps

RNG = np.random.default_rng(11)
H, SIGMA, GAMMA, DF = RNG.normal(size=(4, 2)), 1.3, 5.99, 2
PERP = np.eye(4) - H @ np.linalg.pinv(H)
PHI = PERP @ RNG.normal(size=4)
PHI *= SIGMA * np.sqrt(GAMMA - 1) / np.linalg.norm(PHI)  # About half the trials select each.

# Each timed call has a threshold not seen before, so that none finds its table ready.
thresholds = (GAMMA * (1 + 1e-13 * step) for step in itertools.count())


def least_squares(x):
    residual = x @ PERP
    small = np.einsum("ij,ij->i", residual, residual) <= GAMMA * SIGMA**2
    return x - small[:, None] * residual


def scipy_newton(x, floor, tuned=False):
    """(90) or (92) along the residual. If `tuned`, each row stops as early as 1e-9 allows."""
    residual = x @ PERP
    t = np.sqrt(np.einsum("ij,ij->i", residual, residual)) / SIGMA
    rows = np.flatnonzero(t**2 > GAMMA)
    rho = np.where(t**2 > GAMMA, t, 0)
    while len(rows):
        r = rho[rows]
        tail, tail2, tail4 = (ncx2.sf(GAMMA, DF + more, r**2) for more in (0, 2, 4))
        g = (tail2 - tail) / (tail + floor)
        bend = (tail4 - 2 * tail2 + tail) / (tail + floor) - g**2
        step = (r * (1 + g) - t[rows]) / (1 + g + r**2 * bend)
        rho[rows] = r - step
        rows = rows[np.abs(step) > 1e-6] if tuned else rows[: len(rows) * (abs(step).max() > 1e-9)]
    return x - (1 - rho / t)[:, None] * residual


def estimates():
    x = PHI + SIGMA * RNG.normal(size=(10**6, 4))
    for name, floor in (("psml", 0), ("msnl", chi2.cdf(GAMMA, DF))):

        def ours(name=name):
            return ps.subspace_detection(H, next(thresholds), SIGMA).estimate(x, name).phi

        work, time = f"10⁶ {name.upper()} estimates, set-up included", best_time(ours)
        for tuned, beside, goal in (
            (False, "vectorised Newton on `scipy.stats.ncx2`", 50),
            (True, "the same, dropping each row once it settles", None),
        ):
            newton = partial(scipy_newton, x, floor, tuned)
            assert_allclose(ours(), newton(), rtol=0, atol=1e-9)
            yield Row(work, beside, time, best_time(newton, 1), goal)
        plain = best_time(lambda: least_squares(x))
        yield Row(work, "least squares after the same test", time, plain, 1 / 1.5)


def risk():
    def exact():
        return ps.subspace_detection(H, next(thresholds), SIGMA).risk(PHI, "psml").trace

    def simulated():
        return ps.subspace_detection(H, next(thresholds), SIGMA).simulate(PHI, "psml")

    assert abs(exact() - simulated().trace) < 5 * simulated().trace_se
    work = "exact PSML risk at a new threshold"
    yield Row(work, "our simulation of 10⁶ trials", best_time(exact), best_time(simulated, 3), 10)


def growth():
    def case(size):
        matrix, x = RNG.normal(size=(size, 5)), 1.2 * RNG.normal(size=size)

        def work():
            problem = ps.subspace_detection(matrix, size * next(thresholds) / GAMMA, 1)
            return problem.bound(x / 10, "selective").trace, problem.estimate(x, "psml")

        time = best_time(work)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return time, peak

    (large, large_peak), (small, small_peak) = case(50_000), case(5_000)
    beside = f"N = 5,000, which takes 1/{large_peak / small_peak:.1f} of the memory"
    yield Row("bound's trace and estimate, N = 50,000", beside, large, small, 1 / 10)


def rows():
    yield from estimates()
    yield from risk()
    yield from growth()
