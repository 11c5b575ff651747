"""Writes a SmolLM2 checkpoint as a float16 GGUF file, which is what llama.cpp reads."""

import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

from viz.backends.local.checkpoint import Checkpoint


def write_gguf(name: str, path: Path) -> Path:
    checkpoint = Checkpoint.find(name)
    checkpoint.fetch_weights(None)
    config = checkpoint.causal_config()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)

    tokenizer = json.loads((checkpoint.folder / "tokenizer.json").read_bytes())
    entries, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    control = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(entries, key=entries.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in control else gguf.TokenType.NORMAL for index in range(len(entries))]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((checkpoint.folder / "tokenizer_config.json").read_bytes())["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, tensor in load_file(checkpoint.weight_files()[0]).items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbouring channels
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = tensor.half() if tensor.ndim == 2 else tensor.float()
        writer.add_tensor(names[key.removesuffix(".weight")] + ".weight", stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
