"""Reads a checkpoint's embedding tensors and nothing else, and widens a few thousand rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from viz.backends.local.source import Source
from viz.backends.model import Progress
from viz.core.errors import ModelError

_ROWS_AT_ONCE = 2048
Rows = NDArray[np.float64]


@dataclass
class Stored:
    """A tensor in the type that its file has."""

    tensor: Any
    shape: list[int]

    def rows(self, start: int, end: int) -> Rows:
        rows: Rows = self.tensor[start : min(end, self.shape[0])].cpu().double().numpy()
        return rows

    def measure(self, of_rows: Callable[[Rows], Rows]) -> Rows:
        starts = range(0, self.shape[0], _ROWS_AT_ONCE)
        return np.concatenate([of_rows(self.rows(start, start + _ROWS_AT_ONCE)) for start in starts], axis=-1)


@dataclass
class Embeddings:
    input: Stored
    output: Stored
    bias: Stored | None

    @property
    def tied(self) -> bool:
        return self.input is self.output


def read_embeddings(source: Source, progress: Progress | None) -> Embeddings:
    skeleton = source.base.skeleton
    names = {module: name.rpartition(".")[2] for name, module in skeleton.named_modules()}
    table, head = skeleton.get_input_embeddings(), skeleton.get_output_embeddings()
    # Files spell the path to a layer in several ways, but agree on the layer's own name.
    table_names, head_names = {names[table]}, {names.get(head, ""), "lm_head", "embed_out"}

    def is_wanted(key: str) -> bool:
        return not (table_names | head_names).isdisjoint(key.split(".")[-2:-1])

    def is_in_either(key: str) -> bool:
        return not (table_names | head_names).isdisjoint(key.split("."))

    if source.base is not source and any(source.tensors(is_in_either, progress)):
        raise _unreadable(source, "the adapter changes them. Merge it into its base model first")
    found = [(key, Stored(rows, shape)) for key, rows, shape in source.base.tensors(is_wanted, progress)]

    def find(layer_names: set[str], part: str, shape: torch.Size) -> Stored | None:
        endings = {(name, part) for name in layer_names}
        fitting = (
            stored for key, stored in found if tuple(key.split(".")[-2:]) in endings and stored.shape == [*shape]
        )
        return next((stored for stored in fitting if stored.tensor[0:1].dtype.itemsize > 1), None)

    inputs = find(table_names, "weight", table.weight.shape)
    outputs = find(head_names, "weight", head.weight.shape) if head else None
    if head and head.weight is table.weight:
        inputs = outputs = inputs or outputs
    if not (inputs and outputs):
        raise _unreadable(source, "they are quantised, or stored in an unusual form. Audit the original checkpoint")
    return Embeddings(inputs, outputs, find(head_names, "bias", head.weight.shape[:1]))


def _unreadable(source: Source, reason: str) -> ModelError:
    return ModelError(f"{source.name} can't be audited, as its embeddings can't be read: {reason}.")
