"""Many texts under two models."""

import math

import numpy as np
import pytest
import torch

import viz
from tests.remote import vllm
from tests.support.servers import llama_server
from tests.support.stand_in import stand_in
from tests.tiny import PROSE, SMALL, plain_logprobs, plain_model, save_tiny, tiny_tokenizer

TEXTS = [PROSE[start : start + 20 + start] + " 🦩" for start in range(0, 120, 10)]


@pytest.fixture(scope="module")
def nudged(tmp_path_factory):
    def nudge(model):
        model.lm_head.weight += 0.03 * torch.randn_like(model.lm_head.weight)

    return save_tiny(tmp_path_factory.mktemp("nudged"), edit=nudge)


def test_the_figures_are_those_of_all_tokens_together(tiny, tiny_folder, nudged):
    ids = [[0, *tiny.vocabulary.encode(text)] for text in TEXTS]
    plain = map(plain_model, (tiny_folder, nudged))
    a, b = (np.concatenate([plain_logprobs(model, one)[:-1] for one in ids]) for model in plain)
    kl, targets = (np.exp(a) * (a - b)).sum(-1), np.concatenate([one[1:] for one in ids])
    bits = (a - b)[np.arange(len(a)), targets].sum() / math.log(2)
    drift = viz.tally(viz.compare_each(TEXTS, tiny, viz.load(nudged), bos=True))
    assert (drift.mean_kl, drift.p99_kl, drift.max_kl) == pytest.approx(
        (kl.mean(), np.percentile(kl, 99), kl.max()), rel=1e-2
    )
    assert drift.top1_agreement == pytest.approx((a.argmax(-1) == b.argmax(-1)).mean())
    assert drift.bits_per_byte_change == pytest.approx(bits / len("".join(TEXTS).encode()), abs=1e-4)
    assert drift.worst[0].kl == pytest.approx(kl.max(), rel=1e-2) and not drift.kl_is_lower_bound


@pytest.mark.parametrize("split", [["--lines"], []])
@pytest.mark.parametrize(
    ("bounds", "code"),
    [(["--max-kl", 1, "--min-top1", 0.1], 0), (["--max-kl", 1e-4], 3), (["--max-kl", 1, "--min-top1", 0.999], 3)],
)
def test_bounds_set_the_exit_code_and_the_result_is_still_written(
    command, tiny_folder, nudged, tmp_path, split, bounds, code
):
    models = ["--model", tiny_folder, "--model", nudged]
    result = command("compare", *split, *models, *bounds, "--output", tmp_path / "a.json", stdin="\n".join(TEXTS))
    assert result.code == code and "99th percentile" in result.err and "Worst tokens" in result.err
    assert (
        f"{viz.tally(viz.read(tmp_path / 'a.json')).mean_kl:.4f}" in result.err
        if split
        else viz.read(tmp_path / "a.json").kl
    )


def test_each_side_has_its_own_dtype(command, tiny_folder, tmp_path):
    dtypes = ["--dtype", "float32", "--dtype", "bfloat16"]
    command(
        "compare", "--lines", "--model", tiny_folder, *dtypes, "--output", tmp_path / "a.json", stdin="\n".join(TEXTS)
    )
    first = viz.read(tmp_path / "a.json")[0]
    assert (first.a.arithmetic, first.b.arithmetic) == (
        "float32",
        "bfloat16, float32 head",
    ) and 0 < first.summary.mean_kl < 0.1


def test_the_overview_says_once_that_only_one_side_had_a_template(command, tiny_folder, tmp_path):
    models = ["--model", tiny_folder, "--model", save_tiny(tmp_path, tokenizer=tiny_tokenizer(None))]
    result = command("compare", "--lines", *models, "--context", "Well?", "--format", "csv", stdin="Yes\nNo")
    assert result.err.count("Only A was given a chat template") == 1


def test_no_bound_passes_without_a_kl(command, tiny_folder, sentencepiece):
    result = command("compare", "--model", tiny_folder, "--model", sentencepiece.name, "--max-kl", 1, stdin=PROSE)
    assert result.code == 1 and "one vocabulary" in result.err


def test_a_servers_top_lists_give_a_lower_bound(command, tiny, nudged, tmp_path):
    other = viz.load(nudged)
    with stand_in(vllm(other)) as server:
        arguments = ["--lines", "--model", tiny.name, "--server", server.url, "--output", tmp_path / "a.json"]
        result = command("compare", *arguments, stdin="\n".join(TEXTS))
    assert "Mean KL: ≥" in result.err
    for bounded, exact in zip(viz.read(tmp_path / "a.json"), viz.compare_each(TEXTS, tiny, other), strict=True):
        assert all(low <= whole + 1e-5 for low, whole in zip(bounded.kl[1:], exact.kl[1:], strict=True))
        assert bounded.summary.mean_kl > exact.summary.mean_kl / 3 and bounded.top1_agreements == exact.top1_agreements


@pytest.mark.servers
@pytest.mark.parametrize(("quantised", "code"), [("", 0), ("Q4_0", 3)])
def test_a_real_llama_server_passes_at_f16_and_fails_at_q4_0(command, quantised, code):
    with llama_server(quantised=quantised) as url:
        sides = ["--model", SMALL, "--server", url, "--max-tokens", 16]
        result = command("compare", "--lines", *sides, "--max-kl", 0.005, stdin=PROSE.replace(", ", "\n"))
    assert (result.code, "Mean KL: ≥" in result.out) == (code, True), result
