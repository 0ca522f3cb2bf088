"""The Van Trees and hybrid bounds as numbers."""

from functools import partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.bounds.prior_means import CLOSED_MOMENTS, Axis, prior_mean
from postselect.numeric.bounds.projection import (
    Attempt,
    Projection,
    projected,
    settled,
    with_trials,
)
from postselect.numeric.linalg import solve
from postselect.numeric.models.arithmetic import cholesky, floats, real
from postselect.numeric.models.batches import Batch, Values, shape_of, swept
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.expectations import Observations, QuadratureError
from postselect.numeric.models.fisher import fisher
from postselect.numeric.models.information import TARGET, TOLERABLE, Evaluation, missing
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.bounds.closed_form import slope_of
from postselect.symbolic.bounds.priors import (
    NO_INFORMATION,
    NOT_VANISHING,
    STANDARD,
    Prior,
    prior_scores,
)
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.derivation import derivation
from postselect.symbolic.models.draws import VALUE, Draws
from postselect.symbolic.models.log_densities import independent_fields
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols


def bayesian(
    model: Model, of: Any, priors: tuple[Prior, ...], values: Values, dps: int | None
) -> Evaluation:
    """For checked `values`, where only symbols that no prior holds may be arrays."""
    random = [block for prior in priors for block in prior.blocks]
    values = {**values, **NumericModel(model, values).known}
    needed = set().union(*(prior.symbols for prior in priors))
    if absent := [
        s for s in sp.ordered(needed - set(values)) if s not in (*model.symbols, *model.blocks)
    ]:
        raise missing(absent)
    numeric = NumericModel(model, values)
    values |= {b: np.ones(() if b.is_Symbol else (numeric.whole(b.rows), 1)) for b in random}

    def run(values: Values) -> Evaluation:
        goal = TARGET if model.is_linear_gaussian and numeric.dimension <= 60 else TOLERABLE
        return settled(partial(_attempt, model, of, priors), values, dps, goal)

    return with_trials(run, model, None, values)


def _attempt(
    model: Model, of: Any, priors: tuple[Prior, ...], values: Values, digits: int | None
) -> Attempt:
    joint = _JointPrior(model, priors, values, bool(digits))
    level, scale = _at_one_noise_level(model, values, bool(digits))
    shape, numeric = shape_of(values), NumericModel(model, level)
    scalars = numeric if model.is_linear_gaussian else numeric.in_scalars()

    def batch_of(z: Array) -> dict[Any, Array]:
        """The random blocks at the nodes z (q, axes), with the nodes on a leading axis."""
        return {
            block: part.reshape(len(z), *(1,) * len(shape), -1)
            for block, part in joint.at(z).items()
        }

    def has_formula() -> bool:
        return not isinstance(derivation(scalars.model, None, None).get("B"), DerivationError)

    def information(z: Array) -> Array:
        found = dict(scalars.values)
        entries = iter(scalars.model.blocks)
        nodes = batch_of(z)
        for block, width in zip(model.blocks, numeric.widths, strict=True):
            for k in range(width):
                own = values[block] if block.is_Symbol else np.ravel(values[block])[k]
                found[next(entries)] = nodes[block][..., k] if block in nodes else np.asarray(own)
        try:
            if not digits or model.mean is not None or not has_formula():
                return fisher(scalars.model, found, digits)[0]
            J = real(Batch(found, True)(derivation(scalars.model, None, None).get("B")))
            return np.broadcast_to(J, (len(z), *shape, *J.shape[-2:]))
        except InputError as error:
            raise InputError(
                f"{error}; does the prior reach values that the model cannot take?"
            ) from None

    def slope(z: Array) -> Array:
        numbers = {
            b: part[..., None] if b.is_Matrix else part[..., 0] for b, part in batch_of(z).items()
        }
        found = real(Batch(values, bool(digits)).holding({}, numbers)(slope_of(of, model)))
        return np.broadcast_to(found, (len(z), *shape, *found.shape[-2:]))

    if model.is_linear_gaussian:
        (J, error), route = fisher(model, values, digits), CLOSED_MOMENTS
    else:
        is_cheap = not digits and (model.mean is not None or has_formula())
        J, error, route = prior_mean(information, joint.axes, is_cheap, joint.require_inside)
        J = np.broadcast_to(J * scale[..., None, None], (*shape, *J.shape[-2:]))
    gradient = None
    if of is not None:
        gradient, more, how = prior_mean(slope, joint.axes, not digits, None)
        error, route = np.maximum(error, more), how if how.is_sampled else route
    total, error = J + joint.information, np.broadcast_to(error, shape)
    details = Evaluation(total, None, -total, total, route.method, 0, is_sampled=route.is_sampled)
    return projected(
        Projection.of(total, np.maximum(error, joint.error)), gradient, None, numeric.names, details
    )


