"""Ordered work through joblib, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

from postselect.numeric.arrays import whole_number
from postselect.symbolic.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_inside = ContextVar("inside", default=False)


def mapped(
    function: Callable[[T], R],
    items: Sequence[T],
    jobs: int | None,
    progress: bool | None,
    description: str,
) -> Iterator[R]:
    """`function` of each item, in order. With `progress=None` a bar shows only in a terminal."""
    from joblib import Parallel, delayed
    from joblib.parallel import MultiprocessingBackend, get_active_backend

    if jobs is not None and whole_number(jobs, "jobs", least=-1) == 0:
        raise InputError("jobs must be a positive number of workers, or -1 for all cores")

    def outermost(item: T) -> R:
        return _quietly(function, item)

    # That backend can neither send closures nor stream results; loky's processes do both.
    backend = "loky" if isinstance(get_active_backend()[0], MultiprocessingBackend) else None
    results = Parallel(jobs, backend, return_as="generator")(map(delayed(outermost), items))
    if progress is False or len(items) < 2 or _inside.get():
        return results
    return iter(_with_bar(results, len(items), description, bool(progress)))


def _quietly(function: Callable[[T], R], item: T) -> R:
    """Work inside work shows no bar of its own."""
    token = _inside.set(True)
    try:
        return function(item)
    finally:
        _inside.reset(token)


def _with_bar(results: Iterable[R], total: int, description: str, forced: bool) -> Iterable[R]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not (forced or console.is_terminal or console.is_jupyter):
        return results
    return track(results, description, total, console=console, transient=not forced)
