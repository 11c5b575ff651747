"""vLLM, the one server that also scores a text."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

from pydantic import BaseModel, Field

from viz.backends.model import CheckedPrompt, Scoring
from viz.backends.remote.by_ids import ByIds, Text, Tokens
from viz.backends.remote.connection import Body
from viz.backends.remote.replay import RemoteReplay
from viz.backends.remote.tasks import waiting_for
from viz.backends.replay import Removal, ScoringReplay, Task
from viz.backends.windows import noting_windows, windows
from viz.core.errors import InputError, ModelError, explaining_invalid, naming_failure
from viz.core.prompt import Message, Prompt
from viz.core.reply import Reply, Work
from viz.core.settings import VLLM, Settings
from viz.core.trace import Token, Trace
from viz.core.words import sum_if_known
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

    def replay(self, trace: Trace, start: int, end: int, prompt: Prompt | None = None) -> RemoteReplay:
        return VllmReplay(self, trace, start, end, prompt)

    @property
    def _window(self) -> int | None:
        return self.context_length and self.context_length - 1  # vLLM has to write a token too

    def _score(self, reply: Reply, item: Item, own: list[int]) -> Work:
        ids, place = [*reply.metadata.context_ids, *own], 0

        def add(token: Token) -> None:
            nonlocal place
            end = _end_of(token.text, item.text, place)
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


class VllmReplay(RemoteReplay, ScoringReplay):
    _model: Vllm

    def spell(self) -> Task[list[str]]:
        """Two requests, where decoding each id would take one for each."""
        text = yield from waiting_for(self._model._decode(self.seen))
        first = yield from waiting_for(self._model._decode(self.seen[:1]))
        tokens = yield from self._scored(self.seen, len(self.seen) - 1)
        pieces = [first, *(token.text for token in tokens)]
        ends = accumulate(pieces, lambda place, piece: _end_of(piece, text, place), initial=0)
        return [text[start:end] for start, end in pairwise(ends)]

    def _scored(self, ids: list[int], count: int) -> Task[list[Token]]:
        """The last `count` of the ids."""
        rows = yield from waiting_for(self._model._prompt_logprobs(ids, 1))
        rows += [None] * (len(ids) - len(rows))
        return [_scored_token(ids[place], rows[place] or {}, 1) for place in range(len(ids) - count, len(ids))]

    def logprob(self) -> Task[float]:
        return self._logprob_after(self.seen)

    def _logprob_after(self, ids: list[int]) -> Task[float]:
        tokens = yield from self._scored(ids, len(self.selection))
        if (logprob := sum_if_known(token.logprob for token in tokens)) is None:
            raise ModelError("The server gave no probability for the selection.")
        return logprob

    def without(self, span: range, settings: Settings) -> Task[Removal]:
        ids = self.seen[: span.start] + self.seen[span.stop :]
        logprob = yield from self._logprob_after(ids)
        generation = self._start(ids[: -len(self.selection)], (), settings)
        yield from generation.work
        return Removal(logprob, generation.traces[0].text)


def _end_of(piece: str, text: str, place: int) -> int:
    """Texts are cut from the whole, as a token decoded alone can lose a space or half a character."""
    found = text.find(piece, place, place + len(piece) + _FARTHEST_SKIP)
    return place if found < 0 else found + len(piece)


def _scored_token(token_id: int, rows: dict[int, _Row], alternatives: int) -> Token:
    entries = {key: Entry(id=key, token=row.decoded_token, logprob=row.logprob) for key, row in rows.items()}
    if token_id not in entries:
        raise ModelError("The server's scores aren't for the tokens that it was given.")
    ranked = sorted(entries.values(), key=lambda entry: -(entry.logprob or 0))
    token = read_entry(entries[token_id].model_copy(update={"top_logprobs": ranked}), alternatives)
    return token if token.logprob is None else replace(token, rank=rows[token_id].rank)
