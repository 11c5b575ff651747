"""`tokenhue view`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from viz.cli import options
lazy from viz.cli.output import Output
lazy from viz.readers.saved import MAX_SAVED_BYTES, SavedLines, parse
lazy from viz.render.tables import Outline


def view(
    file: Annotated[str, Argument(help="JSON or JSON Lines; - reads standard input.")] = options.STANDARD_INPUT,
    encoding: options.Encoding = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
    group_by: options.GroupBy = None,
    space_correction: options.SpaceCorrection = False,
    scale: options.Scale = "probability",
    safe_colours: options.SafeColours = False,
) -> None:
    """Show or convert a JSON export, or a saved API response. It needs no model."""
    target = Output.checked(form, output, by, space_correction, scale, safe_colours, [file], group_by)
    if (lines := SavedLines(Path(file))).is_large_export:
        target.write(lines, Outline.of(lines))
    else:
        target.write(parse(options.read_input(file, encoding, MAX_SAVED_BYTES), file))
