"""Devices and memory. There need be no GPU: torch's answers about one are stood in for, and passes run on `meta`."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import viz
from tests.tiny import FAMILIES, PROSE, config_only, plain_model, save_tiny, worst_error
from viz import ModelError
from viz.backends.local import placement
from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.forward import Row
from viz.backends.local.general import GeneralForward
from viz.backends.local.placement import Placement, place, weight_bytes
from viz.backends.local.weights import read_model
from viz.backends.memory import free_dropped_models

GB = 10**9
CPU, META = torch.device("cpu"), torch.device("meta")


@pytest.fixture
def computer(monkeypatch):
    """Sets the gigabytes that are free on the CPU and on each GPU, and those that torch holds unused on each."""

    def set_up(cpu, gpus=(), cached=0):
        memory = placement.psutil.virtual_memory()._replace(available=cpu * GB)
        monkeypatch.setattr(placement.psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(placement.shutil, "which", lambda name: None)
        cuda = SimpleNamespace(
            is_available=lambda: bool(gpus),
            device_count=lambda: len(gpus),
            mem_get_info=lambda device: (gpus[device.index] * GB, 80 * GB),
            memory_reserved=lambda device: (cached + 1) * GB,
            memory_allocated=lambda device: GB,
        )
        no_mps = SimpleNamespace(is_available=lambda: False)
        backends = SimpleNamespace(mps=no_mps, cuda=torch.backends.cuda, mkldnn=torch.backends.mkldnn)
        # For this module alone: told of a GPU, transformers would try to use it.
        monkeypatch.setattr(placement, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda, "backends": backends}))

    return set_up


def full_size(folder, family="mistral", **config):
    """A family's default config is that of a real model: Mistral-7B, OLMoE-1B-7B or gpt-oss-120b."""
    return Checkpoint.find(config_only(folder, family, dtype="bfloat16", **config))


@pytest.mark.parametrize(
    ("memory", "quantisation", "device", "arithmetic"),
    [
        ({"gpus": [80]}, None, "cuda:0", "float32"),
        ({"gpus": [18]}, None, "cuda:0", "bfloat16, float32 head"),
        ({"gpus": [8, 80]}, None, "cuda:1", "float32"),
        ({"gpus": [8], "cached": 12}, None, "cuda:0", "bfloat16, float32 head"),
        ({"gpus": [8]}, {"quant_method": "gptq", "bits": 4}, "cuda:0", "bfloat16, float32 head, gptq weights"),
        ({"gpus": [24]}, {"quant_method": "fp8"}, "cuda:0", "bfloat16, float32 head, fp8 weights"),
        ({}, None, "cpu", "float32"),
    ],
)
def test_placing_a_7b_model(tmp_path, computer, memory, quantisation, device, arithmetic):
    computer(cpu=64, **memory)
    chosen = place(full_size(tmp_path, quantization_config=quantisation), "auto", "auto")
    assert (str(chosen.device), chosen.arithmetic, chosen.note) == (device, arithmetic, None)


def test_falling_to_the_cpu_is_explained(tmp_path, computer):
    computer(cpu=64, gpus=[8, 12])
    checkpoint = full_size(tmp_path)
    assert place(checkpoint, "auto", "auto").note == (
        "This runs on the CPU, as the model needs about 17.0 GB on cuda:1, where 12.0 GB was free."
    )
    assert place(checkpoint, "cpu", "auto").note is None


def test_the_trace_the_page_and_the_command_name_the_device_and_why(tiny_folder, computer, monkeypatch, command):
    computer(cpu=64)
    monkeypatch.setattr(placement.shutil, "which", lambda name: name)
    trace = viz.Trace.from_dict(viz.load(tiny_folder).score(PROSE).to_dict())
    assert trace.device == "cpu"
    for text in (trace.device_note, trace.to_html(), command("generate", "Hello", "--model", tiny_folder).err):
        assert "There seems to be an NVIDIA GPU" in text


