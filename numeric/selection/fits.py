"""Maximise log f_k − log Z_k: at data for an estimate, and under the truth for a bound."""

from collections.abc import Iterator

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.linalg import sandwich, solve
from postselect.numeric.newton import TOLERANCE, Jet, Objective, maximise, polish
from postselect.numeric.quantities import NUDGE, Quantity, Replicated, replica_numbers
from postselect.numeric.routes import CLOSED_FORM, ROUNDING, Effort, Route
from postselect.numeric.selection.keys import Lookup
from postselect.numeric.selection.selector import (
    NO_FLOOR,
    Event,
    Fit,
    Law,
    Parametrised,
    Parts,
    Selector,
)
from postselect.numeric.selection.truth import Truth

PARTS = ("pseudo_true", "A", "B", "mcrb")
MAXIMUM_LIKELIHOOD = Route("maximum likelihood", 1e-13)
ROUGH_STEP = 1e-4
"""Newton's last step inside a total. It is still taken, which leaves about its square."""


def difference(likelihood: Objective, log_z: Objective) -> Objective:
    """What (35), (38), (51) and (52) maximise."""
    return lambda theta, rows: formulas.minus(likelihood(theta, rows), log_z(theta, rows))


def normaliser(log_pi: Objective, interpretation: str, floor: Array) -> Objective:
    """log Z_k. `floor` is one number, or one for each row."""

    def log_z(theta: Array, rows: Array) -> Jet:
        own = np.asarray(floor, dtype=None if is_exact(theta) else float)
        jet = log_pi(theta, rows)
        return formulas.log_normaliser(interpretation, jet, own[rows] if own.ndim else own[()])

    return log_z


def normalisers(
    log_pi: Replicated[Objective], interpretation: str, floor: Quantity
) -> Replicated[Objective]:
    def own(replica: int) -> Objective:
        return normaliser(log_pi[replica + 1], interpretation, floor[replica + 1])

    count = len(replica_numbers(log_pi, floor)) - 1
    return Replicated(normaliser(log_pi.value, interpretation, floor.value), Lookup(count, own))


def climb(
    objective: Objective, start: Array, effort: Effort, corrects: bool
) -> tuple[Array, Array]:
    """Newton's method in either arithmetic. A correction is judged beside its own size."""
    tolerance = ROUGH_STEP if effort.rough else TOLERANCE
    theta, converged = maximise(objective, start, tolerance, from_start=corrects)
    if effort.dps is None:
        return theta, converged
    if not converged.all():
        # Far in a tail, float64 cannot resolve the curvature.
        def rounded(point: Array, rows: Array) -> Jet:
            value, slope, bend = objective(to_mpmath(point), rows)
            return value.astype(float), slope.astype(float), bend.astype(float)

        theta, converged = maximise(rounded, start)
    theta, found = to_mpmath(theta), np.flatnonzero(converged)
    theta[found] = polish(lambda point, _: objective(point, found), theta[found], effort.dps)
    return theta, converged


def nudged_maximum(law: Law, log_z: Objective, theta: Array, A: Array) -> Array:
    """A step towards one scrambling's own maximum, which alone may not exist."""
    slope = difference(law.likelihood, log_z)(theta, np.arange(len(theta)))[1]
    return theta - NUDGE * solve(A, slope[..., None])[..., 0]


def fit(
    selector: Selector,
    event: Event,
    law: Law,
    interpretation: str,
    effort: Effort,
    selective: Fit | None = None,
) -> Fit:
    """`selective` is the answer under that interpretation, if it is known."""
    if interpretation == "naive" or not event.is_corrected:
        log_z = event.assumed.log_normaliser
        objective = difference(law.likelihood, log_z)
        theta, converged = climb(objective, law.start(), effort, corrects=False)
        return Fit(Quantity(theta), converged, Replicated(log_z), CLOSED_FORM)
    floor = NO_FLOOR
    if interpretation == "normalized":
        floor = selector.log_floor(event, law.typical, effort)
    if np.all(floor.value == -np.inf):
        return selective or event.maximise(law, "selective", NO_FLOOR, effort)
    return event.maximise(law, interpretation, floor, effort)


