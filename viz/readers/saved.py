"""Opens saved JSON: Tokenhue's own exports, and responses saved from a server's API."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.trace import Trace
from viz.readers.json_values import json_values
from viz.readers.responses.saved import is_response, read_responses
from viz.readers.text import Source

MAX_SAVED_BYTES = 2**30

Document = list[Trace] | Comparison | Conversation


def read(path: str | PathLike[str], *, encoding: str | None = None) -> Document:
    """A list of traces, a comparison or a conversation, whichever the file holds."""
    return parse(Source.from_path(path, limit=MAX_SAVED_BYTES, encoding=encoding).text, str(path))


def parse(text: str, name: str) -> Document:
    try:
        return _document(json_values(text))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _document(values: Iterator[Any]) -> Document:
    documents, responses = [], []
    for value in values:
        if is_response(value):
            responses.append(value)
        elif isinstance(value, dict) and "version" in value:
            documents.append(_export(value))
        else:
            raise InputError("This is neither a Tokenhue export nor a saved API response.")
    traces = [document for document in documents if isinstance(document, Trace)]
    if len(documents) == 1 and not responses and not isinstance(documents[0], Trace):
        return documents[0]
    if len(traces) < len(documents):
        raise InputError("A comparison or a conversation needs a file of its own.")
    if not (traces := traces + read_responses(responses)):
        raise InputError("There is nothing in it to show.")
    return traces


def _export(data: dict[str, Any]) -> Trace | Comparison | Conversation:
    try:
        to_json(data)
    except PydanticSerializationError:
        raise InputError(
            "This export is damaged: it holds half of a Unicode character, or is nested too deep."
        ) from None
    match data.get("kind"):
        case "comparison":
            return Comparison.from_dict(data)
        case "conversation":
            return Conversation.from_dict(data)
        case "audit":
            raise InputError("This is an audit. To see it, run `tokenhue audit` again: its verdicts are kept.")
    return Trace.from_dict(data)
