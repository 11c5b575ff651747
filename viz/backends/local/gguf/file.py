"""A GGUF file as a checkpoint: on this computer, or named on the hub as owner/repository/file.gguf."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any

import gguf
import torch
from huggingface_hub import model_info, try_to_load_from_cache
from transformers import GgufConfig

from viz.backends.local.checkpoint import Checkpoint, fingerprint
from viz.backends.local.gguf.config import config_of
from viz.backends.local.gguf.header import Header, UnsupportedError
from viz.backends.local.gguf.tokenizer import vocabulary_of
from viz.backends.local.hub import download
from viz.backends.local.placement import candidate_devices, free_memory, too_large
from viz.backends.local.quantisation import Quantisation
from viz.backends.local.source import StoredTensor
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Progress
from viz.core.errors import ModelError
from viz.core.model_names import public_name

_TABLES = {"token_embd.weight": "embed_tokens.weight", "output.weight": "lm_head.weight"}
_UNPACKED = "That is its size unpacked."


def find_gguf(name: str, revision: str | None, progress: Progress | None) -> Checkpoint:
    if (path := Path(name).expanduser()).is_file():
        if revision:
            raise ModelError(f"{name} is a file, which has no revisions. Leave --revision out.")
        return GgufCheckpoint(name, path.parent, None, path.name)
    parts = name.split("/", 2)
    if len(parts) < 3 or public_name(name) != name or path.parent.is_dir():
        raise ModelError(f"There is no file “{name}”. A GGUF file on the hub is named owner/repository/file.gguf.")
    repository, file = "/".join(parts[:2]), parts[2]
    if not isinstance(try_to_load_from_cache(repository, file, revision=revision), str):
        _check_size_on_hub(name, repository, file, revision)
    folder = download(repository, revision, [escape(file)], progress)
    if not (folder / file).exists():
        raise ModelError(f"{repository} has no file “{file}”. Its page on the hub lists those that it has.")
    return GgufCheckpoint(name, folder, folder.name, file)


def _check_size_on_hub(name: str, repository: str, file: str, revision: str | None) -> None:
    """The file is its own config, so before the download there is only the hub's count of parameters to go by."""
    count = 0
    with suppress(Exception):  # the download explains what is wrong
        count = (model_info(repository, revision=revision, expand=["gguf"]).gguf or {})["total"]
    devices = candidate_devices("auto")
    if all(2 * count > free_memory(device) for device in devices):
        advice = _server_advice(["--hf-repo", repository, "--hf-file", file])
        raise too_large(name, count, 2 * count, devices, f"{_UNPACKED} {advice}")


def _server_advice(options: list[str]) -> str:
    return (
        f"llama.cpp can run it as it is: start `{shlex.join(['llama-server', *options, '--port', '8080'])}`, "
        "then `tokenhue --server http://127.0.0.1:8080`."
    )


@dataclass(frozen=True)
class GgufCheckpoint(Checkpoint):
    file: str

    @property
    def base(self) -> Checkpoint:
        return self

    @cached_property
    def _header(self) -> Header:
        return Header(self.folder / self.file)

    def causal_config(self) -> Any:
        with self._explaining():
            return config_of(self._header)

    @property
    def quantisation(self) -> Quantisation | None:
        names = {kind.value: kind.name.partition("_")[2] for kind in gguf.LlamaFileType}
        name = names.get(self._header.metadata.get("general.file_type", -1)) or "GGUF"
        return None if name in ("F32", "F16", "BF16") else Quantisation(name)

    @property
    def can_be_mapped(self) -> bool:
        return False

    def reading_options(self) -> dict[str, Any]:
        """To stay packed, the weights would need compiled code from the hub."""
        file = str((self.folder / self.file).absolute())
        return super().reading_options() | {"gguf_file": file, "quantization_config": GgufConfig(dequantize=True)}

    def advice_if_too_large(self) -> str:
        return f"{_UNPACKED} {self._server_advice}"

    def vocabulary(self) -> Vocabulary:
        with self._explaining():
            return vocabulary_of(self._header)

    def weight_files(self) -> list[Path]:
        return [self.folder / self.file]

    def fetch_weights(self, progress: Progress | None) -> None:
        """They came with the config."""

    def tensors(self, is_wanted: Callable[[str], bool], progress: Progress | None) -> Iterator[StoredTensor]:
        """Only the embedding tables have their keys translated."""
        for name, tensor in self._header.tensors.items():
            if is_wanted(key := _TABLES.get(name, name)):
                yield StoredTensor(key, _Unpacking(tensor), tensor.shape[::-1].tolist())

    @property
    def revision(self) -> str:
        """One commit holds many files, so it isn't enough."""
        return f"{self.commit}+{Path(self.file).stem}" if self.commit else fingerprint(self.weight_files())

    @property
    def _server_advice(self) -> str:
        return _server_advice(["--model", str(self.folder / self.file)])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise ModelError(f"{self.name} can't be loaded here, as {error}. {self._server_advice}") from error


@dataclass
class _Unpacking:
    tensor: gguf.ReaderTensor

    def __getitem__(self, rows: slice) -> torch.Tensor:
        return torch.tensor(gguf.dequantize(self.tensor.data[rows], self.tensor.tensor_type))
