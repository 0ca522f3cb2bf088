"""How a result is to be computed, and how it was."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from postselect.symbolic.errors import ConvergenceError, InputError, LimitError

TARGET_ERROR = 0.0025
"""The relative standard error at which sampling stops."""
ROUNDING = float(np.finfo(float).eps)


class BarelyReached(ConvergenceError):
    """More samples may resolve the region."""


@dataclass(frozen=True)
class Effort:
    """`dps` is for exact routes, and `samples` and `seed` for sampled ones.

    `samples=None` samples until the standard error is small. `rough` is for the many estimates
    inside a total, where errors average out. `block` numbers independent repeats of the work.
    """

    dps: int | None = None
    samples: int | None = None
    seed: int = 0
    rough: bool = False
    block: int = 0

    def refuse_digits(self) -> None:
        if self.dps is not None:
            raise InputError(
                "dps needs a closed form, and this result comes from sampling or quadrature in "
                "float64; in this problem it is only for MSL estimates, so leave dps out"
            )

    def rng(self, *use: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.block, *use])

    def in_blocks(self, most: int) -> list["Effort"]:
        """Repeats of at most `most` samples each, so that memory does not grow with `samples`."""
        if self.samples is None or self.samples <= most:
            return [self]
        return [replace(self, samples=most, block=block) for block in range(self.samples // most)]


@dataclass(frozen=True)
class Route:
    """A method, and an estimate of its relative error apart from any sampling error."""

    method: str
    error: float = ROUNDING
    is_sampled: bool = False
    digits: int | None = None
    """How many hold, if the result is in mpmath numbers."""
    caveat: str = ""
    is_asymptotic: bool = False

    @classmethod
    def worst(cls, routes: Iterable["Route"]) -> "Route":
        def looseness(route: Route) -> tuple[bool, bool, float]:
            return route.is_sampled, route.digits is not None, route.error

        return max(routes, key=looseness, default=CLOSED_FORM)

    def plus(self, error: float) -> "Route":
        return replace(self, error=self.error + float(error))

    def to_digits(self, dps: int | None) -> "Route":
        return replace(self, digits=dps and min(dps, self.digits or dps))

    @property
    def accuracy(self) -> str:
        if self.is_sampled:
            return "see the standard errors (*_se), from 32 independent scramblings of Sobol points"
        if not self.error:
            return "exact"
        text = f"{self.digits} digits" if self.digits else f"about {self.error:.0e}, relative"
        return f"{text}; {self.caveat}" if self.caveat else text


CLOSED_FORM = Route("closed form")
SAMPLING = Route("sampling", is_sampled=True)


@dataclass(frozen=True)
class Limits:
    """The largest `size`, counted in `unit`, at which a rule gives each kind of result."""

    size: int = 0
    unit: str = ""
    corrected_estimates: float = np.inf
    probabilities: float = np.inf
    bounds: float = np.inf
    corrected_totals: float = np.inf
    biased_bounds: float = np.inf

    def require(self, most: float, what: str) -> None:
        if self.size > most:
            raise LimitError(
                f"this problem has {self.size:,} {self.unit}, past the limit of {most:,} "
                f"{self.unit} for {what}; select, infer and MSL estimates have no such limit"
            )
