"""Expressions rearranged for evaluation: integrands, and matrix operations for `lambdify`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sympy as sp

from postselect.numeric.bridge.functions import lambdify
from postselect.symbolic.matrices.trees import free, is_matrix, mapped, nodes, raw


@lru_cache(maxsize=1024)
def hoisted(body: Any, t: Any) -> tuple[Any, dict[Any, Any]]:
    """`body` with a symbol for each part that is free of t, and so is worked out only once."""
    table: dict[Any, Any] = {}

    def hoist(part: Any) -> Any:
        if t not in free(part):
            return table.setdefault(part, sp.Dummy())
        if part.is_Add or part.is_Mul:
            steady = part.func(*(arg for arg in part.args if t not in free(arg)))
            rest = [hoist(arg) for arg in part.args if t in free(arg)]
            return raw(part.func, *[hoist(steady)] * (steady != part.identity), *rest)
        if part.is_Pow and part.exp.is_Integer:
            return raw(sp.Pow, hoist(part.base), part.exp)
        return (
            raw(type(part), *map(hoist, part.args)) if part.is_Pow or part.func is sp.exp else part
        )

    return hoist(body), table


def is_inverse(node: Any) -> bool:
    return isinstance(node, sp.MatPow) and bool(node.exp.is_negative)


@lru_cache(maxsize=4096)
def lowered(node: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function for the matrix operations at the top of `node`, and the parts that it takes.

    Plain symbols stand for the parts, so that no simplification by structure is taken on trust.
    """
    table: dict[Any, Any] = {}

    def lift(part: Any, apart: bool = False) -> Any:
        if is_matrix(part):
            kinds = sp.MatrixSymbol | sp.MatrixBase | sp.FunctionMatrix
            if not (apart or isinstance(part, kinds) or is_inverse(part)):
                return operation(part)
            return table.setdefault(part, sp.MatrixSymbol(f"part{len(table)}", *part.shape))
        return part if part.is_Integer else table.setdefault(part, sp.Dummy())

    def operation(part: Any) -> Any:
        if isinstance(part, sp.MatMul):
            return raw(sp.MatMul, *map(lift, part.args))
        return mapped(lambda arg: lift(arg, is_inverse(part)) if is_matrix(arg) else arg, part)

    expr = operation(node)
    shapes = [sp.S(size) for part in nodes(expr) if is_matrix(part) for size in part.shape]
    for symbol in sp.ordered(free(sp.Tuple(expr, *shapes)) - set(table.values())):
        table[sp.Tuple(symbol)] = symbol
    parts = [part[0] if isinstance(part, sp.Tuple) else part for part in table]
    return lambdify(list(table.values()), expr).unchecked, parts
