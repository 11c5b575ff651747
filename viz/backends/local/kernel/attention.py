"""RoPE, writing to the KV cache, and causal attention over it.

A cache is float32 [layer, KV head, keys or values, room * head width]. Values lie position by position. Keys lie in
blocks of LANES positions, each block as [head width, LANES], so that one vector holds one channel of many keys.
"""

from viz.backends.local.kernel.intrinsics import FLOAT32, LANES, compiled, floats
from viz.backends.local.kernel.pointwise import Floats, exp, f32
from viz.backends.local.kernel.products import add_product
from viz.backends.local.kernel.records import Record

# The scores of this many queries against this many keys are held at once, and stay in the nearest caches.
QUERY_BLOCK, _KEY_BLOCK = 48, 192
_UNSEEN = -1e30


def scratch_size(queries: int, head_width: int) -> int:
    """The floats that `attend` works in: for each query its scores, itself, its output, and a few for the softmax."""
    return queries * (_KEY_BLOCK + 2 * head_width + 16)


@compiled
def _rotate(head: Floats, rope: Record, row: int) -> None:
    """A row of `rope` is the cosines and then the sines. Channels past its width stay as they are."""
    half = rope.width // 2
    cos, sin = floats(rope.address, row * rope.stride), floats(rope.address, row * rope.stride + half)
    for index in range(half):
        first, second = head[index], head[half + index]
        head[index] = first * cos[index] - second * sin[index]
        head[half + index] = second * cos[index] + first * sin[index]


@compiled
def _keys_and_values(operation: Record, cache: int, room: int, kv_head: int) -> tuple[int, int]:
    size = 4 * room * operation.head_width
    keys = cache + 2 * size * (operation.layer * operation.kv_heads + kv_head)
    return keys, keys + size


@compiled
def store(operation: Record, keys: Record, values: Record, rope: Record, span: Record, kv_head: int) -> None:
    width, column = operation.head_width, kv_head * operation.head_stride
    cached_keys, cached_values = _keys_and_values(operation, span.cache, span.cache_room, kv_head)
    for token in range(span.count):
        row, slot = span.first + token, span.position + token - span.shared
        key = floats(keys.address, row * keys.stride + column)
        value = floats(values.address, row * values.stride + column)
        _rotate(key, rope, row)
        key_slot = floats(cached_keys, (slot - slot % LANES) * width + slot % LANES)
        value_slot = floats(cached_values, slot * width)
        for index in range(width):
            key_slot[index * LANES] = key[index]
        for index in range(width):
            value_slot[index] = value[index]


@compiled
def attend(
    operation: Record, source: Record, target: Record, rope: Record, span: Record, kv_head: int, scratch: int
) -> None:
    """For all of a span's query heads that share one KV head, so that its keys and values are read once.

    The softmax is kept up a block of keys at a time, as in FlashAttention.
    """
    width, group = operation.head_width, operation.heads // operation.kv_heads
    count = span.count * group
    scores = scratch
    queries = scores + 4 * count * _KEY_BLOCK
    outputs = queries + 4 * count * width
    peaks, totals = floats(outputs, count * width), floats(outputs, count * (width + 1))
    for query in range(count):
        row, head = span.first + query // group, kv_head * group + query % group
        given = floats(source.address, row * source.stride + head * operation.head_stride)
        scaled, output = floats(queries, query * width), floats(outputs, query * width)
        for index in range(width):
            scaled[index], output[index] = given[index] * f32(operation.scale), 0
        _rotate(scaled, rope, row)
        peaks[query], totals[query] = _UNSEEN, 0

    start, end = 0, span.position + span.count
    while start < end:
        if start < span.shared:
            cache, room, slot, length = span.prefix, span.prefix_room, start, span.shared - start
        else:
            cache, room, slot, length = span.cache, span.cache_room, start - span.shared, end - start
        length = min(length, _KEY_BLOCK)
        padded = -(-length // LANES) * LANES
        keys, values = _keys_and_values(operation, cache, room, kv_head)
        for index in range(count * padded):
            floats(scores, 0)[index] = 0
        add_product(
            FLOAT32, (count, width, padded), (queries, 4 * width),
            (keys + 4 * slot * width, 4 * LANES, 4 * LANES * width), (scores, 4 * padded), values - keys,
        )  # fmt: skip
        for query in range(count):
            weights = floats(scores, query * padded)
            for index in range(max(span.masked_start - start, 0), min(span.masked_end - start, length)):
                weights[index] = _UNSEEN
            for index in range(max(min(span.position + query // group + 1 - start, length), 0), padded):
                weights[index] = _UNSEEN
            peak, total = _exponentiate(weights, padded, peaks[query])
            shrink, output = exp(peaks[query] - peak), floats(outputs, query * width)
            peaks[query], totals[query] = peak, totals[query] * shrink + total
            for index in range(width):
                output[index] *= shrink
        add_product(
            FLOAT32, (count, length, width), (scores, 4 * padded),
            (values + 4 * slot * width, 4 * width, 4 * LANES), (outputs, 4 * width), keys - values + 4 * length * width,
        )  # fmt: skip
        start += length

    for query in range(count):
        row, head = span.first + query // group, kv_head * group + query % group
        result, output = floats(target.address, row * target.stride + head * width), floats(outputs, query * width)
        for index in range(width):
            result[index] = output[index] / totals[query]


@compiled
def _exponentiate(scores: Floats, count: int, peak: f32) -> tuple[f32, f32]:
    """In place, relative to the highest of them and `peak`. Returns that highest, and the sum."""
    for index in range(count):
        peak = max(peak, scores[index])
    total = f32(0)
    for index in range(count):
        scores[index] = exp(scores[index] - peak)
        total += scores[index]
    return peak, total
