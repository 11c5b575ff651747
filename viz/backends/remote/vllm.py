"""vLLM, the one server that also scores a text."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

from viz.backends.probes import ANSWERED, ASKED_FOR_AN_ANSWER, answer_opening
from viz.backends.remote.by_ids import ByIds, Tokens
from viz.backends.remote.connection import Body, Connection, RefusedError
from viz.backends.remote.prompt_logprobs import Tokenised, end_of, scored_tokens
from viz.backends.remote.replay import RemoteReplay
from viz.backends.remote.tasks import Deliver, Exchange, result_of, waiting_for
from viz.backends.replay import Removal, ScoringReplay, Task
from viz.backends.replies import PlacedReply, ReplyFinder
from viz.backends.scoring import Scorable, Scoring, counted_tokens
from viz.backends.windows import Window, noting_windows, windows
from viz.core.errors import InputError, ModelError, naming_failure
from viz.core.prompt import Message
from viz.core.reply import Reply, Work
from viz.core.settings import VLLM, Settings
from viz.core.tokens import Token
from viz.core.trace import Trace
from viz.core.words import sum_if_known
from viz.readers.responses.entries import read_entry
from viz.readers.responses.shapes import chunks_in

_BATCH_NOISE = 0.2  # nats by which 16-bit arithmetic may move a log-probability between two requests
_CONCURRENCY, _MOST_CONCURRENCY = 32, 512
_ROUNDS_IN_HAND = 8  # of concurrent requests, so that the wait for a batch's last one matters little
_CONTROL_TOKEN = re.compile(r"<.+>|\[.+\]")


class Vllm(ByIds):
    server = VLLM
    abilities = ("score", "branch", "ids")

    def __init__(self, name: str, connection: Connection) -> None:
        super().__init__(name, connection)
        self.concurrency = _concurrency()
        self.items_at_once = _ROUNDS_IN_HAND * self.concurrency
        self._threads = ThreadPoolExecutor(self.concurrency)

    async def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return (await self._ask("tokenize", {"prompt": text, "add_special_tokens": is_whole}, Tokens)).tokens

    async def _encode_chat(self, messages: list[Message], *, add_generation_prompt: bool = True) -> list[int]:
        body = self._chat_body(messages) | {"add_generation_prompt": add_generation_prompt}
        return (await self._ask("tokenize", body, Tokens)).tokens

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

    def _start_scoring(self, texts: list[Scorable], bos: bool, settings: Settings) -> Scoring:
        replies = [Reply(text.metadata, settings) for text in texts]
        ids: list[list[int]] = [[] for _ in texts]
        return Scoring(replies, self._score_all(texts, bos, replies, ids), ids)

    def _score_all(self, texts: list[Scorable], bos: bool, replies: list[Reply], ids: list[list[int]]) -> Work:
        """`concurrency` texts are under way at once, in their order, each with one request in flight."""
        if bos and not (yield from waiting_for(self._encode("", is_whole=True))):
            raise InputError("This model's tokenizer adds no BOS token, and vLLM names none. Give it as a raw context.")
        turns = asyncio.Semaphore(self.concurrency)
        contexts: dict[int, asyncio.Future[list[int]]] = {}

        async def score(text: Scorable, deliver: Deliver) -> None:
            async with turns:
                if id(text.context) not in contexts:
                    contexts[id(text.context)] = asyncio.ensure_future(self._context_of(text))
                try:
                    prepared = await self._tokenised(text, contexts[id(text.context)])
                except RefusedError as refusal:  # such as by the template, which makes it this text's fault
                    raise InputError(str(refusal)) if refusal.status == 400 else refusal from None
                deliver(prepared)
                async for tokens in self._scored(prepared, replies[0].settings.alternatives):
                    deliver(tokens)

        held: dict[int, tuple[int, ...]] = {}
        with closing(Exchange(partial(score, text) for text in texts)) as exchange:
            while not all(reply.finish for reply in replies):
                for place, value in exchange.arrivals():
                    reply = replies[place]
                    if isinstance(value, Tokenised):
                        ids[place] = value.ids
                        seen = held.setdefault(id(value.context), tuple(value.context)) if value.context else ()
                        metadata = replace(reply.metadata, context_ids=seen)
                        reply.metadata = noting_windows(metadata, len(value.ids), self._window)
                    elif isinstance(value, Future):
                        with naming_failure(reply.metadata.labels):
                            value.result()
                        reply.close("scored")
                    else:
                        for token in value:
                            reply.add(token)
                yield

    async def _context_of(self, text: Scorable) -> list[int]:
        ids = await self._encode_prompt(text.context or "")
        if text.is_answer:
            answered = await self._decode(await self._encode_chat(ANSWERED, add_generation_prompt=False))
            ids += await self._encode_continuation(answer_opening(await self._render(ASKED_FOR_AN_ANSWER), answered))
        return ids

    async def _tokenised(self, text: Scorable, context: Awaitable[list[int]]) -> Tokenised:
        content, seen = text.content, await context
        if isinstance(content, str):
            encode = self._encode_continuation if text.context else partial(self._encode, is_whole=False)
            return Tokenised(seen, await encode(content), content)
        if isinstance(content, tuple):
            return Tokenised(seen, list(content), await self._decode(list(content)))
        ids = await self._encode_chat(content, add_generation_prompt=False)
        spans = await asyncio.wrap_future(self._threads.submit(self._reply_finder.spans, content, ids))
        return Tokenised([], ids, await self._decode(ids), counted_tokens(text, spans))

    def placing_last_reply(self, messages: list[Message]) -> Task[PlacedReply]:
        def find() -> PlacedReply:
            return self._reply_finder.last_reply(messages, lambda ids: result_of(self._prompt_end(ids)))

        async def place() -> PlacedReply:
            placed = await asyncio.wrap_future(self._threads.submit(find))
            return placed._replace(notes=await self._notes_on_tools(messages))

        return waiting_for(place())

    @cached_property
    def _reply_finder(self) -> ReplyFinder:
        """It waits for its requests, so it runs on one of `_threads`."""
        return ReplyFinder(
            lambda messages, asks: result_of(self._encode_chat(messages, add_generation_prompt=asks)),
            lambda token_id: bool(_CONTROL_TOKEN.fullmatch(result_of(self._decode([token_id])))),
        )

    def replay(self, trace: Trace, start: int, end: int) -> RemoteReplay:
        return VllmReplay(self, trace, start, end)

    @property
    def _window(self) -> int | None:
        return self.context_length and self.context_length - 1  # vLLM has to write a token too

    async def _scored(self, text: Tokenised, alternatives: int) -> AsyncIterator[list[Token]]:
        """A window's tokens at a time."""
        ids, first = text.context + text.ids, len(text.context)
        if text.ids and not first:
            yield [text.given((await self._spell([], text.ids[:1]))[0])]
            first = 1
        for window in windows(first, len(ids), self._window):
            yield list(map(text.given, await self._window_tokens(ids, window, alternatives)))

    async def _window_tokens(self, ids: list[int], window: Window, alternatives: int) -> list[Token]:
        body = {"prompt": ids[window.start : window.end], "max_tokens": 1, "prompt_logprobs": alternatives}
        answer = await self._connection.ask(f"{self._connection.address.api}completions", {"model": self.name} | body)
        return list(scored_tokens(answer, ids, window, alternatives))


class VllmReplay(RemoteReplay, ScoringReplay):
    _model: Vllm

    def spell(self) -> Task[list[str]]:
        """Two requests, where decoding each id would take one for each."""
        text = yield from waiting_for(self._model._decode(self.seen))
        first = yield from waiting_for(self._model._decode(self.seen[:1]))
        tokens = yield from self._scored(self.seen, len(self.seen) - 1)
        pieces = [first, *(token.text for token in tokens)]
        ends = accumulate(pieces, lambda place, piece: end_of(piece, text, place), initial=0)
        return [text[start:end] for start, end in pairwise(ends)]

    def _scored(self, ids: list[int], count: int) -> Task[list[Token]]:
        """The last `count` of the ids."""
        return waiting_for(self._model._window_tokens(ids, Window(0, len(ids) - count, len(ids)), 1))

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


def _concurrency() -> int:
    given = os.environ.get("TOKENHUE_CONCURRENCY") or str(_CONCURRENCY)
    if not (given.isdecimal() and 1 <= int(given) <= _MOST_CONCURRENCY):
        raise InputError(f"TOKENHUE_CONCURRENCY must be a whole number from 1 to {_MOST_CONCURRENCY}.")
    return int(given)
