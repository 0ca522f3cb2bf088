"""Intervals, p-values and median-unbiased estimates that hold given the selection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from postselect.numeric.arrays import Array, as_array
from postselect.numeric.inference.offsets import Offsets
from postselect.numeric.inference.truncated import limits_and_p_value
from postselect.numeric.report import Report
from postselect.symbolic.errors import InputError

MOST_PLOTTED = 60


@dataclass(frozen=True)
class Targets:
    """Gaussian estimates of linear targets, and how far each can move and keep the selection.

    An estimate moves while the part of the data that is independent of it stays fixed. `offsets`
    are in units of its `sd`.
    """

    names: Sequence[str]
    estimate: Array
    sd: Array
    offsets: Offsets
    method: str = "truncated normal, on the exact selection region"
    accuracy: str = "about 1e-10, relative; near an edge, the digits that x leaves to its margin"
    note: str = ""
    bias_index: tuple[int, int] | None = None
    """(j, J), where bias bounds come one per candidate and the j-th of J applies."""


@dataclass(frozen=True, repr=False, eq=False)
class Inference(Report):
    """One row per target. `estimate`, `sd` and the `naive_` fields ignore the selection.

    `theta_interval` is `interval` widened by the user's bias bounds, and None without them.
    """

    selected: Any
    targets: Sequence[str]
    level: float
    estimate: Array
    sd: Array
    median: Array
    interval: Array
    p_value: Array
    log_p_value: Array
    naive_interval: Array
    naive_p_value: Array
    theta_interval: Array | None
    note: str
    method: str
    accuracy: str

    shown = (
        *("selected", "targets", "level", "estimate", "sd", "median", "interval", "p_value"),
        *("log_p_value", "naive_interval", "naive_p_value", "theta_interval"),
        *("note", "method", "accuracy"),
    )

    def plot(self, ax: Any = None) -> Any:
        """Draw the naive and the corrected intervals, and return the figure."""
        shown = slice(MOST_PLOTTED)
        names = self.targets[shown]
        if ax is None:
            import matplotlib.pyplot as plt

            size = 5.6 + 0.08 * max(map(len, names), default=0), 2 + 0.3 * len(names)
            ax = plt.subplots(figsize=size, layout="constrained")[1]
        place = np.arange(len(names))
        # One very long interval would hide the rest, so it runs off the edge under an arrow.
        ends = np.append(self.naive_interval[shown], 0)
        low, high = ends.min() - 2 * np.ptp(ends), ends.max() + 2 * np.ptp(ends)
        for label, colour, shift, interval, centre in [
            ("naive", "0.55", -0.15, self.naive_interval, self.estimate),
            ("after selection", "C0", 0.15, self.interval, self.median),
            ("widened for θ", "C1", 0.35, self.theta_interval, self.median),
        ]:
            if interval is None:
                continue
            y, seen = place + shift, interval[shown].clip(low, high)
            ax.hlines(y, *seen.T, color=colour, lw=2, label=label)
            visible = (centre[shown] > low) & (centre[shown] < high)
            ax.plot(centre[shown][visible], y[visible], "o", color=colour, ms=4)
            for edge, marker in [(low, "<"), (high, ">")]:
                cut = (seen == edge).any(axis=1)
                ax.plot(np.full(cut.sum(), edge), y[cut], marker, color=colour)
        left, right = ax.get_xlim()
        if abs(left + right) < 20 * (right - left):  # A distant zero would squeeze all to a dot.
            ax.axvline(0, color="0.8", lw=1, zorder=0)
        ax.set_yticks(place, names, parse_math=False)
        ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
        part = (
            f", first {len(names)} of {len(self.targets):,}" if self.targets[len(names) :] else ""
        )
        ax.set_xlabel(f"{100 * self.level:g}% intervals{part}")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        return ax.figure


def summarise(targets: Targets, selected: Any, level: float, bias_bounds: Any = None) -> Inference:
    estimate, sd = targets.estimate, targets.sd
    limits, log_p = limits_and_p_value(targets.offsets, -estimate / sd, level)
    limits = estimate[:, None] + sd[:, None] * limits
    interval, sides = limits[:, [0, 2]], np.array([-1.0, 1.0])
    notes = [targets.note if len(sd) else "the selected model has no coefficients"]
    if tied := [targets.names[i] for i in np.flatnonzero(np.isnan(limits[:, 1])).tolist()]:
        notes.append(
            "the data lie on the edge of the selection to within rounding, as in a tie, and so say "
            f"nothing about {', '.join(tied[:5])}{', ...' if tied[5:] else ''}"
        )
    widened = None if bias_bounds is None else interval + sides * _bias(bias_bounds, targets)
    return Inference(
        selected=selected,
        targets=targets.names,
        level=level,
        estimate=estimate,
        sd=sd,
        median=limits[:, 1],
        interval=interval,
        p_value=np.exp(log_p),
        log_p_value=log_p,
        naive_interval=estimate[:, None] - ndtri((1 - level) / 2) * sd[:, None] * sides,
        naive_p_value=2 * ndtr(-np.abs(estimate / sd)),
        theta_interval=widened,
        note="; ".join(filter(None, notes)),
        method=targets.method,
        accuracy=targets.accuracy,
    )


def _bias(bias_bounds: Any, targets: Targets) -> Array:
    bounds = as_array(bias_bounds, "bias_bounds")
    index, count = targets.bias_index or (slice(None), len(targets.sd))
    if bounds.shape not in ((), (count,)) or (bounds < 0).any():
        raise InputError(
            f"bias_bounds must be one number or {count}, one for each "
            f"{'candidate' if targets.bias_index else 'target'}, and not negative"
        )
    return np.broadcast_to(bounds, count)[index].reshape(-1, 1)
