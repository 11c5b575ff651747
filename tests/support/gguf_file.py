"""Writes a checkpoint as a float16 GGUF file, laid out as llama.cpp reads it. Its tokenizer must be byte-level."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

_ARCHITECTURES = {"qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}


def write_gguf(name: str, path: Path, *, split: str = "smollm") -> Path:
    model: Any = AutoModelForCausalLM.from_pretrained(name)
    config = model.config
    architecture = _ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    _write_shape(writer, config)
    _write_rope(writer, model)
    _write_tokenizer(writer, AutoTokenizer.from_pretrained(name), config.vocab_size, split)
    kinds = {spelling: kind for kind, spelling in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(kinds[architecture], config.num_hidden_layers)
    for key, tensor in _tensors(model):
        is_matrix = tensor.ndim > 1 and not key.endswith(("mlp.gate.weight", "conv.conv.weight"))
        stored = tensor.half() if is_matrix else tensor.float()
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")) or key, stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _head_dim(config: Any) -> int:
    return int(getattr(config, "head_dim", config.hidden_size // config.num_attention_heads))


def _write_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_key_length(_head_dim(config))
    writer.add_value_length(_head_dim(config))
    if config.model_type == "lfm2":
        writer.add_head_count_kv([0 if kind == "conv" else config.num_key_value_heads for kind in config.layer_types])
        writer.add_layer_norm_rms_eps(config.norm_eps)
    else:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for setting, write in {
        "sliding_window": writer.add_sliding_window,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
        "num_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "conv_L_cache": writer.add_shortconv_l_cache,
    }.items():
        if value := getattr(config, setting, None):
            write(value)


def _write_rope(writer: gguf.GGUFWriter, model: Any) -> None:
    rope = model.config.rope_parameters.get("full_attention", model.config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(_head_dim(model.config) * rope.get("partial_rotary_factor", 1)))
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for kind in ("long", "short"):
            writer.add_tensor(f"rope_factors_{kind}.weight", torch.tensor(rope[f"{kind}_factor"]).numpy())
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        plain = rope["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def _write_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int, split: str) -> None:
    entries = {token_id: entry for entry, token_id in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(entries, gguf.TokenType.NORMAL)
    kinds |= dict.fromkeys(tokenizer.added_tokens_decoder, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(split)
    writer.add_token_list([entries.get(token_id, f"[PAD{token_id}]") for token_id in range(size)])
    writer.add_token_types([kinds.get(token_id, gguf.TokenType.UNUSED) for token_id in range(size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    config = model.config
    for key, parameter in model.named_parameters():
        tensor = parameter.detach()
        if config.model_type == "llama" and ("q_proj" in key or "k_proj" in key):  # it rotates neighbouring channels
            yield key, tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        elif config.model_type.startswith("gemma") and key.endswith("norm.weight"):
            yield key, tensor.float() + 1
        elif key.endswith("experts.gate_up_proj"):
            for name, half in zip(("gate_proj", "up_proj"), tensor.chunk(2, 1), strict=True):
                yield key.replace("gate_up_proj", f"{name}.weight"), half.contiguous()
        elif key.endswith("experts.down_proj"):
            yield f"{key}.weight", tensor
        elif key.endswith("conv.conv.weight"):
            yield key, tensor.squeeze(1)
        else:
            yield key, tensor
