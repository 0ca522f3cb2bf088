"""What the engine works with: candidates, their selection events, and the rule between them.

The engine sees data y and means in its own coordinates, which `Candidates` maps to the user's.
An `Assumed` model or an `Event` serves some rows of a batch. Its arrays have one entry for each
of those rows, or one that they share, so that many small supports are solved together.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Lines, Pieces
from postselect.numeric.inference.targets import EXACT_REGION, Chosen, Targets
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity, Replicated
from postselect.numeric.routes import SAMPLING, Effort, Limits, Route
from postselect.numeric.sampling.clouds import Cloud, default_samples
from postselect.numeric.selection.keys import Keys, Label
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from sympy import Basic

    from postselect.numeric.models.model import NumericModel
    from postselect.symbolic.models.model import Model
    from postselect.symbolic.selection.derivation import RegionFormulas
    from postselect.symbolic.selection.interpretations import Candidate

Parts = dict[str, Quantity]
NO_FLOOR = Quantity(np.array(-np.inf))


class Parametrised(ABC):
    """Maps from a candidate's (b, d) parameters, in whatever form suits the engine."""

    dimension: int
    is_linear = True
    """Whether MSL's estimate of φ is affine in the data."""

    @abstractmethod
    def phi(self, theta: Array) -> Array: ...

    @abstractmethod
    def jacobian(self, theta: Array) -> Array:
        """∂φ_k/∂θ, the transpose of (64)."""

    def offset(self, theta: Array, phi: Array) -> Array:
        return self.phi(theta) - phi

    def parameters(self, theta: Array) -> Array:
        """The user's θ."""
        return theta

    def scales(self) -> tuple[Array, Array] | None:
        """The Jacobian of `parameters` and its inverse; None for the identity."""
        return None

    def log_normaliser(self, theta: Array, rows: Array) -> Jet:
        """What the naive objective subtracts from a `Law`'s likelihood."""
        return formulas.constant(np.zeros(len(theta)), theta)


class Assumed(Parametrised):
    """A candidate f_k, apart from any selection."""

    @abstractmethod
    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        """θ for each row, and whether it is a strict maximum."""

    @property
    @abstractmethod
    def model(self) -> NumericModel:
        """Its density, where all the rows share it."""

    def preimage(self, phi: Array, theta: Array) -> Array:
        """The parameters, near (1, d) `theta`, whose image is closest to `phi`."""
        return self.maximum_likelihood(phi[None])[0]


class Law(Protocol):
    """Rows of data, or the true law of the data given the selection, as a candidate sees them."""

    @property
    def typical(self) -> Array:
        """Some data that stand for it."""

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        """E[log f_k], up to a constant."""

    def start(self) -> Array:
        """Where that is greatest, or nearly."""

    def score_moments(self, theta: Array) -> Jet:
        """The score's mean and covariance, and the mean Hessian."""


class Fit(NamedTuple):
    """Maximisers (b, d), and log Z_k near them."""

    theta: Quantity
    converged: Array
    log_z: Replicated[Objective]
    route: Route


@dataclass(frozen=True)
class Moments:
    """The truth given an event. `exact` is the selective fit, if the candidate holds the truth."""

    laws: Replicated[Law]
    route: Route
    exact: Fit | None = None


class Event(ABC):
    """The set of data that select a candidate. It owns its route to π_k."""

    assumed: Parametrised
    keys: Array
    is_corrected = True
    """Whether π_k depends on θ. If not, the three interpretations agree here (Remark 2)."""

    @abstractmethod
    def observed(self, y: Array) -> Law: ...

    @abstractmethod
    def log_probability(self, truth: Truth) -> Quantity:
        """log p_k of (10), for each key."""

    @abstractmethod
    def moments(self, truth: Truth) -> Moments: ...

    @abstractmethod
    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        """The normalized or the selective objective. `floor` is the log of the sum in (34)."""

    def log_pi(self, theta: Array, effort: Effort) -> Replicated[Objective]:
        """log π_k near (1, d) `theta`. Only the events of stated models are asked."""
        raise NotImplementedError

    def points(self, truth: Truth, share: float) -> Cloud:
        """Draws in the region for a risk, of which it carries about this share."""
        return truth.cloud(self.keys[0])

    def known_parts(self, truth: Truth) -> tuple[Parts, Route] | None:
        """ϑ, A, B and the MCRB, where another route gives them without sampling."""
        return None

    def extra_digits(self, truth: Truth) -> int:
        """How many digits the moments lose here, if mpmath can make up for them."""
        return 0


class Statement(NamedTuple):
    """A candidate and the truth as the user would write them, for their formulas."""

    candidate: Candidate
    truth: Model
    values: Mapping[Basic, object]


class Placement:
    """φ in the engine's coordinates, and the way back for a total about it."""

    def __init__(self, point: Array) -> None:
        self.point, self.lift = point, Lift()

    def parts(self, matrix: Quantity, bias: Quantity) -> Parts:
        return {"matrix": matrix, "bias": bias}


