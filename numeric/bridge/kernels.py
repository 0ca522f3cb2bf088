"""The array functions that generated code calls. `numpy_source` copies those it needs.

A matrix is an array whose last two axes are rows and columns. Before them come the batch axes,
and before those one axis for each index of a sum that is under way.
"""

from typing import Any

import numpy as np
from scipy import linalg

from postselect.symbolic.errors import InputError, LimitError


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


def as_axes(value: Any, count: int, name: str) -> Any:
    value = array(value)
    if value.ndim < count:
        raise InputError(f"{name} has shape {value.shape}; give it at least {count} axes")
    return value


def length(name: str, strict: bool, *vectors: Any) -> int:
    """The common length of vectors, some of which may be (n, 1) columns."""
    shapes: list[Any] = [vector.shape or (1,) for vector in vectors]
    plain = [shape[-1] for shape in shapes if shape[-1] != 1 or len(shape) == 1]
    if not plain and strict and any(shape[-2] != 1 for shape in shapes):
        raise InputError(
            f"{name} has shape {shapes[0]}, which may be one column or a batch of vectors of "
            "length 1; give a 1-D array, or make the length an argument"
        )
    return plain[0] if plain else 1


def as_column(value: Any, n: int, name: str) -> Any:
    if (value.shape[-1:] or (1,)) == (n,):
        return value.reshape(*value.shape[:-1], n, 1)
    check_shape(value, name, n, 1, wanted=f"a vector of length {n} in its last axis")
    return value


def check_shape(value: Any, name: str, *shape: int, wanted: str = "") -> None:
    if value.shape[value.ndim - len(shape) :] != shape:
        wanted = wanted or f"shape {shape} in its last axes"
        raise InputError(f"{name} has shape {value.shape}, but the other sizes call for {wanted}")


