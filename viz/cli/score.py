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
        str | None, Option(help="Score each cell of this column of a CSV, TSV, JSON Lines, Excel or Parquet table.")
    ] = None,
    encoding: options.Encoding = None,
    context: options.Context = "",
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    bos: options.Bos = False,
    alternatives: options.Alternatives = 5,
    model: options.ModelName = None,
    server: options.Server = None,
    extra_body: options.ExtraBody = None,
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
    readings = [_read(name, lines, column, encoding, is_one_of_many=len(files) > 1) for name in files]
    items = [item for reading in readings for item in reading]
    if not items:
        raise Exit(1)
    loaded = options.load_model(model, server, extra_body, device, dtype, revision)
    prompt = loaded.as_context(context, raw=raw)
    scoring = loaded.start_scoring(items, prompt, bos, alternatives=alternatives, exact_join=exact_join)
    target.check([scoring.replies[0].trace])
    try:
        work_through(scoring.work, "scoring", lambda: scoring.share_done)
    except BaseException as error:
        scoring.fail(error)
        traces = scoring.traces
        whole = sum(not trace.is_partial for trace in traces)
        target.write_partial(traces, f"{whole:,} of {len(traces):,} texts were scored to their end")
        raise
    if all(readings):
        target.write(scoring.traces)
        return
    target.write_partial(scoring.traces, f"{sum(map(bool, readings))} of {len(files)} files could be read")
    target.tell_notes(scoring.traces)
    raise Exit(1)


def _read(name: str, lines: bool, column: str | None, encoding: str | None, *, is_one_of_many: bool) -> list["Item"]:
    """A file that can't be used is reported, and the others go ahead."""
    from viz.readers.items import Item, items_in, whole_item
    from viz.render.formats import harmless

    try:
        source = options.open_input(name, encoding)
        items = items_in(source, column) if lines or column else [whole_item(source)]
    except viz.InputError as error:
        complain(str(error))
        return []
    if not is_one_of_many:
        return items
    name = "standard input" if name == options.STANDARD_INPUT else harmless(name)
    label = "input_file" if "file" in items[0].labels else "file"
    return [Item(item.text, {label: name} | item.labels, item.notes) for item in items]
