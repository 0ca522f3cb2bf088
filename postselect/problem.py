"""`Problem`: candidates, a rule and a true family, and everything that can be asked of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import (
    Array,
    as_array,
    as_vector,
    positive_number,
    to_mpmath,
    whole_number,
    working_digits,
)
from postselect.numeric.candidates.designs import check_rows
from postselect.numeric.quantities import HoldsFunctions, Lift, Quantity, check_dense
from postselect.numeric.routes import Effort, Route
from postselect.numeric.sampling import clouds
from postselect.numeric.selection import infinite
from postselect.numeric.selection.inference import infer
from postselect.numeric.selection.keys import ByLabel, Label
from postselect.numeric.selection.randomised import Randomised
from postselect.numeric.selection.results import (
    BiasedBound,
    Bound,
    Estimate,
    Probabilities,
    Risk,
    SupportProbabilities,
    Total,
    first_label,
)
from postselect.numeric.selection.simulation import MAX_TRIALS, Simulation, Trials
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import ConvergenceError, InputError, LimitError
from postselect.symbolic.selection.names import ESTIMATORS, INTERPRETATIONS, choose

if TYPE_CHECKING:
    from sympy import Basic

    from postselect.numeric.inference.intervals import Inference
    from postselect.numeric.selection.derivation import Derivation
    from postselect.symbolic.models.model import Model
    from postselect.symbolic.selection.interpretations import Candidate
    from postselect.symbolic.selection.rules import Rule

MIN_SCALE = 1e-3


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Problem(HoldsFunctions):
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
    standard error is 0.25%. Where σ is unknown, `sigma` is its true value.
    """

    solver: Solver
    name: str
    settings: Mapping[str, Any]
    """These are attributes too, such as `.threshold`."""
    note: str
    """What a user should know about settings that were filled in."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        rule: Rule | Callable[[Array], ArrayLike] | None,
        truth: Model,
        values: Mapping[Basic, object] | None = None,
    ) -> None:
        from postselect.statement import checked_engine

        engine = checked_engine(candidates, rule, truth, values or {})
        settings = {"N": engine.size, "candidates": len(candidates)}
        self._freeze(engine, "Problem", settings, "")

    def _freeze(self, solver: Solver, name: str, settings: Mapping[str, Any], note: str) -> None:
        object.__setattr__(self, "solver", solver)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "note", note)
        object.__setattr__(self, "settings", MappingProxyType(dict(settings)))

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("settings", ()):
            raise AttributeError(f"this problem has no {name!r}")
        return self.settings[name]

    def __repr__(self) -> str:
        shown = (
            f"{name}={'×'.join(map(str, np.shape(value))) + ' array' if np.ndim(value) else value}"
            for name, value in self.settings.items()
        )
        return f"{self.name}({', '.join(shown)})"

    def select(
        self, x: ArrayLike, *, noise: ArrayLike | None = None, seed: int | None = None
    ) -> Label:
        """The selected candidate for (N,) data, or one for each row of (batch, N) data."""
        batch, single = self._data(x)
        batch = self._with_noise(batch, noise, seed)[0]
        self._require_noise("the selection", self.solver.reads_noise)
        selected = self.solver.keys.selected(self.solver.select(batch))
        return first_label(selected) if single else selected

    def probabilities(
        self,
        phi: ArrayLike,
        dps: int | None = None,
        *,
        sigma: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> Probabilities | SupportProbabilities:
        """p_k of (10). `.log` holds their logarithms, and `.se` their errors if sampled."""
        solver = self.solver.at_sigma(sigma)
        with working_digits(dps):
            found = solver.probabilities(_phi(solver, phi, dps), _effort(dps, samples, seed))
        return found.in_units(solver.units)

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        """For each candidate, the log pdf, score, Hessian, A and B as SymPy expressions."""
        return self.solver.derive(choose(interpretation, "interpretation", INTERPRETATIONS))

    def estimate(
        self,
        x: ArrayLike,
        estimator: str,
        dps: int | None = None,
        *,
        noise: ArrayLike | None = None,
        samples: int | None = None,
        seed: int | None = None,
    ) -> Estimate:
        """Select, then estimate. With no maximum, one vector raises and a batch flags the row."""
        interpretation, solver = _interpretation_of(estimator), self.solver
        uses_noise = solver.reads_noise or not (interpretation == "naive" or solver.is_fixed)
        with working_digits(dps):
            batch, single = self._data(x, dps)
            self._require_noise(f"the {estimator.upper()} estimate", uses_noise)
            batch, omega = self._with_noise(batch, noise, seed, dps)
            estimate = solver.estimate(batch, interpretation, _effort(dps, samples, seed or 0))
            estimate = replace(estimate, noise=omega)
            if single and not np.all(estimate.converged):
                raise ConvergenceError(
                    f"{estimator.upper()} has no maximum at this x, or reached none; x may lie on "
                    "the edge of its selection region, or the maximum on that of the parameters"
                )
            if uses_noise and solver.noise is not None:
                estimate = replace(estimate, sigma=solver.noise.used)
            return estimate.only_row() if single else estimate

    def bound(
        self,
        phi: ArrayLike,
        interpretation: str,
        dps: int | None = None,
        *,
        sigma: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> Bound:
        """The PS-MCRB (63), with each candidate's pseudo-true vector, A, B and MCRB (58)."""
        solver = self.solver.at_sigma(sigma)
        interpretation = choose(interpretation, "interpretation", INTERPRETATIONS)
        with working_digits(dps):
            effort = _effort(dps, samples, seed)
            bound = solver.bound(_phi(solver, phi, dps), interpretation, effort)
        if not (units := solver.units):
            return bound
        plain = bound.models
        models = solver.keys.lookup(lambda label: replace(plain.at(label), units=units))
        return replace(bound, models=models, units=units)

    def biased_bound(
        self,
        phi: ArrayLike,
        estimator: str,
        *,
        sigma: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> BiasedBound:
        """A lower bound on this estimator's MSE that holds whatever its bias."""
        solver = self.solver.at_sigma(sigma)
        return BiasedBound(**_total(solver, phi, estimator, True, _effort(None, samples, seed)))

    def risk(
        self,
        phi: ArrayLike,
        estimator: str,
        *,
        sigma: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> Risk:
        """The MSE (61) and bias. If the MSE is infinite, the result says why."""
        solver = self.solver.at_sigma(sigma)
        risk = Risk(**_total(solver, phi, estimator, False, _effort(None, samples, seed)))
        if risk.finite:
            return risk
        trials = samples or (2**10 if solver.is_slow else 2**13)
        interpretation = _interpretation_of(estimator)
        errors = Trials(solver, _phi(solver, phi), interpretation, trials, seed).run(warn=False)
        return replace(risk, quantiles=errors.quantiles, trials=trials)

    def simulate(
        self,
        phi: ArrayLike,
        estimator: str,
        trials: int = 10**6,
        seed: int = 0,
        *,
        sigma: float | None = None,
        jobs: int | None = None,
        progress: bool | None = None,
    ) -> Simulation:
        """The MSE and bias by Monte Carlo. A seed gives the same result for any `jobs`."""
        solver = self.solver.at_sigma(sigma)
        trials = whole_number(trials, "trials", least=2, most=MAX_TRIALS)
        seed, interpretation = whole_number(seed, "seed", least=0), _interpretation_of(estimator)
        run = Trials(solver, _phi(solver, phi), interpretation, trials, seed, jobs, progress)
        return replace(run.run(), units=solver.units)

    def infer(
        self,
        x: ArrayLike,
        level: float = 0.95,
        contrasts: ArrayLike | None = None,
        bias_bounds: ArrayLike | None = None,
        *,
        method: str = "conditional",
        noise: ArrayLike | None = None,
        seed: int | None = None,
    ) -> Inference | list[Inference]:
        """Intervals, p-values and median-unbiased estimates that hold given the selection.

        `contrasts` has a row for each linear function of E[x] to take in place of the default
        targets. `bias_bounds` is for Lepski's rule. A batch gives a list of results.
        `method="hybrid"` gives the winner and top-k shorter intervals, which cover on average over
        the selections and not given each one.
        """
        batch, single = self._data(x)
        if not positive_number(level, "level") < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}")
        weights = None if contrasts is None else self._contrasts(contrasts)
        bounds = None if bias_bounds is None else as_array(bias_bounds, "bias_bounds")
        self._require_noise("an interval")
        is_hybrid = choose(method, "method", ("conditional", "hybrid")) == "hybrid"
        batch, omega = self._with_noise(batch, noise, seed)
        found = infer(self.solver, batch, float(level), weights, bounds, _entry_names(x), is_hybrid)
        if omega is not None:
            found = [replace(result, noise=own) for result, own in zip(found, omega, strict=True)]
        return found[0] if single else found

    def fixed(self, k: ArrayLike) -> Problem:
        """Candidate k, whatever the data: MSL is then the MML (5), and `bound` the MCRB (6)."""
        solver = self.solver.fixed(self.solver.keys.label(k))
        return ReadyMade(solver, self.name, {**self.settings, "always": k})

    def randomized(self, scale: float) -> Problem:
        """The rule sees x + ω, with Cov ω = scale²·Cov x, and everything else sees x.

        `select`, `estimate` and `infer` then take the realised ω as `noise=`, or a `seed=` for it.
        """
        noise, scale = self.solver.noise, positive_number(scale, "scale")
        if not MIN_SCALE <= scale <= 1 / MIN_SCALE:
            raise LimitError(f"scale must lie between {MIN_SCALE:g} and {1 / MIN_SCALE:g}")
        if noise is not None and (noise.is_unknown or noise.df):
            raise InputError("randomised selection needs a known sigma, since ω is drawn with it")
        solver = Randomised(self.solver, scale)
        return ReadyMade(solver, self.name, {**self.settings, "scale": scale}, self.note)

    def oracle(self, phi: ArrayLike) -> Problem:
        """The true candidate, fixed: MSL is then the oracle ML (27), and `bound` the oracle CRB."""
        return self.fixed(self.solver.true_label(_phi(self.solver, phi)))

    def _require_noise(self, what: str, depends: bool = True) -> None:
        if depends and self.solver.noise is not None:
            self.solver.noise.require(what)

    def _data(self, x: ArrayLike, dps: int | None = None, name: str = "x") -> tuple[Array, bool]:
        """x as a batch, and whether it was one vector."""
        size, allow_complex = self.solver.size, self.solver.complex_data
        x = self.solver.flat_data(x)
        exact = dps is not None
        data = as_array(x, name, exact=exact, allow_complex=allow_complex or not exact)
        if not allow_complex and np.iscomplexobj(data):
            raise InputError(
                f"{name} is complex, but this problem is real; give real numbers, or make the "
                "problem with complex=True where it takes that"
            )
        if data.shape == (size, 1) and size > 1 or data.ndim == 0:
            data = data.ravel()
        if data.ndim > 2 or data.shape[-1] != size:
            raise InputError(
                f"{name} must have shape ({size},) or (batch, {size}), not {data.shape}"
            )
        check_rows(x, self.solver.row_labels)
        return np.atleast_2d(data), data.ndim == 1

    def _with_noise(
        self, batch: Array, noise: ArrayLike | None, seed: int | None, dps: int | None = None
    ) -> tuple[Array, Array | None]:
        """For a randomised rule, the data with ω beside them, and ω."""
        solver = self.solver
        if not isinstance(solver, Randomised):
            if noise is not None:
                raise InputError("noise= is for a randomised rule; see problem.randomized(scale)")
            return batch, None
        if noise is not None:
            omega = self._data(noise, dps, "noise")[0].copy()
        elif seed is not None:
            # The second word keeps ω apart from data that the user drew with the same seed.
            rng = np.random.default_rng([whole_number(seed, "seed", least=0), 2**31])
            omega = solver.perturbation(len(batch), rng)
        else:
            raise InputError(
                "a randomised rule needs its noise: give seed=, the same in every call on these "
                "data, or noise=, such as an earlier result's .noise"
            )
        if omega.shape != batch.shape:
            raise InputError(f"noise must have the shape of x, {batch.shape}, not {omega.shape}")
        return np.hstack([batch, omega if dps is None else to_mpmath(omega)]), omega

    def _contrasts(self, contrasts: ArrayLike) -> Array:
        size = self.solver.size
        rows = as_array(contrasts, "contrasts", allow_complex=self.solver.complex_data)
        rows = np.atleast_2d(rows.T if rows.shape == (size, 1) else rows)
        if rows.shape[1:] != (size,):
            raise InputError(
                f"contrasts has shape {rows.shape}; give one row of {size} weights on E[x] for "
                "each target"
            )
        return rows


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ReadyMade(Problem):
    """A problem from its solver, its name and the settings that it shows."""

    def __init__(
        self, solver: Solver, name: str, settings: Mapping[str, Any], note: str = ""
    ) -> None:
        self._freeze(solver, name, settings, note)


def _total(
    solver: Solver, given: ArrayLike, estimator: str, as_bound: bool, effort: Effort
) -> dict[str, Any]:
    """The fields of a risk or a biased bound, which may be infinite."""
    phi, interpretation, reason = _phi(solver, given), _interpretation_of(estimator), ""
    try:
        if solver.has_outer_edge(phi, interpretation):
            raise infinite.InfiniteMSE(infinite.OUTER_EDGE)
        total = solver.risk(phi, interpretation, as_bound, effort)
    except infinite.InfiniteMSE as error:
        total, reason = _infinite(len(phi), solver.phi_shape), str(error)
    own = {"estimator": estimator.lower(), "reason": reason, "units": solver.units}
    return total.as_total() | own


def _phi(solver: Solver, phi: ArrayLike, dps: int | None = None) -> Array:
    size, allow_complex = solver.dimension, solver.complex_phi
    phi = solver.flat_phi(phi)
    vector = as_vector(phi, "phi", size, exact=dps is not None, allow_complex=allow_complex)
    solver.check_phi(vector)
    return vector


def _entry_names(x: ArrayLike) -> list[str] | None:
    """A Series' index, or the columns of a DataFrame of rows, where they are text."""
    axes = getattr(x, "axes", [()])
    labels = list(axes[0] if len(axes[-1]) == 1 else axes[-1])
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def _infinite(size: int, shape: tuple[int, ...]) -> Total:
    def matrix(core: Array) -> Array:
        check_dense(size)
        return np.full((size, size), core)

    return Total(
        parts={"matrix": Quantity(np.array(np.inf)), "bias": Quantity(np.full(size, np.nan))},
        lift=Lift(lambda bias: bias.reshape(shape), matrix, trace=np.sum),
        route=Route("the shape of the regions, or of the errors' tails", 0),
    )


def _interpretation_of(estimator: str) -> str:
    return ESTIMATORS[choose(estimator, "estimator", ESTIMATORS)]


def _effort(dps: int | None, samples: int | None, seed: int) -> Effort:
    if samples is not None:
        # Sobol points balance only in powers of two.
        samples = whole_number(samples, "samples", most=clouds.MAX_NUMBERS)
        samples = max(clouds.PILOT, 1 << (samples - 1).bit_length())
    return Effort(dps and int(dps), samples, whole_number(seed, "seed", least=0))
