"""The work on one statement: look for a counterexample, and failing that for a proof."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking import arrays, compare, constraints, proof, small_terms
from postselect.checking.compare import Outcome
from postselect.checking.derivatives import with_functions, worked_out
from postselect.checking.differences import difference
from postselect.checking.failures import NO_VALUE, Mismatch, Tie, Undefined
from postselect.checking.functions import choices
from postselect.checking.plan import FEWEST_POINTS, Trial, trials
from postselect.checking.points import Points
from postselect.checking.result import Check, show
from postselect.checking.statement import Statement, digits_spanned
from postselect.checking.values import Values, spelled_out
from postselect.numeric.arrays import to_mpmath
from postselect.symbolic.deadline import within

DIGITS, QUADRATURE_DIGITS = 50, 22
_MOST_LATE, _LARGEST_MATRIX = 3, 64
_MOST_DIGITS, _MOST_QUADRATURE_DIGITS = 6000, 100


@dataclasses.dataclass
class Effort:
    """What the user has fixed for one check. `so_far` is the answer if time runs out."""

    fixed: Values
    seed: int
    seconds: float
    so_far: Check | None = None
    explains: bool = True
    """Whether to seek a proof, or the difference between the sides, beyond the verdict."""

    def if_possible(self, attempt: Callable[[], Any], share: float = 1 / 5) -> Any:
        """None if it takes long, or raises one of SymPy's many errors for having no method."""
        with contextlib.suppress(Exception):
            return within(self.seconds * share, attempt)
        return None


