"""The records in which Python tells the compiled code what to do."""

from typing import Any

import numpy as np

Record = Any  # compiled code reads a record's fields as attributes

LINEAR, TRANSPOSED_LINEAR, RMS_NORM, LAYER_NORM, SWIGLU, GELU, TANH_GELU, GATHER, STORE, ATTEND, QUANTISE = range(11)


def _integers(*names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names]


# float32 activations, a row for each token. `stride` is the number of floats from one row to the next.
# Only the target of QUANTISE differs: it is int8, with a row for each output.
MATRIX = np.dtype(_integers("address", "rows", "width", "stride"))

OPERATION = np.dtype(
    [
        *_integers("kind"),
        *_integers("waits"),  # for all earlier operations to end
        *_integers("source", "other", "target", "rope"),  # indexes of matrices
        *_integers("weight", "encoding", "scales", "bias"),  # addresses, or 0 for none
        *_integers("adds"),  # to what the target holds
        *_integers("layer", "heads", "kv_heads", "head_width", "head_stride"),
        ("epsilon", np.float64),
        ("scale", np.float64),
    ]
)

# A few consecutive tokens of one sequence, and where that sequence's keys and values are.
SPAN = np.dtype(
    [
        *_integers("first", "count"),  # rows of the activations
        *_integers("position"),  # of the first token
        *_integers("shared", "prefix", "prefix_room"),  # how many positions are in the prefix; its address and room
        *_integers("cache", "cache_room"),  # the same for the positions after those
        *_integers("masked_start", "masked_end"),  # positions that these tokens don't attend to
    ]
)
