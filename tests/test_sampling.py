import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from viz.core.sampling import Distribution, likeliest
from viz.core.settings import Settings


def probabilities(logits, history=(), **settings):
    distribution = Distribution(np.asarray(logits, np.float32), Settings(**settings), history)
    return np.array([distribution.probability(index) for index in range(len(logits))])


@given(
    seed=st.integers(0, 999),
    temperature=st.floats(0.1, 3),
    top_k=st.integers(0, 700),
    top_p=st.sampled_from([0.05, 0.5, 0.9, 0.99, 1]),
    min_p=st.sampled_from([0, 0.01, 0.3]),
    penalty=st.floats(0.5, 2),
)
def test_matches_transformers_processors(seed, temperature, top_k, top_p, min_p, penalty):
    random = np.random.default_rng(seed)
    logits, history = random.normal(0, 3, 600).astype(np.float32), random.integers(0, 600, 200)
    processors = transformers.LogitsProcessorList(
        [transformers.RepetitionPenaltyLogitsProcessor(penalty), transformers.TemperatureLogitsWarper(temperature)]
        + ([transformers.TopKLogitsWarper(top_k)] if top_k else [])
        + ([transformers.TopPLogitsWarper(top_p)] if top_p < 1 else [])
        + [transformers.MinPLogitsWarper(min_p)]
    )
    expected = processors(torch.tensor(history)[None], torch.tensor(logits).double()[None]).softmax(-1)[0]
    found = probabilities(
        logits, history, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, repetition_penalty=penalty
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.array_equal(found > 0, expected > 0)


@pytest.mark.parametrize(
    ("top_p", "strict", "kept"),
    [(0.9, False, 3), (0.9, True, 2), (0.8, False, 2), (0.8, True, 2), (0.1, True, 1), (1, False, 4), (1, True, 4)],
)
def test_top_p_rules(top_p, strict, kept):
    found = probabilities(np.log([0.5, 0.3, 0.15, 0.05]), top_p=top_p, strict_top_p=strict)
    assert np.flatnonzero(found).tolist() == list(range(kept))


@pytest.mark.parametrize("strict", [False, True])
def test_top_p_one_keeps_the_whole_tail(strict):
    assert probabilities([30] + [0] * 5000, top_p=1, strict_top_p=strict).all()


@pytest.mark.parametrize("vary", ["seed", "position"])
def test_draws_follow_the_distribution(vary):
    logits = np.log(np.array([0.02, 0.4, 0.08, 0.3, 0.2], np.float32))
    distribution = Distribution(logits, Settings(temperature=2, top_k=4))
    draws = [distribution.draw(n, 3) if vary == "seed" else distribution.draw(3, n) for n in range(6000)]
    counts, weights = np.bincount(draws), np.sqrt([0.4, 0.08, 0.3, 0.2])
    assert counts[0] == 0
    assert chisquare(counts[1:], weights / weights.sum() * 6000).pvalue > 0.001


def test_names_the_stage_that_cut_each_token():
    logits = np.log(np.array([0.5, 0.25, 0.15, 0.06, 0.04], np.float32))
    distribution = Distribution(logits, Settings(top_k=4, top_p=0.9, min_p=0.4))
    assert [distribution.cut_by(index) for index in range(5)] == [None, None, "min_p", "top_p", "top_k"]
    assert distribution.remaining() == {"top_k": 4, "top_p": 3, "min_p": 2}
    assert Distribution(logits, Settings(temperature=0)).cut_by(1) == "temperature"


@given(
    logits=st.lists(st.floats(-1000, 1000, width=32), min_size=1, max_size=40),
    settings=st.fixed_dictionaries(
        {
            "temperature": st.floats(0, 100),
            "top_k": st.integers(0, 50),
            "top_p": st.floats(0, 1, exclude_min=True),
            "strict_top_p": st.booleans(),
            "min_p": st.floats(0, 1),
            "repetition_penalty": st.floats(0.01, 100),
        }
    ),
)
def test_any_valid_settings_give_a_distribution(logits, settings):
    assert probabilities(logits, [0], **settings).sum() == pytest.approx(1, abs=1e-5)


@given(size=st.integers(1, 3000), count=st.integers(1, 600), levels=st.sampled_from([3, 10**6]))
def test_likeliest_is_a_stable_sort(size, count, levels):
    scores = np.random.default_rng(size).integers(0, levels, size).astype(np.float32)
    assert likeliest(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()
