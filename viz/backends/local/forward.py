"""What a forward pass takes and gives. There are two kinds: the fused one, and transformers' own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from viz.backends.local.cache import Cache
from viz.core.sampling import Logits

# What a model's state can take in once it has some: any number of ids, one at a time (Mamba), or it keeps none.
Memory = Literal["chunks", "steps", "none"]


@dataclass(frozen=True, eq=False)
class Row:
    """Ids to append to a cache. The rows of a batch may differ in every way, but no two have the same cache."""

    cache: Cache
    ids: Sequence[int]
    keep: int = 1  # how many of the last ids need logits
    masked: range = range(0)  # earlier positions that these ids don't attend to; it needs `can_mask`
    is_decoding: bool = False  # a running reply's next step, which never waits behind other work


class Forward(ABC):
    memory: Memory = "chunks"
    can_mask = True
    rope_switch: int | None = None  # past this length, Phi-3 and its kin rotate all positions anew, earlier ones too
    # How many ids of prompts and scoring go in a pass. Alone: enough to be efficient, while logits take megabytes.
    # Beside a reply: about as many as take the time of one read of the weights, which the reply needs anyway.
    chunk_length = 192
    slice_length = 11

    @abstractmethod
    def new_cache(self) -> Cache: ...

    @abstractmethod
    def __call__(self, rows: Sequence[Row]) -> list[Logits]:
        """For one of the `batches`: each row's logits [keep, vocabulary]. If it fails, no cache has changed."""

    def batches(self, rows: Sequence[Row]) -> list[list[Row]]:
        """The rows, in groups that can each go in one call."""
        return [list(rows)]

    def draft_forward(self) -> Forward | None:
        """A quicker, inexact pass on the same caches, if one is worth using. Asked at each step that could use it."""
        return None

    def can_keep(self, length: int) -> bool:
        """Whether the state after `length` ids is still right once some of them are taken back."""
        return self.rope_switch is None or length <= self.rope_switch
