"""Small chats that find out what a chat template has a place for, wherever that template runs."""

from collections.abc import Sequence

from viz.core.prompt import Message, with_tools

MARK = "a1b2c3d4e"  # a template has a place for a thing if this comes through
QUESTION = Message(role="user", content="?")


def _call(name: str) -> Message:
    call = {"id": "call00001", "function": {"name": name, "arguments": {"a": "b"}}}  # Mistral's ids have 9 characters
    return Message.model_validate({"role": "assistant", "tool_calls": [call]})


def _definition(name: str) -> list[dict[str, object]]:
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}, "required": ["a"]}
    return [{"type": "function", "function": {"name": name, "description": "F", "parameters": parameters}}]


def _result(content: str) -> Message:
    return Message(role="tool", content=content, tool_call_id="call00001", name="f")


TOOL_PROBES = {
    "tool definitions": with_tools([QUESTION], _definition(MARK)),
    "tool calls": with_tools([QUESTION, _call(MARK), _result("4")], _definition("f")),
    "tool messages": with_tools([QUESTION, _call("f"), _result(MARK)], _definition("f")),
}


ASKED_FOR_AN_ANSWER = [QUESTION.model_copy(update={"enable_thinking": False})]
ANSWERED = [QUESTION, Message(role="assistant", content=MARK, enable_thinking=False)]


def answer_opening(asked: str, answered: str) -> str:
    """From the texts of those two chats: what a model that always reasons must write before its answer can start."""
    before, mark, _ = answered.partition(MARK)
    opening = before[len(asked) :] if mark and asked and before.startswith(asked) else ""
    return opening if opening.strip() else ""


def tool_parts_in(messages: Sequence[Message]) -> list[str]:
    """Their keys in `TOOL_PROBES`."""
    present = {
        "tool definitions": bool(messages[-1].tools),
        "tool calls": any(message.tool_calls for message in messages),
        "tool messages": any(message.role == "tool" for message in messages),
    }
    return [part for part, is_present in present.items() if is_present]


def no_place_notes(parts: Sequence[str]) -> tuple[str, ...]:
    if not parts:
        return ()
    return (f"The model's chat template has no place for {' or '.join(parts)}, so the model didn't see them.",)
