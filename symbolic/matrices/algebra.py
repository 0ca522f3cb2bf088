"""Matrix operations that take and return the normal form.

A matrix in normal form is a sum of terms, each a scalar times a chain of factors. Like terms are
collected, and 1 × 1 stretches of a chain become scalars. A sum inside a chain is one factor, so
that a residual such as x − Hθ is never multiplied out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cmp_to_key
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.operators import Commutation, MatrixExponential, PseudoInverse
from postselect.symbolic.matrices.structure import is_hermitian, is_projector, is_real, is_symmetric
from postselect.symbolic.matrices.trees import (
    Explicit,
    children,
    explicit,
    free,
    is_matrix,
    mapped,
    raw,
    remembered,
)

Chain = tuple[Any, ...]
ZERO, ONE = sp.S.Zero, sp.S.One
_order = cmp_to_key(sp.Basic.compare)


@remembered
def shape(matrix: Any) -> tuple[Any, Any]:
    rows, cols = matrix.shape
    return sp.S(rows), sp.S(cols)


def identity(n: Any) -> Any:
    return raw(sp.Identity, n)


def ones(rows: Any, cols: Any) -> Any:
    return identity(ONE) if rows == cols == 1 else raw(sp.OneMatrix, rows, cols)


def times(*factors: Any) -> Any:
    """A product of scalars in which powers of one base merge, as exp(a)·exp(b) to exp(a + b)."""
    result = sp.Mul(*factors)
    if not result.is_Mul:
        return result
    powers = defaultdict(list)
    for factor in result.args:
        base, exponent = (factor, ONE) if factor.is_Number else factor.as_base_exp()
        powers[base].append(exponent)
    if len(powers) < len(result.args):
        result = sp.Mul(*(base ** sp.Add(*exponents) for base, exponents in powers.items()))
    # 2·(a/2 − b/2)·c is (a − b)·c.
    number = result.as_coeff_Mul(rational=True)[0]
    for factor in result.args if result.is_Mul and abs(number.p) > 1 else ():
        content, whole = factor.primitive() if factor.is_Add else (ONE, factor)
        if content.q > 1 and number.p % content.q == 0:
            return times(content, whole, *(other for other in result.args if other != factor))
    # exp(−a)·(exp(a + b) + c) would be ∞·0 where exp(b) + c·exp(−a) is finite.
    factors = sp.Mul.make_args(result)
    scale = next((factor for factor in factors if isinstance(factor, sp.exp)), None)
    opposite = {-part for part in _exponents(scale)} if scale else set()
    for factor in factors if opposite else ():
        if factor.is_Add and opposite & _exponents(factor):
            rest = (other for other in factors if other not in (factor, scale))
            return sp.Mul(*rest, sp.Add(*(times(scale, part) for part in factor.args)))
    return result


@remembered
def _exponents(scalar: Any) -> frozenset[Any]:
    """The terms in the exponentials of a polynomial in exponentials."""
    if isinstance(scalar, sp.exp):
        return frozenset(sp.Add.make_args(scalar.exp))
    return frozenset().union(
        *map(_exponents, scalar.args if scalar.is_Add or scalar.is_Mul else ())
    )


@remembered
def split(matrix: Any) -> tuple[Any, Chain]:
    """The scalar and the chain of a matrix taken as one term. The identity's chain is empty."""
    if isinstance(matrix, sp.ZeroMatrix):
        return ZERO, ()
    parts = matrix.args if isinstance(matrix, sp.MatMul) else (matrix,)
    scalar, parts = (ONE, parts) if is_matrix(parts[0]) else (parts[0], parts[1:])
    return scalar, tuple(part for part in parts if not isinstance(part, sp.Identity))


def terms(matrix: Any) -> tuple[Any, ...]:
    """The summands of a matrix. A sum of rows is stored as a transposed sum of columns."""
    if isinstance(matrix, sp.Transpose) and isinstance(matrix.arg, sp.MatAdd):
        return tuple(map(transpose, matrix.arg.args))
    return matrix.args if isinstance(matrix, sp.MatAdd) else (matrix,)


def term(scalar: Any, chain: Chain, size: tuple[Any, Any]) -> Any:
    """The inverse of `split`."""
    if scalar == 0:
        return raw(sp.ZeroMatrix, *size)
    parts = (() if scalar == 1 else (scalar,)) + (chain or (identity(size[0]),))
    return parts[0] if len(parts) == 1 else raw(sp.MatMul, *parts)


