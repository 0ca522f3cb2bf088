"""Expectations, derivatives, limits and O(·) as parts of a statement, left for `check` to work out.

SymPy's own nodes have no shape, so they cannot be factors of a matrix product.
"""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import as_expression, is_matrix, raw


class Pending(sp.Expr):
    """An operation that SymPy must leave as it stands."""

    is_commutative = True
    is_number = False

    def doit(self, **_: Any) -> "Pending":
        return self


class Expected(Pending):
    """The expectation of the first argument, given the event in the second."""

    def _sympystr(self, printer: Any) -> str:
        body, event = map(printer._print, self.args)
        return f"E[{body}]" if self.args[1] is sp.true else f"E[{body} | {event}]"

    def _latex(self, printer: Any) -> str:
        body, event = map(printer._print, self.args)
        given = "" if self.args[1] is sp.true else rf" \mid {event}"
        return rf"\mathbb{{E}}\left[{body}{given}\right]"


class Differentiated(Pending):
    """The derivative of the first argument by the second."""

    def _sympystr(self, printer: Any) -> str:
        return "Derivative({}, {})".format(*map(printer._print, self.args))

    def _latex(self, printer: Any) -> str:
        body, variable = map(printer._print, self.args)
        return rf"\frac{{\partial}}{{\partial {variable}}}\left({body}\right)"


class Approximation(Pending):
    """The first argument, up to the O(·) in the second."""

    def _sympystr(self, printer: Any) -> str:
        return " + ".join(map(printer._print, self.args))

    _latex = _sympystr


class Shaped(sp.MatrixExpr):
    """A node whose value is a matrix, with the rows and the columns of that matrix."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.args[1:])

    def doit(self, **_: Any) -> "Shaped":
        return self

    def _entry(self, i: Any, j: Any, **_: Any) -> Any:
        return raw(MatrixElement, self, sp.S(i), sp.S(j))

    def _sympystr(self, printer: Any) -> str:
        return str(printer._print(self.args[0]))

    _latex = _sympystr


def shaped_like(node: Any, example: Any) -> Any:
    return Shaped(node, *example.shape) if is_matrix(example) else node


def expected(expr: Any, given: Any = True) -> Any:
    """E[expr], a scalar or a matrix, under the `model=` of the `check` that it is passed to."""
    expr, event = as_expression(expr), as_expression(given, "given")
    if isinstance(event, sp.Expr):
        raise InputError("given must be a relation in the model's data, such as x > 0")
    return shaped_like(Expected(expr, event), expr)


def derivative(expr: Any, wrt: Any) -> Any:
    """A scalar by a matrix has that matrix's shape, and a column by a column is the Jacobian."""
    expr, wrt = as_expression(expr), as_expression(wrt, "wrt")
    node = Differentiated(expr, wrt)
    if not is_matrix(wrt):
        return shaped_like(node, expr)
    if not is_matrix(expr) or expr.shape == (1, 1):
        return shaped_like(node, wrt)
    if expr.cols != 1 or wrt.cols != 1:
        raise InputError(f"the derivative of {expr} by {wrt} is not a matrix; use ps.vec")
    return Shaped(node, expr.rows, wrt.rows)


def limit(expr: Any, variable: sp.Symbol, point: Any, dir: str = "+") -> Any:
    """SymPy's Limit, of a scalar or a matrix."""
    expr = as_expression(expr)
    return shaped_like(sp.Limit(expr, variable, point, dir), expr)


def with_order(expr: Any, order: sp.Order) -> Approximation:
    """expr + O(·) as a whole side, for a scalar or a matrix."""
    return Approximation(as_expression(expr), order)


class GaussianMean(Pending):
    """E[f·exp(q)] over independent Gaussian matrices of mean zero.

    The arguments are Lambda(variables, (f, q)), the covariance of a column of each variable, and
    the degrees of f and q.
    """


class Eigenvalue(Pending):
    """Of the Hermitian matrix in the first argument: the least for 0, and the largest for −1."""

    def _sympystr(self, printer: Any) -> str:
        return f"λ_{'max' if self.args[1] else 'min'}({printer._print(self.args[0])})"


class MatrixCondition(sp.logic.boolalg.Boolean):
    """A condition on matrices, which SymPy's relations would refuse or misjudge."""


class Equal(MatrixCondition):
    """Its two arguments are equal."""


class Semidefinite(MatrixCondition):
    """Its first argument is at least its second, in the positive semidefinite order."""


class Definite(Semidefinite):
    """Its first argument less its second is positive definite."""


class FullRank(MatrixCondition):
    """Its argument has independent rows, or independent columns."""
