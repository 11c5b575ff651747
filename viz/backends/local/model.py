"""A model that runs in this process."""

import copy
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from numbers import Integral

from viz.backends.local.context import Context, encode_chat, encode_prompt, encode_user_message
from viz.backends.local.decoding import Decoder
from viz.backends.local.imported import prompted_replies
from viz.backends.local.placement import Placement
from viz.backends.local.replay import LocalReplay
from viz.backends.local.scoring import Scorer, Text
from viz.backends.local.source import Source
from viz.backends.local.template import before_answer, has_reasoning, prompt_end, thinking_switch
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Model
from viz.backends.parsing import parse_reply
from viz.backends.replies import PlacedReply, Prompted, ReplyFinder
from viz.backends.scoring import Scorable, Scoring, counted_tokens
from viz.backends.thinking import NO_SWITCH
from viz.backends.windows import noting_windows, window_start, without_oldest
from viz.core.errors import InputError, naming_failure
from viz.core.history import History
from viz.core.parts import starts_in_reasoning
from viz.core.prompt import CheckedPrompt, Message, Prefix, Prompt, Tools, check_messages, check_text
from viz.core.reply import Generation, Reply
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.tokens import Candidate, Token
from viz.core.trace import Trace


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
        self.thinking_switch = thinking_switch(self.vocabulary)
        if self.thinking_switch is NO_SWITCH:
            self.supports -= {"thinking"}
        self.reply_finder = _reply_finder(self.vocabulary)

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

    def for_visitor(self, name: str) -> LocalModel:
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

    def _start_scoring(self, texts: list[Scorable], bos: bool, settings: Settings) -> Scoring:
        self._check([], settings)
        bos_id = self._bos_id("bos") if bos else None
        contexts: dict[tuple[int, int | None], tuple[tuple[int, ...], Context]] = {}

        def context_of(text: Scorable, room: int | None) -> tuple[tuple[int, ...], Context]:
            """Its ids, which all texts with this context hold in common, and what else there is to say of it."""
            key = (id(text.context), room)
            if key not in contexts:
                seen = Context(self.vocabulary.opening)
                if text.context is not None:
                    seen = encode_prompt(self.vocabulary, text.context, room)
                if text.is_answer:
                    seen = replace(seen, ids=seen.ids + before_answer(self.vocabulary))
                self._check(seen.ids, settings)
                contexts[key] = (*_opening(bos_id, seen.ids), *seen.ids), seen
            return contexts[key]

        def prepare(text: Scorable) -> Text:
            if isinstance(text.content, list):
                return self._conversation(text, text.content, bos_id, settings)
            ids = self._ids_of(text)
            context_ids, seen = context_of(text, self._room(bos, 1))
            room = self._room(bos, len(ids) + 1)
            if isinstance(text.context, list) and room is not None and len(seen.ids) > room:
                context_ids, seen = context_of(text, room)  # with fewer of its turns, for this text alone
            return self._text(replace(text.metadata, context_ids=context_ids), seen, text.content, ids, settings)

        prepared = []
        for text in texts:
            with naming_failure(text.metadata.labels):
                prepared.append(prepare(text))
        if not any(text.ids or text.reply.metadata.labels for text in prepared):
            raise InputError("The model's tokenizer drops all of this text, so there is nothing to score.")
        return self._scoring(prepared)

    def _ids_of(self, text: Scorable) -> list[int]:
        if not isinstance(text.content, str):
            return [token_id for token_id in text.content if isinstance(token_id, int)]
        if text.context is None:
            return self.vocabulary.encode(text.content)
        return self.vocabulary.encode_continuation(text.content, literal=isinstance(text.context, list))

    def _conversation(self, text: Scorable, messages: list[Message], bos_id: int | None, settings: Settings) -> Text:
        whole = encode_chat(self.vocabulary, messages, add_generation_prompt=False)
        metadata = replace(text.metadata, context_ids=_opening(bos_id, whole.ids))
        counted = counted_tokens(text, self.reply_finder.spans(messages, whole.ids))
        return replace(self._text(metadata, whole, messages, whole.ids, settings), counted=counted)

    def start_scoring_message(self, messages: Prompt) -> Scoring:
        checked = check_messages(messages)
        seen, ids = encode_user_message(self.vocabulary, checked, self._room(0, len(checked[-1].content)))
        self._check(seen.ids, Settings())
        metadata = self._metadata(context_ids=tuple(seen.ids))
        return self._scoring([self._text(metadata, seen, checked[-1].content, ids, Settings())])

    @property
    def has_reasoning(self) -> bool:
        return super().has_reasoning or has_reasoning(self.vocabulary)

    def placing_last_reply(self, messages: list[Message]) -> Generator[None, None, PlacedReply]:
        *earlier, reply = messages
        seen = encode_prompt(self.vocabulary, earlier, self._room(0, len(reply.reasoning + reply.content)))
        yield
        kept = without_oldest(messages, seen.dropped_messages)
        placed = self.reply_finder.last_reply(kept, partial(prompt_end, self.vocabulary))
        notes = encode_chat(self.vocabulary, kept, add_generation_prompt=False).notes
        return placed._replace(notes=notes, dropped_messages=seen.dropped_messages)

    def prompted_replies(self, messages: list[Message]) -> Iterator[Prompted]:
        if self.has_chat_template and not (self.has_reasoning or any(one.reasoning or one.tools for one in messages)):
            with suppress(InputError):
                yield from prompted_replies(self.vocabulary, self.reply_finder, messages, self.context_length)

    def _text(self, metadata: Trace, seen: Context, content: CheckedPrompt, ids: list[int], settings: Settings) -> Text:
        self._check(ids, settings)
        notes, drop_space = (*metadata.notes, *seen.notes), False
        if isinstance(content, str):
            notes += tuple(self.vocabulary.losses(content, ids))
            drop_space = self.vocabulary.added_space(content, ids)
        metadata = replace(metadata, notes=notes, dropped_messages=seen.dropped_messages)
        return Text(
            Reply(noting_windows(metadata, len(ids), self.context_length), settings, drop_space=drop_space), ids
        )

    def _scoring(self, texts: list[Text]) -> Scoring:
        work = Scorer(self.network, self.vocabulary, self.context_length).run(texts)
        return Scoring([text.reply for text in texts], work, [text.ids for text in texts])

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

    def replay(self, trace: Trace, start: int, end: int) -> LocalReplay:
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


def _opening(bos_id: int | None, ids: list[int]) -> tuple[int, ...]:
    return () if bos_id is None or ids[:1] == [bos_id] else (bos_id,)


def _reply_finder(vocabulary: Vocabulary) -> ReplyFinder:
    return ReplyFinder(
        lambda messages, asks: encode_chat(vocabulary, messages, add_generation_prompt=asks).ids,
        lambda token_id: vocabulary.text_of(token_id) in vocabulary.control_tokens,
    )
