"""A ready-made problem from the command line, as `estimate` and `bounds` both describe it.

Each module of `postselect.problems` holds a function of its own name, and its options are that
function's arguments. NumPy loads only once they are asked for, so that `--help` is quick.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, get_args

import click

from postselect import problems
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.files.sources import Design, Sources
    from postselect.numeric.arrays import Array
    from postselect.options import Kind, Option
    from postselect.problem import Problem

NAMES = [module.name for module in pkgutil.iter_modules(problems.__path__)]
ESTIMATOR = click.Choice(["msl", "msnl", "psml"], case_sensitive=False)
MAX_DEGREE = 200
DESIGN_OPTIONS = ("design", "degree", "intercept")


@dataclass(frozen=True)
class Recipe:
    """How to make one problem. `headings` are columns of the data's file that it reads unasked."""

    name: str
    function: Callable[..., Problem]
    arguments: Mapping[str, Option]
    required: frozenset[str]
    headings: Mapping[str, str]

    def having(self, kind: str) -> str | None:
        """The argument of this kind."""
        return next((key for key, own in self.arguments.items() if own.kind.name == kind), None)

    @property
    def options(self) -> list[str]:
        own = [key for key, option in self.arguments.items() if option.kind.is_typed]
        return list(dict.fromkeys([*DESIGN_OPTIONS * bool(self.having("DESIGN")), *own]))

    def refuse_foreign(self, options: Mapping[str, Any]) -> None:
        """An option that would be ignored is a misunderstanding."""
        for key in sorted(
            {key for name in NAMES for key in recipe(name).options} - {*self.options}
        ):
            if options[key] is not None and options[key] is not False:
                own = ", ".join(map(flag, self.options))
                raise InputError(f"{flag(key)} does not apply to {self.name}, which takes {own}")

    def read(self, sources: Sources, size: int) -> dict[str, Any]:
        """The arguments that were given, with their files read."""
        found = {}
        for key, option in self.arguments.items():
            text = sources.options[key] if option.kind.is_typed else None
            if text is None and option.heading and not sources.options[option.unless]:
                text = sources.heading(option.heading)
            if text is not None:
                found[key] = _value(key, option.kind, text, sources, size)
        return found

    def build(self, settings: Mapping[str, Any], data: Array, design: Design | None) -> Problem:
        """`data` are the observations or their mean. Longer settings for each entry are cut."""
        import numpy as np
        import pandas as pd

        size, arguments = len(data), dict[str, Any]()
        supplied: dict[str, Any] = {"SIZE": size, "IS_COMPLEX": np.iscomplexobj(data) or None}
        supplied |= {"DESIGN": pd.DataFrame(design[0], columns=design[1])} if design else {}
        for key, option in self.arguments.items():
            value: Any = supplied.get(option.kind.name, settings.get(key))
            if value is None and key in self.required:
                raise InputError(f"{self.name} needs {flag(key)}")
            if option.kind.name in ("PER_ENTRY", "COVARIANCE") and np.ndim(value):
                value = value[(slice(size),) * np.ndim(value)]
            if option.kind.name == "MATRIX" and value is not None:
                value = value[:size]
                # A larger model holds the design, and so the constant that --intercept adds.
                if design and design[1][:1] == ["constant"] and (value.nunique() > 1).all():
                    value = pd.concat([pd.Series(1.0, value.index, name="constant"), value], axis=1)
            arguments |= {} if value is None else {key: value}
        return self.function(**arguments)

    def design(self, size: int, read: Design | None, options: Mapping[str, Any]) -> Design | None:
        """The design and its column names, from the columns `read`, --degree and --intercept."""
        import numpy as np

        if (key := self.having("DESIGN")) is None:
            return None
        X, names = read or (np.empty((size, 0)), [])
        if len(X) != size:
            raise InputError(f"the design has {len(X)} rows, but there are {size} observations")
        if (degree := options["degree"]) is not None:
            t, label = (X[:, 0], names[0]) if names else (np.arange(size), "row")
            if names[1:] or np.iscomplexobj(t) or not np.ptp(t):
                raise InputError(
                    "--degree needs one real column that varies; name it with --design"
                )
            X = np.polynomial.legendre.legvander(2 * (t - t.min()) / np.ptp(t) - 1, degree)
            names = ["constant", *(f"P{d}({label})" for d in range(1, degree + 1))]
            if options["intercept"]:
                X, names = X[:, 1:], names[1:]
        if options["intercept"] and "intercept" not in self.arguments:
            X, names = np.column_stack([np.ones(size), X]), ["constant", *names]
        if not names and not self.arguments[key].help:
            raise InputError(f"{self.name} needs columns; give --design or --degree")
        return X, names


