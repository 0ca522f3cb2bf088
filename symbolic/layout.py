"""How matrix formulas are laid out, which is the same in LaTeX and in Unicode."""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.algebra import joined, shape
from postselect.symbolic.matrices.indices import is_delta, jacobian_entry, matrix_of
from postselect.symbolic.matrices.normal import canonical, conjugate
from postselect.symbolic.matrices.operators import AppliedMatrix, KhatriRao, PseudoInverse
from postselect.symbolic.matrices.trees import Explicit, applied, free, index, is_matrix, nodes, raw

_CONSTANT = (sp.Identity, sp.ZeroMatrix, sp.OneMatrix)
LOOSE = (sp.Add, sp.Mul, sp.HadamardProduct, sp.KroneckerProduct, KhatriRao)


def signed_parts(expr: Any) -> tuple[bool, Any, list[Any]]:
    """Whether a term is negative, its scalar without the sign, and its matrices."""
    args = expr.args if isinstance(expr, sp.MatMul) else (expr,)
    scalar = sp.Mul(*(arg for arg in args if not is_matrix(arg)))
    parts = sp.Add.make_args(scalar)
    negative = all(part.could_extract_minus_sign() for part in parts)
    return negative, -scalar if negative else scalar, [arg for arg in args if is_matrix(arg)]


def signed_terms(expr: Any) -> list[tuple[bool, Any]]:
    """The terms of a sum as (negative, size), with a positive one first if there is one."""
    parts = expr.args if is_matrix(expr) else expr.as_ordered_terms()
    found = []
    for part in parts if isinstance(expr, sp.Add) else [expr]:
        negative, scalar, matrices = signed_parts(part)
        factors = ([] if scalar == 1 and matrices else [scalar]) + matrices
        found.append((negative, joined(tuple(factors))))
    first = next((k for k, (negative, _) in enumerate(found) if not negative), 0)
    if isinstance(expr, sp.MatAdd) and expr.shape[1] != 1:
        return found
    return [found[first], *found[:first], *found[first + 1 :]]


def _adjoint_of(expr: Any) -> Any:
    """M, if `expr` is the transposed sum of conjugates that the normal form makes of Mᴴ."""

    def marks(matrix: Any) -> int:
        return sum(isinstance(node, sp.Adjoint) for node in nodes(matrix))

    if isinstance(expr.arg, sp.MatAdd) and marks(expr.arg):
        plain = conjugate(canonical(expr.arg))
        return plain if marks(plain) < marks(expr.arg) else None
    return None


def is_derivative(expr: Any) -> bool:
    if isinstance(expr, sp.FunctionMatrix):
        return _jacobian_in(expr) is not None
    return isinstance(expr, AppliedMatrix) and bool(expr.partials)


def _jacobian_in(table: Any) -> tuple[Any, bool] | None:
    """μ's derivative and whether it is conjugated, if the table is the Jacobian of μ(θ)."""
    variables, body = table.lamda.args
    if jacobian_entry(body) != tuple(variables):
        return None
    node = body.parent
    while not isinstance(node, AppliedMatrix):
        node = node.arg
    whole = table.shape == (node.rows, node.arguments[node.partials[0][0]].rows)
    return (node, node != body.parent) if whole and _names_argument(node) else None


def _names_argument(node: Any) -> bool:
    """Whether each argument that is differentiated by is a symbol that no other one holds."""
    arguments = [node.arguments[position] for position, _, _ in node.partials]
    return all(
        isinstance(argument, sp.Symbol | sp.MatrixSymbol)
        and sum(argument in free(other) for other in node.arguments) == 1
        for argument in arguments
    )


