"""Checked input, in either arithmetic: float64 arrays, or object arrays of mpmath numbers."""

import datetime
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
from numpy.typing import NDArray

from postselect.numeric.precision import own_precision
from postselect.symbolic.errors import InputError, LimitError

Array = NDArray[Any]

GUARD_DIGITS = 15
MAX_DIGITS = 2000

_TIMES = "it holds dates or durations; divide by a unit, as in (t - t[0]) / np.timedelta64(1, 's')"
_NOT_NUMBERS: dict[Any, str] = {
    type(None): "it holds None",
    **dict.fromkeys((str, bytes), "it holds text"),
    **dict.fromkeys((np.datetime64, np.timedelta64, datetime.date, datetime.timedelta), _TIMES),
}


@contextmanager
def working_digits(dps: int | None) -> Iterator[None]:
    """Compute with `dps` digits and some to spare, whatever other threads do meanwhile."""
    if dps is None:
        yield
        return
    dps = whole_number(dps, "dps", most=MAX_DIGITS)
    with own_precision(dps + GUARD_DIGITS):
        yield


def is_exact(*arrays: Any) -> bool:
    """Whether any of these holds mpmath numbers."""
    return any(np.asarray(array).dtype == object for array in arrays)


def to_mpmath(value: Any) -> Array:
    """An object array of mpmath numbers. Floats keep their exact binary value."""
    return np.asarray(np.frompyfunc(_number, 1, 1)(np.asarray(value, dtype=object)), dtype=object)


def _number(value: Any) -> Any:
    if isinstance(value, Fraction):
        return mpmath.mpf(value.numerator) / value.denominator
    return mpmath.mpmathify(value.item() if isinstance(value, np.generic) else value)


def exp(value: Any) -> Any:
    return np.frompyfunc(mpmath.exp, 1, 1)(value) if is_exact(value) else np.exp(value)


def log(value: Any) -> Any:
    return np.frompyfunc(mpmath.log, 1, 1)(value) if is_exact(value) else np.log(value)


def stack_parts(values: Array, axis: int = -1) -> Array:
    """Real parts, then imaginary parts."""
    if not is_exact(values):
        return np.concatenate([values.real, values.imag], axis=axis)
    parts = (np.frompyfunc(part, 1, 1)(values) for part in (mpmath.re, mpmath.im))
    return np.concatenate(list(parts), axis=axis)


def join_parts(values: Array) -> Array:
    half = values.shape[-1] // 2
    return values[..., :half] + 1j * values[..., half:]


def is_masked(value: Any) -> bool:
    """Whether any entry is masked. NumPy drops the masks of arrays inside a list."""
    if isinstance(value, list | tuple):
        nested = any(issubclass(k, list | tuple | np.ndarray) for k in set(map(type, value)))
        return nested and any(map(is_masked, value))
    return bool(np.ma.is_masked(value))


def as_array(value: Any, name: str, *, exact: bool = False, allow_complex: bool = False) -> Array:
    """`value` as finite numbers; with `exact`, as mpmath numbers at the working precision."""
    if is_masked(value):
        raise InputError(f"{name} has masked entries; remove or fill them")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "US":
            raise TypeError("it holds text")
        if array.dtype.kind in "mM":
            raise TypeError(_TIMES)
        if array.dtype.kind not in "biufc":
            for kind in set(map(type, array.flat)):
                if issubclass(kind, tuple(_NOT_NUMBERS)):
                    raise TypeError(next(v for k, v in _NOT_NUMBERS.items() if issubclass(kind, k)))
            with own_precision(GUARD_DIGITS):  # SymPy's numbers evaluate in mpmath.
                array = array.astype(object).astype(complex)
            array = array if array.imag.any() else array.real
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error})") from error
    if array.dtype.kind == "c" and not allow_complex:
        raise InputError(f"{name} is complex; give real numbers")
    array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    if not np.isfinite(array).all():
        where = f" at index {np.argwhere(~np.isfinite(array))[0].tolist()}" if array.ndim else ""
        raise InputError(f"{name} is NaN or infinite{where}; give finite numbers")
    return to_mpmath(value) if exact else array


def as_vector(
    value: Any, name: str, size: int, *, exact: bool = False, allow_complex: bool = False
) -> Array:
    """A copy of shape (size,), from that shape, a column or a lone number."""
    vector = as_array(value, name, exact=exact, allow_complex=allow_complex)
    if vector.size != size or vector.shape not in ((), (size,), (size, 1)):
        raise InputError(f"{name} must have shape ({size},), not {vector.shape}")
    return vector.flatten()


def as_given(value: Any, name: str) -> Any:
    """A checked copy that is float64, unless it holds Fractions or mpmath numbers for `dps`."""
    rounded = as_array(value, name)
    given = np.array(value if is_exact(value) else rounded)
    return given if given.ndim else given.item()


def positive_number(value: Any, name: str, *, allow_zero: bool = False) -> float:
    number = as_array(value, name)
    if number.ndim or number < 0 or (number == 0 and not allow_zero):
        wanted = "zero or a positive number" if allow_zero else "a positive number"
        raise InputError(f"{name} must be {wanted}, not {value!r}")
    return float(number)


def noise_level(sigma: Any) -> float:
    value = positive_number(sigma, "sigma")
    if not 1e-100 <= value <= 1e100:
        raise LimitError(f"sigma must lie between 1e-100 and 1e100, not {value:g}; change units")
    return value


def whole_number(value: Any, name: str, *, least: int = 1, most: int | None = None) -> int:
    try:
        # 1e6 is how people write a million.
        number = int(value) if isinstance(value, float) and value.is_integer() else value
        number = operator.index(number)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise LimitError(f"{name} is {number:,}, past the limit of {most:,}")
    return number
