"""What a caller may give as a prompt, and its checked form."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue, TypeAdapter, model_validator

from viz.core.errors import InputError, explaining_invalid
from viz.core.tokens import Candidate, Token

Prefix = Sequence[int | str | Token]
Role = Literal["system", "user", "assistant", "tool"]
Tools = Sequence[Mapping[str, Any]]

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_OTHER_ROLE_NAMES = {"developer": "system", "function": "tool", "ipython": "tool"}


def without_records(prefix: Sequence[int | str | Candidate] | None) -> Prefix:
    """A caller's tokens may come from another prompt or model, so their numbers are worked out again."""
    parts = [prefix] if isinstance(prefix, str) else () if prefix is None else prefix
    return [(part.text if part.id is None else part.id) if isinstance(part, Candidate) else part for part in parts]


def check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The text holds half of a Unicode character, at position {error.start}") from None
    return text


def _plain_text(content: object) -> object:
    """OpenAI's format also allows a list of parts, or nothing beside a call to a tool."""
    if content is None:
        return ""
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only text parts can be read, not images or audio")
        content = "\n".join(part["text"] for part in content)
    return check_text(content) if isinstance(content, str) else content


def _strict_json(value: dict[str, Any]) -> dict[str, Any]:
    check_text(json.dumps(value, ensure_ascii=False, allow_nan=False))
    return value


def standard_call(call: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's shape, but with the arguments as an object, which is how chat templates take them."""
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call needs a function with a name")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # a model may well have written broken JSON
            arguments = _strict_json(json.loads(arguments))
    identity = {"id": call["id"]} if call.get("id") else {}
    return identity | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


_Text = Annotated[str, BeforeValidator(_plain_text)]
_JsonObject = Annotated[dict[str, JsonValue], AfterValidator(_strict_json)]


class Message(BaseModel, frozen=True):
    role: Annotated[Role, BeforeValidator(lambda role: _OTHER_ROLE_NAMES.get(str(role), role))]
    content: _Text
    reasoning: _Text = ""
    tool_calls: tuple[Annotated[_JsonObject, AfterValidator(standard_call)], ...] = ()
    tool_call_id: _Text = ""
    name: _Text = ""
    ids: tuple[int, ...] = ()  # of an earlier reply: all that the model itself produced
    # These two are the whole chat's. Every message has them, so that any stretch of the chat is a prompt.
    tools: tuple[_JsonObject, ...] = ()
    enable_thinking: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_standard_names(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        reasoning = next(filter(None, map(given.get, REASONING_FIELDS)), "")
        calls = given.get("tool_calls") or ([given["function_call"]] if given.get("function_call") else ())
        optional_content = {"content": ""} if calls or reasoning else {}
        standard = {"reasoning": reasoning, "tool_calls": calls, "tools": given.get("tools") or ()}
        return {**optional_content, **given, **standard}

    def to_dict(self) -> dict[str, Any]:
        """As a chat template takes it. A template may test for a field, so empty ones are left out."""
        optional = {
            "reasoning_content": self.reasoning,
            "tool_calls": list(self.tool_calls),
            "tool_call_id": self.tool_call_id,
            "name": self.name if self.role == "tool" else "",
        }
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


Prompt = str | Sequence[Mapping[str, Any] | Message] | Sequence[int]
CheckedPrompt = str | list[Message] | tuple[int, ...]
_MESSAGES = TypeAdapter[list[Message]](Annotated[list[Message], Field(min_length=1)])
_TOOLS = TypeAdapter[tuple[dict[str, JsonValue], ...]](tuple[_JsonObject, ...])


def check_messages(messages: object) -> list[Message]:
    with explaining_invalid('Expected a list of {"role", "content"} messages'):
        checked = _MESSAGES.validate_python(messages)
    return with_tools(checked, next((message.tools for message in checked if message.tools), None))


def check_tools(tools: object) -> Tools:
    with explaining_invalid("Expected the tools as a list of JSON schemas"):
        return _TOOLS.validate_python(tools)


def with_tools(messages: list[Message], tools: Tools | None) -> list[Message]:
    if not tools:
        return messages
    checked = check_tools(tools)
    return [message.model_copy(update={"tools": checked}) for message in messages]


def tools_of(checked: object) -> Tools:
    """Of a checked prompt."""
    return checked[-1].tools if isinstance(checked, list) else ()


def words_in(prompt: Prompt | None) -> str:
    """For people to read, and as a measure of its size. It needn't have been checked."""
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    messages = (vars(part) if isinstance(part, Message) else part for part in parts)
    contents = (part.get("content") if isinstance(part, Mapping) else part for part in messages)
    return " | ".join(str(content) for content in contents if content not in ("", None))


def check_prompt(prompt: Prompt, tools: Tools | None = None, thinking: bool | None = None) -> CheckedPrompt:
    is_ids = isinstance(prompt, Collection) and isinstance(next(iter(prompt), None), Integral)
    if tools and (isinstance(prompt, str) or is_ids):
        raise InputError("Tools go through the chat template, so they need a list of messages as the prompt.")
    if isinstance(prompt, str):
        return check_text(prompt)
    if is_ids:
        with explaining_invalid("Expected a list of token ids"):
            return TypeAdapter(tuple[int, ...]).validate_python(list(prompt))
    messages = with_tools(check_messages(prompt), tools)
    return messages if thinking is None else [one.model_copy(update={"enable_thinking": thinking}) for one in messages]
