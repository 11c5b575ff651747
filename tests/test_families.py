"""Every family's numbers against the plain float32 forward pass, however the tokens were reached."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import viz
from tests.tiny import FAMILIES, PROSE, ask, plain_model, save_tiny, worst_error
from viz.backends.local import layers, loading
from viz.backends.local.llama import FusedLlama

TOLERANCE = 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_reused_batched_and_scored(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    model, plain = viz.load(folder), plain_model(folder)
    question = ask("The captain had made the same crossing")
    first = model.generate(question, max_tokens=24, seed=1)
    traces = {
        "first": first,
        "follow-up": model.generate([*question, first.as_message(), *ask("And then?")], max_tokens=6, seed=2),
        "retry": model.generate(question, max_tokens=6, seed=3),
        "branch": model.generate(question, prefix=[*first.tokens[:11], 40, 41], max_tokens=6, seed=4),
        "drafted": model.generate("the pier, the pier, the pier, the", max_tokens=40, temperature=0),
        "scored": model.score(PROSE + PROSE[:80]),
        **dict(enumerate(model.generate_many(question, 3, max_tokens=8, seed=5, stop=["e", "t"]))),
    }
    # Past a certain length, Phi-3 changes how it sees earlier positions too.
    errors = {name: worst_error(trace, plain, stepwise=family == "phi3") for name, trace in traces.items()}
    assert max(errors.values()) < TOLERANCE, errors
    assert model.network.memory == {"mamba": "steps", "rwkv": "none"}.get(family, "chunks")


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_fused_path_matches_the_general_one(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    fused = viz.load(folder)
    monkeypatch.setattr(loading, "has_llama_layout", lambda model: False)
    general = viz.load(folder)
    assert isinstance(fused.network._forward, FusedLlama)
    assert not isinstance(general.network._forward, FusedLlama)
    ours, theirs = (model.generate(PROSE, max_tokens=20, seed=1) for model in (fused, general))
    assert ours.ids == theirs.ids
    assert [token.logit for token in ours.tokens] == pytest.approx([token.logit for token in theirs.tokens], abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_batch_after_a_long_prompt_holds_it_once(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    model, plain = viz.load(folder), plain_model(folder)
    held, run = [], model.network.run

    def spy(rows, state, keep):
        logits = run(rows, state, keep)
        held.append(len(rows) * state.layers[0].length)
        return logits

    monkeypatch.setattr(model.network, "run", spy)
    batch = model.generate_many(PROSE * 4, 8, max_tokens=30, seed=10, stop=["a", "o"])
    assert max(held) == len(batch[0].context_ids)
    assert len({len(trace.tokens) for trace in batch}) > 2
    reused = model.generate(PROSE * 4, max_tokens=30, seed=13, stop=["a", "o"])
    assert reused.ids == batch[3].ids
    assert max(worst_error(trace, plain) for trace in (*batch, reused)) < TOLERANCE


def test_a_rotation_that_also_scales(tmp_path):
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 512}
    folder = save_tiny(tmp_path, rope_parameters=yarn)
    model = viz.load(folder)
    assert isinstance(model.network._forward, FusedLlama)
    assert worst_error(model.generate(PROSE, max_tokens=10, seed=1), plain_model(folder)) < TOLERANCE


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.name())
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(
    ("dtype", "missing", "expected"),
    [
        (torch.bfloat16, [], "packed_half"),
        (torch.float16, [], "packed_half"),
        (torch.float32, [], "prepacked_float"),
        (torch.bfloat16, ["packed_half", "prepacked_float"], "plain_float"),
    ],
)
def test_each_kind_of_layer(family, dtype, missing, expected, tmp_path, monkeypatch):
    if not layers.is_available(getattr(layers, expected)):
        pytest.skip(f"this torch has no {expected} layers")
    used = set()
    for name in ("packed_half", "prepacked_float", "plain_float"):

        def spy(weight, bias, name=name, packer=getattr(layers, name)):  # noqa: B008
            if name in missing:
                raise AttributeError(name)
            if weight.shape != (16, 16):  # not the test of availability
                used.add(name)
            return packer(weight, bias)

        monkeypatch.setattr(layers, name, spy)
    folder = save_tiny(tmp_path, family, dtype)
    trace = viz.load(folder, device="cpu").generate(PROSE, max_tokens=10, seed=1)
    assert used == {expected}
    assert worst_error(trace, plain_model(folder)) < TOLERANCE


def test_fast_layers_that_give_wrong_numbers_are_not_used(tiny_folder, monkeypatch):
    monkeypatch.setattr(layers, "fastest", lambda weight, bias: layers.plain_float(weight * 1.05, bias))
    trace = viz.load(tiny_folder).generate(PROSE, max_tokens=10, seed=1)
    assert worst_error(trace, plain_model(tiny_folder)) < TOLERANCE


def test_a_weight_too_large_for_float16_is_not_clipped(tmp_path):
    folder = save_tiny(tmp_path, edit=lambda model: model.model.layers[0].mlp.down_proj.weight[:2, 0].fill_(1e6))
    assert worst_error(viz.load(folder).score(PROSE), plain_model(folder)) < TOLERANCE


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_a_step_reads_no_value_back_but_its_logits(family, tmp_path, monkeypatch):
    """On a GPU, each such read would be a wait."""
    monkeypatch.setattr(layers, "fastest", layers.plain_float)
    stream = viz.load(save_tiny(tmp_path, family)).stream(PROSE, max_tokens=6, seed=1)
    next(stream)
    with Operators() as operators:
        list(stream)
    assert "aten::linear" in operators.names
    assert not {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero"} & set(operators.names)
