"""Going on from a token of a trace that is already there."""

from dataclasses import replace
from functools import partial
from typing import Any

from viz.backends.model import Model
from viz.backends.windows import window_start
from viz.core.errors import InputError
from viz.core.prompt import Prompt, check_prompt, tools_of
from viz.core.reply import ALL_REASONING_NOTE, DOUBT_NOTE, FAILURE_NOTE, Generation
from viz.core.settings import Settings
from viz.core.tokens import Candidate, Token
from viz.core.trace import Sampling, Trace

# What stands in place of a token: an id, text, one of the candidates recorded there, or whatever is drawn.
Force = int | str | Candidate | None

_OTHER_SETTINGS_NOTE = "Some of this was drawn with other sampler settings"


def branch_reply(
    model: Model, trace: Trace, prompt: Prompt, keep: int, force: Force, count: int, options: dict[str, Any]
) -> Generation:
    """Replies that start with the first `keep` tokens of `trace`. `prompt` is needed where it recorded no ids."""
    forced = _forced(model, trace, keep, force)
    settings, takes_ids = Settings.checked(options), "ids" in model.supports
    kept: list[Token | int | str] = list(trace.tokens[:keep])
    notes, earlier = _lasting_notes(trace), _earlier_sampling(trace, keep, settings)
    if not model.produced(trace):
        kept = [token.id if takes_ids and token.id is not None else token.text for token in trace.tokens[:keep]]
        earlier = ()
        notes.append("The model has changed since the original reply, so the tokens kept from it were scored again.")
    elif any(sampling for _, sampling in earlier):
        notes.append(f"{_OTHER_SETTINGS_NOTE}, up to token {earlier[-1][0]:,}.")
    tools = tools_of(check_prompt(prompt)) if prompt else ()
    if trace.context_ids and takes_ids:
        prompt = trace.context_ids
    elif not prompt:
        prompt = trace.ids_before(0)
    stop = list(dict.fromkeys(settings.stop + Settings.checked(trace.sampling).stop))
    # The thinking switch is a part of the prompt, which stays as it was.
    options = options | {"stop": stop, "thinking": trace.sampling.get("thinking")}
    generation = model.start(prompt, count, prefix=[*kept, *forced], **options)
    for reply in generation.replies:
        reply.parse = partial(model.parse_reply, tools=tools)
        if prompt is trace.context_ids and trace.starts_in_reasoning is not None:  # ids alone may not tell
            reply.metadata = replace(reply.metadata, starts_in_reasoning=trace.starts_in_reasoning)
        reply.metadata = replace(
            reply.metadata,
            notes=tuple(dict.fromkeys([*notes, *reply.metadata.notes])),
            dropped_messages=trace.dropped_messages,
            earlier_sampling=earlier,
            findings=trace.cut_at(keep).findings if model.produced(trace) else (),
        )
    return generation


def continue_text(model: Model, trace: Trace, keep: int, force: Force, options: dict[str, Any]) -> Generation:
    """The first `keep` tokens of a text, however long, and what the model writes after them with no template."""
    if not model.produced(trace):
        raise InputError(f"These numbers aren't from {model.name} as it is now. Score the text again first.")
    forced = _forced(model, trace, keep, force)
    settled = min(keep, len(trace.known_ids))  # tokens with no id go in the prefix, where their text stands in
    while settled and not trace.tokens[settled - 1].text:  # the start of a character stays with its end
        settled -= 1
    history = trace.ids_before(settled)
    if not history:
        raise InputError("Nothing comes before this token. To change it, edit the text.")
    prompt: Prompt = history[window_start(len(history) + keep - settled + len(forced), model.context_length) :]
    generation = model.start(prompt, prefix=[*trace.tokens[settled:keep], *forced], **options)
    reply = generation.replies[0]
    reply.tokens[:0] = trace.tokens[:settled]
    reply.metadata = replace(
        trace.cut_at(keep),
        tokens=(),
        sampling=reply.metadata.sampling,
        earlier_sampling=_earlier_sampling(trace, keep, reply.settings),
        notes=tuple(dict.fromkeys([*_lasting_notes(trace), *reply.metadata.notes])),
        final_space_logprob=None,
        known_parts=None,
        tool_calls=(),
    )
    return generation


def _lasting_notes(trace: Trace) -> list[str]:
    """Those that hold for a branch too."""
    passing = (FAILURE_NOTE, DOUBT_NOTE, ALL_REASONING_NOTE, _OTHER_SETTINGS_NOTE)
    return [note for note in trace.notes if not note.startswith(passing)]


def _earlier_sampling(trace: Trace, keep: int, settings: Settings) -> tuple[tuple[int, Sampling], ...]:
    """The stretches of the first `keep` tokens that were recorded under other settings than the next stretch."""
    ends = sorted({min(end, keep) for end, _ in trace.earlier_sampling} | {keep})
    stretches: list[tuple[int, Sampling]] = []
    following: Settings | None = settings
    for end in reversed(ends):
        sampling = trace.sampling_at(end - 1)
        own = Settings.checked(sampling) if sampling else None
        is_alike = own.samples_like(following) if own and following else own is following
        if end and not is_alike:
            stretches.insert(0, (end, sampling))
        following = own
    return tuple(stretches)


def _forced(model: Model, trace: Trace, keep: int, force: Force) -> list[int | str | Token]:
    if keep > len(trace.tokens):
        raise InputError(f"There are only {len(trace.tokens)} tokens.")
    if not isinstance(force, Candidate):
        return [] if force is None else [force]
    if "logits" in model.supports:
        return [force.text if force.id is None else force.id]
    # A server won't say how likely a token was that it is handed, but it said so when it listed it.
    return [trace.tokens[keep].swapped_for(force)]
