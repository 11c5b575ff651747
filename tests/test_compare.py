import math

import pytest
import torch

import viz
from tests.tiny import PROSE, ask, plain_logprobs, plain_model, save_tiny, tiny_tokenizer


def reference(trace, folder):
    """A row for each token that has a prediction."""
    rows = plain_logprobs(plain_model(folder), [*trace.context_ids, *trace.ids])
    return torch.tensor(rows[max(len(trace.context_ids) - 1, 0) : -1])


def assert_matches_torch(comparison, *folders):
    a, b = map(reference, (comparison.a, comparison.b), folders, strict=True)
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


def test_the_verdict_is_the_difference_in_bits(tiny, tmp_path):
    other = viz.load(save_tiny(tmp_path, seed=1))
    bits_a, bits_b = (sum(token.surprisal for token in model.score(PROSE).tokens[1:]) for model in (tiny, other))
    winner, loser = ("A", "B") if bits_a < bits_b else ("B", "A")
    comparison = viz.compare(PROSE, tiny, other)
    assert comparison.verdict == f"{winner} predicts this text better, by {abs(bits_a - bits_b):.1f} bits."
    assert viz.compare(PROSE, other, tiny).verdict.startswith(loser)
    assert comparison.notes == () and comparison.summary.a.perplexity
    assert comparison.verdict in comparison.to_html() and "perplexity <b>" in comparison.to_html()
    assert "equally well" in viz.compare(PROSE, tiny, viz.load(tiny.name)).verdict
    assert "no verdict" in viz.compare("a", tiny, other).verdict


def test_no_perplexities_stand_side_by_side_across_tokenizers(tiny, sentencepiece, command, tmp_path):
    comparison = viz.compare("The ferry came in.", tiny, sentencepiece, bos=True)
    assert comparison.summary.a.perplexity is comparison.summary.b.perplexity is None
    assert comparison.to_dataframe("text").perplexity.isna().all()
    assert "perplexity <b>" not in comparison.to_html()
    viz.save(comparison, tmp_path / "a.json")
    shown = command("view", tmp_path / "a.json").out
    assert comparison.verdict in shown and "perplexity" not in shown


def test_a_template_on_one_side_is_named_and_the_other_sides_space_counts(tiny, tmp_path):
    base = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(None)))
    comparison = viz.compare("42", tiny, base, context=ask("How many?"))
    assert (comparison.a.text, comparison.b.text) == ("42", " 42")
    assert (
        "Only A was given a chat template" in comparison.notes[0] and comparison.notes[0][:30] in comparison.to_html()
    )
    bits_a, bits_b = (sum(token.surprisal for token in side.tokens) for side in (comparison.a, comparison.b))
    assert comparison.summary.difference == pytest.approx(bits_a - bits_b)
    assert comparison.summary.b.bits_per_byte == pytest.approx(bits_b / 2)
    assert viz.compare("42", tiny, base, context="How many?").notes == ()


def test_both_sides_the_same(tiny):
    with pytest.raises(viz.InputError, match="Both sides are the same"):
        viz.compare("a", tiny)
