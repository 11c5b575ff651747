"""A model that runs in this process."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import takewhile
from numbers import Integral

from viz.backends.local.context import Context, encode_prompt
from viz.backends.local.decoding import Decoder
from viz.backends.local.windows import windows
from viz.backends.model import CheckedPrompt, Model, Scoring
from viz.backends.prompt import Prefix, check_text
from viz.backends.reply import Generation, Reply, Turns
from viz.backends.step import Step
from viz.errors import InputError
from viz.sampling import Settings
from viz.trace import Candidate, Token, Trace


class LocalModel(Model):
    def __init__(self, name: str, revision: str | None, arithmetic: str, decoder: Decoder, logit_count: int) -> None:
        self.name, self.revision, self.arithmetic = name, revision, arithmetic
        self.decoder = decoder
        self.network = decoder.network
        self.vocabulary = decoder.vocabulary
        self.context_length = decoder.context_length
        self.logit_count = logit_count

    def describe(self, ids: Sequence[int]) -> list[Candidate]:
        return [
            Candidate(id=token_id, text=text, bytes=self.vocabulary.bytes_of(token_id))
            for token_id, text in zip(ids, self.vocabulary.spell(ids), strict=True)
        ]

    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation:
        kept = list(takewhile(lambda part: isinstance(part, Token), prefix))
        prefix_ids, prefix_notes = self._encode_prefix(prefix)
        room = None
        if self.context_length:
            room = self.context_length - len(prefix_ids) - min(settings[0].max_tokens, self.context_length // 4)
        context = encode_prompt(self.vocabulary, prompt, room)
        context_ids = context.ids or [self._bos_id("An empty prompt")]
        self._check(context_ids + prefix_ids, settings[0])
        if self.context_length and len(context_ids) + len(prefix_ids) >= self.context_length:
            raise InputError(
                f"This is too long: it comes to {len(context_ids) + len(prefix_ids):,} tokens, and the context of "
                f"{self.name} holds {self.context_length:,}, reply included. Shorten it, or choose another model."
            )
        replies = [
            self._new_reply(
                row.model_copy(update={"stop": tuple(dict.fromkeys(row.stop + context.stop))}),
                context_ids=tuple(context_ids),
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

    def _start_scoring(self, text: str, context: CheckedPrompt | None, bos: bool, settings: Settings) -> Scoring:
        seen, ids = self.encode_for_scoring(text, context, bos)
        self._check(seen.ids + ids, settings)
        notes = [*seen.notes, *self.vocabulary.losses(text, ids)]
        window = self.context_length if self.context_length and len(seen.ids + ids) > self.context_length else None
        if window:
            notes.append(
                f"This is longer than the model's context, so it was scored in windows of {window:,} tokens "
                "that overlap by half. Each token was scored once."
            )
        header = self._header(context_ids=tuple(seen.ids), notes=tuple(notes), window=window)
        reply = Reply(header, settings, drop_space=self.vocabulary.added_space(text, ids))
        return Scoring([reply], self._score(reply, seen.ids + ids), len(ids))

    def encode_for_scoring(self, text: str, context: CheckedPrompt | None, bos: bool) -> tuple[Context, list[int]]:
        if context is None:
            seen, ids = Context(self.vocabulary.opening), self.vocabulary.encode(text)
        else:
            seen = encode_prompt(self.vocabulary, context)
            ids = self.vocabulary.encode_continuation(text, literal=isinstance(context, list))
        if not ids:
            raise InputError("The model's tokenizer drops all of this text, so there is nothing to score.")
        if bos and seen.ids[:1] != [bos_id := self._bos_id("bos")]:
            seen = replace(seen, ids=[bos_id, *seen.ids])
        return seen, ids

    def _score(self, reply: Reply, ids: list[int]) -> Turns:
        first = len(reply.header.context_ids)
        if not first:
            reply.add(Token(id=ids[0], text="", bytes=self.vocabulary.bytes_of(ids[0]), origin="given"))
        for window in windows(max(first, 1), len(ids), self.context_length):
            targets = iter(ids[window.first : window.end])
            with self.network.borrow(ids[window.start : window.first - 1], keep=window.end == len(ids)) as cache:
                inputs = ids[window.start : window.end - 1]
                for chunk in self.network.read(cache, inputs, window.first - 1 - window.start):
                    for logits, target in zip(chunk, targets, strict=False):
                        reply.add(Step(logits, self.vocabulary).record(target, "given", reply.settings.alternatives))
                    yield
        reply.close("scored")

    def start_inspecting(self, trace: Trace, index: int) -> Generator[None, None, Step]:
        if not 0 <= index <= len(trace.tokens):
            raise InputError(f"There is no token {index}: the trace has {len(trace.tokens)}.")
        history = [*trace.context_ids, *trace.ids[:index]]
        if not history:
            raise InputError("Nothing comes before this token, so the model made no prediction for it.")
        self._check(history, Settings(alternatives=1))
        ids = history[next(windows(len(history), len(history) + 1, self.context_length)).start :]
        with self.network.borrow(ids[:-1]) as cache:
            for chunk in self.network.read(cache, ids, len(ids) - 1):
                if not len(chunk):
                    yield
        settings = Settings.checked(trace.sampling | {"stop": ()}) if trace.sampling else None
        return Step(chunk[-1], self.vocabulary, history, settings)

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
        for token_id in (min(ids), max(ids)):
            if not 0 <= token_id < self.logit_count:
                raise InputError(f"{self.name} has no token {token_id}: its ids run from 0 to {self.logit_count - 1}.")
