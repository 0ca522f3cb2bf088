"""Any SymPy scalar or matrix expression in normal form, under the structure declared for it."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.assumptions import global_assumptions
from sympy.matrices.expressions import DiagonalMatrix, DiagonalOf, DotProduct
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices import identities, structure
from postselect.symbolic.matrices.algebra import (
    ZERO,
    add,
    conjugate_symbol,
    ones,
    product,
    shape,
    split,
    times,
    trace,
    transpose,
)
from postselect.symbolic.matrices.identities import determinant_of, multiplied, power, traced
from postselect.symbolic.matrices.indices import contract, delta, element, matrix_of
from postselect.symbolic.matrices.operators import (
    AppliedMatrix,
    Commutation,
    KhatriRao,
    MatrixExponential,
    PseudoInverse,
    Unvec,
    Vec,
)
from postselect.symbolic.matrices.trees import (
    LEAVES,
    OPAQUE,
    SERIES,
    Explicit,
    applied,
    children,
    closed,
    free,
    index,
    is_matrix,
    mapped,
    nodes,
    opened,
    raw,
    remembered,
    rename,
    with_children,
)

# Operations that commute with conjugation: real on the real line, with no branch cut.
_MIRRORED = (
    *(sp.Add, sp.Mul, sp.exp, sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.tanh, sp.erf, sp.erfc),
    *(sp.Trace, sp.Determinant, sp.Transpose, sp.HadamardProduct, sp.DiagMatrix),
    *(Explicit, sp.BlockMatrix, sp.KroneckerProduct, Vec, KhatriRao),
    *(PseudoInverse, MatrixExponential),
)
_OPERATORS: dict[type, Callable[..., Any]] = {
    sp.KroneckerProduct: identities.kronecker,
    KhatriRao: identities.khatri_rao,
    Vec: identities.vec,
    Unvec: identities.unvec,
    Commutation: identities.commutation,
    PseudoInverse: identities.pseudo_inverse,
    MatrixExponential: identities.exponential,
}
_ASSUMED = {
    sp.Q.hermitian: structure.Hermitian,
    sp.Q.positive_definite: structure.PositiveDefinite,
    sp.Q.symmetric: structure.Symmetric,
}


def under_assumptions(function: Callable[..., Any], *exprs: Any) -> Any:
    """Call `function` with what `sympy.assuming` says of plain matrices declared on them.

    The facts travel in the symbols, so nothing cached under an assumption outlives it.
    """
    twins: dict[Any, Any] = {}
    for predicate, kind in _ASSUMED.items():
        for fact in (f for facts in global_assumptions for f in sp.And.make_args(facts)):
            if getattr(fact, "function", None) == predicate:
                matrix = fact.arguments[0]
                if type(matrix) is sp.MatrixSymbol:
                    twins.setdefault(matrix, kind(*matrix.args))
    for matrix, twin in twins.items():
        exprs = tuple(rename(expr, matrix, twin) for expr in exprs)
    result = function(*exprs)
    for matrix, twin in twins.items():
        result = rename(result, twin, matrix)
    return result


def scalar(expr: Any) -> Any:
    """`expr` in normal form, with a 1 × 1 matrix taken as its entry."""
    value = canonical(expr)
    if not is_matrix(value):
        return value
    if shape(value) != (1, 1):
        raise DerivationError(
            f"a scalar is needed where the {shape(value)[0]} × {shape(value)[1]} matrix {expr} "
            "stands; use Trace, an entry, or applyfunc for a function of each entry"
        )
    return trace(value)


@remembered
def canonical(expr: Any) -> Any:
    """The normal form: see `algebra`. Sums over an index become matrix products where they are."""
    if isinstance(expr, (*LEAVES, *OPAQUE)) or not expr.args:
        return expr
    if isinstance(expr, sp.Add | sp.Mul):
        parts = [canonical(part) for part in expr.args]
        matrices = [part for part in parts if is_matrix(part)]
        if isinstance(expr, sp.Mul):
            return _penrose(multiplied(*parts)) if matrices else times(*parts)
        if len(matrices) == len(parts):
            return add(parts)
        return sp.Add(*map(scalar, parts))
    if is_matrix(expr):
        return _matrix(expr)
    if isinstance(expr, MatrixElement):
        matrix = canonical(expr.parent)
        where = zip(map(scalar, expr.args[1:]), shape(matrix), strict=True)
        return element(matrix, *(k + n if k.is_Integer and k < 0 else k for k, n in where))
    if isinstance(expr, sp.Trace):
        return traced(canonical(expr.arg))
    if isinstance(expr, sp.Determinant):
        return determinant_of(canonical(expr.arg))
    if isinstance(expr, DotProduct):
        u, v = (m if shape(m)[1] == 1 else transpose(m) for m in map(canonical, expr.args))
        return trace(product(transpose(u), v))
    if isinstance(expr, SERIES):
        body, k = opened(expr)
        body = canonical(body)
        if is_matrix(body) and isinstance(expr, sp.Sum):
            i, j = map(index, shape(body))
            return matrix_of(contract(element(body, i, j), k), i, j)
        body = scalar(body) if is_matrix(body) else body
        return contract(body, k) if isinstance(expr, sp.Sum) else closed(sp.Product, body, k)
    if isinstance(expr, sp.conjugate | sp.adjoint | sp.transpose):
        value = canonical(expr.args[0])
        flip = is_matrix(value) and not isinstance(expr, sp.conjugate)
        value = transpose(value) if flip else value
        return value if isinstance(expr, sp.transpose) else conjugate(value)
    if isinstance(expr, sp.re | sp.im) and is_matrix(value := canonical(expr.args[0])):
        return _entrywise(shape(value), lambda i, j: part_of(expr.func, element(value, i, j)))
    if isinstance(expr, sp.re | sp.im):
        return part_of(expr.func, scalar(expr.args[0]))
    if expr.is_Pow and is_matrix(base := canonical(expr.base)):
        return power(base, scalar(expr.exp))
    return mapped(scalar, expr)


def part_of(kind: Any, value: Any) -> Any:
    """Re or Im. SymPy's own would expand the argument."""
    if conjugate(value) == value:
        return value if kind is sp.re else ZERO
    factors = sp.Mul.make_args(value)
    real = [factor for factor in factors if conjugate(factor) == factor]
    rest = sp.Mul(*(factor for factor in factors if factor not in real))
    return sp.Mul(*real, kind(rest, evaluate=bool(rest.is_number or rest.is_Symbol)))


