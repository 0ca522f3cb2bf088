"""The verdict on one equation: its definitions are kept, and each link of a chain is checked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import sympy as sp

from postselect.checking import nodes
from postselect.checking.check import check
from postselect.checking.result import HOLDS, Check
from postselect.manuscripts import analysis, declarations, members
from postselect.manuscripts.definitions import Head, define, head_of, is_new
from postselect.manuscripts.echo import echo, readable, unnamed
from postselect.manuscripts.equations import Chain, Statements
from postselect.manuscripts.functions import is_brackets
from postselect.manuscripts.glyphs import Row, Unread
from postselect.manuscripts.layout import walk, written
from postselect.manuscripts.reader import ORDERS, Reader, reading
from postselect.manuscripts.scope import Kind, Name, Scope, label_of, name_of, stem_of
from postselect.manuscripts.shapes import Unknown, scalar
from postselect.symbolic.deadline import within
from postselect.symbolic.errors import LimitError, PostselectError
from postselect.symbolic.matrices import trees
from postselect.symbolic.models.model import Model

T = TypeVar("T")
READING_SECONDS = 5
_WORST_FIRST = ("refuted", "unread", "undecided", "agrees", "proved", "definition", "skipped")


@dataclass
class Outcome:
    verdict: str
    read: str = ""
    reason: str = ""
    remedies: tuple[str, ...] = ()
    step: int | None = None
    check: Check | None = None
    notes: list[str] = field(default_factory=list)


def unread(error: Unread, read: str = "") -> Outcome:
    return Outcome("unread", read, error.reason, error.remedies)


def worst(outcomes: list[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.verdict))


def guarded(work: Callable[[], T]) -> T:
    """What SymPy refuses to build, or takes too long over, is not read."""
    try:
        return within(READING_SECONDS, work)
    except (Unread, LimitError):
        raise
    except TimeoutError:
        raise Unread(f"reading it took more than {READING_SECONDS} seconds") from None
    except (
        PostselectError,
        ValueError,
        TypeError,
        ArithmeticError,
        RecursionError,
        NotImplementedError,
    ) as error:
        raise Unread(
            f"it makes no valid expression: {str(error).strip().splitlines()[0][:200]}"
        ) from None


@dataclass
class Link:
    """Two sides as they were read, and what their reading rests on."""

    left: sp.Expr
    sign: str
    right: sp.Expr
    reader: Reader


@dataclass
class Judge:
    scope: Scope
    statements: Statements
    where: str
    seconds: float
    is_definition: bool = False

    def outcome(self) -> Outcome:
        # In "a = f(b), where b = …", the later clause comes first.
        chains = self.statements.chains
        for later in chains[1:]:
            self.announce(later)
        outcomes = [self._chain(chain) for chain in chains]
        if not outcomes:
            return Outcome("unread", reason="it holds no formula")
        return replace(worst(outcomes), read=";  ".join(filter(None, (o.read for o in outcomes))))

    def announce(self, chain: Chain) -> None:
        """Make a definition known ahead of its turn."""
        try:
            head, chain = guarded(lambda: self._head(chain))
        except Unread:
            return
        if (
            head
            and head.name not in self.scope.definitions
            and not any(name_of(n)[:2] == head.name[:2] for n in walk(chain.sides[1]))
        ):
            definition = head.definition(chain.sides[1], self.where)
            define(self.scope, head, replace(definition, is_early=True))

    def _head(self, chain: Chain) -> tuple[Head | None, Chain]:
        """The symbol that the chain defines, if any, and the chain with that symbol first."""
        signs, sides = chain.relations, chain.sides
        if not signs:
            return None, chain
        is_certain = signs[0] == "≜" or (self.is_definition and signs[0] == "=")
        head = head_of(self.scope, sides[0], is_certain) if signs[0] in ("=", "≜") else None
        if head:
            for key in {head.name, head.family}:
                if any(
                    d.is_early and d.body == sides[1] for d in self.scope.definitions.get(key, [])
                ):
                    del self.scope.definitions[key]
        if (
            head
            and (is_certain or is_new(self.scope, head))
            and not (
                signs[-1] in ("≜", "=:")
                and len(signs) == 1
                and self.scope.knows(head.name)
                and self._last(chain)
            )
        ):
            return head, chain
        if signs[-1] in ("≜", "=:") and (last := self._last(chain)):
            return last, Chain(sides[::-1], ["≜", *(_MIRROR.get(s, s) for s in signs[-2::-1])])
        return None, chain

    def _last(self, chain: Chain) -> Head | None:
        head = head_of(self.scope, chain.sides[-1], is_certain=False)
        return (
            head
            if head and (chain.relations[-1] == "=:" or not self.scope.knows(head.name))
            else None
        )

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
        shown = [defined.read] if defined and defined.verdict == "definition" else []
        for step in range(1 + bool(defined), len(chain.sides)):
            outcome, link = self._link(chain, step)
            if link is not None:
                is_joined = (
                    bool(shown)
                    and outcomes[-1].verdict != "unread"
                    or (bool(shown) and bool(outcomes[-1].read))
                )
                shown += ["…"] * (bool(outcomes) and not is_joined) + [echo(link.left)] * (
                    not is_joined
                )
                shown += [link.sign, echo(link.right)]
            outcomes.append(replace(outcome, step=step if len(chain.sides) > 2 else None))
        notes = list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes))
        held = [str(o.step) for o in outcomes if o.verdict in HOLDS]
        found = worst(outcomes)
        if held and found.verdict in ("unread", "undecided"):
            notes.append(
                f"step{'s' * (len(held) > 1)} {', '.join(held)} hold{'s' * (len(held) == 1)}"
            )
        is_whole = found.verdict in (*HOLDS, "definition")
        return replace(
            found, read=" ".join(shown), notes=notes, step=None if is_whole else found.step
        )

    def _law(self, chain: Chain) -> Outcome:
        head, (*letters, fence) = (
            head_of(self.scope, chain.sides[0], True),
            chain.sides[1] or [None],
        )
        family = "".join(node.text + label_of(node.script("_")) for node in letters)
        if head is None or fence is None or family not in ("N", "CN", "NC", "Nc"):
            raise Unread("only a symbol's normal law is read after ∼")
        if head.name in self.scope.definitions:
            raise Unread(f"the law of {head.name}, which is defined, is not checked")
        kind = Kind("real" if family == "N" else "complex", law=declarations.law_in((fence,)))
        trial = replace(
            self.scope,
            kinds=dict(self.scope.kinds),
            definitions=dict(self.scope.definitions),
            lost=dict(self.scope.lost),
        )
        declarations.give(trial, head, kind, self.where)
        value, reader = reading(trial, chain.sides, lambda reader: reader.value(chain.sides[0]))
        self.scope.kinds = trial.kinds
        law = reader.laws[value]
        return Outcome("definition", f"{echo(value)} ∼ {family}({echo(law.mean)}, {echo(law.cov)})")

    def _definition(self, head: Head, chain: Chain) -> Outcome | None:
        """None, if the right side holds the symbol too, so that the equation is a claim."""
        scope, errors = self.scope, []
        is_certain = chain.relations[0] == "≜" or self.is_definition
        kind = scope.kinds.get(head.name) or scope.kinds.get(head.family)
        for body, sign in zip(chain.sides[1:], chain.relations, strict=True):
            if ORDERS.get(sign) != "==":
                break
            try:
                value, reader = guarded(
                    lambda body=body: reading(
                        scope, [body], lambda r: self._body(r, head, body, kind)
                    )
                )  # type: ignore[misc]
            except Unread as error:
                errors.append(error)
                continue
            is_circular = (
                head.name in reader.used and not _lists_entries(body) and head.form != "entries"
            )
            if is_circular and not is_certain and not errors:
                return None
            if not is_circular and not (kind and kind.law and not reader.is_random(value)):
                conditions = tuple(self.statements.conditions)
                definition = replace(
                    head.definition(body, self.where),
                    conditions=conditions,
                    doubts=tuple(self.statements.doubts),
                    uses=frozenset(reader.used - {head.name}),
                )
                define(scope, head, definition)
            if errors:
                return unread(errors[0])
            return Outcome(
                "definition", f"{_shown(scope, head)} := {echo(value)}", notes=_notes(reader)
            )
        if is_certain:
            scope.forget(head.name, self.where)
        if head.name not in scope.definitions:
            scope.lost[head.key(chain.sides[1])] = f"{self.where} was not read"
        return unread(errors[0])

    def _body(self, reader: Reader, head: Head, body: Row, kind: Kind | None) -> sp.Expr:
        for letter in head.indices:
            if not reader.knows(Name(letter)):
                reader.learnt.integers.add(Name(letter))
        reader.factors |= {stem_of(p) for p in head.parameters or ()}
        own = {
            Name(stem_of(p)): reader.scope.kinds.get(Name(stem_of(p)))
            for p in head.parameters or ()
            if not p.scripts
        }
        plain = {
            n: members.declared_scalar(reader, n, Kind())
            for n, k in own.items()
            if not k and not n.is_bold and n.stem in "eij"
        }
        with reader.bound(plain):
            value = reader.value(body)
        if head.form == "entries":
            return scalar(value, "an entry")
        members.formed(reader, head.name, value, head.form, kind)
        _doubt_open_sums(reader)
        return value

    def _link(self, chain: Chain, step: int) -> tuple[Outcome, Link | None]:
        rows, sign = chain.sides[step - 1 : step + 1], chain.relations[step - 1]
        try:
            if sign not in ORDERS:
                raise Unread(
                    f"{sign.replace('=!', '= with a mark on it')} states no identity or inequality"
                )
            link = guarded(
                lambda: reading(self.scope, chain.sides, lambda r: self._sides(r, rows, sign))[0]
            )
        except Unread as error:
            return unread(error), None
        notes = _notes(link.reader)
        if sign in ("≜", "=:"):
            return Outcome("definition", "read", notes=notes), link
        try:
            result = self._check(link)
        except PostselectError as error:
            result = Check("undecided", str(error))
        doubts = [
            *link.reader.doubts,
            *map(Unread, self.statements.doubts),
            *_doubts(link, rows, chain),
        ]
        if result.verdict == "refuted" and doubts:
            reason = f"it fails as read, but {doubts[0].reason}"
            return Outcome("unread", "read", reason, doubts[0].remedies, notes=notes), link
        reason = result.reason if not result else ""
        return Outcome(result.verdict, "read", reason, check=result, notes=notes), link

    def _sides(self, reader: Reader, rows: list[Row], sign: str) -> Link:
        left = reader.value(rows[0])
        _doubt_open_sums(reader)
        reader.summed, reader.loose = set(), set()
        *terms, (_, last) = reader.terms(rows[1])
        order = None
        if (
            len(last) == 2
            and last[0].text == "O"
            and is_brackets(last[1])
            and not reader.knows(Name(stem_of(last[0])))
        ):
            right = reader.sizes.add([reader.signed(s, term, len(terms)) for s, term in terms])
            order = self._order(reader, last[1].parts[0])
        else:
            right = reader.value(rows[1])
        reader.is_misfit = not reader.comparable(left, sign, right)
        _doubt_open_sums(reader)
        if sp.Tuple(unnamed(left), unnamed(right)).has(Unknown):
            reader.doubt("nothing gives the size of an I, a 0 or a 1; write it as a subscript")
        for row in self.statements.conditions:
            if not any(node.is_sign("→") for node in row):
                members.restrict(reader, row)
        return Link(left, sign, right if order is None else nodes.with_order(right, order), reader)

    def _order(self, reader: Reader, row: Row) -> sp.Order:
        limits = [row for row in self.statements.conditions if any(n.is_sign("→") for n in row)]
        size = unnamed(scalar(reader.value(row), "the argument of O"))
        if not (at := next(iter(limits), self.scope.order_at)):
            letter = "".join(map(echo, list(sp.ordered(size.free_symbols))[:1])) or "x"
            ways = (rf"%ps assuming {letter} \to {point}" for point in ("0", r"\infty"))
            raise Unread("O(·) does not say which limit it refers to", *ways)
        variable, point, _ = analysis.destination(reader, at)
        return sp.Order(size, (variable, point))

    def _check(self, link: Link) -> Check:
        reader, sides = link.reader, sp.Tuple(unnamed(link.left), unnamed(link.right))
        laws = reader.laws if trees.holds(sides, nodes.Expected) else {}
        model = {
            x: Model.gaussian(mean, cov, [], complex=is_complex)
            for x, (mean, cov, is_complex) in laws.items()
        }
        touched = _symbols(sp.Tuple(sides, *(part for law in laws.values() for part in law[:2])))
        waiting, assuming = [*reader.conditions, *self._standing(reader)], []
        while near := [each for each in waiting if _bears_on(each, touched)]:
            waiting = [each for each in waiting if each not in near]
            assuming += list(dict.fromkeys(near))
            touched |= _symbols(sp.Tuple(*near))
        return check(
            *sides, ORDERS[link.sign], assuming=assuming, model=model or None, seconds=self.seconds
        )

    def _standing(self, reader: Reader) -> list[sp.Basic]:
        """The conditions that were declared, with the indices and tables of this reading."""
        found = []
        for row in self.scope.conditions:
            try:
                found += guarded(
                    lambda row=row: reading(
                        self.scope, [row], lambda r: r.condition(row), reader.learnt
                    )[0]
                )  # type: ignore[misc]
            except Unread as error:
                reader.doubt(f"the condition {written(row)} no longer reads: {error.reason}")
        return found


_MIRROR = {"<": ">", ">": "<", "≤": "≥", "≥": "≤", "⪯": "⪰", "⪰": "⪯", "≺": "≻", "≻": "≺"}


def _lists_entries(body: Row) -> bool:
    """Whether it is like [x₁, …, x_N], which names the entries of the symbol it defines."""
    return (
        len(body) == 1
        and body[0].kind in ("fence", "table")
        and any(n.is_sign("…", ",", "&", "\\\\") for n in walk(body))
    )


def _shown(scope: Scope, head: Head) -> str:
    text = readable(scope.spelling(head.name)) + "²" * (head.form == "square")
    if head.parameters:
        names = map(name_of, head.parameters)
        text += f"({', '.join(readable(scope.spelling(name)) for name in names)})"
    return {"log": f"log {text}", "entries": f"{text}[{', '.join(head.indices)}]"}.get(
        head.form, text
    )


def _doubt_open_sums(reader: Reader) -> None:
    if loose := sorted(reader.summed & reader.loose):
        reader.doubt(f"the index {loose[0]} also stands outside its sum; add brackets")


def _notes(reader: Reader) -> list[str]:
    names = sorted({echo(symbol) for symbol in reader.undeclared})
    doubts = [doubt.reason for doubt in reader.doubts]
    return [
        *dict.fromkeys(reader.notes + doubts),
        *[f"{', '.join(names)} taken as real"] * bool(names),
    ]


def _symbols(expr: sp.Basic) -> frozenset[sp.Basic]:
    """The free symbols, with the sizes of the matrices."""
    sizes = (
        sp.S(size) for node in trees.nodes(expr) if trees.is_matrix(node) for size in node.shape
    )
    return trees.free(sp.Tuple(expr, *sizes))


def _bears_on(condition: sp.Basic, touched: frozenset[sp.Basic]) -> bool:
    """A condition on matrices is not brought in by their sizes alone."""
    return not trees.free(condition).isdisjoint(touched)


def _doubts(link: Link, rows: list[Row], chain: Chain) -> list[Unread]:
    """Signs that the equation sets a condition, and does not claim an identity."""
    found, remedy = [], "%ps skip"
    left, right = (_symbols(unnamed(side)) for side in (link.left, link.right))
    for symbol in sp.ordered((left ^ right) & set(link.reader.undeclared)):
        name = link.reader.undeclared[symbol]
        found.append(
            Unread(
                f"{name} is not declared, and stands on one side only", f"%ps {name}: real", remedy
            )
        )
    lone = trees.free(unnamed(link.left))
    if (
        (
            len(rows[0]) == 1
            and (rows[0][0].kind == "letter" or rows[0][0].script("_"))
            and not link.reader.notes
        )
        and lone
        and lone.isdisjoint(right)
        and not trees.holds(link.left, sp.MatMul)
    ):
        found.append(
            Unread(f"it seems to set {echo(link.left)}, which is free", "%ps assume", remedy)
        )
    is_zero = unnamed(link.right) == 0 or isinstance(link.right, sp.ZeroMatrix)
    first = link.reader.prepared(chain.sides[0])
    if is_zero and first and analysis.is_derivative(link.reader, first[0]):
        found.append(Unread("a derivative that is set to zero is usually a condition", remedy))
    return found
