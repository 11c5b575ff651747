"""Where a local model comes from: a checkpoint's folder, a GGUF file, or the user's own program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from transformers.models.auto import modeling_auto

from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Progress
from viz.core.errors import ModelError
from viz.core.sampling import Suppressed

PROBE = "It was late, and the last train had left the station long ago. Nobody"


class StoredTensor(NamedTuple):
    key: str
    rows: Any  # a slice of it is a tensor
    shape: list[int]


class Source(ABC):
    name: str

    @property
    def base(self) -> Source:
        """The model that a LoRA adapter changes; for any other source, itself."""
        return self

    @property
    @abstractmethod
    def skeleton(self) -> Any:
        """The model's layers and shapes. It need have no weights."""

    @property
    @abstractmethod
    def revision(self) -> str:
        """It changes when the weights do."""

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def tensors(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> Iterator[StoredTensor]:
        """Those whose keys are wanted."""


def vocabulary_for(tokenizer: Any, generation_config: Any) -> Vocabulary:
    def ids(name: str) -> tuple[int, ...]:
        value = getattr(generation_config, name, None)
        return (value,) if isinstance(value, int) else tuple(value or ())

    return Vocabulary(tokenizer, ids("eos_token_id"), Suppressed(ids("suppress_tokens"), ids("begin_suppress_tokens")))


def context_length(config: Any) -> int | None:
    text_config = config.get_text_config()
    lengths = (getattr(text_config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((length for length in lengths if length and length > 0), None)


def has_encoder(config: Any) -> bool:
    """BERT and its kin are listed as causal too, for the rare checkpoint that was trained so."""
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return bool(config.is_encoder_decoder or (is_masked and not getattr(config, "is_decoder", False)))


def not_causal(name: str) -> ModelError:
    return ModelError(
        f"{name} isn't a causal language model: it doesn't predict text from left to right. "
        "Choose a text-generation model."
    )
