"""Walking and rebuilding SymPy trees without SymPy's matrix evaluation, and bound indices.

A sum or an entrywise matrix is worked on "open", with a fresh Index in its body, and stored
"closed", with a standard variable chosen by nesting depth, so that equal sums compare equal.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError

remembered = lru_cache(maxsize=20_000)
Explicit = sp.ImmutableDenseMatrix
SERIES = (sp.Sum, sp.Product)
LEAVES = (sp.Symbol, sp.MatrixSymbol, sp.IndexedBase)
# These bind variables in ways of their own, and are left as they stand.
OPAQUE = (sp.Integral, sp.Derivative, sp.Subs, sp.Limit)
_LETTERS = "ijklmpq"


class Square(sp.ImmutableDenseMatrix):
    """A 1 × 1 Hessian or bound, which `lambdify` must not take for a vector of length 1."""


def as_square(expr: Any) -> Any:
    is_single = isinstance(expr, Explicit) and expr.shape == (1, 1)
    return Square(1, 1, [expr[0]]) if is_single else expr


class Index(sp.Dummy):
    """A fresh index over 0..size−1. `start` is where the user's own sum began."""

    __slots__ = ("size", "start")


def index(size: Any, start: Any = sp.S.Zero) -> Any:
    """A fresh Index, or 0 if that is its only value."""
    if size == 1:
        return sp.S.Zero
    fresh = Index("k", integer=True, nonnegative=True)
    fresh.size, fresh.start = size, start
    return fresh


def as_expression(value: Any, name: str = "expr") -> Any:
    """`value` as an immutable SymPy object. Text is refused, since SymPy would evaluate it."""
    if isinstance(value, sp.MatrixBase):
        return Explicit(value)
    try:
        expr = sp.sympify(value, strict=True)
    except sp.SympifyError:
        expr = None
    if not isinstance(expr, sp.Expr | sp.logic.boolalg.Boolean):
        raise InputError(f"{name} must be a SymPy expression, not {type(value).__name__}")
    return expr


def is_matrix(expr: Any) -> bool:
    return isinstance(expr, sp.MatrixExpr)


def raw(kind: type, *args: Any) -> Any:
    """A node with exactly these arguments: no evaluation and no checks."""
    node = sp.Basic.__new__(kind, *args)
    if kind in SERIES:
        node.is_commutative = True
    return node


def explicit(rows: Any, cols: Any, entries: Iterable[Any]) -> Any:
    return Explicit(rows, cols, list(entries))


def children(node: Any) -> tuple[Any, ...]:
    if isinstance(node, Explicit):
        return tuple(node.args[2])
    if isinstance(node, sp.BlockMatrix):
        return tuple(node.blocks)
    return () if isinstance(node, LEAVES) else node.args


def with_children(node: Any, parts: Iterable[Any]) -> Any:
    """`node` with other children. Scalar functions evaluate; matrix operations do not."""
    parts = tuple(parts)
    if parts == children(node):
        return node
    if isinstance(node, Explicit):
        return explicit(node.rows, node.cols, parts)
    if isinstance(node, sp.BlockMatrix):
        width = node.blockshape[1]
        return sp.BlockMatrix([list(parts[k : k + width]) for k in range(0, len(parts), width)])
    if isinstance(node, sp.DiagMatrix):
        return sp.DiagMatrix(*parts)
    if is_matrix(node) or isinstance(node, (MatrixElement, sp.Trace, sp.Determinant, *SERIES)):
        return raw(type(node), *parts)
    if isinstance(node, sp.re | sp.im | sp.conjugate | sp.Abs) and not parts[0].is_number:
        return node.func(*parts, evaluate=False)
    return node.func(*parts)


def mapped(function: Callable[[Any], Any], node: Any) -> Any:
    return with_children(node, map(function, children(node)))


def replaced(expr: Any, table: dict[Any, Any]) -> Any:
    """Like `xreplace`, without evaluating matrix operations."""
    if nodes(expr).isdisjoint(table):
        return expr
    return table[expr] if expr in table else mapped(lambda part: replaced(part, table), expr)


def _bound(node: Any) -> tuple[Any, ...]:
    if isinstance(node, SERIES):
        return tuple(limit[0] for limit in node.limits)
    return tuple(node.variables) if isinstance(node, sp.Lambda) else ()


