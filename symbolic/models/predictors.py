"""One observation's log-density as ℓ(x, η), where the predictors η(θ) hold no data.

A predictor, like every column here, is one formula in INDEX or else a matrix expression.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.models.draws import INDEX, VALUE, entry_of
from postselect.symbolic.models.log_densities import normal_term
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree


@dataclass(frozen=True)
class Chained:
    """`term` is in VALUE and `symbols`, which stand for the `predictors`.

    Complex data count as their real parts followed by their imaginary parts.
    """

    term: sp.Expr
    symbols: tuple[sp.Symbol, ...]
    predictors: tuple[Any, ...]


@lru_cache(maxsize=256)
def chained(model: Model, is_diagonal: bool = False) -> Chained | None:
    """None unless the observations are independent, as `is_diagonal` says that a Gaussian's are.

    The parameters are scalars, but for those of a Gaussian's affine mean.
    """
    if model.draws is not None:
        term = unrolled(model.draws.term, model.blocks)
        return None if _hides(term, model.blocks) else _cut(term, model.blocks)
    if model.mean is None or model.mean.cols != model.data.cols:
        return None
    variance = _variances(model, is_diagonal) if model.variance is None else model.variance
    if variance is None:
        return None
    is_scalar = all(block.is_Symbol for block in model.blocks)
    mean = as_column(model.mean, model.blocks) if is_scalar else model.mean
    if not (mean.is_Matrix or variance.is_Matrix or model.complex):
        return _cut(normal_term(mean, variance), model.blocks)
    symbols = (_symbol(0), _symbol(1))
    if variance.is_Matrix or variance.has(*model.blocks):
        term = normal_term(symbols[0], symbols[1] / (1 + model.complex))
        return Chained(term, symbols, (mean, variance))
    return Chained(normal_term(symbols[0], variance / (1 + model.complex)), symbols[:1], (mean,))


def _variances(model: Model, is_diagonal: bool) -> Any:
    """Of each entry of Gaussian data whose covariance is diagonal."""
    cov, columns = model.cov, model.data.cols
    if isinstance(cov, sp.MatrixBase) and columns == 1 and cov.is_diagonal():
        return sp.ImmutableMatrix(cov.diagonal().T)
    return sp.MatMul(cov, sp.OneMatrix(cov.rows, columns)) if is_diagonal else None


def _hides(expr: sp.Expr, params: Sequence[Any]) -> bool:
    """Whether parameters are inside a sum or an array, where they cannot be told apart."""
    arrays = expr.atoms(sp.Sum, sp.Product, sp.Trace, sp.Determinant, sp.Indexed, MatrixElement)
    return any(array.has(*params) for array in arrays)


def as_column(matrix: Any, params: Sequence[Any]) -> Any:
    """One formula in INDEX for the entries of `matrix` if there is one, or else the matrix."""
    entry = entry_of(matrix)
    if entry is None and matrix.cols == 1 and isinstance(matrix, sp.MatrixExpr):
        # H·θ is a short sum for each row, unless H is written out.
        written = matrix.atoms(sp.ImmutableMatrix)
        is_plain = all(part.cols == 1 and set(part) <= set(params) for part in written)
        if is_plain and not isinstance(matrix, sp.MatrixBase) and not matrix.has(sp.Inverse):
            entry = unrolled(matrix[INDEX, 0], params)
            entry = None if entry.has(sp.Sum, sp.ImmutableMatrix, sp.KroneckerDelta) else entry
    return matrix if entry is None or _hides(entry := unrolled(entry, params), params) else entry


def unrolled(expr: sp.Expr, params: Sequence[Any]) -> sp.Expr:
    """With the sums over parameters written out."""

    def is_short(node: sp.Basic) -> bool:
        if not isinstance(node, sp.Sum) or not node.has(*params):
            return False
        return all(
            sp.S(high - low).is_Integer and high - low < 1000 for _, low, high in node.limits
        )

    def written(node: sp.Sum) -> sp.Expr:
        total = node.function
        for k, low, high in node.limits:
            total = sp.Add(*(total.xreplace({k: low + j}) for j in range(high - low + 1)))
        return total

    return expr.replace(is_short, written) if expr.has(sp.Sum) else expr


def slope(column: Any, param: sp.Symbol) -> Any:
    """The derivative of a column, and the number 0 where that is plain."""
    if not column.has(param):
        return sp.S.Zero
    if isinstance(column, sp.MatrixBase):
        return sp.ImmutableMatrix(*column.shape, [slope(entry, param) for entry in column])
    if column.is_Add and not column.is_Matrix:
        return sp.Add(*(slope(part, param) for part in column.args))
    if column.is_Mul and not column.is_Matrix:
        factor, rest = column.as_independent(param, as_Add=False)
        if rest == param:
            return factor
    return derivative(column, param, complex=False).replace(sp.DiracDelta, lambda *_: sp.S.Zero)


def _symbol(k: int) -> sp.Symbol:
    return sp.Symbol(f"predictor{k} ", real=True)


def _cut(term: sp.Expr, params: tuple[sp.Symbol, ...]) -> Chained:
    """Name each formula through which alone some parameters enter. The rest name themselves."""
    predictors: list[Any] = []
    while found := _widest(term, params, _symbol(len(predictors))):
        term, predictor = found
        predictors.append(predictor)
    for param in params:
        if term.has(param):
            term = term.xreplace({param: _symbol(len(predictors))})
            predictors.append(param)
    return Chained(term, tuple(map(_symbol, range(len(predictors)))), tuple(predictors))


def _widest(term: sp.Expr, params: tuple[Any, ...], name: sp.Symbol) -> tuple[Any, Any] | None:
    """The term in `name`, and what that names: the shortest formula that hides most parameters."""
    best, most = None, (0, False)
    held = set(params)
    candidates = sorted(
        set(_candidates(term, held)), key=lambda part: (_length(part), sp.default_sort_key(part))
    )
    for candidate in candidates:
        inside = candidate.free_symbols & held
        if (len(inside), degree(candidate, params) == 1) <= most:
            continue
        for rewrite in (_named, _solved):
            new = rewrite(term, candidate, name, inside)
            # A variance may appear both in a predictor and beside it.
            if (rank := (len(inside - new.free_symbols), degree(candidate, params) == 1)) > most:
                best, most = (new, candidate), rank
            if not inside & new.free_symbols:
                break
    return best if most[0] else None


def _length(expr: sp.Basic) -> int:
    return 1 + sum(map(_length, expr.args))


def _candidates(expr: sp.Basic, params: set[Any]) -> Iterator[sp.Expr]:
    """The parts free of data that vary with both the draw and the parameters."""
    if not (expr.has(INDEX) and expr.free_symbols & params):
        return
    if isinstance(expr, sp.Sum | sp.Product | sp.Integral | sp.Indexed | MatrixElement):
        return
    part = expr
    if expr.is_Add:
        part = sp.Add(*(a for a in expr.args if a.free_symbols & params and not a.has(VALUE)))
    is_free = isinstance(part, sp.Expr) and part.free_symbols <= expr.free_symbols - {VALUE}
    if is_free and part.has(INDEX) and not part.has(*map(_symbol, range(len(params)))):
        minus = sum(term.could_extract_minus_sign() for term in sp.Add.make_args(part))
        yield -part if 2 * minus > len(sp.Add.make_args(part)) else part
    for argument in expr.args:
        yield from _candidates(argument, params)


def _named(expr: Any, part: sp.Expr, name: sp.Symbol, inside: set[Any]) -> Any:
    """With `name` for `part`, also where a multiple of it is spread through a longer sum."""
    if expr == part:
        return name
    if not expr.free_symbols & inside or not expr.args:
        return expr
    first, *others = sp.Add.make_args(part)
    if expr.is_Mul and not others and not (expr / part).free_symbols & inside:
        return expr / part * name
    arguments = list(expr.args)
    for argument in expr.args if expr.is_Add and others else ():
        if argument in arguments and not (ratio := argument / first).free_symbols & inside:
            spread = [argument, *(ratio * other for other in others)]
            if set(spread) <= set(arguments):
                arguments = [a for a in arguments if a not in spread] + [ratio * name]
    return expr.func(*(_named(argument, part, name, inside) for argument in arguments))


def _solved(term: sp.Expr, part: sp.Expr, name: sp.Symbol, inside: set[Any]) -> sp.Expr:
    """The same for a rate s·exp(u) whose logarithm has been written as log s + u."""
    for factor in part.args if part.is_Mul else ():
        logs = [log for log in term.atoms(sp.log) if log.args[0] == factor]
        if factor in inside and logs:
            rest = sp.expand_log(sp.log(part / factor), force=True)
            rest = rest.replace(lambda e: e.func == sp.log and e.args[0].func == sp.exp, _exponent)
            new = _named(term, part, name, inside).xreplace({logs[0]: sp.log(name) - rest})
            return sp.expand(new, power_exp=False, power_base=False, log=False)
    return term


def _exponent(log: sp.log) -> sp.Expr:
    return log.args[0].exp
