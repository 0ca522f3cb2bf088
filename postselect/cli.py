"""The `postselect` command: finds the subcommands, and turns errors into one line."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from postselect.symbolic.errors import PostselectError

COMMANDS = ["reproduce", "derive", "verify", "bounds", "estimate", "lepski", "smooth"]


class Commands(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        # Windows gives redirected output a code page that has no σ, and JSON must be UTF-8.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return import_module(f"postselect.commands.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.ctx = None  # Without it, click prints the error's one line and no usage text.
            raise
        except BrokenPipeError:
            raise  # click ends quietly when the reader has gone.
        except (PostselectError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands)
@click.version_option(package_name="postselect")
def main() -> None:
    """Estimation after model selection: derive, verify and evaluate."""
