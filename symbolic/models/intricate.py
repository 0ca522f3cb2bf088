"""Inverses and null vectors of matrices whose entries are too long for polynomial algebra."""

import random
from collections.abc import Iterable
from itertools import product
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.polys.matrices import DomainMatrix

from postselect.symbolic.matrices.trees import Explicit, free, raw
from postselect.symbolic.models.closed_forms import Hidden, is_irrational
from postselect.symbolic.models.distances import distances
from postselect.symbolic.models.floats import without_floats

LARGEST_WRITTEN = 3
"""The most rows of a matrix of sums whose inverse is given entry by entry."""


def is_intricate(matrix: Any) -> bool:
    """Whether an explicit matrix holds too many sums and functions to multiply out its inverse."""
    hidden = Hidden(is_irrational, kept := distances(matrix))
    plain = hidden.hide(matrix)
    is_large = max(map(len, plain.connected_components())) > 3 and len(plain.free_symbols) > 16
    return bool(kept) or is_large or sum(not node.is_number for node in hidden.symbols) > 4


def null_vector(matrix: Any, varying: sp.Symbol | None = None) -> list[Any] | None:
    """A vector that the matrix maps to zero for every value of `varying`, if there plainly is one.

    Each symbol and function is given a random whole number, so only exact dependence shows.
    """
    hidden = Hidden(lambda node: node.is_Symbol or (is_irrational(node) and not node.is_Float))
    plain, rng = without_floats(hidden.hide(Explicit(matrix))), random.Random(0)

    def drawn(names: Iterable[sp.Symbol]) -> dict[sp.Symbol, sp.Integer]:
        return {name: sp.Integer(rng.randrange(10**8, 10**9)) for name in names}

    fixed = drawn(hidden.symbols.values())
    moving = [name for node, name in hidden.symbols.items() if varying in free(node)]
    samples = [plain.xreplace(fixed | drawn(moving)) for _ in range(plain.cols if moving else 1)]
    stack = sp.Matrix.vstack(*samples)
    stack = sp.Matrix.vstack(*stack.as_real_imag()) if stack.has(sp.I) else stack
    space = DomainMatrix.from_Matrix(stack).to_field().nullspace().to_Matrix()
    if not space.rows:
        return None
    weights = [weight / next(w for w in space[0, :] if w != 0) for weight in space[0, :]]
    return [w if max(abs(w.p), w.q) < 10**6 else sp.Symbol("…") for w in weights]


class KeptInverse(sp.Inverse):
    """An inverse that SymPy leaves alone while it holds symbols. Writing it out would never end."""

    def doit(self, **hints: Any) -> Any:
        return self if self.free_symbols else sp.Inverse(self.arg).doit(**hints)

    def _eval_transpose(self) -> Any:
        return raw(sp.Transpose, self)

    def _entry(self, i: Any, j: Any, **hints: Any) -> Any:
        return raw(MatrixElement, self, sp.S(i), sp.S(j))


def kept_inverse(matrix: Any) -> Any:
    return raw(KeptInverse, matrix, -sp.S.One)


def inverse_by_entries(matrix: Any) -> Any:
    """By cofactors, with each entry left whole. That of a large matrix stays an inverse."""
    hidden = Hidden(lambda node: not (node.is_Matrix or node.is_Mul or node.is_number))
    plain, result = hidden.hide(matrix), sp.zeros(matrix.rows)
    for group in plain.connected_components():
        if len(group) > LARGEST_WRITTEN:
            return kept_inverse(matrix)
        block = plain.extract(group, group)
        determinant, cofactors = sp.factor_terms(block.det(method="berkowitz")), block.adjugate()
        for (i, row), (j, col) in product(enumerate(group), repeat=2):
            result[row, col] = sp.factor_terms(cofactors[i, j]) / determinant
    return hidden.reveal(Explicit(result))
