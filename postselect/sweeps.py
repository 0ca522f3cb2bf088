"""One call that varies a setting and collects risks, biases, probabilities and bounds."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from postselect.numeric.arrays import whole_number
from postselect.numeric.progress import mapped
from postselect.numeric.report import Report
from postselect.problem import Problem
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection.interpretations import ESTIMATORS, choose

SHOWN_CANDIDATES = 8


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Report):
    """`rows` holds one dict per value of the setting; `table` and `figure` show them.

    The columns are the setting; `p_k`; and for each estimator `mse_*` (the trace), `bias_*` (the
    ℓ₁ norm), `biased_bound_*`, its interpretation's `bound_*`, and `simulated_*` if trials were
    asked for. A sampled column has its standard error beside it, in `*_se`.
    """

    name: str
    rows: list[dict[str, Any]]
    notes: tuple[str, ...]

    shown = ("rows", "notes")

    @cached_property
    def table(self) -> Any:
        """A pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    @cached_property
    def minor(self) -> frozenset[str]:
        """The probability columns that printing leaves out: all but the likeliest candidates'."""
        columns = [own for own in self.table.columns[1:] if re.fullmatch(r"p_\d+", own)]
        rest = self.table[columns].max().sort_values(ascending=False, kind="stable").index
        return frozenset(own + end for own in rest[SHOWN_CANDIDATES:] for end in ("", "_se"))

    @cached_property
    def figure(self) -> Any:
        """A matplotlib Figure of the MSE and bounds, the bias and the selection probabilities."""
        from postselect.plots import sweep_figure

        return sweep_figure(self)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(index=False), *self.notes])

    def _repr_html_(self) -> str:
        import html

        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return self.table.to_html(index=False) + notes


def sweep(
    build: Callable[[Any], tuple[Problem, Any]],
    values: Iterable[Any],
    name: str = "setting",
    *,
    estimators: Sequence[str] = tuple(ESTIMATORS),
    trials: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Evaluate `problem, phi = build(value)` at each value of a threshold, an SNR or a size.

    With `trials`, each point is simulated too, from a seed of its own.
    """
    values = list(values)
    if not values:
        raise InputError("values is empty; give at least one value of the setting")
    estimators = [estimators] if isinstance(estimators, str) else estimators
    estimators = [choose(estimator, "estimators", ESTIMATORS) for estimator in estimators]
    trials, seed = whole_number(trials, "trials", least=0), whole_number(seed, "seed", least=0)

    def point(index: int) -> tuple[dict[str, Any], list[str]]:
        built = build(values[index])
        if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], Problem)):
            raise InputError("build must return a pair (problem, phi)")
        row, notes = measure(*built, estimators, trials, seed * len(values) + index)
        return {name: values[index], **row}, notes

    found = list(mapped(point, range(len(values)), jobs, progress, "Sweeping"))
    notes = dict.fromkeys(note for _, notes in found for note in notes)
    return Sweep(name, [row for row, _ in found], tuple(notes))


def measure(
    problem: Problem, phi: Any, estimators: Sequence[str], trials: int, seed: int
) -> tuple[dict[str, Any], list[str]]:
    row: dict[str, Any] = {}
    notes = []

    def record(column: str, value: Any, se: Any) -> None:
        row[column] = float(value)
        if se is not None:
            row[f"{column}_se"] = float(se)

    def record_errors(prefix: str, estimator: str, result: Any) -> None:
        record(f"{prefix}mse_{estimator}", result.trace, result.trace_se)
        # The errors of the entries add up to at most this, however they are correlated.
        se = None if result.bias_se is None else result.bias_se.sum()
        record(f"{prefix}bias_{estimator}", np.abs(result.bias).sum(), se)

    for column, value, se in problem.probabilities(phi, seed=seed).columns():
        record(column, value, se)
    for estimator in estimators:
        interpretation = ESTIMATORS[estimator]
        risk = _within_limits(problem.risk, phi, estimator, seed)
        bound = _within_limits(problem.bound, phi, interpretation, seed)
        record_errors("", estimator, risk)
        record(f"bound_{interpretation}", bound.trace, bound.trace_se)
        biased = risk if risk.reason else _within_limits(problem.biased_bound, phi, estimator, seed)
        record(f"biased_bound_{estimator}", biased.trace, biased.trace_se)
        remarks = [risk.reason, risk.note, bound.note, biased.note]
        if trials and np.isfinite(risk.trace):
            simulation = problem.simulate(phi, estimator, trials, seed)
            record_errors("simulated_", estimator, simulation)
            remarks.append(simulation.warning)
        notes += [f"{estimator.upper()}: {remark}." for remark in remarks if remark]
        notes += [f"The PS-MCRBs cover {bound.covers}."] * bool(bound.covers)
    return row, [
        *notes,
        "Each biased bound covers the estimator that it names.",
        "MSEs and bounds are traces, and biases are ℓ₁ norms.",
    ]


def _within_limits(method: Callable[..., Any], phi: Any, name: str, seed: int) -> Any:
    """φ has been checked, so a refusal now is usually a size limit; the rest still counts."""
    try:
        return method(phi, name, seed=seed)
    except InputError as error:
        note = f"its {method.__name__.replace('_', ' ')} is left out, as {error}"
        missing = dict.fromkeys(("trace_se", "bias_se", "reason", "covers"))
        return SimpleNamespace(trace=np.nan, bias=np.nan, note=note, **missing)
