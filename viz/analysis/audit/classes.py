"""Sorts a vocabulary's tokens by whether their own text gives them back."""

import re

from viz.analysis.audit.report import AuditedToken, Category
from viz.backends.local.vocabulary import BYTE_ENTRY, Vocabulary

_BRACKETED = re.compile(r"(?=.*[^\W\d_])(<.+>|\[.+\])", re.DOTALL)  # with a letter, unlike <-> or [...]
_OTHERS_LISTED = 5


def classify(vocabulary: Vocabulary) -> dict[int, AuditedToken]:
    entries = vocabulary.entries
    texts = [vocabulary.bytes_of(token_id).decode(errors="replace") for token_id in entries]
    tokens = {}
    for (token_id, entry), text, ids in zip(entries.items(), texts, vocabulary.encode_each(texts), strict=True):
        data = vocabulary.bytes_of(token_id)
        is_byte = len(data) == 1 and (BYTE_ENTRY.fullmatch(entry) or (len(entry) == 1 and entry != "▁"))
        is_special = not is_byte and bool(_BRACKETED.fullmatch(text))
        category: Category = "unreachable"
        if ids == [token_id]:
            category = "ok_special" if entry in vocabulary.control_tokens else "ok"
        elif is_special:
            category = "unreachable_special"
        elif text.encode() != data:
            category = "partial"
        tokens[token_id] = AuditedToken(
            id=token_id,
            token=entry,
            bytes=data,
            category=category,
            reencoded=ids if category.startswith("unreachable") else None,
            byte=data[0] if is_byte else None,
            special=is_special,
        )
    _find_containers(tokens)
    return tokens


def _find_containers(tokens: dict[int, AuditedToken]) -> None:
    """Looks up each entry's substrings, which is far less work than searching all entries for each."""
    by_entry = {token.token: token for token in tokens.values()}
    for outer in tokens.values():
        entry = outer.token
        parts = {entry[start:end] for end in range(1, len(entry) + 1) for start in range(end)}
        for part in by_entry.keys() & parts:
            inner = by_entry[part]
            if inner.id < outer.id and len(inner.in_other_tokens) < _OTHERS_LISTED:
                inner.in_other_tokens.append(outer.id)


def describe_tokenizer(vocabulary: Vocabulary) -> dict[str, str]:
    backend = getattr(vocabulary.tokenizer, "backend_tokenizer", None)
    has_fallback = any(map(BYTE_ENTRY.fullmatch, vocabulary.entries.values()))
    return {
        "tokenizer_class": type(vocabulary.tokenizer).__name__,
        "tokenizer_type": type(backend.model).__name__ if backend else "unknown",
        "byte_handling": "byte-level" if vocabulary.is_byte_level else "byte fallback" if has_fallback else "none",
    }
