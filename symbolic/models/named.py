"""Formulas that keep their intermediates by name, so that nothing is multiplied out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import Any

import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from postselect.symbolic.matrices.algebra import add, product, split, terms
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.matrices.indices import element
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.structure import complex_matrix, real_matrix
from postselect.symbolic.matrices.trees import (
    Explicit,
    children,
    holds,
    index,
    is_matrix,
    mapped,
    nodes,
    raw,
    remembered,
    replaced,
)
from postselect.symbolic.models.closed_forms import as_real
from postselect.symbolic.models.distances import distances, primitive
from postselect.symbolic.models.floats import without_floats
from postselect.symbolic.models.intricate import kept_inverse
from postselect.symbolic.models.log_densities import variance_of
from postselect.symbolic.models.parameters import named_symbols

Where = dict[sp.Basic, sp.Basic]


@dataclass(frozen=True, eq=False)
class Named:
    """`expr`, in which each key of `where` stands for its value. A value may use earlier keys.

    `shown` is how a paper would define the matrix J = `expr`, if not entry by entry. The formula
    describes a model only where everything in `positive` is a variance or a covariance, and
    everything in `nonnegative` is one or is singular.
    """

    expr: sp.Basic
    where: Where = field(default_factory=dict)
    shown: Where | None = None
    positive: tuple[sp.Basic, ...] = ()
    nonnegative: tuple[sp.Basic, ...] = ()
    null_vector: Sequence[sp.Expr] | None = None
    """Of `expr`, if it is known to be singular."""

    @cached_property
    def steps(self) -> tuple[sp.Basic, Where]:
        """`expr` and `where` as they are best computed: with no matrix of the data's size."""
        where: Where = {}
        sums: Where = {}
        for name, value in self.where.items():
            value = _pushed_through(replaced(value, sums))
            is_operator = isinstance(value, sp.MatAdd) and value.rows == value.cols
            (sums if is_operator else where)[name] = value
        expr = replaced(self.expr, sums)
        return expr, used(where, expr, *self.positive, *self.nonnegative)

    @cached_property
    def whole(self) -> sp.Basic:
        """One expression with no names."""
        expr, where = self.steps
        return written_out(_kept(expr), {name: _kept(value) for name, value in where.items()})


@remembered
def _kept(expr: sp.Basic) -> sp.Basic:
    expr = mapped(_kept, expr) if holds(expr, sp.Inverse) else expr
    return kept_inverse(expr.arg) if isinstance(expr, sp.Inverse) else expr


def written_out(expr: sp.Basic, where: Where) -> sp.Basic:
    for name, value in reversed(where.items()):
        expr = replaced(expr, {name: value})
    return expr


def used(where: Where, *exprs: sp.Basic) -> Where:
    """The definitions that `exprs` need."""
    needed = set(nodes(sp.Tuple(*exprs)))
    for name, value in reversed(where.items()):
        needed |= nodes(value) if name in needed else set()
    return {name: value for name, value in where.items() if name in needed}


def _pushed_through(expr: sp.Basic) -> sp.Basic:
    """(Q + AX)⁻¹A as Q⁻¹A(I + XQ⁻¹A)⁻¹, which inverts a smaller matrix when A is tall."""
    factors = expr.args if isinstance(expr, sp.MatMul) else ()
    for k, (first, A) in enumerate(zip(factors, factors[1:], strict=False)):
        parts = terms(first.arg) if isinstance(first, sp.Inverse) else ()
        low = [part for part in parts if split(part)[1][:1] == (A,) and split(part)[1][1:]]
        if len(low) == 1 and len(parts) > 1 and A.rows != A.cols:
            scale, (_, *X) = split(low[0])
            white = canonical(sp.Inverse(add(part for part in parts if part != low[0])))
            core = add([sp.Identity(A.cols), product(scale, *X, white, A)])
            return product(*factors[:k], white, A, sp.Inverse(core), *factors[k + 2 :])
    return expr


