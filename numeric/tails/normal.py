"""Log probabilities of the standard normal law, in float64."""

import numpy as np
from scipy.special import log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.tails.logspace import log_integral, log_sub_exp

logcdf = log_ndtr


def logpdf(z: Array) -> Array:
    return -z / 2 * z - np.log(2 * np.pi) / 2


def loginterval(a: Array, b: Array) -> Array:
    """log P(a < Z <= b), which is NaN for a > b."""
    a, b = np.broadcast_arrays(a, b)
    # Mirror the interval to the left, where the cdf is the smaller tail.
    lo, hi = np.minimum(a, -b), np.minimum(b, -a)
    whole, excess = log_ndtr(hi), log_ndtr(lo)
    result = log_sub_exp(whole, excess)
    narrow = (whole - excess < 0.25) & (lo < hi)
    if narrow.any():
        result[narrow] = log_integral(logpdf, lo[narrow], hi[narrow])
    return np.where(a > b, np.nan, result)
