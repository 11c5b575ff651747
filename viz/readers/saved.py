"""Opens saved JSON: Tokenhue's own exports, and responses saved from a server's API."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import islice
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError, first_line, naming_failure
from viz.core.results import Result, of_one_kind, with_traces
from viz.core.trace import Trace
from viz.readers.json_values import json_values
from viz.readers.responses.saved import is_response, read_responses
from viz.readers.text import Source, lines_of

MAX_SAVED_BYTES = 2**30
_LARGE_BYTES = 2**25
_NO_PATH = re.compile(r"""\n|\{\s*["']""")
_MIXED = "Comparisons, choices and each conversation need a file of their own."

Saved = list[Result] | Comparison | Conversation


def read(source: object, *, encoding: str | None = None) -> Saved:
    """A list of traces, comparisons or choices, or one comparison or conversation, whichever `source` holds.

    It is a path, or a response: a dict, JSON or events as text or bytes, an SDK's object, or a list or stream of them.
    """
    if isinstance(source, bytes):
        return parse(Source(source, "The response", MAX_SAVED_BYTES, encoding or "utf-8").text, "The response")
    if isinstance(source, str) and _NO_PATH.search(source):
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


def parse(text: str, name: str, notes: tuple[str, ...] = ()) -> Saved:
    """`notes` say how the text was read."""
    with naming_failure({"file": name}):
        document = _document(_listed(json_values(text)))
    if notes and isinstance(document, list):
        return [with_traces(one, lambda trace: replace(trace, notes=notes + trace.notes)) for one in document]
    return document


def _listed(values: Iterator[Any]) -> Iterator[Any]:
    """A list holds several documents or responses, unless it is one response's entries."""
    for value in values:
        match value:
            case {"generations": list(prompts)}:  # LangChain's result has a list for each prompt
                yield from _listed(iter(prompts))
            case list() if not is_response(value):
                yield from value
            case _:
                yield value


def _document(values: Iterator[Any]) -> Saved:
    documents, responses = [], []
    for value in values:
        if is_response(value):
            responses.append(value)
        elif isinstance(value, dict) and "version" in value:
            documents.append(_export(value))
        else:
            raise InputError("This is neither a Tokenhue export nor a saved API response.")
    if len(documents) == 1 and not responses and isinstance(documents[0], Comparison | Conversation):
        return documents[0]
    found = [*documents, *read_responses(responses)]
    if not found:
        raise InputError("There is nothing in it to show.")
    return list(of_one_kind(found, _MIXED))


@dataclass
class SavedLines:
    """The results in a JSON export of any size, read afresh, a line at a time, whenever they are gone through."""

    path: Path

    @property
    def is_large_export(self) -> bool:
        if not self.path.is_file() or self.path.stat().st_size < _LARGE_BYTES:
            return False
        lines = list(islice(lines_of(self.path, MAX_SAVED_BYTES), 2))
        return len(lines) > 1 and all(line.startswith(b'{"version":') for line in lines)

    def __iter__(self) -> Iterator[Result]:
        lines = (line.decode(errors="replace") for line in lines_of(self.path, MAX_SAVED_BYTES))
        with naming_failure({"file": self.path}):
            yield from of_one_kind((_export(value) for line in lines for value in json_values(line)), _MIXED)


def _export(data: dict[str, Any]) -> Result | Conversation:
    try:
        to_json(data)
    except PydanticSerializationError:
        raise InputError(
            "This export is damaged: it holds half of a Unicode character, or is nested too deep."
        ) from None
    match data.get("kind") if isinstance(data, dict) else None:
        case "comparison":
            return Comparison.from_dict(data)
        case "choice":
            return Choice.from_dict(data)
        case "conversation":
            return Conversation.from_dict(data)
        case "audit":
            raise InputError("This is an audit. To see it, run `tokenhue audit` again: its verdicts are kept.")
    return Trace.from_dict(data)
