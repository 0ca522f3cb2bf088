"""Gradients, Jacobians and Hessians of expressions with matrices of symbolic size."""

from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.algebra import ZERO, shape, transpose
from postselect.symbolic.matrices.differentials import NOT_ANALYTIC, Variable, d, d_entry
from postselect.symbolic.matrices.indices import matrix_of
from postselect.symbolic.matrices.normal import canonical, scalar, under_assumptions
from postselect.symbolic.matrices.trees import (
    LEAVES,
    Explicit,
    as_expression,
    as_square,
    children,
    explicit,
    free,
    holds,
    index,
    is_matrix,
    nodes,
    remembered,
    rename,
)


def gradient(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The gradient of a scalar, in the shape of `wrt`; for a list, a column.

    `wrt` is a Symbol, a MatrixSymbol, an entry of one, an IndexedBase with a shape, or a list of
    scalars and vectors. For a complex variable z this is ∂/∂z̄. For a symmetric or Hermitian X it
    is the symmetric or Hermitian G with df = tr(G dX). `complex` says how to take variables that
    are not declared either way; by default a MatrixSymbol is complex if `expr` conjugates it.
    """
    if (plain := _conjugated(wrt)) is not None:
        wrt, complex = plain, True
    return _derive(_gradient, expr, wrt, complex)


def jacobian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The matrix ∂exprᵢ/∂wrtⱼ of a vector. For a complex variable z it is ∂/∂z, with z̄ fixed."""
    if isinstance(expr, list | tuple):
        expr = explicit(len(expr), 1, (scalar(as_expression(entry)) for entry in expr))
    return _derive(_jacobian, expr, wrt, complex)


def hessian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The Jacobian of the gradient: ∂²f/∂θ∂θᵀ, or ∂²f/∂z̄∂zᵀ for a complex z."""
    return as_square(_derive(_hessian, expr, wrt, complex))


def derivative(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The derivative of a scalar or a matrix with respect to one scalar (∂/∂z if complex)."""
    return _derive(_derivative, expr, wrt, complex)


def _conjugated(wrt: Any) -> Any:
    """z, if `wrt` is its conjugate, which is how many write ∂/∂z̄."""
    if isinstance(wrt, sp.conjugate | sp.Adjoint | sp.Transpose):
        plain = wrt.conjugate().doit()
        return plain if isinstance(plain, LEAVES) and wrt.has(sp.conjugate, sp.Adjoint) else None
    return None


def _derive(job: Any, expr: Any, wrt: Any, complex: bool | None) -> Any:
    if isinstance(wrt, list | tuple | sp.Tuple | sp.MatrixBase):
        if isinstance(wrt, sp.MatrixBase) and min(wrt.shape) > 1:
            raise InputError("wrt must be a row or a column of symbols; reshape it")
        wrt = sp.Tuple(*(as_expression(item, "each item of wrt") for item in wrt))
        if len(set(wrt)) < len(wrt):
            raise InputError(f"wrt names a variable twice: {wrt}")
    else:
        wrt = as_expression(wrt, "wrt")
    return under_assumptions(lambda e, w: _derived(job, e, w, complex), as_expression(expr), wrt)


@remembered
def _derived(job: Any, expr: Any, wrt: Any, complex: bool | None) -> Any:
    twins = {}
    for item in wrt if isinstance(wrt, sp.Tuple) else [wrt]:
        symbol = _symbol_of(item)
        _check_variable(symbol, expr)
        if (twin := _declared_twin(symbol, expr, complex)) is not None:
            twins[symbol] = twin
    for symbol, twin in twins.items():
        expr, wrt = rename(expr, symbol, twin), rename(wrt, symbol, twin)
    result = canonical(job(canonical(expr), wrt))
    for symbol, twin in twins.items():
        result = rename(result, twin, symbol)
    return result


def _symbol_of(item: Any) -> Any:
    symbol = item.args[0] if isinstance(item, MatrixElement | sp.Indexed) else item
    if not isinstance(symbol, LEAVES):
        raise InputError(f"wrt must be made of symbols or their entries, and {item} is neither")
    return symbol


def _check_variable(symbol: Any, expr: Any) -> None:
    if structure.is_projector(symbol):
        raise DerivationError(f"the projector {symbol} is not free to vary; parametrise it")
    for other in free(expr):
        if other != symbol and str(other) == str(symbol) and not other.is_Dummy:
            raise InputError(
                f"wrt and the expression hold different symbols called {symbol}; "
                "give them the same assumptions and shape"
            )
        if isinstance(other, sp.MatrixSymbol) and symbol in free(sp.Tuple(*other.args[1:])):
            raise DerivationError(
                f"the declaration of {other} depends on {symbol}; write {other} out in terms of it"
            )


def _declared_twin(symbol: Any, expr: Any, complex: bool | None) -> Any:
    """A real or complex stand-in for an undeclared variable, where the difference matters."""
    if isinstance(symbol, structure.Declared) or not is_matrix(symbol) and symbol.is_complex:
        return None
    if not complex and not holds(expr, NOT_ANALYTIC):
        return None
    if not is_matrix(symbol):
        twin = sp.Dummy(str(symbol), **{"complex" if complex else "real": True})
        indexed = isinstance(symbol, sp.IndexedBase)
        return sp.IndexedBase(twin, shape=symbol.shape, **twin.assumptions0) if indexed else twin
    if complex is None:
        complex = any(
            isinstance(node, sp.Adjoint | sp.conjugate) and symbol in free(node)
            for node in nodes(expr)
        )
    return (structure.ComplexMatrix if complex else structure.RealMatrix)(*symbol.args)


def _variable(item: Any) -> tuple[Variable, tuple[Any, Any] | None]:
    """The number that `item` stands for, and the open indices if it is an array."""
    symbol = _symbol_of(item)
    kind = structure.is_complex(symbol)
    if isinstance(item, sp.Symbol):
        return Variable(symbol, (), kind), None
    if item != symbol:
        places = zip(item.args[1:], symbol.shape or [0] * len(item.args), strict=False)
        return Variable(symbol, tuple(k + n if k.is_negative else k for k, n in places), kind), None
    if not symbol.shape or len(symbol.shape) > 2:
        raise InputError(f"give the IndexedBase {symbol} a shape, with one or two sizes")
    where = tuple(map(index, symbol.shape))
    return Variable(symbol, where, kind), (where[0], where[1] if where[1:] else ZERO)


def _stack(blocks: list[list[Any]]) -> Any:
    """Scalars make an explicit matrix; with matrices among them, a block matrix."""
    flat = [block for row in blocks for block in row]
    if not any(map(is_matrix, flat)):
        return explicit(len(blocks), len(blocks[0]) if blocks else 0, flat)
    if len(flat) == 1:
        return flat[0]
    return sp.BlockMatrix([[b if is_matrix(b) else Explicit([[b]]) for b in row] for row in blocks])


def _items(wrt: Any) -> list[Any]:
    items = list(wrt) if isinstance(wrt, sp.Tuple) else [wrt]
    for item in items:
        if (_variable(item)[1] or (0, 0))[1] != 0:
            raise InputError(
                f"wrt must hold scalars and column vectors here, and {item} is not one"
            )
    return items


def _gradient(expr: Any, wrt: Any) -> Any:
    if is_matrix(expr) and shape(expr) != (1, 1):
        raise InputError(f"expr has shape {shape(expr)}, not that of a scalar; use jacobian")
    if isinstance(wrt, sp.Tuple):
        return (
            _stack([[_gradient(expr, item)] for item in _items(wrt)]) if wrt else explicit(0, 1, [])
        )
    variable, entry = _variable(wrt)
    value = d(scalar(expr), variable.mirror)
    return value if entry is None else matrix_of(value, *entry)


def _block(expr: Any, item: Any) -> Any:
    """The Jacobian of a scalar or a column with respect to a scalar or a column."""
    variable, entry = _variable(item)
    i = index(shape(expr)[0]) if is_matrix(expr) else ZERO
    value = d_entry(expr, i, ZERO, variable) if is_matrix(expr) else d(expr, variable)
    if entry is None and not is_matrix(expr):
        return value
    return matrix_of(value, i, entry[0] if entry else ZERO)


def _jacobian(expr: Any, wrt: Any) -> Any:
    if is_matrix(expr) and shape(expr)[1] != 1:
        if shape(expr)[0] != 1:
            raise InputError(f"expr has shape {shape(expr)}, not that of a vector; use derivative")
        expr = transpose(expr)
    items = _items(wrt)
    if not items:
        return sp.ZeroMatrix(shape(expr)[0] if is_matrix(expr) else 1, 0)
    if isinstance(expr, Explicit) and all(_variable(item)[1] is None for item in items):
        return _stack([[_block(entry, item) for item in items] for entry in children(expr)])
    return _stack([[_block(expr, item) for item in items]])


def _hessian(expr: Any, wrt: Any) -> Any:
    items = _items(wrt)
    slopes = [canonical(_gradient(expr, item)) for item in items]
    if not isinstance(wrt, sp.Tuple):
        return _block(slopes[0], wrt)
    real = not any(structure.is_complex(_symbol_of(item)) for item in items)
    blocks: list[list[Any]] = []
    for row, slope in enumerate(slopes):
        above = [blocks[col][row] for col in range(row)] if real else []
        above = [transpose(block) if is_matrix(block) else block for block in above]
        blocks.append(above + [_block(slope, item) for item in items[len(above) :]])
    return _stack(blocks)


def _derivative(expr: Any, wrt: Any) -> Any:
    if isinstance(wrt, sp.Tuple) or _variable(wrt)[1] is not None:
        raise InputError("wrt must be one scalar; use gradient or jacobian for a vector")
    variable = _variable(wrt)[0]
    if not is_matrix(expr):
        return d(expr, variable)
    i, j = map(index, shape(expr))
    return matrix_of(d_entry(expr, i, j, variable), i, j)
