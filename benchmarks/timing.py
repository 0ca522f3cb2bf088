"""Side-by-side timing. Each bench_*.py has `rows()`, which checks its answers and yields Rows."""

import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    beside: str
    ours: float
    theirs: float
    goal: float | None = None
    """The least wanted value of theirs / ours."""


def best_time(function, repeats=5):
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
