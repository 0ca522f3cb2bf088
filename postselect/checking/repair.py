"""The one edit or condition that makes a refuted statement hold.

Candidates are screened at a few points, where all that they leave alone is already known. One that
passes is reported only after a full check.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking import arrays, compare, edits, special_points
from postselect.checking.conditions import conditions
from postselect.checking.derivatives import with_functions, worked_out
from postselect.checking.expectation import Averages, decided
from postselect.checking.failures import NO_VALUE, Mismatch, Undefined, Unsettled
from postselect.checking.functions import choices
from postselect.checking.laws import RandomVariable
from postselect.checking.nodes import Equal, FullRank
from postselect.checking.noise import inexact, restart_noise
from postselect.checking.points import WHOLE, Points
from postselect.checking.sampling import Sampler
from postselect.checking.search import DIGITS, Effort
from postselect.checking.statement import Statement
from postselect.checking.values import Point, Values, value
from postselect.numeric.arrays import to_mpmath, working_digits
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import children, free, is_matrix, raw, replaced

Candidate = tuple[Callable[[], str], Statement]
"""What the change is, written only if it is wanted, and the statement after it."""

_SCREEN_DIGITS, _SCREEN_TOLERANCE, _SAMPLED_TOLERANCE = 25, 1e-10, 0.015
_MOST_COMPARED, _MOST_FULL_CHECKS, _LONGEST_TEXT = 60, 12, 120
_SPECIAL_POINTS = 12
_REVERSED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


def repair(
    statement: Statement, variables: list[RandomVariable], effort: Effort, counterexample: Values
) -> str | None:
    """In words. The search has as many seconds as the check had."""
    is_numeric = all(
        part.is_Rational or part in statement.rounded or isinstance(part, sp.MatrixBase)
        for side in (statement.lhs, statement.rhs)
        for part in [side, *children(side)]
    )
    if is_numeric or statement.relation == "!=":
        return None

    def holds(candidate: Statement) -> bool:
        own = Effort(effort.fixed, effort.seed, effort.seconds, explains=False)
        return bool(own.if_possible(partial(decided, candidate, Averages(variables, own)), 1 / 3))

    def first(candidates: Iterator[Candidate]) -> str | None:
        return next((words() for words, candidate in candidates if holds(candidate)), None)

    def by_edit(screen: Screen, candidates: Iterator[Candidate]) -> str | None:
        passed = (each for each in candidates if screen.passes(each[1]))
        if statement.is_inequality:
            # Many edits make a bound true by making it useless. The tightest is the one meant.
            several = itertools.islice(passed, _MOST_COMPARED)
            ranked = sorted(several, key=lambda c: (c[1].lhs != statement.lhs, screen.slack(c[1])))
            passed = (each for each in ranked)
        return first(itertools.islice(passed, _MOST_FULL_CHECKS))

    with working_digits(DIGITS):
        restart_noise()
        if relation := effort.if_possible(lambda: first(_other_relations(statement))):
            return str(relation)
        edit = None
        if screen := effort.if_possible(
            partial(Screen, statement, variables, effort, counterexample)
        ):
            near = itertools.chain(_other_convention(statement, screen), _edited(statement, False))
            if not screen.diverges:
                edit = effort.if_possible(partial(by_edit, screen, near), 1 / 3)
            # Edits inside a derivative, an expectation or an integral are slow to try.
            deep = _edited(statement, True)
            edit = edit or effort.if_possible(partial(by_edit, screen, deep), 1 / 10)
        narrowed = _narrowed(statement, variables, effort, only_usual=bool(edit))
        condition = effort.if_possible(lambda: first(narrowed), 1 / 10 if edit else 1 / 5)
    return "; or, as written, ".join(filter(None, [edit, condition])) or None


class Screen:
    """A quick test of statements that differ from one statement in a single part."""

    def __init__(
        self,
        stated: Statement,
        variables: list[RandomVariable],
        effort: Effort,
        counterexample: Values,
    ):
        self.functions = choices(stated, effort.fixed | counterexample, effort.seed)[0]
        self.tolerance = max(stated.tolerance, _SCREEN_TOLERANCE)
        self.averaged: Callable[[Any], Any] = (averages := Averages(variables, effort)).resolved
        special: list[Values] = []
        try:
            ready = self.ready(stated).given(*averages.needs)
            source = Points(ready, effort.fixed, effort.seed)
            found: Iterator[Point] = (compare.point_of(ready, each) for each in source.generic())
            special += Points(ready, effort.fixed | counterexample, effort.seed).drawn([WHOLE])
            if ready.is_inequality and not ready.is_costly:
                special += itertools.islice(special_points.many(source), _SPECIAL_POINTS)
        except DerivationError:
            sampler = Sampler(stated, variables)
            self.averaged, self.tolerance = sampler.named, _SAMPLED_TOLERANCE
            ready, found = self.ready(stated), sampler.estimated_points(effort)
        with mp.workdps(_SCREEN_DIGITS):
            generic = list(itertools.islice(found, 2 if ready.is_costly else 8))
            # The last are the most generic, but a side may have no value there.
            generic.sort(
                key=lambda point: _remember(ready.lhs, point) + _remember(ready.rhs, point)
            )
            self.points = generic[:-4:-1] + [compare.point_of(ready, each) for each in special]
            has_values = [_remember(ready.lhs, p) & _remember(ready.rhs, p) for p in self.points]
            self.fails = [self._verdict(ready, point) is not True for point in self.points]
        self.diverges = ready.is_costly and not ready.order and not any(has_values)
        """Whether a side has no value, which no edit around its integral or sum would change."""

    def ready(self, stated: Statement) -> Statement:
        parts = (self.averaged(stated.lhs), self.averaged(stated.rhs), stated.assuming)
        lhs, rhs, assuming = (worked_out(with_functions(part, self.functions)) for part in parts)
        return dataclasses.replace(stated, lhs=lhs, rhs=rhs, assuming=assuming)

    def passes(self, candidate: Statement) -> bool:
        # Most edits make nonsense, and SymPy has many ways to say so.
        with contextlib.suppress(Exception), mp.workdps(_SCREEN_DIGITS):
            ready = self.ready(candidate)
            is_mended = False
            for point, fails in zip(self.points, self.fails, strict=True):
                if (verdict := self._verdict(ready, point)) is False:
                    return False
                is_mended |= fails and verdict is True
            # An edit that only takes away the value where the statement fails is no repair.
            return is_mended
        return False

    def slack(self, candidate: Statement) -> float:
        """How far apart the sides are, relative to their size."""
        ready, shares = self.ready(candidate), []
        for point in self.points:
            with contextlib.suppress(Undefined, Unsettled), mp.workdps(_SCREEN_DIGITS):
                left, right = map(to_mpmath, compare.matrices_at(ready, point))
                shares.append(arrays.largest(left - right) / (arrays.largest([left, right]) or 1))
        return float(sum(shares) / len(shares))

    def _verdict(self, ready: Statement, point: Point) -> bool | None:
        """None where a side has no value."""
        try:
            reading = compare.reading_of(ready, *compare.sides_at(ready, point))
        except Mismatch:
            return False
        except (Undefined, Unsettled):
            return None
        room = self.tolerance * arrays.largest(reading.scales) + 1e-20
        if ready.is_inequality:
            return bool(inexact(reading.gaps[0]) >= -room)
        return bool(arrays.largest(np.array(reading.gaps, dtype=object)) <= room)


def _remember(expr: Any, point: Point) -> bool:
    """Add the values of `expr` and its parts to the point, and say whether it has one."""
    if not isinstance(expr, sp.Sum | sp.Product | sp.Integral | sp.Limit | sp.Lambda):
        for part in children(expr):
            _remember(part, point)
    if isinstance(expr, sp.Expr) and not expr.is_Atom and free(expr) <= point.keys():
        with contextlib.suppress(*NO_VALUE, Mismatch):
            point[expr] = value(expr, point)
    return bool(expr in point or expr.is_Atom)


def _other_relations(statement: Statement) -> Iterator[Candidate]:
    if statement.is_inequality:
        weak = statement.relation[0] + "="
        others = dict.fromkeys([weak, _REVERSED[statement.relation], _REVERSED[weak]])
        for other in (each for each in others if each != statement.relation):
            kind = "equality can occur" if other == weak else "the direction"
            words = f"{kind}: {statement.relation} should be {other}"
            yield partial(str, words), dataclasses.replace(statement, relation=other)


def _edited(statement: Statement, is_deep: bool) -> Iterator[Candidate]:
    """The likeliest slips first, and the right side before the left."""
    sides = [("right", "rhs", statement.rhs), ("left", "lhs", statement.lhs)]
    symbols = [s for s in statement.symbols if not isinstance(s, sp.IndexedBase)]
    tiers = edits.signs, edits.common_changes, edits.missing_symbols, edits.rare_changes
    for changes in tiers:
        for name, field, side in sides:
            for place in (each for each in edits.places(side) if each.is_deep == is_deep):
                for kind, new in changes(place, symbols):
                    with contextlib.suppress(TypeError, ValueError, AttributeError):
                        edited = dataclasses.replace(statement, **{field: place.whole_with(new)})
                        yield partial(_words, kind, name, place, new), edited
            if changes is edits.missing_symbols and not is_deep:
                for kind, old, new, whole in edits.changes_throughout(side, symbols):
                    words = partial(
                        "{}: throughout the {}, {} should be {}".format, kind, name, old, new
                    )
                    yield words, dataclasses.replace(statement, **{field: whole})


def _words(kind: str, side: str, place: edits.Place, new: Any) -> str:
    if place.part.is_Number and isinstance(place.parent, sp.Add | sp.Mul):
        new = edits.Place(place.part, place.path[-1:]).whole_with(new)
        place = edits.Place(place.parent, place.path[:-1])
    old, around = place.part, [node for node, _ in place.path if isinstance(node, sp.Expr)]
    is_short = not children(old) or isinstance(old, sp.Transpose | sp.Adjoint | sp.Pow | sp.MatPow)
    context = f" in {_text(around[-1])}" if around and is_short else ""
    return f"{kind}: on the {side}, {_text(old)}{context} should be {_text(new)}"


def _text(expr: Any) -> str:
    text, half = " ".join(str(expr).split()), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"


def _other_convention(statement: Statement, screen: Screen) -> Iterator[Candidate]:
    shapes = {X.shape for X in statement.symbols if structure.is_symmetric(X)}
    ready = screen.ready(statement)
    for other, field, G in ("right", "lhs", ready.lhs), ("left", "rhs", ready.rhs):
        if is_matrix(G) and G.shape in shapes and statement.relation == "==":
            diagonal = raw(sp.HadamardProduct, G, sp.Identity(G.rows))
            twice = raw(sp.MatAdd, G, G, raw(sp.MatMul, sp.S.NegativeOne, diagonal))
            words = (
                f"a convention: the {other} side is the gradient by a symmetric matrix in the "
                "other convention, 2G − diag(G), which counts each pair of equal entries as one "
                "variable; here it is the symmetric G with df = tr(G dX)"
            )
            yield partial(str, words), dataclasses.replace(statement, **{field: twice})


def _narrowed(
    statement: Statement, variables: list[RandomVariable], effort: Effort, only_usual: bool
) -> Iterator[Candidate]:
    """The statement under one more condition, the mildest first."""
    points = Points(statement, effort.fixed, effort.seed)
    ordinary = [s for s in points.open if not any(s in x.symbols for x in variables)]
    matrices = [s for s in ordinary if is_matrix(s) and not structure.is_projector(s)]
    squares = [A for A in matrices if A.rows == A.cols]

    def under(words: str, condition: Any) -> Candidate:
        return partial(str, f"it holds if {words}"), statement.given(conditions(condition))

    for A in matrices if not only_usual else ():
        yield under(f"{A} has full rank" if A.cols != 1 else f"{A} is not zero", FullRank(A))
    for A in (each for each in squares if not structure.is_hermitian(each)):
        if points.is_complex(A):
            yield under(f"{A} is Hermitian", sp.Q.hermitian(A))
        yield under(f"{A} is symmetric", sp.Q.symmetric(A))
    unreal = [s for s in ordinary if points.is_complex(s) and not isinstance(s, sp.IndexedBase)]
    for group in [[s] for s in unreal] + [unreal] * (len(unreal) > 1) if not variables else ():
        twins = {symbol: _real_twin(symbol) for symbol in group}
        parts = {f: replaced(getattr(statement, f), twins) for f in ("lhs", "rhs", "assuming")}
        words = f"it holds if {', '.join(map(str, group))} {'are' if group[1:] else 'is'} real"
        yield partial(str, words), dataclasses.replace(statement, **parts)
    for A in (each for each in matrices if each.rows != each.cols and 1 not in each.shape):
        yield under(f"{A} is square", sp.Q.square(A))
    for A, B in itertools.combinations(squares, 2):
        if A.shape == B.shape:
            yield under(f"{A} and {B} commute", Equal(raw(sp.MatMul, A, B), raw(sp.MatMul, B, A)))
    if only_usual:
        return
    scalars = [s for s in points.scalars if s in ordinary]
    for a, b in itertools.permutations([s for s in scalars if s.is_integer], 2):
        yield from (under(f"{a} ≠ {b}", sp.Ne(a, b)), under(f"{a} ≥ {b}", a >= b))
    for x in (s for s in scalars if not s.is_positive):
        yield from (under(f"{x} ≠ 0", sp.Ne(x, 0)), under(f"{x} > 0", x > 0))
    for x in (s for s in scalars if not points.is_count(s) and not s.is_integer):
        yield from (under(f"|{x}| < 1", abs(x) < 1), under(f"{x} > 1", x > 1))
    for A in squares:
        yield under(f"{A} is positive definite", sp.Q.positive_definite(A))
        yield under(f"{A} is diagonal", sp.Q.diagonal(A))
    for A in (each for each in matrices if not structure.is_hermitian(each)):
        gram = raw(sp.MatMul, raw(sp.Adjoint if points.is_complex(A) else sp.Transpose, A), A)
        words = f"{A} has unit length" if A.cols == 1 else f"{A} has orthonormal columns"
        yield under(words, Equal(gram, sp.Identity(A.cols)))


def _real_twin(symbol: Any) -> Any:
    if not is_matrix(symbol):
        return sp.Symbol(symbol.name, real=True)
    if structure.is_positive_definite(symbol):
        return structure.positive_definite(symbol.name, symbol.rows)
    if structure.is_hermitian(symbol):
        return structure.symmetric(symbol.name, symbol.rows)
    return structure.real_matrix(symbol.name, *symbol.shape)
