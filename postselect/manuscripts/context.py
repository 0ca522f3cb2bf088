"""The state of one reading, which the rules of notation share."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from postselect.manuscripts.echo import echo, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.scope import CONVENTIONS, INDEX_LETTERS, Name, Scope, letter_of
from postselect.manuscripts.shapes import Sizes
from postselect.symbolic.matrices.trees import free

Rest = deque[Node]
"""The nodes of a product that are still to be read."""
Span = tuple[sp.Expr, sp.Expr]


def advance(rest: Rest, ahead: Rest) -> None:
    """Catch up with a copy that was read further."""
    while len(rest) > len(ahead):
        rest.popleft()


class Ambiguous(Unread):
    """The notation has several uses, and the manuscript has not said which is meant."""

    def __init__(self, notation: str, reason: str):
        super().__init__(reason, *(f"%ps {notation}: {way}" for way in CONVENTIONS[notation]))
        self.notation = notation


class Law(NamedTuple):
    mean: sp.Expr
    cov: sp.Expr
    is_complex: bool


@dataclass
class Learnt:
    """What one attempt at a reading hands to the next."""

    sizes: Sizes = field(default_factory=Sizes)
    integers: set[Name] = field(default_factory=set)
    counts: set[Name] = field(default_factory=set)
    """Undeclared letters at the ends of sums."""
    tables: dict[Hashable, Span] = field(default_factory=dict)
    """Families that are summed over, whose members must therefore be entries of one table."""
    conventions: dict[str, str] = field(default_factory=dict)


class Context(ABC):
    def __init__(self, scope: Scope, learnt: Learnt):
        self.scope, self.learnt, self.sizes = scope, learnt, learnt.sizes
        self.bindings: dict[Name, sp.Expr] = {}
        self.spans: dict[sp.Expr, Span] = {}
        """The indices of the sums that are open."""
        self.active: list[Name] = []
        """The definitions that are being read."""
        self.used: set[Name] = set()
        self.undeclared: dict[sp.Expr, Name] = {}
        self.summed: set[Name] = set()
        self.loose: set[Name] = set()
        """The letters that stand outside any sum over them."""
        self.factors: set[str] = set()
        """The letters that stand somewhere with no bracket after them."""
        self.laws: dict[sp.Expr, Law] = {}
        self.members: dict[Hashable, list[list[sp.Expr]]] = {}
        """The indices at which each random sequence was met."""
        self.origins: dict[Name, int] = {}
        self.conditions: list[sp.Basic] = []
        self.doubts: list[Unread] = []
        """Each could explain a refutation, which is then not reported as one."""
        self.notes: list[str] = []
        self.steps = 0
        self.draws = 0
        """How often a random symbol was met. A derivative may leave none of them."""

    @abstractmethod
    def value(self, row: Row) -> sp.Expr: ...

    @abstractmethod
    def factor(self, rest: Rest) -> sp.Expr: ...

    @abstractmethod
    def condition(self, row: Row) -> list[sp.Basic]: ...

    def doubt(self, reason: str, *remedies: str) -> None:
        self.doubts.append(Unread(reason, *remedies))

    def knows(self, name: Name) -> bool:
        return name in self.bindings or self.scope.knows(name)

    def convention(self, notation: str) -> str | None:
        return self.scope.conventions.get(notation) or self.learnt.conventions.get(notation)

    def is_index(self, node: Node) -> bool:
        """Whether this letter can stand for a whole number."""
        name = letter_of(node)
        if node.kind != "letter" or node.scripts or "rm" in node.font:
            return False
        if name in self.bindings:
            return bool(unnamed(self.bindings[name]).is_integer)
        if kind := self.scope.kinds.get(name):
            return kind.domain in ("size", "integer") and not kind.shape
        is_letter = name.stem in INDEX_LETTERS or name in self.learnt.counts
        return is_letter and not self.scope.knows(name)

    @contextmanager
    def bound(self, values: dict[Name, sp.Expr], alone: bool = False) -> Iterator[None]:
        """With `alone`, the arguments of the functions that are being read are out of sight."""
        before = self.bindings
        self.bindings = values if alone else before | values
        try:
            yield
        finally:
            self.bindings = before

    @contextmanager
    def variable(self, name: Name, span: Span | None = None) -> Iterator[sp.Symbol]:
        """The index of a sum over `span`, or with none the variable of an integral."""
        kind = {"integer" if span else "real": True}
        symbol = sp.Symbol(self.scope.spelling(name), **kind)
        if "counter" in name.stem or any(
            symbol in free(value) for value in [*self.bindings.values(), *(span or ())]
        ):
            symbol = sp.Dummy(symbol.name + "′", **kind)
        self.spans |= {symbol: span} if span else {}
        try:
            with self.bound({name: symbol}):
                yield symbol
        finally:
            self.spans.pop(symbol, None)

    def indices(self) -> set[sp.Expr]:
        return {sp.Symbol(self.scope.spelling(name), integer=True) for name in self.learnt.integers}

    def remarks(self) -> list[str]:
        """What the reading rests on."""
        names = ", ".join(sorted(set(map(echo, self.undeclared))))
        doubts = [doubt.reason for doubt in self.doubts]
        return [*dict.fromkeys(self.notes + doubts), *[f"{names} taken as real"] * bool(names)]

    def is_random(self, value: sp.Expr) -> bool:
        return not free(unnamed(value)).isdisjoint(self.laws)
