"""What names a candidate: an index, a mask or signs. A batch of keys is an array, one to a row.

A label is what users index results with. It stands for one key or, as a mask does for all its
signs, for several.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from math import comb
from typing import Generic, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array, working_digits
from postselect.numeric.quantities import HoldsFunctions
from postselect.symbolic.errors import InputError

T = TypeVar("T")

Label = int | Array
"""An index, a boolean mask, or integer signs."""

MAX_SIGNED = 5
"""The most kept entries whose signs are all tried. Past this, those that were drawn stand in."""


def distinct(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and which of them each row is."""
    if len(keys) <= 1:
        return keys, np.zeros(len(keys), dtype=int)
    if keys.ndim == 1:
        return np.unique(keys, return_inverse=True)
    width = keys.shape[1]
    if width < 39 and keys.min() >= -1 and keys.max() <= 1:
        codes = keys @ 3 ** np.arange(width)
    else:
        codes = keys.copy().view(f"V{width * keys.itemsize}")[:, 0]
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return keys[first], which


def by_key(keys: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct key, with the rows that hold it."""
    found, which = distinct(keys)
    order = np.argsort(which, kind="stable")
    yield from zip(found, np.split(order, np.cumsum(np.bincount(which))[:-1]), strict=False)


def equal(keys: Array, key: Label) -> Array:
    return keys == key if keys.ndim == 1 else (keys == key).all(axis=1)


class Lookup(HoldsFunctions, Sequence[T]):
    """One item per candidate, each built when it is first asked for."""

    def __init__(self, count: int, build: Callable[[int], T]) -> None:
        self._count, self._build = count, build
        self._built: dict[int, T] = {}

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, k: int) -> T: ...
    @overload
    def __getitem__(self, k: slice) -> list[T]: ...
    def __getitem__(self, k: int | slice) -> T | list[T]:
        if isinstance(k, slice):
            return [self[index] for index in range(self._count)[k]]
        k = _index(k, self._count)
        if k not in self._built:
            self._built[k] = self._build(k)
        return self._built[k]

    def at(self, label: Label) -> T:
        return self[int(label)]

    def __repr__(self) -> str:
        return f"<one per candidate: index with 0 to {self._count - 1}>"


class ByMask(HoldsFunctions, Generic[T]):
    """One item per support, each built when it is first asked for."""

    def __init__(self, keys: "Masks", build: Callable[[Array], T]) -> None:
        self.keys, self._build = keys, build
        self._built: dict[tuple[str, bytes], T] = {}

    def __getitem__(self, mask: ArrayLike) -> T:
        return self.at(self.keys.label(mask))

    def at(self, label: Label) -> T:
        label = np.asarray(label)
        name = label.dtype.kind, label.tobytes()
        if name not in self._built:
            self._built[name] = self._build(label)
        return self._built[name]

    @property
    def signed(self) -> "_BySigns[T]":
        """`.signed[signs]` is for one choice of a support's signs."""
        return _BySigns(self)

    def __iter__(self) -> NoReturn:
        raise TypeError("supports are too many to list; index with a mask")

    def __repr__(self) -> str:
        return f"<one per support: index with a mask of {self.keys.size}>"


@dataclass(frozen=True)
class _BySigns(Generic[T]):
    items: ByMask[T]

    def __getitem__(self, signs: ArrayLike) -> T:
        return self.items.at(self.items.keys.signs(signs))


ByLabel = Lookup[T] | ByMask[T]


@dataclass(frozen=True)
class Keys(ABC):
    size: int
    """How many entries, or columns, the rule chooses among."""

    @abstractmethod
    def label(self, given: ArrayLike) -> Label:
        """A user's index or mask, checked."""

    @abstractmethod
    def selected(self, keys: Array) -> Array:
        """The labels that results show."""

    @abstractmethod
    def mask(self, keys: Array) -> Array:
        """(b, size): the entries, or columns, that each key chooses."""

    @abstractmethod
    def every(self, most: float) -> Array | None:
        """All keys, unless they are more than `most`."""

    @abstractmethod
    def lookup(self, build: Callable[[Label], T], dps: int | None = None) -> ByLabel[T]:
        """Items that are built when they are asked for, at that precision."""

    def matching(self, keys: Array, label: Label) -> Array:
        """Which of the keys the label stands for."""
        return equal(self.selected(keys), label)

    def members(self, label: Label) -> Array | None:
        """All the keys that it stands for, unless they are too many to try."""
        return np.asarray(label)[None]

    def allows(self, label: Label) -> bool:
        return True

    def covering(self, needed: Array) -> Label:
        """The smallest label that chooses these columns."""
        return needed


class Indices(Keys):
    """One of `size` entries or candidates, numbered from 0."""

    @property
    def count(self) -> int:
        return self.size

    def label(self, given: ArrayLike) -> int:
        try:
            return _index(given, self.count)  # type: ignore[arg-type]
        except (IndexError, TypeError) as error:
            raise InputError(f"k is not a candidate: {error}") from None

    def selected(self, keys: Array) -> Array:
        return keys

    def mask(self, keys: Array) -> Array:
        return np.arange(self.size) == keys[:, None]

    def every(self, most: float) -> Array | None:
        return np.arange(self.count) if self.count <= most else None

    def lookup(self, build: Callable[[Label], T], dps: int | None = None) -> Lookup[T]:
        return Lookup(self.count, partial(_at_precision, build, dps))


class Orders(Indices):
    """The first k of `size` columns."""

    @property
    def count(self) -> int:
        return self.size + 1

    def mask(self, keys: Array) -> Array:
        return np.arange(self.size) < keys[:, None]

    def covering(self, needed: Array) -> Label:
        return int(np.flatnonzero(needed).max(initial=-1)) + 1


@dataclass(frozen=True)
class Masks(Keys):
    """A support among `size` entries; of exactly `kept` entries, if the rule fixes that."""

    kept: int | None = None

    def label(self, given: ArrayLike) -> Array:
        wanted = "True or False (or 1 or 0), as .selected has"
        return _entries(given, self.size, "a support's mask", (0, 1), wanted).astype(bool)

    def signs(self, given: ArrayLike) -> Array:
        raise InputError("this rule selects no signs; index with a mask")

    def selected(self, keys: Array) -> Array:
        return keys[:, : self.size].astype(bool, copy=False)

    def mask(self, keys: Array) -> Array:
        return self.selected(keys)

    def every(self, most: float) -> Array | None:
        if (2**self.size if self.kept is None else comb(self.size, self.kept)) > most:
            return None
        if self.kept is None:
            return (np.arange(2**self.size)[:, None] >> np.arange(self.size) & 1).astype(bool)
        places = np.array(list(combinations(range(self.size), self.kept)), dtype=int)
        masks = np.zeros((len(places), self.size), dtype=bool)
        np.put_along_axis(masks, places, True, axis=1)
        return masks

    def allows(self, label: Label) -> bool:
        return self.kept is None or np.count_nonzero(label) == self.kept

    def lookup(self, build: Callable[[Label], T], dps: int | None = None) -> ByMask[T]:
        return ByMask(self, partial(_at_precision, build, dps))


class Signs(Masks):
    """A support with its signs, which are zero off it. Further columns may refine the key."""

    def label(self, given: ArrayLike) -> Array:
        try:
            return super().label(given)
        except InputError as error:
            raise InputError(f"{error}; for signs, use .signed[signs]") from None

    def signs(self, given: ArrayLike) -> Array:
        return _entries(given, self.size, "signs", (-1, 0, 1), "-1, 0 or 1").astype(np.int8)

    def every(self, most: float) -> Array | None:
        return _choices([(-1, 0, 1)] * self.size) if 3**self.size <= most else None

    def matching(self, keys: Array, label: Label) -> Array:
        is_mask = np.asarray(label).dtype == bool
        return equal(self.selected(keys) if is_mask else keys[:, : self.size], label)

    def members(self, label: Label) -> Array | None:
        label = np.asarray(label)
        if label.dtype != bool:
            return label[None]
        if label.sum() > MAX_SIGNED:
            return None
        return _choices([(-1, 1) if kept else (0,) for kept in label])


def _at_precision(build: Callable[[Label], T], dps: int | None, label: Label) -> T:
    with working_digits(dps):
        return build(label)


def _choices(each: Sequence[tuple[int, ...]]) -> Array:
    return np.array(list(product(*each)), dtype=np.int8)


def _index(k: int, count: int) -> int:
    if not -count <= operator.index(k) < count:
        raise IndexError(f"candidates are numbered 0 to {count - 1}, not {k}")
    return int(k) % count


def _entries(key: ArrayLike, size: int, name: str, allowed: tuple[int, ...], wanted: str) -> Array:
    entries = np.atleast_1d(as_array(key, name))
    if entries.shape != (size,) or not np.isin(entries, allowed).all():
        raise InputError(f"{name} must have {size} entries, each {wanted}")
    return entries
