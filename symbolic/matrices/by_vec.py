"""The Jacobian of vec F by vec X, as Kronecker products where it is made of them."""

from typing import Any

import sympy as sp

from postselect.symbolic.matrices.algebra import (
    ZERO,
    add,
    identity,
    joined,
    product,
    shape,
    split,
    transpose,
)
from postselect.symbolic.matrices.differentials import Variable, d, d_entry
from postselect.symbolic.matrices.identities import commutation, kronecker, multiplied, vec
from postselect.symbolic.matrices.indices import diagonal, matrix_of, partition
from postselect.symbolic.matrices.operators import Unvec, Vec
from postselect.symbolic.matrices.trees import free, holds, index, is_matrix, rename, size_of

Place = tuple[Any, Any]


def jacobian_by_vec(F: Any, v: Variable, entry: Place) -> Any:
    """`v` stands for the entry of X at the open indices `entry`. F may be a scalar."""
    if not is_matrix(F):
        return _unfolded(d(F, v), (ZERO, ZERO), entry)
    rows, cols = shape(F)
    if v.symbol in free(F) and holds(F, (Vec, Unvec)):
        if isinstance(F, Vec | Unvec):
            return jacobian_by_vec(F.args[0], v, entry)
        if isinstance(F, sp.MatAdd):
            return add(jacobian_by_vec(part, v, entry) for part in F.args)
        if isinstance(F, sp.Transpose):
            return multiplied(commutation(cols, rows), jacobian_by_vec(F.arg, v, entry))
        if isinstance(F, sp.MatMul) and (chain := split(F)[1]):
            scalar = split(F)[0]
            parts = [multiplied(vec(joined(chain)), jacobian_by_vec(scalar, v, entry))]
            for k, middle in enumerate(chain):
                left = product(scalar, identity(rows), *chain[:k])
                right = transpose(product(*chain[k + 1 :], identity(cols)))
                parts.append(multiplied(kronecker(right, left), jacobian_by_vec(middle, v, entry)))
            return add(parts)
    i, j = index(rows), index(cols)
    return _unfolded(d_entry(F, i, j, v), (i, j), entry)


def _unfolded(slope: Any, row: Place, column: Place) -> Any:
    """The matrix of ∂Fᵢⱼ/∂X_ab, with (i, j) running down it and (a, b) across."""
    if row[1] == column[1] == 0:
        return matrix_of(slope, row[0], column[0])
    parts = {part: _product_form(part, row, column) for part in sp.Add.make_args(slope)}
    rest = sp.Add(*(part for part, matrix in parts.items() if matrix is None))
    places = []
    for i, j in (row, column):
        k = index(size_of(i) * size_of(j))
        down, across = (sp.Mod(k, i.size), sp.floor(k / i.size)) if 0 not in (i, j) else (k, k)
        rest = rename(rename(rest, i, down), j, across)
        places.append(k)
    return add([matrix_of(rest, *places), *(m for m in parts.values() if m is not None)])


def _product_form(part: Any, row: Place, column: Place) -> Any:
    (i, j), (a, b) = row, column
    outside, inside = partition(part, (*row, *column))
    indices = {factor: free(factor) & {*row, *column} for factor in inside}

    def taken(factors: list[Any], p: Any, q: Any) -> tuple[Any, list[Any]]:
        """The matrix made of the factors in p and q alone, and the other factors."""
        others = [factor for factor in factors if not indices[factor] <= {p, q}]
        return matrix_of(sp.Mul(*(f for f in factors if f not in others)), p, q), others

    if all(held <= {i, j} or held <= {a, b} for held in indices.values()):
        down, rest = taken(inside, i, j)
        return multiplied(*outside, vec(down), transpose(vec(taken(rest, a, b)[0])))
    for p, q in [(a, b), (b, a)]:
        inner, rest = taken(inside, i, p)
        outer, rest = taken(rest, j, q)
        turn = [commutation(size_of(a), size_of(b))] if (p, q) != (a, b) else []
        chain = [kronecker(outer, inner), *turn]
        if any(indices[factor] == {i, j} for factor in rest):
            weights, rest = taken(rest, i, j)
            chain.insert(0, diagonal(vec(weights)))
        if any(indices[factor] == {a, b} for factor in rest):
            weights, rest = taken(rest, a, b)
            chain.append(diagonal(vec(weights)))
        if not rest:
            return multiplied(*outside, *chain)
    return None
