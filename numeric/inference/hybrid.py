"""Hybrid intervals: conditional on the selection, and on every estimate being near its own mean.

Offsets are as in `truncated`. The estimate lies within c of its mean, with c the 1 − β quantile of
the largest |Z| over all entries, and each tail is then (α − β)/(2(1 − β)).
"""

import math

import numpy as np
from scipy.special import log_ndtr, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Pieces
from postselect.numeric.inference.truncated import log_odds
from postselect.numeric.noise import Noise
from postselect.numeric.sampling.clouds import most_samples, sobol_normals

SHARE = 0.1
"""β over α."""
HALVINGS = 48


def largest_error(noise: Noise, beta: float) -> float:
    """c. Under correlated noise it is sampled; its value for independent noise bounds it."""
    independent = float(-ndtri(-math.expm1(math.log1p(-beta) / noise.size) / 2))
    samples = min(2**18, most_samples(noise.size))
    if noise.is_independent or beta * samples < 500:
        return independent
    root = np.linalg.cholesky(noise.matrix_shape) * (noise.sigma / noise.sd)[:, None]
    errors = sobol_normals(samples, noise.size, np.random.default_rng(0)) @ root.T
    return min(float(np.quantile(np.abs(errors).max(axis=1), 1 - beta)), independent)


def limits_and_p_value(
    region: Pieces, null: Array, level: float, noise: Noise
) -> tuple[Array, Array]:
    """Each row's (lower limit, median, upper limit), and log p for m = `null`."""
    beta = SHARE * (1 - level)
    c, tail = largest_error(noise, beta), (1 - level - beta) / (1 - beta) / 2

    def odds(m: Array) -> Array:
        near = Pieces(*np.clip(region, (m - c)[:, None], (m + c)[:, None]))
        return log_odds(near, m)

    limits = np.empty((len(null), 3))
    for column, side in enumerate((-1, 0, 1)):
        wanted, m = side * (math.log1p(-tail) - math.log(tail)), np.zeros(len(null))
        for halving in range(1, HALVINGS):
            m -= np.where(odds(m) > wanted, c, -c) / 2**halving
        limits[:, column] = m
    # In a tie the selection says nothing, and the bound on all the errors is what is left.
    limits[is_tied := ~np.isfinite(odds(0 * null))] = -c, np.nan, c
    conditional = np.where(
        is_tied, 1, 2 / (1 + np.exp(np.abs(odds(null.clip(-c, c))).clip(max=700)))
    )
    beyond = np.minimum(math.log(2 * noise.size) + log_ndtr(-np.abs(null)), math.log(beta))
    return limits, np.where(np.abs(null) < c, np.log(beta + (1 - beta) * conditional), beyond)
