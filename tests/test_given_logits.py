import numpy as np
import pytest
import torch

import viz
from tests.tiny import PROSE, plain_model, tiny_tokenizer


@pytest.fixture(scope="module")
def output(tiny_folder):
    ids = tiny_tokenizer()(PROSE + " 🦩", return_tensors="pt").input_ids
    return plain_model(tiny_folder)(ids, labels=ids), ids


def test_a_forward_pass_gives_its_loss_and_the_trace_that_scoring_gives(output, tiny):
    result, ids = output
    trace, scored = viz.Trace.from_logits(ids, result.logits, tiny_tokenizer()), tiny.score(PROSE + " 🦩")
    assert trace.summary.perplexity == pytest.approx(result.loss.exp().item(), rel=1e-5)
    assert [(one.id, one.text, one.rank) for one in trace.tokens] == [(t.id, t.text, t.rank) for t in scored.tokens]
    assert trace.final_space_logprob == pytest.approx(scored.final_space_logprob, abs=1e-3)
    assert viz.Trace.from_dict(trace.to_dict()) == trace


def test_lists_and_arrays_with_or_without_the_last_row(output):
    result, ids = output
    expected = viz.Trace.from_logits(ids, result.logits, tiny_tokenizer())
    rows = result.logits[0].detach().numpy()
    for logits in (rows.astype(np.float64), rows[:-1], rows.tolist()):
        assert viz.Trace.from_logits(ids[0].tolist(), logits, tiny_tokenizer()).tokens == expected.tokens


def test_sixteen_bit_logits_are_named(output):
    result, ids = output
    trace = viz.Trace.from_logits(ids, result.logits.bfloat16(), tiny_tokenizer(), model="mine", alternatives=2)
    assert (trace.model, trace.arithmetic, len(trace.tokens[1].top)) == ("mine", "bfloat16", 2)


@pytest.mark.parametrize(
    ("ids", "logits", "message"),
    [
        ([5, 6, 7], torch.zeros(1, 9), "3 ids and 1 rows"),
        ([[5, 6], [7, 8]], torch.zeros(2, 2, 9), r"one sequence's.*\[2, 2, 9\]"),
        ([5, -100], torch.zeros(2, 9), "-100 has no logit"),
        ([5.0, 6.5], torch.zeros(2, 9), "whole numbers"),
        ([], torch.zeros(0, 9), "whole numbers"),
        ("text", torch.zeros(2, 9), "ids must be a tensor"),
        ([5, 6], torch.full((2, 9), torch.nan), "position 0 hold NaN"),
    ],
)
def test_bad_input(ids, logits, message):
    with pytest.raises(viz.InputError, match=message):
        viz.Trace.from_logits(ids, logits, tiny_tokenizer())
