import pytest

from tests.tiny import DEFAULT, DISTILGPT2, GPT2, PROSE, PYTHIA, SMALL, ask, plain_model, worst_error

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("name", "tolerance"), [(SMALL, 1e-4), (DEFAULT, 1e-4), (GPT2, 2e-3), (DISTILGPT2, 2e-3), (PYTHIA, 5e-3)]
)
def test_probabilities_are_float32s(real, name, tolerance):
    model, plain = real(name), plain_model(name)
    question = ask("Why is the sea salty?")
    first = model.generate(question, max_tokens=40, temperature=0.7, seed=1)
    traces = [
        first,
        model.generate([*question, first.as_message(), *ask("And lakes?")], max_tokens=12, seed=2),
        model.generate(question, prefix=[*first.tokens[:5], " perhaps"], max_tokens=12, seed=3),
        *model.generate_many(question, 2, max_tokens=12, seed=4),
        model.score(f"{PROSE} Nobody spoke much, as the wind was cold and the engine loud. {PROSE[::-1]}"),
    ]
    assert max(worst_error(trace, plain) for trace in traces) < tolerance
    assert (first.arithmetic, len(first.revision)) == ("float32", 40)


def test_a_real_chat(smol):
    trace = smol.generate(ask("What is the capital of France?"), temperature=0)
    assert "Paris" in trace.text
    assert (trace.finish, trace.tokens[-1].bytes) == ("eos", b"<|im_end|>")


def test_a_seed_gives_the_same_reply_with_or_without_drafts(smol, monkeypatch):
    prompt, settings = ask(f"Repeat this: {PROSE}"), {"max_tokens": 50, "temperature": 0.7, "seed": 1}
    drafted = smol.generate(prompt, **settings)
    monkeypatch.setattr(smol.decoder, "use_drafts", False)
    assert smol.generate(prompt, **settings).ids == drafted.ids


@pytest.mark.parametrize("text", ["🦩", " 猫"])
def test_a_split_character_appears_once_and_whole(smol, text):
    trace = smol.generate("An animal:", prefix=[text], max_tokens=0)
    assert len(trace.tokens) > 1
    assert [token.text for token in trace.tokens if token.text] == [text]


def test_the_user_is_told_what_the_tokenizer_dropped(smol):
    for trace in (
        smol.generate(ask("a\x04b"), max_tokens=1),
        smol.generate("a\x04b", max_tokens=1),
        smol.score("a\x04b"),
    ):
        assert "U+0004" in trace.notes[0]
    assert smol.generate(ask("a 🦩 b"), max_tokens=1).notes == ()


def test_padding_rows(real):
    token = real(PYTHIA).generate("a", prefix=[50300], max_tokens=1).tokens[0]
    assert (token.id, token.bytes, token.text) == (50300, b"", "")
    assert token.probability < 1e-6
