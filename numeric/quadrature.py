"""The double-exponential (tanh-sinh) rule, in float64 or in mpmath.

It takes equal steps of 2^−level in t, with u = π/2·sinh t, and so has nodes at every scale near an
end. Each level doubles the digits for an integrand that is smooth inside its interval, whatever it
does at the ends. Nodes run along the first axis, and weights are logarithms.
"""

from functools import lru_cache
from typing import Any

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath


def between(left: Any, right: Any, level: int, reach: float = 5.0) -> tuple[Array, Array]:
    """Nodes and log weights (q, ...) for intervals with finite ends, with |t| up to `reach`."""
    u, log_du = _steps(level, -reach, reach, left, right)
    share, log_slope = unit_interval(u)
    near = (right - left) * share
    return np.where(u < 0, left + near, right - near), log(right - left) + log_slope + log_du


def beyond(end: Any, scale: Any, level: int, reach: float = 3.0) -> tuple[Array, Array]:
    """The same from `end` to infinity, on the side and in the unit of `scale`.

    A reach of 3 goes out to 10⁷ units, and one of 6 to 10¹³⁷.
    """
    u, log_du = _steps(level, -5.5, reach, end, scale)
    return end + scale * exp(u), u + log(abs(scale)) + log_du


def stretched(t: Any) -> tuple[Any, Any]:
    """u = π/2·sinh t and log du/dt. The half line's node is exp(u)."""
    growth, quarter = exp(t), (mpmath.pi if is_exact(t) else np.pi) / 4
    return (growth - 1 / growth) * quarter, log((growth + 1 / growth) * quarter)


def unit_interval(u: Any) -> tuple[Any, Any]:
    """The distance of (1 + tanh u)/2 from the nearer of 0 and 1, and the log of its slope in u."""
    near = 1 / (1 + exp(2 * abs(u)))
    return near, log(2 * near * (1 - near))


def _steps(level: int, first: float, last: float, *ends: Any) -> tuple[Array, Array]:
    """u and log du, in the arithmetic of `ends` and ready to broadcast against them."""
    u, log_du = _table(level, first, last, mpmath.mp.prec if is_exact(*ends) else 0)
    shape = (-1,) + (1,) * max(map(np.ndim, ends))
    return u.reshape(shape), log_du.reshape(shape)


@lru_cache(maxsize=32)
def _table(level: int, first: float, last: float, precision: int) -> tuple[Array, Array]:
    t = np.arange(first * 2**level, last * 2**level + 1) / 2**level
    u, log_slope = stretched(to_mpmath(t) if precision else t)
    return u, log_slope - level * log(to_mpmath(2) if precision else 2.0)
