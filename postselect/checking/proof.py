"""Exact manipulation: proofs, and the name of a simple slip."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking.noise import inexact
from postselect.checking.statement import Statement
from postselect.numeric.arrays import to_mpmath
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import children, holds, is_matrix

_SHORT = 60
"""SymPy's general methods are tried on expressions of at most this many operations."""


def prove(statement: Statement, real: list[Any]) -> str:
    """How the statement follows, or "". The symbols in `real` are known to be real."""
    lhs, rhs = statement.lhs, statement.rhs
    if statement.rounded or statement.tolerance or statement.relation == "!=":
        return ""
    if lhs == rhs:
        return "the sides are the same expression" * ("=" in statement.relation)
    gap = _difference(*((rhs, lhs) if "<" in statement.relation else (lhs, rhs)))
    if not holds(gap, sp.MatrixExpr) or isinstance(gap, sp.MatrixBase):
        gap = gap.xreplace({symbol: sp.Dummy(real=True) for symbol in real})
    for method, form in _forms(gap):
        if _is_zero(form):
            return method * ("=" in statement.relation)
        if statement.relation != "==" and not is_matrix(form) and sp.count_ops(form) < _SHORT:
            fact = "is_nonnegative" if "=" in statement.relation else "is_positive"
            if getattr(form, fact) or getattr(sp.factor(form), fact):
                return "the sign of each factor"
    return ""


def _difference(a: Any, b: Any) -> Any:
    if a == 0 or b == 0:
        return a if b == 0 else -b
    if is_matrix(a) != is_matrix(b):
        a, b = (sp.Trace(x) if is_matrix(x) else x for x in (a, b))
    explicit = isinstance(a, sp.MatrixBase) and isinstance(b, sp.MatrixBase)
    return sp.MatAdd(a, -b) if is_matrix(a) and not explicit else a - b


def _is_zero(form: Any) -> bool:
    if isinstance(form, sp.MatrixBase):
        return all(entry == 0 for entry in children(form))
    return bool(form == 0 or isinstance(form, sp.ZeroMatrix))


def _forms(gap: Any) -> Iterator[tuple[str, Any]]:
    """Equal forms, cheapest first. SymPy's own methods never see a matrix expression."""
    gap = simplify(gap)
    yield "algebra", gap
    entries = children(gap) if isinstance(gap, sp.MatrixBase) else [gap]
    if any(holds(e, sp.MatrixExpr) or sp.count_ops(e) > _SHORT for e in entries):
        return
    steps: list[tuple[str, Callable[[Any], Any]]] = [
        ("algebra", lambda e: sp.cancel(sp.expand(e))),
        ("algebra", lambda e: sp.expand(e.replace(sp.erfc, lambda x: 1 - sp.erf(x)))),
        ("exact summation or integration", lambda e: sp.expand(e.doit())),
        ("SymPy's simplification", sp.simplify),
    ]
    for method, step in steps:
        gap = gap.applyfunc(step) if is_matrix(gap) else step(gap)
        yield method, gap


def slip(samples: list[tuple[dict[Any, Any], Any, Any]]) -> str:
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
