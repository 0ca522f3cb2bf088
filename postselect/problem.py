"""`Problem`: candidates, a rule and a true family, and everything that can be asked of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array, as_vector, whole_number, working_digits
from postselect.numeric.quantities import Lift, Quantity, check_dense
from postselect.numeric.selection import clouds
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, Risk
from postselect.numeric.selection.simulation import MAX_TRIALS, Simulation, Trials
from postselect.numeric.selection.solver import Effort, InfiniteMSE, Solver
from postselect.statement import checked_spine
from postselect.symbolic.errors import ConvergenceError, InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import (
    ESTIMATORS,
    INTERPRETATIONS,
    Candidate,
    choose,
)
from postselect.symbolic.selection.rules import Rule

T = TypeVar("T", Risk, BiasedBound)


class Problem:
    """Estimation after model selection. Candidates are numbered from 0.

    Args:
        candidates: Each a `Candidate(model, phi)`.
        rule: A `Rule`, or a function from (batch, N) data to the selected indices. With one
            candidate it may be None.
        truth: The true family, whose parameters are φ. It need not be a candidate.
        values: Numbers for the symbols that are not parameters, such as σ or a design matrix.

    An `interpretation` is "naive", "normalized" or "selective", and an `estimator` is "msl",
    "msnl" or "psml". `dps` asks an exact route for that many digits. Where a result is sampled,
    `samples` sets the effort and `seed` the points; by default, sampling goes on until the
    standard error is 0.25%.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        rule: Rule | Callable[[Array], Any] | None,
        truth: Model,
        values: Mapping[Any, Any] | None = None,
    ) -> None:
        self.solver: Solver = checked_spine(candidates, rule, truth, values or {})
        self.name = "Problem"
        self.settings: Mapping[str, Any] = {"N": self.solver.size, "candidates": self.solver.count}

    @classmethod
    def from_solver(cls, solver: Solver, name: str, settings: Mapping[str, Any]) -> "Problem":
        """A ready-made problem. Its `settings` become attributes, such as `.threshold`."""
        problem = cls.__new__(cls)
        vars(problem).update(settings, solver=solver, name=name, settings=settings)
        return problem

    def __repr__(self) -> str:
        shown = (
            f"{name}={'×'.join(map(str, np.shape(value))) + ' array' if np.ndim(value) else value}"
            for name, value in self.settings.items()
        )
        return f"{self.name}({', '.join(shown)})"

    def select(self, x: ArrayLike) -> Any:
        """The selected candidate for (N,) data, or one for each row of (batch, N) data."""
        batch, single = self._data(x)
        selected = self.solver.select(batch)
        if single:
            return selected[0] if selected.ndim > 1 else int(selected[0])
        return selected

    def probabilities(
        self, phi: ArrayLike, dps: int | None = None, *, samples: int | None = None, seed: int = 0
    ) -> Any:
        """p_k of (10). `.log` holds their logarithms, and `.se` their errors if sampled."""
        with working_digits(dps):
            return self.solver.probabilities(self._phi(phi, dps), _effort(dps, samples, seed))

    def derive(self, interpretation: str) -> Any:
        """For each candidate, the log pdf, score, Hessian, A and B as SymPy expressions."""
        return self.solver.derive(choose(interpretation, "interpretation", INTERPRETATIONS))

    def estimate(
        self,
        x: ArrayLike,
        estimator: str,
        dps: int | None = None,
        *,
        samples: int | None = None,
        seed: int = 0,
    ) -> Estimate:
        """Select, then estimate. With no maximum, one vector raises and a batch flags the row."""
        interpretation = _interpretation_of(estimator)
        with working_digits(dps):
            batch, single = self._data(x, dps)
            estimate = self.solver.estimate(batch, interpretation, _effort(dps, samples, seed))
            if single and not estimate.converged[0]:
                raise ConvergenceError(
                    f"{estimator.upper()} has no maximum at this x, or reached none; x may lie on "
                    "the edge of its selection region, or the maximum on that of the parameters"
                )
            return estimate.only_row() if single else estimate

    def bound(
        self,
        phi: ArrayLike,
        interpretation: str,
        dps: int | None = None,
        *,
        samples: int | None = None,
        seed: int = 0,
    ) -> Bound:
        """The PS-MCRB (63), with each candidate's pseudo-true vector, A, B and MCRB (58)."""
        interpretation = choose(interpretation, "interpretation", INTERPRETATIONS)
        with working_digits(dps):
            effort = _effort(dps, samples, seed)
            return self.solver.bound(self._phi(phi, dps), interpretation, effort)

    def biased_bound(
        self, phi: ArrayLike, estimator: str, *, samples: int | None = None, seed: int = 0
    ) -> BiasedBound:
        """A lower bound on this estimator's MSE that holds whatever its bias."""
        effort = _effort(None, samples, seed)
        return self._if_finite(BiasedBound, self.solver.biased_bound, phi, estimator, effort)

    def risk(
        self, phi: ArrayLike, estimator: str, *, samples: int | None = None, seed: int = 0
    ) -> Risk:
        """The MSE (61) and bias. If the MSE is infinite, the result says why."""
        risk = self._if_finite(Risk, self.solver.risk, phi, estimator, _effort(None, samples, seed))
        if risk.finite:
            return risk
        trials = samples or (2**10 if self.solver.is_sampled else 2**13)
        interpretation = _interpretation_of(estimator)
        errors = Trials(self.solver, self._phi(phi), interpretation, trials, seed).run(warn=False)
        return replace(
            risk,
            quantiles=errors.quantiles,
            accuracy=f"the quantiles of ‖φ̂ − φ‖ are from {trials:,} trials",
        )

    def simulate(
        self,
        phi: ArrayLike,
        estimator: str,
        trials: int = 10**6,
        seed: int = 0,
        *,
        jobs: int | None = None,
        progress: bool | None = None,
    ) -> Simulation:
        """The MSE and bias by Monte Carlo. A seed gives the same result for any `jobs`."""
        trials = whole_number(trials, "trials", least=2, most=MAX_TRIALS)
        seed, interpretation = whole_number(seed, "seed", least=0), _interpretation_of(estimator)
        run = Trials(self.solver, self._phi(phi), interpretation, trials, seed, jobs, progress)
        return run.run()

    def infer(
        self,
        x: ArrayLike,
        level: float = 0.95,
        contrasts: ArrayLike | None = None,
        bias_bounds: ArrayLike | None = None,
    ) -> Any:
        """Intervals, p-values and median-unbiased estimates that hold given the selection.

        `contrasts` has a row for each linear function of E[x] to take in place of the default
        targets. `bias_bounds` is for Lepski's rule. A batch gives a list of results.
        """
        from postselect.inference import infer

        batch, single = self._data(x)
        found = [infer(self, row, level, contrasts, bias_bounds) for row in batch]
        return found[0] if single else found

    def fixed(self, k: Any) -> "Problem":
        """Candidate k, whatever the data: MSL is then the MML (5), and `bound` the MCRB (6)."""
        try:
            solver = self.solver.fixed(k)
        except (IndexError, TypeError) as error:
            raise InputError(f"k is not a candidate: {error}") from None
        return Problem.from_solver(solver, self.name, {**self.settings, "always": k})

    def oracle(self, phi: ArrayLike) -> "Problem":
        """The true candidate, fixed: MSL is then the oracle ML (27), and `bound` the oracle CRB."""
        return self.fixed(self.solver.true_candidate(self._phi(phi)))

    def _if_finite(
        self, kind: type[T], compute: Callable[..., T], phi: Any, estimator: str, effort: Effort
    ) -> T:
        phi, interpretation = self._phi(phi), _interpretation_of(estimator)
        reason = self.solver.infinite_mse(phi, interpretation)
        if not reason:
            try:
                return compute(phi, interpretation, effort)
            except InfiniteMSE as error:
                reason = str(error)

        def matrix(core: Array) -> Array:
            check_dense(len(phi))
            return np.full((len(phi), len(phi)), core)

        return kind(
            parts={"matrix": Quantity(np.inf), "bias": Quantity(np.full(len(phi), np.nan))},
            lift=Lift(matrix=matrix, trace=float),
            estimator=estimator.lower(),
            reason=reason,
            method="the shape of the regions, or of the errors' tails",
            accuracy="",
        )

    def _data(self, x: ArrayLike, dps: int | None = None) -> tuple[Array, bool]:
        """x as a batch, and whether it was one vector."""
        size, allow_complex = self.solver.size, self.solver.complex_data
        data = as_array(x, "x", exact=dps is not None, allow_complex=allow_complex)
        if data.shape == (size, 1) and size > 1 or data.ndim == 0:
            data = data.ravel()
        if data.ndim > 2 or data.shape[-1] != size:
            raise InputError(f"x must have shape ({size},) or (batch, {size}), not {data.shape}")
        return np.atleast_2d(data), data.ndim == 1

    def _phi(self, phi: ArrayLike, dps: int | None = None) -> Array:
        size, allow_complex = self.solver.dimension, self.solver.complex_phi
        vector = as_vector(phi, "phi", size, exact=dps is not None, allow_complex=allow_complex)
        self.solver.check_phi(vector)
        return vector


def _interpretation_of(estimator: str) -> str:
    return ESTIMATORS[choose(estimator, "estimator", ESTIMATORS)]


def _effort(dps: int | None, samples: int | None, seed: int) -> Effort:
    if samples is not None:
        # Sobol points balance only in powers of two.
        samples = whole_number(samples, "samples", most=clouds.MAX_NUMBERS)
        samples = max(clouds.PILOT, 1 << (samples - 1).bit_length())
    return Effort(dps and int(dps), samples, whole_number(seed, "seed", least=0))
