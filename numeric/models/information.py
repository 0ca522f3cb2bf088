"""A bound as numbers, at whatever precision its conditioning calls for."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import GUARD_DIGITS, Array, to_mpmath, working_digits
from postselect.numeric.linalg import sandwich
from postselect.numeric.models.arithmetic import (
    conditioning,
    distance,
    floats,
    inverse,
    is_finite,
    real,
    rounding,
)
from postselect.numeric.models.cancellation import cancellation_at
from postselect.numeric.models.closed_values import closed_values
from postselect.numeric.models.expectations import QuadratureError
from postselect.numeric.models.gaussian_moments import GaussianMoments, moments
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.moments import Moments, SampledMoments
from postselect.numeric.models.search import global_maximum
from postselect.numeric.models.values import parameter_vector
from postselect.numeric.newton import polish
from postselect.numeric.report import Report
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError, LimitError
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.models.derivation import Derivation, derivation
from postselect.symbolic.models.draws import INDEX, entry_of
from postselect.symbolic.models.gaussian_information import as_gaussian
from postselect.symbolic.models.information import UNNORMALISED, Unidentified, unidentified
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

TARGET = 1e-10
"""A result with a larger estimated relative error is computed again with more digits."""
TOLERABLE = 1e-6
"""What is accepted, and stated, for a problem that is too large for more digits."""
MOST_DATA = 10**7
MOST_EXACT_WORK = 4 * 10**6
_NOT_FINITE = (
    "the model's derivatives are not finite at these values; if a ratio is 0/0 there, write it "
    "with sp.sinc or sp.Piecewise"
)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Report):
    """A bound at given values. `accuracy` estimates its relative error; if sampled, its s.e."""

    matrix: Array
    pseudo_true: Array | None
    A: Array | None
    B: Array | None
    method: str
    accuracy: float
    is_sampled: bool = field(default=False, kw_only=True)

    shown = ("matrix", "pseudo_true", "A", "B", "method", "accuracy")


def evaluate(
    assumed: Model, truth: Model | None, of: Any, values: dict[Any, Any], dps: int | None
) -> Evaluation:
    """The bound for checked `values`. Scalars and parameters that it is free of may be left out."""
    values, trials = trial_values(assumed, truth, values)
    if not trials:
        return _evaluate(assumed, truth, of, values, dps)
    wholes = {part.block: part.whole for part in (truth or assumed).parts if part.is_packed}
    error = missing(wholes.get(symbol, symbol) for symbol in trials[0])
    try:
        results = [_evaluate(assumed, truth, of, values | trial, dps) for trial in trials]
    except Unidentified:
        raise
    except (InputError, DerivationError, ConvergenceError) as cause:
        raise InputError(f"{cause} ({error}, so trial values were used)") from None
    first, second = results
    slack = 10 * max(first.accuracy, second.accuracy)
    fields = {name: (getattr(first, name), getattr(second, name)) for name in ("matrix", "A", "B")}
    varying = [
        name for name, (a, b) in fields.items() if not distance(a, b) <= min(slack, TOLERABLE)
    ]
    if "matrix" in varying:
        raise error
    return replace(first, pseudo_true=None, **dict.fromkeys(varying))  # type: ignore[arg-type]


def trial_values(
    assumed: Model, truth: Model | None, values: Mapping[Any, Any]
) -> tuple[dict[Any, Any], list[dict[Any, Any]]]:
    """`values` with the models' own, and two sets of random numbers for any that were left out."""
    source = truth or assumed
    implied = NumericModel(source, values).known
    values = (NumericModel(assumed, values).known if truth else {}) | implied | {**values}
    wanted = (*assumed.symbols, *source.symbols, *source.blocks)
    absent = list(sp.ordered({symbol for symbol in wanted if symbol not in values}))
    if not absent:
        return values, []
    sizes = named_symbols(*assumed.shape)
    if any(
        s.is_integer or s in sizes or not (s in source.blocks or isinstance(s, sp.Symbol))
        for s in absent
    ):
        raise missing(absent)
    rng, numeric = np.random.default_rng(0), NumericModel(source, values)

    def trial(symbol: Any) -> Any:
        if symbol.is_Matrix:
            return rng.uniform(0.1, 0.9, numeric.whole(symbol.rows))
        return rng.uniform(0.1, 0.9, ()) * (-1 if symbol.is_negative else 1)

    return values, [{symbol: trial(symbol) for symbol in absent} for _ in range(2)]


def missing(symbols: Iterable[sp.Basic]) -> InputError:
    return InputError(f"no value is given for {', '.join(map(str, symbols))}")


