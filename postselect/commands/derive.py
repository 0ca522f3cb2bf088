"""`postselect derive`: Section VII's formulas, or those of a user's own file."""

from pathlib import Path
from typing import Any

import click

from postselect.files.output import json_option, replacing, to_json

INTERPRETATIONS = ("naive", "normalized", "selective")


@click.command()
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--interpretation",
    "-i",
    "chosen",
    type=click.Choice(INTERPRETATIONS, case_sensitive=False),
    multiple=True,
    help="Only this one; may be repeated.",
)
@click.option("--latex", "as_latex", is_flag=True, help="Print a LaTeX document.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@json_option
def command(
    file: Path | None, chosen: tuple[str, ...], as_latex: bool, out: Path | None, as_json: bool
) -> None:
    """Print pdfs, scores, Hessians, A, B, estimators and bounds in closed form.

    With no FILE these are for Section VII of the paper, whose k = 1, 2 are candidates 0, 1 here.
    F_r(γ; λ) is the noncentral χ² cdf, and μ and Σ are the data's moments given the selection.
    FILE is a Python file that defines models or problems; it is run.
    """
    from postselect.symbolic.printing import latex_document

    if as_latex and as_json:
        raise click.UsageError("give --latex or --json, and not both")
    sections = _sections(file, chosen or INTERPRETATIONS)
    if as_json:
        text = to_json([section.to_dict() for section in sections])
    elif as_latex or (out is not None and out.suffix == ".tex"):
        text = latex_document(sections)
    else:
        text = "\n\n".join(map(str, sections))
    if out is None:
        click.echo(text)
        return
    with replacing(out) as path:
        path.write_text(text + "\n", "utf-8")


def _sections(file: Path | None, chosen: tuple[str, ...]) -> list[Any]:
    if file is not None:
        from postselect.files.scripts import formulas_in

        return formulas_in(file, chosen)
    from postselect.symbolic.selection.derivation import subspace_formulas

    return subspace_formulas(chosen)
