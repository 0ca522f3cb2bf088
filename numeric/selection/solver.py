"""What stands behind a `Problem`: the engine, or a reduction that hands it a few coordinates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array
from postselect.numeric.inference.intervals import Groups, truncated
from postselect.numeric.inference.pieces import Region
from postselect.numeric.inference.targets import Chosen, Targets
from postselect.numeric.noise import Noise
from postselect.numeric.routes import Effort
from postselect.numeric.selection.keys import ByLabel, Keys, Label
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    SupportProbabilities,
    Total,
)
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.numeric.selection.derivation import Derivation


class Solver(ABC):
    """Arguments arrive checked: x is (batch, size), and both are mpmath numbers under `dps`."""

    keys: Keys
    size: int
    """The length of x."""
    dimension: int
    """The length of φ."""
    noise: Noise | None
    row_labels: Sequence[object] | None = None
    """The index of a design that came as a table."""
    complex_data = False
    complex_phi = False
    phi_shape: tuple[int, ...] = (-1,)
    """Of a bias, as the user sees it."""
    reads_noise = True
    """Whether the selection depends on σ."""
    is_fixed = False
    is_slow = False
    """Whether MSNL and PSML take long enough that a simulation needs small blocks."""

    @abstractmethod
    def select(self, x: Array) -> Array:
        """A key for each row."""

    @abstractmethod
    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        """(count, size) data from the true family."""

    @abstractmethod
    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities: ...

    @abstractmethod
    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate: ...

    @abstractmethod
    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound: ...

    @abstractmethod
    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        """The MSE, or the biased bound. Raises InfiniteMSE if the errors show it."""

    @abstractmethod
    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """Groups of rows: their targets, and how far each can move and keep the selection."""

    @abstractmethod
    def chosen(self, key: Array) -> Chosen:
        """What the default targets are called."""

    @abstractmethod
    def derive(self, interpretation: str) -> ByLabel[Derivation]: ...

    @abstractmethod
    def fixed(self, label: Label) -> Solver:
        """The same problem with this candidate selected whatever the data."""

    @abstractmethod
    def true_label(self, phi: Array) -> Label:
        """The smallest candidate that holds the true pdf."""

    @property
    def units(self) -> str:
        """Says so if no σ was given, and results about φ are in units of it."""
        return "" if self.noise is None else self.noise.units

    def at_sigma(self, sigma: float | None) -> Solver:
        """For results about φ. Where σ is a parameter, `sigma` is its true value, or else 1."""
        if sigma is not None:
            raise InputError(
                'sigma= is the true value of an unknown σ; make the problem with sigma="unknown", '
                "or give the known σ there"
            )
        return self

    def pivot(self, groups: Groups, level: float) -> tuple[Array, Array]:
        return truncated(groups, level)

    # What `Randomised` asks of the problem that it wraps.

    def softened(self, scale: float) -> Solver:
        """Has the results about φ, and `estimate_given`, where the rule sees x + ω."""
        raise InputError(
            "randomised selection needs Gaussian data with a known covariance, and a rule that is "
            "not randomised already"
        )

    def estimate_given(
        self, x: Array, keys: Array | None, interpretation: str, effort: Effort
    ) -> Estimate:
        """Under these keys; with None, under those that x selects."""
        raise NotImplementedError

    def draw_noise(self, count: int, rng: np.random.Generator) -> Array:
        return self.draw(np.zeros(self.dimension), count, rng)

    def lines(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """`targets`, with all of x fixed that is independent of each."""
        return self.targets(x, keys, contrasts)

    def target_values(self, x: Array, keys: Array, contrasts: Array | None) -> Iterator[Targets]:
        """The same without their regions, in which x need not lie."""
        return (targets for targets, _ in self.lines(x, keys, contrasts))

    def flat_data(self, x: ArrayLike) -> ArrayLike:
        """The user's data as a vector or a batch of them, where they come in another form."""
        return x

    def flat_phi(self, phi: ArrayLike) -> ArrayLike:
        return phi

    def check_phi(self, phi: Array) -> None:  # noqa: B027
        """Raise InputError if φ is not allowed."""

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        """Whether the estimate is unbounded near some edge, which makes its MSE infinite."""
        return False

    def errors(self, estimates: Array, phi: Array) -> Array:
        return estimates - phi

    def parameter_errors(self, label: Label, theta: Array, centre: Array) -> Array:
        return theta - centre
