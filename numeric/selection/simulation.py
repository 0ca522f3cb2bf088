"""Seeded Monte Carlo. It streams in blocks, each with its own seed, so workers change nothing."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.progress import mapped
from postselect.numeric.report import Report
from postselect.numeric.selection import infinite
from postselect.numeric.selection.results import Estimate
from postselect.numeric.selection.solver import Effort, Solver
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.selection.interpretations import INTERPRETATIONS

MAX_TRIALS = 10**12
MAX_MATRIX = 1024
"""Past this length of φ, a simulation keeps the trace and the bias but no MSE matrix."""
BLOCK = 2**18
"""Numbers drawn at once."""
LEVELS = (0.5, 0.9, 0.99)

# The top bits of a float32 number the bins of a histogram that is 0.2% to 0.4% wide.
_DROPPED_BITS = 15
_BINS = 2 ** (31 - _DROPPED_BITS)


@dataclass(frozen=True)
class Tally:
    """Sums over trials of the errors e and of their products. Tallies add."""

    count: int
    failed: int
    first: Array
    squares: Array
    norm_fourths: float
    products: Array | None
    product_squares: Array | None
    histogram: Array
    largest: Array

    @classmethod
    def of(cls, errors: Array, failed: int) -> "Tally":
        squares = (errors * errors.conj()).real
        ones = np.ones(len(errors))
        norm_squares = squares @ np.ones(errors.shape[1])
        norms = np.sqrt(norm_squares)
        dense = errors.shape[1] <= MAX_MATRIX
        bins = norms.astype(np.float32).view(np.int32) >> _DROPPED_BITS
        return cls(
            len(errors),
            failed,
            ones @ errors,
            ones @ squares,
            norm_squares @ norm_squares,
            errors.T @ errors.conj() if dense else None,
            squares.T @ squares if dense else None,
            np.bincount(bins, minlength=_BINS),
            _largest(norms),
        )

    def __add__(self, other: "Tally") -> "Tally":
        mine, theirs = (list(vars(tally).values())[:-1] for tally in (self, other))
        sums: list[Any] = [None if a is None else a + b for a, b in zip(mine, theirs, strict=True)]
        sums.append(_largest(np.concatenate([self.largest, other.largest])))
        return Tally(*sums)

    def se(self, total: Any, total_squares: Any) -> Any:
        """The standard error of a mean, from the sums of a quantity and of its square."""
        variance = np.maximum(total_squares - np.abs(total) ** 2 / self.count, 0)
        return np.sqrt(variance / self.count / (self.count - 1))


def _largest(norms: Array) -> Array:
    cut = max(len(norms) - infinite.LARGEST, 0)
    return np.partition(norms, cut)[cut:].copy() if cut else norms


@dataclass(frozen=True, repr=False, eq=False)
class Errors(Report):
    """Moments of simulated errors, each with its standard error (`*_se`)."""

    tally: Tally

    method = "Monte Carlo"

    @property
    def trials(self) -> int:
        return self.tally.count + self.tally.failed

    @property
    def failed(self) -> int:
        """Trials with no estimate. They count as infinite in `quantiles`, and not in the means."""
        return self.tally.failed

    @property
    def bias(self) -> Array:
        return self.tally.first / self.tally.count

    @property
    def bias_se(self) -> Array:
        return self.tally.se(self.tally.first, self.tally.squares)

    @property
    def trace(self) -> float:
        return float(self.tally.squares.sum() / self.tally.count)

    @property
    def trace_se(self) -> float:
        return float(self.tally.se(self.tally.squares.sum(), self.tally.norm_fourths))

    @property
    def mse(self) -> Array:
        if self.tally.products is None:
            raise InputError(f"simulate keeps the MSE matrix up to size {MAX_MATRIX}; use .trace")
        return self.tally.products / self.tally.count

    @property
    def mse_se(self) -> Array:
        return self.tally.se(self.mse * self.tally.count, self.tally.product_squares)

    def quantile(self, level: float) -> float:
        """Of the simulated errors' norms, to 0.3%."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        index = int(np.searchsorted(np.cumsum(self.tally.histogram), level * self.trials))
        if index in (0, _BINS):
            return np.inf if index else 0.0
        middle = np.int32((2 * index + 1) << (_DROPPED_BITS - 1)).view(np.float32)
        return float(f"{middle:.4g}")

    @cached_property
    def quantiles(self) -> dict[float, float]:
        return {level: self.quantile(level) for level in LEVELS}


