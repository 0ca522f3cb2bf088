"""What results are made of: numbers with their sampling error, and things built on demand."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from postselect.numeric.arrays import Array, exp
from postselect.symbolic.errors import InputError

T = TypeVar("T")

NUDGE = 1 / 32
MAX_DENSE = 16_384
"""The side of the largest matrix that is built: 2 GiB."""


def check_dense(size: int) -> None:
    if size > MAX_DENSE:
        raise InputError(
            f"this needs a {size:,} × {size:,} matrix, past the limit of {MAX_DENSE:,} a side; "
            "traces, biases and estimates need none"
        )


@dataclass(frozen=True, eq=False)
class Quantity:
    """A value and, if it was sampled, its counterparts from each independent scrambling."""

    value: Any
    replicas: Sequence[Any] | Array = ()

    @classmethod
    def gather(cls, values: Sequence[Any]) -> "Quantity":
        """From the pooled value followed by the replicas."""
        return cls(values[0], values[1:])

    def __getitem__(self, replica: int) -> Any:
        """The inverse of `gather`. An exact value is the same in every replica."""
        return self.replicas[replica - 1] if replica and len(self.replicas) else self.value

    def nudged(self, replica: int) -> Any:
        """The value moved a little towards a replica. Functions of it stay nearly linear."""
        return self.value + NUDGE * (self[replica] - self.value) if replica else self.value

    @classmethod
    def from_nudged(cls, values: Sequence[Any]) -> "Quantity":
        """From the pooled value followed by the nudged ones."""
        return cls(values[0], [values[0] + (value - values[0]) / NUDGE for value in values[1:]])

    def map(self, function: Callable[[Any], Any]) -> "Quantity":
        return Quantity(function(self.value), [function(item) for item in self.replicas])

    @property
    def se(self) -> Any:
        """The standard error; None if nothing was sampled."""
        count = len(self.replicas)
        return np.std(self.replicas, axis=0, ddof=1) / np.sqrt(count) if count else None


def _unchanged(core: Array) -> Array:
    return core


@dataclass(frozen=True, eq=False)
class Lift:
    """Linear maps from the small coordinates in which a problem is solved to the user's."""

    vector: Callable[[Array], Array] = _unchanged
    matrix: Callable[[Array], Array] = _unchanged
    trace: Callable[[Array], Any] = np.trace

    @classmethod
    def along(cls, basis: Array) -> "Lift":
        """Coordinates along the columns of `basis`."""

        def matrix(core: Array) -> Array:
            check_dense(len(basis))
            return basis @ core @ basis.T

        gram = basis.T @ basis
        return cls(lambda core: core @ basis.T, matrix, lambda core: np.sum(gram * core))


class Lookup(Sequence[T]):
    """One item per candidate, each built when it is first asked for."""

    def __init__(self, count: int, build: Callable[[Any], T]) -> None:
        self._count = count
        self._build = build
        self._built: dict[Any, T] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[index] for index in range(self._count)[k]]
        if not -self._count <= operator.index(k) < self._count:
            raise IndexError(f"candidates are numbered 0 to {self._count - 1}, not {k}")
        k = int(k) % self._count
        if k not in self._built:
            self._built[k] = self._build(k)
        return self._built[k]

    def __repr__(self) -> str:
        return f"<one per candidate: index with 0 to {self._count - 1}>"


class Probabilities(np.ndarray[Any, Any]):
    """Selection probabilities: an array, with `.log` (which does not underflow) and `.se`."""

    log: Array | None = None
    se: Array | None = None

    @classmethod
    def from_logs(cls, logs: Quantity, resolution: float = 0.0) -> "Probabilities":
        """`resolution` is the error of a region that no sample reached, or that all did."""
        values = logs.map(exp)
        result = values.value.view(cls)
        result.log, result.se = logs.value, values.se
        if result.se is not None:
            result.se = np.where(result.se > 0, result.se, resolution)
        return result

    def columns(self) -> list[tuple[str, Any, Any]]:
        """A name, a value and a standard error for each column of a sweep's table."""
        return [(f"p_{k}", p, None if self.se is None else self.se[k]) for k, p in enumerate(self)]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __repr__(self) -> str:
        values = str(self.view(np.ndarray))
        if self.se is None:
            return values
        return f"{values} ± {np.array2string(self.se, formatter={'float': '{:.1e}'.format})}"

    __str__ = __repr__
