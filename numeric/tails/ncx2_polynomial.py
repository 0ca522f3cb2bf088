"""The noncentral χ² for one moderate df, where the Poisson mixture is a fixed polynomial.

With a = df/2, y = x/2 and m = nc/2, the density is a power series in my, and for one x each tail
is a power series in m. The coefficients are positive and are cached. The limits below keep every
factor inside float64's range, so that the only log is the last step.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import gammaincc

from postselect.numeric.arrays import Array

LARGEST = 512.0
"""The largest x and nc served. A power of two, so that scaling by it is exact."""

_WIDTH = 16
_ONE_THREAD = 2**18  # A larger product wakes BLAS's threads, which costs more than it saves.
_ORDERS = np.arange(1.0, 28 * _WIDTH)


def serves(x: Array, df: float, nc: Array) -> Array:
    """The points within the limits, at which the central density is far from underflow."""
    if not 1e-3 <= df <= 200:
        return np.array(False)
    a = df / 2
    least = 2 * math.exp((math.lgamma(a + 1) - 300) / max(a, 1))
    x_fits, nc_fits = (x >= least) & (x <= LARGEST), (nc >= 0) & (nc <= LARGEST)
    if not x.ndim and x_fits:
        return nc_fits  # NumPy is slow to combine one truth value with many.
    return x_fits & nc_fits


def _peak(a: float, my: float) -> float:
    """The order of the density's largest term."""
    return math.sqrt(a * a / 4 + my) - a / 2


def _rows_needed(peak: float) -> int:
    """Past their peak, the terms of all three series fall faster than a Poisson law's."""
    return math.ceil((peak + 8.5 * math.sqrt(peak) + 12) / _WIDTH)


def _polynomials(coefficients: Array, t: Array) -> Array:
    """Coefficients (rows, series, _WIDTH) at t: one matrix product, then Horner's rule on rows."""
    matrix = coefficients.reshape(-1, _WIDTH)
    # One allocation: the allocator would hand two back to the system, and fault them in again.
    scratch = np.empty((_WIDTH + len(matrix), len(t)))
    powers, rows = scratch[:_WIDTH], scratch[_WIDTH:]
    powers[0], powers[1] = 1, t
    for known in (1, 2, 4):
        np.multiply(powers[1 : known + 1], powers[known], out=powers[known + 1 : 2 * known + 1])
    np.multiply(powers[1:8], powers[8], out=powers[9:])
    stride = powers[8] * powers[8]
    columns = _ONE_THREAD // matrix.size
    for start in range(0, len(t), columns):
        part = slice(start, start + columns)
        np.matmul(matrix, powers[:, part], out=rows[:, part])
    rows = rows.reshape(*coefficients.shape[:2], -1)
    total = rows[-1]
    for row in rows[-2::-1]:
        total *= stride
        total += row
    return total


def _running_product(first: float, ratios: Array) -> Array:
    return np.concatenate([[first], ratios]).cumprod()


def _in_rows(*series: Array) -> Array:
    stacked = np.stack([coefficients.reshape(-1, _WIDTH) for coefficients in series], axis=1)
    # Subnormal numbers are slow, and these terms never count.
    return np.where(stacked < 1e-290, 0, stacked)


@lru_cache(maxsize=256)
def _density_coefficients(a: float) -> Array:
    return _in_rows(_running_product(1, (LARGEST / 2) ** 2 / (_ORDERS * (a + (_ORDERS - 1)))))


@lru_cache(maxsize=256)
def _tail_coefficients(a: float, y: float) -> Array:
    # The gamma cdfs of shapes a + j and a + j + 1 differ by steps[j].
    steps = _running_product(y**a * math.exp(-y) / (a * math.gamma(a)), y / (a + _ORDERS))
    below = steps[::-1].cumsum()[::-1]
    above = np.concatenate([[gammaincc(a, y)], steps[:-1]]).cumsum()
    poisson = _running_product(1, LARGEST / 2 / _ORDERS)
    return _in_rows(poisson * below, poisson * above)


def logpdf(x: Array, df: Array, nc: Array) -> Array:
    a, y, m = float(df) / 2, x / 2, nc / 2
    my = np.atleast_1d(m * y)
    coefficients = _density_coefficients(a)[: _rows_needed(_peak(a, my.max()))]
    (total,) = _polynomials(coefficients, my / (LARGEST / 2) ** 2)
    return np.log(total * np.exp(-m) * (y**a / math.gamma(a) * np.exp(-y) / x))


def logtail(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    a, y, nc = float(df) / 2, float(x) / 2, np.atleast_1d(nc)
    m = float(nc.max()) / 2
    coefficients = _tail_coefficients(a, y)[: _rows_needed(max(m, _peak(a, m * y)))]
    below, above = _polynomials(coefficients, nc / LARGEST)
    # The tails sum to 1, so their odds give either log, with no cancellation on either side.
    return -np.log1p(below / above if upper else above / below)