@pytest.mark.parametrize(
    ("family", "config", "needs"),
    [
        ("mistral", {}, r"7\.2 billion parameters and needs about 16\.5 GB"),
        ("olmoe", {"intermediate_size": 1024}, r"6\.9 billion parameters and needs about 15\.8 GB"),
        (
            "gpt_oss",
            {"num_hidden_layers": 24, "num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"}},
            r"20\.9 billion parameters and needs about 43\.8 GB",
        ),
    ],
)
def test_a_model_that_cannot_fit_is_refused_from_its_config(tmp_path, computer, family, config, needs):
    computer(cpu=15)
    with pytest.raises(ModelError, match=rf"{needs}.*15\.0 GB on cpu.*quantised"):
        viz.load(full_size(tmp_path, family, **config).folder)


def test_experts_that_would_not_fit_in_float32_stay_in_16_bits(tmp_path, computer):
    computer(cpu=24)
    assert place(full_size(tmp_path, "olmoe", intermediate_size=1024), "auto", "auto").dtype == torch.bfloat16


def held_bytes(model):
    """Of every tensor that a layer holds, each storage once."""
    tensors = [*model.parameters(), *(value for module in model.modules() for value in vars(module).values())]
    storages = {tensor.untyped_storage() for tensor in tensors if isinstance(tensor, torch.Tensor)}
    return sum(storage.nbytes() for storage in storages)