@dataclass(frozen=True, repr=False, eq=False)
class RegionSimulation(Errors):
    """The k-th MSE (44): errors of θ̂ about the pseudo-true vector, where k was selected."""

    pseudo_true: Array

    shown = ("trials", "pseudo_true", "trace", "trace_se", "bias", "bias_se", "method")


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Errors):
    """The MSE (61) and bias of φ̂. `models[k]` replays the same trials for the k-th MSE."""

    estimator: str
    seed: int
    warning: str
    """Why the means cannot be trusted; empty if they can."""
    models: Any

    shown = (
        *("estimator", "trials", "seed", "trace", "trace_se", "bias", "bias_se"),
        *("quantiles", "warning", "method"),
    )

    @property
    def trusted(self) -> bool:
        return not self.warning


@dataclass(frozen=True)
class Trials:
    solver: Solver
    phi: Array
    interpretation: str
    count: int
    seed: int
    jobs: int | None = None
    progress: bool | None = None

    def run(self, *, warn: bool = True) -> Simulation:
        reason = self.solver.infinite_mse(self.phi, self.interpretation)
        tally = self._tally(lambda estimate: estimate.phi - self.phi)
        problems = [
            reason or (infinite.HEAVY_TAILS if infinite.has_heavy_tail(tally.largest) else "")
        ]
        if tally.failed:
            problems.append(f"{tally.failed:,} trials have no estimate and are not in the means")
        warning = "; ".join(filter(None, problems))
        if warning:
            warning = f"the simulated means cannot be trusted, so use the quantiles: {warning}"
            if warn:
                warnings.warn(warning, stacklevel=3)
        models = self.solver.per_candidate(self._given)
        return Simulation(tally, INTERPRETATIONS[self.interpretation], self.seed, warning, models)

    def _given(self, k: Any) -> RegionSimulation:
        centre = self.solver.bound(self.phi, self.interpretation, Effort()).models[k].pseudo_true
        return RegionSimulation(self._tally(lambda estimate: estimate.theta[k] - centre), centre)

    def _tally(self, errors_of: Callable[[Estimate], Array]) -> Tally:
        slow = self.solver.is_sampled and self.interpretation != "naive"
        # With few parameters, a large block's rows share their clouds.
        most = max(2**12, 2**17 // max(self.solver.dimension, 1)) if slow else BLOCK
        rows = max(1, min(BLOCK // self.solver.size, most))
        # Fixed groups of blocks, so that sums are taken in the same order by any workers.
        group = rows * (1 if slow else 4)

        def blocks(start: int) -> Iterator[Tally]:
            for at in range(start, min(start + group, self.count), rows):
                rng = np.random.default_rng([self.seed, at])
                x = self.solver.draw(self.phi, min(rows, self.count - at), rng)
                effort = Effort(seed=self.seed, rough=True)
                errors = errors_of(self.solver.estimate(x, self.interpretation, effort))
                if np.isfinite(errors).all():
                    yield Tally.of(errors, 0)
                else:
                    found = np.isfinite(errors).all(axis=1)
                    yield Tally.of(errors[found], int(np.sum(~found)))

        def task(start: int) -> Tally:
            # BLAS threads would change the order of sums, and they stall on matrices this thin.
            with _thread_pools().limit(limits=1):
                return reduce(Tally.__add__, blocks(start))

        # The first group runs here, so that what is found once travels to the workers.
        starts = range(group, self.count, group)
        first = task(0)
        rest = mapped(task, starts, self.jobs, self.progress, "Simulating") if starts else ()
        tally = reduce(Tally.__add__, rest, first)
        if tally.count < 2:
            raise DerivationError(
                f"only {tally.count} of {self.count:,} trials gave such an estimate, too few for "
                "a mean; raise trials"
            )
        return tally


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
