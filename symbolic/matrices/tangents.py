"""The differential of each matrix operator, as a linear map of its operands' differentials.

`pushed` applies the map to given differentials. `pulled` applies its adjoint, which takes a
gradient through the operator in matrix form.
"""

from collections.abc import Iterator
from typing import Any

import sympy as sp

from postselect.symbolic.matrices.algebra import (
    ONE,
    ZERO,
    add,
    identity,
    joined,
    product,
    shape,
    split,
    term,
    terms,
    times,
    transpose,
)
from postselect.symbolic.matrices.identities import (
    Kronecker,
    halves,
    khatri_rao,
    kronecker,
    multiplied,
    power,
    traced,
    unscaled,
    unvec,
    vec,
)
from postselect.symbolic.matrices.indices import contract, diagonal, element, matrix_of
from postselect.symbolic.matrices.normal import adjoint
from postselect.symbolic.matrices.operators import (
    KhatriRao,
    MatrixExponential,
    PseudoInverse,
    Unvec,
    Vec,
)
from postselect.symbolic.matrices.trees import index, nodes, raw, remembered

_OPERATORS = (Vec, Unvec, Kronecker, KhatriRao, MatrixExponential, sp.MatPow)


def is_operator(matrix: Any) -> bool:
    """Whether `pushed` has a rule for this node."""
    return type(matrix) in _OPERATORS


@remembered
def has_operator(matrix: Any) -> bool:
    return any(map(is_operator, nodes(matrix)))


def operands(matrix: Any) -> tuple[Any, ...]:
    if isinstance(matrix, Kronecker):
        return next(halves(matrix))
    return tuple(matrix.args if isinstance(matrix, KhatriRao) else matrix.args[:1])


def sandwiches(matrix: Any) -> list[tuple[Any, Any, Any]]:
    """Triples (L, A, R) whose L dA R add up to the differential of an inverse or pseudo-inverse."""
    A = matrix.args[0]
    found = [(product(-ONE, matrix), A, matrix)]
    if isinstance(matrix, PseudoInverse):
        # Golub and Pereyra (1973), at constant rank.
        left, right = (
            add([identity(shape(a)[0]), multiplied(-ONE, a, b)])
            for a, b in [(matrix, A), (A, matrix)]
        )
        found.append((multiplied(matrix, adjoint(matrix)), adjoint(A), right))
        found.append((left, adjoint(A), multiplied(adjoint(matrix), matrix)))
    return found


def pushed(matrix: Any, slopes: list[Any]) -> Any:
    """The differential of an operator, from those of its `operands`."""
    if isinstance(matrix, Vec):
        return vec(slopes[0])
    if isinstance(matrix, Unvec):
        return unvec(slopes[0], *shape(matrix))
    if isinstance(matrix, Kronecker | KhatriRao):
        combine = kronecker if isinstance(matrix, Kronecker) else khatri_rao
        A, B = operands(matrix)
        return add([combine(slopes[0], B), combine(A, slopes[1])])
    return _frechet(matrix, slopes[0])


def pulled(matrix: Any, W: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs (V, A) with tr(W d`matrix`) = Σ tr(V dA), for an operator or an inverse."""
    if isinstance(matrix, sp.Inverse | PseudoInverse):
        yield from ((multiplied(R, W, L), A) for L, A, R in sandwiches(matrix))
    elif isinstance(matrix, Vec):
        yield transpose(unvec(transpose(W), *shape(matrix.args[0]))), matrix.args[0]
    elif isinstance(matrix, Unvec):
        yield transpose(vec(transpose(W))), matrix.args[0]
    elif isinstance(matrix, Kronecker | KhatriRao):
        scalar, unit = unscaled(W)
        for factor, part in map(unscaled, terms(unit) if scalar != 0 else ()):
            for V, A in zip(_partial_traces(matrix, part), operands(matrix), strict=True):
                yield product(scalar, factor, V), A
    else:
        yield _frechet(matrix, W), matrix.args[0]


def _partial_traces(matrix: Any, W: Any) -> tuple[Any, Any]:
    """The weights of dA and dB in tr(W d(A ⊗ B)), or in the same for a Khatri–Rao product."""
    A, B = operands(matrix)
    (a, b), (c, d) = shape(A), shape(B)
    by_columns = isinstance(matrix, KhatriRao)
    if not by_columns:
        pairs = [(identity(a), identity(c))] if isinstance(W, sp.Identity) else halves(W)
        for C, D in pairs:
            if shape(C) == (b, a) and shape(D) == (d, c):
                return product(traced(multiplied(D, B)), C), product(traced(multiplied(C, A)), D)
    chain = split(W)[1]
    for k in range(len(chain) + 1) if chain else ():
        column, row = (joined(part) if part else None for part in (chain[:k], chain[k:]))
        if (shape(row)[0] if row is not None else shape(column)[1]) == 1:
            # vᵀ(A ⊗ B)u = tr(VᵀBUAᵀ), with u = vec U and v = vec V.
            u, v = (identity(ONE) if m is None else m for m in (column, row))
            U, V = diagonal(u) if by_columns else unvec(u, d, b), unvec(transpose(v), c, a)
            return multiplied(*map(transpose, (U, B)), V), multiplied(U, *map(transpose, (A, V)))
    i, j, p = index(a), index(b), index(c)
    q = j if by_columns else index(d)
    weight = element(W, j if by_columns else j * d + q, i * c + p)
    of_A, of_B = contract(times(weight, element(B, p, q)), p), times(weight, element(A, i, j))
    if not by_columns:
        of_A, of_B = contract(of_A, q), contract(of_B, j)
    return matrix_of(of_A, j, i), matrix_of(contract(of_B, i), q, p)


def _frechet(function: Any, E: Any) -> Any:
    """The derivative of a power or the exponential of A, in the direction E."""
    A, rest = function.args[0], function.args[1:]
    scalar, unit = unscaled(E)
    if scalar == 0 or _commutes(unit, unscaled(A)[1]):
        return multiplied(E, *((rest[0], power(A, rest[0] - 1)) if rest else [function]))
    # It is the corner of the same function of [A E; 0 A] (Mathias, 1996).
    one, zero = identity(shape(A)[0]), term(ZERO, (), shape(A))
    doubled = raw(type(function), sp.BlockMatrix([[A, unit], [zero, A]]), *rest)
    return product(scalar, sp.BlockMatrix([[one, zero]]), doubled, sp.BlockMatrix([[zero], [one]]))


def _commutes(E: Any, A: Any) -> bool:
    """Whether E is visibly a function of A."""
    if A in (E, product(-ONE, E)):
        return True
    if len(terms(E)) > 1:
        return all(_commutes(unscaled(part)[1], A) for part in terms(E))
    chain, own = split(E)[1], split(A)[1]
    if not chain or own and chain[: len(own)] == own:
        return not chain[len(own) :] or _commutes(joined(chain[len(own) :]), A)
    if len(chain) > 1:
        return _commutes(chain[0], A) and _commutes(joined(chain[1:]), A)
    return isinstance(E, sp.MatPow | MatrixExponential) and _commutes(unscaled(E.args[0])[1], A)
