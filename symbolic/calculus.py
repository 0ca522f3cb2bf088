"""Gradients, Jacobians and Hessians of expressions with matrices of symbolic size.

There is one set of rules: the derivative of a scalar, or of entry (i, j) of a matrix, with respect
to one number. That number may be entry (a, b) of a matrix with a and b left open, and
`indices.matrix_of` then reads the result as a matrix.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef, ArgumentIndexError
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic import structure
from postselect.symbolic.algebra import (
    ONE,
    ZERO,
    inverse,
    joined,
    product,
    shape,
    split,
    times,
    transpose,
)
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.indices import contract, delta, element, matrix_of, partition
from postselect.symbolic.normal import canonical, conjugate, part_of, scalar, under_assumptions
from postselect.symbolic.trees import (
    LEAVES,
    OPAQUE,
    Explicit,
    as_expression,
    children,
    explicit,
    free,
    holds,
    index,
    is_matrix,
    nodes,
    opened,
    remembered,
    rename,
)

_NOT_ANALYTIC = (sp.conjugate, sp.Adjoint, sp.re, sp.im, sp.Abs, sp.arg, sp.sign)


def gradient(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The gradient of a scalar, in the shape of `wrt`; for a list, a column.

    `wrt` is a Symbol, a MatrixSymbol, an entry of one, an IndexedBase with a shape, or a list of
    scalars and vectors. For a complex variable z this is ∂/∂z̄. For a symmetric or Hermitian X it
    is the symmetric or Hermitian G with df = tr(G dX). `complex` says how to take variables that
    are not declared either way.
    """
    return _derive(_gradient, expr, wrt, complex)


def jacobian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The matrix ∂exprᵢ/∂wrtⱼ of a vector. For a complex variable z it is ∂/∂z, with z̄ fixed."""
    if isinstance(expr, list | tuple):
        expr = explicit(len(expr), 1, (scalar(as_expression(entry)) for entry in expr))
    return _derive(_jacobian, expr, wrt, complex)


def hessian(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The Jacobian of the gradient: ∂²f/∂θ∂θᵀ, or ∂²f/∂z̄∂zᵀ for a complex z."""
    return _derive(_hessian, expr, wrt, complex)


def derivative(expr: Any, wrt: Any, *, complex: bool | None = None) -> Any:
    """The derivative of a scalar or a matrix with respect to one scalar (∂/∂z if complex)."""
    return _derive(_derivative, expr, wrt, complex)


@dataclass(frozen=True)
class _Variable:
    """The number `symbol[where]`, or its conjugate."""

    symbol: Any
    where: tuple[Any, ...]
    is_complex: bool
    conjugated: bool = False

    @property
    def mirror(self) -> "_Variable":
        return replace(self, conjugated=not self.conjugated) if self.is_complex else self

    @property
    def open(self) -> frozenset[Any]:
        return frozenset().union(*map(free, self.where))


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
    if not complex and not holds(expr, _NOT_ANALYTIC):
        return None
    if not is_matrix(symbol):
        twin = sp.Dummy(str(symbol), **{"complex" if complex else "real": True})
        indexed = isinstance(symbol, sp.IndexedBase)
        return sp.IndexedBase(twin, shape=symbol.shape, **twin.assumptions0) if indexed else twin
    if complex is None and any(
        isinstance(node, sp.Adjoint | sp.conjugate) and symbol in free(node) for node in nodes(expr)
    ):
        raise InputError(
            f"the expression conjugates {symbol}, which is declared neither real nor complex; "
            "pass complex=True or complex=False, or make it with complex_matrix or real_matrix"
        )
    return (structure.ComplexMatrix if complex else structure.RealMatrix)(*symbol.args)


