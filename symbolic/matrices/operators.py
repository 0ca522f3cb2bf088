"""Matrix operators that SymPy lacks. Their algebra is in `identities`."""

from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import as_expression, is_matrix, raw


class Operator(sp.MatrixExpr):
    """A matrix that SymPy carries along, and never evaluates."""

    @property
    def H(self) -> Any:
        return self.adjoint()

    def _entry(self, i: Any, j: Any, **hints: Any) -> Any:
        return raw(MatrixElement, self, sp.S(i), sp.S(j))

    def _eval_conjugate(self) -> Any:
        return sp.Adjoint(sp.Transpose(self))


class Vec(Operator):
    """Vec(A): the columns of A, one under another."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return sp.Mul(*self.args[0].shape), sp.S.One


class Unvec(Operator):
    """Unvec(v, rows, cols): the matrix whose vec is the column v."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.args[1], self.args[2]


class Commutation(Operator):
    """Commutation(m, n): the permutation K with K vec(A) = vec(Aᵀ) for each m × n matrix A."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return sp.Mul(*self.args), sp.Mul(*self.args)


class KhatriRao(Operator):
    """KhatriRao(A, B): column k is the Kronecker product of the columns k of A and B."""

    @property
    def shape(self) -> tuple[Any, Any]:
        A, B = self.args
        return A.rows * B.rows, A.cols


class PseudoInverse(Operator):
    """PseudoInverse(A): the Moore–Penrose inverse, at any rank."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.args[0].cols, self.args[0].rows


class MatrixExponential(Operator):
    """MatrixExponential(A): I + A + A²/2 + …"""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.args[0].rows, self.args[0].cols


class AppliedMatrix(structure.Structured, Operator):
    """AppliedMatrix(symbol, arguments, partials): an unspecified C(θ), or a derivative of it.

    The matrix symbol holds the name, the shape and the structure. Each partial is (n, i, j), for
    the derivative by entry (i, j) of argument n; a scalar argument has i = j = 0.
    """

    @property
    def symbol(self) -> Any:
        return self.args[0]

    @property
    def arguments(self) -> tuple[Any, ...]:
        return tuple(self.args[1])

    @property
    def partials(self) -> tuple[Any, ...]:
        return tuple(self.args[2])

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.symbol.rows, self.symbol.cols

    @property
    def real_valued(self) -> bool:  # type: ignore[override]
        return structure.is_real(self.symbol)

    @property
    def self_adjoint(self) -> bool:  # type: ignore[override]
        return structure.is_hermitian(self.symbol)

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return structure.is_positive_definite(self.symbol) and not self.partials

    def partial(self, position: int, i: Any, j: Any) -> "AppliedMatrix":
        partials = sorted([*self.partials, sp.Tuple(position, i, j)], key=sp.default_sort_key)
        return AppliedMatrix(*self.args[:2], sp.Tuple(*partials))


@dataclass(frozen=True)
class MatrixFunction:
    """An unspecified smooth function of real scalars and matrices. Call it to get a matrix."""

    symbol: sp.MatrixSymbol

    def __call__(self, *arguments: Any) -> AppliedMatrix:
        if not arguments:
            raise InputError(f"give {self.symbol} an argument, as in {self.symbol}(theta)")
        given = (as_expression(a, f"each argument of {self.symbol}") for a in arguments)
        return AppliedMatrix(self.symbol, sp.Tuple(*given), sp.Tuple())


_KINDS = {
    None: sp.MatrixSymbol,
    "real": structure.RealMatrix,
    "complex": structure.ComplexMatrix,
    "symmetric": structure.Symmetric,
    "hermitian": structure.Hermitian,
    "positive definite": structure.PositiveDefinite,
    "complex positive definite": structure.ComplexPositiveDefinite,
}


def matrix_function(
    name: str, rows: Any, columns: Any = 1, kind: str | None = None
) -> MatrixFunction:
    """An unspecified matrix function: `matrix_function("C", N, N)(theta)` is C(θ).

    `kind` declares its values "real", "complex", "symmetric", "hermitian", "positive definite" or
    "complex positive definite". With none, it is like a plain MatrixSymbol.
    """
    if kind not in list(_KINDS):
        raise InputError(f"kind must be one of {', '.join(map(repr, _KINDS))}, not {kind!r}")
    symbol = structure.declare(_KINDS[kind], name, rows, columns)
    if structure.is_hermitian(symbol) and symbol.rows != symbol.cols:
        raise InputError(f"a {kind} matrix is square, and {name} is {rows} × {columns}")
    return MatrixFunction(symbol)


def _matrix(value: Any, name: str) -> Any:
    matrix = as_expression(value, name)
    if not is_matrix(matrix):
        raise InputError(f"{name} must be a SymPy matrix, and {matrix} is a scalar")
    return matrix


def vec(A: Any) -> Any:
    """The columns of A, stacked into one."""
    A = _matrix(A, "A")
    return A.vec() if isinstance(A, sp.MatrixBase) else Vec(A)


def pinv(A: Any) -> Any:
    """The Moore–Penrose inverse. Its derivatives hold wherever the rank of A stays the same."""
    return PseudoInverse(_matrix(A, "A"))


def expm(A: Any) -> Any:
    """The exponential of a square matrix."""
    A = _matrix(A, "A")
    if A.rows != A.cols:
        raise InputError(f"expm needs a square matrix, and {A} is {A.rows} × {A.cols}")
    return MatrixExponential(A)


def khatri_rao(A: Any, B: Any) -> Any:
    """The Kronecker product of A and B, column by column."""
    A, B = _matrix(A, "A"), _matrix(B, "B")
    if A.cols != B.cols:
        raise InputError(f"A and B must have equally many columns, not {A.cols} and {B.cols}")
    return KhatriRao(A, B)
