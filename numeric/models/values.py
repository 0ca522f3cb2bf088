"""A user's {symbol: value}, checked against what the models declare."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, as_array, whole_number
from postselect.numeric.bridge.declarations import check_values
from postselect.numeric.models.arithmetic import floats
from postselect.numeric.models.model import NumericModel
from postselect.numeric.precision import own_precision
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import nodes
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

_DIGITS = 300
"""Irrational values, such as π/4, are held to this many digits unless more are asked for."""


def read_values(
    given: Any, models: Sequence[Model], others: Any = (), dps: int | None = None
) -> dict[Any, Any]:
    """Values by the models' own symbols. A key is a symbol, its name, its square or a Matrix.

    Keys that the models do not use are dropped. A scalar symbol may have an array of values.
    """
    if not isinstance(given, Mapping):
        raise InputError(
            f"values must be a dict from symbols to numbers, not {type(given).__name__}"
        )
    parts = [part for model in models for part in model.parts]
    symbols = {s for model in models for s in (*model.symbols, *model.blocks)} | set(others)
    symbols |= {part.whole for part in parts}
    is_complex = any(model.complex for model in models)
    values: dict[Any, Any] = {}
    pairs = list(given.items())
    for key, value in pairs:
        if isinstance(key, sp.MatrixBase | tuple):
            entries = np.ravel(np.array(value, dtype=object))
            if len(entries) != len(key):
                raise InputError(f"{key} needs {len(key)} values, not {len(entries)}")
            pairs.extend(zip(key, entries, strict=True))
        elif isinstance(key, sp.Pow) and key.exp == 2:
            pairs.append((key.base, np.frompyfunc(sp.sqrt, 1, 1)(_numbers(key, value, False, dps))))
        else:
            name = str(key).lstrip("_") if isinstance(key, sp.Dummy) else str(key)
            matches = [key] if key in symbols else [s for s in symbols if _name(s) == name]
            if len(matches) > 1:
                raise InputError(
                    f"several symbols are called {name}; use the symbol itself as the key"
                )
            values |= {symbol: _numbers(symbol, value, is_complex, dps) for symbol in matches}
    check_values(frozenset(values), _sizes(values, models) | values)
    for model in models:
        _check_covariates(model, values)
    for part in parts:
        if (value := values.get(part.whole)) is not None:
            value = value[part.place] if part.place else value
            values[part.block] = (
                _packed(part.whole, value) if part.is_packed else _parts(value)[part.is_imaginary]
            )
    return values


_name = lru_cache(maxsize=2**14)(str)


def _parts(value: Any) -> list[Array]:
    """The real and the imaginary part, exact if `value` is."""
    value = np.asarray(value)
    if value.dtype != object:
        return [value.real, value.imag]
    split = np.frompyfunc(
        lambda x: x.as_real_imag() if isinstance(x, sp.Expr) else (x.real, x.imag), 1, 2
    )
    return [np.asarray(part, object) for part in split(value)]


def _packed(whole: sp.MatrixSymbol, value: Array) -> Array:
    """The free real numbers of a matrix, row by row, as a column."""
    i, j = np.indices(value.shape)
    is_free = [j >= i, j > i] if structure.is_hermitian(whole) else [i >= 0, i >= 0]
    is_free[1] = is_free[1] & structure.is_complex(whole)
    return np.stack(_parts(value), axis=-1)[np.stack(is_free, axis=-1)][:, None]


def _numbers(symbol: Any, value: Any, is_complex: bool, dps: int | None) -> Array:
    """`value` as an array, exact if it came so, that agrees with the symbol's declaration."""
    name, is_array = str(symbol), isinstance(symbol, sp.MatrixSymbol | sp.IndexedBase)
    entries = value if isinstance(value, np.ndarray) else np.asarray(value, dtype=object)
    if entries.size and isinstance(entries.flat[0], str):
        raise InputError(f"{name} must be numeric, not text")
    number = as_array(value, name, allow_complex=True)
    is_real = (
        structure.is_real(symbol) or not isinstance(symbol, sp.MatrixSymbol) and symbol.is_real
    )
    may_be_complex = structure.is_complex(symbol) or (is_complex and is_array and not is_real)
    if np.iscomplexobj(number) and not may_be_complex:
        if number.imag.any():
            raise InputError(f"{name} is real here; declare it with complex=True or complex_matrix")
        value = number = number.real
    if np.asarray(value).dtype != object:
        return np.asarray(value)

    def held(entry: Any) -> Any:
        if not isinstance(entry, sp.Expr) or entry.is_Rational:
            return entry
        with own_precision(digits := max(_DIGITS, (dps or 0) + 50)):
            return entry._to_mpmath(4 * digits)

    return np.asarray(np.frompyfunc(held, 1, 1)(np.asarray(value)), dtype=object)