class Candidates(ABC):
    """The true family and the candidate models. Under `dps`, x and φ are mpmath numbers."""

    keys: Keys
    size: int
    """The length of x."""
    dimension: int
    """The length of φ."""
    complex_data = False
    noise: Noise | None = None
    row_labels: Sequence[object] | None = None
    """The index of a design that came as a table."""
    is_stated = False
    """Whether the engine works on the models as they were stated, and so to any digits."""
    has_unit_noise = True
    """Whether the engine's data are in units of σ."""
    is_linear = True
    """Whether every candidate is."""
    has_affine_maps = True
    has_free_mean = True
    """Whether the truth is Gaussian with a known covariance, and φ may be any mean."""

    @property
    @abstractmethod
    def truth(self) -> NumericModel:
        """In the engine's coordinates."""

    @abstractmethod
    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Assumed]]:
        """The rows in groups, each with its candidates."""

    @abstractmethod
    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        """(count, size) data from the true family."""

    @abstractmethod
    def true_label(self, phi: Array) -> Label | None:
        """The smallest candidate that holds the true pdf; None if all do alike."""

    @abstractmethod
    def chosen(self, key: Array) -> Chosen:
        """What the default targets are called."""

    @abstractmethod
    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Lines]]:
        """Estimates of linear targets, and the lines along which each moves the engine's data."""

    @abstractmethod
    def statement(self, label: Label) -> Statement: ...

    def width(self, label: Label) -> int:
        """The length of a candidate's θ."""
        return int(self.keys.mask(np.asarray(label)[None]).sum())

    def one(self, key: Array) -> Assumed:
        return next(self.assumed(key[None]))[1]

    def reduce(self, x: Array) -> Array:
        """All that the rule and the candidates see of the data."""
        return x

    def restore(self, phi: Array) -> Array:
        """The engine's means, in the user's coordinates."""
        return phi

    def constant(self, x: Array) -> Array | None:
        """The part of φ̂ that every candidate fits alike, such as an intercept."""
        return None

    def place(self, phi: Array) -> Placement:
        return Placement(phi)

    def check_phi(self, phi: Array) -> None:  # noqa: B027
        """Raise InputError if φ is not allowed."""

    def errors(self, estimates: Array, phi: Array) -> Array:
        return estimates - phi

    def rounding(self, x: Array | None, keys: Array) -> float:
        """The relative error that the candidates' conditioning leaves in fits to any x given."""
        return 0.0

    def widened(self, factor: float) -> Candidates:
        """The same, under noise this many times as large."""
        if self.noise is None or self.is_stated:
            raise InputError("randomised selection needs Gaussian data with a known covariance")
        wide = copy(self)
        vars(wide).pop("truth", None)
        wide.noise = self.noise.widened(factor)
        return wide

    def unselected(self) -> tuple[Parts, Lift] | None:
        """MSL's risk, if it is the same whatever is selected."""
        return None

    def details(self, x: Array, keys: Array, theta: Array) -> Mapping[str, Array]:
        """Further attributes of an estimate; `theta` is padded with zeros."""
        return {}


class Selector(ABC):
    """A rule. `Sampling` is the usual base, and needs only `select`."""

    candidates: Candidates
    limits = Limits()
    reads_noise = False
    """Whether the selection depends on σ."""
    is_fixed = False
    """Whether it selects the same candidate whatever the data."""
    is_slow = True
    """Whether MSNL and PSML take long enough that a simulation needs small blocks."""
    is_corrected = True
    """Whether any π_k depends on θ."""
    has_exact_moments = False
    """Whether the naive bound needs no sampling."""
    route = SAMPLING
    """Of its probabilities."""
    line_route = EXACT_REGION
    risk_samples: Sequence[int] = (2**14, 2**18)
    """Like `samples`, for totals that take an estimate at each point."""
    note = ""
    """On the default targets; `{key}` is filled in."""

    @property
    def keys(self) -> Keys:
        return self.candidates.keys

    @abstractmethod
    def select(self, y: Array) -> Array:
        """A key for each row."""

    @abstractmethod
    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        """The rows in groups, each with its events. Row i is wanted near y[i]."""

    @abstractmethod
    def along(self, keys: Array, lines: Lines) -> Pieces:
        """Where each line keeps its row's key."""

    @abstractmethod
    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        """log Σ_{l≠k} min π_l of (34), in the arithmetic of the typical data."""

    @abstractmethod
    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        """Whether the estimate is unbounded near some edge, which makes its MSE infinite."""

    @abstractmethod
    def formulas(self, label: Label, interpretation: str) -> RegionFormulas: ...

    @abstractmethod
    def fixed(self, label: Label) -> Selector: ...

    def softened(self, scale: float) -> Selector:
        """The same rule on x + ω, where Cov ω = scale²·Cov x."""
        raise InputError("this problem's selection cannot be randomised again")

    def data_behind(self, cloud: Cloud, truth: Truth, rows: Array | slice | None) -> Cloud:
        """The data, where the rule saw these points. They are `rows` of the plain draws, if any."""
        return cloud

    def statement(self, label: Label) -> Statement:
        return self.candidates.statement(label)

    def unselected(self) -> tuple[Parts, Lift] | None:
        return self.candidates.unselected()

    def select_exactly(self, x: Array) -> Array:
        """From the user's data in mpmath numbers."""
        return self.select(self.candidates.reduce(x.astype(float)))

    def is_possible(self, label: Label) -> bool:
        """False if no data select it."""
        return self.keys.allows(label)

    def listed(self, point: Array) -> Array | None:
        """The keys that totals run over. With None, they run over those that are drawn."""
        return None

    def log_probabilities(self, keys: Array, truth: Truth) -> Quantity:
        y = np.broadcast_to(truth.phi, (len(keys), len(truth.phi)))
        found = [(rows, event.log_probability(truth)) for rows, event in self.events(keys, y)]
        order = np.argsort(np.concatenate([rows for rows, _ in found]))
        return Quantity.combine(lambda logs: np.concatenate(logs)[order], [q for _, q in found])

    def samples(self) -> Sequence[int]:
        """How many a total starts with, and the most that it goes on to by default."""
        usual = default_samples(self.candidates.truth.size)
        return usual, 16 * usual

    def remark(self, key: Array) -> str:
        """On the default targets."""
        return self.note.format(key=key)

    def check_phi(self, phi: Array) -> None:
        self.candidates.check_phi(phi)

    def details(self, x: Array, keys: Array) -> Mapping[str, Array]:
        """Further attributes of an estimate."""
        return {}
