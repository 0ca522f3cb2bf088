"""Integrals and infinite series at mpmath's current precision, or an exception that says why not.

mpmath's own quadrature has an absolute error estimate and a fixed range of nodes: it passes a
missed peak or a divergent end as converged, and halves its digits at a singular end.
"""

import itertools
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import mpmath
from mpmath import mp

from postselect.checking.failures import Diverges, Unsettled
from postselect.checking.noise import SPARE_BITS
from postselect.numeric.quadrature import stretched, unit_interval

Function = Callable[[Any], Any]

_LEVELS, _DIRECT_TERMS = 7, 3000
# How far the rule may reach. Towards infinity, it is enough for a tail like t^−1.01.
_FINITE_REACH, _INFINITE_REACH = 14, 19


def integral(f: Function, low: Any, high: Any, breaks: Iterable[Any] = ()) -> tuple[Any, Any]:
    """∫f, and the ∫|f| that its error is relative to. `breaks` holds kinks, poles and peaks."""
    if low > high:
        value, scale = integral(f, high, low, breaks)
        return -value, scale
    edges = [low]
    for point in sorted(point for point in breaks if low < point < high):
        if min(point - edges[-1], high - point) > mp.eps * 1000 * abs(point):
            edges.append(point)
    edges += [high] * (high > low)
    if edges == [-mp.inf, mp.inf]:
        edges.insert(1, mp.zero)
    parts = [_piece(f, a, b) for a, b in itertools.pairwise(edges)]
    return mp.fsum(part[0] for part in parts), mp.fsum(part[1] for part in parts)


@lru_cache(maxsize=50_000)
def _node(u: float, finite: bool, bits: int) -> tuple[Any, Any]:
    """The distance from an end, and the weight, of the double-exponential rule."""
    x, log_slope = stretched(mp.mpf(u))
    if not finite:
        return mp.exp(x), mp.exp(x + log_slope)
    near, log_rate = unit_interval(x)
    return near, mp.exp(log_rate + log_slope)


def _piece(f: Function, a: Any, b: Any) -> tuple[Any, Any]:
    finite, tolerance = mp.isfinite(a) and mp.isfinite(b), mp.ldexp(1, SPARE_BITS - mp.prec)
    width = b - a if finite else 1

    def term(u: float) -> Any:
        distance, weight = _node(u, finite, mp.prec)
        end, side = (b, -1) if a == -mp.inf or (finite and u > 0) else (a, 1)
        step = side * distance * width
        lost = mp.mag(end) - mp.mag(step) if end else 0
        with mp.extraprec(max(0, lost)):
            return f(end + step) * weight * width

    terms = [term(0.0)]
    first = _reach(term, -1, _FINITE_REACH, terms, tolerance)
    last = _reach(term, 1, _FINITE_REACH if finite else _INFINITE_REACH, terms, tolerance)
    total, scale = mp.fsum(terms), mp.fsum(terms, absolute=True)
    change = mp.inf
    for level in range(2, _LEVELS + 2):
        count = 2**level
        terms = [term(k / count) for k in range(int(first * count) + 1, int(last * count), 2)]
        previous, total = total, total + mp.fsum(terms)
        scale += mp.fsum(terms, absolute=True)
        before, change = change, abs(total - 2 * previous) / scale if scale else 0
        # Each level doubles the digits, so the last change is far larger than the error left.
        if level > 2 and change <= min(tolerance**0.7, max(before**1.6, tolerance)):
            return total / count, scale / count
    raise Unsettled("an integral did not converge")


def _reach(term: Function, side: int, steps: int, terms: list[Any], tolerance: Any) -> float:
    """Walk outward in half steps until the terms no longer count."""
    sizes = [abs(terms[0])]
    for k in range(1, steps + 1):
        try:
            terms.append(term(side * k / 2))
        except Unsettled:
            if k < 5 or sizes[-1] > tolerance * max(sizes):
                break
            return side * (k - 1) / 2
        sizes.append(abs(terms[-1]))
        if k >= 6 and sizes[-1] <= min(sizes[-2], tolerance * max(map(abs, terms))):
            return side * k / 2
    if len(sizes) > 10 and sizes[-2] and not mp.im(terms[-1]):
        # Per unit of log distance, 1/t is level. Slow growth, as of log(t)/t^1.001, may yet turn.
        u = mp.mpf(len(sizes) - 1) / 2
        growth = sizes[-1] / sizes[-2] * mp.cosh(u - 0.5) / mp.cosh(u)
        if growth > 1e6 or abs(growth - 1) < tolerance:
            raise Diverges("an integral diverges")
    raise Unsettled("an integral did not converge")


