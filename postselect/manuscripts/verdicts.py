"""The verdict on one equation: its definitions are kept, and each link of a chain is checked."""

import contextlib
import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import sympy as sp

from postselect.checking.nodes import Expected
from postselect.checking.result import HOLDS
from postselect.manuscripts import declarations, expansion, members
from postselect.manuscripts.conditions import ORDERS
from postselect.manuscripts.definitions import Head, define, head_of, is_new
from postselect.manuscripts.echo import echo, readable
from postselect.manuscripts.equations import Chain, Statements
from postselect.manuscripts.glyphs import Row, Unread
from postselect.manuscripts.layout import walk
from postselect.manuscripts.links import Outcome, link_outcome, unread
from postselect.manuscripts.reader import Reader, guarded, reading
from postselect.manuscripts.scope import Kind, Name, Scope, name_of, stem_of
from postselect.manuscripts.shapes import scalar, shape
from postselect.symbolic.matrices.trees import holds

_WORST_FIRST = ("refuted", "unread", "undecided", "agrees", "proved", "definition")
_MIRROR = dict(zip("<>≤≥⪯⪰≺≻", "><≥≤⪰⪯≻≺", strict=True))


def _worst(outcomes: list[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.verdict))


@dataclass
class Judge:
    scope: Scope
    statements: Statements
    where: str
    seconds: float
    is_definition: bool = False
    """Whether `%ps define` stands before it."""

    def outcome(self) -> Outcome:
        # In "a = f(b), where b = …", the later clause comes first.
        chains, outcomes = self.statements.chains, []
        for later in chains[1:]:
            self.announce(later)
        for k, chain in enumerate(chains):
            # So does the law in "E[x²] = 4 for x ∼ N(0, 4)".
            for law in takewhile(lambda each: each.law and not chains[0].law, chains[k + 1 :]):
                if reason := self._chain(law).reason:
                    self.statements.doubts.append(reason)
            outcomes.append(self._chain(chain))
        if not outcomes:
            return Outcome("unread", reason="it holds no formula")
        read = ";  ".join(" ".join(outcome.read) for outcome in outcomes if outcome.read)
        return replace(_worst(outcomes), read=(read,))

    def announce(self, chain: Chain) -> None:
        """Make a definition known ahead of its turn."""
        try:
            head, chain = guarded(lambda: self._head(chain))
        except Unread:
            return
        if head is None or head.name in self.scope.definitions:
            return
        if not any(name_of(node)[:2] == head.name[:2] for node in walk(chain.sides[1])):
            definition = head.definition(chain.sides[1], self.where)
            define(self.scope, head, replace(definition, is_early=True))

    def announce_law(self, chain: Chain) -> None:
        """A model often comes before the laws that give its symbols their sizes."""
        with contextlib.suppress(Unread):
            head = chain.law and guarded(lambda: head_of(self.scope, chain.sides[0], True))
            if head and not self.scope.knows(head.name) and not self.scope.knows(head.family):
                guarded(lambda: self._law(chain))

    def _head(self, chain: Chain) -> tuple[Head | None, Chain]:
        """The symbol that the chain defines, if any, and the chain with that symbol first."""
        scope, signs, sides = self.scope, chain.relations, chain.sides
        if not signs:
            return None, chain
        is_certain = self._is_certain(chain)
        first = head_of(scope, sides[0], is_certain) if signs[0] in ("=", "≜") else None
        last = head_of(scope, sides[-1], False) if signs[-1] in ("≜", "=:") else None
        last = last if last and (signs[-1] == "=:" or not scope.knows(last.name)) else None
        for key in (first.name, first.family) if first else ():
            if any(d.is_early and d.body == sides[1] for d in scope.definitions.get(key, [])):
                del scope.definitions[key]
        if first and (is_certain or is_new(scope, first)):
            return first, chain
        if last:
            return last, Chain(sides[::-1], ["≜", *(_MIRROR.get(s, s) for s in signs[-2::-1])])
        return None, chain

    def _is_certain(self, chain: Chain) -> bool:
        return chain.relations[0] == "≜" or self.is_definition

    def _chain(self, chain: Chain) -> Outcome:
        try:
            if not chain.relations:
                raise Unread("it states no relation")
            if chain.relations == ["∼"]:
                return guarded(lambda: self._law(chain))
            head, chain = guarded(lambda: self._head(chain))
            defined = self._definition(head, chain) if head else None
        except Unread as error:
            return unread(error)
        outcomes = [defined] if defined else []
        for step in range(1 + len(outcomes), len(chain.sides)):
            outcome = link_outcome(self.scope, self.statements, chain, step, self.seconds)
            outcomes.append(replace(outcome, step=step if len(chain.sides) > 2 else None))
            is_equal = {ORDERS.get(sign) for sign in chain.relations[:step]} == {"=="}
            if head and defined and is_equal and all(o.verdict in HOLDS for o in outcomes[1:]):
                self._prefer(head, chain.sides[1], chain.sides[step])
        return _joined(outcomes)

    def _law(self, chain: Chain) -> Outcome:
        (subject, law), family = chain.sides, chain.law
        if (head := head_of(self.scope, subject, True)) is None or not family:
            raise Unread("only a symbol's normal law is read after ∼")
        if head.name in self.scope.definitions:
            raise Unread(f"the law of {head.name}, which is defined, is not checked")
        kind = Kind("real" if family == "N" else "complex", law=declarations.law_in(law[-1:]))
        # The scope is changed only once the law is known to read.
        trial = Scope(**{key: copy.copy(value) for key, value in vars(self.scope).items()})
        declarations.give(trial, head, kind, self.where)
        value, reader = reading(trial, chain.sides, lambda reader: reader.value(subject))
        declarations.give(self.scope, head, kind, self.where)
        mean, cov, _ = list(reader.laws.values())[-1]
        return Outcome("definition", (echo(value), "∼", f"{family}({echo(mean)}, {echo(cov)})"))

    def _definition(self, head: Head, chain: Chain) -> Outcome | None:
        """The first side that reads gives the meaning. None, if it is a claim after all."""
        scope, errors = self.scope, list[Unread]()
        kind = scope.kinds.get(head.name) or scope.kinds.get(head.family)
        for body, sign in zip(chain.sides[1:], chain.relations, strict=True):
            if ORDERS.get(sign) != "==":
                break
            try:
                work = partial(_body, head, body, kind)
                value, reader = guarded(partial(reading, scope, [body], work))
            except Unread as error:
                errors.append(error)
                continue
            is_circular = head.name in reader.used and not _names_entries(head, body)
            if is_circular and not self._is_certain(chain) and not errors:
                return None
            if not is_circular and not (kind and kind.law and not reader.is_random(value)):
                self._keep(head, body, reader)
            read = _shown(scope, head), ":=", echo(value)
            return (
                unread(errors[0]) if errors else Outcome("definition", read, notes=reader.remarks())
            )
        if self._is_certain(chain):
            scope.forget(head.name, self.where)
        if head.name not in scope.definitions:
            scope.lost[head.key(chain.sides[1])] = f"{self.where} was not read"
        return unread(errors[0])

    def _prefer(self, head: Head, first: Row, equal: Row) -> None:
        """After R ≜ E[…] = formula, the formula serves: it can be differentiated and shown."""
        kept = self.scope.definitions.get(head.key(first), [])
        if not kept or head.key(first) != head.key(equal):
            return
        with contextlib.suppress(Unread):
            old, new = (
                guarded(partial(reading, self.scope, [row], partial(_body, head, row, None)))
                for row in (kept[-1].body, equal)
            )
            if holds(old[0], Expected) and not holds(new[0], Expected) and not new[1].doubts:
                is_alike = shape(old[0]) == shape(new[0]) and head.name not in new[1].used
                if is_alike:
                    kept[-1] = replace(kept[-1], body=equal, uses=kept[-1].uses | new[1].used)

    def _keep(self, head: Head, body: Row, reader: Reader) -> None:
        definition = replace(
            head.definition(body, self.where),
            conditions=tuple(self.statements.conditions),
            doubts=tuple(self.statements.doubts),
            uses=frozenset(reader.used - {head.name}),
        )
        define(self.scope, head, definition)
        self.scope.met |= set(reader.undeclared.values())