@dataclasses.dataclass
class Search:
    statement: Statement
    effort: Effort
    loose: Statement | None = None
    """The statement with its floats taken as rounded, and not as the decimals that they show."""
    passed: list[Outcome] = dataclasses.field(default_factory=list)
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    unresolved: int = 0
    """How many digits down lies a term that is too small to have counted at any point."""
    doubt: str = ""
    """Why points that all bear the statement out are not enough."""

    def run(self) -> Check:
        effort = self.effort
        for functions in choices(self.statement, effort.fixed, effort.seed):
            statement = concrete(self.statement, functions)
            points = Points(statement, effort.fixed, effort.seed)
            if (refutation := self._try(statement, points, functions)) is not None:
                return refutation
        for equation in constraints.unsolved(statement.assuming, points.matrices):
            self.doubt = f"few matrices with {' = '.join(map(str, equation.args))} were found"
        is_continuous = any(not (points.is_count(s) or s.is_integer) for s in points.open)
        if statement.relation == "!=" and is_continuous and _may_meet(self.passed):
            self.doubt = "lhs − rhs changes its sign, and may be zero between them"
        if not self.passed:
            why = ", or ".join(self.skipped) or "none meets the assumptions"
            effort.so_far = Check("undecided", f"no test point gives both sides a value: {why}")
            # Only numbers show that SymPy's integrals and infinite sums converge.
            if statement.is_costly or not self.skipped.total() or _is_vast(statement):
                return effort.so_far
        else:
            effort.so_far = self._agreement(points)
        method = ""
        if self.passed and not points.open and all(o.digits == mp.inf for o in self.passed):
            method = "" if functions else "exact arithmetic"
        elif effort.explains:
            method = proof.prove(self.statement, points.taken_as_real(), effort.if_possible)
        if not method:
            return effort.so_far
        confirmed = f"confirmed at {_count(len(self.passed))}" if self.passed else "not evaluated"
        reading = "; ".join(_reading(points))
        return Check("proved", reading, method, f"exact; {confirmed}", points=len(self.passed))

    def _try(self, statement: Statement, points: Points, functions: Values) -> Check | None:
        digits = QUADRATURE_DIGITS if statement.is_costly else DIGITS
        spanned = max(0, digits_spanned(statement) - 10)
        digits += min(spanned * (1 if statement.is_costly else 2), compare.DEEP)
        seen: list[Values] = []
        late, share = 0, 1 / 10 if statement.is_costly else 1 / 30
        if any(
            n > _LARGEST_MATRIX for m in statement.of_kind(sp.MatrixSymbol) for n in _fixed_sizes(m)
        ):
            self.skipped["a matrix is too large; give it a symbolic size"] += 1
            return None
        for trial in trials(points, digits, seen, self.effort.if_possible):
            attempt = partial(self._compare, statement, functions, trial)
            is_optional = trial.role == "optional"
            if is_optional and statement.is_costly and len(seen) >= FEWEST_POINTS:
                self.effort.so_far = self._agreement(points)
            if is_optional and late >= _MOST_LATE:
                continue
            try:
                outcome = within(self.effort.seconds * share, attempt) if is_optional else attempt()
            except NO_VALUE as error:
                late += isinstance(error, TimeoutError)
                # Where a side has no value, the statement says nothing: that does not count.
                is_unsettled = not isinstance(error, Undefined)
                if trial.role == "generic":
                    self.skipped[str(error)] += is_unsettled
                    self.doubt = f"at another, {error}" if isinstance(error, Tie) else self.doubt
                elif trial.role == "suspect" and is_unsettled:
                    self.doubt = (
                        f"a closed form fails at {spelled_out(trial.values)}, where {error}"
                    )
                continue
            if not outcome.holds:
                return self._refutation(statement, points, trial.values | functions, outcome)
            # Special matrices alone are no evidence: each may meet a condition in a trivial way.
            is_evidence = trial.role == "generic" or seen or not points.matrices
            if is_evidence and trial.digits == digits and trial.values not in seen:
                self.passed.append(outcome)
                seen.append(trial.values)
                if len(seen) == 1:
                    self.unresolved = small_terms.depth(statement, trial.values, digits)
        return self._deepen(statement, points, functions, seen, digits) if self.unresolved else None

    def _compare(self, statement: Statement, functions: Values, trial: Trial) -> Outcome:
        values, digits = trial.values, trial.digits
        statement = _at_irrationals(statement, values)
        # A singular matrix held in floating point would take every digit that is allowed.
        is_brief = trial.role == "optional" and bool(statement.of_kind(sp.MatrixExpr))
        outcome = compare.compare(statement, values, digits, 0 if is_brief else compare.DEEP)
        if outcome.holds or not self.loose or not _is_near(outcome):
            return outcome
        # A computed float may look like a short decimal by chance, and 0.1 is not quite 1/10.
        allows_equality = statement.relation in ("==", "<=", ">=")
        if allows_equality and len(self.loose.rounded) > len(statement.rounded):
            second = compare.compare(concrete(self.loose, functions), values, digits)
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
        """Compare once more, with the digits that the smallest term needs."""
        needed, k = min(
            (small_terms.depth(statement, v, digits), k) for k, v in enumerate(seen[:5])
        )
        self.unresolved, values = needed, seen[k]
        if not needed:
            return None
        gap = self.effort.if_possible(partial(small_terms.exact_gap, statement, values, digits))
        subject = gap or statement
        in_reach = needed <= (_MOST_QUADRATURE_DIGITS if subject.is_costly else _MOST_DIGITS)
        with contextlib.suppress(*NO_VALUE):
            for precision in [digits] * bool(gap) + [needed + 12] * in_reach:
                attempt = partial(compare.compare, subject, values, precision)
                if not (outcome := within(self.effort.seconds / 2, attempt)).holds:
                    if gap:
                        why = f"lhs − rhs is {show(outcome.lhs, 6)}"
                        outcome = outcome._replace(lhs=None, rhs=None, why=why)
                    return self._refutation(subject, points, {**values, **functions}, outcome)
            if in_reach or subject.lhs == subject.rhs:
                self.unresolved = 0
        return None

    def _agreement(self, points: Points) -> Check:
        count, unsettled = len(self.passed), self.skipped.total()
        why = ", or ".join(self.skipped)
        if unsettled > count / 2 or (unsettled and count < FEWEST_POINTS):
            return Check("undecided", f"it holds at {_count(count)}, but at {unsettled}, {why}")
        if self.doubt:
            return Check("undecided", f"it holds at {_count(count)}, but {self.doubt}")
        if self.unresolved:
            part = f"a part near 1e-{self.unresolved} of the whole is too faint to compare"
            return Check("undecided", f"it holds at {_count(count)}, but {part}")
        least = min(outcome.digits for outcome in self.passed)
        digits = DIGITS if least == mp.inf else int(least)
        accuracy = f"{_count(count)}, " + (
            "in exact arithmetic" if least == mp.inf else f"{digits} digits"
        )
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
        if statement.is_inequality and np.size(outcome.lhs) + np.size(outcome.rhs) > 2:
            reason += f": {_why_unordered(statement, outcome)}"
        if any(points.is_complex(s) and s in points.conjugated for s in points.open):
            reason += "; what is conjugated and not declared real is taken as complex"
        if statement.rounded and _is_near(outcome):
            reason += "; if rounding in the floats explains this, use exact numbers or tolerance="
        names = Counter(symbol.name for symbol in statement.symbols)
        if twice := [name for name, count in names.items() if count > 1]:
            reason += f"; different symbols share the name {', '.join(twice)}"
        method = "exact arithmetic" if outcome.digits == mp.inf else "high-precision evaluation"
        self.effort.so_far = result = Check(
            "refuted", reason, method, counterexample=spelled_out(values), lhs=lhs, rhs=rhs
        )
        is_reduced = statement is not points.statement
        if (
            is_reduced
            or not self.effort.explains
            or statement.order
            or (statement.relation != "==" and not points.open)
        ):
            return result
        samples: list[Any] = []
        wanted = 1 if not points.open else 4 if statement.is_costly else 6
        others = (each for each in points.generic() if not each.items() <= values.items())
        # The counterexample is among them: a slip must explain it, and not only the other points.
        with mp.workdps(outcome.precision + 25):
            for other in itertools.chain([values], others):
                with contextlib.suppress(*NO_VALUE, Mismatch):
                    samples.append((other, *compare.sides(statement, other)))
                if len(samples) == wanted:
                    break
            if len(samples) < min(wanted, FEWEST_POINTS):
                return result
            return dataclasses.replace(result, difference=difference(samples))


