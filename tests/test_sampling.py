import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tests.tiny import PROSE
from viz import InputError, Trace
from viz.core.history import History
from viz.core.sampling import Distribution, likeliest
from viz.core.setting_values import Number
from viz.core.settings import CUTS, SETTINGS, SUPPRESSION, Settings
from viz.core.stages import ADJUSTING_STAGES, CUTTING_STAGES


def sampled(logits, prompt=(), reply=(), **settings):
    """Each id stands for the byte of that value."""
    history = History([*prompt, *reply], len(reply))
    return Distribution(np.asarray(logits, np.float32), Settings.checked(settings), history, lambda n: bytes([n % 256]))


def probabilities(logits, *history, **settings):
    distribution = sampled(logits, *history, **settings)
    return np.array([distribution.probability(index) for index in range(len(logits))])


@given(
    seed=st.integers(0, 999),
    temperature=st.floats(0.1, 3),
    top_k=st.integers(0, 700),
    top_p=st.sampled_from([0.05, 0.5, 0.9, 0.99, 1]),
    min_p=st.sampled_from([0, 0.01, 0.3]),
    penalty=st.floats(0.5, 2),
    typical_p=st.sampled_from([0.2, 0.9, 1]),
    bias=st.dictionaries(st.integers(1, 599), st.floats(-20, 20), max_size=3),
)
def test_matches_transformers_processors(seed, temperature, top_k, top_p, min_p, penalty, typical_p, bias):
    random = np.random.default_rng(seed)
    logits, history = random.normal(0, 3, 600).astype(np.float32), random.integers(0, 600, 200)
    processors = transformers.LogitsProcessorList(
        ([transformers.SequenceBiasLogitsProcessor({(key,): value for key, value in bias.items()})] if bias else [])
        + [transformers.RepetitionPenaltyLogitsProcessor(penalty), transformers.TemperatureLogitsWarper(temperature)]
        + ([transformers.TopKLogitsWarper(top_k)] if top_k else [])
        + ([transformers.TopPLogitsWarper(top_p)] if top_p < 1 else [])
        + [transformers.MinPLogitsWarper(min_p)]
        + ([transformers.TypicalLogitsWarper(typical_p)] if typical_p < 1 else [])
    )
    expected = processors(torch.tensor(history)[None], torch.tensor(logits).double()[None]).softmax(-1)[0]
    cuts = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "typical_p": typical_p}
    found = probabilities(logits, history, temperature=temperature, repetition_penalty=penalty, logit_bias=bias, **cuts)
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
    distribution = sampled(logits, temperature=2, top_k=4)
    draws = [distribution.draw(n, 3) if vary == "seed" else distribution.draw(3, n) for n in range(6000)]
    counts, weights = np.bincount(draws), np.sqrt([0.4, 0.08, 0.3, 0.2])
    assert counts[0] == 0
    assert chisquare(counts[1:], weights / weights.sum() * 6000).pvalue > 0.001


def test_names_the_stage_that_cut_each_token():
    logits = np.log(np.array([0.5, 0.25, 0.15, 0.06, 0.04], np.float32))
    distribution = sampled(logits, top_k=4, top_p=0.9, min_p=0.4)
    assert [distribution.cut_by(index) for index in range(5)] == [None, None, "min_p", "top_p", "top_k"]
    assert distribution.remaining() == {"top_k": 4, "top_p": 3, "min_p": 2}
    assert sampled(logits, temperature=0).cut_by(1) == "temperature"


@given(
    logits=st.lists(st.floats(-1000, 1000, width=32), min_size=1, max_size=40),
    settings=st.fixed_dictionaries(
        {"top_k": st.integers(0, 50), "strict_top_p": st.booleans()},
        optional={
            name: st.floats(setting.kind.low, setting.kind.high, exclude_min=setting.kind.excludes_low)
            for name, setting in SETTINGS.items()
            if isinstance(setting.kind, Number)
        },
    ),
)
def test_any_valid_settings_give_a_distribution(logits, settings):
    assert probabilities(logits, [0] * 100, [0] * 100, **settings).sum() == pytest.approx(1, abs=1e-5)


