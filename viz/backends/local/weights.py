"""Reads a checkpoint into a transformers model that computes as its placement says."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
lazy from accelerate import init_empty_weights

from viz.backends.local import TORCH_LOCK, layers
from viz.backends.local.checkpoint import Checkpoint, auto_class
from viz.backends.local.layouts import LLAMA_FAMILIES
from viz.backends.local.placement import Placement, stays_mapped
from viz.core.errors import ModelError


def read_model(checkpoint: Checkpoint, placement: Placement) -> Any:
    base = checkpoint.base
    if stays_mapped(checkpoint, placement):
        model = _read_as_stored(base)
    else:
        device_map = None if placement.device.type == "cpu" and not placement.is_packed else placement.device
        options = base.reading_options() | {"dtype": placement.dtype, "device_map": device_map}
        model = _build(base, auto_class(options["config"]), base.folder, **options)
    if base is not checkpoint:
        model.load_adapter(str(checkpoint.folder))
    model.eval().requires_grad_(False)
    # Padding always comes with a mask where it matters, and looking for it would wait on the device.
    model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None
    if placement.is_exact:
        layers.widen(model)
    else:
        layers.widen_head(model)
    return model


def _read_as_stored(checkpoint: Checkpoint) -> Any:
    """The tensors stay mapped from their files, so nothing is copied."""
    tensors = {name: tensor for path in checkpoint.weight_files() for name, tensor in load_file(path).items()}
    if (model := _assign(checkpoint.skeleton, tensors)) is not None:
        return model
    # The config's word for the type can be wrong, and some checkpoints mix types.
    floats = {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}
    counts = Counter[torch.dtype]()
    for tensor in floats.values():
        counts[tensor.dtype] += tensor.numel()
    main_type = max(counts, key=counts.__getitem__)
    skeleton = checkpoint.skeleton
    build = partial(_build, checkpoint, type(skeleton), None, config=skeleton.config, state_dict=tensors)
    model = build(dtype=main_type)
    if not _restore_rounded_weights(model, floats, main_type):
        return build(dtype=torch.float32)
    _restore_rounded_constants(model)
    return model


def _assign(skeleton: Any, tensors: dict[str, Tensor]) -> Any:
    """Spares `from_pretrained`, a tenth of a command's start, where tensors need no renaming or converting."""
    config = skeleton.config
    if config.model_type not in LLAMA_FAMILIES:
        return None
    if config.tie_word_embeddings and "model.embed_tokens.weight" in tensors:
        tensors = {"lm_head.weight": tensors["model.embed_tokens.weight"]} | tensors
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if shapes != {name: tensor.shape for name, tensor in skeleton.state_dict().items()}:
        return None
    with TORCH_LOCK:
        with torch.device("meta"):
            model = type(skeleton)(config)
        model.model.rotary_emb = type(model.model.rotary_emb)(config)  # the one buffer that no checkpoint holds
    model.load_state_dict(tensors, assign=True)
    return model


def _build(checkpoint: Checkpoint, family: Any, folder: Path | None, **options: Any) -> Any:
    with TORCH_LOCK:
        model, report = family.from_pretrained(folder, trust_remote_code=False, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{checkpoint.name} lacks weights that a causal language model needs, such as {missing[0]}, "
            "so its probabilities would be random. Choose a text-generation checkpoint."
        )
    return model


def _restore_rounded_weights(model: Any, tensors: dict[str, Tensor], main_type: torch.dtype) -> bool:
    """Puts back the tensors that had another type than the rest. Returns whether it could tell where each went.

    transformers renames tensors as it loads them, so they are found by their values.
    """
    originals = {name: tensor for name, tensor in tensors.items() if tensor.dtype != main_type}
    held = model.state_dict(keep_vars=True)
    kinds = {name.rpartition(".")[2] for name in held}
    for name, original in originals.items():
        is_unused = name.rpartition(".")[2] not in kinds  # such as the frequencies in old Llama checkpoints
        if is_unused or torch.equal(original.to(main_type).to(original.dtype), original):
            continue
        alike = (tensor for tensor in held.values() if tensor.shape == original.shape)
        found = {tensor for tensor in alike if torch.equal(tensor, original.to(tensor.dtype))}
        if len(found) != 1:
            return False
        found.pop().data = original
    return True


def _restore_rounded_constants(model: Any) -> None:
    """Tables that a model computes for itself, such as GPT-J's sines, come out rounded when it loads in 16 bits."""
    buffers = dict(model.named_non_persistent_buffers())
    rounded = [name for name, buffer in buffers.items() if buffer.is_floating_point() and buffer.dtype.itemsize < 4]
    if rounded:
        with TORCH_LOCK, init_empty_weights(include_buffers=False):
            weightless = type(model)(model.config)
        for name in rounded:
            buffers[name].data = weightless.get_buffer(name)
