"""vLLM, the one server that also scores a text."""

from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from viz.backends.model import CheckedPrompt, Scoring
from viz.backends.remote.by_ids import ByIds, Text, Tokens
from viz.backends.remote.model import Body, Exchange, plain_messages
from viz.backends.windows import noting_windows, windows
from viz.core.errors import InputError, ModelError, explaining_invalid, naming_failure
from viz.core.prompt import Message
from viz.core.reply import Reply, Work
from viz.core.settings import VLLM, Settings
from viz.core.trace import Token
from viz.readers.items import Item
from viz.readers.responses.chunks import chunks_in
from viz.readers.responses.entries import Entry, read_entry

_BATCH_NOISE = 0.2  # nats by which 16-bit arithmetic may move a log-probability between two requests
_FARTHEST_SKIP = 4  # characters


class _Row(BaseModel):
    logprob: float
    rank: int | None = Field(default=None, ge=1)
    decoded_token: str | None = None


class _Scored(BaseModel):
    prompt_logprobs: list[dict[int, _Row] | None]


class _Scores(BaseModel):
    choices: list[_Scored] = Field(min_length=1)


class Vllm(ByIds):
    server = VLLM
    abilities = ("score", "branch", "ids")

    def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return self._ask("tokenize", {"prompt": text, "add_special_tokens": is_whole}, Tokens).tokens

    def _encode_chat(self, messages: list[Message]) -> list[int]:
        body = {"messages": plain_messages(messages), "add_generation_prompt": True}
        return self._ask("tokenize", body, Tokens).tokens

    def _decode(self, ids: list[int]) -> str:
        return self._ask("detokenize", {"tokens": ids}, Text).text

    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]:
        body = {"prompt": ids, "logprobs": alternatives, "return_token_ids": True, "skip_special_tokens": False}
        return f"{self._connection.api}completions", body

    def _id_of_alternative(self, history: list[int], token: Token) -> list[int]:
        """A top list has either texts or ids, so the step is asked for again, with ids."""
        route, body = self._completion(history, len(token.top))
        answer = self._ask(route, body | {"max_tokens": 1, "return_tokens_as_token_ids": True}, dict)
        rows = [row for chunk in chunks_in(answer) for entry in chunk.entries for row in read_entry(entry, None).listed]
        by_text = self._encode_continuation(token.text) if token.text else []
        gaps = {row.id: abs((row.logprob or 0) - (token.logprob or 0)) for row in rows if row.id is not None}
        close = [token_id for token_id, gap in gaps.items() if gap < _BATCH_NOISE]
        return [min(close, key=lambda token_id: ([token_id] != by_text, gaps[token_id]))] if close else by_text

    def _start_scoring(
        self, items: list[Item], context: CheckedPrompt | None, bos: bool, settings: Settings
    ) -> Scoring:
        if bos and not self._encode("", is_whole=True):
            raise InputError("This model's tokenizer adds no BOS token, and vLLM names none. Give it as a raw context.")
        seen = self._encode_prompt(context or "")
        encode = self._encode_continuation if context else partial(self._encode, is_whole=False)
        ids = [encode(item.text) for item in items]
        all_metadata = (self._metadata(context_ids=tuple(seen), labels=item.labels) for item in items)
        replies = [
            Reply(noting_windows(metadata, len(own), self._window), settings)
            for metadata, own in zip(all_metadata, ids, strict=True)
        ]
        return Scoring(replies, self._score_each(replies, items, ids), ids)

    def _score_each(self, replies: list[Reply], items: list[Item], ids: list[list[int]]) -> Work:
        for reply, item, own in zip(replies, items, ids, strict=True):
            with naming_failure(item.labels):
                yield from self._score(reply, item, own)

    @property
    def _window(self) -> int | None:
        return self.context_length and self.context_length - 1  # vLLM has to write a token too

    def _score(self, reply: Reply, item: Item, own: list[int]) -> Work:
        ids, place = [*reply.metadata.context_ids, *own], 0

        def add(token: Token) -> None:
            """The text is cut from the original, as a token decoded alone can lose a space or half a character."""
            nonlocal place
            found = item.text.find(token.text, place, place + len(token.text) + _FARTHEST_SKIP)
            end = len(item.text) if len(reply) == len(own) - 1 else place if found < 0 else found + len(token.text)
            reply.add(replace(token, bytes=item.text[place:end].encode(), origin="given"))
            place = end

        if own and not reply.metadata.context_ids:
            add(self._spell([], own[:1])[0])
        for window in windows(len(reply.metadata.context_ids) + len(reply), len(ids), self._window):
            rows = yield from self._prompt_logprobs(ids[window.start : window.end], reply.settings.alternatives)
            for position in range(window.first, window.end):
                row = rows[position - window.start] if position - window.start < len(rows) else None
                add(_scored_token(ids[position], row or {}, reply.settings.alternatives))
        reply.close("scored")

    def _prompt_logprobs(
        self, ids: list[int], alternatives: int
    ) -> Generator[None, None, list[dict[int, _Row] | None]]:
        body = {"model": self.name, "prompt": ids, "max_tokens": 1, "prompt_logprobs": alternatives}
        answer: Any = None
        with closing(Exchange(self._connection, f"{self._connection.api}completions", [body])) as exchange:
            while answer is None:
                answer = next((value for _, value in exchange.arrivals()), None)
                yield
        if isinstance(answer, Future):
            answer.result()
        with explaining_invalid("The server gave no scores for the text"):
            return _Scores.model_validate(answer).choices[0].prompt_logprobs


def _scored_token(token_id: int, rows: dict[int, _Row], alternatives: int) -> Token:
    entries = {key: Entry(id=key, token=row.decoded_token, logprob=row.logprob) for key, row in rows.items()}
    if token_id not in entries:
        raise ModelError("The server's scores aren't for the tokens that it was given.")
    ranked = sorted(entries.values(), key=lambda entry: -(entry.logprob or 0))
    token = read_entry(entries[token_id].model_copy(update={"top_logprobs": ranked}), alternatives)
    return token if token.logprob is None else replace(token, rank=rows[token_id].rank)
