"""A Gaussian model's Fisher information at a whole array of values."""

from collections.abc import Callable
from math import prod

import numpy as np

from postselect.numeric.models.arithmetic import rounding
from postselect.numeric.models.batches import Batch, Found, Values, shape_of, swept
from postselect.numeric.models.cancellation import cancellation
from postselect.numeric.models.information import MOST_DATA, for_derivatives
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.noise_levels import over_noise_levels, white_part
from postselect.numeric.models.slopes import compact_covariance, score_covariance
from postselect.numeric.models.validity import is_admitted
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

_LARGEST_EXACT = 64
_PIECE = 2**20
"""Entries in the slopes of one piece of a batch. Larger arrays only cost memory."""


def gaussian_information(model: Model, batch: Batch) -> Found:
    """By the formula of Slepian and Bangs, in pieces if the slopes of the batch are large."""
    stated = NumericModel(model, batch.values)
    numeric, values = for_derivatives(stated), dict(batch.values)
    if numeric is not stated:
        entries = [
            e for b in model.blocks for e in ([values[b]] if b.is_Symbol else np.ravel(values[b]))
        ]
        values = numeric.values | dict(zip(numeric.model.blocks, entries, strict=True))
    model = numeric.model
    rows, width = (numeric.whole(size) for size in model.mean.shape)
    if rows * width > MOST_DATA:
        raise InputError("the data are too long for a batch")
    cov = compact_covariance(model)
    is_full = bool(cov.is_Matrix and cov.cols != 1)
    moving = named_symbols(model.mean, *[cov] * cov.is_Matrix)
    level = white_part(cov, frozenset(swept(values))) if is_full else None
    level = level if named_symbols(model.mean).isdisjoint(swept(values)) else None
    size = rows * max(width, rows * is_full) * (numeric.dimension if level is None else 1)

    def run(part: Values) -> Found:
        extent = shape_of({symbol: value for symbol, value in part.items() if symbol in moving})
        if prod(extent) > 1 and prod(extent) * size > _PIECE:
            return _in_halves(run, part, int(np.argmax(extent)) - len(extent))
        given = model, numeric.widths, (rows, width), Batch(part, batch.exact)
        if level is not None:
            J, error = over_noise_levels(*given, level)
        else:
            J, condition = score_covariance(*given, None)
            error = condition * rounding(False)
        return J, error + cancellation(model, given[-1])

    if batch.exact and (level is None or rows > _LARGEST_EXACT):
        raise DerivationError("more digits are no cheaper in a batch here than point by point")
    J, error = run(values)
    if model.repeats != 1:
        J = J * Batch(values)(model.repeats)[..., None, None]
    return J, np.where(is_admitted(stated.model, batch), error, np.inf)


def _in_halves(run: Callable[[Values], Found], values: Values, axis: int) -> Found:
    """`run` on each half of one axis of the batch, which is counted from the end."""
    long = {k: v for k, v in swept(values).items() if v.ndim >= -axis and v.shape[axis] > 1}
    halves = zip(*(np.array_split(value, 2, axis) for value in long.values()), strict=True)
    matrices, errors = [], []
    for half in halves:
        part = {**values, **dict(zip(long, half, strict=True))}
        J, error = run(part)
        matrices.append(np.broadcast_to(J, shape_of(part) + J.shape[-2:]))
        errors.append(np.broadcast_to(error, shape_of(part)))
    return np.concatenate(matrices, axis - 2), np.concatenate(errors, axis)
