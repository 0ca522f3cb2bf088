"""Log probabilities that stay finite and accurate where the probabilities underflow.

Arguments broadcast. Results are float64, or with `dps=` mpmath numbers right to that many digits.
"""

from typing import Any

import numpy as np

from postselect.numeric import arrays
from postselect.numeric.arrays import Array, as_array, is_masked, working_digits
from postselect.numeric.tails import quantiles, special
from postselect.symbolic.errors import InputError, LimitError

LARGEST = 1e300
LEAST_DF = 1e-100
LARGEST_Z = 1e154
LARGEST_F = 1e12
LEAST_F_DF = 1e-6


def ncx2_logcdf(x: Any, df: Any, nc: Any, dps: int | None = None) -> Any:
    """log P(T <= x), where T is χ² with `df` degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncx2_logcdf(*_ncx2_arguments(df, nc, dps, x=x))


def ncx2_logsf(x: Any, df: Any, nc: Any, dps: int | None = None) -> Any:
    """log P(T > x), where T is χ² with `df` degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncx2_logsf(*_ncx2_arguments(df, nc, dps, x=x))


def ncx2_logpdf(x: Any, df: Any, nc: Any, dps: int | None = None) -> Any:
    """The log density at x of χ² with `df` degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncx2_logpdf(*_ncx2_arguments(df, nc, dps, x=x))


def ncx2_loginterval(lo: Any, hi: Any, df: Any, nc: Any, dps: int | None = None) -> Any:
    """log P(lo < T <= hi), where T is χ² with `df` degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        lo, hi, df, nc = _ncx2_arguments(df, nc, dps, lo=lo, hi=hi)
        _require(lo <= hi, "lo must not exceed hi; swap them")
        return special.ncx2_loginterval(lo, hi, df, nc)


def ncx2_ppf(p: Any, df: Any, nc: Any, dps: int | None = None, *, log: bool = False) -> Any:
    """The x with P(T <= x) = p, for the noncentral χ². With `log`, p is given as its log."""
    with working_digits(dps):
        return _quantile(quantiles.NCX2, False, log, *_ncx2_arguments(df, nc, dps, p=p))


def ncx2_isf(p: Any, df: Any, nc: Any, dps: int | None = None, *, log: bool = False) -> Any:
    """The x with P(T > x) = p, for the noncentral χ². With `log`, p is given as its log."""
    with working_digits(dps):
        return _quantile(quantiles.NCX2, True, log, *_ncx2_arguments(df, nc, dps, p=p))


def ncf_logcdf(x: Any, dfn: Any, dfd: Any, nc: Any, dps: int | None = None) -> Any:
    """log P(T <= x), for T an F with (dfn, dfd) degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncf_logcdf(*_ncf_arguments(dfn, dfd, nc, dps, x=x))


def ncf_logsf(x: Any, dfn: Any, dfd: Any, nc: Any, dps: int | None = None) -> Any:
    """log P(T > x), for T an F with (dfn, dfd) degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncf_logsf(*_ncf_arguments(dfn, dfd, nc, dps, x=x))


def ncf_logpdf(x: Any, dfn: Any, dfd: Any, nc: Any, dps: int | None = None) -> Any:
    """The log density at x of F with (dfn, dfd) degrees of freedom and noncentrality `nc`."""
    with working_digits(dps):
        return special.ncf_logpdf(*_ncf_arguments(dfn, dfd, nc, dps, x=x))


def ncf_ppf(
    p: Any, dfn: Any, dfd: Any, nc: Any, dps: int | None = None, *, log: bool = False
) -> Any:
    """The x with P(T <= x) = p, for the noncentral F. With `log`, p is given as its log."""
    with working_digits(dps):
        return _quantile(quantiles.NCF, False, log, *_ncf_arguments(dfn, dfd, nc, dps, p=p))


