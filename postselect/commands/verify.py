"""`postselect verify`: audit the paper, or check a user's own claims."""

from pathlib import Path

import click

from postselect.files.output import json_option, replacing, to_json
from postselect.symbolic.errors import InputError


@click.command()
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--only", multiple=True, metavar="ID", help="Check just this entry; repeatable.")
@click.option(
    "--markdown",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the report as a Markdown page.",
)
@json_option
def command(file: Path | None, only: tuple[str, ...], markdown: Path | None, as_json: bool) -> None:
    """Audit the paper's equations, or check the Claims in a Python FILE.

    Exits with 1 when a verdict differs from the one that its entry expects.
    """
    from postselect.checking.claims import claims_in, verify
    from postselect.checking.page import page
    from postselect.files.scripts import load

    if file is None:
        from postselect.audit.report import CLAIMS, OPTIONS, PREFACE, TITLE

        claims, options, title, preface = CLAIMS, OPTIONS, TITLE, PREFACE
    else:
        claims, options, title, preface = claims_in(load(file)), {}, f"Claims in {file.name}", ""
        if not claims:
            raise InputError(f"{file} names no ps.Claim; put them in a list such as `claims`")
    if unknown := sorted(set(only) - {claim.id for claim in claims}):
        raise InputError(f"--only names no entry: {', '.join(unknown)}")
    findings = verify([claim for claim in claims if claim.id in only or not only], **options)
    click.echo(
        to_json(findings) if as_json else "\n\n".join(filter(None, [preface, repr(findings)]))
    )
    if markdown:
        with replacing(markdown) as scratch:
            scratch.write_text(page(findings, title, preface), "utf-8")
    if not findings:
        raise SystemExit(1)