def estimates(
    selector: Selector, y: Array, keys: Array, interpretation: str, effort: Effort
) -> Iterator[tuple[Array, Parametrised, Fit]]:
    """The rows in groups, each fitted under its own key. A row with no maximum is NaN."""
    candidates = selector.candidates
    is_plain = interpretation == "naive" or selector.is_fixed
    if is_plain and (effort.dps is None or not candidates.is_stated):
        for rows, assumed in candidates.assumed(keys, is_exact(y)):
            theta, converged = assumed.maximum_likelihood(y if len(rows) == len(y) else y[rows])
            route = CLOSED_FORM if assumed.is_linear else MAXIMUM_LIKELIHOOD
            found = Fit(Quantity(theta), converged, Replicated(assumed.log_normaliser), route)
            yield rows, assumed, _blanked(found)
        return
    if not is_plain:
        selector.limits.require(selector.limits.corrected_estimates, "MSNL and PSML")
    if not candidates.is_stated:
        effort.refuse_digits()
    for rows, event in selector.events(keys, y):
        law = event.observed(y[rows])
        found = fit(selector, event, law, interpretation, effort)
        if not (effort.rough or effort.dps or found.route.is_sampled):
            found = found._replace(route=_amplified(found, law.likelihood))
        yield rows, event.assumed, _blanked(found)


def _blanked(found: Fit) -> Fit:
    if not found.converged.all():
        found.theta.value[~found.converged] = np.nan
    return found


def _amplified(found: Fit, likelihood: Objective) -> Route:
    """The route's error grows where log Z_k cancels most of the likelihood's curvature."""
    rows = np.flatnonzero(found.converged)
    theta = found.theta.value[rows]
    if not theta.size:
        return found.route
    plain = likelihood(theta, rows)[2]
    curvature = plain - found.log_z.value(theta, rows)[2]
    return found.route.plus(_errors(curvature, plain, found.route).max())


def _errors(A: Array, plain: Array, route: Route) -> Array:
    """For each row, the further relative error of a solution with Hessian A."""
    scale = np.abs(np.diagonal(A, axis1=1, axis2=2)).astype(float) ** -0.5
    A, plain = (part.astype(float) * scale[:, None] * scale[..., None] for part in (A, plain))
    size = np.abs(np.linalg.inv(A)).max(axis=(1, 2), initial=1)
    return size * (ROUNDING + route.error * np.abs(plain - A).max(axis=(1, 2), initial=0))


def region_parts(
    selector: Selector, event: Event, truth: Truth, interpretation: str
) -> tuple[Parts, Route, Array]:
    """For each key, ϑ of (43), A, B and the MCRB (58); the route; and each key's own error.

    That error is NaN, and the parts mean nothing, where there is no unique pseudo-true vector.
    """
    if known := event.known_parts(truth):
        return *known, np.zeros(1)
    moments = event.moments(truth)
    laws, pooled = moments.laws, moments.laws.value
    found = fit(selector, event, pooled, interpretation, truth.effort, moments.exact)
    theta, rows = found.theta.value, np.arange(len(found.converged))
    theta = np.where(found.converged[:, None], theta, 0 * theta)

    def information(replica: int, at: Array) -> Array:
        log_z = found.log_z[replica](at, rows)
        return np.array(formulas.information(laws[replica].score_moments(at), log_z))

    with np.errstate(all="ignore"):
        score = pooled.score_moments(theta)
        pair = np.array(formulas.information(score, found.log_z.value(theta, rows)))
        is_unique = found.converged & _is_negative_definite(pair[0])
        pair[0, ~is_unique] = -np.eye(theta.shape[1])
        parts = [(theta, *pair, sandwich(*pair))]
        for r in replica_numbers(laws, found.log_z)[1:]:
            moved = nudged_maximum(laws[r], found.log_z[r], theta, pair[0])
            here, there = information(r, theta), information(r, moved)
            own = there - here + (1 - NUDGE) * pair + NUDGE * here
            own[:, ~is_unique] = pair[:, ~is_unique]
            parts.append((moved, *own, sandwich(*own)))
    route = Route.worst([moments.route, found.route])
    errors = np.where(is_unique, _errors(pair[0], score[2], route), np.nan)
    found_parts = map(Quantity.from_nudged, zip(*parts, strict=True))
    return dict(zip(PARTS, found_parts, strict=True)), route, errors


def _is_negative_definite(A: Array) -> Array:
    if is_exact(A):  # Newton's method has confirmed it, with more digits than this test has.
        return np.ones(len(A), dtype=bool)
    scale = np.abs(np.diagonal(A, axis1=1, axis2=2)) ** -0.5
    scaled = np.nan_to_num(A * scale[:, None] * scale[..., None], posinf=0, neginf=0)
    return np.linalg.eigvalsh(scaled).max(axis=1, initial=-1) < -1e-14
