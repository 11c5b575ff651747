"""What a token view is told: a log of patches, one JSON line each, which static/component/view.js applies.

Gradio sends only what was added to a string since the last yield, so a new token costs the same however many came
before. A list as the value, or a Chatbot, is compared and copied whole.
"""

import json
import secrets
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from viz.render.body import Revision, Update

# The browser copies the whole value at each update, so a long log drops the lines that it has surely seen.
_LONG_LOG, _UPDATES_KEPT = 200_000, 8


class Replace(NamedTuple):
    """All that the view has, or all after the element with that `data-id`."""

    html: str
    after: str | None = None


class Swap(NamedTuple):
    html: str  # each of its elements takes the place of the one with the same `data-id`


class Fill(NamedTuple):
    slot: str  # the `data-slot` of the element that gets this content
    html: str


class Tokens(NamedTuple):
    updates: Mapping[str, Update]  # by the key of their passage


class Revise(NamedTuple):
    """A new end for a finished passage, and what stands under it."""

    key: str
    update: Revision
    html: str


class Announce(NamedTuple):
    data: Mapping[str, object]  # for the page around the view, which hears of it as a DOM event


Patch = Replace | Swap | Fill | Tokens | Revise | Announce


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
        for patch in patches:
            fields = {"type": type(patch).__name__.lower(), **patch._asdict()}
            self._lines.append(json.dumps(fields, ensure_ascii=False, separators=(",", ":")) + "\n")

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
