"""The pieces of a reply in the JSON that servers send, streamed or whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from viz.core.errors import explaining_invalid
from viz.core.trace import Finish
from viz.readers.responses.entries import Entry, LegacyEntries


@dataclass
class Chunk:
    choice: int = 0
    reasoning: str = ""
    text: str = ""
    entries: list[Entry] = field(default_factory=list)
    finish: Finish | None = None
    produced: int | None = None  # how many tokens the server has made so far, if it says


class _Words(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = Field(
        default=None, validation_alias=AliasChoices("reasoning_content", "reasoning", "thinking")
    )


class _ChatEntries(BaseModel):
    content: list[Entry] | None = None
    refusal: list[Entry] | None = None

    def entries(self) -> list[Entry]:
        return self.content or self.refusal or []


class _Choice(BaseModel):
    index: int = 0
    words: _Words | None = Field(default=None, validation_alias=AliasChoices("delta", "message"))
    text: str | None = None
    logprobs: LegacyEntries | _ChatEntries | None = Field(default=None, union_mode="left_to_right")
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None

    def chunk(self) -> Chunk:
        words, entries = self.words or _Words(), self.logprobs.entries() if self.logprobs else []
        if self.token_ids and len(self.token_ids) == len(entries):
            for entry, token_id in zip(entries, self.token_ids, strict=True):
                entry.id = token_id
        finish = "stop" if isinstance(self.stop_reason, str) else _finish(self.finish_reason)
        return Chunk(
            self.index, words.reasoning or "", words.content or words.refusal or self.text or "", entries, finish
        )


class _Completion(BaseModel):
    choices: list[_Choice] | None


class _Ollama(BaseModel):
    message: _Words | None = None
    response: str = ""
    thinking: str = ""
    logprobs: list[Entry] | None = None
    done: bool
    done_reason: str = "stop"

    def chunk(self) -> Chunk:
        words = self.message or _Words(content=self.response, reasoning=self.thinking)
        finish = _finish(self.done_reason) if self.done else None
        return Chunk(0, words.reasoning or "", words.content or "", self.logprobs or [], finish)


class _LlamaCpp(BaseModel):
    content: str
    completion_probabilities: list[Entry] = []
    tokens_predicted: int
    stop_type: str | None = None
    truncated: bool = False

    def chunk(self) -> Chunk:
        finishes: dict[str | None, Finish] = {"eos": "eos", "word": "stop", "limit": "length"}
        finish = "context" if self.truncated else finishes.get(self.stop_type)
        return Chunk(0, "", self.content, self.completion_probabilities, finish, self.tokens_predicted)


def _finish(reason: str | None) -> Finish | None:
    others: dict[str, Finish] = {"length": "length", "content_filter": "error", "error": "error", "abort": "cancelled"}
    return others.get(reason, "eos") if reason else None


def has_chunks(data: Any) -> bool:
    return isinstance(data, dict) and not data.keys().isdisjoint(("choices", "done", "tokens_predicted"))


def chunks_in(data: Any) -> Iterator[Chunk]:
    if not has_chunks(data):  # such as a report of usage
        return
    with explaining_invalid("The response isn't in a shape that Tokenhue knows"):
        if "choices" in data:
            chunks = [choice.chunk() for choice in _Completion.model_validate(data).choices or ()]
        else:
            chunks = [(_Ollama if "done" in data else _LlamaCpp).model_validate(data).chunk()]
    yield from chunks


def error_in(data: Any) -> str | None:
    """The message of an error, in any of the ways that servers wrap one."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return None
    error = data if data.get("object") == "error" else data.get("error")
    return str(error.get("message") or error) if isinstance(error, dict) else str(error) if error else None
