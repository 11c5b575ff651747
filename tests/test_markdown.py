"""Whatever the text, each token is drawn with each of its characters, whether all at once or as it streams."""

import json
from xml.etree.ElementTree import fromstring, tostring

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.markdown import replies, token_of, tokens_of, well_formed
from viz.render.body import LiveBody, body
from viz.render.spans import Spans


def parsed(html):
    return fromstring(f"<div>{html.replace(' open>', '>')}</div>")


def whole(tokens, markdown=True):
    return parsed(str(body(Spans(tokens), markdown=markdown)))


def stream(tokens, markdown=True, step=1, metadata=None, counts=None):
    """After each update: the tokens so far, what a browser would hold, and the update."""
    live, root = LiveBody(Spans(), markdown=markdown), parsed("")
    for count in counts or range(step, len(tokens) + step, step):
        update = live.update(tokens[:count], metadata)
        if update["clear"]:
            root.clear()
        for edit in update["edits"]:
            parent = root
            for place in edit["path"]:
                parent = parent[-1 - place]
            parent[len(parent) - edit["drop"] :] = list(parsed(edit["html"]))
        yield tokens[:count], root, update


def assert_drawn(root, tokens):
    elements = root.findall(".//*[@data-i]")
    drawn = {}
    for element in elements:
        index = int(element.get("data-i"))
        assert index >= len(drawn) - 1 and "--p:" in element.get("style")
        drawn[index] = drawn.get(index, "") + (element.text or "")
    assert list(drawn.items()) == [(index, token.text) for index, token in enumerate(tokens)]
    assert len([element for element in elements if not element.text]) == len([one for one in tokens if not one.text])


def texts(root, path):
    return ["".join(element.itertext()) for element in root.iterfind(f".//{path}")]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(replies(), st.booleans(), st.integers(1, 4))
def test_every_token_is_drawn_with_all_its_characters_in_order(tokens, markdown, step):
    finished = whole(tokens, markdown)
    assert_drawn(finished, tokens)
    for so_far, root, _ in stream(tokens, markdown, step):
        assert_drawn(root, so_far)
    if finished.find("details") is None:  # thinking is folded only once the answer has begun
        assert tostring(root) == tostring(finished)


@pytest.mark.parametrize(
    "text",
    [
        "A **bold** and *leaning* and _also_ word, ~~not this~~, `a*b*c` and __two words__.",
        "**a *b* c**, *a **b** c*, **a *b***, ***both*** and **`code**`**",
        "(**Note:** see [the *page*](https://a.example/a_b_(c)))",
        "***Note:** see **/etc/hosts** first*, then ***this* one** and *2 * 3*",
        "2 * 3 * 4, snake_case_name, \\*not this\\* and **unclosed",
    ],
)
def test_ordinary_emphasis_agrees_with_commonmark(text):
    assert_styled_as_commonmark(text)


@settings(max_examples=200)
@given(well_formed)
def test_well_formed_markdown_agrees_with_commonmark(text):
    assert_styled_as_commonmark(text)


def assert_styled_as_commonmark(text):
    ours, reference = whole(tokens_of(text)), parsed(MarkdownIt().enable(["strikethrough", "table"]).render(text))
    for markup in ours.iter():
        if markup.get("class") in ("markup", "aside", "edge", "delimiter"):
            markup.clear()
    for root in (ours, reference):
        for element in root.iterfind(".//pre/code"):
            element.tag = "span"
    for tag in ("strong", "em", "s", "code", "a", "pre", "h2", "blockquote", "th", "td"):
        found, expected = ([one.strip() for one in texts(root, tag) if one] for root in (ours, reference))
        assert found == expected, tag


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and x**2 + y**2 and (a+b)*c*(d+e)",
        "__init__.py, __name__ == '__main__', f(*args, **kwargs), src/**/*.py",
        "**/tests/** and **/*.py, or **/a.py,**/b.py",
        r"\(a *b* c\), \[x _i_ y\], $a *b* c$ and \{1, 2\}",
        "$$\n- a *b* c\n$$",
        "1912.",
        "|x| = 5",
    ],
)
def test_arithmetic_names_and_latex_get_no_style(text):
    assert {element.get("class") for element in whole(tokens_of(text)).iter()} <= {None, "part", "tok", "tok newline"}


def test_bold_beside_cjk_punctuation():
    assert texts(whole(tokens_of("**注意：**今日は**「雨」**です")), "strong") == ["注意：", "「雨」"]


def test_lists_keep_their_numbers_at_any_depth():
    text = "1. a\n1. b\n5. c\n" + "".join(f"{'  ' * depth}- d\n" for depth in range(30))
    markers = texts(whole(tokens_of(text)), "*[@class='marker']")
    assert [marker.strip() for marker in markers] == ["1.", "1.", "5.", *"-" * 30]


@pytest.mark.parametrize("cell", ["P(A|B) = 1", "`a | b`", "$|x|$", "|x| + 1", r"a \| b"])
def test_a_bar_inside_a_cell_does_not_end_it(cell):
    row = whole(tokens_of(f"| a | b |\n|---|---|\n| {cell} | z |\n")).findall(".//tr")[-1]
    assert texts(row, "td") == ["|", f" {cell} ", "|", " z ", "|\n"]


def test_html_stays_text_and_only_web_links_are_live():
    root = whole(tokens_of('<img src=x> ![a](http://a.example/"a) [b](javascript:f()) [c](/local) [d]($x$)'))
    assert root.find(".//img") is None
    assert [link.get("href") for link in root.iter("a")] == ['http://a.example/"a']


def test_code_is_styled_while_it_streams():
    *_, (_, root, _) = stream(tokens_of("```py\n# a *b*\nx = "))
    assert texts(root, "pre/code") == ["# a *b*\n", "x = "]


@pytest.mark.parametrize(
    ("opening", "repeated", "markdown"),
    [
        ("", "- one **two**\n", True),
        ("", "and **more** words ", True),
        ("```\n", "x = 1\n", True),
        ("|a|b|\n|-|-|\n", "|1|2|\n", True),
        ("", "A line of text.\n", False),
    ],
)
def test_an_update_is_as_small_at_the_end_of_a_long_text(opening, repeated, markdown):
    tokens = tokens_of(opening + repeated * (9000 // len(repeated)), 7)
    late = len(tokens) - 200
    counts = [*range(1, 200), *range(200, late, 50), *range(late, len(tokens) + 1)]
    updates = list(stream(tokens, markdown, counts=counts))
    sizes = [len(json.dumps(update)) for *_, update in updates]
    assert sum(sizes[-200:]) < 1.2 * sum(sizes[:200])
    assert_drawn(updates[-1][1], tokens)
    assert tostring(updates[-1][1]) == tostring(whole(tokens, markdown))


@pytest.mark.parametrize(
    "thought",
    [
        "<think>\nHmm.\n</think>\n\n",
        "Hmm.\n</think>\n\n",
        "[THINK]Not </think> yet.[/THINK]",
        "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_thinking_folds_away_with_its_own_statistics(thought):
    tokens = [*tokens_of(thought + "Yes.", 1), token_of("", b"<end>")]
    *_, (_, streamed, _) = stream(tokens)
    for root in (whole(tokens), streamed):
        assert texts(root, "summary")[0].startswith(f"Thinking: {len(thought)} tokens, perplexity 2.72")
        assert texts(root, "*[@class='part']") == ["Yes."]
