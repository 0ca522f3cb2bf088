"""A ready-made problem from the command line, as `estimate` and `bounds` both describe it."""

from typing import Any

import click

from postselect.files.options import stacked
from postselect.symbolic.errors import InputError

REGRESSION = ("design", "degree", "intercept", "sigma")
TAKES = {
    "subspace_detection": (*REGRESSION, "threshold", "false_alarm", "cov"),
    "order_selection": (*REGRESSION, "penalty"),
    "thresholding": ("sigma", "threshold"),
    "winner": ("sigma",),
    "lasso": (*REGRESSION, "penalty"),
    "lepski": ("cov", "thresholds", "delta", "constant"),
}
SHORT = {"subspace": "subspace_detection", "order": "order_selection"}
ESTIMATOR = click.Choice(["msl", "msnl", "psml"], case_sensitive=False)
MAX_DEGREE = 200


def _problem_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    name = name.lower().replace("-", "_")
    if SHORT.get(name, name) not in TAKES:
        raise InputError(f"there is no problem {name!r}; choose from {', '.join(TAKES)}")
    return SHORT.get(name, name)


problem_options = stacked(
    click.argument("name", metavar="PROBLEM", callback=_problem_name),
    click.option("--design", metavar="SOURCE", help="The columns of X, or of H."),
    click.option(
        "--degree",
        type=click.IntRange(0, MAX_DEGREE),
        help="Use Legendre polynomials 0..DEGREE in the one design column, or in the row number.",
    ),
    click.option("--intercept", is_flag=True, help="Add a constant; the lasso's has no penalty."),
    click.option("--sigma", type=float, help="The noise's standard deviation."),
    click.option("--threshold", type=float, help="Detection: γ. Thresholding: the cut, in σ."),
    click.option("--false-alarm", type=float, help="Detection: a probability in place of γ."),
    click.option("--penalty", help="Order: aic, bic, mdl or a number. Lasso: λ."),
    click.option("--cov", metavar="SOURCE", help="The covariance; for detection, over σ²."),
    click.option("--thresholds", metavar="SOURCE", help="Lepski: the thresholds s_j."),
    click.option("--delta", type=float, help="Lepski: make them from --cov, to fail this often."),
    click.option("--constant", type=float, help="Lepski: c in |T_j − T_k| ≤ c·s_k. [default: 4]"),
)


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def refuse_foreign(name: str, options: dict[str, Any]) -> None:
    """An option that would be ignored is a misunderstanding."""
    for key in sorted({key for keys in TAKES.values() for key in keys} - set(TAKES[name])):
        if options[key] is not None and options[key] is not False:
            own = ", ".join(map(flag, TAKES[name]))
            raise InputError(f"{flag(key)} does not apply to {name}, which takes {own}")


def design_matrix(
    name: str, size: int, read: tuple[Any, list[str]] | None, options: dict[str, Any]
) -> tuple[Any, list[str]]:
    """The design and its column names, from the columns `read`, --degree and --intercept."""
    import numpy as np

    X, names = read or (np.empty((size, 0)), [])
    if len(X) != size:
        raise InputError(f"the design has {len(X)} rows, but there are {size} observations")
    degree = options["degree"]
    if degree is not None:
        t, label = (X[:, 0], names[0]) if names else (np.arange(size), "row")
        if names[1:] or np.iscomplexobj(t) or not np.ptp(t):
            raise InputError("--degree needs one real column that varies; name it with --design")
        X = np.polynomial.legendre.legvander(2 * (t - t.min()) / np.ptp(t) - 1, degree)
        names = ["constant", *(f"P{d}({label})" for d in range(1, degree + 1))]
        if options["intercept"]:
            X, names = X[:, 1:], names[1:]
    if not names and name != "subspace_detection" and (name == "lasso" or not options["intercept"]):
        raise InputError(f"{name} needs columns; give --design or --degree")
    if not options["intercept"]:
        return X, names
    if name == "lasso":  # Centred columns make the fit blind to the mean, as a free constant does.
        return X - X.mean(axis=0), names
    return np.column_stack([np.ones(size), X]), ["constant", *names]


def build(name: str, size: int, X: Any, settings: dict[str, Any]) -> Any:
    """The problem, once the files among its `settings` have been read."""
    import postselect as ps

    def needed(key: str) -> Any:
        if settings[key] is None:
            raise InputError(f"{name} needs {flag(key)}")
        return settings[key]

    if name == "lepski":
        return ps.lepski.problem(settings["cov"], settings["thresholds"], settings["constant"])
    sigma = settings["sigma"]
    if name == "winner":
        return ps.winner(size, sigma)
    if name == "thresholding":
        return ps.thresholding(size, needed("threshold"), sigma)
    if name == "subspace_detection":
        if (settings["threshold"] is None) == (settings["false_alarm"] is None):
            raise InputError(f"{name} needs either --threshold or --false-alarm")
        keywords = {key: settings[key] for key in ("threshold", "false_alarm", "cov", "complex")}
        return ps.subspace_detection(X, sigma=sigma, **keywords)
    penalty = needed("penalty")
    try:
        penalty = float(penalty)
    except ValueError:
        if name == "lasso":
            raise InputError(f"--penalty must be a number for the lasso, not {penalty!r}") from None
    return (ps.lasso if name == "lasso" else ps.order_selection)(X, penalty, sigma)
