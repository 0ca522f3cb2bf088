"""Adaptive Gauss–Legendre quadrature that asks for all of a round's points in one call."""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import ConvergenceError

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
# One rule over a panel mapped to (0, 1), then the same rule over each half.
_POINTS = np.concatenate([(_NODES + 1) / 2, (_NODES + 1) / 4, (_NODES + 3) / 4])
_FINE = np.concatenate([0 * _WEIGHTS, _WEIGHTS, _WEIGHTS]) / 4
_COARSE = np.concatenate([_WEIGHTS, 0 * _WEIGHTS, 0 * _WEIGHTS]) / 2

MAX_PANELS = 2000


def integrate(
    integrand: Callable[[Array], Array], edges: Array, relative: float, absolute: float
) -> Array:
    """Integrals between the first and last edge; `integrand` maps (n,) points to (..., n)."""
    left, width = edges[:-1], np.diff(edges)
    total = np.zeros(())
    for _ in range(40):
        values = integrand((left[:, None] + width[:, None] * _POINTS).ravel())
        values = values.reshape(*values.shape[:-1], len(left), -1)
        fine = values @ _FINE * width
        error = np.abs(fine - values @ _COARSE * width)
        allowed = relative * np.abs(total + fine.sum(axis=-1)) + absolute
        done = (error <= allowed[..., None]).reshape(-1, len(left)).all(axis=0)
        total = total + fine[..., done].sum(axis=-1)
        if done.all():
            return total
        left, width = left[~done], width[~done] / 2
        left, width = np.concatenate([left, left + width]), np.tile(width, 2)
        if len(left) > MAX_PANELS:
            break
    raise ConvergenceError(f"quadrature did not reach a relative error of {relative:g}")
