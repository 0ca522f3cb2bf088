"""Intervals after selection, for a batch of data under any solver."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference import hybrid
from postselect.numeric.inference.intervals import SIDES, Groups, Inference, Pivot, solved
from postselect.numeric.inference.pieces import Pieces, Region
from postselect.numeric.inference.targets import Chosen, Targets, named, part_names
from postselect.numeric.noise import Level
from postselect.numeric.selection.keys import distinct
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import InputError

HYBRID = "hybrid: truncated normal, within a simultaneous interval of level 1 − α/10"


def infer(
    solver: Solver,
    x: Array,
    level: float,
    contrasts: Array | None,
    bias_bounds: Array | None,
    labels: Sequence[str] | None,
    is_hybrid: bool = False,
) -> list[Inference]:
    """`labels` name the entries of x."""
    keys = solver.select(x)
    found, which = distinct(keys)
    chosen = [solver.chosen(key) for key in found]
    names = [each.names(labels) for each in chosen]
    targets = (
        names if contrasts is None else [named("contrast", range(len(contrasts)))] * len(names)
    )
    if solver.complex_phi or (solver.complex_data and contrasts is not None):
        targets = [part_names(each) for each in targets]
    selected = solver.keys.selected(keys)
    groups = [_studentised(solver, *group) for group in solver.targets(x, keys, contrasts)]
    df = groups[0][0].df if groups else None
    pivot: Pivot = solver.pivot
    if is_hybrid:
        pivot = _hybrid(solver, x, chosen, contrasts)
        groups = [
            (replace(t, route=replace(t.route, method=HYBRID)), region) for t, region in groups
        ]
    results = [
        Inference(
            *numbers,
            selected=label,
            selected_names=names[k],
            parameters=chosen[k].parameters,
            targets=targets[k],
            level=level,
            sigma=sigma,
            df=df,
            remark=chosen[k].note if contrasts is None else "",
        )
        for numbers, label, k, sigma in zip(
            solved(groups, len(x), level, pivot),
            selected if selected.ndim > 1 else selected.tolist(),
            which.tolist(),
            _sigmas(solver, groups, len(x)),
            strict=True,
        )
    ]
    if bias_bounds is None:
        return results
    own = [chosen[k] if contrasts is None else None for k in which]
    return [_widened(*pair, bias_bounds, solver.size) for pair in zip(results, own, strict=True)]


def _hybrid(solver: Solver, x: Array, chosen: list[Chosen], contrasts: Array | None) -> Pivot:
    noise, is_plain = solver.noise, x.shape[1] == solver.size and contrasts is None
    if noise is None or noise.df or not is_plain or any(c.parameters is None for c in chosen):
        raise InputError(
            'method="hybrid" is for the default targets of winner and top_k, with sigma known and '
            "no randomisation"
        )

    def pivot(groups: Groups, level: float) -> tuple[Array, Array]:
        null = np.concatenate([(-t.estimate / t.error).ravel() for t, _ in groups])
        pieces = Pieces.joined([cast(Pieces, region) for _, region in groups])
        return hybrid.limits_and_p_value(pieces, null, level, noise)

    return pivot


def _studentised(solver: Solver, targets: Targets, region: Region) -> tuple[Targets, Region]:
    """An independent estimate of σ serves as residuals do."""
    if solver.noise is None or solver.noise.df is None:
        return targets, region
    if solver.reads_noise and not solver.is_fixed and isinstance(region, Pieces):
        raise InputError(
            "this rule's selection depends on sigma, and has no exact intervals where that is an "
            "estimate; leave out df= to treat it as known"
        )
    return replace(targets, df=targets.df or solver.noise.df), region


def _sigmas(solver: Solver, groups: Groups, count: int) -> list[Level]:
    """The noise level that each row used. That of complex data covers both parts."""
    noise = solver.noise
    if noise is None or not noise.is_unknown:
        return [None if noise is None else noise.used] * count
    estimates = np.empty((count, 1))
    for targets, _ in groups:
        estimates[targets.rows] = noise.sigma * targets.scale * np.sqrt(1 + solver.complex_phi)
    return list(estimates.ravel().tolist())


def _widened(result: Inference, chosen: Chosen | None, bounds: Array, size: int) -> Inference:
    """Where the targets are entries of the data, the bounds come one for each entry."""
    by_entry = chosen is not None and chosen.parameters is not None
    count = size if by_entry else len(result.sd)
    if by_entry and chosen is not None and bounds.shape == (size,):
        bounds = bounds[chosen.entries]
    if bounds.shape not in ((), result.sd.shape) or (bounds < 0).any():
        raise InputError(
            f"bias_bounds must be one number or {count}, one for each "
            f"{'candidate' if by_entry else 'target'}, and not negative"
        )
    return replace(result, theta_interval=result.interval + SIDES * np.reshape(bounds, (-1, 1)))
