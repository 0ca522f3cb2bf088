"""Proofs, by exact manipulation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sympy as sp

from postselect.checking.compare import compare
from postselect.checking.derivatives import worked_out
from postselect.checking.failures import Unsettled
from postselect.checking.nodes import GaussianMean
from postselect.checking.statement import Statement
from postselect.checking.totals import MOST_TERMS
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import children, holds, is_matrix, mapped, nested

_SHORT = 60
"""SymPy's general methods are tried on expressions of at most this many operations."""


def prove(statement: Statement, real: list[Any], if_possible: Callable[..., Any]) -> str:
    """How the statement follows, or "". The symbols in `real` are known to be real."""
    if statement.rounded or statement.tolerance or statement.relation == "!=":
        return ""
    if statement.lhs == statement.rhs:
        return "the sides are the same expression" * ("=" in statement.relation)
    if statement.order or statement.of_kind(GaussianMean):
        return ""
    gap = if_possible(partial(_simplified_gap, statement, real))
    if gap is None:
        return ""
    # SymPy's general methods succeed quickly or not at all, and a proof only adds to the points.
    return if_possible(partial(_method, statement, _forms(gap)), 1 / 15) or ""


def _simplified_gap(statement: Statement, real: list[Any]) -> Any:
    lhs, rhs = (_long_sums_closed(worked_out(side)) for side in (statement.lhs, statement.rhs))
    gap = _difference(*((rhs, lhs) if "<" in statement.relation else (lhs, rhs)))
    if not holds(gap, sp.MatrixExpr) or isinstance(gap, sp.MatrixBase):
        gap = gap.xreplace({symbol: sp.Dummy(real=True) for symbol in real})
    return simplify(gap)


def _long_sums_closed(expr: Any) -> Any:
    """No point confirms a very long sum, so SymPy's formula for it is tried on short ones."""
    if not holds(expr, (sp.Sum, sp.Product)):
        return expr
    expr = mapped(_long_sums_closed, expr)
    if not isinstance(expr, sp.Sum | sp.Product):
        return expr
    body, k, low, high = nested(expr)
    if not (high - low).is_Integer or abs(high - low) < MOST_TERMS:
        return expr
    n = sp.Symbol("n′", integer=True, positive=True)
    short = type(expr)(body, (k, low, low + n))
    trial = Statement(short, short.doit())
    for count in (1, 2, 7, 30):
        values = dict.fromkeys(trial.symbols, sp.S(3)) | {n: sp.S(count)}
        if trial.rhs.has(type(expr)) or not compare(trial, values, 30).holds:
            raise Unsettled("a long sum has no formula")
    return trial.rhs.subs(n, high - low)


def _method(statement: Statement, forms: Iterator[tuple[str, Any]]) -> str:
    for method, form in forms:
        if _is_zero(form):
            return method * ("=" in statement.relation)
        if statement.relation != "==" and not is_matrix(form) and sp.count_ops(form) < _SHORT:
            fact = "is_nonnegative" if "=" in statement.relation else "is_positive"
            if getattr(form, fact) or getattr(sp.factor(form), fact):
                return "the sign of each factor"
    return ""


def _difference(a: Any, b: Any) -> Any:
    if a == 0 or b == 0:
        return a if b == 0 else -b
    if is_matrix(a) != is_matrix(b):
        a, b = (sp.Trace(x) if is_matrix(x) else x for x in (a, b))
    explicit = isinstance(a, sp.MatrixBase) and isinstance(b, sp.MatrixBase)
    return sp.MatAdd(a, -b) if is_matrix(a) and not explicit else a - b


def _is_zero(form: Any) -> bool:
    if isinstance(form, sp.MatrixBase):
        return all(entry == 0 for entry in children(form))
    return bool(form == 0 or isinstance(form, sp.ZeroMatrix))


def _forms(gap: Any) -> Iterator[tuple[str, Any]]:
    """Equal forms, cheapest first. SymPy's own methods never see a matrix expression."""
    yield "algebra", gap
    entries = children(gap) if isinstance(gap, sp.MatrixBase) else [gap]
    if any(holds(e, sp.MatrixExpr) or sp.count_ops(e) > _SHORT for e in entries):
        return
    steps: list[tuple[str, Callable[[Any], Any]]] = [
        ("algebra", lambda e: sp.cancel(sp.expand(e))),
        ("algebra", lambda e: sp.expand(e.replace(sp.erfc, lambda x: 1 - sp.erf(x)))),
        ("exact summation or integration", lambda e: sp.expand(e.doit())),
        ("SymPy's simplification", sp.simplify),
    ]
    for method, step in steps:
        gap = gap.applyfunc(step) if is_matrix(gap) else step(gap)
        yield method, gap
