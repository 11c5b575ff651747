"""Going on from a token of a trace that is already there."""

from dataclasses import replace
from typing import Any

from viz.backends.model import Model
from viz.backends.windows import window_start
from viz.core.errors import InputError
from viz.core.prompt import Prompt
from viz.core.reply import Generation
from viz.core.settings import Settings
from viz.core.trace import Candidate, Token, Trace

# What stands in place of a token: an id, text, one of the candidates recorded there, or whatever is drawn.
Force = int | str | Candidate | None


def branch_reply(
    model: Model, trace: Trace, prompt: Prompt, keep: int, force: Force, count: int, options: dict[str, Any]
) -> Generation:
    """Replies that start with the first `keep` tokens of `trace`. `prompt` is needed where it recorded no ids."""
    forced = _forced(model, trace, keep, force)
    kept: list[Token | int | str] = list(trace.tokens[:keep])
    notes, settings = list(trace.notes), Settings.checked(options)
    original = Settings.checked(trace.sampling)
    if not model.produced(trace):
        kept = [
            token.text if token.id is None or "ids" not in model.supports else token.id for token in trace.tokens[:keep]
        ]
        notes.append("The model has changed since the original reply, so the tokens kept from it were scored again.")
    elif keep and trace.sampling and not settings.samples_like(original):
        notes.append(f"The first {keep} tokens were drawn with other sampler settings.")
    if trace.context_ids and "ids" in model.supports:
        prompt = trace.context_ids
    stop = list(dict.fromkeys(settings.stop + original.stop))
    generation = model.start(prompt, count, prefix=[*kept, *forced], **options | {"stop": stop})
    for reply in generation.replies:
        all_notes = tuple(dict.fromkeys([*notes, *reply.metadata.notes]))
        reply.metadata = replace(reply.metadata, notes=all_notes, dropped_messages=trace.dropped_messages)
    return generation


def continue_text(model: Model, trace: Trace, keep: int, force: Force, options: dict[str, Any]) -> Generation:
    """The first `keep` tokens of a text, however long, and what the model writes after them with no template."""
    if not model.produced(trace):
        raise InputError(f"These numbers aren't from {model.name} as it is now. Score the text again first.")
    forced = _forced(model, trace, keep, force)
    settled = keep
    while settled and not trace.tokens[settled - 1].text:  # the start of a character stays with its end
        settled -= 1
    history = [*trace.context_ids, *trace.ids[:settled]]
    if not history:
        raise InputError("Nothing comes before this token. To change it, edit the text.")
    prompt: Prompt = history[window_start(len(history) + keep - settled + len(forced), model.context_length) :]
    generation = model.start(prompt, prefix=[*trace.tokens[settled:keep], *forced], **options)
    reply = generation.replies[0]
    reply.tokens[:0] = trace.tokens[:settled]
    reply.metadata = replace(
        trace,
        tokens=(),
        sampling=reply.metadata.sampling,
        notes=trace.notes + reply.metadata.notes,
        final_space_logprob=None,
    )
    return generation


def _forced(model: Model, trace: Trace, keep: int, force: Force) -> list[int | str | Token]:
    if keep > len(trace.tokens):
        raise InputError(f"There are only {len(trace.tokens)} tokens.")
    if not isinstance(force, Candidate):
        return [] if force is None else [force]
    if "logits" in model.supports:
        return [force.text if force.id is None else force.id]
    # A server won't say how likely a token was that it is handed, but it said so when it listed it.
    step = trace.tokens[keep]
    rank = step.top.index(force) + 1 if force in step.top else step.rank
    chosen = {name: getattr(force, name) for name in ("id", "text", "bytes", "logprob")}
    return [replace(step, **chosen, origin="forced", rank=rank)]
