"""Which points of a batch describe a distribution. A formula gives numbers at the others too."""

from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.models.arithmetic import floats
from postselect.numeric.models.batches import Batch
from postselect.numeric.models.slopes import compact_covariance, precision, value_of
from postselect.symbolic.matrices.trees import raw
from postselect.symbolic.models.draws import INDEX, VALUE, Draws
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.rank_one import spike_of


def are_positive(batch: Batch, positive: Any, nonnegative: Any = ()) -> Any:
    is_valid: Any = True
    for expr in (*positive, *nonnegative):
        value = floats(batch(expr))
        value = value if expr.is_Matrix else value[..., None, None]
        if expr in nonnegative:
            size = np.abs(value).max(axis=(-2, -1), keepdims=True)
            value = value + (1e-14 * size + 1e-300) * np.eye(value.shape[-1])
        is_valid = is_valid & np.isfinite(precision(value)[1])
    return is_valid


def is_distribution(model: Model, batch: Batch) -> Any:
    """Whether the covariance is one, or else whether the density and its support are sound."""
    if model.mean is None:
        draws = (model.single or model).draws
        if draws is None:
            return False
        height, defect = (floats(batch(probe)) for probe in _probes(draws))
        return np.isfinite(height) & (defect == 0)
    if (spike := spike_of(model)) is not None:
        return are_positive(batch, [spike.floor], [spike.power])
    cov = value_of(compact_covariance(model), model.blocks, batch)
    return np.isfinite(precision(floats(cov))[1])


@lru_cache(maxsize=256)
def _probes(draws: Draws) -> list[sp.Expr]:
    """Over the draws: log-densities inside the support, and how far its range is from a count."""
    low, high, points = draws.support.low, draws.support.high, draws.support.points
    defect = sp.S.Zero
    if draws.support.discrete and not (points or low.is_infinite or high.is_infinite):
        defect = sp.floor(sp.Abs(high - low)) - (high - low)
    if low.is_infinite or high.is_infinite:
        points = (sp.S.One if low == -high else high - 1 if low.is_infinite else low + 1,)
    elif not points:
        points = (low, high) if draws.support.discrete else ((low + high) / 2,)
    term = sp.Add(*(draws.term.xreplace({VALUE: point}) for point in points))
    limits = sp.Tuple(INDEX, 0, draws.count - 1)
    return [raw(sp.Sum, e, limits) if e.has(INDEX) else e for e in (term, defect**2)]


def is_admitted(model: Model, batch: Batch) -> Any:
    """Whether the parameters are real, and within the model's bounds."""
    is_valid: Any = not any(np.iscomplexobj(batch.values.get(block, 0)) for block in model.blocks)
    for block, limits in model.bounds:
        low, high = np.reshape(limits, (-1, 2)).T
        value = floats(batch(block))
        value = value[..., 0] if block.is_Matrix else value[..., None]
        is_valid = is_valid & np.all((low <= value) & (value <= high), axis=-1)
    return is_valid
