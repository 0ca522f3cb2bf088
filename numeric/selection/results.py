"""What a problem answers with. Each `*_se` is a standard error, and None for an exact route."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, working_digits
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.report import Report


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """The selected candidate, its parameters θ and the estimate of φ, (60).

    In a batch, `theta[k]` holds the rows that chose candidate k, and a row whose maximum was not
    reached is NaN, with `converged` false.
    """

    selected: Any
    phi: Array
    theta: Any
    converged: Any
    method: str
    accuracy: str
    phi_se: Array | None = None
    theta_se: Any = None

    shown = ("selected", "phi", "phi_se", "theta", "theta_se", "failed", "method", "accuracy")

    @property
    def failed(self) -> int | None:
        """How many rows have no estimate; None if all have one."""
        return int(np.size(self.converged) - np.count_nonzero(self.converged)) or None

    def only_row(self) -> "Estimate":
        """The estimate for a batch of one, without the batch axis."""
        selected = self.selected[0] if self.selected.ndim > 1 else int(self.selected[0])
        sampled = self.phi_se is not None
        return Estimate(
            selected,
            self.phi[0],
            self.theta[selected][0],
            bool(self.converged[0]),
            self.method,
            self.accuracy,
            None if self.phi_se is None else self.phi_se[0],
            self.theta_se[selected][0] if sampled else None,
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Lifted(Report):
    """A result held in the solver's coordinates, and lifted to the user's on demand."""

    parts: Mapping[str, Quantity]
    lift: Lift = field(default_factory=Lift)
    method: str
    accuracy: str
    dps: int | None = None

    def _lifted(self, part: str, function: Callable[[Array], Any], error: bool = False) -> Any:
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

    shown = ("pseudo_true", "pseudo_true_se", "trace", "trace_se", "method", "accuracy")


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
    probabilities: Any
    models: Any
    first_order: bool = False

    shown = (
        *("interpretation", "trace", "trace_se", "probabilities"),
        *("covers", "note", "method", "accuracy"),
    )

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

    shown = ("estimator", "trace", "trace_se", "covers", "reason", "note", "method", "accuracy")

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
    of ‖φ̂ − φ‖.
    """

    estimator: str
    reason: str = ""
    quantiles: Mapping[float, float] | None = None

    mse = _view("matrix", "matrix")
    mse_se = _view("matrix", "matrix", error=True)

    shown = (
        *("estimator", "trace", "trace_se", "bias", "bias_se"),
        *("reason", "quantiles", "note", "method", "accuracy"),
    )

    @property
    def finite(self) -> bool:
        return not self.reason
