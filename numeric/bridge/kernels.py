"""The array functions that generated code calls. `numpy_source` copies those it needs.

A matrix is an array whose last two axes are rows and columns. Before them come the batch axes,
and before those one axis for each index of a sum that is under way.
"""

from typing import Any

import numpy as np
from scipy import linalg, special

from postselect.symbolic.errors import InputError


def array(value: Any) -> Any:
    value = np.asarray(value)
    return value if value.dtype.char in "dD" else value.astype(np.result_type(value, float))


def number(value: Any) -> Any:
    return array(value)[()]


def whole(value: Any, name: str) -> Any:
    value = np.asarray(value, dtype=float)
    if (value != np.round(value)).any():
        raise InputError(f"{name} is a size or an index, and must be a whole number")
    return value.astype(int)[()]


def size(value: Any, name: str) -> int:
    if np.ndim(value) or value < 0:
        raise InputError(f"{name} is a size: give one whole number, zero or more")
    return int(whole(value, name))


def axes(value: Any, count: int, name: str) -> Any:
    if value.ndim < count:
        raise InputError(f"{name} has shape {value.shape}; give it at least {count} axes")
    return value


def length(vectors: list[Any], name: str, strict: bool) -> int:
    """The common length of vectors, some of which may be (n, 1) columns."""
    shapes: list[Any] = [vector.shape or (1,) for vector in vectors]
    plain = [shape[-1] for shape in shapes if shape[-1] != 1 or len(shape) == 1]
    if not plain and strict and any(shape[-2] != 1 for shape in shapes):
        raise InputError(
            f"{name} has shape {shapes[0]}, which may be one column or a batch of vectors of "
            "length 1; give a 1-D array, or make the length an argument"
        )
    return plain[0] if plain else 1


def column(value: Any, n: int, name: str) -> Any:
    if (value.shape[-1:] or (1,)) == (n,):
        return value.reshape(*value.shape[:-1], n, 1)
    return shaped(value, (n, 1), name, f"a vector of length {n} in its last axis")


def shaped(value: Any, shape: tuple[int, ...], name: str, wanted: str = "") -> Any:
    if value.shape[value.ndim - len(shape) :] != shape:
        wanted = wanted or f"shape {shape} in its last axes"
        raise InputError(f"{name} has shape {value.shape}, but the other sizes call for {wanted}")
    return value


def batch_shape(names: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    distinct = set(shapes) - {()}
    try:
        return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
    except ValueError:
        raise InputError(f"the batch shapes {shapes} of {names} do not broadcast") from None


def result(value: Any, shape: tuple[int, ...]) -> Any:
    value = array(value)
    return (value if value.shape == shape else np.broadcast_to(value, shape)).copy()[()]


def real_only(value: Any) -> Any:
    if not np.iscomplexobj(value):
        return value
    if (abs(value.imag) > 1e-10 * abs(value.real)).any():
        raise InputError(
            "a complex value reached a function of real numbers; declare complex symbols with "
            "complex_matrix or Symbol(..., complex=True) before differentiating"
        )
    return value.real


def span(count: Any, depth: int) -> Any:
    """The values of an index, along an axis that has `depth` axes after it."""
    if np.min(count, initial=0) < 0 or np.max(count, initial=0) > 10**8:
        raise InputError(f"a sum must have between 0 and 10⁸ terms, not {count}")
    return np.arange(np.max(count, initial=0)).reshape((-1,) + (1,) * depth)


def along(value: Any, k: Any, count: Any, filler: float) -> Any:
    """The terms of a sum or product over k, on the first axis."""
    value = np.where(k < count, value, filler) if np.ndim(count) else array(value)
    return np.broadcast_to(value, np.broadcast_shapes(value.shape, k.shape))


def table(value: Any, i: Any, j: Any) -> Any:
    value = array(value)
    value = np.broadcast_to(value, np.broadcast_shapes(value.shape, i.shape, j.shape))
    value = np.moveaxis(value, (0, 1), (-2, -1))
    while value.ndim > 2 and len(value) == 1:
        value = value[0]
    return value


def take(value: Any, *where: Any) -> Any:
    """Entries of the last axes, with NaN where an index is out of range."""
    batch, sizes = value.shape[: -len(where)], value.shape[-len(where) :]
    inside: Any = True
    for k, n in zip(where, sizes, strict=True):
        inside = inside & (k >= 0) & (k < n)
    if not np.all(inside):
        padded = np.pad(value, [(0, 0)] * len(batch) + [(0, 1)] * len(sizes))
        return np.where(inside, take(padded, *(np.where(inside, k, 0) for k in where)), np.nan)
    k = np.asarray(where[0])
    if len(where) == 1 and k.ndim > len(batch) and k.size == len(k):
        shape = k.shape[: k.ndim - len(batch)] + batch
        return np.moveaxis(value, -1, 0)[k.ravel()].reshape(shape)
    return value[(*np.indices(batch, sparse=True), *where)]


def matrix(entries: list[Any], rows: int, cols: int) -> Any:
    entries = [array(entry) for entry in entries]
    batch = np.broadcast_shapes(*{entry.shape for entry in entries})
    value = np.empty((*batch, rows * cols), np.result_type(float, *{e.dtype for e in entries}))
    for k, entry in enumerate(entries):
        value[..., k] = entry
    return value.reshape(*batch, rows, cols)


def blocks(rows: list[list[Any]]) -> Any:
    batch = np.broadcast_shapes(*(block.shape[:-2] for row in rows for block in row))
    return np.block([[np.broadcast_to(b, batch + b.shape[-2:]) for b in row] for row in rows])


def scale(factor: Any, value: Any) -> Any:
    return np.asarray(factor)[..., None, None] * value


def dot(left: Any, right: Any) -> Any:
    # One large product is much faster than a batch of small ones.
    if left.ndim == 2 and right.ndim > 2 and right.shape[-1] == 1:
        return (right[..., 0] @ left.T)[..., None]
    if right.ndim == 2 and left.ndim > 2 and left.shape[-2] == 1:
        return (left[..., 0, :] @ right)[..., None, :]
    if left.shape[-1] == 1:
        return left * right
    return left @ right


def solve(left: Any, right: Any, strict: bool = False) -> Any:
    """left⁻¹ right, with NaN where `left` is singular. With `strict`, it must keep six digits."""
    if left.ndim == 2 and right.ndim > 2 and right.size:
        wide = np.moveaxis(right, -2, 0)
        solution = solve(left, wide.reshape(len(left), -1), strict)
        return np.moveaxis(solution.reshape(wide.shape), 0, -2)
    if strict and left.shape[-1] > 1 and right.size:
        return checked_solve(left, right)
    try:
        return np.linalg.solve(left, right)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(left)[0] == 0)[..., None, None]
        solution = np.linalg.solve(np.where(singular, np.eye(left.shape[-1]), left), right)
        return np.where(singular, np.nan, solution)


