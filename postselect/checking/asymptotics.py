"""Limits and O(·), from values at points that lie very near the limit point."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

from postselect.checking.arrays import largest
from postselect.checking.failures import Diverges, Mismatch, Unsettled
from postselect.checking.noise import SPARE_BITS, inexact
from postselect.numeric.arrays import Array, to_mpmath

Function = Callable[[Any], Any]


class Approach(NamedTuple):
    """A variable that tends to `target`, from above if `side` is 1, and from below if it is −1."""

    target: Any
    side: int
    is_whole: bool
    counts_terms: bool
    """Whether it ends a sum, so that only small values can be tried."""

    def far(self, bits: int, count: int = 1) -> list[Fraction]:
        """Numbers just above 2^bits. They are uneven, so as to fit no period."""
        return [
            Fraction(2**bits + bits % 7 + k)
            if self.is_whole or self.counts_terms
            else 2**bits * Fraction(1013 + 97 * k, 1009)
            for k in range(count)
        ]

    def near(self, bits: int, count: int = 1) -> list[Any]:
        """Values within 2^−bits of the target."""
        far = self.far(bits, count)
        if mp.isinf(inexact(self.target)):
            return [-self.side * x for x in far]
        if isinstance(self.target, Fraction):
            return [self.target + self.side / x for x in far]
        return [self.target + inexact(self.side / x) for x in far]


Where = Callable[[], Approach]
"""The approach is a function, since a target such as π is needed at each precision."""


def _resolved(f: Function, where: Where, bits: int, count: int = 1) -> list[Array]:
    """f near the target, with the precision raised until it outruns the cancellation there."""
    wanted, coarse = +mp.eps, None
    for extra in (2, 4, 8, 16):
        with mp.extraprec(extra * max(bits, 20)):
            fine = [to_mpmath(f(t)) for t in where().near(bits, count)]
            if coarse is not None and all(
                largest(a - b) <= wanted * max(largest(b), wanted**2)
                for a, b in zip(coarse, fine, strict=True)
            ):
                return fine
        coarse = fine
    raise Unsettled("too many digits cancel near the limit")


def limit(f: Function, where: Where) -> Any:
    """The limit of a scalar or a matrix. What error is left shrinks as the precision grows."""
    if where().counts_terms:
        return _extrapolated(f)
    (first,), (second,) = (_resolved(f, where, bits) for bits in _depths()[:2])
    last, *others = _resolved(f, where, _depths()[2], 3)
    step, spread = largest(last - second), max(largest(last - other) for other in others)
    rounding = largest(last) * mp.eps * 2**10 + mp.eps**2
    if max(step, spread) <= max(rounding, mp.ldexp(largest(second - first), -mp.prec // 8)):
        return last if last.ndim else last.item()
    if spread < step / 100 and (level := _in_logarithms(where(), first, second, last)) is not None:
        return level if np.ndim(level) else np.asarray(level).item()
    sizes = [largest(first), largest(second), min(map(largest, [last, *others]))]
    if sizes[2] > 1.9 * sizes[1] > 3.6 * sizes[0]:
        signs = set() if last.ndim else {mp.sign(mp.chop(x.item())) for x in (last, *others)}
        sign = signs.pop() if signs in ({1}, {-1}) else None
        raise Diverges("a limit is infinite", sign and sign * mp.inf)
    raise Unsettled("a limit is approached too slowly, or does not exist")


def _in_logarithms(approach: Approach, *values: Array) -> Any:
    """a, if the three values are a + b/log t, as a ratio of logarithms tends to be."""
    depths = [mp.log(inexact(approach.far(bits)[0])) for bits in _depths()]
    early, late = (
        (values[k + 1] * depths[k + 1] - values[k] * depths[k]) / (depths[k + 1] - depths[k])
        for k in (0, 1)
    )
    is_steady = largest(late - early) <= mp.ldexp(largest(values[2] - values[1]), -mp.prec // 4)
    return late if is_steady else None


def _depths() -> tuple[int, int, int]:
    return mp.prec // 2, mp.prec, 2 * mp.prec


def _extrapolated(f: Function) -> Any:
    """Polynomials in 1/n, through even n and through odd n, must meet at infinity."""
    bits, ends = mp.prec, []
    with mp.extraprec(bits):
        for start in (40, 41):
            counts = range(start, start + 2 * (bits // 6), 2)
            weights = [math.prod(Fraction(n, n - m) for m in counts if m != n) for n in counts]
            values = [to_mpmath(f(Fraction(n))) for n in counts]
            ends.append(sum(v * inexact(w) for v, w in zip(values, weights, strict=True)))
    if largest(ends[0] - ends[1]) > mp.ldexp(largest(values[-1]), SPARE_BITS - bits):
        raise Unsettled("a limit of sums is approached too slowly, or does not exist")
    return ends[0] if np.ndim(ends[0]) else np.asarray(ends[0]).item()


def require_bounded(ratio: Function, where: Where, name: str) -> None:
    """Raise Mismatch if the ratio of lhs − rhs to its stated order grows without bound."""
    is_shallow = where().counts_terms
    depths, count = ((5, 7, 9), 2) if is_shallow else ((40, 80, 160), 4)
    a, b, c = (max(map(largest, _resolved(ratio, where, bits, count))) for bits in depths)
    if c <= 1.1 * max(a, b) or c < mp.eps**2:
        return
    # At small counts, growth cannot be told from a slow approach to a bound.
    if c > 1.8 * b > 3.2 * a and not is_shallow:
        raise Mismatch(f"lhs − rhs is larger than {name}")
    raise Unsettled(f"lhs − rhs could not be shown to be within {name}, or beyond it")
