"""Look-ahead, fillings and attribution against plain transformers."""

import json
import math
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

import viz
from tests.tiny import SMALL, ask, plain_logprobs, plain_model, save_tiny
from viz.analysis.branching import branch_reply, continue_text
from viz.analysis.why.attribution import Attributing
from viz.analysis.why.places import spans_of, whole_words
from viz.backends.model import run_to_end
from viz.core.findings import Attribution, Fillings, Source
from viz.core.packing import PackedTrace, pack

NOTES = "The ferry came in. The captain left the house. A few gulls followed it. He checked the tide. It was quiet."
# The fused pass; a sliding window; learned positions; state that can't rewind, of two kinds; positions that switch.
FAMILIES = ["llama", "gemma2", "gpt2", "lfm2", "mamba", "phi3"]


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    @cache
    def load(name):
        folder = save_tiny(tmp_path_factory.mktemp(name), name)
        return viz.load(folder), plain_model(folder)

    return load


@pytest.fixture(scope="module")
def answer(tiny):
    return tiny.score("It was the captain who left.", ask(f"{NOTES} Who left?"))


def greedy(plain, ids, count, end_ids=(1,)):
    drawn = []
    while len(drawn) < count and not set(drawn) & set(end_ids):
        drawn.append(int(plain_logprobs(plain, ids + drawn)[-1].argmax()))
    return drawn


def plain_bits(plain, ids, count):
    """Of the last `count` ids."""
    return -plain_logprobs(plain, ids[:-1])[range(-count, 0), ids[-count:]].sum() / math.log(2)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_row_goes_on_greedily(family, name):
    model, plain = family(name)
    trace = model.generate("The harbour was", max_tokens=6, seed=3, temperature=5, repetition_penalty=2)
    ahead = model.look_ahead(trace, 3, tokens=4)
    assert [row.ids[0] for row in ahead] == [row.id for row in trace.tokens[3].listed]
    for row, listed in zip(ahead, trace.tokens[3].listed, strict=True):
        assert row.ids[1:] == greedy(plain, [*trace.ids_before(3), listed.id], 4)
        assert row.tokens[0].probability == listed.probability
        assert list(row.context_ids) == trace.ids_before(3)


def test_a_row_that_ends_the_reply_leads_nowhere(tiny):
    trace = tiny.generate("The harbour", prefix=[40, 1], max_tokens=0)
    ended = tiny.look_ahead(trace, 1)[-1]
    assert (ended.ids, ended.finish) == ([1], "eos")


def test_looking_ahead_from_inside_a_character_keeps_it_whole(tiny):
    trace = tiny.score("a é")
    own = next(row for row in tiny.look_ahead(trace, len(trace.tokens) - 1, tokens=1) if row.ids[0] == trace.ids[-1])
    assert own.text.startswith("é")


def test_nothing_runs_past_the_context(tmp_path):
    model = viz.load(save_tiny(tmp_path, "gpt2", max_position_embeddings=16))
    trace = model.score(NOTES)
    for index in range(12, 20):
        assert all(len(row.tokens) + index <= 16 or index >= 16 for row in model.look_ahead(trace, index))
    start, end = spans_of(trace, "tide")[0]
    assert model.fillings(trace, start, end).text == " tide"
    assert all(source.start >= start - 16 for source in model.attribute(trace, start, end).sources)


ENTRIES = ["<e>", "a", "b", "ab", " ", " a", ",", "b,", "猫"]


