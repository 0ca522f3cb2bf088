"""Each function of numbers: its name as an operation, and its value in mpmath."""

import operator
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp

from postselect.numeric.arrays import to_mpmath
from postselect.symbolic.errors import ConvergenceError


def _polygamma(order: Any, x: Any) -> Any:
    if mp.isint(order) and mp.re(order) >= 0:
        n = int(mp.re(order))
        if n and not mp.im(x) and -mp.inf < mp.re(x) < -100:
            # mpmath would walk up from x term by term.
            start = mp.frac(x)
            return mp.psi(n, start) - (-1) ** n * (mp.psi(n, 1 - start) - mp.psi(n, 1 - x))
        return mp.psi(n, x)
    # Espinosa and Moll's extension, as in SymPy.
    zeta, slope = mp.zeta(order + 1, x), mp.zeta(order + 1, x, 1)
    return (slope + (mp.euler + mp.digamma(-order)) * zeta) * mp.rgamma(-order)


def _bessel_i(order: Any, x: Any) -> Any:
    if mp.im(x) or not 10 * (abs(order) ** 2 + mp.mp.dps) < mp.re(x) < mp.inf:
        return mp.besseli(abs(order) if mp.isint(order) else order, x)
    # Hankel's series, which mpmath is slow to find.
    term = total = mp.mpf(1)
    for k in range(1, mp.mp.prec):
        term *= ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * x)
        total += term
        if abs(term) < mp.eps:
            break
    return total * mp.exp(x) / mp.sqrt(2 * mp.pi * x)


def _spherical_bessel(order: Any, x: Any) -> Any:
    if x == 0:
        return x**order
    parity = (-1) ** order if mp.isint(order) and mp.re(x) < 0 else 0
    x = -x if parity else x
    return (parity or 1) * mp.sqrt(mp.pi / 2) / mp.sqrt(x) * mp.besselj(order + 0.5, x)


def _erfcinv(x: Any) -> Any:
    if not 0 < x < 1e-5:
        return mp.erfinv(mp.fsub(1, x, exact=True))
    # Newton's method on the log, as 1 − x would need as many digits as x has zeros.
    z = mp.sqrt(-mp.log(x))
    for _ in range(mp.mp.prec.bit_length() + 3):
        tail = mp.erfc(z)
        z += mp.log(tail / x) * tail * mp.exp(z * z) * mp.sqrt(mp.pi) / 2
    return z


def _lower_gamma(a: Any, x: Any) -> Any:
    if mp.re(x) > max(mp.re(a), 0) + 1:
        return mp.gamma(a) - mp.gammainc(a, x)
    return x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x, maxterms=10**6) / a


def _log_size(function: Callable[..., Any]) -> Callable[..., Any]:
    def log_size(*point: Any) -> Any:
        value = function(*point)
        return mp.nan if mp.im(value) else mp.log(abs(value))

    return log_size


_SAME_NAME = """exp log sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh
erf erfc erfi erfinv gamma loggamma beta zeta floor sign"""
FUNCTIONS: dict[Any, tuple[str, Any]] = {
    **{getattr(sp, name): (name, getattr(mp, name)) for name in _SAME_NAME.split()},
    sp.ceiling: ("ceil", mp.ceil),
    sp.Abs: ("absolute", abs),
    sp.re: ("real", mp.re),
    sp.im: ("imag", mp.im),
    sp.arg: ("angle", mp.arg),
    sp.conjugate: ("conj", mp.conj),
    sp.Mod: ("mod", operator.mod),
    sp.Max: ("maximum", lambda a, b: a if mp.isnan(a) or a > b else b),
    sp.Min: ("minimum", lambda a, b: a if mp.isnan(a) or a < b else b),
    sp.Heaviside: ("heaviside", lambda x, at_zero: at_zero if x == 0 else (1 + mp.sign(x)) / 2),
    sp.DiracDelta: ("dirac", lambda x: mp.nan if x == 0 else 0 * x),
    sp.erfcinv: ("erfcinv", _erfcinv),
    sp.binomial: ("binom", mp.binomial),
    sp.polygamma: ("polygamma", _polygamma),
    sp.besseli: ("iv", _bessel_i),
    sp.besselj: ("jv", mp.besselj),
    sp.besselk: ("kv", mp.besselk),
    sp.bessely: ("yv", mp.bessely),
    sp.jn: ("spherical_bessel", _spherical_bessel),
    sp.Ei: ("expi", mp.ei),
    sp.LambertW: ("lambert", mp.lambertw),
    sp.lowergamma: ("lower_gamma", _lower_gamma),
    sp.uppergamma: ("upper_gamma", lambda a, x: mp.gammainc(a, x) if x or mp.re(a) > 0 else mp.inf),
}
# These have a kernel `log_<name>` for the log of their size.
LOGGED = (sp.erfc, sp.besseli, sp.besselk, sp.lowergamma, sp.uppergamma, sp.beta, sp.binomial)
IN_MPMATH: dict[str, Callable[..., Any]] = {
    **dict(FUNCTIONS.values()),
    **{f"log_{kind.__name__}": _log_size(FUNCTIONS[kind][1]) for kind in LOGGED},
    "log_in_range": lambda x: mp.log(abs(x)),
    "sqrt": mp.sqrt,
    "log1p": mp.log1p,
    "expm1": mp.expm1,
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b)) if a != b else 1),
    "gammaln": lambda x: mp.re(mp.loggamma(x)),
    "gammasgn": lambda x: mp.sign(mp.gamma(x)),
    "phase": lambda x: mp.expj(x.imag) if isinstance(x, mp.mpc) else mp.mpf(1),
    "sign_bit": lambda x: -1 if x < 0 else 1,
    "power": operator.pow,
    "divide": lambda a, b: a / b if b != 0 else a * mp.inf,
}


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """An mpmath function on arrays. As in float64, real arguments give a real value or NaN."""

    def at_point(*point: Any) -> Any:
        try:
            value = mp.mpmathify(function(*point))
        except mp.libmp.NoConvergence as error:
            place = mp.nstr(point)
            raise ConvergenceError(f"a special function does not converge at {place}") from error
        except (ZeroDivisionError, ValueError):
            return mp.nan
        if isinstance(value, mp.mpc) and not any(isinstance(x, mp.mpc) for x in point):
            return value.real if value.imag == 0 else mp.nan
        return value

    def on_arrays(*args: Any) -> Any:
        if all(isinstance(arg, mp.mpf | mp.mpc) for arg in args):
            return at_point(*args)
        return np.frompyfunc(at_point, len(args), 1)(*map(to_mpmath, args))

    return on_arrays
