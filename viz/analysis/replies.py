"""Scoring a reply that someone else wrote, as the model would have had to write it."""

import math
from collections.abc import Generator
from dataclasses import replace

from viz.backends.model import Model
from viz.backends.replies import Prompted
from viz.backends.windows import dropped_note, without_oldest
from viz.core.prompt import Prompt, check_messages
from viz.core.trace import Trace

_NEARLY_FULL = 0.85


class ReplyScorer:
    """For a conversation's replies, in their order.

    When the context is nearly full, its older half is dropped at once, so that the next replies share their start.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._skipped = 0  # messages after the system prompt

    def scoring_last(self, messages: Prompt) -> Generator[None, None, Trace]:
        checked = check_messages(messages)
        pinned = int(checked[0].role == "system")
        trace = yield from scoring_last_reply(self._model, without_oldest(checked, self._skipped))
        dropped = self._skipped + trace.dropped_messages
        length = len(trace.context_ids) + len(trace.tokens)
        if trace.dropped_messages or length > _NEARLY_FULL * (self._model.context_length or math.inf):
            questions = [place for place, one in enumerate(checked[pinned:]) if one.role == "user" and place >= dropped]
            self._skipped = questions[len(questions) // 2] if questions else dropped
        notes = [note for note in trace.notes if note != dropped_note(trace.dropped_messages)]
        return replace(trace, notes=(*_dropped_notes(dropped), *notes), dropped_messages=dropped)


def scoring_last_reply(model: Model, messages: Prompt) -> Generator[None, None, Trace]:
    """Its reasoning and calls are scored with it, in the chat template's own notation."""
    checked = check_messages(messages)
    *earlier, reply = checked
    if not (reply.tool_calls or reply.reasoning or model.has_reasoning):
        return (yield from _scored(model, reply.content, earlier))
    placed = yield from model.placing_last_reply(checked)
    trace = yield from _scored(model, placed.ids, placed.context_ids)
    *words, last = trace.tokens
    if placed.has_end_of_turn:
        trace = replace(trace, tokens=(*words, replace(last, text="")), finish="eos")
    trace = replace(
        trace,
        notes=(*placed.notes, *trace.notes),
        dropped_messages=placed.dropped_messages,
        starts_in_reasoning=placed.starts_in_reasoning,
        scoring=trace.scoring | {"context": "template"},
    )
    return model.parse_reply(trace, reply.tools or reply.tool_calls) if reply.tool_calls else trace


def scoring_prompted(model: Model, reply: Prompted) -> Generator[None, None, Trace]:
    trace = yield from _scored(model, reply.ids, reply.context_ids)
    notes = _dropped_notes(reply.dropped_messages)
    scored = trace.scoring | {"context": "template"}
    return replace(trace, notes=notes, dropped_messages=reply.dropped_messages, scoring=scored)


def _scored(model: Model, text: Prompt, context: Prompt) -> Generator[None, None, Trace]:
    scoring = model.start_scoring([text], context)
    yield from scoring.work
    return scoring.traces[0]


def _dropped_notes(dropped: int) -> tuple[str, ...]:
    return (dropped_note(dropped),) if dropped else ()
