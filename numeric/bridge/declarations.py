"""Values against what was declared of their symbols. Simplification has relied on all of it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.bridge.running import runner
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import structure

_TOLERANCE = 1e-8
_FACTS: dict[str, Callable[[Any], Any]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonpositive": lambda x: x <= 0,
    "nonzero": lambda x: x != 0,
    "integer": lambda x: x % 1 == 0,
    "even": lambda x: x % 2 == 0,
    "odd": lambda x: x % 2 == 1,
}


def check_values(given: frozenset[Any], values: dict[Any, Any]) -> None:
    """Raise InputError unless each given symbol's value fits. `values` also holds the sizes."""
    for symbol, value in values.items():
        if isinstance(symbol, structure.Declared):
            _check_matrix(symbol, _floats(value), values)
        elif symbol in given and not isinstance(symbol, sp.MatrixSymbol) and symbol.is_real:
            _require(not _floats(value).imag.any(), symbol, "real")
            value = np.asarray(value)
            value = (
                np.frompyfunc(lambda x: getattr(x, "real", x), 1, 1)(value)
                if value.dtype.hasobject
                else value.real
            )
            for fact in _facts(symbol):
                _require(np.asarray(_FACTS[fact](value)).all(), symbol, fact)


@lru_cache(maxsize=1024)
def _facts(symbol: Any) -> list[str]:
    facts = [fact for fact in _FACTS if getattr(symbol, f"is_{fact}")]
    return [fact for fact in facts if not (symbol.is_positive and fact.startswith("non"))]


def _floats(value: Any) -> Any:
    value = np.asarray(value)
    return value.astype(complex) if value.dtype.hasobject else value


def _require(holds: Any, symbol: Any, what: str) -> None:
    if not holds:
        raise InputError(
            f"{symbol} is declared {what}, which its value does not fit; change one or the other"
        )


def _is_small(difference: Any, beside: Any) -> bool:
    def size(value: Any) -> Any:
        return abs(value).max(axis=(-2, -1), initial=0)

    return bool(np.all(size(difference) <= _TOLERANCE * size(beside)))


def _check_matrix(symbol: Any, value: Any, values: dict[Any, Any]) -> None:
    projector = structure.is_projector(symbol)
    # A projector of rank 0, computed, is rounding error alone.
    scale = np.ones((1, 1)) if projector else value
    if structure.is_real(symbol) and np.iscomplexobj(value):
        _require(_is_small(value.imag, scale), symbol, "real")
    if structure.is_hermitian(symbol):
        what = "symmetric" if structure.is_real(symbol) else "Hermitian"
        _require(_is_small(value - value.conj().mT, scale), symbol, what)
    if structure.is_positive_definite(symbol):
        try:
            np.linalg.cholesky(value)
        except np.linalg.LinAlgError:
            _require(False, symbol, "positive definite")
    if projector:
        # Two fixed irregular vectors test P² = P without an N³ product.
        once = value @ np.cos(np.outer(np.arange(1, value.shape[-1] + 1) ** 2, [1.0, 2.3]))
        _require(_is_small(value @ once - once, scale), symbol, "a projector")
        if (rank := _value_of(symbol.rank, values)) is not None:
            trace = np.trace(value, 0, -2, -1)
            _require(np.all(abs(trace - rank) < 1e-4), symbol, f"of rank {symbol.rank}")
        if (killed := _value_of(symbol.annihilates, values)) is not None:
            _require(
                _is_small(value @ killed, killed), symbol, f"to annihilate {symbol.annihilates}"
            )


def _value_of(expr: Any, values: dict[Any, Any]) -> Any:
    """The value of part of a declaration, or None if the arguments do not determine it."""
    if expr is None or not expr.free_symbols <= set(values):
        return None
    if expr in values:
        return _floats(values[expr])
    symbols = [symbol for symbol in values if expr.has(symbol)]
    arrays = [_floats(values[symbol]) for symbol in symbols]
    arrays = [a if a.imag.any() else a.real for a in arrays]
    arrays = [
        a[..., 0] if getattr(s, "cols", 0) == 1 else a for s, a in zip(symbols, arrays, strict=True)
    ]
    return runner(tuple(symbols), (expr,), (True,), ()).unchecked(*arrays)[0]