def _variable(item: Any) -> tuple[_Variable, tuple[Any, Any] | None]:
    """The number that `item` stands for, and the open indices if it is an array."""
    symbol = _symbol_of(item)
    kind = structure.is_complex(symbol)
    if item != symbol or item.is_Symbol and not isinstance(item, sp.IndexedBase):
        sizes = symbol.shape or [None] * len(item.args) if item != symbol else ()
        where = zip(item.args[1:], sizes, strict=False)
        return _Variable(
            symbol, tuple(k + n if n and k.is_negative else k for k, n in where), kind
        ), None
    if not symbol.shape or len(symbol.shape) > 2:
        raise InputError(f"give the IndexedBase {symbol} a shape, with one or two sizes")
    where = tuple(map(index, symbol.shape))
    return _Variable(symbol, where, kind), (*where, ZERO)[:2]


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
    value = _d(scalar(expr), variable.mirror)
    return value if entry is None else matrix_of(value, *entry)


def _block(expr: Any, item: Any) -> Any:
    """The Jacobian of a scalar or a column with respect to a scalar or a column."""
    variable, entry = _variable(item)
    i = index(shape(expr)[0]) if is_matrix(expr) else ZERO
    value = _d_entry(expr, i, ZERO, variable) if is_matrix(expr) else _d(expr, variable)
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
        return _d(expr, variable)
    i, j = map(index, shape(expr))
    return matrix_of(_d_entry(expr, i, j, variable), i, j)


def _chain(factor: Any, slope: Any, v: _Variable) -> Any:
    """factor × slope, term by term where the terms hold the variable's open indices."""
    if slope == 0:
        return ZERO
    if v.open.isdisjoint(free(slope)):
        return times(factor, slope)
    return sp.Add(*(times(factor, part) for part in sp.Add.make_args(slope)))


def _factored(parts: list[Any]) -> Any:
    """The sum of `parts`, with the powers of symbols that they all share taken outside."""
    parts = [part for whole in parts for part in sp.Add.make_args(whole)]
    shared = set.intersection(*(set(sp.Mul.make_args(part)) for part in parts))
    common = sp.Mul(*(factor for factor in shared if factor.as_base_exp()[0].is_Symbol))
    return common * sp.Add(*(part / common for part in parts))


def _by_indices(slope: Any, v: _Variable) -> dict[Any, Any]:
    """The terms of a derivative, as {what holds the open indices: its coefficient}."""
    like = defaultdict(list)
    for part in sp.Add.make_args(slope):
        outside, inside = partition(part, v.open)
        like[sp.Mul(*inside)].append(sp.Mul(*outside))
    return {key: _factored(parts) for key, parts in like.items()}


def _total(slopes: Any, v: _Variable) -> Any:
    total = sp.Add(*slopes)
    if not v.open or not total.is_Add:
        return total
    return sp.Add(*(key * factor for key, factor in _by_indices(total, v).items()))


def _no_rule(node: Any, v: _Variable) -> DerivationError:
    name = type(node).__name__
    return DerivationError(f"no rule differentiates {name} with respect to {v.symbol}, in {node}")


