"""Splits a text that is longer than the model's context into windows that overlap by half."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from viz.core.prompt import Message
from viz.core.trace import Trace


class Window(NamedTuple):
    """The model sees from `start`; positions from `first` up to `end` are scored."""

    start: int
    first: int
    end: int


def window_start(position: int, size: int | None) -> int:
    """From where the model sees when it predicts the token at `position`."""
    if not size or position < size:
        return 0
    stride = size // 2
    return ((position - size) // stride + 1) * stride


def windows(first: int, end: int, size: int | None) -> Iterator[Window]:
    while first < end:
        start = window_start(first, size)
        window = Window(start, first, min(end, start + size) if size else end)
        yield window
        first = window.end


def noting_windows(metadata: Trace, length: int, size: int | None) -> Trace:
    """The metadata of a text of `length` tokens, saying so if it needs more than one window."""
    if not size or len(metadata.context_ids) + length <= size:
        return metadata
    note = (
        f"This is longer than the model's context, so it was scored in windows of {size:,} tokens "
        "that overlap by half. Each token was scored once."
    )
    return replace(metadata, window=size, notes=(*metadata.notes, note))


def without_oldest(messages: list[Message], count: int) -> list[Message]:
    """A system prompt stays."""
    pinned = int(messages[0].role == "system")
    return messages[:pinned] + messages[pinned + count :]


def dropped_note(dropped: int) -> str:
    return f"To fit the model's context, the {dropped} oldest message{'s were' if dropped > 1 else ' was'} left out."