def _joined(outcomes: list[Outcome]) -> Outcome:
    """A chain has the verdict of its first link that is as bad as any."""
    read: list[str] = []
    for outcome in outcomes:
        is_unbroken = bool(read) and read[-1] != "…"
        read += outcome.read[is_unbroken:] or ["…"] * is_unbroken
    found = _worst(outcomes)
    notes = list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes))
    held = [str(outcome.step) for outcome in outcomes if outcome.verdict in HOLDS]
    if held and found.verdict in ("unread", "undecided"):
        notes.append(f"steps that hold: {', '.join(held)}")
    step = None if found.verdict in (*HOLDS, "definition") else found.step
    return replace(found, read=tuple(read), notes=notes, step=step)


def _body(head: Head, body: Row, kind: Kind | None, reader: Reader) -> sp.Expr:
    reader.learnt.integers |= {Name(k) for k in head.indices if not reader.knows(Name(k))}
    parameters = [name_of(parameter) for parameter in head.parameters or ()]
    reader.factors |= {stem_of(parameter) for parameter in head.parameters or ()}
    # As arguments, these letters are no constants.
    letters = [name for name in parameters if str(name) in "eij" and not reader.knows(name)]
    with reader.bound({name: members.declared_scalar(reader, name, Kind()) for name in letters}):
        value = reader.side(body)
    if head.form == "entries":
        return scalar(value, "an entry")
    expansion.formed(reader, head.name, value, head.form, kind)
    return value


def _names_entries(head: Head, body: Row) -> bool:
    """Whether it is like x = [x₁, …, x_N], and so holds its own symbol rightly."""
    is_array = len(body) == 1 and body[0].kind in ("fence", "table")
    has_cells = any(node.is_sign("…", ",", "&", "\\\\") for node in walk(body))
    return head.form == "entries" or (is_array and has_cells)


def _shown(scope: Scope, head: Head) -> str:
    text = readable(scope.spelling(head.name)) + "²" * (head.form == "square")
    if head.parameters:
        text += f"({', '.join(readable(scope.spelling(name_of(p))) for p in head.parameters)})"
    if head.form == "entries":
        return f"{text}[{', '.join(head.indices)}]"
    return "log " * (head.form == "log") + text
