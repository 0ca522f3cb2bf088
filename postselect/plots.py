"""Figures of sweeps. As in the paper, estimators are dashed and bounds are solid."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from postselect.symbolic.selection.names import ESTIMATORS

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = {"msl": "#0072B2", "msnl": "#009E73", "psml": "#D55E00"}
MARKERS = {"msl": "o", "msnl": "s", "psml": "^"}
BOUND_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BOUND_NAMES = {
    "crb": "CRB",
    "mcrb": "MCRB",
    "barankin": "Barankin",
    "van_trees": "Van Trees",
    "constrained_crb": "constrained CRB",
    "constrained_mcrb": "constrained MCRB",
}


def draw_estimators(axes: Axes, exact: Any, simulated: Any, quantity: str) -> None:
    """The column `quantity`_* of each estimator: a curve, and points ± 2 standard errors."""
    for estimator, colour in COLOURS.items():
        column = f"{quantity}_{estimator}"
        risk = exact.get(f"mse_{estimator}", exact.get(column))
        drawn = column in exact and risk.notna().any()
        label = estimator.upper() + " (MSE infinite)" * bool(drawn and np.isinf(risk).any())
        if drawn:
            draw_curve(axes, exact, column, color=colour, linestyle="--", label=label, zorder=3)
        style = colour, MARKERS[estimator], None if drawn else label
        draw_points(axes, simulated, f"simulated_{column}", *style)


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
    if column in table and f"{column}_se" in table:
        style: Any = {"color": colour, "markersize": 4.5, "markerfacecolor": "white", "capsize": 3}
        points = table.iloc[:, 0], table[column], 2 * table[f"{column}_se"]
        axes.errorbar(*points, fmt=marker, label=label, zorder=4, **style)


def sweep_figure(table: Any, name: str, subject: str) -> Figure:
    """One panel for each kind of column that the sweep has."""
    table, settings = table.iloc[:, 1:].copy(), table.iloc[:, 0].tolist()
    numeric = all(type(v) in (int, float) and np.isfinite(v) for v in settings)
    setting = np.array(settings if numeric else range(len(settings)), float)
    table.insert(0, "", setting)
    table = table.sort_values("")
    endings = tuple(f"_{own}" for pair in ESTIMATORS.items() for own in pair)
    plain = not any(column.endswith(endings) for column in table)
    panels = [
        (draw, height)
        for draw, height, pattern in [
            (_draw_model if plain else _draw_errors, 2, "mse_|bound_"),
            (_draw_bias, 1, "^(simulated_)?bias_(?!ml)"),
            (_draw_selection, 1, "^p_"),
        ]
        if table.filter(regex=pattern).size
    ] or [(_draw_bias, 1)]
    heights = [height for _, height in panels]
    figure = Figure(figsize=(8, 1.5 + 1.75 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, height_ratios=heights, squeeze=False)
    for axes, (draw, _) in zip(grid[:, 0], panels, strict=True):
        label = draw(axes, table)
        if subject and "MSE" in label:
            label = f"MSE of {subject}"
        axes.set_ylabel(label, parse_math=False)
        axes.grid(alpha=0.25)
        if axes.get_legend_handles_labels()[0]:
            legend = axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
            for text in legend.get_texts():
                text.set_parse_math(False)
    axes.set_xlabel(name, parse_math=False)
    if not numeric:
        names = [" ".join(str(value).split())[:20] for value in settings]
        axes.set_xticks(setting, names, parse_math=False)
    elif setting.min() > 0 and setting.max() > 50 * setting.min():
        axes.set_xscale("log")
    remarks = []
    if not plain and table.filter(regex="^bound_").size:
        remarks += [
            "PS-MCRBs cover locally unbiased estimators, so MSNL and PSML can fall below them."
        ]
    if table.filter(regex="_se$").size:
        remarks += ["Points and bands show ± 2 standard errors."]
    figure.supxlabel("\n".join(remarks), fontsize=9)
    return figure


def _draw_model(axes: Axes, table: Any) -> str:
    columns = [own for own in table if own.startswith("bound_")]
    # Bounds often coincide, so each is drawn thinner than the one beneath it.
    for column, colour, width in zip(
        columns, cycle(BOUND_COLOURS), np.linspace(3.5, 1.5, len(columns))
    ):
        label = column.removeprefix("bound_")
        draw_curve(axes, table, column, color=colour, lw=width, label=BOUND_NAMES.get(label, label))
    draw_points(axes, table, "simulated_mse_ml", "k", "o", "maximum likelihood")
    _log_if_wide(axes, table)
    return "trace of the MSE"


def _draw_errors(axes: Axes, table: Any) -> str:
    draw_estimators(axes, table, table, "mse")
    draw_bounds(axes, table)
    for estimator, colour in COLOURS.items():
        column = f"biased_bound_{estimator}"
        if column in table and np.isfinite(table[column]).any():
            label = f"biased bound on {estimator.upper()}"
            draw_curve(axes, table, column, color=colour, linestyle=":", label=label)
    _log_if_wide(axes, table)
    return "trace of the MSE"


def _log_if_wide(axes: Axes, table: Any) -> None:
    values = table.filter(regex="(mse|bound)_.*(?<!_se)$").to_numpy().ravel()
    values = values[np.isfinite(values)]
    if values.size and 0 < 50 * values.min() < values.max():
        axes.set_yscale("log")
        axes.set_ylim(values.min() / 2, values.max() * 2)


def _draw_bias(axes: Axes, table: Any) -> str:
    draw_estimators(axes, table, table, "bias")
    draw_points(axes, table, "simulated_bias_ml", "k", "o", "maximum likelihood")
    return "ℓ₁ norm of the bias"


def _draw_selection(axes: Axes, table: Any) -> str:
    likely = table.filter(regex=r"^p_(\d+|kept)$").max().nlargest(8)
    for column in table.columns.intersection(likely.index, sort=False):
        label = "fraction kept" if column == "p_kept" else f"candidate {column[2:]}"
        draw_curve(axes, table, column, label=label)
    return "selection probability"
