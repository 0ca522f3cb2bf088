"""Figures 2 and 3 of Harel and Routtenberg, for a seeded draw of their set-up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from postselect import plots
from postselect.numeric.arrays import Array
from postselect.numeric.progress import mapped
from postselect.problems.subspace_detection import subspace_detection
from postselect.sweeps import measure
from postselect.symbolic.selection.names import ESTIMATORS

THRESHOLDS = 73
SIMULATE_EVERY = 6


@dataclass(frozen=True)
class Setup:
    """`truth` is the true candidate: 0 in Figure 2, and 1 in Figure 3."""

    H: Array
    phi: Array
    truth: int
    seed: int

    def thresholds(self) -> Array:
        """From where candidate 1 is almost surely selected to where candidate 0 is."""
        residual = self.phi - self.H @ np.linalg.lstsq(self.H, self.phi)[0]
        return np.geomspace(1e-3, (np.linalg.norm(residual) + 7) ** 2, THRESHOLDS)

    def row(self, index: int, trials: int) -> dict[str, Any]:
        threshold = self.thresholds()[index]
        problem = subspace_detection(self.H, threshold)
        trials *= index % SIMULATE_EVERY == 0
        seed = (2 * self.seed + self.truth) * THRESHOLDS + index
        measured, _ = measure(problem, self.phi, list(ESTIMATORS), trials, seed)
        row = {"threshold": threshold, **measured}
        references = (
            ("oracle_ml", "oracle_crb", self.truth),
            ("anti_oracle", "conventional_mcrb", 1 - self.truth),
        )
        for estimator, bound, k in references:
            fixed = measure(problem.fixed(k), self.phi, ["msl"], trials, seed)[0]
            row[bound] = fixed["bound_naive"]
            wanted = (name for name in fixed if "_msl" in name and "bound" not in name)
            row |= {name.replace("msl", estimator): fixed[name] for name in wanted}
        return row


def setups(seed: int) -> dict[str, Setup]:
    rng = np.random.default_rng(seed)
    H = rng.standard_normal((4, 2))
    return {
        "figure2": Setup(H, H @ rng.standard_normal(2), 0, seed),
        "figure3": Setup(H, rng.standard_normal(4), 1, seed),
    }


def tabulate(setup: Setup, trials: int, jobs: int | None = None, title: str = "") -> pd.DataFrame:
    """A row per threshold. With a `title`, a progress bar shows."""
    indices = range(THRESHOLDS)
    rows = mapped(lambda index: setup.row(index, trials), indices, jobs, bool(title), title)
    return pd.DataFrame(rows)


def draw(setup: Setup, table: pd.DataFrame, trials: int) -> Figure:
    panels = ["bias", "mse"] if setup.truth else ["mse"]
    figure = Figure(figsize=(4.3 * len(panels) + 2.4, 4.3), layout="constrained")
    simulated = table.iloc[::SIMULATE_EVERY]
    for axes, quantity in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        plots.draw_estimators(axes, table, simulated, quantity)
        plots.draw_points(axes, simulated, f"simulated_{quantity}_oracle_ml", "k", "x", "oracle ML")
        column = f"simulated_{quantity}_anti_oracle"
        plots.draw_points(axes, simulated, column, "0.5", "d", "anti-oracle MML")
        if quantity == "mse":
            plots.draw_bounds(axes, table)
            lines = [
                ("oracle_crb", "k", "oracle CRB"),
                ("conventional_mcrb", "0.5", "conventional MCRB"),
            ]
        else:
            lines = [("bias_oracle_ml", "k", ""), ("bias_anti_oracle", "0.5", "")]
        for column, colour, label in lines:
            style = {"color": colour, "linewidth": 1, "linestyle": "-" if label else "--"}
            plots.draw_curve(axes, table, column, label=label, **style)
        axes.set(xscale="log", xlabel=r"threshold $\gamma$")
        axes.set_ylabel("trace of the MSE" if quantity == "mse" else r"$\ell_1$ norm of the bias")
        axes.grid(alpha=0.25)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    figure.suptitle(
        rf"True hypothesis $\mathcal{{H}}_{setup.truth + 1}$:  $N = 4$, $M = 2$, $\sigma^2 = 1$"
    )
    figure.supxlabel(
        f"Curves are exact; points are {trials:,} trials, ± 2 standard errors.\n"
        f"The draw is ours (seed {setup.seed}): the paper does not publish its own.\n"
        "PS-MCRBs cover locally unbiased estimators; MSNL and PSML are biased and can fall below.",
        fontsize=8,
        color="0.3",
    )
    return figure
