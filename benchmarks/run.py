"""Run every benchmark, or those named: `python benchmarks/run.py tails estimates`."""

import sys
from importlib import import_module
from pathlib import Path

names = sys.argv[1:] or sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
print("| Work | Beside | Ours (ms) | Theirs (ms) | Theirs ÷ ours | Goal |")
print("|---|---|--:|--:|--:|---|")
for name in names:
    for row in import_module(f"bench_{name}").rows():
        ratio = row.theirs / row.ours
        verdict = "" if row.goal is None else "met" if ratio >= row.goal else "missed"
        goal = verdict and f"{row.goal:.3g}, {verdict}"
        times = f"{1e3 * row.ours:,.2f} | {1e3 * row.theirs:,.2f}"
        print(f"| {row.work} | {row.beside} | {times} | {ratio:,.2f} | {goal} |", flush=True)
