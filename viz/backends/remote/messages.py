"""A chat, as each kind of server takes it."""

import json
from collections.abc import Sequence
from typing import Any

from viz.backends.remote.connection import Body
from viz.backends.thinking import ThinkingSwitch
from viz.core.prompt import Message
from viz.core.settings import LLAMA_CPP, OLLAMA, OPENAI, SGLANG, VLLM

_REASONING_FIELDS = {
    LLAMA_CPP: ("reasoning_content",),
    OLLAMA: ("thinking",),
    VLLM: ("reasoning", "reasoning_content"),  # its older releases read the second
    SGLANG: ("reasoning_content",),
    OPENAI: ("reasoning_content",),
}


def chat_body(messages: Sequence[Message], server: str, switch: ThinkingSwitch) -> Body:
    # OpenAI's API has no field for reasoning. The services that add one want it back only amid calls to tools.
    last_question = max((place for place, message in enumerate(messages) if message.role == "user"), default=-1)
    first_with_reasoning = last_question if server == OPENAI else 0
    turns = [_turn(message, server, place >= first_with_reasoning) for place, message in enumerate(messages)]
    if server == OLLAMA:
        _name_results(turns)
    else:
        _number_calls(turns)
    tools = {"tools": list(messages[-1].tools)} if messages[-1].tools else {}
    return {"messages": turns} | tools | _thinking(messages[-1].enable_thinking, server, switch)


def _turn(message: Message, server: str, with_reasoning: bool) -> Body:
    turn = message.to_dict()
    if (reasoning := turn.pop("reasoning_content", None)) and with_reasoning:
        turn |= dict.fromkeys(_REASONING_FIELDS[server], reasoning)
    if message.tool_calls:
        turn["tool_calls"] = [_call(call, server) for call in message.tool_calls]
    return turn


def _call(call: dict[str, Any], server: str) -> Body:
    arguments = call["function"]["arguments"]
    if server != OLLAMA and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _number_calls(turns: list[Body]) -> None:
    """OpenAI's API ties a result to its call by id, which a model's own text lacks. Results come in order."""
    unanswered: list[str] = []
    for place, turn in enumerate(turns):
        if calls := turn.get("tool_calls"):
            unanswered = [call.setdefault("id", f"c{place:05}{number:03}") for number, call in enumerate(calls)]
        elif turn["role"] == "tool" and unanswered:
            turn.setdefault("tool_call_id", unanswered.pop(0))


def _name_results(turns: list[Body]) -> None:
    """Ollama ties a result to its call by the function's name."""
    names: dict[str | None, str] = {}
    for turn in turns:
        names |= {call.get("id"): call["function"]["name"] for call in turn.get("tool_calls", ())}
        if turn["role"] == "tool" and (name := turn.pop("name", None) or names.get(turn.get("tool_call_id"))):
            turn["tool_name"] = name


def _thinking(thinking: bool | None, server: str, switch: ThinkingSwitch) -> Body:
    if thinking is None:
        return {}
    if server == OLLAMA:
        return {"think": thinking}
    if server == OPENAI:
        return {"reasoning_effort": "medium" if thinking else "none"}
    return {"chat_template_kwargs": switch.variables(thinking)}
