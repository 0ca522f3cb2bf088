"""Between matrices and index notation: entries, sums over an index, and back to a matrix.

Everything here takes and returns the normal form. The Kronecker delta is an entry of an identity
matrix, so that it knows its range.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.algebra import (
    ONE,
    ZERO,
    add,
    hadamard,
    identity,
    joined,
    ones,
    product,
    shape,
    split,
    times,
    trace,
    transpose,
)
from postselect.symbolic.matrices.operators import AppliedMatrix
from postselect.symbolic.matrices.structure import is_symmetric
from postselect.symbolic.matrices.trees import (
    Explicit,
    Index,
    applied,
    closed,
    explicit,
    free,
    indices_in,
    raw,
    remembered,
    rename,
    size_of,
    tabulated,
)

_MOST_WRITTEN_OUT = 4096
_ENTRYWISE = (sp.FunctionMatrix, sp.OneMatrix)


def delta(n: Any, i: Any, j: Any) -> Any:
    if i == j:
        return ONE
    return ZERO if (i - j).is_Number else raw(MatrixElement, identity(n), i, j)


def is_delta(expr: Any) -> bool:
    return isinstance(expr, MatrixElement) and isinstance(expr.parent, sp.Identity)


@remembered
def element(matrix: Any, i: Any, j: Any) -> Any:
    """Entry (i, j). That of a product or a sum stays in one piece."""
    rows, cols = shape(matrix)
    if rows == cols == 1:
        return trace(matrix)
    scalar, chain = split(matrix)
    if not chain:
        return scalar * delta(rows, i, j)
    if scalar != 1:
        return times(scalar, element(joined(chain), i, j))
    if (
        isinstance(matrix, sp.Transpose)
        or rows == 1
        and not isinstance(transpose(matrix), sp.Transpose)
    ):
        return element(transpose(matrix), j, i)
    for k in range(1, len(chain)):
        if shape(chain[k])[0] == 1:
            return times(element(joined(chain[:k]), i, ZERO), element(joined(chain[k:]), ZERO, j))
    if isinstance(matrix, sp.FunctionMatrix):
        return applied(matrix.lamda, i, j)
    if isinstance(matrix, sp.OneMatrix):
        return ONE
    if isinstance(chain[0], sp.DiagMatrix):
        rest = joined(chain[1:]) if chain[1:] else identity(rows)
        return times(element(chain[0].args[0], i, ZERO), element(rest, i, j))
    if isinstance(matrix, sp.HadamardProduct):
        return times(*(element(factor, i, j) for factor in matrix.args))
    fixed = i.is_Integer and j.is_Integer
    if isinstance(matrix, Explicit) and fixed:
        return matrix[i, j]
    if isinstance(matrix, sp.MatAdd):
        lone = [c[0] for _, c in map(split, matrix.args) if len(c) == 1]
        if fixed or any(isinstance(factor, _ENTRYWISE) for factor in lone):
            return sp.Add(*(element(part, i, j) for part in matrix.args))
    if fixed and i > j and is_symmetric(matrix):
        i, j = j, i
    return raw(MatrixElement, matrix, i, j)


def partition(term: Any, indices: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """The factors of a product that hold none of these indices, and those that hold some."""
    indices = set(indices)
    factors = sp.Mul.make_args(term)
    inside = [factor for factor in factors if not indices.isdisjoint(free(factor))]
    return [factor for factor in factors if factor not in inside], inside


def _at(factor: Any, k: Any, value: Any) -> Any:
    factor = rename(factor, k, value)
    return element(*factor.args) if isinstance(factor, MatrixElement) else factor


def contract(expr: Any, k: Any) -> Any:
    """The sum of `expr` over the Index k, as a matrix product where it is one."""
    if not isinstance(k, Index):
        return expr
    if expr == 0 or k.size == 0:
        return ZERO
    done, plain = [], []
    for part in sp.Add.make_args(expr):
        outside, inside = partition(part, [k])
        value = _contracted(inside, k)
        if len(indices_in(part) - {k}) or any(map(is_delta, inside)) or not expr.is_Add:
            value = closed(sp.Sum, sp.Mul(*inside), k) if value is None else value
            done.append(times(*outside, value))
        else:
            plain.append((part, None if value is None else times(*outside, value)))
    # The terms of Σ(xᵢ − μ) stay together, since apart they would cancel.
    if any(value is None for _, value in plain):
        return sp.Add(*done, closed(sp.Sum, sp.Add(*(part for part, _ in plain)), k))
    return sp.Add(*done, *(value for _, value in plain))


def _contracted(factors: list[Any], k: Any) -> Any:
    """The sum of a product over k, without a Sum; or None."""
    if k.size.is_infinite:
        return None
    if not factors:
        return k.size
    for factor in factors:
        if is_delta(factor) and factor.parent.rows == k.size and k in factor.args[1:]:
            other = factor.j if factor.i == k else factor.i
            # An index with another range may fall outside this one.
            if k not in free(other) and (not isinstance(other, Index) or other.size == k.size):
                return times(*(_at(f, k, other) for f in factors if f is not factor))
    groups = defaultdict(list)
    for factor in factors:
        square = factor.is_Pow and factor.exp == 2
        groups[_outer(factor, k)].extend([factor.base] * 2 if square else [factor])
    weights = groups.pop(frozenset(), [])
    outer = sorted((p for key in groups for p in key), key=lambda p: p.dummy_index)
    ragged = any(indices_in(p.size) or p.size.is_infinite for p in (k, *outer))
    if ragged or len(groups) > 2 or any(len(key) > 1 for key in groups):
        return None
    if not outer:
        return _inner_product(weights, k)
    p, q = outer[0], outer[-1]
    left, right = groups[frozenset([p])], groups[frozenset([q])]
    if p == q:
        stored = [factor for factor in left if _is_stored(factor, p, k)]
        if not stored or len(left) + len(weights) < 2:
            return None
        if len(left) == 1:
            weight = matrix_of(sp.Mul(*weights), k, ZERO)
            return element(product(matrix_of(left[0], p, k), weight), p, ZERO)
        left, right = stored[:1], list(left)
        right.remove(stored[0])
    middle = [diagonal(matrix_of(sp.Mul(*weights), k, ZERO))] if weights else []
    whole = product(matrix_of(sp.Mul(*left), p, k), *middle, matrix_of(sp.Mul(*right), k, q))
    return element(whole, p, q)


def _outer(factor: Any, k: Any) -> frozenset[Any]:
    """The other indices that pick this factor from a matrix. One inside a matrix only names it."""
    named = isinstance(factor, MatrixElement) and k not in free(factor.parent)
    if named and jacobian_entry(factor) is None:
        factor = sp.Tuple(*factor.args[1:])
    return indices_in(factor) - {k}


def jacobian_entry(factor: Any) -> tuple[Any, Any] | None:
    """(i, j), if this is ∂μᵢ/∂θⱼ or its conjugate, for an unspecified column μ of a column θ."""
    if not isinstance(factor, MatrixElement):
        return None
    node = factor.parent
    while isinstance(node, sp.Adjoint | sp.Transpose):
        node = node.arg
    if not isinstance(node, AppliedMatrix) or len(node.partials) != 1 or shape(node)[1] != 1:
        return None
    _, j, column = node.partials[0]
    alone = j.is_Symbol and column == 0 and j not in free(node.args[1]) | free(factor.i)
    return (factor.i, j) if alone and shape(factor.parent) == shape(node) else None


def _inner_product(factors: list[Any], k: Any) -> Any:
    if len(factors) == 1:
        matrix = _stored(factors[0], k, k)
        return None if matrix is None else trace(matrix)
    if len(factors) == 2 and all(_is_linear(factor, k) for factor in factors):
        return trace(product(matrix_of(factors[0], ZERO, k), matrix_of(factors[1], k, ZERO)))
    return None


def _is_linear(expr: Any, k: Any) -> bool:
    """Whether this is entry k of a linear combination of vectors."""
    insides = [partition(part, [k])[1] for part in sp.Add.make_args(expr)]
    return all(len(inside) == 1 and _is_stored(inside[0], k, ZERO) for inside in insides)


def _is_stored(factor: Any, i: Any, j: Any) -> bool:
    if isinstance(factor, sp.Indexed):
        return j != 0 and set(factor.indices) == {i, j}
    if j != 0 and set(jacobian_entry(factor) or ()) == {i, j}:
        return True
    return _stored(factor, i, j) is not None


def _stored(factor: Any, i: Any, j: Any) -> Any:
    """The whole matrix of which `factor` is entry (i, j), or None."""
    if not isinstance(factor, MatrixElement) or {i, j} & free(factor.parent):
        return None
    size = (size_of(i), size_of(j))
    if factor.args[1:] == (i, j) and shape(factor.parent) == size:
        return factor.parent
    if factor.args[1:] == (j, i) and shape(factor.parent) == size[::-1]:
        return transpose(factor.parent)
    return None


def diagonal(vector: Any) -> Any:
    scalar, chain = split(vector)
    if scalar == 0 or isinstance(chain[0], sp.OneMatrix) and len(chain) == 1:
        return product(scalar, identity(shape(vector)[0]))
    return product(scalar, sp.DiagMatrix(joined(chain)))


def matrix_of(expr: Any, i: Any, j: Any) -> Any:
    """The matrix whose entry (i, j) is `expr`. For a vector, one of the indices is 0."""
    rows, cols = size_of(i), size_of(j)
    if rows == 1 and cols != 1:
        return transpose(matrix_of(expr, j, i))
    if free(expr).isdisjoint((i, j)):
        return product(expr, ones(rows, cols))
    if expr.is_Add:
        parts = {part: matrix_of(part, i, j) for part in expr.args}
        tables = [p for p, m in parts.items() if _is_table(m)]
        if len(tables) > 1 and any(free(part) & {i, j} for part in tables):
            rest = [matrix for part, matrix in parts.items() if part not in tables]
            return add([*rest, _table(sp.Add(*tables), i, j)])
        return add(parts.values())
    outside, inside = partition(expr, (i, j))
    if cols == 1:
        return product(*outside, _entrywise(inside, i, j))
    left = sp.Mul(*(factor for factor in inside if j not in free(factor)))
    right = sp.Mul(*(factor for factor in inside if i not in free(factor)))
    both = [factor for factor in inside if {i, j} <= free(factor)]
    if not both:
        return product(*outside, matrix_of(left, i, ZERO), matrix_of(right, ZERO, j))
    for factor in both:
        if is_delta(factor) and _stored(factor, i, j) is not None:
            rest = times(*(_at(f, j, i) for f in inside if f is not factor))
            return product(*outside, diagonal(matrix_of(rest, i, ZERO)))
    rows_by, cols_by = diagonal(matrix_of(left, i, ZERO)), diagonal(matrix_of(right, j, ZERO))
    return product(*outside, rows_by, _entrywise(both, i, j), cols_by)


def _is_table(matrix: Any) -> bool:
    chain = split(matrix)[1]
    return len(chain) == 1 and isinstance(chain[0], _ENTRYWISE)


def _entrywise(factors: list[Any], i: Any, j: Any) -> Any:
    if len(factors) == 1 and factors[0].is_Add:
        return matrix_of(factors[0], i, j)
    matrices = [_stored(factor, i, j) for factor in factors]
    if any(matrix is None for matrix in matrices):
        return _table(sp.Mul(*factors), i, j)
    return hadamard(matrices)


def _table(body: Any, i: Any, j: Any) -> Any:
    rows, cols = size_of(i), size_of(j)
    count = rows * cols
    if count.is_Integer and count <= _MOST_WRITTEN_OUT and is_delta(body):
        entries = (
            element(*rename(rename(body, i, sp.S(a)), j, sp.S(b)).args)
            for a in range(rows)
            for b in range(cols)
        )
        return explicit(rows, cols, entries)
    if isinstance(body, sp.Indexed) and body.indices == (j, i) or jacobian_entry(body) == (j, i):
        return transpose(tabulated(body, j, i))
    return tabulated(body, i, j)
