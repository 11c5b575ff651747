"""A GGUF file's vocabulary, with what transformers' conversion leaves out: how digits split, and what ends a turn."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from tokenizers import pre_tokenizers
from transformers import TokenizersBackend
from transformers.integrations.gguf.gguf_tokenizer_mapping import (
    GGUF_PRE_TOKENIZER_SPLITS,
    convert_gguf_tokenizer,
    get_gguf_tokenizer,
)

from viz.backends.local.gguf.header import Header, UnsupportedError
from viz.backends.local.vocabulary import Vocabulary

# llama.cpp's names for the ways to split text before the merges.
_AS_GPT2 = ("default", "gpt-2", "phi-2", "olmo")
_DIGITS_FIRST = ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b")


def vocabulary_of(header: Header) -> Vocabulary:
    architecture, recipe, options = get_gguf_tokenizer(str(header.path))
    backend, _ = convert_gguf_tokenizer(architecture, recipe)
    split = recipe.get("pre_tokenizer_type", "default")
    if split in _DIGITS_FIRST:
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    elif split not in (*_AS_GPT2, *GGUF_PRE_TOKENIZER_SPLITS):
        raise UnsupportedError(f"transformers doesn't know how its tokenizer, {split}, splits text")
    tokenizer = TokenizersBackend(tokenizer_object=backend, **options)
    named = (header.metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eot", "eom"))
    return Vocabulary(tokenizer, [token_id for token_id in (*named, _turn_end(tokenizer)) if token_id is not None])


def _turn_end(tokenizer: Any) -> int | None:
    """The added token that the template puts right after a reply. Gemma's and Phi's files name only another."""
    reply = "0123456789"
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": reply}]
    with suppress(TemplateError):
        if tokenizer.chat_template:
            after = tokenizer.apply_chat_template(turns, tokenize=False).partition(reply)[2].lstrip()
            added = tokenizer.added_tokens_decoder.items()
            return next((token_id for token_id, token in added if after.startswith(token.content)), None)
    return None
