"""Linear targets of the mean, and the direction in which each one's estimate moves the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from postselect.numeric.arrays import Array, stack_parts
from postselect.numeric.inference.pieces import Lines
from postselect.numeric.routes import Route
from postselect.symbolic.errors import InputError

BLOCK = 2**20
EXACT_REGION = Route(
    "truncated normal, on the exact selection region",
    1e-12,
    caveat="near an edge, only the digits that x leaves to its margin",
)


@dataclass(frozen=True, eq=False)
class Targets:
    """Gaussian estimates (b, t) for some rows of a batch, and their standard deviations.

    An estimate moves while the part of the data that is independent of it stays fixed. A row's
    targets may come in several groups, in order. Where σ is estimated with `df` degrees of freedom,
    `sd` and the lines are in the engine's unit, and `scale` (b, 1) is the estimate in that unit.
    """

    rows: Array
    estimate: Array
    sd: Array
    route: Route = EXACT_REGION
    df: float | None = None
    scale: Array | float = 1.0

    @property
    def error(self) -> Array:
        """Each estimate's standard error."""
        return np.broadcast_to(self.sd * self.scale, self.estimate.shape)

    def along(self, origin: Array, steps: Array, length: Array) -> tuple["Targets", Lines]:
        return self, Lines(origin, steps, length, -self.estimate / self.sd)


@dataclass(frozen=True, eq=False)
class Chosen:
    """A candidate's default targets: `entries` of the data, or else columns of a design."""

    stem: str
    entries: Array
    of_data: bool
    labels: Sequence[str] | None = None
    """Of all the entries."""
    parameters: Array | None = None
    """Their places in θ, if they are not all of it."""
    note: str = ""

    def names(self, data_labels: Sequence[str] | None) -> list[str]:
        labels = data_labels if self.of_data and data_labels else self.labels
        entries = self.entries.tolist()
        return [labels[i] for i in entries] if labels else named(self.stem, entries)


def named(stem: str, indices: Sequence[int]) -> list[str]:
    return [f"{stem}[{i}]" for i in indices]


def directions(contrasts: Array, spread: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Each row's standard deviation and step. `spread` multiplies rows by the noise covariance."""
    scale = np.abs(contrasts).max(axis=1, initial=0)
    unit = contrasts / np.where(scale > 0, scale, 1)[:, None]
    moved = spread(unit)
    variance = np.einsum("ij,ij->i", unit, moved)
    for row in np.flatnonzero(variance <= 1e-14 * np.einsum("ij,ij->i", abs(unit), abs(moved)))[:1]:
        raise InputError(f"row {row} of contrasts has no variance; leave it out")
    sd = np.sqrt(variance)
    return scale * sd, moved / sd[:, None]


def blocks(rows: Array, width: int) -> Iterator[Array]:
    """The rows in groups that fit in memory, where each takes `width` numbers."""
    step = max(1, BLOCK // max(width, 1))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def in_parts(contrasts: Array) -> Array:
    """Rows that give Re and then Im of `contrasts @ x`, from x's real and imaginary parts."""
    return np.vstack([stack_parts(contrasts.conj()), stack_parts(1j * contrasts.conj())])


def part_names(names: Sequence[str]) -> list[str]:
    return [f"{part} {name}" for part in ("Re", "Im") for name in names]
