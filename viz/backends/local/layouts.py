"""The families that have a fused forward pass, each written as a program for the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from viz.backends.local.kernel.program import ACTIVATIONS, Heads, Matrix, Program

LLAMA_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


@dataclass(frozen=True)
class Layout:
    """`program` takes the matrices "hidden" and "rope", and gives "logits"."""

    program: Program
    token_table: Tensor
    logit_count: int
    position_table: Tensor | None = None
    rotary: Any = None  # transformers' module, for its frequencies and its scale


def find_layout(model: Any) -> Layout | None:
    """For a model whose layers have been widened."""
    config = model.config
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    if rope_type in ("dynamic", "longrope") or getattr(config, "sliding_window", None):
        return None
    describe = None if getattr(model, "peft_config", None) else _FAMILIES.get(config.model_type)
    return describe(model) if describe else None


class _Builder:
    """Turns transformers' modules into operations."""

    def __init__(self, model: Any, rotary: Any = None) -> None:
        self.program = Program()
        self.hidden = Matrix.whole("hidden", model.config.hidden_size)
        self._rope = Matrix.whole("rope", 2 * len(rotary.inv_freq) if rotary else 0)
        self._model, self._rotary = model, rotary

    def linear(self, layer: Any, source: Matrix, into: str | Matrix, *, waits: bool = True) -> Matrix:
        return self.program.linear(source, layer.matrix, layer.bias, into, waits=waits)

    def norm(self, layer: Any, source: Matrix, into: str = "normed") -> Matrix:
        if hasattr(layer, "variance_epsilon"):
            return self.program.rms_norm(source, layer.weight, layer.variance_epsilon, into)
        return self.program.layer_norm(source, layer.weight, layer.bias, layer.eps, into)

    def attend(self, query: Matrix, key: Matrix, value: Matrix, heads: Heads) -> Matrix:
        return self.program.attend(query, key, value, self._rope, heads)

    def finish(self, final_norm: Any, position_table: Tensor | None = None) -> Layout:
        normed = self.norm(final_norm, self.program.keep(self.hidden), "kept normed")
        logits = self.linear(self._model.get_output_embeddings(), normed, "logits")
        return Layout(
            self.program, self._model.get_input_embeddings().weight, logits.width, position_table, self._rotary
        )


def _llama(model: Any) -> Layout | None:
    config, build = model.config, _Builder(model, model.model.rotary_emb)
    if config.hidden_act != "silu":
        return None
    for layer in model.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        normed = build.norm(layer.input_layernorm, build.hidden)
        query = build.linear(attention.q_proj, normed, "query")
        key = build.linear(attention.k_proj, normed, "key", waits=False)
        value = build.linear(attention.v_proj, normed, "value", waits=False)
        if hasattr(attention, "q_norm"):
            query, key = (
                build.norm(attention.q_norm, query, "normed query"),
                build.norm(attention.k_norm, key, "normed key"),
            )
        width = attention.head_dim
        heads = Heads(config.num_attention_heads, config.num_key_value_heads, width, width, attention.scaling)
        build.linear(attention.o_proj, build.attend(query, key, value, heads), build.hidden)
        normed = build.norm(layer.post_attention_layernorm, build.hidden)
        gate, up = build.linear(mlp.gate_proj, normed, "gate"), build.linear(mlp.up_proj, normed, "up", waits=False)
        build.linear(mlp.down_proj, build.program.swiglu(gate, up), build.hidden)
    return build.finish(model.model.norm)


def _gpt2(model: Any) -> Layout | None:
    config, build = model.config, _Builder(model)
    if config.activation_function not in ACTIVATIONS:
        return None
    for layer in model.transformer.h:
        attention, mlp = layer.attn, layer.mlp
        mixed = build.linear(attention.c_attn, build.norm(layer.ln_1, build.hidden), "mixed")
        query, key, value = (mixed.columns_from(part * config.hidden_size) for part in range(3))
        heads = Heads(config.n_head, config.n_head, attention.head_dim, attention.head_dim, attention.scaling)
        build.linear(attention.c_proj, build.attend(query, key, value, heads), build.hidden)
        inner = build.linear(mlp.c_fc, build.norm(layer.ln_2, build.hidden), "inner")
        build.linear(mlp.c_proj, build.program.activate(inner, config.activation_function), build.hidden)
    return build.finish(model.transformer.ln_f, model.transformer.wpe.weight)


def _gpt_neox(model: Any) -> Layout | None:
    config, build = model.config, _Builder(model, model.gpt_neox.rotary_emb)
    if config.hidden_act not in ACTIVATIONS or not config.use_parallel_residual:
        return None
    for layer in model.gpt_neox.layers:
        attention, mlp, width = layer.attention, layer.mlp, layer.attention.head_size
        mixed = build.linear(attention.query_key_value, build.norm(layer.input_layernorm, build.hidden), "mixed")
        inner = build.linear(mlp.dense_h_to_4h, build.norm(layer.post_attention_layernorm, build.hidden), "inner")
        query, key, value = (mixed.columns_from(part * width) for part in range(3))  # side by side, head by head
        heads = Heads(config.num_attention_heads, config.num_attention_heads, width, 3 * width, attention.scaling)
        build.linear(attention.dense, build.attend(query, key, value, heads), build.hidden)
        build.linear(mlp.dense_4h_to_h, build.program.activate(inner, config.hidden_act), build.hidden)
    return build.finish(model.gpt_neox.final_layer_norm)


_FAMILIES: dict[str, Callable[[Any], Layout | None]] = {
    **dict.fromkeys(LLAMA_FAMILIES, _llama),
    "gpt2": _gpt2,
    "gpt_neox": _gpt_neox,
}
