"""Matrix products. A row's result is the same to the last bit whatever other rows are multiplied with it."""

from viz.backends.local.kernel.intrinsics import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    compiled,
    dot_tile,
    floats,
    item_size,
    outer_tile,
    read_weight,
)
from viz.backends.local.kernel.records import LINEAR, Record

_PREFETCH_BYTES = 2048
_INPUT_BYTES = 256 * 1024  # of the inputs that meet each weight at once, so that they stay in the second-level cache
_TASK_WORK = 2**20  # multiplications. Each task starts its streams afresh, so small ones would waste bandwidth.


@compiled
def linear_tasks(source: Record, target: Record, threads: int) -> int:
    """More tasks than threads, where there is enough work, let fast cores take over from slow ones."""
    each = max(1, min(4, source.rows * source.width * target.width // (threads * _TASK_WORK)))
    return threads * each


@compiled
def linear(operation: Record, source: Record, target: Record, task: int, tasks: int) -> None:
    unit = 16 if operation.kind == LINEAR else 64  # outputs, so that a task has whole tiles and whole cache lines
    units = -(-target.width // unit)
    start, end = units * task // tasks * unit, min(units * (task + 1) // tasks * unit, target.width)
    for row in range(target.rows):
        out, bias = floats(target.address, row * target.stride + start), floats(operation.bias, start)
        if not operation.adds:
            for column in range(end - start):
                out[column] = 0
        if operation.bias:
            for column in range(end - start):
                out[column] += bias[column]
    if operation.kind == LINEAR:
        _add_by_rows(operation, source, target, start, end)
    else:
        _add_by_columns(operation, source, target, start, end)


@compiled
def _add_by_rows(operation: Record, source: Record, target: Record, start: int, end: int) -> None:
    """For a weight stored [outputs, inputs]. A tile's weight rows are far apart, as several streams read faster."""
    depth, encoding = source.width, operation.encoding
    row_bytes = depth * item_size(encoding)
    apart = (end - start) // TILE_COLUMNS
    block = max(1, _INPUT_BYTES // (4 * depth * TILE_ROWS)) * TILE_ROWS
    for first in range(0, source.rows, block):
        for column in range(start, start + apart):
            for row in range(first, min(first + block, source.rows), TILE_ROWS):
                dot_tile(
                    encoding, min(TILE_ROWS, source.rows - row), depth // LANES,
                    source.address + 4 * row * source.stride, 4 * source.stride,
                    operation.weight + column * row_bytes, apart * row_bytes, _PREFETCH_BYTES,
                    target.address + 4 * (row * target.stride + column), 4 * target.stride, 4 * apart,
                    operation.scales + 4 * column,
                )  # fmt: skip
    tiled_end, tiled_depth = start + apart * TILE_COLUMNS, depth - depth % LANES
    for column in range(start if tiled_depth < depth else tiled_end, end):
        for index in range(tiled_depth if column < tiled_end else 0, depth):
            weight = read_weight(encoding, operation.weight, column * depth + index)
            if operation.scales:
                weight *= floats(operation.scales, 0)[column]
            for row in range(source.rows):
                floats(target.address, row * target.stride)[column] += (
                    floats(source.address, row * source.stride)[index] * weight
                )


@compiled
def _add_by_columns(operation: Record, source: Record, target: Record, start: int, end: int) -> None:
    """For a weight stored [inputs, outputs], as GPT-2's are. Few rows want few streams; many want long tiles."""
    size = item_size(operation.encoding)
    block = 8 if source.rows <= TILE_ROWS else 64
    for index in range(0, source.width, block):
        add_product(
            operation.encoding,
            (source.rows, min(block, source.width - index), end - start),
            (source.address + 4 * index, 4 * source.stride),
            (operation.weight + size * (index * target.width + start), size * target.width, size * LANES),
            (target.address + 4 * start, 4 * target.stride),
            size * TILE_COLUMNS * LANES * 2,
        )


@compiled
def add_product(
    encoding: int,
    shape: tuple[int, int, int],
    a: tuple[int, int],
    b: tuple[int, int, int],
    out: tuple[int, int],
    ahead: int,
) -> None:
    """out[rows, width] += a[rows, depth] @ b[depth, width], where `shape` is (rows, depth, width).

    Each matrix is its address and the bytes from row to row. `b` also has the bytes from vector to vector in a row.
    """
    rows, depth, width = shape
    (a_address, a_stride), (b_address, b_stride, b_vector_stride), (out_address, out_stride) = a, b, out
    whole, vector = width // LANES, 0
    while vector < whole:
        count = TILE_COLUMNS if vector + TILE_COLUMNS <= whole else 1
        for row in range(0, rows, TILE_ROWS):
            outer_tile(
                encoding, min(TILE_ROWS, rows - row), count, depth,
                a_address + row * a_stride, a_stride,
                b_address + vector * b_vector_stride, b_stride, b_vector_stride, ahead,
                out_address + row * out_stride + 4 * vector * LANES, out_stride,
            )  # fmt: skip
        vector += count
    for lane in range(width % LANES):
        for index in range(depth):
            weight = read_weight(encoding, b_address + index * b_stride + whole * b_vector_stride, lane)
            for row in range(rows):
                floats(out_address + row * out_stride, whole * LANES)[lane] += (
                    floats(a_address + row * a_stride, 0)[index] * weight
                )
