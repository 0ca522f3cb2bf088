"""Exact test matrices of a declared structure: generic ones, and the forms where claims break."""

import random
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.polys.matrices import DomainMatrix

from postselect.numeric.arrays import Array
from postselect.symbolic.matrices import structure

# Each turns a generic matrix of small whole numbers into one of the same shape.
FORMS: dict[str, Callable[[Array], Array]] = {
    "generic": lambda a: a,
    "identity": lambda a: np.eye(*a.shape),
    "rank one": lambda a: np.outer(a[:, 0] + 10, a[0] - 1 / 2) * 2,
    "ones": lambda a: np.ones(a.shape),
    "graded": lambda a: np.eye(*a.shape) * 100.0 ** (np.arange(a.shape[1]) % 3),
    "alternating": lambda a: np.eye(*a.shape) * (-1) ** np.arange(a.shape[1]),
    "nilpotent": lambda a: np.triu(a, 1),
    "skew": lambda a: a - a.T if a.shape == a.T.shape else -np.abs(a.real),
    "zero": lambda a: np.zeros(a.shape),
}


class Draw:
    """Matrices with real and imaginary parts up to `reach`."""

    def __init__(self, source: random.Random, reach: int, is_complex: bool):
        self.source, self.reach, self.is_complex = source, reach, is_complex

    def _filled(self, rows: int, cols: int) -> Array:
        choices = range(-self.reach, self.reach + 1)
        real, imaginary = np.reshape(
            self.source.choices(choices, k=2 * rows * cols), (2, rows, cols)
        )
        return np.asarray(real + 1j * imaginary * self.is_complex)

    def matrix(self, symbol: Any, shape: tuple[int, int], form: str, scale: Any) -> Any:
        """A value for the symbol, as near the form as its declaration allows."""
        a = FORMS[form](self._filled(*shape))
        if structure.is_positive_definite(symbol):
            a = a if form in ("identity", "graded") else a @ a.conj().T + np.eye(len(a))
        elif structure.is_hermitian(symbol):
            a = a @ a.conj().T if form == "rank one" else a + a.conj().T
        return _exact(a, scale)

    def gram(self, size: int, rank: int) -> Any:
        a = self._filled(size, rank)
        return _exact(a @ a.conj().T)

    def orthonormal(self, rows: int, cols: int) -> Any:
        """Orthonormal columns, or rows if they are fewer. By Cayley's transform, so rational."""
        size = max(rows, cols)
        a, unit = self._filled(size, size), np.eye(size)
        skew, signs = a - a.conj().T, np.diag(self.source.choices((-1, 1), k=size))
        rotation = _in_field(unit + skew).inv() * _in_field((unit - skew) @ signs)
        return sp.ImmutableMatrix(rotation.to_Matrix()[:rows, :cols])

    def idempotent(self, within: Any, rank: int | None, is_orthogonal: bool) -> Any:
        """A projection onto part of the range of `within`, or None."""
        rank = self.source.randint(min(1, within.cols), within.cols) if rank is None else rank
        if not 0 <= rank <= within.cols or not within.cols:
            return None
        if not rank:
            return sp.ImmutableMatrix.zeros(within.rows)
        basis = _in_field(within) * _in_field(self._filled(within.cols, rank))
        dual = _in_field(basis.to_Matrix().H if is_orthogonal else self._filled(rank, within.rows))
        if not (dual * basis).det():
            return None
        return sp.ImmutableMatrix((basis * (dual * basis).inv() * dual).to_Matrix())


@lru_cache(maxsize=4096)
def _entry(number: complex, scale: Any) -> Any:
    return sp.S(int(number.real)) * scale + sp.I * (sp.S(int(number.imag)) * scale)


def _exact(a: Array, scale: Any = 1) -> Any:
    return sp.ImmutableMatrix(*a.shape, [_entry(complex(x), scale) for x in a.flat])


def _in_field(a: Any) -> DomainMatrix:
    matrix = _exact(a) if isinstance(a, np.ndarray) else a
    return DomainMatrix.from_Matrix(matrix).convert_to(sp.QQ_I).to_dense()
