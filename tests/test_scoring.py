import math

import pytest
import torch

import viz
from tests.tiny import PROSE, START, ask, plain_logprobs, plain_model, save_tiny, tiny_tokenizer, worst_error
from viz import InputError


def test_perplexity_is_exp_of_the_loss(tiny, tiny_folder):
    trace = tiny.score(PROSE)
    ids = torch.tensor([trace.ids])
    assert trace.summary.perplexity == pytest.approx(
        math.exp(plain_model(tiny_folder)(ids, labels=ids).loss.item()), 1e-4
    )
    assert (trace.tokens[0].logprob, trace.summary.unscored, trace.text) == (None, 1, PROSE)


def test_each_token_is_scored_from_the_position_before_it(tiny, tiny_folder):
    trace = tiny.score("1 2 3")
    expected = plain_logprobs(plain_model(tiny_folder), trace.ids[:-1])[-1]
    assert trace.tokens[-1].logprob == pytest.approx(expected[trace.ids[-1]], abs=1e-4)


def test_bos_only_when_asked_or_usual(tiny, sentencepiece):
    assert tiny.score("a").context_ids == ()
    assert tiny.score("a", bos=True).context_ids == (START,)
    assert sentencepiece.score("a").context_ids == sentencepiece.score("a", bos=True).context_ids == (1,)


@pytest.mark.parametrize("context", ["The ferry", ask("What came in?")])
def test_context_is_seen_but_not_scored(tiny, tiny_folder, context):
    trace = tiny.score(" came in", context=context)
    assert (trace.text, trace.summary.unscored) == (" came in", 0)
    assert trace.context_ids == tiny.generate(context, max_tokens=1).context_ids
    assert worst_error(trace, plain_model(tiny_folder)) < 1e-4


@pytest.mark.parametrize(
    ("context", "text", "seen", "scored"),
    [
        ("France is", "Paris", "France is", " Paris"),
        ("France is ", "Paris", "France is", " Paris"),
        ("France is", " Paris", "France is", " Paris"),
        ("Answer:", "42", "Answer:", " 42"),
        ("He left.", '"Why?"', "He left.", ' "Why?"'),
        ("Столица —", "Париж", "Столица —", " Париж"),
        ("수도는", "파리", "수도는", " 파리"),
        ("if x:\n    ", "pass", "if x:\n   ", " pass"),
        ("France:\n", "Paris", "France:\n", "Paris"),
        ("首都是", "巴黎", "首都是", "巴黎"),
        ("首都は", "Paris", "首都は", "Paris"),
        ("เมืองหลวงคือ", "ปารีส", "เมืองหลวงคือ", "ปารีส"),
        ("Hello", ", you", "Hello", ", you"),
        ("It", "'s late", "It", "'s late"),
        ('He said "', "No", 'He said "', "No"),
        ("well-", "known", "well-", "known"),
        ("Wait—", "no", "Wait—", "no"),
        ("Je bois de l'", "eau", "Je bois de l'", "eau"),
        ("The dogs'", "bowl", "The dogs'", " bowl"),
        ("f(", "x)", "f(", "x)"),
        ("<|im_start|>", "The", "<|im_start|>", "The"),
    ],
)
def test_a_plain_context_is_joined_as_a_person_would(tiny, tiny_folder, context, text, seen, scored):
    trace = tiny.score(text, context)
    assert (tiny.vocabulary.tokenizer.decode(trace.context_ids), trace.text) == (seen, scored)
    assert worst_error(trace, plain_model(tiny_folder)) < 1e-4
    assert any("␣" in note for note in trace.notes) == (scored != text)
    exact = tiny.score(text, context, exact_join=True)
    assert (tiny.vocabulary.tokenizer.decode(exact.context_ids), exact.text, exact.notes) == (context, text, ())


def test_the_join_is_shown_and_applies_wherever_there_is_no_template(tiny, tmp_path):
    assert "“France is␣Paris”" in tiny.score("Paris", "France is").notes[0]
    assert [trace.text for trace in tiny.score_many(["Paris", "", "."], "is")] == [" Paris", "", "."]
    assert tiny.score("Paris", ask("Where?")).text == tiny.score("Paris", [5, 6]).text == "Paris"
    base = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(None)))
    assert base.score("Paris", ask("Where?")).text == " Paris"


def test_a_long_text_is_scored_in_windows(tmp_path):
    folder = save_tiny(tmp_path, "gpt2", max_position_embeddings=32)
    model, plain = viz.load(folder), plain_model(folder)
    trace = model.score(PROSE)
    assert (trace.text, trace.window, trace.summary.unscored) == (PROSE, 32, 1)
    assert "windows of 32" in trace.notes[0]
    for position in range(1, len(trace.tokens)):
        start = 0 if position < 32 else position // 16 * 16 - 16
        expected = plain_logprobs(plain, trace.ids[start:position])[-1][trace.ids[position]]
        assert trace.tokens[position].logprob == pytest.approx(expected, abs=1e-4)
        assert model.inspect(trace, position).candidate(trace.ids[position]).logprob == pytest.approx(
            expected, abs=1e-4
        )


def test_empty_text_is_refused(tiny):
    with pytest.raises(InputError, match="no text"):
        tiny.score("")


def test_bits_per_byte_covers_only_text_that_was_scored_whole(tiny):
    reply = tiny.generate("The", prefix=[" was quiet"], stop=" quiet", max_tokens=1)
    assert reply.summary.bits_per_byte == pytest.approx(tiny.score(" was", "The").summary.bits_per_byte, 1e-4)
    trace = tiny.score("🦩ab")
    assert trace.summary.bits_per_byte == pytest.approx(sum(token.surprisal for token in trace.tokens[4:]) / 2)


def test_a_long_conversation_as_context_loses_its_oldest_turns(tiny):
    trace = tiny.score("Yes", [*ask(PROSE), {"role": "assistant", "content": "No"}] * 200 + ask("Well?"))
    assert (len(trace.context_ids) < 2048, trace.dropped_messages > 300, trace.window) == (True, True, None)


def test_a_recurrent_model_scores_a_long_text_in_bounded_pieces(tmp_path, monkeypatch):
    model, kept = viz.load(save_tiny(tmp_path, "mamba")), []
    monkeypatch.setattr(
        model.network, "run", lambda rows, run=model.network.run: kept.append(rows[0].keep) or run(rows)
    )
    assert worst_error(model.score("12" * 270), plain_model(tmp_path)) < 1e-3
    assert max(kept) == 512
