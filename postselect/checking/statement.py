"""Reading what the user wrote into one exact statement."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import calculus
from postselect.symbolic.matrices.structure import Projector
from postselect.symbolic.matrices.trees import as_expression, free, holds, is_matrix, mapped, nodes

RELATIONS = {
    "==": "==", "=": "==", "!=": "!=", "≠": "!=", "<": "<", ">": ">", "<=": "<=", ">=": ">=",
    "≤": "<=", "≥": ">=", "⪯": "<=", "⪰": ">=", "≺": "<", "≻": ">", "psd": ">=",
}  # fmt: skip
_SHORT_DIGITS = 12


@dataclass(frozen=True)
class Statement:
    """lhs `relation` rhs wherever `assuming` holds. For matrices, the order is the PSD order."""

    lhs: Any
    rhs: Any
    relation: str = "=="
    assuming: Any = sp.true
    rounded: dict[Any, tuple[Fraction, Fraction]] = field(default_factory=dict)
    """Symbols that stand for rounded floats, with each one's value and uncertainty."""
    tolerance: float = 0.0

    @cached_property
    def nodes(self) -> frozenset[Any]:
        """Every subexpression, those in the shapes and structure of matrices included."""
        found = nodes(sp.Tuple(self.lhs, self.rhs, self.assuming))
        inside = (arg for node in found if isinstance(node, sp.MatrixSymbol) for arg in node.args)
        return found.union(*map(nodes, inside))

    def of_kind(self, kind: Any) -> list[Any]:
        if kind not in self._kinds:
            self._kinds[kind] = list(sp.ordered(n for n in self.nodes if isinstance(n, kind)))
        return self._kinds[kind]

    @cached_property
    def _kinds(self) -> dict[Any, list[Any]]:
        return {}

    @cached_property
    def sizes(self) -> list[Any]:
        """The lengths and declared ranks of every matrix, as expressions."""
        shapes = {sp.S(size) for node in self.nodes if is_matrix(node) for size in node.shape}
        shapes |= {p.rank for p in self.of_kind(Projector) if p.rank is not None}
        return [size for size in sp.ordered(shapes) if not size.is_number]

    @cached_property
    def symbols(self) -> list[Any]:
        """What a test point must give values to."""
        declared = [arg for matrix in self.of_kind(sp.MatrixSymbol) for arg in matrix.args[3:]]
        found = free(sp.Tuple(self.lhs, self.rhs, self.assuming, *self.sizes, *declared))
        return list(sp.ordered(s for s in found - set(self.rounded) if not isinstance(s, sp.Idx)))

    @cached_property
    def is_costly(self) -> bool:
        """Whether a value takes quadrature or an infinite sum."""
        series = self.of_kind(sp.Sum | sp.Product)
        endless = any(sp.Tuple(*each.limits).has(sp.oo, -sp.oo) for each in series)
        return endless or bool(self.of_kind(sp.Integral))


def read(
    lhs: Any, rhs: Any, relation: Any, assuming: Any, tolerance: float, decimals: bool = True
) -> Statement:
    """Without `decimals`, 0.1 in a side is a rounded number like any other, and not 1/10."""
    if not isinstance(relation, str) or relation not in RELATIONS:
        raise InputError(f"relation must be one of {', '.join(RELATIONS)}, not {relation!r}")
    if rhs is None:
        if isinstance(lhs, sp.logic.boolalg.BooleanAtom):
            lhs, rhs = int(bool(lhs)), 1
        elif isinstance(lhs, sp.Rel) and relation == "==":
            lhs, rhs, relation = lhs.lhs, lhs.rhs, lhs.rel_op
        else:
            raise InputError("give two sides, or one SymPy relation such as Eq(a, b) or a <= b")
    conditions = assuming if isinstance(assuming, list | tuple) else [assuming]
    conditions = [as_expression(each, "assuming") for each in conditions if each is not None]
    if any(isinstance(each, sp.Expr) for each in conditions):
        raise InputError("assuming must hold SymPy relations, such as x < 1")
    rounded: dict[Any, Any] = {}
    sides = side(lhs, "lhs"), side(rhs, "rhs"), sp.And(*conditions)
    lhs, rhs = (exact(each, None if tolerance else rounded, decimals) for each in sides[:2])
    assuming = exact(sides[2], None if tolerance else rounded)
    floats = {symbol: (number, error) for (number, error), symbol in rounded.items()}
    return Statement(lhs, rhs, RELATIONS[relation], assuming, floats, tolerance)


