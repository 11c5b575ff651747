"""OpenAI's chat and legacy shapes, which most servers follow, and the parts of them that people keep."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Discriminator, Field, Tag

from viz.readers.responses.calls import CallPiece
from viz.readers.responses.chunk import UNEXPLAINED, Chunk, Ending, ending_for, error_in
from viz.readers.responses.entries import Entry, LegacyEntries, entries_by_text


class TextPart(BaseModel):
    text: str | None = Field(default=None, validation_alias=AliasChoices("text", "refusal"))
    logprobs: list[Entry] | None = None


def _joined(content: object) -> object:
    """Content may be a list of parts, of which some are text."""
    if not isinstance(content, list):
        return content
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


class Words(BaseModel):
    content: Annotated[str | None, BeforeValidator(_joined)] = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    tool_calls: list[CallPiece] | None = None
    token_id: int | None = None

    def chunk(self, entries: list[Entry], ending: Ending | None) -> Chunk:
        return Chunk(
            reasoning=self.reasoning_content or self.reasoning or self.thinking or "",
            text=self.content or self.refusal or "",
            calls=self.tool_calls or [],
            entries=entries,
            ending=ending,
        )


class _ChatEntries(BaseModel):
    reasoning_content: list[Entry] | None = None
    content: list[Entry] | None = None
    refusal: list[Entry] | None = None

    def entries(self) -> list[Entry]:
        return [*(self.reasoning_content or ()), *(self.content or self.refusal or ())]


def _in_chat_shape(logprobs: object) -> object:
    return {"content": logprobs} if isinstance(logprobs, list) else logprobs


def _shape_name(logprobs: object) -> str:
    """So that a fault is reported against the shape that was meant."""
    if not isinstance(logprobs, dict):
        return "number"
    return "chat" if logprobs.get("token_logprobs") is None or logprobs.get("tokens") is None else "legacy"


class _Logprobs(BaseModel):
    logprobs: Annotated[
        Annotated[LegacyEntries, Tag("legacy")]
        | Annotated[_ChatEntries, Tag("chat")]
        | Annotated[float | None, Tag("number")],
        Discriminator(_shape_name),
        BeforeValidator(_in_chat_shape),
    ] = None

    def entries(self) -> list[Entry]:
        return self.logprobs.entries() if isinstance(self.logprobs, BaseModel) else []


class Choice(_Logprobs):
    index: int = 0
    delta: Words | None = None
    message: Words | None = None
    text: str | None = None
    top_logprobs: dict[str, float | None] | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    error: Any = None

    def chunks(self) -> list[Chunk]:
        reason = "stop_sequence" if isinstance(self.stop_reason, str) else self.finish_reason
        ending = ending_for(reason, error_in({"error": self.error}))
        if self.message and not self.delta:
            ending = ending or UNEXPLAINED
        words = self.delta or self.message or Words()
        chunk = words.chunk(self.entries(), ending)
        chunk.choice, chunk.text = self.index, chunk.text or self.text or ""
        if isinstance(self.logprobs, float):  # Together streams a token at a time, with just its number
            token, top = chunk.text or chunk.reasoning, self.top_logprobs and entries_by_text(self.top_logprobs)
            entry = Entry(id=words.token_id, token=token, logprob=self.logprobs, is_bare=not top)
            chunk.entries = [entry.with_top(top or None)]
        if self.token_ids and len(self.token_ids) == len(chunk.entries):
            for entry, token_id in zip(chunk.entries, self.token_ids, strict=True):
                entry.id = token_id
        return [chunk]


class Completion(BaseModel):
    choices: list[Choice] | None

    def chunks(self) -> list[Chunk]:
        return [chunk for choice in self.choices or () for chunk in choice.chunks()]


class BareLogprobs(_Logprobs):
    """With no text beside them, the entries spell it."""

    def chunks(self) -> list[Chunk]:
        return [Chunk(entries=self.entries(), ending=UNEXPLAINED)]


class BareEntry(Entry):
    def chunks(self) -> list[Chunk]:
        return [Chunk(entries=[self])]


class _LangChainMetadata(_Logprobs):
    reason: str | None = Field(default=None, validation_alias=AliasChoices("finish_reason", "done_reason", "status"))


class LangChainMessage(BaseModel):
    content: str | list[TextPart | str]
    type: str = "ai"
    response_metadata: _LangChainMetadata

    def chunks(self) -> list[Chunk]:
        given = [self.content] if isinstance(self.content, str) else self.content
        parts = [TextPart(text=part) if isinstance(part, str) else part for part in given]
        entries = self.response_metadata.entries() or [entry for part in parts for entry in part.logprobs or ()]
        ending = ending_for(self.response_metadata.reason) or (None if self.type.endswith("Chunk") else UNEXPLAINED)
        return [Chunk(text="".join(part.text or "" for part in parts), entries=entries, ending=ending)]
