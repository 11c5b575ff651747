"""Feeds ids to a model and hands back logits, reusing what earlier work has already read. Any thread may call it."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from viz.backends.local.cache import Cache, CachePool
from viz.backends.local.forward import Forward, Row
from viz.backends.local.scheduler import SCHEDULER
from viz.core.errors import InputError, ModelError
from viz.core.sampling import Logits

_REREAD_CHUNK = 512  # for a model that reads from the very start for any chunk: only the logits' size bounds one
_USE_LESS = "Use a shorter text, fewer replies at once, or a smaller model."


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
    def __init__(self, forward: Forward, pool: CachePool, mapped_files: Iterable[Path] = ()) -> None:
        self.forward = forward
        self.pool = pool
        self._visitor: str | None = None
        self._mapped_files = {path: path.stat() for path in mapped_files}

    def for_visitor(self, name: str) -> Network:
        view = copy.copy(self)
        view._visitor = name
        return view

    @contextmanager
    def borrow(self, ids: Sequence[int], *, keep: bool = True) -> Iterator[Cache]:
        """A cache that has read some start of `ids`. If `keep`, it joins the pool, unless the work failed.

        Its forks are good until the block ends.
        """
        with explaining_memory(_USE_LESS):
            cache = self.pool.take(ids, self._visitor) or self.forward.new_cache()
            try:
                yield cache
            except GeneratorExit:
                self._give_back(cache)
                raise
            except InputError:
                raise
            except Exception:
                self.pool.clear()  # frees memory, in case that was the cause
                raise
            if keep:
                self._give_back(cache)

    def _give_back(self, cache: Cache) -> None:
        if self.forward.can_keep(len(cache.ids)):
            cache.owner = self._visitor
            self.pool.put(cache)

    def run(self, rows: Sequence[Row]) -> list[Logits]:
        """Each row's logits [keep, vocabulary]. It returns when all are done, so about `chunk_length` ids is enough."""
        assert all(0 <= row.keep <= len(row.ids) > 0 for row in rows)
        assert all(self.forward.can_mask and row.masked.stop <= len(row.cache.ids) for row in rows if row.masked)
        self._check_files()
        with explaining_memory(_USE_LESS):
            return SCHEDULER.run(self.forward, rows)

    def _check_files(self) -> None:
        """Mapped weights change with their file. One that was deleted or replaced lives on as it was."""
        for path, then in self._mapped_files.items():
            with suppress(OSError):
                now = path.stat()
                if now.st_ino == then.st_ino and (now.st_mtime_ns, now.st_size) != (then.st_mtime_ns, then.st_size):
                    raise ModelError(f"{path.name} was overwritten while its model was in use. Load the model again.")

    def prefill(self, cache: Cache, ids: Sequence[int]) -> Iterator[None]:
        """Read the rest of `ids`, which need no logits."""
        for _ in self.read(cache, ids, len(ids)):
            yield

    def read(self, cache: Cache, ids: Sequence[int], first: int) -> Iterator[Logits]:
        """Read the rest of `ids` in chunks, and yield each chunk's logits [position, id] from position `first` on."""
        while (start := len(cache.ids)) < len(ids):
            end = min(self._chunk_end(start, first), len(ids))
            if (switch := self.forward.rope_switch) and start < switch:
                end = min(end, switch)
            yield self.run([Row(cache, ids[start:end], keep=max(0, end - max(start, first)))])[0]

    def _chunk_end(self, start: int, first: int) -> int:
        if self.forward.memory == "chunks":
            return start + self.forward.chunk_length
        return start + 1 if self.forward.memory == "steps" and start > first else max(start, first) + _REREAD_CHUNK