class Layout:
    """What both printers share. They differ in the templates and in how scalars are set."""

    forms: dict[str, str]
    _print: Any

    def _form(self, name: str, *parts: Any) -> str:
        return self.forms[name] % tuple(p if isinstance(p, str) else self._print(p) for p in parts)

    def _factor(self, expr: Any, tight: bool = False) -> str:
        loose = LOOSE + (sp.Transpose, sp.Adjoint, sp.MatPow, PseudoInverse) * tight
        if isinstance(expr, sp.MatAdd) and expr.rows == 1 and expr.cols != 1 and not tight:
            # SymPy multiplies out the transpose of x − Hθ.
            return self._print(raw(sp.Transpose, expr.T))
        loosely = (
            isinstance(expr, loose)
            or tight
            and is_derivative(expr)
            or isinstance(expr, Explicit)
            and expr.shape == (1, 1)
        )
        return self._form("group", expr) if loosely else self._print(expr)

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        terms = signed_terms(expr)
        text = "".join(f" {'-' if minus else '+'} {self._term(size)}" for minus, size in terms)
        return ("-" if terms[0][0] else "") + text[3:]

    _print_MatAdd = _print_Add

    def _cell(self, expr: Any) -> str:
        return self._print(expr[0] if isinstance(expr, Explicit) and len(expr) == 1 else expr)

    def _term(self, expr: Any) -> str:
        return self._form("group", expr) if isinstance(expr, sp.Add) else self._print(expr)

    def _print_MatMul(self, expr: Any) -> str:
        negative, scalar, matrices = signed_parts(expr)
        factors = [self._factor(matrix) for matrix in matrices]
        return ("-" if negative else "") + self._scaled(scalar, " ".join(factors))

    def _scaled(self, scalar: Any, matrices: str) -> str:
        if scalar == 1:
            return matrices
        factors = sp.Mul.make_args(scalar)
        ends_open = isinstance(factors[-1], sp.Sum | sp.Product) or self._is_quadratic(scalar)
        loose = scalar.is_Add or ends_open
        return f"{self._form('group', scalar) if loose else self._print(scalar)} {matrices}"

    def _print_Transpose(self, expr: Any) -> str:
        if (plain := _adjoint_of(expr)) is not None:
            return self._form("adjoint", self._factor(plain, True))
        return self._form("transpose", self._factor(expr.arg, True))

    def _print_Adjoint(self, expr: Any) -> str:
        if isinstance(expr.arg, sp.Transpose):
            return self._form("conjugate", self._factor(expr.arg.arg, True))
        return self._form("adjoint", self._factor(expr.arg, True))

    def _print_Inverse(self, expr: Any) -> str:
        if isinstance(expr.arg, sp.Transpose):
            return self._form("inverse transpose", self._factor(expr.arg.arg, True))
        return self._form("inverse", self._factor(expr.arg, True))

    def _print_Trace(self, expr: Any) -> str:
        if expr.arg.shape != (1, 1):
            return self._form("trace", expr.arg)
        bare = isinstance(expr.arg, sp.MatMul) and all(map(is_matrix, expr.arg.args))
        return self._print(expr.arg) if bare else self._factor(expr.arg)

    def _print_Determinant(self, expr: Any) -> str:
        return self._form("determinant", expr.arg)

    def _print_DiagMatrix(self, expr: Any) -> str:
        return self._form("diagonal", expr.args[0])

    def _print_HadamardProduct(self, expr: Any) -> str:
        return self.forms["hadamard"].join(map(self._factor, expr.args))

    def _sized(self, expr: Any) -> str:
        """A factor, with its size if it is an I, 0 or 1 that no neighbour gives a size to."""
        if not isinstance(expr, _CONSTANT):
            return self._factor(expr)
        if isinstance(expr, sp.Identity):
            return self._form("sized", self._print(expr), expr.rows)
        size = self._form("by", *expr.shape) if expr.cols != 1 else expr.rows
        return self._form("sized", self._print(type(expr)(expr.rows, 1)), size)

    def _blocks(self, matrix: Any) -> list[list[str]]:
        """The cells of an explicit or a block matrix."""
        alone = all(isinstance(cell, _CONSTANT) for cell in matrix)
        return [
            [
                self._sized(cell) if alone or isinstance(cell, sp.Identity) else self._cell(cell)
                for cell in row
            ]
            for row in matrix.tolist()
        ]

    def _print_KroneckerProduct(self, expr: Any) -> str:
        return self.forms["kronecker"].join(map(self._sized, expr.args))

    def _print_KhatriRao(self, expr: Any) -> str:
        return self.forms["khatri-rao"].join(map(self._sized, expr.args))

    def _print_Vec(self, expr: Any) -> str:
        return self._form("vec", self._sized(A) if isinstance(A := expr.args[0], _CONSTANT) else A)

    def _print_Unvec(self, expr: Any) -> str:
        return self._form("unvec", *expr.shape, expr.args[0])

    def _print_Commutation(self, expr: Any) -> str:
        return self._form("commutation", *expr.args)

    def _print_PseudoInverse(self, expr: Any) -> str:
        return self._form("pseudo-inverse", self._factor(expr.args[0], True))

    def _print_MatrixExponential(self, expr: Any) -> str:
        return self._form("exponential", *expr.args)

    def _print_MatPow(self, expr: Any) -> str:
        return self._raised(self._factor(expr.base, True), expr.exp)

    def _raised(self, base: str, exponent: Any) -> str:
        raise NotImplementedError

    def _print_ElementwiseApplyFunction(self, expr: Any) -> str:
        body = expr.function.expr
        if isinstance(body, sp.re | sp.im) and body.args == expr.function.variables:
            return self._form(body.func.__name__, expr.expr)
        return self._print(canonical(expr))

    def _partial(self, top: str, variables: list[Any]) -> str:
        bottom = " ".join(self._form("partial", variable) for variable in variables)
        sign = self._form("partial", "")
        sign = self._raised(sign.strip(), sp.S(len(variables))) if variables[1:] else sign
        return self._form(
            "fraction" if len(variables) == 1 else "long fraction", sign + top, bottom
        )

    def _print_Derivative(self, expr: Any) -> str:
        if not is_matrix(expr.args[0]):
            return super()._print_Derivative(expr)  # type: ignore[misc]
        counted = (v if isinstance(v, sp.Tuple) else (v, 1) for v in expr.args[1:])
        return self._partial(self._factor(expr.args[0]), [v for v, n in counted for _ in range(n)])

    def _value_of(self, node: Any) -> str:
        arguments = ", ".join(map(self._print, node.arguments))
        return self._print(node.symbol) + self._form("group", arguments)

    def _print_AppliedMatrix(self, expr: Any) -> str:
        if not expr.partials:
            return self._value_of(expr)
        named = _names_argument(expr)
        variables = []
        for position, i, j in expr.partials:
            argument = expr.arguments[position]
            if not named:
                # The slot is named, since the argument is a formula or a number.
                name = f"arg_{position + 1}"
                argument = (
                    sp.MatrixSymbol(name, *argument.shape)
                    if is_matrix(argument)
                    else sp.Symbol(name)
                )
            variables.append(
                raw(MatrixElement, argument, i, j) if is_matrix(argument) else argument
            )
        return self._partial(self._value_of(expr), variables)

    def _print_MatrixElement(self, expr: Any) -> str:
        matrix, i, j = expr.args
        if matrix.shape == (1, 1) and not isinstance(matrix, sp.MatrixSymbol):
            return self._form("group", matrix)
        where = ", ".join(map(self._print, (i,) if matrix.shape[1] == 1 else (i, j)))
        if isinstance(matrix, sp.Identity):
            return self._form("entry", self._print(sp.Symbol("delta")), where)
        name = self._print(matrix)
        plain = isinstance(matrix, sp.MatrixSymbol | Explicit)
        return self._form("entry", name if plain else self._form("group", name), where)

    def _print_FunctionMatrix(self, expr: Any) -> str:
        variables, body = expr.lamda.args
        if isinstance(body, sp.Indexed) and set(body.indices) == set(variables):
            straight = tuple(body.indices) == tuple(variables)
            return self._print(body.base) if straight else self._form("transpose", body.base)
        if jacobian := _jacobian_in(expr):
            node, conjugated = jacobian
            by = raw(sp.Transpose, node.arguments[node.partials[0][0]])
            text = self._partial(self._value_of(node), [by])
            return self._form("conjugate", self._form("group", text)) if conjugated else text
        if isinstance(body, sp.re | sp.im):
            i, j = map(index, shape(expr))
            inside = matrix_of(canonical(applied(expr.lamda, i, j).args[0]), i, j)
            if not any(
                isinstance(node, sp.FunctionMatrix) and not is_derivative(node)
                for node in nodes(inside)
            ):
                return self._form(body.func.__name__, inside)
        if expr.cols == 1 and is_delta(body) and variables[0] in body.args[1:]:
            place = body.i if body.j == variables[0] else body.j
            if variables[0] not in free(place):
                return self._form("entry", sp.MatrixSymbol("e", expr.rows, 1), place)
        count = 1 if expr.cols == 1 else 2
        return self._table(body, [self._print(k) for k in variables[:count]], shape(expr)[:count])

    def _table(self, body: Any, indices: list[str], sizes: tuple[Any, ...]) -> str:
        return self._form("table", body, ", ".join(indices))

    def _is_quadratic(self, expr: Any) -> bool:
        return isinstance(expr, sp.Trace) and expr.arg.shape == (1, 1)
