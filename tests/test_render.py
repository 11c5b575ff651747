import html
import math
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from viz import Candidate, Token
from viz.render import formats
from viz.render.body import LiveBody, body
from viz.render.markdown import Document, Parser
from viz.render.scales import SCALES
from viz.render.spans import Spans

SPAN = re.compile(r'<span class="tok[^>]*data-i="(\d+)"[^>]*>(.*?)</span>', re.DOTALL)

FRAGMENTS = [
    *(
        "a",
        "b c",
        "1",
        " ",
        "  ",
        "\t",
        "\n",
        "\n\n",
        "é🦩",
        "\xa0",
        "*",
        "**",
        "_",
        "~~",
        "`",
        "``",
        "\\",
        "\\*",
        "\\|",
    ),
    *("\n# ", " #", "\n- ", "\n  - ", "\n1. ", "\n> ", "\n```", "\n```py\n", "\n---", "|", "\n|a|b|\n|-|-|\n"),
    ">a|b\n|-|-|\n",
    *("[", "](", ")", "[a](http://a.example/a 'a')", "![b](https://b.example)", "[c](javascript:c)", "&amp;", "&#97;"),
    *("<b>", "<http://a.example>", '"'),
]
documents = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=14).map("".join)


def tokens_of(text, size=3):
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    return [Token(id=7, text=piece, bytes=piece.encode(), origin="given", logprob=-1.0) for piece in pieces]


def formatted(text, size=3):
    document, spans = Document(text), Spans(tokens_of(text, size))
    return "".join(document.html(block, spans) for block in document.blocks)


def shown(markup):
    return [(int(index), html.unescape(text)) for index, text in SPAN.findall(markup)]


@settings(max_examples=1500)
@given(documents, st.integers(1, 5))
def test_without_the_spans_the_markup_is_the_plain_render(text, size):
    assert SPAN.sub(r"\2", formatted(text, size)) == Parser().render(text)


@settings(max_examples=1500)
@given(documents)
def test_every_visible_character_is_inside_its_own_token(text):
    markup = formatted(text, 1)
    assert not re.sub(r"<[^>]*>", "", SPAN.sub("", markup)).strip()
    visible = [(index, character) for index, character in shown(markup) if character.strip()]
    assert all(text[index] in (character, ";") for index, character in visible)  # an entity stands at its ";"
    assert [index for index, _ in visible] == sorted({index for index, _ in visible})


@pytest.mark.parametrize(
    ("text", "offsets"),
    [("1. 1", [3]), ("[a](http://a) a", [1, 13, 14]), ("```py\npy\n```", [6, 7, 8]), ("|a|a|\n|-|-|", [1, 3])],
)
def test_text_is_not_mistaken_for_the_markup_around_it(text, offsets):
    assert [index for index, _ in shown(formatted(text, 1))] == offsets


def test_html_stays_text_and_only_web_links_are_live():
    markup = formatted("<img src=x> ![a](http://a.example/a.png) [b](javascript:f()) [c](/local) [d](data:text/html,x)")
    assert "<img" not in markup
    assert re.findall(r'href="([^"]*)"', markup) == ["http://a.example/a.png"]


@given(st.text("ab \t\n\r", max_size=30))
@example("a\n\n  b")
def test_plain_prose_keeps_all_its_white_space(text):
    assert "".join(piece for _, piece in shown(body(Spans(tokens_of(text)), markdown=True))) == text


def streamed(text, markdown=True, size=3):
    tokens, live, closed, tail, sizes = tokens_of(text, size), LiveBody(Spans(), markdown=markdown), "", "", []
    for count in range(1, len(tokens) + 1):
        update = live.update(tokens[:count])
        closed += update.get("closed", "")
        tail = update["tail"] if "closed" in update else tail + update["tail"]
        sizes.append(len(str(update)))
    return closed, tail, sizes


@given(documents)
def test_streaming_shows_each_character_once(text):
    closed, tail, _ = streamed(text, size=1)
    indices = [index for index, character in shown(closed + tail) if character.strip()]
    assert indices == sorted(set(indices))
    assert text.endswith("".join(piece for _, piece in shown(tail)))


def test_a_block_is_formatted_when_it_closes_and_sent_once():
    closed, tail, sizes = streamed("- one\n- two\n\nThen **more**.\n\n" * 40 + "Still **open")
    assert (closed.count("<ul>"), closed.count("<strong>")) == (40, 40)
    assert "".join(piece for _, piece in shown(tail)) == "Still **open"
    assert max(sizes[-40:]) < 1.2 * max(sizes[:40])


def test_long_raw_text_streams_in_blocks():
    text = "A line of text.\n" * 200
    closed, tail, _ = streamed(text, markdown=False, size=2)
    assert closed.count('class="raw long"') > 0
    assert "".join(piece for _, piece in shown(closed + tail)) == text


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_thinking_folds_away_with_its_own_statistics(opening):
    thought = f"{opening}Hmm.\n</think>\n\n"
    for markup in (
        body(Spans(tokens_of(thought + "Yes.", 1)), markdown=True),
        "".join(streamed(thought + "Yes.", size=1)[:2]),
    ):
        inside, _, after = markup.partition("</details>")
        assert f'<details class="thinking"><summary>Thinking: {len(thought)} tokens, perplexity 2.72' in inside
        assert "".join(piece for _, piece in shown(after)) == "Yes."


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