@remembered
def _d(expr: Any, v: _Variable) -> Any:
    """The derivative of a scalar in normal form."""
    if v.symbol not in free(expr):
        return ZERO
    if expr == v.symbol:
        return ZERO if v.conjugated else ONE
    if isinstance(expr, sp.Indexed | MatrixElement) and v.symbol in free(sp.Tuple(*expr.args[1:])):
        raise _no_rule(expr, v)
    if isinstance(expr, sp.Indexed):
        sizes = v.symbol.shape or [sp.oo] * len(v.where)
        return ZERO if v.conjugated else sp.Mul(*map(delta, sizes, expr.indices, v.where))
    if expr.is_Add:
        return _total((_d(part, v) for part in expr.args), v)
    if expr.is_Mul:
        parts = expr.args
        slopes = [(k, _d(part, v)) for k, part in enumerate(parts) if v.symbol in free(part)]
        return _total((_chain(sp.Mul(*parts[:k], *parts[k + 1 :]), s, v) for k, s in slopes), v)
    if expr.is_Pow:
        base, power = expr.args
        if isinstance(base, sp.Abs) and power.is_even and power.is_positive:
            return _chain(power * base ** (power - 2), _d_half_square(base.args[0], v), v)
        slope = _chain(power * base ** (power - 1), _d(base, v), v)
        if v.symbol not in free(power):
            return slope
        return _total([slope, _chain(expr * sp.log(base), _d(power, v), v)], v)
    if isinstance(expr, MatrixElement):
        return _d_entry(*expr.args, v)
    if isinstance(expr, sp.Trace):
        k = index(shape(expr.arg)[0])
        return _total([contract(_d_entry(expr.arg, k, k, v), k)], v)
    if isinstance(expr, sp.Determinant | sp.Product):
        return _chain(expr, _d_log(expr, v), v)
    if isinstance(expr, sp.log):
        return _d_log(expr.args[0], v)
    if isinstance(expr, sp.Sum):
        body, k = _opened(expr, v)
        return _total([contract(_d(body, v), k)], v)
    if isinstance(expr, sp.Piecewise):
        slopes = [(_by_indices(_d(value, v), v), where) for value, where in expr.args]
        keys = {key for slope, _ in slopes for key in slope}
        return sp.Add(
            *(key * sp.Piecewise(*((s.get(key, 0), w) for s, w in slopes)) for key in keys)
        )
    if isinstance(expr, _NOT_ANALYTIC):
        return _d_not_analytic(expr, v)
    if isinstance(expr, (AppliedUndef, *OPAQUE)):
        if v.where or v.is_complex or holds(expr, sp.MatrixExpr):
            raise _no_rule(expr, v)
        return expr.diff(v.symbol)
    varying = [(k, arg) for k, arg in enumerate(expr.args, 1) if v.symbol in free(arg)]
    return _total((_chain(_partial(expr, k, v), _d(arg, v), v) for k, arg in varying), v)


def _partial(function: Any, position: int, v: _Variable) -> Any:
    if getattr(type(function), "fdiff", sp.Function.fdiff) is sp.Function.fdiff:
        raise _no_rule(function, v)
    try:
        slope = function.fdiff(position)
    except (ArgumentIndexError, NotImplementedError):
        raise _no_rule(function, v) from None
    return canonical(sp.S(slope))


def _opened(series: Any, v: _Variable) -> tuple[Any, Any]:
    if v.symbol in free(series.limits[0]):
        raise _no_rule(series, v)
    return opened(series)


def _d_log(expr: Any, v: _Variable) -> Any:
    """The derivative of log(expr), without forming products that may overflow."""
    if v.symbol not in free(expr):
        return ZERO
    if expr.is_Mul:
        return _total((_d_log(factor, v) for factor in expr.args), v)
    if expr.is_Pow or isinstance(expr, sp.exp):
        base, power = expr.as_base_exp()
        return _total([_chain(power, _d_log(base, v), v), _chain(sp.log(base), _d(power, v), v)], v)
    if isinstance(expr, sp.Determinant):
        k = index(shape(expr.arg)[0])
        return _total([contract(_d_between(inverse(expr.arg), expr.arg, None, k, k, v), k)], v)
    if isinstance(expr, sp.Product):
        body, k = _opened(expr, v)
        return _total([contract(_d_log(body, v), k)], v)
    if isinstance(expr, sp.Abs) and isinstance(expr.args[0], sp.Determinant):
        return _d_real_part(ONE, _d_log(expr.args[0], v), _d_log(expr.args[0], v.mirror), v)
    return _chain(1 / expr, _d(expr, v), v)


def _d_real_part(factor: Any, slope: Any, mirrored: Any, v: _Variable) -> Any:
    """Re(factor · df), from the derivatives of f by the variable and by its mirror image."""
    if not v.is_complex and not v.open:
        return part_of(sp.re, times(factor, slope))
    halves = _chain(factor / 2, slope, v), conjugate(_chain(factor / 2, mirrored, v))
    return _total(halves, v)


def _d_half_square(f: Any, v: _Variable) -> Any:
    return _d_real_part(conjugate(f), _d(f, v), _d(f, v.mirror), v)


