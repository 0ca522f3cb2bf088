"""What `check` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.report import Report

HOLDS = ("proved", "agrees")


@dataclass(frozen=True, repr=False, eq=False)
class Check(Report):
    """A verdict, and its grounds. It is true in an `assert` when proved or agreed.

    Attributes:
        verdict: "proved", "agrees", "refuted" or "undecided".
        counterexample: If refuted, exact values by symbol, for `subs` or for `check(..., at=)`.
        lhs, rhs: If refuted, the two sides there, as text.
        difference: If a simple slip explains the refutation, which one.
        points, digits: How many points bore the statement out, and to how many digits.
    """

    verdict: str
    reason: str = ""
    method: str = ""
    accuracy: str = ""
    counterexample: dict[Any, Any] | None = None
    lhs: str = ""
    rhs: str = ""
    difference: str = ""
    points: int = 0
    digits: int | None = None
    find_repair: Callable[[], str | None] | None = None

    shown = (
        "verdict", "reason", "difference", "repair", "counterexample", "lhs", "rhs", "method",
        "accuracy",
    )  # fmt: skip

    @cached_property
    def repair(self) -> str | None:
        """If refuted, one change that makes the statement hold, in words. Sought on first use."""
        return self.find_repair() if self.find_repair else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"repair": self.repair, "find_repair": None}

    def __bool__(self) -> bool:
        return self.verdict in HOLDS

    def _entries(self) -> dict[str, Any]:
        entries = super()._entries()
        if self.counterexample:
            entries["counterexample"] = {
                symbol: item.tolist() if isinstance(item, sp.MatrixBase) else item
                for symbol, item in self.counterexample.items()
            }
        return entries


def show(number: Any, digits: int = 8, largest: Any = 0) -> str:
    """A number or a matrix on one line. Entries too small to matter beside the others are 0."""
    if isinstance(number, np.ndarray):
        largest = largest or max((abs(mpmath.mp.convert(x)) for x in number.flat), default=0)
        items = number[:, 0] if number.shape[1:] == (1,) else number
        return f"[{', '.join(show(item, digits, largest) for item in items)}]"
    if isinstance(number, Fraction) and max(abs(number.numerator), number.denominator) < 1000:
        return str(number)
    number = mpmath.mp.convert(number)
    if abs(number.imag) < abs(number) * 10.0 ** -(digits + 12):
        number = number.real
    return "0" if abs(number) < largest * 10.0**-digits else mpmath.nstr(number, digits)
