"""Two ways to tell that a mean square error is infinite: by geometry, and from a sample."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.sampling.clouds import Select
from postselect.symbolic.errors import DerivationError

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel

OUTER_EDGE = (
    "a selection region has an outer edge, and the estimate grows like 1/distance to that edge, "
    "so its MSE is infinite and its mean does not exist"
)
HEAVY_TAILS = "the largest errors fall off too slowly for a mean square, which appears infinite"

LARGEST = 51
"""How many of the largest errors `has_heavy_tail` reads."""


class InfiniteMSE(DerivationError):
    """The errors have tails too heavy for a mean square."""


def has_outer_edge(contains: Select, model: NumericModel, x: Array) -> bool:
    """Whether some direction of a linear Gaussian model cannot be followed far inside the region.

    The points `x`, which lie in the region, are carried far along many directions. The region's
    convex hull is bounded on one side if those that stay inside fit in a half-space.
    """
    size = model.dimension
    rng = np.random.default_rng(0)
    directions = np.concatenate([np.eye(size), rng.normal(size=(256 + 8 * size, size))])
    directions = np.concatenate([directions, -directions])
    origin = np.zeros(size)
    root = np.linalg.cholesky(-model.jet(x[0], origin)[2])
    far = 1e5 * np.linalg.solve(root.T, directions.T).T
    shifts = model.mean(far) - model.mean(origin)
    # The same mean serves every snapshot.
    shifts = (shifts + np.zeros_like(x[0]).reshape(shifts.shape[1], -1)).reshape(len(far), -1)
    stays = contains(x[np.arange(len(shifts)) % len(x)] + shifts)
    if stays.all():
        return False
    kept = directions[stays]
    if len(kept) < size or np.linalg.matrix_rank(kept) < size:
        return True
    from scipy.optimize import linprog

    return linprog(kept.sum(axis=0), kept, np.zeros(len(kept)), bounds=(-1, 1)).fun < -1e-6


def has_heavy_tail(norms: Array) -> bool:
    """Whether the largest norms fall off like a power with too small an index for a variance.

    Scaled gaps between their logarithms average 1/index (Hill). The widest gap is left out, as
    the jump between two candidates' errors makes one wide gap and no heavy tail.
    """
    top = np.sort(norms[norms > 0])[::-1][:LARGEST]
    if len(top) < LARGEST:
        return False
    gaps = -np.diff(np.log(top)) * np.arange(1, LARGEST)
    return any(
        np.sort(gaps[:count])[:-1].mean() * index > 1 for count, index in ((12, 2.0), (50, 2.5))
    )
