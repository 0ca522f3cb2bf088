"""How many digits it takes for every part of an expression to count.

In 1 + exp(−5000), erf(100) or an integral of exp(−t²) that stops at 20, something lies far below
the working precision. Two sides that agree to fewer digits have not been compared in it.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import sympy as sp
from mpmath import mp
from sympy.functions.combinatorial.factorials import CombinatorialFunction

from postselect.checking.compare import compare
from postselect.checking.failures import Undefined, Unsettled
from postselect.checking.nodes import GaussianMean
from postselect.checking.noise import inexact
from postselect.checking.statement import Statement
from postselect.checking.values import Point, Values, as_point, spelled_out, value
from postselect.symbolic.matrices.trees import children, free, is_matrix, nested

# The share of a function's value by which it misses its limit, or its first Taylor term.
_REMAINDERS: dict[Any, Callable[..., Any]] = {
    sp.erf: lambda x: mp.exp(-(x.real**2)),
    sp.erfc: lambda x: mp.exp(-(x.real**2)) if x.real < 0 else abs(x),
    sp.tanh: lambda x: mp.exp(-2 * abs(x.real)),
    sp.lowergamma: lambda a, x: mp.exp(min(0, a.real - x.real)),
    sp.exp: abs,
    **dict.fromkeys((sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.atan), lambda x: abs(x) ** 2),
}
_WRITTEN_OUT = (sp.Pow, sp.gamma, CombinatorialFunction)


def depth(statement: Statement, values: Values, digits: int) -> int:
    """The digits between the smallest part and what it is added to; 0 if `digits` are enough."""
    if statement.tolerance or statement.rounded or statement.order or statement.relation == "!=":
        return 0
    with mp.workdps(20):
        point = as_point(values)
        parts = _parts(sp.Tuple(statement.lhs, statement.rhs), point)
        shares = [share for node in sp.ordered(parts) for share in _shares(node, point)]
        smallest = min((share for share in shares if 0 < share < 1), default=1)
        needed = math.ceil(min(-mp.log10(smallest), 1e9))
    return needed if needed > digits - 5 else 0


def exact_gap(statement: Statement, values: Values, digits: int) -> Statement | None:
    """lhs − rhs against zero at one point, with what the sides share cancelled exactly."""
    if statement.of_kind(sp.MatrixExpr | sp.MatrixBase):
        return None
    sides, point = (statement.lhs, statement.rhs), as_point(values)
    # SymPy would write these out in full, in one step that nothing could interrupt.
    for node in _parts(sp.Tuple(*sides), point):
        if (
            isinstance(node, _WRITTEN_OUT)
            and 10**5 < abs(mp.mag(inexact(value(node, point)))) < mp.inf
        ):
            return None
    lhs, rhs = closed = [side.xreplace(spelled_out(values)).doit() for side in sides]
    # SymPy's sums and integrals are not taken on trust.
    pairs = zip(sides, closed, strict=True)
    if not all(compare(Statement(*pair), values, digits).holds for pair in pairs):
        return None
    gap = (lhs - rhs).replace(sp.erf, lambda x: 1 - sp.erfc(x))
    gap = gap.replace(sp.tanh, lambda x: 1 - 2 / (1 + sp.exp(2 * x)))
    return Statement(sp.expand_mul(gap), sp.S.Zero, statement.relation)


def _parts(node: Any, point: Point) -> set[Any]:
    """The scalar subexpressions that have a value of their own at this point."""
    found = {node} if not is_matrix(node) and free(node) <= point.keys() else set()
    if isinstance(node, sp.Piecewise | sp.Limit | GaussianMean):
        return found
    return found.union(*(_parts(child, point) for child in children(node)))


def _shares(node: Any, point: Point) -> Iterator[Any]:
    with contextlib.suppress(Undefined, Unsettled, ZeroDivisionError):
        if node.is_Add:
            terms = [value(term, point) for term in node.args]
            if not all(isinstance(term, Fraction) for term in terms):
                sizes = [abs(inexact(term)) for term in terms]
                yield from (size / max(sizes) for size in sizes)
        elif node.func in _REMAINDERS:
            yield _REMAINDERS[node.func](*(inexact(value(arg, point)) for arg in node.args))
        elif isinstance(node, sp.Integral | sp.Sum) and len(node.limits[-1]) == 3:
            if is_matrix(node.function):
                return
            body, t, *ends = nested(node)
            limits = [value(end, point) for end in ends if end not in (sp.oo, -sp.oo)]
            edges = [abs(inexact(value(body, {**point, t: end}))) for end in limits]
            if 0 < min(edges, default=0) < 1e-15:
                yield min(edges) / abs(inexact(value(node, point)))
