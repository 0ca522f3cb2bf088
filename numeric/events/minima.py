"""The least π_k of (33), where the rule does not give it. It may lie at infinity.

This is a search: scans out to the ends of the parameter space, then descents from the lowest
dips. It starts from a centre that is fixed in advance, so it gives the same answer whatever was
asked before. Data far from that centre add a second one.
"""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.events.sampled import Sampled, climb_near, near_only
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.sampling import clouds
from postselect.numeric.sampling.tilting import Tilting, most_samples
from postselect.symbolic.errors import ConvergenceError

LOG_ZERO_SAMPLED = np.log(1e-12)
LOG_ZERO = -1e4
PROBES = 1024
"""About how many a search takes. They start a standard error apart, and no dip is narrower."""
DESCENTS = 3


def centres(event: Sampled, x: Array) -> list[tuple[float, ...]]:
    """The fixed centre, and rounded fits to any of the data that its scans do not cover."""
    model = event.assumed.model
    plain = np.outer([0, 0.5, 1, 10], np.ones(model.dimension))
    found = plain[np.isfinite(model.log_pdf(x[0], plain))][:1]
    for theta in event.assumed.maximum_likelihood(x[:3])[0]:
        if not np.isfinite(model.log_pdf(x[0], theta)):
            continue
        own = _width(event, theta)
        if (
            not (np.abs(theta - found) < 16 * np.minimum(own, 4 * _width(event, *found[:1])))
            .all(1)
            .any()
        ):
            grain = 2 ** np.floor(np.log2(np.minimum(4 * own, np.abs(theta) / 4 + 1e-300)))
            found = np.r_[found, [np.round(theta / grain) * grain]]
    if not len(found):
        raise ConvergenceError(
            f"no parameters were found from which to search for the least π_{event.keys[0]}; "
            "give the rule a log_minimum"
        )
    return list(map(tuple, found))


def _width(event: Sampled, theta: Array | None = None) -> Array:
    """Each parameter's standard error at θ."""
    model = event.assumed.model
    if theta is None:
        return np.zeros(model.dimension)
    x = model.draw(theta, 16, np.random.default_rng(0))
    curvature = np.abs(np.diagonal(model.jet(x, theta)[2].mean(axis=0)))
    return np.where(curvature > 0, curvature, 1) ** -0.5


