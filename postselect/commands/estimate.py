"""`postselect estimate`: select a model from a file, and give intervals that allow for it."""

from dataclasses import replace
from typing import Any

import click

from postselect.commands.problem_options import (
    ESTIMATOR,
    TAKES,
    build,
    design_matrix,
    problem_options,
    refuse_foreign,
)
from postselect.files.options import column_options, file_options, output_options
from postselect.files.output import deliver, printable, table_text
from postselect.symbolic.errors import InputError


@click.command()
@problem_options
@click.argument("file")
@click.option("--column", "--response", help="The column of observations; or write FILE:COLUMN.")
@click.option("--estimate-sigma", is_flag=True, help="Take σ from the full model's residuals.")
@click.option("--level", default=0.95, show_default=True, help="The intervals' coverage.")
@click.option("--estimator", type=ESTIMATOR, multiple=True, help="Add this estimator's column.")
@click.option("--contrasts", metavar="SOURCE", help="Other targets: rows of weights on the mean.")
@click.option("--bias-bounds", metavar="SOURCE", help="Lepski: bounds B_j, to widen for θ.")
@column_options
@file_options
@output_options
def command(name: str, file: str, **options: Any) -> None:
    """Select a model from data, and give intervals that allow for the selection.

    PROBLEM is subspace_detection, order_selection, thresholding, winner, lasso or lepski. FILE is
    CSV, TSV, spaced text, .xlsx, .npy or .mat; write FILE:COLUMN or FILE.mat:VARIABLE for the
    observations. The design is FILE's other columns unless --design names some. A SOURCE is columns
    of FILE (A,B), or OTHER_FILE[:COLUMNS].

    \b
    postselect estimate lasso data.csv:y --penalty 50 --intercept --estimate-sigma
    postselect estimate winner scores.csv --sigma 2 --plot intervals.png
    """
    import numpy as np

    from postselect.files.sources import Sources
    from postselect.numeric.inference.targets import part_names

    refuse_foreign(name, options)
    sources = Sources(options, f"{file}:{options['column']}" if options["column"] else file)
    data = sources.observations("estimate" if name == "lepski" else "", "design" in TAKES[name])
    x, labels = data.values, data.labels or [f"row {i + 1}" for i in data.rows.tolist()]
    X, columns = _design(name, data, sources) if "design" in TAKES[name] else (None, [])
    settings = sources.settings(name, x)
    if name != "lepski" or options["estimate_sigma"]:
        settings["sigma"] = _sigma(name, x, X, sources)
    problem = build(name, len(x), X, settings)

    contrasts = sources.contrasts(len(x))
    per_candidate = name == "lepski" and contrasts is None
    bias_bounds = sources.vector(options["bias_bounds"], "bias_bound" if per_candidate else "")
    result = problem.infer(x, options["level"], contrasts, bias_bounds)
    k = result.selected
    of_columns = name in ("order_selection", "lasso") or (name == "subspace_detection" and not k)
    part = {"subspace_detection": slice(None), "order_selection": slice(k)}.get(name, k)
    chosen = np.atleast_1d(np.array(columns if of_columns else labels, dtype=object)[part]).tolist()
    if contrasts is None:
        result = replace(
            result, targets=part_names(chosen) if problem.solver.complex_data else chosen
        )

    table = {"target": result.targets, "estimate": result.estimate, "median": result.median}
    for estimator in options["estimator"]:
        fit = problem.estimate(x, estimator)
        if contrasts is None:
            values = fit.theta if of_columns else np.atleast_1d(fit.phi[part])
        else:
            # The lasso's columns were centred, which leaves the constant to the data's mean.
            constant = x.mean() if name == "lasso" and options["intercept"] else 0
            values = contrasts @ (fit.phi + constant)
        table[estimator] = np.r_[values.real, values.imag][: len(result.targets)]
        if fit.phi_se is not None and result.targets:
            errors = np.abs(contrasts) @ fit.phi_se if contrasts is not None else fit.theta_se
            note = f"{estimator.upper()} is sampled, with standard errors up to"
            sources.notes.append(f"{note} {errors.max():.2g}")
    table |= _intervals(result)
    notes = [*sources.notes, *filter(None, [result.note])]
    record = {
        "problem": name,
        "observations": len(x),
        "design": columns,
        "sigma": settings["sigma"],
    }
    record |= {"approximate": options["estimate_sigma"], "selected_names": chosen, "notes": notes}
    record |= {estimator: table[estimator] for estimator in options["estimator"]}
    rows = [[*table], *zip(*(np.asarray(c).tolist() for c in table.values()), strict=True)]
    ratio = np.abs(result.estimate / result.sd).max(initial=0)
    # A CSV file and a figure travel without the notes, so they carry this caveat themselves.
    caveat = "approximate: sigma is estimated" * options["estimate_sigma"]
    deliver(
        lambda: "\n".join([*_summary(record, result), "", table_text(rows, ratio)]),
        [[*rows[0], "note"], *([*row, caveat] for row in rows[1:])] if caveat else rows,
        lambda: record | result.to_dict(),
        lambda: _figure(result, caveat),
        notes,
        options,
    )


