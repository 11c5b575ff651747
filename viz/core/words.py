"""Words, and their probabilities.

A word is a run of characters between white space, so punctuation stays with the word that it touches.
Its tokens include the white space before it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from viz.core.alignment import same_places, token_ends
from viz.core.errors import InputError
from viz.core.trace import Trace

PLAIN_SPACES = " \t\n\r"  # those that a token's `space_logprob` counts
# Unicode's white space, and the zero-width space that divides words in Thai and Khmer.
_OTHER_SPACES = "\v\f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200C)))
WHITE_SPACE = PLAIN_SPACES + _OTHER_SPACES
_SOUTH_EAST_ASIAN = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
_KANA_AND_HAN = "\u3005\u3041-\u30ff\u3400-\u9fff\U00020000-\U000323af"
# A character of a script that has no spaces between words, or of its full-width punctuation.
UNSPACED = re.compile(f"[{_SOUTH_EAST_ASIAN}{_KANA_AND_HAN}\u3001-\u303f\uff01-\uff9f]")
_UNSPACED_RUN = re.compile(f"[{_SOUTH_EAST_ASIAN}]{{12}}|[{_KANA_AND_HAN}]{{4}}")  # seldom one word


@dataclass(frozen=True, slots=True)
class Word:
    text: str  # with the white space around it, so that the words join to the whole text
    tokens: int
    logprob: float | None


def word_ranges(texts: Sequence[str]) -> Iterator[range]:
    """The pieces of each word, by index. A piece with white space inside it joins the words on both sides."""
    start = after_text = 0
    has_letters = is_complete = False
    for index, text in enumerate(texts):
        if not text:  # the start of a character, which belongs with its end
            continue
        if has_letters and (is_complete or text[0] in WHITE_SPACE):
            yield range(start, after_text)
            start, has_letters = after_text, False
        has_letters = has_letters or bool(text.strip(WHITE_SPACE))
        is_complete, after_text = text[-1] in WHITE_SPACE, index + 1
    if has_letters:  # white space after the last word makes none, nor does the token that ends a reply
        yield range(start, after_text)


def has_unspaced_run(text: str) -> bool:
    return bool(_UNSPACED_RUN.search(text))


def word_notes(trace: Trace) -> tuple[str, ...]:
    """What a reader of the trace's words should know."""
    if trace.rows or not has_unspaced_run(trace.text):
        return ()
    return (
        "This text is in a script with no spaces between words, so a “word” here may be a whole sentence. "
        "Put spaces between its words, or go by token.",
    )


def sum_if_known(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    known = [value for value in listed if value is not None]
    return sum(known) if known and len(known) == len(listed) else None


def words_of(trace: Trace, *, space_correction: bool = False) -> Iterator[Word]:
    """With `space_correction`, the chance that white space comes next counts for the word before it.

    See Pimentel and Meister (2024), and Oh and Schuler (2024).
    """
    if space_correction and trace.server:
        raise InputError("The space correction needs full distributions, which a server doesn't give.")
    texts = [token.text for token in trace.tokens]
    if trace.rows:
        for (text, _), span in zip(trace.rows, _row_ranges(trace), strict=True):
            yield Word(text, len(span), _logprob(trace, span, space_correction) if span else None)
        return
    spans = list(word_ranges(texts))
    for span in spans:
        end = len(texts) if span is spans[-1] else span.stop
        yield Word("".join(texts[span.start : end]), len(span), _logprob(trace, span, space_correction))


def _logprob(trace: Trace, span: range, space_correction: bool) -> float | None:
    terms = [token.logprob for token in trace.tokens[span.start : span.stop]]
    if space_correction:
        leading = _boundary_logprob(trace, span.start)
        terms += [None if leading is None else -leading, _boundary_logprob(trace, span.stop)]
    logprob = sum_if_known(terms)
    return None if logprob is None else min(logprob, 0.0)


def _row_ranges(trace: Trace) -> Iterator[range]:
    """The tokens of each joined row: none for one that shares a token with its neighbour."""
    in_trace = {0: 0} | dict(same_places("".join(text for text, _ in trace.rows), trace.text))
    tokens_before = token_ends(trace.tokens)
    offsets = accumulate((len(text) for text, _ in trace.rows), initial=0)
    for start, end in pairwise(tokens_before.get(in_trace.get(offset, -1)) for offset in offsets):
        yield range(0) if start is None or end is None else range(start, end)


def _boundary_logprob(trace: Trace, index: int) -> float | None:
    """Of a word's ending before the token at `index`: certain where white space or nothing comes before."""
    tokens = trace.tokens
    if index and tokens[index - 1].text.endswith(tuple(WHITE_SPACE)):
        return 0.0
    if index == len(tokens):
        return trace.final_space_logprob
    following = next((tokens[place].text for place in range(index, len(tokens)) if tokens[place].text), "")
    if following.startswith(tuple(_OTHER_SPACES)):
        return None
    if index == 0 and not following.startswith(tuple(PLAIN_SPACES)):
        return 0.0
    return tokens[index].space_logprob
