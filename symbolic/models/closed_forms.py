"""The algebra that turns moments into bounds: sums, inverses and roots, all with bounded effort."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.polys.matrices import DomainMatrix
from sympy.polys.matrices.exceptions import DMNonInvertibleMatrixError
from sympy.simplify.fu import TR8

from postselect.symbolic.deadline import within
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.structure import real_matrix
from postselect.symbolic.matrices.trees import (
    children,
    holds,
    mapped,
    nodes,
    replaced,
)
from postselect.symbolic.models.distances import distances, primitive
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.parameters import named_symbols

MOST_SECONDS = 10
"""For one derivation. It is CPU time, so that a busy machine gives the same formulas."""

SUMMED = sp.Dummy("i", integer=True, nonnegative=True)
_WHOLE = (sp.Sum, sp.Trace, sp.Determinant, MatrixElement, sp.Indexed, sp.Piecewise, sp.Abs)


def bounded(what: str, work: Callable[[], Any], seconds: float | None = None) -> Any:
    """The result of `work()`, or DerivationError when time is up; SymPy never gives up."""
    try:
        return within(seconds or MOST_SECONDS, work)
    except TimeoutError:
        raise DerivationError(f"{what} is too large to write out") from None


def _is_whole(node: Any) -> bool:
    if node.is_Pow or isinstance(node, sp.exp):
        # As a polynomial in exp(b/q), a sum of such powers would have a degree near q.
        return node.exp.has(sp.Float) or any(r.q > 100 for r in node.exp.atoms(sp.Rational))
    return isinstance(node, _WHOLE)


class Hidden:
    """Plain symbols in place of the subexpressions that polynomial algebra should not enter."""

    def __init__(self, is_hidden: Callable[[Any], bool] = _is_whole, kept: Iterable[Any] = ()):
        """Multiples of the sums in `kept` are hidden too."""
        self._is_hidden = is_hidden
        self._kept = {primitive(total)[1]: (primitive(total)[0], total) for total in kept}
        self.symbols: dict[Any, Any] = {}

    def hide(self, expr: Any) -> Any:
        if self._is_hidden(expr):
            return self.symbols.setdefault(expr, sp.Dummy())
        if expr.is_Add and self._kept:
            scale, unit = primitive(expr)
            if unit in self._kept:
                size, total = self._kept[unit]
                return scale / size * self.symbols.setdefault(total, sp.Dummy())
        return mapped(self.hide, expr) if children(expr) else expr

    def reveal(self, expr: Any) -> Any:
        return expr.xreplace({symbol: node for node, symbol in self.symbols.items()})


def is_irrational(node: Any) -> bool:
    is_arithmetic = node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer)
    return not (
        is_arithmetic or node.is_Rational or node.is_Symbol or node.is_Matrix or node is sp.I
    )


def tidy(expr: Any) -> Any:
    """`expr` factored, unless that is longer; a matrix entry by entry."""
    if isinstance(expr, sp.MatrixBase):
        return sp.ImmutableMatrix(expr).applyfunc(tidy)
    if holds(expr, sp.MatrixExpr):
        expr = simplify(expr)
        # One spelling for each quadratic form, so that equal ones cancel.
        expr = replaced(
            expr, {node: simplify(node) for node in nodes(expr) if isinstance(node, sp.Trace)}
        )
    if isinstance(expr, sp.BlockMatrix | sp.MatrixBase):
        return mapped(tidy, expr)
    if expr.is_Matrix and expr.shape == (1, 1):
        return sp.ImmutableMatrix([tidy(sp.Trace(expr))])
    if expr.is_Matrix:
        scale, matrix = expr.as_coeff_mmul() if expr.is_MatMul else (1, expr)
        return expr if scale == 1 else canonical(tidy(scale) * matrix)
    hidden = Hidden(kept=(kept := distances(expr)))
    plain = hidden.hide(expr)
    # Over one denominator, a sum over K distances would have 2ᴷ terms.
    factored = plain if len(kept) > 6 else _factored(without_floats(plain))
    factored = with_floats(factored) if plain.has(sp.Float) else factored
    factored = sp.powsimp(factored, deep=True, combine="exp") if factored.has(sp.exp) else factored
    if factored.is_Mul and factored.could_extract_minus_sign():  # p(1 − p), not −p(p − 1)
        for factor in factored.args:
            base, power = factor.as_base_exp()
            if (
                base.is_Add
                and power.is_odd
                and any(term.could_extract_minus_sign() for term in base.args)
            ):
                factored = sp.Mul(-factored / factor, (-base) ** power)
                break

    def cost(form: Any) -> tuple[bool, int]:
        # 1 − erf² cancels in a tail, where its factors are computed as erfc.
        cancels = any(isinstance(power.base, sp.erf) for power in form.atoms(sp.Pow))
        return cancels, sp.count_ops(form) + 3 * (form is plain)

    return hidden.reveal(min(factored, plain, key=cost))


def _factored(expr: sp.Expr) -> sp.Expr:
    """In lowest terms. Factoring in many variables is slow and gains little, so it is skipped."""
    if (
        not (expr.is_Add or expr.is_Mul or expr.is_Pow)
        or expr.is_number
        or expr.has(sp.oo, sp.zoo, sp.nan, -sp.oo)
    ):
        return expr

    def split(polynomial: sp.Expr) -> sp.Expr:
        parts = sp.Mul.make_args(sp.factor_terms(polynomial))
        return sp.Mul(
            *(sp.factor(p) if len(p.args) * len(p.free_symbols) ** 2 < 600 else p for p in parts)
        )

    def fraction(node: sp.Expr) -> Any:
        if node in images:
            return images[node]
        if node.is_Pow:
            return fraction(node.base) ** int(node.exp)
        return reduce(operator.add if node.is_Add else operator.mul, map(fraction, node.args))

    # Cancelling at every step keeps a long sum of fractions from swelling.
    hidden = Hidden(lambda node: node.is_Atom or is_irrational(node))
    hidden.hide(expr)
    images = dict(zip(hidden.symbols, sp.sfield(list(hidden.symbols))[1], strict=True))
    ratio = fraction(expr)
    return split(ratio.numer.as_expr()) / split(ratio.denom.as_expr())


def as_real(expr: Any, blocks: Sequence[Any] = ()) -> tuple[Any, dict[Any, Any]]:
    """`expr` with real symbols for the undeclared scalars and `blocks`, and the way back."""
    sizes = named_symbols(*(node.shape for node in expr.atoms(sp.MatrixExpr)))
    twins = {
        symbol: sp.Dummy(symbol.name, real=True)
        for symbol in named_symbols(expr) - sizes
        if isinstance(symbol, sp.Symbol) and symbol.is_complex is None
    }
    twins |= {b: real_matrix(b.name, *b.shape) for b in blocks if type(b) is sp.MatrixSymbol}
    return expr.xreplace(twins), {twin: symbol for symbol, twin in twins.items()}


def real_part(expr: Any) -> Any:
    """Re of a scalar or a matrix, in which undeclared scalar symbols are real."""
    expr, back = as_real(expr)
    if holds(expr, sp.MatrixExpr):
        expr = simplify(expr)
    if isinstance(expr, sp.MatrixBase):
        result = expr.applyfunc(real_part)
    elif holds(expr, sp.MatrixExpr):
        mirrored = (
            sp.Adjoint(sp.Transpose(expr)) if expr.is_Matrix else sp.conjugate(expr, evaluate=False)
        )
        result = simplify((expr + mirrored) / 2)
    elif distances(expr):
        result = canonical(sp.re(expr, evaluate=False))
    else:
        terms = sp.Add.make_args(sp.expand(expr, power_exp=False))
        result = sp.Add(*(sp.re(sp.powsimp(term, combine="exp")) for term in terms))
        squares = {
            im**2: abs(im.args[0]) ** 2 - sp.re(im.args[0]) ** 2 for im in result.atoms(sp.im)
        }
        result = sp.expand_mul(result.xreplace(squares))
    return result.xreplace(back)


def summed(entry: sp.Expr, count: sp.Expr) -> sp.Expr:
    """The sum of `entry` over INDEX: closed for its polynomial terms, and a Sum for each other."""
    if not entry.has(INDEX):
        return count * entry
    if holds(entry, sp.MatrixBase) and count.is_Integer:
        return sp.Add(*(simplify(entry.xreplace({INDEX: sp.Integer(k)})) for k in range(count)))
    entry = tidy(entry)
    kept, has_waves = distances(entry), any(w.has(INDEX) for w in entry.atoms(sp.sin, sp.cos))
    if has_waves and not kept and not sp.denom(entry).has(INDEX):
        entry = TR8(sp.expand(entry, power_exp=False, power_base=False))
        entry = entry.replace(
            lambda e: isinstance(e, sp.sin | sp.cos), lambda e: e.func(sp.expand(e.args[0]))
        )
    hidden = Hidden(
        lambda node: is_irrational(node) or (node.is_Pow and node.exp < 0 and node.base.is_Add),
        kept,
    )
    weights: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(hidden.hide(entry))):
        weight, function = hidden.reveal(term).as_independent(INDEX, as_Add=False)
        weights[function] = weights.get(function, 0) + weight
    total = sp.S.Zero
    for function, weight in weights.items():
        if function == 0:
            continue
        if function.is_polynomial(INDEX) and function.free_symbols <= {INDEX}:
            power = sp.degree(function, INDEX) + 1
            total += weight * (sp.bernoulli(power, count) - sp.bernoulli(power, 0)) / power
        else:
            function = sp.powsimp(function, combine="exp").xreplace({INDEX: SUMMED})
            total += weight * sp.Sum(function, (SUMMED, 0, count - 1))
    return total


def resummed(expr: Any) -> Any:
    """`expr` with its sums closed again, after a substitution."""
    return expr.xreplace(
        {
            total: summed(total.function.xreplace({index: INDEX + first}), last - first + 1)
            for total in expr.atoms(sp.Sum)
            for index, first, last in total.limits
            if not total.function.has(sp.Sum) and len(total.limits) == 1
        }
    )


def without_oscillation(expr: Any) -> Any:
    """Drop each Σ nᵏ cos(an + b), which is an order of N below Σ nᵏ unless 2π divides a."""

    def oscillates(total: sp.Sum) -> bool:
        index = total.limits[0][0]
        waves = [
            factor
            for factor in sp.Mul.make_args(total.function)
            if isinstance(factor, sp.sin | sp.cos)
        ]
        if len(waves) != 1 or named_symbols(total.function / waves[0]) - {index}:
            return False
        slope = waves[0].args[0].diff(index)
        is_steady = (
            not slope.has(index, *total.limits[0][2].free_symbols)
            and not (slope / (2 * sp.pi)).is_integer
        )
        return is_steady and bool((total.function / waves[0]).is_polynomial(index))

    return expr.xreplace({total: 0 for total in expr.atoms(sp.Sum) if oscillates(total)})


def leading_term(expr: sp.Expr, size: sp.Symbol) -> sp.Expr:
    """The first term of a rational function of `size` as that grows."""
    top, bottom = (part.as_poly(size) for part in sp.fraction(sp.together(expr)))
    if top is None or bottom is None:
        raise DerivationError(f"{expr} is not a rational function of {size}")
    return (
        sp.S.Zero
        if top.is_zero
        else tidy(top.LC() / bottom.LC()) * size ** (top.degree() - bottom.degree())
    )


def inverse(matrix: Any) -> Any:
    """The inverse of an explicit or block matrix, one independent group of rows at a time."""
    if isinstance(matrix, sp.BlockMatrix):
        blocks, span = matrix.blocks, range(matrix.blockshape[0])
        if all(is_zero(blocks[i, j]) for i in span for j in span if i != j):
            return sp.BlockMatrix(
                [[(inverse if i == j else tidy)(blocks[i, j]) for j in span] for i in span]
            )
    if not isinstance(matrix, sp.MatrixBase):
        return simplify(sp.Inverse(matrix))
    hidden, result = Hidden(is_irrational), sp.zeros(matrix.rows)
    plain = hidden.hide(without_floats(matrix))
    for group in plain.connected_components():
        if len(group) > 3 and len(plain.extract(group, group).free_symbols) > 16:
            raise DerivationError("the inverse is too large to write out")
        try:
            top, bottom = DomainMatrix.from_Matrix(plain.extract(group, group)).inv_den()
        except DMNonInvertibleMatrixError:
            raise Singular(hidden.reveal(plain.nullspace(simplify=sp.cancel)[0])) from None
        part = top.to_Matrix() / top.domain.to_sympy(bottom)
        for (i, row), (j, col) in sp.utilities.iterables.cartes(enumerate(group), enumerate(group)):
            result[row, col] = part[i, j]
    result = tidy(hidden.reveal(sp.ImmutableMatrix(result)))
    return with_floats(result) if matrix.has(sp.Float) else result


def is_zero(matrix: Any) -> bool:
    return isinstance(matrix, sp.ZeroMatrix) or (
        isinstance(matrix, sp.MatrixBase) and not any(matrix)
    )


class Singular(DerivationError):
    """A matrix has no inverse. Its argument is a null vector."""


def only_root(equation: sp.Expr, unknown: sp.Symbol, others: Sequence[Any]) -> sp.Expr | None:
    """The solution for `unknown`, if the equation has the form a·uᵏ + b or a·exp(u) + b.

    None if it has not, or if the other unknowns could satisfy it in another way.
    """
    hidden = Hidden()
    top = sp.factor(sp.numer(sp.together(hidden.hide(equation))))
    factors = [
        factor.base if factor.is_Pow and factor.exp.is_positive else factor
        for factor in sp.Mul.make_args(top)
    ]
    factors = [factor for factor in map(hidden.reveal, factors) if factor.has(*others)]
    factors = [
        factor for factor in factors if not (factor.is_positive or isinstance(factor, sp.exp))
    ]
    b, rest = hidden.reveal(sp.expand(hidden.hide(sp.Mul(*factors)))).as_independent(
        unknown, as_Add=True
    )
    a, function = sp.factor_terms(rest).as_independent(unknown, as_Add=False)
    if a.has(*others) and not a.is_positive:
        return None
    base, power = function.as_base_exp()
    if base == unknown and power.is_number:
        return tidy(-b / a) ** (1 / power)
    if base is sp.E and (power / unknown).is_number:
        return sp.log(tidy(-b / a)) * unknown / power
    return None
