"""The name of a simple difference between two sides: a sign, a factor, a transpose."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking.noise import inexact
from postselect.numeric.arrays import to_mpmath


def difference(samples: list[tuple[dict[Any, Any], Any, Any]]) -> str:
    """The simple change that turns the right side into the left at every (values, lhs, rhs)."""
    pairs = [(np.atleast_2d(to_mpmath(a)), np.atleast_2d(to_mpmath(b))) for _, a, b in samples]
    changes: dict[str, Callable[[Any], Any]] = {
        "": lambda b: b,
        "a transpose": lambda b: b.T,
        "a conjugate": np.frompyfunc(mp.conj, 1, 1),
        "a conjugate transpose": lambda b: np.frompyfunc(mp.conj, 1, 1)(b.T),
        "an inverse": lambda b: np.array(mp.inverse(mp.matrix(b.tolist())).tolist(), dtype=object),
    }
    found = {}
    for name, change in changes.items():
        try:
            ratios = [_ratio(a, change(b)) for a, b in pairs]
        except (ZeroDivisionError, ValueError, TypeError):
            continue
        factor = None if None in ratios else _factor(ratios, [sample[0] for sample in samples])
        if factor is not None and (len(samples) > 2 or not factor or not name):
            found[name] = " and ".join(filter(None, [name, factor]))
    if found:
        # σ²I for I/σ² is a power of σ, but is as likely a missing inverse.
        first = next(iter(found.values()))
        also = first and found.get("an inverse") == "an inverse" != first
        return f"{first}, or an inverse" if also else first
    if len(pairs) > 2 and all(a.size == b.size == 1 for a, b in pairs):
        offsets = [(a - b).item() for a, b in pairs]
        if offsets[0] and all(_close(offset, offsets[0]) for offset in offsets):
            return f"an added constant, {_constant(offsets[0])}"
    return ""


def _close(a: Any, b: Any) -> bool:
    return bool(abs(a - b) <= abs(a) * mp.mpf(10) ** -24)


def _ratio(a: Any, b: Any) -> Any:
    if a.shape != b.shape or not a.size:
        return None
    k = max(range(b.size), key=lambda k: abs(b.flat[k]))
    ratio = a.flat[k] / b.flat[k]
    return ratio if np.abs(a - b * ratio).max() < abs(a.flat[k]) * mp.mpf(10) ** -24 else None


def _factor(ratios: list[Any], points: list[dict[Any, Any]]) -> str | None:
    """The ratios as c·sᵖ, in words; "" if they are all one."""
    if all(_close(ratio, ratios[0]) for ratio in ratios):
        if _close(ratios[0], 1):
            return ""
        return "a sign" if _close(ratios[0], -1) else f"a constant factor, {_constant(ratios[0])}"
    for symbol, first in points[0].items():
        if len(points) < 3 or not isinstance(first, sp.Rational):
            continue
        numbers = [inexact(Fraction(point[symbol].p, point[symbol].q)) for point in points]
        for power in (sp.Rational(k, 2) for k in range(-16, 17) if k and all(numbers)):
            rest = [r / x ** mp.mpf(float(power)) for r, x in zip(ratios, numbers, strict=True)]
            if all(_close(each, rest[0]) for each in rest):
                also = _factor(rest[:1], points)
                return f"a power of {symbol}: a factor {symbol**power}" + f", and {also}" * bool(
                    also
                )
    return None


def _constant(number: Any) -> str:
    if abs(mp.im(number)) < abs(number) * 1e-24:
        number = mp.re(number)
        simple = Fraction(float(number)).limit_denominator(1000) if abs(number) < 1e9 else 0
        if _close(number, inexact(simple)):
            return str(simple)
        for half_powers in range(-4, 5) if 1e-3 < abs(number) < 1e3 else ():
            square = number**2 / mp.pi**half_powers
            simple = Fraction(float(square)).limit_denominator(1000)
            if _close(square, inexact(simple)):
                return str(int(mp.sign(number)) * sp.sqrt(sp.Rational(simple) * sp.pi**half_powers))
        if abs(number - 1) < 1e-6:
            return f"1 {'+' if number > 1 else '−'} {mp.nstr(abs(number - 1), 3)}"
    return mp.nstr(number, 12)
