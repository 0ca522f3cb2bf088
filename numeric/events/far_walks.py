"""The recursions of `walks` on adaptive panels: values only, but for any δ and penalty."""

from collections.abc import Callable
from functools import partial

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.events import moduli
from postselect.numeric.panels import integrate
from postselect.numeric.table import Table

Curve = Callable[[Array], Array]

TOLERANCE = 1e-11
"""Of a logarithm, relative to its size once that exceeds 1."""
NODES = 17


def far_walk(delta: Array, penalty: float, behind: bool, parts: int = 1) -> list[float]:
    """log H(0) or log G(0) after each coordinate, in the order of the coordinates."""
    table: Curve | None = None if behind else np.zeros_like
    logs = []
    for left in reversed(range(len(delta))):
        step = partial(_step, table, abs(delta[left]), penalty, behind, parts)
        table = step
        if left:
            ends = np.sqrt(penalty), np.sqrt((left + 1) * penalty)
            table = Table(step, *ends, 1, TOLERANCE, relative=TOLERANCE, nodes=NODES).complete()
        logs.append(float(table(np.sqrt([penalty]))[0]))
    return logs[::-1]


def _step(
    table: Curve | None, d: float, penalty: float, behind: bool, parts: int, y: Array
) -> Array:
    tail = moduli.log_beyond(y, d, parts)
    if table is None:
        return tail

    def integrand(z: Array) -> Array:
        with np.errstate(divide="ignore"):
            folded = np.log(moduli.folding(z, d, parts)) - (z - d) ** 2 / 2
        return folded + table(np.sqrt(penalty + (y[:, None] - z) * (y[:, None] + z)))

    inside = _log_integrals(integrand, y)
    return np.logaddexp(inside, tail + table(np.sqrt([penalty]))) if behind else inside


def _log_integrals(log_integrand: Curve, ends: Array) -> Array:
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
