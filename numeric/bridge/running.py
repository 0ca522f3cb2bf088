"""A program as Python functions, in float64 and in mpmath. Each is compiled on first use."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from postselect.numeric.bridge import arithmetic, python
from postselect.numeric.bridge.operations import Program
from postselect.numeric.bridge.signature import program
from postselect.numeric.tails import special

Definitions = tuple[tuple[Any, Any], ...]
Evaluate = Callable[..., tuple[list[Any], list[Any]]]
"""From the arguments and `strict` to the results, and the values of arguments and sizes."""


class Runner:
    def __init__(self, program: Program) -> None:
        self.program = program

    def _names(self, code: CodeType, meanings: dict[str, Any]) -> dict[str, Any]:
        names = {name: meanings[name] for name in code.co_names if name in meanings}
        for name, kind in self.program.functions.items():
            names[name] = special.IMPLEMENTATIONS.get(kind) or kind._imp_
        return names

    @cached_property
    def in_float64(self) -> Evaluate:
        code = python.compiled(self.program, exact=False)
        return _function(code, self._names(code, arithmetic.float_names()))

    @cached_property
    def _exact_code(self) -> CodeType:
        return python.compiled(self.program, exact=True)

    @cached_property
    def exact_names(self) -> dict[str, Any]:
        return self._names(self._exact_code, arithmetic.exact_names())

    def in_mpmath(self, names: dict[str, Any] | None = None) -> Evaluate:
        """`names` may stand in for `exact_names`."""
        return _function(self._exact_code, names or self.exact_names)

    def unchecked(self, *values: Any) -> list[Any]:
        arrays = [np.asarray(value) for value in values]
        exact = any(array.dtype.hasobject for array in arrays)
        return (self.in_mpmath() if exact else self.in_float64)(*arrays, False)[0]


def _function(code: CodeType, names: dict[str, Any]) -> Evaluate:
    return np.errstate(all="ignore")(FunctionType(code, names))


@lru_cache(maxsize=1024)
def runner(
    args: tuple[Any, ...], exprs: tuple[Any, ...], squares: tuple[bool, ...], where: Definitions
) -> Runner:
    return Runner(program(args, exprs, squares, where))
