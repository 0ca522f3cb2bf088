"""`check`: look for a counterexample, and failing that for a proof."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp
from sympy.core.function import AppliedUndef

from postselect.checking import compare, faint, proof
from postselect.checking.compare import Outcome
from postselect.checking.limits import Undefined, Unsettled
from postselect.checking.noise import inexact, restart_noise
from postselect.checking.points import Points, Values, fits, spelled_out
from postselect.checking.result import Check, show
from postselect.checking.statement import Statement, digits_spanned, exact, read, side, worked_out
from postselect.numeric.arrays import positive_number, to_mpmath, whole_number, working_digits
from postselect.symbolic.deadline import within
from postselect.symbolic.errors import InputError, PostselectError
from postselect.symbolic.matrices.trees import holds, is_matrix, mapped
from postselect.symbolic.special import LogFunction

DIGITS, QUADRATURE_DIGITS = 50, 22
_FEWEST_POINTS, _MOST_LATE, _LARGEST_MATRIX = 3, 3, 64
_MOST_DIGITS, _MOST_QUADRATURE_DIGITS = 6000, 100
_NO_VALUE = (Undefined, Unsettled, TimeoutError)


def check(
    lhs: Any,
    rhs: Any = None,
    relation: str = "==",
    *,
    assuming: Any = None,
    at: Mapping[Any, Any] | None = None,
    model: Any = None,
    given: Any = None,
    tolerance: float = 0.0,
    seconds: float = 10.0,
    seed: int = 0,
) -> Check:
    """Whether `lhs relation rhs` holds for every value of the symbols where both sides have one.

    Args:
        lhs, rhs: Scalars or matrices. One SymPy relation, such as `a <= b`, may stand for both.
        relation: "==", "!=", "<=", "<", ">=" or ">". Matrices are in positive semidefinite order.
        assuming: Relations between the symbols that test points must satisfy.
        at: Values for some or all of the symbols, such as an earlier counterexample.
        model: A `Model`. The expectations of the two sides under it are compared.
        given: With `model`, an event in the data that the expectations are conditional on.
        tolerance: For numbers computed in floating point; relative to the largest entry.
        seconds: The CPU time after which the answer is "undecided".
    """
    tolerance = positive_number(tolerance, "tolerance", allow_zero=True)
    seconds, seed = positive_number(seconds, "seconds"), whole_number(seed, "seed", least=0)
    statement = read(lhs, rhs, relation, assuming, tolerance)
    if model is None and given is not None:
        raise InputError("given is an event under a model; for conditions on symbols use assuming")
    search = Search(statement, _fixed(at or {}), seed, seconds)
    names = {symbol.name: symbol for symbol in statement.symbols}
    for key in search.fixed:
        if key not in statement.symbols and getattr(key, "name", None) in names and key.is_Symbol:
            raise InputError(f"at names another {key} than the statement; use the same assumptions")
    work = search.run
    if model is not None:
        from postselect.checking.expectation import in_expectation

        work = in_expectation(search, model, given)
    else:
        search.loose = read(lhs, rhs, relation, assuming, tolerance, decimals=False)
    with working_digits(DIGITS):
        restart_noise()
        try:
            return within(min(seconds, 1e6), work)
        except TimeoutError:
            late = Check("undecided", f"no answer within {seconds:g} seconds")
            return late if search.so_far is None else search.so_far
        except Exception as error:  # SymPy's nodes are too many to have a rule for each.
            cause = "" if isinstance(error, PostselectError) else f"{type(error).__name__}: "
            failed = Check("undecided", f"it could not be evaluated: {cause}{error}")
            known = search.so_far
            return known if known is not None and known.verdict == "refuted" else failed


def _fixed(at: Any) -> Values:
    if not isinstance(at, Mapping) or any(isinstance(key, str) for key in at):
        raise InputError("at must be a dict from SymPy symbols to values")
    fixed = {symbol: exact(side(item, f"the value of {symbol}")) for symbol, item in at.items()}
    for symbol, item in list(fixed.items()):
        if item.free_symbols or is_matrix(item) != is_matrix(symbol):
            raise InputError(f"at must give {symbol} numbers of its own shape, not {item}")
        if isinstance(symbol, sp.Symbol) and not fits(symbol, item):
            raise InputError(f"at gives {symbol} the value {item}, against its assumptions")
        if isinstance(symbol, sp.MatrixSymbol):
            fixed[symbol] = item.as_explicit()
            fixed |= {n: sp.S(k) for n, k in zip(symbol.shape, item.shape) if sp.S(n).is_Symbol}  # noqa: B905
    return fixed


@dataclasses.dataclass
class Search:
    """The work on one statement. `so_far` is the answer if time runs out."""

    statement: Statement
    fixed: Values
    seed: int
    seconds: float
    loose: Statement | None = None
    """The statement with its floats taken as rounded, and not as the decimals that they show."""
    so_far: Check | None = None
    passed: list[Outcome] = dataclasses.field(default_factory=list)
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    unresolved: int = 0
    """The depth in digits of a part that is too faint to have counted at any point."""

    def run(self) -> Check:
        for statement, functions in self._instances():
            points = Points(statement, self.fixed, self.seed)
            if (refutation := self._try(statement, points, functions)) is not None:
                return refutation
        if not self.passed:
            why = ", or ".join(self.skipped) or "none meets the assumptions"
            self.so_far = Check("undecided", f"no test point gives both sides a value: {why}")
            # Only numbers show that SymPy's integrals and infinite sums converge.
            if statement.is_costly or not self.skipped.total() or _is_vast(statement):
                return self.so_far
        else:
            self.so_far = self._agreement(points)
        if self.passed and not points.open and all(o.digits == mp.inf for o in self.passed):
            method = "" if functions else "exact arithmetic"
        else:
            method = self.if_possible(partial(proof.prove, self.statement, points.taken_as_real()))
        if not method:
            return self.so_far
        confirmed = f"confirmed at {_count(len(self.passed))}" if self.passed else "not evaluated"
        reading = "; ".join(_reading(points))
        return Check("proved", reading, method, f"exact; {confirmed}", points=len(self.passed))

    def if_possible(self, attempt: Callable[[], Any]) -> Any:
        """None if it takes long, or raises one of SymPy's many errors for having no method."""
        with contextlib.suppress(Exception):
            return within(self.seconds / 5, attempt)
        return None

    def _instances(self) -> Iterator[tuple[Statement, Values]]:
        """The statement ready to evaluate, once for each choice of its undefined functions."""
        chooser = Points(self.statement, self.fixed, self.seed)
        for turn in range(3 if self.statement.of_kind(AppliedUndef) else 1):
            functions = chooser.functions(turn)
            statement = _concrete(self.statement, functions)
            # A symbol that differentiation removed is still part of the counterexample.
            scalars = (s for s in self.statement.symbols if type(s) is sp.Symbol)
            vars(statement)["symbols"] = list(sp.ordered({*statement.symbols, *scalars}))
            self.statement = self.statement if functions else statement
            yield statement, functions

    def _try(self, statement: Statement, points: Points, functions: Values) -> Check | None:
        digits = QUADRATURE_DIGITS if statement.is_costly else DIGITS
        spanned = max(0, digits_spanned(statement) - 10)
        digits += min(spanned * (1 if statement.is_costly else 2), compare.DEEP)
        seen: list[Values] = []
        late = 0
        if any(
            n > _LARGEST_MATRIX for m in statement.of_kind(sp.MatrixSymbol) for n in _fixed_sizes(m)
        ):
            self.skipped["a matrix is too large; give it a symbolic size"] += 1
            return None
        for values, precision, is_generic in self._plan(statement, points, digits, seen):
            attempt = partial(self._compare, statement, functions, values, precision)
            try:
                if is_generic:
                    outcome = attempt()
                elif late < _MOST_LATE:
                    outcome = within(self.seconds / (10 if statement.is_costly else 30), attempt)
                else:
                    break
            except _NO_VALUE as error:
                late += isinstance(error, TimeoutError)
                if is_generic:
                    # Where a side has no value, the statement says nothing: that does not count.
                    self.skipped[str(error)] += not isinstance(error, Undefined)
                continue
            if not outcome.holds:
                return self._refutation(statement, points, {**values, **functions}, outcome)
            if precision == digits and values not in seen:
                self.passed.append(outcome)
                seen.append(values)
                if len(seen) == 1:
                    self.unresolved = faint.depth(statement, values, digits)
            if not is_generic or len(seen) >= _FEWEST_POINTS:
                self.so_far = self._agreement(points) if statement.is_costly else None
        return self._deepen(statement, points, functions, seen, digits) if self.unresolved else None

    def _compare(
        self, statement: Statement, functions: Values, values: Values, digits: int
    ) -> Outcome:
        outcome = compare.compare(statement, values, digits)
        if outcome.holds or not self.loose or not _is_near(outcome):
            return outcome
        # A computed float may look like a short decimal by chance, and 0.1 is not quite 1/10.
        allows_equality = statement.relation in ("==", "<=", ">=")
        if allows_equality and len(self.loose.rounded) > len(statement.rounded):
            second = compare.compare(_concrete(self.loose, functions), values, digits)
            return second if second.holds else outcome
        return outcome

    def _deepen(
        self,
        statement: Statement,
        points: Points,
        functions: Values,
        seen: list[Values],
        digits: int,
    ) -> Check | None:
        """Compare once more, with the digits that the faintest part needs."""
        needed, k = min((faint.depth(statement, v, digits), k) for k, v in enumerate(seen[:5]))
        self.unresolved, values = needed, seen[k]
        if not needed:
            return None
        gap = self.if_possible(partial(faint.exact_gap, statement, values, digits))
        subject = gap or statement
        in_reach = needed <= (_MOST_QUADRATURE_DIGITS if subject.is_costly else _MOST_DIGITS)
        with contextlib.suppress(*_NO_VALUE):
            for precision in [digits] * bool(gap) + [needed + 12] * in_reach:
                attempt = partial(compare.compare, subject, values, precision)
                if not (outcome := within(self.seconds / 2, attempt)).holds:
                    if gap:
                        why = f"lhs − rhs is {show(outcome.lhs, 6)}"
                        outcome = outcome._replace(lhs=None, rhs=None, why=why)
                    return self._refutation(subject, points, {**values, **functions}, outcome)
            if in_reach or subject.lhs == subject.rhs:
                self.unresolved = 0
        return None

    def _plan(
        self, statement: Statement, points: Points, digits: int, seen: list[Values]
    ) -> Iterator[tuple[Values, int, bool]]:
        """Each point, its digits, and whether it is generic, and so must be waited for."""
        yield from ((values, digits, True) for values in points.generic())
        if self.skipped and len(seen) < 2 * _FEWEST_POINTS and not statement.is_costly:
            yield from ((values, digits, True) for values in points.generic())
        yield from ((values, digits, False) for values in points.extreme())
        if statement.tolerance or not seen:
            return
        if statement.is_costly:
            yield from [(seen[0], 3 * digits, False)] * (not points.open)
            return
        # The log tails take seconds at that depth.
        if not points.open or not statement.of_kind(LogFunction):
            yield seen[0], max(compare.DEEP, 2 * digits), False
        if statement.relation not in ("==", "!=") and points.scalars:
            yield from ((values, digits, False) for values in _tightest(statement, points, seen))

    def _agreement(self, points: Points) -> Check:
        count, unsettled = len(self.passed), self.skipped.total()
        why = ", or ".join(self.skipped)
        if unsettled > count / 2 or (unsettled and count < _FEWEST_POINTS):
            return Check("undecided", f"it holds at {_count(count)}, but at {unsettled}, {why}")
        if self.unresolved:
            part = f"a part near 1e-{self.unresolved} of the whole is too faint to compare"
            return Check("undecided", f"it holds at {_count(count)}, but {part}")
        least = min(outcome.digits for outcome in self.passed)
        digits = None if least == mp.inf else int(least)
        accuracy = f"{_count(count)}, " + (f"{digits} digits" if digits else "in exact arithmetic")
        notes = [f"points were left out where {why}"] * bool(why)
        if all(outcome.why for outcome in self.passed):
            notes.append(self.passed[0].why)
        notes += _reading(points)
        method = "seeded test points" if points.open else "numerical evaluation"
        return Check("agrees", "; ".join(notes), method, accuracy, points=count, digits=digits)

    def _refutation(
        self, statement: Statement, points: Points, values: Values, outcome: Outcome
    ) -> Check:
        lhs = rhs = ""
        if outcome.lhs is not None:
            texts = ((show(outcome.lhs, n), show(outcome.rhs, n)) for n in (6, 12, 24, 48))
            lhs, rhs = next((t for t in texts if t[0] != t[1]), (show(outcome.lhs),) * 2)
        reason = outcome.why or f"lhs {statement.relation} rhs fails"
        if any(points.is_complex(s) and s in points.conjugated for s in points.open):
            reason += "; what is conjugated and not declared real is taken as complex"
        if statement.rounded and _is_near(outcome):
            reason += "; if rounding in the floats explains this, use exact numbers or tolerance="
        names = Counter(symbol.name for symbol in statement.symbols)
        if twice := [name for name, count in names.items() if count > 1]:
            reason += f"; different symbols share the name {', '.join(twice)}"
        method = "exact arithmetic" if outcome.digits == mp.inf else "high-precision evaluation"
        self.so_far = Check(
            "refuted", reason, method, counterexample=spelled_out(values), lhs=lhs, rhs=rhs
        )
        is_reduced = statement is not points.statement
        if is_reduced or (statement.relation != "==" and not points.open):
            return self.so_far
        samples: list[Any] = []
        others = itertools.islice(points.generic(), 3 if statement.is_costly else 5)
        # The counterexample is among them: a slip must explain it, and not only the other points.
        with mp.workdps(outcome.precision + 25):
            for other in [values, *(each for each in others if not each.items() <= values.items())]:
                with contextlib.suppress(*_NO_VALUE, compare.Mismatch):
                    samples.append((other, *compare.sides(statement, other)))
            difference = proof.slip(samples) if samples else ""
        return dataclasses.replace(self.so_far, difference=difference)


