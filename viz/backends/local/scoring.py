"""The scoring loop: long texts in chunks and windows, short ones side by side after the start that they share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from viz.backends.local.forward import Row
from viz.backends.local.network import Network
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.windows import windows
from viz.core.errors import naming_failure
from viz.core.reply import Reply, Work
from viz.core.sampling import Logits
from viz.core.step import Step
from viz.core.tokens import Token, shared_length

# Texts are sorted within runs of this many: batches of like lengths, and results still come roughly in order.
_SORTED_TOGETHER = 256
_WORTH_SHARING = 16  # ids; a shorter context is quicker read again than given a pass of its own


@dataclass
class Text:
    reply: Reply
    ids: list[int]
    counted: frozenset[int] | None = None  # the indexes of the tokens that get numbers, where not all do

    @property
    def context(self) -> tuple[int, ...]:
        return self.reply.metadata.context_ids

    @property
    def all_ids(self) -> list[int]:
        return [*self.context, *self.ids]

    @property
    def next_position(self) -> int:
        return len(self.context) + len(self.reply)

    @property
    def is_next_counted(self) -> bool:
        return self.next_position > 0 and (self.counted is None or len(self.reply) in self.counted)


@dataclass
class Scorer:
    network: Network
    vocabulary: Vocabulary
    context_length: int | None

    def run(self, texts: list[Text]) -> Work:
        for start in range(0, len(texts), _SORTED_TOGETHER):
            for batch, shared in self._batches(texts[start : start + _SORTED_TOGETHER]):
                for text in batch:
                    while len(text.reply) < len(text.ids) and not text.is_next_counted:
                        self._pass_over(text)
                waiting = [text for text in batch if len(text.reply) < len(text.ids)]
                with naming_failure(*(text.reply.metadata.labels for text in waiting)):
                    if len(waiting) > 1:
                        yield from self._score_batch(waiting, shared)
                    elif waiting:
                        yield from self._score_alone(waiting[0])
                for text in batch:
                    text.reply.close("scored")
                yield

    def _batches(self, texts: list[Text]) -> Iterator[tuple[list[Text], list[int]]]:
        """Each with the ids that all its texts start with, which need no logits."""
        uses = Counter(id(text.context) for text in texts)
        groups: dict[int | None, list[Text]] = {}
        for text in texts:
            has_group = uses[id(text.context)] > 1 and len(text.context) >= _WORTH_SHARING
            groups.setdefault(id(text.context) if has_group else None, []).append(text)
        for group in groups.values():
            shared = _shared_start(group)
            batch: list[Text] = []
            unread = 0
            for text in sorted(group, key=_length):
                unread += _length(text) - len(shared)
                if batch and not self._fits(unread, _length(text)):
                    yield batch, shared
                    batch, unread = [], _length(text) - len(shared)
                batch.append(text)
            yield batch, shared

    def _fits(self, unread: int, longest: int) -> bool:
        forward = self.network.forward
        return (
            unread <= forward.chunk_length and longest <= (self.context_length or longest) and forward.can_keep(longest)
        )

    def _score_alone(self, text: Text) -> Work:
        ids = text.all_ids
        for window in windows(text.next_position, len(ids), self.context_length):
            is_last = window.end == len(ids)
            with self.network.borrow(ids[window.start : window.first - 1], keep=is_last) as cache:
                inputs = ids[window.start : window.end - (not is_last)]
                for chunk in self.network.read(cache, inputs, window.first - 1 - window.start):
                    self._record(text, chunk)
                    yield

    def _score_batch(self, batch: list[Text], shared: list[int]) -> Work:
        with self.network.borrow(shared) as cache:
            yield from self.network.prefill(cache, shared)
            rows = [
                Row(cache.fork(), text.all_ids[len(shared) :], keep=len(text.ids) - len(text.reply) + 1)
                for text in batch
            ]
            results = self.network.run(rows)
        for text, logits in zip(batch, results, strict=True):
            with naming_failure(text.reply.metadata.labels):
                self._record(text, logits)

    def _record(self, text: Text, rows: Logits) -> None:
        reply = text.reply
        for logits in rows:
            if len(reply) == len(text.ids):
                after_last = Step(logits, self.vocabulary)
                reply.metadata = replace(reply.metadata, final_space_logprob=after_last.space_logprob)
                reply.close("scored")
            elif text.is_next_counted:
                step = Step(logits, self.vocabulary)
                if reply.steps is not None:
                    reply.steps.append((len(reply), step))
                reply.add(step.record(text.ids[len(reply)], "given", reply.settings.alternatives))
            else:
                self._pass_over(text)

    def _pass_over(self, text: Text) -> None:
        token_id = text.ids[len(text.reply)]
        text.reply.add(Token(id=token_id, text="", bytes=self.vocabulary.bytes_of(token_id), origin="given"))


def _length(text: Text) -> int:
    return len(text.context) + len(text.ids)


def _shared_start(texts: list[Text]) -> list[int]:
    """Up to the id before the first that is scored, such as a system prompt."""
    unscored = {id(text.context): text.context for text in texts if text.counted is None}
    starts = [*unscored.values(), *(tuple(text.ids[: min(text.counted)]) for text in texts if text.counted)]
    length = min((shared_length(start[:-1], starts[0]) for start in starts), default=0)
    return list(starts[0][:length]) if length else []
