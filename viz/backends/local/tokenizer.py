"""Reads a model's tokenizer in the form that the rest needs: with its vocabulary open, and a Jinja chat template."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
lazy from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

from viz.core.errors import InputError


def read_tokenizer(folder: Path) -> Any:
    """Left to itself, transformers takes mistral-common's tokenizer wherever that is installed. It has neither."""
    tekken = folder / "tekken.json"
    if tekken.exists() and not (folder / "tokenizer.json").exists():
        return _from_tekken(tekken)
    # Some of the tokenizer.json files that Mistral made from a tekken.json split text by the wrong pattern.
    mend = {"fix_mistral_regex": True} if tekken.exists() else {}
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False, **mend)
    if not tokenizer.chat_template:
        if (template := folder / "chat_template.json").exists():  # where an image processor saves it
            tokenizer.chat_template = json.loads(template.read_bytes())["chat_template"]
        elif tekken.exists():
            tokenizer.chat_template = _from_tekken(tekken).chat_template
    return tokenizer


def _from_tekken(path: Path) -> Any:
    tokenizer: Any = convert_tekken_tokenizer(str(path))
    tokenizer.add_bos_token = True  # as mistral-common does; the conversion leaves it out
    return tokenizer


def check_tokenizer(tokenizer: Any) -> Any:
    """One that the user handed over."""
    if type(tokenizer).__name__ == "MistralCommonBackend":
        raise InputError("Load this tokenizer with AutoTokenizer.from_pretrained(..., mistral_format=False).")
    if not hasattr(tokenizer, "added_tokens_decoder"):
        raise InputError(
            f"The tokenizer must be one from transformers, not {type(tokenizer).__name__}. "
            "Of a processor, give processor.tokenizer."
        )
    return tokenizer
