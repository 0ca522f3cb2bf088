"""Results whose digits are confirmed.

Two precisions can agree and both be wrong, as 1 − tanh(500) is 0 in both. So one of the two runs
is shaken: wherever rounding could swallow a term, it adds an error of that size, which shows in
the result if the term matters.
"""

import random
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Rational
from typing import Any

import mpmath as mp
import numpy as np

from postselect.numeric.bridge.operations import Program
from postselect.numeric.bridge.special_functions import IN_MPMATH
from postselect.symbolic.errors import ConvergenceError

Names = dict[str, Any]

_EXTRA_DIGITS = (0, 100, 400, 1600)
_NUMBERS = (mp.mpf, mp.mpc)
_JUMPS = {"floor", "ceil", "mod", "sign", "heaviside", "pick"}
_LOSSLESS = {*_JUMPS, "absolute", "real", "imag", "conj", "maximum", "minimum", "divide", "sqrt"}
_LOSSLESS |= {"dirac", "gammasgn", "sign_bit"}
_EXACT_AT_INTEGERS = {"gamma", "binom", "beta"}
_SATURATING = {"erf", "erfc", "log_erfc", "tanh", "zeta", "lower_gamma", "log_lowergamma"}
_SUMMING = {"dot", "diagonal_of_product", "add_up", "sum_over", "solve", "slogdet"}
_SUMMING |= {"weighted_dot", "matrix_power", "matrix_exponential"}


def _magnitudes(numbers: Iterable[Any]) -> list[int]:
    """The binary exponents of the real and imaginary parts that are finite and not zero."""
    parts = (p for x in numbers if isinstance(x, _NUMBERS) for p in (x.real._mpf_, x.imag._mpf_))
    return [exponent + bits for _, mantissa, exponent, bits in parts if mantissa]


