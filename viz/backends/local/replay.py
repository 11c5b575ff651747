"""Other futures and other pasts as forks of one cache, many to a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from viz.backends.local.cache import Cache
from viz.backends.local.decoding import Decoder
from viz.backends.local.forward import Row
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.replay import Fork, Path, Removal, ScoringReplay, Task
from viz.core.phrases import ends_word
from viz.core.reply import Generation, Reply, Work
from viz.core.sampling import Logits, likeliest
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.tokens import Candidate, Token
from viz.core.trace import Trace

_OPTIONS = 512  # after each path
_PATHS_CACHED = 36  # an older one is read again from the place


class LocalReplay(ScoringReplay):
    def __init__(self, decoder: Decoder, trace: Trace, start: int, end: int) -> None:
        super().__init__(trace, start, end, decoder.context_length)
        self._network, self._vocabulary, self._end_ids = decoder.network, decoder.vocabulary, decoder.end_ids
        self._place = len(self.seen) - len(self.selection)
        forward = self._network.forward
        self.can_mask = forward.can_mask and forward.can_keep(len(self.seen))
        self._base: Cache | None = None
        self._paths: dict[tuple[int, ...], Cache] = {}

    def _private_cache(self, length: int) -> Task[Cache]:
        """A copy, so that a reply which starts meanwhile finds the pool as it was."""
        ids = self.seen[:length]
        whole = [*self.trace.context_ids, *self.trace.known_ids][self.first_seen :]
        can_rewind = self._network.forward.new_cache().can_rewind and self._network.forward.can_keep(len(whole))
        with self._network.borrow(whole if can_rewind else ids) as cache:
            yield from self._network.prefill(cache, ids)
            return cache.copy(length)

    def _before_last(self) -> Task[Cache]:
        """It has read all but the last id before the place, whose logits predict the first selected token."""
        self._base = self._base or (yield from self._private_cache(self._place - 1))
        return self._base

    def go_on(self, rows: Sequence[Token], settings: Settings) -> Generation:
        replies = [self._new_reply(settings) for _ in rows]
        for reply, row in zip(replies, rows, strict=True):
            reply.add(row, is_end=row.id in self._end_ids)

        def work() -> Work:
            cache = yield from self._private_cache(self._place)
            pairs = zip(replies, rows, strict=True)
            yield from self._greedy(
                {reply: Row(cache.fork(), _ids_of([row]), is_decoding=True) for reply, row in pairs}
            )

        return Generation(replies, work())

    def _greedy(self, going: dict[Reply, Row]) -> Work:
        limit = self.room and self._place + self.room
        while True:
            for reply, row in going.items():
                if reply.drawn == reply.settings.max_tokens:
                    reply.close("length")
                elif limit and len(row.cache.ids) + 1 >= limit:
                    reply.close("context")
            if not (going := {reply: row for reply, row in going.items() if not reply.finish}):
                return
            yield
            for (reply, row), (logits,) in zip(going.items(), self._network.run(list(going.values())), strict=True):
                token_id, settings = int(logits.argmax()), reply.settings
                token = Step(logits, self._vocabulary).record(token_id, "sampled", settings.alternatives)
                reply.add(token, is_end=token_id in self._end_ids)
                going[reply] = replace(row, ids=[token_id])

    def forks(self, paths: Sequence[Path]) -> Task[list[Fork]]:
        base = yield from self._before_last()
        keys = [(self.seen[self._place - 1], *_ids_of(path)) for path in paths]
        rows = [
            Row(self._paths[key[:-1]].fork(), key[-1:]) if key[:-1] in self._paths else Row(base.fork(), key)
            for key in keys
        ]
        results = self._network.run(rows)
        self._paths.update((key, row.cache) for key, row in zip(keys, rows, strict=True))
        self._paths = dict(list(self._paths.items())[-_PATHS_CACHED:])
        return [self._fork(logits[0]) for logits in results]

    def _fork(self, logits: Logits) -> Fork:
        logprobs = Step(logits, self._vocabulary).logprobs
        ending = np.exp(logprobs) @ _word_endings(self._vocabulary, len(logits))
        ids = likeliest(logprobs, _OPTIONS)
        return Fork(map(self._option, ids.tolist(), logprobs[ids].tolist(), strict=True), float(ending))

    def _option(self, token_id: int, logprob: float) -> Candidate:
        data = b"" if token_id in self._end_ids else self._vocabulary.bytes_of(token_id)
        return Candidate(id=token_id, text="", bytes=data, logprob=logprob)

    def spell(self) -> Task[list[str]]:
        yield
        return self._vocabulary.spell(self.seen)

    def logprob(self) -> Task[float]:
        base = yield from self._before_last()
        return (yield from self._score(base.fork(), self.seen))

    def _score(self, cache: Cache, ids: list[int]) -> Task[float]:
        """`ids` end with the selection."""
        logprob, done = 0.0, len(ids) - len(self.selection)
        for chunk in self._network.read(cache, ids[:-1], done - 1):
            logprob += self._logprob(chunk, ids[done : done + len(chunk)])
            done += len(chunk)
            yield
        return logprob

    def without(self, span: range, settings: Settings) -> Task[Removal]:
        base = yield from self._before_last()
        ids = self.seen[: span.start] + self.seen[span.stop :]
        place = self._place - len(span)
        can_share = base.can_rewind and self._network.forward.can_keep(len(base.ids))
        cache = base.fork(min(span.start, place - 1)) if can_share else self._network.forward.new_cache()
        yield from self._network.prefill(cache, ids[: place - 1])
        logprob = yield from self._score(cache.fork(), ids)
        reply = self._new_reply(settings)
        yield from self._greedy({reply: Row(cache, ids[place - 1 : place])})
        return Removal(logprob, reply.trace.text)

    def masked(self, spans: Sequence[range]) -> Iterator[list[float]]:
        base, given = self._base, self.seen[self._place - 1 : -1]
        assert base, "logprob() comes first"
        at_once = max(self._network.forward.chunk_length // len(given), 1)
        for first in range(0, len(spans), at_once):
            batch = spans[first : first + at_once]
            # Models park attention that they have no use for on the first position, and break down without it.
            hidden = [range(max(span.start, 1), min(span.stop, len(base.ids))) for span in batch]
            results = self._network.run([Row(base.fork(), given, len(given), span) for span in hidden])
            yield [self._logprob(logits, self.seen[self._place :]) for logits in results]

    def _logprob(self, rows: Logits, ids: Sequence[int]) -> float:
        """Of all the ids, each by its row."""
        pairs = zip(rows, ids, strict=True)
        return sum(Step(logits, self._vocabulary).candidate(token_id).logprob or 0 for logits, token_id in pairs)


@lru_cache(maxsize=4)
def _word_endings(vocabulary: Vocabulary, size: int) -> Logits:
    """By id, 1 if the token ends the word before it, else 0."""
    ending = [token_id in vocabulary.end_ids or ends_word(vocabulary.bytes_of(token_id)) for token_id in range(size)]
    return np.array(ending, np.float32)


def _ids_of(tokens: Sequence[Candidate]) -> list[int]:
    return [token.id for token in tokens if token.id is not None]