def search(event: Sampled, log_pi: Objective | None, centre: Array) -> Array | None:
    """Where π_k is least, given exactly by `log_pi` or else sampled; None if it falls to zero."""
    model, rng = event.assumed.model, np.random.default_rng(0)
    x, width = model.draw(centre, 1, rng)[0], _width(event, centre)

    def allowed(theta: Array) -> Array:
        return np.isfinite(model.log_pdf(x, theta))

    def measured(points: Array, draws: int) -> Array:
        if log_pi is not None:
            return log_pi(points, np.arange(len(points)))[0]
        return np.array([_hit_rate(event, point, draws) for point in points])

    # Other families are slow to draw from, unless many draws share a table.
    is_quick = log_pi is not None or model.model.mean is not None
    probes, draws = (PROBES, 32) if is_quick else (PROBES // 8, 256)
    rays = _rays(centre, width, allowed, rng, probes, 30 if log_pi is None else 50)
    values = measured(rays.reshape(-1, len(centre)), draws).reshape(rays.shape[:2])
    if np.isnan(values).all():
        raise ConvergenceError(
            f"π_{event.keys[0]} could not be evaluated at any probe; change the data's units or "
            "origin, or give the rule a log_minimum"
        )
    dips = _dips(rays, np.nan_to_num(values, nan=np.inf))[:16]
    dips = dips[np.argsort(measured(dips, 2048), kind="stable")]
    found = []
    for start in (*dips[:DESCENTS], centre):
        if log_pi is None:
            found.append(_descend_sampled(event, start, rng))
        else:
            found.append(_descend_exactly(log_pi, start, width, allowed))
        if found[-1][1] is None:
            return None
    if log_pi is None:
        # Minima that noise cannot tell apart are measured again, with more samples.
        least, samples = min(value for value, _ in found), clouds.default_samples(model.size)
        close = [theta for value, theta in found if value < least + 0.05 and theta is not None]
        close = [
            t
            for i, t in enumerate(close)
            if all(np.abs(t - u).max() > width.min() for u in close[:i])
        ]
        samples = min(samples, most_samples(model))
        found = [_descend_sampled(event, theta, rng, samples, rounds=2) for theta in close]
    return min(found, key=lambda pair: pair[0])[1]


def _rays(
    centre: Array,
    width: Array,
    allowed: Callable[[Array], Array],
    rng: np.random.Generator,
    probes: int,
    halvings: int,
) -> Array:
    """(directions, points, d). A ray that meets the edge of the parameter space closes in on it."""
    others = rng.normal(size=(8 * (len(centre) > 1), len(centre)))
    directions = np.r_[np.eye(len(centre)), others / np.linalg.norm(others, axis=1, keepdims=True)]
    directions = np.r_[directions, -directions] * width
    even = max(probes // len(directions) - 6, 2)
    distances = np.r_[1 : even + 1, np.geomspace(even + 2, 1e4, 6)]
    inner, outer = np.zeros(len(directions)), np.full(len(directions), 1e6)
    is_open = allowed(centre + outer[:, None] * directions)
    for _ in range(80):
        middle = (inner + outer) / 2
        fine = allowed(centre + middle[:, None] * directions)
        inner, outer = np.where(fine, middle, inner), np.where(fine, outer, middle)
    edge = np.where(is_open, 1e12, inner)[:, None]
    reach = edge * np.minimum(-np.expm1(-distances / edge), 1 - 0.5**halvings)
    return centre + reach[..., None] * directions[:, None]


def _dips(rays: Array, values: Array) -> Array:
    """Local minima along the rays, lowest first. Among equals the furthest may show a limit."""
    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=np.inf)
    is_dip = (values <= padded[:, :-2]) & (values < padded[:, 2:])
    return rays[is_dip][np.argsort(values[is_dip], kind="stable")]


def _hit_rate(event: Sampled, theta: Array, draws: int) -> float:
    """NaN where rounding or overflow, and not the noise, would decide what the rule selects."""
    x = event.assumed.model.draw(theta, draws, np.random.default_rng(0))
    size = np.abs(x).max()
    if event.assumed.model.model.support.discrete:
        is_resolved = size < 1e14
    else:
        is_resolved = 1e-100 < size < 1e100 and x.std(axis=0).max() > 1e-12 * size
    return event.contains(x).mean() if is_resolved else np.nan


def _descend_exactly(
    log_pi: Objective, start: Array, width: Array, allowed: Callable[[Array], Array]
) -> tuple[float, Array | None]:
    from scipy.optimize import minimize

    def objective(step: Array) -> tuple[float, Array]:
        theta = (start + step * width)[None]
        value, slope, _ = log_pi(theta, np.arange(1))
        if value[0] < LOG_ZERO:
            return LOG_ZERO, 0 * step
        if not (allowed(theta)[0] and np.isfinite(value[0] + slope.sum())):
            return np.inf, 0 * step
        return value[0], slope[0] * width

    found = minimize(objective, 0 * start, jac=True, method="BFGS", options={"gtol": 1e-10})
    return found.fun, None if found.fun <= LOG_ZERO else start + found.x * width


def _descend_sampled(
    event: Sampled, theta: Array, rng: np.random.Generator, samples: int = 2**14, rounds: int = 40
) -> tuple[float, Array | None]:
    """Each step is measured afresh, since a cloud may have missed the lobe that it leads to."""

    def measure(point: Array) -> tuple[float, Tilting | None]:
        tilting = Tilting.around(event.contains, event.assumed.model, point, samples, rng)
        return -np.inf if tilting is None else tilting.inside.log_mass, tilting

    value, tilting = measure(theta)
    for _ in range(rounds):
        if tilting is None or value < LOG_ZERO_SAMPLED:
            return -np.inf, None
        target, promised = _step_down(tilting)
        if value - promised < 0.02:  # Too small a gain for a fresh measurement to confirm.
            return promised, target
        for fraction in 0.5 ** np.arange(6):
            point = theta + fraction * (target - theta)
            found, there = measure(point)
            if found < value:
                theta, value, tilting = point, found, there
                break
        else:
            break
    return value, theta


def _step_down(tilting: Tilting) -> tuple[Array, float]:
    """The least log π near the anchor. A spring keeps noise from leading along flat directions."""
    spring, log_pi = 0.1 * tilting.metric, near_only(tilting)

    def objective(theta: Array, rows: Array) -> Jet:
        value, slope, bend = log_pi(theta, rows)
        step = theta - tilting.anchor
        pull = step @ spring
        return -value - np.sum(pull * step, axis=1) / 2, -slope - pull, -bend - spring

    theta, _ = climb_near(tilting, objective, tilting.anchor[None])
    return theta[0], float(tilting.jet(theta)[0][0])