def joined(chain: Chain) -> Any:
    """A stretch of a chain as a matrix."""
    return chain[0] if len(chain) == 1 else raw(sp.MatMul, *chain)


def add(matrices: Iterable[Any]) -> Any:
    matrices = list(matrices)
    size = shape(matrices[0])
    if any(shape(matrix) != size for matrix in matrices):
        raise InputError(f"cannot add matrices of shapes {[shape(m) for m in matrices]}")
    if size[0] == 1 and size[1] != 1:
        return transpose(add(map(transpose, matrices)))
    pairs = [split(part) for matrix in matrices for part in terms(matrix)]
    inner = {c: [split(t) for t in terms(c[0])] for _, c in pairs if len(c) == 1}
    seen = Counter(c for chain in {c for _, c in pairs} for _, c in inner.get(chain, [(1, chain)]))
    like = defaultdict(list)
    for scalar, chain in pairs:
        # A scaled sum opens up only to meet like terms, and never if it may be a residual.
        parts = inner.get(chain, ())
        meets = (size[1] != 1 or scalar.is_Number) and any(seen[c] > 1 for _, c in parts)
        if len(parts) > 1 and (meets or scalar in (1, -1)):
            for part_scalar, part_chain in parts:
                like[part_chain].append(times(scalar, part_scalar))
        else:
            like[chain].append(scalar)
    collected = {chain: sp.Add(*scalars) for chain, scalars in like.items()}
    written = [c for c in collected if len(c) == 1 and isinstance(c[0], Explicit)]
    if len(written) > 1:
        scaled = [_scaled_entries(collected.pop(chain), chain[0]) for chain in written]
        total = explicit(
            size[0], size[1], (sp.Add(*entries) for entries in zip(*scaled, strict=True))
        )
        collected[(total,)] = ZERO if _is_zero(total) else ONE
    chains = [chain for chain, scalar in collected.items() if scalar != 0]
    minus = {chain: collected[chain].could_extract_minus_sign() for chain in chains}
    chains.sort(key=lambda chain: (len(chain), minus[chain], [_order(factor) for factor in chain]))
    if len(chains) < 2:
        return term(collected[chains[0]], chains[0], size) if chains else term(ZERO, (), size)
    common = collected[chains[0]]
    if common not in (1, -1) and all(collected[c] in (common, -common) for c in chains):
        signs = [term(ONE if collected[c] == common else -ONE, c, size) for c in chains]
        return term(common, (raw(sp.MatAdd, *signs),), size)
    return raw(sp.MatAdd, *(term(collected[chain], chain, size) for chain in chains))


def _scaled_entries(scalar: Any, matrix: Any) -> list[Any]:
    return [entry if entry == 0 else times(scalar, entry) for entry in children(matrix)]


def _is_zero(factor: Any) -> bool:
    return isinstance(factor, Explicit) and all(entry == 0 for entry in children(factor))


@remembered
def product(*items: Any) -> Any:
    """The product of scalars and at least one matrix."""
    scalars: list[Any] = []
    factors: list[Any] = []
    size = None
    for item in items:
        if not is_matrix(item):
            scalars.append(item)
            continue
        if size and size[1] != shape(item)[0]:
            raise InputError(f"cannot multiply matrices of shapes {size} and {shape(item)}")
        size = ((size or shape(item))[0], shape(item)[1])
        scalar, chain = split(item)
        scalars.append(scalar)
        factors.extend(chain)
    assert size is not None
    if 0 in scalars or any(map(_is_zero, factors)) or any(0 in shape(factor) for factor in factors):
        return term(ZERO, (), size)
    chain = tuple(factors)
    for k in range(len(chain)):
        if found := _shorter(chain, k):
            start, stop, middle = found
            return product(*scalars, *chain[:start], *middle, *chain[stop:])
    scalar = times(*scalars)
    if len(chain) == 1 and scalar == -1 and len(terms(chain[0])) > 1:
        return add(product(scalar, part) for part in terms(chain[0]))
    return term(scalar, chain, size)


