import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from viz import Candidate, Token, Trace
from viz.render import formats
from viz.render.scales import SCALES, measures_of
from viz.render.spans import Spans


@given(p=st.integers(0, 1000).map(lambda n: n / 1000), x=st.integers(4, 400).map(lambda n: n / 4), s=st.integers(1, 40))
def test_scales_follow_their_formulas(p, x, s):
    def channels(*values):
        return tuple(min(max(int(round(value, 6)), 0), 255) for value in values)

    def colour(name):
        return SCALES[name].colour({"p": p, "x": x}, steepness=s)

    assert colour("probability") == channels(510 * (1 - p), 510 * p, 0)
    assert colour("perplexity") == channels(255, 255 - s * (x - 1), 255 - s * (x - 1))
    assert colour("both") == channels(510 * (1 - p), 510 * p, s * (x - 1))


@pytest.mark.parametrize(
    ("logprob", "text"),
    [
        (0, "1.0000"),
        (math.log(0.12345678), "0.1235"),
        (math.log(0.00004), "4.0e-05"),
        (math.log(3.1e-8), "3.1e-08"),
        (math.log(9.99e-7), "1.0e-06"),
        (-2000, "2.6e-869"),
        (None, "?"),
    ],
)
def test_probabilities_never_print_as_zero(logprob, text):
    assert formats.probability(logprob) == text


@pytest.mark.parametrize(
    ("data", "label"),
    [(b"no", "no"), (b" no", "␣no"), (b"\n\t", "↵⇥"), (b"\xa9", "<0xA9>"), (b"\x1b", "<U+001B>"), (b"", "<id 7>")],
)
def test_labels_leave_nothing_invisible(data, label):
    assert formats.label(Candidate(id=7, text="", bytes=data)) == label


@pytest.mark.parametrize("name", sorted(SCALES.keys() - {"difference"}))
def test_in_the_colour_blind_palette_an_unsure_token_is_never_blue(name):
    for probability, choices, rank in [(0.4, 5, 11), (0.1, 18, 101), (1e-5, 500, 2000)]:
        token = Token(
            id=1,
            text="a",
            bytes=b"a",
            origin="given",
            logprob=math.log(probability),
            entropy=math.log(choices),
            rank=rank,
        )
        red, _, blue = SCALES[name].colour(measures_of([token]), safe=True)
        assert red > blue


def test_an_export_takes_under_400_bytes_a_token():
    def candidate(place):
        numbers = {"logit": 1.0, "logprob": -0.123456789 - place * 2.3456789, "sampled_probability": 0.7654321**place}
        return {"id": place, "text": " harbour", "bytes": b" harbour", **numbers}

    top = tuple(Candidate(**candidate(place)) for place in range(5))
    token = Token(**candidate(1), origin="sampled", rank=2, entropy=1.23456789, top=top)
    assert len(Trace(model="m", finish="length", tokens=(token,) * 1000).to_html().encode()) < 400 * 1000


@pytest.mark.parametrize(
    ("textless", "text", "is_piece"),
    [
        (b"\xe7\x8c", "猫", True),
        (b"", "猫", True),  # as vLLM gives a piece
        (b"", " cat", False),  # as llama.cpp gives a control token
        (b"<|pad|>", "猫", False),
        (b" ", "1", False),  # the space that SentencePiece puts first
    ],
)
def test_only_a_characters_own_pieces_share_its_colour(textless, text, is_piece):
    tokens = (
        Token(id=1, text="", bytes=textless, logprob=math.log(0.25), origin="sampled"),
        Token(id=2, text=text, bytes=text.encode().removeprefix(textless), logprob=math.log(0.5), origin="sampled"),
    )
    spans = Spans(tokens)
    assert spans.measures(1)["p"] == pytest.approx(0.125 if is_piece else 0.5)
    assert ("pieces" in spans.details(1)) == is_piece
    summary = Trace(model="m", finish="length", tokens=tokens).summary
    assert summary.bits_per_byte == pytest.approx(3 / len(text.encode()))
