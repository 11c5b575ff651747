"""A model's files as transformers saves them, in a folder or on the hub."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig
from transformers.models.auto import modeling_auto

from viz.backends.local import TORCH_LOCK
from viz.backends.local.hub import download
from viz.backends.local.quantisation import Quantisation, ask_for_unpacking, quantisation_of
from viz.backends.local.source import PROBE, Source, StoredTensor, has_encoder, not_causal, vocabulary_for
from viz.backends.local.tokenizer import read_tokenizer
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Progress
from viz.core.errors import ModelError

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHT_FILES = (["model*.safetensors", "adapter_model.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])


@dataclass(frozen=True)
class Checkpoint(Source):
    """A model's small files. Its weights are fetched only once it is known to be usable."""

    name: str
    folder: Path
    commit: str | None  # None for a folder of the user's

    @staticmethod
    def find(name: str, revision: str | None = None) -> Checkpoint:
        if name and (folder := Path(name).expanduser()).is_dir():
            if revision:
                raise ModelError(f"{name} is a folder, which has no revisions. Leave --revision out.")
            return Checkpoint(name, folder, None)
        folder = download(name, revision, _SMALL_FILES, lambda stage, share: None)
        return Checkpoint(name, folder, folder.name)

    @cached_property
    def base(self) -> Checkpoint:
        path = self.folder / "adapter_config.json"
        if not path.exists() or (self.folder / "config.json").exists():
            return self
        adapter = json.loads(path.read_bytes())
        return Checkpoint.find(adapter["base_model_name_or_path"], adapter.get("revision"))

    def causal_config(self) -> Any:
        path = self.folder / "config.json"
        if not path.exists():
            raise self._lacking("config.json, so it isn't a model that transformers can load")
        raw = json.loads(path.read_bytes())
        if raw.get("model_type") not in CONFIG_MAPPING and "auto_map" in raw:
            raise ModelError(
                f"{self.name} needs code from its own repository, which Tokenhue never runs. "
                "Choose a model that transformers supports itself."
            )
        config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        config._attn_implementation = None  # config.json could name a hub repository to take attention code from
        if not auto_class(config) or has_encoder(config):
            raise not_causal(self.name)
        ask_for_unpacking(config)
        return config

    @cached_property
    def skeleton(self) -> Any:
        config = self.causal_config()
        with TORCH_LOCK, torch.device("meta"):
            return auto_class(config).from_config(config, trust_remote_code=False)

    @property
    def quantisation(self) -> Quantisation | None:
        return quantisation_of(self.skeleton.config)

    @property
    def can_be_mapped(self) -> bool:
        """Whether the tensors can be used where they lie. Before the download, only a sharded checkpoint tells."""
        has_safetensors, has_pickles = (
            any(self.folder.glob(name)) for name in ("model*.safetensors*", "pytorch_model*")
        )
        return not self.quantisation and (has_safetensors or not has_pickles)

    def reading_options(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        return {"config": self.causal_config()}

    def advice_if_too_large(self) -> str:
        return "Try a smaller model, a quantised checkpoint (4-bit takes about a quarter), or another --device."

    def vocabulary(self) -> Vocabulary:
        holder = self if (self.folder / "tokenizer_config.json").exists() else self.base
        vocabulary = vocabulary_for(read_tokenizer(holder.folder), self.base._generation_config())
        if not vocabulary.encode(PROBE):  # without its files, transformers builds an empty tokenizer
            raise ModelError(f"{self.name} has no tokenizer files. Save the tokenizer beside the weights.")
        return vocabulary

    def _generation_config(self) -> Any:
        if (self.folder / "generation_config.json").exists():
            return GenerationConfig.from_pretrained(self.folder)
        return GenerationConfig.from_model_config(self.causal_config())

    def weight_files(self) -> list[Path]:
        for patterns in _WEIGHT_FILES:
            if files := sorted(path for pattern in patterns for path in self.folder.glob(pattern)):
                return files
        return []

    def fetch_weights(self, progress: Progress | None) -> None:
        for patterns in _WEIGHT_FILES:
            if self.commit:
                download(self.name, self.commit, patterns, progress)
            if self.weight_files():
                return
        raise self._lacking("weights in safetensors or PyTorch format")

    def _lacking(self, what: str) -> ModelError:
        return ModelError(f"{self.name} has no {what}. If it holds GGUF files, name one: {self.name}/FILE.gguf.")

    def tensors(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> Iterator[StoredTensor]:
        for path in self._files_holding(is_wanted, progress):
            yield from (StoredTensor(key, tensor, [*tensor.shape]) for key, tensor in _tensors_in(path, is_wanted))

    def _files_holding(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> list[Path]:
        """Of a sharded checkpoint, no other shard is downloaded."""
        index = min(self.folder.glob("*model.*.index.json"), default=None)
        if index is None:
            self.fetch_weights(progress)
            return self.weight_files()
        shards = sorted(
            {shard for key, shard in json.loads(index.read_bytes())["weight_map"].items() if is_wanted(key)}
        )
        if self.commit:
            download(self.name, self.commit, shards, progress)
        return [self.folder / shard for shard in shards]

    @property
    def revision(self) -> str:
        """The hub's commit or, for a folder, a fingerprint that changes when its files do."""
        paths = [*self.weight_files(), *self.folder.glob("config.json"), *sorted(self.folder.glob("tokenizer*"))]
        own = self.commit or fingerprint(paths)
        return own if self.base is self else f"{own}+{self.base.revision}"


def auto_class(config: Any) -> Any:
    """What builds the model, if anything does. A vision-language model that is given only text is a causal one."""
    if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return AutoModelForCausalLM
    if config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return AutoModelForImageTextToText
    return None


def fingerprint(paths: Iterable[Path]) -> str:
    stats = [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in paths]
    return "files-" + hashlib.sha256(repr(stats).encode()).hexdigest()[:16]


def _tensors_in(path: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, torch.Tensor]]:
    if path.suffix == ".safetensors":
        # Mapping a shard can fail if it is larger than memory. Unmapped, each slice would read its whole tensor.
        file = safe_open(path, "pt", backend="pread")
        yield from ((key, file.get_tensor(key)) for key in filter(is_wanted, file.keys()))
    else:
        tensors = torch.load(path, map_location="cpu", mmap=True, weights_only=True)
        yield from ((key, tensors[key]) for key in filter(is_wanted, tensors))
