"""The model's own forward pass, on any device, so that soft caps, scalings and other family traits all apply."""

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from viz.backends.local import TORCH_LOCK
from viz.backends.local.forward import Forward, Memory, Row
from viz.backends.local.general_cache import Batch, GeneralCache
from viz.core.sampling import Logits

# Which rows can share a pass: those with pasts of any length, those with pasts of one length, or no two.
Batching = Literal["ragged", "even", "none"]

_ACCELERATOR_CHUNK, _ACCELERATOR_SLICE = 512, 128
_FREE_PADDING = 32  # positions of padding that cost less than another pass would
_MAX_POSITIONS = 16_384  # in a batch, whose keys and values are gathered for one layer at a time


class GeneralForward(Forward):
    def __init__(self, model: Any, device: torch.device, memory: Memory = "none", batching: Batching = "even") -> None:
        self.memory, self.batching = memory, batching
        if device.type != "cpu":
            self.chunk_length, self.slice_length = _ACCELERATOR_CHUNK, _ACCELERATOR_SLICE
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            self.rope_switch = rope["original_max_position_embeddings"]
        self._model, self._device = model, device
        self._accepted = inspect.signature(model.forward).parameters
        self._template = DynamicCache(config=model.config) if memory != "none" else None
        self._attends = self._template is not None and not all(self._template.is_linear)
        self.can_mask = memory == "chunks" and batching == "ragged" and self.new_cache().can_rewind

    def new_cache(self) -> GeneralCache:
        return GeneralCache(self._template.layers if self._template is not None else ())

    def batches(self, rows: Sequence[Row]) -> list[list[Row]]:
        kinds: dict[Hashable, list[list[Row]]] = {}
        for row in sorted(rows, key=self._lengths):
            batches = kinds.setdefault(self._kind(row), [])
            if batches and self._is_worth_padding([*batches[-1], row]):
                batches[-1].append(row)
            else:
                batches.append([row])
        return [batch for batches in kinds.values() for batch in batches]

    def _lengths(self, row: Row) -> tuple[int, int]:
        """How many ids the pass must read for this row, and how many it has from the cache."""
        past = len(row.cache.ids)
        rereads = (
            self.memory == "none"
            or (self.memory == "steps" and len(row.ids) > 1)
            or self.can_keep(past) != self.can_keep(past + len(row.ids))
        )
        return (past + len(row.ids), 0) if rereads else (len(row.ids), past)

    def _kind(self, row: Row) -> Hashable:
        """Only rows of one kind can share a pass. Padding on the right would spoil a state that can't rewind."""
        if self.batching == "none":
            return row
        count, past = self._lengths(row)
        return (
            self.can_keep(past + count),
            bool(past) if self.batching == "ragged" else past,
            None if row.cache.can_rewind else count,
        )

    def _is_worth_padding(self, rows: list[Row]) -> bool:
        counts, pasts = zip(*map(self._lengths, rows), strict=True)
        padding: int = len(rows) * max(counts) - sum(counts)
        return padding <= _FREE_PADDING + sum(counts) // 4 and len(rows) * (max(counts) + max(pasts)) <= _MAX_POSITIONS

    def __call__(self, rows: Sequence[Row]) -> list[Logits]:
        read = [
            row if self._lengths(row)[1] else replace(row, cache=self.new_cache(), ids=[*row.cache.ids, *row.ids])
            for row in rows
        ]
        with TORCH_LOCK, torch.inference_mode():
            logits = self.logits(read).float().cpu().numpy()  # the pass's one wait on the device
        width, results = max(len(row.ids) for row in read), []
        for row, done, own_logits in zip(rows, read, logits, strict=True):
            done.cache.ids += done.ids
            vars(row.cache).update(vars(done.cache))
            end = len(own_logits) - (width - len(done.ids))
            results.append(own_logits[end - row.keep : end])
        return results

    def logits(self, rows: Sequence[Row]) -> Tensor:
        """[row, position, id], on the device, for as many of the last positions as any row needs."""
        caches = [row.cache for row in rows if isinstance(row.cache, GeneralCache)]
        counts = [len(row.ids) for row in rows]
        width = max(counts)
        keep = max(1, *(width - len(row.ids) + row.keep for row in rows))
        ids = torch.tensor([[*row.ids, *[0] * (width - len(row.ids))] for row in rows], device=self._device)
        batch = Batch(self._template, caches, counts) if self._template is not None else None
        options = {"cache": batch, "use_cache": batch is not None, "logits_to_keep": keep, **self._padding(rows, width)}
        logits: Tensor = self._model(
            ids, **{name: value for name, value in options.items() if name in self._accepted}
        ).logits
        if batch is not None:
            batch.hand_back_states()
        return logits[:, -keep:]

    def _padding(self, rows: Sequence[Row], width: int) -> dict[str, Tensor]:
        """Padding on the right needs no mask, as no real position looks there."""
        pasts = [len(row.cache.ids) for row in rows]
        if not self._attends or (len(set(pasts)) == 1 and not any(row.masked for row in rows)):
            return {}
        mask = torch.ones(len(rows), max(pasts) + width, dtype=torch.long)
        for row_mask, row, past in zip(mask, rows, pasts, strict=True):
            padding = max(pasts) - past
            row_mask[:padding] = 0
            row_mask[padding + row.masked.start : padding + row.masked.stop] = 0
        positions = [
            [past + min(column, len(row.ids) - 1) for column in range(width)]
            for row, past in zip(rows, pasts, strict=True)
        ]
        return {"attention_mask": mask.to(self._device), "position_ids": torch.tensor(positions, device=self._device)}