def ncf_isf(
    p: Any, dfn: Any, dfd: Any, nc: Any, dps: int | None = None, *, log: bool = False
) -> Any:
    """The x with P(T > x) = p, for the noncentral F. With `log`, p is given as its log."""
    with working_digits(dps):
        return _quantile(quantiles.NCF, True, log, *_ncf_arguments(dfn, dfd, nc, dps, p=p))


def normal_logcdf(z: Any, dps: int | None = None) -> Any:
    """log P(Z <= z), for a standard normal Z."""
    with working_digits(dps):
        return special.normal_logcdf(_points(z, "z", LARGEST_Z, dps))


def normal_logsf(z: Any, dps: int | None = None) -> Any:
    """log P(Z > z), for a standard normal Z."""
    with working_digits(dps):
        return special.normal_logcdf(-_points(z, "z", LARGEST_Z, dps))


def normal_loginterval(a: Any, b: Any, dps: int | None = None) -> Any:
    """log P(a < Z <= b), for a standard normal Z. Either end may be infinite."""
    with working_digits(dps):
        a, b = _broadcastable(a=_points(a, "a", LARGEST_Z, dps), b=_points(b, "b", LARGEST_Z, dps))
        _require(a <= b, "a must not exceed b; swap them")
        return special.normal_loginterval(a, b)


def _require(holds: Any, message: str) -> None:
    if not np.all(holds):
        raise InputError(message)


def _within(value: Any, name: str, largest: float, dps: int | None) -> Array:
    array = as_array(value, name, exact=dps is not None)
    if np.any(abs(array) > largest):
        raise LimitError(f"{name} is past the limit of {largest:g} in size; rescale it")
    return array


def _points(value: Any, name: str, largest: float, dps: int | None) -> Array:
    """Like `_within`, but a distribution function may be asked about ±∞."""
    try:
        return _within(value, name, largest, dps)
    except InputError:
        array = np.asarray(value, dtype=object)
        infinite = (array == np.inf) | (array == -np.inf)
        if is_masked(value) or not np.any(infinite):
            raise
    points = _within(np.where(infinite, 0, array), name, largest, dps)
    return np.where(infinite, np.where(array == np.inf, np.inf, -np.inf), points)


def _broadcastable(**arrays: Array) -> tuple[Array, ...]:
    try:
        np.broadcast(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"the shapes do not broadcast together: {shapes}") from None
    return tuple(arrays.values())


def _ncx2_arguments(df: Any, nc: Any, dps: int | None, **ends: Any) -> tuple[Array, ...]:
    points = {name: _points(value, name, LARGEST, dps) for name, value in ends.items()}
    df, nc = _within(df, "df", LARGEST, dps), _within(nc, "nc", LARGEST, dps)
    _require(df >= LEAST_DF, f"df must be positive, and at least {LEAST_DF:g}")
    _require(nc >= 0, "nc must be zero or positive")
    return _broadcastable(**points, df=df, nc=nc)


def _ncf_arguments(dfn: Any, dfd: Any, nc: Any, dps: int | None, **ends: Any) -> tuple[Array, ...]:
    points = {name: _points(value, name, LARGEST, dps) for name, value in ends.items()}
    law = {"dfn": dfn, "dfd": dfd, "nc": nc}
    law = {name: _within(value, name, LARGEST_F, dps) for name, value in law.items()}
    for name in ("dfn", "dfd"):
        _require(law[name] >= LEAST_F_DF, f"{name} must be positive, and at least {LEAST_F_DF:g}")
    _require(law["nc"] >= 0, "nc must be zero or positive")
    return _broadcastable(**points, **law)


def _quantile(law: quantiles.LogLaw, upper: bool, log: bool, p: Array, *parameters: Array) -> Any:
    if log:
        _require(p <= 0, "with log=True, p is the log of a probability and must be at most 0")
    else:
        _require((p >= 0) & (p <= 1), "p must lie between 0 and 1; for its log, pass log=True")
    with np.errstate(all="ignore"):
        return quantiles.quantile(law, upper, p if log else arrays.log(p), *parameters)
