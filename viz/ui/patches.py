"""What a token view is told: a log of patches, one JSON line each, which static/component/view.js applies.

Gradio sends only what was added to a string since the last yield, so a new token costs the same however many came
before. A list as the value, or a Chatbot, is compared and copied whole.
"""

import json
import secrets
from collections import deque
from collections.abc import Mapping
from typing import Literal, TypedDict

from viz.render.body import Revision, Update

# The browser copies the whole value at each update, so a long log drops the lines that it has surely seen.
_LONG_LOG, _UPDATES_KEPT = 200_000, 8


class Replace(TypedDict):
    """Everything after the element with that `data-id` or, with None, everything."""

    type: Literal["replace"]
    after: str | None
    html: str


class Append(TypedDict):
    type: Literal["append"]
    html: str


class Swap(TypedDict):
    """Each element takes the place of the one with the same `data-id`."""

    type: Literal["swap"]
    html: str


class Fill(TypedDict):
    """The content of the element with that `data-slot`."""

    type: Literal["fill"]
    slot: str
    html: str


class Tokens(TypedDict):
    """New tokens, by the key of their passage."""

    type: Literal["tokens"]
    updates: Mapping[str, Update]


class Revise(TypedDict):
    """A new end for a finished passage, and what stands under it."""

    type: Literal["revise"]
    key: str
    update: Revision
    html: str


class Announce(TypedDict):
    """Data for the page around the view, which hears of it as a DOM event."""

    type: Literal["announce"]
    data: Mapping[str, object]


Patch = Replace | Append | Swap | Fill | Tokens | Revise | Announce


class Log:
    """Its first line names it, and gives the number of the line that follows."""

    def __init__(self, *patches: Patch) -> None:
        self._id = secrets.token_hex(6)
        self._first = 0
        self._lines: list[str] = []
        self._counts_sent: deque[int] = deque(maxlen=_UPDATES_KEPT)
        self.add(*patches)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, *patches: Patch) -> None:
        self._lines += (json.dumps(patch, ensure_ascii=False, separators=(",", ":")) + "\n" for patch in patches)

    def value(self) -> str:
        """What to send now."""
        if len(self._counts_sent) == _UPDATES_KEPT:
            seen = self._counts_sent[0] - self._first
            if sum(map(len, self._lines[:seen])) > _LONG_LOG:
                del self._lines[:seen]
                self._first += seen
                self._counts_sent.clear()
        self._counts_sent.append(self._first + len(self._lines))
        return json.dumps({"log": self._id, "first": self._first}) + "\n" + "".join(self._lines)


def everything(html: str) -> Replace:
    return Replace(type="replace", after=None, html=html)
