"""A model that runs in this process."""

import copy
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from numbers import Integral

from viz.backends.local.context import Context, encode_prompt, encode_user_message
from viz.backends.local.decoding import Decoder
from viz.backends.local.placement import Placement
from viz.backends.local.replay import LocalReplay
from viz.backends.local.scoring import Scorer
from viz.backends.local.source import Source
from viz.backends.local.template import has_thinking_switch, prompt_end
from viz.backends.model import CheckedPrompt, Model, Scoring
from viz.backends.parsing import parse_reply
from viz.backends.windows import noting_windows, window_start
from viz.core.errors import InputError
from viz.core.history import History
from viz.core.parts import starts_in_reasoning
from viz.core.prompt import Prefix, Prompt, Tools, check_messages, check_text
from viz.core.reply import Generation, Reply
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.trace import Candidate, Token, Trace
from viz.readers.items import Item


class LocalModel(Model):
    def __init__(self, source: Source, placement: Placement, decoder: Decoder, logit_count: int) -> None:
        self.name, self.device_note = source.name, placement.note
        self.source = source
        self._placement, self._revision = placement, source.revision
        self.decoder = decoder
        self.network = decoder.network
        self.vocabulary = decoder.vocabulary
        self.context_length = decoder.context_length
        self.logit_count = logit_count
        self.has_chat_template = bool(self.vocabulary.tokenizer.chat_template)
        if not has_thinking_switch(self.vocabulary):
            self.supports -= {"thinking"}

    @property
    def placement(self) -> Placement:
        return self._placement

    @property
    def revision(self) -> str:  # type: ignore[override]
        return self._revision

    @property
    def arithmetic(self) -> str:  # type: ignore[override]
        return self.placement.arithmetic

    @property
    def device(self) -> str:  # type: ignore[override]
        return str(self.placement.device)

    def for_visitor(self, name: str) -> "LocalModel":
        view = copy.copy(self)
        view.network = self.network.for_visitor(name)
        view.decoder = replace(self.decoder, network=view.network)
        return view

    def describe(self, ids: Sequence[int]) -> list[Candidate]:
        return [
            Candidate(id=token_id, text=text, bytes=self.vocabulary.bytes_of(token_id))
            for token_id, text in zip(ids, self.vocabulary.spell(ids), strict=True)
        ]

    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation:
        kept = list(takewhile(lambda part: isinstance(part, Token), prefix))
        prefix_ids, prefix_notes = self._encode_prefix(prefix)
        context = encode_prompt(self.vocabulary, prompt, self._room(len(prefix_ids), settings[0].max_tokens))
        context_ids = context.ids or [self._bos_id("An empty prompt")]
        self._check(context_ids + prefix_ids, settings[0])
        if self.context_length and len(context_ids) + len(prefix_ids) >= self.context_length:
            raise InputError(
                f"This is too long: it comes to {len(context_ids) + len(prefix_ids):,} tokens, and the context of "
                f"{self.name} holds {self.context_length:,}, reply included. Shorten it, or choose another model."
            )
        replies = [
            self._new_reply(
                replace(row, stop=tuple(dict.fromkeys(row.stop + context.stop))),
                context_ids=tuple(context_ids),
                starts_in_reasoning=starts_in_reasoning(prompt, prompt_end(self.vocabulary, context_ids)),
                dropped_messages=context.dropped_messages,
                notes=(*context.notes, *prefix_notes),
            )
            for row in settings
        ]
        for reply in replies:
            for token in kept:
                assert isinstance(token, Token)
                reply.keep(token)
        known = context_ids + prefix_ids[: len(kept)]
        return Generation(replies, self.decoder.run(known, prefix_ids[len(kept) :], replies))

    def parse_reply(self, trace: Trace, tools: Tools) -> Trace:
        own = getattr(self.vocabulary.tokenizer, "response_template", None)
        return parse_reply(trace, tools, own, prompt_end(self.vocabulary, trace.context_ids))

    def _room(self, prefix: int, reply: int) -> int | None:
        """For a prompt. However long its reply may be, at most a quarter of the context is kept for that."""
        return self.context_length and self.context_length - prefix - min(reply, self.context_length // 4)

    def _encode_prefix(self, prefix: Prefix) -> tuple[list[int], list[str]]:
        ids, notes = [], []
        for part in prefix:
            if isinstance(part, str):
                typed = self.vocabulary.encode_continuation(check_text(part))
                ids += typed
                notes += self.vocabulary.losses(part, typed)
            elif isinstance(token_id := part.id if isinstance(part, Token) else part, Integral):
                ids.append(int(token_id))
            else:
                raise InputError(f"A prefix holds token ids, text or recorded tokens, not {part!r:.40}.")
        return ids, notes

    def _start_scoring(
        self, items: list[Item], context: CheckedPrompt | None, bos: bool, settings: Settings
    ) -> Scoring:
        encode = self.vocabulary.encode
        if context is not None:
            encode = partial(self.vocabulary.encode_continuation, literal=isinstance(context, list))
        ids = [encode(item.text) for item in items]
        if not any(ids):
            raise InputError("The model's tokenizer drops all of this text, so there is nothing to score.")
        seen = Context(self.vocabulary.opening)
        if context is not None:
            seen = encode_prompt(self.vocabulary, context, self._room(bos, max(map(len, ids)) + 1))
        if bos and seen.ids[:1] != [bos_id := self._bos_id("bos")]:
            seen = replace(seen, ids=[bos_id, *seen.ids])
        return self._scoring(seen, items, ids, settings)

    def start_scoring_message(self, messages: Prompt) -> Scoring:
        checked = check_messages(messages)
        seen, ids = encode_user_message(self.vocabulary, checked, self._room(0, len(checked[-1].content)))
        return self._scoring(seen, [Item(checked[-1].content, {})], [ids], Settings())

    def _scoring(self, seen: Context, items: list[Item], ids: list[list[int]], settings: Settings) -> Scoring:
        self._check([*seen.ids, *chain.from_iterable(ids)], settings)
        context_ids, replies = tuple(seen.ids), []
        for item, own in zip(items, ids, strict=True):
            notes = [*seen.notes, *self.vocabulary.losses(item.text, own)]
            metadata = self._metadata(
                context_ids=context_ids, labels=item.labels, notes=tuple(notes), dropped_messages=seen.dropped_messages
            )
            metadata = noting_windows(metadata, len(own), self.context_length)
            replies.append(Reply(metadata, settings, drop_space=self.vocabulary.added_space(item.text, own)))
        scorer = Scorer(self.network, self.vocabulary, self.context_length, seen.ids)
        return Scoring(replies, scorer.run(replies, ids), ids)

    def shares_vocabulary(self, other: Model) -> bool:
        return isinstance(other, LocalModel) and self.vocabulary.fingerprint == other.vocabulary.fingerprint

    def start_inspecting(self, trace: Trace, index: int) -> Generator[None, None, Step]:
        if not 0 <= index <= len(trace.tokens):
            raise InputError(f"There is no token {index}: the trace has {len(trace.tokens)}.")
        history = trace.ids_before(index)
        if not history:
            raise InputError("Nothing comes before this token, so the model made no prediction for it.")
        self._check(history, Settings(alternatives=1))
        ids = history[window_start(len(history), self.context_length) :]
        with self.network.borrow(ids[:-1]) as cache:
            for chunk in self.network.read(cache, ids, len(ids) - 1):
                if not len(chunk):
                    yield
        sampling = trace.sampling_at(index)
        settings = Settings.checked(sampling | {"stop": ()}) if sampling else None
        return Step(chunk[-1], self.vocabulary, History(history, reply_length=index), settings)

    def replay(self, trace: Trace, start: int, end: int, prompt: Prompt | None = None) -> LocalReplay:
        self._check(trace.ids_before(end), Settings(alternatives=1))
        return LocalReplay(self.decoder, trace, start, end)

    def _bos_id(self, needed_by: str) -> int:
        tokenizer = self.vocabulary.tokenizer
        for token_id in (tokenizer.bos_token_id, tokenizer.eos_token_id):
            if token_id is not None:
                return int(token_id)
        raise InputError(f"{needed_by} needs a start-of-text token, and {self.name} has none.")

    def _check(self, ids: Sequence[int], settings: Settings) -> None:
        if settings.alternatives > self.logit_count:
            raise InputError(
                f"Bad setting: alternatives is {settings.alternatives}, but the vocabulary has only "
                f"{self.logit_count} tokens."
            )
        for token_id in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token_id < self.logit_count:
                raise InputError(f"{self.name} has no token {token_id}: its ids run from 0 to {self.logit_count - 1}.")
