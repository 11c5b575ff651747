"""A small store that forgets what was used longest ago."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the total weight within `capacity`, except that the newest value always stays."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, tuple[Value, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries[key] = self._entries.pop(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, weight: int = 1) -> None:
        with self._lock:
            self._entries.pop(key, None)
            excess = weight + sum(weight for _, weight in self._entries.values()) - self._capacity
            while excess > 0 and self._entries:
                excess -= self._entries.pop(next(iter(self._entries)))[1]
            self._entries[key] = (value, weight)
