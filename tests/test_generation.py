import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import viz
from tests.tiny import END, PROSE, VOCABULARY_SIZE, ask, plain_logprobs, plain_model, save_tiny, worst_error
from viz import InputError, ModelError, Trace
from viz.analysis.branching import branch_reply
from viz.backends.local import fused
from viz.core.settings import Settings
from viz.core.step import Step


def force(model, *parts, **settings):
    return model.generate("The", prefix=parts, max_tokens=0, **settings)


@pytest.fixture
def fed(tiny, monkeypatch):
    """Every row of ids that the model is fed."""
    rows, run = [], tiny.network.run
    monkeypatch.setattr(tiny.network, "run", lambda new: rows.append(list(new[0].ids)) or run(new))
    tiny.network.pool.clear()
    return rows


def test_every_number_of_a_step(tiny, tiny_folder):
    trace = tiny.generate(PROSE, max_tokens=12, temperature=2, seed=1)
    rows = plain_logprobs(plain_model(tiny_folder), [*trace.context_ids, *trace.ids])[len(trace.context_ids) - 1 :]
    for token, row in zip(trace.tokens, rows, strict=False):
        assert token.logprob == pytest.approx(row[token.id], abs=1e-4)
        assert token.rank == 1 + (row > row[token.id]).sum()
        assert token.entropy == pytest.approx(entropy(np.exp(row)), abs=1e-4)
        assert token.sampled_probability == pytest.approx(np.exp(row / 2)[token.id] / np.exp(row / 2).sum(), abs=1e-5)
        assert [entry.id for entry in token.top] == np.argsort(-row)[:5].tolist()
    assert trace.summary.perplexity == pytest.approx(math.exp(-np.mean([token.logprob for token in trace.tokens])))
    assert trace.summary.mean_step_perplexity == pytest.approx(np.mean([math.exp(t.entropy) for t in trace.tokens]))


def test_seeds(tiny):
    unseeded = tiny.generate(PROSE, max_tokens=20)
    assert tiny.generate(PROSE, max_tokens=20, seed=unseeded.sampling["seed"]).ids == unseeded.ids
    assert tiny.generate(PROSE, max_tokens=20, seed=1).ids != tiny.generate(PROSE, max_tokens=20, seed=2).ids


def test_stream_gives_the_same_tokens(tiny):
    stream = tiny.stream(PROSE, max_tokens=20, seed=1)
    tokens = list(stream)
    assert [token.id for token in tokens] == tiny.generate(PROSE, max_tokens=20, seed=1).ids
    assert (stream.trace.tokens, stream.trace.finish) == (tuple(tokens), "length")


def test_a_closed_stream_keeps_what_came(tiny):
    stream = tiny.stream(PROSE, seed=1)
    first = next(stream)
    stream.close()
    assert (stream.trace.tokens[0], stream.trace.finish) == (first, "cancelled")


def test_threads_do_not_disturb_each_other(tiny):
    def reply(seed):
        return tiny.generate(ask(f"Question {seed}"), max_tokens=40, seed=seed).ids

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(reply, range(6))) == [reply(seed) for seed in range(6)]


def test_a_batch_gives_what_each_seed_gives_alone(tiny):
    batch = tiny.generate_many(PROSE, 8, max_tokens=30, seed=10, stop=["a", "o"])
    alone = [tiny.generate(PROSE, max_tokens=30, seed=10 + row, stop=["a", "o"]) for row in range(8)]
    assert [trace.ids for trace in batch] == [trace.ids for trace in alone]
    assert len({len(trace.tokens) for trace in batch}) > 2


