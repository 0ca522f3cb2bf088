"""Smoothing with a bandwidth for each point, beside smoothers that cross-validate a single one."""

from functools import partial

import numpy as np
from scipy.interpolate import make_smoothing_spline
from statsmodels.nonparametric.kernel_regression import KernelReg
from timing import Row, best_time

import postselect as ps


def lepski(t, y):
    return ps.lepski.smooth(t, y).estimate


def kernel(t, y):
    return KernelReg(y, t, "c", bw="cv_ls").fit()[0]


def spline(t, y):
    return make_smoothing_spline(t, y)(t)


def rows():
    rng = np.random.default_rng(0)
    for size, other, name in [
        (500, kernel, "statsmodels' `KernelReg`, cross-validated"),
        (500, spline, "SciPy's smoothing spline, by GCV"),
        (20_000, spline, "SciPy's smoothing spline, by GCV"),
    ]:
        t = np.arange(size) + rng.uniform(0, 0.8, size)
        truth = np.sin(7 * t / size) + 2 * (t > 0.6 * size)
        y = truth + 0.2 * rng.normal(size=size)
        assert np.mean((lepski(t, y) - truth) ** 2) < np.mean((other(t, y) - truth) ** 2)
        times = (best_time(partial(method, t, y), 2) for method in (lepski, other))
        yield Row(f"`ps.lepski.smooth`, {size:,} uneven times", name, *times, goal=2)
