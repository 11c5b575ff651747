"""Scoring a reply that someone else wrote, as the model would have had to write it."""

from collections.abc import Generator
from dataclasses import replace

from viz.backends.model import Model
from viz.backends.replies import Prompted
from viz.backends.windows import dropped_note
from viz.core.prompt import Prompt, check_messages
from viz.core.trace import Trace


def scoring_last_reply(model: Model, messages: Prompt) -> Generator[None, None, Trace]:
    """Its reasoning and calls are scored with it, in the chat template's own notation."""
    checked = check_messages(messages)
    *earlier, reply = checked
    if not (reply.tool_calls or reply.reasoning or model.has_reasoning):
        scoring = model.start_scoring([reply.content], earlier)
        yield from scoring.work
        return scoring.traces[0]
    placed = yield from model.placing_last_reply(checked)
    scoring = model.start_scoring([placed.ids], placed.context_ids)
    yield from scoring.work
    (trace,) = scoring.traces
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
    scoring = model.start_scoring([reply.ids], reply.context_ids)
    yield from scoring.work
    (trace,) = scoring.traces
    notes = (dropped_note(reply.dropped_messages),) if reply.dropped_messages else ()
    scored = trace.scoring | {"context": "template"}
    return replace(trace, notes=notes, dropped_messages=reply.dropped_messages, scoring=scored)
