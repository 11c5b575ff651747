"""The forward pass of Llama's layout (also Mistral's and Qwen's), with fused layers and no module calls."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from viz.backends.local.cache import SharedStart
from viz.backends.local.layers import Packer, Product, WideLinear

_FAMILIES = {"llama", "mistral", "qwen2", "qwen3"}


def has_llama_layout(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in _FAMILIES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
        and not getattr(config, "sliding_window", None)
        and not getattr(model, "peft_config", None)
    )


class _Norm:
    """RMS normalisation in four operators; torch's own takes twice as long on a CPU."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        width = weight.shape[-1]
        self._gain = weight * width**0.5
        self._floor = weight.new_tensor((epsilon * width) ** 0.5)

    def __call__(self, inputs: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(inputs, 2, -1, True)
        return torch.mul(inputs, self._gain).div_(length.hypot_(self._floor))


@dataclass(slots=True)
class _Block:
    attention_norm: _Norm
    query_key_value: Product
    head_norm: _Norm | None
    attention_output: Product
    feed_norm: _Norm
    gate_up: Product
    down: Product


class FusedLlama:
    """Takes the weights out of a widened transformers model, which is of no use afterwards."""

    def __init__(self, model: Any, packer: Packer) -> None:
        self._packer = packer
        self._heads = model.config.num_attention_heads
        self._shared_heads = model.config.num_key_value_heads
        self._width = model.model.layers[0].self_attn.head_dim
        self._epsilon = model.config.rms_norm_eps
        self._table = model.model.embed_tokens.weight
        # Values are turned too, by no angle, so that one product does all heads.
        rotary, heads = model.model.rotary_emb, torch.arange(self._heads + 2 * self._shared_heads)
        turns = (heads < self._heads + self._shared_heads)[:, None].to(self._table.device)
        self._frequencies = rotary.inv_freq * turns
        self._rotation_scale = torch.where(turns, float(rotary.attention_scaling), 1.0)
        self._head = self._fuse([model.lm_head])
        self._final_norm = _Norm(model.model.norm.weight, self._epsilon)
        self._blocks = [self._block(layer) for layer in model.model.layers]

    def _block(self, layer: Any) -> _Block:
        attention, feed = layer.self_attn, layer.mlp
        for projection in (attention.q_proj, attention.k_proj):
            projection.stored = self._pair_up(projection.stored)
            projection.bias = None if projection.bias is None else self._pair_up(projection.bias)
        head_norm = None
        if hasattr(attention, "q_norm"):
            gains = [attention.q_norm.weight] * self._heads + [attention.k_norm.weight] * self._shared_heads
            head_norm = _Norm(self._pair_up(torch.cat(gains)).view(-1, self._width), self._epsilon)
        return _Block(
            attention_norm=_Norm(layer.input_layernorm.weight, self._epsilon),
            query_key_value=self._fuse([attention.q_proj, attention.k_proj, attention.v_proj]),
            head_norm=head_norm,
            attention_output=self._fuse([attention.o_proj]),
            feed_norm=_Norm(layer.post_attention_layernorm.weight, self._epsilon),
            gate_up=self._fuse([feed.gate_proj, feed.up_proj]),
            down=self._fuse([feed.down_proj]),
        )

    def _pair_up(self, rows: Tensor) -> Tensor:
        """Put side by side the two channels that rotate together, so that rotating is one complex product."""
        return torch.unflatten(rows, 0, (-1, 2, self._width // 2)).transpose(1, 2).flatten(0, 2)

    def _fuse(self, layers: list[WideLinear]) -> Product:
        biases = [layer.bias for layer in layers if layer.bias is not None]
        weight = torch.cat([layer.stored for layer in layers]) if len(layers) > 1 else layers[0].stored
        for layer in layers:
            layer.stored = torch.empty(0)
        return self._packer(weight, torch.cat(biases) if biases else None)

    def __call__(self, ids: Tensor, state: Any, keep: int) -> Tensor:
        batch, count = ids.shape
        heads, shared, width = self._heads, self._shared_heads, self._width
        past = state.get_seq_length() if state is not None else 0
        positions = torch.arange(past, past + count, device=ids.device)
        rotation = torch.polar(self._rotation_scale, positions[:, None, None] * self._frequencies)
        mask = self._mask(positions, past) if count > 1 else None
        hidden = self._table[ids].float()
        # Weights flush the processor's caches, which makes each operator between them dear: views are made up front.
        rotated = hidden.new_empty(batch, heads + 2 * shared, count, width)
        rotated_pairs = rotated.view(torch.complex64).transpose(1, 2)
        query, key, value = rotated.split_with_sizes([heads, shared, shared], 1)
        query = query.view(batch, shared, -1, width)  # heads that share keys are one longer query, to read those once
        views = [
            (key, value) * 2 if state is None else state.layers[index].extend(key, value)
            for index in range(len(self._blocks))
        ]
        for index, block in enumerate(self._blocks):
            mixed = block.query_key_value(block.attention_norm(hidden)).view(batch, count, -1, width)
            if block.head_norm:
                turning = mixed.narrow(2, 0, heads + shared)
                turning.copy_(block.head_norm(turning))
            torch.mul(mixed.view(torch.complex64), rotation, out=rotated_pairs)
            key_room, value_room, keys, values = views[index]
            key_room.copy_(key)
            value_room.copy_(value)
            if isinstance(state, SharedStart):
                attended = _attend_after(state.start[index], query, keys, values)
            else:
                attended = functional.scaled_dot_product_attention(query, keys, values, mask)
            if count > 1:
                attended = attended.reshape(batch, heads, count, width).transpose(1, 2)
            hidden += block.attention_output(attended.reshape(batch, count, -1))
            gate, up = block.gate_up(block.feed_norm(hidden)).chunk(2, -1)
            hidden += block.down(functional.silu(gate).mul_(up))
        return self._head(self._final_norm(hidden[:, count - keep :]))

    def _mask(self, positions: Tensor, past: int) -> Tensor:
        future = torch.arange(past + len(positions), device=positions.device) > positions[:, None]
        return torch.where(future, -torch.inf, 0.0).repeat(self._heads // self._shared_heads, 1)


def _attend_after(start: list[Tensor], query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention of one new id a row, over a start [head, position, width] that all rows share and then their own."""
    start_keys, start_values = start
    query = query * query.shape[-1] ** -0.5
    scores = torch.cat([torch.einsum("bhqw,hpw->bhqp", query, start_keys), query @ keys.mT], -1)
    on_start, on_own = scores.softmax(-1).split_with_sizes([start_keys.shape[1], keys.shape[2]], -1)
    return (on_own @ values).add_(torch.einsum("bhqp,hpw->bhqw", on_start, start_values))
