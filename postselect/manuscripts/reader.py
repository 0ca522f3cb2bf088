"""From the layout of a formula to a SymPy expression: sums, products and factors."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import sympy as sp

from postselect.manuscripts import analysis, arrays, functions, members, symbols
from postselect.manuscripts.context import Ambiguous, Context, Learnt, Rest
from postselect.manuscripts.echo import echo, named, unnamed
from postselect.manuscripts.equations import chain
from postselect.manuscripts.glyphs import OPERATORS, Node, Row, Unread
from postselect.manuscripts.layout import split, with_bars, without_spacing, written
from postselect.manuscripts.scope import CONVENTIONS, Name, Scope, label_of, stem_of
from postselect.manuscripts.scripts import index_value, require_declared, scripted
from postselect.manuscripts.shapes import (
    ONE,
    Again,
    Misfit,
    conjugated,
    described,
    moderate,
    scalar,
    shape,
)
from postselect.symbolic.matrices.operators import KhatriRao
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import is_matrix, raw

T = TypeVar("T")
MOST_STEPS, _MOST_ATTEMPTS = 20_000, 200
ORDERS = {
    "=": "==", "≜": "==", "=:": "==", "≠": "!=", "<": "<", ">": ">", "≤": "<=", "≥": ">=",
    "⪯": "<=", "⪰": ">=", "≺": "<", "≻": ">",
}  # fmt: skip
_PRODUCTS = {"⊗": "", "⋄": "", "⊙": r"\odot", "∘": r"\circ"}
_BY_SHAPE = ("^*", r"\partial")


def reading(
    scope: Scope, rows: Iterable[Row], work: Callable[["Reader"], T], learnt: Learnt | None = None
) -> tuple[T, "Reader"]:
    """What `work` gives once nothing more is learnt about sizes and indices.

    Where notation has several uses and the shapes allow only one, it is that one.
    """
    rows, learnt = list(rows), learnt or Learnt()
    for _ in range(_MOST_ATTEMPTS):
        reader = Reader(scope, learnt)
        reader.factors = {stem for row in rows for stem in _plain_factors(row)}
        try:
            return work(reader), reader
        except Again:
            continue
        except Ambiguous as error:
            if error.notation not in _BY_SHAPE:
                raise
            found = []
            for way in CONVENTIONS[error.notation]:
                try:
                    trial = Learnt(conventions=learnt.conventions | {error.notation: way})
                    found.append(reading(scope, rows, work, trial))
                except Misfit:
                    continue
            fitting = [each for each in found if not each[1].is_misfit]
            if len(fitting) != 1:
                raise
            return fitting[0]
    raise Unread("its sizes and indices could not be settled")


def _plain_factors(row: Row) -> Iterable[str]:
    for node, following in zip(row, [*row[1:], None], strict=True) if row else ():
        if node.kind == "letter" and not (following and functions.is_brackets(following)):
            yield stem_of(node)
        for part in (*node.parts, *(script for _, script in node.scripts)):
            yield from _plain_factors(part)


def with_words(ctx: Context, row: Row) -> Row:
    """Letters side by side as one word, if they spell a declared name or an operator."""
    found: list[Node] = []
    k = 0
    while k < len(row):
        run: list[Node] = []
        while k + len(run) < len(row) and row[k + len(run)].kind == "letter" and len(run) < 8:
            run.append(row[k + len(run)])
            if run[-1].scripts:
                break
        while len(run) > 1 and not _is_word(ctx, run, row[k + len(run) :][:1]):
            run.pop()
        found.append(as_word(run) if len(run) > 1 else row[k])
        k += max(len(run), 1)
    return tuple(found)


def as_word(run: list[Node] | Row) -> Node:
    text = written([Node("letter", node.text) for node in run])
    font = frozenset.intersection(*(node.font for node in run)) | (run[-1].font & {"bold"})
    return replace(
        run[-1], kind="word", text=text, font=font, accents=run[0].accents + run[-1].accents
    )


def _is_word(ctx: Context, run: list[Node], following: Row) -> bool:
    if tuple(node.text for node in run) in ctx.scope.words:
        return ctx.knows(Name(stem_of(word := as_word(run)))) or bool(word.scripts)
    text = "".join(node.text for node in run)
    is_operator = (
        text in functions.WORDS or text.lower() in functions.WORDS and text.istitle()
    ) and bool(following)
    is_operator = is_operator and (
        len(text) > 2 or following[0].kind in ("fence", "word") or text == "ln"
    )
    return is_operator and not all(ctx.knows(Name(stem_of(node))) for node in run)


class Reader(Context):
    is_misfit = False
    """Whether the sides of a relation have different shapes."""

    def prepared(self, row: Row) -> Row:
        return with_words(self, with_bars(without_spacing(row)))

    def value(self, row: Row) -> sp.Expr:
        terms = self.terms(row)
        if not any(len(term) == 1 and term[0].is_sign("…") for _, term in terms):
            return self.sizes.add([self.signed(sign, term, len(terms)) for sign, term in terms])
        if any(sign != 1 for sign, _ in terms):
            raise Unread("a sum with dots and minus signs is not read")
        with arrays.progression(self, [term for _, term in terms]) as (term, k, low, high):
            return analysis.summed(term, [sp.Tuple(k, low, high)])

    def terms(self, row: Row) -> list[tuple[int, Row]]:
        found: list[tuple[int, list[Node]]] = [(1, [])]
        for node in analysis.with_integrals(self, self.prepared(row)):
            sign, term = found[-1]
            is_prefix = term and (
                term[-1].is_sign(*OPERATORS, "∑", "∏")
                or term[-1].text == "lim"
                or (term[-1].kind == "word" and functions.operator_of(self, term[-1], None))
            )
            if not node.is_sign("+", "-") or node.scripts or is_prefix:
                term.append(node)
            elif term:
                found.append((1 if node.text == "+" else -1, []))
            else:
                found[-1] = (sign if node.text == "+" else -sign, term)
        if not found[-1][1]:
            raise Unread(
                "an operator has nothing after it" if row else "a side or a bracket is empty"
            )
        return [(sign, tuple(term)) for sign, term in found]

    def signed(self, sign: int, term: Row, count: int) -> sp.Expr:
        if term[-1].is_sign("|", "right|") and term[-1].script("_"):
            if count > 1:
                self.doubt(f"the bar was applied to {written(term[:-1])} alone; add brackets")
            value = self._evaluated(term[:-1], term[-1])
        else:
            value = self._term(term)
        return value if sign == 1 else self.sizes.multiply([sp.S.NegativeOne, value])

    def _evaluated(self, row: Row, bar: Node) -> sp.Expr:
        """A term at θ = θ₀."""
        pairs = [split(item, "=") for item in split(without_spacing(bar.script("_")), ",")]
        if bar.script("^") or any(
            len(p) != 2 or len(p[0]) != 1 or p[0][0].kind != "letter" for p in pairs
        ):
            raise Unread("a bar after a term is read only with a subscript such as x = 0")
        values = [self.value(right) for _, right in pairs]
        for k, (left, _) in enumerate(pairs):
            old = self.value(left)
            values[k] = (
                sp.ZeroMatrix(*old.shape) if is_matrix(old) and values[k] == 0 else values[k]
            )
            if not self.sizes.same_shape(old, values[k]):
                raise Misfit(f"{described(old)}, but {described(values[k])}")
        given = [members.passed(self, p[0][0], v) for p, v in zip(pairs, values, strict=True)]
        shown = echo(self.value(row))
        with self.bound({name: named(value, "", str(name)) for name, value in given}):
            value = self.value(row)
        at = ", ".join(
            f"{echo(self.value(p[0]))} = {echo(v)}" for p, v in zip(pairs, values, strict=True)
        )
        return named(value, f"({shown} at {at})")

    def _term(self, row: Row) -> sp.Expr:
        """Juxtaposition binds more tightly than ⊗ and ⊙."""
        products = _PRODUCTS | (
            {} if self.convention(r"\ast") in (None, "product") else {"*": r"\ast"}
        )
        end = next((k for k, n in enumerate(row) if n.is_sign("∑", "∏")), len(row))
        signs = {node.text for node in row[:end] if node.is_sign(*products)}
        if not signs:
            return self._product(row)
        if len(signs) > 1 or any(node.is_sign("·", "×") for node in row):
            raise Unread(f"{written(row)} mixes products of two kinds; add brackets")
        (sign,) = signs
        value, *others = (self._product(piece) for piece in split(row, sign))
        way = "khatri-rao" if sign == "⋄" else self.convention(products[sign]) or "hadamard"
        for other in others:
            if not (is_matrix(value) and is_matrix(other)):
                require_declared(
                    self, other if is_matrix(value) else value, f"stands beside {sign}"
                )
                if sign != "⊗":
                    raise Misfit(f"beside {sign}, {described(value)} and {described(other)}")
                value = self.sizes.multiply([value, other])
            elif sign == "⊗":
                value = raw(sp.KroneckerProduct, value, other)
            elif way == "hadamard" and self.sizes.same_shape(value, other):
                value = raw(sp.HadamardProduct, value, other)
            elif way != "hadamard" and self.sizes.fit(shape(value)[1], shape(other)[1]):
                value = KhatriRao(value, other)
            else:
                remedies = [f"%ps {products[sign]}: khatri-rao"] * (way == "hadamard")
                raise Misfit(f"beside {sign}, {described(value)} and {described(other)}", *remedies)
        return value

    def _product(self, row: Row) -> sp.Expr:
        rest, factors = Rest(row), list[sp.Expr]()
        while rest or not factors:
            sign = rest.popleft().text if factors and rest[0].is_sign("·", "×", "/", "*") else ""
            if not sign and factors and rest[0].kind == "number" and "bold" not in rest[0].font:
                before = row[len(row) - len(rest) - 1]
                if (
                    before.kind in ("number", "letter")
                    and not before.scripts
                    and before.text not in "ij"
                ):
                    self.doubt(f"{written([before, rest[0]])} was taken as a product")
            factor = self.factor(rest)
            sign = "" if sign == "*" and self.convention(r"\ast") else sign
            if sign == "*" and is_matrix(factor) and any(map(is_matrix, factors)):
                ways = (rf"%ps \ast: {way}" for way in CONVENTIONS[r"\ast"])
                raise Unread("* between matrices has several meanings", *ways)
            if sign == "*":
                self.doubt("* was taken as a product, and may be a convolution")
            if sign == "/":
                factor = 1 / self._divisor(factor)
                if rest and not rest[0].is_sign("·", "×", "/"):
                    self._after_slash(row, rest)
            factors.append(factor)
        capitals = [n for f in factors if (n := self.undeclared.get(f)) and n.stem.isupper()]
        if len(set(capitals)) > 1 and not self.scope.uses_bold:
            names = ", ".join(map(str, dict.fromkeys(capitals)))
            raise Unread(
                f"{names} are not declared, and may be matrices",
                f"%ps {names}: real",
                f"%ps {names}: real N x N",
            )
        return self.sizes.multiply(factors)

    def _after_slash(self, row: Row, rest: Rest) -> None:
        if not is_matrix(self.factor(Rest(rest))):
            raise Unread(f"in {written(row)}, the divisor has no clear end; add brackets")

    def _divisor(self, value: sp.Expr) -> sp.Expr:
        if scalar(value, "a divisor") == 0:
            raise Unread("it divides by zero")
        return value

    def factor(self, rest: Rest) -> sp.Expr:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise Unread(
                f"with its definitions written out, it has more than {MOST_STEPS:,} factors"
            )
        if not rest:
            raise Unread("an operator has nothing beside it")
        node = rest.popleft()
        value = self._primary(node, rest)
        if rest and rest[0].is_sign("!"):
            mark = rest.popleft()
            is_double = bool(rest) and rest[0].is_sign("!") and bool(mark := rest.popleft())
            value = (sp.factorial2 if is_double else sp.factorial)(
                moderate(scalar(value, "a factorial"))
            )
            return scripted(self, value, mark.scripts)
        return value

    def _primary(self, node: Node, rest: Rest) -> sp.Expr:
        if analysis.is_derivative(self, node):
            return analysis.derivative(self, node, rest)
        for rule in functions.density, functions.indicator:
            if (value := rule(self, node, rest)) is not None:
                return value
        if word := functions.operator_of(self, node, rest[0] if rest else None):
            return functions.applied(self, word, node, rest)
        if node.kind == "word" and node.text == "lim":
            return analysis.limit(self, node, rest)
        if (
            node.kind == "word"
            and node.text.lower()
            in (
                "argmin",
                "argmax",
                "sup",
                "inf",
                "pr",
                "rank",
            )
            and not self.knows(Name(stem_of(node)))
        ):
            raise Unread(f"{node.text} is not read")
        if node.kind in ("letter", "word"):
            return symbols.symbol(self, node, rest)
        if node.is_sign("∑", "∏"):
            return analysis.series(self, node, rest)
        if node.is_sign("-", "+") and not node.scripts:
            return self.sizes.multiply([sp.Integer(node.text + "1"), self.factor(rest)])
        if node.kind == "number":
            if (
                rest
                and rest[0].kind == "frac"
                and label_of((*rest[0].parts[0], *rest[0].parts[1])).isdigit()
                and not node.scripts
            ):
                self.doubt(f"{written([node, rest[0]])} was taken as a product")
            return self._number(node)
        if node.kind in _ENCLOSED:
            return _ENCLOSED[node.kind](self, node)
        return scripted(self, self._built(node), node.scripts)

    def _number(self, node: Node) -> sp.Expr:
        is_array = node.font & {"bold"} or (node.script("_") and not node.font & {"bb"})
        if node.font & {"bb"} or (node.script("_") and node.text not in ("0", "1")):
            raise Unread(f"{written([node])} is not known notation")
        if not is_array or node.text not in ("0", "1"):
            return scripted(self, sp.Rational(node.text), node.scripts)
        if (sizes := members.sizes_in(self, node.script("_"), node.serial)) is None:
            raise Unread(
                f"the subscript of {written([node])} is not a declared size",
                f"%ps {label_of(node.script('_'))}: size",
            )
        if len(sizes) == 1 and node.text == "0":
            sizes = [self.sizes.unknown((node.serial, axis)) for axis in (0, 1)]
        rows, cols = sizes if len(sizes) == 2 else (sizes[0], ONE)
        value = (sp.ZeroMatrix if node.text == "0" else sp.OneMatrix)(rows, cols)
        value = sp.Integer(node.text) if (rows, cols) == (1, 1) else value
        return scripted(self, value, [script for script in node.scripts if script[0] == "^"])

    def _built(self, node: Node) -> sp.Expr:
        if node.is_sign("∞"):
            return sp.oo
        if node.kind == "frac":
            top, bottom = map(self.value, node.parts)
            return self.sizes.multiply([1 / self._divisor(bottom), top])
        if node.kind == "binom":
            return sp.binomial(
                *(moderate(scalar(self.value(row), "a binomial")) for row in node.parts)
            )
        if node.kind == "sqrt":
            degree = self._divisor(self.value(node.parts[0])) if node.parts[0] else sp.Integer(2)
            return self.sizes.power(self.value(node.parts[1]), 1 / degree)
        if (
            node.kind == "accent"
            and node.text == "bar"
            and is_complex(unnamed(value := self.value(node.parts[0])))
        ):
            if not self.convention(r"\bar"):
                self.doubt("a bar was taken as a conjugate", r"%ps \bar: conjugate")
            return conjugated(value)
        if (
            node.kind == "accent"
            and len(word := self.prepared(node.parts[0])) == 1
            and word[0].kind == "word"
        ):
            return self.value((replace(word[0], accents=(node.text,)),))
        if node.kind == "underbrace":
            self.doubt("a brace under a sum was taken for brackets")
            return self.value(node.parts[0])
        raise Unread(_unknown(node))

    def relations(self, row: Row) -> list[tuple[sp.Expr, str, sp.Expr]]:
        sides, signs = (found := chain(self.prepared(row))).sides, found.relations
        if not signs or not set(signs) <= set(ORDERS):
            raise Unread(f"{written(row)} is no equality or inequality")
        values = [[self.value(item) for item in split(side, ",")] for side in sides]
        return [
            (a, sign, b) for k, sign in enumerate(signs) for a in values[k] for b in values[k + 1]
        ]

    def condition(self, row: Row) -> list[sp.Basic]:
        row = self.prepared(row)
        if len(halves := split(row, "∈")) == 2 or (
            len(halves := split(row, "=")) == 2 and any(n.is_sign("…") for n in halves[1])
        ):
            return self._membership(*halves)
        if (
            len(halves) == 2
            and all(n.kind == "number" or n.is_sign(",") for n in halves[1])
            and halves[1][1:]
        ):
            at = index_value(self, halves[0])
            return [sp.Or(*(sp.Eq(at, self.value(item)) for item in split(halves[1], ",")))]
        if all(n.kind == "letter" or n.is_sign(",") for n in row):
            return []
        found = []
        for left, sign, right in self.relations(row):
            if not self.comparable(left, sign, right):
                raise Misfit(f"in a condition, {described(left)} but {described(right)}")
            sides = [
                unnamed(sp.ZeroMatrix(*b.shape) if a is sp.S.Zero and is_matrix(b) else a)
                for a, b in ((left, right), (right, left))
            ]
            found.append(raw(sp.Rel.ValidRelationOperator[ORDERS[sign]], *sides))
        return found

    def _membership(self, letters: Row, values: Row) -> list[sp.Basic]:
        """k = 1, …, K, or x ∈ (0, 1)."""
        is_set = len(values) == 1 and values[0].kind in ("fence", "interval")
        items = arrays.items(values[0].parts[0] if is_set else values)
        has_dots = any(node.is_sign("…") for item in items for node in item)
        if not has_dots and (not is_set or len(items) != 2 or values[0].text == "{"):
            raise Unread(f"the set {written(values)} is not read")
        low, high = (
            None if item[0].is_sign("…") else unnamed(scalar(self.value(item), "an end"))
            for item in (items[0], items[-1])
        )
        found = []
        for letter in split(letters, ","):
            at = (
                index_value(self, letter)
                if has_dots
                else unnamed(scalar(self.value(letter), "a member"))
            )
            for end, order in (
                (low, sp.Ge if has_dots else sp.Gt),
                (high, sp.Le if has_dots else sp.Lt),
            ):
                found += (
                    [order(at, end, evaluate=False)]
                    if end is not None and end.is_finite is not False
                    else []
                )
        return found

    def comparable(self, left: sp.Expr, sign: str, right: sp.Expr) -> bool:
        if ORDERS[sign] not in ("==", "!=") and any(
            is_matrix(v) and 1 in shape(v) for v in (left, right)
        ):
            raise Unread(f"{sign} between vectors is not read")
        return left is sp.S.Zero or right is sp.S.Zero or self.sizes.same_shape(left, right)


_ENCLOSED = {"fence": arrays.fenced, "table": arrays.tabular, "integral": analysis.integral}


def _unknown(node: Node) -> str:
    if node.kind == "group":
        return f"a script stands on {{{written(node.parts[0])}}}, whose braces do not print"
    if node.kind == "interval":
        return "its brackets do not match"
    if node.kind == "text":
        return f'it depends on the word "{node.text}"'
    if node.kind == "sign" and node.text.startswith("\\"):
        return f"the command {node.text} is not known; define it with %ps \\newcommand"
    return f"{written([node.bare()])} is not read here"
