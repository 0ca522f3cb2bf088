"""What results are made of: numbers with their sampling error, and maps to the user's terms."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import LimitError

T = TypeVar("T")

SCRAMBLINGS = 32
NUDGE = 1 / 32
MAX_DENSE = 16_384
"""The side of the largest matrix that is built: 2 GiB."""


def check_dense(size: int) -> None:
    if size > MAX_DENSE:
        raise LimitError(
            f"this needs a {size:,} × {size:,} matrix, past the limit of {MAX_DENSE:,} a side; "
            "traces, biases and estimates need none"
        )


class HoldsFunctions:
    """Standard pickle refuses local functions, such as a user's rule, so cloudpickle packs them."""

    def __getstate__(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


@dataclass(frozen=True, eq=False)
class Replicated(Generic[T]):
    """Something found from all the samples, and from each independent scrambling of them."""

    value: T
    replicas: Sequence[T] | Array = ()

    def __getitem__(self, replica: int) -> T:
        """The pooled value for 0. An exact value is the same in every replica."""
        return self.replicas[replica - 1] if replica and len(self.replicas) else self.value


def replica_numbers(*items: Replicated[Any]) -> range:
    """0, and the scramblings if any of these was sampled."""
    return range(1 + max((len(item.replicas) for item in items), default=0))


class Quantity(Replicated[Array]):
    """Numbers, whose replicas differ from the value to first order in the sampling error."""

    @classmethod
    def gather(cls, values: Sequence[Array] | Array) -> "Quantity":
        """From the pooled value followed by the replicas."""
        return cls(values[0], values[1:])

    @classmethod
    def of_masses(cls, logs: Array) -> "Quantity":
        """A log probability, from each scrambling's estimate of it along the first axis."""
        pooled = np.logaddexp.reduce(logs) - np.log(len(logs))
        shares = np.expm1(logs - np.where(pooled > -np.inf, pooled, 0))
        return cls(pooled, pooled + shares if len(logs) > 1 else ())

    @classmethod
    def through(cls, function: Callable[..., Array], *inputs: "Quantity") -> "Quantity":
        """A nonlinear function of quantities, with its replicas to first order."""
        nudged = ([item.nudged(r) for item in inputs] for r in replica_numbers(*inputs))
        return cls.from_nudged([function(*values) for values in nudged])

    @classmethod
    def combine(
        cls, function: Callable[[list[Array]], Array], items: Sequence["Quantity"]
    ) -> "Quantity":
        """A linear function of a list of quantities, such as their sum."""
        return cls.gather([function([item[r] for item in items]) for r in replica_numbers(*items)])

    @classmethod
    def sum(cls, items: Sequence["Quantity"]) -> "Quantity":
        return cls.combine(lambda values: np.sum(values, axis=0), items)

    @classmethod
    def mean(cls, items: Sequence["Quantity"]) -> "Quantity":
        return items[0] if len(items) == 1 else cls.combine(lambda v: np.mean(v, axis=0), items)

    def nudged(self, replica: int) -> Array:
        """The value moved a little towards a replica. Functions of it stay nearly linear."""
        if not (replica and len(self.replicas)):
            return self.value
        return self.value + NUDGE * _change(self.value, self[replica])

    @classmethod
    def from_nudged(cls, values: Sequence[Array]) -> "Quantity":
        """From the pooled value followed by the nudged ones."""
        pooled = values[0]
        return cls(pooled, [pooled + _change(pooled, value) / NUDGE for value in values[1:]])

    def map(self, function: Callable[[Array], Array]) -> "Quantity":
        """A linear function."""
        return Quantity(function(self.value), [function(item) for item in self.replicas])

    def widened(self, error: Array | float) -> "Quantity":
        """With a further standard error, for what the samples could not show."""
        step = error * np.sqrt(SCRAMBLINGS - 1)
        return Quantity(self.value, [self[r + 1] + (-1) ** r * step for r in range(SCRAMBLINGS)])

    @property
    def se(self) -> Array | None:
        """The standard error; None if nothing was sampled."""
        return self.error if len(self.replicas) else None

    @property
    def error(self) -> Array:
        if not (count := len(self.replicas)):
            return np.zeros(np.shape(self.value))
        # By hypot, as the squares of very large or very small units leave the floats' range.
        spread = np.hypot.reduce(np.abs(self.replicas - np.mean(self.replicas, axis=0)))
        return spread / np.sqrt(count * (count - 1))


def _change(value: Array, other: Array) -> Array:
    """other − value, which is zero where both are the logarithm of zero."""
    with np.errstate(invalid="ignore"):
        return np.where(other == value, 0, other - value)


def unchanged(core: Array) -> Array:
    return core


@dataclass(frozen=True, eq=False)
class Lift(HoldsFunctions):
    """Linear maps from the small coordinates in which a problem is solved to the user's."""

    vector: Callable[[Array], Array] = unchanged
    matrix: Callable[[Array], Array] = unchanged
    trace: Callable[[Array], Array] = np.trace

    @classmethod
    def along(cls, basis: Array) -> "Lift":
        """Coordinates along the columns of `basis`."""

        def matrix(core: Array) -> Array:
            check_dense(len(basis))
            return basis @ core @ basis.T

        gram = basis.T @ basis
        return cls(lambda core: core @ basis.T, matrix, lambda core: np.sum(gram * core))
