"""The maximum-likelihood fit to data, with the covariance that survives a wrong model."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, as_array, to_mpmath, working_digits
from postselect.numeric.linalg import sandwich
from postselect.numeric.models.arithmetic import (
    conditioning,
    floats,
    inverse,
    real,
)
from postselect.numeric.models.chain import Chain
from postselect.numeric.models.corner_fits import maximum_with_corners
from postselect.numeric.models.expectations import Observations
from postselect.numeric.models.guesses import within
from postselect.numeric.models.information import TARGET, evaluate, for_derivatives
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import draw_jet, require_normalised
from postselect.numeric.models.signals import Signal
from postselect.numeric.newton import TOLERANCE, Jet, maximise, polish
from postselect.numeric.report import Report
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError
from postselect.symbolic.models.information import Unidentified, unidentified
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.predictors import chained

LONG = 10**4
"""From this many data, a pass over them is worth saving."""


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Report):
    """`cov` is the sandwich A⁻¹BA⁻¹, with no small-sample factor, and `se` its standard errors.

    `model_cov` is −A⁻¹, which holds only if the model is right. Data that are not a set of
    independent observations give no B, nor does a log-density with a corner, and then
    `cov`, `se` and `B` are None.
    """

    names: list[str]
    theta: Array
    se: Array | None
    cov: Array | None
    model_cov: Array
    A: Array
    B: Array | None
    log_likelihood: Any
    method: str
    accuracy: float

    shown = ("names", "theta", "se", "cov", "model_cov", "log_likelihood", "method", "accuracy")


def fit(model: Model, data: Any, values: dict[Any, Any], dps: int | None) -> Fit:
    """Fit to `data`, with checked `values` for the model's other symbols."""
    numeric, x = _read(model, data, values)
    if numeric.model.has_corners:
        return _fit_with_corners(numeric, x, dps)
    with np.errstate(all="ignore"):
        theta, converged, (height, _, A), move = _maximum(numeric, x)
        condition, direction = conditioning(-A, 1e-16) if np.isfinite(A).all() else (-np.inf, None)
        # A maximum at infinity flattens the Hessian too, but only out there.
        if direction is not None and condition > 0 and not _is_identified(numeric, x):
            raise Unidentified(
                f"{unidentified(numeric.names, direction)}; or it changes too little to resolve, "
                "as when a covariate is far from zero beside its spread: then subtract its mean"
            )
    if not converged or not 0 < condition < np.inf:
        raise ConvergenceError(
            "the likelihood has no strict maximum that could be found; it may lie at infinity, "
            "on the edge of the parameter space, or where components merge or shrink to a spike. "
            "Give the Model start= or bounds="
        )
    accuracy = max(1e-15 * condition, 1e-13, move)
    digits = dps or (20 if accuracy > TARGET and x.size * len(theta) ** 2 < 10**6 else None)
    with working_digits(digits):
        if digits:
            x, accuracy = to_mpmath(data).ravel(), max(10.0**-digits, 0 if dps else 1e-15)
            (theta,) = polish(lambda at, _: numeric.jet(x, at), to_mpmath(theta[None]), digits)
            height, _, A = numeric.jet(x, theta)
        scores: Iterable[Array] = _scores(numeric, x, theta)
        if model.draws and model.draws.is_shared_out:
            centred = _centred(np.hstack(list(scores)), numeric, theta)
            scores = [] if centred is None else [centred]
        B, count = _square(scores)
        B = B if count > len(theta) else None
        cov = None if B is None else sandwich(A, B)
        se = None if cov is None else np.abs(np.diagonal(cov)) ** 0.5
        numbers = [theta, se, cov, inverse(-A), A, B, height]
    held: list[Any] = [
        part if part is None else (part if dps else floats(part))[()] for part in numbers
    ]
    method = (
        "least squares" if model.is_linear_gaussian else "maximum likelihood by Newton's method"
    )
    method += ", guided by start=" if model.start and not model.is_linear_gaussian else ""
    if B is None:
        method += "; no sandwich, which needs Model.iid or one Sum over independent observations"
    else:
        method += f"; sandwich over {count} observations"
    return Fit(list(map(str, numeric.names)), *held, method, accuracy)  # type: ignore[call-arg]


def _maximum(numeric: NumericModel, x: Array) -> tuple[Array, bool, Jet, float]:
    """θ, whether it is a maximum, the jet there, and how far from θ that was taken."""
    is_long = x.size >= LONG and not numeric.model.is_linear_gaussian
    (theta,), (converged,) = numeric.maximum_likelihood(
        x[None], None, 1e-5 if is_long else TOLERANCE
    )
    jet = numeric.jet(x, theta)
    if not (is_long and converged):
        return theta, converged, jet, 0.0
    # The pass that gives A also gives Newton's last step.
    step, width = inverse(-jet[2]) @ jet[1], np.abs(np.diagonal(jet[2])) ** -0.5
    if (move := float(np.max(np.abs(step) / (np.abs(theta) + width)))) < TARGET:
        return theta + step, True, jet, move
    (theta,), (converged,) = maximise(numeric.objective(x[None])[1], (theta + step)[None])
    return theta, converged, numeric.jet(x, theta), 0.0


