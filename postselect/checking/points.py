"""Seeded, exact test points that respect assumptions and structure, simplest first."""

import itertools
import random
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking import constraints
from postselect.checking.derivatives import is_plain
from postselect.checking.failures import Undefined, Unsettled
from postselect.checking.landmarks import turning_parts
from postselect.checking.matrix_draws import Draw
from postselect.checking.statement import Statement
from postselect.checking.values import Entries, Values, as_point, value
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import free, is_matrix

# Fractions of the magnitudes that a draw picks from.
WHOLE = [2, 3, 4, 5]
SMALL = ["1/2", "3/2", "2/3", "5/2", "1/3", "7/5", "3/4", "9/4", "7/2", "4/5", 2, 3]
SPECIAL = [0, 0, 1, 1, 2, "1/2"]
WIDE = ["1/10", "1/100", "1/1000", "1/1000000", 7, 10, 13, 30, 50, 101, 1000, 10**6, "3/2"]
_FACTS = "positive negative nonnegative nonpositive zero real integer even odd prime rational"
_TRIES, _LARGEST_SIZE = 300, 256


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
        exponents = free(sp.Tuple(*(power.exp for power in powers)))
        self.indices |= {s for s in exponents - self.sizes if is_plain(s) or s.is_integer}
        self.conjugated = free(sp.Tuple(*statement.conjugates))
        self.matrices = sorted(filter(is_matrix, self.open), key=structure.is_projector)
        self.is_constrained = any(map(constraints.is_constraint, statement.nodes))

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
        pools = [WHOLE] * (1 if costly else 3) + [SMALL] * count
        yield from self.drawn(pools[:count] if self.open else pools[:1])

    @cached_property
    def constants(self) -> list[Any]:
        found = {abs(number) for number in self.statement.of_kind(sp.Rational)} - {0}
        found |= {1 / number for number in found}
        near = {c * factor for c in found for factor in (1, 2, c)} | {c + 1 for c in found}
        return sorted(near | {sp.S(10) ** 12, sp.S(10) ** -12})

    def drawn(
        self, pools: list[list[Any]], tries: int = _TRIES, forms: Mapping[Any, str] | None = None
    ) -> Iterator[Values]:
        """A point from each pool. `forms` names a special form for some of the matrices."""
        for turn, pool in enumerate(pools):
            for attempt in range(tries // 3 if self.is_constrained and tries > 3 else tries):
                # Conditions may exclude the pool, or tie symbols together.
                is_hard = attempt >= (8 if self.is_constrained else 30)
                wider = WHOLE + SMALL + WIDE + self.constants if is_hard else pool
                values = self._draw(wider, turn + attempt, forms or {})
                if values is not None:
                    yield values
                    break
            else:
                return

    def _draw(self, pool: list[Any], turn: int, forms: Mapping[Any, str]) -> Values | None:
        values = dict(self.fixed)
        for symbol in self.open:
            if isinstance(symbol, sp.IndexedBase):
                same = self.number(symbol, pool, 1) if symbol in forms else None
                values[symbol] = Entries(symbol, partial(self._entry, pool, same))
            elif not is_matrix(symbol):
                # Equal values hide slips, but a condition may ask for them.
                is_fussy = pool is not SPECIAL and turn < 40
                used = [abs(v) for v in values.values() if is_fussy and _is_number(v)]
                values[symbol] = self.number(symbol, pool, turn, used)
        for equation in sp.And.make_args(self.statement.assuming):
            if isinstance(equation, sp.Eq):
                self._solve(equation.lhs - equation.rhs, values)
        numbers = {symbol: number for symbol, number in values.items() if _is_number(number)}
        if not all(_is_size(size.xreplace(numbers)) for size in self.statement.sizes):
            return None
        if not all(self._meets(each, numbers) for each in self._of_scalars):
            return None
        reach = 3 if pool is WHOLE or self.is_constrained else 9
        draws = {s: Draw(self.random, reach, self.is_complex(s)) for s in self.matrices}
        for symbol, draw in draws.items():
            values[symbol] = self._matrix(symbol, draw, values, pool, forms.get(symbol, "generic"))
        if any(item is None for item in values.values()):
            return None
        constraints.meet(self.statement.assuming, values, draws)
        return values if self.admits(values) else None

    def _entry(self, pool: list[Any], same: Any, entry: Any) -> Any:
        given = self.fixed.get(entry, same)
        return self.number(entry.base, pool, 1) if given is None else given

    @cached_property
    def _of_scalars(self) -> list[Any]:
        """The conditions that can be tested before any matrix is drawn."""
        parts = sp.And.make_args(self.statement.assuming)
        return [part for part in parts if all(type(s) is sp.Symbol for s in free(part))]

    def _solve(self, difference: Any, values: Values) -> None:
        for symbol in self.scalars:
            for part in turning_parts(difference, symbol):
                if len(part) == 2 and sp.expand(part[0] * symbol + part[1] - difference) == 0:
                    number = (-part[1] / part[0]).xreplace(values)
                    if number.is_Rational and self.allows(symbol, number):
                        values[symbol] = number
                        return

    def admits(self, values: Values) -> bool:
        return self._meets(self.statement.assuming, values)

    def _meets(self, condition: Any, values: Values) -> bool:
        try:
            return condition is sp.true or bool(value(condition, as_point(values)))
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
            pool = [1, 2, 3] if pool is SPECIAL else [2, 3, 4, 5][: 2 + turn]
            pool = pool[: 1 + len(self.sizes) + turn // 10] if self.statement.is_costly else pool
        elif symbol in self.indices:
            pool, used = [0, 1, 2], ()
        elif (symbol in self.ends or symbol.is_integer) and pool is SMALL:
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

    def _matrix(self, symbol: Any, draw: Draw, values: Values, pool: list[Any], form: str) -> Any:
        numbers = {s: v for s, v in values.items() if _is_number(v)}
        rows, cols = (int(sp.S(size).xreplace(numbers)) for size in symbol.shape)
        if not structure.is_projector(symbol):
            scale = 1 if pool is WHOLE or pool is SPECIAL else sp.Rational(self.random.choice(pool))
            return draw.matrix(symbol, (rows, cols), form, scale)
        allowed = sp.eye(rows)
        if symbol.annihilates is not None:
            killed = symbol.annihilates.xreplace(values).doit().as_explicit()
            allowed = sp.Matrix.hstack(sp.zeros(rows, 0), *killed.H.nullspace()).expand()
        rank = {"zero": 0, "identity": allowed.cols}.get(form)
        rank = rank if symbol.rank is None else int(symbol.rank.xreplace(numbers))
        # A rank of N − M says that the M columns annihilated are independent.
        if symbol.rank is not None and form != "generic" and symbol.annihilates is not None:
            return None
        return draw.idempotent(allowed, rank, is_orthogonal=True)

    def moved(self, base: Values, symbol: Any, number: Any) -> list[Values]:
        """`base` with one symbol changed, if that is allowed."""
        if not self.allows(symbol, number):
            return []
        values = {**base, symbol: number}
        if symbol not in self.sizes:
            return [values] * bool(self.admits(values))
        return self.resized({s: v for s, v in values.items() if _is_number(v)})

    def resized(self, numbers: Values, forms: Mapping[Any, str] | None = None) -> list[Values]:
        """A new point with these numbers, if there is one. Sizes may be larger than usual."""
        numbers = {symbol: sp.S(number) for symbol, number in numbers.items()}
        if not all(fits(symbol, number) for symbol, number in numbers.items()):
            return []
        points = Points(self.statement, self.fixed | numbers, self.random.getrandbits(32))
        points.open = [symbol for symbol in points.open if symbol in self.open]
        points.matrices = self.matrices
        return list(points.drawn([WHOLE if forms else SMALL], tries=3, forms=forms))


def fits(symbol: Any, number: Any) -> bool:
    """Whether the number meets the symbol's assumptions."""
    facts = ((getattr(symbol, f"is_{fact}"), f"is_{fact}") for fact in _FACTS.split())
    return all(wanted is None or getattr(number, fact) == wanted for wanted, fact in facts)


def _is_number(item: Any) -> bool:
    return isinstance(item, sp.Expr) and not is_matrix(item) and item.is_number


def _is_size(size: Any) -> bool:
    return bool(size.is_Integer and 0 < size <= _LARGEST_SIZE)
