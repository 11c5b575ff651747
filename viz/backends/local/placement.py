"""Chooses the device and the arithmetic from the config alone, so that a refusal comes before the download."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch

from viz.backends.local.checkpoint import Checkpoint
from viz.core.errors import InputError, TooLargeError, first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_HEADROOM = 1.15  # for the cache and the activations


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype  # of the arithmetic
    quantisation: str | None = None

    @property
    def is_exact(self) -> bool:
        return self.dtype == torch.float32 and not self.quantisation

    @property
    def arithmetic(self) -> str:
        parts = [str(self.dtype).removeprefix("torch.")]
        if self.dtype != torch.float32:
            parts.append("float32 head")
        if self.quantisation:
            parts.append(f"{self.quantisation} weights")
        return ", ".join(parts)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    available = int(psutil.virtual_memory().available)
    return min(available, torch.mps.recommended_max_memory()) if device.type == "mps" else available


def empty_device_caches() -> None:
    """torch keeps a GPU's freed memory for itself, where it counts as taken."""
    torch.cuda.empty_cache()  # does nothing unless CUDA is in use
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def candidate_devices(choice: str) -> list[torch.device]:
    if choice == "auto":
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        return [torch.device(name) for name, is_present in present.items() if is_present]
    try:
        return [torch.zeros(1, device=choice).device]
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device “{choice}” can't be used ({first_line(error):.80}). Try auto or cpu.") from error


def place(checkpoint: Checkpoint, devices: list[torch.device], dtype: str, *, has_adapter: bool = False) -> Placement:
    """The first device that can hold the model, with exact arithmetic where that fits."""
    if dtype != "auto" and dtype not in DTYPES:
        raise InputError(f"The dtype is auto, {', '.join(DTYPES)}; not “{dtype}”.")
    config = checkpoint.causal_config()
    quantisation = getattr(config, "quantization_config", None) or {}
    half = config.dtype if config.dtype in (torch.float16, torch.bfloat16) else None
    choices = [DTYPES[dtype]] if dtype != "auto" else [torch.float32, *([half] if half else [])]
    if quantisation and dtype == "auto":
        choices = choices[-1:]
    count: int = checkpoint.skeleton.num_parameters()
    head: int = config.get_text_config().vocab_size * checkpoint.skeleton.get_input_embeddings().weight.shape[1]

    def need(device: torch.device, arithmetic: torch.dtype) -> float:
        if quantisation:
            return (count - head) * _quantised_bits(quantisation) / 8 + 4 * head
        if arithmetic != torch.float32:
            return 2 * count + 4 * head
        stays_half = half and not has_adapter and device.type == "cpu"
        return (2 if stays_half else 4) * (count + head)

    for device in devices:
        for arithmetic in choices:
            if need(device, arithmetic) * _HEADROOM <= free_memory(device):
                return Placement(device, arithmetic, quantisation.get("quant_method"))
    least = min(need(device, arithmetic) for device in devices for arithmetic in choices) * _HEADROOM
    free = ", ".join(f"{free_memory(device) / 1e9:.1f} GB on {device}" for device in devices)
    ways = ["a smaller model", "an already quantised checkpoint (4-bit takes about a quarter)"]
    if choices == [torch.float32]:
        ways.append("--dtype bfloat16")
    raise TooLargeError(
        f"{checkpoint.name} has {count / 1e9:.1f} billion parameters and needs about {least / 1e9:.1f} GB, "
        f"but what is free is {free}. Try {', '.join(ways)}, or another --device."
    )


def _quantised_bits(quantisation: dict[str, Any]) -> int:
    """Where the config doesn't say, the low guess: only a model that clearly can't fit is refused."""
    return int(quantisation.get("bits") or (8 if quantisation.get("load_in_8bit") else 4))
