"""Linear algebra on 2-D object arrays: exact for Fractions, and otherwise in mpmath.

Exact results settle ties and singular matrices, which rounding cannot. Nothing here uses the
normal form of the calculus, so test points are a second route to whatever that proves.
"""

import math
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp
from sympy.polys.matrices import DomainMatrix
from sympy.polys.matrices.exceptions import DMNonInvertibleMatrixError

from postselect.checking.failures import Undefined, Unsettled
from postselect.checking.noise import MOST_BITS, inexact, rescaled, shaken
from postselect.numeric.arrays import Array

_HIGHEST_POWER = 512
_fractions = np.frompyfunc(Fraction, 2, 1)
_inexact, _rescaled = (np.frompyfunc(f, 1, 1) for f in (inexact, rescaled))
conjugate = np.frompyfunc(lambda x: x.conjugate(), 1, 1)


def is_rational(*arrays: Any) -> bool:
    return all(type(x) is Fraction for array in arrays for x in np.ravel(array))


def filled(shape: Any, number: int) -> Array:
    return np.full(shape, Fraction(number), dtype=object)


def diagonal(entries: Any) -> Array:
    result = filled((len(entries),) * 2, 0)
    np.fill_diagonal(result, entries)
    return result


def identity(size: int) -> Array:
    return diagonal(filled(size, 1))


def combined(operation: Any, *parts: Any) -> Array:
    """An operation on entries, such as a sum or a Kronecker product."""
    if is_rational(*parts):
        return np.asarray(reduce(operation, parts))
    arrays = (np.asarray(_inexact(part), dtype=object) for part in parts)
    return np.asarray(_rescaled(reduce(operation, arrays)))


def require_shape(is_right: bool) -> None:
    if not is_right:
        raise Undefined("the shapes do not fit")


