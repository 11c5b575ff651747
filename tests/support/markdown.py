"""Generated Markdown, and tokens for any text."""

from hypothesis import strategies as st

from viz import Token

FRAGMENTS = [
    *("a", "b c", "1", " ", "  ", "\t", "\n", "\n\n", "\r\n", "é🦩", "\xa0", "\u200b", "שלום", "："),
    *("*", "**", " **a** ", "_", "__", "~~", "`", "``", "\\", "\\*", "\\|", "$", "\n$$\n", "\\(", "\\)"),
    *("\n# ", " #", "\n- ", "\n  - ", "\n1. ", "\n> ", "\n```", "\n```py\n", "\n---", "|", "\n|a|b|\n|-|-|\n"),
    *("a|b\n-|:-:\n", "(a|b)", "[", "](", ")", "[a](http://a.example/a 'a')", "[b](https://b.example)", "&amp;"),
    *("<b>", "<http://a.example>", '"', "<think>", "\n</think>\n"),
]
documents = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=14).map("".join)


def _phrases(marks, depth=2):
    """Words and styled phrases. No style is inside itself."""
    words = st.sampled_from(["bees", "Note:", "é猫", "1.5", "(so)", '"it"', "`a*b*`", "``a`b``", "$5"])
    if not depth:
        return words
    styled = [_phrases(marks - {mark}, depth - 1).map(mark.format) for mark in sorted(marks)]
    return st.lists(st.one_of(words, *styled), min_size=1, max_size=3).map(" ".join)


_BLOCKS = [
    *("{} end.", "## {}", "> {}", "- {}\n- b", "1. a\n   - {}", "```py\n{}\n```", "~~~\n```\n{}\n~~~"),
    *("| a | b |\n|---|--:|\n| {} | c |", "a | b\n:-- | ---\nc | {}"),
]
_inline = _phrases({"**{}**", "*{}*", "_{}_", "~~{}~~", "[{}](https://a.example/a_b)"})
well_formed = st.lists(st.builds(str.format, st.sampled_from(_BLOCKS), _inline), min_size=1, max_size=3).map(
    "\n\n".join
)


def token_of(text, data=None):
    return Token(id=7, text=text, bytes=data or text.encode(), origin="given", logprob=-1.0)


def tokens_of(text, size=3):
    return [token_of(text[start : start + size]) for start in range(0, len(text), size)]


@st.composite
def replies(draw):
    """Tokens of a document, with some among them that have no text."""
    tokens = tokens_of(draw(documents), draw(st.integers(1, 5)))
    for data in draw(st.lists(st.sampled_from([b"\xf0\x9f", b"<end>"]), max_size=2)):
        tokens.insert(draw(st.integers(0, len(tokens))), token_of("", data))
    return tokens
