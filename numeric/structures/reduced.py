"""Problems with white noise that the spine solves in other coordinates, where σ = 1."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, as_given, is_exact, noise_level
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import Lift, check_dense
from postselect.numeric.selection.results import Bound, Estimate, RegionBound
from postselect.numeric.selection.solver import Effort, Solver, exact_accuracy
from postselect.numeric.selection.spine import Spine
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.selection.rules import Rule, always

NO_DIGITS = (
    "dps is available only for MSL estimates in this problem, whose selection probabilities come "
    "from quadrature in float64; leave dps out"
)
MAX_SIGNAL = 1e50
MANY_CANDIDATES = 24
HESSIAN_ENTRIES = 2**19
ROUGH_STEP = 1e-4
"""Newton's last step inside a simulation. It is still taken, which leaves about its square."""


class Reduced(Solver):
    """There are as many reduced coordinates as candidates.

    `choice` is the candidate of a problem that is fixed, or None. `dps` starts from `given_sigma`.
    """

    def __init__(self, size: int, count: int, sigma: Any, choice: int | None) -> None:
        self.size = self.dimension = size
        self.count, self.choice = count, choice
        self.sigma, self.given_sigma = noise_level(sigma), as_given(sigma, "sigma")
        # Estimates are then as slow as sampled ones, and get smaller blocks and fewer trials.
        self.is_sampled = count > MANY_CANDIDATES

    def __getstate__(self) -> dict[str, Any]:
        """The spines hold compiled functions, which do not pickle; they are built again."""
        return {name: part for name, part in vars(self).items() if not isinstance(part, Spine)}

    @abstractmethod
    def _rule(self) -> Rule:
        """In the reduced coordinates."""

    @abstractmethod
    def _candidates(self, reduced: bool) -> list[Candidate]: ...

    @abstractmethod
    def _coordinates(self, x: Array) -> Array:
        """A linear map from (b, N) data to what the rule sees."""

    @abstractmethod
    def _place(self, phi: Array) -> tuple[Array, Lift]:
        """φ in the reduced coordinates, and the way back for errors."""

    @abstractmethod
    def _lift_region(self, bound: Bound, k: int, phi: Array) -> RegionBound: ...

    def statement(self, reduced: bool) -> tuple[list[Candidate], Rule, Model, dict[Any, Any]]:
        """The arguments of a `Spine`, in the reduced coordinates or in the user's."""
        rule = self._rule() if self.choice is None else always(self.choice)
        size, sigma = (self.count, 1) if reduced else (self.size, self.given_sigma)
        values = {subspace.N: size, subspace.sigma: sigma}
        rule = rule if reduced else self._restated(rule)
        return self._candidates(reduced), rule, subspace.models()[1], values

    def _restated(self, rule: Rule) -> Rule:
        def jet(k: int, model: NumericModel, theta: Array, derivatives: bool) -> Jet:
            assert rule.jet is not None
            if is_exact(theta):
                raise InputError(NO_DIGITS)
            check_dense(model.dimension)
            means = model.mean(np.eye(model.dimension))[..., 0]
            slope = self._coordinates(self.sigma * means)[:, : model.dimension] / self.sigma
            value, gradient, hessian = rule.jet(k, model, theta @ slope, True)
            return value, gradient @ slope.T, slope @ hessian @ slope.T

        return replace(rule, select=self.select, jet=rule.jet and jet)

    @cached_property
    def reduced(self) -> Spine:
        return Spine(*self.statement(reduced=True))

    def _in_units(self, values: Array, name: str) -> Array:
        if np.abs(values).max(initial=0) > MAX_SIGNAL * self.sigma:
            raise InputError(f"{name} is more than {MAX_SIGNAL:g} sigma in size; check its units")
        return values / self.sigma

    def select(self, x: Array) -> Array:
        return self.reduced.rule.select(self._coordinates(x))

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(phi, self.sigma, (count, self.size))

    def _is_corrected(self, interpretation: str) -> bool:
        return interpretation != "naive" and self.reduced.rule.jet is not None

    def _estimate(
        self, selected: Array, phi: Array, theta: Any, interpretation: str, dps: int | None
    ) -> Estimate:
        closed = not self._is_corrected(interpretation)
        method = "closed form" if closed else "Newton's method from MSL, with π_k by quadrature"
        accuracy = "about 1e-14" if closed else "about 1e-8"
        accuracy = accuracy if dps is None else exact_accuracy(dps)
        converged = ~np.isnan(phi[:, 0].astype(float))
        return Estimate(selected, phi, self.per_candidate(theta), converged, method, accuracy)

    def probabilities(self, phi: Array, effort: Effort) -> Any:
        refuse_digits(effort)
        return self.reduced.probabilities(self._place(phi)[0], effort)

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        refuse_digits(effort)
        point, lift = self._place(phi)
        bound = self.reduced.bound(point, interpretation, effort)
        models = self.per_candidate(lambda k: self._lift_region(bound, k, phi))
        return replace(bound, lift=lift, models=models)

    @cached_property
    def spine(self) -> Spine:
        """The same problem in the user's coordinates, for its formulas."""
        return Spine(*self.statement(reduced=False))

    def derive(self, interpretation: str) -> Any:
        return self.spine.derive(interpretation)

    def fixed(self, k: int) -> "Reduced":
        twin = copy(self)  # Without the spines; see __getstate__.
        twin.choice = self.reduced.regions[k].k
        return twin


def design_matrix(X: Any) -> tuple[Array, Array]:
    """X in float64, and as it was given. A vector is one column."""
    given = as_given(X, "X")
    if np.ndim(given) not in (1, 2) or not given.size:
        raise InputError(f"X must be an N × M matrix with some entries, not {np.shape(given)}")
    given = given.reshape(len(given), -1)
    matrix = given.astype(float, copy=False)
    matrix.flags.writeable = False
    return matrix, given


def blocks(rows: int, parameters: int) -> list[Array]:
    """Row numbers, in groups whose Hessians fit in memory."""
    step = max(1, HESSIAN_ENTRIES // max(parameters, 1) ** 2)
    return np.split(np.arange(rows), range(step, rows, step)) if rows else []


def negligible(phi: Array, sigma: float) -> float:
    """The size of a part of φ that is taken for rounding. One that shows above the noise is not."""
    length = np.linalg.norm(phi)
    return float(np.clip(sigma / 100, 1e-14 * length, 1e-10 * length))


def refuse_digits(effort: Effort) -> None:
    if effort.dps is not None:
        raise InputError(NO_DIGITS)
