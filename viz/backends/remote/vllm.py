"""vLLM, the one server that also scores a text."""

from dataclasses import replace
from functools import partial

from pydantic import BaseModel, Field

from viz.backends.model import CheckedPrompt, Scoring
from viz.backends.remote.by_ids import ByIds, Text, Tokens
from viz.backends.remote.connection import Body
from viz.backends.remote.tasks import waiting_for
from viz.backends.windows import noting_windows, windows
from viz.core.errors import InputError, ModelError, explaining_invalid, naming_failure
from viz.core.prompt import Message
from viz.core.reply import Reply, Work
from viz.core.settings import VLLM, Settings
from viz.core.trace import Token
from viz.readers.items import Item
from viz.readers.responses.entries import Entry, read_entry
from viz.readers.responses.shapes import chunks_in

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

    async def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return (await self._ask("tokenize", {"prompt": text, "add_special_tokens": is_whole}, Tokens)).tokens

    async def _encode_chat(self, messages: list[Message]) -> list[int]:
        body = self._chat_body(messages) | {"add_generation_prompt": True}
        return (await self._ask("tokenize", body, Tokens)).tokens

    async def _decode(self, ids: list[int]) -> str:
        return (await self._ask("detokenize", {"tokens": ids}, Text)).text

    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]:
        body = {"prompt": ids, "logprobs": alternatives, "return_token_ids": True, "skip_special_tokens": False}
        return f"{self._connection.address.api}completions", body

    async def _id_of_alternative(self, history: list[int], token: Token) -> list[int]:
        """A top list has either texts or ids, so the step is asked for again, with ids."""
        route, body = self._completion(history, len(token.top))
        answer = await self._ask(route, body | {"max_tokens": 1, "return_tokens_as_token_ids": True}, dict)
        rows = [row for chunk in chunks_in(answer) for entry in chunk.entries for row in read_entry(entry, None).listed]
        by_text = await self._encode_continuation(token.text) if token.text else []
        gaps = {row.id: abs((row.logprob or 0) - (token.logprob or 0)) for row in rows if row.id is not None}
        close = [token_id for token_id, gap in gaps.items() if gap < _BATCH_NOISE]
        return [min(close, key=lambda token_id: ([token_id] != by_text, gaps[token_id]))] if close else by_text

    def _start_scoring(
        self, items: list[Item], context: CheckedPrompt | None, bos: bool, settings: Settings
    ) -> Scoring:
        replies = [Reply(self._metadata(labels=item.labels), settings) for item in items]
        ids: list[list[int]] = [[] for _ in items]
        return Scoring(replies, self._score_all(items, context, bos, replies, ids), ids)

    def _score_all(
        self, items: list[Item], context: CheckedPrompt | None, bos: bool, replies: list[Reply], ids: list[list[int]]
    ) -> Work:
        seen, tokenised = yield from waiting_for(self._tokenise(items, context, bos))
        ids[:] = tokenised
        for reply, own in zip(replies, ids, strict=True):
            reply.metadata = noting_windows(replace(reply.metadata, context_ids=seen), len(own), self._window)
        yield
        for reply, item, own in zip(replies, items, ids, strict=True):
            with naming_failure(item.labels):
                yield from self._score(reply, item, own)

    async def _tokenise(
        self, items: list[Item], context: CheckedPrompt | None, bos: bool
    ) -> tuple[tuple[int, ...], list[list[int]]]:
        """The context's ids, and each text's."""
        if bos and not await self._encode("", is_whole=True):
            raise InputError("This model's tokenizer adds no BOS token, and vLLM names none. Give it as a raw context.")
        seen = await self._encode_prompt(context or "")
        encode = self._encode_continuation if context else partial(self._encode, is_whole=False)
        return tuple(seen), [await encode(item.text) for item in items]

    @property
    def _window(self) -> int | None:
        return self.context_length and self.context_length - 1  # vLLM has to write a token too

    def _score(self, reply: Reply, item: Item, own: list[int]) -> Work:
        ids, place = [*reply.metadata.context_ids, *own], 0

        def add(token: Token) -> None:
            """The text is cut from the original, as a token decoded alone can lose a space or half a character."""
            nonlocal place
            found = item.text.find(token.text, place, place + len(token.text) + _FARTHEST_SKIP)
            end = place if found < 0 else found + len(token.text)
            if len(reply) == len(own) - 1:
                end = len(item.text)
            reply.add(replace(token, bytes=item.text[place:end].encode(), origin="given"))
            place = end

        if own and not reply.metadata.context_ids:
            (first,) = yield from waiting_for(self._spell([], own[:1]))
            add(first)
        for window in windows(len(reply.metadata.context_ids) + len(reply), len(ids), self._window):
            seen = ids[window.start : window.end]
            rows = yield from waiting_for(self._prompt_logprobs(seen, reply.settings.alternatives))
            for position in range(window.first, window.end):
                row = rows[position - window.start] if position - window.start < len(rows) else None
                add(_scored_token(ids[position], row or {}, reply.settings.alternatives))
            yield
        reply.close("scored")

    async def _prompt_logprobs(self, ids: list[int], alternatives: int) -> list[dict[int, _Row] | None]:
        body = {"model": self.name, "prompt": ids, "max_tokens": 1, "prompt_logprobs": alternatives}
        answer = await self._connection.ask(f"{self._connection.address.api}completions", body)
        with explaining_invalid("The server gave no scores for the text"):
            return _Scores.model_validate(answer).choices[0].prompt_logprobs


def _scored_token(token_id: int, rows: dict[int, _Row], alternatives: int) -> Token:
    entries = {key: Entry(id=key, token=row.decoded_token, logprob=row.logprob) for key, row in rows.items()}
    if token_id not in entries:
        raise ModelError("The server's scores aren't for the tokens that it was given.")
    ranked = sorted(entries.values(), key=lambda entry: -(entry.logprob or 0))
    token = read_entry(entries[token_id].model_copy(update={"top_logprobs": ranked}), alternatives)
    return token if token.logprob is None else replace(token, rank=rows[token_id].rank)
