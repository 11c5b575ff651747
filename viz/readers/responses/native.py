"""The shapes that are a server's own: OpenAI's Responses API, Gemini, TGI, Ollama and llama.cpp."""

from itertools import zip_longest
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field
from pydantic.alias_generators import to_camel

from viz.readers.responses.calls import CallPiece
from viz.readers.responses.chunk import UNEXPLAINED, Chunk, Ending, ending_for, error_in
from viz.readers.responses.completions import TextPart, Words
from viz.readers.responses.entries import Entry


class _OutputItem(CallPiece):
    type: str = "message"
    content: list[TextPart] | None = None


class Response(BaseModel):
    """From OpenAI's Responses API."""

    output: list[_OutputItem]
    status: str | None = None
    reason: str | None = Field(default=None, validation_alias=AliasPath("incomplete_details", "reason"))
    error: Any = None

    def chunks(self) -> list[Chunk]:
        parts = [part for item in self.output if item.type == "message" for part in item.content or ()]
        entries = [entry for part in parts for entry in part.logprobs or ()]
        ending = ending_for(self.reason or self.status, error_in({"error": self.error})) or UNEXPLAINED
        thoughts = [part for item in self.output if item.type == "reasoning" for part in item.content or ()]
        reasoning, text = ("".join(part.text or "" for part in some) for some in (thoughts, parts))
        calls: list[CallPiece] = [item for item in self.output if item.type == "function_call"]
        return [Chunk(reasoning=reasoning, text=text, calls=calls, entries=entries, ending=ending, is_recap=True)]


class ResponseEvent(BaseModel):
    type: str
    delta: Any = None
    logprobs: list[Entry] | None = None
    response: Response | None = None

    def chunks(self) -> list[Chunk]:
        if self.type in ("response.output_text.delta", "response.refusal.delta"):
            return [Chunk(text=str(self.delta or ""), entries=self.logprobs or [])]
        is_last = self.type in ("response.completed", "response.incomplete", "response.failed")
        return self.response.chunks() if self.response and is_last else []


class _FromGemini(BaseModel, alias_generator=to_camel, populate_by_name=True):
    """Its HTTP API spells names in camel case, and its SDK with underscores."""


class _GeminiTop(_FromGemini):
    candidates: list[Entry] | None = None


class _GeminiLogprobs(_FromGemini):
    chosen_candidates: list[Entry] | None = None
    top_candidates: list[_GeminiTop] | None = None

    def entries(self) -> list[Entry]:
        tops = (top.candidates for top in self.top_candidates or ())
        return [entry.with_top(top) for entry, top in zip_longest(self.chosen_candidates or (), tops) if entry]


class _GeminiPart(_FromGemini):
    text: str | None = None
    thought: bool | None = None
    function_call: CallPiece | None = None


class _GeminiCandidate(_FromGemini):
    index: int | None = None
    parts: list[_GeminiPart] | None = Field(default=None, validation_alias=AliasPath("content", "parts"))
    logprobs_result: _GeminiLogprobs | None = None
    finish_reason: str | None = None

    def chunk(self, place: int) -> Chunk:
        return Chunk(
            choice=place if self.index is None else self.index,
            reasoning="".join(part.text or "" for part in self.parts or () if part.thought),
            text="".join(part.text or "" for part in self.parts or () if not part.thought),
            calls=[part.function_call for part in self.parts or () if part.function_call],
            entries=self.logprobs_result.entries() if self.logprobs_result else [],
            ending=ending_for(self.finish_reason),
        )


class Gemini(_FromGemini):
    candidates: list[_GeminiCandidate] | None = None
    blocked: str | None = Field(
        default=None,
        validation_alias=AliasChoices(
            AliasPath("promptFeedback", "blockReason"), AliasPath("prompt_feedback", "block_reason")
        ),
    )

    def chunks(self) -> list[Chunk]:
        if self.blocked:
            return [Chunk(ending=ending_for(None, f"the prompt was blocked ({self.blocked})."))]
        return [candidate.chunk(place) for place, candidate in enumerate(self.candidates or ())]


class _TgiDetails(BaseModel):
    finish_reason: str | None = None
    tokens: list[Entry] = []
    top_tokens: list[list[Entry]] | None = None


class Tgi(BaseModel):
    generated_text: str
    details: _TgiDetails | None = None

    def chunks(self) -> list[Chunk]:
        details = self.details or _TgiDetails()
        entries = [entry.with_top(top) for entry, top in zip_longest(details.tokens, details.top_tokens or ()) if entry]
        ending = ending_for(details.finish_reason) or UNEXPLAINED
        return [Chunk(text=self.generated_text, entries=entries, ending=ending)]


class TgiEvent(BaseModel):
    token: Entry
    is_special: bool = Field(default=False, validation_alias=AliasPath("token", "special"))
    top_tokens: list[Entry] | None = None
    generated_text: str | None = None  # with the last token
    finish_reason: str | None = Field(default=None, validation_alias=AliasPath("details", "finish_reason"))

    def chunks(self) -> list[Chunk]:
        ending = ending_for(self.finish_reason) or (None if self.generated_text is None else UNEXPLAINED)
        text = "" if self.is_special else self.token.token or ""
        return [Chunk(text=text, entries=[self.token.with_top(self.top_tokens)], ending=ending)]


class Ollama(BaseModel):
    message: Words | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: list[Entry] | None = None
    done: bool
    done_reason: str | None = None

    def chunks(self) -> list[Chunk]:
        words = self.message or Words(content=self.response, reasoning=self.thinking)
        ending = (ending_for(self.done_reason) or UNEXPLAINED) if self.done else None
        return [words.chunk(self.logprobs or [], ending)]


class LlamaCpp(BaseModel):
    content: str
    completion_probabilities: list[Entry] = []
    tokens_predicted: int
    stop: bool = False
    stop_type: str | None = None
    truncated: bool = False

    def chunks(self) -> list[Chunk]:
        ending = ending_for(None if self.stop_type == "none" else self.stop_type)
        ending = Ending("context") if self.truncated else ending or (UNEXPLAINED if self.stop else None)
        entries = self.completion_probabilities
        return [Chunk(text=self.content, entries=entries, ending=ending, produced=self.tokens_predicted)]
