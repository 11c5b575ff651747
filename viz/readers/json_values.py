"""The JSON values in a text: one, one after another, or a stream of events saved as it came."""

import json
import re
from collections.abc import Iterator
from typing import Any

from viz.core.errors import InputError
from viz.readers.text import unfenced

_ERROR_EVENT = re.compile(r"event: ?error\s++(?:id:.*+\s++)?data:(.*)")
# Between values: white space and the marks of other server-sent events.
_BETWEEN = re.compile(rf"(?:\s+|data:|\[DONE\]|(?!{_ERROR_EVENT.pattern})(?:event|id|retry)?:.*)*+")
_PRINTED_PYTHON = re.compile(r"(?:\w+:)?[\[(\s]*(?:\{\s*'|[A-Za-z_][\w.]*(?:\(\s*\w+)?=|<.{1,200} at 0x)")


def json_value(text: str) -> Any:
    """Of one line or one cell, so a fault's place in it isn't given."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This isn't valid JSON: {getattr(error, 'msg', 'it is too large')}.") from None


def json_entries(text: str) -> Iterator[Any]:
    """Of a list, which may also be written an entry a line."""
    for value in json_values(text):
        yield from value if isinstance(value, list) else [value]


def json_values(text: str) -> Iterator[Any]:
    text, decoder, end = unfenced(text), json.JSONDecoder(), 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        if failure := _ERROR_EVENT.match(text, gap.end()):
            yield error_event(failure[1])
            end = failure.end()
            continue
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            if _PRINTED_PYTHON.match(text, gap.end()):
                raise InputError(
                    "This is a printed Python object, not JSON. "
                    "Save it with json.dump() or, for an SDK's object, model_dump_json()."
                ) from None
            raise InputError(f"This isn't valid JSON, or it is cut short: {error}.") from None
        yield value


def error_event(data: str) -> dict[str, Any]:
    """What follows `event: error` is an error, whatever its shape, and needn't be JSON."""
    try:
        value = json.loads(data)
    except ValueError, RecursionError:
        value = data.strip()
    return value if isinstance(value, dict) and value.get("error") else {"error": value or "no cause was given"}
