"""A model in the user's own program. It is run as it is, and may be trained or moved between calls."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel
from torch import Tensor, nn
from transformers import PreTrainedModel

from viz.backends.local.cache import CachePool
from viz.backends.local.checking import fastest_forward
from viz.backends.local.decoding import Decoder
from viz.backends.local.forward import Row
from viz.backends.local.general import GeneralForward
from viz.backends.local.loading import explaining_failure
from viz.backends.local.model import LocalModel
from viz.backends.local.network import Network
from viz.backends.local.placement import Placement
from viz.backends.local.quantisation import quantisation_of
from viz.backends.local.source import Source, StoredTensor, context_length, has_encoder, not_causal, vocabulary_for
from viz.backends.local.tokenizer import check_tokenizer
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Progress
from viz.core.errors import InputError

_SAMPLES = 16  # of each tensor, for the revision


def adopt(given: object, tokenizer: Any) -> LocalModel:
    model = _unwrapped(given)
    if tokenizer is None:
        raise InputError("A model in memory needs its tokenizer: viz.load(model, tokenizer=tokenizer).")
    source = LiveSource(model, check_tokenizer(tokenizer))
    if has_encoder(model.config) or model.get_output_embeddings() is None:
        raise not_causal(source.name)
    with explaining_failure(source.name):
        placement, vocabulary = _placement_of(model), source.vocabulary()
        forward, logit_count = fastest_forward(source.name, model, placement, vocabulary, LiveForward)
    network = Network(forward, CachePool(max_bytes=0))  # a training step would leave a kept cache stale
    decoder = Decoder(network, vocabulary, vocabulary.end_ids, context_length(model.config))
    return LiveModel(source, placement, decoder, logit_count)


def _unwrapped(given: object) -> Any:
    """The transformers model inside torch.compile's, DistributedDataParallel's and peft's wrappers."""
    model: Any = extract_model_from_parallel(given, keep_torch_compile=False) if isinstance(given, nn.Module) else given
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise InputError("This adapter works through virtual tokens, which Tokenhue can't feed. LoRA works.")
        model = model.get_base_model()  # LoRA's layers are within it
    if not isinstance(model, PreTrainedModel):
        raise InputError(
            f"Expected a model's name or a transformers model, not {type(given).__name__}. "
            "For any other model, give its logits to viz.Trace.from_logits."
        )
    return model


def _placement_of(model: Any) -> Placement:
    return Placement(model.device, model.dtype, quantisation_of(model.config), has_float32_head=False)


class LiveSource(Source):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.name = model.name_or_path or type(model).__name__
        self._model, self._tokenizer = model, tokenizer

    @property
    def skeleton(self) -> Any:
        return self._model

    @property
    def revision(self) -> str:
        """torch's count of edits misses those made through `.data`, and a sample misses a small one, so both go in."""
        digest = hashlib.sha256()
        for weight in self._model.parameters():
            if not weight.is_meta:  # offloaded
                sample = weight.detach().flatten()[:: weight.numel() // _SAMPLES + 1].tolist()
                digest.update(repr((sample, 0 if weight.is_inference() else weight._version)).encode())
        return "memory-" + digest.hexdigest()[:16]

    def vocabulary(self) -> Vocabulary:
        return vocabulary_for(self._tokenizer, getattr(self._model, "generation_config", None))

    def tensors(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> Iterator[StoredTensor]:
        for key, tensor in self._model.state_dict().items():
            if is_wanted(key):
                yield StoredTensor(key, tensor, [*tensor.shape])


class LiveForward(GeneralForward):
    def logits(self, rows: Sequence[Row]) -> Tensor:
        self._device = self._model.device
        # Whatever the model keeps from a pass in inference mode would be unusable in training.
        with torch.inference_mode(False), torch.no_grad(), _evaluating(self._model):
            return super().logits(rows)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Each module gets its own mode back: `train()` would also wake the parts that the user had frozen."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class LiveModel(LocalModel):
    @property
    def placement(self) -> Placement:
        return _placement_of(self.source.skeleton)

    @property
    def revision(self) -> str:  # type: ignore[override]
        return self.source.revision

    @property
    def arithmetic(self) -> str:  # type: ignore[override]
        """A trainer's mixed precision stays wrapped around the model's forward pass."""
        is_mixed = hasattr(self.source.skeleton, "_original_forward")
        return super().arithmetic + (", mixed precision" if is_mixed else "")
