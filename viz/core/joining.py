"""Where a plain context meets the text after it.

A model's tokens carry the space before a word. So "is" and "Paris" would be read as "isParis", and "is " and "Paris"
as two tokens that it hardly ever saw together. Nobody means either.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from viz.core.words import UNSPACED

_QUOTED = 20  # characters from each side of the join
_NOTE = (
    "The context and the text were joined {}, and the space is scored with the text. "
    "To take both as they are, ask for the exact join."
)

# Ends that the next word touches: an opening quotation mark, an attached mark, an elision, or a tag such as <s>.
_TOUCHING_END = re.compile(r"""((^|[\s(\[{=])["']|\S[-–—/_=]|\b(?i:[cdjlmnst]|qu)['’]|[¿¡]|<[^<>\s]+>)$""")
# Starts that touch the word before: closing punctuation, the rest of a contraction, or a tag.
_TOUCHING_START = re.compile(r"""([.,;:!?…%’]|'(s|t|d|m|ll|re|ve)\b|["']([\s.,;:!?]|$)|<[/|][^<>\s]+>)""")


class Join(NamedTuple):
    context: str
    text: str
    notes: tuple[str, ...]


def join(context: str, text: str, *, is_listed: bool = False) -> Join:
    """The space between the two belongs to the text: a context's trailing one moves there, and a missing one is put.

    Texts that are listed with others share one note, which quotes none of them.
    """
    moves_space = context.endswith(" ") and not context.isspace()
    if moves_space:
        context = context[:-1]
    if not text or not (moves_space or _lacks_space(context, text)):
        return Join(context, text, ())
    return Join(context, f" {text}", (_NOTE.format("with a space" if is_listed else _quoted(context, text)),))


def without_quoted_join(note: str) -> str:
    """Any other note stays as it is."""
    return _NOTE.format("with a space") if note.startswith(_NOTE.partition("{}")[0]) else note


def spaced_words(words: Iterable[str]) -> list[str]:
    """Each with the space that it has before it in running text."""
    spaced, last = [], ""
    for word in map(str.strip, words):
        spaced.append(f" {word}" if last and word and _lacks_space(last, word) else word)
        last = spaced[-1] or last
    return spaced


def _lacks_space(context: str, text: str) -> bool:
    context = context[-100:]
    last, first = context[-1], text[0]
    if last.isspace() or first.isspace() or UNSPACED.search(last + first):
        return False
    opens = unicodedata.category(last) in ("Ps", "Pi", "Sc")  # a bracket, a quotation mark or a currency's sign
    closes = unicodedata.category(first) in ("Pe", "Pf")
    return not (opens or closes or _TOUCHING_END.search(context) or _TOUCHING_START.match(text))


def _quoted(context: str, text: str) -> str:
    before = context if len(context) <= _QUOTED else f"…{context[-_QUOTED:].lstrip()}"
    after = text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"
    return f"as “{before}␣{after}”"
