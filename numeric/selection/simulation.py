"""Seeded Monte Carlo. It streams in blocks, each with its own seed, so workers change nothing."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.progress import mapped
from postselect.numeric.report import Report
from postselect.numeric.routes import Effort
from postselect.numeric.selection import infinite
from postselect.numeric.selection.keys import ByLabel, Label
from postselect.numeric.selection.results import Estimate
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import DerivationError, InputError, LimitError
from postselect.symbolic.selection.names import INTERPRETATIONS

MAX_TRIALS = 10**12
MAX_MATRIX = 1024
"""Past this length of φ, a simulation keeps the trace and the bias but no MSE matrix."""
BLOCK = 2**18
"""Numbers drawn at once."""
LEVELS = (0.5, 0.9, 0.99)
FEWEST = 10
"""Means are not trusted if about this few trials make all the difference to them."""

# The top bits of a float32 number the bins of a histogram that is 0.2% to 0.4% wide.
_DROPPED_BITS = 15
_BINS = 2 ** (31 - _DROPPED_BITS)


@dataclass(frozen=True)
class Tally:
    """Sums over trials of the errors e, in a common unit, and of their products. Tallies add."""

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

    @property
    def rests_on_few(self) -> bool:
        """Whether the errors' sizes are all the same, or a few are all that differ."""
        mean = self.squares.sum() / self.count
        scatter = self.norm_fourths - self.count * mean**2
        if scatter <= 1e-10 * self.norm_fourths:
            return True
        outlying = self.count - self.histogram.max()
        return bool(outlying < FEWEST < self.count / 100 and scatter > 1e-6 * self.norm_fourths)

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
    unit: float
    """Of the tally, which keeps fourth powers of the errors within the floats' range."""
    shape: tuple[int, ...] = field(default=(-1,), kw_only=True)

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
        return self.tally.first.reshape(self.shape) / self.tally.count * self.unit

    @property
    def bias_se(self) -> Array:
        return self.tally.se(self.tally.first, self.tally.squares).reshape(self.shape) * self.unit

    @property
    def trace(self) -> float:
        return float(self.tally.squares.sum() / self.tally.count * self.unit**2)

    @property
    def trace_se(self) -> float:
        return float(
            self.tally.se(self.tally.squares.sum(), self.tally.norm_fourths) * self.unit**2
        )

    @property
    def mse(self) -> Array:
        if self.tally.products is None:
            raise LimitError(f"simulate keeps the MSE matrix up to size {MAX_MATRIX}; use .trace")
        return self.tally.products / self.tally.count * self.unit**2

    @property
    def mse_se(self) -> Array:
        total = self.mse / self.unit**2 * self.tally.count
        return self.tally.se(total, self.tally.product_squares) * self.unit**2

    def quantile(self, level: float) -> float:
        """Of the simulated errors' norms, to 0.3%."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        index = int(np.searchsorted(np.cumsum(self.tally.histogram), level * self.trials))
        if index in (0, _BINS):
            return np.inf if index else 0.0
        middle = np.int32((2 * index + 1) << (_DROPPED_BITS - 1)).view(np.float32)
        return float(f"{float(middle) * self.unit:.4g}")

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
    models: ByLabel[RegionSimulation]
    units: str = ""

    shown = (
        *("estimator", "trials", "seed", "trace", "trace_se", "bias", "bias_se"),
        *("quantiles", "warning", "units", "method"),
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
        solver, problems = self.solver, []
        tally, unit = self._tally(lambda estimate: solver.errors(estimate.phi, self.phi))
        if solver.has_outer_edge(self.phi, self.interpretation):
            problems.append(infinite.OUTER_EDGE)
        elif infinite.has_heavy_tail(tally.largest):
            problems.append(infinite.HEAVY_TAILS)
        if tally.rests_on_few and not solver.is_fixed:
            problems.append(
                "nearly every trial has the same error, so selections too rare to be drawn may "
                "be most of the MSE; use risk, or raise trials"
            )
        if tally.failed:
            problems.append(f"{tally.failed:,} trials have no estimate and are not in the means")
        warning = "; ".join(problems)
        if warning:
            warning = f"the simulated means cannot be trusted, so use the quantiles: {warning}"
            if warn:
                warnings.warn(warning, stacklevel=3)
        estimator, models = INTERPRETATIONS[self.interpretation], solver.keys.lookup(self._given)
        return Simulation(
            tally, unit, estimator, self.seed, warning, models, shape=solver.phi_shape
        )

    def _given(self, label: Label) -> RegionSimulation:
        solver = self.solver
        centre = solver.bound(self.phi, self.interpretation, Effort()).models.at(label).pseudo_true
        tally, unit = self._tally(
            lambda e: solver.parameter_errors(label, e.theta.at(label), centre)
        )
        return RegionSimulation(tally, unit, centre)

    def _tally(self, errors_of: Callable[[Estimate], Array]) -> tuple[Tally, float]:
        slow = self.solver.is_slow and self.interpretation != "naive"
        # With few parameters, a large block's rows share their clouds.
        most = max(2**12, 2**17 // max(self.solver.dimension, 1)) if slow else BLOCK
        rows = max(1, min(BLOCK // self.solver.size, most))
        # Fixed groups of blocks, so that sums are taken in the same order by any workers.
        group = rows * (1 if slow else 4)

        unit = self.solver.noise.sigma if self.solver.noise else 0.0

        def blocks(start: int) -> Iterator[Tally]:
            nonlocal unit
            for at in range(start, min(start + group, self.count), rows):
                rng = np.random.default_rng([self.seed, at])
                x = self.solver.draw(self.phi, min(rows, self.count - at), rng)
                effort = Effort(seed=self.seed, rough=True)
                errors = errors_of(self.solver.estimate(x, self.interpretation, effort))
                unit = unit or _unit(errors)
                errors = errors * (1 / unit)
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
        return tally, unit


def _unit(errors: Array) -> float:
    """A power of two near their size."""
    sizes = np.abs(errors[np.isfinite(errors) & (errors != 0)])
    return float(2 ** np.round(np.log2(np.median(sizes)))) if len(sizes) else 1.0


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