def _d_not_analytic(expr: Any, v: _Variable) -> Any:
    f = expr.args[0]
    slope, mirrored = _d(f, v), _d(f, v.mirror)
    if isinstance(expr, sp.conjugate):
        return conjugate(mirrored)
    if isinstance(expr, sp.re | sp.im | sp.arg):
        factor = {sp.re: ONE, sp.im: -sp.I, sp.arg: -sp.I / f}[expr.func]
        return _d_real_part(factor, slope, mirrored, v)
    if not structure.is_complex(f):
        # Evaluation refuses complex values under this sign.
        return _chain(sp.sign(f) if isinstance(expr, sp.Abs) else 2 * sp.DiracDelta(f), slope, v)
    size = sp.Abs(f, evaluate=False)
    if isinstance(expr, sp.Abs):
        return _chain(1 / size, _d_half_square(f, v), v)
    return _d(f / size, v)


def _d_between(left: Any, middle: Any, right: Any, i: Any, j: Any, v: _Variable) -> Any:
    """Entry (i, j) of left · d(middle) · right. None stands for the identity."""
    k = i if left is None else index(shape(middle)[0])
    m = j if right is None else index(shape(middle)[1])
    slope = _d_entry(middle, k, m, v)
    if left is not None:
        slope = contract(_chain(element(left, i, k), slope, v), k)
    if right is not None:
        slope = contract(_chain(element(right, m, j), slope, v), m)
    return slope


def _d_entry(matrix: Any, i: Any, j: Any, v: _Variable) -> Any:
    """The derivative of entry (i, j) of a matrix in normal form."""
    if v.symbol not in free(matrix):
        return ZERO
    rows, cols = shape(matrix)
    if matrix == v.symbol:
        a, b = v.where
        straight = delta(rows, i, a) * delta(cols, j, b)
        if not structure.is_hermitian(matrix):
            return ZERO if v.conjugated else straight
        crossed = delta(rows, i, b) * delta(cols, j, a)
        return (
            (straight + crossed) / 2 if not v.is_complex else crossed if v.conjugated else straight
        )
    if isinstance(matrix, sp.MatAdd):
        return _total((_d_entry(part, i, j, v) for part in matrix.args), v)
    if isinstance(matrix, sp.MatMul):
        factor, chain = split(matrix)
        slopes = []
        if v.symbol in free(factor):
            whole = joined(chain) if chain else matrix.args[-1]
            slopes.append(_chain(element(whole, i, j), _d(factor, v), v))
        for k, middle in enumerate(chain):
            if v.symbol in free(middle):
                left, right = (joined(c) if c else None for c in (chain[:k], chain[k + 1 :]))
                slopes.append(_chain(factor, _d_between(left, middle, right, i, j, v), v))
        return _total(slopes, v)
    if isinstance(matrix, sp.Transpose):
        return _d_entry(matrix.arg, j, i, v)
    if isinstance(matrix, sp.Adjoint):
        return conjugate(_d_entry(matrix.arg, j, i, v.mirror))
    if isinstance(matrix, sp.Inverse):
        return _d_between(product(-ONE, matrix), matrix.arg, matrix, i, j, v)
    if isinstance(matrix, sp.FunctionMatrix | sp.HadamardProduct | sp.DiagMatrix):
        return _d(element(matrix, i, j), v)
    if isinstance(matrix, Explicit):
        entries = [_by_indices(_d(entry, v), v) for entry in children(matrix)]
        keys = {key for entry in entries for key, factor in entry.items() if factor != 0}
        tables = {key: explicit(rows, cols, (e.get(key, ZERO) for e in entries)) for key in keys}
        return sp.Add(*(key * element(table, i, j) for key, table in tables.items()))
    if isinstance(matrix, sp.BlockMatrix):
        return _d_blocks(matrix, i, j, v)
    raise _no_rule(matrix, v)


def _d_blocks(matrix: Any, i: Any, j: Any, v: _Variable) -> Any:
    slopes = []
    for row, height in enumerate(matrix.rowblocksizes):
        for col, width in enumerate(matrix.colblocksizes):
            k, m = index(sp.S(height)), index(sp.S(width))
            down = delta(shape(matrix)[0], i, k + sum(matrix.rowblocksizes[:row]))
            across = delta(shape(matrix)[1], j, m + sum(matrix.colblocksizes[:col]))
            slope = _chain(down * across, _d_entry(matrix.blocks[row, col], k, m, v), v)
            slopes.append(contract(contract(slope, k), m))
    return _total(slopes, v)
