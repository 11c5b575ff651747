"""One chat in JSON: a list of messages, or an object with `messages`, `conversations`, or `prompt` and `completion`."""

from typing import Any

from viz.core.errors import InputError
from viz.core.prompt import Message, Tools, check_messages, check_tools
from viz.readers.json_values import json_entries, json_value

_LAYOUTS = (("messages",), ("conversations",), ("prompt", "completion"))
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


def parse_messages(text: str) -> list[Message]:
    entries = list(json_entries(text))
    if not any(map(layout_of, entries)):
        return check_messages(_turns(entries))
    if len(entries) > 1:
        raise InputError(f"This holds {len(entries):,} conversations. Give one, or score them all as chat data.")
    return check_messages(messages_of(entries[0]))


def parse_tools(text: str) -> Tools:
    """A list of tools, or a whole request body that holds one."""
    match list(json_entries(text)):
        case [{"tools": _} | {"functions": _} | {"messages": _} as request]:
            return check_tools(_tools_of(request))
        case tools:
            return check_tools(tools)


def layout_of(record: object) -> tuple[str, ...]:
    """The names of the fields that hold its chat, if it has one."""
    return next((names for names in _LAYOUTS if isinstance(record, dict) and record.keys() >= set(names)), ())


def messages_of(record: Any) -> list[dict[str, Any]]:
    """In OpenAI's format, and not yet checked. Replies that are a part of the prompt get the weight 0."""
    match layout_of(record):
        case [name]:
            messages = _turns(record[name])
        case [prompt, completion]:
            given = [message | {"weight": 0} for message in _turns(record[prompt], "user")]
            messages = given + _turns(record[completion], "assistant")
        case _:
            raise InputError("This has neither `messages`, `conversations`, nor `prompt` and `completion`.")
    if record.get("system") and messages[0].get("role") != "system":
        messages.insert(0, {"role": "system", "content": record["system"]})
    if tools := _tools_of(record):
        messages[0] |= {"tools": tools}
    return messages


def _tools_of(record: dict[str, Any]) -> Any:
    if tools := record.get("tools"):
        return json_value(tools) if isinstance(tools, str) else tools
    functions = record.get("functions")  # the older name, whose entries have no wrapper
    return [{"type": "function", "function": one} for one in functions] if isinstance(functions, list) else None


def _turns(given: object, role_of_text: str | None = None) -> list[dict[str, Any]]:
    if isinstance(given, str):
        if role_of_text:
            return [{"role": role_of_text, "content": given}]
        given = json_value(given)  # how data sets store messages whose fields differ from row to row
    if not (given and isinstance(given, list) and all(isinstance(turn, dict) for turn in given)):
        raise InputError('Expected a list of {"role", "content"} messages.')
    return [_from_sharegpt(turn) if "from" in turn else turn for turn in given]


def _from_sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    speaker, value = str(turn["from"]).lower(), turn.get("value")
    if speaker == "function_call" and isinstance(value, str):
        calls = json_value(value)
        return {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]}
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value, "weight": turn.get("weight")}
