"""Lines up two spellings of one text, and a text with its tokens."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from viz.core.tokens import Token

_RESYNC_CHARACTERS = 200


def token_ends(tokens: Sequence[Token]) -> dict[int, int]:
    """By offset in the text, how many tokens lie before it."""
    offsets = accumulate(len(token.text) for token in tokens)
    return {0: 0} | {offset: count for count, offset in enumerate(offsets, 1) if tokens[count - 1].text}


def same_places(a: str, b: str) -> Iterator[tuple[int, int]]:
    """Pairs of offsets that are one place. The texts differ only where a tokenizer dropped or changed something."""
    i = j = 0
    # Where one was joined to its context, the space is part of its first word.
    if a.startswith(" ") != b.startswith(" "):
        i, j = (1, 0) if a.startswith(" ") else (0, 1)
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            i, j = i + 1, j + 1
        else:
            ahead = SequenceMatcher(None, a[i : i + _RESYNC_CHARACTERS], b[j : j + _RESYNC_CHARACTERS], autojunk=False)
            skip = ahead.get_matching_blocks()[0]
            i, j = i + skip.a, j + skip.b
        yield i, j
