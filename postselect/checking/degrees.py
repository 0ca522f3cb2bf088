"""An expression as a polynomial in some matrices and their conjugates, times exponentials."""

import itertools
import math
from typing import Any

import sympy as sp
from sympy.matrices.expressions import DiagonalMatrix, DiagonalOf
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking.nodes import Shaped
from postselect.symbolic.matrices.operators import KhatriRao, Unvec, Vec
from postselect.symbolic.matrices.trees import children, free, is_matrix, raw, remembered

_PRODUCTS = (sp.Mul, sp.HadamardProduct, sp.KroneckerProduct, KhatriRao)
_LINEAR = (
    *(sp.Add, sp.MatrixBase, sp.BlockMatrix, sp.Sum, sp.Trace, sp.Transpose, sp.Adjoint),
    *(sp.conjugate, sp.re, sp.im, MatrixElement, sp.MatrixSlice, sp.FunctionMatrix, sp.Lambda),
    *(sp.DiagMatrix, DiagonalMatrix, DiagonalOf, Vec, Unvec, Shaped),
)
_WAVES = (sp.sin, sp.cos, sp.sinh, sp.cosh)


@remembered
def degree(expr: Any, symbols: frozenset[Any]) -> float:
    """At least the degree in the symbols' real and imaginary parts; infinite for no polynomial."""
    if free(expr).isdisjoint(symbols):
        return 0
    if expr in symbols:
        return 1
    if isinstance(expr, sp.Pow | sp.MatPow) and expr.exp.is_Integer and expr.exp > 0:
        is_square = isinstance(expr.base, sp.Abs) and expr.exp.is_even
        return int(expr.exp) * degree(expr.base.args[0] if is_square else expr.base, symbols)
    if isinstance(expr, _PRODUCTS + _LINEAR):
        degrees = [degree(part, symbols) for part in children(expr)]
        return sum(degrees) if isinstance(expr, _PRODUCTS) else max(degrees)
    return math.inf


def exponential_terms(expr: Any, symbols: frozenset[Any]) -> list[tuple[Any, Any]]:
    """Pairs (f, q) whose f·exp(q) add up to `expr`, with each f a polynomial if that can be."""
    if degree(expr, symbols) < math.inf:
        return [(expr, sp.S.Zero)]
    if isinstance(expr, sp.exp):
        return [(sp.S.One, expr.exp)]
    if isinstance(expr, _WAVES):
        return exponential_terms(
            expr.func(u := sp.Dummy()).rewrite(sp.exp).subs(u, expr.args[0]), symbols
        )
    if isinstance(expr, sp.Add):
        return [pair for term in expr.args for pair in exponential_terms(term, symbols)]
    is_power = isinstance(expr, sp.Pow) and expr.exp.is_Integer
    if isinstance(expr, sp.Mul) or (is_power and 0 < expr.exp <= 4):
        factors = [expr.base] * int(expr.exp) if is_power else expr.args
        choices = itertools.product(*(exponential_terms(f, symbols) for f in factors))
        return [(_product([f for f, _ in c]), sp.Add(*(q for _, q in c))) for c in choices]
    if is_power and len(pairs := exponential_terms(expr.base, symbols)) == 1:
        return [(pairs[0][0] ** expr.exp, pairs[0][1] * expr.exp)]
    return [(expr, sp.S.Zero)]


def _product(factors: list[Any]) -> Any:
    return raw(sp.MatMul, *factors) if any(map(is_matrix, factors)) else sp.Mul(*factors)
