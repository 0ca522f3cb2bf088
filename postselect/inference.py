"""`Problem.infer`: each problem's targets, handed to the one truncated-normal routine."""

from dataclasses import replace
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, as_array, positive_number
from postselect.numeric.inference import lines, targets
from postselect.numeric.inference.intervals import Inference, Targets, summarise
from postselect.numeric.inference.stated_targets import stated_targets
from postselect.symbolic.errors import InputError


def infer(
    problem: Any, x: Array, level: float = 0.95, contrasts: Any = None, bias_bounds: Any = None
) -> Inference:
    """Inference from one checked data vector."""
    if not positive_number(level, "level") < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    if contrasts is not None:
        contrasts = as_array(contrasts, "contrasts", allow_complex=problem.solver.complex_data)
        contrasts = np.atleast_2d(contrasts.T if contrasts.shape == (len(x), 1) else contrasts)
        if contrasts.shape[1:] != x.shape:
            raise InputError(
                f"contrasts has shape {contrasts.shape}; give one row of {len(x)} weights on "
                "E[x] for each target"
            )
    selected = problem.select(x)
    found = _targets(problem, selected, x, contrasts)
    if "always" in problem.settings:
        found = replace(found, offsets=lines.whole(len(found.sd)))
    return summarise(found, selected, float(level), bias_bounds)


def _targets(problem: Any, k: Any, x: Array, contrasts: Array | None) -> Targets:
    solver, sigma = problem.solver, float(getattr(problem, "sigma", 1))
    match problem.name:
        case "subspace_detection":
            return targets.subspace(solver.frame, float(problem.threshold), k, x, contrasts)
        case "order_selection":
            return targets.order(solver.Q, solver.R, float(problem.penalty), sigma, k, x, contrasts)
        case "thresholding":
            return targets.thresholding(float(problem.threshold) * sigma, sigma, k, x, contrasts)
        case "winner":
            return targets.winner(sigma, k, x, contrasts)
        case "lasso":
            signs = k.astype(int) if "always" in problem.settings else solver.signs(x[None])[0]
            return targets.lasso(solver.X, float(problem.penalty), sigma, signs, x, contrasts)
        case "lepski":
            allowed = problem.constant * problem.thresholds
            return targets.lepski(problem.cov, allowed, k, x, contrasts)
    candidate = solver.regions[k].model
    return stated_targets(solver.truth, candidate, solver.select, solver.rule.line, k, x, contrasts)
