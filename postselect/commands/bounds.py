"""`postselect bounds`: risks and bounds of a ready-made problem, at one point or along a sweep."""

import re
from typing import Any

import click

from postselect.commands.problem_options import (
    ESTIMATOR,
    TAKES,
    build,
    design_matrix,
    flag,
    problem_options,
    refuse_foreign,
)
from postselect.files.options import column_options, file_options, output_options
from postselect.files.output import deliver, table_text
from postselect.symbolic.errors import InputError

SETTINGS = ["threshold", "false-alarm", "penalty", "sigma", "constant", "snr", "n"]
MAX_POINTS = 10_000
MAX_SIZE = 10**7
BLOCK_COLUMNS = 5


@click.command()
@problem_options
@click.option("--phi", metavar="SOURCE", help="The true mean. One number is repeated.")
@click.option("--coefficients", metavar="SOURCE", help="Or its coefficients on the design.")
@click.option("--n", type=click.IntRange(1, MAX_SIZE), help="Use the first N rows.")
@click.option("--snr", type=float, help="Scale φ so that signal over noise power is this, in dB.")
@click.option("--sweep", type=click.Choice(SETTINGS, case_sensitive=False), help="What to vary.")
@click.option("--values", help="Its values: 1,2,4 or FIRST:LAST:COUNT or FIRST:LAST:COUNT:log.")
@click.option("--estimator", type=ESTIMATOR, multiple=True, help="[default: all three]")
@click.option("--trials", type=click.IntRange(0), default=0, help="Also simulate each point.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For whatever is sampled.")
@click.option("--jobs", type=int, help="How many processes share a sweep.")
@column_options
@file_options
@output_options
def command(name: str, sweep: str | None, values: str | None, **options: Any) -> None:
    """Evaluate the MSE, bias, selection probabilities and bounds.

    PROBLEM is subspace_detection, order_selection, thresholding, winner, lasso or lepski. A SOURCE
    is FILE[:COLUMNS], FILE.mat:VARIABLE or, for a vector, numbers such as 1,0,2.5. σ is 1 unless
    it is given.

    \b
    postselect bounds winner --phi 0,0.5,1 --json
    postselect bounds subspace --phi 1,2,0 --sweep threshold --values 1:20:9 --plot sweep.png
    """
    import postselect as ps
    from postselect.files.sources import Sources

    refuse_foreign(name, options)
    if (sweep is None) != (values is None):
        raise InputError("give --sweep and --values together")
    key = (sweep or "point").replace("-", "_")
    if sweep and key not in (*TAKES[name], "snr", "n"):
        raise InputError(f"{name} has no {flag(key)} to sweep")
    if options.get(key) is not None:
        raise InputError(f"give {flag(key)} or --sweep {sweep}, not both")
    points = _points(values, key) if values is not None else [0]
    sources = Sources(options)
    at = _builder(name, sources, max(points) if key == "n" else options["n"])
    result = ps.sweep(
        lambda value: at({key: value}),
        points,
        {"snr": "snr_db", "n": "N"}.get(key, key),
        estimators=options["estimator"] or ESTIMATOR.choices,
        **{own: options[own] for own in ("trials", "seed", "jobs")},
    )
    if name == "lasso" and options["intercept"]:
        _add_constant(result.rows, options["sigma"] or 1.0)
    columns = list(dict.fromkeys(column for row in result.rows for column in row))[not sweep :]
    rows: list[list[Any]] = [
        columns,
        *([row.get(column) for column in columns] for row in result.rows),
    ]
    notes = [*sources.notes, *result.notes]
    found = [dict(zip(columns, row, strict=True)) for row in rows[1:]]
    record = {"problem": name, **({"rows": found} if sweep else found[0]), "notes": notes}
    shown = [[row[i] for i, own in enumerate(columns) if own not in result.minor] for row in rows]
    if result.minor and not (options["as_json"] or options["as_csv"]):
        notes = [*notes, "only the likeliest candidates are shown; --csv or --json gives them all"]
    deliver(
        lambda: _blocks(shown) if sweep else table_text(list(zip(*shown, strict=True))),
        rows,
        lambda: record,
        lambda: result.figure,
        notes,
        options,
    )


def _add_constant(rows: list[dict[str, Any]], sigma: float) -> None:
    """The data's mean fits the constant, without bias and apart from the rest. That costs σ²."""
    for row in rows:
        for column in row:
            if re.fullmatch(r"(simulated_|biased_)?(mse|bound)_[a-z]+", column):
                row[column] += row.get("sigma", sigma) ** 2


