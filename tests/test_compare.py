import math

import pytest
import torch

import viz
from tests.tiny import PROSE, ask, plain_logprobs, plain_model, save_tiny


def reference(trace, folder):
    """A row for each token that has a prediction."""
    rows = plain_logprobs(plain_model(folder), [*trace.context_ids, *trace.ids])
    return torch.tensor(rows[max(len(trace.context_ids) - 1, 0) : -1])


def assert_matches_torch(comparison, *folders):
    a, b = map(reference, (comparison.a, comparison.b), folders)
    count = min(len(a), len(b))
    a, b = a[-count:], b[-count:]
    expected = torch.nn.functional.kl_div(b, a, log_target=True, reduction="none").sum(-1)
    assert [kl for kl in comparison.kl if kl is not None] == pytest.approx(expected.tolist(), abs=1e-4)
    assert comparison.summary.mean_kl == pytest.approx(expected.mean().item(), abs=1e-4)
    assert comparison.summary.top1_agreement == pytest.approx((a.argmax(-1) == b.argmax(-1)).double().mean().item())


def test_two_models(tiny, tiny_folder, tmp_path):
    folder = save_tiny(tmp_path, seed=1)
    comparison = viz.compare(PROSE * 3, tiny, viz.load(folder))
    assert_matches_torch(comparison, tiny_folder, folder)
    pairs = zip(comparison.a.tokens[1:], comparison.b.tokens[1:], strict=True)
    expected = sorted(((b.logprob - a.logprob) / math.log(2) for a, b in pairs), key=abs, reverse=True)
    assert [stretch.difference for stretch in comparison.biggest_differences(5)] == pytest.approx(expected[:5])


@pytest.mark.parametrize("contexts", [(ask("Hi"), ask(PROSE)), (None, "Once:")])
def test_two_contexts(tiny, tiny_folder, contexts):
    comparison = viz.compare(PROSE * 2, tiny, context=contexts[0], context_b=contexts[1], exact_join=True)
    assert comparison.a.context_ids != comparison.b.context_ids
    assert_matches_torch(comparison, tiny_folder, tiny_folder)


def test_different_tokenizers_are_aligned_by_bytes(tiny, sentencepiece):
    text = "The flamingo 🦩 came in, naïvely."
    comparison = viz.compare(text, tiny, sentencepiece, bos=True)
    assert "".join(stretch.text for stretch in comparison.stretches) == text
    for stretch in comparison.stretches:
        assert "".join(comparison.b.tokens[index].text for index in stretch.b) == stretch.text
    assert (comparison.summary.mean_kl, comparison.summary.top1_agreement) == (None, None)
    for trace, summary in ((comparison.a, comparison.summary.a), (comparison.b, comparison.summary.b)):
        bits = sum(token.surprisal for token in trace.tokens)
        assert summary.bits_per_byte == pytest.approx(bits / len(text.encode()))


def test_both_sides_the_same(tiny):
    with pytest.raises(viz.InputError, match="Both sides are the same"):
        viz.compare("a", tiny)
