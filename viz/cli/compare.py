"""`tokenhue compare`"""

from typing import Annotated

from typer import Argument, Option

import viz
from viz.cli import options
from viz.cli.messages import work_through


def compare(
    file: Annotated[str, Argument(help="A text file; - reads standard input.")] = options.STANDARD_INPUT,
    model: Annotated[
        list[str] | None, Option(help="Give it twice, for A and B.", show_default=options.DEFAULT_MODEL)
    ] = None,
    context: Annotated[
        list[str] | None, Option(help="A prompt that the text answers. Give it twice to compare two; '' is none.")
    ] = None,
    system: Annotated[
        list[str] | None, Option(help="A system prompt before it. Give it twice to compare two; '' is none.")
    ] = None,
    encoding: options.Encoding = None,
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    bos: options.Bos = False,
    alternatives: options.Alternatives = 5,
    server: options.Server = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: Annotated[
        list[str] | None, Option(help="A branch, tag or commit on the hub. Give it twice to compare two.")
    ] = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
) -> None:
    """Score one text under two models, or after two contexts."""
    from viz.analysis.comparing import Comparing, typed_contexts
    from viz.cli.output import Output
    from viz.readers.items import whole_item

    sources = list(zip(_pair("model", model), _pair("revision", revision), strict=True))
    prompts = list(zip(_pair("context", context), _pair("system", system), strict=True))
    if sources[0] == sources[1] and prompts[0] == prompts[1]:
        raise viz.InputError("Both sides are the same. Give --model, --context, --system or --revision twice.")
    target = Output.checked(form, output, by, inputs=[file])
    item = whole_item(options.open_input(file, encoding))
    loaded = {
        (name, commit): options.load_model(name or None, server, extra_body, device, dtype, commit or None)
        for name, commit in dict.fromkeys(sources)
    }
    a, b = (loaded[source] for source in sources)
    contexts = typed_contexts((a, b), prompts, raw=raw)
    comparing = Comparing(item, (a, b), contexts, bos, alternatives, exact_join=exact_join)
    try:
        work_through(comparing.work, "comparing", lambda: comparing.share_done)
    except BaseException:
        comparing.work.close()
        target.write_partial(comparing.result, f"{comparing.share_done:.0%} of the text was compared")
        raise
    target.write(comparing.result)


def _pair(option: str, values: list[str] | None) -> tuple[str, str]:
    values = values or [""]
    if len(values) > 2:
        raise viz.InputError(f"There are two sides, so give --{option} at most twice.")
    return values[0], values[-1]