def _blocks(rows: list[list[Any]]) -> str:
    """A sweep is too wide for a terminal, so its first column heads a few others at a time."""
    starts = range(1, len(rows[0]), BLOCK_COLUMNS)
    return "\n\n".join(
        table_text([[row[0], *row[start : start + BLOCK_COLUMNS]] for row in rows])
        for start in starts
    )


def _points(text: str, key: str) -> list[Any]:
    import numpy as np

    from postselect.files.sources import typed_numbers

    span = re.fullmatch(r"([^:,\s]+):([^:,\s]+):([^:,\s]+)(:log)?", text)
    points = typed_numbers(",".join(span.groups()[:3]) if span else text)
    if points is None or np.iscomplexobj(points):
        raise InputError(f"--values is {text!r}; write 1,2,4 or FIRST:LAST:COUNT[:log]")
    if span:
        first, last, count = points
        if count % 1 or not 1 <= count <= MAX_POINTS:
            raise InputError(f"COUNT in --values must be a whole number from 1 to {MAX_POINTS:,}")
        if span[4] and min(first, last) <= 0:
            raise InputError("--values on a log scale must be positive")
        spaced: Any = np.geomspace if span[4] else np.linspace
        points = spaced(first, last, int(count))
        points = np.unique(points.round()) if key == "n" else points
    if key == "n" and ((points % 1).any() or points.min() < 1 or points.max() > MAX_SIZE):
        raise InputError(f"--values for n must be whole numbers from 1 to {MAX_SIZE:,}")
    return (points.astype(int) if key == "n" else points).tolist()


def _builder(name: str, sources: Any, longest: int | None) -> Any:
    """A function from the changed settings to (problem, φ). The files are read once."""
    import numpy as np

    from postselect.lepski import thresholds

    options, delta = sources.options, sources.delta
    phi, theta = sources.vector(options["phi"]), sources.vector(options["coefficients"])
    if (phi is None) == (theta is None) or (phi is None and "design" not in TAKES[name]):
        raise InputError(
            "give the true mean as --phi" + " or --coefficients" * ("design" in TAKES[name])
        )
    read = sources.design()
    cov = sources.square(options["cov"])
    if phi is not None and len(phi) > 1:
        size = len(phi)
    else:
        size = len(read[0]) if read else len(cov) if cov is not None else longest or 0
        if not size:
            raise InputError("give --n, the number of observations")
    if (longest or 0) > size:
        raise InputError(f"N is {longest}, but the given φ, design or covariance has {size} rows")
    if read and len(read[0]) != size:
        raise InputError(f"--phi has {size} entries, but --design has {len(read[0])} rows")
    fixed = sources.settings(name, np.broadcast_to(theta[0] if phi is None else phi, size))
    fixed["sigma"] = 1.0 if fixed["sigma"] is None else fixed["sigma"]

    def at(changed: dict[str, Any]) -> tuple[Any, Any]:
        settings = fixed | changed
        n, X = settings["n"] or size, None
        if "design" in TAKES[name]:
            X, names = design_matrix(name, n, read and (read[0][:n], read[1]), options)
            if phi is None and len(theta) != len(names):
                raise InputError(f"--coefficients needs one number for each of: {', '.join(names)}")
        if cov is not None:
            settings["cov"] = cov[:n, :n]
        if name == "lepski" and n < size:
            # Thresholds that are made from δ depend on how many candidates there are.
            given, sd = fixed["thresholds"], np.sqrt(np.abs(np.diagonal(settings["cov"])))
            settings["thresholds"] = given[:n] if options["thresholds"] else thresholds(sd, delta)
        mean = X @ theta if phi is None else np.broadcast_to(phi, size)[:n]
        if settings["snr"] is not None:
            if not mean.any() or not abs(settings["snr"]) <= 1000:
                raise InputError("an SNR needs a φ that is not zero, and must be within ±1000 dB")
            noise = settings["sigma"] ** 2 * (n if cov is None else np.trace(settings["cov"]).real)
            mean = mean * np.sqrt(10 ** (settings["snr"] / 10) * abs(noise)) / np.linalg.norm(mean)
        if name == "lasso" and options["intercept"]:
            mean = mean - mean.mean()
        return build(name, n, X, settings), mean

    return at
