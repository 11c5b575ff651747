"""Back ends run models and yield traces. None of them writes HTML."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from viz.backends.model import Model, Progress
from viz.core.errors import InputError
lazy from viz.backends.local.live import adopt
lazy from viz.backends.remote.discovery import connect

if TYPE_CHECKING:
    from torch.nn import Module


def load(
    name: str | PathLike[str] | Module | None = None,
    *,
    tokenizer: Any = None,
    server: str | None = None,
    extra_body: Mapping[str, Any] | None = None,
    device: str = "auto",
    dtype: str = "auto",
    revision: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Load a causal language model by hub id, or from a folder or a GGUF file; or reach the one so named on a server.

    A transformers model that is already in memory can stand for the name, with its `tokenizer`. It is left unchanged.
    """
    if not isinstance(name, str | PathLike | None):
        if (server, extra_body, device, dtype, revision) != (None, None, "auto", "auto", None):
            raise InputError("A model in memory runs where and as it is. Give only it and its tokenizer.")
        return adopt(name, tokenizer)
    if tokenizer is not None:
        raise InputError("A tokenizer goes with a model that is in memory. One loaded by name brings its own.")
    if progress:
        progress("starting", None)
    if server is not None:
        if (device, dtype, revision) != ("auto", "auto", None):
            raise InputError("A server chooses its own device, dtype and revision. Leave those options out.")
        return connect(fspath(name) if name else None, server, extra_body)
    if extra_body is not None:
        raise InputError("An extra body is added to the requests to a server. Name the server too.")
    if name is None:
        raise InputError("Name a model, by hub id, folder or GGUF file, or a server.")
    with _collector_paused():
        from viz.backends.local.loading import load_local  # brings in torch, which takes seconds

    return load_local(fspath(name), device, dtype, revision, progress)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """These imports make a million lasting objects, and looking for garbage among them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this pair moves them to the oldest generation, unexamined
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