def _sizes(values: dict[Any, Array], models: Sequence[Model]) -> dict[Any, int]:
    """Make the values of matrices 2-D, in place, and return the sizes."""
    matrices = [symbol for symbol in values if isinstance(symbol, sp.MatrixSymbol)]
    shapes = [getattr(model.data, "shape", None) or () for model in models]
    shapes += [(model.draws.count,) for model in models if model.draws]
    sizes = {
        size: whole_number(number.item(), str(size))
        for size in named_symbols(*shapes, *(matrix.shape for matrix in matrices)) & set(values)
        for number in floats(values[size]).flat
    }
    for matrix in matrices:
        value = values[matrix]
        if value.ndim < 2:
            value = values[matrix] = value.reshape((1, -1) if matrix.rows == 1 else (-1, 1))
        for size, number in zip(matrix.shape, value.shape, strict=False):
            if size.is_Symbol:
                sizes.setdefault(size, number)
        wanted = tuple(sp.S(size).xreplace(sizes) for size in matrix.shape)
        if value.ndim != 2 or any(
            sp.S(a).is_number and a != b for a, b in zip(wanted, value.shape, strict=True)
        ):
            raise InputError(f"{matrix} must have shape {wanted}, not {value.shape}")
    return sizes


def _check_covariates(model: Model, values: dict[Any, Array]) -> None:
    """Each has one entry for each draw. Columns are made flat, in place."""
    count, axes = _covariates(model)
    lengths = {}
    for base, value in (NumericModel(model, values).values if axes else {}).items():
        if base not in axes:
            continue
        if axes[base] == 1 and value.ndim == 2 and 1 in value.shape:
            value = values[base] = value.ravel()
        if value.ndim != axes[base]:
            entry = "number" if axes[base] == 1 else "row"
            raise InputError(f"{base} needs one {entry} for each draw, not shape {value.shape}")
        lengths[base] = len(value)
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{base} has {length}" for base, length in lengths.items())
        raise InputError(f"the covariates need equally many values, but {listed}")
    for base, length in lengths.items():
        draws = np.max(floats(values.get(count, count if count.is_Integer else 0)), initial=0)
        if length < draws or (count.is_Integer and length > draws):
            raise InputError(f"the covariate {base} has {length} values for {draws:.0f} draws")


@lru_cache(maxsize=256)
def _covariates(model: Model) -> tuple[sp.Expr, dict[Any, int]]:
    """The number of draws, and the axes of each array that is read only at the draw's own row."""
    one = model.single or model
    if one.draws is not None:
        count, parts = one.draws.count, [one.draws.term]
    elif one.mean is not None:
        count, parts = one.mean.rows, [one.mean, one.cov]
    else:
        return sp.S.Zero, {}
    entries = [node for part in parts for node in nodes(part) if isinstance(node, sp.Indexed)]
    others = {entry.base for entry in entries if entry.indices[0] != INDEX}
    return sp.S(count), {e.base: len(e.indices) for e in entries if e.base not in others}


def parameter_vector(numeric: NumericModel) -> Array:
    """The values of the model's own parameters, as a flat object array."""
    blocks = numeric.model.blocks
    theta = np.array(
        [x for block in blocks for x in np.ravel(numeric.values[block]).tolist()], dtype=object
    )
    if np.iscomplexobj(floats(theta)):
        raise InputError(
            "parameters are real; declare a complex one with complex=True or complex_matrix"
        )
    if not numeric.admits(floats(theta)):
        raise InputError(f"the values of {list(blocks)} are outside the model's bounds")
    return theta
