"""What a problem answers with. Each `*_se` is a standard error, and None for an exact route."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, exp, working_digits
from postselect.numeric.noise import Level
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.report import Report
from postselect.numeric.routes import Route
from postselect.numeric.selection.keys import ByLabel, ByMask, Label
from postselect.symbolic.errors import ConvergenceError

Column = tuple[str, float, float | None]
"""A name, a value and a standard error, for a sweep's table."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Report):
    route: Route
    units: str = ""
    """Says so if no σ was given, and the result is in units of it."""

    @property
    def method(self) -> str:
        return self.route.method

    @property
    def accuracy(self) -> str:
        return self.route.accuracy


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimate(Result):
    """The selected candidate, its parameters θ and the estimate of φ, (60).

    In a batch, `theta[k]` holds the rows that chose candidate k, and a row whose maximum was not
    reached is NaN, with `converged` false. `details` are attributes that only some rules have.
    """

    selected: Label
    phi: Array
    theta: Any
    converged: Array | bool
    phi_se: Array | None = None
    theta_se: Any = None
    sigma: Level = None
    noise: Array | None = None
    """The ω that a randomised rule added to the data."""
    details: Mapping[str, Array] = field(default_factory=dict)

    @property
    def shown(self) -> tuple[str, ...]:  # type: ignore[override]
        phi = () if self.details else ("phi", "phi_se")
        last = "failed", "sigma", "noise", "method", "accuracy"
        return "selected", *phi, "theta", "theta_se", *self.details, *last

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("details", ()):
            raise AttributeError(f"an estimate of this problem has no {name!r}")
        return self.details[name]

    @property
    def failed(self) -> int | None:
        """How many rows have no estimate; None if all have one."""
        return int(np.size(self.converged) - np.count_nonzero(self.converged)) or None

    def only_row(self) -> "Estimate":
        """The estimate for a batch of one, without the batch axis."""
        selected = first_label(np.asarray(self.selected))
        return replace(
            self,
            selected=selected,
            phi=self.phi[0],
            theta=self.theta.at(selected)[0],
            converged=bool(np.all(self.converged)),
            phi_se=None if self.phi_se is None else self.phi_se[0],
            theta_se=None if self.theta_se is None else self.theta_se.at(selected)[0],
            noise=None if self.noise is None else self.noise[0],
            details={name: values[0] for name, values in self.details.items()},
        )


def first_label(selected: Array) -> Label:
    return selected[0] if selected.ndim > 1 else int(selected[0])


class Probabilities(np.ndarray[Any, Any]):
    """Selection probabilities: an array, with `.log` (which does not underflow) and `.se`."""

    log: Array | None = None
    se: Array | None = None
    units = ""

    @classmethod
    def from_logs(cls, logs: Quantity, resolution: float = 0.0) -> "Probabilities":
        """`resolution` is the error of a region that no sample reached, or that all did."""
        values = Quantity.through(exp, logs)
        result = values.value.view(cls)
        result.log, result.se = logs.value, values.se
        if result.se is not None:
            result.se = np.where(result.se > 0, result.se, resolution)
        return result

    def columns(self) -> list[Column]:
        return [(f"p_{k}", p, None if self.se is None else self.se[k]) for k, p in enumerate(self)]

    def in_units(self, units: str) -> Self:
        self.units = units
        return self

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (np.array(self), type(self)), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        text = str(self.view(np.ndarray))
        if self.se is not None:
            text += f" ± {np.array2string(self.se, formatter={'float': '{:.1e}'.format})}"
        return f"{text} ({self.units})" if self.units else text

    __str__ = __repr__


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SupportProbabilities(Result):
    """`[mask]` is a support's probability, `.log[mask]` its log and `.se[mask]` its error.

    `inclusion` holds each coordinate's probability of being kept.
    """

    value: ByMask[float]
    log: ByMask[float]
    inclusion: Array
    se: ByMask[float] | None = None
    inclusion_se: Array | None = None
    mean_inclusion_se: float | None = None

    shown = ("inclusion", "inclusion_se", "units", "method", "accuracy")

    def __getitem__(self, mask: ArrayLike) -> float:
        return self.value[mask]

    def __iter__(self) -> NoReturn:
        self.value.__iter__()

    @property
    def signed(self) -> Any:
        """For the lasso, `.signed[signs]` is the probability of a support with those signs."""
        return self.value.signed

    def columns(self) -> list[Column]:
        return [("p_kept", self.inclusion.mean(), self.mean_inclusion_se)]

    def in_units(self, units: str) -> Self:
        return replace(self, units=units)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Lifted(Result):
    """A result held in the solver's coordinates, and lifted to the user's on demand."""

    parts: Mapping[str, Quantity]
    lift: Lift = field(default_factory=Lift)
    dps: int | None = None
    failure: str = ""
    """Why the parts do not exist. Asking for one then raises."""

    def _lifted(self, part: str, function: Callable[[Array], Array], error: bool = False) -> Any:
        if self.failure:
            raise ConvergenceError(self.failure)
        quantity = self.parts[part]
        with working_digits(self.dps), np.errstate(invalid="ignore"):
            return quantity.map(function).se if error else function(quantity.value)


