"""Opens saved JSON: Tokenhue's own exports, and responses saved from a server's API."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from numbers import Real
from os import PathLike
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError, first_line
from viz.core.trace import Trace
from viz.readers.json_values import json_values
from viz.readers.responses.saved import is_response, read_responses
from viz.readers.text import Source

MAX_SAVED_BYTES = 2**30
_JSON_TEXT = re.compile(r'\s*(?:data: ?|\[\s*)?\{\s*"')

Document = list[Trace] | Comparison | Conversation


def read(source: object, *, encoding: str | None = None) -> Document:
    """A list of traces, a comparison or a conversation, whichever `source` holds.

    It is a path, or a response: a dict, JSON text, an SDK's object, or a list or stream of them.
    """
    if isinstance(source, str) and _JSON_TEXT.match(source):
        return parse(source, "The response")
    if isinstance(source, str | PathLike):
        file = Source.from_path(source, limit=MAX_SAVED_BYTES, encoding=encoding)
        return parse(file.text, file.name, file.notes)
    try:
        text = json.dumps(source, default=_as_data)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"This is neither a path nor a response: {first_line(error)}.") from None
    return parse(text, "The response")


def _as_data(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", warnings=False)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    if isinstance(value, Real):
        return float(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def parse(text: str, name: str, notes: tuple[str, ...] = ()) -> Document:
    """`notes` say how the text was read."""
    try:
        document = _document(_listed(json_values(text)))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if notes and isinstance(document, list):
        return [replace(trace, notes=notes + trace.notes) for trace in document]
    return document


def _listed(values: Iterator[Any]) -> Iterator[Any]:
    """A list holds several documents or responses, unless it is one response's entries."""
    for value in values:
        yield from value if isinstance(value, list) and not is_response(value) else [value]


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
