"""A server's calls to tools, put together from their pieces."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, JsonValue

from viz.core.prompt import standard_call


class CallPiece(BaseModel):
    """In a stream, the pieces that share an index add up to one call."""

    index: int | None = None
    id: str | None = Field(default=None, validation_alias=AliasChoices("call_id", "id"))
    name: str | None = Field(default=None, validation_alias=AliasChoices(AliasPath("function", "name"), "name"))
    arguments: str | dict[str, JsonValue] | None = Field(
        default=None, validation_alias=AliasChoices(AliasPath("function", "arguments"), "arguments", "args")
    )


def joined_calls(pieces: Iterable[CallPiece]) -> tuple[dict[str, Any], ...]:
    calls: list[dict[str, str]] = []
    by_index: dict[int | None, dict[str, str]] = {}
    for piece in pieces:
        call = by_index.get(piece.index)
        if call is None or (piece.name and (piece.index is None or piece.id not in (None, "", call["id"]))):
            call = by_index[piece.index] = {"id": piece.id or "", "name": "", "arguments": ""}
            calls.append(call)
        call["name"] = piece.name or call["name"]
        call["arguments"] += json.dumps(piece.arguments) if isinstance(piece.arguments, dict) else piece.arguments or ""
    whole = ({name: text.encode(errors="replace").decode() for name, text in call.items()} for call in calls)
    return tuple(standard_call(call) for call in whole if call["name"])
