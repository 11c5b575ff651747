"""Loads a model in the fastest form that gives the plain forward pass's numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import transformers.modeling_layers  # noqa: F401  # as every model will, but now, while the collector is paused
from transformers.utils import logging as transformers_logging

from viz.backends.local.cache import CachePool
from viz.backends.local.checking import fastest_forward
from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.decoding import Decoder
from viz.backends.local.kernel.execution import start_compiling
from viz.backends.local.model import LocalModel
from viz.backends.local.network import Network, explaining_memory
from viz.backends.local.placement import check_choices, free_memory, place, stays_mapped
from viz.backends.local.quantisation import check_packages
from viz.backends.local.source import context_length
from viz.backends.local.weights import read_model
from viz.backends.model import Progress
from viz.core.errors import ModelError, TokenhueError, first_line
lazy from viz.backends.local.gguf.file import find_gguf

_MAX_POOL_BYTES = 2 * 2**30


def load_local(name: str, device: str, dtype: str, revision: str | None, progress: Progress | None) -> LocalModel:
    check_choices(device, dtype)
    with explaining_failure(name), explaining_memory("Close other programs, or choose a smaller model."):
        checkpoint = find_checkpoint(name, revision, progress)
        base = checkpoint.base
        if base is not checkpoint and not find_spec("peft"):
            raise ModelError(
                f'{name} is a LoRA adapter, which needs peft: pip install ".[lora]" in Tokenhue\'s folder.'
            )
        placement = place(checkpoint, device, dtype)
        if placement.quantisation:
            check_packages(base.causal_config(), placement.device)
        if placement.device.type == "cpu":
            start_compiling()  # beside the download
        vocabulary = checkpoint.vocabulary()
        for source in {base, checkpoint}:
            source.fetch_weights(progress)
        if progress:
            progress("loading", None)
        with _quiet_transformers():
            forward, logit_count = fastest_forward(name, read_model(checkpoint, placement), placement, vocabulary)
    mapped = checkpoint.weight_files() if stays_mapped(checkpoint, placement) else []
    network = Network(forward, CachePool(min(_MAX_POOL_BYTES, free_memory(placement.device) // 4)), mapped)
    decoder = Decoder(network, vocabulary, vocabulary.end_ids, context_length(base.skeleton.config))
    return LocalModel(checkpoint, placement, decoder, logit_count)


def find_checkpoint(name: str, revision: str | None, progress: Progress | None) -> Checkpoint:
    if name.lower().endswith(".gguf"):
        return find_gguf(name, revision, progress)
    return Checkpoint.find(name, revision)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    previous = transformers_logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(previous)


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except TokenhueError:
        raise
    except ImportError as error:
        cause = first_line(error)
        if "bitsandbytes" in cause:
            cause = 'bitsandbytes. Run pip install ".[quantized]" in Tokenhue\'s folder.'
        raise ModelError(f"{name} needs a package that isn't installed: {cause}") from error
    except Exception as error:  # transformers, tokenizers and safetensors each have their own, for damaged files
        raise ModelError(f"{name} can't be loaded: {first_line(error)}") from error
