"""Seeded, exact test points that respect assumptions and structure, simplest first."""

import itertools
import random
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

import sympy as sp
from mpmath import mp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking.landmarks import roots, turning_parts
from postselect.checking.limits import Undefined, Unsettled
from postselect.checking.noise import inexact
from postselect.checking.statement import Statement, is_plain
from postselect.checking.values import Point, from_sympy, value
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import free, is_matrix

Values = dict[Any, Any]
"""Exact SymPy values, by symbol."""

# Fractions of the magnitudes that a draw picks from.
_WHOLE = [2, 3, 4, 5]
_SMALL = ["1/2", "3/2", "2/3", "5/2", "1/3", "7/5", "3/4", "9/4", "7/2", "4/5", 2, 3]
_SPECIAL = [0, 0, 1, 1, 2, "1/2"]
_WIDE = ["1/10", "1/100", "1/1000", "1/1000000", 7, 10, 13, 30, 50, 101, 1000, 10**6, "3/2"]
_FACTS = "positive negative nonnegative nonpositive zero real integer even odd prime rational"
_TRIES = 300


class Points:
    """The points for one statement. `fixed` holds the values that the user has set."""

    def __init__(self, statement: Statement, fixed: Values, seed: int):
        self.statement, self.fixed, self.random = statement, fixed, random.Random(seed)
        self.open = [symbol for symbol in statement.symbols if symbol not in fixed]
        self.sizes = free(sp.Tuple(*statement.sizes))
        series = statement.of_kind(sp.Sum | sp.Product)
        self.ends = free(sp.Tuple(*(end for s in series for lim in s.limits for end in lim[1:])))
        elements = [e.args[1:] for e in statement.of_kind(MatrixElement | sp.Indexed)]
        self.indices = free(sp.Tuple(*itertools.chain(*elements))) - self.sizes - self.ends
        powers = statement.of_kind(sp.MatPow)
        self.indices |= free(sp.Tuple(*(power.exp for power in powers))) - self.sizes
        conjugating = statement.of_kind(sp.conjugate | sp.re | sp.im | sp.arg | sp.Adjoint)
        self.conjugated = free(sp.Tuple(*conjugating))

    def is_complex(self, symbol: Any) -> bool:
        undeclared = type(symbol) is sp.MatrixSymbol or (
            not is_matrix(symbol) and symbol.is_complex is None
        )
        return structure.is_complex(symbol) or (undeclared and symbol in self.conjugated)

    def is_count(self, symbol: Any) -> bool:
        return symbol in self.sizes or symbol in self.ends or symbol in self.indices

    @cached_property
    def scalars(self) -> list[Any]:
        """The open symbols that take real values, whole or not."""
        symbols = (s for s in self.open if s.is_Symbol and not isinstance(s, sp.IndexedBase))
        return [s for s in symbols if not is_matrix(s) and not self.is_complex(s)]

    def taken_as_real(self) -> list[Any]:
        return [s for s in self.scalars if is_plain(s) and not self.is_count(s)]

    def generic(self) -> Iterator[Values]:
        """Moderate values, no two of them equal where that can be helped."""
        costly, has_matrices = self.statement.is_costly, self.statement.of_kind(sp.MatrixExpr)
        count = 5 if costly else 10 if has_matrices else 24
        pools = [_WHOLE] * (1 if costly else 3) + [_SMALL] * count
        yield from self._drawn(pools[:count] if self.open else pools[:1])

    def extreme(self) -> Iterator[Values]:
        """Zeros and ties, both sides of each landmark, and very large and small values."""
        if not self.open:
            return
        if self.statement.is_costly:
            yield from self._drawn([_SPECIAL])
            yield from itertools.islice(self._landmarks(), 6)
            yield from itertools.islice(self._past_corners(), 8)
            return
        count = 3 if self.statement.of_kind(sp.MatrixExpr) else 12 + 12 * (len(self.open) > 1)
        yield from self._drawn([_SPECIAL] * count)
        yield from itertools.islice(self._landmarks(), 150)
        yield from self._drawn([_WIDE] * 2 * count + [self._constants] * count)

    @cached_property
    def _constants(self) -> list[Any]:
        found = {abs(number) for number in self.statement.of_kind(sp.Rational)} - {0}
        found |= {1 / number for number in found}
        near = {c * factor for c in found for factor in (1, 2, c)} | {c + 1 for c in found}
        return sorted(near | {sp.S(10) ** 12, sp.S(10) ** -12})

    def _drawn(self, pools: list[list[Any]], tries: int = _TRIES) -> Iterator[Values]:
        for turn, pool in enumerate(pools):
            for attempt in range(tries):
                # Conditions may exclude the pool, or tie symbols together.
                wider = pool if attempt < 30 else _WHOLE + _SMALL + _WIDE + self._constants
                values = self._draw(wider, turn + attempt)
                if values is not None:
                    yield values
                    break
            else:
                return

    def _draw(self, pool: list[Any], turn: int) -> Values | None:
        values = dict(self.fixed)
        for symbol in self.open:
            if isinstance(symbol, sp.IndexedBase):
                values[symbol] = _Sequence(self, symbol, pool)
            elif not is_matrix(symbol):
                used = (
                    () if pool is _SPECIAL else [abs(v) for v in values.values() if _is_number(v)]
                )
                values[symbol] = self.number(symbol, pool, turn, used)
        for equation in sp.And.make_args(self.statement.assuming):
            if isinstance(equation, sp.Eq):
                self._solve(equation.lhs - equation.rhs, values)
        numbers = {symbol: number for symbol, number in values.items() if _is_number(number)}
        if not all(_is_size(size.xreplace(numbers)) for size in self.statement.sizes):
            return None
        for symbol in sorted(filter(is_matrix, self.open), key=structure.is_projector):
            values[symbol] = self._matrix(symbol, values, numbers, pool)
        return values if None not in values.values() and self.admits(values) else None

    def _solve(self, difference: Any, values: Values) -> None:
        for symbol in self.scalars:
            for part in turning_parts(difference, symbol):
                if len(part) == 2 and sp.expand(part[0] * symbol + part[1] - difference) == 0:
                    number = (-part[1] / part[0]).xreplace(values)
                    if number.is_Rational and self.allows(symbol, number):
                        values[symbol] = number
                        return

    def admits(self, values: Values) -> bool:
        try:
            return self.statement.assuming is sp.true or value(
                self.statement.assuming, as_point(values)
            )
        except (Undefined, Unsettled):
            return False

    def allows(self, symbol: Any, number: Any) -> bool:
        if self.is_count(symbol):
            least = 1 if symbol in self.sizes else 0 if symbol.is_integer is None else -500
            if not (number.is_Integer and least <= number <= (16 if symbol in self.sizes else 500)):
                return False
        return fits(symbol, number)

    def number(self, symbol: Any, pool: list[Any], turn: int, used: Any = ()) -> Any:
        if symbol in self.sizes:
            pool = [1, 2, 3] if pool is _SPECIAL else [2, 3, 4, 5][: 2 + turn]
        elif symbol in self.indices:
            pool, used = [0, 1, 2], ()
        elif (symbol in self.ends or symbol.is_integer) and pool is _SMALL:
            pool = list(range(1, 13))
        for attempt in range(_TRIES):
            number = sp.Rational(self.random.choice(pool if attempt < 30 else range(attempt // 6)))
            # The first point is positive, which reads best in a counterexample.
            number *= self.random.choice((-1, 1)) if turn or attempt > 10 else 1
            if symbol.is_irrational:
                number *= sp.sqrt(2)
            elif self.is_complex(symbol) and not self.is_count(symbol):
                imaginary = sp.Rational(self.random.choice(pool)) * self.random.choice((-1, 1))
                number = sp.I * imaginary + (0 if symbol.is_imaginary else number)
            if self.allows(symbol, number) and (abs(number) not in used or attempt > 60):
                return number
        return None

    def _matrix(self, symbol: Any, values: Values, numbers: Values, pool: list[Any]) -> Any:
        rows, cols = (int(sp.S(size).xreplace(numbers)) for size in symbol.shape)
        reach, unit = 3 if pool is _WHOLE else 9, sp.I if self.is_complex(symbol) else 0

        def filled(n: int, m: int) -> Any:
            def whole() -> int:
                return self.random.randint(-reach, reach)

            return sp.ImmutableMatrix(n, m, [whole() + unit * whole() for _ in range(n * m)])

        if structure.is_projector(symbol):
            allowed = sp.eye(rows)
            if symbol.annihilates is not None:
                killed = symbol.annihilates.xreplace(values).doit().as_explicit()
                allowed = sp.Matrix.hstack(sp.zeros(rows, 0), *killed.H.nullspace())
            rank = self.random.randint(min(1, allowed.cols), allowed.cols)
            rank = rank if symbol.rank is None else symbol.rank.xreplace(numbers)
            if not 0 <= rank <= allowed.cols or allowed.cols == 0:
                return None
            basis = (allowed * filled(allowed.cols, rank)).expand()
            gram = (basis.H * basis).expand()
            if gram.det() == 0:
                return None
            return sp.ImmutableMatrix(basis * gram.inv() * basis.H).expand()
        matrix = filled(rows, cols)
        if structure.is_positive_definite(symbol):
            matrix = (matrix * matrix.H).expand() + sp.eye(rows)
        elif structure.is_hermitian(symbol):
            matrix = matrix + matrix.H
        scale = 1 if pool is _WHOLE or pool is _SPECIAL else sp.Rational(self.random.choice(pool))
        return matrix * scale

    def _landmarks(self) -> Iterator[Values]:
        statement = self.statement
        scalar = not (is_matrix(statement.lhs) or is_matrix(statement.rhs))
        whole = [statement.lhs - statement.rhs] if scalar else [statement.lhs, statement.rhs]
        count = 1 if statement.is_costly or self.sizes else 2
        for base in self._drawn([_SMALL] * min(count, len(self.scalars))):
            for symbol in self.scalars:
                parts = [p for e in (*whole, statement.assuming) for p in turning_parts(e, symbol)]
                point = as_point(base)
                marks = {_rational(x) for part in parts for x in roots(part, point, value)}
                numbers = _around(sorted(marks))
                if symbol.is_integer or self.is_count(symbol):
                    numbers = sorted(set(map(sp.floor, numbers)))
                for number in numbers:
                    yield from self.moved(base, symbol, number)

    def _past_corners(self) -> Iterator[Values]:
        """Symbols beyond the constants at corners, which the ends of an integral may then pass."""
        corners = self.statement.of_kind(sp.Abs | sp.Max | sp.Min | sp.Rel | sp.Heaviside)
        constants = {abs(c) for corner in corners for c in corner.atoms(sp.Rational)} - {0, 1}
        for base in self._drawn([_SMALL] * bool(constants)):
            numbers = 2 * max(constants), -2 * max(constants), min(constants) / 2
            for number, symbol in itertools.product(numbers, self.scalars):
                yield from self.moved(base, symbol, number)

    def moved(self, base: Values, symbol: Any, number: Any) -> list[Values]:
        """`base` with one symbol changed, if that is allowed."""
        if not self.allows(symbol, number):
            return []
        values = {**base, symbol: number}
        if symbol not in self.sizes:
            return [values] * bool(self.admits(values))
        kept = {s: v for s, v in values.items() if _is_number(v)}
        return list(Points(self.statement, self.fixed | kept, 0)._drawn([_SMALL], tries=3))

    def functions(self, turn: int) -> Values:
        """A concrete smooth function for each undefined one, which decays if it is integrated."""
        found = {}
        for call in self.statement.of_kind(AppliedUndef):
            args = sp.symbols(f"u:{len(call.args)}")
            a, b, c = (self.random.choice((-3, -2, 2, 3, 5)) for _ in range(3))
            mixed = sum(self.random.randint(1, 4) * (k + 1) * u for k, u in enumerate(args))
            body = a + b * mixed + c * mixed**2 * args[-1] + (sp.sin(mixed) if turn else 0)
            if call.is_integer:
                body = sp.floor(body)
            if call.is_nonnegative or call.is_nonpositive:
                body = (body**2 + 1) * (1 if call.is_nonnegative else -1)
            if self.statement.is_costly and not call.is_integer:
                body *= sp.exp(-sum(u**2 for u in args))
            found[call.func] = self.fixed.get(call.func, sp.Lambda(args, body))
        return found


class _Sequence(dict[Any, Any]):
    """The entries of an IndexedBase, drawn when they are first asked for."""

    def __init__(self, points: Points, base: Any, pool: list[Any]):
        self.points, self.base, self.pool = points, base, pool

    def __call__(self, *indices: int) -> Any:
        entry = self.base[indices]
        if entry not in self:
            given = self.points.fixed.get(entry)
            self[entry] = self.points.number(self.base, self.pool, 1) if given is None else given
        return from_sympy(self[entry])


def fits(symbol: Any, number: Any) -> bool:
    """Whether the number meets the symbol's assumptions."""
    facts = ((getattr(symbol, f"is_{fact}"), f"is_{fact}") for fact in _FACTS.split())
    return all(wanted is None or getattr(number, fact) == wanted for wanted, fact in facts)


def as_point(values: Values) -> Point:
    return {
        symbol: item if isinstance(item, _Sequence) else from_sympy(item)
        for symbol, item in values.items()
        if not isinstance(item, sp.Lambda)
    }


def spelled_out(values: Values) -> Values:
    """With each sequence's entries under their own names, ready for `subs`."""
    found: Values = {}
    for symbol, item in values.items():
        found |= item if isinstance(item, _Sequence) else {symbol: item}
    return found


def _is_number(item: Any) -> bool:
    return isinstance(item, sp.Expr) and not is_matrix(item) and item.is_number


def _is_size(size: Any) -> bool:
    return bool(size.is_Integer and size > 0)


def _rational(number: Any) -> Any:
    return sp.Rational(number if isinstance(number, Fraction) else mp.nstr(inexact(number), 12))


def _around(marks: list[Any]) -> list[Any]:
    if not marks:
        return []
    between = [(a + b) / 2 for a, b in itertools.pairwise(marks)]
    near = [x + side * max(abs(x), 1) / 1000 for x in marks for side in (-1, 1)]
    return [marks[0] - 1, marks[-1] + 1, *between, *marks, *near]
