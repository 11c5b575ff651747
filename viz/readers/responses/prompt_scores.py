"""The scores that vLLM and TGI give for a prompt's own tokens."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from viz.core.errors import InputError, explaining_invalid
from viz.core.tokens import Token
from viz.readers.responses.entries import Entry, read_entry
from viz.readers.responses.shapes import UNKNOWN_SHAPE


class ScoreRow(BaseModel):
    logprob: float
    rank: int | None = Field(default=None, ge=1)
    decoded_token: str | None = None


class _Scored(BaseModel):
    """vLLM puts these in each choice of a completion, and at the top of a chat's response. `prefill` is TGI's."""

    prompt_logprobs: list[dict[int, ScoreRow] | None] | None = None
    prompt_token_ids: list[int] | None = None
    choices: list[_Scored] | None = None
    prefill: list[Entry] | None = Field(default=None, validation_alias=AliasPath("details", "prefill"))


def scored_token(token_id: int, rows: dict[int, ScoreRow], alternatives: int | None) -> Token:
    entries = {key: Entry(id=key, token=row.decoded_token, logprob=row.logprob) for key, row in rows.items()}
    ranked = sorted(entries.values(), key=lambda entry: -(entry.logprob or 0))
    token = read_entry(entries[token_id].with_top(ranked), alternatives)
    return token if token.logprob is None else replace(token, rank=rows[token_id].rank)


def scored_prompts(body: Any) -> list[list[Token]]:
    """The tokens of each prompt that the response scores. vLLM's lack the first, of which it says nothing."""
    with explaining_invalid(UNKNOWN_SHAPE):
        whole = _Scored.model_validate(body)
    prompts = [_tokens(part) for part in (whole, *(whole.choices or ()))]
    # Several choices for one prompt repeat its scores.
    return [tokens for tokens, before in zip(prompts, [[], *prompts], strict=False) if tokens and tokens != before]


def _tokens(scored: _Scored) -> list[Token]:
    tokens = [read_entry(entry, None) for entry in scored.prefill or ()]
    for rows, token_id in zip_longest(scored.prompt_logprobs or (), scored.prompt_token_ids or ()):
        if not rows:
            continue
        own = next(iter(rows)) if token_id is None else token_id  # vLLM lists it first, then the others by rank
        others = [row.rank or 0 for key, row in rows.items() if key != own]
        is_sorted_by_id = len(rows) > 1 and list(rows) in (sorted(rows), sorted(rows, key=str))
        if own not in rows or (token_id is None and is_sorted_by_id and others != sorted(others)):
            raise InputError(
                "Its prompt_logprobs don't show which tokens were the prompt's. Ask with return_token_ids: true."
            )
        tokens.append(scored_token(own, rows, None))
    return tokens