def side(value: Any, name: str) -> Any:
    """A SymPy scalar or matrix, from one, or from numbers, an array or nested lists."""
    if isinstance(value, np.ndarray | np.generic | sp.NDimArray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        rows = [row if isinstance(row, list | tuple | np.ndarray) else [row] for row in value]
        if len({len(row) for row in rows}) > 1:
            raise InputError(f"{name} must be a rectangular matrix")
        entries = [[side(entry, name) for entry in row] for row in rows]
        if any(is_matrix(entry) for row in entries for entry in row):
            raise InputError(f"{name} must have at most two axes")
        return sp.ImmutableMatrix(entries)
    expr = as_expression(value, name)
    if not isinstance(expr, sp.Expr):
        raise InputError(f"{name} must be a scalar or a matrix; pass a relation on its own")
    return expr


def exact(expr: Any, rounded: dict[Any, Any] | None = None, decimals: bool = True) -> Any:
    """Floats as the decimals or simple fractions that they round from; others go to `rounded`."""
    if not holds(expr, sp.Float):
        return expr
    if not expr.is_Float:
        return mapped(lambda part: exact(part, rounded, decimals), expr)
    binary = sp.Rational(expr)
    spare = max(0, mpmath.libmp.prec_to_dps(expr._prec) - 15)
    decimal = sp.Rational(mpmath.libmp.to_str(expr._mpf_, _SHORT_DIGITS + spare))
    for guess in decimal, binary.limit_denominator(1000):
        is_near = sp.Float(guess, precision=expr._prec)._mpf_ == expr._mpf_
        if guess == binary or (decimals and is_near):
            return guess
    if rounded is None:
        return binary
    number = Fraction(binary.p, binary.q)
    return rounded.setdefault((number, abs(number) / 2 ** (expr._prec - 2)), sp.Dummy(real=True))


def worked_out(expr: Any) -> Any:
    """`expr` with its derivatives taken, the moments of sympy.stats as integrals, and δ sifted."""
    stats = sys.modules.get("sympy.stats")
    if stats and holds(expr, (stats.Variance, stats.Covariance)):
        expr = expr.rewrite(stats.Expectation)
    if stats and holds(expr, (stats.Expectation, stats.Probability)):
        expr = expr.rewrite(sp.Integral)
    if isinstance(expr, sp.Integral) and holds(expr, (sp.DiracDelta, sp.Derivative)):
        expr = sp.Integral(worked_out(expr.function), *map(worked_out, expr.limits))
        if not holds(expr, sp.DiracDelta):
            return expr
        return _as_real(lambda integral: integral.doit(), expr)
    if not holds(expr, (sp.Derivative, sp.Subs, sp.DiracDelta)):
        return expr
    if isinstance(expr, sp.Subs):
        table = dict(zip(expr.variables, expr.point, strict=True))
        return worked_out(expr.expr).subs(table, simultaneous=True)
    if not isinstance(expr, sp.Derivative):
        return mapped(worked_out, expr)
    result = worked_out(expr.expr)
    for variable in expr.variables:
        if holds(sp.Tuple(result, variable), sp.MatrixExpr):
            result = (calculus.derivative if variable.is_Symbol else calculus.gradient)(
                result, variable
            )
        else:
            result = _as_real(sp.diff, result, variable)
    return result


def _as_real(operation: Callable[..., Any], expr: Any, *more: Any) -> Any:
    real = {s: sp.Dummy(real=True) for s in expr.free_symbols if is_plain(s)}
    result = operation(*(each.xreplace(real) for each in (expr, *more)))
    return result.xreplace({new: old for old, new in real.items()})


def is_plain(symbol: Any) -> bool:
    """Whether nothing says if this Symbol is real or complex."""
    return type(symbol) in (sp.Symbol, sp.Dummy) and symbol.is_complex is None


def digits_spanned(statement: Statement) -> int:
    """How many digits the statement's own numbers reach across."""
    longest = max((max(abs(n.p), n.q) for n in statement.of_kind(sp.Rational)), default=1)
    return 0 if statement.tolerance else math.ceil(math.log10(longest))
