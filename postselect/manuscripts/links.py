"""One link of a chain: its two sides are read, and handed to `check` with what they rest on."""

import itertools
import re
from dataclasses import dataclass, field
from functools import partial

import sympy as sp

from postselect.checking import nodes
from postselect.checking.check import check
from postselect.checking.result import Check
from postselect.manuscripts import analysis, derivatives, expansion
from postselect.manuscripts.conditions import ORDERS, comparable
from postselect.manuscripts.echo import echo, unnamed
from postselect.manuscripts.equations import Chain, Statements
from postselect.manuscripts.functions import is_brackets
from postselect.manuscripts.glyphs import Row, Unread
from postselect.manuscripts.layout import walk, written
from postselect.manuscripts.reader import Reader, guarded, reading
from postselect.manuscripts.scope import Name, Scope, stem_of
from postselect.manuscripts.shapes import Unknown, scalar
from postselect.symbolic.errors import PostselectError
from postselect.symbolic.matrices import trees
from postselect.symbolic.models.model import Model

_SIGNS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}


@dataclass
class Outcome:
    verdict: str
    read: tuple[str, ...] = ()
    """The sides and the relations between them."""
    reason: str = ""
    remedies: tuple[str, ...] = ()
    step: int | None = None
    check: Check | None = None
    notes: list[str] = field(default_factory=list)


def unread(error: Unread) -> Outcome:
    return Outcome("unread", (), error.reason, error.remedies)


def link_outcome(
    scope: Scope, statements: Statements, chain: Chain, step: int, seconds: float
) -> Outcome:
    rows, sign = chain.sides[step - 1 : step + 1], chain.relations[step - 1]
    try:
        work = partial(_sides, rows, sign, statements.conditions)
        (left, right), reader = guarded(lambda: reading(scope, chain.sides, work))
        read = guarded(lambda: (echo(left), sign, echo(right)))
    except Unread as error:
        return unread(error)
    notes = reader.remarks()
    if sign in ("≜", "=:"):
        return Outcome("definition", read, notes=notes)
    left, right = unnamed(left), unnamed(right)
    try:
        result = _checked(reader, left, ORDERS[sign], right, seconds, notes)
    except PostselectError as error:
        result = Check("undecided", str(error))
    if result.verdict != "refuted":
        notes += re.findall("the expectation needs .*", result.method)
        return Outcome(result.verdict, read, "" if result else result.reason, notes=notes)
    _doubt_that_it_is_a_claim(reader, left, right, rows[0], chain.sides[0])
    if (
        sign == "="
        and (room := _rounding(rows))
        and _checked(reader, left, "==", right, seconds, [], room)
    ):
        reader.doubt("it holds to the digits that its decimals show; write ≈", "%ps skip")
    only = (a - b for a, b in itertools.permutations(map(_arrays, (left, right))))
    if sign == "=" and not (reader.doubts or reader.laws) and all(only) and not result.repair:
        reason = "each side has an array that the other lacks, as in an equation to be solved"
        reader.doubt(reason, "%ps assume", "%ps skip")
    for doubt in [*reader.doubts, *map(Unread, statements.doubts)][:1]:
        reason = f"it fails as read, but {doubt.reason}"
        return Outcome("unread", read, reason, doubt.remedies, notes=reader.notes)
    if not (trees.free(left) and trees.free(right)):
        notes.append("if it is a condition and no claim, put %ps assume before it")
    return Outcome("refuted", read, _reason(result), check=result, notes=notes)


def _rounding(rows: list[Row]) -> float:
    """The relative error that decimals such as 1.645 may have. One such as 0.25 is exact."""
    texts = (node.text for row in rows for node in walk(row) if node.kind == "number")
    digits = (text.replace(".", "").lstrip("0") for text in texts if "." in text)
    return sum(1 / int(each) for each in digits if len(each) > 2)


def _arrays(side: sp.Expr) -> set[sp.Basic]:
    return set(filter(trees.is_matrix, trees.free(side)))


def _is_limit(row: Row) -> bool:
    return any(node.is_sign("→") for node in row)


def _sides(
    rows: list[Row], sign: str, conditions: list[Row], reader: Reader
) -> tuple[sp.Expr, sp.Expr]:
    comparable(reader, sp.S.Zero, sign, sp.S.Zero)
    left, order = reader.side(rows[0]), None
    *terms, (_, last) = reader.terms(rows[1])
    is_order = len(last) == 2 and last[0].text == "O" and is_brackets(last[1])
    if is_order and not reader.knows(Name(stem_of(last[0]))):
        right = reader.sizes.add([reader.signed(s, term, len(terms)) for s, term in terms])
        order = _order(reader, last[1].parts[0], next(filter(_is_limit, conditions), ()))
    else:
        right = reader.side(rows[1])
    for node in trees.nodes(sp.Tuple(left, right)):
        is_operation = isinstance(node, nodes.Expected | nodes.Differentiated)
        if is_operation and trees.holds(node, nodes.Eigenvalue):
            raise Unread("an eigenvalue, or a norm that is a maximum, is under E or a derivative")
    reader.is_misfit = not comparable(reader, left, sign, right)
    if sp.Tuple(unnamed(left), unnamed(right)).has(Unknown):
        reader.doubt("nothing gives the size of an I, a 0 or a 1; write it as a subscript")
    for row in conditions:
        if order is None or not _is_limit(row):
            expansion.restrict(reader, row)
    return left, right if order is None else nodes.with_order(right, order)


