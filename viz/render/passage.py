"""A whole passage: its coloured text, the records behind its dropdown, and its statistics."""

import heapq

from markupsafe import Markup
from pydantic_core import to_json

from viz.core.trace import Trace
from viz.render.assets import render
from viz.render.body import body
from viz.render.spans import Remarks, Spans, no_remarks

_SURPRISES = 8
_BATCH = 50
_NOTHING = Markup()


def passage(
    trace: Trace,
    key: str = "",
    *,
    markdown: bool = False,
    remarks: Remarks = no_remarks,
    spans: Spans | None = None,
    tokens_per_second: float | None = None,
    brief: bool = False,
    with_body: bool = True,
    has_perplexity: bool = True,
    actions: Markup = _NOTHING,
    more: Markup = _NOTHING,
) -> Markup:
    """`key` is how the app finds the trace again. `spans` are the trace's, where they need more than the default.

    `actions` end the line under the text, and `more` goes with the details that are a click away.
    Without its body, the passage is what `Passage.revise` takes its new notes and statistics from.
    """
    spans = spans or Spans.of(trace, remarks)
    scored = ((index, token) for index, token in enumerate(trace.tokens) if token.logprob is not None)
    return render(
        "passage.html",
        key=key,
        trace=trace,
        body=body(spans, markdown=markdown, parts=trace.parts) if with_body else "",
        records=_records_attribute(spans) if with_body else "[]",
        tokens_per_second=tokens_per_second,
        brief=brief,
        has_perplexity=has_perplexity,
        actions=actions,
        more=more,
        has_flagged=spans.has_flagged,
        surprises=heapq.nlargest(_SURPRISES, scored, key=lambda entry: entry[1].surprisal or 0),
    )


def _records_attribute(spans: Spans) -> Markup:
    """JSON to go between single quotes. pydantic writes it several times quicker than the json module."""
    # In batches, as the garbage collector would go through all the records again and again while they piled up.
    batches = (spans.records(first, first + _BATCH) for first in range(0, len(spans.tokens), _BATCH))
    text = "[" + ",".join(to_json(batch).decode()[1:-1] for batch in batches) + "]"
    for character in "&'<":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return Markup(text)


def labelled_passage(trace: Trace, key: str = "", *, remarks: Remarks = no_remarks, brief: bool = False) -> Markup:
    """One of several texts. An item of a list gets one line of statistics."""
    spans = Spans.of(trace, remarks)
    spans.folds = any(token.origin != "given" for token in trace.tokens[:1])  # a reply, not a scored text
    text = passage(trace, key, spans=spans, brief=brief or "item" in trace.labels)
    return render("labelled.html", labels=trace.labels, passage=text)


def open_passage(key: str) -> Markup:
    """An empty passage for `LiveBody`'s updates to fill."""
    return render("passage.html", key=key, trace=None, body="", records="[]")
