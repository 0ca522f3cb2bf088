"""Targets for a problem that the user stated: any Gaussian truth whose covariance is known."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, join_parts, stack_parts
from postselect.numeric.inference import line_search
from postselect.numeric.inference.intervals import Targets
from postselect.numeric.inference.offsets import Offsets, rounded, union
from postselect.numeric.inference.targets import along, in_parts, named, part_names
from postselect.numeric.models.model import NumericModel
from postselect.numeric.structures.frames import Frame
from postselect.symbolic.errors import DerivationError, InputError

BLOCK = 2**20


def stated_targets(
    truth: NumericModel,
    candidate: NumericModel,
    select: Callable[[Array], Array],
    rule_line: Callable[[int, Any, Any], Any] | None,
    k: int,
    x: Array,
    contrasts: Array | None,
) -> Targets:
    """By default, the coefficients that candidate k fits to E[x], where that fit is linear."""
    model = truth.model
    if model.mean is None or model.cov.has(*model.blocks):
        raise DerivationError(
            "infer needs a truth made by Model.gaussian, with a covariance free of the parameters"
        )
    to_real: Any = stack_parts if model.complex else np.asarray
    to_data: Any = join_parts if model.complex else np.asarray
    shift: Any = 0.0
    if contrasts is None:
        contrasts, shift, names = _coefficients(candidate, k)
    else:
        names = named("contrast", range(len(contrasts)))
        if model.complex:
            contrasts, names = in_parts(contrasts), part_names(names)
    rows, real = contrasts, to_real(x)
    estimate = rows @ real - shift

    def intervals(i: int, step: Array) -> Array:
        direction, sd = to_data(step), rows[i] @ step
        if rule_line is not None:
            found = np.asarray(rule_line(k, x, direction), dtype=float).reshape(-1, 2)
            if not ((found[:, 0] <= 1e-9) & (found[:, 1] >= -1e-9)).any():
                raise InputError(f"the rule's line gives {found.tolist()}, which leaves out s = 0")
            return found

        def keeps(offsets: Array) -> Array:
            parts = np.array_split(offsets, 1 + len(offsets) * len(x) // BLOCK)
            with np.errstate(all="ignore"):
                return np.concatenate([select(x + s[:, None] * direction) == k for s in parts])

        found = line_search.search(keeps, -estimate[i] / sd)
        # A step too small to change x says only that x is on the edge.
        return rounded(found, np.abs(rows[i]) @ np.abs(real) / sd)

    def line(steps: Array) -> Offsets:
        found = [intervals(i, step) for i, step in enumerate(steps)]
        ends = np.full((2, len(found), max(map(len, found), default=0)), np.inf)
        for i, pieces in enumerate(found):
            ends[:, i, : len(pieces)] = pieces.T
        return union(Offsets(*ends))

    sigma, C = _noise(truth)
    targets = along(real, rows, sigma if C is None else lambda c: c @ C, line, names)
    if rule_line is None:
        method = "truncated normal, on a region found by line search"
        targets = replace(targets, method=method, accuracy=line_search.RESOLUTION)
    return replace(targets, estimate=estimate)


def _noise(model: NumericModel) -> tuple[float, Array | None]:
    """σ for white noise, or else the covariance, of the data laid out as one real vector."""
    cov = np.asarray(model.covariance(np.ones(model.dimension))) / (1 + model.model.complex)
    if model.model.variance is not None:
        return float(np.sqrt(cov.real)), None
    cov = np.kron(cov, np.eye(model.size // len(cov)))
    return 1.0, in_parts(cov) if model.model.complex else cov


def _coefficients(candidate: NumericModel, k: int) -> tuple[Array, Array, list[str]]:
    """Rows and a shift, such that candidate k's least-squares estimate is rows @ x − shift."""
    model, d = candidate.model, candidate.dimension
    if not model.is_linear_gaussian:
        raise InputError(
            f"candidate {k} is not a linear Gaussian model, so its coefficients are not linear in "
            "E[x]; give contrasts= to say what the targets are"
        )
    # The mean is affine, and a long step keeps a large constant term from taking digits.
    means = candidate.mean(2.0**40 * np.eye(d + 1, d, -1))
    rows = means.shape[-2]
    means = np.broadcast_to(means, (d + 1, rows, candidate.size // rows)).reshape(d + 1, -1)
    means = stack_parts(means) if model.complex else means
    design = (means[1:] - means[0]).T / 2.0**40
    frame = Frame(design, 1.0, _noise(candidate)[1], False)
    contrasts = frame.inverse_R @ frame.dual.T
    names = [
        name
        for block, width in zip(model.blocks, candidate.widths, strict=True)
        for name in ([str(block)] if block.is_Symbol else named(str(block), range(width)))
    ]
    return contrasts, contrasts @ means[0], names