def _is_near(outcome: Outcome) -> bool:
    """Whether the sides are close enough for rounding in floats to be the cause of their gap."""
    if outcome.lhs is None:
        return False
    a, b = to_mpmath(outcome.lhs), to_mpmath(outcome.rhs)
    return bool(np.max(np.abs(a - b)) < 1e-12 * np.max(np.abs(a)))


def _is_vast(statement: Statement) -> bool:
    """Whether an exact value may have more digits than can be written out."""
    ends = [each.limits for each in statement.of_kind(sp.Sum | sp.Product)]
    calls = [each.args for each in statement.of_kind(sp.Function | sp.Pow)]
    return any(abs(n) > 10**6 for n in sp.Tuple(*ends, *calls).atoms(sp.Rational))


def _fixed_sizes(matrix: Any) -> list[Any]:
    return [size for size in map(sp.S, matrix.shape) if size.is_number]


def _reading(points: Points) -> list[str]:
    real = points.taken_as_real()
    return [f"{', '.join(map(str, real))} taken as real"] * bool(real)


def _count(points: int) -> str:
    return f"{points} point{'s' * (points != 1)}"


def _concrete(statement: Statement, functions: Values) -> Statement:
    parts = statement.lhs, statement.rhs, statement.assuming
    lhs, rhs, assuming = (worked_out(_with_functions(part, functions)) for part in parts)
    return dataclasses.replace(statement, lhs=lhs, rhs=rhs, assuming=assuming)