def batch_shape(names: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    distinct = set(shapes) - {()}
    try:
        return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
    except ValueError:
        raise InputError(f"the batch shapes {shapes} of {names} do not broadcast") from None


def result(value: Any, batch: tuple[int, ...], *sizes: int) -> Any:
    value, shape = array(value), batch + sizes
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


def span(count: Any, axis: int, batch: tuple[int, ...]) -> Any:
    """The values of an index, along the axis that is `axis` places before the batch."""
    least = most = count
    if isinstance(count, np.ndarray):
        least, most = count.min(initial=0), count.max(initial=0)
    if least < 0:
        raise InputError(f"a sum must have zero or more terms, not {count}")
    if most > 10**8:
        raise LimitError(f"a sum has {most} terms, past the limit of 10⁸")
    return np.arange(most).reshape((-1,) + (1,) * (len(batch) + axis - 1))


def along(value: Any, k: Any, count: Any, filler: float) -> Any:
    """The terms of a sum or product over k, on the first axis."""
    value = np.where(k < count, value, filler) if np.ndim(count) else array(value)
    if value.ndim == k.ndim and len(value) == len(k):
        return value
    return np.broadcast_to(value, np.broadcast_shapes(value.shape, k.shape))


def sum_over(value: Any, k: Any, count: Any) -> Any:
    return number(along(value, k, count, 0).sum(0, initial=0))


def prod_over(value: Any, k: Any, count: Any) -> Any:
    return number(along(value, k, count, 1).prod(0, initial=1))


def max_over(value: Any, k: Any, count: Any) -> Any:
    return number(along(value, k, count, -np.inf).max(0, initial=-np.inf))


def add_up(vector: Any) -> Any:
    return number(vector.sum(-1))


def table(value: Any, i: Any, j: Any) -> Any:
    value = array(value)
    if value.ndim != i.ndim or value.shape[:2] != (len(i), len(j)):
        value = np.broadcast_to(value, np.broadcast_shapes(value.shape, i.shape, j.shape))
    value = value.transpose(*range(2, value.ndim), 0, 1)
    while value.ndim > 2 and len(value) == 1:
        value = value[0]
    return value


def run_of(vector: Any, k: Any) -> Any:
    """take(vector, k) for the whole index k of a sum, without a copy."""
    if len(k) > vector.shape[-1] or k.ndim < vector.ndim:
        return take(vector, k)
    part = vector[..., : len(k)].transpose(-1, *range(vector.ndim - 1))
    return part.reshape(k.shape[: k.ndim - vector.ndim + 1] + vector.shape[:-1])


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


def matrix(rows: int, cols: int, *numbers: Any) -> Any:
    entries = [array(entry) for entry in numbers]
    batch = np.broadcast_shapes(*{entry.shape for entry in entries})
    value = np.empty((*batch, rows * cols), np.result_type(float, *{e.dtype for e in entries}))
    for k, entry in enumerate(entries):
        value[..., k] = entry
    return value.reshape(*batch, rows, cols)


def blocks(width: int, *parts: Any) -> Any:
    batch = np.broadcast_shapes(*(part.shape[:-2] for part in parts))
    full = [np.broadcast_to(part, batch + part.shape[-2:]) for part in parts]
    return np.block([full[k : k + width] for k in range(0, len(full), width)])


def vec(value: Any) -> Any:
    return value.mT.reshape(*value.shape[:-2], value.shape[-2] * value.shape[-1], 1)


def unvec(value: Any, rows: int, cols: int) -> Any:
    return value.reshape(*value.shape[:-2], cols, rows).mT


def commutation(m: int, n: int) -> Any:
    return array(np.eye(m * n)[np.arange(m * n).reshape(n, m).T.ravel()])


def kronecker(left: Any, right: Any) -> Any:
    value = left[..., :, None, :, None] * right[..., None, :, None, :]
    *batch, m, p, n, q = value.shape
    return value.reshape(*batch, m * p, n * q)


def khatri_rao(left: Any, right: Any) -> Any:
    value = left[..., :, None, :] * right[..., None, :, :]
    *batch, m, p, n = value.shape
    return value.reshape(*batch, m * p, n)


def scale(factor: Any, value: Any) -> Any:
    return np.asarray(factor)[..., None, None] * value


def dot(left: Any, right: Any) -> Any:
    # One large product is much faster than a batch of small ones.
    if left.ndim == 2 and right.ndim > 2 and right.shape[-1] == 1:
        return (right[..., 0] @ left.T)[..., None]
    if right.ndim == 2 and left.ndim > 2 and left.shape[-2] == 1:
        return (left[..., 0, :] @ right)[..., None, :]
    if right.ndim == 2 and left.ndim > 2 and left.size and left.flags.c_contiguous:
        return (left.reshape(-1, len(right)) @ right).reshape(*left.shape[:-1], right.shape[-1])
    if left.shape[-1] == 1:
        return left * right
    return left @ right


def weighted_dot(left: Any, weights: Any, right: Any) -> Any:
    """left diag(weights) right."""
    (m, n), p = left.shape[-2:], right.shape[-1]
    if left.ndim == right.ndim == 2 and weights.size > n * min(m, p):
        # Only the weights vary, so the whole batch is one product with a table of pairs.
        pairs = (left.T[:, :, None] * right[:, None, :]).reshape(n, m * p)
        return (weights[..., 0] @ pairs).reshape(*weights.shape[:-2], m, p)
    return dot(left * weights.mT, right) if m <= p else dot(left, weights * right)


def diagonal_of_product(left: Any, right: Any) -> Any:
    if left.dtype.hasobject or right.dtype.hasobject:
        return (left * right.mT).sum(-1)
    return np.einsum("...ij,...ji->...i", left, right)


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
        solution, grown = np.split(solve(left, blocks(2, right, probes)), [-2], axis=-1)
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


def pseudo_inverse(value: Any, strict: bool = False) -> Any:
    """Singular values lost in rounding count as 0. With `strict`, the rest must keep six digits."""
    is_finite = np.isfinite(value).all(axis=(-2, -1), keepdims=True)
    left, sizes, right = np.linalg.svd(np.where(is_finite, value, 0), full_matrices=False)
    kept = sizes > max(value.shape[-2:]) * np.finfo(float).eps * sizes[..., :1]
    if strict and (kept & (sizes < 1e-10 * sizes[..., :1])).any():
        raise InputError("the rank of a matrix is unclear in float64; use lambdify with dps=")
    weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=kept)
    return np.where(is_finite, (left * weights[..., None, :] @ right).conj().mT, np.nan)


def matrix_exponential(value: Any) -> Any:
    return linalg.expm(value)


def matrix_power(value: Any, exponent: Any) -> Any:
    if np.ndim(exponent) == 0 and exponent % 1 == 0:
        base = value if exponent >= 0 else solve(value, np.eye(value.shape[-1]))
        return np.linalg.matrix_power(base, abs(round(exponent)))

    def one(base: Any, power: Any) -> Any:
        if not (np.isfinite(base).all() and np.isfinite(power)):
            return base * np.nan
        if power % 1 == 0:
            return matrix_power(base, power)
        return linalg.fractional_matrix_power(base, power)

    powers = np.vectorize(one, [complex], signature="(n,n),()->(n,n)")(value, exponent)
    is_real = not np.any(abs(powers.imag) > 1e-12 * abs(powers).max((-2, -1), keepdims=True))
    return powers.real if is_real and not np.iscomplexobj(value) else powers
