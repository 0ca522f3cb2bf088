"""Inference on a normal mean, given that its estimate plus independent noise lies in some pieces.

As in `truncated`, everything is an offset from the observed estimate, in standard deviations. The
density at s is that of N(m, 1), times the probability that the noise carries s into the pieces.
"""

import math

import numpy as np
from scipy.special import logsumexp, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Pieces
from postselect.numeric.inference.truncated import FARTHEST, solve_odds
from postselect.numeric.quadrature import between
from postselect.numeric.tails import normal

REACH = 9.0
"""Each piece's density is log-concave and narrower than N(0, 1), so it is negligible past here."""
BLOCK = 2**8
"""Pieces handled at once."""


def limits_and_p_value(
    region: Pieces, null: Array, level: float, scale: float
) -> tuple[Array, Array]:
    """Each row's (lower limit, median-unbiased estimate, upper limit), and log p for m = `null`.

    The noise has the standard deviation `scale`.
    """
    tail, sides = (1 - level) / 2, np.array([-1.0, 0.0, 1.0])
    wanted = sides * (math.log1p(-tail) - math.log(tail))
    limits, log_p = np.empty((len(null), 3)), np.empty(len(null))
    # Empty pieces go last, so that few are carried along.
    is_empty = ~(region.lower < region.upper)
    order = np.argsort(is_empty, axis=1, kind="stable")[:, : (~is_empty).sum(axis=1).max(initial=1)]
    ends = np.take_along_axis(np.where(is_empty, 0, region), order[None], axis=2)
    step = max(1, BLOCK // ends.shape[2])
    for start in range(0, len(null), step):
        block = np.arange(start, min(start + step, len(null)))

        def odds(m: Array, rows: Array | slice, own: Array = ends[:, block]) -> Array:
            low, high = own[:, rows]
            return _log_mass(low, high, m, scale) - _log_mass(-high, -low, -m, scale)

        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            at_null = odds(null[block].clip(-FARTHEST, FARTHEST), slice(None))
            log_p[block] = math.log(2) - np.logaddexp(0, np.abs(at_null))
            rows, guess = np.arange(len(block)).repeat(3), np.tile(sides * -ndtri(tail), len(block))
            limits[block] = solve_odds(odds, rows, np.tile(wanted, len(block)), guess).reshape(
                -1, 3
            )
    return limits, log_p


def _log_mass(low: Array, high: Array, m: Array, scale: float) -> Array:
    """log ∫ exp(s·(m − s/2)) P(low < s + noise < high) ds over s > 0, summed over the pieces."""
    m = m[:, None]
    # Outside a piece, its nearer end pulls on s as a Gaussian factor.
    nearest = m.clip(low, high)
    mode = np.maximum(nearest + (m - nearest) * scale**2 / (1 + scale**2), 0)
    first, last = np.maximum(mode - REACH - 1, 0), mode + REACH + 1
    cuts = np.sort([first, low.clip(first, last), mode, high.clip(first, last), last], axis=0)
    s, log_weights = between(cuts[:-1], cuts[1:], 4 if scale > 0.05 else 5, 3.2)
    inside = normal.loginterval((low - s) / scale, (high - s) / scale)
    return logsumexp(np.nan_to_num(log_weights + s * (m - s / 2) + inside, nan=-np.inf), (0, 1, 3))