def _is_identified(numeric: NumericModel, x: Array) -> bool:
    """Whether the scores span all directions at some ordinary θ."""
    theta = within(np.linspace(0.3, 0.4, numeric.dimension)[None], numeric.limits)[0]
    if numeric.responses is not None and isinstance(signal := numeric.responses.signal, Signal):
        rng, point = np.random.default_rng(0), signal.point(theta)
        for component in signal.components:
            templates, own = numeric.bank.first_alike(component, component.places)
            with suppress(ConvergenceError):
                shares = rng.uniform(0.3, 0.7, len(own))
                paths = [templates.paths[place] for place in own]
                point[list(component.places)] = list(map(np.quantile, paths, shares))
        theta = signal.point(point)
    square = _square(_scores(numeric, x, theta))[0]
    if square is None or not np.isfinite(square).all():
        return False
    return conditioning(square, 1e-16)[1] is None


def _read(model: Model, data: Any, values: dict[Any, Any]) -> tuple[NumericModel, Array]:
    """The model with the sizes that the data imply, and the data, flat and checked."""
    x = as_array(data, "data", allow_complex=model.complex)
    lengths = x.shape if x.ndim == len(model.shape) else x.squeeze().shape
    found = {size: n for size, n in zip(model.shape, lengths, strict=False) if size.is_Symbol}
    known = NumericModel(model, values).known
    numeric = NumericModel(model, found | known)
    wanted = tuple(numeric.whole(size) for size in model.shape)
    if x.size != numeric.size or tuple(size for size in wanted if size != 1) != x.squeeze().shape:
        shape = tuple(numeric.whole(size) if size in known else size for size in model.shape)
        raise InputError(f"data must have shape {shape}, not {x.shape}")
    if not x.size:
        raise InputError("data is empty")
    numeric, x = for_derivatives(numeric), x.ravel()
    numeric.require_support(x)
    return numeric, x


def _fit_with_corners(numeric: NumericModel, x: Array, dps: int | None) -> Fit:
    """The observed Hessian is all in its delta functions, so A is the expected one."""
    if dps:
        raise InputError("a log-density with a corner is fitted in double precision; leave out dps")
    model = numeric.model
    with np.errstate(all="ignore"):
        theta, move = maximum_with_corners(numeric, x)
    at_fit = numeric.known | dict(zip(model.blocks, map(np.asarray, theta), strict=True))
    bound = evaluate(model, None, None, at_fit, None)
    assert bound.A is not None
    method = (
        "maximum likelihood by smoothing the corners, which picks one point of a flat top; "
        "model_cov is the CRB there; no sandwich, which needs the true density at the corners"
    )
    names, height = list(map(str, numeric.names)), numeric.log_pdf(x, theta)[()]
    accuracy = max(move, bound.accuracy)
    return Fit(names, theta, None, None, bound.matrix, bound.A, None, height, method, accuracy)


def _centred(scores: Array, numeric: NumericModel, theta: Array) -> Array | None:
    """The scores as they are with each observation's own normalising term, if that can be found."""
    numeric = numeric.in_scalars()
    observations, score = Observations(numeric, theta), numeric.per_draw(draw_jet(numeric.model)[1])
    try:
        require_normalised(observations, False)
        means, _, error = observations.integrate(lambda x, draws: score(theta, x, draws))
    except (ConvergenceError, DerivationError):
        return None
    return scores - means if error < TARGET else None


def _scores(numeric: NumericModel, x: Array, theta: Array) -> Iterator[Array]:
    """The scores (d, n) of independent observations in blocks, if the data are made of those."""
    model, chain = numeric.model, numeric.chain
    if model.single is not None:
        single = NumericModel(model.single, numeric.known)
        yield single.jet(x.reshape(single.size, -1).T, theta)[1].T
    elif chain is not None:
        yield from chain.scores(x, theta)
    elif model.draws is not None:
        yield real(np.stack(numeric.per_draw(draw_jet(model)[1])(theta, x)))
    elif model.mean is not None:
        cov, numeric = numeric.covariance(theta), numeric.written_out
        if np.count_nonzero(cov) == len(cov) and (form := chained(numeric.model, True)):
            yield from Chain(numeric, form).scores(x, theta)


def _square(blocks: Iterable[Array]) -> tuple[Array | None, int]:
    """The sum of the scores' outer products, and their number."""
    parts = [(block @ block.T, block.shape[1]) for block in blocks]
    total = np.sum([part for part, _ in parts], axis=0) if parts else None
    return total, sum(count for _, count in parts)
