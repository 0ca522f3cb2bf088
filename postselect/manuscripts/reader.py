"""From the layout of a formula to a SymPy expression: sums, products and factors."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import sympy as sp

from postselect.manuscripts import (
    analysis,
    arrays,
    derivatives,
    expansion,
    functions,
    members,
    symbols,
)
from postselect.manuscripts.conditions import conditions
from postselect.manuscripts.context import Ambiguous, Context, Learnt, Rest, advance
from postselect.manuscripts.echo import echo, named, unnamed
from postselect.manuscripts.glyphs import OPERATORS, Node, Row, Unread
from postselect.manuscripts.layout import split, with_bars, without_spacing, written
from postselect.manuscripts.scope import CONVENTIONS, Name, Scope, label_of, stem_of
from postselect.manuscripts.scripts import require_declared, scripted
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
from postselect.manuscripts.words import with_words
from postselect.symbolic.deadline import within
from postselect.symbolic.errors import LimitError
from postselect.symbolic.matrices.operators import KhatriRao
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import is_matrix, raw

T = TypeVar("T")
MOST_STEPS, MOST_SECONDS, _MOST_ATTEMPTS = 20_000, 5, 200
_PRODUCTS = {"⊗": "", "⋄": "", "⊙": r"\odot", "∘": r"\circ"}
_BY_SHAPE = ("^*", r"\partial")


def guarded(work: Callable[[], T]) -> T:
    """What SymPy refuses to build, or takes too long over, leaves one equation unread."""
    try:
        return within(MOST_SECONDS, work)
    except (Unread, LimitError):
        raise
    except TimeoutError:
        raise Unread(f"reading it took more than {MOST_SECONDS} seconds") from None
    except Exception as error:  # SymPy's refusals are of many kinds.
        why = " ".join(str(error).split())[:200]
        raise Unread(f"it makes no valid expression: {why}") from error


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


class Reader(Context):
    is_misfit = False
    """Whether the sides of a relation have different shapes."""

    def prepared(self, row: Row) -> Row:
        return with_words(self, with_bars(without_spacing(row)))

    def side(self, row: Row) -> sp.Expr:
        self.summed, self.loose = set(), set()
        value = self.value(row)
        for name in sorted(self.summed & self.loose):
            self.doubt(f"the index {name} also stands outside its sum; add brackets")
        return value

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
        given = [expansion.passed(self, p[0][0], v) for p, v in zip(pairs, values, strict=True)]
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
        row = derivatives.with_slashed_derivatives(self, row)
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
                factor = 1 / self._divisor(self._after_slash(row, factors[-1], factor, rest))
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

    def _after_slash(self, row: Row, top: sp.Expr, bottom: sp.Expr, rest: Rest) -> sp.Expr:
        """The divisor. That of x²/2σ² is 2σ² by custom, but 1/2σ and x/yz have two readings."""
        while rest and not rest[0].is_sign("·", "×", "/"):
            if is_matrix(factor := self.factor(ahead := Rest(rest))):
                break
            if top.is_number or not bottom.is_number or rest[0].kind != "letter":
                raise Unread(f"in {written(row)}, the divisor has no clear end; add brackets")
            bottom *= factor
            advance(rest, ahead)
            self.doubt(f"the divisor in {written(row)} was taken to be {echo(bottom)}")
        return bottom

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
        if derivatives.is_derivative(self, node):
            return derivatives.derivative(self, node, rest)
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

    def condition(self, row: Row) -> list[sp.Basic]:
        return conditions(self, self.prepared(row))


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
