"""Quantiles of laws on (0, ∞), by Newton's method on the log of the smaller tail."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.tails import special
from postselect.numeric.tails.special import Implementation
from postselect.symbolic.errors import ConvergenceError, LimitError

_LEAST, _MOST = 1e-300, 1e300


class LogLaw(NamedTuple):
    cdf: Implementation
    sf: Implementation
    pdf: Implementation
    middle: Callable[..., Array]


NCX2 = LogLaw(special.ncx2_logcdf, special.ncx2_logsf, special.ncx2_logpdf, np.add)
NCF = LogLaw(
    special.ncf_logcdf, special.ncf_logsf, special.ncf_logpdf, lambda dfn, dfd, nc: 1 + nc / dfn
)


def quantile(law: LogLaw, upper: bool, log_p: Any, *parameters: Array) -> Any:
    """The x at which the lower tail, or the upper, has this log. Past 1e±300 it is 0 or ∞."""
    exact = is_exact(log_p, *parameters)
    log_p, *rest = np.broadcast_arrays(log_p, *parameters)
    is_large = np.asarray(log_p > -np.log(2), bool)
    small = np.where(is_large, special.log_sub_exp(0, log_p), log_p)
    x = np.empty(log_p.shape, object if exact else float)
    for side in (False, True):
        if (chosen := (is_large != upper) == side).any():
            point = [array[chosen] for array in (small, *rest)]
            found = _solve(law, side, *(array.astype(float) for array in point))
            polish = np.frompyfunc(partial(_polished, law, side), len(point) + 1, 1)
            x[chosen] = polish(found, *point) if exact else found
    return x[()]


def _solve(law: LogLaw, upper: bool, target: Array, *parameters: Array) -> Array:
    """log(−log tail) is nearly straight in log x. A step that leaves the bracket halves it."""
    x = np.clip(law.middle(*parameters), _LEAST, _MOST)
    low, high = np.full((2, len(x)), [[_LEAST / 2], [_MOST * 2]])
    x[target == -np.inf] = np.inf if upper else 0
    left = np.flatnonzero(target > -np.inf)
    for count in range(120):
        if not left.size:
            return x
        here, law_here = x[left], [parameter[left] for parameter in parameters]
        tail = (law.sf if upper else law.cdf)(here, *law_here)
        is_below = (tail > target[left]) == upper
        low[left[is_below]], high[left[~is_below]] = here[is_below], here[~is_below]
        slope = np.exp(law.pdf(here, *law_here) + np.log(here) - tail) / -tail
        step = np.log(target[left] / tail) / (slope if upper else -slope)
        moved = np.clip(here * np.exp(step), _LEAST, _MOST)
        # The slope is a difference of logs, and is lost in their rounding if they are huge.
        has_slope = tail > -1e12
        is_done = has_slope & ((np.abs(target[left] / tail - 1) < 1e-12) | (np.abs(step) < 2e-16))
        is_done |= high[left] < low[left] * (1 + 1e-15)
        is_inside = has_slope & (moved > low[left]) & (moved < high[left]) & (count < 40)
        middle = np.clip(np.sqrt(low[left]) * np.sqrt(high[left]), _LEAST, _MOST)
        x[left] = np.where(is_inside, moved, np.where(is_done, here, middle))
        x[low >= _MOST], x[high <= _LEAST] = np.inf, 0
        left = left[~is_done & (x[left] > 0) & (x[left] < np.inf)]
    raise ConvergenceError("the search for a quantile did not converge")


def _polished(law: LogLaw, upper: bool, start: float, target: Any, *parameters: Any) -> Any:
    x = mpmath.mpf(start)
    if target == -mpmath.inf:
        return x
    if not 0 < start < np.inf:
        raise LimitError(f"the quantile is past the limits of {_LEAST:g} and {_MOST:g}")
    for _ in range(30):
        # The slope is a difference of logs.
        with mpmath.extraprec(20 + max(mpmath.mag(target), 0)):
            tail = (law.sf if upper else law.cdf)(x, *parameters)
            step = (tail - target) * mpmath.exp(tail - law.pdf(x, *parameters)) / x
            x *= mpmath.exp(step if upper else -step)
        if abs(step) < 1000 * mpmath.eps:
            return +x
    raise ConvergenceError("the search for a quantile did not converge")
