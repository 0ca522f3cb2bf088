"""A user's own Python file: running it, and finding the formulas in it."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from postselect.symbolic.errors import DerivationError, InputError

if TYPE_CHECKING:
    from postselect.information import InformationBound


def load(path: str | Path) -> dict[str, Any]:
    """Run the file and return its names. What it prints goes to stderr, to keep --json clean."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(str(path), run_name="postselect_user_file")
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        place = f"{path}, line {line}" if line else str(path)
        raise InputError(f"{place}: {type(error).__name__}: {' '.join(text.split())}") from error
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def formulas_in(path: str | Path, interpretations: Sequence[str] | None = None) -> list[Any]:
    """The Formulas of each model, bound and problem that the file names.

    A model that is in no bound gets its CRB, or its MCRB if the file has a model called `truth`.
    In a file with a problem, the models are taken to be its parts and get no bound.
    """
    from postselect.information import InformationBound
    from postselect.problem import Problem
    from postselect.symbolic.models.model import Model
    from postselect.symbolic.printing import Formulas
    from postselect.symbolic.selection.names import INTERPRETATIONS

    names = load(path)
    bounds = [value for value in names.values() if isinstance(value, InformationBound)]
    models = {name: value for name, value in names.items() if isinstance(value, Model)}
    problems = {value: name for name, value in names.items() if isinstance(value, Problem)}
    if problems:
        return [bound.formulas() for bound in bounds] + [
            replace(formulas, title=f"{name}{label}: {formulas.title}")
            for problem, name in problems.items()
            for interpretation in interpretations or INTERPRETATIONS
            for label, formulas in _per_candidate(problem, interpretation)
        ]
    bounds_by_name = _bounds(names, path)
    found = []
    for name, model in models.items():
        if any(bound.model == model for bound in bounds_by_name.values()):
            entries = {"log-density": model.log_pdf, "score": model.score}
            with contextlib.suppress(DerivationError):
                entries["Hessian"] = model.hessian
            found.append(Formulas(name, entries))
            if name in bounds_by_name:
                found.append(bounds_by_name[name].formulas())
    return found + [bound.formulas() for bound in bounds]


def bound_in(path: str | Path, name: str) -> "InformationBound":
    """The file's one bound; or if it has several, that of the bound or model called `name`."""
    bounds = _bounds(load(path), path)
    if name in bounds or len(bounds) == 1:
        return bounds.get(name) or next(iter(bounds.values()))
    raise InputError(
        f"{path} has several bounds; name the output file after one of {', '.join(bounds)}"
    )


def _bounds(names: dict[str, Any], path: str | Path) -> dict[str, "InformationBound"]:
    """The file's bounds, and under a model's name the bound of each model that is in none."""
    from postselect.bounds import crb, mcrb
    from postselect.information import InformationBound
    from postselect.symbolic.models.model import Model

    bounds = {name: value for name, value in names.items() if isinstance(value, InformationBound)}
    models = {name: value for name, value in names.items() if isinstance(value, Model)}
    truth = models.get("truth") if len(models) > 1 else None
    used = [truth, *(model for bound in bounds.values() for model in (bound.model, bound.truth))]
    for name, model in models.items():
        if model.blocks and model not in used:
            bounds[name] = mcrb(model, truth) if truth else crb(model)
    if not bounds:
        raise InputError(f"{path} names no ps.Model with parameters, ps.crb, ps.mcrb or ps.Problem")
    return bounds


def _per_candidate(problem: Any, interpretation: str) -> list[tuple[str, Any]]:
    """Supports are too many to list, so the one that keeps the first coordinate stands for all."""
    from postselect.numeric.selection.keys import ByMask

    parts = problem.derive(interpretation)
    if isinstance(parts, ByMask):
        kept = parts.keys.kept or 1
        first = "coordinate" if kept == 1 else f"{kept} coordinates"
        mask = [k < kept for k in range(parts.keys.size)]
        return [(f", with only the first {first} kept", parts[mask].formulas)]
    return [("", part.formulas) for part in parts]
