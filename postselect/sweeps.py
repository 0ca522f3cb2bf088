"""One call that varies a setting and collects risks, biases, probabilities and bounds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from postselect.numeric.arrays import whole_number
from postselect.numeric.progress import mapped
from postselect.numeric.report import Report
from postselect.problem import Problem
from postselect.sweep_rows import Request, Row, problem_row
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.names import ESTIMATORS, choose

SHOWN_CANDIDATES = 8
MAX_MODEL_TRIALS = 10**7


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Report):
    """`rows` holds one dict per value of the setting; `table` and `figure` show them.

    The columns are the setting; `p_k`; and for each estimator `mse_*` (the trace), `bias_*` (the
    ℓ₁ norm), `biased_bound_*`, its interpretation's `bound_*`, and `simulated_*` if trials were
    asked for. A plain model has a `bound_*` for each bound, and its estimator is `ml`. A sampled
    column has its standard error beside it, in `*_se`.
    """

    name: str
    rows: list[dict[str, Any]]
    notes: tuple[str, ...]
    subject: str = ""
    """What the errors are of, if not everything."""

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

        return sweep_figure(self.table, self.name, self.subject)

    def __repr__(self) -> str:
        table, notes = self._printed()
        return "\n".join([table.to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        import html

        table, notes = self._printed()
        return table.to_html(index=False) + "".join(f"<p>{html.escape(own)}</p>" for own in notes)

    def _printed(self) -> tuple[Any, list[str]]:
        hidden = ["Only the likeliest candidates are shown; .table has them all."] * bool(
            self.minor
        )
        return self.table.drop(columns=[*self.minor], errors="ignore"), [*self.notes, *hidden]


def sweep(
    build: Callable[[Any], tuple[Problem | Model, Any]],
    values: Iterable[Any],
    name: str = "setting",
    *,
    of: Any = None,
    given: Any = None,
    columns: Sequence[str] | None = None,
    estimators: Sequence[str] = tuple(ESTIMATORS),
    bounds: Any = None,
    trials: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Evaluate a problem or a model at each value of a threshold, an SNR or a size.

    Args:
        build: From a value to `(problem, phi)`, or to `(model, {symbol: number})`.
        of: What the errors are of: a model's parameters or functions of them, or a problem's
            indices into φ or rows of weights on it. By default, everything.
        given: A problem's candidate. The errors are then of its θ, where it is selected.
        columns: The only columns to compute, by name or by a pattern such as "bound_*".
        bounds: A model's bounds, or functions of it such as `ps.barankin`, in a list or in a dict
            by label. By default, the CRB.
        trials: How often to simulate each point, from a seed of its own.
    """
    if isinstance(values, str) or not np.iterable(values) or not (values := list(values)):
        raise InputError("values must list at least one value of the setting")
    if not callable(build) or not isinstance(name, str):
        raise InputError("give a function, its values and then a name, as in sweep(f, [1, 2], 'N')")
    trials, seed = whole_number(trials, "trials", least=0), whole_number(seed, "seed", least=0)
    if trials == 1:
        raise InputError("trials must be 0, or at least 2 for a standard error")
    request = Request(
        of,
        given,
        None if columns is None else [own for own in _texts(columns, "columns") if own != name],
        [choose(own, "estimators", ESTIMATORS) for own in _texts(estimators, "estimators")],
        None if bounds is None else _labelled(bounds),
        trials,
    )

    def point(index: int) -> Row:
        built, own_seed = build(values[index]), seed * len(values) + index
        match built:
            case (Problem() as problem, phi):
                return problem_row(problem, phi, request, own_seed)
            case (Model() as model, numbers):
                whole_number(trials, "trials", least=0, most=MAX_MODEL_TRIALS)
                # Loaded here, so that a sweep of a problem does not wait for the model bounds.
                from postselect.sweep_models import model_row

                return model_row(model, numbers, request, own_seed)
        raise InputError("build must return a pair (problem, phi), or (model, values)")

    found = list(mapped(point, range(len(values)), jobs, progress, "Sweeping"))
    key = f"{name} (setting)" if any(name in row.cells for row in found) else name
    subject = _subject(of, given)
    notes = [*dict.fromkeys(note for row in found for note in row.notes)]
    notes.append(
        f"MSEs and bounds are traces{f' over {subject}' * bool(subject)}, and biases are ℓ₁ norms."
    )
    rows = [{key: value, **row.cells} for value, row in zip(values, found, strict=True)]
    return Sweep(name, rows, tuple(notes), subject)


def measure(
    problem: Problem, phi: Any, estimators: Sequence[str], trials: int, seed: int
) -> tuple[dict[str, float], list[str]]:
    """Every column of one row, and its notes."""
    row = problem_row(problem, phi, Request(None, None, None, estimators, None, trials), seed)
    return row.cells, row.notes


def _texts(given: Any, name: str) -> list[str]:
    items = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str) and item for item in items):
        raise InputError(f"{name} must be a name or a list of names, not {given!r}")
    return items


def _labelled(bounds: Any) -> dict[str, Any]:
    items = [*bounds.values()] if isinstance(bounds, Mapping) else bounds
    items = items if isinstance(items, list | tuple) else [items]
    if not all(callable(item) or hasattr(item, "at") for item in items):
        raise InputError("bounds must hold bounds, or functions of the model such as ps.crb")
    if isinstance(bounds, Mapping):
        return dict(bounds)
    found = {_label(item): item for item in items}
    if len(found) < len(items) or "" in found:
        raise InputError("name the bounds with a dict, as in bounds={'CRB': ps.crb(model)}")
    return found


def _label(bound: Any) -> str:
    label = getattr(bound, "__name__" if callable(bound) else "name", "")
    label = label.removesuffix(" bound").lower().replace(" ", "_")
    return label if label.isidentifier() else ""


def _subject(of: Any, given: Any) -> str:
    vector, entries = "φ" if given is None else "θ", np.asarray(of, dtype=object)
    if of is None:
        text = "" if given is None else vector
    elif any(hasattr(entry, "free_symbols") for entry in entries.flat):
        text = str(of) if hasattr(of, "free_symbols") else ", ".join(map(str, entries.flat))
    elif entries.ndim == 2 or entries.size > 6:
        text = f"the chosen parts of {vector}"
    else:
        text = f"{vector}{entries.ravel().tolist()}"
    return text if given is None else f"{text}, given candidate {given}"