def _order(reader: Reader, row: Row, limit: Row) -> sp.Order:
    size = unnamed(scalar(reader.value(row), "the argument of O"))
    if not (limit := limit or reader.scope.order_at):
        letter = min(map(str, size.free_symbols), default="x")
        ways = (rf"%ps assuming {letter} \to {point}" for point in ("0", r"\infty"))
        raise Unread("O(·) does not say which limit it refers to", *ways)
    return sp.Order(size, analysis.destination(reader, limit)[:2])


def _checked(
    reader: Reader,
    left: sp.Expr,
    order: str,
    right: sp.Expr,
    seconds: float,
    notes: list[str],
    tolerance: float = 0.0,
) -> Check:
    """The conditions that it rests on are added to `notes`."""
    laws = reader.laws if trees.holds(sp.Tuple(left, right), nodes.Expected) else {}
    model = {x: Model.gaussian(*law[:2], [], complex=law.is_complex) for x, law in laws.items()}
    touched = _symbols(left, right, *(part for law in laws.values() for part in law[:2]))
    # Only the conditions that touch the link, directly or through one another, are passed on.
    waiting, assuming = list(dict.fromkeys([*reader.conditions, *_standing(reader)])), []
    while near := [each for each in waiting if trees.free(each) & touched]:
        waiting = [each for each in waiting if each not in near]
        assuming += near
        touched |= _symbols(*near)
    if any(entry.free_symbols for each in assuming for entry in each.atoms(sp.Indexed)):
        reader.doubt("a condition was put on one member of a family, and not on all")
    relations = (each for each in assuming if isinstance(each, sp.Rel))
    notes += (f"{echo(r.lhs)} {_SIGNS.get(r.rel_op, r.rel_op)} {echo(r.rhs)}" for r in relations)
    return check(
        left,
        right,
        order,
        assuming=assuming,
        model=model or None,
        seconds=seconds,
        tolerance=tolerance,
    )


def _standing(reader: Reader) -> list[sp.Basic]:
    """The conditions that were declared, with the indices and tables of this reading."""
    found = []
    for row in reader.scope.conditions:
        work = partial(Reader.condition, row=row)
        try:
            found += guarded(partial(reading, reader.scope, [row], work, reader.learnt))[0]
        except Unread as error:
            reader.doubt(f"the condition {written(row)} no longer reads: {error.reason}")
    return found


def _symbols(*parts: sp.Basic) -> frozenset[sp.Basic]:
    """The free symbols, with the sizes of the matrices."""
    matrices = filter(trees.is_matrix, trees.nodes(sp.Tuple(*parts)))
    return trees.free(sp.Tuple(*parts, *(size for matrix in matrices for size in matrix.shape)))


def _doubt_that_it_is_a_claim(
    reader: Reader, left: sp.Expr, right: sp.Expr, row: Row, first: Row
) -> None:
    """`row` is the link's left side as written, and `first` that of its chain."""
    strangers = (_symbols(left) ^ _symbols(right)) & set(reader.undeclared)
    for symbol in sp.ordered(strangers if _symbols(left) and _symbols(right) else ()):
        if (name := reader.undeclared[symbol]) not in reader.scope.met:
            reason = f"{name} is not declared, and stands on one side only"
            reader.doubt(reason, f"%ps {name}: real", "%ps skip")
    is_symbol = len(row) == 1 and (row[0].kind == "letter" or bool(row[0].script("_")))
    is_free = len(trees.free(left) - reader.indices()) == 1 and not reader.notes
    if is_symbol and is_free and not (trees.free(left) - reader.indices()) & _symbols(right):
        reader.doubt(f"it seems to set {written(row)}, which is free", "%ps assume", "%ps skip")
    is_zero = right == 0 or isinstance(right, sp.ZeroMatrix)
    if is_zero and first and (first[0].is_sign("∇") or derivatives.is_fraction(first[0])):
        reader.doubt("a derivative that is set to zero is usually a condition", "%ps skip")


def _reason(result: Check) -> str:
    """The two values at the counterexample say more than that they differ."""
    reason = re.sub(r"^lhs \S+ rhs fails(; |$)|what is conjugated[^;]*(; |$)", "", result.reason)
    values = f"the left side is {result.lhs}, and the right side {result.rhs}"
    return "; ".join(filter(None, [values * (0 < len(result.lhs + result.rhs) < 160), reason]))
