"""`tokenhue view`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from viz.cli import options
lazy from viz.cli.inputs import read_input
lazy from viz.cli.output import Output
lazy from viz.readers.saved import MAX_SAVED_BYTES, SavedLines, parse
lazy from viz.render.tables import Outline


def view(
    file: Annotated[str, Argument(help="JSON or JSON Lines; - reads standard input.")] = options.STANDARD_INPUT,
    encoding: options.Encoding = None,
    *,
    writing: options.Writing,
    group_by: options.GroupBy = None,
    space_correction: options.SpaceCorrection = False,
    colours: options.Colours,
) -> None:
    """Show or convert a JSON export, or a saved API response. It needs no model."""
    target = Output(writing, [file], colours, space_correction=space_correction, group_by=group_by)
    if (lines := SavedLines(Path(file))).is_large_export:
        target.write(lines, Outline.of(lines))
    else:
        target.write(parse(read_input(file, encoding, MAX_SAVED_BYTES), file))
