"""Tiny random models of real families, with a small byte-level tokenizer, and plain transformers as the reference."""

from functools import cache

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
GPT2, DISTILGPT2, PYTHIA = "openai-community/gpt2", "distilbert/distilgpt2", "EleutherAI/pythia-160m"

PROSE = (
    "The harbour was quiet when the ferry came in, and only a few gulls followed it to the pier. The captain had made "
    "the same crossing every morning for nineteen years, but he still checked the tide tables before he left the house."
)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
START, END = 0, 1
VOCABULARY_SIZE = 330
PLANTED = [300, 310, 320]

_SHAPE = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "initializer_range": 0.3,
    "bos_token_id": START,
    "eos_token_id": END,
    "pad_token_id": END,
}
_GROUPED = {"num_key_value_heads": 2}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 50,
}
_SHARED_CACHE = _GROUPED | {
    "head_dim": 8,
    "sliding_window": 9,
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    "hidden_size_per_layer_input": 8,
}
FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 16},
    "mistral": _GROUPED | {"sliding_window": 9},
    "gemma2": _GROUPED | {"head_dim": 8, "sliding_window": 9, "final_logit_softcapping": 3.0},
    "gemma3_text": _GROUPED
    | {"head_dim": 8, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma3n_text": _SHARED_CACHE | {"activation_sparsity_pattern": [0.0] * 4, "laurel_rank": 4},
    "gemma4_text": _SHARED_CACHE | {"global_head_dim": 16},
    "phi": {},
    "phi3": _GROUPED | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 50},
    "granite": _GROUPED | {"logits_scaling": 2.0},
    "gpt2": {},
    "gptj": {"rotary_dim": 4},
    "gpt_neox": {},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "qwen3_5_text": _GROUPED | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]},
    "falcon_h1": _GROUPED
    | {"head_dim": 8, "mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 16},
    "mamba": {"state_size": 4},
    "mixtral": _GROUPED | {"num_local_experts": 3},
    "qwen3_moe": _GROUPED
    | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
    "gpt_oss": _GROUPED | {"head_dim": 8, "sliding_window": 9, "num_local_experts": 3, "num_experts_per_tok": 2},
    "rwkv": {"context_length": 2048},
}


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE - 3,  # the rest are padding rows
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    return tokenizer.to_str()


def tiny_tokenizer(template=CHATML):
    backend = Tokenizer.from_str(_trained_tokenizer())
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|im_start|>", eos_token="<|im_end|>", chat_template=template
    )


def tiny_config(family):
    return _SHAPE | FAMILIES[family]


def save_tiny(folder, family="llama", dtype=torch.bfloat16, tokenizer=None, seed=0, edit=None, **config):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **tiny_config(family) | config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name or name.endswith("bias"):  # these start as all ones or zeros, which would hide mistakes
                parameter += 0.2 * torch.randn_like(parameter)
        if edit:
            edit(model)
    model.to(dtype).save_pretrained(folder)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return str(folder)


def config_only(folder, kind, **config):
    AutoConfig.for_model(kind, **config).save_pretrained(folder)
    return str(folder)


def make_copier(model):
    """Makes a Llama say its last token again, unless that is one of the `PLANTED`, whose rows are as if untrained."""
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    model.model.norm.weight.fill_(1)
    model.lm_head.weight.copy_(3 * model.model.embed_tokens.weight)
    for table in (model.model.embed_tokens, model.lm_head):
        table.weight[PLANTED] /= 50


def plain_model(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


@torch.inference_mode()
def plain_logprobs(plain, ids):
    """Row i is the distribution of the token after ids[i]."""
    return plain(torch.tensor([ids]), use_cache=False).logits[0].double().log_softmax(-1).numpy()


def worst_error(trace, plain, *, stepwise=False):
    """The largest difference between any probability in the trace and the plain float32 forward pass."""
    ids = [*trace.context_ids, *trace.ids]
    rows = plain_logprobs(plain, ids)
    errors = []
    for position, token in enumerate(trace.tokens, len(trace.context_ids)):
        if position:
            expected = np.exp(plain_logprobs(plain, ids[:position])[-1] if stepwise else rows[position - 1])
            errors += [abs(entry.probability - expected[entry.id]) for entry in (token, *token.top)]
            errors.append(abs(token.top[-1].probability - np.sort(expected)[-len(token.top)]))
    return max(errors)


def ask(text):
    return [{"role": "user", "content": text}]