def _entrywise(size: tuple[Any, Any], entry: Callable[[Any, Any], Any]) -> Any:
    i, j = map(index, size)
    return matrix_of(scalar(entry(i, j)), i, j)


def _matrix(expr: Any) -> Any:
    if isinstance(expr, sp.Identity | sp.ZeroMatrix):
        return expr
    if isinstance(expr, sp.OneMatrix):
        return ones(*shape(expr))
    if isinstance(expr, sp.MatrixBase):
        return mapped(scalar, Explicit(expr))
    if isinstance(expr, sp.BlockMatrix):
        return mapped(canonical, expr)
    if isinstance(expr, sp.FunctionMatrix):
        return _entrywise(shape(expr), lambda i, j: applied(expr.lamda, i, j))
    if isinstance(expr, sp.Transpose):
        return transpose(canonical(expr.arg))
    if isinstance(expr, sp.Adjoint):
        return adjoint(canonical(expr.arg))
    if type(expr) in _OPERATORS:
        return _OPERATORS[type(expr)](*map(canonical, expr.args))
    if isinstance(expr, AppliedMatrix):
        partials = sorted(map(canonical, expr.partials), key=sp.default_sort_key)
        return AppliedMatrix(expr.symbol, mapped(canonical, expr.args[1]), sp.Tuple(*partials))
    if isinstance(expr, sp.MatPow):
        return power(canonical(expr.args[0]), scalar(expr.exp))
    for kinds, entry in _ENTRIES:
        if isinstance(expr, kinds):
            return _entrywise(shape(expr), lambda i, j, entry=entry: entry(expr, i, j))  # type: ignore[misc]
    return expr


def _entry(matrix: Any, i: Any, j: Any) -> Any:
    return raw(MatrixElement, matrix, i, j) if is_matrix(matrix) else matrix


