"""Two ways to advance several replies to one prompt in a single pass."""

from typing import cast

import numpy as np

from viz.backends.local.cache import Cache
from viz.backends.local.network import Network
from viz.sampling import Logits


class RowBatch:
    """Each reply has a copy of the prompt's cache. This works for any model."""

    def __init__(self, network: Network, prompt: Cache) -> None:
        self._network = network
        self._cache = prompt.copy(len(prompt.ids))
        self._rows: dict[int, int] = {}

    def feed(self, next_ids: dict[int, int]) -> Logits:
        """Takes an id for each reply that goes on, by the reply's number, and gives a row of logits for each."""
        if len(next_ids) != len(self._rows):
            self._cache.select([self._rows.get(reply, 0) for reply in next_ids])
            self._rows = {reply: row for row, reply in enumerate(next_ids)}
        return self._network.feed(self._cache, [[token_id] for token_id in next_ids.values()])[:, 0]


class TreeBatch:
    """The replies' ids lie mingled after one copy of the prompt, and each sees only the prompt and its own."""

    _PROMPT = -1

    def __init__(self, network: Network, prompt: Cache) -> None:
        self._network = network
        self._cache = prompt
        self._owners = np.full(len(prompt.ids), self._PROMPT)  # of each place in the cache

    def feed(self, next_ids: dict[int, int]) -> Logits:
        replies = np.array(list(next_ids))
        self._owners = np.append(self._owners, replies)
        sight = (self._owners == self._PROMPT) | (self._owners == replies[:, None])
        return cast(Logits, self._network.feed(self._cache, [list(next_ids.values())], len(replies), sight)[0])
