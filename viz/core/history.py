"""The tokens before a position, as the sampler's penalties need them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float32]


class History:
    """One for each reply. Each token is counted once, when a penalty first asks, so no step reads it all again."""

    def __init__(self, ids: Iterable[int] = (), reply_length: int = 0) -> None:
        """The last `reply_length` of `ids` are the reply's. The window on a long text may hold fewer than that."""
        self.ids = list(ids)
        self.reply_length = reply_length
        self._all = _Tally(self.ids, 0)
        self._reply = _Tally(self.ids, max(len(self.ids) - reply_length, 0))

    def __len__(self) -> int:
        return len(self.ids)

    def append(self, token_id: int) -> None:
        self.ids.append(token_id)
        self.reply_length += 1

    def counts(self, size: int) -> Counts:
        """How often each id of a vocabulary of this size is in the prompt and the reply."""
        return self._all.counts(size)

    def reply_counts(self, size: int) -> Counts:
        return self._reply.counts(size)


class _Tally:
    def __init__(self, ids: list[int], start: int) -> None:
        self._ids = ids
        self._next = start
        self._counts: Counts | None = None

    def counts(self, size: int) -> Counts:
        if self._counts is None:
            self._counts = np.zeros(size, np.float32)
        np.add.at(self._counts, np.array(self._ids[self._next :], np.intp), 1)
        self._next = len(self._ids)
        return self._counts