def _with_functions(expr: Any, functions: Values) -> Any:
    if not holds(expr, AppliedUndef):
        return expr
    if isinstance(expr, AppliedUndef):
        return functions[expr.func](*(_with_functions(arg, functions) for arg in expr.args))
    return mapped(lambda part: _with_functions(part, functions), expr)


def _tightest(statement: Statement, points: Points, seen: list[Values]) -> Iterator[Values]:
    """Walk downhill from where an inequality is tightest, to find a narrow violation."""

    def margin(values: Values) -> Any:
        try:
            reading = compare.read(statement, values, 20)
        except (*_NO_VALUE, compare.Mismatch):
            return mp.inf
        return inexact(reading.gaps[0]) / (inexact(reading.scales[0]) + 1e-3)

    movable = [symbol for symbol in points.scalars if not points.is_count(symbol)]
    if statement.of_kind(sp.MatrixExpr):
        return
    ranked = sorted((margin(values), k) for k, values in enumerate(seen[:24]))
    for least, k in ranked[:2] + ranked[len(ranked) // 2 :][:1]:
        best, step = seen[k], sp.S.One
        for _ in range(30):
            moves = [(s, best[s] + sign * step) for s in movable for sign in (-1, 1)]
            near = [values for move in moves for values in points.moved(best, *move)]
            lowest, j = min(((margin(v), j) for j, v in enumerate(near)), default=(mp.inf, 0))
            best, least, step = (
                (near[j], lowest, step) if lowest < least else (best, least, step / 4)
            )
            if least < -1e-15 or step < 1e-6:
                break
        yield best
