"""One sequence's cache for transformers' forward pass, and the batch that several of them make for a pass."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DummyLayer, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from viz.backends.local.cache import Cache, room_for

_KV_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer)


class GeneralCache(Cache):
    """Attention's keys and values grow in place, and all are kept even under a sliding window, so they can rewind.

    Any other layer, such as a recurrent one, holds a summary of the past. That can't rewind, and is never changed:
    each pass replaces it, so copies share it.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        """`layers` are those of an empty cache of transformers'. A dummy stands where a layer reads another's."""
        super().__init__()
        self.kv: dict[int, list[Tensor]] = {}  # by layer: keys and values, each [heads, room, width]
        self.states = {
            index: layer for index, layer in enumerate(layers) if type(layer) not in (*_KV_LAYERS, DummyLayer)
        }
        self.can_rewind = not self.states

    @property
    def size(self) -> int:
        tensors = _tensors([self.kv, *map(vars, self.states.values())])
        return sum(tensor.untyped_storage().nbytes() for tensor in tensors)

    def _detach(self) -> None:
        self.kv = {index: [part[:, : self.own_length].clone() for part in pair] for index, pair in self.kv.items()}

    def write(self, layer: int, new: Sequence[Tensor]) -> None:
        """Keys and values [heads, count, width], after those of `ids`."""
        start, end = self.own_length, self.own_length + new[0].shape[1]
        pair = self.kv.setdefault(layer, [part[:, :0] for part in new])
        for place, (part, added) in enumerate(zip(pair, new, strict=True)):
            if end > part.shape[1]:
                grown = added.new_empty(len(added), room_for(end), added.shape[2])
                grown[:, :start] = part[:, :start]
                pair[place] = grown
            pair[place][:, start:end] = added

    def read(self, layer: int, place: int, start: int, end: int) -> list[Tensor]:
        """The keys (`place` 0) or the values (1) of those positions, in one piece or two."""
        own = self.kv[layer][place][:, max(start - self.shared, 0) : end - self.shared]
        return [self.prefix.kv[layer][place][:, start : self.shared], own] if self.prefix else [own]


class Batch(DynamicCache):
    """The caches side by side, as `generate()` would have them: shorter pasts are padded on the left."""

    def __init__(self, template: DynamicCache, caches: Sequence[GeneralCache], counts: Sequence[int]) -> None:
        """`counts` says how many of each row's new positions are real; the rest pad it on the right."""
        vars(self).update(vars(template))
        self._caches = caches
        self.past = max(len(cache.ids) for cache in caches)
        self.layers = list(template.layers)
        for index, layer in enumerate(template.layers):
            if type(layer) in _KV_LAYERS:
                self.layers[index] = _BatchLayer(index, getattr(layer, "sliding_window", None), caches, counts)
            elif index in caches[0].states:
                self.layers[index] = _combine([cache.states[index] for cache in caches], torch.cat)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.past if layer_idx in self._caches[0].states else super().get_seq_length(layer_idx)

    def hand_back_states(self) -> None:
        for row, cache in enumerate(self._caches):

            def own_part(whole: list[Tensor], row: int = row) -> Tensor:
                return whole[0] if len(self._caches) == 1 else whole[0][row : row + 1].clone()

            cache.states = {index: _combine([self.layers[index]], own_part) for index in cache.states}


class _BatchLayer(DynamicLayer):
    def __init__(self, index: int, window: int | None, caches: Sequence[GeneralCache], counts: Sequence[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sliding_window, self.is_sliding = window, window is not None
        self._index, self._caches, self._counts = index, caches, counts
        self._length = max(len(cache.ids) for cache in caches)
        self.is_initialized = self._length > 0

    def get_seq_length(self) -> int:
        return self._length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = max(0, self._length - self.sliding_window + 1) if self.sliding_window else 0
        return self._length + query_length - first, first

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        for cache, count, keys, values in zip(self._caches, self._counts, key_states, value_states, strict=True):
            cache.write(self._index, [keys[:, :count], values[:, :count]])
        visible = self._in_view(0, key_states), self._in_view(1, value_states)
        self._length += key_states.shape[2]
        self.is_initialized = True
        return visible

    def _in_view(self, place: int, new: Tensor) -> Tensor:
        visible, first = self.get_mask_sizes(new.shape[2])
        if len(self._caches) == 1 and not self._caches[0].prefix:
            return self._caches[0].read(self._index, place, first, first + visible)[0][None]
        padded = new.new_zeros(len(new), new.shape[1], visible, new.shape[3])
        for row, (cache, count) in enumerate(zip(self._caches, self._counts, strict=True)):
            padding = self._length - len(cache.ids)
            column = max(padding - first, 0)
            for piece in cache.read(self._index, place, max(first - padding, 0), len(cache.ids) + count):
                padded[row, :, column : column + piece.shape[1]] = piece
                column += piece.shape[1]
        return padded


def _combine(layers: Sequence[Any], join: Callable[[list[Tensor]], Tensor]) -> Any:
    """A copy of the first of these like layers, in which each batched tensor is `join` of all of theirs."""

    def combined(values: list[Any]) -> Any:
        first = values[0]
        if isinstance(first, dict):
            return {key: combined([value[key] for value in values]) for key in first}
        if isinstance(first, list):
            return [combined(list(column)) for column in zip(*values, strict=True)]
        if isinstance(first, Tensor):
            return join(values) if first.ndim else first.clone()
        return first

    layer = copy.copy(layers[0])
    vars(layer).update(combined([vars(one) for one in layers]))
    return layer


def _tensors(nest: Any) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, dict | list):
        for part in nest.values() if isinstance(nest, dict) else nest:
            yield from _tensors(part)
