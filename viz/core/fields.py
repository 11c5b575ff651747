"""The values of the JSON in a text, each with its path and its tokens."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from viz.core.tokens import Token
from viz.core.trace import Trace
from viz.core.words import sum_if_known

_OPENING = re.compile(r"[{\[]")
_STRING = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_VALUE = re.compile(rf"\s*({_STRING}|[{{\[]|(?:-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)(?=[\s,\]}}]))")
_KEY = re.compile(rf"\s*({_STRING})\s*:")
_COMMA, _CLOSING = re.compile(r"\s*,"), re.compile(r"\s*[\]}]")
_DEEPEST = 100

_Place = tuple[str, int, int]  # a value's path, and its offsets


@dataclass(frozen=True)
class Field:
    path: str  # such as people[0].name
    value: str  # as it is written, in JSON
    start: int
    end: int
    tokens: tuple[Token, ...]  # those that hold any of it, but for a string's quotation marks

    @property
    def logprob(self) -> float | None:
        return sum_if_known(token.logprob for token in self.tokens)

    @property
    def weakest(self) -> Token | None:
        return None if self.logprob is None else min(self.tokens, key=lambda token: token.logprob or 0)


def fields_of(trace: Trace) -> Iterator[Field]:
    """Of the longest object or array after any reasoning. If that is cut short, of the values that are whole."""
    starts = [start for start, _ in trace.offsets]
    text = trace.text
    for path, start, end in _longest(text, trace.parts.answer_start):
        has_marks = text[start] == '"' and end - start > len('""')
        inner_start, inner_end = (start + 1, end - 1) if has_marks else (start, end)
        # A character's first pieces have no text, and start where it does.
        first = bisect_left(starts, starts[bisect_right(starts, inner_start) - 1])
        yield Field(path, text[start:end], start, end, trace.tokens[first : bisect_left(starts, inner_end)])


def _longest(text: str, offset: int) -> list[_Place]:
    best: list[_Place] = []
    longest = 0
    while opening := _OPENING.search(text, offset):
        places: list[_Place] = []
        offset, _ = _walk(text, opening.start(), "", 0, places)
        if places and offset - opening.start() > longest:
            best, longest = places, offset - opening.start()
    return best


def _walk(text: str, offset: int, path: str, depth: int, places: list[_Place]) -> tuple[int, bool]:
    """Adds the places in the value at `offset`. Returns how far it was JSON, and whether that was all of it."""
    value = _VALUE.match(text, offset)
    if not value or depth > _DEEPEST:
        return offset, False
    if value[1] not in ("{", "["):
        places.append((path, *value.span(1)))
        return value.end(), True
    offset, count = value.end(), 0
    while not (closing := _CLOSING.match(text, offset)):
        if count:
            if not (comma := _COMMA.match(text, offset)):
                return offset, False
            offset = comma.end()
        inner = f"{path}[{count}]"
        if value[1] == "{":
            if not (key := _KEY.match(text, offset)):
                return offset, False
            offset, inner = key.end(), _member(path, key[1])
        offset, is_whole = _walk(text, offset, inner, depth + 1, places)
        if not is_whole:
            return offset, False
        count += 1
    if not count and depth:
        places.append((path, value.start(1), closing.end()))
    return closing.end(), True


def _member(path: str, key: str) -> str:
    name = json.loads(key, strict=False)
    return f"{path}.{name}".removeprefix(".") if name.isidentifier() else f"{path}[{key}]"