def _over_one_denominator(a: Array) -> tuple[Array, int]:
    common = math.lcm(*(x.denominator for x in a.flat))
    whole = [x.numerator * (common // x.denominator) for x in a.flat]
    return np.array(whole, dtype=object).reshape(a.shape), common


def _in_sympy(a: Array) -> tuple[DomainMatrix, int]:
    whole, common = _over_one_denominator(a)
    return DomainMatrix.from_list(whole.tolist(), sp.ZZ), common


def _from_mpmath(matrix: Any) -> Array:
    return np.asarray(_rescaled(np.array(matrix.tolist(), dtype=object)))


def _in_mpmath(a: Array) -> Any:
    return mp.matrix(_inexact(a).tolist())


def product(a: Array, b: Array) -> Array:
    require_shape(a.shape[1] == b.shape[0])
    if is_rational(a, b):
        (a, below), (b, beneath) = _over_one_denominator(a), _over_one_denominator(b)
        return np.asarray(_fractions(a @ b, below * beneath))
    rows, columns = _inexact(a).tolist(), _inexact(b.T).tolist()
    return np.array([[rescaled(mp.fdot(r, c)) for c in columns] for r in rows], dtype=object)


def trace(a: Array) -> Any:
    require_shape(a.shape[0] == a.shape[1])
    entries = a.diagonal()
    return sum(entries, Fraction()) if is_rational(entries) else shaken(mp.fsum(_inexact(entries)))


def determinant(a: Array) -> Any:
    require_shape(a.shape[0] == a.shape[1])
    if is_rational(a):
        matrix, common = _in_sympy(a)
        return Fraction(int(matrix.det()), common ** len(a))
    try:
        return shaken(mp.mpmathify(mp.det(_in_mpmath(a))))
    except TypeError:  # How mpmath meets a column of zeros.
        return Fraction()


def inverse(a: Array) -> Array:
    require_shape(a.shape[0] == a.shape[1])
    try:
        if is_rational(a):
            matrix, common = _in_sympy(a)
            above, below = matrix.inv_den()
            whole = np.array([[int(x) for x in row] for row in above.to_list()], dtype=object)
            return np.asarray(_fractions(whole * common, int(below)))
        result = _from_mpmath(mp.inverse(_in_mpmath(a)))
    except (DMNonInvertibleMatrixError, ZeroDivisionError, TypeError):
        raise Undefined("a matrix is singular") from None
    if (largest(result) * largest(a)) ** 2 * mp.eps > 1:
        raise Undefined("a matrix is singular")
    return result


def largest(a: Any) -> Any:
    return max((abs(inexact(x)) for x in np.ravel(a)), default=mp.zero)


def pivots(a: Array) -> list[int]:
    """The first columns that span all the others."""
    if is_rational(a):
        return list(_in_sympy(a)[0].rref_den()[2])
    rest, floor, found = _inexact(a), largest(a) * mp.sqrt(mp.eps), []
    for k in range(a.shape[1]):
        row = max(range(len(rest)), key=lambda i: abs(rest[i, k]))
        if abs(rest[row, k]) > floor:
            found.append(k)
            rest = rest - np.outer(rest[:, k] / rest[row, k], rest[row])
    return found


def pseudo_inverse(a: Array) -> Array:
    """R(CAR)⁻¹C, where the rows of C and the columns of R span those of Aᴴ."""
    if not (columns := pivots(a)):
        return filled(a.T.shape, 0)
    left, right = conjugate(a[:, columns].T), conjugate(a[pivots(a.T)].T)
    return reduce(product, [right, inverse(reduce(product, [left, a, right])), left])


def power(a: Array, exponent: Any) -> Array:
    require_shape(a.shape[0] == a.shape[1])
    if type(exponent) is not Fraction or exponent.denominator > 1:
        return _spectral_power(a, inexact(exponent))
    if exponent < 0:
        a, exponent = inverse(a), -exponent
    if exponent <= 1:
        return a if exponent else identity(len(a))
    if exponent > _HIGHEST_POWER:
        a = _inexact(a)
    half = power(product(a, a), Fraction(exponent // 2))
    return product(half, a) if exponent % 2 else half


def _spectral_power(a: Array, exponent: Any) -> Array:
    """The principal power, through the eigenvalues."""
    floor = largest(a) * mp.sqrt(mp.eps)
    is_hermitian = largest(_inexact(a) - conjugate(_inexact(a.T))) <= floor
    roots, vectors = (mp.eigh if is_hermitian else mp.eig)(_in_mpmath(a))[:2]
    basis = _from_mpmath(vectors)
    # Rounding must not move an eigenvalue off zero, or to one side of the branch cut.
    powers = [mp.power(mp.chop(root, floor), exponent) for root in roots]
    if not all(map(mp.isfinite, powers)):
        raise Undefined("a matrix is singular")
    return reduce(product, [basis, diagonal(powers), inverse(basis)])


def exponential(a: Array) -> Array:
    require_shape(a.shape[0] == a.shape[1])
    if largest(a) > MOST_BITS:
        raise Unsettled("a number is too large to compute with")
    return _from_mpmath(mp.expm(_in_mpmath(a)))


def eigenvalues(a: Array) -> list[Any]:
    """Of the Hermitian part, from the least."""
    matrix = _in_mpmath(a)
    return list(mp.eigh((matrix + matrix.H) / 2, eigvals_only=True))


def is_negligible(gap: Array, beside: Array) -> bool:
    if is_rational(gap):
        return not gap.any()
    return bool(largest(gap) <= mp.sqrt(mp.eps) * (1 + largest(beside)))


def definiteness(a: Array, beside: Array) -> int:
    """1 if the matrix is positive definite, 0 if it is only semidefinite, and otherwise −1."""
    if a.shape != a.T.shape or not is_negligible(a - conjugate(a.T), beside):
        return -1
    if not is_rational(a):
        least = eigenvalues(a)[0]
        return 0 if is_negligible(np.array(least), beside) else int(mp.sign(least))
    # The roots are real, so none is negative just when the coefficients alternate in sign.
    signed = [(-1) ** k * c for k, c in enumerate(_in_sympy(a)[0].charpoly())]
    return -1 if min(signed) < 0 else int(signed[-1] > 0)