def information_at(model: Model, values: Mapping[Any, Any], dps: int | None) -> tuple[Array, float]:
    """Fisher's information at one point, singular or not, and its relative error."""
    values, trials = trial_values(model, None, values)
    found = []
    for trial in trials or [{}]:
        pair = Pair(model, None, None, values | trial)
        with working_digits(dps), np.errstate(all="ignore"):
            route = moments(pair.assumed, pair.truth, (to_mpmath if dps else floats)(pair.phi))
            B = route.B(route.phi) * pair.copies
            error = float(route.error + 4 * rounding(bool(dps)))
            error += cancellation_at(pair.truth, route.phi)
        if not is_finite(B).all():
            raise InputError(_NOT_FINITE)
        found.append((B + B.T) / 2)
    if distance(found[0], found[-1]) > 10 * error + 1e-14:
        raise missing(trials[0])
    return found[0], error


def _evaluate(
    assumed: Model, truth: Model | None, of: Any, values: dict[Any, Any], dps: int | None
) -> Evaluation:
    try:
        return _by_moments(Pair(assumed, truth, of, values), dps)
    except QuadratureError:
        # The moment rules can say why an integral fails, and may not need it at all.
        if (found := _by_formulas(derivation(assumed, truth, of), values, dps)) is None:
            raise
        return found


def _by_formulas(
    formulas: Derivation, values: dict[Any, Any], dps: int | None, seconds: float | None = None
) -> Evaluation | None:
    if (parts := closed_values(formulas, values, dps, seconds)) is None:
        return None
    matrix, theta, A, B = parts
    return Evaluation(matrix, theta, A, B, "closed form", 10.0 ** -(dps or 15))


def _by_moments(pair: "Pair", dps: int | None) -> Evaluation:
    assumed, truth, of, values = pair.arguments
    best = None
    for digits in pair.precisions(dps):
        if not dps and pair.is_integrated and best is not None and best.accuracy < 1e-3:
            # Integrals take seconds at more digits, and the rough result vouches for a formula.
            with suppress(InputError, DerivationError, ConvergenceError):
                found = _by_formulas(derivation(assumed, truth, of), values, None, 1.5)
                if found is not None and distance(found.matrix, best.matrix) <= 10 * best.accuracy:
                    return found
        with working_digits(digits), np.errstate(all="ignore"):
            best = pair.attempt(digits)
            if best is not None and best.accuracy <= (10.0 ** -min(dps, 300) if dps else TARGET):
                if pair.condition > 1e24 and not dps:
                    pair.require_stable(best, digits)
                if dps and (assumed.has_floats or (truth or assumed).has_floats):
                    return replace(best, accuracy=1e-15, method=f"{best.method}, from floats")
                return best if dps else _rounded(best)
    if best is not None and not dps and (best.accuracy <= TOLERABLE or best.is_sampled):
        return _rounded(best)
    raise pair.failure


def _rounded(result: Evaluation) -> Evaluation:
    arrays = {name: floats(getattr(result, name)) for name in ("matrix", "pseudo_true", "A", "B")}
    return replace(result, accuracy=max(result.accuracy, 1e-14), **arrays)  # type: ignore[arg-type]


