"""Chooses the device and the arithmetic from the config alone, so that a refusal comes before the download."""

import shutil
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch

from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.layers import STAY_AS_STORED
from viz.backends.local.quantisation import Quantisation
from viz.backends.model import DTYPES
from viz.core.errors import InputError, TooLargeError, first_line

_HEADROOM_SHARE, _MOST_HEADROOM = 0.15, 2 * 10**9  # for the cache and the activations


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype  # of the arithmetic
    quantisation: Quantisation | None = None
    note: str | None = None  # why the device is the CPU, on a computer that has a GPU
    has_float32_head: bool = True

    @property
    def is_packed(self) -> bool:
        return bool(self.quantisation and self.quantisation.packed_bits)

    @property
    def is_exact(self) -> bool:
        return self.dtype == torch.float32 and not self.is_packed

    @property
    def arithmetic(self) -> str:
        """As it is now: the program around Tokenhue can have torch round float32 products at any time."""
        parts = [str(self.dtype).removeprefix("torch.")]
        if self.dtype != torch.float32 and self.has_float32_head:
            parts.append("float32 head")
        if self.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
            parts.append("TF32 products")
        if self.device.type == "cpu" and torch.backends.mkldnn.matmul.fp32_precision == "bf16":  # type: ignore[attr-defined]
            parts.append("bfloat16 products")
        if self.quantisation:
            parts.append(f"{self.quantisation.name} weights")
        return ", ".join(parts)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        unused_cache = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused_cache
    available = int(psutil.virtual_memory().available)
    return min(available, torch.mps.recommended_max_memory()) if device.type == "mps" else available


def empty_device_caches() -> None:
    """torch keeps a GPU's freed memory for itself, where no other program can use it."""
    torch.cuda.empty_cache()  # does nothing unless CUDA is in use
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def candidate_devices(choice: str) -> list[torch.device]:
    if choice == "auto":
        cuda = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        mps = [torch.device("mps")] if torch.backends.mps.is_available() else []
        return [*(cuda if torch.cuda.is_available() else []), *mps, torch.device("cpu")]
    try:
        return [torch.zeros(1, device=choice).device]
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device “{choice}” can't be used ({first_line(error):.80}). Try auto or cpu.") from error


def check_choices(device: str, dtype: str) -> None:
    candidate_devices(device)
    if dtype != "auto" and dtype not in DTYPES:
        raise InputError(f"The dtype is auto, {', '.join(DTYPES)}; not “{dtype}”.")


def place(checkpoint: Checkpoint, device_choice: str, dtype: str) -> Placement:
    """The first device that can hold the model, with exact arithmetic where that fits."""
    devices, dtypes = candidate_devices(device_choice), _candidate_dtypes(checkpoint.base, dtype)
    least_needs: dict[torch.device, float] = {}
    for device in devices:
        for arithmetic in dtypes:
            placement = Placement(device, arithmetic, checkpoint.base.quantisation)
            weights = weight_bytes(checkpoint, placement)
            need = weights + min(_HEADROOM_SHARE * weights, _MOST_HEADROOM)
            if need <= free_memory(device):
                least_needs.pop(device, None)
                is_fallback = device_choice == "auto" and device.type == "cpu"
                return replace(placement, note=_why_no_gpu(least_needs)) if is_fallback else placement
            least_needs[device] = min(need, least_needs.get(device, need))
    advice = checkpoint.base.advice_if_too_large()
    halved = Placement(devices[0], torch.bfloat16, checkpoint.base.quantisation)
    if weight_bytes(checkpoint, halved) < free_memory(devices[0]) and dtypes == [torch.float32]:
        advice = f"It may fit with --dtype bfloat16. {advice}"
    count = checkpoint.base.skeleton.num_parameters()
    raise too_large(checkpoint.name, count, min(least_needs.values()), devices, advice)


def too_large(name: str, count: int, need: float, devices: list[torch.device], advice: str) -> TooLargeError:
    free = ", ".join(f"{free_memory(device) / 1e9:.1f} GB on {device}" for device in devices)
    return TooLargeError(
        f"{name} has {count / 1e9:.1f} billion parameters and needs about {need / 1e9:.1f} GB, "
        f"but what is free is {free}. {advice}"
    )


def _candidate_dtypes(checkpoint: Checkpoint, choice: str) -> list[torch.dtype]:
    if choice in DTYPES:
        return [getattr(torch, choice)]
    stored, quantisation = checkpoint.skeleton.config.dtype, checkpoint.quantisation
    if quantisation and not quantisation.packed_bits:
        return [torch.float32, torch.bfloat16]
    if stored not in (torch.float16, torch.bfloat16):
        return [torch.float32]
    return [stored] if quantisation else [torch.float32, stored]


def _why_no_gpu(needs: dict[torch.device, float]) -> str | None:
    if needs:
        device = max(needs, key=free_memory)
        return (
            f"This runs on the CPU, as the model needs about {needs[device] / 1e9:.1f} GB on {device}, "
            f"where {free_memory(device) / 1e9:.1f} GB was free."
        )
    if shutil.which("nvidia-smi"):
        cause = "torch can't reach it: check the driver" if torch.version.cuda else "this build of torch has no CUDA"
        return f"This runs on the CPU. There seems to be an NVIDIA GPU, but {cause}."
    return None


def stays_mapped(checkpoint: Checkpoint, placement: Placement) -> bool:
    """Whether the kernel reads the weights from their files, in the type that they have there."""
    is_whole = checkpoint.base is checkpoint
    return placement.device.type == "cpu" and placement.is_exact and is_whole and checkpoint.can_be_mapped


def weight_bytes(checkpoint: Checkpoint, placement: Placement) -> float:
    skeleton = checkpoint.base.skeleton
    if stays_mapped(checkpoint, placement):
        return _mapped_bytes(skeleton)
    head = skeleton.get_output_embeddings() or skeleton.get_input_embeddings()
    count: int = skeleton.num_parameters()
    size: float = count * placement.dtype.itemsize
    if placement.quantisation and (bits := placement.quantisation.packed_bits):
        tables = sum(weight.numel() for weight in {head.weight, skeleton.get_input_embeddings().weight})
        size = (count - tables) * bits / 8 + tables * placement.dtype.itemsize
    if placement.dtype != torch.float32 and placement.device.type != "cpu":
        size += 4 * head.weight.numel()  # without the kernel, a float32 head is a copy
    return size


def _mapped_bytes(skeleton: Any) -> int:
    """Whatever the kernel can't read, such as a layer's experts in one tensor, is widened to float32."""
    stored_size = (skeleton.config.dtype or torch.float32).itemsize
    held = {
        (weight, stored_size if type(module) in STAY_AS_STORED else 4)
        for module in skeleton.modules()
        for weight in module.parameters(recurse=False)
    }
    return sum(weight.numel() * size for weight, size in held)
