"""Loads a model in the fastest form that gives the plain forward pass's numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from transformers import AutoTokenizer
from transformers.utils import logging as transformers_logging

from viz.backends.local.cache import CachePool
from viz.backends.local.checking import PROBE_LENGTH, fastest_forward
from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.decoding import Decoder
from viz.backends.local.kernel.execution import start_compiling
from viz.backends.local.model import LocalModel
from viz.backends.local.network import Network, explaining_memory
from viz.backends.local.placement import candidate_devices, free_memory, place
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.local.weights import read_model
from viz.backends.model import Progress
from viz.core.errors import ModelError, TokenhueError, first_line

_PROBE = "It was late, and the last train had left the station long ago. Nobody"
_MAX_POOL_BYTES = 2 * 2**30


def load_local(name: str, device: str, dtype: str, revision: str | None, progress: Progress | None) -> LocalModel:
    devices = candidate_devices(device)
    with explaining_failure(name), explaining_memory("Close other programs, or choose a smaller model."):
        checkpoint = Checkpoint.find(name, revision)
        base = checkpoint.base
        adapter = None if base is checkpoint else checkpoint
        if adapter and not find_spec("peft"):
            raise ModelError(
                f'{name} is a LoRA adapter, which needs peft: pip install ".[lora]" in Tokenhue\'s folder.'
            )
        placement = place(base, devices, dtype, has_adapter=adapter is not None)
        if placement.device.type == "cpu":
            start_compiling()  # beside the download
        vocabulary = load_vocabulary(checkpoint)
        for source in {base, checkpoint}:
            source.fetch_weights(progress)
        if progress:
            progress("loading", None)
        probe = (vocabulary.encode(_PROBE) * PROBE_LENGTH)[:PROBE_LENGTH]
        with _quiet_transformers():
            forward, logit_count = fastest_forward(name, read_model(base, adapter, placement), placement, probe)
    network = Network(forward, CachePool(min(_MAX_POOL_BYTES, free_memory(placement.device) // 4)))
    decoder = Decoder(network, vocabulary, vocabulary.end_ids, _context_length(base.skeleton.config))
    return LocalModel(checkpoint, placement.arithmetic, decoder, logit_count)


def load_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    source = checkpoint if (checkpoint.folder / "tokenizer_config.json").exists() else checkpoint.base
    tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    vocabulary = Vocabulary(tokenizer, checkpoint.base.end_ids())
    if not vocabulary.encode(_PROBE):  # without its files, transformers builds an empty tokenizer
        raise ModelError(f"{checkpoint.name} has no tokenizer files. Save the tokenizer beside the weights.")
    return vocabulary


def _context_length(config: Any) -> int | None:
    text_config = config.get_text_config()
    lengths = (getattr(text_config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((length for length in lengths if length and length > 0), None)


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
        raise ModelError(
            f"{name} needs a package that isn't installed: {first_line(error)} "
            '(For bitsandbytes checkpoints: pip install ".[quantized]" in Tokenhue\'s folder.)'
        ) from error
    except Exception as error:  # transformers, tokenizers and safetensors each have their own, for damaged files
        raise ModelError(f"{name} can't be loaded: {first_line(error)}") from error
