"""What a GGUF file says of itself."""

from functools import cached_property
from pathlib import Path
from typing import Any

import gguf
from transformers.integrations.gguf.reader import read_gguf_metadata


class UnsupportedError(Exception):
    """transformers would refuse the file, or give other numbers than its model's. The message is a clause: why."""


class Header:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata, self.tensor_names = read_gguf_metadata(str(path))
        self.architecture: str = self.metadata["general.architecture"]

    def get(self, key: str, default: Any = None) -> Any:
        """One of the architecture's own settings."""
        return self.metadata.get(f"{self.architecture}.{key}", default)

    @cached_property
    def tensors(self) -> dict[str, gguf.ReaderTensor]:
        """This reader takes seconds over a large vocabulary, so it is used only where values are needed."""
        return {tensor.name: tensor for tensor in gguf.GGUFReader(self.path).tensors}
