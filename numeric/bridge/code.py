"""A list of operations under construction. Each subexpression is computed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import sympy as sp

from postselect.numeric.bridge.operations import Operation, Value
from postselect.numeric.tails import special
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.algebra import Chain, joined
from postselect.symbolic.matrices.trees import free, is_matrix, nested, rename


class Lines(ABC):
    """`known` maps each argument, and each expression met so far, to its value."""

    def __init__(self, definitions: dict[Any, Any]) -> None:
        self.definitions = definitions
        self.operations: dict[tuple[str, tuple[Value, ...]], Operation] = {}
        self.checks: list[Operation] = []
        self.labels: dict[Operation, str] = {}
        self.known: dict[Any, Value] = {}
        self.integers: dict[Any, Value] = {}
        self.functions: dict[Any, str] = {}
        self.tall: set[Any] = set()
        self.batch: Value = 0
        self.strict = self.call("strict")
        self._indices: dict[Any, Any] = {}
        self._axes: dict[Any, int] = {}

    def call(self, name: str, *args: Any) -> Operation:
        """One operation. Arguments that are SymPy expressions are lowered first."""
        key = name, tuple(self.value(arg) if isinstance(arg, sp.Basic) else arg for arg in args)
        if key not in self.operations:
            self.operations[key] = Operation(*key)
        return self.operations[key]

    def fold(self, name: str, parts: Iterable[Any]) -> Value:
        values = (self.value(part) if isinstance(part, sp.Basic) else part for part in parts)
        return reduce(partial(self.call, name), values)

    def times(self, *factors: Value) -> Value:
        first, *rest = [factor for factor in factors if factor != 1] or [1]
        if first == -1 and rest:
            return self.call("negative", self.times(*rest))
        return self.fold("multiply", [first, *rest])

    def value(self, expr: Any) -> Value:
        if expr.is_Rational or expr.is_Float:
            return self._literal(expr)
        if expr not in self.known:
            if expr in self.definitions:
                self.known[expr] = self.labelled(self.value(self.definitions[expr]), expr)
            else:
                self.known[expr] = self._matrix(expr) if is_matrix(expr) else self._scalar(expr)
        return self.known[expr]

    def labelled(self, value: Value, symbol: Any) -> Value:
        if isinstance(value, Operation):
            self.labels.setdefault(value, str(symbol))
        return value

    def real(self, expr: Any) -> Value:
        if expr.is_Number or expr.func in special.IMPLEMENTATIONS:
            return self.call("number", expr) if expr.is_Number else self.value(expr)
        return self.call("real_only", expr)

    def whole(self, expr: Any) -> Value:
        """A size or an index, in integer arithmetic."""
        if expr.is_Integer:
            return int(expr)
        if expr in self.integers:
            return self.integers[expr]
        if (expr.is_Add or expr.is_Mul) and all(
            part.is_Integer or part in self.integers for part in expr.args
        ):
            offset, rest = expr.as_coeff_Add()
            if offset:
                return self.shifted(self.whole(rest), int(offset))
            return self.fold("add" if expr.is_Add else "multiply", map(self.whole, expr.args))
        return self.call("whole", expr, str(expr))

    def take(self, array: Any, *indices: Any) -> Value:
        where = [self.whole(k) for k in indices]
        is_run = len(where) == 1 and isinstance(where[0], Operation) and where[0].name == "span"
        return self.call("run_of" if is_run else "take", array, *where)

    def shifted(self, value: Value, offset: int) -> Value:
        return self.call("add" if offset > 0 else "subtract", value, abs(offset))

    def _literal(self, number: Any) -> Value:
        p, q = sp.Rational(number).as_numer_denom()
        if number.is_Float and sp.Rational(float(number)) == p / q:
            return self.call("float", float(number))
        if q == 1 and abs(p) < 2**31:
            return int(p)
        if abs(p) > q * 2**1000:
            return self.times(self.call("float", 2.0**1000), self._literal(p / q / 2**1000))
        return self.call("divide", int(p), int(q))

    def _sum(self, parts: Chain) -> Value:
        minus = [part for part in parts if part.is_Mul and part.args[0] == -1]
        sizes = [self.value(joined(p.args[1:]) if is_matrix(p) else -p) for p in minus]
        plus = [part for part in parts if part not in minus]
        total = self.fold("add", plus) if plus else self.call("negative", sizes.pop(0))
        return self.fold("subtract", [total, *sizes])

    def _index(self, low: Any, high: Any, axis: int) -> tuple[Any, Value, Value]:
        """A symbol that runs from low to high on this axis, the steps from low, and their count."""
        if (high - low).is_infinite:
            raise DerivationError("an infinite sum has no numerical form; cut it off")
        count = self.whole(high - low + 1)
        steps = self.call("span", count, axis, self.batch)
        k = self._indices.setdefault((low, high, axis), sp.Dummy("k", integer=True))
        self._axes[k] = axis
        self.integers[k] = steps if low == 0 else self.call("add", steps, self.whole(low))
        return k, steps, count

    def _next_axis(self, expr: Any) -> int:
        return 1 + max((self._axes.get(symbol, 0) for symbol in free(expr)), default=0)

    def _opened(self, series: Any) -> tuple[Any, Callable[[Value, str], Value]]:
        """The body of a Sum or Product, and a function that takes the sum, prod or max over it."""
        body, variable, low, high = nested(series)
        k, steps, count = self._index(low, high, self._next_axis(series))

        def over(value: Value, kind: str) -> Value:
            return self.call(f"{kind}_over", value, steps, count)

        return rename(body, variable, k), over

    @abstractmethod
    def _scalar(self, expr: Any) -> Value: ...

    @abstractmethod
    def _matrix(self, expr: Any) -> Value: ...


def missing(symbol: Any) -> InputError:
    return InputError(f"the expression needs a value for {symbol}; add it to args")
