"""Words as a selection has them: runs of letters and digits, so that "1911" is one word in "1911," and in "(1911)".

In a script without spaces, each character is a word.
"""

import codecs
import re
import unicodedata
from functools import lru_cache

from viz.core.words import UNSPACED

_JOINS, _STANDS_ALONE, _DIVIDES = "a", "u", " "
_WORD = re.compile(f"{_JOINS}+|{_STANDS_ALONE}")


@lru_cache(maxsize=65536)
def _kind(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN" and character != "_":
        return _DIVIDES
    return _STANDS_ALONE if UNSPACED.match(character) else _JOINS


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer("".join(map(_kind, text)))]


def places_of(phrase: str, text: str, *, inside_words: bool = False) -> list[tuple[int, int]]:
    def splits_word(offset: int) -> bool:
        return 0 < offset < len(text) and _kind(text[offset - 1]) == _kind(text[offset]) == _JOINS

    found = (match.span() for match in re.finditer(re.escape(phrase), text) if phrase)
    return [span for span in found if inside_words or not any(map(splits_word, span))]


def whole_characters(data: bytes) -> tuple[str, bool]:
    """The text, and whether half a character is left over."""
    text, used = codecs.utf_8_decode(data, "replace", False)
    return text, used < len(data)


def may_go_on(text: str) -> bool:
    """Whether more letters would lengthen its last word."""
    return bool(text) and _kind(text[-1]) == _JOINS


def ends_word(data: bytes) -> bool:
    """Whether a token with these bytes is sure to end the word before it. No bytes are the end of the text."""
    text, is_halfway = whole_characters(data)
    return _kind(text[0]) != _JOINS if text else not is_halfway