@given(size=st.integers(1, 3000), count=st.integers(1, 600), levels=st.sampled_from([3, 10**6]))
def test_likeliest_is_a_stable_sort(size, count, levels):
    scores = np.random.default_rng(size).integers(0, levels, size).astype(np.float32)
    assert likeliest(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


def test_the_stages_agree_with_their_declarations():
    stages = [*ADJUSTING_STAGES, *CUTTING_STAGES]
    assert stages == [name for name in SETTINGS if name in stages]
    assert set(CUTTING_STAGES) <= set(CUTS) <= {SUPPRESSION, *stages}


@pytest.mark.parametrize("settings", [{}, {"temperature": 0}, {"top_k": 1}, {"temperature": 100}])
def test_a_ban_holds_however_likely_the_token_is(settings):
    distribution = sampled([500, 1, 0], logit_bias={0: -100}, **settings)
    assert (distribution.cut_by(0), distribution.probability(0)) == ("logit_bias", 0)
    assert distribution.remaining()["logit_bias"] == 2
    assert 0 not in {distribution.draw(seed, 0) for seed in range(50)}


@pytest.mark.parametrize(("bias", "message"), [({2: 1}, "ids end at 1"), ({0: -100, 1: -100}, "bans every token")])
def test_a_bias_that_cannot_apply_is_refused(bias, message):
    with pytest.raises(InputError, match=message):
        sampled([0, 0], logit_bias=bias)


def penalties(prompt, reply=(), **settings):
    """What was taken from the logit of each character, where that isn't 0."""
    found = np.log(probabilities(np.zeros(128), prompt.encode(), bytes(reply), **settings))
    return {chr(n): pytest.approx(found[0] - found[n], abs=1e-4) for n in np.flatnonzero(found != found[0])}


def test_presence_and_frequency_count_the_reply_alone():
    assert penalties("pa", b"abbb", presence_penalty=0.5, frequency_penalty=0.25) == {"a": 0.75, "b": 1.25}


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("abc a", {}, {}),
        ("abc ab", {}, {"c": 1}),
        ("abcd-bce+abc", {}, {"d": 2, "e": 1}),
        ("abcd-bcd+abc", {}, {"d": 2}),
        ("aaaaa", {}, {"a": 4}),
        ("abc ab", {"dry_allowed_length": 3}, {}),
        ("abc ab", {"dry_penalty_last_n": 5}, {}),
        ("x:abc x:ab", {}, {"c": 1}),
        ("x:abc x:ab", {"dry_sequence_breakers": []}, {"c": 4}),
        ("ab: ab", {}, {}),
    ],
)
def test_dry(text, settings, expected):
    assert penalties(text, dry_multiplier=1, dry_base=2, **settings) == expected


@pytest.mark.parametrize("temperature", [0.5, 10])
def test_top_n_sigma_ignores_temperature_and_impossible_tokens(temperature):
    logits = [9, 7, 5, 5, 4, 4, 4, 2, -1e30, 50]  # the first eight have a standard deviation of 2
    found = probabilities(logits, top_n_sigma=1.1, temperature=temperature, logit_bias={9: -100})
    assert np.flatnonzero(found).tolist() == [0, 1]


def test_xtc_acts_at_its_share_of_positions_and_apart_from_the_draw():
    logits = np.log([0.45, 0.3, 0.2, 0.05])
    steps = [sampled(logits, [], [0] * position, xtc_probability=0.25, seed=5) for position in range(2000)]
    cuts = {tuple(step.cut_by(n) for n in range(4)) for step in steps}
    assert cuts == {(None,) * 4, ("xtc_probability", "xtc_probability", None, None)}
    counts = np.bincount([step.draw(5, position) for position, step in enumerate(steps)])
    expected = 0.75 * np.exp(logits) + 0.25 * np.array([0, 0, 0.8, 0.2])
    assert chisquare(counts, expected * len(steps)).pvalue > 0.001


def test_a_history_is_counted_once():
    history = History([1, 1, 2], reply_length=1)
    assert (history.counts(4).tolist(), history.reply_counts(4).tolist()) == ([0, 2, 1, 0], [0, 0, 1, 0])
    history.ids[:] = [0, 0, 0]  # reading these again would show
    history.append(3)
    assert (history.counts(4).tolist(), history.reply_counts(4).tolist()) == ([0, 2, 1, 1], [0, 0, 1, 1])


def test_replies_alone_in_a_batch_forced_and_inspected_have_the_same_sampler(tiny):
    settings = {"max_tokens": 30, "top_k": 8, "presence_penalty": 0.5, "frequency_penalty": 0.5, "dry_multiplier": 0.8}
    settings |= {"repetition_penalty": 1.1, "typical_p": 0.95, "xtc_probability": 0.5, "xtc_threshold": 0.05}
    trace = tiny.generate(PROSE, seed=4, **settings)
    assert tiny.generate_many(PROSE, 2, seed=3, **settings)[1].ids == trace.ids
    forced = tiny.generate(PROSE, prefix=trace.ids[:10], seed=4, **settings | {"max_tokens": 20})
    assert forced.ids == trace.ids
    saved = Trace.from_dict(json.loads(json.dumps(trace.to_dict())))
    assert {token.top[0].cut_by for token in saved.tokens} >= {None, "xtc_probability"}
    for index, token in enumerate(saved.tokens):
        for again in (tiny.inspect(saved, index).top(5), forced.tokens[index].top):
            assert [row.cut_by for row in again] == [row.cut_by for row in token.top]
            expected = [row.sampled_probability for row in token.top]
            assert [row.sampled_probability for row in again] == pytest.approx(expected, abs=1e-4)
