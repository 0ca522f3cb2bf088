"""Log probabilities of the noncentral χ² in float64: each point goes to the method that suits it.

The contour and the series cover the whole domain between them. The polynomial and Hankel's
expansion are quicker routes to the same numbers, for the cases that estimators meet most.
"""

from functools import partial

import numpy as np

from postselect.numeric.arrays import Array, to_mpmath, working_digits
from postselect.numeric.tails import (
    ncx2_contour,
    ncx2_hankel,
    ncx2_mpmath,
    ncx2_polynomial,
    ncx2_series,
)
from postselect.numeric.tails.blocks import Method, either, in_blocks
from postselect.numeric.tails.logspace import log_integral, log_sub_exp


def _anywhere(hankel: Method, contour: Method, series: Method, edge: Method) -> Method:
    def by_radius(x: Array, df: Array, nc: Array) -> Array:
        large = df * df / 4 + x * nc >= ncx2_contour.LEAST_RADIUS**2
        return either(large, contour, series, x, df, nc)

    def inside(x: Array, df: Array, nc: Array) -> Array:
        return either(ncx2_hankel.serves(x, df, nc), hankel, by_radius, x, df, nc)

    def outside(x: Array, df: Array, nc: Array) -> Array:
        undefined = np.isnan(x) | ~(df > 0) | ~(nc >= 0) | (x == np.inf) & np.isinf(df + nc)
        return np.where(undefined, np.nan, edge(x, df, nc))

    def method(*args: Array) -> Array:
        x, df, nc = np.broadcast_arrays(*np.atleast_1d(*args))
        finite = np.maximum(x, np.maximum(df, nc)) < np.inf
        return either(finite & (x > 0) & (df > 0) & (nc >= 0), inside, outside, x, df, nc)

    return method


def _density_at_edge(x: Array, df: Array, nc: Array) -> Array:
    at_zero = np.where(df == 2, -nc / 2 - np.log(2), np.where(df < 2, np.inf, -np.inf))
    return np.where(x == 0, at_zero, -np.inf)


def _tail_at_edge(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    return np.where((x == np.inf) == upper, -np.inf, 0.0)


_any_density = _anywhere(
    ncx2_hankel.logpdf, ncx2_contour.logpdf, ncx2_series.logpdf, _density_at_edge
)
_TAILS = (ncx2_hankel.logtail, ncx2_contour.logtail, ncx2_series.logtail, _tail_at_edge)
_any_tail = {
    upper: _anywhere(*(partial(tail, upper=upper) for tail in _TAILS)) for upper in (False, True)
}


def _density(x: Array, df: Array, nc: Array) -> Array:
    if df.ndim:
        return _any_density(x, df, nc)
    quick = ncx2_polynomial.serves(x, float(df), nc)
    return either(quick, ncx2_polynomial.logpdf, _any_density, x, df, nc)


def _tail(x: Array, df: Array, nc: Array, upper: bool) -> Array:
    if x.ndim or df.ndim:
        return _any_tail[upper](x, df, nc)
    quick = ncx2_polynomial.serves(x, float(df), nc)
    polynomial = partial(ncx2_polynomial.logtail, upper=upper)
    return either(quick, polynomial, _any_tail[upper], x, df, nc)


def logpdf(x: Array, df: Array, nc: Array) -> Array:
    return in_blocks(_density, x, df, nc)


def logcdf(x: Array, df: Array, nc: Array) -> Array:
    return in_blocks(partial(_tail, upper=False), x, df, nc)


def logsf(x: Array, df: Array, nc: Array) -> Array:
    return in_blocks(partial(_tail, upper=True), x, df, nc)


def loginterval(lo: Array, hi: Array, df: Array, nc: Array) -> Array:
    """log P(lo < T <= hi), which is NaN for lo > hi."""
    below_hi, above_lo = logcdf(hi, df, nc), logsf(lo, df, nc)
    whole = np.minimum(below_hi, above_lo)
    excess = np.where(below_hi < above_lo, logcdf(lo, df, nc), logsf(hi, df, nc))
    result = log_sub_exp(whole, excess)
    cancelled = (whole - excess < 0.05) & (lo < hi)
    if cancelled.any():
        args = (np.broadcast_to(arg, result.shape)[cancelled] for arg in (lo, hi, df, nc))
        result[cancelled] = _slight_interval(*args)
    return np.where(lo > hi, np.nan, result)


def _slight_interval(lo: Array, hi: Array, df: Array, nc: Array) -> Array:
    """Intervals that hold too little of their tail to be found by subtraction."""

    def by_quadrature(lo: Array, hi: Array, df: Array, nc: Array) -> Array:
        return log_integral(lambda x: logpdf(x, df, nc), lo, hi)

    def by_mpmath(*args: Array) -> Array:
        with working_digits(15):
            points = zip(*map(to_mpmath, args), strict=True)
            return np.array([ncx2_mpmath.loginterval(*point) for point in points], dtype=float)

    # Quadrature must keep clear of the singularity at zero, and needs floats between the ends.
    return either((hi < 2 * lo) & (hi < 1e10), by_quadrature, by_mpmath, lo, hi, df, nc)