@cache
def recipe(name: str) -> Recipe:
    module = import_module(f"postselect.problems.{name}")
    function = getattr(module, name)
    parameters = inspect.signature(function, eval_str=True).parameters
    return Recipe(
        name,
        function,
        {key: get_args(own.annotation)[-1] for key, own in parameters.items()},
        frozenset(key for key, own in parameters.items() if own.default is own.empty),
        getattr(module, "HEADINGS", {}),
    )


def _value(key: str, kind: Kind, text: str | bool, sources: Sources, size: int) -> Any:
    if isinstance(text, bool):
        return text
    if kind.name == "COVARIANCE":
        cov = sources.square(text)
        if size and cov is not None and cov.shape != (size, size):
            raise InputError(
                f"{flag(key)} has shape {cov.shape}, but there are {size} observations"
            )
        return cov
    if kind.name == "MATRIX":
        import pandas as pd

        columns, names = sources.table(text).matrix()
        if size and len(columns) != size:
            raise InputError(
                f"{flag(key)} has {len(columns)} rows, but there are {size} observations"
            )
        return pd.DataFrame(columns, columns=names)
    with suppress(ValueError):
        return (int if kind.name == "WHOLE" else float)(text)
    if kind.name == "NUMBER_OR_WORD" or (key, text.lower()) == ("sigma", "unknown"):
        return text
    if kind.name == "LABELS":
        return sources.labels(text)
    if kind.name not in ("PER_ENTRY", "LIST"):
        raise InputError(
            f"{flag(key)} must be a {'whole ' * (kind.name == 'WHOLE')}number, not {text!r}"
        )
    values = sources.vector(text)
    if size and kind.name == "PER_ENTRY" and values is not None and len(values) != size:
        raise InputError(
            f"{flag(key)} has {len(values)} entries, but there are {size} observations"
        )
    return values


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _recipe_of(context: click.Context, parameter: click.Parameter, given: str) -> Recipe:
    """A problem's first word is enough, where no other shares it."""
    given = given.lower().replace("-", "_")
    names = [given] if given in NAMES else [name for name in NAMES if name.split("_")[0] == given]
    if len(names) != 1:
        raise InputError(f"there is no problem {given!r}; choose from {', '.join(NAMES)}")
    if reason := getattr(import_module(f"postselect.problems.{names[0]}"), "PYTHON_ONLY", ""):
        raise InputError(f"{names[0]} has no command, as {reason}; call ps.{names[0]} in Python")
    return recipe(names[0])


class ProblemCommand(click.Command):
    """Takes PROBLEM first, and the options of every problem."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*_problem_parameters(), *super().get_params(ctx)]

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(f"PROBLEM is one of {', '.join(NAMES)}.")


@cache
def _problem_parameters() -> list[click.Parameter]:
    helps: dict[str, dict[str, list[str]]] = {}
    flags = {"intercept"}
    for name in NAMES:
        for key, option in recipe(name).arguments.items():
            if option.kind.is_typed and key not in DESIGN_OPTIONS:
                helps.setdefault(key, {}).setdefault(option.help, []).append(name)
                flags |= {key} if option.kind.name == "FLAG" else set()
    degree = "Use Legendre polynomials 0..DEGREE in the one design column, or in the row number."
    return [
        click.Argument(["recipe"], metavar="PROBLEM", callback=_recipe_of),
        click.Option(["--design"], metavar="SOURCE", help="The columns of X, or of H."),
        click.Option(["--degree"], type=click.IntRange(0, MAX_DEGREE), help=degree),
        click.Option(
            ["--intercept"], is_flag=True, help="Add a constant; a lasso's has no penalty."
        ),
        *(
            click.Option(
                [flag(key)],
                is_flag=key in flags or None,
                metavar=None if key in flags else "VALUE",
                help=" ".join(f"{', '.join(names)}: {text}" for text, names in texts.items()),
            )
            for key, texts in helps.items()
        ),
    ]
