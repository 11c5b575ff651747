"""What a caller may give as a prompt, and its checked form."""

import json
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from viz.core.errors import InputError, explaining_invalid
from viz.core.trace import Candidate, Token

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
Prefix = Sequence[int | str | Token]
Role = Literal["system", "user", "assistant", "tool"]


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


class Message(BaseModel, frozen=True):
    role: Annotated[Role, BeforeValidator(lambda role: "system" if role == "developer" else role)]
    content: Annotated[str, BeforeValidator(_plain_text)]
    ids: tuple[int, ...] = ()  # of an earlier reply: what the model itself produced
    lost_tools: bool = Field(default=False, exclude_if=lambda is_so: not is_so)  # it came with calls or definitions

    @model_validator(mode="before")
    @classmethod
    def _noting_tools(cls, given: object) -> object:
        if isinstance(given, Mapping) and (given.get("tool_calls") or given.get("function_call")):
            return {**given, "lost_tools": True}
        return given


def prompt_notes(prompt: object) -> tuple[str, ...]:
    """What the model won't see of a checked prompt."""
    if isinstance(prompt, list) and any(message.lost_tools for message in prompt):
        return ("The messages' tool calls and tool definitions were left out, so the model didn't see them.",)
    return ()


_MESSAGES = TypeAdapter[list[Message]](Annotated[list[Message], Field(min_length=1)])


def check_messages(messages: object) -> list[Message]:
    with explaining_invalid('Expected a list of {"role", "content"} messages'):
        return _MESSAGES.validate_python(messages)


def parse_messages(text: str) -> list[Message]:
    """A JSON list of messages, or a whole request body that holds one."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This isn't valid JSON: {error}.") from None
    if not isinstance(data, dict):
        return check_messages(data)
    *earlier, last = check_messages(data.get("messages"))
    return [*earlier, last.model_copy(update={"lost_tools": True}) if data.get("tools") else last]


def check_prompt(prompt: Prompt) -> str | list[Message] | tuple[int, ...]:
    if isinstance(prompt, str):
        return check_text(prompt)
    if isinstance(prompt, Collection) and isinstance(next(iter(prompt), None), Integral):
        with explaining_invalid("Expected a list of token ids"):
            return TypeAdapter(tuple[int, ...]).validate_python(list(prompt))
    return check_messages(prompt)
