"""Matrix symbols with declared structure, which simplification uses and evaluation checks."""

from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import as_expression, remembered


class Structured(sp.MatrixExpr):
    """A matrix that knows whether it is real, Hermitian and positive definite."""

    real_valued = True
    self_adjoint = False
    definite = False

    @property
    def H(self) -> Any:
        """The conjugate transpose, which SymPy spells so only for explicit matrices."""
        return self.adjoint()

    def _eval_transpose(self) -> Any:
        return self if self.real_valued and self.self_adjoint else sp.Transpose(self)

    def _eval_adjoint(self) -> Any:
        if self.self_adjoint:
            return self
        return sp.Transpose(self) if self.real_valued else sp.Adjoint(self)

    def _eval_conjugate(self) -> Any:
        if self.real_valued:
            return self
        return sp.Transpose(self) if self.self_adjoint else sp.Adjoint(sp.Transpose(self))


class Declared(Structured, sp.MatrixSymbol):
    """A matrix symbol with declared structure."""


class RealMatrix(Declared):
    pass


class ComplexMatrix(Declared):
    real_valued = False


class Symmetric(Declared):
    self_adjoint = True


class Hermitian(ComplexMatrix):
    self_adjoint = True


class PositiveDefinite(Symmetric):
    definite = True


class ComplexPositiveDefinite(Hermitian):
    definite = True


class Projector(Symmetric):
    """An orthogonal projector. Its last two arguments are tuples, empty where nothing is known.

    One holds the rank; the other, in normal form, what it annihilates and the conjugate of that.
    """

    def __new__(cls, name: Any, n: Any, m: Any, rank: Any, annihilates: Any) -> Any:
        return sp.Basic.__new__(cls, *sp.MatrixSymbol(name, n, m).args, rank, annihilates)

    @property
    def rank(self) -> Any:
        return next(iter(self.args[3]), None)

    @property
    def annihilates(self) -> Any:
        return next(iter(self.args[4]), None)


class ComplexProjector(Projector):
    real_valued = False


def as_size(value: Any, name: str) -> Any:
    try:
        size = sp.sympify(value, strict=True)
    except sp.SympifyError:
        size = None
    if not isinstance(size, sp.Expr) or size.is_integer is False or size.is_negative:
        raise InputError(f"{name} must be a whole number or a SymPy symbol, not {value!r}")
    return size


def declare(kind: type, name: str, n: Any, m: Any, *rest: Any) -> Any:
    if not isinstance(name, str):
        raise InputError(f"name must be text, not {name!r}")
    return kind(Str(name), as_size(n, "n"), as_size(m, "m"), *rest)


def real_matrix(name: str, n: Any, m: Any = 1) -> Any:
    """A real n × m matrix: conjugation leaves it alone."""
    return declare(RealMatrix, name, n, m)


def complex_matrix(name: str, n: Any, m: Any = 1) -> Any:
    """A complex n × m matrix: derivatives with respect to it are Wirtinger derivatives."""
    return declare(ComplexMatrix, name, n, m)


def symmetric(name: str, n: Any) -> Any:
    """A real symmetric n × n matrix."""
    return declare(Symmetric, name, n, n)


def hermitian(name: str, n: Any) -> Any:
    """A complex n × n matrix that equals its conjugate transpose."""
    return declare(Hermitian, name, n, n)


def positive_definite(name: str, n: Any, complex: bool = False) -> Any:
    """A symmetric positive definite matrix, or with `complex` a Hermitian one."""
    return declare(ComplexPositiveDefinite if complex else PositiveDefinite, name, n, n)


def is_real(matrix: Any) -> bool:
    """Whether this symbol is declared real. A plain MatrixSymbol is neither real nor complex."""
    return isinstance(matrix, Structured) and matrix.real_valued


def is_hermitian(matrix: Any) -> bool:
    """Whether this symbol is declared Hermitian, as a real symmetric one is."""
    return isinstance(matrix, Structured) and matrix.self_adjoint


def is_symmetric(matrix: Any) -> bool:
    """Whether this symbol is declared real and symmetric."""
    return is_real(matrix) and is_hermitian(matrix)


def is_positive_definite(matrix: Any) -> bool:
    """Whether this symbol is declared positive definite."""
    return isinstance(matrix, Structured) and matrix.definite


def is_projector(matrix: Any) -> bool:
    """Whether this symbol is declared an orthogonal projector."""
    return isinstance(matrix, Projector)


def is_complex(expr: Any) -> bool:
    """Whether `expr` holds the imaginary unit or a symbol declared complex, outside |·|, Re, Im."""
    return _is_complex(as_expression(expr))


@remembered
def _is_complex(expr: Any) -> bool:
    if isinstance(expr, sp.MatrixSymbol):
        return isinstance(expr, Declared) and not expr.real_valued
    if isinstance(expr, sp.Symbol | sp.IndexedBase):
        return bool(expr.is_complex and not expr.is_real)
    if isinstance(expr, sp.Abs | sp.re | sp.im | sp.arg):
        return False
    return expr is sp.I or any(map(_is_complex, expr.args))
