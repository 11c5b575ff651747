"""A piece of a reply, in one form for all servers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from viz.core.trace import Finish
from viz.readers.responses.calls import CallPiece
from viz.readers.responses.entries import Entry

_TOOL_CALL_REASONS = ("tool_calls", "function_call", "tool_use")
_REASONS: dict[Finish, tuple[str, ...]] = {
    "eos": ("stop", "eos", "eos_token", "end_turn", "complete", "completed", *_TOOL_CALL_REASONS),
    "stop": ("stop_sequence", "word"),
    "length": ("length", "limit", "max_tokens", "max_output_tokens"),
    "context": ("model_length",),
    "cancelled": ("abort", "cancelled"),
    "error": ("error", "failed", "content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii"),
}


class Ending(NamedTuple):
    finish: Finish
    cause: str = ""  # for a note, where `finish` doesn't say it all
    is_tool_call: bool = False


UNEXPLAINED = Ending("unknown", "the server didn't say why it ended.")


@dataclass(kw_only=True)
class Chunk:
    choice: int = 0
    reasoning: str = ""
    text: str = ""
    entries: list[Entry] = field(default_factory=list)
    calls: list[CallPiece] = field(default_factory=list)
    ending: Ending | None = None
    produced: int | None = None  # how many tokens the server has made so far, if it says
    is_recap: bool = False  # it repeats all that was streamed before it

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.reasoning or self.calls or self.entries)


def ending_for(reason: str | None, error: str | None = None) -> Ending | None:
    """What a server's word for the end of a reply means."""
    if error:
        return Ending("error", printable(error))
    if not reason:
        return None
    finish: Finish = next((finish for finish, words in _REASONS.items() if reason.lower() in words), "unknown")
    is_unusual = finish in ("error", "unknown")
    cause = f"the server ended the reply, and gave “{printable(reason)}” as the reason." if is_unusual else ""
    return Ending(finish, cause, reason.lower() in _TOOL_CALL_REASONS)


def error_in(data: object) -> str | None:
    """The message of an error, in any of the ways that servers wrap one."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return None
    error = data.get("error") or (data if "error" in (data.get("object"), data.get("type")) else None)
    return str(error.get("message") or error) if isinstance(error, dict) else str(error) if error else None


def printable(value: object) -> str:
    return str(value)[:300].encode(errors="replace").decode()
