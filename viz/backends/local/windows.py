"""Splits a text that is longer than the model's context into windows that overlap by half."""

from collections.abc import Iterator
from typing import NamedTuple


class Window(NamedTuple):
    """The model sees from `start`; positions from `first` up to `end` are scored."""

    start: int
    first: int
    end: int


def windows(first: int, end: int, size: int | None) -> Iterator[Window]:
    while first < end:
        start = 0
        if size and first >= size:
            stride = size // 2
            start = ((first - size) // stride + 1) * stride
        window = Window(start, first, min(end, start + size) if size else end)
        yield window
        first = window.end