def _at_one_noise_level(model: Model, values: Values, exact: bool) -> tuple[Values, Array]:
    """White noise only scales J. The values with one level of it, and the factor for each level."""
    if model.variance is None or model.variance.has(*model.blocks):
        return values, np.array(1)
    own = named_symbols(model.variance) - named_symbols(model.mean, model.repeats)
    first = {s: a[(slice(1),) * a.ndim] for s, a in swept(values).items() if s in own}
    level = {**values, **first}
    one, each = (real(Batch(given, exact)(model.variance)) for given in (level, values))
    return (level, np.asarray(one / each)) if np.all(each > 0) else (values, np.array(1))


class _JointPrior:
    """All the priors, as a function of independent scalar coordinates."""

    def __init__(
        self, model: Model, priors: tuple[Prior, ...], values: Values, exact: bool
    ) -> None:
        self.numeric, self.as_numbers = NumericModel(model, values), to_mpmath if exact else floats
        ends = np.cumsum(self.numeric.widths)
        self.places = {
            block: np.arange(end - width, end)
            for block, width, end in zip(model.blocks, self.numeric.widths, ends, strict=True)
        }
        d = self.numeric.dimension
        self.information, self.error = self.as_numbers(np.zeros((d, d))), 0.0
        self.axes: list[Axis] = []
        self.random = [block for prior in priors for block in prior.blocks]
        self.order = np.concatenate([self.places[block] for block in self.random])
        self.shift, self.root = (
            self.as_numbers(np.zeros(len(self.order))),
            self.as_numbers(np.eye(len(self.order))),
        )
        for prior in priors:
            places = np.concatenate([self.places[block] for block in prior.blocks])
            observations = self._observations(prior.draws or STANDARD, values)
            if prior.draws is None:
                self._add_normal(prior, places, Batch(values, exact))
            else:
                self._add_scalars(prior, places, observations)
            self.axes += [Axis(observations)] * len(places)

    def _observations(self, draws: Draws, values: Values) -> Observations:
        fields = independent_fields(draws.term, sp.S.One, draws.support, "prior", (), None)
        one = Model.gaussian(0, 1, []).changed(
            **fields | {"draws": draws}, mean=None, cov=None, variance=None
        )
        return Observations(Compiled(one, values), self.as_numbers(np.empty(0)))

    def _add_normal(self, prior: Prior, places: Array, batch: Batch) -> None:
        cov, own = batch(prior.cov), slice(len(self.axes), len(self.axes) + len(places))
        if len(cov) != len(places):
            raise InputError(f"the prior on {prior.name} has {len(cov)} entries, not {len(places)}")
        root = cholesky(floats(cov))
        if is_exact(cov):
            root = np.array(mpmath.cholesky(mpmath.matrix(cov.tolist())).tolist())
        self.shift[own], self.root[own, own] = batch(prior.mean).ravel(), root
        self.information[np.ix_(places, places)] += solve(cov, np.eye(len(cov)))

    def _add_scalars(self, prior: Prior, places: Array, observations: Observations) -> None:
        scores = prior_scores(prior, self.numeric.model)
        compiled, m = observations.numeric.per_draw(list(scores.values())), len(scores)
        centre, width = observations.mode, observations.width

        def integrand(x: Array, _: slice) -> list[Array]:
            s = compiled(observations.theta, x)
            # By parts, these two have mean zero unless the density jumps somewhere.
            u = (x - centre) / width
            checks = [s[0] * width, s[0] * width * u / (1 + u * u) + (1 - u * u) / (1 + u * u) ** 2]
            return [*(a * b for a in s for b in s), *checks]

        try:
            means, _, error = observations.integrate(integrand)
        except QuadratureError:
            raise prior.irregular(NO_INFORMATION) from None
        if not error < TOLERABLE:
            raise prior.irregular(f"{NO_INFORMATION}, or nearly so")
        if not scores or np.abs(means[-2:]).max() > 1e-9 + 100 * error:
            raise prior.irregular(NOT_VANISHING)
        self.error = max(self.error, float(error))
        for place in places:
            rows = [place if key == VALUE else self.places[key][0] for key in scores]
            self.information[np.ix_(rows, rows)] += means[:-2].reshape(m, m)

    def at(self, z: Array) -> dict[Any, Array]:
        """The random blocks (q, width) at the coordinates z (q, axes)."""
        ends = np.cumsum([len(self.places[block]) for block in self.random])
        return dict(
            zip(self.random, np.split(self.shift + z @ self.root.T, ends[:-1], axis=1), strict=True)
        )

    def require_inside(self, z: Array, weights: Array, used: Array) -> Array:
        """Which nodes lie in the parameter space. The others must carry no weight."""
        theta, (low, high) = floats(self.shift + z @ self.root.T), self.numeric.limits[self.order].T
        is_outside = ((theta <= low) | (theta >= high)) & np.any(self.root[:, used] != 0, axis=1)
        if floats(weights)[is_outside.any(axis=1)].sum() > 1e-12:
            name = self.numeric.names[self.order[np.argwhere(is_outside)[0, 1]]]
            raise InputError(
                f"the prior on {name} reaches values that its symbol or the model's bounds rule "
                "out; use a prior that does not, or declare it real"
            )
        return ~is_outside.any(axis=1)
