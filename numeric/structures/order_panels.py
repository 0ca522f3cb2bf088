"""The recursions of `order_walks` on adaptive panels: values only, but for any δ and penalty."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.panels import MAX_PANELS, integrate
from postselect.numeric.tails import normal
from postselect.symbolic.errors import ConvergenceError

Table = Callable[[Array], Array]

TOLERANCE = 1e-11
"""Of a logarithm, relative to its size once that exceeds 1."""
NODES = 17


@cache
def lobatto(count: int) -> tuple[Array, Array]:
    """Chebyshev points from −1 to 1, and the matrix from values there to the series."""
    points = -np.cos(np.linspace(0, np.pi, count))
    return points, np.linalg.inv(chebyshev.chebvander(points, count - 1))


def far_walk(delta: Array, penalty: float, behind: bool) -> list[float]:
    """log H(0) or log G(0) after each coordinate, in the order of the coordinates."""
    table: Table | None = None if behind else np.zeros_like
    logs = []
    for left in reversed(range(len(delta))):
        step = partial(_step, table, abs(delta[left]), penalty, behind)
        table = _tabulate(step, np.sqrt(penalty), np.sqrt((left + 1) * penalty)) if left else step
        logs.append(float(table(np.sqrt([penalty]))[0]))
    return logs[::-1]


def _step(table: Table | None, d: float, penalty: float, behind: bool, y: Array) -> Array:
    tail = np.logaddexp(log_ndtr(d - y), log_ndtr(-d - y))
    if table is None:
        return tail

    def integrand(z: Array) -> Array:
        folded = normal.logpdf(z - d) + np.log1p(np.exp(-2 * z * d))
        return folded + table(np.sqrt(penalty + (y[:, None] - z) * (y[:, None] + z)))

    inside = _log_integrals(integrand, y)
    return np.logaddexp(inside, tail + table(np.sqrt([penalty]))) if behind else inside


def _log_integrals(log_integrand: Table, ends: Array) -> Array:
    """From 0 to each end, after closing in on the part that is not negligible."""
    start, width, rows = 0 * ends, ends, np.arange(len(ends))
    while True:
        z = start[:, None] + width[:, None] * np.linspace(0, 1, NODES)
        logs = log_integrand(z)
        peak = logs.max(axis=1)
        matters = logs >= (peak - 36 - 1e-12 * np.abs(peak))[:, None]
        first = np.maximum(matters.argmax(axis=1) - 1, 0)
        last = np.minimum(NODES - matters[:, ::-1].argmax(axis=1), NODES - 1)
        start, width = z[rows, first], width * (last - first) / (NODES - 1)
        if np.all(last - first > NODES / 2):
            break

    def scaled(u: Array) -> Array:
        logs = log_integrand(start[:, None] + width[:, None] * u)
        return np.exp(np.clip(logs - peak[:, None], -300, 300))

    allowed = TOLERANCE / 10 * (1 + np.abs(peak))
    return peak + np.log(width * integrate(scaled, np.linspace(0, 1, 3), allowed, 0))


def _tabulate(function: Table, low: float, high: float) -> Table:
    """Chebyshev series on panels, each halved until its last coefficients are negligible."""
    points, to_series = lobatto(NODES)
    left, half, kept = np.array([low]), (high - low) / 2, []
    while len(left):
        if len(left) > MAX_PANELS:
            raise ConvergenceError("the probability of an order could not be resolved at this phi")
        values = function((left[:, None] + half * (points + 1)).ravel()).reshape(len(left), -1)
        series = values @ to_series.T
        # The spacing of the floats near y moves a steep function by this much.
        rounding = 1e-15 * high / half * np.ptp(values, axis=1)
        allowed = TOLERANCE * (1 + np.abs(values).min(axis=1)) + rounding
        done = np.abs(series[:, -2:]).max(axis=1) <= allowed
        kept.append(np.column_stack([left, np.full(len(left), half), series])[done])
        left, half = np.concatenate([left[~done], left[~done] + half]), half / 2
    panels = np.concatenate(kept)
    panels = panels[panels[:, 0].argsort()].T

    def table(y: Array) -> Array:
        found = panels[:, np.searchsorted(panels[0, 1:], y)]
        return chebyshev.chebval((y - found[0]) / found[1] - 1, found[2:], tensor=False)

    return table