@pytest.fixture(scope="module")
def few_letters(tmp_path_factory):
    """So few tokens that every path can be tried, and several spellings of most texts."""
    backend = Tokenizer(models.Unigram([(entry, -1.0) for entry in ENTRIES], 0))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<e>")
    ids = {"vocab_size": len(ENTRIES), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    folder = save_tiny(tmp_path_factory.mktemp("letters"), tokenizer=tokenizer, initializer_range=0.15, **ids)
    return viz.load(folder), plain_model(folder)


@torch.inference_mode()
def brute_force(plain, history, words):
    """Every path of tokens, until what is left of them is next to nothing."""
    pattern = re.compile(rf"(?:[ ,]*(?:[ab]+(?=[^ab])|猫)){{{words}}}")
    totals, paths = defaultdict(float), [([], "", 1.0)]
    while paths:
        rows = plain(torch.tensor([history + ids for ids, _, _ in paths])).logits[:, -1].double().softmax(-1).tolist()
        longer = []
        for (ids, text, probability), row in zip(paths, rows, strict=True):
            for token_id, share in enumerate(row):
                after = text + (ENTRIES[token_id] if token_id else "$")
                if (whole := pattern.match(after)) or not token_id:
                    totals[whole[0] if whole else text] += probability * share
                elif probability * share > 2e-6:
                    longer.append(([*ids, token_id], after, probability * share))
        paths = longer
    return totals


@pytest.mark.parametrize(("own", "words"), [(" ab", 1), (" bbab", 1), (" a,b", 2), ("猫", 1)])
def test_fillings_are_those_of_brute_force(few_letters, own, words):
    model, plain = few_letters
    trace = model.generate([1, 6], prefix=[own, ","], max_tokens=0)
    found = model.fillings(trace, 0, len(trace.tokens) - 1)
    expected = brute_force(plain, [1, 6], words)
    assert sum(expected.values()) > 0.97
    assert [row.text for row in found.rows[:8]] == sorted(expected, key=expected.get, reverse=True)[:8]
    assert [row.text for row in found.rows if row.is_chosen] == [own]
    for row in found.rows:
        assert row.probability == pytest.approx(expected[row.text], rel=0.005)
    assert found.covered == pytest.approx(sum(expected[row.text] for row in found.rows), rel=0.005)
    assert found.is_settled


def test_a_search_that_runs_out_says_so_and_still_lists_the_text(tiny):
    trace = tiny.score(NOTES)
    found = tiny.fillings(trace, *spans_of(trace, "few gulls followed it")[0])
    assert not found.is_settled
    assert found.rows[-1].text == " few gulls followed it"
    assert 0 < found.rows[-1].probability < found.rows[0].probability


@pytest.mark.parametrize(
    ("selected", "expected", "words"),
    [("aptai", " captain", 1), ("1911,", "1911", 1), ("n (19", " captain (1911", 2), (",", ", é", 1), ("猫", "猫", 1)],
)
def test_a_selection_grows_to_whole_words(tiny, selected, expected, words):
    trace = tiny.score("The captain (1911, é 黒猫だ")
    phrase = whole_words(trace, *spans_of(trace, selected)[0])
    tokens = trace.tokens[phrase.start : phrase.end]
    assert (b"".join(token.bytes for token in tokens).decode(), phrase.words) == (expected, words)


@pytest.mark.parametrize("name", FAMILIES)
def test_exact_figures_are_those_of_really_removing_the_sentence(family, name):
    model, plain = family(name)
    trace = model.score("He left.", ask(NOTES if name != "phi3" else NOTES[:46]))
    start, end = spans_of(trace, "left")[0]
    found, ids = model.attribute(trace, start, end, exact=True), trace.ids_before(end)
    assert len(found.sources) > 1
    for source in found.sources:
        assert model.vocabulary.tokenizer.decode(ids[source.start : source.end]).strip() == source.text
        without = ids[: source.start] + ids[source.end :]
        assert source.bits == pytest.approx(
            plain_bits(plain, without, end - start) - plain_bits(plain, ids, end - start), abs=0.01
        )
        said = greedy(plain, without[: start - end], end - start + 6)
        assert source.instead == "".join(model.vocabulary.spell([one for one in said if one != 1]))
        assert not source.is_estimate


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_estimates_are_those_of_hiding_the_sentence_from_the_selection(family, name):
    model, plain = family(name)
    trace = model.score("He left.", ask(NOTES))
    start, end = spans_of(trace, "left")[0]
    attributing, ids = Attributing(model, trace, start, end), trace.ids_before(end)
    run_to_end(attributing.screen())
    place = len(ids) - (end - start)
    assert len(attributing.finding.sources) == 5
    for source in attributing.finding.sources:
        with torch.inference_mode():
            past = plain(torch.tensor([ids[: place - 1]]), use_cache=True).cache
            mask = torch.ones(1, len(ids) - 1, dtype=torch.long)
            mask[0, source.start : source.end] = 0
            logits = plain(torch.tensor([ids[place - 1 : -1]]), cache=past, attention_mask=mask).logits[0]
        bits = -float(logits.log_softmax(-1)[range(end - start), ids[place:]].sum()) / math.log(2)
        assert source.is_estimate
        assert source.bits == pytest.approx(bits - plain_bits(plain, ids, end - start), abs=0.01)


def test_the_strongest_three_are_exact_and_first(tiny):
    trace = tiny.score("It was the captain.", ask(f"{NOTES} {NOTES}"))
    sources = tiny.attribute(trace, *spans_of(trace, "captain")[0]).sources
    assert [source.is_estimate for source in sources[:3]] == [False] * 3
    assert sources[-1].is_estimate and sources[-1].instead is None
    assert [abs(source.bits) for source in sources] == sorted((abs(source.bits) for source in sources), reverse=True)


def test_a_model_that_cannot_mask_is_measured_exactly_and_can_be_stopped(family):
    model, _ = family("mamba")
    trace = model.score("He left.", ask(NOTES))
    attributing = Attributing(model, trace, 1, 2)
    work = attributing.measure_strongest()
    while attributing.share_done < 0.4:
        next(work)
    work.close()
    assert [source.is_estimate for source in attributing.finding.sources] == [False, False]
    assert attributing.finding.verdict == "Stopped with 3 of the sentences not measured."


def test_a_text_draws_on_its_own_earlier_sentences_but_not_the_one_it_is_in(tiny):
    trace = tiny.score(NOTES)
    found = tiny.attribute(trace, *spans_of(trace, "followed")[0])
    assert {(source.text, source.role) for source in found.sources} == {
        ("The ferry came in.", "text"),
        ("The captain left the house.", "text"),
    }
    assert tiny.attribute(trace, 2, 3).verdict == "No whole sentence comes before this."


@pytest.mark.parametrize(
    ("figures", "opening"),
    [
        ({"bits": 0.4}, "Nothing in the context matters here: the sign of an answer from the model's memory"),
        ({"bits": 6, "is_question": True}, "Only the question matters here: the sign"),
        ({"bits": 0.1, "holds_selection": True}, "Nothing in the context matters here. These words do stand"),
        ({"bits": 6, "is_question": True, "holds_selection": True}, None),
        ({"bits": 6}, None),
    ],
)
def test_the_verdict_names_an_answer_from_memory(figures, opening):
    source = Source(text="A.", role="user", start=0, end=2, is_estimate=False, **figures)
    verdict = Attribution(start=0, end=1, text="B", context_length=2, sources=(source,)).verdict
    assert verdict.startswith(opening) if opening else verdict == ""


def test_bad_questions_are_refused_in_words(tiny, answer):
    text = tiny.score("a b c d e f g h i j k l m n ...")
    for question, message in [
        (lambda: tiny.look_ahead(answer, 99), "no token 99"),
        (lambda: tiny.look_ahead(answer, 1, tokens=0), "from 1 to 256"),
        (lambda: tiny.attribute(answer, 3, 3), "no tokens from 3 up to 3"),
        (lambda: tiny.attribute(replace(answer, revision="other"), 1, 2), "aren't from"),
        (lambda: tiny.attribute(replace(answer, context_ids=()), 1, 2), "isn't recorded"),
        (lambda: tiny.fillings(text, 0, 1), "Nothing comes before"),
        (lambda: tiny.fillings(text, 1, len(text.tokens)), "13 words"),
        (lambda: tiny.fillings(text, len(text.tokens) - 1, len(text.tokens)), "Select a word"),
    ]:
        with pytest.raises(viz.InputError, match=message):
            question()


def test_findings_are_saved_with_the_trace_and_follow_only_the_tokens_they_are_about(tiny, answer):
    early, late = (
        tiny.fillings(answer, *spans_of(answer, "was")[0]),
        tiny.attribute(answer, *spans_of(answer, "who")[0]),
    )
    trace = answer.with_findings(early, late, early)
    assert trace.findings == (late, early)
    assert viz.Trace.from_dict(json.loads(json.dumps(trace.to_dict()))).findings == trace.findings
    packed = pack(trace)
    assert PackedTrace(packed.header, packed.tokens, packed.context).trace.findings == trace.findings
    options = {"max_tokens": 2}
    assert continue_text(tiny, trace, late.start, 40, options).complete()[0].findings == (early,)
    assert branch_reply(tiny, trace, (), late.start, 40, 1, options).complete()[0].findings == (early,)


def test_only_the_latest_twenty_of_a_kind_are_kept(answer):
    trace = answer.with_findings(*(Fillings(start=0, end=end, text="", rows=()) for end in range(1, 26)))
    assert [finding.end for finding in trace.findings] == list(range(6, 26))


def test_a_question_leaves_the_prompt_cached_for_a_reply_that_starts_meanwhile(tiny, answer):
    work = Attributing(tiny, answer, 3, 4).measure_all()
    for _ in range(5):
        next(work)
    with tiny.network.borrow(answer.context_ids) as cache:
        assert len(cache.ids) == len(answer.context_ids)
    work.close()


@pytest.mark.real
def test_a_real_model_names_the_sentence_that_holds_the_fact(smol):
    notes = "The mill opened in 1874. The bridge was designed by Mira Olsen. The school opened in 1902. It rains a lot."
    trace = smol.score("The school opened in 1902.", ask(f"{notes}\nWhen did the school open?"))
    start, end = spans_of(trace, "1902")[0]
    found, ids, plain = smol.attribute(trace, start, end), trace.ids_before(end), plain_model(SMALL)
    top = found.sources[0]
    assert (top.text, top.role, found.verdict) == ("The school opened in 1902.", "user", "")
    lost = plain_bits(plain, ids[: top.start] + ids[top.end :], end - start) - plain_bits(plain, ids, end - start)
    assert top.bits == pytest.approx(lost, abs=0.01)
    year = smol.fillings(trace, start, end).rows[0]
    digits = np.prod([token.probability for token in trace.tokens[start:end]])
    assert year.text == "1902" and 0.98 * digits < year.probability < digits
