"""`tokenhue score`"""

from typing import Annotated

from typer import Exit, Option

from viz.cli import options
lazy from viz.analysis.datasets import scoring, with_typed_context
lazy from viz.cli.inputs import Inputs
lazy from viz.cli.output import Output
lazy from viz.cli.streaming import Streaming
lazy from viz.core.errors import InputError


def score(
    files: options.Files = None,
    lines: options.Lines = False,
    column: options.Column = None,
    context_column: options.ContextColumn = None,
    join_by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Join rows into one text while this column stays the same; '' joins them all."),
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
    """Show how likely a model finds each token of your own texts, or the replies in your chat data."""
    if context and context_column:
        raise InputError("Use --context or --context-column, not both.")
    files = files or [options.STANDARD_INPUT]
    target = Output.checked(form, output, by, space_correction, scale, safe_colours, files)
    if join_by and not by and target.destination.form == "terminal":
        target.by = "word"
    inputs = Inputs(files, encoding, lines, column, context_column, join_by and list(filter(None, join_by)))
    if not inputs:
        raise Exit(1)
    loaded = options.load_model(model, server, extra_body, device, dtype, revision)
    if space_correction and loaded.server:
        raise InputError("The space correction needs full distributions, which a server doesn't give.")
    prompt = loaded.as_context(context, raw=raw)
    streaming = Streaming(
        lambda: (
            one if isinstance(one, InputError) else with_typed_context(one, loaded, raw=raw) for one in inputs.items()
        ),
        scoring(loaded, prompt, bos=bos, alternatives=alternatives, exact_join=exact_join),
        [loaded],
        alternatives,
        (prompt, bos, exact_join, server, extra_body),
        target,
        "scoring",
        inputs.lack,
    )
    streaming.run()
    if streaming.left_out or inputs.lack:
        raise Exit(1)
