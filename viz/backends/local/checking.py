"""Chooses the fastest forward pass that gives the same numbers as the model's own does without a cache."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, get_args

import numpy as np

from viz.backends.local import layers
from viz.backends.local.forward import Forward, Memory, Row
from viz.backends.local.fused import FusedForward
from viz.backends.local.general import Batching, GeneralForward
from viz.backends.local.layouts import find_layout
from viz.backends.local.placement import Placement
from viz.backends.local.source import PROBE, not_causal
from viz.backends.local.vocabulary import Vocabulary
from viz.core.sampling import Logits

logger = logging.getLogger(__name__)

_PROBE_LENGTH = 6
# Where each of two probes is cut, to feed them as generating would: a prompt, one token, and then a follow-up.
_EVEN_CUTS, _RAGGED_CUTS = [(0, 3, 4, 6), (0, 3, 4, 6)], [(0, 3, 4, 6), (0, 2, 3, 5)]


def fastest_forward(
    name: str, model: Any, placement: Placement, vocabulary: Vocabulary, general: type[GeneralForward] = GeneralForward
) -> tuple[Forward, int]:
    """Also returns how many logits the model gives. A subclass as `general` rules the fused pass out."""
    probe = (vocabulary.encode(PROBE) * _PROBE_LENGTH)[:_PROBE_LENGTH]
    probes = [probe, probe[::-1]]
    plain = general(model, placement.device)
    expected = _run(plain, [Row(plain.new_cache(), ids, keep=len(ids)) for ids in probes])
    tolerance = float(expected[0][expected[0] > -1e4].std()) * (0.01 if placement.is_exact else 0.5)
    for build in _candidates(model, placement, general):
        try:
            if (forward := build()) and _agrees(forward, probes, expected, tolerance):
                return forward, expected[0].shape[-1]
        except Exception:  # whatever the fault, the next is plainer
            logger.info("A form of the model failed its check", exc_info=True)
    raise not_causal(name)


def _candidates(
    model: Any, placement: Placement, general: type[GeneralForward]
) -> Iterator[Callable[[], Forward | None]]:
    if general is GeneralForward and placement.is_exact and placement.device.type == "cpu" and layers.kernel_works():
        yield lambda: FusedForward(layout) if (layout := find_layout(model)) else None
    for memory in get_args(Memory):
        for batching in get_args(Batching):
            yield partial(general, model, placement.device, memory, batching)


def _run(forward: Forward, rows: list[Row]) -> list[Logits]:
    """Not through the scheduler, which might cut the rows elsewhere than the check means to."""
    results = {
        row: logits for batch in forward.batches(rows) for row, logits in zip(batch, forward(batch), strict=True)
    }
    return [results[row] for row in rows]


def _agrees(forward: Forward, probes: list[list[int]], expected: list[Logits], tolerance: float) -> bool:
    cuts = _EVEN_CUTS if isinstance(forward, GeneralForward) and forward.batching != "ragged" else _RAGGED_CUTS
    caches = [forward.new_cache() for _ in probes]
    for part in range(3):
        parts = [slice(*own[part : part + 2]) for own in cuts]
        rows = [Row(cache, ids[own], keep=len(ids[own])) for cache, ids, own in zip(caches, probes, parts, strict=True)]
        for found, logits, own in zip(_run(forward, rows), expected, parts, strict=True):
            if not np.allclose(found, logits[own], rtol=1e-4, atol=tolerance):
                return False
    return True
