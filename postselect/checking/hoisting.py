"""Parts of an integrand that stay the same from node to node, and so are worked out once."""

from functools import lru_cache
from typing import Any

import sympy as sp

from postselect.symbolic.matrices.trees import LEAVES, children, free, is_matrix, raw


@lru_cache(maxsize=1024)
def hoisted(body: Any, t: Any) -> tuple[Any, dict[Any, Any]]:
    """`body` with a symbol for each part that is free of t, and so is worked out only once."""
    table: dict[Any, Any] = {}

    def hoist(part: Any) -> Any:
        if is_matrix(part):
            return part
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


@lru_cache(maxsize=1024)
def steady_parts(body: Any, varying: frozenset[Any]) -> tuple[Any, ...]:
    """The largest subexpressions that hold none of `varying`, outside sums and integrals."""
    if isinstance(body, sp.Expr) and free(body).isdisjoint(varying):
        return () if isinstance(body, LEAVES) or body.is_Atom else (body,)
    if isinstance(body, sp.Sum | sp.Product | sp.Integral | sp.Limit | sp.Lambda | sp.Piecewise):
        return ()
    return tuple(part for child in children(body) for part in steady_parts(child, varying))
