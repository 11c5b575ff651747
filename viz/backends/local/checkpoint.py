"""Finds a model's files, in a folder or on the hub, and says clearly why when it can't."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from tqdm import tqdm
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, GenerationConfig
from transformers.models.auto import modeling_auto

from viz.backends.local import TORCH_LOCK
from viz.backends.model import Progress
from viz.core.errors import ModelError

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHT_FILES = (["model*.safetensors", "adapter_model.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])


@dataclass(frozen=True)
class Checkpoint:
    """A model's small files. Its weights are fetched only once it is known to be usable."""

    name: str
    folder: Path
    commit: str | None  # None for a folder of the user's

    @staticmethod
    def find(name: str, revision: str | None = None) -> "Checkpoint":
        if name and (folder := Path(name).expanduser()).is_dir():
            if revision:
                raise ModelError(f"{name} is a folder, which has no revisions. Leave --revision out.")
            return Checkpoint(name, folder, None)
        folder = _download(name, revision, _SMALL_FILES, lambda stage, share: None)
        return Checkpoint(name, folder, folder.name)

    @cached_property
    def base(self) -> "Checkpoint":
        """The model that a LoRA adapter changes; for any other checkpoint, itself."""
        path = self.folder / "adapter_config.json"
        if not path.exists() or (self.folder / "config.json").exists():
            return self
        adapter = json.loads(path.read_bytes())
        return Checkpoint.find(adapter["base_model_name_or_path"], adapter.get("revision"))

    def causal_config(self) -> Any:
        path = self.folder / "config.json"
        if not path.exists():
            raise ModelError(f"{self.name} has no config.json, so it isn't a model that transformers can load.")
        raw = json.loads(path.read_bytes())
        kind = raw.get("model_type")
        if kind not in CONFIG_MAPPING and "auto_map" in raw:
            raise ModelError(
                f"{self.name} needs code from its own repository, which Tokenhue never runs. "
                "Choose a model that transformers supports itself."
            )
        config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        config._attn_implementation = None  # config.json could name a hub repository to take attention code from
        # BERT and its kin are listed as causal too, for the rare checkpoint that was trained so.
        is_encoder = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not raw.get("is_decoder")
        if kind not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or is_encoder or config.is_encoder_decoder:
            raise not_causal(self.name)
        return config

    @cached_property
    def skeleton(self) -> Any:
        """The model's layers and shapes, with no weights."""
        with TORCH_LOCK, torch.device("meta"):
            return AutoModelForCausalLM.from_config(self.causal_config(), trust_remote_code=False)

    def end_ids(self) -> list[int]:
        config: Any
        if (self.folder / "generation_config.json").exists():
            config = GenerationConfig.from_pretrained(self.folder)
        else:
            config = GenerationConfig.from_model_config(self.causal_config())
        return [config.eos_token_id] if isinstance(config.eos_token_id, int) else config.eos_token_id or []

    def weight_files(self) -> list[Path]:
        for patterns in _WEIGHT_FILES:
            if files := sorted(path for pattern in patterns for path in self.folder.glob(pattern)):
                return files
        return []

    def fetch_weights(self, progress: Progress | None) -> None:
        for patterns in _WEIGHT_FILES:
            if self.commit:
                _download(self.name, self.commit, patterns, progress)
            if self.weight_files():
                return
        raise ModelError(f"{self.name} has no weights in safetensors or PyTorch format.")

    def files_holding(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> list[Path]:
        """Weight files with at least the wanted tensors. Of a sharded checkpoint, no other shard is downloaded."""
        index = min(self.folder.glob("*model.*.index.json"), default=None)
        if index is None:
            self.fetch_weights(progress)
            return self.weight_files()
        shards = sorted(
            {shard for key, shard in json.loads(index.read_bytes())["weight_map"].items() if is_wanted(key)}
        )
        if self.commit:
            _download(self.name, self.commit, shards, progress)
        return [self.folder / shard for shard in shards]

    @property
    def revision(self) -> str:
        """The hub's commit or, for a folder, a fingerprint that changes when its files do."""
        paths = [*self.weight_files(), *self.folder.glob("config.json"), *sorted(self.folder.glob("tokenizer*"))]
        stats = [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in paths]
        own = self.commit or "files-" + hashlib.sha256(repr(stats).encode()).hexdigest()[:16]
        return own if self.base is self else f"{own}+{self.base.revision}"


def not_causal(name: str) -> ModelError:
    return ModelError(
        f"{name} isn't a causal language model: it doesn't predict text from left to right. "
        "Choose a text-generation model."
    )


def _download(name: str, revision: str | None, patterns: list[str], progress: Progress | None) -> Path:
    # The hub's own bars would also appear when there is nothing to download.
    with _explaining_hub(name, revision), tqdm(desc=name, total=100, unit="%", delay=1, disable=bool(progress)) as bar:
        reporter = _reporting_to(progress or (lambda stage, share: bar.update(int(100 * (share or 0)) - bar.n)))
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=reporter
            )
        )


def _reporting_to(progress: Progress) -> type[Any]:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            self._counts_bytes = options.get("unit") == "B"
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._counts_bytes and self.total:
                progress(f"downloading {self.total / 1e6:,.0f} MB", min(self.n / self.total, 1))

    return Bar


@contextmanager
def _explaining_hub(name: str, revision: str | None) -> Iterator[None]:
    unknown = f"There is no model “{name}”, as a folder or on the Hugging Face hub. Check the spelling"
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{name} is gated. Accept its terms at huggingface.co/{name}, then sign in with `hf auth login`."
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise ModelError(f"{name} has no revision “{revision}”.") from error
    except hub_errors.HFValidationError as error:
        raise ModelError(f"{unknown}: a hub id looks like owner/name.") from error
    except (hub_errors.HfHubHTTPError, hub_errors.LocalEntryNotFoundError) as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if response is not None and response.status_code in (401, 403, 404):
            raise ModelError(f"{unknown}; if it is private, sign in with `hf auth login`.") from error
        raise ModelError(
            f"{name} isn't on this computer yet, and the Hugging Face hub can't be reached. "
            "Check the network, or name a model folder."
        ) from error
