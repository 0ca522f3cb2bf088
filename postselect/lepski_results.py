"""What `ps.lepski` returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.lepski import Norm
from postselect.numeric.report import Report
from postselect.symbolic.errors import InputError


class Rejection(NamedTuple):
    """The first finer estimate that a coarser candidate is too far from."""

    candidate: int
    against: int
    distance: float
    allowed: float

    def __str__(self) -> str:
        digits = 6 if f"{self.distance:.6g}" != f"{self.allowed:.6g}" else 17
        return (
            f"{self.candidate} is rejected by {self.against}: they are "
            f"{self.distance:.{digits}g} apart, and {self.allowed:.{digits}g} is allowed"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Report):
    """Lepski's choice. For a batch, `result[i]` is the choice in sequence i, with its reasons."""

    index: Any
    estimate: Any
    estimates: Array
    thresholds: Array
    constant: float
    norm: Norm

    method = "Lepski's rule, against every finer estimate"
    accuracy = "exact"
    shown = ("index", "estimate", "explanation", "method")

    def __getitem__(self, row: Any) -> "Selection":
        if not np.ndim(self.index):
            raise TypeError("this result holds one sequence; use its .index and .estimate")
        # Positions, so that an ellipsis cannot reach past the batch's axes.
        row = tuple(
            axis[row] for axis in np.broadcast_arrays(*np.indices(self.index.shape, sparse=True))
        )
        index = self.index[row]
        chosen = index if index.ndim else int(index), self.estimate[row]
        return Selection(
            *chosen, self.estimates[row], self.thresholds[row], self.constant, self.norm
        )

    def _distances(self, j: int) -> Array:
        with np.errstate(over="ignore"):
            return self.norm((self.estimates[j] - self.estimates[j + 1 :])[None])[0]

    @property
    def rejections(self) -> tuple[Rejection, ...]:
        """Why each candidate coarser than the selected one failed."""
        if np.ndim(self.index):
            raise InputError("this result holds a batch; pick one sequence, as in result[0]")
        found = []
        for j in range(self.index):
            distance, allowed = self._distances(j), self.constant * self.thresholds[j + 1 :]
            k = int(np.argmax(distance > allowed))
            found.append(Rejection(j, j + 1 + k, float(distance[k]), float(allowed[k])))
        return tuple(found)

    @property
    def explanation(self) -> str:
        """The rejections in words; empty for a batch."""
        if np.ndim(self.index):
            return ""
        return "\n".join([*map(str, self.rejections), f"{self.index} passes every comparison"])

    def plot(self, ax: Any = None) -> Any:
        """Draw each candidate's distances to the finer ones, and return the figure."""
        rejections = self.rejections
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        k, allowed = np.arange(len(self.thresholds)), self.constant * self.thresholds
        ax.fill_between(k, allowed, color="0.9", label=f"allowed: {self.constant:g} $s_k$")
        for j, against, distance, _ in rejections:
            labels = (None, None) if j else ("rejected $j$", "first failed comparison")
            ax.plot(k[j + 1 :], self._distances(j), ".-", color="0.55", lw=1, label=labels[0])
            ax.plot(against, distance, "x", color="C3", ms=8, mew=2, label=labels[1])
            ax.annotate(j, (against, distance), xytext=(-12, 4), textcoords="offset points")
        j = self.index
        ax.plot(k[j + 1 :], self._distances(j), "o-", color="C0", label=f"selected: $j$ = {j}")
        ax.set(xlabel="finer candidate $k$", ylabel=r"$\|T_j - T_k\|$", ylim=(0, None))
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax.figure


@dataclass(frozen=True, repr=False, eq=False)
class Benchmark(Report):
    """The benchmark j*, and the bound on |T_selected − θ| that it gives. None where it has none."""

    index: int | None
    guarantee: float | None
    probability: float | None
    note: str

    method = "closed form"
    accuracy = "the probability is a lower bound"
    shown = ("exists", "index", "guarantee", "probability", "note")

    @property
    def exists(self) -> bool:
        return self.index is not None


@dataclass(frozen=True, repr=False, eq=False)
class TargetRisk(Report):
    """The risk of Lepski's own estimate about θ, beside each fixed candidate's exact MSE."""

    mse: Any
    mse_se: Any
    bias: Any
    bias_se: Any
    probabilities: Array
    probabilities_se: Array
    fixed_mse: Array
    method: str

    accuracy = "see the standard errors"
    shown = (
        *("mse", "mse_se", "bias", "bias_se", "probabilities", "probabilities_se"),
        *("fixed_mse", "method"),
    )


@dataclass(frozen=True, repr=False, eq=False)
class Smoothed(Report):
    """Linear smoothers' estimates (..., J), their covariance (..., J, J) and deviations."""

    estimates: Array
    cov: Array
    sd: Array

    method = "closed form"
    accuracy = "rounding error"
    shown = ("estimates", "sd", "method")
