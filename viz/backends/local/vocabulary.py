"""Between text and ids: each id's true bytes, and encoding that adds nothing unasked."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from viz.core.reply import Detokenizer
from viz.core.sampling import NONE_SUPPRESSED, Logits, Suppressed
from viz.core.words import PLAIN_SPACES

_BYTE_OF_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
BYTE_ENTRY = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: Any, end_ids: Iterable[int] = (), suppressed: Suppressed = NONE_SUPPRESSED) -> None:
        self.tokenizer = tokenizer
        self.suppressed = suppressed
        self.end_ids = frozenset({*end_ids, tokenizer.eos_token_id} - {None})
        self._added = {token_id: token.content for token_id, token in tokenizer.added_tokens_decoder.items()}
        declared = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self.control_tokens = declared | set(tokenizer.all_special_tokens)
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        self.is_byte_level = self._backend is not None and "ByteLevel" in repr(self._backend.decoder)
        self.bytes_of = cache(self._bytes_of)
        self.text_of = cache(self._text_of)

    def _bytes_of(self, token_id: int) -> bytes:
        if token_id in self._added:
            return str(self._added[token_id]).encode()
        entry = self.entry(token_id)
        if entry is None:
            return b""
        if self.is_byte_level and all(character in _BYTE_OF_CHARACTER for character in entry):
            return bytes(_BYTE_OF_CHARACTER[character] for character in entry)
        if byte := BYTE_ENTRY.fullmatch(entry):
            return bytes.fromhex(byte[1])
        # Decoded alone, a token would lose its leading space.
        return str(self.tokenizer.convert_tokens_to_string(["a", entry]))[1:].encode()

    def _text_of(self, token_id: int) -> str:
        """The token's text on its own; empty if it isn't whole characters."""
        try:
            return self.bytes_of(token_id).decode()
        except UnicodeDecodeError:
            return ""

    def entry(self, token_id: int) -> str | None:
        """The vocabulary's own spelling; None for a padding row, which has a logit but no token."""
        return self.entries.get(token_id)

    @cached_property
    def entries(self) -> dict[int, str]:
        return dict(sorted((token_id, entry) for entry, token_id in self.tokenizer.get_vocab().items()))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for vocabularies in which every id means the same. Added tokens may go by other names."""
        ordinary = [pair for pair in self.entries.items() if pair[0] not in self._added]
        return hashlib.sha256(json.dumps(ordinary).encode()).hexdigest()

    @cached_property
    def word_starts(self) -> Logits:
        """By id, 1 if the token starts with white space or ends a text, else 0."""
        spaces = PLAIN_SPACES.encode()
        marks = [character for character, byte in _BYTE_OF_CHARACTER.items() if byte in spaces and self.is_byte_level]
        openings = (*PLAIN_SPACES, *marks, "▁", *(f"<0x{byte:02X}>" for byte in spaces))
        ids = [token_id for token_id, entry in self.entries.items() if entry.startswith(openings)]
        starts = np.zeros(max([*ids, *self.end_ids, 0]) + 1, np.float32)
        starts[[*ids, *self.end_ids]] = 1
        return starts

    def containing(self, text: str) -> list[int]:
        wanted = text.casefold()
        return [token_id for token_id in self.entries if wanted in self.text_of(token_id).casefold()]

    def spell(self, ids: Iterable[int]) -> list[str]:
        detokenizer = Detokenizer()
        return [detokenizer.spell(self.bytes_of(token_id)) for token_id in ids]

    @cached_property
    def opening(self) -> list[int]:
        """What the tokenizer puts before a text of its own accord: usually a BOS token, or nothing."""
        framed = self.tokenizer.encode("a")
        return list(framed[: framed.index(self.encode("a")[0])])

    def encode(self, text: str) -> list[int]:
        """As the start of a text. Control tokens are honoured."""
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_continuation(self, text: str, *, literal: bool = False) -> list[int]:
        """With no space put in front. If `literal`, what looks like a control token stays plain text."""
        if self._backend is None:
            return list(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal))
        if not literal and not self._adds_space:
            return self.encode(text)
        return list((self._literal if literal else self._spaceless).encode(text, add_special_tokens=False).ids)

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode_continuation`, for many texts at once."""
        if self._backend is None:
            return list(map(self.encode_continuation, texts))
        # A tokenizer that splits at spaces has only one way to get a space: the one that it adds to each word.
        splits = self._adds_space and not self.spell(self.encode_continuation(" a"))[0].startswith(" ")
        encodings: dict[str, list[int]] = {}
        for encoder, takes_spaced in ((self._spaceless, False), (self._backend, True)):
            share = [text for text in texts if (splits and text[:1] == " ") == takes_spaced]
            encoded = encoder.encode_batch_fast(share, add_special_tokens=False)
            encodings.update(zip(share, (one.ids for one in encoded), strict=True))
        return [encodings[text] for text in texts]

    def added_space(self, text: str, ids: Sequence[int]) -> bool:
        """Whether `ids` start with a space that `text` didn't have, as SentencePiece's usually do."""
        spaces = len(text) - len(text.lstrip(" "))
        return b"".join(map(self.bytes_of, ids[: spaces + 1])).startswith(b" " * (spaces + 1))

    @cached_property
    def _adds_space(self) -> bool:
        return self.added_space("a", self.encode("a"))

    @cached_property
    def _spaceless(self) -> Tokenizer:
        return self._variant(without=set())

    @cached_property
    def _literal(self) -> Tokenizer:
        return self._variant(without=self.control_tokens)

    def _variant(self, without: set[str]) -> Tokenizer:
        assert self._backend is not None
        recipe = json.loads(self._backend.to_str())
        for stage in ("normalizer", "pre_tokenizer"):
            recipe[stage] = _without_leading_space(recipe[stage])
        for token in recipe["added_tokens"]:
            token["special"] = token["content"] in without
        variant = Tokenizer.from_str(json.dumps(recipe | {"truncation": None, "padding": None}))
        variant.encode_special_tokens = True
        return variant

    def losses(self, text: str, ids: Iterable[int]) -> list[str]:
        """A note on the characters of `text` that the tokenizer dropped or changed, if there are any."""
        lost = Counter(text) - Counter("".join(self.spell(ids)))
        if not lost:
            return []
        named = ", ".join(f"U+{ord(character):04X} ({count}×)" for character, count in lost.most_common(8))
        more = f" and {len(lost) - 8} more" if len(lost) > 8 else ""
        return [f"The model didn't see these characters, which its tokenizer drops or replaces: {named}{more}."]


def _without_leading_space(stage: Any) -> Any:
    """A normaliser or pre-tokeniser, in tokenizers' JSON form, with each way of adding a space switched off."""
    if isinstance(stage, list):
        return [_without_leading_space(part) for part in stage]
    if not isinstance(stage, dict):
        return stage
    off = {"prepend": "", "prepend_scheme": "never", "add_prefix_space": False}
    return {key: off[key] if key in off else _without_leading_space(value) for key, value in stage.items()}
