"""A server's log-probability entries as tokens. What can't be trusted in them becomes unknown."""

import math
import re
from dataclasses import replace
from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field

from viz.core.tokens import Candidate, Token
from viz.readers.responses.spelling import Spelling, unescaped

_SENTINEL = -9999  # OpenAI's and vLLM's "too small to say"; others use the lowest float
_ROUNDING = 1e-3
_ID_IN_PLACE_OF_TEXT = re.compile(r"token_id:(\d{1,9})")


class Entry(BaseModel):
    """One position, or one alternative at it, in the chat shape. The other names are Gemini's and TGI's."""

    id: int | None = Field(default=None, validation_alias=AliasChoices("id", "tokenId", "token_id"))
    token: str | None = Field(default=None, validation_alias=AliasChoices("token", "text"))
    bytes: list[Annotated[int, Field(ge=0, le=255)]] | None = None
    logprob: float | None = Field(
        default=None, validation_alias=AliasChoices("logprob", "logProbability", "log_probability")
    )
    top_logprobs: list[Entry] | None = None
    is_bare: bool = False  # it was never meant to have a top list

    def with_top(self, top: list[Entry] | None) -> Entry:
        return self.model_copy(update={"top_logprobs": top})


def entries_by_text(top: dict[str, float | None]) -> list[Entry]:
    return [Entry(token=text, logprob=logprob) for text, logprob in top.items()]


class LegacyEntries(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float | None] | None] | None = None

    def entries(self) -> list[Entry]:
        tops = self.top_logprobs or [None] * len(self.tokens)
        return [
            Entry(token=token, logprob=logprob, top_logprobs=entries_by_text(top or {}))
            for token, logprob, top in zip(self.tokens, self.token_logprobs, tops, strict=False)
        ]


def unknown_token(data: bytes, token_id: int | None = None) -> Token:
    return Token(id=token_id, text="", bytes=data, origin="sampled")


def read_entries(entries: list[Entry], alternatives: int | None) -> list[Token]:
    """The entries of one chunk."""
    tops = [entry.top_logprobs for entry in entries]
    if len(tops) > 1 and tops[0] and all(top == tops[0] for top in tops):  # SGLang streams the first one's with each
        bare = (entry.model_copy(update={"top_logprobs": None, "is_bare": True}) for entry in entries[1:])
        entries = [entries[0], *bare]
    return [read_entry(entry, alternatives) for entry in entries]


def respelled(token: Token, spelling: Spelling) -> Token:
    def one[Row: Candidate](row: Row) -> Row:
        data = spelling(row.bytes)
        return replace(row, bytes=data, text=_whole_text(data))

    return replace(one(token), top=tuple(map(one, token.top)))


def read_entry(entry: Entry, alternatives: int | None) -> Token:
    """`alternatives` is how many were asked for, where that is known."""
    chosen = _candidate(entry)
    listed = [row for row in map(_candidate, entry.top_logprobs or ()) if row.logprob is not None]
    if _is_merged(chosen, listed):
        return unknown_token(chosen.bytes)
    is_speculated = chosen.logprob == 0 and not listed and bool(alternatives) and not entry.is_bare
    if is_speculated or _mass(listed) > 1 + _ROUNDING:  # the second: logits, or another scale
        return unknown_token(chosen.bytes, chosen.id)
    own = next(filter(chosen.is_same_token, listed), None)
    top = sorted(listed, key=lambda row: -(row.logprob or 0))
    if len(top) > 1 and own is listed[0] and own is top[-1]:
        top.pop()  # vLLM lists the chosen token first, however low its rank
    return Token(
        id=chosen.id,
        text=chosen.text,
        bytes=chosen.bytes,
        logprob=chosen.logprob,
        origin="sampled",
        rank=next((place for place, row in enumerate(top, 1) if row is own), None),
        entropy=_least_entropy(listed if own or chosen.logprob is None else [*listed, chosen]) if listed else None,
        top=tuple(top[:alternatives]),
    )


def _least_entropy(known: list[Candidate]) -> float:
    """As if all the probability that isn't listed were one token's."""
    shares = [*(row.probability or 0 for row in known), 1 - _mass(known)]
    return max(-sum(share * math.log(share) for share in shares if share > 0), 0.0)


def _trusted(logprob: float | None) -> float | None:
    return min(logprob, 0.0) if logprob is not None and _SENTINEL < logprob <= _ROUNDING else None


def _candidate(entry: Entry) -> Candidate:
    token_id, text = entry.id, entry.token or ""
    data = unescaped(text.encode(errors="replace")) if entry.bytes is None else bytes(entry.bytes)
    if numbered := _ID_IN_PLACE_OF_TEXT.fullmatch(text):
        token_id, data = int(numbered[1]), b"" if data == text.encode() else data
    return Candidate(id=token_id, text=_whole_text(data), bytes=data, logprob=_trusted(entry.logprob))


def _whole_text(data: bytes) -> str:
    """A token that holds a part of a character has none."""
    whole = data.decode(errors="ignore")
    return whole if whole.encode() == data else ""


def _mass(rows: list[Candidate]) -> float:
    return sum(row.probability or 0 for row in rows)


def _is_merged(chosen: Candidate, listed: list[Candidate]) -> bool:
    """llama.cpp, and Ollama on it, give a split character one entry, whose numbers are its last piece's alone."""
    if chosen.bytes.isascii() or not chosen.text or any(row.bytes == chosen.bytes for row in listed):
        return False
    likeliest = max(listed, key=lambda row: row.logprob or 0, default=chosen)
    is_inside_character = b"\x80" <= likeliest.bytes < b"\xc0" or likeliest.text.startswith("\ufffd")
    return is_inside_character or any(row.logprob == chosen.logprob for row in listed)