def _view(part: str, shape: str, *, error: bool = False, lift: str = "lift") -> Any:
    """A cached attribute that holds one part, or its standard error, in the user's terms."""
    return cached_property(
        lambda self: self._lifted(part, getattr(getattr(self, lift), shape), error)
    )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RegionBound(Lifted):
    """One candidate's pseudo-true vector (43), A (56), B (59) and k-th PS-MCRB (58)."""

    information_lift: Lift = field(default_factory=Lift)

    pseudo_true = _view("pseudo_true", "vector")
    pseudo_true_se = _view("pseudo_true", "vector", error=True)
    A = _view("A", "matrix", lift="information_lift")
    A_se = _view("A", "matrix", lift="information_lift", error=True)
    B = _view("B", "matrix", lift="information_lift")
    B_se = _view("B", "matrix", lift="information_lift", error=True)
    mcrb = _view("mcrb", "matrix")
    mcrb_se = _view("mcrb", "matrix", error=True)
    trace = _view("mcrb", "trace")
    trace_se = _view("mcrb", "trace", error=True)

    shown = ("pseudo_true", "pseudo_true_se", "trace", "trace_se", "units", "method", "accuracy")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Total(Lifted):
    """A matrix about φ, summed over the candidates, and the bias that goes with it."""

    note: str = ""

    matrix = _view("matrix", "matrix")
    matrix_se = _view("matrix", "matrix", error=True)
    trace = _view("matrix", "trace")
    trace_se = _view("matrix", "trace", error=True)
    bias = _view("bias", "vector")
    bias_se = _view("bias", "vector", error=True)

    def as_total(self) -> dict[str, Any]:
        """The fields that another kind of total needs in order to hold the same numbers."""
        return {item.name: getattr(self, item.name) for item in fields(Total)}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Bound(Total):
    """The PS-MCRB (63). `bias` is that of the estimators that it covers."""

    interpretation: str
    probabilities: Probabilities | SupportProbabilities
    models: ByLabel[RegionBound]
    first_order: bool = False

    @property
    def shown(self) -> tuple[str, ...]:  # type: ignore[override]
        total = ("failure",) if self.failure else ("trace", "trace_se")
        last = "covers", "note", "units", "method", "accuracy"
        return "interpretation", *total, "probabilities", *last

    @property
    def covers(self) -> str:
        covered = "estimators that are locally unbiased for the pseudo-true vectors"
        if self.first_order:
            return f"{covered}, to first order only, as some φ_k is nonlinear"
        return (
            f"{covered}, as MSL is for the naive ones of linear Gaussian candidates; "
            "MSNL and PSML are biased and can fall below (see biased_bound)"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BiasedBound(Total):
    """Σ p_k (C J⁻¹ Cᵀ + b bᵀ), a lower bound on one estimator's MSE."""

    estimator: str
    reason: str = ""
    """Why the MSE, and so this bound, is infinite."""

    shown = (
        *("estimator", "trace", "trace_se", "covers"),
        *("reason", "note", "units", "method", "accuracy"),
    )

    @property
    def covers(self) -> str:
        return (
            f"{self.estimator.upper()}, and any estimator with its conditional bias "
            "and bias gradient"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Risk(Total):
    """The MSE matrix (61) and the bias.

    Where the MSE is infinite, `reason` says why, the bias is NaN, and `quantiles` holds quantiles
    of ‖φ̂ − φ‖, from `trials` trials.
    """

    estimator: str
    reason: str = ""
    quantiles: Mapping[float, float] | None = None
    trials: int = 0

    mse = _view("matrix", "matrix")
    mse_se = _view("matrix", "matrix", error=True)

    shown = (
        *("estimator", "trace", "trace_se", "bias", "bias_se"),
        *("reason", "quantiles", "note", "units", "method", "accuracy"),
    )

    @property
    def finite(self) -> bool:
        return not self.reason

    @property
    def accuracy(self) -> str:
        if self.trials:
            return f"the quantiles of ‖φ̂ − φ‖ are from {self.trials:,} trials"
        return self.route.accuracy
