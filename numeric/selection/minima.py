"""The least π_k of (33), where the rule does not give it. It may lie at infinity.

This is a search: probes out to the ends of the parameter space, then descents from the best.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np

from postselect.numeric.arrays import Array, exp, is_exact, log
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import Quantity
from postselect.numeric.selection import clouds
from postselect.numeric.selection.fits import climb_near, near_only
from postselect.numeric.selection.regions import Region
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.tilting import Tilting
from postselect.symbolic.errors import ConvergenceError, DerivationError

LOG_ZERO_SAMPLED = np.log(1e-12)
LOG_ZERO = -1e4
DISTANCES = (1, 3, 10, 100, 1e4)
"""Of the probes, in standard errors of θ."""


class Floors:
    """Sums of the least π_l. Each is searched for once, when it is first needed."""

    def __init__(self, regions: Sequence[Region], truth: NumericModel) -> None:
        self._regions, self._truth = regions, truth
        self._places: dict[int, Array | None] = {}
        self._values: dict[tuple[Any, ...], Quantity] = {}

    def without(self, region: Region, interpretation: str, x: Array, effort: Effort) -> Quantity:
        """log Σ_{l≠k} min π_l of (34). The data x are typical of k, and set the arithmetic."""
        others = [other for other in self._regions if other is not region]
        if interpretation != "normalized" or not others:
            return Quantity(-np.inf)
        samples = clouds.default_samples(self._truth.size)
        digits = mpmath.mp.dps if is_exact(x) else None
        how = Effort(digits, max(samples, effort.samples or 0), effort.seed)
        for other in others:
            if (other.k, how) not in self._values:
                self._values[other.k, how] = self._least(other, x, how)
        minima = [self._values[other.k, how] for other in others]
        replicas = range(1 + max(len(minimum.replicas) for minimum in minima))
        return Quantity.gather([_log_sum([minimum[r] for minimum in minima]) for r in replicas])

    def _least(self, region: Region, x: Array, effort: Effort) -> Quantity:
        rule, k = region.rule, region.k
        declared = rule.declared_minimum(k)
        if declared is not None:
            if declared.is_Float or declared.is_infinite:
                return Quantity(float(declared))
            anywhere = np.ones(self._truth.dimension, dtype=x.dtype if effort.dps else float)
            return Quantity(self._truth.function([declared])(anywhere)[0])
        if rule.is_exact and region.log_pi.is_constant:
            anywhere = np.ones((1, region.model.dimension), dtype=x.dtype if effort.dps else float)
            return Quantity(region.log_pi.value(anywhere)[0])
        if k not in self._places:
            with np.errstate(all="ignore"):
                self._places[k] = _search(region, x[:3].astype(float) if effort.dps else x[:3])
        theta = self._places[k]
        if theta is None:
            return Quantity(-np.inf)
        if effort.dps:
            raise DerivationError(f"dps needs the least π_{k} exactly; give the rule a log_minimum")
        if rule.is_exact:
            return Quantity(region.log_pi.value(theta[None])[0])
        assert effort.samples
        rng = np.random.default_rng([effort.seed, 1, k])
        tilting = Tilting.around(region.contains, region.model, theta, effort.samples, rng)
        if tilting is None:
            return Quantity(-np.inf)
        return Quantity.gather(tilting.inside.log_masses())


def _log_sum(logs: list[Any]) -> Any:
    return log(exp(np.array(logs)).sum()) if is_exact(logs) else np.logaddexp.reduce(logs)


def _search(region: Region, x: Array) -> Array | None:
    """Where π_k is least; None if it falls to zero."""
    model = region.model
    if not model.dimension:
        return np.empty(0)

    def allowed(theta: Array) -> Array:
        return np.isfinite(model.log_pdf(x[0], theta))

    plain = np.outer([0, 0.5, 1, 10], np.ones(model.dimension))
    fits = model.maximum_likelihood(x)[0]
    centres = np.concatenate([plain[allowed(plain)][:1], fits[allowed(fits)]])
    if not len(centres):
        raise ConvergenceError(
            f"no parameters were found from which to search for the least π_{region.k}; "
            "give the rule a log_minimum"
        )
    curvature = np.abs(np.diagonal(model.jet(x[0], centres[0])[2]))
    width = np.where(curvature > 0, curvature, 1) ** -0.5
    rng = np.random.default_rng(region.k)
    halvings = 50 if region.rule.is_exact else 30
    probes = np.concatenate([centres[:1], _probes(centres[0], width, allowed, rng, halvings)])
    if region.rule.is_exact:
        values = region.log_pi.value(probes)
    else:
        values = np.array([_hit_rate(region, probe) for probe in probes])
    if np.isnan(values).all():
        raise ConvergenceError(
            f"π_{region.k} could not be evaluated at any probe; change the data's units or "
            "origin, or give the rule a log_minimum"
        )
    # Among equals, the furthest probe is the likeliest to show a limit of zero.
    best = probes[len(values) - 1 - np.nanargmin(values[::-1])]
    least, where = np.inf, None
    for start in (best, centres[0], *centres[1:4]):
        if region.rule.is_exact:
            value, theta = _descend_exactly(region, start, width, allowed)
        else:
            value, theta = _descend_sampled(region, start, rng)
        if theta is None:
            return None
        # Noise alone should not make the answer depend on which data came first.
        if value < least - (1e-12 if region.rule.is_exact else 0.03):
            least, where = value, theta
    if where is None or region.rule.is_exact:
        return where
    return _descend_sampled(region, where, rng, clouds.default_samples(model.size), rounds=2)[1]


def _probes(
    centre: Array,
    width: Array,
    allowed: Callable[[Array], Array],
    rng: np.random.Generator,
    halvings: int,
) -> Array:
    """Points in many directions, each pulled back to the edge of the parameter space if past it."""
    directions = np.concatenate([np.eye(len(centre)), rng.normal(size=(8, len(centre)))])
    directions = np.concatenate([directions, -directions]) * width
    outer = np.concatenate([centre + distance * directions for distance in DISTANCES])
    inner = np.where(allowed(outer)[:, None], outer, centre)
    for _ in range(halvings):
        middle = (inner + outer) / 2
        fine = allowed(middle)[:, None]
        inner, outer = np.where(fine, middle, inner), np.where(fine, outer, middle)
    return inner


def _hit_rate(region: Region, theta: Array) -> float:
    """NaN where rounding or overflow, and not the noise, would decide what the rule selects."""
    x = region.model.draw(theta, 512, np.random.default_rng(0))
    size = np.abs(x).max()
    if region.model.model.support.discrete:
        is_resolved = size < 1e14
    else:
        is_resolved = 1e-100 < size < 1e100 and x.std(axis=0).max() > 1e-12 * size
    return region.contains(x).mean() if is_resolved else np.nan


def _descend_exactly(
    region: Region, start: Array, width: Array, allowed: Callable[[Array], Array]
) -> tuple[float, Array | None]:
    from scipy.optimize import minimize

    def objective(step: Array) -> tuple[float, Array]:
        theta = (start + step * width)[None]
        value, slope, _ = region.log_pi(theta)
        if value[0] < LOG_ZERO:
            return LOG_ZERO, 0 * step
        if not (allowed(theta)[0] and np.isfinite(value[0] + slope.sum())):
            return np.inf, 0 * step
        return value[0], slope[0] * width

    found = minimize(objective, 0 * start, jac=True, method="BFGS", options={"gtol": 1e-10})
    return found.fun, None if found.fun <= LOG_ZERO else start + found.x * width


def _descend_sampled(
    region: Region, theta: Array, rng: np.random.Generator, samples: int = 2**14, rounds: int = 40
) -> tuple[float, Array | None]:
    """Each step is measured afresh, since a cloud may have missed the lobe that it leads to."""

    def measure(point: Array) -> tuple[float, Tilting | None]:
        tilting = Tilting.around(region.contains, region.model, point, samples, rng)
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
        value, slope, bend = log_pi(theta)
        step = theta - tilting.anchor
        pull = step @ spring
        return -value - np.sum(pull * step, axis=1) / 2, -slope - pull, -bend - spring

    theta, _ = climb_near(tilting, objective, tilting.anchor[None])
    return theta[0], float(tilting.jet(theta)[0][0])
