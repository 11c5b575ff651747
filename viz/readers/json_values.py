"""The JSON values in a text: one, a list of them, one after another, or a stream of events saved as it came."""

import json
import re
from collections.abc import Iterator
from typing import Any

from viz.core.errors import InputError

# Between values: white space and the marks of server-sent events.
_BETWEEN = re.compile(r"(?:\s+|data:|\[DONE\]|(?:event|id|retry)?:.*)*+")
_PRINTED_PYTHON = re.compile(r"[\[(\s]*(?:\{\s*'|[A-Za-z_][\w.]*(?:\(\s*\w+)?=)")


def json_values(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            if _PRINTED_PYTHON.match(text, gap.end()):
                raise InputError(
                    "This is a printed Python object, not JSON. "
                    "Save it with json.dump() or, for an SDK's object, model_dump_json()."
                ) from None
            raise InputError(f"This isn't valid JSON, or it is cut short: {error}.") from None
        yield from value if isinstance(value, list) else [value]
