"""Tells which server's shape some JSON has, by the names in it."""

from typing import Any, Protocol, Self

from viz.core.errors import explaining_invalid
from viz.readers.responses import completions, native
from viz.readers.responses.chunk import Chunk

UNKNOWN_SHAPE = "The response isn't in a shape that Tokenhue knows"


class _Shape(Protocol):
    @classmethod
    def model_validate(cls, data: Any, /) -> Self: ...
    def chunks(self) -> list[Chunk]: ...


def shape_of(data: Any) -> type[_Shape] | None:
    match data:
        case {"choices": _}:
            return completions.Completion
        case {"done": _}:
            return native.Ollama
        case {"tokens_predicted": _}:
            return native.LlamaCpp
        case {"type": str(event)} if event.startswith("response."):
            return native.ResponseEvent
        case {"output": list()}:
            return native.Response
        case {"candidates": _} | {"promptFeedback": _} | {"prompt_feedback": _}:
            return native.Gemini
        case {"token": dict()}:
            return native.TgiEvent
        case {"generated_text": str()}:
            return native.Tgi
        case {"response_metadata": dict()}:
            return completions.LangChainMessage
        case {"message": dict()} | {"delta": dict()} | {"text": str(), "logprobs": _} | {"prompt_logprobs": list()}:
            return completions.Choice
        case {"logprobs": dict() | list()}:
            return completions.BareLogprobs
        case {"token": str(), "logprob": _}:
            return completions.BareEntry
    return None


def chunks_in(data: Any) -> list[Chunk]:
    """There are none in a report of usage, for example."""
    shape = shape_of(data)
    with explaining_invalid(UNKNOWN_SHAPE):
        return shape.model_validate(data).chunks() if shape else []
