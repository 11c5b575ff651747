"""The `tokenhue` command. Its imports are lazy wherever they are slow, so that --help answers at once."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated
lazy from importlib.metadata import version

import typer
from typer.exceptions import Abort, TyperException

from viz.cli.audit import audit
from viz.cli.choose import choose, pairs
from viz.cli.compare import compare
from viz.cli.generate import generate
from viz.cli.groups import with_option_groups
from viz.cli.messages import complain
from viz.cli.score import score
from viz.cli.serve import serve
from viz.cli.stopping import stoppable
from viz.cli.view import view
from viz.cli.why import attribute, fillings, look_ahead
from viz.core.errors import TokenhueError

INTERRUPTED = 130

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
cli.command()(serve)
for command in (generate, score, choose, pairs, compare, view, look_ahead, fillings, attribute, audit):
    cli.command()(stoppable()(with_option_groups(command)))


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"tokenhue {version('tokenhue')}")
        raise typer.Exit


@cli.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """See how sure a language model was of every token. With no command, starts the web app."""


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("--help", "--version")):
        arguments.insert(0, "serve")
    # A long text is hundreds of thousands of small records; by default the collector would keep rescanning them.
    gc.set_threshold(50_000)
    try:
        sys.exit(cli(arguments, prog_name="tokenhue", standalone_mode=False))
    except (TokenhueError, OSError) as error:
        complain(str(error))
        sys.exit(1)
    except TyperException as error:
        complain(f"{error.format_message().rstrip('.')}. See --help.")
        sys.exit(error.exit_code)
    except Abort:
        sys.exit(INTERRUPTED)