def test_drafts_save_passes_and_change_nothing(tiny, fed, monkeypatch):
    drafted = tiny.generate("the pier", max_tokens=200, temperature=0.05, seed=1)
    assert len(fed) < len(drafted.tokens)
    monkeypatch.setattr(tiny.decoder, "use_drafts", False)
    assert tiny.generate("the pier", max_tokens=200, temperature=0.05, seed=1).ids == drafted.ids


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_a_large_models_int8_copy_saves_passes_and_changes_nothing(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    model, settings, passes = viz.load(folder), {"max_tokens": 150, "seed": 1, "logit_bias": {END: -100}}, []
    expected = model.generate(PROSE, **settings)
    assert model.network.forward.draft_forward() is None

    monkeypatch.setattr(fused, "_INT8_FROM_BYTES", 0)
    model = viz.load(folder)
    model.generate(PROSE, **settings)
    monkeypatch.setattr(model.network, "run", lambda rows, run=model.network.run: passes.append(rows) or run(rows))
    drafted = model.generate(PROSE, **settings)
    assert (drafted.ids, len(passes) < 50) == (expected.ids, True)
    assert worst_error(drafted, plain_model(folder)) < 1e-4


def test_forced_ids_are_fed_as_they_are(tiny, fed):
    pieces = tiny.vocabulary.encode(" t") + tiny.vocabulary.encode("he")
    assert len(tiny.vocabulary.encode(" the")) == 1
    trace = tiny.generate("The", prefix=pieces, max_tokens=1, temperature=0)
    assert fed == [[*trace.context_ids, *pieces]]
    assert [token.origin for token in trace.tokens] == ["forced", "forced", "sampled"]
    assert (trace.tokens[0].sampled_probability, trace.tokens[0].cut_by) == (0, "temperature")
    assert 0 < trace.tokens[0].probability < 1


def test_a_follow_up_feeds_the_reply_by_its_ids_and_reads_only_what_is_new(tiny, fed):
    question = ask(PROSE)
    reply = tiny.generate(question, prefix=list("harbour"), max_tokens=0)
    assert reply.ids != tiny.vocabulary.encode(reply.text)
    fed.clear()
    follow_up = tiny.generate([*question, reply.as_message(), *ask("Why?")], max_tokens=1)
    known = [*reply.context_ids, *reply.ids]
    assert fed == [list(follow_up.context_ids[len(known) :])]
    assert list(follow_up.context_ids[: len(known)]) == known


def test_a_branch_keeps_records_and_reuses_the_cache(tiny, fed):
    reply = tiny.generate(PROSE, max_tokens=60, seed=1)
    fed.clear()
    (branch,) = branch_reply(tiny, reply, PROSE, 10, 50, 1, {"max_tokens": 1}).complete()
    assert fed == [[reply.ids[9], 50]]
    assert [(token.logprob, token.origin) for token in branch.tokens[:10]] == [
        (token.logprob, "sampled") for token in reply.tokens[:10]
    ]
    assert tiny.generate(PROSE, prefix=reply.ids[:10], max_tokens=50, seed=1).ids == reply.ids


def test_a_visitor_reuses_only_their_own_prompts(tiny, fed):
    for name in ("ann", "bob", "ann"):
        trace = tiny.for_visitor(name).generate(PROSE, max_tokens=1)
    assert list(map(len, fed)) == [len(trace.context_ids), len(trace.context_ids), 1]


def test_kept_caches_stay_within_their_bound(tiny, monkeypatch):
    pool = tiny.network.pool
    monkeypatch.setattr(pool, "max_bytes", 500_000)
    for number in range(12):
        tiny.generate(f"{number} {PROSE}", max_tokens=2)
        assert 0 < pool.size <= 500_000


def test_greedy_shows_raw_probabilities(tiny):
    token = tiny.generate(PROSE, max_tokens=1, temperature=0).tokens[0]
    assert token.sampled_probability == 1
    assert 0 < token.top[1].probability < token.probability < 1


def test_json_is_strict_and_loses_nothing(tiny):
    trace = tiny.generate(PROSE, max_tokens=20, top_k=1, stop=["zz"])
    assert Trace.from_dict(json.loads(json.dumps(trace.to_dict(), allow_nan=False))) == trace
    assert [entry.sampled_probability for entry in trace.tokens[0].top] == [1, 0, 0, 0, 0]


@pytest.mark.parametrize("offset", [1000, -1000])
def test_extreme_logits(tiny, offset):
    logits = np.array([offset, offset - 1, -np.inf], np.float32)
    token = Step(logits, tiny.vocabulary, settings=Settings()).record(0, "sampled", 3)
    expected = 1 / (1 + math.exp(-1))
    assert [entry.probability for entry in token.top] == pytest.approx([expected, 1 - expected, 0])
    assert token.entropy == pytest.approx(entropy([expected, 1 - expected]))
    assert all(math.isfinite(entry.logprob) for entry in token.top)


def test_the_end_token_is_recorded_without_text(tiny):
    trace = tiny.generate("The", prefix=["a", END])
    assert (trace.text, trace.finish, trace.tokens[-1].bytes, trace.summary.tokens) == ("a", "eos", b"<|im_end|>", 2)


@pytest.mark.parametrize(
    ("pieces", "stop", "texts", "finish"),
    [
        (["\n", "A"], "\nQ", ["\n", "A"], "length"),
        (["a", " ", "b", "c"], "b", ["a", " ", ""], "stop"),
        (["a", "\n", "Q"], "\nQ", ["a", "", ""], "stop"),
        ([" the"], "he", [" t"], "stop"),
        (["a", "a", "a", "b"], "aab", ["a", "", "", ""], "stop"),
        (["a", "\n"], "\nQ", ["a", "\n"], "length"),
    ],
)
def test_stop_strings(tiny, pieces, stop, texts, finish):
    trace = force(tiny, *pieces, stop=[stop])
    assert ([token.text for token in trace.tokens], trace.finish) == (texts, finish)
    assert b"".join(token.bytes for token in trace.tokens) == "".join(pieces[: len(texts)]).encode()


@given(
    text=st.text("ab🦩 ", min_size=1, max_size=12), stop=st.lists(st.text("ab🦩", min_size=2, max_size=2), max_size=2)
)
def test_streamed_text_ends_before_the_first_stop(tiny, text, stop):
    streamed = "".join(token.text for token in tiny.stream("The", prefix=[text], max_tokens=0, stop=stop))
    assert streamed == text[: min([text.index(one) for one in stop if one in text], default=None)]


def test_a_split_character_is_carried_by_its_last_piece(tiny):
    trace = force(tiny, "🦩")
    assert [token.text for token in trace.tokens] == ["", "", "", "🦩"]
    assert force(tiny, *trace.ids[:2]).text == ""


@given(st.lists(st.integers(2, VOCABULARY_SIZE - 1), min_size=1, max_size=20))
def test_any_ids_spell_as_the_tokenizer_decodes_them(tiny, ids):
    ids = [*ids, *tiny.vocabulary.encode(".")]
    assert force(tiny, *ids).text == tiny.vocabulary.tokenizer.decode(ids)


def test_a_reply_ends_when_the_context_is_full(tmp_path):
    trace = viz.load(save_tiny(tmp_path, "gpt2", max_position_embeddings=40)).generate("the " * 8, temperature=0)
    assert (len(trace.context_ids) + len(trace.tokens), trace.finish) == (40, "context")


def test_more_alternatives_than_the_vocabulary_has(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "logit_count", 10)
    with pytest.raises(InputError, match="only 10 tokens"):
        tiny.generate([2], alternatives=11)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (PROSE * 40, {}, "too long"),
        (ask(PROSE * 40), {}, "too long"),
        ([], {}, "messages"),
        ([{"role": "user"}], {}, "content"),
        ("\ud83d", {}, "half of a Unicode character"),
        ("a", {"prefix": [VOCABULARY_SIZE]}, "no token 330"),
        ("a", {"prefix": [1.5]}, "prefix"),
        ("a", {"max_tokens": 0}, "max_tokens"),
    ],
    ids=range(8),
)
def test_bad_input_is_refused_at_the_call(tiny, prompt, options, message):
    with pytest.raises(InputError, match=message):
        tiny.stream(prompt, **options)


