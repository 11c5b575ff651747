"""The messages and tools of one chat, as a list or in the body of a request."""

from typing import Any

from viz.core.prompt import Message, Tools, check_messages, check_tools, with_tools
from viz.readers.json_values import json_values


def parse_messages(text: str) -> list[Message]:
    data = _list_or_request(text)
    if not isinstance(data, dict):
        return check_messages(data)
    return with_tools(check_messages(data.get("messages")), _tools_in(data))


def parse_tools(text: str) -> Tools:
    data = _list_or_request(text)
    return check_tools(_tools_in(data) if isinstance(data, dict) else data)


def _list_or_request(text: str) -> Any:
    """A list may also be written an entry a line."""
    values = list(json_values(text))
    return values[0] if len(values) == 1 else values


def _tools_in(request: dict[str, Any]) -> Any:
    functions = request.get("functions")  # the older name, whose entries have no wrapper
    older = [{"type": "function", "function": one} for one in functions] if isinstance(functions, list) else None
    return request.get("tools") or older
