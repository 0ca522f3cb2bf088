"""Projectors: those declared as symbols, and I − A(AᴴA)⁻¹Aᴴ, which results keep as one factor."""

from collections.abc import Iterator
from typing import Any

import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.algebra import (
    ONE,
    Chain,
    add,
    identity,
    inverse,
    joined,
    product,
    shape,
    split,
    terms,
    trace,
    transpose,
)
from postselect.symbolic.matrices.identities import idempotent_in, multiplied, traced
from postselect.symbolic.matrices.normal import adjoint, canonical, conjugate
from postselect.symbolic.matrices.operators import PseudoInverse
from postselect.symbolic.matrices.trees import (
    OPAQUE,
    as_expression,
    holds,
    is_matrix,
    mapped,
    remembered,
)


def projector(
    name: str, n: Any, rank: Any = None, annihilates: Any = None, complex: bool = False
) -> Any:
    """An orthogonal projector P, with trace `rank` and P·`annihilates` = 0.

    It is real, unless `complex` is set or the matrix that it annihilates is declared complex.
    """
    n = structure.as_size(n, "n")
    ranks = [] if rank is None else [structure.as_size(rank, "rank")]
    if ranks and (n - ranks[0]).is_negative:
        raise InputError(f"rank is {rank}, more than the size {n}")
    killed = []
    if annihilates is not None:
        if not isinstance(annihilates, sp.MatrixExpr | sp.MatrixBase) or annihilates.rows != n:
            raise InputError(f"annihilates must be a SymPy matrix with {n} rows")
        complex = complex or structure.is_complex(annihilates)
        normal = canonical(as_expression(annihilates))
        killed = [normal, conjugate(normal)]
    kind = structure.ComplexProjector if complex else structure.Projector
    return structure.declare(kind, name, n, n, sp.Tuple(*ranks), sp.Tuple(*killed))


def complement(A: Any, B: Any = None) -> Any:
    """I − A(BA)⁻¹B in normal form. By default B = Aᴴ, and this is the orthogonal projector."""
    A = canonical(A)
    B = adjoint(A) if B is None else canonical(B)
    return add([identity(shape(A)[0]), multiplied(-ONE, A, inverse(multiplied(B, A)), B)])


def is_orthogonal_complement(expr: Any) -> bool:
    """Whether any expression is I − Q, for a Q that is idempotent and Hermitian or symmetric."""
    if not isinstance(expr, sp.MatAdd) or not isinstance(expr.args[0], sp.Identity):
        return False
    P = canonical(expr)
    return idempotent_in(P) is not None and P in (adjoint(P), transpose(P))


@remembered
def collected(expr: Any) -> Any:
    """A normal form with each LR − LQR, for a projector Q, as L(I − Q)R."""
    if not holds(expr, sp.MatMul) or isinstance(expr, OPAQUE):
        return expr
    inside = mapped(collected, expr)
    expr = expr if inside == expr else canonical(inside)
    if not isinstance(expr, sp.Add):
        return expr
    parts = terms(expr) if is_matrix(expr) else expr.args
    for part in parts:
        for without, both in _in_term(part) if is_matrix(expr) else _in_traces(part):
            if without in parts and without != part:
                rest = [both, *(other for other in parts if other not in (part, without))]
                return collected(add(rest) if is_matrix(expr) else sp.Add(*rest))
    return expr


def _stretches(chain: Chain) -> Iterator[tuple[int, int, Any]]:
    """Where the chain holds a multiple cQ of a projector, and c."""
    for k, factor in enumerate(chain):
        if isinstance(factor, sp.Inverse):
            own = split(factor.arg)[1]
            sides = [(own[cut:], own[:cut]) for cut in range(1, len(own))]
        elif isinstance(factor, PseudoInverse) and split(factor.args[0])[0] == 1:
            own = split(factor.args[0])[1]
            sides = [(own, ()), ((), own)]
        else:
            if shape(factor)[1] == 1 and [shape(factor)[0]] == [
                f.cols for f in chain[k + 1 : k + 2]
            ]:
                yield k, k + 2, trace(product(chain[k + 1], factor))
            continue
        for before, after in sides:
            start, stop = k - len(before), k + 1 + len(after)
            if start >= 0 and chain[start:stop] == (*before, factor, *after):
                yield start, stop, ONE


def _in_term(part: Any) -> Iterator[tuple[Any, Any]]:
    """For the term −LQR, each pair LR and L(I − Q)R."""
    scalar, chain = split(part)
    for start, stop, multiple in _stretches(chain):
        if stop - start < len(chain) and multiple != 0:
            Q = product(1 / multiple, *chain[start:stop])
            one = identity(shape(Q)[0])
            without, both = (
                multiplied(-scalar * multiple, *chain[:start], middle, *chain[stop:])
                for middle in (one, add([one, product(-ONE, Q)]))
            )
            yield without, both


def _in_traces(part: Any) -> Iterator[tuple[Any, Any]]:
    for factor in sp.Mul.make_args(part):
        if isinstance(factor, sp.Trace):
            chain = split(factor.arg)[1]
            for k in range(len(chain) if shape(factor.arg)[0] != 1 else 1):
                for without, both in _in_term(joined(chain[k:] + chain[:k])):
                    yield part / factor * traced(without), part / factor * traced(both)
