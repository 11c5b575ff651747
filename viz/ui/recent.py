"""A small store of what visitors used last. When it is full, whoever holds the most loses their oldest."""

import threading
from collections import Counter
from collections.abc import Hashable


class Recent[Value]:
    """Keeps the total weight within `capacity`, except that the newest value always stays."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[tuple[str, Hashable], tuple[Value, int]] = {}
        self._lock = threading.Lock()

    def get(self, visitor: str, key: Hashable) -> Value | None:
        with self._lock:
            if not (entry := self._entries.pop((visitor, key), None)):
                return None
            self._entries[visitor, key] = entry
            return entry[0]

    def drop(self, visitor: str, key: Hashable) -> None:
        with self._lock:
            self._entries.pop((visitor, key), None)

    def put(self, visitor: str, key: Hashable, value: Value, weight: int = 1) -> None:
        with self._lock:
            self._entries.pop((visitor, key), None)
            held = Counter({visitor: weight})
            for (owner, _), (_, entry_weight) in self._entries.items():
                held[owner] += entry_weight
            while held.total() > self._capacity and self._entries:
                oldest = max(self._entries, key=lambda place: held[place[0]])
                held[oldest[0]] -= self._entries.pop(oldest)[1]
            self._entries[visitor, key] = (value, weight)
