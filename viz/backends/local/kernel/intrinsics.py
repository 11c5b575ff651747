"""All of the kernel that plain numba can't express: raw addresses, atomic counters, and two register tiles.

A tile keeps a small block of a matrix product in vector registers while the operands stream past. LLVM's vectoriser
finds no such blocks, and numba has neither 16-bit floats nor prefetching. Addresses and strides are in bytes.
"""

import platform
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, register_jitable

FLOAT32, BFLOAT16, FLOAT16, INT8 = ENCODINGS = range(4)  # INT8 is only for `dot_tile`, and has a scale for each row

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_HAS_FLOAT16 = _IS_ARM or "+f16c" in _FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4  # floats in a vector register
# A tile's sums take three quarters of the registers, of which AVX-512 and Arm have 32, and the others 16.
TILE_ROWS = 6
TILE_COLUMNS = 4 if LANES == 16 or _IS_ARM else 2

_FLOAT, _INT8, _INT16, _INT32, _INT64 = ir.FloatType(), *map(ir.IntType, (8, 16, 32, 64))

# Sums may be reordered, which lets loops use vectors. Only compiled code calls these, and they allocate nothing.
compiled: Callable[[Any], Any] = njit(
    fastmath=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def _intrinsic(result: Any, arguments: int) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that writes LLVM code callable from compiled code, with that many integers."""

    def define(write: Callable[..., Any]) -> Any:
        def typed(context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return write(_Writer(builder), *cgutils.unpack_tuple(builder, values[0]))

            return result(types.UniTuple(types.int64, arguments)), generate

        typed.__name__ = write.__name__
        return intrinsic(typed)

    return define


class _Writer:
    """Shorthand for LLVM's instructions."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, address: Any, stride: Any, times: Any) -> Any:
        stride, times = (_INT64(value) if isinstance(value, int) else value for value in (stride, times))
        return self.builder.add(address, self.builder.mul(stride, times))

    def pointer(self, address: Any, element: Any) -> Any:
        return self.builder.inttoptr(address, element.as_pointer())

    def call(self, name: str, result: Any, *values: Any) -> Any:
        signature = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), values)

    def load(self, address: Any, encoding: int = FLOAT32, lanes: int = LANES) -> Any:
        """A vector of float32, widened exactly. A checkpoint's tensors may lie at any alignment."""
        builder, floats, integers = self.builder, ir.VectorType(_FLOAT, lanes), ir.VectorType(_INT32, lanes)
        if encoding == FLOAT32:
            return builder.load(self.pointer(address, floats), align=1)
        if encoding == INT8:
            return builder.sitofp(builder.load(self.pointer(address, ir.VectorType(_INT8, lanes)), align=1), floats)
        bits = builder.load(self.pointer(address, ir.VectorType(_INT16, lanes)), align=1)
        if encoding == BFLOAT16:  # the upper half of a float32
            return builder.bitcast(builder.shl(builder.zext(bits, integers), integers([16] * lanes)), floats)
        if _HAS_FLOAT16:
            return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), lanes)), floats)
        # Otherwise LLVM would call a routine that numba lacks. So move the fields into place, and rebias the exponent.
        sign_and_rest, exponent = integers([0x8FFFE000] * lanes), integers([0x0F800000] * lanes)
        moved = builder.and_(builder.shl(builder.sext(bits, integers), integers([13] * lanes)), sign_and_rest)
        is_finite = builder.icmp_unsigned("!=", builder.and_(moved, exponent), exponent)
        finite = builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))
        infinite = builder.bitcast(builder.or_(moved, integers([0x7F800000] * lanes)), floats)
        return builder.select(is_finite, finite, infinite)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.pointer(address, value.type), align=1)

    def pick(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        """The given lanes of two vectors, laid end to end."""
        chosen = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(chosen))(chosen))

    def prefetch(self, address: Any) -> None:
        """A hint, so an address past the end of the data does no harm."""
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address, _INT8), _INT32(0), _INT32(3), _INT32(1))

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        added = self.call(f"llvm.fmuladd.v{LANES}f32", first.type, first, second, self.builder.load(total))
        self.builder.store(added, total)

    def sum_each(self, vectors: list[Any]) -> Any:
        """One vector of these vectors' sums. Folding them in pairs takes far fewer steps than summing each."""
        width = LANES  # of the run of lanes that each sum still takes up
        while width > 1:
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            lanes = range(vectors[0].type.count * min(len(vectors), 2))
            width //= 2
            halves = [[lane for lane in lanes if lane // width % 2 == half] for half in (0, 1)]
            vectors = [
                self.builder.fadd(*(self.pick(first, second, half) for half in halves)) for first, second in pairs
            ]
        return vectors[0]

    def cases(self, value: Any, options: Iterable[int]) -> Iterator[int]:
        """A switch. What is written in each round of a loop over this is the code for that option."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(value, end)
        for option in options:
            block = self.builder.append_basic_block()
            switch.add_case(_INT64(option), block)
            self.builder.position_at_end(block)
            yield option
            self.builder.branch(end)
        self.builder.position_at_end(end)


@register_jitable  # type: ignore[untyped-decorator]
def item_size(encoding: int) -> int:
    return 4 if encoding == FLOAT32 else 1 if encoding == INT8 else 2


@_intrinsic(types.CPointer(types.float32), 2)
def floats(code: _Writer, address: Any, index: Any) -> Any:
    """The float32 numbers at `address`, from the one at `index` on."""
    return code.pointer(code.offset(address, 4, index), _FLOAT)


@_intrinsic(types.CPointer(types.int8), 1)
def signed_bytes(code: _Writer, address: Any) -> Any:
    return code.pointer(address, _INT8)


@_intrinsic(types.float32, 3)
def read_weight(code: _Writer, encoding: Any, address: Any, index: Any) -> Any:
    result = code.variable(_FLOAT(0))
    for known in code.cases(encoding, ENCODINGS):
        vector = code.load(code.offset(address, item_size(known), index), known, lanes=1)
        code.builder.store(code.builder.extract_element(vector, _INT32(0)), result)
    return code.builder.load(result)


@_intrinsic(types.int64, 1)
def increment(code: _Writer, address: Any) -> Any:
    """Adds one to a counter that threads share, and returns what it was."""
    return code.builder.atomic_rmw("add", code.pointer(address, _INT64), _INT64(1), "acq_rel")


@_intrinsic(types.int64, 1)
def read_counter(code: _Writer, address: Any) -> Any:
    """Whatever a thread wrote before it raised the counter can be read after this."""
    return code.builder.load_atomic(code.pointer(address, _INT64), "acquire", 8, typ=_INT64)


@_intrinsic(types.none, 12)
def dot_tile(code: _Writer, *arguments: Any) -> None:
    """out[rows, TILE_COLUMNS] += a[rows, depth] @ b[TILE_COLUMNS, depth].T, for a depth of that many `vectors`.

    Only `b` has the `encoding`. It is prefetched `ahead` of where it is read.
    """
    encoding, rows, vectors, a, a_stride, b, b_stride, ahead, out, out_stride, out_column_stride, scales = arguments
    for known in code.cases(encoding, ENCODINGS):
        for count in code.cases(rows, range(1, TILE_ROWS + 1)):
            zero = ir.VectorType(_FLOAT, LANES)(None)
            sums = [[code.variable(zero) for _ in range(TILE_COLUMNS)] for _ in range(count)]
            with cgutils.for_range(code.builder, vectors) as loop:
                a_here, b_here = (
                    code.offset(a, 4 * LANES, loop.index),
                    code.offset(b, item_size(known) * LANES, loop.index),
                )
                columns = []
                for column in range(TILE_COLUMNS):
                    address = code.offset(b_here, b_stride, column)
                    code.prefetch(code.builder.add(address, ahead))
                    columns.append(code.load(address, known))
                for row in range(count):
                    inputs = code.load(code.offset(a_here, a_stride, row))
                    for total, weights in zip(sums[row], columns, strict=True):
                        code.add_product(total, inputs, weights)
            for row in range(count):
                totals = code.sum_each([code.builder.load(total) for total in sums[row]])
                for column in range(TILE_COLUMNS):
                    address = code.offset(code.offset(out, out_stride, row), out_column_stride, column)
                    total = code.pick(totals, totals, [column])
                    if known == INT8:
                        total = code.builder.fmul(
                            total, code.load(code.offset(scales, out_column_stride, column), lanes=1)
                        )
                    code.store(code.builder.fadd(code.load(address, lanes=1), total), address)


@_intrinsic(types.none, 12)
def outer_tile(code: _Writer, *arguments: Any) -> None:
    """out[rows, width] += a[rows, depth] @ b[depth, width], for a width of 1 or TILE_COLUMNS `vectors`."""
    encoding, rows, vectors, depth, a, a_stride, b, b_stride, b_vector_stride, ahead, out, out_stride = arguments
    for known in code.cases(encoding, (FLOAT32, BFLOAT16, FLOAT16)):
        for width in code.cases(vectors, (1, TILE_COLUMNS)):
            for count in code.cases(rows, range(1, TILE_ROWS + 1)):
                places = [
                    [code.offset(code.offset(out, out_stride, row), 4 * LANES, column) for column in range(width)]
                    for row in range(count)
                ]
                sums = [[code.variable(code.load(place)) for place in row_places] for row_places in places]
                with cgutils.for_range(code.builder, depth) as loop:
                    a_here, b_here = code.offset(a, 4, loop.index), code.offset(b, b_stride, loop.index)
                    columns = []
                    for column in range(width):
                        address = code.offset(b_here, b_vector_stride, column)
                        code.prefetch(code.builder.add(address, ahead))
                        columns.append(code.load(address, known))
                    for row in range(count):
                        single = code.load(code.offset(a_here, a_stride, row), lanes=1)
                        inputs = code.pick(single, single, [0] * LANES)
                        for total, weights in zip(sums[row], columns, strict=True):
                            code.add_product(total, inputs, weights)
                for row_sums, row_places in zip(sums, places, strict=True):
                    for total, place in zip(row_sums, row_places, strict=True):
                        code.store(code.builder.load(total), place)
