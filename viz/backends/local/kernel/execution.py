"""Runs a list of operations on all threads, in one compiled call.

The threads start once for the whole list, and claim each operation's tasks from a counter. One that waits holds no
task, so the list is finished by however many threads the system grants, and a descheduled thread delays little.
"""

import hashlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch  # before numba starts its threads, so that on Linux the two share one OpenMP pool
from numpy.typing import NDArray

from viz.backends.local.kernel import records
from viz.backends.local.kernel.attention import attend, store
from viz.backends.local.kernel.intrinsics import compiled, floats, increment, read_counter
from viz.backends.local.kernel.pointwise import activate, normalise, quantise
from viz.backends.local.kernel.products import linear, linear_tasks
from viz.backends.local.kernel.records import Record

Records = NDArray[Any]

_ONE_AT_A_TIME = threading.Lock()  # numba's own thread pool, which macOS uses, aborts if two threads enter it


@compiled
def _count_tasks(operation: Record, source: Record, target: Record, spans: int, threads: int) -> int:
    if operation.kind == records.LINEAR or operation.kind == records.TRANSPOSED_LINEAR:
        return int(linear_tasks(source, target, threads) if source.rows else 0)
    if operation.kind == records.STORE or operation.kind == records.ATTEND:
        return int(operation.kv_heads * spans)
    return int(min(target.rows, threads))


@compiled
def _work(
    operations: Records, matrices: Records, spans: Records, kept: Records, counters: int, scratch: int, threads: int
) -> None:
    """`counters` has the number of finished tasks, and then each operation's number of claimed ones."""
    earlier_tasks = 0
    for number in range(len(operations)):
        operation = operations[number]
        kind, rope = operation.kind, matrices[operation.rope]
        source, other, target = matrices[operation.source], matrices[operation.other], matrices[operation.target]
        tasks = _count_tasks(operation, source, target, len(spans), threads)
        while operation.waits and read_counter(counters) < earlier_tasks:
            pass
        earlier_tasks += tasks
        claimed = counters + 8 * (number + 1)
        task = increment(claimed)
        while task < tasks:
            if kind == records.LINEAR or kind == records.TRANSPOSED_LINEAR:
                linear(operation, source, target, task, tasks)
            elif kind == records.STORE:
                store(operation, source, other, rope, spans[task % len(spans)], task // len(spans))
            elif kind == records.ATTEND:  # head by head, so that a shared prefix is read from memory once
                attend(operation, source, target, rope, spans[task % len(spans)], task // len(spans), scratch)
            else:
                for row in range(target.rows * task // tasks, target.rows * (task + 1) // tasks):
                    out = floats(target.address, row * target.stride)
                    if kind == records.GATHER:
                        for index in range(target.width):
                            out[index] = floats(source.address, kept[row] * source.stride)[index]
                    elif kind == records.RMS_NORM or kind == records.LAYER_NORM:
                        normalise(operation, source, target, row)
                    elif kind == records.QUANTISE:
                        quantise(operation, target, row)
                    else:
                        activate(kind, out, floats(other.address, row * other.stride), target.width)
            increment(counters)
            task = increment(claimed)


def _compile() -> Any:
    # numba would notice a change to this file only. It also keys its cache by a closure's values, such as this one.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    version = int(hashlib.sha256(sources).hexdigest()[:12], 16)

    def run(
        operations: Records,
        matrices: Records,
        spans: Records,
        kept: Records,
        counters: int,
        scratch: int,
        scratch_bytes: int,
        threads: int,
    ) -> int:
        for thread in numba.prange(threads):
            _work(operations, matrices, spans, kept, counters, scratch + np.int64(thread) * scratch_bytes, threads)
        return version

    arrays = (records.OPERATION, records.MATRIX, records.SPAN, np.dtype(np.int64))
    signature = (*(numba.from_dtype(dtype)[::1] for dtype in arrays), *[numba.int64] * 4)
    dispatcher = numba.njit(parallel=True, nogil=True)(run)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache folder can be written
        dispatcher.enable_caching()
    dispatcher.compile(signature)
    return dispatcher


@cache
def start_compiling() -> Future[Any]:
    """In the background. It takes seconds the first time; after that numba reads it back from its cache."""
    pool = ThreadPoolExecutor(1)
    compiling = pool.submit(_compile)
    pool.shutdown(wait=False)
    return compiling


def execute(operations: Records, matrices: Records, spans: Records, kept: Records, scratch_size: int) -> None:
    """On as many threads as torch uses. The caller keeps alive all that the records point to."""
    run = start_compiling().result()
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    counters, scratch = np.zeros(len(operations) + 1, np.int64), aligned_floats(threads, scratch_size)
    with _ONE_AT_A_TIME:
        numba.set_num_threads(threads)
        run(operations, matrices, spans, kept, counters.ctypes.data, scratch.ctypes.data, scratch.strides[0], threads)


def aligned_floats(rows: int, width: int) -> NDArray[np.float32]:
    """Uninitialised, and starting on a cache line: a vector that straddles two is slow to read."""
    spare = np.empty(rows * width + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + rows * width].reshape(rows, width)
