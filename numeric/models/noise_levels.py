"""Fisher's information over a batch in which only the white noise in a covariance changes.

Such covariances share their eigenvectors. In that basis each one is diagonal, so the formula of
Slepian and Bangs weighs the same products of slopes at every point, and nothing is inverted.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.linalg import eigh
from postselect.numeric.models.arithmetic import floats, real, rounding
from postselect.numeric.models.batches import Batch, Found, picked, swept
from postselect.numeric.models.slopes import assembled, form, precision, slopes_of, value_of
from postselect.symbolic.matrices.algebra import split, terms
from postselect.symbolic.matrices.trees import Explicit, free
from postselect.symbolic.models.model import Model


@lru_cache(maxsize=128)
def white_part(cov: Any, symbols: frozenset[sp.Basic]) -> sp.Expr | None:
    """f, if `cov` is f·I plus a matrix that is free of `symbols`."""
    total = sp.S.Zero
    for term in (term for term in terms(cov) if free(term) & symbols):
        if isinstance(term, Explicit):
            held = term.applyfunc(lambda entry: entry.as_independent(*symbols, as_Add=True)[1])
            if held != held[0] * sp.eye(term.rows):
                return None
            total += held[0]
        elif split(term)[1]:
            return None
        else:
            total += split(term)[0]
    return None if total == 0 else total


def over_noise_levels(
    model: Model, widths: Sequence[int], shape: tuple[int, int], batch: Batch, level: sp.Expr
) -> Found:
    """J, where `level` is the `white_part`.

    In an exact batch only the basis has more digits. That is enough: weak noise then costs none.
    """
    blocks, (rows, columns), levels = model.blocks, shape, real(batch(level))
    # The quietest point is the reference, so that each shift of the eigenvalues only adds.
    place = np.unravel_index(np.argmin(levels), levels.shape)
    varying = {s: value for s, value in swept(batch.values).items() if s in free(level)}
    first = Batch({**batch.values, **picked(varying, place)}, batch.exact)
    cov = value_of(model.cov, blocks, first)
    if not np.isfinite(precision(floats(cov))[1]):
        return np.zeros((sum(widths),) * 2), np.asarray(np.inf)
    spectrum, basis = eigh(cov)
    spectrum = floats(spectrum) + floats(levels - levels[place])[..., None]
    weights, c, parts = 1 / spectrum[..., None], 1 if model.complex else 0.5, []
    if (means := slopes_of(model.mean, blocks, widths, batch)) is not None:
        turned = floats(np.conj(basis).T @ means.values)
        parts.append((means.places, means.places, 2 * c * form(turned, weights, turned, shape)))
    if (slopes := slopes_of(model.cov, blocks, widths, first)) is not None:
        # The identity is one more slope, whose share in each of the others changes with the point.
        stack = slopes.values.reshape(-1, rows, rows)
        mix = np.eye(len(stack), len(stack) + 1)
        rates, reference = (slopes_of(level, blocks, widths, at) for at in (batch, first))
        if rates is not None and reference is not None:
            shares = np.moveaxis(floats(rates.over(slopes.places))[..., 0, 0].real, 0, -1)
            stack = stack - reference.over(slopes.places).reshape(-1, 1, 1) * np.eye(rows)
            mix = mix + shares[..., None] * np.eye(1, len(stack) + 1, len(stack))
        turned = np.concatenate([floats(np.conj(basis).T @ stack @ basis), np.eye(rows)[None]])
        turned = turned.reshape(len(turned), *[1] * batch.axes, rows * rows, 1)
        pairs = (weights * weights.mT).reshape(*weights.shape[:-2], -1, 1)
        traces = form(turned, pairs, turned, (rows * rows, columns))
        parts.append((slopes.places, slopes.places, c * mix @ traces @ mix.mT))
    condition = np.where(spectrum[..., 0] > 0, spectrum[..., -1] / spectrum[..., 0], np.inf)
    error = condition * float(rounding(batch.exact)) + 4 * rounding(False)
    return assembled(parts, sum(widths)), error
