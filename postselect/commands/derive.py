"""`postselect derive`: Section VII's formulas, or those of a user's own file."""

from pathlib import Path
from typing import Any

import click

from postselect.files.output import json_option, replacing, to_json

INTERPRETATIONS = ("naive", "normalized", "selective")
_CODE = (".py", ".m")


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
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file: .tex is LaTeX; .py and .m hold a function for FILE's bound.",
)
@json_option
def command(
    file: Path | None, chosen: tuple[str, ...], as_latex: bool, out: Path | None, as_json: bool
) -> None:
    """Print pdfs, scores, Hessians, A, B, estimators and bounds in closed form.

    With no FILE these are for Section VII of the paper, whose k = 1, 2 are candidates 0, 1 here.
    F_r(γ; λ) is the noncentral χ² cdf, and μ and Σ are the data's moments given the selection.
    FILE is a Python file that defines models or problems; it is run.
    """
    suffix = out.suffix.lower() if out else ""
    if as_latex + as_json + (suffix in _CODE) > 1:
        raise click.UsageError("give only one of --latex, --json and an --out that is .py or .m")
    if out and file and out.exists() and out.samefile(file):
        raise click.UsageError(f"--out would overwrite {file}; give another name")
    if out and suffix in _CODE:
        text = _code(file, out)
    else:
        sections = _sections(file, chosen or INTERPRETATIONS)
        text = _shown(sections, as_json, as_latex or suffix == ".tex")
    if out is None:
        click.echo(text)
        return
    with replacing(out) as path:
        path.write_text(text.rstrip("\n") + "\n", "utf-8")


def _code(file: Path | None, out: Path) -> str:
    """The function takes the file's name, as MATLAB requires."""
    from postselect.files.scripts import bound_in

    if file is None:
        raise click.UsageError(f"--out {out.name} exports a model's bound; give the model's FILE")
    bound = bound_in(file, out.stem)
    return (bound.matlab_source if out.suffix.lower() == ".m" else bound.numpy_source)(out.stem)


def _shown(sections: list[Any], as_json: bool, as_latex: bool) -> str:
    from postselect.symbolic.printing import latex_document

    if as_json:
        return to_json([section.to_dict() for section in sections])
    return latex_document(sections) if as_latex else "\n\n".join(map(str, sections))


def _sections(file: Path | None, chosen: tuple[str, ...]) -> list[Any]:
    if file is not None:
        from postselect.files.scripts import formulas_in

        return formulas_in(file, chosen)
    from postselect.symbolic.selection.derivation import subspace_formulas

    return subspace_formulas(chosen)