class Namer:
    """Gives the parts of one model's formula names that the model does not use."""

    def __init__(self, exprs: Sequence[sp.Basic], blocks: Sequence[Any], complex: bool) -> None:
        self.where: Where = {}
        self.blocks, self.complex = tuple(blocks), complex
        self._taken = {str(symbol) for symbol in named_symbols(*exprs, *blocks)}

    def letter(self, *wishes: str) -> str:
        spares = (f"{wishes[0]}{k}" for k in count())
        name = next(name for name in chain(wishes, spares) if name not in self._taken)
        self._taken.add(name)
        return name

    def define(self, value: Any, *wishes: str) -> Any:
        """A symbol for the matrix `value`, unless it is one."""
        if isinstance(value, sp.MatrixSymbol | sp.Identity):
            return value
        name = self.symbol(self.letter(*wishes), *value.shape)
        self.where[name] = value
        return name

    def symbol(self, name: str, rows: Any, cols: Any) -> sp.MatrixSymbol:
        return (complex_matrix if self.complex else real_matrix)(name, rows, cols)

    def adjoint(self, matrix: Any) -> Any:
        return raw(sp.Adjoint if self.complex else sp.Transpose, matrix)

    def real_part(self, matrix: Any) -> Any:
        entry = sp.Dummy()
        function = sp.Lambda(entry, sp.re(entry))
        return raw(ElementwiseApplyFunction, function, matrix) if self.complex else matrix

    def outline(self, expr: Any, *wishes: str) -> Any:
        """A matrix expression with a name for each matrix in it that is given by its entries."""
        if isinstance(expr, Explicit) and expr.rows > 1 and variance_of(expr) is not None:
            return product(expr[0], sp.Identity(expr.rows))
        if not isinstance(expr, Explicit | sp.FunctionMatrix):
            return mapped(self.outline, expr) if is_matrix(expr) else expr
        for name, value in self.where.items():
            if value == expr:
                return name
            if value.shape == expr.shape[::-1] and self._are_equal(self.adjoint(value), expr):
                return self.adjoint(name)
        return self.define(expr, *wishes, *("ab" if expr.cols == 1 else "ABE"))

    def with_distances(self, legend: Mapping[Any, Any], i: sp.Symbol, others: bool = True) -> Where:
        """With a name for each distance, and with `others` for each long sum in a denominator."""
        letters = {True: self.letter("d", "r"), False: self.letter("s", "q")}
        powers: Where = {}
        found: Where = {}

        def named(node: Any) -> Any:
            node = mapped(named, node) if children(node) else node
            if not (node.is_Pow and node.base.is_Add and node.exp.is_Rational):
                return node
            base, is_polynomial = node.base, node.exp.is_Integer and node.exp > 0
            if base not in powers:
                if is_polynomial or sp.count_ops(base) < 3 or not base.has(*self.blocks):
                    return node
                is_distance = node.exp.q == 2 or all(p.is_Pow and p.exp == 2 for p in base.args)
                if not (others or base in distances(node)):
                    return node
                letter = letters[is_distance]
                number = 1 + sum(name.name.startswith(letter) for name in found)
                mark = f"{i}" + f"_{number}" * (number > 1) if base.has(i) else number
                name = sp.Symbol(f"{letter}_{mark}", positive=True)
                powers[base] = name**2 if is_distance else name
                found[name] = sp.sqrt(base) if is_distance else base
            return powers[base] ** node.exp

        return {name: named(value) for name, value in legend.items()} | found

    def _are_equal(self, left: Any, right: Any) -> bool:
        left, right = as_real(sp.Tuple(left, right), self.blocks)[0]
        if isinstance(right, Explicit):
            return bool(canonical(left) == canonical(right))
        i, j = map(index, right.shape)
        return bool(element(canonical(left), i, j) == element(canonical(right), i, j))


def lowest(expr: sp.Expr) -> sp.Expr:
    """In lowest terms, if it has a denominator. Differences such as x − aᵢ stay as they are."""
    if not any(node.is_Pow and node.exp.is_negative for node in nodes(expr)):
        return expr
    # Each difference is spelled as it is in a distance.
    differences = {
        primitive(node)[1]: (primitive(node)[0], sp.Dummy(real=True), node)
        for node in distances(expr)
    }

    def hide(node: Any) -> Any:
        if node.is_Add and not any(part.is_Add for part in nodes(sp.Tuple(*node.args))):
            scale, unit = primitive(node)
            size, name, _ = differences.setdefault(unit, (scale, sp.Dummy(real=True), node))
            return without_floats(scale / size) * name
        return mapped(hide, node) if node.is_Add or node.is_Mul or node.is_Pow else node

    hidden = hide(expr)
    if sp.count_ops(hidden) > 60:
        return expr
    lowest = min(sp.together(hidden, deep=True), hidden, key=sp.count_ops)
    return lowest.xreplace({name: node for _, name, node in differences.values()})


def differential(outline: Any, slopes: Mapping[Any, Any]) -> Any:
    """The change in `outline` when each named matrix changes by its slope."""
    if outline in slopes:
        return slopes[outline]
    step = sp.Dummy("t", real=True)
    moved = {name: name + step * slope for name, slope in slopes.items()}
    return canonical(replaced(derivative(replaced(outline, moved), step), {step: sp.S.Zero}))
