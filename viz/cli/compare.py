"""`tokenhue compare`"""

from dataclasses import replace
from typing import Annotated, Any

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
Twice = list[str] | None  # one value for both sides, or one for each


def _twice(metavar: str, words: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=f"{words} Give it twice for A and B.", **more)


def compare(
    *,
    reading: options.Reading,
    model: Annotated[
        Twice, _twice("NAME", "A hub id, a folder or a GGUF file.", show_default=options.DEFAULT_MODEL)
    ] = None,
    context: Annotated[Twice, _twice("TEXT", "A prompt that the text answers; '' is none.")] = None,
    system: Annotated[Twice, _twice("TEXT", "A system prompt before it; '' is none.")] = None,
    max_kl: Annotated[float | None, Option(min=0, help="Exit with 3 if the mean KL is above this.")] = None,
    min_top1: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 3 if top-1 agreement is below this.")
    ] = None,
    max_tokens: Annotated[int, Option(min=1, help="What a server that can't score writes after each text.")] = 64,
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    bos: options.Bos = False,
    alternatives: Annotated[
        int | None, Option(min=1, max=20, help="Likeliest tokens recorded.", show_default="5; with a server, 20")
    ] = None,
    server: Annotated[Twice, _twice("URL", "A server that runs the model; '' is none.")] = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: Annotated[Twice, _twice("TYPE", "The arithmetic: auto, float32, bfloat16 or float16.")] = None,
    revision: Annotated[Twice, _twice("NAME", "A branch, tag or commit on the hub.")] = None,
    writing: options.Writing,
) -> None:
    """Score texts under two models, or after two contexts, and say how far the two are apart."""
    prompts = list(zip(_pair("context", context), _pair("system", system), strict=True))
    sides = _sides(model, server, extra_body, device, dtype, revision, has_one_prompt=prompts[0] == prompts[1])
    if writing.by == "field":
        raise viz.InputError("A comparison has no rows by field. Ask for a row a token, a word or a text.")
    target = Output(writing, reading.files)
    inputs = Inputs(reading, has_context=bool(context))
    loaded = {side: side.load() for side in dict.fromkeys(sides)}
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
        shaping = (sides, prompts, raw, exact_join, bos, max_tokens)
        is_whole = Streaming(inputs.items, method, models, listed, shaping, target, "comparing", inputs.lack).run()
    if is_bounded:
        _check_bounds(target.tally.drift, max_kl, min_top1)
    if not is_whole:
        raise Exit(1)


def _pair(option: str, values: Twice) -> tuple[str, str]:
    values = values or [""]
    if len(values) > 2:
        raise viz.InputError(f"There are two sides, so give --{option} at most twice.")
    return values[0], values[-1]


def _sides(
    model: Twice,
    server: Twice,
    extra_body: str | None,
    device: str,
    dtype: Twice,
    revision: Twice,
    *,
    has_one_prompt: bool,
) -> list[options.Loading]:
    """Where nothing else differs, one server is B's alone. What is given once then describes the local side."""
    given = (_pair("model", model), _pair("server", server), _pair("dtype", dtype), _pair("revision", revision))
    a, b = (
        options.Loading(name or None, address or None, extra_body, device, arithmetic or "auto", commit or None)
        for name, address, arithmetic, commit in zip(*given, strict=True)
    )
    if a == b and has_one_prompt:
        if len(server or ()) != 1:
            raise viz.InputError(
                "Both sides are the same. "
                "Give --model, --dtype, --revision, --context or --system twice, or name a --server for B."
            )
        a = replace(a, server=None)
    if bool(a.server) == bool(b.server):
        return [a, b]
    has_two_models = len(model or ()) == 2
    return [
        options.Loading(side.model if has_two_models else None, side.server, extra_body)
        if side.server
        else replace(side, extra_body=None)
        for side in (a, b)
    ]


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
