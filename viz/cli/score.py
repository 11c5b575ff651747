"""`tokenhue score`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import viz
from viz.cli import options
from viz.cli.messages import complain, work_through

if TYPE_CHECKING:
    from viz.readers.items import Item


def score(
    files: Annotated[list[str] | None, Argument(help="Text files. With none, or -, standard input.")] = None,
    lines: Annotated[bool, Option("--lines", help="Score each line on its own.")] = False,
    column: Annotated[
        str | None, Option(help="Score each cell of this column of a CSV file. The others are carried through.")
    ] = None,
    context: options.Context = "",
    raw: options.Raw = False,
    bos: options.Bos = False,
    alternatives: options.Alternatives = 5,
    model: options.ModelName = None,
    server: options.Server = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: options.Revision = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
    space_correction: options.SpaceCorrection = False,
    scale: options.Scale = "probability",
    safe_colours: options.SafeColours = False,
) -> None:
    """Show how likely a model finds each token of your own text."""
    from viz.cli.output import Output

    if lines and column:
        raise viz.InputError("Use --lines or --column, not both.")
    files = files or [options.STANDARD_INPUT]
    target = Output.checked(form, output, by, space_correction, scale, safe_colours, files)
    readings = [_read(name, lines, column, is_one_of_many=len(files) > 1) for name in files]
    if items := [item for reading in readings for item in reading]:
        loaded = options.load_model(model, server, device, dtype, revision)
        scoring = loaded.start_scoring(items, loaded.as_context(context, raw=raw), bos, alternatives=alternatives)
        try:
            work_through(scoring.work, "scoring", lambda: scoring.share_done)
        finally:
            if finished := [reply.trace for reply in scoring.replies if reply.finish]:
                target.write(finished)
    if not all(readings):
        raise Exit(1)


def _read(name: str, lines: bool, column: str | None, *, is_one_of_many: bool) -> list["Item"]:
    """A file that can't be used is reported, and the others go ahead."""
    from viz.readers.items import Item, parse_items
    from viz.render.formats import harmless

    try:
        text = options.read_input(name)
        items = parse_items(text, name, column) if lines or column else [Item(text, {})]
    except viz.InputError as error:
        complain(str(error))
        return []
    if not is_one_of_many:
        return items
    name = "standard input" if name == options.STANDARD_INPUT else harmless(name)
    return [Item(item.text, {"input_file" if "file" in item.labels else "file": name} | item.labels) for item in items]
