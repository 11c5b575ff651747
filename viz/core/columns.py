"""Tokens as JSON with a list for each field, which is smaller and far quicker to read than an object for each token.

The fields are read off the classes. A new one needs only a default, which older data then gets.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import MISSING, fields
from functools import cache
from itertools import islice, repeat
from typing import Any

from pydantic import TypeAdapter

from viz.core.tokens import Candidate, Token

Columns = dict[str, Any]


def to_columns(tokens: Sequence[Token]) -> Columns:
    candidates = [candidate for token in tokens for candidate in token.top]
    return {
        "tokens": _columns(Token, tokens),
        "top": _columns(Candidate, candidates),
        "top_lengths": [len(token.top) for token in tokens],
    }


def from_columns(columns: Columns) -> list[Token]:
    candidates = iter(_records(Candidate, columns["top"], {}))
    tops = [tuple(islice(candidates, length)) for length in columns["top_lengths"]]
    return _records(Token, columns["tokens"], {"top": tops})


@cache
def _adapters(kind: type) -> dict[str, TypeAdapter[Any]]:
    types = {entry.name: entry.type for entry in fields(kind) if entry.name not in ("bytes", "top")}
    return {name: TypeAdapter(list[item]) for name, item in types.items()}  # type: ignore[valid-type]


def _columns(kind: type, records: Sequence[Candidate]) -> Columns:
    columns = {"bytes": [record.bytes.hex() for record in records]}
    for name, adapter in _adapters(kind).items():
        columns[name] = adapter.dump_python([getattr(record, name) for record in records], mode="json")
    return columns


def _records(kind: type, columns: Columns, decoded: Columns) -> list[Any]:
    decoded = decoded | {"bytes": list(map(bytes.fromhex, columns["bytes"]))}
    for name, adapter in _adapters(kind).items():
        if name in columns:
            decoded[name] = adapter.validate_python(columns[name])
    # Filling the slots a field at a time keeps the loop in C. A frozen class's __init__ takes several times as long.
    records: list[Any] = list(map(object.__new__, repeat(kind, len(decoded["bytes"]))))
    for entry in fields(kind):
        default = entry.default if entry.default_factory is MISSING else entry.default_factory()
        values = decoded.get(entry.name, repeat(default))
        deque(map(getattr(kind, entry.name).__set__, records, values, strict=False), maxlen=0)
    return records
