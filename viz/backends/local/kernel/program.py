"""Describes a computation once, as a list of operations, for the compiled code to run on any number of tokens."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from viz.backends.local.kernel import records
from viz.backends.local.kernel.attention import QUERY_BLOCK, scratch_size
from viz.backends.local.kernel.execution import aligned_floats, execute
from viz.backends.local.kernel.intrinsics import BFLOAT16, FLOAT16, FLOAT32, INT8

ENCODINGS = {torch.float32: FLOAT32, torch.bfloat16: BFLOAT16, torch.float16: FLOAT16}
ACTIVATIONS = {"gelu": records.GELU, "gelu_new": records.TANH_GELU, "gelu_pytorch_tanh": records.TANH_GELU}

_NO_SPANS, _NONE_KEPT = np.empty(0, records.SPAN), np.empty(0, np.int64)


@dataclass(frozen=True)
class Matrix:
    """Some columns of a named array of activations. It has a row for each token, or for each kept token."""

    name: str
    width: int
    stride: int
    column: int = 0
    is_kept: bool = False

    @staticmethod
    def whole(name: str, width: int, *, is_kept: bool = False) -> Matrix:
        return Matrix(name, width, width, is_kept=is_kept)

    def columns_from(self, column: int) -> Matrix:
        return replace(self, column=column, width=self.width - column)


@dataclass(frozen=True)
class Heads:
    """The shape of attention. `stride` is the number of columns from one head to the next, before attention."""

    queries: int
    kv: int
    width: int
    stride: int
    scale: float


class Program:
    """Each method adds an operation. A result replaces any earlier one of the same name."""

    def __init__(self) -> None:
        self.layers = 0
        self.heads = Heads(1, 1, 0, 0, 1)
        self._steps: list[dict[str, Any]] = []
        self._matrices: dict[Matrix, int] = {}
        self._tensors: list[Tensor] = []  # the operations hold only their addresses

    def linear(
        self, source: Matrix, weight: Tensor, bias: Tensor | None, into: str | Matrix, *, waits: bool = True
    ) -> Matrix:
        """`weight` is [outputs, inputs], and is read where it lies. Into a matrix, the result is added.

        Without `waits`, it may start while the operation before it is still running.
        """
        target = Matrix.whole(into, len(weight), is_kept=source.is_kept) if isinstance(into, str) else into
        assert weight.shape == (target.width, source.width)
        is_transposed = not weight.is_contiguous() and weight.T.is_contiguous()
        self._add(
            records.TRANSPOSED_LINEAR if is_transposed else records.LINEAR,
            source=source,
            target=target,
            weight=weight.T if is_transposed else weight,
            encoding=ENCODINGS[weight.dtype],
            bias=bias if bias is None else bias.float(),
            adds=target is into,
            waits=waits,
        )
        return target

    def rms_norm(self, source: Matrix, gain: Tensor, epsilon: float, into: str) -> Matrix:
        """A gain narrower than the source normalises each head on its own."""
        return self._norm(records.RMS_NORM, source, gain, None, epsilon, into)

    def layer_norm(self, source: Matrix, gain: Tensor, bias: Tensor | None, epsilon: float, into: str) -> Matrix:
        return self._norm(records.LAYER_NORM, source, gain, bias, epsilon, into)

    def _norm(self, kind: int, source: Matrix, gain: Tensor, bias: Tensor | None, epsilon: float, into: str) -> Matrix:
        assert source.width % len(gain) == 0
        target = Matrix.whole(into, source.width, is_kept=source.is_kept)
        bias = bias if bias is None else bias.float()
        self._add(
            kind, source=source, target=target, weight=gain.float(), bias=bias, head_width=len(gain), epsilon=epsilon
        )
        return target

    def swiglu(self, gate: Matrix, up: Matrix) -> Matrix:
        self._add(records.SWIGLU, target=gate, other=up)
        return gate

    def activate(self, source: Matrix, function: str) -> Matrix:
        self._add(ACTIVATIONS[function], target=source)
        return source

    def attend(self, query: Matrix, key: Matrix, value: Matrix, rope: Matrix, heads: Heads) -> Matrix:
        """One more layer of attention, which also writes the keys and values to each sequence's cache."""
        target = Matrix.whole("attended", heads.queries * heads.width)
        shape = {"heads": heads.queries, "kv_heads": heads.kv, "head_width": heads.width, "head_stride": heads.stride}
        self._add(records.STORE, source=key, other=value, rope=rope, layer=self.layers, **shape)
        self._add(records.ATTEND, source=query, target=target, rope=rope, layer=self.layers, scale=heads.scale, **shape)
        self.layers += 1
        self.heads = heads
        return target

    def keep(self, source: Matrix) -> Matrix:
        """Only the rows whose logits are wanted."""
        target = Matrix.whole(f"kept {source.name}", source.width, is_kept=True)
        self._add(records.GATHER, source=source, target=target)
        return target

    def _add(self, kind: int, **fields: Any) -> None:
        step = {"kind": kind, "waits": True}
        for name, value in fields.items():
            if isinstance(value, Matrix):
                step[name] = self._matrices.setdefault(value, len(self._matrices))
            elif isinstance(value, Tensor):
                assert value.is_cpu
                self._tensors.append(value.contiguous())
                step[name] = self._tensors[-1].data_ptr()
            elif value is not None:
                step[name] = value
        self._steps.append(step)

    @cached_property
    def _operations(self) -> NDArray[Any]:
        names = records.OPERATION.names or ()
        return np.array([tuple(step.get(name, 0) for name in names) for step in self._steps], records.OPERATION)

    @property
    def quantisable_bytes(self) -> int:
        sizes = {tensor.data_ptr(): tensor.nbytes for tensor in self._tensors}
        return sum(sizes[step["weight"]] for step in self._steps if step["kind"] == records.LINEAR)

    def quantised(self) -> Program:
        """A close copy whose weights are int8, with a scale for each output. Transposed weights stay as they are."""
        twin, matrices = copy.copy(self), list(self._matrices)
        twin._operations, twin._tensors = self._operations.copy(), list(self._tensors)
        for operation in twin._operations:
            if operation["kind"] == records.LINEAR:
                rows, width = matrices[operation["target"]].width, matrices[operation["source"]].width
                # numpy, unlike torch, asks for huge pages, which are quicker to fill and to read.
                weight = torch.from_numpy(np.empty((rows, width), np.int8))
                scales = torch.from_numpy(np.empty(rows, np.float32))
                twin._tensors += [weight, scales]
                operation["scales"] = scales.data_ptr()
                quantising = Program()
                fields = {name: operation[name] for name in ("weight", "encoding", "scales")}
                quantising._add(records.QUANTISE, target=Matrix.whole("int8", width), **fields)
                quantising.run(rows, {"int8": weight.data_ptr()})
                operation["weight"], operation["encoding"] = weight.data_ptr(), INT8
        return twin

    @property
    def span_length(self) -> int:
        """The most tokens that a span may have."""
        return max(1, QUERY_BLOCK * self.heads.kv // self.heads.queries)

    def run(
        self, tokens: int, given: Mapping[str, int], spans: Sequence[tuple[int, ...]] = (), kept: Sequence[int] = ()
    ) -> None:
        """`given` has the addresses of the inputs and the outputs, by name. All other matrices are temporary."""
        addresses, temporary, matrices = dict(given), [], []
        for matrix in self._matrices:
            rows = len(kept) if matrix.is_kept else tokens
            if matrix.name not in addresses:
                temporary.append(aligned_floats(rows, self._widths[matrix.name]))
                addresses[matrix.name] = temporary[-1].ctypes.data
            matrices.append((addresses[matrix.name] + 4 * matrix.column, rows, matrix.width, matrix.stride))
        queries = self.span_length * self.heads.queries // self.heads.kv
        execute(
            self._operations,
            np.array(matrices, records.MATRIX),
            np.array(spans, records.SPAN) if spans else _NO_SPANS,
            np.array(kept, np.int64) if kept else _NONE_KEPT,
            scratch_size(queries, self.heads.width) if spans else 0,
        )

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {matrix.name: matrix.stride for matrix in sorted(self._matrices, key=lambda matrix: matrix.stride)}


class Product:
    """`torch.nn.functional.linear` in float32, with a weight of any type in ENCODINGS."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._program = Program()
        self._outputs, self._inputs = weight.shape
        self._program.linear(Matrix.whole("inputs", self._inputs), weight, bias, "outputs")

    def __call__(self, inputs: Tensor) -> Tensor:
        assert inputs.is_cpu and inputs.shape[-1] == self._inputs
        inputs = inputs.float().contiguous()
        outputs = inputs.new_empty((*inputs.shape[:-1], self._outputs))
        self._program.run(inputs.numel() // self._inputs, {"inputs": inputs.data_ptr(), "outputs": outputs.data_ptr()})
        return outputs
