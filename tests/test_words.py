import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import viz
from tests.tiny import END, PROSE, plain_logprobs, plain_model, worst_error
from viz.core.words import word_notes, words_of


def test_a_word_sums_its_tokens_and_keeps_its_punctuation(tiny):
    trace = tiny.score("The “flamingo” 🦩, well-fed.\n\nYes", bos=True)
    words = trace.to_dataframe(by="word")
    assert list(words.word) == ["The", "“flamingo”", "🦩,", "well-fed.", "Yes"]
    ends = np.cumsum(words.tokens)[:-1]
    expected = [part.sum() for part in np.split(np.array([token.logprob for token in trace.tokens]), ends)]
    assert list(words.logprob) == pytest.approx(expected)
    assert list(words.surprisal) == pytest.approx([-logprob / math.log(2) for logprob in expected])


def test_a_word_with_an_unscored_token_is_null(tiny):
    assert list(tiny.score("Flamingos came").to_dataframe(by="word").logprob.isna()) == [True, False]


@given(st.text(st.sampled_from("ab \n\t\xa0\u2003\u3000,é🦩"), min_size=1, max_size=30))
def test_words_join_to_the_text(tiny, text):
    words = list(words_of(tiny.score(text)))
    assert "".join(word.text for word in words) == (text if text.strip() else "")
    assert [word.text.strip() for word in words] == text.split()


def test_a_trailing_space_changes_no_word(tiny):
    plain, spaced = (tiny.score(text, bos=True).to_dataframe(by="word") for text in ("It came", "It came \n"))
    assert list(spaced.word) == ["It", "came"]
    assert list(spaced.logprob) == pytest.approx(list(plain.logprob), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "is_noted"),
    [("蜜蜂在夏天酿蜜。", True), ("ผึ้งทำน้ำผึ้งในฤดูร้อน", True), ("蜜蜂 酿 蜜", False), ("벌은 여름에", False)],
)
def test_a_script_without_spaces_gets_a_note(tiny, text, is_noted):
    assert bool(word_notes(tiny.score(text))) == is_noted


def test_the_correction_is_unknown_at_a_space_that_it_does_not_count(tiny):
    words = words_of(tiny.score("It came\xa0in late", bos=True), space_correction=True)
    assert [word.logprob is None for word in words] == [False, True, True, False]


def test_the_space_correction(tiny, tiny_folder):
    """p(word) = p(its tokens) * p(a boundary after it) / p(a boundary before it)."""
    trace = tiny.score("The harbour was quiet", bos=True)
    rows = plain_logprobs(plain_model(tiny_folder), [*trace.context_ids, *trace.ids])
    tokenizer = tiny.vocabulary.tokenizer
    boundaries = [END, *(id for id in range(len(tokenizer)) if tokenizer.decode([id])[0] in " \t\r\n")]
    boundary = logsumexp(rows[:, boundaries], axis=1)
    plain = trace.to_dataframe(by="word")
    after = boundary[np.cumsum(plain.tokens)]
    expected = plain.logprob + after - [0, *after[:-1]]
    assert list(trace.to_dataframe(by="word", space_correction=True).logprob) == pytest.approx(list(expected), abs=1e-4)


@pytest.mark.parametrize("context", [None, "Then:\n"])
def test_items_are_batched_and_score_as_they_do_alone(tiny, tiny_folder, context, monkeypatch):
    texts, passes, run = [PROSE[:length] for length in (40, 3, 0, 25, 1, 12, 30)], [], tiny.network.run
    with monkeypatch.context() as patch:
        patch.setattr(tiny.network, "run", lambda *inputs: passes.append(inputs) or run(*inputs))
        traces = tiny.score_many(texts, context)
    assert len(passes) <= 2
    assert [trace.text for trace in traces] == texts
    for trace in traces:
        if len(trace.tokens) > 1:
            alone = tiny.score(trace.text, context)
            assert (trace.context_ids, trace.ids) == (alone.context_ids, alone.ids)
            assert trace.final_space_logprob == pytest.approx(alone.final_space_logprob, abs=1e-4)
            assert worst_error(trace, plain_model(tiny_folder)) < 1e-4


def test_other_columns_are_carried_through(tiny, tmp_path):
    (tmp_path / "items.csv").write_text("word,sentence,group\nx,The ferry,007\ny,It came in,b")
    rows = viz.to_dataframe(tiny.score_many(viz.read_items(tmp_path / "items.csv", "sentence")), by="word")
    assert rows[["item", "input_word", "group", "position", "word"]].to_numpy().tolist()[1:3] == [
        [1, "x", "007", 2, "ferry"],
        [2, "y", "b", 1, "It"],
    ]
