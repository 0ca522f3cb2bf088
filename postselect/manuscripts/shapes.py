"""Arithmetic on scalars and matrices that checks shapes, and finds the sizes that are left out."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.manuscripts.echo import echo, named, unnamed
from postselect.manuscripts.glyphs import Unread
from postselect.symbolic.matrices.trees import Explicit, holds, index, is_matrix, raw, tabulated

MOST_EXPONENT, _MOST_BITS = 10_000, 100_000
ONE = sp.S.One


class Again(Exception):
    """Something was learnt that bears on what was read before, so the reading starts over."""


class Misfit(Unread):
    """The shapes do not fit."""


class Unknown(sp.Dummy):
    """A size that the neighbours must give."""


@dataclass
class Sizes:
    unknowns: dict[Hashable, sp.Expr] = field(default_factory=dict)
    solved: dict[sp.Expr, sp.Expr] = field(default_factory=dict)

    def unknown(self, key: Hashable) -> sp.Expr:
        size = self.unknowns.setdefault(key, Unknown("?", integer=True, positive=True))
        while size.has(*self.solved):
            size = size.xreplace(self.solved)
        return size

    def fit(self, a: sp.Expr, b: sp.Expr) -> bool:
        gap = sp.expand(a - b)
        if gap == 0:
            return True
        for size in sp.ordered(gap.atoms(Unknown)):
            rest, slope = gap.subs(size, 0), gap.diff(size)
            value = sp.cancel(-rest / slope) if not slope.has(size) else sp.S.Zero
            if sp.denom(value) == 1 and not value.is_nonpositive:
                self.solved[size] = value
                raise Again
        return False

    def same_shape(self, a: sp.Expr, b: sp.Expr) -> bool:
        return all(self.fit(*pair) for pair in zip(shape(a), shape(b), strict=True))

    def square(self, value: sp.Expr, operation: str) -> sp.Expr:
        if not self.fit(*shape(value)):
            raise Misfit(f"{operation} needs a square matrix, and {described(value)}")
        return value

    def add(self, terms: Sequence[sp.Expr]) -> sp.Expr:
        terms = [term for term in terms if term is not sp.S.Zero] or [sp.S.Zero]
        for term in terms[1:]:
            if not self.same_shape(terms[0], term):
                raise Misfit(f"in a sum, {described(terms[0])} but {described(term)}")
        if not any(map(is_matrix, terms)):
            return sp.Add(*terms)
        return raw(sp.MatAdd, *terms) if terms[1:] else terms[0]

    def multiply(self, factors: Sequence[sp.Expr]) -> sp.Expr:
        """A row, and what follows it up to a column, make a scalar wherever they stand."""
        scalars: list[sp.Expr] = []
        chain: list[sp.Expr] = []
        for factor in (part for each in factors for part in _factors(each)):
            (chain if is_matrix(factor) else scalars).append(factor)
            rows = [k for k, matrix in enumerate(chain) if matrix.rows == 1]
            if rows and chain[-1].cols == 1:
                scalars.append(sp.Trace(self._chain(chain[rows[-1] :])))
                del chain[rows[-1] :]
        scalar = sp.Mul(*scalars)
        if not chain:
            return scalar
        product = self._chain(chain)
        return product if scalar == 1 else raw(sp.MatMul, scalar, *_factors(product))

    def _chain(self, chain: list[sp.Expr]) -> sp.Expr:
        for left, right in zip(chain, chain[1:], strict=False):
            if not self.fit(*map(sp.S, (left.cols, right.rows))):
                raise Misfit(
                    f"in a product, {described(left)} and {described(right)}: "
                    "a transpose is missing, or a declaration is wrong"
                )
        return raw(sp.MatMul, *chain) if chain[1:] else chain[0]

    def power(self, base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        moderate(scalar(exponent, "an exponent"))
        if is_matrix(base):
            self.square(base, "an inverse" if exponent == -1 else "a power")
            return sp.Inverse(base) if exponent == -1 else raw(sp.MatPow, base, exponent)
        bits = (max(abs(n.p), n.q).bit_length() for n in unnamed(base).atoms(sp.Rational))
        size = max((abs(n) for n in unnamed(exponent).atoms(sp.Rational)), default=0)
        if max(bits, default=0) * size > _MOST_BITS:
            raise Unread("a power is too large to write out")
        return base**exponent

    def blocks(self, cells: list[list[sp.Expr]], key: Hashable) -> sp.Expr:
        if len({len(row) for row in cells}) > 1:
            raise Unread("the rows of a matrix have unequal lengths")
        if not any(is_matrix(cell) for row in cells for cell in row):
            return collapsed(Explicit(cells))

        def block(cell: sp.Expr, i: int, j: int) -> sp.Expr:
            if cell is sp.S.Zero:
                return sp.ZeroMatrix(self.unknown((key, "row", i)), self.unknown((key, "col", j)))
            return cell if is_matrix(cell) else Explicit([[cell]])

        grid = [[block(cell, i, j) for j, cell in enumerate(row)] for i, row in enumerate(cells)]
        for row in grid:
            for top, cell in zip(grid[0], row, strict=True):
                for other, axis in (row[0], 0), (top, 1):
                    if not self.fit(shape(other)[axis], shape(cell)[axis]):
                        raise Misfit(f"among blocks, {described(other)} but {described(cell)}")
        return sp.BlockMatrix(grid) if len(grid) * len(grid[0]) > 1 else grid[0][0]


def _factors(value: sp.Expr) -> tuple[sp.Expr, ...]:
    return value.args if isinstance(value, sp.MatMul) else (value,)


def shape(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return (sp.S(value.rows), sp.S(value.cols)) if is_matrix(value) else (ONE, ONE)


def described(value: sp.Expr) -> str:
    text = echo(value)
    size = " × ".join(map(echo, shape(value))) if is_matrix(value) else "a scalar"
    return f"{text[:60]}{'…' * (len(text) > 60)} is {size}"


def scalar(value: sp.Expr, use: str) -> sp.Expr:
    if is_matrix(value):
        raise Misfit(f"{use} must be a scalar, and {described(value)}")
    return value


def moderate(value: sp.Expr) -> sp.Expr:
    """`value`, if SymPy can take a power or a factorial of it without a wait."""
    if any(abs(number) > MOST_EXPONENT for number in unnamed(value).atoms(sp.Rational)):
        raise Unread(f"an exponent or a factorial holds a number above {MOST_EXPONENT:,}")
    return value


def collapsed(value: sp.Expr) -> sp.Expr:
    if is_matrix(value) and value.shape == (1, 1):
        return value[0] if isinstance(value, Explicit) else sp.Trace(value)
    return value


def transposed(value: sp.Expr) -> sp.Expr:
    if isinstance(value, Explicit):
        return value.T
    return sp.Transpose(value) if is_matrix(value) else value


def conjugated(value: sp.Expr) -> sp.Expr:
    return sp.Adjoint(sp.Transpose(value)) if is_matrix(value) else part(sp.conjugate, value)


def adjoint(value: sp.Expr) -> sp.Expr:
    return sp.Adjoint(value) if is_matrix(value) else conjugated(value)


def part(kind: type, value: sp.Expr) -> sp.Expr:
    """|z|, Re z, Im z or z̄, which SymPy would multiply out."""
    return kind(value, evaluate=bool(value.is_Atom) and not holds(value, sp.MatrixExpr))


def entry(value: sp.Expr, i: sp.Expr, j: sp.Expr) -> sp.Expr:
    return raw(MatrixElement, value, sp.S(i), sp.S(j)) if is_matrix(value) else value


def table(size: Sequence[sp.Expr], at: Callable[[sp.Expr, sp.Expr], sp.Expr]) -> sp.Expr:
    """The matrix with these entries, counted from 0."""
    i, j = map(index, size)
    return tabulated(unnamed(at(i, j)), i, j) if tuple(size) != (1, 1) else at(i, j)


def entrywise(function: Callable[[sp.Expr], sp.Expr], value: sp.Expr, text: str) -> sp.Expr:
    """A function of a scalar, or of each entry. `text` shows it, with {} for the argument."""
    if not is_matrix(value):
        return function(value)
    found = table(shape(value), lambda i, j: function(entry(value, i, j)))
    return named(found, text.replace("{}", echo(value), 1))
