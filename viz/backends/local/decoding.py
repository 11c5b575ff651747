"""The generation loop: read the prompt, record the forced tokens, then draw."""

import threading
from collections.abc import Generator
from dataclasses import dataclass
from typing import cast

from viz.backends.local.cache import Cache
from viz.backends.local.drafts import Drafter
from viz.backends.local.forward import Row
from viz.backends.local.network import Network
from viz.backends.local.scheduler import SCHEDULER
from viz.backends.local.vocabulary import Vocabulary
from viz.core.history import History
from viz.core.reply import Reply, Work
from viz.core.sampling import Logits
from viz.core.step import Step

# After a shared pass, threads draw one by one. Together they would trade the GIL at each call of numpy's, which
# takes twice as long in all.
_DRAWING = threading.Lock()
_MODEL_DRAFT_LENGTH = 4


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
            if not replies[0].finish:
                caches = [cache] if len(replies) == 1 else [cache.fork() for _ in replies]
                yield from self._draw_rest(replies, caches, logits)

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

    def _choose(self, reply: Reply, history: History, logits: Logits, ahead: int = 0) -> tuple[Step, int]:
        """A draft that is `ahead` gets the random numbers of its position, so like logits give the like token."""
        step = Step(logits, self.vocabulary, history, reply.settings)
        assert step.sampler and reply.settings.seed is not None
        return step, step.sampler.draw(reply.settings.seed, len(reply) + ahead)

    def _draw(self, reply: Reply, history: History, logits: Logits) -> int:
        step, token_id = self._choose(reply, history, logits)
        reply.add(step.record(token_id, "sampled", reply.settings.alternatives), is_end=token_id in self.end_ids)
        history.append(token_id)
        self._close_if_full(reply, len(history))
        return token_id

    def _room(self, reply: Reply, length: int) -> int:
        room = reply.settings.max_tokens - reply.drawn
        return min(room, self.context_length - length) if self.context_length else room

    def _close_if_full(self, reply: Reply, length: int) -> None:
        if self._room(reply, length) <= 0:
            reply.close("length" if reply.drawn == reply.settings.max_tokens else "context")

    def _draw_rest(self, replies: list[Reply], caches: list[Cache], logits: Logits) -> Work:
        """Every token is drawn from the model's own logits; a draft only decides which are worked out early."""
        histories = {reply: History(cache.ids, len(reply)) for reply, cache in zip(replies, caches, strict=True)}
        going, drafter = dict(zip(replies, caches, strict=True)), Drafter()
        for reply in replies:
            self._draw(reply, histories[reply], logits)
        while going := {reply: cache for reply, cache in going.items() if not reply.finish}:
            yield
            draft = self._draft(drafter, replies[0], histories[replies[0]], caches[0]) if len(replies) == 1 else []
            rows = [
                Row(cache, [histories[reply].ids[-1], *draft], keep=len(draft) + 1, is_decoding=True)
                for reply, cache in going.items()
            ]
            for (reply, cache), results in zip(going.items(), self.network.run(rows), strict=True):
                with _DRAWING:
                    for next_logits, guess in zip(results, [*draft, None], strict=True):
                        if self._draw(reply, histories[reply], next_logits) != guess or reply.finish:
                            break
                cache.rewind(len(histories[reply]) - 1)
        SCHEDULER.note_reply_ended()

    def _draft(self, drafter: Drafter, reply: Reply, history: History, cache: Cache) -> list[int]:
        """Extra rows are almost free only in a pass that has no others. A long repeat is looked up, at no cost."""
        forward, limit = self.network.forward, self._room(reply, len(history)) - 1
        if not self.use_drafts or SCHEDULER.is_shared or forward.memory != "chunks" or not cache.can_rewind:
            return []
        draft = drafter.propose(history.ids, limit)
        if len(draft) < _MODEL_DRAFT_LENGTH and (quick := forward.draft_forward()):
            draft = []
            for _ in range(min(_MODEL_DRAFT_LENGTH, limit)):
                row = Row(cache, draft[-1:] or history.ids[-1:], is_decoding=True)
                _, guess = self._choose(reply, history, SCHEDULER.run(quick, [row])[0][0], ahead=len(draft))
                draft.append(guess)
            cache.rewind(len(history) - 1)
        return draft if forward.can_keep(len(history) + len(draft)) else []
