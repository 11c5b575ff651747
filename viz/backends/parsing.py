"""Reads a finished reply's parts with transformers' response parser."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

lazy from transformers.cli.serving.utils import get_response_template
lazy from transformers.utils.chat_parsing import parse_response
lazy from transformers.utils.chat_parsing.response_templates import load_response_template

from viz.core.parts import Parts
from viz.core.prompt import REASONING_FIELDS, Tools, standard_call
from viz.core.trace import Trace

ResponseTemplate = Mapping[str, Any]

_MODEL_TYPES = ("qwen3_5", "qwen3", "gemma4")  # transformers has a template for each; other families write alike
_NAMED_CALL = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_OTHER_CALLS = (
    {  # gpt-oss, which names the function before or after the channel
        "open_pattern": r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)?"
        r" to=functions\.(?P<name>[\w.-]+).*?<\|message\|>",
        "close": "<|call|>",
        "transform": _NAMED_CALL,
    },
    {  # Llama 3
        "open_pattern": r'^\s*(?:<\|python_tag\|>)?\{"name": "(?P<name>[^"]+)", "parameters":',
        "close_pattern": r"\}\s*\Z",
        "transform": _NAMED_CALL,
    },
)
_UNPARSABLE = (ValueError, TypeError, KeyError, RecursionError)


def parse_reply(trace: Trace, tools: Tools = (), own: ResponseTemplate | None = None, prompt: str = "") -> Trace:
    """`own` is the tokenizer's `response_template`, which needs the prompt's text. What can't be read stays answer."""
    parts = trace.parts
    if own and not parts.answer_start:
        parts = _with_reasoning(trace.text, own, prompt)
    for template in _templates(own) if tools and not trace.tool_calls else ():
        if found := _calls(trace.text, parts.answer_start, template, tools):
            return replace(trace, known_parts=replace(parts, calls_start=found[0]), tool_calls=found[1])
    return trace if parts == trace.parts else replace(trace, known_parts=parts)


def _templates(own: ResponseTemplate | None) -> Iterator[ResponseTemplate]:
    if own and "tool_calls" in own["fields"]:
        yield own
        return
    for model_type in _MODEL_TYPES:
        config: Any = SimpleNamespace(model_type=model_type)
        if template := get_response_template(None, config):
            yield template
    for call in _OTHER_CALLS:
        fields = {"tool_calls": call | {"content": "json", "repeats": True}, "content": {}}
        yield {"start_anchor": "assistant", "fields": fields}


def _parse(text: str, template: ResponseTemplate, prompt: str = "", tools: Tools = ()) -> dict[str, Any]:
    try:
        return parse_response(text, dict(template), prefix=prompt, tools=[dict(tool) for tool in tools])
    except _UNPARSABLE:
        return {}


def _opening(text: str, start: int, template: ResponseTemplate) -> int | None:
    """Where the first call opens."""
    field = load_response_template(dict(template)).fields.get("tool_calls")
    found = field.open_re.search(text[start:]) if field and field.open_re else None
    return start + found.start() if found else None


def _with_reasoning(text: str, template: ResponseTemplate, prompt: str) -> Parts:
    message = _parse(text, template, prompt)
    reasoning = next(filter(None, map(message.get, REASONING_FIELDS)), None)
    if not isinstance(reasoning, str) or (start := text.find(reasoning)) < 0:
        return Parts()
    end = start + len(reasoning)
    answer = message.get("content")
    answer_start = text.find(answer, end) if answer else _opening(text, end, template) or len(text)
    return Parts(start, end, answer_start) if answer_start >= 0 else Parts()


def _calls(
    text: str, answer_start: int, template: ResponseTemplate, tools: Tools
) -> tuple[int, tuple[dict[str, Any], ...]] | None:
    """Where the calls start, and the calls. None if words follow them, which a message has no place for."""
    if (start := _opening(text, answer_start, template)) is None:
        return None
    message = _parse(text[start:], template, tools=tools)
    calls = message.get("tool_calls")
    if not calls or message.get("content"):
        return None
    try:
        return start, tuple(map(standard_call, calls if isinstance(calls, list) else [calls]))
    except ValueError, AttributeError:
        return None