def checked_solve(left: Any, right: Any) -> Any:
    """Two more right-hand sides, which cost little, grow if `left` is nearly singular."""
    n = left.shape[-1]
    rows = (np.abs(left).reshape(-1, n) @ np.ones(n)).reshape(left.shape[:-1])
    probes = np.stack([rows * np.cos(np.arange(k, k + n) ** 2.0) for k in (1, n + 1)], axis=-1)
    if right.shape[-1] > 4 * n:
        solution, grown = solve(left, right), solve(left, probes)
    else:
        solution, grown = np.split(solve(left, blocks([[right, probes]])), [-2], axis=-1)
    if (is_large := np.abs(grown) > 1e7).any():
        suspect = is_large.any(axis=(-2, -1))
        left = np.broadcast_to(left, (*suspect.shape, n, n))[suspect]
        # The condition number under the best scaling of rows and columns.
        growth = np.nan_to_num(np.abs(np.linalg.inv(left)) @ np.abs(left))
        if (condition := np.abs(np.linalg.eigvals(growth)).max()) > 1e10:
            raise InputError(
                f"a matrix is singular or nearly so (condition number {condition:.0e}), "
                "so its inverse or determinant would keep under six digits; use lambdify with dps="
            )
    return solution


def slogdet(value: Any, strict: bool = False) -> Any:
    """The sign and log size of a determinant. With `strict`, it must be zero or keep six digits."""
    sign, size = np.linalg.slogdet(value)
    if strict and value.shape[-1] > 1 and np.any(sign != 0):
        regular = value[sign != 0]
        checked_solve(regular, regular[..., :0])
    return sign, size


def matrix_power(value: Any, exponent: Any) -> Any:
    if np.ndim(exponent):
        raise InputError("the exponent of a matrix must be one number, not a batch")
    if exponent == round(exponent):
        base = value if exponent >= 0 else solve(value, np.eye(value.shape[-1]))
        return np.linalg.matrix_power(base, abs(round(exponent)))
    return linalg.fractional_matrix_power(value, exponent)


def phase(value: Any) -> Any:
    """exp(value) / |exp(value)|."""
    return np.exp(1j * value.imag) if np.iscomplexobj(value) else 1


def log_erfc(value: Any) -> Any:
    return special.log_ndtr(-np.sqrt(2) * value) + np.log(2)


def dirac(value: Any) -> Any:
    return np.where(value == 0, np.nan, 0 * value)


def lower_gamma(a: Any, x: Any) -> Any:
    return special.gamma(a) * special.gammainc(a, x)


def upper_gamma(a: Any, x: Any) -> Any:
    return np.where(a == 0, special.exp1(x), special.gamma(a) * special.gammaincc(a, x))


def lambert(value: Any) -> Any:
    root = special.lambertw(value)
    return root if np.iscomplexobj(value) else np.where(root.imag == 0, root.real, np.nan)