def explodes(f: Function, end: Any) -> bool:
    """Whether `end` is infinite, and f grows towards it faster than any modest power."""
    if mp.isfinite(end):
        return False
    sizes = [abs(f(mp.sign(end) * mp.mpf(10) ** k)) for k in (4, 6, 8)]
    return bool(0 < sizes[0] * 1e40 < sizes[1] < sizes[2] / 1e40)


def oscillating_integral(f: Function, start: Any, half_period: Any) -> tuple[Any, Any]:
    """∫f from `start` to the infinity that `half_period` points to, for an f that decays."""
    far = [max(abs(f(start + (k + s) * half_period)) for s in (0.3, 0.8)) for k in (1e4, 1e8, 1e12)]
    if not far[2] < far[1] / 2 < far[0] / 4:
        raise Unsettled("an oscillating integrand does not decay")

    def lobe(k: Any) -> Any:
        ends = start + k * half_period, start + (k + 1) * half_period
        return mp.quad(f, ends, method="gauss-legendre") if k > 1 else integral(f, *ends)[0]

    return _accelerated(lobe, extra_bits=0)


def series(term: Function, last_mark: Any = 0) -> tuple[Any, Any]:
    """Σ term(k) from k = 0, and the size that its error is relative to.

    Up to `last_mark`, the last peak or jump, the early terms say nothing of the later ones.
    """
    if last_mark > _DIRECT_TERMS:
        raise Unsettled("a sum is too long")
    if last_mark > 20:
        head = [term(k) for k in range(int(last_mark) + 1)]
        total, scale = series(lambda k: term(len(head) + k))
        return total + mp.fsum(head), scale + mp.fsum(head, absolute=True)
    total, scale, quiet, last = mp.zero, mp.zero, 0, mp.inf
    for k in range(_DIRECT_TERMS):
        value = term(k)
        total, scale, size = total + value, scale + abs(value), abs(value)
        quiet = quiet + 1 if size <= mp.eps * scale / 1000 else 0
        if quiet > (30 if scale else 300):
            return total, scale
        if k == 100 and scale:
            last = _far(term, 10**6)
            if last > scale * mp.eps**2:
                break
    else:
        last = _far(term, 10**6)
    farther = _far(term, 10**12)
    if farther and farther >= last * (1 - mp.sqrt(mp.eps)):
        raise Diverges("a series diverges")
    keeps_its_sign = abs(term(10**12) - term(10**12 + 1)) < farther * 1e-9
    if keeps_its_sign:
        growth = _far(term, 10**18) * 10**6 / farther  # Of k·term(k), which is level for 1/k.
        if growth > 100 or abs(growth - 1) < 1e-10:
            raise Diverges("a series diverges")
        if growth > 0.5:
            raise Unsettled("a series converges too slowly, or not at all")
    if any(_far(term, 10 * k) > _far(term, k) for k in (300, 3000, 30_000)):
        raise Unsettled("a series peaks too late")
    return _accelerated(term, extra_bits=mp.prec + 50)


def _far(term: Function, k: int) -> Any:
    return max(abs(term(k)), abs(term(k + 1)))


def _accelerated(term: Function, extra_bits: int) -> tuple[Any, Any]:
    """Levin's transformation of the partial sums, trusted when two lengths agree."""
    bits, count = mp.prec, mp.prec // 3 + 10
    with mp.extraprec(extra_bits):
        terms = [value for k in range(count + 10) if (value := term(k))]
        try:
            short, long = (
                mpmath.levin(method="levin", variant="u").update(part)[0]
                for part in (terms[:-10], terms)
            )
        except (ArithmeticError, ValueError, IndexError):
            raise Unsettled("a series did not converge") from None
        scale = mp.fsum(terms, absolute=True)
        if not abs(short - long) <= mp.ldexp(scale, SPARE_BITS - bits):
            raise Unsettled("a series did not converge")
    return +long, scale