def assert_estimate_holds(folder, device=CPU, dtype=torch.float32):
    checkpoint = Checkpoint.find(str(folder))
    chosen = Placement(device, dtype, checkpoint.base.quantisation)
    assert weight_bytes(checkpoint, chosen) == pytest.approx(held_bytes(read_model(checkpoint, chosen)), rel=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_estimates_against_the_loaded_weights(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    assert_estimate_holds(folder)
    assert_estimate_holds(folder, dtype=torch.bfloat16)
    assert_estimate_holds(folder, META, torch.bfloat16)


def rewrite(folder, change):
    path = folder / "model.safetensors"
    save_file(change({key: tensor.clone() for key, tensor in load_file(path).items()}), path)


def test_a_few_float32_tensors_are_not_rounded_and_do_not_widen_the_rest(tmp_path):
    def mix(tensors):
        norms = {key: tensor.float() * 1.003 for key, tensor in tensors.items() if "norm" in key}
        return tensors | norms | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.rand(4)}

    save_tiny(tmp_path)
    rewrite(tmp_path, mix)
    assert_estimate_holds(tmp_path)
    assert worst_error(viz.load(tmp_path).score(PROSE), plain_model(tmp_path)) < 1e-4


def test_float32_tensors_that_cannot_be_told_apart_are_not_rounded_either(tmp_path):
    save_tiny(tmp_path)
    rewrite(tmp_path, lambda tensors: tensors | {key: torch.full((32,), 1.003) for key in tensors if "norm" in key})
    assert worst_error(viz.load(tmp_path).score(PROSE), plain_model(tmp_path)) < 1e-4


def test_pickled_weights_are_counted_at_float32(tmp_path):
    save_tiny(tmp_path)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_estimate_holds(tmp_path)


def test_an_fp8_checkpoint_is_unpacked(tmp_path):
    def round_to_fp8(model):
        for name, weight in model.named_parameters():
            if "proj" in name:
                weight.copy_((weight * 64).to(torch.float8_e4m3fn).float() / 64)

    def pack(tensors):
        for key in [key for key in tensors if "proj" in key]:
            tensors[f"{key}_scale_inv"] = torch.full([size // 16 for size in tensors[key].shape], 1 / 64)
            tensors[key] = (tensors[key] * 64).to(torch.float8_e4m3fn)
        return tensors

    plain = plain_model(save_tiny(tmp_path / "plain", edit=round_to_fp8))
    folder, method = tmp_path / "fp8", {"quant_method": "fp8", "weight_block_size": [16, 16]}
    save_tiny(folder, edit=round_to_fp8, quantization_config=method)
    rewrite(folder, pack)
    trace = viz.load(folder).score(PROSE)
    assert trace.arithmetic == "float32, fp8 weights"
    assert worst_error(trace, plain) < 1e-4
    assert_estimate_holds(folder)
    assert_estimate_holds(folder, dtype=torch.bfloat16)


def test_an_mxfp4_checkpoint_is_unpacked(tmp_path):
    def pack(tensors):
        for key in [key for key in tensors if key.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = tensors.pop(key).shape
            tensors[f"{key}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            tensors[f"{key}_scales"] = torch.full((experts, outputs, inputs // 32), 123, dtype=torch.uint8)
        return tensors

    save_tiny(tmp_path, "gpt_oss", quantization_config={"quant_method": "mxfp4"})
    rewrite(tmp_path, pack)
    assert viz.load(tmp_path).score(PROSE).arithmetic == "float32, mxfp4 weights"
    assert_estimate_holds(tmp_path)
    assert_estimate_holds(tmp_path, dtype=torch.bfloat16)


class AsOnAGpu(TorchDispatchMode):
    """Refuses to mix `meta` tensors with the CPU's where a GPU would, and fills the gaps in what `meta` can do."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.name()
        devices = {one.device for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor) and one.ndim}
        assert len(devices) < 2 or name in ("aten::copy_", "aten::index.Tensor"), name
        if name in ("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero") and args[0].is_meta:
            return False
        if name == "aten::_grouped_mm":  # `meta` has it only for bfloat16
            return args[0].new_empty(len(args[0]), args[1].shape[-1])
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_pass_leaves_no_tensor_on_the_cpu(family, dtype, tmp_path):
    model = read_model(Checkpoint.find(save_tiny(tmp_path, family)), Placement(META, dtype))
    memory = {"mamba": "steps", "rwkv": "none"}.get(family, "chunks")
    forward = GeneralForward(model, META, memory, "ragged")
    first, second = forward.new_cache(), forward.new_cache()
    other_length = 6 if family == "falcon_h1" else 4  # it can batch only pasts of one length
    prompts = [[Row(first, [5] * 5)], [Row(second, [6] * other_length)]]
    steps = [[Row(first, [10])], [Row(first, [11]), Row(second, [11])]]
    for rows in (*prompts, *steps):
        with AsOnAGpu():
            logits = forward.logits(rows)
        assert (logits.device, len(logits)) == (META, len(rows))
        for row in rows:
            row.cache.ids += row.ids


def test_a_tensor_left_on_the_cpu_would_be_caught(tiny_folder):
    model = read_model(Checkpoint.find(tiny_folder), Placement(META, torch.float32))
    model.lm_head.matrix = torch.ones_like(model.lm_head.matrix, device=CPU, dtype=torch.float32)
    model.lm_head._product = None
    forward = GeneralForward(model, META)
    with AsOnAGpu(), pytest.raises(AssertionError, match="aten::"):
        forward.logits([Row(forward.new_cache(), [5, 6])])


@pytest.mark.parametrize(
    ("precision", "on_gpu", "on_cpu"),
    [
        ("highest", "float32", "float32"),
        ("high", "float32, TF32 products", "float32"),
        ("medium", "float32, TF32 products", "float32, bfloat16 products"),
    ],
)
def test_rounded_products_are_named_while_they_are_switched_on(tiny, precision, on_gpu, on_cpu):
    torch.set_float32_matmul_precision(precision)
    try:
        assert Placement(torch.device("cuda"), torch.float32).arithmetic == on_gpu
        assert tiny.score("The ferry").arithmetic == on_cpu
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_gpus_cache_is_emptied_after_a_dropped_model_has_gone(tiny_folder, monkeypatch):
    model = viz.load(tiny_folder)
    model.generate(PROSE, max_tokens=3)
    forward, when_emptied = weakref.ref(model.network.forward), []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: when_emptied.append(forward()))
    model.itself = model  # only the collector can free it now
    gc.collect()
    del model
    free_dropped_models()
    assert when_emptied == [None]
