"""What the names in generated Python mean: in float64, and on object arrays of mpmath numbers."""

import inspect
import operator
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import mpmath as mp
import numpy as np
from scipy import special

from postselect.numeric import linalg
from postselect.numeric.arrays import to_mpmath, working_digits
from postselect.numeric.bridge import kernels, scalar_kernels
from postselect.numeric.bridge.special_functions import IN_MPMATH, elementwise

# In float64 these give NaN, or refuse complex numbers, at some points where they have a value.
_PARTIAL = """beta binom erfinv erfcinv iv jv kv yv lambert lower_gamma upper_gamma polygamma zeta
spherical_bessel log_besseli log_besselk log_lowergamma log_uppergamma log_beta log_binomial"""


def home(name: str) -> Any:
    """The module that gives a name in generated code its float64 meaning, or None."""
    for module in (kernels, scalar_kernels):
        if inspect.isfunction(vars(module).get(name)):
            return module
    return (np if hasattr(np, name) else special) if name in IN_MPMATH else None


def _completed(quick: Callable[..., Any], exact: Callable[..., Any]) -> Callable[..., Any]:
    """`quick` where it has a value, and `exact` at the other points."""

    def function(*args: Any) -> Any:
        try:
            value = quick(*args)
        except TypeError:
            value = np.full(np.broadcast(*args).shape, np.nan, complex)
        if not (undefined := np.isnan(value)).any():
            return value
        args = np.broadcast_arrays(*args)
        undefined = undefined & np.isfinite(args).all(axis=0)
        value = np.array(value)
        with working_digits(25):
            value[undefined] = exact(*(arg[undefined] for arg in args))
        return value[()]

    return function


@cache
def float_names() -> dict[str, Any]:
    names = [*vars(kernels), *vars(scalar_kernels), *IN_MPMATH]
    found = {name: getattr(home(name), name) for name in names if home(name)}
    for name in _PARTIAL.split():
        found[name] = _completed(found[name], elementwise(IN_MPMATH[name]))
    return {"np": np, "pi": np.pi, **found}


def _each_matrix(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    vectorized = np.vectorize(function, otypes=[object], signature=signature)
    return lambda *matrices: vectorized(*map(to_mpmath, matrices))[()]


def _solve(left: Any, right: Any) -> Any:
    try:
        return linalg.solve(left, right)
    except np.linalg.LinAlgError:
        return np.full(right.shape, mp.nan, dtype=object)


def _slogdet(value: Any, strict: bool) -> tuple[Any, Any]:
    determinant = _each_matrix(linalg.exact_determinant, "(n,n)->()")(value)
    return elementwise(mp.sign)(determinant), elementwise(mp.log)(abs(determinant))


def _of_matrix(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    """A function of one mpmath matrix, and perhaps numbers, on batches of arrays."""

    def one(value: Any, *numbers: Any) -> Any:
        undefined = np.full(value.T.shape, mp.nan, dtype=object)
        if not value.size or not all(map(mp.isfinite, [*value.flat, *numbers])):
            return undefined
        try:
            found = function(mp.matrix(value.tolist()), *numbers)
        except (ZeroDivisionError, mp.libmp.NoConvergence):
            return undefined
        is_real = not any(isinstance(x, mp.mpc) for x in (*value.flat, *numbers))
        if is_real and max(abs(x.imag) for x in found) <= mp.sqrt(mp.eps) * mp.norm(found, "inf"):
            found = found.apply(mp.re)
        return np.array(found.tolist(), dtype=object)

    return _each_matrix(one, signature)


def _power(base: Any, exponent: Any) -> Any:
    if mp.isint(exponent):
        return base ** int(exponent)
    if base != base.H:
        return mp.powm(base, exponent)
    # mpmath's own iteration fails on a singular matrix.
    values, vectors = mp.eigh(base)
    noise = 1000 * mp.eps * mp.norm(values, "inf")
    return (
        vectors
        * mp.diag([(x if abs(x) > noise else 0 * x) ** exponent for x in values])
        * vectors.H
    )


def _pseudo_inverse(value: Any) -> Any:
    left, sizes, right = mp.svd(value)
    noise = 10**6 * mp.eps * max(sizes)
    return right.H * mp.diag([1 / size if size > noise else 0 for size in sizes]) * left.H


def _real_only(value: Any) -> Any:
    kernels.real_only(np.asarray(value).astype(complex))
    return elementwise(mp.re)(value)


@cache
def exact_names() -> dict[str, Any]:
    solve = _each_matrix(_solve, "(n,n),(n,m)->(n,m)")
    pseudo_inverse = _of_matrix(_pseudo_inverse, "(n,m)->(m,n)")
    names = {
        **vars(kernels),
        "pi": mp.pi,
        "array": to_mpmath,
        "add": operator.add,
        "subtract": operator.sub,
        "real_only": _real_only,
        "slogdet": _slogdet,
        "matrix_power": _of_matrix(_power, "(n,n),()->(n,n)"),
        "matrix_exponential": _of_matrix(mp.expm, "(n,n)->(n,n)"),
        "pseudo_inverse": lambda value, strict: pseudo_inverse(value),
        "solve": lambda left, right, strict: solve(left, right),
        **{name: elementwise(function) for name, function in IN_MPMATH.items()},
    }
    # The other kernels serve as they are, once they call this `array`.
    for name, kernel in names.items():
        if getattr(kernel, "__module__", None) == kernels.__name__:
            names[name] = FunctionType(kernel.__code__, names, name, kernel.__defaults__)
            names[name].__kwdefaults__ = kernel.__kwdefaults__
    return names
