"""One row of a sweep over a plain model: its bounds, and the errors of maximum likelihood."""

from functools import partial
from typing import Any

import numpy as np

from postselect.bounds import crb
from postselect.information import InformationBound
from postselect.numeric.models.arithmetic import floats
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.trials import estimation_errors
from postselect.numeric.models.values import parameter_vector, read_values
from postselect.numeric.selection.infinite import has_heavy_tail
from postselect.sweep_rows import Measured, Request, Row
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols


def model_row(model: Model, values: Any, request: Request, seed: int) -> Row:
    if request.given is not None:
        raise InputError("given= is for a problem; a plain Model has no candidates")
    row, of = Row(request), request.of
    bounds: dict[str, Any] = {
        f"bound_{label}": bound if hasattr(bound, "at") else bound(model)
        for label, bound in ({"crb": crb} if request.bounds is None else request.bounds).items()
    }
    simulated = ["simulated_mse_ml", "simulated_bias_ml"] * bool(request.trials)
    request.check_columns([*bounds, *simulated])
    if of is None and any(getattr(own, "functions", None) is not None for own in bounds.values()):
        raise InputError("give of= to the sweep and not to a bound, so that all columns share it")

    def trace(bound: Any) -> list[Measured]:
        matrix = (bound if of is None else bound.of(of)).at(values)
        if matrix.ndim != 2:
            raise InputError("build must give one number for each scalar symbol, and no array")
        return [(np.trace(matrix).real, None)]

    for column, bound in bounds.items():
        row.fill([column], partial(trace, bound))
    wrong = [own for own in bounds.values() if getattr(own, "truth", None) and own.model == model]
    row.fill(simulated, partial(_simulated, row, crb(model).of(of), wrong, values, seed))
    return row


def _simulated(
    row: Row, subject: InformationBound, wrong: list[InformationBound], values: Any, seed: int
) -> list[Measured]:
    """The MSE and bias of maximum likelihood. If an MCRB says so, the data are from its truth."""
    model, functions, trials = subject.model, subject.functions, row.request.trials
    truth = (wrong and wrong[0].truth) or model
    if any(own.truth != truth for own in wrong):
        raise InputError("the bounds have different truths, so sweep their trials separately")
    checked = read_values(
        values, [model, truth], () if functions is None else named_symbols(functions)
    )
    source = NumericModel(truth, checked)
    if missing := [str(block) for block in truth.blocks if block not in checked]:
        raise InputError(f"trials need the true value of {', '.join(missing)}")
    theta = centre = floats(parameter_vector(source))
    if wrong:
        centre = floats(InformationBound(model, truth).evaluate(values).pseudo_true)
        row.notes.append(
            "Trials are from the MCRB's truth, with errors about the pseudo-true value."
        )
    fitted = NumericModel(model, source.values | checked)
    errors = estimation_errors(fitted, centre, source, theta, functions, trials, seed)
    squares, count = np.sum(np.abs(errors) ** 2, axis=1), len(errors)
    if count < trials:
        row.notes.append(f"At one setting, {trials - count:,} trials had no estimate to count.")
    if has_heavy_tail(np.sqrt(squares)):
        row.notes.append("Where a few large errors make up the MSE, its standard error is rough.")
    row.notes.append("ML is fitted with no prior or constraint, at fixed true parameters.")
    return [
        (squares.mean(), squares.std(ddof=1) / np.sqrt(count)),
        (np.abs(errors.mean(axis=0)).sum(), errors.std(axis=0, ddof=1).sum() / np.sqrt(count)),
    ]
