"""One row of a sweep: what is measured of a problem at one setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, as_array
from postselect.problem import Problem
from postselect.symbolic.errors import InputError, LimitError
from postselect.symbolic.selection.names import ESTIMATORS

Measured = tuple[Any, Any]
"""A value, and its standard error or None."""


@dataclass(frozen=True)
class Request:
    """The arguments of `sweep` that say what a row holds."""

    of: Any
    given: Any
    columns: Sequence[str] | None
    estimators: Sequence[str]
    bounds: Mapping[str, Any] | None
    trials: int

    def wants(self, column: str) -> bool:
        return self.columns is None or any(matches(column, own) for own in self.columns)

    def check_columns(self, offered: Sequence[str]) -> None:
        for pattern in self.columns or ():
            if not any(matches(column, pattern) for column in offered):
                listing = ", ".join([*offered[:30], *["..."] * (len(offered) > 30)])
                more = "" if self.trials else "; simulated_* needs trials="
                raise InputError(f"there is no column {pattern!r}; choose from {listing}{more}")


def matches(column: str, pattern: str) -> bool:
    """A standard error comes with its column, so asking for either gives both."""
    return pattern in (column, f"{column}_se") or fnmatchcase(column, pattern)


@dataclass
class Row:
    request: Request
    cells: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def record(self, column: str, value: Any, se: Any = None) -> None:
        if self.request.wants(column):
            self.cells[column] = float(value)
            if se is not None:
                self.cells[f"{column}_se"] = float(se)

    def fill(self, columns: Sequence[str], compute: Callable[[], Sequence[Measured]]) -> None:
        """Compute these columns if any is wanted. Past a limit they are NaN, and the rest count."""
        if not (wanted := [*filter(self.request.wants, columns)]):
            return
        try:
            found = compute()
        except LimitError as error:
            found = [(np.nan, None)] * len(columns)
            self.notes.append(f"{' and '.join(wanted)}: left out, as {error}.")
        for column, (value, se) in zip(columns, found, strict=False):
            self.record(column, value, se)


def problem_row(problem: Problem, phi: Any, request: Request, seed: int) -> Row:
    if request.bounds is not None:
        raise InputError("bounds= is for a plain Model; choose a problem's with columns=")
    row, k = Row(request), request.given
    kinds = ["risk", "bound", "biased_bound"] if k is None else ["bound"]
    plan = {
        (estimator, kind): _columns(kind, estimator)
        for estimator in request.estimators
        for kind in kinds + ["simulate"] * bool(request.trials)
    }
    offered = [column for columns in plan.values() for column in columns]
    probabilities = []
    # A pattern that starts with a wildcard may mean the probabilities too.
    if request.columns is None or any(own[:1] in "p*?[" for own in request.columns):
        try:
            probabilities = problem.probabilities(phi, seed=seed).columns()
        except LimitError as error:
            row.notes.append(f"The probabilities are left out, as {error}.")
            probabilities = [
                (own, np.nan, None) for own in request.columns or () if own[:2] == "p_"
            ]
    request.check_columns(offered + ([own for own, _, _ in probabilities] or ["p_0"]))
    for column, value, se in probabilities:
        row.record(column, value, se)

    def measure(estimator: str, kind: str) -> list[Measured]:
        name = ESTIMATORS[estimator] if kind == "bound" else estimator
        trials = [request.trials] * (kind == "simulate")
        result = getattr(problem, kind)(phi, name, *trials, seed=seed)
        remarks = (getattr(result, own, "") for own in ("reason", "note", "warning"))
        row.notes += [f"{estimator.upper()}: {remark}." for remark in remarks if remark]
        if kind == "bound":
            row.notes.append(f"The PS-MCRBs cover {result.covers}.")
        elif kind == "biased_bound":
            row.notes.append("Each biased bound covers the estimator that it names.")
        if k is None and (failure := getattr(result, "failure", "")):
            row.notes.append(f"The {name} bound is left out, as {failure}.")
            return [(np.nan, None)]
        matrix = "mse" if kind in ("risk", "simulate") else "matrix" if k is None else "mcrb"
        return _reduced(result if k is None else _candidate(result, k), matrix, request.of)

    for (estimator, kind), columns in plan.items():
        # Trials of an estimator with no finite MSE would only show noise.
        risk = row.cells.get(f"mse_{estimator}", 0)
        if kind != "simulate" or request.columns is not None or np.isfinite(risk):
            row.fill(columns, partial(measure, estimator, kind))
    return row


def _columns(kind: str, estimator: str) -> list[str]:
    if kind in ("bound", "biased_bound"):
        return [f"{kind}_{ESTIMATORS[estimator] if kind == 'bound' else estimator}"]
    prefix = "simulated_" * (kind == "simulate")
    return [f"{prefix}mse_{estimator}", f"{prefix}bias_{estimator}"]


def _candidate(result: Any, k: Any) -> Any:
    try:
        return result.models[k]
    except (IndexError, TypeError) as error:
        raise InputError(f"given is not a candidate: {error}") from None


def _reduced(result: Any, matrix: str, of: Any) -> list[Measured]:
    """The trace over the entries `of`, and for an MSE the ℓ₁ norm of their bias.

    Standard errors are added up, which is the most that they can give however they are correlated.
    """
    bias, bias_se = (result.bias, result.bias_se) if matrix == "mse" else (None, None)
    trace, trace_se = result.trace, result.trace_se
    if of is not None:
        values, errors = getattr(result, matrix), getattr(result, f"{matrix}_se")
        W = weights(of, len(values))
        if np.isfinite(trace):
            trace = np.sum(W @ values * W.conj()).real
            trace_se = None if errors is None else np.sum(abs(W) @ abs(errors) * abs(W))
        if bias is not None:
            bias, bias_se = W @ bias.ravel(), None if bias_se is None else abs(W) @ bias_se.ravel()
    if bias is None:
        return [(trace, trace_se)]
    return [(trace, trace_se), (np.abs(bias).sum(), None if bias_se is None else bias_se.sum())]


def weights(of: Any, size: int) -> Array:
    """Rows of weights on a vector of this size, from indices, a mask, or the rows themselves."""
    given = np.asarray(of, dtype=object if hasattr(of, "free_symbols") else None)
    if given.ndim == 2 and given.shape[1] == size and len(given):
        return as_array(of, "of", allow_complex=True)
    index = (
        np.flatnonzero(given) if given.dtype == bool and given.shape == (size,) else given.ravel()
    )
    whole = given.ndim < 2 and index.size and index.dtype.kind in "iu"
    inside = whole and -size <= index.min() and index.max() < size
    if inside and len(set(index % size)) == len(index):
        return 1.0 * (index[:, None] % size == np.arange(size))
    raise InputError(
        f"of is {of!r}; for a problem, give distinct indices from 0 to {size - 1}, or rows of "
        f"{size} weights, as in [[1, -1, ...]]"
    )
