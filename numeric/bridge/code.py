"""Straight-line array code under construction. Each subexpression is computed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import sympy as sp

from postselect.numeric.tails import special
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.algebra import Chain, joined
from postselect.symbolic.matrices.trees import free, is_matrix, nested, rename


class Lines(ABC):
    """`names` maps each argument, and each expression met so far, to the code for its value."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Any, str] = {}
        self.integers: dict[Any, str] = {}
        self.functions: dict[Any, str] = {}
        self.tall: set[Any] = set()
        self._written: dict[str, str] = {}
        self._indices: dict[Any, Any] = {}
        self._axes: dict[Any, int] = {}

    def let(self, code: str) -> str:
        if code.isidentifier() or code.isdigit():
            return code
        if code not in self._written:
            self._written[code] = f"v{len(self._written)}"
            self.lines.append(f"{self._written[code]} = {code}")
        return self._written[code]

    def call(self, function: str, *args: Any) -> str:
        parts = (arg if isinstance(arg, str) else self.value(arg) for arg in args)
        return self.let(f"{function}({', '.join(parts)})")

    def value(self, expr: Any) -> str:
        """A name or a literal for the value of `expr`."""
        if expr not in self.names:
            if expr.is_Rational or expr.is_Float:
                return _literal(expr)
            self.names[expr] = self.let(
                self._matrix(expr) if is_matrix(expr) else self._scalar(expr)
            )
        return self.names[expr]

    def real(self, expr: Any) -> str:
        if expr.is_Number or expr.func in special.IMPLEMENTATIONS:
            return self.call("number", expr) if expr.is_Number else self.value(expr)
        return self.call("real_only", expr)

    def whole(self, expr: Any) -> str:
        """Code for a size or an index, in integer arithmetic."""
        if expr.is_Integer:
            return str(int(expr))
        if expr in self.integers:
            return self.integers[expr]
        if (expr.is_Add or expr.is_Mul) and all(
            part.is_Integer or part in self.integers for part in expr.args
        ):
            return self.let((" + " if expr.is_Add else " * ").join(map(self.whole, expr.args)))
        return self.call("whole", expr, repr(str(expr)))

    def _fold(self, operator: str, parts: list[str]) -> str:
        # Python's compiler recurses on a long row of operators.
        while len(parts) > 50:
            parts = [self.let(operator.join(parts[k : k + 50])) for k in range(0, len(parts), 50)]
        return operator.join(parts)

    def _sum(self, parts: Chain) -> str:
        minus = [part for part in parts if part.is_Mul and part.args[0] == -1]
        plus = self._fold(" + ", [self.value(part) for part in parts if part not in minus])
        sizes = [self.value(joined(p.args[1:]) if is_matrix(p) else -p) for p in minus]
        return self._fold(" - ", [plus or "0", *sizes])

    def _index(self, low: Any, high: Any, axis: int) -> tuple[Any, str, str]:
        """A symbol that runs from low to high on this axis, the steps from low, and their count."""
        if (high - low).is_infinite:
            raise DerivationError("an infinite sum has no numerical form; cut it off")
        count = self.whole(high - low + 1)
        steps = self.let(f"span({count}, len(batch) + {axis - 1})")
        k = self._indices.setdefault((low, high, axis), sp.Dummy("k", integer=True))
        self._axes[k] = axis
        self.integers[k] = steps if low == 0 else self.let(f"{steps} + {self.whole(low)}")
        return k, steps, count

    def _next_axis(self, expr: Any) -> int:
        return 1 + max((self._axes.get(symbol, 0) for symbol in free(expr)), default=0)

    def _opened(self, series: Any) -> tuple[Any, Callable[[str, str], str]]:
        """The body of a Sum or Product, and a function that takes the sum, prod or max over it."""
        body, variable, low, high = nested(series)
        k, steps, count = self._index(low, high, self._next_axis(series))

        def over(value: str, operation: str) -> str:
            start = {"sum": "0", "prod": "1", "max": "-np.inf"}[operation]
            terms = f"along({value}, {steps}, {count}, {start})"
            return self.let(f"number({terms}.{operation}(0, initial={start}))")

        return rename(body, variable, k), over

    @abstractmethod
    def _scalar(self, expr: Any) -> str: ...

    @abstractmethod
    def _matrix(self, expr: Any) -> str: ...


def missing(symbol: Any) -> InputError:
    return InputError(f"the expression needs a value for {symbol}; add it to args")


def _literal(number: Any) -> str:
    p, q = sp.Rational(number).as_numer_denom()
    if number.is_Float and sp.Rational(float(number)) == p / q:
        return f"number({float(number)!r})"
    if q == 1 and abs(p) < 2**31:
        return str(p) if p >= 0 else f"({p})"
    if abs(p) > q * 2**1000:
        return f"(number(2) ** 1000 * {_literal(p / q / 2**1000)})"
    return f"({p} / {q})"
