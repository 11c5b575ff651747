"""Turns a prompt into the exact ids that the model is fed."""

import secrets
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate

from viz.backends.local.splices import Splices
from viz.backends.local.template import render, tool_parts_without_place
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.probes import no_place_notes
from viz.backends.windows import dropped_note, without_oldest
from viz.core.prompt import CheckedPrompt, Message

_TRANSCRIPT_NOTE = "This model has no chat template, so it was given a plain “User: … Assistant: …” transcript."
_TRANSCRIPT_STOP = "\nUser:"
_CHARACTERS_A_TOKEN = 6  # a generous guess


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
    return _fitting(prompt, room, partial(encode_chat, vocabulary))


def encode_user_message(vocabulary: Vocabulary, messages: list[Message], room: int | None) -> tuple[Context, list[int]]:
    """All that the model sees before the words of the last message, a user's, and those words."""
    marked = messages[-1].model_copy(update={"content": secrets.token_hex(8)})

    def head(chat: Sequence[Message]) -> str:
        return render(vocabulary, chat).partition(marked.content)[0]

    space = " " if head([marked]).endswith(" ") else ""  # it joins the first word

    def encode(kept: list[Message]) -> Context:
        splices, opening = Splices(vocabulary), [] if vocabulary.tokenizer.chat_template else vocabulary.opening
        return Context(opening + splices.encode(head(splices.protect([*kept[:-1], marked])).removesuffix(space)))

    return _fitting(messages, room, encode), vocabulary.encode_continuation(space + messages[-1].content, literal=True)


def _fitting(messages: list[Message], room: int | None, encode: Callable[[list[Message]], Context]) -> Context:
    if room is None:
        return encode(messages)
    pinned = int(messages[0].role == "system")
    starts = [pinned, *(index for index, message in enumerate(messages) if message.role == "user" and index > pinned)]

    @cache
    def from_turn(start: int) -> Context:
        return encode(without_oldest(messages, start - pinned))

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
    return replace(context, dropped_messages=dropped, notes=(*context.notes, dropped_note(dropped)))


def encode_chat(vocabulary: Vocabulary, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> Context:
    splices = Splices(vocabulary)
    ids = splices.encode(render(vocabulary, splices.protect(messages), add_generation_prompt=add_generation_prompt))
    notes = (
        *no_place_notes(tool_parts_without_place(vocabulary, messages)),
        *vocabulary.losses(messages[-1].content, vocabulary.encode_continuation(messages[-1].content)),
    )
    if vocabulary.tokenizer.chat_template:
        return Context(ids, notes)
    return Context(vocabulary.opening + ids, (_TRANSCRIPT_NOTE, *notes), stop=(_TRANSCRIPT_STOP,))
