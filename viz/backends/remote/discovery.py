"""Asks a server what kind it is, and which models it has."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from viz.backends.remote.by_ids import ByIds
from viz.backends.remote.compatible import BehindGateway, OpenAICompatible, OpenRouter, SGLang
from viz.backends.remote.connection import Connection, RefusedError
from viz.backends.remote.llama_cpp import LlamaCpp
from viz.backends.remote.model import RemoteModel
from viz.backends.remote.ollama import Ollama
from viz.backends.remote.tasks import result_of
from viz.backends.remote.vllm import Vllm
from viz.core.errors import ModelError

_KINDS: dict[str | None, type[RemoteModel]] = {"llamacpp": LlamaCpp, "vllm": Vllm, "sglang": SGLang}


class _Listed(BaseModel):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    supported_parameters: list[str] | None = None  # OpenRouter's


def model_names(address: str) -> list[str]:
    return [entry.id for entry in _listing(Connection(address))]


def connect(name: str | None, address: str, extra_body: Mapping[str, Any] | None = None) -> RemoteModel:
    """With no name, the first model in the server's list."""
    connection = Connection(address, extra_body)
    try:
        listing = _listing(connection)
    except RefusedError:  # some servers keep no list, and some keys may not read it
        if not name:
            raise
        listing = [_Listed(id=name)]
    name = name or listing[0].id
    entry = next((entry for entry in listing if entry.id == name), listing[0])
    model = _model(name, entry, connection)
    if not model.has_thinking_switch():
        model.supports -= {"thinking"}
    model.context_length = entry.max_model_len
    if isinstance(model, LlamaCpp) and entry.id != name and len(listing) == 1:
        model.notes += (f"The server has only {entry.id}, which answers to any name.",)
    return model


def _model(name: str, entry: _Listed, connection: Connection) -> RemoteModel:
    if entry.owned_by in _KINDS:
        model = _KINDS[entry.owned_by](name, connection)
        if isinstance(model, ByIds) and not model.can_tokenize():
            return BehindGateway(name, connection, model.server)
        return model
    if connection.address.is_under("openrouter.ai") or (entry.supported_parameters and not entry.owned_by):
        return OpenRouter(name, connection, entry.supported_parameters if entry.id == name else None)
    return Ollama(name, connection) if _is_ollama(connection) else OpenAICompatible(name, connection)


def _listing(connection: Connection) -> list[_Listed]:
    """At least one model, or a refusal."""
    if connection.address.deployment:
        return [_Listed(id=connection.address.deployment)]
    try:
        answer = result_of(connection.ask(f"{connection.address.api}models"))
    except RefusedError as refusal:
        if refusal.status not in (404, 405, 501):
            raise
        answer = None
    with suppress(ValidationError):
        entries = answer.get("data") if isinstance(answer, dict) else answer  # Together's is a bare array
        if listing := TypeAdapter(list[_Listed]).validate_python(entries):
            return listing
    raise RefusedError("The server lists no models. Check the address in --server, or name one with --model.", 200)


def _is_ollama(connection: Connection) -> bool:
    with suppress(ModelError):
        answer = result_of(connection.ask("api/version"))
        return isinstance(answer, dict) and list(answer) == ["version"]
    return False
