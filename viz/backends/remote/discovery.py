"""Asks a server what kind it is, and which models it has."""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from viz.backends.remote.compatible import OpenAICompatible, SGLang
from viz.backends.remote.connection import Connection, RefusedError
from viz.backends.remote.llama_cpp import LlamaCpp
from viz.backends.remote.model import RemoteModel
from viz.backends.remote.ollama import Ollama
from viz.backends.remote.vllm import Vllm
from viz.core.errors import ModelError

_KINDS: dict[str | None, type[RemoteModel]] = {"llamacpp": LlamaCpp, "vllm": Vllm, "sglang": SGLang}


class _Listed(BaseModel):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None


class _Listing(BaseModel):
    data: list[_Listed] | None


def model_names(address: str) -> list[str]:
    return _names(_listing(Connection(address)))


def connect(name: str | None, address: str) -> RemoteModel:
    """With no name, the first model in the server's list."""
    connection = Connection(address)
    listing = _listing(connection)
    name = name or _names(listing)[0]
    entry = next((entry for entry in listing if entry.id == name), listing[0] if listing else _Listed(id=name))
    kind = _KINDS.get(entry.owned_by) or (Ollama if _is_ollama(connection) else OpenAICompatible)
    model = kind(name, connection)
    model.context_length = entry.max_model_len
    if kind is LlamaCpp and entry.id != name and len(listing) == 1:
        model.notes = (f"The server has only {entry.id}, which answers to any name.",)
    return model


def _listing(connection: Connection) -> list[_Listed]:
    """Some servers keep no list."""
    try:
        return _Listing.model_validate(connection.ask(f"{connection.api}models")).data or []
    except RefusedError as refusal:
        if refusal.status not in (404, 405, 501):
            raise
    except ValidationError:
        pass
    return []


def _names(listing: list[_Listed]) -> list[str]:
    if not listing:
        raise ModelError("The server lists no models. Check the address in --server, or name one with --model.")
    return [entry.id for entry in listing]


def _is_ollama(connection: Connection) -> bool:
    with suppress(RefusedError):
        answer = None if connection.is_openai else connection.ask("api/version")
        return isinstance(answer, dict) and list(answer) == ["version"]
    return False
