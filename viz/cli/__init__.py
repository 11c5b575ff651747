"""The `tokenhue` command. Anything slow to import is imported by the command that needs it."""

import sys
from collections.abc import Sequence

import typer

from viz.cli.serve import serve
from viz.errors import TokenhueError

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
cli.command()(serve)


@cli.callback()
def _describe() -> None:
    """See how sure a language model was of every token. With no command, starts the web app."""


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or (arguments[0].startswith("-") and arguments[0] != "--help"):
        arguments.insert(0, "serve")
    try:
        cli(arguments, prog_name="tokenhue")
    except TokenhueError as error:
        sys.exit(f"tokenhue: {error}")
