"""Gaussian expectations of a polynomial times the exponential of a quadratic, at one point.

The exponential only shifts and rescales the law, and a sparse Gauss–Hermite rule is exact for the
polynomial. So the result has all its digits, however far out in the tail the mass lies.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from mpmath import mp

from postselect.checking import arrays
from postselect.checking.failures import Diverges, Undefined, Unsettled
from postselect.checking.noise import rescaled
from postselect.numeric.arrays import Array, to_mpmath

Function = Callable[[Array], Any]
_MOST_NODES = 400


def cholesky(cov: Array) -> Array:
    try:
        factor = mp.cholesky(mp.matrix(to_mpmath(cov).tolist()))
    except (ValueError, ZeroDivisionError):
        raise Undefined("a covariance is not positive definite") from None
    return np.array(factor.tolist(), dtype=object)


def coloured(z: Array, laws: Sequence[tuple[Array, int, bool]]) -> list[Array]:
    """Draws of each (Cholesky factor, columns, is complex), from standard normal numbers."""
    found = []
    for factor, columns, is_complex in laws:
        size = len(factor) * columns
        white, z = z[:size], z[size:]
        if is_complex:
            white, z = (white + z[:size] * mp.j) / mp.sqrt(2), z[size:]
        found.append(arrays.product(factor, white.reshape(-1, columns)))
    return found


def mean(f: Function, degree: int, q: Function, q_degree: int, size: int, is_analytic: bool) -> Any:
    """E[f(z)·exp(q(z))] for `size` standard normals. An analytic f can take a complex shift."""
    shift, factor, weight = _tilt(q, q_degree, size)
    if degree and not is_analytic and not _is_real(shift):
        raise Unsettled("an expectation has a complex exponent beside a conjugate")
    total = 0
    for place, share in _rule(size, degree // 2, mp.prec):
        z = sum((factor[:, k] * x for k, x in place), shift)
        total = total + to_mpmath(f(z)) * rescaled(share)
    return total * weight


def _is_real(a: Array) -> bool:
    return arrays.is_negligible(a - arrays.conjugate(a), a)


def _tilt(q: Function, degree: int, size: int) -> tuple[Array, Array, Any]:
    """The mean, the Cholesky factor and the mass of the standard density times exp(q)."""
    units, origin = to_mpmath(np.eye(size)), to_mpmath(np.zeros(size))
    level = q(origin)
    if not degree:
        return origin, units, mp.exp(level)
    ahead = np.array([q(unit) for unit in units], dtype=object) - level
    if degree == 1:
        return ahead, units, mp.exp(level + mp.fdot(ahead, ahead) / 2)
    if size**2 > 2 * _MOST_NODES:
        raise Unsettled("an expectation has too many variables")
    precision = units.copy()
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        precision[i, j] -= q(units[i] + units[j]) - level - ahead[i] - ahead[j]
        precision[j, i] = precision[i, j]
    if not _is_real(precision):
        raise Unsettled("an expectation has a complex quadratic exponent")
    precision = np.frompyfunc(mp.re, 1, 1)(precision)
    if (least := arrays.eigenvalues(precision)[0]) < mp.sqrt(mp.eps):
        kind = Diverges if least < -mp.sqrt(mp.eps) else Undefined
        raise kind("an expectation is infinite")
    slope, cov = ahead - (1 - precision.diagonal()) / 2, arrays.inverse(precision)
    shift, factor = cov @ slope, cholesky(cov)
    return shift, factor, mp.exp(level + mp.fdot(slope, shift) / 2) * mp.fprod(factor.diagonal())


@lru_cache(maxsize=256)
def _rule(size: int, half: int, bits: int) -> list[tuple[Any, Any]]:
    """Nodes, as (axis, coordinate) pairs, and weights, exact to the degree 2·half + 1.

    A monomial with a nonzero mean holds at most `half` variables, so it is enough to combine
    product rules on that many axes, by inclusion and exclusion.
    """
    roots, masses = mp.gauss_quadrature(half + 1, "hermite")
    line = [
        (mp.chop(x * mp.sqrt(2)), w / mp.sqrt(mp.pi)) for x, w in zip(roots, masses, strict=True)
    ]
    most = min(half, size)
    if math.comb(size, most) * sum(x != 0 for x, _ in line) ** most > _MOST_NODES:
        raise Unsettled("an expectation has too many variables")
    weights: dict[Any, Any] = defaultdict(int)
    for count in range(most + 1):
        spare = most - count
        repeats = (-1) ** spare * math.comb(size - count - 1, spare) if spare else 1
        for axes in itertools.combinations(range(size), count) if repeats else ():
            for choice in itertools.product(line, repeat=count):
                place = tuple((k, x) for k, (x, _) in zip(axes, choice, strict=True) if x)
                weights[place] += repeats * mp.fprod(w for _, w in choice)
    return list(weights.items())
