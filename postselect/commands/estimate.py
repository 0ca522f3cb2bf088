"""`postselect estimate`: select a model from a file, and give intervals that allow for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from postselect.commands.problem_options import ESTIMATOR, ProblemCommand, Recipe
from postselect.files.options import column_options, file_options, output_options
from postselect.files.output import deliver, printable, table_text
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.files.sources import Design, Observations, Sources
    from postselect.numeric.arrays import Array
    from postselect.numeric.inference.intervals import Inference
    from postselect.numeric.selection.results import Estimate


@click.command(cls=ProblemCommand)
@click.argument("file")
@click.option("--column", "--response", help="The column of observations; or write FILE:COLUMN.")
@click.option("--estimate-sigma", is_flag=True, help="σ is unknown; intervals stay exact.")
@click.option("--level", default=0.95, show_default=True, help="The intervals' coverage.")
@click.option("--estimator", type=ESTIMATOR, multiple=True, help="Add this estimator's column.")
@click.option("--contrasts", metavar="SOURCE", help="Other targets: rows of weights on the mean.")
@click.option("--bias-bounds", metavar="SOURCE", help="Lepski: bounds B_j, to widen for θ.")
@column_options
@file_options
@output_options
def command(recipe: Recipe, file: str, **options: Any) -> None:
    """Select a model from data, and give intervals that allow for the selection.

    FILE is CSV, TSV, spaced text, .xlsx, .npy or .mat; write FILE:COLUMN or FILE.mat:VARIABLE for
    the observations. The design is FILE's other columns unless --design names some. A SOURCE is
    columns of FILE (A,B), or OTHER_FILE[:COLUMNS].

    \b
    postselect estimate lasso data.csv:y --penalty 50 --intercept --estimate-sigma
    postselect estimate winner scores.csv --sigma 2 --plot intervals.png
    """
    import numpy as np
    import pandas as pd

    from postselect.files.sources import Sources

    recipe.refuse_foreign(options)
    sources = Sources(options, f"{file}:{options['column']}" if options["column"] else file)
    data = sources.observations(recipe.headings.get("file", ""), "design" in recipe.options)
    x, labels = data.values, data.labels or [f"row {i + 1}" for i in data.rows.tolist()]
    design, settings = _design(recipe, data, sources), recipe.read(sources, len(x))
    settings |= _sigma(recipe, settings, options)
    problem = recipe.build(settings, x, design)

    contrasts = sources.contrasts(len(x))
    heading = recipe.headings.get("bias_bounds", "") if contrasts is None else ""
    bias_bounds = sources.vector(options["bias_bounds"], heading)
    named = pd.Series(x, labels) if problem.solver.row_labels is None else x
    result = problem.infer(named, options["level"], contrasts, bias_bounds)
    assert not isinstance(result, list)

    fitted = {
        name: _of_targets(name, problem.estimate(x, name), result, contrasts, sources.notes)
        for name in options["estimator"]
    }
    table = {"target": result.targets, "estimate": result.estimate, "median": result.median}
    table |= fitted | result.columns()
    own = [result.note] if problem.note in result.note else [problem.note, result.note]
    notes = [*sources.notes, *filter(None, own)]
    record = {"problem": recipe.name, "observations": len(x), "design": design[1] if design else []}
    record |= {"sigma": result.sigma if result.df else settings.get("sigma")}
    record |= {"approximate": result.route.is_asymptotic}
    record |= {"selected_names": result.selected_names, "notes": notes, **fitted}
    rows = [[*table], *zip(*(np.asarray(c).tolist() for c in table.values()), strict=True)]
    ratio = np.abs(result.estimate / result.sd).max(initial=0)
    deliver(
        lambda: "\n".join([*_summary(record, result), "", table_text(rows, ratio)]),
        rows,
        lambda: result.to_dict() | record,
        result.plot,
        notes,
        options,
    )


def _of_targets(
    name: str, fit: Estimate, result: Inference, contrasts: Array | None, notes: list[str]
) -> Array:
    """An estimator's value for each target."""
    import numpy as np

    # An unknown σ² is the last entry of θ, and no target.
    coefficients = slice(len(result.targets) // (1 + np.iscomplexobj(fit.theta)))
    own = coefficients if result.parameters is None else result.parameters
    values = fit.theta[own] if contrasts is None else contrasts @ fit.phi
    if fit.phi_se is not None and result.targets:
        errors = fit.theta_se[own] if contrasts is None else np.abs(contrasts) @ fit.phi_se
        notes.append(f"{name.upper()} is sampled, with standard errors up to {errors.max():.2g}")
    return np.r_[values.real, values.imag][: len(result.targets)]


def _design(recipe: Recipe, data: Observations, sources: Sources) -> Design | None:
    read = data.design
    if read is None and sources.options["degree"] is not None:
        read = data.rows[:, None], ["row"]
        sources.notes.append("the polynomial is in the row number, as if rows were evenly spaced")
    design = recipe.design(len(data.values), read, sources.options)
    if design and not design[1]:
        sources.notes.append(recipe.arguments[recipe.having("DESIGN") or ""].help)
    return design


def _sigma(recipe: Recipe, settings: dict[str, Any], options: Mapping[str, Any]) -> dict[str, str]:
    """A problem with no residuals refuses an unknown σ itself."""
    if options["estimate_sigma"]:
        if "sigma" in settings:
            raise InputError("give --sigma or --estimate-sigma, not both")
        if "sigma" not in recipe.options:
            raise InputError(f"--estimate-sigma does not apply to {recipe.name}")
        return {"sigma": "unknown"}
    is_gaussian = str(settings.get("family", "gaussian")).lower() == "gaussian"
    if is_gaussian and "sigma" in recipe.options and not {"sigma", "cov"} & set(settings):
        other = ", or --estimate-sigma to take it from the residuals" * ("design" in recipe.options)
        raise InputError(f"give --sigma, the noise's standard deviation{other}")
    return {}


def _summary(record: dict[str, Any], result: Inference) -> list[str]:
    def listing(names: list[str]) -> str:
        return printable(", ".join(names[:12]) + ", ..." * (len(names) > 12)) or "nothing"

    name, selected = record["problem"], listing(record["selected_names"])
    if isinstance(result.selected, int):
        selected += f" (candidate {result.selected})"
    noise = f", σ = {record['sigma']:.6g}" if isinstance(record["sigma"], float) else ""
    noise += f" (estimated, with {result.df:g} degrees of freedom)" if result.df else ""
    return [
        f"{name} on {record['observations']:,} observations{noise}",
        *([f"Design: {listing(record['design'])}"] if record["design"] else []),
        f"Selected: {selected}",
        f"The median and the {100 * result.level:g}% limits allow for the selection; "
        "estimate and naive_* ignore it.",
    ]
