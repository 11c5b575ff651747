"""Loads a model in the fastest form that gives the plain forward pass's numbers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, get_args

import numpy as np
from transformers import AutoTokenizer
from transformers.utils import logging as transformers_logging

from viz.backends.local import layers
from viz.backends.local.cache import CachePool
from viz.backends.local.checkpoint import Checkpoint, not_causal
from viz.backends.local.decoding import Decoder
from viz.backends.local.llama import FusedLlama, has_llama_layout
from viz.backends.local.model import LocalModel
from viz.backends.local.network import Forward, Memory, Network, explaining_memory, general_forward
from viz.backends.local.placement import Placement, candidate_devices, free_memory, place
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.local.weights import read_model
from viz.backends.model import Progress
from viz.core.errors import ModelError, TokenhueError, first_line
from viz.core.sampling import Logits

logger = logging.getLogger(__name__)

_PROBE = "It was late, and the last train had left the station long ago. Nobody"
_PROBE_LENGTH = 12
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
        vocabulary = load_vocabulary(checkpoint)
        for source in {base, checkpoint}:
            source.fetch_weights(progress)
        if progress:
            progress("loading", None)
        probe = (vocabulary.encode(_PROBE) * _PROBE_LENGTH)[:_PROBE_LENGTH]
        with _quiet_transformers():
            network, logit_count = _checked_network(
                name, lambda: read_model(base, adapter, placement), placement, probe
            )
    network.pool = CachePool(min(_MAX_POOL_BYTES, free_memory(placement.device) // 4))
    decoder = Decoder(network, vocabulary, vocabulary.end_ids, _context_length(base.skeleton.config))
    return LocalModel(checkpoint, placement.arithmetic, decoder, logit_count)


def load_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    source = checkpoint if (checkpoint.folder / "tokenizer_config.json").exists() else checkpoint.base
    tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    vocabulary = Vocabulary(tokenizer, checkpoint.base.end_ids())
    if not vocabulary.encode(_PROBE):  # without its files, transformers builds an empty tokenizer
        raise ModelError(f"{checkpoint.name} has no tokenizer files. Save the tokenizer beside the weights.")
    return vocabulary


def _fused(model: Any) -> Forward | None:
    return FusedLlama(model, layers.fastest) if has_llama_layout(model) else None


def _packed(model: Any) -> Forward:
    layers.pack(model, layers.fastest)
    return general_forward(model)


def _plain(model: Any) -> Forward:
    layers.pack(model, layers.plain_float)
    return general_forward(model)


EXACT_FORMS: list[Callable[[Any], Forward | None]] = [_fused, _packed, _plain]


def _checked_network(name: str, read: Callable[[], Any], placement: Placement, probe: list[int]) -> tuple[Network, int]:
    """Try each form, fastest first, against the model's own forward pass over the probe."""
    model = read()
    config = model.config
    expected = Network(general_forward(model), config, placement.device).run([probe], None, len(probe))[0]
    tolerance = float(expected[expected > -1e4].std()) * (0.01 if placement.is_exact else 0.5)
    forms = EXACT_FORMS if placement.is_exact else [general_forward]
    for form in forms:
        forward = form(model := model or read())
        if forward is None:
            continue
        model = None  # building a form uses the weights up
        for memory in get_args(Memory):
            network = Network(forward, config, placement.device, memory)
            if (memory != "none" or form is forms[-1]) and _agrees(network, probe, expected, tolerance):
                return network, expected.shape[-1]
        del forward, network
    raise not_causal(name)


def _agrees(network: Network, probe: list[int], expected: Logits, tolerance: float) -> bool:
    """Feed the probe as generating would: a prompt, one token, and then a follow-up turn."""
    try:
        cache = network.new_cache()
        found = [network.feed(cache, [part], len(part))[0] for part in (probe[:6], probe[6:7], probe[7:])]
    except Exception:  # whatever the fault, the next form is plainer
        logger.info("A form of the model failed its check", exc_info=True)
        return False
    return bool(np.allclose(np.concatenate(found), expected, rtol=1e-4, atol=tolerance))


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
