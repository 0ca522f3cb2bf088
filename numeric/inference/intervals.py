"""Intervals, p-values and median-unbiased estimates that hold given the selection."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from postselect.numeric.arrays import Array
from postselect.numeric.inference import student
from postselect.numeric.inference.pieces import Pieces, Region
from postselect.numeric.inference.targets import Targets
from postselect.numeric.inference.truncated import limits_and_p_value
from postselect.numeric.noise import Level
from postselect.numeric.report import Report
from postselect.numeric.routes import Route

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from pandas import DataFrame

MOST_PLOTTED = 60
SIDES = np.array([-1.0, 1.0])


@dataclass(frozen=True, repr=False, eq=False)
class Inference(Report):
    """One row per target. `estimate`, `sd` and the `naive_` fields ignore the selection.

    `theta_interval` is `interval` widened by the user's bias bounds, and None without them.
    `selected_names` are the names of the default targets, and `parameters` their places in θ.
    `sigma` is the noise level used; it is an estimate if `df`, its degrees of freedom, is set.
    """

    estimate: Array
    sd: Array
    median: Array
    interval: Array
    p_value: Array
    log_p_value: Array
    naive_interval: Array
    naive_p_value: Array
    route: Route
    selected: int | Array
    selected_names: Sequence[str]
    parameters: Array | None
    targets: Sequence[str]
    level: float
    sigma: Level
    remark: str
    theta_interval: Array | None = None
    df: float | None = None
    noise: Array | None = None
    """The ω that a randomised rule added to the data."""

    shown = (
        *("selected", "targets", "level", "estimate", "sd", "median", "interval", "p_value"),
        *("log_p_value", "naive_interval", "naive_p_value", "theta_interval"),
        *("sigma", "df", "noise", "note", "method", "accuracy"),
    )

    @property
    def method(self) -> str:
        return self.route.method

    @property
    def accuracy(self) -> str:
        return self.route.accuracy

    @property
    def note(self) -> str:
        notes = [self.remark if len(self.sd) else "the selected model has no coefficients"]
        if tied := [self.targets[i] for i in np.flatnonzero(np.isnan(self.median)).tolist()]:
            notes.append(
                "the data lie on the edge of the selection to within rounding, as in a tie, and so "
                f"say nothing about {', '.join(tied[:5])}{', ...' if tied[5:] else ''}"
            )
        return "; ".join(filter(None, notes))

    def columns(self) -> dict[str, Array]:
        """The numbers for each target, under the names that tables give them."""
        found = {"estimate": self.estimate, "median": self.median}
        for prefix, interval, p_value in (
            ("", self.interval, self.p_value),
            ("naive_", self.naive_interval, self.naive_p_value),
            ("theta_", self.theta_interval, None),
        ):
            if interval is not None:
                found |= {f"{prefix}lower": interval[:, 0], f"{prefix}upper": interval[:, 1]}
            if p_value is not None:
                found[f"{prefix}p_value"] = p_value
        return found

    def summary(self) -> DataFrame:
        """The same as a DataFrame, indexed by target."""
        import pandas as pd

        return pd.DataFrame(self.columns(), pd.Index(self.targets, name="target"))

    def plot(self, ax: Axes | None = None) -> Figure | SubFigure:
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


Groups = Sequence[tuple[Targets, Region]]
Pivot = Callable[[Groups, float], tuple[Array, Array]]
"""For every target, (lower limit, median, upper limit) as offsets in standard errors, and log p."""


def truncated(groups: Groups, level: float) -> tuple[Array, Array]:
    """The truncated normal, or t where σ is estimated."""
    if groups[0][0].df:
        return student.limits_and_p_value(groups, level)
    null = np.concatenate([(-t.estimate / t.error).ravel() for t, _ in groups])
    return limits_and_p_value(Pieces.joined([cast(Pieces, p) for _, p in groups]), null, level)


def solved(
    groups: Groups, count: int, level: float, pivot: Pivot = truncated
) -> Iterator[tuple[Array, Array, Array, Array, Array, Array, Array, Array, Route]]:
    """For each of `count` rows, the first fields of its `Inference`. All are solved together."""
    if not groups:
        return
    every, tail = [targets for targets, _ in groups], (1 - level) / 2
    rows = np.concatenate([t.rows.repeat(t.estimate.shape[1]) for t in every])
    estimate = np.concatenate([t.estimate.ravel() for t in every])
    sd = np.concatenate([t.error.ravel() for t in every])
    limits, log_p = pivot(groups, level)
    limits = estimate[:, None] + sd[:, None] * limits
    route, df, z = Route.worst(t.route for t in every), every[0].df, -np.abs(estimate / sd)
    point, chance = (stdtrit(df, tail), stdtr(df, z)) if df else (ndtri(tail), ndtr(z))
    naive = estimate[:, None] - point * sd[:, None] * SIDES
    columns = estimate, sd, limits[:, 1], limits[:, ::2], np.exp(log_p), log_p, naive, 2 * chance
    order, ends = np.argsort(rows, kind="stable"), np.cumsum(np.bincount(rows, None, count))
    a, b, c, d, e, f, g, h = (column[order] for column in columns)
    route = student.route_of(route, groups) if df else route
    for own in map(slice, [0, *ends.tolist()], ends.tolist()):
        yield a[own], b[own], c[own], d[own], e[own], f[own], g[own], h[own], route
