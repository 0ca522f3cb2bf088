"""The algebra of Kronecker products, vec, powers, pseudo-inverses and I − Q for an idempotent Q.

Everything here takes and returns the normal form. `multiplied`, `traced` and `determinant_of` are
`algebra`'s operations with these identities added.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.algebra import (
    ONE,
    ZERO,
    Chain,
    add,
    determinant,
    identity,
    inverse,
    joined,
    product,
    shape,
    split,
    term,
    terms,
    times,
    trace,
    transpose,
)
from postselect.symbolic.matrices.indices import diagonal, element, matrix_of
from postselect.symbolic.matrices.operators import (
    Commutation,
    KhatriRao,
    MatrixExponential,
    Operator,
    PseudoInverse,
    Unvec,
    Vec,
)
from postselect.symbolic.matrices.trees import (
    Explicit,
    explicit,
    holds,
    index,
    is_matrix,
    raw,
    remembered,
)

Kronecker = sp.KroneckerProduct
_SPECIAL = (Operator, Kronecker, sp.MatPow)
_MOST_REPEATS = 32


def unscaled(matrix: Any) -> tuple[Any, Any]:
    """The scalar of a term, and the rest of it."""
    scalar, chain = split(matrix)
    return scalar, term(ONE, chain, shape(matrix)) if scalar != 0 else matrix


def kronecker(*matrices: Any) -> Any:
    rows, cols = (sp.Mul(*sizes) for sizes in zip(*map(shape, matrices), strict=True))
    scalars: list[Any] = []
    factors: list[Any] = []
    for scalar, unit in map(unscaled, matrices):
        scalars.append(scalar)
        for factor in unit.args if isinstance(unit, Kronecker) else [unit]:
            if shape(factor) == (1, 1):
                scalars.append(trace(factor))
            elif factors and (both := _kronecker_pair(factors[-1], factor)) is not None:
                scalar, factors[-1] = unscaled(both)
                scalars.append(scalar)
            else:
                factors.append(factor)
    if 0 in scalars:
        return term(ZERO, (), (rows, cols))
    whole = raw(Kronecker, *factors) if factors[1:] else factors[0] if factors else identity(ONE)
    return product(*scalars, whole)


def _kronecker_pair(A: Any, B: Any) -> Any:
    (a, b), (c, d) = shape(A), shape(B)
    if isinstance(A, sp.Identity) and isinstance(B, sp.Identity):
        return identity(a * c)
    if isinstance(A, Explicit) and isinstance(B, Explicit):
        rows = ((x, y) for x in A.tolist() for y in B.tolist())
        return explicit(a * c, b * d, (times(p, q) for x, y in rows for p in x for q in y))
    return multiplied(A, B) if b == c == 1 else multiplied(B, A) if a == d == 1 else None


def halves(matrix: Any) -> Iterator[tuple[Any, Any]]:
    """Each way to write a Kronecker product as A ⊗ B."""
    if isinstance(matrix, Kronecker):
        for k in range(1, len(matrix.args)):
            yield kronecker(*matrix.args[:k]), kronecker(*matrix.args[k:])


def khatri_rao(A: Any, B: Any) -> Any:
    (a, A), (b, B), cols = unscaled(A), unscaled(B), shape(A)[1]
    if cols == 1:
        return product(a, b, kronecker(A, B))
    if isinstance(A, Explicit) and isinstance(B, Explicit):
        rows = ((x, y) for x in A.tolist() for y in B.tolist())
        entries = (times(p, q) for x, y in rows for p, q in zip(x, y, strict=True))
        return product(a, b, explicit(A.rows * B.rows, cols, entries))
    return product(a, b, KhatriRao(A, B))


def commutation(m: Any, n: Any) -> Any:
    return identity(m * n) if 1 in (m, n) else Commutation(m, n)


def vec(matrix: Any) -> Any:
    rows, cols = shape(matrix)
    if 1 in (rows, cols):
        return matrix if cols == 1 else transpose(matrix)
    scalar, unit = unscaled(matrix)
    if isinstance(unit, Explicit):
        return product(scalar, unit.vec())
    return product(scalar, unit.args[0] if isinstance(unit, Unvec) else Vec(unit))


def unvec(column: Any, rows: Any, cols: Any) -> Any:
    if 1 in (rows, cols):
        return column if cols == 1 else transpose(column)
    scalar, unit = unscaled(column)
    chain = split(unit)[1]
    if scalar == 0:
        return term(ZERO, (), (rows, cols))
    if len(terms(unit)) > 1:
        return product(scalar, add(unvec(part, rows, cols) for part in terms(unit)))
    if isinstance(unit, Explicit) and rows.is_Integer and cols.is_Integer:
        return product(scalar, unit.reshape(cols, rows).T)
    if isinstance(unit, Vec) and shape(unit.args[0]) == (rows, cols):
        return product(scalar, unit.args[0])
    rest = joined(chain[1:]) if chain[1:] else identity(ONE)
    for A, B in [chain[0].args] if isinstance(chain[0], KhatriRao) else halves(chain[0]):
        if (shape(B)[0], shape(A)[0]) == (rows, cols):
            by_columns = isinstance(chain[0], KhatriRao)
            middle = diagonal(rest) if by_columns else unvec(rest, shape(B)[1], shape(A)[1])
            return multiplied(scalar, B, middle, transpose(A))
    return product(scalar, Unvec(unit, rows, cols))


def pseudo_inverse(matrix: Any) -> Any:
    scalar, unit = unscaled(matrix)
    if scalar == 0:
        return transpose(matrix)
    if scalar != 1 and scalar.is_zero is False:
        return product(1 / scalar, pseudo_inverse(unit))
    if isinstance(matrix, PseudoInverse):
        return matrix.args[0]
    if isinstance(matrix, sp.Identity) or structure.is_projector(matrix):
        return matrix
    return inverse(matrix) if structure.is_positive_definite(matrix) else PseudoInverse(matrix)


def exponential(matrix: Any) -> Any:
    scalar, chain = split(matrix)
    if shape(matrix)[0] == 1 or not chain:
        return product(sp.exp(trace(matrix) if chain else scalar), identity(shape(matrix)[0]))
    return MatrixExponential(matrix)


def power(base: Any, exponent: Any) -> Any:
    rows, cols = shape(base)
    if rows != cols:
        raise InputError(f"only a square matrix has powers, and {base} is {rows} × {cols}")
    if rows == 1:
        return product(trace(base) ** exponent, identity(ONE))
    if exponent.is_Integer and abs(exponent) <= _MOST_REPEATS:
        factor = base if exponent >= 0 else inverse(base)
        return multiplied(identity(rows), *[factor] * abs(exponent))
    factor, chain = split(base)
    if not chain and factor != 0:
        return product(factor**exponent, identity(rows))
    if structure.is_projector(base) and exponent.is_positive:
        return base
    return raw(sp.MatPow, base, exponent)


def _is_square(matrix: Any) -> bool:
    return bool(shape(matrix)[0] == shape(matrix)[1])


def _of_squares(matrix: Any) -> bool:
    return isinstance(matrix, Kronecker) and all(map(_is_square, matrix.args))


@remembered
def multiplied(*items: Any) -> Any:
    """The product of scalars and at least one matrix."""
    matrices = [item for item in items if is_matrix(item)]
    chain = tuple(factor for matrix in matrices for factor in split(matrix)[1])
    whole = product(*items)
    if split(whole)[0] == 0:
        return whole
    # `product` takes the 1 × 1 stretches out of a chain, so the chain is searched before it too.
    scalars = [split(item)[0] if is_matrix(item) else item for item in items]
    for outside, factors in [(scalars, chain), ([split(whole)[0]], split(whole)[1])]:
        for k in range(len(factors)):
            if found := _shorter(factors, k):
                start, stop, middle = found
                return multiplied(*outside, *factors[:start], middle, *factors[stop:])
    return whole


def _shorter(chain: Chain, k: int) -> tuple[int, int, Any] | None:
    """A stretch of the chain around factor k, and something simpler that equals it."""
    factor = chain[k]
    if isinstance(factor, sp.Inverse) and (simpler := _inverted(factor.arg)) is not None:
        return k, k + 1, simpler
    for before, after, value in _absorbed(factor):
        start, stop = k - len(before), k + 1 + len(after)
        if start >= 0 and chain[start:stop] == (*before, factor, *after):
            return start, stop, value()
    if k + 1 == len(chain) or not (holds(factor, _SPECIAL) or holds(chain[k + 1], _SPECIAL)):
        return None
    left, right = factor, chain[k + 1]
    if isinstance(left, Commutation):
        for A, B in halves(right):
            if (shape(B)[0], shape(A)[0]) == left.args:
                return k, k + 2, product(kronecker(B, A), commutation(shape(B)[1], shape(A)[1]))
    if (merged := _merged(left, right)) is not None:
        return k, k + 2, merged
    merged = _merged(transpose(right), transpose(left))
    return None if merged is None else (k, k + 2, transpose(merged))


def _inverted(matrix: Any) -> Any:
    if _of_squares(matrix):
        return kronecker(*(power(factor, -ONE) for factor in matrix.args))
    if isinstance(matrix, MatrixExponential):
        return exponential(product(-ONE, matrix.args[0]))
    if isinstance(matrix, sp.MatPow) and not isinstance(matrix, sp.Inverse):
        return power(matrix.base, -matrix.exp)
    return transpose(matrix) if isinstance(matrix, Commutation) else None


@remembered
def _absorbed(factor: Any) -> list[tuple[Chain, Chain, Callable[[], Any]]]:
    """Neighbours, before and after, and a function for what this factor makes with them."""
    found: list[tuple[Chain, Chain, Callable[[], Any]]] = []
    if isinstance(factor, PseudoInverse):
        scalar, own = split(factor.args[0])
        if scalar == 1:
            found += [(own, own, lambda: factor.args[0]), ((), (*own, factor), lambda: factor)]
    elif isinstance(factor, sp.MatPow) and not isinstance(factor, sp.Inverse):
        base, p = factor.args
        for step, neighbour in [(1, base), (-1, inverse(base))] if split(base)[0] == 1 else []:
            scalar, own = split(neighbour)
            if scalar == 1:
                sides = [(own, ()), ((), own)]
                found += [(*side, partial(power, base, p + step)) for side in sides]
    elif (Q := idempotent_in(factor)) is not None:
        chain = split(Q)[1]
        found.append(((), (factor,), lambda: factor))
        for k in range(1, len(chain)):
            head, tail = joined(chain[:k]), joined(chain[k:])
            if multiplied(Q, head) == head:
                found.append(((), chain[:k], partial(product, ZERO, head)))
            if multiplied(tail, Q) == tail:
                found.append((chain[k:], (), partial(product, ZERO, tail)))
    return found


@remembered
def idempotent_in(matrix: Any) -> Any:
    """Q, if `matrix` is I − Q and Q is a product with Q² = Q."""
    parts = terms(matrix)
    if len(parts) != 2 or not isinstance(parts[0], sp.Identity) or len(split(parts[1])[1]) < 2:
        return None
    Q = product(-ONE, parts[1])
    return Q if multiplied(Q, Q) == Q else None


def _merged(left: Any, right: Any) -> Any:
    flipped = left.arg if isinstance(left, sp.Transpose) else None
    if isinstance(right, Vec):
        X = right.args[0]
        if isinstance(left, Commutation) and left.args == shape(X):
            return vec(transpose(X))
        if isinstance(flipped, Vec) and shape(flipped.args[0]) == shape(X):
            return product(traced(multiplied(transpose(flipped.args[0]), X)), identity(ONE))
        for A, B in halves(left):
            if (shape(B)[1], shape(A)[1]) == shape(X):
                return vec(multiplied(B, X, transpose(A)))
        if isinstance(flipped, KhatriRao):
            A, B = flipped.args
            if (shape(B)[0], shape(A)[0]) == shape(X):
                k = index(shape(A)[1])
                return matrix_of(element(multiplied(transpose(B), X, A), k, k), k, ZERO)
    if isinstance(right, KhatriRao):
        C, D = right.args
        if isinstance(flipped, KhatriRao) and shape(flipped.args[0])[0] == shape(C)[0]:
            P, Q = map(multiplied, map(transpose, flipped.args), right.args)
            i, j = map(index, shape(P))
            return matrix_of(times(element(P, i, j), element(Q, i, j)), i, j)
        for A, B in halves(left):
            if shape(A)[1] == shape(C)[0]:
                return khatri_rao(multiplied(A, C), multiplied(B, D))
    if isinstance(left, Commutation) and right == transpose(left):
        return identity(shape(left)[0])
    if type(left) is type(right) is sp.MatPow and left.base == right.base:
        return power(left.base, left.exp + right.exp)
    if isinstance(left, MatrixExponential) and isinstance(right, MatrixExponential):
        A, B = left.args[0], right.args[0]
        if unscaled(A)[1] in (unscaled(B)[1], product(-ONE, unscaled(B)[1])):
            return exponential(add([A, B]))
    for A, B in halves(left):
        for C, D in [*halves(right), (identity(ONE), right), (right, identity(ONE))]:
            if shape(A)[1] == shape(C)[0] and shape(B)[1] == shape(D)[0]:
                return kronecker(multiplied(A, C), multiplied(B, D))
    return None


@remembered
def traced(matrix: Any) -> Any:
    """The trace."""
    if len(terms(matrix)) > 1:
        return sp.Add(*map(traced, terms(matrix)))
    scalar, chain = split(matrix)
    if not chain:
        return trace(matrix)
    if len(chain) == 1 and len(terms(chain[0])) > 1:
        return times(scalar, traced(chain[0]))
    if len(chain) == 1 and _of_squares(chain[0]):
        return times(scalar, *map(traced, chain[0].args))
    if isinstance(chain[-1], Commutation) and len(chain) < 3:
        m, n = chain[-1].args
        for A, B in halves(chain[0]):
            if shape(A) == (n, m):
                return times(scalar, traced(multiplied(A, B)))
    for k in range(1, len(chain)) if any(_has_rules(factor) for factor in chain) else ():
        turned = multiplied(*chain[k:], *chain[:k])
        if len(split(turned)[1]) < len(chain) and shape(matrix)[0] != 1:
            return times(scalar, traced(turned))
    return trace(matrix)


def _has_rules(factor: Any) -> bool:
    if isinstance(factor, sp.Transpose):
        return _has_rules(factor.arg)
    special = isinstance(factor, _SPECIAL) and not isinstance(factor, sp.Inverse)
    return special or idempotent_in(factor) is not None


def determinant_of(matrix: Any) -> Any:
    scalar, chain = split(matrix)
    size = shape(matrix)[0]
    if _of_squares(matrix):
        return times(*(determinant_of(A) ** (size / shape(A)[0]) for A in matrix.args))
    if isinstance(matrix, MatrixExponential):
        return sp.exp(traced(matrix.args[0]))
    if type(matrix) is sp.MatPow:
        if matrix.exp.is_integer or structure.is_positive_definite(matrix.base):
            return determinant_of(matrix.base) ** matrix.exp
    elif isinstance(matrix, sp.MatMul) and size != 1 and all(map(_is_square, chain)):
        return times(scalar**size, *map(determinant_of, chain))
    return determinant(matrix)
