"""Gradients, Jacobians and Hessians of expressions with matrices of symbolic size."""

from collections.abc import Callable, Mapping
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.algebra import ZERO, shape, transpose
from postselect.symbolic.matrices.by_vec import jacobian_by_vec
from postselect.symbolic.matrices.differentials import NOT_ANALYTIC, Variable, d, d_matrix
from postselect.symbolic.matrices.identities import vec
from postselect.symbolic.matrices.indices import matrix_of
from postselect.symbolic.matrices.normal import canonical, scalar, under_assumptions
from postselect.symbolic.matrices.operators import AppliedMatrix, MatrixFunction
from postselect.symbolic.matrices.projectors import collected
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
    mapped,
    nodes,
    raw,
    remembered,
    rename,
)


def gradient(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The gradient of a scalar, in the shape of `wrt`; for a list, a column.

    `wrt` is a Symbol, a MatrixSymbol, an entry of one, an IndexedBase with a shape, or a list of
    these. For a complex variable z this is ∂/∂z̄. For a symmetric or Hermitian X it
    is the symmetric or Hermitian G with df = tr(G dX). `complex` says how to take variables that
    are not declared either way; by default a MatrixSymbol is complex if `expr` conjugates it.
    """
    if (plain := _conjugated(wrt)) is not None:
        wrt, complex = plain, True
    if isinstance(wrt, sp.MatrixBase) and min(wrt.shape) > 1:
        return _derive(_gradient, expr, wrt, complex).reshape(wrt.cols, wrt.rows).T
    return _derive(_gradient, expr, wrt, complex)


def jacobian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The matrix ∂exprᵢ/∂wrtⱼ, where a matrix counts as its vec.

    For a complex variable z it is ∂/∂z, with z̄ fixed.
    """
    if isinstance(expr, list | tuple):
        expr = explicit(len(expr), 1, (scalar(as_expression(entry)) for entry in expr))
    return _derive(_jacobian, expr, wrt, complex)


def hessian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The Jacobian of the gradient: ∂²f/∂θ∂θᵀ, or ∂²f/∂z̄∂zᵀ for a complex z; X is vec X."""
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
        wrt = wrt.T if isinstance(wrt, sp.MatrixBase) else wrt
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
    result = collected(canonical(job(canonical(expr), wrt)))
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
        inside = [node for node in nodes(expr) if symbol in free(node)]
        is_argument = any(isinstance(node, AppliedMatrix) for node in inside)
        complex = not is_argument and any(isinstance(n, sp.Adjoint | sp.conjugate) for n in inside)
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
    return list(wrt) if isinstance(wrt, sp.Tuple) else [wrt]


def _gradient(expr: Any, wrt: Any) -> Any:
    if is_matrix(expr) and shape(expr) != (1, 1):
        raise InputError(f"expr has shape {shape(expr)}, not that of a scalar; use jacobian")
    if isinstance(wrt, sp.Tuple):
        slopes = [_gradient(expr, item) for item in wrt]
        return (
            _stack([[vec(slope) if is_matrix(slope) else slope] for slope in slopes])
            if wrt
            else explicit(0, 1, [])
        )
    variable, entry = _variable(wrt)
    value = d(scalar(expr), variable.mirror)
    return value if entry is None else matrix_of(value, *entry)


def _block(expr: Any, item: Any) -> Any:
    """The Jacobian by one item of wrt. That of a scalar by a scalar is a scalar."""
    variable, entry = _variable(item)
    if entry is None and not is_matrix(expr):
        return d(expr, variable)
    return jacobian_by_vec(expr, variable, entry or (ZERO, ZERO))


def _jacobian(expr: Any, wrt: Any) -> Any:
    expr = vec(expr) if is_matrix(expr) else expr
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
    return d_matrix(expr, variable) if is_matrix(expr) else d(expr, variable)


def specified(expr: Any, functions: Mapping[Any, Callable[..., Any]]) -> Any:
    """`expr` with formulas for its matrix functions, as in `{C: lambda t: t * A + B}`.

    Their derivatives in `expr` become the derivatives of the formulas.
    """
    given = {(C.symbol if isinstance(C, MatrixFunction) else C): f for C, f in functions.items()}
    if not all(isinstance(C, sp.MatrixSymbol) and callable(f) for C, f in given.items()):
        raise InputError("functions must map each matrix_function to a Python function")

    @remembered
    def walk(node: Any) -> Any:
        node = mapped(walk, node) if holds(node, AppliedMatrix) else node
        known = isinstance(node, AppliedMatrix) and node.symbol in given
        return _specified(node, given[node.symbol]) if known else node

    return canonical(walk(as_expression(expr)))


def _specified(node: AppliedMatrix, function: Callable[..., Any]) -> Any:
    slots = [
        structure.real_matrix(f"argument {k}", *a.shape) if is_matrix(a) else sp.Dummy(real=True)
        for k, a in enumerate(node.arguments)
    ]
    value = as_expression(function(*slots), f"the formula for {node.symbol}")
    if not is_matrix(value) or shape(value) != shape(node):
        raise InputError(f"the formula for {node.symbol} must be a matrix of shape {shape(node)}")
    for position, i, j in node.partials:
        slot = slots[position]
        value = derivative(value, raw(MatrixElement, slot, i, j) if is_matrix(slot) else slot)
    for slot, argument in zip(slots, node.arguments, strict=True):
        value = rename(value, slot, argument)
    return value
