"""The maximum of a log-likelihood with corners, as the limit of ever sharper smooth ones."""

from functools import lru_cache

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import draw_jet
from postselect.numeric.newton import Jet, maximise
from postselect.symbolic.errors import ConvergenceError, DerivationError
from postselect.symbolic.models.corners import WIDTH, rounded_off
from postselect.symbolic.models.log_densities import independent_fields
from postselect.symbolic.models.model import Model

TOLERANCE = 1e-5
"""The most that the last sharpening may move the estimate, in standard errors."""
ANCHOR = 1e-4
"""A pull towards the last estimate, which keeps Newton's method still on a flat top."""


@lru_cache(maxsize=64)
def _smooth(model: Model) -> Model:
    if model.draws is not None:
        term = rounded_off(model.draws.term, model.blocks)
        fields = independent_fields(term, model.draws.count, model.support, "x", (), None)
        smooth = model.changed(**{name: fields[name] for name in ("log_pdf", "data", "draws")})
        if not smooth.has_corners:
            return smooth
    raise DerivationError(
        "the score jumps as the parameters pass a data point; a fit then needs independent "
        "observations, and each corner written with Abs, Max or Min"
    )


def maximum_with_corners(numeric: NumericModel, x: Array) -> tuple[Array, float]:
    """A likeliest θ for data (N,), and its last move in standard errors."""

    def smooth(width: float) -> NumericModel:
        return NumericModel(_smooth(numeric.model), numeric.known | {WIDTH: width})

    first = (np.median(np.abs(x - np.median(x))) or np.ptp(x) or 1) / 3
    (theta,), (converged,) = smooth(first).maximum_likelihood(x[None])
    width, move = first, np.inf
    while converged and width > 1e-12 * max(first, np.median(np.abs(x))):
        width /= 10
        step, last, converged = _sharpened(smooth(width), x, theta)
        if converged:
            theta, move = theta + step, last
    if not (move < TOLERANCE and width < 1e-5 * first):
        raise ConvergenceError(
            "the likelihood has no maximum that could be found; it may lie on the edge of the "
            "parameter space, or the data may need centring. Give the Model start= or bounds="
        )
    return theta, move


def _sharpened(smooth: NumericModel, x: Array, theta: Array) -> tuple[Array, float, bool]:
    """The step from θ to the maximum, its size in standard errors, and whether it was reached."""
    information = np.sum(np.square(smooth.per_draw(draw_jet(smooth.model)[1])(theta, x)), axis=1)
    pull = ANCHOR * information

    def anchored(step: Array, _: Array) -> Jet:
        value, slope, bend = smooth.jet(x, theta + step)
        return value - step**2 @ pull / 2, slope - step * pull, bend - np.diag(pull)

    (step,), (converged,) = maximise(anchored, np.zeros((1, len(theta))), 1e-7)
    return step, np.max(np.abs(step) * information**0.5), converged
