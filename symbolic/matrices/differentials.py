"""The rules: the derivative of a scalar, or of one entry of a matrix, with respect to one number.

That number may be entry (a, b) of a matrix with a and b left open. `indices.matrix_of` then reads
the result as a matrix, so the same rules give gradients, Jacobians and Hessians.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef, ArgumentIndexError
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices import structure, tangents
from postselect.symbolic.matrices.algebra import (
    ONE,
    ZERO,
    identity,
    inverse,
    joined,
    shape,
    split,
    times,
    transpose,
)
from postselect.symbolic.matrices.identities import multiplied, traced
from postselect.symbolic.matrices.indices import contract, delta, element, matrix_of, partition
from postselect.symbolic.matrices.normal import canonical, conjugate, part_of
from postselect.symbolic.matrices.operators import AppliedMatrix, PseudoInverse
from postselect.symbolic.matrices.pieces import across
from postselect.symbolic.matrices.trees import (
    OPAQUE,
    Explicit,
    children,
    explicit,
    free,
    holds,
    index,
    is_matrix,
    opened,
    remembered,
)

NOT_ANALYTIC = (sp.conjugate, sp.Adjoint, sp.re, sp.im, sp.Abs, sp.arg, sp.sign, PseudoInverse)


@dataclass(frozen=True)
class Variable:
    """The number `symbol[where]`, or its conjugate."""

    symbol: Any
    where: tuple[Any, ...]
    is_complex: bool
    conjugated: bool = False

    @property
    def mirror(self) -> "Variable":
        return replace(self, conjugated=not self.conjugated) if self.is_complex else self

    @property
    def open(self) -> frozenset[Any]:
        return frozenset().union(*map(free, self.where))


def _chain(factor: Any, slope: Any, v: Variable) -> Any:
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


def _by_indices(slope: Any, v: Variable) -> dict[Any, Any]:
    """The terms of a derivative, as {what holds the open indices: its coefficient}."""
    like = defaultdict(list)
    for part in sp.Add.make_args(slope):
        outside, inside = partition(part, v.open)
        like[sp.Mul(*inside)].append(sp.Mul(*outside))
    return {key: _factored(parts) for key, parts in like.items()}


def _total(slopes: Any, v: Variable) -> Any:
    total = sp.Add(*slopes)
    if not v.open or not total.is_Add:
        return total
    return sp.Add(*(key * factor for key, factor in _by_indices(total, v).items()))


def _no_rule(node: Any, v: Variable) -> DerivationError:
    name = type(node).__name__
    return DerivationError(f"no rule differentiates {name} with respect to {v.symbol}, in {node}")


@remembered
def d(expr: Any, v: Variable) -> Any:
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
        return _total((d(part, v) for part in expr.args), v)
    if expr.is_Mul:
        parts = expr.args
        slopes = [(k, d(part, v)) for k, part in enumerate(parts) if v.symbol in free(part)]
        return _total((_chain(sp.Mul(*parts[:k], *parts[k + 1 :]), s, v) for k, s in slopes), v)
    if expr.is_Pow:
        base, power = expr.args
        if isinstance(base, sp.Abs) and power.is_even and power.is_positive:
            return _chain(power * base ** (power - 2), _d_half_square(base.args[0], v), v)
        slope = _chain(power * base ** (power - 1), d(base, v), v)
        if v.symbol not in free(power):
            return slope
        return _total([slope, _chain(expr * sp.log(base), d(power, v), v)], v)
    if isinstance(expr, MatrixElement):
        return d_entry(expr.parent, expr.i, expr.j, v)
    if isinstance(expr, sp.Trace):
        return _d_trace(None, expr.arg, v)
    if isinstance(expr, sp.Determinant | sp.Product):
        return _chain(expr, _d_log(expr, v), v)
    if isinstance(expr, sp.log):
        return _d_log(expr.args[0], v)
    if isinstance(expr, sp.Sum):
        body, k = _opened(expr, v)
        return _total([contract(d(body, v), k)], v)
    if isinstance(expr, sp.Piecewise):
        pieces = [(_by_indices(d(value, v), v), where) for value, where in expr.args]
        keys = {key for slope, _ in pieces for key in slope}
        by_key = {key: [(s.get(key, ZERO), where) for s, where in pieces] for key in keys}
        return sp.Add(*(key * across(slope, v.symbol) for key, slope in by_key.items()))
    if isinstance(expr, NOT_ANALYTIC):
        return _d_not_analytic(expr, v)
    if isinstance(expr, (AppliedUndef, *OPAQUE)):
        if v.where or v.is_complex or holds(expr, sp.MatrixExpr):
            raise _no_rule(expr, v)
        return expr.diff(v.symbol)
    varying = [(k, arg) for k, arg in enumerate(expr.args, 1) if v.symbol in free(arg)]
    return _total((_chain(_partial(expr, k, v), d(arg, v), v) for k, arg in varying), v)


def _partial(function: Any, position: int, v: Variable) -> Any:
    if isinstance(function, sp.sinc | sp.jn) and position == len(function.args):
        # SymPy's formulas are 0/0 at the origin.
        n, x = (ZERO, *function.args)[-2:]
        return (n * sp.jn(n - 1, x) - (n + 1) * sp.jn(n + 1, x)) / (2 * n + 1)
    if getattr(type(function), "fdiff", sp.Function.fdiff) is sp.Function.fdiff:
        raise _no_rule(function, v)
    try:
        slope = function.fdiff(position)
    except (ArgumentIndexError, NotImplementedError):
        raise _no_rule(function, v) from None
    return canonical(sp.S(slope))


def _opened(series: Any, v: Variable) -> tuple[Any, Any]:
    if v.symbol in free(series.limits[0]):
        raise _no_rule(series, v)
    return opened(series)


def _d_log(expr: Any, v: Variable) -> Any:
    """The derivative of log(expr), without forming products that may overflow."""
    if v.symbol not in free(expr):
        return ZERO
    if expr.is_Mul:
        return _total((_d_log(factor, v) for factor in expr.args), v)
    if expr.is_Pow or isinstance(expr, sp.exp):
        base, power = expr.as_base_exp()
        return _total([_chain(power, _d_log(base, v), v), _chain(sp.log(base), d(power, v), v)], v)
    if isinstance(expr, sp.Determinant):
        return _d_trace(multiplied(inverse(expr.arg)), expr.arg, v)
    if isinstance(expr, sp.Product):
        body, k = _opened(expr, v)
        return _total([contract(_d_log(body, v), k)], v)
    if isinstance(expr, sp.Abs) and isinstance(expr.args[0], sp.Determinant):
        return _d_real_part(ONE, _d_log(expr.args[0], v), _d_log(expr.args[0], v.mirror), v)
    return _chain(1 / expr, d(expr, v), v)


def _d_real_part(factor: Any, slope: Any, mirrored: Any, v: Variable) -> Any:
    """Re(factor · df), from the derivatives of f by the variable and by its mirror image."""
    if not v.is_complex and not v.open:
        return part_of(sp.re, times(factor, slope))
    halves = _chain(factor / 2, slope, v), conjugate(_chain(factor / 2, mirrored, v))
    return _total(halves, v)


def _d_half_square(f: Any, v: Variable) -> Any:
    return _d_real_part(conjugate(f), d(f, v), d(f, v.mirror), v)


def _d_not_analytic(expr: Any, v: Variable) -> Any:
    f = expr.args[0]
    slope, mirrored = d(f, v), d(f, v.mirror)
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
    return d(f / size, v)


def _d_between(left: Any, middle: Any, right: Any, i: Any, j: Any, v: Variable) -> Any:
    """Entry (i, j) of left · d(middle) · right. None stands for the identity."""
    k = i if left is None else index(shape(middle)[0])
    m = j if right is None else index(shape(middle)[1])
    slope = d_entry(middle, k, m, v)
    if left is not None:
        slope = contract(_chain(element(left, i, k), slope, v), k)
    if right is not None:
        slope = contract(_chain(element(right, m, j), slope, v), m)
    return slope


def _d_trace(W: Any, matrix: Any, v: Variable) -> Any:
    """tr(W · d`matrix`), with W carried inside the operators. None stands for the identity."""
    if v.symbol not in free(matrix):
        return ZERO
    weight = identity(shape(matrix)[0]) if W is None else W
    slopes = []
    if not tangents.has_operator(matrix):
        pairs = None
    elif isinstance(matrix, sp.MatAdd):
        pairs = [(weight, part) for part in matrix.args]
    elif isinstance(matrix, sp.MatMul):
        factor, chain = split(matrix)
        if v.symbol in free(factor):
            slopes.append(_chain(traced(multiplied(weight, *chain)), d(factor, v), v))
        pairs = [
            (multiplied(factor, *chain[k + 1 :], weight, *chain[:k]), middle)
            for k, middle in enumerate(chain)
            if v.symbol in free(middle)
        ]
    elif isinstance(matrix, sp.Transpose):
        pairs = [(transpose(weight), matrix.arg)]
    elif _is_operator(matrix, v) or isinstance(matrix, sp.Inverse | PseudoInverse):
        pairs = list(tangents.pulled(matrix, weight))
    else:
        pairs = None
    if pairs is None:
        k = index(shape(weight)[0])
        return _total([contract(_d_between(W, matrix, None, k, k, v), k)], v)
    return _total([*slopes, *(_d_trace(V, part, v) for V, part in pairs)], v)


def _is_operator(matrix: Any, v: Variable) -> bool:
    """Whether `tangents` has the rule. It has none for a varying exponent."""
    constants = (arg for arg in matrix.args if not is_matrix(arg))
    return tangents.is_operator(matrix) and not any(v.symbol in free(arg) for arg in constants)


def d_matrix(matrix: Any, v: Variable) -> Any:
    """The derivative of each entry of a matrix in normal form."""
    i, j = map(index, shape(matrix))
    return matrix_of(d_entry(matrix, i, j, v), i, j)


def _d_applied(function: AppliedMatrix, i: Any, j: Any, v: Variable) -> Any:
    slopes = []
    for position, argument in enumerate(function.arguments):
        if v.symbol not in free(argument):
            continue
        if structure.is_complex(argument):
            raise DerivationError(
                f"{function.symbol} takes real arguments; give it the two parts of {argument}"
            )
        places = [(ZERO, ZERO)]
        if isinstance(argument, Explicit):
            places = [(sp.S(k), sp.S(m)) for k, m in argument.todok()]
        elif is_matrix(argument):
            places = [(index(shape(argument)[0]), index(shape(argument)[1]))]
        for k, m in places:
            inner = d(element(argument, k, m) if is_matrix(argument) else argument, v)
            slope = _chain(element(function.partial(position, k, m), i, j), inner, v)
            slopes.append(contract(contract(slope, k), m))
    return _total(slopes, v)


def d_entry(matrix: Any, i: Any, j: Any, v: Variable) -> Any:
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
        return _total((d_entry(part, i, j, v) for part in matrix.args), v)
    if isinstance(matrix, sp.MatMul):
        factor, chain = split(matrix)
        slopes = []
        if v.symbol in free(factor):
            whole = joined(chain) if chain else matrix.args[-1]
            slopes.append(_chain(element(whole, i, j), d(factor, v), v))
        for k, middle in enumerate(chain):
            if v.symbol in free(middle):
                left, right = (joined(c) if c else None for c in (chain[:k], chain[k + 1 :]))
                slopes.append(_chain(factor, _d_between(left, middle, right, i, j, v), v))
        return _total(slopes, v)
    if isinstance(matrix, sp.Transpose):
        return d_entry(matrix.arg, j, i, v)
    if isinstance(matrix, sp.Adjoint):
        return conjugate(d_entry(matrix.arg, j, i, v.mirror))
    if isinstance(matrix, sp.Inverse | PseudoInverse):
        return _total((_d_between(*parts, i, j, v) for parts in tangents.sandwiches(matrix)), v)
    if _is_operator(matrix, v):
        inner = [d_matrix(operand, v) for operand in tangents.operands(matrix)]
        return element(tangents.pushed(matrix, inner), i, j)
    if isinstance(matrix, AppliedMatrix):
        return _d_applied(matrix, i, j, v)
    if isinstance(matrix, sp.FunctionMatrix | sp.HadamardProduct | sp.DiagMatrix):
        return d(element(matrix, i, j), v)
    if isinstance(matrix, Explicit):
        entries = [_by_indices(d(entry, v), v) for entry in children(matrix)]
        keys = {key for entry in entries for key, factor in entry.items() if factor != 0}
        tables = {key: explicit(rows, cols, (e.get(key, ZERO) for e in entries)) for key in keys}
        return sp.Add(*(key * element(table, i, j) for key, table in tables.items()))
    if isinstance(matrix, sp.BlockMatrix):
        return _d_blocks(matrix, i, j, v)
    raise _no_rule(matrix, v)


def _d_blocks(matrix: Any, i: Any, j: Any, v: Variable) -> Any:
    slopes = []
    for row, height in enumerate(matrix.rowblocksizes):
        for col, width in enumerate(matrix.colblocksizes):
            k, m = index(sp.S(height)), index(sp.S(width))
            down = delta(shape(matrix)[0], i, k + sum(matrix.rowblocksizes[:row]))
            across = delta(shape(matrix)[1], j, m + sum(matrix.colblocksizes[:col]))
            slope = _chain(down * across, d_entry(matrix.blocks[row, col], k, m, v), v)
            slopes.append(contract(contract(slope, k), m))
    return _total(slopes, v)
