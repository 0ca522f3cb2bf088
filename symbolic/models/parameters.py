"""A model's parameters: reading them, making them real scalars, and how they enter a formula."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.structure import is_complex, is_hermitian, real_matrix
from postselect.symbolic.matrices.trees import free, index, nodes, raw, tabulated


class Part(NamedTuple):
    """`block` is the real or imaginary part of `whole[place]`; or, if packed, all of `whole`."""

    block: Any
    whole: Any
    place: tuple[int, ...]
    is_imaginary: bool

    @property
    def is_packed(self) -> bool:
        """Whether `block` is the column of the free entries of a matrix of symbolic size."""
        return not self.place and self.whole.is_Matrix and self.whole.cols != 1


def as_symbols(given: Any, name: str) -> tuple[Any, ...]:
    """A flat tuple of Symbols and MatrixSymbols."""
    if isinstance(given, sp.Symbol | sp.MatrixSymbol):
        return (given,)
    if not isinstance(given, list | tuple | sp.Tuple | sp.MatrixBase | np.ndarray):
        raise InputError(f"{name} must be Symbols or MatrixSymbols in a list, not {given!r}")
    found = tuple(symbol for item in given for symbol in as_symbols(item, name))
    if len(set(found)) < len(found):
        raise InputError(f"{name} lists a symbol twice")
    return found


def real_parts(whole: Any, by_entry: bool = False) -> tuple[Any, list[Part]]:
    """A parameter in terms of real Symbols or real columns, and what each of those is."""
    parts: list[Part] = []

    def real(place: tuple[int, ...], two: bool) -> Any:
        name = whole.name + (
            "_" + "_".join(map(str, place[: 2 - (whole.cols == 1)])) if place else ""
        )
        pair = [f"{name}_re", f"{name}_im"] if two else [name]
        is_column = whole.is_Matrix and not place
        made = [real_matrix(n, whole.rows) if is_column else sp.Symbol(n, real=True) for n in pair]
        parts.extend(Part(block, whole, place, bool(k)) for k, block in enumerate(made))
        return made[0] + sp.I * made[1] if two else made[0]

    if whole.is_Symbol or (whole.cols == 1 and not (by_entry or is_hermitian(whole))):
        return real((), True) if is_complex(whole) else whole, parts
    if not all(sp.S(size).is_Integer for size in whole.shape):
        return _packed(whole)
    entries: dict[Any, Any] = {}
    for i, j in product(*map(range, whole.shape)):
        if is_hermitian(whole) and j < i:
            entries[i, j] = sp.conjugate(entries[j, i])
        else:
            entries[i, j] = real((i, j), is_complex(whole) and not (is_hermitian(whole) and i == j))
    return sp.ImmutableMatrix(*whole.shape, list(entries.values())), parts


def _packed(whole: Any) -> tuple[Any, list[Part]]:
    """The same entries in the same order as at a numeric size, in one column."""
    (rows, cols), i, j = whole.shape, *map(index, whole.shape)
    width = 1 + is_complex(whole)
    size, place, sign = width * rows * cols, width * (i * cols + j), sp.S.One
    if is_hermitian(whole):
        low, gap, sign = sp.Min(i, j), abs(j - i), sp.sign(j - i)
        size, place = rows * (rows + 1) / 2, low * (2 * rows + 1 - low) / 2 + gap
        if width == 2:
            size, place = rows**2, low * (2 * rows - low) + 2 * gap - sign**2
    column = real_matrix(f"{whole.name}_entries", size)
    entry = raw(MatrixElement, column, place, sp.S.Zero)
    if width == 2:
        entry += sp.I * sign * raw(MatrixElement, column, place + sign**2, sp.S.Zero)
    return tabulated(entry, i, j), [Part(column, whole, (), False)]


def entries_of(blocks: Sequence[Any]) -> list[Any]:
    """The Symbols, and the entries of the columns, which must have numeric sizes."""
    return [entry for b in blocks for entry in ([b] if b.is_Symbol else b.as_explicit())]


def is_sized(block: Any) -> bool:
    return bool(block.is_Symbol or sp.S(block.rows).is_Integer)


def by_block(given: Any, blocks: Sequence[Any], name: str, depth: int = 0) -> tuple[Any, ...]:
    """((block, numbers), ...) from a dict or from a sequence. One entry has `depth` axes."""
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        given = [given] if len(blocks) == 1 or np.isscalar(given) else given
        if len(given) != len(blocks):
            raise InputError(f"{name} must be a dict by parameter, or have one entry for each")
        given = dict(zip(blocks, given, strict=True))
    known = {key: block for block in blocks for key in (block, block.name)}
    found = []
    for key, value in given.items():
        if key not in known:
            raise InputError(f"{name} names {key}, which is not a parameter")
        try:
            numbers = np.array(value, dtype=float).reshape(-1, depth + 1)
        except (TypeError, ValueError):
            raise InputError(
                f"{name} of {key} must be {'(low, high)' if depth else 'numeric'}"
            ) from None
        numbers = np.where(np.isnan(numbers), [-np.inf, np.inf], numbers) if depth else numbers
        if depth and np.any(numbers[:, 0] >= numbers[:, 1]):
            raise InputError(f"{name} of {key} must be (low, high), with low below high")
        found.append((known[key], tuple(numbers.ravel().tolist())))
    return tuple(found)


def named_symbols(*exprs: Any) -> set[Any]:
    """The free Symbols, MatrixSymbols and IndexedBases, with the symbols in their shapes."""
    whole = sp.Tuple(*exprs)
    shapes = [node.shape for node in nodes(whole) if isinstance(node, sp.MatrixSymbol)]
    return {symbol for symbol in free(sp.Tuple(whole, *shapes)) if not isinstance(symbol, sp.Idx)}


def degree(expr: Any, symbols: Sequence[Any]) -> float:
    """An upper bound on the polynomial degree in `symbols`; infinite if it is no polynomial."""
    if not symbols or not expr.has(*symbols):
        return 0
    if expr in symbols:
        return 1
    if isinstance(expr, sp.MatrixBase | sp.Add | sp.BlockMatrix):
        parts = expr if isinstance(expr, sp.MatrixBase) else expr.args
        return max(degree(part, symbols) for part in parts)
    if isinstance(expr, sp.Mul):
        return sum(degree(part, symbols) for part in expr.args)
    if isinstance(expr, sp.Pow | sp.MatPow) and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, symbols)
    if isinstance(expr, sp.FunctionMatrix):
        return degree(expr.lamda.expr, symbols)
    linear = MatrixElement | sp.Indexed | sp.Transpose | sp.Adjoint | sp.Trace | sp.Sum
    return degree(expr.args[0], symbols) if isinstance(expr, linear) else np.inf