def _shorter(chain: Chain, k: int) -> tuple[int, int, Chain] | None:
    """A stretch of the chain around factor k, and something simpler that equals it."""
    factor = chain[k]
    if len(chain) == 1:
        return None
    if shape(factor)[0] == 1:
        stop = next((m + 1 for m in range(k, len(chain)) if shape(chain[m])[1] == 1), None)
        if stop and stop - k < len(chain):
            return k, stop, (trace(joined(chain[k:stop])), identity(ONE))
    parts = terms(factor)
    if len(parts) > 1 and split(parts[0])[0].could_extract_minus_sign():
        flipped = product(-ONE, factor)
        if not split(terms(flipped)[0])[0].could_extract_minus_sign():
            return k, k + 1, (-ONE, flipped)
    for before, after, value in _absorbed(factor):
        start, stop = k - len(before), k + 1 + len(after)
        if start >= 0 and chain[start:stop] == (*before, factor, *after):
            return start, stop, (term(value, (), shape(joined(chain[start:stop]))),)
    if k + 1 < len(chain) and (merged := _merged(factor, chain[k + 1])) is not None:
        return k, k + 2, (merged,)
    return None


@remembered
def _absorbed(factor: Any) -> list[tuple[Chain, Chain, Any]]:
    """Neighbours, before and after, with which this factor makes the identity (1) or zero (0)."""
    if isinstance(factor, sp.Inverse):
        chain = split(factor.arg)[1]
        return [(chain, (), ONE), ((), chain, ONE)]
    flipped = isinstance(factor, sp.Transpose)
    base = factor.arg if flipped else factor
    if not is_projector(base) or base.annihilates is None:
        return []
    both = list(base.args[4])
    right = both if is_real(base) else [both[flipped]]
    left = both if is_real(base) else [both[not flipped]]
    return [((), split(m)[1], ZERO) for m in right] + [
        (split(transpose(m))[1], (), ZERO) for m in left
    ]


def _merged(left: Any, right: Any) -> Any:
    if isinstance(left, Explicit) and isinstance(right, Explicit):
        columns = list(zip(*right.tolist(), strict=True))
        entries = (
            sp.Add(*(times(a, b) for a, b in zip(row, column, strict=True) if a != 0 and b != 0))
            for row in left.tolist()
            for column in columns
        )
        return explicit(left.rows, right.cols, entries)
    if isinstance(left, sp.OneMatrix) and isinstance(right, sp.OneMatrix):
        return product(left.cols, ones(left.rows, right.cols))
    if left == right and is_projector(left.arg if isinstance(left, sp.Transpose) else left):
        return left
    if is_projector(left) != is_projector(right):
        P, other = (left, right) if is_projector(left) else (right, left)
        related = {P} | (set() if P.annihilates is None else free(P.annihilates))
        if len(terms(other)) > 1 and related & free(other):
            opened = add(product(a, b) for a in terms(left) for b in terms(right))
            if len(terms(opened)) < len(terms(other)) and _no_sum(opened):
                return opened
    return None


def _no_sum(matrix: Any) -> bool:
    return len(terms(matrix)) > 1 or all(len(terms(f)) == 1 for f in split(matrix)[1])


@remembered
def transpose(matrix: Any) -> Any:
    rows, cols = shape(matrix)
    if isinstance(matrix, sp.Transpose):
        return matrix.arg
    if isinstance(matrix, sp.MatMul):
        scalar, chain = split(matrix)
        return product(scalar, identity(cols), *map(transpose, reversed(chain)))
    if isinstance(matrix, sp.MatAdd) and (cols != 1 or rows == 1):
        return add(map(transpose, matrix.args))
    if isinstance(matrix, sp.Identity | sp.DiagMatrix) or is_symmetric(matrix):
        return matrix
    if isinstance(matrix, sp.ZeroMatrix | sp.OneMatrix):
        return raw(type(matrix), cols, rows)
    if isinstance(matrix, sp.Inverse):
        return inverse(transpose(matrix.arg))
    if isinstance(matrix, sp.MatPow):
        return raw(sp.MatPow, transpose(matrix.base), matrix.exp)
    if isinstance(matrix, sp.KroneckerProduct | MatrixExponential | PseudoInverse):
        return mapped(transpose, matrix)
    if isinstance(matrix, Commutation):
        return Commutation(*reversed(matrix.args))
    if isinstance(matrix, sp.HadamardProduct):
        return hadamard(map(transpose, matrix.args))
    if isinstance(matrix, Explicit):
        return matrix.T
    if isinstance(matrix, sp.BlockMatrix):
        columns = zip(*matrix.blocks.tolist(), strict=True)
        return sp.BlockMatrix([list(map(transpose, column)) for column in columns])
    if isinstance(matrix, sp.Adjoint):
        return raw(sp.Adjoint, transpose(matrix.arg))
    return matrix if rows == cols == 1 else raw(sp.Transpose, matrix)