class Pair:
    """An assumed and a true model with numbers, reduced to one of their independent copies."""

    def __init__(
        self, assumed: Model, truth: Model | None, of: Any, values: dict[Any, Any]
    ) -> None:
        self.arguments, self.is_fisher = (assumed, truth, of, values), truth is None
        models = [assumed, truth or assumed]
        self.copies = 1
        count = assumed.shape[0] if len(assumed.shape) == 1 else None
        is_free = of is None or count not in named_symbols(of)
        if count in values and is_free and all(_is_identical(model, count) for model in models):
            self.copies, values = int(values[count]), values | {count: 1}
        elif all(model.single is not None for model in models):
            self.copies = NumericModel(assumed, values).whole(assumed.repeats)
            models = [model.single or model for model in models]
        self.originals = [NumericModel(model, values) for model in models]
        self.assumed, self.truth = (
            NumericModel(as_gaussian(model) or model, values) for model in models
        )
        self.phi = parameter_vector(self.truth)
        if self.assumed.size != self.truth.size:
            raise InputError(
                f"the assumed model has {self.assumed.size} data, and the truth {self.truth.size}"
            )
        if self.assumed.size > MOST_DATA:
            raise LimitError(
                f"the data have {self.assumed.size:,} entries, past the limit of {MOST_DATA:,}"
            )
        self.slope = None
        if of is not None:
            self.slope = self.assumed.function(jacobian(of, assumed.params, complex=False))
        guides = {block: floats(values[block]) for block in assumed.blocks if block in values}
        self.hint = self.assumed.spread(guides | dict(assumed.start), np.nan).astype(float)
        self.assumed = for_derivatives(self.assumed)
        self.truth = self.assumed if self.is_fisher else self.truth
        self.peak: tuple[Array, bool] | None = None
        self.route: Moments | None = None
        self.condition = 1.0
        self.failure: Exception = ConvergenceError("the bound did not reach its tolerance")

    def precisions(self, dps: int | None) -> Iterator[int | None]:
        """Double precision and then more digits, while that can be afforded."""
        if not dps:
            yield None
            d, route = self.assumed.dimension, self.route
            # Refining a pseudo-true vector takes several passes over the data.
            passes = 1 if self.is_fisher or self.assumed.model.is_linear_gaussian else 20
            work = d**2 * (passes * self.assumed.size + 10 * d)
            if self.assumed.model.mean is not None and self.assumed.model.variance is None:
                work += self.assumed.whole(self.assumed.model.data.rows) ** 3 * 3 * d
            if route is not None and route.observations is not None:
                work = 10 * (d**2 + 10) * route.observations.rows * route.observations.most_nodes
            if (route is not None and route.is_sampled) or work > MOST_EXACT_WORK:
                return
        yield from ((dps or 20) + more for more in (0, 30, 90)[: 2 if self.is_integrated else 3])

    @property
    def is_integrated(self) -> bool:
        return self.truth.model.mean is None or self.assumed.model.mean is None

    def attempt(self, digits: int | None) -> Evaluation | None:
        """The bound at the working precision; or None, with the reason in `failure`."""
        as_numbers = to_mpmath if digits else floats
        self.route = route = moments(self.assumed, self.truth, as_numbers(self.phi))
        theta, unit = route.phi, 10.0 ** -min(digits + GUARD_DIGITS, 300) if digits else 2e-16
        if not self.is_fisher:
            if (peak := self._pseudo_true(route, digits)) is None:
                return None
            theta = peak
        self.check_models(theta, route.phi)
        B = route.B(theta)
        A = -B if self.is_fisher else route.jet(theta[None])[2][0]
        if not (is_finite(A).all() and is_finite(B).all()):
            raise InputError(_NOT_FINITE)
        A, B = (A + A.T) / 2, (B + B.T) / 2
        if not self._is_regular(-A, unit + min(float(route.error), 1e-12)):
            if route.error > 1e-3 and not route.is_sampled:
                self.failure = QuadratureError("quadrature did not converge")
            return None
        slope = None if self.slope is None else real(self.slope(theta)).reshape(-1, len(theta))

        def bound(A: Array, B: Array) -> Array:
            matrix = inverse(B) if self.is_fisher else sandwich(A, B)
            return (matrix if slope is None else slope @ matrix @ slope.T) / self.copies

        matrix, method = bound(A, B), route.method
        if not is_finite(matrix).all():
            raise InputError("the derivatives of `of` are not finite at these values")
        if not self.is_fisher:
            # A pseudo-true value that is large beside the data's spread is coarsely rounded.
            unit *= 1 + np.max(np.abs(theta) * np.abs(np.diagonal(A) / self.assumed.size) ** 0.5)
            if not self.assumed.model.is_linear_gaussian:
                method += ", with the pseudo-true vector by optimisation"
                method += " guided by start=" if self.assumed.model.start else ""
        method += f", at {digits + GUARD_DIGITS} digits" if digits else ""
        lost = cancellation_at(self.truth, route.phi)
        lost += 0 if self.is_fisher else cancellation_at(self.assumed, theta)
        accuracy = float(self.condition * (route.error + 4 * unit + lost))
        if isinstance(route, SampledMoments):
            parts = [bound(a, b) for *_, a, b in route.batches(theta)]
            spread = np.std(parts, axis=0, ddof=1) / len(parts) ** 0.5
            accuracy = float(np.hypot(distance(matrix, matrix + spread), route.error))
        self.failure = (QuadratureError if self.is_integrated else ConvergenceError)(
            f"{route.method} only reached a relative error of {accuracy:.0e}; try dps="
        )
        A, B = A * self.copies, B * self.copies
        return Evaluation(matrix, theta, A, B, method, accuracy, is_sampled=route.is_sampled)

    def _pseudo_true(self, route: Moments, digits: int | None) -> Array | None:
        if self.peak is None:
            rough = moments(self.assumed, self.truth, floats(self.phi)) if digits else route
            x = rough.typical()[None]
            if self.assumed.model.is_linear_gaussian:
                self.peak = self.assumed.maximum_likelihood(x)[0][0], False
            else:
                points, converged = global_maximum(
                    self.assumed,
                    lambda theta, _: rough.rough_jet(theta)[0],
                    lambda theta, _: rough.rough_jet(theta),
                    x,
                    self.hint[None],
                    rough.cost,
                    spread=floats(rough.Sigma) if isinstance(rough, GaussianMoments) else None,
                    trust_start=bool(self.assumed.model.start) or self._fits_exactly(x[0]),
                )
                self.peak = points[0], converged[0]
        theta = to_mpmath(self.peak[0]) if digits else self.peak[0]
        self.failure = ConvergenceError(
            "the expected log-likelihood has no strict maximum that could be found; it may lie "
            "on the edge of the parameter space. Give the Model start= or bounds="
        )
        if not self.peak[1]:
            B = route.B(theta)
            if not np.isfinite(floats(B)).all() or not self._is_regular(
                B, 10.0 ** -(digits + 5 if digits else 15)
            ):
                return None
        try:
            theta = polish(
                lambda at, _: route.jet(at), theta[None], digits // 2 + 10 if digits else 8
            )[0]
        except (ConvergenceError, np.linalg.LinAlgError, ZeroDivisionError):
            return None
        return theta if self.assumed.admits(theta) else None

    def _fits_exactly(self, x: Array) -> bool:
        """Whether the hint makes a Gaussian's mean exactly right, which nothing can better."""
        if self.assumed.model.variance is None:
            return False
        mean = self.assumed.mean(np.nan_to_num(self.hint, nan=1.0))
        return mean.size == x.size and np.allclose(
            mean.ravel(), x, rtol=0, atol=1e-12 * np.abs(x).max()
        )

    def _is_regular(self, matrix: Array, unit: float) -> bool:
        """Whether it is positive definite beyond doubt; sets `condition`, or else `failure`."""
        self.condition, direction = conditioning(matrix, unit)
        if direction is None:
            return True
        if self.condition > 0:
            self.failure = unidentified(self.assumed.names, direction)
        return False

    def check_models(self, theta: Array, phi: Array) -> None:
        for original, gaussian, at in zip(
            self.originals, (self.assumed, self.truth), (theta, phi), strict=True
        ):
            if original.model.mean is None and gaussian.model.mean is not None and len(at):
                at = floats(at)
                x = gaussian.from_normals(at, np.ones(gaussian.size))
                (_, own, _), (_, score, bend) = original.jet(x, at), gaussian.jet(x, at)
                if np.any(
                    np.abs(own - score) > 1e-7 * (np.abs(score) + np.abs(np.diagonal(bend)) ** 0.5)
                ):
                    raise DerivationError(UNNORMALISED)
        (low, high), (true_low, true_high) = (
            self.assumed.ends(floats(theta)),
            self.truth.ends(floats(phi)),
        )
        if np.any(true_low < low) or np.any(true_high > high):
            raise DerivationError("the truth gives data outside the assumed model's support")

    def require_stable(self, result: Evaluation, digits: int | None) -> None:
        """Refuse a matrix that only the rounding of the given floats keeps from being singular."""
        assumed, truth, of, values = self.arguments
        rng = np.random.default_rng(0)
        moved = {
            key: to_mpmath(value) * (1 + to_mpmath(rng.normal(0, 1e-16, np.shape(value))))
            for key, value in NumericModel(assumed, values).values.items()
            if isinstance(key, sp.MatrixSymbol | sp.IndexedBase) or np.any(floats(value).real % 1)
        }
        other = Pair(assumed, truth, of, values | moved).attempt(digits)
        has_floats = assumed.has_floats and self.condition > 1e29
        if has_floats or other is None or distance(result.matrix, other.matrix) > 0.01:
            self._is_regular(-result.A, 1e-20)  # type: ignore[operator]
            raise self.failure


def _is_identical(model: Model, count: Any) -> bool:
    """Whether the model is `count` identically distributed observations."""
    if model.draws is not None:
        return model.draws.count == count and not model.draws.term.has(INDEX, count)
    entry = (
        None if model.variance is None or model.data.shape != (count, 1) else entry_of(model.mean)
    )
    return entry is not None and not sp.Tuple(entry, model.variance).has(INDEX, count)


def for_derivatives(numeric: NumericModel) -> NumericModel:
    """With the parameter vectors written out, unless they only enter a Gaussian's mean column."""
    model = numeric.model
    vectors = [block for block in model.blocks if block.is_Matrix]
    if model.mean is not None and model.mean.cols == 1 and not model.cov.has(*vectors):
        return numeric
    return numeric if model.mean is None and model.draws is None else numeric.in_scalars()
