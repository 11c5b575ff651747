"""Feeds ids to a model and hands back logits, reusing what earlier work has already read."""

import copy
import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from viz.backends.local import TORCH_LOCK
from viz.backends.local.cache import Cache, CachePool, SharedStart, new_state
from viz.backends.local.llama import FusedLlama
from viz.core.errors import ModelError
from viz.core.sampling import Logits

# (ids [batch, count], state or None, how many of the last positions need logits) -> logits [batch, keep, vocabulary]
Forward = Callable[[Tensor, Any, int], Tensor]

# What a model's state can take in once it has some: any number of ids, one at a time (Mamba), or it keeps none.
Memory = Literal["chunks", "steps", "none"]

# Small enough on a CPU that other visitors get their turn, and that logits take megabytes rather than gigabytes.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 168, 512
_WORTH_SHARING = 256  # ids; a shorter prompt is quicker copied to each row of a batch
_USE_LESS = "Use a shorter text, fewer replies at once, or a smaller model."


def general_forward(model: Any) -> Forward:
    """The model's own forward pass, so that soft caps, scalings and other family traits all apply."""
    accepted = inspect.signature(model.forward).parameters
    # No row is ever padded on the left, and looking for padding would wait on the device.
    model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None

    def forward(ids: Tensor, state: Any, keep: int) -> Tensor:
        options = {"cache": state, "use_cache": state is not None, "logits_to_keep": keep}
        logits: Tensor = model(ids, **{name: value for name, value in options.items() if name in accepted}).logits
        return logits[:, -keep:]

    return forward


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an exception type of its own for this.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "memory" in str(error).lower():
            raise ModelError(f"Ran out of memory. {advice}") from error
        raise


class Network:
    def __init__(self, forward: Forward, config: Any, device: torch.device, memory: Memory = "chunks") -> None:
        self.device = device
        self.pool = CachePool(0)
        self.memory = memory
        self._visitor: str | None = None
        self._forward = forward
        self._config = config
        rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
        # Past this length, Phi-3's kind of model rotates every position differently, the earlier ones too.
        self._rope_switch = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None

    @property
    def chunk_length(self) -> int:
        return _CPU_CHUNK if self.device.type == "cpu" else _ACCELERATOR_CHUNK

    def for_visitor(self, name: str) -> "Network":
        view = copy.copy(self)
        view._visitor = name
        return view

    def new_cache(self) -> Cache:
        return Cache(new_state(self._config) if self.memory != "none" else None)

    @contextmanager
    def borrow(self, ids: Sequence[int], *, keep: bool = True) -> Iterator[Cache]:
        """A cache that has read some start of `ids`. If `keep`, it joins the pool, unless the work failed."""
        with explaining_memory(_USE_LESS):
            cache = self.pool.take(ids, self._visitor) or self.new_cache()
            try:
                yield cache
            except GeneratorExit:
                self._give_back(cache)
                raise
            except Exception:
                self.pool.clear()  # frees memory, in case that was the cause
                raise
            if keep:
                self._give_back(cache)

    def fork(self, opening: Sequence[int], count: int) -> Generator[None, None, Cache]:
        """A cache of `count` rows that have each read `opening`, which is worked through only once."""
        if not opening:
            return Cache(self.new_cache().state, [[] for _ in range(count)])
        with self.borrow(opening) as cache:
            for _ in self.read(cache, opening, len(opening)):
                yield
            forked = cache.copy(len(opening))
            forked.select([0] * count)
            return forked

    def offshoot(self, cache: Cache) -> Cache:
        """A cache that goes on from `cache` an id at a time, in any number of rows. `cache` must stay as it is."""
        if not isinstance(self._forward, FusedLlama) or cache.state is None or len(cache.ids) < _WORTH_SHARING:
            return cache.copy(len(cache.ids))
        return Cache(SharedStart(cache.state), [list(cache.ids)])

    def _give_back(self, cache: Cache) -> None:
        if self.can_keep(len(cache.ids)):
            cache.owner = self._visitor
            self.pool.put(cache)

    def can_keep(self, length: int) -> bool:
        """Whether the state after `length` ids is still right once some of them are taken back."""
        return self._rope_switch is None or length <= self._rope_switch

    def feed(self, cache: Cache, rows: Sequence[Sequence[int]], keep: int = 1) -> Logits:
        """Append ids to each row of `cache`. Returns logits [row, position, id] for the last `keep` positions."""
        past = len(cache.ids)
        for ids, new in zip(cache.rows, rows, strict=True):
            ids += new
        if cache.state is None:
            rows = cache.rows
        elif self.can_keep(past) != self.can_keep(len(cache.ids)) or (self.memory == "steps" and len(rows[0]) > 1):
            cache.state, rows = new_state(self._config), cache.rows
        return self.run(rows, cache.state, keep)

    def run(self, rows: Sequence[Sequence[int]], state: Any, keep: int) -> Logits:
        with TORCH_LOCK, torch.inference_mode(), explaining_memory(_USE_LESS):
            logits = self._forward(torch.tensor(rows, device=self.device), state, keep)
            return logits.float().cpu().numpy()  # the step's one wait on the device

    def _chunk_end(self, start: int, first: int) -> int:
        if self.memory == "chunks":
            return start + self.chunk_length
        # The others read from the very start for any chunk, so they get few: only the logits' size bounds one.
        return start + 1 if self.memory == "steps" and start > first else max(start, first) + _ACCELERATOR_CHUNK

    def read(self, cache: Cache, ids: Sequence[int], first: int) -> Iterator[Logits]:
        """Feed `ids` in chunks, and yield each chunk's logits [position, id] from position `first` on."""
        while (start := len(cache.ids)) < len(ids):
            end = min(self._chunk_end(start, first), len(ids))
            if self._rope_switch and start < self._rope_switch:
                end = min(end, self._rope_switch)
            wanted = end - max(start, first)
            logits = self.feed(cache, [ids[start:end]], max(wanted, 1))[0]
            yield logits if wanted > 0 else np.empty((0, 0), np.float32)
