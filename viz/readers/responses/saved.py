"""API responses that someone saved, as traces."""

from dataclasses import dataclass, field, replace
from typing import Any

from viz.core.errors import InputError
from viz.core.reply import Reply
from viz.core.settings import Settings
from viz.core.tokens import Token
from viz.core.trace import SAVED_RESPONSE, Labels, Trace
from viz.readers.responses.assembly import Assembly
from viz.readers.responses.chunk import UNEXPLAINED, Chunk, ending_for, error_in, printable
from viz.readers.responses.prompt_scores import scored_prompts
from viz.readers.responses.shapes import chunks_in, shape_of

_BATCH_IDS = ("custom_id", "key")  # OpenAI's and Gemini's
_MODEL_NAMES = ("model", "model_name", "modelVersion", "model_version")
_FIRST_TOKEN_NOTE = "These are the prompt's scores, from its second token: the first has none."


@dataclass
class _Saved:
    """One reply's chunks, or one prompt's tokens."""

    labels: Labels
    model: str = ""
    chunks: list[Chunk] = field(default_factory=list)
    prompt: list[Token] = field(default_factory=list)

    @property
    def has_scores(self) -> bool:
        return bool(self.prompt) or any(chunk.entries for chunk in self.chunks)


def is_response(value: Any) -> bool:
    body = _body(value)
    return isinstance(body, dict) and bool(shape_of(body) or error_in(body) or "usage" in body)


def read_responses(values: list[Any]) -> list[Trace]:
    """Each choice of each response is a trace, as is a prompt that was scored. The chunks of a stream are joined."""
    found: list[_Saved] = []
    unfinished: dict[tuple[str, int], _Saved] = {}
    for value in values:
        body, labels = _body(value), _labels(value)
        chunks, model = chunks_in(body), _model(body)
        if not chunks and (error := error_in(body)):
            failure = Chunk(ending=ending_for(None, error))
            if labels or not unfinished:
                found.append(_Saved(labels, model, [failure]))
            while unfinished and not labels:
                unfinished.popitem()[1].chunks.append(failure)
            continue
        is_echoed = any(chunk.entries and chunk.entries[0].logprob is None for chunk in chunks)
        if prompts := [] if is_echoed else scored_prompts(body):
            found += [_Saved(labels | {"part": "prompt"}, model, prompt=tokens) for tokens in prompts]
            chunks = [chunk for chunk in chunks if chunk.entries]  # a reply without them is what the server had to add
        for chunk in chunks:
            key = (f"{body.get('id')} {labels}", chunk.choice)
            if key in unfinished and chunk.is_recap:
                chunk = Chunk(ending=chunk.ending)
            if key not in unfinished:
                if chunk.is_empty and not (chunk.ending and (labels or chunk.ending.finish == "error")):
                    continue
                found.append(unfinished.setdefault(key, _Saved(labels)))
            saved = unfinished.pop(key) if chunk.ending else unfinished[key]
            saved.chunks.append(chunk)
            saved.model = saved.model or model
    if values and not any(saved.has_scores for saved in found):
        endings = (chunk.ending for saved in found for chunk in saved.chunks if chunk.ending)
        raise InputError(
            next((f"The response is an error: {ending.cause}" for ending in endings if ending.finish == "error"), None)
            or "The response has no log-probabilities. Ask for them with logprobs: true and top_logprobs: 5."
        )
    return [_trace(saved) for saved in found]


def _body(value: Any) -> Any:
    """Without what a batch's results or LangChain wrap it in. Entries alone are wrapped as a choice has them."""
    match value:
        case {"response": {"body": dict(body)}}:
            return body
        case {"response": dict(body)} if "type" not in value:
            return body
        case {"lc": _, "kwargs": dict(body)} | {"type": str(), "data": dict(body)}:
            return body
        case {"text": str(text), "generation_info": dict(about)}:
            return {"content": text, "response_metadata": about}
        case {"token_logprobs": _} | {"content": [{"logprob": _}, *_]} | [{"logprob": _}, *_]:
            return {"logprobs": value}
    return value


def _labels(value: Any) -> Labels:
    names = [name for name in _BATCH_IDS if isinstance(value, dict) and value.get(name) is not None]
    return {name: str(value[name]).encode(errors="replace").decode() for name in names}


def _model(body: dict[str, Any]) -> str:
    holders = [part for part in (body, body.get("response"), body.get("response_metadata")) if isinstance(part, dict)]
    return next((printable(holder[name]) for holder in holders for name in _MODEL_NAMES if holder.get(name)), "")


def _trace(saved: _Saved) -> Trace:
    model = saved.model or "unknown model"
    metadata = Trace(
        model=model, server=SAVED_RESPONSE, probabilities="unknown", labels=saved.labels, finish="length", tokens=()
    )
    reply = Reply(metadata, Settings())
    if saved.prompt:
        if saved.prompt[0].logprob is not None:
            reply.add_notes(_FIRST_TOKEN_NOTE)
        for token in saved.prompt:
            reply.add(replace(token, origin="given"))
        reply.close("scored")
        return reply.trace
    widest = max((len(entry.top_logprobs or ()) for chunk in saved.chunks for entry in chunk.entries), default=0)
    assembly = Assembly(reply, widest)
    for chunk in saved.chunks:
        assembly.add(chunk)
    assembly.close(UNEXPLAINED)
    return reply.trace
