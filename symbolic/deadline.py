"""A time limit on Python code that works in any thread and on any platform.

Signals reach only the main thread, and a child process costs more than most checks. So a watcher
thread raises an exception in the working thread, as Ctrl-C would.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, work: Callable[[], T], clock: Callable[[], float] = time.monotonic) -> T:
    """The result of `work()`, or TimeoutError. Limits may be nested."""

    class Expired(BaseException):
        """Not an Exception, so that no library swallows it, and of this limit alone."""

    worker, entry = threading.get_ident(), sys._getframe()
    guard, finished = threading.Lock(), threading.Event()
    running, fired, end = True, False, clock() + seconds

    def watch() -> None:
        nonlocal fired
        while not finished.wait(max(end - clock(), 0.05 if fired else 0.002)):
            if clock() < end:
                continue
            with guard:
                if running and not _is_delicate(sys._current_frames().get(worker), entry):
                    fired = True
                    _raise_in(worker, ctypes.py_object(Expired))

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        try:
            watcher.start()
            return work()
        finally:
            running = False
            with guard:
                finished.set()
            if fired:
                _take_delivery()
            watcher.join()
    except Expired:
        finished.set()
        raise TimeoutError from None


def _take_delivery() -> None:
    """Entering a function raises what is pending, while it can still be caught."""


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def _is_delicate(frame: FrameType | None, entry: FrameType) -> bool:
    """An import would be left half made, and a weak reference's callback would print the error."""
    while frame is not None and frame is not entry:
        source = frame.f_code.co_filename
        if source.startswith("<frozen importlib") or source.endswith("_weakrefset.py"):
            return True
        frame = frame.f_back
    return False
