"""Results in the forms that leave Tokenhue: a page, a notebook cell, JSON, CSV and a data frame."""

import json
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.model_names import public_name
from viz.core.trace import Trace
from viz.core.words import word_notes
from viz.disk import write_text
from viz.readers.saved import Document
from viz.render import page
from viz.render.comparison import side_by_side
from viz.render.passage import labelled_passage
from viz.render.spreadsheet import to_csv
from viz.render.tables import table
from viz.render.transcript import Transcript

if TYPE_CHECKING:
    from pandas import DataFrame

FORMATS = {".html": "html", ".htm": "html", ".json": "json", ".jsonl": "json", ".csv": "csv"}
_NAME_LENGTH = 40  # characters
_CONTEXT_LEFT_OUT = "What the model saw before this was left out of the export."


def export(
    document: Document, form: str, by: str = "token", *, space_correction: bool = False, with_context: bool = True
) -> Iterator[str]:
    """Only JSON and attributions hold what the model saw before a trace, such as a system prompt and earlier turns.

    Without `with_context` they don't, unless it is a whole conversation, which is made of those turns.
    """
    if form == "csv":
        yield from to_csv(table(document, by, space_correction=space_correction))
    elif form == "html":
        if not with_context and isinstance(document, list):
            document = _with_traces(document, Trace.without_quoted_context)
        yield to_html(document)
    else:
        if not with_context and isinstance(document, Comparison):  # its labels are its contexts
            document = _with_traces(document, lambda side: replace(_without_context(side), labels={}))
        elif not with_context and isinstance(document, list):
            document = _with_traces(document, _without_context)
        for part in document if isinstance(document, list) else [document]:
            yield json.dumps(part.to_dict(), allow_nan=False) + "\n"


def file_name(document: Document, form: str, by: str = "token") -> str:
    """For a download, such as why-is-the-sea-salty.html or the-old-man-by-word.csv."""
    traces = traces_in(document)
    subject = document.title if isinstance(document, Conversation) else next((t.text for t in traces if t.text), "")
    # Letters, their marks and digits, in any script.
    plain = "".join(one if unicodedata.category(one)[0] in "LMN" else " " for one in subject[:_NAME_LENGTH].lower())
    words = plain.split()
    if len(subject) > _NAME_LENGTH and len(words) > 1:
        words.pop()  # it may be half a word
    words = words or ["tokenhue"]
    if isinstance(document, Comparison):
        words.append("compared")
    elif isinstance(document, list) and len(traces) > 1:
        words.append(f"and-{len(traces) - 1}-more")
    if form == "csv":
        words.append(f"by-{by}")
    is_partial = not isinstance(document, Conversation) and any(trace.is_partial for trace in traces)
    return f"{'-'.join(words)}{'.partial' if is_partial else ''}.{form}"


def traces_in(document: Document) -> list[Trace]:
    if isinstance(document, Comparison):
        return [document.a, document.b]
    return document.traces() if isinstance(document, Conversation) else document


def save(
    result: Trace | Iterable[Trace] | Comparison | Conversation,
    path: str | PathLike[str],
    by: str = "token",
    *,
    space_correction: bool = False,
    with_context: bool = True,
) -> None:
    """As HTML, JSON or CSV, by the file's ending."""
    form = FORMATS.get(Path(path).suffix.lower())
    if not form:
        raise InputError(f"The file's name must end in one of: {', '.join(FORMATS)}.")
    write_text(path, export(_document(result), form, by, space_correction=space_correction, with_context=with_context))


def to_dataframe(
    result: Trace | Iterable[Trace] | Comparison | Conversation, by: str = "token", *, space_correction: bool = False
) -> "DataFrame":
    """A row for each token, word or text, after each trace's labels."""
    from pandas import DataFrame  # takes half a second

    document = _document(result)
    found = table(document, by, space_correction=space_correction)
    if by == "word":
        for note in {note for trace in traces_in(document) for note in word_notes(trace)}:
            warnings.warn(note, stacklevel=2)
    return DataFrame(list(found.rows), columns=found.columns)


def to_html(document: Document) -> str:
    return page.document(_title(document), _content(document), comparing=isinstance(document, Comparison))


def to_cell(document: Document) -> str:
    return page.notebook_cell(_content(document), comparing=isinstance(document, Comparison))


def _document(result: Trace | Iterable[Trace] | Comparison | Conversation) -> Document:
    if isinstance(result, Comparison | Conversation):
        return result
    traces = list(result) if isinstance(result, Iterable) else [result]
    if not all(isinstance(trace, Trace) for trace in traces):
        raise InputError("Expected traces, a comparison or a conversation. An audit has its own to_html and to_dict.")
    return traces


def _with_traces(document: list[Trace] | Comparison, change: Callable[[Trace], Trace]) -> Document:
    if isinstance(document, Comparison):
        return replace(document, a=change(document.a), b=change(document.b))
    return list(map(change, document))


def _without_paths(document: Document) -> Document:
    if not isinstance(document, Conversation):
        return _with_traces(document, Trace.without_path)
    turns = dict(document.turns)
    for turn in list(turns.values()):
        if turn.model != public_name(turn.model) and turn.trace:
            turns[turn.id] = replace(turn, trace=turn.trace.without_path())
    return replace(document, turns=turns)


def _without_context(trace: Trace) -> Trace:
    if not trace.context_ids or trace.scoring.get("context") == "none":  # then it is at most a BOS token
        return trace
    return replace(trace.without_quoted_context(), context_ids=(), notes=(*trace.notes, _CONTEXT_LEFT_OUT))


def _title(document: Document) -> str:
    if isinstance(document, Conversation):
        return document.title
    models = " and ".join(dict.fromkeys(public_name(trace.model) for trace in traces_in(document)))
    return f"A comparison under {models}" if isinstance(document, Comparison) else models


def _content(document: Document) -> Markup:
    document = _without_paths(document)
    if isinstance(document, Comparison):
        return side_by_side(document, remarks=remarks_for)
    if isinstance(document, Conversation):
        return Transcript(document, interactive=False, remarks=remarks_for).after(None, document.leaf)
    return Markup().join(labelled_passage(trace, remarks=remarks_for) for trace in document)
