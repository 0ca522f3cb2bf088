"""The options of the commands that read tables and write them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from postselect.files.output import json_option
from postselect.symbolic.errors import InputError


def stacked(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several click options as one decorator."""

    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


# These reach the command as the keywords that `postselect.files.tables.read_table` takes.
file_options = stacked(
    click.option("--encoding", default="utf-8", help="Such as cp1252 or utf-16. [default: utf-8]"),
    click.option("--delimiter", help="One character, tab or space. [default: as the file shows]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--thousands", help="The mark that groups thousands."),
    click.option("--header/--no-header", default=None, help="Whether the first row is names."),
    click.option("--skip-rows", type=click.IntRange(0), default=0, help="Lines to pass over."),
    click.option("--skip-empty-rows", is_flag=True, help="Allow gaps in a one-column file."),
)

drop_option = click.option(
    "--drop-incomplete", is_flag=True, help="Drop the rows with a missing value, and count them."
)
# These reach `postselect.files.sources.Sources`.
column_options = stacked(
    click.option("--exclude", metavar="COLUMNS", multiple=True, help="Leave these columns out."),
    click.option(
        "--categorical",
        metavar="COLUMNS",
        multiple=True,
        help="Turn these columns of categories, or of TRUE and FALSE, into indicators.",
    ),
    drop_option,
)


def _new_file(flag: str, purpose: str, *suffixes: str) -> Callable[[Any], Any]:
    """An option whose name is checked at once, and not after a long computation."""

    def checked(context: click.Context, parameter: click.Parameter, path: Path | None) -> Any:
        if path and path.suffix.lower() not in suffixes:
            raise InputError(f"{flag} is {path}; give a name that ends in {' or '.join(suffixes)}")
        return path

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option(
        flag, type=kind, callback=checked, help=f"{purpose}: {', '.join(suffixes)}."
    )


# These reach `postselect.files.output.deliver`.
output_options = stacked(
    json_option,
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV."),
    _new_file("--out", "Also write the result to a file", ".json", ".csv"),
    _new_file("--plot", "Write a figure", ".png", ".pdf", ".svg"),
)