def _at_irrationals(statement: Statement, values: Values) -> Statement:
    """With π and its like put in exactly, since rounding would hide a zero or a pole."""
    exact = {s: v for s, v in values.items() if isinstance(v, sp.Expr) and v.is_irrational}
    if not exact or statement.is_costly or statement.of_kind(sp.MatrixExpr):
        return statement
    poles = sp.nan, sp.zoo, sp.AccumBounds
    try:
        if any(
            part.xreplace(exact).has(*poles) for part in statement.of_kind(sp.Pow | sp.Function)
        ):
            raise Undefined("a side has no value")
        lhs, rhs = statement.lhs.xreplace(exact), statement.rhs.xreplace(exact)
    except (TypeError, ValueError):
        raise Undefined("a side has no value") from None
    return dataclasses.replace(statement, lhs=lhs, rhs=rhs)


def _may_meet(passed: list[Outcome]) -> bool:
    """Whether no entry of lhs − rhs keeps its sign, in its real or its imaginary part."""
    gaps = [np.ravel(to_mpmath(each.lhs) - to_mpmath(each.rhs)) for each in passed]
    return not any(
        {mp.sign(part(gap)) for gap in entry} in ({1}, {-1})
        for entry in zip(*gaps, strict=False)
        for part in (mp.re, mp.im)
    )


def _why_unordered(statement: Statement, outcome: Outcome) -> str:
    names = ["lhs", "rhs"][:: 1 if ">" in statement.relation else -1]
    gap = (to_mpmath(outcome.lhs) - to_mpmath(outcome.rhs)) * (1 if names[0] == "lhs" else -1)
    if not arrays.is_negligible(gap - arrays.conjugate(gap.T), gap):
        return f"{' − '.join(names)} is not symmetric or Hermitian"
    least = mp.chop(arrays.eigenvalues(gap)[0], mp.eps * 10**6 * arrays.largest(gap))
    return f"{' − '.join(names)} has the eigenvalue {show(least, 6)}"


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


def concrete(statement: Statement, functions: Values) -> Statement:
    """The statement ready to evaluate."""
    parts = statement.lhs, statement.rhs, statement.assuming
    lhs, rhs, assuming = (worked_out(with_functions(part, functions)) for part in parts)
    # A symbol that differentiation removed is still part of the counterexample.
    scalars = tuple(symbol for symbol in statement.symbols if type(symbol) is sp.Symbol)
    return dataclasses.replace(statement, lhs=lhs, rhs=rhs, assuming=assuming, also=scalars)
