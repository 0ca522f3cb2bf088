"""Lepski's rule on a large batch, beside NumPy's broadcast over all pairs."""

import numpy as np
from timing import Row, best_time

import postselect as ps


def all_pairs(T, s, block=512):
    J = len(s)
    allowed = np.where(np.triu(np.ones((J, J), bool), 1), 4 * s, np.inf)
    index = np.empty(len(T), int)
    for start in range(0, len(T), block):
        rows = T[start : start + block]
        passes = (np.abs(rows[:, :, None] - rows[:, None, :]) <= allowed).all(axis=2)
        index[start : start + block] = passes.argmax(axis=1)
    return index


def rows():
    rng = np.random.default_rng(0)
    sd = np.geomspace(0.05, 1, 16)
    s = ps.lepski.thresholds(sd, 0.05)
    T = rng.exponential(1, (10**6, 1)) / sd + sd * rng.standard_normal((10**6, 16))
    assert np.array_equal(ps.lepski.select(T, s).index, all_pairs(T, s))
    yield Row(
        "Lepski's rule, 10⁶ sequences of 16",
        "NumPy, all pairs in blocks",
        best_time(lambda: ps.lepski.select(T, s), 3),
        best_time(lambda: all_pairs(T, s), 3),
        goal=2,
    )
