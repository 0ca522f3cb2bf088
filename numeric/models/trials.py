"""The errors of a model's maximum-likelihood estimate, on simulated data."""

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.errors import ConvergenceError

BLOCK = 2**20
"""Numbers drawn at once."""


def estimation_errors(
    fitted: NumericModel,
    centre: Array,
    source: NumericModel,
    theta: Array,
    functions: sp.Basic | None,
    trials: int,
    seed: int,
) -> Array:
    """One row for each trial that has an estimate, from data that `source` gives at `theta`.

    Errors are those of `functions`, or else of the parameters, at the equivalent estimate that is
    nearest `centre`.
    """
    rng, rows, found = np.random.default_rng(seed), max(1, BLOCK // source.size), []
    for start in range(0, trials, rows):
        data = source.draw(theta, min(rows, trials - start), rng)
        estimates, converged = fitted.maximum_likelihood(data)
        found.append(estimates[converged])
    estimates = np.concatenate(found)
    if 2 * len(estimates) <= trials:
        raise ConvergenceError(
            f"only {len(estimates):,} of {trials:,} trials have a unique maximum; check that the "
            "parameters can be identified, or give the model bounds= or start="
        )
    points = np.vstack([centre, fitted.nearest(estimates, centre)])
    if functions is not None:
        points = np.reshape(fitted.function(functions)(points), (len(points), -1))
    return points[1:] - points[0]
