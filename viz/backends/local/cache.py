"""KV caches, one for each sequence, and a bounded pool of them for reuse."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from viz.core.tokens import shared_length


class Cache(ABC):
    """The ids that a model has read, and its state after them. A fork's first `shared` positions are its `prefix`'s."""

    can_rewind = True

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.prefix: Self | None = None
        self.shared = 0
        self.owner: str | None = None

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes, without the prefix."""

    @abstractmethod
    def _detach(self) -> None:
        """Replace the storage, which is another cache's, with a copy of the first `own_length` positions."""

    @property
    def own_length(self) -> int:
        return len(self.ids) - self.shared

    def rewind(self, length: int) -> None:
        assert length == len(self.ids) or (self.can_rewind and length >= self.shared)
        del self.ids[length:]

    def copy(self, length: int) -> Self:
        return self._twin(length, self.prefix, min(self.shared, length))

    def fork(self, length: int | None = None) -> Self:
        """Goes on from the first `length` ids, or from all, without copying them. They must not be rewound meanwhile.

        A fork of a fork copies just what the first has added, so attention never has more than two parts to read.
        """
        length = len(self.ids) if length is None else length
        return self.copy(length) if self.prefix else self._twin(length, self, length)

    def _twin(self, length: int, prefix: Self | None, shared: int) -> Self:
        assert length == len(self.ids) or (self.can_rewind and length < len(self.ids))
        twin = copy.copy(self)
        twin.ids, twin.prefix, twin.shared = self.ids[:length], prefix if shared else None, shared
        twin._detach()
        return twin


def room_for(length: int) -> int:
    """Caches grow in steps, so that a token's share of the copying doesn't depend on their length."""
    return length + length // 2


class CachePool:
    """Caches of finished work, least recently used first, within a bound on their bytes and number."""

    MAX_CACHES = 32
    _CHEAP_TO_LOSE = 32  # tokens; a cache that would lose more by rewinding is copied instead

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._sizes: dict[Cache, int] = {}
        self._lock = threading.RLock()  # the garbage collector may close abandoned work, which calls `put`, at any time

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def take(self, ids: Sequence[int], owner: str | None) -> Cache | None:
        """A cache that has read as long a start of `ids` as possible. It is the caller's alone."""
        with self._lock:
            usable = {cache: _usable_length(cache, ids) for cache in list(self._sizes) if cache.owner == owner}
            best = max(usable, key=lambda cache: (usable[cache], -len(cache.ids)), default=None)
            if best is None or not usable[best]:
                return None
            size = self._sizes.pop(best, None) or best.size
            if len(best.ids) - usable[best] <= self._CHEAP_TO_LOSE:
                best.rewind(usable[best])
                return best
            self._sizes[best] = size
            return best.copy(usable[best])

    def put(self, cache: Cache) -> None:
        size = cache.size
        if not 0 < size <= self.max_bytes:
            return
        with self._lock:
            self._sizes[cache] = size
            while self.size > self.max_bytes or len(self._sizes) > self.MAX_CACHES:
                del self._sizes[next(iter(self._sizes))]

    def clear(self) -> None:
        with self._lock:
            self._sizes.clear()


def _usable_length(cache: Cache, ids: Sequence[int]) -> int:
    length = shared_length(cache.ids, ids)
    return length if length == len(cache.ids) or cache.can_rewind else 0
