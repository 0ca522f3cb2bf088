"""What stands behind a `Problem`: the spine itself, or a structure that reduces to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import Lookup
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, Risk
from postselect.symbolic.errors import DerivationError, InputError

TARGET_ERROR = 0.0025
"""The relative standard error at which sampling stops."""

SAMPLED = "see the standard errors (*_se), from 32 independent scramblings of Sobol points"


def exact_accuracy(dps: int | None) -> str:
    return "about 1e-10, relative" if dps is None else f"{dps} digits"


@dataclass(frozen=True)
class Effort:
    """How to compute: `dps` for exact routes, and `samples` and `seed` for sampled ones.

    `samples=None` samples until the standard error is small. `rough` is for the many estimates
    inside a simulation, where errors average out.
    """

    dps: int | None = None
    samples: int | None = None
    seed: int = 0
    rough: bool = False

    def refuse_digits(self) -> None:
        if self.dps is not None:
            raise InputError(
                "dps needs an exact route, and this result is sampled; raise samples= instead"
            )


class Solver(ABC):
    """Arguments arrive checked: x is (batch, size), and both are mpmath numbers under `dps`."""

    size: int
    """The length of x."""
    dimension: int
    """The length of φ."""
    count: int
    """The number of candidates."""
    complex_data = False
    complex_phi = False
    is_sampled = False
    """Whether MSNL and PSML estimates need sampling, and so are slow."""

    @abstractmethod
    def select(self, x: Array) -> Array: ...

    @abstractmethod
    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        """(count, size) data from the true family."""

    @abstractmethod
    def probabilities(self, phi: Array, effort: Effort) -> Any: ...

    @abstractmethod
    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate: ...

    @abstractmethod
    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound: ...

    @abstractmethod
    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        """Called only where `infinite_mse` gives no reason. Raises InfiniteMSE if it finds one."""

    @abstractmethod
    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        """Called on the same terms as `risk`."""

    @abstractmethod
    def derive(self, interpretation: str) -> Any:
        """One `Derivation` per candidate, looked up as `Bound.models` is."""

    @abstractmethod
    def fixed(self, k: Any) -> "Solver":
        """The same problem with candidate k selected whatever the data."""

    @abstractmethod
    def true_candidate(self, phi: Array) -> Any:
        """The smallest candidate that holds the true pdf."""

    def check_phi(self, phi: Array) -> None:  # noqa: B027
        """Raise InputError if φ is not allowed."""

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        """Why the estimator's MSE is infinite; empty if it is not known to be."""
        return ""

    def per_candidate(self, build: Callable[[Any], Any]) -> Any:
        """A lookup that calls `build` with a candidate's index, or its mask."""
        return Lookup(self.count, build)


class InfiniteMSE(DerivationError):
    """The errors have tails too heavy for a mean square."""
