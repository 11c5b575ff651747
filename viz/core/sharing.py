"""The traces in a conversation's JSON. One that starts as an earlier one does names it, and lists only the rest."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from viz.core.errors import InputError, explaining_invalid
from viz.core.trace import Trace

# The fields that are shared, and how much of each a file may stand for: a small one could otherwise fill the memory.
MAX_SHARED = {"tokens": 5_000_000, "context_ids": 100_000_000}

_Trie = dict[Hashable, tuple[str, "_Trie"]]  # by the next item: the first turn to have it here, and what can follow


class _SharedStart(BaseModel):
    turn: str
    length: NonNegativeInt
    rest: list[Any]


class TraceWriter:
    def __init__(self) -> None:
        self._written: dict[str, _Trie] = {name: {} for name in MAX_SHARED}

    def write(self, turn_id: str, trace: Trace) -> dict[str, Any]:
        data = trace.to_dict()
        for name, trie in self._written.items():
            source, length = _insert(trie, turn_id, getattr(trace, name))
            if length:
                data[name] = {"turn": source, "length": length, "rest": data[name][length:]}
        return data


def _insert(trie: _Trie, turn_id: str, items: Sequence[Hashable]) -> tuple[str, int]:
    """Returns the earlier turn that has the longest start of `items`, and that length."""
    source, length = "", 0
    for item in items:
        first, trie = trie.setdefault(item, (turn_id, {}))
        if first != turn_id:
            source, length = first, length + 1
    return source, length


class TraceReader:
    def __init__(self) -> None:
        self._traces: dict[str, Trace] = {}
        self._shared = dict.fromkeys(MAX_SHARED, 0)

    def read(self, turn_id: str, data: Any) -> Trace:
        starts = {}
        for name in MAX_SHARED:
            if isinstance(data, dict) and isinstance(data.get(name), dict):
                with explaining_invalid("This conversation is damaged"):
                    shared = _SharedStart.model_validate(data[name])
                starts[name] = self._start(name, shared)
                data = data | {name: shared.rest}
        own = Trace.from_dict(data)
        self._traces[turn_id] = replace(own, **{name: start + getattr(own, name) for name, start in starts.items()})
        return self._traces[turn_id]

    def _start(self, name: str, shared: _SharedStart) -> Any:
        source = getattr(self._traces.get(shared.turn), name, ())
        if shared.length > len(source):
            raise InputError("This conversation is damaged: a reply shares its start with one that isn't there.")
        self._shared[name] += shared.length
        if self._shared[name] > MAX_SHARED[name]:
            raise InputError(f"This conversation is too large: its turns share over {MAX_SHARED[name]:,} {name}.")
        return source[: shared.length]
