"""Layers that compute in float32 from weights stored more cheaply.

Decoding is bound by reading weights, so 16-bit weights with float32 arithmetic are both exact and fast.
"""

import logging
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from viz.backends.local.kernel.program import ENCODINGS, Product

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096
STAY_AS_STORED = (nn.Linear, Conv1D, nn.Embedding)  # the layers whose weights `widen` leaves as they are


@cache
def kernel_works() -> bool:
    """Each processor gets code of its own, so that code is checked against torch before it is trusted."""
    numbers = torch.arange(77 * 77, dtype=torch.float32, device="cpu").sin().view(77, 77)
    inputs, weights = numbers[:7], [numbers.to(dtype) for dtype in ENCODINGS]
    try:
        for weight in (*weights, *(weight.T for weight in weights)):
            expected = functional.linear(inputs, weight.float())
            if not torch.allclose(Product(weight, None)(inputs), expected, atol=1e-3):
                raise ArithmeticError(f"A product with {weight.dtype} weights was wrong.")
    except Exception:  # whatever the fault, torch can do the job
        logger.warning("The compiled kernel doesn't work here, so local models will be slow.", exc_info=True)
        return False
    return True


class WideLinear(nn.Module):
    """A linear layer that leaves its weight as it is stored."""

    def __init__(self, original: nn.Linear | Conv1D) -> None:
        super().__init__()
        self._stored: Tensor = original.weight.detach()
        self.matrix = self._stored.T if isinstance(original, Conv1D) else self._stored  # [outputs, inputs]
        self.bias = None if original.bias is None else original.bias.detach().float()

    @cached_property
    def weight(self) -> Tensor:
        """Some families (Mamba) read the weight instead of calling the layer."""
        return self._stored.float()

    @cached_property
    def _product(self) -> Product | None:
        is_usable = self.matrix.is_cpu and self.matrix.dtype in ENCODINGS and kernel_works()
        return Product(self.matrix, self.bias) if is_usable else None

    def forward(self, inputs: Tensor) -> Tensor:
        if self._product:
            return self._product(inputs)
        inputs = inputs.float()
        if self.matrix.dtype == torch.float32:
            return functional.linear(inputs, self.matrix, self.bias)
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


def widen_head(model: Any) -> None:
    """For a model that computes in 16 bits: rounding the logits themselves would do the most harm."""
    head = model.get_output_embeddings()
    if type(head) is nn.Linear:
        wide = WideLinear(head)
        if not wide.matrix.is_cpu:  # without the kernel, it would be widened again for each token
            wide.matrix = wide.weight
        model.set_output_embeddings(wide)


def _children(model: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in list(model.modules()):
        for name, module in list(parent.named_children()):
            yield parent, name, module
