"""Special functions in float64, where SciPy has none, or one that differs from SymPy's.

Each is NaN outside the range in which it is accurate. There `lambdify` turns to mpmath.
"""

from typing import Any

import numpy as np
from scipy import special


def phase(value: Any) -> Any:
    """exp(value) / |exp(value)|."""
    return np.exp(1j * value.imag) if np.iscomplexobj(value) else 1


def sign_bit(value: Any) -> Any:
    """The sign of a number that may have underflowed to ±0."""
    return np.copysign(1.0, value)


def logaddexp(a: Any, b: Any) -> Any:
    # NumPy's own uses no vector instructions, and takes three times as long.
    return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-abs(a - b), 0)))


def dirac(value: Any) -> Any:
    return np.where(value == 0, np.nan, 0 * value)


def lambert(value: Any) -> Any:
    root = special.lambertw(value)
    return root if np.iscomplexobj(value) else np.where(root.imag == 0, root.real, np.nan)


def jv(order: Any, x: Any) -> Any:
    return np.where(abs(x) < 1e8, special.jv(order, x), np.nan)


def yv(order: Any, x: Any) -> Any:
    return np.where(abs(x) < 1e8, special.yv(order, x), np.nan)


def beta(a: Any, b: Any) -> Any:
    is_large = (np.minimum(a, b) > 0) & (np.maximum(a, b) > 1e4)
    value = special.beta(a, b)
    return np.where(is_large, np.exp(log_beta(a, b)), value) if is_large.any() else value


def binom(n: Any, k: Any) -> Any:
    value, is_inside = special.binom(n, k), (k >= 0) & (k <= n)
    if (is_large := is_inside & (n > 1e4) & (np.minimum(k, n - k) >= 20)).any():
        value = np.where(is_large, np.exp(-log_beta(n - k + 1, k + 1) - np.log1p(n)), value)
    is_whole = (n % 1 == 0) & (k % 1 == 0)
    return np.where(is_whole | (abs(n) > 1e-6) & (is_inside | (abs(k) < 100)), value, np.nan)


def spherical_bessel(order: Any, x: Any) -> Any:
    if np.all((order % 1 == 0) & (order >= 0)):
        return special.spherical_jn(np.asarray(order, int), x)
    return np.sqrt(np.pi / 2) / np.sqrt(x) * jv(order + 0.5, x)


def polygamma(order: Any, x: Any) -> Any:
    if np.ndim(order) == 0 and order == 0:
        return special.psi(x)
    # SciPy walks up from a negative x term by term, so sum the terms on each side of zero apart.
    start = np.where(x < 0, x % 1, x)
    series = special.zeta(order + 1, start)
    if np.any(x < 0):
        below = special.zeta(order + 1, np.abs(1 - start)) - special.zeta(order + 1, 1 + np.abs(x))
        series = series + np.where(x < 0, below, 0)
    value = np.where(order % 2, 1, -1) * special.gamma(order + 1) * series
    # At a negative x, the terms of an odd power cancel.
    in_range = (order % 1 == 0) & (order < 170) & (abs(series) > 1e-300) & (start > 0)
    in_range = in_range & ((x > 0) | (order % 2 == 1))
    return np.where(order == 0, special.psi(x), np.where(in_range, value, np.nan))


def log_in_range(value: Any) -> Any:
    return np.where((abs(value) > 1e-290) & (abs(value) < np.inf), np.log(abs(value)), np.nan)


def log_erfc(value: Any) -> Any:
    far = special.log_ndtr(-np.sqrt(2) * value) + np.log(2)
    return np.where(abs(value) < 0.5, np.log1p(-special.erf(value)), far)


def log_besseli(order: Any, x: Any) -> Any:
    scaled = log_in_range(special.ive(order, x)) + abs(x)
    if not np.isnan(scaled).any():
        return scaled
    # SciPy underflows at a high order, and gives up past x = 10⁹.
    is_whole = order % 1 == 0
    v, x = np.where(is_whole, abs(order), order), np.where(is_whole, abs(x), x)
    series = special.xlogy(v, x / 2) - special.gammaln(v + 1)
    series += np.log(special.hyp0f1(v + 1, np.minimum(x, 200) ** 2 / 4))
    # Debye's expansion, in powers of 1/s.
    s = np.hypot(v, x)
    q = (v / s) ** 2
    u1, u2 = (3 - 5 * q) / 24, (81 + q * (385 * q - 462)) / 1152
    u3 = (30375 + q * (q * (765765 - 425425 * q) - 369603)) / 414720
    u4 = 4465125 + q * (q * (349922430 + q * (185910725 * q - 446185740)) - 94121676)
    rest = np.log1p((u1 + (u2 + (u3 + u4 / 39813120 / s) / s) / s) / s)
    debye = s - v * np.arcsinh(v / x) - np.log(2 * np.pi * s) / 2 + rest
    far = np.where((v > -1) | (x > 1e8), np.where(s < 200, series, debye), np.nan)
    return np.where(np.isnan(scaled), far, scaled)


def log_besselk(order: Any, x: Any) -> Any:
    return log_in_range(special.kve(order, x)) - x


def log_beta(a: Any, b: Any) -> Any:
    # SciPy subtracts log gammas unless one argument is a million times the other.
    small, large = np.minimum(a, b), np.maximum(a, b)
    if not np.any(large > 1e4):
        return special.betaln(a, b)
    rising = log_in_range(special.poch(large, small))
    is_apart = (small > 0) & (large > 1e4) & ~np.isnan(rising)
    return np.where(is_apart, special.gammaln(small) - rising, special.betaln(a, b))


def log_binomial(n: Any, k: Any) -> Any:
    value = abs(binom(n, k))
    if not (overflows := value == np.inf).any():
        return np.log(value)
    return np.where(overflows, -log_beta(n - k + 1, k + 1) - np.log1p(n), np.log(value))


def log_lowergamma(a: Any, x: Any) -> Any:
    share = log_in_range(special.gammainc(a, x))
    series = special.hyp1f1(1, a + 1, np.where(np.isnan(share) & (a > 0) & (x < a), x, np.nan))
    small = special.xlogy(a, x) - x + np.log(series / a)
    return np.where(np.isnan(share), small, special.gammaln(a) + share)


def log_uppergamma(a: Any, x: Any) -> Any:
    share = np.where(a == 0, special.exp1(x), special.gammaincc(a, x))
    value = np.where(a == 0, 0, special.gammaln(a)) + log_in_range(share)
    if not np.isnan(value).any():
        return value
    # Legendre's continued fraction, for a negative a or a tail that underflows.
    fraction = np.where((x >= 1) & (x > 1.3 * a), x, np.nan)
    for k in range(150, 0, -1):
        fraction = x + (2 * k - 1) - a - k * (k - a) / fraction
    return np.where(np.isnan(value), special.xlogy(a, x) - x - np.log(fraction), value)


def lower_gamma(a: Any, x: Any) -> Any:
    return np.exp(log_lowergamma(a, x))


def upper_gamma(a: Any, x: Any) -> Any:
    return np.exp(log_uppergamma(a, x))
