"""Turns a prompt into the exact ids that the model is fed."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate

from jinja2 import TemplateError

from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import TRANSCRIPT_END, CheckedPrompt
from viz.core.errors import InputError
from viz.core.prompt import Message

_TRANSCRIPT_NOTE = "This model has no chat template, so it was given a plain “User: … Assistant: …” transcript."
_TRANSCRIPT_STOP = "\nUser:"
_CHARACTERS_A_TOKEN = 6  # a generous guess
_WORD = re.compile(r" ?\S+")


@dataclass(frozen=True)
class Context:
    ids: list[int]
    notes: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    dropped_messages: int = 0


def encode_prompt(vocabulary: Vocabulary, prompt: CheckedPrompt, room: int | None = None) -> Context:
    """Where messages take more than `room` ids, the oldest turns are left out."""
    if isinstance(prompt, tuple):
        return Context(list(prompt))
    if isinstance(prompt, str):
        ids = vocabulary.encode(prompt)
        opening = [] if ids[: len(vocabulary.opening)] == vocabulary.opening else vocabulary.opening
        return Context(opening + ids, tuple(vocabulary.losses(prompt, ids)))
    return _fitting(prompt, room, partial(_encode_chat, vocabulary))


def encode_user_message(vocabulary: Vocabulary, messages: list[Message], room: int | None) -> tuple[Context, list[int]]:
    """All that the model sees before the words of the last message, a user's, and those words."""
    mark = Message(role="user", content=secrets.token_hex(8))

    def head(before: Sequence[Message]) -> str:
        return _render(vocabulary, [*before, mark]).partition(mark.content)[0]

    space = " " if head([]).endswith(" ") else ""  # it joins the first word

    def encode(kept: list[Message]) -> Context:
        splices, opening = _Splices(vocabulary), [] if vocabulary.tokenizer.chat_template else vocabulary.opening
        return Context(opening + splices.encode(head(list(map(splices.protect, kept[:-1]))).removesuffix(space)))

    return _fitting(messages, room, encode), vocabulary.encode_continuation(space + messages[-1].content, literal=True)


def _fitting(messages: list[Message], room: int | None, encode: Callable[[list[Message]], Context]) -> Context:
    if room is None:
        return encode(messages)
    pinned = int(messages[0].role == "system")
    starts = [pinned, *(index for index, message in enumerate(messages) if message.role == "user" and index > pinned)]

    @cache
    def from_turn(start: int) -> Context:
        return encode(messages[:pinned] + messages[start:])

    def fits(start: int) -> bool:
        return len(from_turn(start).ids) <= room

    # The first try reaches back only as far as could plausibly fit, so that a long history isn't tokenised.
    before = list(accumulate((len(message.content) for message in messages), initial=0))
    guess = max(bisect_left(starts, before[-1] - _CHARACTERS_A_TOKEN * room, key=before.__getitem__) - 1, 0)
    low, high = (0, guess) if fits(starts[guess]) else (guess, len(starts) - 1)
    start = starts[bisect_left(starts, True, low, high, key=fits)]
    context, dropped = from_turn(start), start - pinned
    if not dropped:
        return context
    note = f"To fit the model's context, the {dropped} oldest message{'s were' if dropped > 1 else ' was'} left out."
    return replace(context, dropped_messages=dropped, notes=(*context.notes, note))


def _encode_chat(vocabulary: Vocabulary, messages: Sequence[Message]) -> Context:
    splices = _Splices(vocabulary)
    rendered = _render(vocabulary, [splices.protect(message) for message in messages])
    ids = splices.encode(rendered)
    notes = vocabulary.losses(messages[-1].content, vocabulary.encode_continuation(messages[-1].content))
    if vocabulary.tokenizer.chat_template:
        return Context(ids, tuple(notes))
    return Context(vocabulary.opening + ids, (_TRANSCRIPT_NOTE, *notes), stop=(_TRANSCRIPT_STOP,))


def _render(vocabulary: Vocabulary, messages: Sequence[Message]) -> str:
    if not vocabulary.tokenizer.chat_template:
        # A reply that came from this format brings its own leading space.
        lines = (f"{turn.role.title()}:{'' if turn.ids else ' '}{turn.content}\n" for turn in messages)
        return "".join(lines) + TRANSCRIPT_END
    turns = [{"role": message.role, "content": message.content} for message in messages]
    try:
        return str(vocabulary.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
    except TemplateError as error:
        raise InputError(f"The model's chat template refuses these messages: {error}") from error


class _Splices:
    """Stretches whose ids are settled beforehand. They pass through the chat template as placeholders.

    There are two kinds: the model's own earlier replies, and text that looks like a control token.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._mark = secrets.token_hex(8)
        self._ids: list[list[int]] = []

    def protect(self, message: Message) -> Message:
        spoken = "".join(self._vocabulary.spell(message.ids))
        if spoken and message.content.startswith(spoken) and self._survives_template(message):
            content = self._placeholder(list(message.ids)) + self._as_text(message.content[len(spoken) :])
            return message.model_copy(update={"content": content})
        return message.model_copy(update={"content": self._as_text(message.content)})

    def encode(self, rendered: str) -> list[int]:
        first, *rest = re.split(rf"{self._mark}\[(\d+)\]", rendered)
        ids = self._vocabulary.encode(first)
        for number, text in zip(rest[::2], rest[1::2], strict=True):
            ids += self._ids[int(number)] + self._vocabulary.encode_continuation(text)
        return ids

    def _placeholder(self, ids: list[int]) -> str:
        self._ids.append(ids)
        return f"{self._mark}[{len(self._ids) - 1}]"

    def _as_text(self, content: str) -> str:
        lookalikes = [token for token in self._vocabulary.control_tokens if token in content]
        if not lookalikes:
            return content

        def literal(stretch: re.Match[str]) -> str:
            if not any(token in stretch[0] for token in lookalikes):
                return stretch[0]
            return self._placeholder(self._vocabulary.encode_continuation(stretch[0], literal=True))

        # Whole words are set aside, so that they split as they would in plain text.
        spaced = any(character.isspace() for token in lookalikes for character in token)
        return (re.compile(r".+", re.DOTALL) if spaced else _WORD).sub(literal, content)

    def _survives_template(self, reply: Message) -> bool:
        """Some templates trim a reply or remove its reasoning; then the template's version is the right one."""
        question = Message(role="user", content="?")
        marked = _render(self._vocabulary, [question, reply.model_copy(update={"content": self._mark}), question])
        return marked.replace(self._mark, reply.content) == _render(self._vocabulary, [question, reply, question])
