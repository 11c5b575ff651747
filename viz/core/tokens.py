"""The record of one token: its id and bytes, and what the model thought of its position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from viz.core.settings import CUTS

Origin = Literal["sampled", "forced", "given"]
Logprob = Annotated[float, Field(le=0)]


def _bytes_from_json(value: object) -> bytes:
    if not isinstance(value, list) or not all(type(byte) is int for byte in value):
        raise ValueError("expected a list of byte values")
    return bytes(value)


def _known_cut(name: str) -> str:
    if name not in CUTS:
        raise ValueError(f"expected one of {', '.join(CUTS)}")
    return name


Bytes = Annotated[bytes, BeforeValidator(_bytes_from_json)]
Stage = Annotated[str, AfterValidator(_known_cut)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """A token that could stand at some position. A number that isn't known is None."""

    id: int | None
    text: str
    bytes: Bytes
    logit: float | None = None
    logprob: Logprob | None = None
    sampled_probability: Annotated[float, Field(ge=0, le=1)] | None = None
    cut_by: Stage | None = None

    @property
    def probability(self) -> float | None:
        """From the raw logits, before any penalty, temperature or cut."""
        return None if self.logprob is None else math.exp(self.logprob)

    @property
    def surprisal(self) -> float | None:
        """In bits."""
        return None if self.logprob is None else abs(self.logprob) / math.log(2)

    @property
    def has_part_of_character(self) -> bool:
        return self.bytes.decode(errors="ignore").encode() != self.bytes

    def is_same_token(self, other: Candidate) -> bool:
        """By id or, where a server gave none, by what it did give."""
        if self.id is not None and other.id is not None:
            return self.id == other.id
        return self.bytes == other.bytes and math.isclose(self.logprob or 0, other.logprob or 0, abs_tol=1e-3)


@dataclass(frozen=True, slots=True, kw_only=True)
class Token(Candidate):
    """The token that does stand at a position, with what the model thought of that position."""

    origin: Origin
    rank: Annotated[int, Field(ge=1)] | None = None
    entropy: Annotated[float, Field(ge=0, le=100)] | None = None
    space_logprob: Logprob | None = None  # of any token that starts with white space or ends the text
    top: tuple[Candidate, ...] = ()

    @property
    def listed(self) -> tuple[Candidate, ...]:
        """The top list, followed by this token if it is outside it."""
        return self.top if any(map(self.is_same_token, self.top)) else (*self.top, self)

    def swapped_for(self, row: Candidate) -> Token:
        """The record of this position, had that row of its list been forced."""
        own = {entry.name: getattr(row, entry.name) for entry in fields(Candidate)}
        return replace(self, **own, origin="forced", rank=self.top.index(row) + 1 if row in self.top else self.rank)

    @property
    def entropy_is_lower_bound(self) -> bool:
        """Without the logits there is only the top list to go by."""
        return self.entropy is not None and self.logit is None

    @property
    def step_perplexity(self) -> float | None:
        """The effective number of choices at this step."""
        return None if self.entropy is None else math.exp(self.entropy)


def pieces_ending_at(tokens: Sequence[Token], index: int) -> Sequence[Token]:
    """The token at `index`, after the textless ones before it if it completes the character that they began."""
    first = index
    while first and not tokens[index].text.isascii() and _is_leading_piece(tokens[first - 1]):
        first -= 1
    return tokens[first : index + 1]


def _is_leading_piece(token: Token) -> bool:
    """A control token may have no text either. Some servers give a piece no bytes."""
    return not token.text and (token.has_part_of_character or not token.bytes)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _candidate_to_dict(candidate: Candidate) -> dict[str, Any]:
    return {
        "id": candidate.id,
        "text": candidate.text,
        "bytes": list(candidate.bytes),
        "logit": candidate.logit,
        "logprob": candidate.logprob,
        "sampled_probability": candidate.sampled_probability,
        "cut_by": candidate.cut_by,
    }


def token_to_dict(token: Token, start: int, end: int) -> dict[str, Any]:
    return _candidate_to_dict(token) | {
        "start": start,
        "end": end,
        "origin": token.origin,
        "rank": token.rank,
        "entropy": token.entropy,
        "space_logprob": token.space_logprob,
        "top": [_candidate_to_dict(candidate) for candidate in token.top],
    }
