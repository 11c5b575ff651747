"""The fused forward pass: a whole batch of ragged rows in one call of the kernel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from viz.backends.local.cache import Cache, room_for
from viz.backends.local.forward import Forward, Row
from viz.backends.local.kernel.execution import aligned_floats
from viz.backends.local.kernel.intrinsics import LANES
from viz.backends.local.layouts import Layout
from viz.backends.local.placement import free_memory
from viz.core.sampling import Logits

# An int8 copy of a model drafts for it. Smaller models gain too little, and a short reply wouldn't repay making it.
# With vectors narrower than AVX-512's, checking the guesses costs what they save.
_INT8_FROM_BYTES = 2 * 10**9 if LANES >= 16 else math.inf
_STEPS_BEFORE_INT8 = 64
_SPARE_POSITIONS = 128


class FusedCache(Cache):
    """Laid out as kernel/attention.py says."""

    def __init__(self, parts: int, head_width: int) -> None:
        super().__init__()
        self.room = 0
        self.storage = aligned_floats(parts, 0)
        self._head_width = head_width

    @property
    def size(self) -> int:
        return self.storage.nbytes

    def make_room(self, more: int) -> None:
        if self.own_length + more > self.room:
            is_long_lived = self.room and not self.prefix  # most others are one of many, and are never extended
            self._move(room_for(self.own_length + more) + (_SPARE_POSITIONS if is_long_lived else 0))

    def _detach(self) -> None:
        self._move(self.own_length + 1 if self.own_length else 0)

    def _move(self, room: int) -> None:
        room, used = _whole_blocks(room), _whole_blocks(self.own_length) * self._head_width
        storage = aligned_floats(len(self.storage), room * self._head_width)
        storage[:, :used] = self.storage[:, :used]
        self.storage, self.room = storage, room


def _whole_blocks(positions: int) -> int:
    return -(-positions // LANES) * LANES


class FusedForward(Forward):
    slice_length = 4  # with one reply, that fills a tile

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._program = layout.program
        self._lone_steps = 0
        self._int8: FusedForward | None = None

    def draft_forward(self) -> FusedForward | None:
        self._lone_steps += 1
        if self._lone_steps == _STEPS_BEFORE_INT8:
            size = self._program.quantisable_bytes
            # Mapped weights count as free memory, so this leaves room for them, the copy, and a cache.
            if size >= _INT8_FROM_BYTES and free_memory(torch.device("cpu")) >= 2 * size:
                self._int8 = FusedForward(replace(self._layout, program=self._program.quantised()))
        return self._int8

    def new_cache(self) -> FusedCache:
        return FusedCache(2 * self._program.layers * self._program.heads.kv, self._program.heads.width)

    def __call__(self, rows: Sequence[Row]) -> list[Logits]:
        ids: list[int] = []
        positions: list[int] = []
        kept: list[int] = []
        spans: list[tuple[int, ...]] = []
        for row in rows:
            assert isinstance(row.cache, FusedCache)
            row.cache.make_room(len(row.ids))
        for row in rows:
            spans += self._spans(row, len(ids))
            ids += row.ids
            positions += range(len(row.cache.ids), len(row.cache.ids) + len(row.ids))
            kept += range(len(ids) - row.keep, len(ids))
        hidden, rope = self._embed(ids, positions), self._rope(positions)
        logits = np.empty((len(kept), self._layout.logit_count), np.float32)
        given = {"hidden": hidden.data_ptr(), "rope": rope.ctypes.data, "logits": logits.ctypes.data}
        self._program.run(len(ids), given, spans, kept)
        for row in rows:
            row.cache.ids += row.ids
        return [logits[start:end] for start, end in pairwise(accumulate((row.keep for row in rows), initial=0))]

    def _spans(self, row: Row, first: int) -> Iterator[tuple[int, ...]]:
        cache, prefix, length = row.cache, row.cache.prefix or row.cache, self._program.span_length
        assert isinstance(cache, FusedCache) and isinstance(prefix, FusedCache)
        where = (cache.shared, prefix.storage.ctypes.data, prefix.room, cache.storage.ctypes.data, cache.room)
        for start in range(0, len(row.ids), length):
            count = min(length, len(row.ids) - start)
            yield first + start, count, len(cache.ids) + start, *where, row.masked.start, row.masked.stop

    def _embed(self, ids: list[int], positions: list[int]) -> torch.Tensor:
        hidden = self._layout.token_table.index_select(0, torch.tensor(ids, device="cpu")).float()
        if self._layout.position_table is not None:
            hidden += self._layout.position_table.index_select(0, torch.tensor(positions, device="cpu"))
        return hidden

    def _rope(self, positions: list[int]) -> NDArray[np.float32]:
        if (rotary := self._layout.rotary) is None:
            return np.empty(0, np.float32)
        angles = np.array(positions, np.float32)[:, None] * rotary.inv_freq.numpy()
        rope: NDArray[np.float32] = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        return rope * np.float32(rotary.attention_scaling)
