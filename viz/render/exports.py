"""Results in the forms that leave Tokenhue: a page, a notebook cell, JSON, CSV and a data frame."""

import json
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.trace import Trace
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


def export(document: Document, form: str, by: str = "token", *, space_correction: bool = False) -> Iterator[str]:
    if form == "csv":
        yield from to_csv(table(document, by, space_correction=space_correction))
    elif form == "html":
        yield to_html(document)
    else:
        for part in document if isinstance(document, list) else [document]:
            yield json.dumps(part.to_dict(), allow_nan=False) + "\n"


def save(
    result: Trace | Iterable[Trace] | Comparison | Conversation,
    path: str | PathLike[str],
    by: str = "token",
    *,
    space_correction: bool = False,
) -> None:
    """As HTML, JSON or CSV, by the file's ending."""
    form = FORMATS.get(Path(path).suffix.lower())
    if not form:
        raise InputError(f"The file's name must end in one of: {', '.join(FORMATS)}.")
    write_text(path, export(_document(result), form, by, space_correction=space_correction))


def to_dataframe(
    result: Trace | Iterable[Trace] | Comparison | Conversation, by: str = "token", *, space_correction: bool = False
) -> "DataFrame":
    """A row for each token, word or text, after each trace's labels."""
    from pandas import DataFrame  # takes half a second

    found = table(_document(result), by, space_correction=space_correction)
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


def _title(document: Document) -> str:
    if isinstance(document, Conversation):
        return document.title
    traces = [document.a, document.b] if isinstance(document, Comparison) else document
    models = " and ".join(dict.fromkeys(trace.model for trace in traces))
    return f"A comparison under {models}" if isinstance(document, Comparison) else models


def _content(document: Document) -> Markup:
    if isinstance(document, Comparison):
        return side_by_side(document, remarks=remarks_for)
    if isinstance(document, Conversation):
        return Transcript(document, interactive=False, remarks=remarks_for).after(None, document.leaf)
    return Markup().join(labelled_passage(trace, remarks=remarks_for) for trace in document)
