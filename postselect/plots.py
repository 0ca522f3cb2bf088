"""Figures of sweeps. As in the paper, estimators are dashed and bounds are solid."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from postselect.sweeps import Sweep
from postselect.symbolic.selection.interpretations import ESTIMATORS

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = {"msl": "#0072B2", "msnl": "#009E73", "psml": "#D55E00"}
MARKERS = {"msl": "o", "msnl": "s", "psml": "^"}


def draw_estimators(axes: Axes, exact: Any, simulated: Any, quantity: str) -> None:
    """The column `quantity`_* of each estimator: a curve, and points ± 2 standard errors."""
    for estimator, colour in COLOURS.items():
        column = f"{quantity}_{estimator}"
        if column not in exact or exact[f"mse_{estimator}"].isna().all():
            continue
        infinite = bool(np.isinf(exact[f"mse_{estimator}"]).any())
        label = estimator.upper() + " (MSE infinite)" * infinite
        draw_curve(axes, exact, column, color=colour, linestyle="--", label=label, zorder=3)
        draw_points(axes, simulated, f"simulated_{column}", colour, MARKERS[estimator])


def draw_bounds(axes: Axes, table: Any) -> None:
    for estimator, interpretation in ESTIMATORS.items():
        if f"bound_{interpretation}" in table and table[f"bound_{interpretation}"].notna().any():
            style = {"color": COLOURS[estimator], "linewidth": 3, "alpha": 0.4}
            label = f"PS-MCRB, {interpretation}"
            draw_curve(axes, table, f"bound_{interpretation}", label=label, **style)


def draw_curve(axes: Axes, table: Any, column: str, **style: Any) -> None:
    setting, values = table.iloc[:, 0], table[column].replace(np.inf, np.nan)
    (line,) = axes.plot(setting, values, marker="." if len(table) == 1 else None, **style)
    if f"{column}_se" in table:
        band = 2 * table[f"{column}_se"]
        axes.fill_between(setting, values - band, values + band, color=line.get_color(), alpha=0.1)


def draw_points(
    axes: Axes, table: Any, column: str, colour: str, marker: str, label: str | None = None
) -> None:
    if column in table:
        style: Any = {"color": colour, "markersize": 4.5, "markerfacecolor": "white", "capsize": 3}
        points = table.iloc[:, 0], table[column], 2 * table[f"{column}_se"]
        axes.errorbar(*points, fmt=marker, label=label, zorder=4, **style)


def sweep_figure(sweep: Sweep) -> Figure:
    table = sweep.table
    figure = Figure(figsize=(8, 8.5), layout="constrained")
    errors, bias, selection = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    draw_estimators(errors, table, table, "mse")
    draw_bounds(errors, table)
    for estimator, colour in COLOURS.items():
        column = f"biased_bound_{estimator}"
        if column in table and np.isfinite(table[column]).any():
            label = f"biased bound on {estimator.upper()}"
            draw_curve(errors, table, column, color=colour, linestyle=":", label=label)
    draw_estimators(bias, table, table, "bias")
    likely = table.filter(regex=r"^p_(\d+|kept)$").max().nlargest(8)
    for column in table.columns.intersection(likely.index, sort=False):
        label = "fraction kept" if column == "p_kept" else f"candidate {column[2:]}"
        draw_curve(selection, table, column, label=label)
    labels = ("trace of the MSE", r"$\ell_1$ norm of the bias", "selection probability")
    for axes, label in zip(figure.axes, labels, strict=True):
        axes.set_ylabel(label)
        axes.grid(alpha=0.25)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    selection.set_xlabel(sweep.name, parse_math=False)
    setting = table.iloc[:, 0]
    if setting.dtype.kind in "if" and setting.min() > 0 and setting.max() > 50 * setting.min():
        selection.set_xscale("log")
    figure.supxlabel(
        "PS-MCRBs cover locally unbiased estimators, so MSNL and PSML can fall below them.\n"
        "Points and bands show ± 2 standard errors.",
        fontsize=9,
    )
    return figure
