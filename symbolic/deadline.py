"""A time limit on Python code that works in any thread and on any platform.

Signals reach only the main thread, and a child process costs more than most checks. So a watcher
thread raises an exception in the working thread, as Ctrl-C would. The limit is on CPU time, so
that a busy machine gives the same answers as an idle one.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, work: Callable[[], T]) -> T:
    """The result of `work()`, or TimeoutError after `seconds` of CPU time. Limits may be nested."""
    clock = _cpu_clock()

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


def _cpu_clock() -> Callable[[], float]:
    """The CPU time of this thread, as any thread can read it; failing that, of the process."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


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