@remembered
def free(expr: Any) -> frozenset[Any]:
    """The free Symbols, MatrixSymbols and IndexedBases, without the sizes of matrix symbols."""
    if isinstance(expr, LEAVES):
        return frozenset([expr])
    if isinstance(expr, sp.Idx):
        return frozenset([expr, expr.label])
    if isinstance(expr, OPAQUE):
        inside = frozenset().union(*map(free, expr.args))
        return frozenset(s for s in inside if not s.is_Symbol or s in expr.free_symbols)
    if isinstance(expr, SERIES):
        found = free(expr.function)
        for variable, *ends in expr.limits:
            found = (found - free(variable)).union(*map(free, ends))
        return found
    return frozenset().union(*map(free, children(expr))).difference(_bound(expr))


def indices_in(expr: Any) -> frozenset[Any]:
    return frozenset(symbol for symbol in free(expr) if isinstance(symbol, Index))


@remembered
def nodes(expr: Any) -> frozenset[Any]:
    """Every distinct subexpression."""
    return frozenset([expr]).union(*map(nodes, children(expr)))


@remembered
def holds(expr: Any, kinds: Any) -> bool:
    return isinstance(expr, kinds) or any(holds(part, kinds) for part in children(expr))


def nested(series: Any) -> tuple[Any, Any, Any, Any]:
    """The body, variable and two ends of the outermost level of a Sum or Product."""
    body, *inner, (variable, low, high) = series.args
    return (raw(type(series), body, *inner) if inner else body), variable, low, high


@remembered
def rename(expr: Any, old: Any, new: Any) -> Any:
    """`expr` with `new` for each free occurrence of the symbol `old`."""
    if old not in free(expr):
        return expr
    if expr == old:
        return new
    if isinstance(expr, OPAQUE):
        return expr.subs(old, new)
    if isinstance(expr, SERIES):
        body, variable, low, high = nested(expr)
        if variable in free(new):
            body, variable = rename(body, variable, fresh := sp.Dummy(integer=True)), fresh
        limit = sp.Tuple(variable, rename(low, old, new), rename(high, old, new))
        return raw(type(expr), body if variable == old else rename(body, old, new), limit)
    if isinstance(expr, sp.Lambda) and not free(new).isdisjoint(expr.variables):
        fresh = [sp.Dummy(integer=True) for _ in expr.variables]
        expr = raw(sp.Lambda, sp.Tuple(*fresh), applied(expr, *fresh))
    return mapped(lambda part: rename(part, old, new), expr)


def applied(function: Any, *values: Any) -> Any:
    """The body of a Lambda at these values."""
    body, variables = function.expr, function.variables
    if any(not free(value).isdisjoint(variables) for value in values):
        fresh = [sp.Dummy(integer=True) for _ in variables]
        body, variables = applied(function, *fresh), fresh
    for variable, value in zip(variables, values, strict=True):
        body = rename(body, variable, value)
    return body


@remembered
def _standard(depth: int) -> Any:
    name = _LETTERS[depth - 1] if depth <= len(_LETTERS) else f"i{depth}"
    return sp.Dummy(name, dummy_index=depth, integer=True)


@remembered
def _depth(expr: Any) -> int:
    if isinstance(expr, sp.Dummy):
        return expr.dummy_index if expr == _standard(min(expr.dummy_index, 1000)) else 0
    return max(map(_depth, children(expr)), default=0)


def opened(series: Any) -> tuple[Any, Any]:
    """The body of a Sum or Product at a fresh index that counts from 0, and that index."""
    body, variable, low, high = nested(series)
    if low.is_infinite:
        raise InputError(f"{series} must start at a finite index; split it in two")
    k = index(high - low + 1, low)
    return rename(body, variable, k + low), k


def closed(kind: type, body: Any, k: Any) -> Any:
    """The Sum or Product of `body` over the Index k."""
    if not isinstance(k, Index):
        return body
    variable = _standard(max(_depth(body), _depth(k.size), _depth(k.start)) + 1)
    limit = sp.Tuple(variable, k.start, k.start + k.size - 1)
    return raw(kind, rename(body, k, variable - k.start), limit)


def size_of(k: Any) -> Any:
    return k.size if isinstance(k, Index) else sp.S.One


def tabulated(body: Any, i: Any, j: Any) -> Any:
    """The FunctionMatrix whose entry (i, j) is `body`."""
    depth = _depth(body)
    variables = _standard(depth + 1), _standard(depth + 2)
    for k, variable in zip((i, j), variables, strict=True):
        body = rename(body, k, variable)
    return raw(
        sp.FunctionMatrix, size_of(i), size_of(j), raw(sp.Lambda, sp.Tuple(*variables), body)
    )
