"""`postselect bounds`: risks and bounds of a ready-made problem, at one point or along a sweep."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from postselect.commands.problem_options import ESTIMATOR, ProblemCommand, Recipe, flag
from postselect.files.options import column_options, file_options, output_options
from postselect.files.output import deliver, table_text
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.files.sources import Sources
    from postselect.numeric.arrays import Array
    from postselect.problem import Problem

MAX_POINTS = 10_000
MAX_SIZE = 10**7
BLOCK_COLUMNS = 5


@click.command(cls=ProblemCommand)
@click.option("--phi", metavar="SOURCE", help="The true mean. One number is repeated.")
@click.option("--coefficients", metavar="SOURCE", help="Or its coefficients on the design.")
@click.option("--n", type=click.IntRange(1, MAX_SIZE), help="Use the first N rows.")
@click.option("--snr", type=float, help="Scale φ so that signal over noise power is this, in dB.")
@click.option(
    "--sweep", metavar="NAME", help="What to vary: snr, n or one of the problem's numbers."
)
@click.option("--values", help="Its values: 1,2,4 or FIRST:LAST:COUNT or FIRST:LAST:COUNT:log.")
@click.option("--estimator", type=ESTIMATOR, multiple=True, help="[default: all three]")
@click.option("--trials", type=click.IntRange(0), default=0, help="Also simulate each point.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For whatever is sampled.")
@click.option("--jobs", type=int, help="How many processes share a sweep.")
@column_options
@file_options
@output_options
def command(recipe: Recipe, sweep: str | None, values: str | None, **options: Any) -> None:
    """Evaluate the MSE, bias, selection probabilities and bounds.

    A SOURCE is FILE[:COLUMNS], FILE.mat:VARIABLE or, for a vector, numbers such as 1,0,2.5. Results
    are in units of σ unless it is given.

    \b
    postselect bounds winner --phi 0,0.5,1 --json
    postselect bounds subspace --phi 1,2,0 --sweep threshold --values 1:20:9 --plot sweep.png
    """
    import postselect as ps
    from postselect.files.sources import Sources

    recipe.refuse_foreign(options)
    if (sweep is None) != (values is None):
        raise InputError("give --sweep and --values together")
    key = (sweep or "point").lower().replace("-", "_")
    numbers = [own for own, option in recipe.arguments.items() if option.kind.is_number]
    if sweep and key not in (*numbers, "snr", "n"):
        raise InputError(f"{recipe.name} has no {flag(key)} to sweep")
    if options.get(key) is not None:
        raise InputError(f"give {flag(key)} or --sweep {sweep}, not both")
    points = _points(values, key) if values is not None else [0]
    sources = Sources(options)
    at = _builder(recipe, sources, max(points) if key == "n" else options["n"])
    result = ps.sweep(
        lambda value: at({key: value}),
        points,
        {"snr": "snr_db", "n": "N"}.get(key, key),
        estimators=options["estimator"] or ESTIMATOR.choices,
        **{own: options[own] for own in ("trials", "seed", "jobs")},
    )
    columns = list(dict.fromkeys(column for row in result.rows for column in row))[not sweep :]
    rows: list[list[Any]] = [
        columns,
        *([row.get(column) for column in columns] for row in result.rows),
    ]
    first = at({key: points[0]})[0]
    notes = [*sources.notes, *filter(None, [first.note, first.solver.units]), *result.notes]
    notes = list(dict.fromkeys(notes))
    found = [dict(zip(columns, row, strict=True)) for row in rows[1:]]
    record = {"problem": recipe.name, **({"rows": found} if sweep else found[0]), "notes": notes}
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


def _builder(
    recipe: Recipe, sources: Sources, longest: int | None
) -> Callable[[dict[str, Any]], tuple[Problem, Array]]:
    """A function from the changed settings to (problem, φ). The files are read once."""
    import numpy as np

    options, has_design = sources.options, "design" in recipe.options
    phi, theta = sources.vector(options["phi"]), sources.vector(options["coefficients"])
    if (phi is None) == (theta is None) or (phi is None and not has_design):
        raise InputError("give the true mean as --phi" + " or --coefficients" * has_design)
    read = sources.design()
    by_entry = [value for value in recipe.read(sources, 0).values() if np.ndim(value)]
    if phi is not None and len(phi) > 1:
        size = len(phi)
    else:
        size = len(read[0]) if read else len(by_entry[0]) if by_entry else longest or 0
        if not size:
            raise InputError("give --n, the number of observations")
    if (longest or 0) > size:
        raise InputError(f"N is {longest}, but the given φ, design or covariance has {size} rows")
    if read and len(read[0]) != size:
        raise InputError(f"--phi has {size} entries, but --design has {len(read[0])} rows")
    fixed = {"n": options["n"], "snr": options["snr"]} | recipe.read(sources, size)

    def at(changed: dict[str, Any]) -> tuple[Problem, Array]:
        settings = fixed | changed
        n = settings["n"] or size
        design = recipe.design(n, read and (read[0][:n], read[1]), options)
        if design is not None and theta is not None:
            if len(theta) != len(names := design[1]):
                raise InputError(f"--coefficients needs one number for each of: {', '.join(names)}")
            mean = design[0] @ theta
        else:
            mean = np.broadcast_to(np.asarray(phi), size)[:n]
        problem = recipe.build(settings, mean, design)
        if settings["snr"] is not None:
            if not mean.any() or not abs(settings["snr"]) <= 1000:
                raise InputError("an SNR needs a φ that is not zero, and must be within ±1000 dB")
            assert problem.solver.noise is not None
            noise = np.linalg.norm(problem.solver.noise.sd)
            mean = mean * 10 ** (settings["snr"] / 20) * noise / np.linalg.norm(mean)
        return problem, mean

    return at
