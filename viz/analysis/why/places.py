"""From a span of tokens, or a piece of text, to a place that the model can be put back at."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from viz.backends.model import Model
from viz.backends.replay import Replay
from viz.core.errors import InputError
from viz.core.phrases import places_of, word_spans
from viz.core.settings import Settings
from viz.core.trace import Trace

_LONGEST_WORD = 32  # tokens


class Phrase(NamedTuple):
    start: int
    end: int
    words: int


def check_span(trace: Trace, start: int, end: int) -> None:
    if not 0 <= start < end <= len(trace.tokens):
        span = f"is no token {start}" if end == start + 1 else f"are no tokens from {start} up to {end}"
        raise InputError(f"There {span}: the trace has {len(trace.tokens)}, counted from 0.")


def replay_at(model: Model, trace: Trace, start: int, end: int) -> Replay:
    check_span(trace, start, end)
    if not model.produced(trace):
        raise InputError(f"These numbers aren't from {model.name} as it is now. Write or score the text again first.")
    if not (start or trace.context_ids or trace.is_context_missing):
        raise InputError("Nothing comes before the first token, so the model made no prediction for it.")
    return model.replay(trace, start, end)


def greedy_settings(trace: Trace, tokens: int, alternatives: int = 1) -> Settings:
    """The likeliest token each time, up to the trace's own stop strings."""
    options = {"max_tokens": tokens, "alternatives": alternatives, "stop": trace.sampling.get("stop") or ()}
    return Settings.checked(options | {"temperature": 0})


def whole_words(trace: Trace, start: int, end: int) -> Phrase:
    """The span, widened to whole words and cut after its last. One that has no word takes in the next."""
    check_span(trace, start, end)
    first = max(start - _LONGEST_WORD, 0)
    texts = [token.text for token in trace.tokens[first : end + _LONGEST_WORD]]
    offsets, words = list(accumulate(map(len, texts), initial=0)), word_spans("".join(texts))
    low, high = offsets[start - first], offsets[end - first]
    following = [word for word in words if word[1] > low]
    if not following:
        raise InputError("Select a word or a phrase: there is none here.")
    chosen = [word for word in following if word[0] < high] or following[:1]
    # The last token to start at or before the first word, with any textless pieces that lead up to it.
    low = offsets[bisect_right(offsets, min(chosen[0][0], low)) - 1]
    high = chosen[-1][1]
    count = sum(low < word_end <= high for _, word_end in words)
    return Phrase(first + bisect_left(offsets, low), first + bisect_left(offsets, high), count)


def spans_of(trace: Trace, text: str) -> list[tuple[int, int]]:
    """The tokens of each place where the text stands, not counting those inside a longer word if there are others."""
    offsets = list(accumulate((len(token.text) for token in trace.tokens), initial=0))
    found = places_of(text, trace.text) or places_of(text, trace.text, inside_words=True)
    return [
        (bisect_left(offsets, offsets[bisect_right(offsets, low) - 1]), bisect_left(offsets, high))
        for low, high in found
    ]
