"""Reading what the user wrote into one exact statement."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from postselect.checking.conditions import conditions
from postselect.checking.nodes import Approximation, GaussianMean
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.structure import Projector
from postselect.symbolic.matrices.trees import as_expression, free, holds, is_matrix, mapped, nodes
from postselect.symbolic.models.floats import short_fraction

RELATIONS = {
    "==": "==", "=": "==", "!=": "!=", "≠": "!=", "<": "<", ">": ">", "<=": "<=", ">=": ">=",
    "≤": "<=", "≥": ">=", "⪯": "<=", "⪰": ">=", "≺": "<", "≻": ">", "psd": ">=",
}  # fmt: skip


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
    order: sp.Order | None = None
    """The O(·) that lhs − rhs is said to be, in place of zero."""
    near: Any = sp.true
    """The conditions on the variable of the O(·), which say from where it approaches."""
    also: tuple[Any, ...] = ()
    """Symbols that get values although the sides may not hold them."""

    def given(self, *conditions: Any) -> "Statement":
        return replace(self, assuming=sp.And(self.assuming, *conditions)) if conditions else self

    @property
    def is_inequality(self) -> bool:
        return self.relation not in ("==", "!=")

    @property
    def conjugates(self) -> list[Any]:
        """The parts that would be pointless if what they hold were real."""
        kinds = sp.conjugate | sp.re | sp.im | sp.arg | sp.Adjoint
        return [node for node in nodes(self._whole) if isinstance(node, kinds)]

    @cached_property
    def nodes(self) -> frozenset[Any]:
        """Every subexpression, those in the shapes and structure of matrices included."""
        found = nodes(self._whole)
        inside = (arg for node in found if isinstance(node, sp.MatrixSymbol) for arg in node.args)
        return found.union(*map(nodes, inside))

    @cached_property
    def _whole(self) -> sp.Tuple:
        order = self.order.expr if self.order else 0
        return sp.Tuple(self.lhs, self.rhs, self.assuming, self.near, order)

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
        found = free(sp.Tuple(self._whole, *self.sizes, *declared, *self.also))
        found -= set(self.order.variables if self.order else ())
        return list(sp.ordered(s for s in found - set(self.rounded) if not isinstance(s, sp.Idx)))

    @cached_property
    def is_costly(self) -> bool:
        """Whether a value takes quadrature, an infinite sum or a limit."""
        series = self.of_kind(sp.Sum | sp.Product)
        endless = any(sp.Tuple(*each.limits).has(sp.oo, -sp.oo) for each in series)
        return endless or bool(self.order or self.of_kind(sp.Integral | sp.Limit | GaussianMean))


def two_sides(lhs: Any, rhs: Any, relation: Any) -> tuple[Any, Any, str]:
    """The sides as SymPy expressions, and the relation in its plain spelling."""
    if not isinstance(relation, str) or relation not in RELATIONS:
        raise InputError(f"relation must be one of {', '.join(RELATIONS)}, not {relation!r}")
    if rhs is None:
        if isinstance(lhs, sp.logic.boolalg.BooleanAtom):
            lhs, rhs = int(bool(lhs)), 1
        elif isinstance(lhs, sp.Rel) and relation == "==":
            lhs, rhs, relation = lhs.lhs, lhs.rhs, lhs.rel_op
        else:
            raise InputError("give two sides, or one SymPy relation such as Eq(a, b) or a <= b")
    return side(lhs, "lhs"), side(rhs, "rhs"), RELATIONS[relation]


def read(
    lhs: Any, rhs: Any, relation: str, assuming: Any, tolerance: float, decimals: bool = True
) -> Statement:
    """Without `decimals`, 0.1 in a side is a rounded number like any other, and not 1/10."""
    (lhs, left), (rhs, right) = _order_apart(lhs), _order_apart(rhs)
    order = left + right if left and right else left or right
    if order and (relation != "==" or not order.is_Order or len(order.variables) != 1):
        raise InputError("O(·) needs an equality, and one variable that tends to one point")
    rounded: dict[Any, Any] = {}
    lhs, rhs = (exact(each, None if tolerance else rounded, decimals) for each in (lhs, rhs))
    assuming = exact(conditions(assuming), None if tolerance else rounded)
    floats = {symbol: (number, error) for (number, error), symbol in rounded.items()}
    parts = set(sp.And.make_args(assuming))
    near = {part for part in parts if order and order.variables[0] in free(part)}
    assuming, near = sp.And(*parts - near), sp.And(*near)
    return Statement(lhs, rhs, relation, assuming, floats, tolerance, order, near)


def _order_apart(expr: Any) -> tuple[Any, Any]:
    if isinstance(expr, Approximation):
        return expr.args[0], expr.args[1]
    if not holds(expr, sp.Order):
        return expr, None
    if is_matrix(expr) or expr.getO() is None or holds(expr.removeO(), sp.Order):
        raise InputError("O(·) must be a term of a whole side; expand the side first")
    return expr.removeO(), expr.getO()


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
    binary, short = sp.Rational(expr), short_fraction(expr)
    if short is not None and (decimals or short == binary):
        return short
    if rounded is None:
        return binary
    number = Fraction(binary.p, binary.q)
    return rounded.setdefault((number, abs(number) / 2 ** (expr._prec - 2)), sp.Dummy(real=True))


def digits_spanned(statement: Statement) -> int:
    """How many digits the statement's own numbers reach across."""
    longest = max((max(abs(n.p), n.q) for n in statement.of_kind(sp.Rational)), default=1)
    return 0 if statement.tolerance else math.ceil(math.log10(longest))