def _along(vector: Any, k: Any) -> Any:
    return _entry(vector, k, ZERO) if vector.shape[1] == 1 else _entry(vector, ZERO, k)


def _slice(expr: Any, i: Any, j: Any) -> Any:
    (top, _, down), (left, _, across) = expr.rowslice, expr.colslice
    return _entry(expr.parent, top + i * down, left + j * across)


_ENTRIES: list[tuple[Any, Callable[[Any, Any, Any], Any]]] = [
    (sp.HadamardProduct, lambda e, i, j: sp.Mul(*(_entry(m, i, j) for m in e.args))),
    (sp.HadamardPower, lambda e, i, j: _entry(e.base, i, j) ** _entry(e.exp, i, j)),
    (ElementwiseApplyFunction, lambda e, i, j: applied(e.function, _entry(e.expr, i, j))),
    (sp.DiagMatrix, lambda e, i, j: _along(e.args[0], i) * delta(shape(e)[0], i, j)),
    (DiagonalMatrix, lambda e, i, j: _entry(e.arg, i, j) * delta(sp.Max(*shape(e)), i, j)),
    (DiagonalOf, lambda e, i, j: _entry(e.arg, i, i)),
    (sp.MatrixSlice, _slice),
]


def _penrose(matrix: Any) -> Any:
    """A product, shortened by AA⁺ and A⁺A being Hermitian."""
    factor, chain = split(matrix)
    for k, middle in enumerate(chain):
        if not isinstance(middle, PseudoInverse) or split(A := middle.args[0])[0] != 1:
            continue
        own, other, flipped = split(A)[1], split(adjoint(A))[1], adjoint(middle)
        rules = [((*other, *own), (), other), ((), (*own, *other), other)]
        rules += [((flipped,), own, (flipped,)), (own, (flipped,), (flipped,))]
        if len(nodes(adjoint(A))) < len(nodes(A)):
            rules += [(own, (), (flipped, *other)), ((), own, (*other, flipped))]
        for before, after, value in rules:
            start, stop = k - len(before), k + 1 + len(after)
            if start >= 0 and chain[start:stop] == (*before, middle, *after):
                return _penrose(multiplied(factor, *chain[:start], *value, *chain[stop:]))
    return matrix


def adjoint(matrix: Any) -> Any:
    """The conjugate transpose of a normal form."""
    return conjugate(transpose(matrix))


@remembered
def conjugate(expr: Any) -> Any:
    """The conjugate of a normal form. It holds whatever values undeclared symbols take."""
    if isinstance(expr, sp.MatrixSymbol | AppliedMatrix):
        return conjugate_symbol(expr)
    if isinstance(expr, Unvec):
        return identities.unvec(conjugate(expr.args[0]), *shape(expr))
    if isinstance(expr, Commutation):
        return expr
    if isinstance(expr, sp.Adjoint):
        return transpose(expr.arg)
    if isinstance(expr, sp.conjugate):
        return expr.args[0]
    if isinstance(expr, sp.Identity | sp.ZeroMatrix | sp.OneMatrix | sp.Abs | sp.re | sp.im):
        return expr
    if isinstance(expr, sp.FunctionMatrix):
        return _entrywise(shape(expr), lambda i, j: conjugate(element(expr, i, j)))
    if isinstance(expr, SERIES):
        body, k = opened(expr)
        return closed(type(expr), conjugate(body), k)
    if isinstance(expr, MatrixElement):
        return element(conjugate(expr.parent), expr.i, expr.j)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((conjugate(value), where) for value, where in expr.args))
    if isinstance(expr, sp.Pow | sp.MatPow):
        base, exponent = expr.args
        if exponent.is_integer or structure.is_positive_definite(base) or base.is_positive:
            return canonical(with_children(expr, map(conjugate, expr.args)))
    elif isinstance(expr, _MIRRORED):
        return canonical(mapped(conjugate, expr))
    if is_matrix(expr):
        return raw(sp.Adjoint, raw(sp.Transpose, expr))
    if expr.is_extended_real:
        return expr
    return sp.conjugate(expr, evaluate=not children(expr) or not free(expr))
