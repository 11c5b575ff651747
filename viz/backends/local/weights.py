"""Reads a checkpoint into a transformers model that computes as its placement says."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from viz.backends.local import TORCH_LOCK, layers
from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.placement import Placement
from viz.core.errors import ModelError


def read_model(base: Checkpoint, adapter: Checkpoint | None, placement: Placement) -> Any:
    is_plain = placement.device.type == "cpu" and not placement.quantisation
    if is_plain and placement.is_exact and not adapter and base.weight_files()[0].suffix == ".safetensors":
        model = _read_as_stored(base)
    else:
        device_map = None if is_plain else placement.device
        options = {"config": base.causal_config(), "dtype": placement.dtype, "device_map": device_map}
        model = _build(base, AutoModelForCausalLM, base.folder, **options)
    if adapter:
        model.load_adapter(str(adapter.folder))
    model.eval().requires_grad_(False)
    if placement.is_exact:
        layers.widen(model)
    else:
        layers.widen_head(model)
    return model


def _read_as_stored(checkpoint: Checkpoint) -> Any:
    """The tensors stay mapped from their files, so nothing is copied."""
    tensors = {name: tensor for path in checkpoint.weight_files() for name, tensor in load_file(path).items()}
    # The config's word for the type can be wrong, and some checkpoints mix types.
    types = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
    skeleton = checkpoint.skeleton
    build = partial(_build, checkpoint, type(skeleton), None, config=skeleton.config, state_dict=tensors)
    model = build(dtype=types.pop() if len(types) == 1 else torch.float32)
    return build(dtype=torch.float32) if _has_rounded_constants(model) else model


def _build(checkpoint: Checkpoint, family: Any, folder: Path | None, **options: Any) -> Any:
    with TORCH_LOCK:
        model, report = family.from_pretrained(folder, trust_remote_code=False, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{checkpoint.name} lacks weights that a causal language model needs, such as {missing[0]}, "
            "so its probabilities would be random. Choose a text-generation checkpoint."
        )
    return model


def _has_rounded_constants(model: Any) -> bool:
    """Tables that a model computes for itself, such as GPT-J's sines, come out rounded when it loads in 16 bits."""
    return any(
        buffer.is_floating_point() and buffer.dtype != torch.float32
        for _, buffer in model.named_non_persistent_buffers()
    )
