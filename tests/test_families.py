"""Every family's numbers against the plain float32 forward pass, however the tokens were reached."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import viz
from tests.tiny import FAMILIES, PROSE, VOCABULARY_SIZE, ask, plain_logprobs, plain_model, save_tiny, worst_error
from viz.backends.local import checking, layers, layouts
from viz.backends.local.forward import Row
from viz.backends.local.fused import FusedForward
from viz.backends.local.kernel.program import Product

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
    assert model.network.forward.memory == {"mamba": "steps", "rwkv": "none"}.get(family, "chunks")
    assert getattr(model.network.forward, "batching", "ragged") == {"falcon_h1": "even"}.get(family, "ragged")


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt2", "gpt_neox"])
def test_fused_path_matches_the_general_one(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    fused = viz.load(folder)
    monkeypatch.setattr(checking, "find_layout", lambda model: None)
    general = viz.load(folder)
    assert isinstance(fused.network.forward, FusedForward)
    assert not isinstance(general.network.forward, FusedForward)
    ours, theirs = (model.generate(PROSE, max_tokens=20, seed=1) for model in (fused, general))
    assert ours.ids == theirs.ids
    assert [token.logit for token in ours.tokens] == pytest.approx([token.logit for token in theirs.tokens], abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_batch_after_a_long_prompt_holds_it_once(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    model, plain = viz.load(folder), plain_model(folder)
    caches, run = set(), model.network.run
    monkeypatch.setattr(model.network, "run", lambda rows: caches.update(row.cache for row in rows) or run(rows))
    batch = model.generate_many(PROSE * 4, 8, max_tokens=30, seed=10, stop=["a", "o"])
    *forks, prompt = sorted(cache.size for cache in caches)
    assert len(forks) > 3 and sum(forks) < prompt
    assert len({len(trace.tokens) for trace in batch}) > 2
    reused = model.generate(PROSE * 4, max_tokens=30, seed=13, stop=["a", "o"])
    assert reused.ids == batch[3].ids
    assert max(worst_error(trace, plain) for trace in (*batch, reused)) < TOLERANCE


@pytest.mark.parametrize("family", FAMILIES)
def test_ragged_rows_on_forks_of_one_prefix(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    network, plain = viz.load(folder).network, plain_model(folder)
    ids = np.random.default_rng(0).integers(2, VOCABULARY_SIZE, 60).tolist()
    with network.borrow(ids[:21]) as prefix:
        list(network.prefill(prefix, ids[:21]))
        caches = [prefix.fork(), prefix.fork(), network.forward.new_cache()]
        for counts in ([1, 5, 2], [1, 1, 1, 1], [4, 2, 7, 1, 1], [1] * 6):
            rows = [
                Row(cache, ids[30 + n : 30 + n + count], keep=count)
                for n, (cache, count) in enumerate(zip(caches, counts, strict=True))
            ]
            for row, logits in zip(rows, network.run(rows), strict=True):
                found = torch.from_numpy(logits).softmax(-1).numpy()
                assert found == pytest.approx(np.exp(plain_logprobs(plain, row.cache.ids)[-row.keep :]), abs=TOLERANCE)
            caches.append(caches[1].fork())


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2", "gpt_neox", "phi", "gemma3_text"])
def test_each_row_may_mask_a_span_of_the_prefix(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    network, plain = viz.load(folder).network, plain_model(folder)
    ids = np.random.default_rng(0).integers(2, VOCABULARY_SIZE, 240).tolist()
    spans = [range(0), range(3, 40), range(200), range(185, 228), range(229, 230)]
    with network.borrow(ids) as prefix:
        list(network.prefill(prefix, ids))
        results = network.run([Row(prefix.fork(230), ids[230:], keep=10, masked=span) for span in spans])
    for span, logits in zip(spans, results, strict=True):
        mask = torch.tensor([[position not in span for position in range(240)]])
        with torch.inference_mode():
            cache = plain(torch.tensor([ids[:230]]), use_cache=True).cache
            expected = plain(torch.tensor([ids[230:]]), attention_mask=mask, cache=cache).logits[0].softmax(-1)
        assert torch.from_numpy(logits).softmax(-1).numpy() == pytest.approx(expected.numpy(), abs=TOLERANCE)


@pytest.mark.parametrize("family", ["gemma3n_text", "gemma4_text"])
def test_layers_that_share_a_cache_can_rewind(family, tmp_path, monkeypatch):
    model = viz.load(save_tiny(tmp_path, family))
    reply, fed, run = model.generate(PROSE, max_tokens=20, seed=1), [], model.network.run
    monkeypatch.setattr(model.network, "run", lambda rows: fed.extend(rows[0].ids) or run(rows))
    model.start(PROSE, prefix=[*reply.tokens[:5], 40], max_tokens=1).complete()
    assert fed == [reply.ids[4], 40]


@pytest.mark.parametrize("options", [{"tie_word_embeddings": True}, {"attention_bias": True, "mlp_bias": True}])
def test_variants_of_llama(options, tmp_path):
    folder = save_tiny(tmp_path, **options)
    model = viz.load(folder, device="cpu")
    assert isinstance(model.network.forward, FusedForward)
    assert worst_error(model.score(PROSE), plain_model(folder)) < TOLERANCE


def test_a_rope_that_also_scales(tmp_path):
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 512}
    folder = save_tiny(tmp_path, rope_parameters=yarn)
    model = viz.load(folder)
    assert isinstance(model.network.forward, FusedForward)
    assert worst_error(model.generate(PROSE, max_tokens=10, seed=1), plain_model(folder)) < TOLERANCE


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.name())
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("family", ["llama", "gpt2", "phi"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_kernel_serves_weights_of_each_type(family, dtype, tmp_path):
    folder = save_tiny(tmp_path, family, dtype)
    model = viz.load(folder, device="cpu")
    with Operators() as operators:
        trace = model.generate(PROSE, max_tokens=10, seed=1)
    assert not {"aten::linear", "aten::addmm", "aten::mm"} & set(operators.names)
    assert worst_error(trace, plain_model(folder)) < TOLERANCE


@pytest.fixture
def wrong_kernel(monkeypatch):
    monkeypatch.setattr(layers, "Product", lambda weight, bias: Product(weight * 1.05, bias))
    monkeypatch.setattr(layers, "kernel_works", cache(layers.kernel_works.__wrapped__))


def test_a_kernel_that_gives_wrong_numbers_is_not_used(tiny_folder, wrong_kernel, caplog):
    trace = viz.load(tiny_folder).generate(PROSE, max_tokens=10, seed=1)
    assert worst_error(trace, plain_model(tiny_folder)) < TOLERANCE
    assert "will be slow" in caplog.text


def test_a_fused_pass_that_gives_wrong_numbers_is_not_used(tmp_path, monkeypatch):
    """Granite scales its logits, which Llama's layout leaves out."""
    monkeypatch.setitem(layouts._FAMILIES, "granite", layouts._FAMILIES["llama"])
    folder = save_tiny(tmp_path, "granite")
    assert worst_error(viz.load(folder).score(PROSE), plain_model(folder)) < TOLERANCE


def test_a_weight_too_large_for_float16_is_not_clipped(tmp_path):
    folder = save_tiny(tmp_path, edit=lambda model: model.model.layers[0].mlp.down_proj.weight[:2, 0].fill_(1e6))
    assert worst_error(viz.load(folder).score(PROSE), plain_model(folder)) < TOLERANCE


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_a_step_reads_no_value_back_but_its_logits(family, tmp_path, monkeypatch):
    """On a GPU, each such read would be a wait."""
    monkeypatch.setattr(layers, "kernel_works", lambda: False)
    stream = viz.load(save_tiny(tmp_path, family)).stream(PROSE, max_tokens=6, seed=1)
    next(stream)
    with Operators() as operators:
        list(stream)
    assert "aten::linear" in operators.names
    assert not {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero"} & set(operators.names)
