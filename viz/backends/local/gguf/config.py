"""A GGUF file's settings as a transformers config.

For most architectures transformers reads only some of them and silently takes defaults for the rest. Llama 3 loses its
scaled rotations that way, and Gemma its attention's scale. So the rest are read here, and other architectures refused.
"""

from typing import Any, cast

import numpy as np
from transformers import AutoConfig
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS, get_gguf_config
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from viz.backends.local.gguf.header import Header, UnsupportedError

_MODEL_TYPES = {
    "llama": "llama",  # Mistral's models too
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gemma2": "gemma2",
    "gemma3": "gemma3_text",
    "phi3": "phi3",
}
_MORE_KEYS = {
    "attention.key_length": "head_dim",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
_GEMMA_27B_LAYERS = {"gemma2": 46, "gemma3": 62}  # llama.cpp also tells them by this
_LLAMA3_BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}


def config_of(header: Header) -> Any:
    if header.metadata.get("split.count", 1) > 1:
        raise UnsupportedError("it is one part of several, which `llama-gguf-split --merge` can join")
    if header.architecture in GGUF_CONFIG_ARCHS:
        return AutoConfig.for_model(**get_gguf_config(header.metadata, header.tensor_names))
    if header.architecture not in _MODEL_TYPES:
        raise UnsupportedError(f"transformers doesn't read all the settings of its architecture, {header.architecture}")
    if header.architecture == "llama" and header.get("expert_count"):
        raise UnsupportedError("transformers doesn't read its experts")
    config = AutoConfig.for_model(_MODEL_TYPES[header.architecture], **_settings(header))
    if "rope_freqs.weight" in header.tensor_names:
        _scale_as_llama3(config, header.tensors["rope_freqs.weight"].data)
    return config


def _settings(header: Header) -> dict[str, Any]:
    family = _MODEL_TYPES[header.architecture].removesuffix("_text")
    keys = cast(dict[str, str], GGUF_CONFIG_MAPPING[family]) | _MORE_KEYS
    settings = {name: header.get(key) for key, name in keys.items() if name and header.get(key) is not None}
    settings |= GGUF_CONFIG_DEFAULTS_MAPPING.get(family, {})
    settings |= {
        "vocab_size": header.metadata["tokenizer.ggml.tokens"],  # the reader gives their number
        "tie_word_embeddings": "output.weight" not in header.tensor_names,
        "dtype": "bfloat16",  # for where float32 doesn't fit
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),  # the defaults may be past the vocabulary
    }
    head_dim = settings.get("head_dim", settings["hidden_size"] // settings["num_attention_heads"])
    rope = {"rope_theta": settings.pop("rope_theta", 10_000.0), **_rope_scaling(header)}
    if family == "llama":
        settings["attention_bias"] = "blk.0.attn_q.bias" in header.tensor_names
        settings["mlp_bias"] = "blk.0.ffn_up.bias" in header.tensor_names
    if family in _GEMMA_27B_LAYERS:
        is_27b = settings["num_hidden_layers"] == _GEMMA_27B_LAYERS[family]
        hidden_share = settings["hidden_size"] // settings["num_attention_heads"]
        settings["query_pre_attn_scalar"] = hidden_share if is_27b else head_dim
    if family == "gemma3":
        local = {"rope_type": "default", "rope_theta": header.get("rope.freq_base_swa", 10_000.0)}
        rope = {"full_attention": rope, "sliding_attention": local}
    if family == "phi3":
        rope["partial_rotary_factor"] = header.get("rope.dimension_count", head_dim) / head_dim
        settings["sliding_window"] = header.get("attention.sliding_window") or None
        settings["original_max_position_embeddings"] = _original_length(header)
    return settings | {"rope_parameters": rope}


def _original_length(header: Header) -> int:
    return int(header.get("rope.scaling.original_context_length", header.get("context_length")))


def _rope_scaling(header: Header) -> dict[str, Any]:
    original = {"original_max_position_embeddings": _original_length(header)}
    if "rope_factors_long.weight" in header.tensor_names:
        long, short = (header.tensors[f"rope_factors_{kind}.weight"].data.tolist() for kind in ("long", "short"))
        return {"rope_type": "longrope", "long_factor": long, "short_factor": short, **original}
    factor = header.get("rope.scaling.factor", header.get("rope.scale_linear"))
    kind = header.get("rope.scaling.type", "linear")
    if kind == "none" or not factor:
        return {"rope_type": "default"}
    if kind == "linear":
        return {"rope_type": "linear", "factor": factor}
    if kind == "yarn" and not any(".rope.scaling.yarn_" in key for key in header.metadata):
        return {"rope_type": "yarn", "factor": factor, **original}
    raise UnsupportedError(f"transformers doesn't read its kind of rope scaling, {kind}")


def _scale_as_llama3(config: Any, divisors: Any) -> None:
    """The file holds only what each frequency is divided by."""
    config.rope_parameters |= {"rope_type": "llama3", "factor": float(divisors.max()), **_LLAMA3_BANDS}
    plain = config.rope_parameters["rope_theta"] ** -(np.arange(len(divisors)) / len(divisors))
    scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
    if not np.allclose(scaled.numpy(), plain / divisors, rtol=1e-4, atol=0):
        raise UnsupportedError("transformers doesn't read its rope frequencies")