class _Shaker:
    """Replacements for the operations, and a record of the sizes that they met."""

    def __init__(self, direction: int = 1) -> None:
        self._direction = direction
        self.sizes: list[int] = []
        self.saturated = False
        self._random = random.Random(0)

    def run(self, run: Callable[[Names], list[Any]], names: Names) -> list[Any]:
        return run({name: self._replacement(name, function) for name, function in names.items()})

    def _shaken(self, value: Any, seed: int) -> Any:
        if not isinstance(value, _NUMBERS):
            return value
        noise = self._direction * (seed * 2654435761 % 1009 - 504.5)
        return value + value * mp.ldexp(noise, 2 - mp.mp.prec)

    def _replacement(self, name: str, function: Any) -> Any:
        if name in ("add", "subtract"):
            return partial(self._sum, function)
        if name in _SUMMING:
            return partial(self._sums, function)
        if name.startswith("function") or name in IN_MPMATH and name not in _LOSSLESS:
            return partial(self._function, name, function)
        return function

    def _record(self, numbers: Iterable[Any]) -> None:
        self.sizes += [max(_magnitudes([x]), default=0) for x in numbers]

    def _sum(self, function: Callable[..., Any], a: Any, b: Any) -> Any:
        def at_point(x: Any, y: Any) -> Any:
            x, y = mp.mpmathify(x), mp.mpmathify(y)
            self._record((x, y))
            sizes, value = _magnitudes((x, y)), function(x, y)
            is_lossy = sizes and max(sizes) - min(sizes) > mp.mp.prec // 2
            return self._shaken(value, hash((x, y))) if is_lossy else value

        if not (np.asarray(a).dtype.hasobject or np.asarray(b).dtype.hasobject):
            return function(a, b)
        return np.frompyfunc(at_point, 2, 1)(a, b)

    def _sums(self, function: Callable[..., Any], *args: Any) -> Any:
        """Rounding in a sum or a solve is like an error in its operands."""
        arrays = [a for a in args if isinstance(a, np.ndarray) and a.dtype.hasobject and a.ndim]
        spread = 0
        for array in arrays:
            self._record(array.flat)
            sizes = _magnitudes(array.flat)
            spread += max(sizes, default=0) - min(sizes, default=0)
        if spread > mp.mp.prec // 3:
            shake = np.frompyfunc(lambda x: self._shaken(x, self._random.getrandbits(32)), 1, 1)
            args = tuple(shake(a) if any(a is array for array in arrays) else a for a in args)
        return function(*args)

    def _function(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        def at_point(value: Any, *point: Any) -> Any:
            point = tuple(map(mp.mpmathify, point))
            self._record((value, *point))
            if name == "power":
                is_exact = point[0] == 1 or mp.isint(2 * point[1])
            else:
                is_exact = name in _EXACT_AT_INTEGERS and all(map(mp.isint, point))
            if is_exact or not any(point):
                return value
            if name in _SATURATING and function(*point[:-1], 2 * point[-1]) == value:
                self.saturated = True
            # The same arguments get the same error, so that f(a) − f(b) is 0 when a is b.
            return self._shaken(value, hash((*name.encode(), *point)))

        return np.frompyfunc(at_point, 1 + len(args), 1)(function(*args), *args)

    def may_have_lost(self, before: "_Shaker") -> bool:
        """Whether a term may still be out of reach. A size that stays put is not rounding error."""
        pairs = zip(self.sizes, before.sizes, strict=False)
        reach = max((abs(a) for a, b in pairs if abs(a - b) <= 1), default=0)
        return self.saturated or reach > mp.mp.prec // 4


def longest(numbers: Iterable[Any]) -> int:
    """The most bits that any of these exact numbers takes to write down."""

    def bits(number: Any) -> int:
        if isinstance(number, Rational):
            return max(abs(int(number.numerator)), int(number.denominator)).bit_length()
        return max(number.real.bc, number.imag.bc) if isinstance(number, _NUMBERS) else 0

    return max(map(bits, numbers), default=0)


def confirmed(
    program: Program, run: Callable[[Names], list[Any]], names: Names, dps: int
) -> list[Any]:
    """`run(names)`, at a precision that rises until each entry has `dps` digits."""
    has_jumps = any(operation.name in _JUMPS for operation in program.operations)
    before: list[Any] = []
    shaker = _Shaker()
    for extra in _EXTRA_DIGITS:
        earlier, shaker = shaker, _Shaker()
        with mp.extradps(extra):
            rough = shaker.run(run, names)
            # A value on the edge of a jump crosses it in one direction only.
            mirrored = _Shaker(-1).run(run, names) if has_jumps else rough
            is_final = extra >= 400 and not shaker.may_have_lost(earlier)
        with mp.extradps(extra + dps + 15):
            fine = run(names)
        settle = np.frompyfunc(partial(_settled, dps=dps, is_final=is_final), 4, 1)
        with np.errstate(all="ignore"):
            pairs = list(zip(map(_farther, rough, mirrored, fine), fine, strict=True))
            settled = [settle(*now, *old) for now, old in zip(pairs, before or pairs, strict=True)]
        if all(entry is not None for value in settled for entry in np.ravel(value)):
            return settled
        before = pairs
    raise ConvergenceError(
        f"over {extra} digits cancel in this expression; raise dps, or write it so that no "
        "large terms cancel"
    )


_farther = np.frompyfunc(lambda a, b, fine: b if abs(b - fine) > abs(a - fine) else a, 3, 1)


def _settled(rough: Any, fine: Any, old_rough: Any, old: Any, dps: int, is_final: bool) -> Any:
    """The value that the runs at this precision and at the one before support, or None."""

    def agrees(other: Any) -> bool:
        return other == fine or abs(other - fine) <= abs(fine) * mp.mpf(10) ** -(dps + 1)

    if fine != 0 and mp.isfinite(fine) and agrees(rough):
        return +fine
    if not is_final:
        return None
    # A shake may cross the edge of a function's domain, or step off a pole.
    if mp.isnan(fine) or agrees(rough) or agrees(old) and not mp.isfinite(rough + fine):
        return +fine
    # What shrinks in step with the precision is the rounding error of an exact zero.
    error, old_error = abs(rough) + abs(fine), abs(old_rough) + abs(old)
    return mp.mpf(0) if error < old_error * 1e-100 else None
