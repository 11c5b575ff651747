"""Results in the forms that leave Tokenhue: a page, a notebook cell, JSON, CSV and a data frame."""

import json
import secrets
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from markupsafe import Markup
lazy from pandas import DataFrame

from viz.analysis.audit.results import remarks_for
from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.findings import Attribution
from viz.core.joining import without_quoted_join
from viz.core.model_names import public_name
from viz.core.results import Document, Result, is_judged, of_one_kind, results_in, traces_in, traces_of, with_traces
from viz.core.tallies import Tally
from viz.core.trace import Trace
from viz.core.words import word_notes
from viz.disk import write_text
from viz.render import page
from viz.render.dataset import dataset_html, item_html
from viz.render.spreadsheet import to_csv
from viz.render.tables import Outline, table
from viz.render.transcript import Transcript

FORMATS = {".html": "html", ".htm": "html", ".json": "json", ".jsonl": "json", ".csv": "csv"}
_NAME_LENGTH = 40  # characters
_CONTEXT_LEFT_OUT = "What the model saw before this was left out of the export."


def export(
    document: Document,
    form: str,
    by: str | None = None,
    *,
    space_correction: bool = False,
    with_context: bool = True,
    outline: Outline | None = None,
    group_by: str | None = None,
) -> Iterator[str]:
    """With an `outline`, results are written as they come, and none is kept. JSON needs none for that.

    Without `with_context`, what the model saw before a trace, such as a system prompt and earlier turns, is left out.
    A whole conversation is made of those turns, so it keeps them.
    """
    if not with_context and not isinstance(document, Conversation):
        document = _without_quotes(document) if isinstance(document, Comparison) else map(_without_quotes, document)
    if form == "csv":
        found = table(document, by, space_correction=space_correction, outline=outline)
        yield from to_csv(found.columns, found.rows, found.unsafe)
    elif form == "html":
        yield from _page(document, outline, group_by)
    elif isinstance(document, Conversation):
        yield json.dumps(document.to_dict(), allow_nan=False) + "\n"
    else:
        for result in results_in(document):
            shared = result if with_context else with_traces(result, _without_context_ids)
            yield json.dumps(shared.to_dict(), allow_nan=False) + "\n"


def file_name(document: Document, form: str, by: str | None = "token") -> str:
    """For a download, such as why-is-the-sea-salty.html or the-old-man-by-word.csv."""
    subject, count, is_partial = "", 0, False
    if isinstance(document, Conversation):
        subject = document.title
    else:
        for result in results_in(document):
            count += 1
            subject, is_partial = subject or traces_of(result)[0].text, is_partial or result.is_partial
    # Letters, their marks and digits, in any script.
    plain = "".join(one if unicodedata.category(one)[0] in "LMN" else " " for one in subject[:_NAME_LENGTH].lower())
    words = plain.split()
    if len(subject) > _NAME_LENGTH and len(words) > 1:
        words.pop()  # it may be half a word
    words = words or ["tokenhue"]
    if isinstance(document, Comparison):
        words.append("compared")
    elif count > 1:
        words.append(f"and-{count - 1}-more")
    if form == "csv":
        words.append(f"by-{by}")
    return f"{'-'.join(words)}{'.partial' if is_partial else ''}.{form}"


def save(
    result: Result | Document,
    path: str | PathLike[str],
    by: str | None = None,
    *,
    space_correction: bool = False,
    with_context: bool = True,
) -> None:
    """As HTML, JSON or CSV, by the file's ending."""
    form = FORMATS.get(Path(path).suffix.lower())
    if not form:
        raise InputError(f"The file's name must end in one of: {', '.join(FORMATS)}.")
    if by and form != "csv":
        raise InputError("`by` makes a table. Save it as .csv, or use to_dataframe.")
    write_text(path, export(_document(result), form, by, space_correction=space_correction, with_context=with_context))


def to_dataframe(result: Result | Document, by: str | None = None, *, space_correction: bool = False) -> DataFrame:
    """A row for each token, word, JSON field or text, after its labels. By default, whichever suits the results."""
    document = _document(result)
    if isinstance(document, Iterator):
        document = list(document)
    found = table(document, by, space_correction=space_correction)
    if by == "word":
        for note in {note for trace in traces_in(document) for note in word_notes(trace)}:
            warnings.warn(note, stacklevel=2)
    return DataFrame(list(found.rows), columns=found.columns)


def to_html(result: Result) -> str:
    return "".join(_page([result]))


def to_cell(result: Result) -> str:
    content = item_html(with_traces(result, Trace.without_path), remarks=remarks_for)
    return page.notebook_cell(content, comparing=isinstance(result, Comparison))


def _document(given: Result | Document) -> Document:
    if isinstance(given, Comparison | Conversation):
        return given
    complaint = "Expected traces, comparisons, choices or a conversation. An audit has its own to_html and to_dict."
    return of_one_kind(given if isinstance(given, Iterable) else [given], complaint)


def _without_paths(conversation: Conversation) -> Conversation:
    turns = dict(conversation.turns)
    for turn in list(turns.values()):
        if turn.model != public_name(turn.model) and turn.trace:
            turns[turn.id] = replace(turn, record=turn.trace.without_path())
    return replace(conversation, turns=turns)


def _without_quotes(result: Result) -> Any:
    """Without the words of its context, which a choice, a comparison's labels, attributions and notes may have."""
    if isinstance(result, Choice):
        result = replace(result, prompt="")
    if isinstance(result, Comparison) and set(result.a.labels | result.b.labels) == {"context"}:
        result = with_traces(result, lambda side: replace(side, labels={}))
    return with_traces(result, _trace_without_quotes)


def _trace_without_quotes(trace: Trace) -> Trace:
    findings = tuple(one.without_context() if isinstance(one, Attribution) else one for one in trace.findings)
    return replace(trace, findings=findings, notes=tuple(map(without_quoted_join, trace.notes)))


def _without_context_ids(trace: Trace) -> Trace:
    if not (trace.context_ids or trace.prompt) or trace.scoring.get("context") == "none":  # at most a BOS token
        return trace
    return replace(trace, context_ids=(), prompt=None, notes=(*trace.notes, _CONTEXT_LEFT_OUT))


def _page(document: Document, outline: Outline | None = None, group_by: str | None = None) -> Iterator[str]:
    if isinstance(document, Conversation):
        transcript = Transcript(_without_paths(document), interactive=False, remarks=remarks_for)
        yield page.document(document.title, transcript.after(None, document.leaf), comparing=False)
        return
    results = (with_traces(result, Trace.without_path) for result in results_in(document))
    opening = list(islice(results, 2) if outline else results)
    comparing = bool(opening) and isinstance(opening[0], Comparison)
    models = " and ".join(dict.fromkeys(trace.model for trace in traces_in(opening)))
    place = Markup(secrets.token_hex(16))
    title = f"A comparison under {models}" if comparing else models
    start, _, end = page.document(title, place, comparing=comparing).partition(place)
    yield start
    if len(opening) > 1 and is_judged(opening[0]):
        content = dataset_html(chain(opening, results), outline or Outline.of(opening), Tally(group_by), remarks_for)
    else:
        content = (item_html(result, remarks=remarks_for) for result in chain(opening, results))
    yield from map(str, content)
    yield end
