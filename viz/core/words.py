"""Words, and their probabilities.

A word is a run of characters between white space, so punctuation stays with the word that it touches.
Its tokens include the white space before it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from viz.core.errors import InputError
from viz.core.trace import Trace

WHITE_SPACE = " \t\n\r"


@dataclass(frozen=True, slots=True)
class Word:
    text: str  # with its white space, so that the words join to the whole text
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
    # What follows the last character, such as the token that ends a reply, is no part of a word.
    yield from (range(first, end) for first, end in pairwise((start, after_text, len(texts))) if first < end)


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
    for span in word_ranges([token.text for token in trace.tokens]):
        tokens = trace.tokens[span.start : span.stop]
        terms = [token.logprob for token in tokens]
        if space_correction:
            leading = _boundary_logprob(trace, span.start)
            terms += [None if leading is None else -leading, _boundary_logprob(trace, span.stop)]
        logprob = sum_if_known(terms)
        yield Word("".join(token.text for token in tokens), len(tokens), logprob and min(logprob, 0.0))


def _boundary_logprob(trace: Trace, index: int) -> float | None:
    """Of a word's ending before the token at `index`: certain where white space or nothing comes before."""
    spaces = tuple(WHITE_SPACE)
    if index == 0:
        first = trace.tokens[0]
        return first.space_logprob if first.text.startswith(spaces) else 0.0
    before = trace.tokens[index - 1].text
    if not before or before.endswith(spaces):
        return 0.0
    return trace.tokens[index].space_logprob if index < len(trace.tokens) else trace.final_space_logprob