def test_running_out_of_memory_is_explained_and_survived(tiny, monkeypatch):
    expected = tiny.generate(PROSE, max_tokens=5, seed=1).ids
    with monkeypatch.context() as patch:
        patch.setattr(type(tiny.network.forward), "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(ModelError, match="Ran out of memory"):
            tiny.generate(PROSE)
    assert tiny.generate(PROSE, max_tokens=5, seed=1).ids == expected


def test_inspecting_gives_the_recorded_step(tiny):
    trace = tiny.generate(PROSE, max_tokens=10, top_k=3, repetition_penalty=1.5, seed=1)
    step = tiny.inspect(trace, 6)
    for found, recorded in zip(step.top(5), trace.tokens[6].top, strict=True):
        assert (found.id, found.cut_by) == (recorded.id, recorded.cut_by)
        assert found.sampled_probability == pytest.approx(recorded.sampled_probability, abs=1e-5)
    assert sum(entry.probability for entry in step.top(VOCABULARY_SIZE)) == pytest.approx(1)
    assert step.search("THE")[0].text.strip().lower() == "the"


def test_tokens_from_another_prompt_get_new_numbers(tiny, tiny_folder):
    tokens = tiny.generate("One", max_tokens=4, seed=1).tokens
    trace = tiny.generate("Another", prefix=[*tokens[:3], tokens[3].top[1]], max_tokens=1)
    assert worst_error(trace, plain_model(tiny_folder)) < 1e-4


def test_weights_that_are_saved_anew_or_overwritten_give_no_wrong_numbers(tmp_path):
    folder, other = save_tiny(tmp_path / "own"), save_tiny(tmp_path / "other", seed=1)
    model, plain = viz.load(folder, device="cpu"), plain_model(folder)
    save_tiny(folder, seed=2)
    assert worst_error(model.score(PROSE), plain) < 1e-4
    model = viz.load(folder, device="cpu")
    shutil.copyfile(f"{other}/model.safetensors", f"{folder}/model.safetensors")
    with pytest.raises(ModelError, match=r"overwritten.*Load the model again"):
        model.score(PROSE)
