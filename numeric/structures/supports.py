"""What thresholding and the lasso share: their candidates are masks, far too many to list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, as_array, working_digits
from postselect.numeric.report import Report
from postselect.symbolic.errors import InputError


class Signs(tuple[int, ...]):
    """A support and its signs. All-positive signs would otherwise look like a mask."""


def _entries(key: Any, size: int, name: str, allowed: tuple[int, ...], wanted: str) -> Array:
    entries = np.atleast_1d(as_array(key, name))
    if entries.shape != (size,) or not np.isin(entries, allowed).all():
        raise InputError(f"{name} must have {size} entries, each {wanted}")
    return entries


def as_mask(key: Any, size: int, remedy: str = "") -> Array:
    wanted = f"True or False (or 1 or 0), as .selected has{remedy}"
    return _entries(key, size, "a support's mask", (0, 1), wanted).astype(bool)


def matching(signs: Array, key: Any) -> Array:
    """The rows of `signs` that a mask, or a `Signs`, stands for."""
    return ((signs if isinstance(key, Signs) else signs != 0) == np.asarray(key)).all(axis=1)


class ByMask:
    """One item per support, built when it is first asked for."""

    remedy = ""

    def __init__(self, size: int, build: Callable[[Any], Any], dps: int | None = None) -> None:
        self._size, self._build, self._dps = size, build, dps
        self._built: dict[Any, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, Signs):
            key = as_mask(key, self._size, self.remedy)
        name = key if isinstance(key, Signs) else key.tobytes()
        if name not in self._built:
            with working_digits(self._dps):
                self._built[name] = self._build(key)
        return self._built[name]

    def __iter__(self) -> Any:
        raise TypeError("supports are too many to list; index with a mask")

    def __repr__(self) -> str:
        return f"<one per support: index with a mask of {self._size}>"


class BySignedMask(ByMask):
    """`[mask]` covers a support with any signs, and `.signed[signs]` one choice of them."""

    remedy = "; for signs, use .signed[signs]"

    @property
    def signed(self) -> "_BySigns":
        return _BySigns(self, self._size)


@dataclass(frozen=True)
class _BySigns:
    lookup: Any
    size: int

    def __getitem__(self, key: Any) -> Any:
        entries = _entries(key, self.size, "signs", (-1, 0, 1), "-1, 0 or 1")
        return self.lookup[Signs(entries.astype(int).tolist())]


@dataclass(frozen=True, repr=False, eq=False)
class SupportProbabilities(Report):
    """`[mask]` is a support's probability, `.log[mask]` its log and `.se[mask]` its error.

    `inclusion` holds each coordinate's probability of being kept.
    """

    value: Any
    log: Any
    inclusion: Array
    method: str
    accuracy: str
    se: Any = None
    inclusion_se: Array | None = None
    mean_inclusion_se: float | None = None

    shown = ("inclusion", "inclusion_se", "method", "accuracy")

    def __getitem__(self, mask: Any) -> Any:
        return self.value[mask]

    def __iter__(self) -> Any:
        return iter(self.value)

    @property
    def signed(self) -> Any:
        """For the lasso, `.signed[signs]` is the probability of a support with those signs."""
        return self.value.signed

    def columns(self) -> list[tuple[str, Any, Any]]:
        """A name, a value and a standard error for each column of a sweep's table."""
        return [("p_kept", self.inclusion.mean(), self.mean_inclusion_se)]
