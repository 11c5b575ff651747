"""API responses that someone saved, as traces."""

from typing import Any

from viz.core.errors import InputError
from viz.core.reply import Reply
from viz.core.settings import Settings
from viz.core.trace import SAVED_RESPONSE, Trace
from viz.readers.responses.assembly import Assembly
from viz.readers.responses.chunks import Chunk, chunks_in, error_in, has_chunks


def is_response(value: Any) -> bool:
    body = _body(value)
    return has_chunks(body) or error_in(body) is not None or (isinstance(body, dict) and "usage" in body)


def read_responses(values: list[Any]) -> list[Trace]:
    """Each choice of each response is a trace. The chunks of a stream are joined."""
    replies: list[tuple[str, list[Chunk]]] = []
    unfinished: dict[tuple[str, int], list[Chunk]] = {}
    for body in map(_body, values):
        for chunk in chunks_in(body):
            key = (str(body.get("id")), chunk.choice)
            if key not in unfinished:
                if not (chunk.text or chunk.reasoning or chunk.entries):
                    continue
                replies.append((_printable(body.get("model") or "unknown model"), unfinished.setdefault(key, [])))
            (unfinished.pop(key) if chunk.finish else unfinished[key]).append(chunk)
    errors = [_printable(message) for body in map(_body, values) if (message := error_in(body))]
    if values and not any(chunk.entries for _, chunks in replies for chunk in chunks):
        raise InputError(
            f"The response is an error: {errors[0]}"
            if errors
            else "The response has no log-probabilities. Ask for them with logprobs: true and top_logprobs: 5."
        )
    notes = (f"The file also holds {len(errors)} error(s), the first being: {errors[0]}",) if errors else ()
    return [_trace(model, chunks, () if place else notes) for place, (model, chunks) in enumerate(replies)]


def _body(value: Any) -> Any:
    """A line of a batch's results wraps the response."""
    wrapper = value.get("response") if isinstance(value, dict) else None
    return wrapper.get("body") if isinstance(wrapper, dict) else value


def _printable(value: object) -> str:
    return str(value)[:300].encode(errors="replace").decode()


def _trace(model: str, chunks: list[Chunk], notes: tuple[str, ...]) -> Trace:
    metadata = Trace(
        model=model, server=SAVED_RESPONSE, probabilities="unknown", notes=notes, finish="length", tokens=()
    )
    widest = max((len(entry.top_logprobs or ()) for chunk in chunks for entry in chunk.entries), default=0)
    assembly = Assembly(Reply(metadata, Settings()), widest)
    for chunk in chunks:
        assembly.add(chunk)
    assembly.close("cancelled")
    return assembly.reply.trace