def conjugate_symbol(symbol: Any) -> Any:
    if is_real(symbol):
        return symbol
    return transpose(symbol) if is_hermitian(symbol) else raw(sp.Adjoint, transpose(symbol))


@remembered
def inverse(matrix: Any) -> Any:
    size = shape(matrix)
    scalar, chain = split(matrix)
    if scalar == 0 and size[0] != 0:
        raise InputError("the expression inverts a zero matrix")
    if size[0] == 1:
        return product(1 / trace(matrix), identity(ONE))
    if scalar == 0:
        return matrix
    if scalar != 1 or not chain:
        return product(1 / scalar, inverse(joined(chain)) if chain else identity(size[0]))
    if len(chain) > 1 and all(shape(factor) == size for factor in chain):
        return product(*map(inverse, reversed(chain)))
    if isinstance(matrix, sp.Inverse):
        return matrix.arg
    if isinstance(matrix, Explicit) and matrix.is_diagonal() and 0 not in matrix.diagonal():
        return mapped(lambda entry: entry if entry == 0 else 1 / entry, matrix)
    return raw(sp.Inverse, matrix, -ONE)


def hadamard(matrices: Iterable[Any]) -> Any:
    matrices = list(matrices)
    if len(matrices) == 1:
        return matrices[0]
    size = shape(matrices[0])
    scalars, chains = zip(*map(split, matrices), strict=True)
    factors = sorted((term(ONE, chain, size) for chain in chains), key=_order)
    return product(*scalars, raw(sp.HadamardProduct, *factors))


def _preferred(chains: Iterable[Chain]) -> Chain:
    def key(chain: Chain) -> Any:
        flips = [isinstance(factor, sp.Transpose) for factor in chain]
        return sum(flips), [_order(factor) for factor in chain]

    return min(chains, key=key)


@remembered
def trace(matrix: Any) -> Any:
    """The trace, which is also how a 1 × 1 matrix becomes a scalar."""
    if len(terms(matrix)) > 1:
        return sp.Add(*map(trace, terms(matrix)))
    scalar, chain = split(matrix)
    if not chain:
        return scalar * shape(matrix)[0]
    if scalar != 1:
        return times(scalar, trace(joined(chain)))
    if len(chain) == 1:
        if isinstance(matrix, Explicit):
            return sp.Add(*(matrix[k, k] for k in range(matrix.rows)))
        if isinstance(matrix, sp.OneMatrix):
            return matrix.rows
        if shape(matrix)[0] == 1:
            return raw(MatrixElement, matrix, ZERO, ZERO)
        base = matrix.arg if isinstance(matrix, sp.Transpose) else matrix
        if is_projector(base) and base.rank is not None:
            return base.rank
    turns = [chain[k:] + chain[:k] for k in range(len(chain))]
    turns = [turn for turn in turns if shape(turn[0])[0] == 1] or turns
    for turn in turns:
        shorter = product(*turn)
        if len(split(shorter)[1]) < len(chain):
            return trace(shorter)
    mirrored = [split(transpose(joined(turn))) for turn in turns]
    best = _preferred(turns + [turn for sign, turn in mirrored if sign == 1])
    return raw(sp.Trace, joined(best))


@remembered
def determinant(matrix: Any) -> Any:
    size = shape(matrix)
    scalar, chain = split(matrix)
    if size[0] == 1:
        return trace(matrix)
    if not chain:
        return scalar ** size[0]
    if scalar != 1:
        return times(scalar ** size[0], determinant(joined(chain)))
    if len(chain) > 1 and all(shape(factor) == size for factor in chain):
        return times(*map(determinant, chain))
    if isinstance(matrix, sp.Inverse):
        return 1 / determinant(matrix.arg)
    return raw(sp.Determinant, _preferred([(matrix,), (transpose(matrix),)])[0])
