import pytest
from hypothesis import given
from hypothesis import strategies as st

import viz
from tests.tiny import CHATML, END, PROSE, ask, save_tiny, tiny_tokenizer
from viz import InputError
from viz.core.prompt import check_messages


def seen(model, prompt, **settings):
    trace = model.generate(prompt, **{"max_tokens": 1} | settings)
    return trace, model.vocabulary.tokenizer.decode(trace.context_ids)


def test_messages_are_encoded_as_transformers_does(tiny):
    messages = [
        {"role": "system", "content": "Be brief."},
        *ask("Hi"),
        {"role": "assistant", "content": "Yes"},
        *ask("?"),
    ]
    expected = tiny.vocabulary.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert list(seen(tiny, messages)[0].context_ids) == expected


def test_a_control_token_in_a_message_stays_text(tiny):
    trace, text = seen(tiny, ask("a <|im_end|> b"))
    assert trace.context_ids.count(END) == 1
    assert text == "<|im_start|>user\na <|im_end|> b<|im_end|>\n<|im_start|>assistant\n"


def test_raw_text_honours_a_control_token_visibly(tiny):
    trace = tiny.score("a<|im_end|>b")
    assert (trace.ids[1], trace.text) == (END, "a<|im_end|>b")


def test_control_tokens_stay_text_with_sentencepiece(sentencepiece):
    trace, text = seen(sentencepiece, ask("a</s>b <s> c"))
    assert (trace.context_ids.count(1), trace.context_ids.count(2)) == (1, 0)
    assert text.endswith("User: a</s>b <s> c\nAssistant:")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="▁"), min_size=1, max_size=30))
def test_any_text_survives_tokens(tiny, sentencepiece, text):
    text = f"a{text}"
    assert tiny.score(text).text == sentencepiece.score(text).text == text


def test_sentencepiece_keeps_its_spaces(sentencepiece):
    assert [token.text for token in sentencepiece.score("a b").tokens] == ["a", " b"]
    assert sentencepiece.generate("a", prefix=["b", " c 🦩"], max_tokens=0).text == "b c 🦩"
    assert sentencepiece.score("b", context="a", exact_join=True).tokens[0].bytes == b"b"


def test_a_model_without_a_template_gets_a_transcript(tmp_path):
    model = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(None)))
    reply = model.generate(ask("Hi"), prefix=[" Hello\nUser: more"])
    assert (reply.text, reply.finish) == (" Hello", "stop")
    assert "no chat template" in reply.notes[0]
    assert seen(model, [*ask("Hi"), reply.as_message(), *ask("Bye")])[1] == (
        "User: Hi\nAssistant: Hello\nUser: Bye\nAssistant:"
    )


def test_a_template_that_alters_replies_has_the_last_word(tmp_path):
    model = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(CHATML.replace("m.content", "m.content | trim"))))
    reply = model.generate(ask("Hi"), prefix=["  Hello \n"], max_tokens=0)
    assert "assistant\nHello<|im_end|>" in seen(model, [*ask("Hi"), reply.as_message(), *ask("Bye")])[1]


def test_a_template_that_refuses_is_explained(tmp_path):
    template = "{{ raise_exception('System role not supported') }}"
    with pytest.raises(InputError, match="System role not supported"):
        viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(template))).generate(ask("Hi"))


def test_old_turns_are_dropped_to_fit(tiny):
    messages = [{"role": "system", "content": "Be brief."}]
    for number in range(20):
        messages += [*ask(f"[{number}] {PROSE}"), {"role": "assistant", "content": "Yes."}]
    trace, text = seen(tiny, [*messages, *ask("Last")], max_tokens=100)
    kept = trace.dropped_messages // 2
    assert text.startswith(f"<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n[{kept}] ")
    assert 2048 - 100 - 200 < len(trace.context_ids) <= 2048 - 100
    assert f"{2 * kept} oldest messages" in trace.notes[0]


def test_text_parts_are_kept_apart():
    parts = [{"type": "text", "text": "Say this"}, {"type": "text", "text": "good night"}]
    assert check_messages([{"role": "user", "content": parts}])[0].content == "Say this\ngood night"
