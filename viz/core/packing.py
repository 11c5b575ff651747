"""A trace as it is stored: a header, and its tokens and its context as chains of compressed blocks.

A block is named by a hash of its content and of the block before it. So traces that start alike share blocks, and
adding a token replaces only the last one.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import batched, chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from viz.core.columns import from_columns, to_columns
from viz.core.tokens import Token, shared_length
from viz.core.trace import Trace, adapter

TOKENS_IN_BLOCK, IDS_IN_BLOCK = 32, 512
DAMAGE = (zlib.error, ValueError, KeyError, TypeError)  # what decoding damaged bytes may raise
CONTEXT_LOST = "The saved ids of this reply's prompt are damaged, so a branch is made from the prompt's text."


class Block(NamedTuple):
    id: bytes
    previous: bytes | None
    text: str  # apart from `records`, so that it can be searched, and outlives damage to them
    ids: bytes  # likewise, for prompts
    records: bytes  # a context has only ids


@dataclass(frozen=True, eq=False)
class PackedTrace:
    header: bytes
    tokens: Sequence[Block] = ()
    context: Sequence[Block] = ()

    @cached_property
    def text(self) -> str:
        return "".join(block.text for block in self.tokens)

    @cached_property
    def model(self) -> str:
        try:
            return str(_decompress_header(self.header)["trace"]["model"])
        except DAMAGE:
            return ""

    def as_message(self) -> dict[str, Any]:
        """What the trace's own `as_message` gave, or nothing if that is damaged."""
        try:
            message = _decompress_header(self.header)["message"]
            return {"content": self.text, **message, "ids": self._ids[: message["ids"]]}
        except DAMAGE:
            return {}

    @cached_property
    def _ids(self) -> list[int]:
        return _ids_in(self.tokens)

    @cached_property
    def trace(self) -> Trace | None:
        """None if it is damaged."""
        try:
            header = _decompress_header(self.header)
            metadata = adapter(Trace).validate_python(header["trace"] | {"tokens": ()})
            tokens = [token for block in self.tokens for token in from_columns(_decompress(block.records))]
        except DAMAGE:
            return None
        if len(tokens) != header["tokens"]:
            return None
        try:
            context_ids = tuple(_ids_in(self.context))
        except DAMAGE:
            context_ids = ()
        trace: Trace = replace(metadata, tokens=tuple(tokens), context_ids=context_ids)
        return trace if len(context_ids) == header["context_ids"] else without_context(trace)


def without_context(trace: Trace) -> Trace:
    """Later replies share the start of a context, and damage to it mustn't take their numbers too."""
    return replace(trace, context_ids=(), notes=(*trace.notes, CONTEXT_LOST))


def pack(trace: Trace, similar: PackedTrace | None = None) -> PackedTrace:
    """The start that it shares with `similar` isn't encoded again."""
    message = trace.as_message()
    if message["content"] == trace.text:
        del message["content"]
    header = {
        "trace": adapter(Trace).dump_python(trace, exclude={"tokens", "context_ids"}),
        "message": message | {"ids": len(message["ids"])},  # they are the first so many of the tokens'
        "tokens": len(trace.tokens),
        "context_ids": len(trace.context_ids),
    }
    if not (similar and (known := vars(similar).get("trace"))):  # decoding it would cost more than it saves
        similar, known = PackedTrace(b""), replace(trace, tokens=(), context_ids=())
    packed = PackedTrace(
        compress(header),
        _chain(trace.tokens, TOKENS_IN_BLOCK, _encode_tokens, known.tokens, similar.tokens),
        _chain(trace.context_ids, IDS_IN_BLOCK, _encode_context, known.context_ids, similar.context),
    )
    vars(packed)["trace"] = trace
    return packed


def _chain[Item](
    items: Sequence[Item],
    size: int,
    encode: Callable[[Sequence[Item]], tuple[str, bytes, bytes]],
    known: Sequence[Item],
    known_blocks: Sequence[Block],
) -> list[Block]:
    batches = list(batched(items, size, strict=False))
    blocks = list(known_blocks[: shared_length(batches, list(batched(known, size, strict=False)))])
    for batch in batches[len(blocks) :]:
        previous = blocks[-1].id if blocks else None
        text, ids, records = encode(batch)
        block_id = hashlib.blake2b((previous or b"") + ids + records, digest_size=16).digest()
        blocks.append(Block(block_id, previous, text, ids, records))
    return blocks


def _encode_tokens(tokens: Sequence[Token]) -> tuple[str, bytes, bytes]:
    ids = [token.id for token in tokens if token.id is not None]
    return "".join(token.text for token in tokens), compress(ids), compress(to_columns(tokens))


def _encode_context(ids: Sequence[int]) -> tuple[str, bytes, bytes]:
    return "", compress(ids), b""


def _ids_in(blocks: Sequence[Block]) -> list[int]:
    return list(chain.from_iterable(_decode_ids(block.ids) for block in blocks))


@lru_cache(maxsize=4096)  # every reply of a chat has the same blocks at the start of its context
def _decode_ids(data: bytes) -> tuple[int, ...]:
    return tuple(_decompress(data))


def compress(value: object) -> bytes:
    """zlib's checksum is also what shows damage."""
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 1)


def _decompress(data: bytes) -> Any:
    return from_json(zlib.decompress(data))


def _decompress_header(data: bytes) -> Any:
    """A label may be a file's name that isn't valid Unicode, which only the slower parser accepts."""
    return json.loads(zlib.decompress(data))