def _figure(result: Any, caveat: str) -> Any:
    figure = result.plot()
    if caveat:
        figure.supxlabel(caveat, fontsize="medium")
    return figure


def _design(name: str, data: Any, sources: Any) -> tuple[Any, list[str]]:
    read = data.design
    if read is None and sources.options["degree"] is not None:
        read = data.rows[:, None], ["row"]
        sources.notes.append("the polynomial is in the row number, as if rows were evenly spaced")
    X, names = design_matrix(name, len(data.values), read, sources.options)
    if not names:
        sources.notes.append("there is no design, so this is the energy detector")
    return X, names


def _sigma(name: str, x: Any, X: Any, sources: Any) -> float:
    import numpy as np

    options, can_estimate = sources.options, name in ("order_selection", "lasso")
    if not options["estimate_sigma"]:
        if options["sigma"] is None:
            other = ", or --estimate-sigma to take it from the residuals" * can_estimate
            raise InputError(f"give --sigma, the noise's standard deviation{other}")
        return options["sigma"]
    if options["sigma"] is not None:
        raise InputError("give --sigma or --estimate-sigma, not both")
    if not can_estimate:
        raise InputError(
            f"the full model of {name} fits every observation and leaves no residuals; "
            f"give {'--cov alone' if name == 'lepski' else '--sigma'}"
        )
    full = np.column_stack([np.ones(len(x)), X]) if options["intercept"] else X
    # Columns of like size, so that their units do not decide the rank.
    full = full / np.abs(full).max(axis=0).clip(min=np.finfo(float).tiny)
    coefficients, _, rank, _ = np.linalg.lstsq(full, x)
    size = np.linalg.norm(x - full @ coefficients)
    if rank == len(x) or size <= 1e-13 * np.linalg.norm(x):
        raise InputError("the full model leaves no residuals to estimate σ from; give --sigma")
    sources.notes.append(
        f"σ was estimated from the full model's residuals, with {len(x) - rank} degrees of "
        "freedom, so the intervals and p-values are approximate"
    )
    return float(size / np.sqrt(len(x) - rank))


def _intervals(result: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for prefix in ("", "naive_", "theta_"):
        if (interval := getattr(result, f"{prefix}interval")) is not None:
            found |= {f"{prefix}lower": interval[:, 0], f"{prefix}upper": interval[:, 1]}
        if prefix != "theta_":
            found[f"{prefix}p_value"] = getattr(result, f"{prefix}p_value")
    return found


def _summary(record: dict[str, Any], result: Any) -> list[str]:
    def listing(names: list[str]) -> str:
        return printable(", ".join(names[:12]) + ", ..." * (len(names) > 12)) or "nothing"

    name, selected = record["problem"], listing(record["selected_names"])
    if name == "subspace_detection":
        selected = ["the subspace model (0)", "the unstructured model (1)"][result.selected]
    noise = "" if name == "lepski" else f", σ = {record['sigma']:.6g}"
    return [
        f"{name} on {record['observations']:,} observations{noise}",
        *([f"Design: {listing(record['design'])}"] if record["design"] else []),
        f"Selected: {selected}",
        f"The median and the {100 * result.level:g}% limits allow for the selection; "
        "estimate and naive_* ignore it.",
    ]
