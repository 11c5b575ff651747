"""What becomes of a quantised checkpoint's weights when it is loaded."""

from dataclasses import dataclass
from typing import Any

import torch
lazy from transformers.quantizers.auto import get_hf_quantizer

# To stay packed, the first two need compiled code from the hub, and the third is unpacked by its first pass anyway.
_UNPACKED_METHODS = ("fp8", "mxfp4", "compressed-tensors")


@dataclass(frozen=True)
class Quantisation:
    name: str
    packed_bits: int | None = None  # None if the weights are unpacked into ordinary layers


def quantisation_of(config: Any) -> Quantisation | None:
    options = _options(config)
    if not options:
        return None
    method = options.get("quant_method") or "bitsandbytes"  # whose early checkpoints don't say
    name = str(getattr(method, "value", method))
    if options.get("dequantize"):
        return Quantisation(name)
    # Where the config doesn't say, the low guess: only a model that clearly can't fit is refused.
    is_8_bit = options.get("load_in_8bit") or "fp8" in name
    return Quantisation(name, int(options.get("bits") or (8 if is_8_bit else 4)))


def ask_for_unpacking(config: Any) -> None:
    """On every device alike, so that the memory needed is known beforehand."""
    if (options := _options(config)).get("quant_method") in _UNPACKED_METHODS:
        options["dequantize"] = True


def check_packages(config: Any, device: torch.device) -> None:
    """Raises what loading would, for want of a package or a kind of device, but before the download."""
    get_hf_quantizer(config, None, {"": device}, weights_only=True, user_agent={})


def _options(config: Any) -> dict[str, Any]:
    holders = (config, config.get_text_config())
    options: Any = next(filter(None, (getattr(holder, "quantization_config", None) for holder in holders)), {})
    return options if isinstance(options, dict) else dict(options.to_dict())  # a loaded model's is an object
