"""The scoring loop: long texts in chunks and windows, short ones side by side in batches."""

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
from viz.core.trace import Token

Text = tuple[Reply, list[int]]

# Texts are sorted by length within runs of this many: batches of like lengths, and results still come roughly in order.
_SORTED_TOGETHER = 256


@dataclass
class Scorer:
    """Scores texts that each follow `context`."""

    network: Network
    vocabulary: Vocabulary
    context_length: int | None
    context: list[int]

    def run(self, replies: list[Reply], ids: list[list[int]]) -> Work:
        texts = list(zip(replies, ids, strict=True))
        for start in range(0, len(texts), _SORTED_TOGETHER):
            for batch in self._batches(texts[start : start + _SORTED_TOGETHER]):
                for reply, own in batch:
                    if own and not self.context:
                        reply.add(Token(id=own[0], text="", bytes=self.vocabulary.bytes_of(own[0]), origin="given"))
                if batch[-1][1]:
                    with naming_failure(*(reply.metadata.labels for reply, _ in batch)):
                        yield from self._score_batch(batch) if len(batch) > 1 else self._score_alone(*batch[0])
                for reply, _ in batch:
                    reply.close("scored")
                yield

    def _batches(self, texts: list[Text]) -> Iterator[list[Text]]:
        batch: list[Text] = []
        for text in sorted(texts, key=lambda text: len(text[1])):
            if batch and not self._fits([*batch, text]):
                yield batch
                batch = []
            batch.append(text)
        yield batch

    def _fits(self, batch: list[Text]) -> bool:
        forward, length = self.network.forward, len(self.context) + len(batch[-1][1])
        return (
            sum(len(own) + 1 for _, own in batch) <= forward.chunk_length
            and length <= (self.context_length or length)
            and forward.can_keep(length)
        )

    def _score_alone(self, reply: Reply, own: list[int]) -> Work:
        ids = self.context + own
        for window in windows(len(self.context) + len(reply), len(ids), self.context_length):
            is_last = window.end == len(ids)
            with self.network.borrow(ids[window.start : window.first - 1], keep=is_last) as cache:
                inputs = ids[window.start : window.end - (not is_last)]
                for chunk in self.network.read(cache, inputs, window.first - 1 - window.start):
                    self._record(reply, own, chunk)
                    yield

    def _score_batch(self, batch: list[Text]) -> Work:
        shared, last = self.context[:-1], self.context[-1:]
        batch = [(reply, own) for reply, own in batch if own]
        with self.network.borrow(shared) as cache:
            yield from self.network.prefill(cache, shared)
            results = self.network.run([Row(cache.fork(), last + own, keep=len(last + own)) for _, own in batch])
        for (reply, own), logits in zip(batch, results, strict=True):
            with naming_failure(reply.metadata.labels):
                self._record(reply, own, logits)

    def _record(self, reply: Reply, own: list[int], rows: Logits) -> None:
        for logits in rows:
            step = Step(logits, self.vocabulary)
            if len(reply) == len(own):
                reply.metadata = replace(reply.metadata, final_space_logprob=step.space_logprob)
                reply.close("scored")
                return
            reply.add(step.record(own[len(reply)], "given", reply.settings.alternatives))
            if reply.steps is not None:
                reply.steps.append(step)
