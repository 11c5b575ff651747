"""The generation loop: read the prompt, record the forced tokens, then draw."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import cast

from viz.backends.local.cache import Cache
from viz.backends.local.drafts import Drafter
from viz.backends.local.network import Network
from viz.backends.local.vocabulary import Vocabulary
from viz.core.history import History
from viz.core.reply import Reply, Work
from viz.core.sampling import Logits
from viz.core.step import Step


@dataclass
class Decoder:
    network: Network
    vocabulary: Vocabulary
    end_ids: frozenset[int]
    context_length: int | None
    use_drafts: bool = True

    def run(self, known: list[int], forced: list[int], replies: list[Reply]) -> Work:
        """`known` is all that needs no new record: the prompt, and tokens kept from an earlier reply."""
        with self.network.borrow(known[:-1]) as cache:
            logits = yield from self._read(cache, known, forced, replies)
            if replies[0].finish:
                return
            if len(replies) == 1:
                yield from self._draw_one(cache, replies[0], logits)
            else:
                yield from self._draw_batch(self.network.offshoot(cache), replies, logits)

    def _read(
        self, cache: Cache, known: list[int], forced: list[int], replies: list[Reply]
    ) -> Generator[None, None, Logits]:
        ids, settings = known + forced, replies[0].settings
        position, history = len(known), History(known, len(replies[0]))
        for chunk in self.network.read(cache, ids, len(known) - 1):
            for logits in chunk:
                if position < len(ids) and not replies[0].finish:
                    step = Step(logits, self.vocabulary, history, settings)
                    token = step.record(ids[position], "forced", settings.alternatives)
                    history.append(ids[position])
                    position += 1
                    for reply in replies:
                        reply.add(token, is_end=position == len(ids) and token.id in self.end_ids)
            if len(cache.ids) < len(ids):
                yield
        for reply in replies:
            self._close_if_full(reply, len(ids))
        return cast(Logits, chunk[-1])

    def _draw(self, reply: Reply, history: History, logits: Logits) -> int:
        settings = reply.settings
        step = Step(logits, self.vocabulary, history, settings)
        assert step.sampler and settings.seed is not None
        token_id = step.sampler.draw(settings.seed, len(reply))
        reply.add(step.record(token_id, "sampled", settings.alternatives), is_end=token_id in self.end_ids)
        history.append(token_id)
        self._close_if_full(reply, len(history))
        return token_id

    def _room(self, reply: Reply, length: int) -> int:
        room = reply.settings.max_tokens - reply.drawn
        return min(room, self.context_length - length) if self.context_length else room

    def _close_if_full(self, reply: Reply, length: int) -> None:
        if self._room(reply, length) <= 0:
            reply.close("length" if reply.drawn == reply.settings.max_tokens else "context")

    def _draw_one(self, cache: Cache, reply: Reply, logits: Logits) -> Work:
        """Every token is drawn from the model's own logits; a draft only decides which are worked out early."""
        history, drafter = History(cache.ids, len(reply)), Drafter()
        ids = history.ids
        may_draft = self.use_drafts and self.network.memory == "chunks" and cache.can_rewind
        self._draw(reply, history, logits)
        while not reply.finish:
            yield
            draft = drafter.propose(ids, self._room(reply, len(ids)) - 1) if may_draft else []
            if not self.network.can_keep(len(ids) + len(draft)):
                draft = []
            rows = self.network.feed(cache, [[ids[-1], *draft]], len(draft) + 1)[0]
            for row, guess in zip(rows, [*draft, None], strict=True):
                self._draw(reply, history, row)
                if reply.finish or ids[-1] != guess:
                    break
            cache.rewind(len(ids) - 1)

    def _draw_batch(self, cache: Cache, replies: list[Reply], first_logits: Logits) -> Work:
        sources, logits = [0] * len(replies), [first_logits] * len(replies)
        histories = {reply: History(cache.rows[0], len(reply)) for reply in replies}
        while True:
            drawn = [
                (reply, source, self._draw(reply, histories[reply], row))
                for reply, source, row in zip(replies, sources, logits, strict=True)
            ]
            going = [(reply, source, token_id) for reply, source, token_id in drawn if not reply.finish]
            if not going:
                return
            yield
            replies, sources = [reply for reply, _, _ in going], [source for _, source, _ in going]
            if sources != list(range(len(cache.rows))):
                cache.select(sources)
                sources = list(range(len(going)))
            logits = list(self.network.feed(cache, [[token_id] for _, _, token_id in going])[:, 0])
