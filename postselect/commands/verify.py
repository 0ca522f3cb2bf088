"""`postselect verify`: check a LaTeX manuscript or a user's own claims, or audit the paper."""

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
@click.option(
    "--declare",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Declarations for a manuscript, as its %ps comments would give them.",
)
@json_option
def command(
    file: Path | None,
    only: tuple[str, ...],
    markdown: Path | None,
    declare: Path | None,
    as_json: bool,
) -> None:
    """Check the equations of a LaTeX FILE, or the Claims in a Python FILE.

    With no FILE, audit Harel and Routtenberg's paper. Exits with 1 when an equation of a
    manuscript is refuted, or a claim's verdict is not the one that it expects.
    """
    if file is not None and file.suffix.lower() in (".tex", ".ltx", ".latex"):
        if markdown:
            raise InputError("--markdown is for Claims; for a manuscript, use --json")
        _manuscript(file, declare, only, as_json)
    elif declare:
        raise InputError("--declare needs a manuscript whose name ends in .tex")
    else:
        _claims(file, only, markdown, as_json)


def _manuscript(file: Path, declare: Path | None, only: tuple[str, ...], as_json: bool) -> None:
    from postselect.manuscripts.paper import summary, verify_manuscript

    findings = verify_manuscript(file, declare, only)
    click.echo(
        to_json(findings) if as_json else "\n".join([*map(str, findings), summary(findings)])
    )
    if any(finding.verdict == "refuted" for finding in findings):
        raise SystemExit(1)


def _claims(file: Path | None, only: tuple[str, ...], markdown: Path | None, as_json: bool) -> None:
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
