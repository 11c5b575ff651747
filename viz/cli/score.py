"""`tokenhue score`"""

from collections.abc import Iterator
from typing import Annotated

from typer import Exit, Option

from viz.cli import options
lazy from viz.analysis.datasets import scoring, with_typed_context
lazy from viz.cli.inputs import Inputs
lazy from viz.cli.output import Output
lazy from viz.cli.streaming import Streaming
lazy from viz.core.errors import InputError
lazy from viz.readers.items import Item


def score(
    *,
    reading: options.Reading,
    join_by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Join rows into one text while this column stays the same; '' joins them all."),
    ] = None,
    context: Annotated[
        str, Option(help="A prompt that the text answers. The model sees it, and it isn't scored.")
    ] = "",
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    bos: options.Bos = False,
    alternatives: Annotated[int, Option(min=1, max=20, help="How many of the likeliest tokens each step records.")] = 5,
    loading: options.Loading,
    writing: options.Writing,
    space_correction: options.SpaceCorrection = False,
    colours: options.Colours,
) -> None:
    """Show how likely a model finds each token of your own texts, or the replies in your chat data."""
    target = Output(writing, reading.files, colours, space_correction=space_correction)
    if join_by and not target.by and target.destination.form == "terminal":
        target.by = "word"
    inputs = Inputs(reading, join_by and list(filter(None, join_by)), has_context=bool(context))
    model = loading.load()
    if space_correction and model.server:
        raise InputError("The space correction needs full distributions, which a server doesn't give.")
    prompt = model.as_context(context, raw=raw)
    method = scoring(model, prompt, bos=bos, alternatives=alternatives, exact_join=exact_join)

    def items() -> Iterator[Item | InputError]:
        return (with_typed_context(one, model, raw=raw) if isinstance(one, Item) else one for one in inputs.items())

    given = (prompt, bos, exact_join, loading.server, loading.extra_body)
    if not Streaming(items, method, [model], alternatives, given, target, "scoring", inputs.lack).run():
        raise Exit(1)
