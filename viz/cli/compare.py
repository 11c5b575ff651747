"""`tokenhue compare`"""

from typing import Annotated, Any, NamedTuple

from typer import Exit, Option

import viz
from viz.cli import options
from viz.cli.messages import complain, tell, work_through
lazy from viz.analysis.comparing import contexts_for
lazy from viz.analysis.drift import comparing, usual_alternatives
lazy from viz.analysis.runs import Batch
lazy from viz.cli.inputs import Inputs
lazy from viz.cli.output import Output
lazy from viz.cli.streaming import Streaming
lazy from viz.core.tallies import DriftTally
lazy from viz.readers.items import Item

PAST_A_BOUND = 3


def _twice(words: str, **more: Any) -> Any:
    return Option(help=f"{words} Give it twice for A and B.", **more)


class _Side(NamedTuple):
    model: str
    server: str
    dtype: str
    revision: str


def compare(
    files: options.Files = None,
    model: Annotated[
        list[str] | None, _twice("A hub id, a folder or a GGUF file.", show_default=options.DEFAULT_MODEL)
    ] = None,
    context: Annotated[list[str] | None, _twice("A prompt that the text answers; '' is none.")] = None,
    system: Annotated[list[str] | None, _twice("A system prompt before it; '' is none.")] = None,
    lines: options.Lines = False,
    column: options.Column = None,
    context_column: options.ContextColumn = None,
    max_kl: Annotated[float | None, Option(min=0, help="Exit with 3 if the mean KL is above this.")] = None,
    min_top1: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 3 if top-1 agreement is below this.")
    ] = None,
    max_tokens: Annotated[int, Option(min=1, help="What a server that can't score writes after each text.")] = 64,
    encoding: options.Encoding = None,
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    bos: options.Bos = False,
    alternatives: Annotated[
        int | None, Option(min=1, max=20, help="Likeliest tokens recorded.", show_default="5; with a server, 20")
    ] = None,
    server: Annotated[list[str] | None, _twice("A server that runs the model; '' is none.", metavar="URL")] = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: Annotated[list[str] | None, _twice("The arithmetic: auto, float32, bfloat16 or float16.")] = None,
    revision: Annotated[list[str] | None, _twice("A branch, tag or commit on the hub.")] = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
) -> None:
    """Score texts under two models, or after two contexts, and say how far the two are apart."""
    prompts = list(zip(_pair("context", context), _pair("system", system), strict=True))
    sides = _sides(model, server, dtype, revision, has_one_prompt=prompts[0] == prompts[1])
    if context and context_column:
        raise viz.InputError("Use --context or --context-column, not both.")
    if by == "field":
        raise viz.InputError("A comparison has no rows by field. Ask for a row a token, a word or a text.")
    files = files or [options.STANDARD_INPUT]
    target = Output.checked(form, output, by, inputs=files)
    inputs = Inputs(files, encoding, lines, column, context_column)
    if not inputs:
        raise Exit(1)
    loaded = {side: _load(side, extra_body, device, sides) for side in dict.fromkeys(sides)}
    models = [loaded[side] for side in sides]
    is_bounded = max_kl is not None or min_top1 is not None
    if is_bounded and not (models[0].server or models[1].server or models[0].shares_vocabulary(models[1])):
        raise viz.InputError("--max-kl and --min-top1 need one vocabulary on both sides.")
    listed = alternatives or usual_alternatives(models)
    method = comparing(
        models,
        lambda item: contexts_for(item, models, prompts, raw=raw),
        bos=bos,
        alternatives=listed,
        exact_join=exact_join,
        max_tokens=max_tokens,
    )
    is_whole = True
    if inputs.is_one_text:
        _compare_one(method.start([item for item in inputs.items() if isinstance(item, Item)]), target)
        if is_bounded:
            target.tell_overview(even_of_one=True)
    else:
        given = (sides, prompts, raw, exact_join, bos, max_tokens, extra_body)
        streaming = Streaming(inputs.items, method, models, listed, given, target, "comparing", inputs.lack)
        streaming.run()
        is_whole = not (streaming.left_out or inputs.lack)
    if is_bounded:
        _check_bounds(target.tally.drift, max_kl, min_top1)
    if not is_whole:
        raise Exit(1)


def _pair(option: str, values: list[str] | None) -> tuple[str, str]:
    values = values or [""]
    if len(values) > 2:
        raise viz.InputError(f"There are two sides, so give --{option} at most twice.")
    return values[0], values[-1]


def _sides(
    model: list[str] | None,
    server: list[str] | None,
    dtype: list[str] | None,
    revision: list[str] | None,
    *,
    has_one_prompt: bool,
) -> list[_Side]:
    """Where nothing else differs, one server is B's alone. What is given once then describes the local side."""
    given = (_pair("model", model), _pair("server", server), _pair("dtype", dtype), _pair("revision", revision))
    a, b = (_Side(*values) for values in zip(*given, strict=True))
    if a == b and has_one_prompt:
        if len(server or ()) != 1:
            raise viz.InputError(
                "Both sides are the same. "
                "Give --model, --dtype, --revision, --context or --system twice, or name a --server for B."
            )
        a = a._replace(server="")
    if bool(a.server) == bool(b.server):
        return [a, b]
    return [
        _Side(side.model if len(model or ()) == 2 else "", side.server, "", "") if side.server else side
        for side in (a, b)
    ]


def _load(side: _Side, extra_body: str | None, device: str, sides: list[_Side]) -> viz.Model:
    if bool(sides[0].server) != bool(sides[1].server):
        extra_body, device = (extra_body, "auto") if side.server else (None, device)
    return options.load_model(
        side.model or None, side.server or None, extra_body, device, side.dtype or "auto", side.revision or None
    )


def _compare_one(batch: Batch[viz.Comparison], target: Output) -> None:
    try:
        work_through(batch.work, "comparing", lambda: batch.share_done)
    except BaseException:
        batch.work.close()
        target.write_partial(batch.result(0), f"{batch.share_done:.0%} of the text was compared")
        raise
    target.write(batch.result(0))


def _check_bounds(drift: DriftTally, max_kl: float | None, min_top1: float | None) -> None:
    kl, top1 = drift.mean_kl, drift.top1_agreement
    if kl is None or top1 is None:
        raise viz.InputError("No token has a KL, so the bounds can't be checked. Both sides need one vocabulary.")
    faults = []
    if max_kl is not None and not kl <= max_kl:
        faults.append(f"the mean KL is {kl:.4g}, above {max_kl:g}")
    if min_top1 is not None and not top1 >= min_top1:
        faults.append(f"top-1 agreement is {top1:.4g}, below {min_top1:g}")
    if faults:
        complain(f"Past the bounds: {', and '.join(faults)}.")
        raise Exit(PAST_A_BOUND)
    tell("Within the bounds, as far as top lists show." if drift.kl_is_lower_bound else "Within the bounds.")
