"""A precision that belongs to one thread.

mpmath keeps one precision for the process, and SymPy changes it whenever it evaluates a number, so
a lock of ours cannot protect it. Instead mpmath's context looks its precision up by thread. Outside
`own_precision` every thread finds the shared one, and mpmath behaves as it always does.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mpmath import MPContext, mp


class _Thread(threading.local):
    """Where mpmath 1.3 keeps its precision: on the context, and on the two types of number."""

    settings: dict[str, Any] = vars(mp)
    real: list[Any] = mp.mpf._ctxdata
    complex: list[Any] = mp.mpc._ctxdata


_thread = _Thread()
# mpmath's caches of constants are not safe to fill from two threads, so ours take turns.
_turn = threading.RLock()


def _by_thread(name: str) -> property:
    return property(
        lambda _: _thread.settings[name],
        lambda _, value: _thread.settings.__setitem__(name, value),
    )


class _Context(MPContext):
    _prec, _dps, _prec_rounding = map(_by_thread, ("_prec", "_dps", "_prec_rounding"))

    def clone(self) -> Any:
        other = MPContext()
        other.prec = self.prec
        return other


mp.__class__ = _Context
# Each arithmetic operation reads these, so the look-up runs no Python code.
mp.mpf._ctxdata = mp.constant._ctxdata = property(partial(getattr, _thread, "real"))
mp.mpc._ctxdata = property(partial(getattr, _thread, "complex"))


@contextmanager
def own_precision(dps: int) -> Iterator[None]:
    """Work with `dps` digits, which no other thread can see or change."""
    before, rounding = dict(vars(_thread)), list(mp._prec_rounding)
    with _turn:
        try:
            _thread.settings = {"_prec_rounding": rounding}
            _thread.real = [*_Thread.real[:2], rounding]
            _thread.complex = [*_Thread.complex[:2], rounding]
            mp.dps = dps
            yield
        finally:
            vars(_thread).clear()
            vars(_thread).update(before)
