"""Layers that compute in float32 from weights stored more cheaply. All use of torch's private operators is here.

Decoding is bound by reading weights, so 16-bit weights with float32 arithmetic are both exact and fast.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

Product = Callable[[Tensor], Tensor]
Packer = Callable[[Tensor, Tensor | None], Product]

# Most bfloat16 layers hold a few weights too small for float16 to represent exactly; they move by up to 3e-8.
_MAX_WEIGHT_SHIFT = 1e-7
_ROWS_AT_ONCE = 4096


def packed_half(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float().contiguous(), bias)
    # The usual call asks `packed` for __torch_function__, which costs a C++ exception in every layer of every step.
    multiply, operator = torch._C._dispatch_call_boxed, torch.ops.quantized.linear_dynamic_fp16.default._handle
    return lambda inputs: multiply(operator, inputs, packed)


def prepacked_float(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.float().contiguous(), None)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: multiply(inputs, packed, bias, "none", [], "")


def plain_float(weight: Tensor, bias: Tensor | None) -> Product:
    wide = weight.float()
    return lambda inputs: functional.linear(inputs, wide, bias)


@cache
def is_available(packer: Packer) -> bool:
    """Arm builds lack these operators, and a later torch may drop them."""
    try:
        return torch.equal(packer(torch.eye(16), None)(torch.ones(1, 16)), torch.ones(1, 16))
    except (AttributeError, RuntimeError):
        return False


def fastest(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.device.type == "cpu":
        if is_available(packed_half) and _fits_half(weight):
            return packed_half(weight, bias)
        if is_available(prepacked_float):
            return prepacked_float(weight, bias)
    return plain_float(weight, bias)


def _fits_half(weight: Tensor) -> bool:
    if weight.dtype.itemsize == 2:  # float16 has all of bfloat16's digits, so only the range is in question
        return bool(torch.stack(weight.aminmax()).float().abs().max() <= torch.finfo(torch.float16).max)
    return all((part.half().float() - part).abs_().max() <= _MAX_WEIGHT_SHIFT for part in weight.split(_ROWS_AT_ONCE))


class WideLinear(nn.Module):
    """A linear layer that widens its stored weight for each call, until `pack` gives it a faster form."""

    def __init__(self, original: nn.Linear | Conv1D) -> None:
        super().__init__()
        self._transposed = isinstance(original, Conv1D)
        self.stored: Tensor = original.weight.detach()
        self.bias = None if original.bias is None else original.bias.detach().float()
        self.weight_is_read = False
        self._product: Product | None = None

    @property
    def matrix(self) -> Tensor:
        """The stored weight as [outputs, inputs]."""
        return self.stored.T if self._transposed else self.stored

    @property
    def weight(self) -> Tensor:
        """Some families (Mamba) read the weight instead of calling the layer. Such a layer is never packed."""
        if self._product:
            raise RuntimeError("The weight of a packed layer was read.")
        self.weight_is_read = True
        self.stored = self.stored.float()
        return self.stored

    def pack(self, packer: Packer) -> None:
        if self.weight_is_read or packer is plain_float:
            self.stored = self.stored.float()
        else:
            self._product = packer(self.matrix, self.bias)
            self.stored = torch.empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if self._product:
            return self._product(inputs)
        if self.stored.dtype == torch.float32:
            return functional.linear(inputs.float(), self.matrix, self.bias)
        outputs = torch.cat([functional.linear(inputs, part.float()) for part in self.matrix.split(_ROWS_AT_ONCE)], -1)
        return outputs if self.bias is None else outputs + self.bias


class WideEmbedding(nn.Embedding):
    """Keeps the table as stored, and widens only the rows that are looked up."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float()


def widen(model: nn.Module) -> None:
    """Make `model` compute in float32, without ever holding a float32 copy of its large weights."""
    for parent, name, module in _children(model):
        if type(module) in (nn.Linear, Conv1D):
            setattr(parent, name, WideLinear(module))
        elif type(module) is nn.Embedding:
            module.__class__ = WideEmbedding
        elif type(module) is NewGELUActivation:
            setattr(parent, name, nn.GELU("tanh"))  # the same function, as one operator instead of eight
    for module in model.modules():
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.is_floating_point() and not isinstance(module, WideEmbedding):
                tensor.data = tensor.data.float()


def pack(model: nn.Module, packer: Packer) -> None:
    layers = [module for module in model.modules() if isinstance(module, WideLinear)]
    # The largest first: its temporary float32 copy is then gone before the other packed weights pile up.
    for layer in sorted(layers, key=lambda layer: -layer.stored.numel()):
        layer.pack(packer)


def widen_head(model: Any) -> None:
    """For a model that computes in 16 bits: rounding the logits themselves would do the most harm."""
    head = model.get_output_embeddings()
    if type(head) is nn.Linear:
        wide = WideLinear(head)
        wide.stored = wide.stored.float()
        model.set_output_embeddings(wide)


def _children(model: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in list(model.modules()):
        for name, module in list(parent.named_children()):
            yield parent, name, module
