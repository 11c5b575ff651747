"""Key-value caches: one that grows in place and rewinds, and a bounded pool of them for reuse."""

import copy
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from viz.core.trace import shared_length

_SPARE_POSITIONS = 256


class GrowingLayer(DynamicLayer):
    """Writes into spare room, where transformers' layer copies its whole history for each token.

    A sliding window shows only its last positions but keeps them all, so that it too can rewind.
    """

    def __init__(self, window: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sliding_window = window
        self.is_sliding = window is not None
        self.length = 0
        self.buffers: list[torch.Tensor] = []  # keys and values, each [batch, heads, room, width]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        key_room, value_room, self.keys, self.values = self.extend(key_states, value_states)
        key_room.copy_(key_states)
        value_room.copy_(value_states)
        return self.keys, self.values

    def extend(self, key_states: torch.Tensor, value_states: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Where to copy new keys and values of this shape, and the keys and values that are then in view."""
        start, count = self.length, key_states.shape[2]
        if not self.buffers:
            self.buffers, self.is_initialized = [key_states[:, :, :0], value_states[:, :, :0]], True
        if start + count > self.buffers[0].shape[2]:
            self._move((start + count) * 3 // 2)
        visible, first = self.get_mask_sizes(count)
        self.length += count
        keys, values = self.buffers
        rooms = keys.narrow(2, start, count), values.narrow(2, start, count)
        return *rooms, keys.narrow(2, first, visible), values.narrow(2, first, visible)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = max(0, self.length - self.sliding_window + 1) if self.sliding_window else 0
        return self.length + query_length - first, first

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self._move(self.length, beam_idx.tolist())

    def copy(self, length: int) -> "GrowingLayer":
        twin = copy.copy(self)
        twin.length = min(length, self.length)
        twin._move(twin.length)
        return twin

    def _move(self, room: int, rows: Sequence[int] | None = None) -> None:
        moved = []
        for old in self.buffers:
            sources = range(len(old)) if rows is None else rows
            new = old.new_empty(len(sources), old.shape[1], room + _SPARE_POSITIONS, old.shape[3])
            for target, source in enumerate(sources):
                new[target, :, : self.length] = old[source, :, : self.length]
            moved.append(new)
        self.buffers, self.keys, self.values = moved, None, None


def new_state(config: Any) -> Any:
    state = DynamicCache(config=config)
    state.layers = [
        GrowingLayer(getattr(layer, "sliding_window", None))
        if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
        else layer
        for layer in state.layers
    ]
    return state


class SharedStart:
    """A batch's state for the fused forward pass. What its rows have in common is held, and read, only once."""

    def __init__(self, start: Any) -> None:
        self._start_length: int = start.get_seq_length()
        self.start = [[buffer[0, :, : layer.length] for buffer in layer.buffers] for layer in start.layers]
        self.layers = [GrowingLayer(None) for _ in start.layers]

    def get_seq_length(self) -> int:
        return self._start_length + self.layers[0].length

    def reorder_cache(self, rows: torch.Tensor) -> None:
        for layer in self.layers:
            layer.reorder_cache(rows)


@dataclass(eq=False)
class Cache:
    """The ids that each row of a batch has read, and the model's state after them (None if it keeps none)."""

    state: Any
    rows: list[list[int]] = field(default_factory=lambda: [[]])
    owner: str | None = None

    @property
    def ids(self) -> list[int]:
        return self.rows[0]

    @property
    def can_rewind(self) -> bool:
        """A recurrent or convolutional layer can't: its state is a summary of the past."""
        return self.state is None or all(isinstance(layer, GrowingLayer) for layer in self.state.layers)

    @property
    def size(self) -> int:
        return _tensor_bytes([vars(layer) for layer in self.state.layers]) if self.state is not None else 0

    def rewind(self, length: int) -> None:
        if length == len(self.ids):
            return
        assert self.can_rewind
        self.rows = [ids[:length] for ids in self.rows]
        for layer in self.state.layers if self.state is not None else ():
            layer.length = length

    @torch.inference_mode()
    def copy(self, length: int) -> "Cache":
        assert self.can_rewind or length == len(self.ids)
        state = copy.copy(self.state)
        if state is not None:
            state.layers = [
                layer.copy(length) if isinstance(layer, GrowingLayer) else copy.deepcopy(layer)
                for layer in state.layers
            ]
        return Cache(state, [ids[:length] for ids in self.rows])

    @torch.inference_mode()
    def select(self, rows: Sequence[int]) -> None:
        """Repeat or drop rows of the batch."""
        self.rows = [list(self.rows[row]) for row in rows]
        if self.state is not None:
            self.state.reorder_cache(torch.tensor(rows))


def _tensor_bytes(nest: Any) -> int:
    def storages(value: Any) -> dict[int, int]:
        if isinstance(value, torch.Tensor):
            return {value.untyped_storage().data_ptr(): value.untyped_storage().nbytes()}
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return {address: size for part in parts for address, size in storages(part).items()}

    return sum(storages(nest).values())


class CachePool:
    """Caches of finished work, least recently used first, within a bound on their bytes and number."""

    MAX_CACHES = 32
    _CHEAP_TO_LOSE = 32  # tokens; a cache that would lose more by rewinding is copied instead

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._sizes: dict[Cache, int] = {}
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def take(self, ids: Sequence[int], owner: str | None = None) -> Cache | None:
        """A cache that has read as long a start of `ids` as possible. It is the caller's alone."""
        with self._lock:
            usable = {cache: _usable_length(cache, ids) for cache in self._sizes if cache.owner == owner}
            best = max(usable, key=lambda cache: (usable[cache], -len(cache.ids)), default=None)
            if best is None or not usable[best]:
                return None
            size = self._sizes.pop(best)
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
