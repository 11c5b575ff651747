"""Where a plain context meets the text after it.

A model's tokens carry the space before a word. So "is" and "Paris" would be read as "isParis", and "is " and "Paris"
as two tokens that it hardly ever saw together. Nobody means either.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from viz.core.words import UNSPACED

_QUOTED = 20  # characters from each side of the join

# Ends that the next word touches: an opening quotation mark, a mark inside a word, or a tag such as <|endoftext|>.
_TOUCHING_END = re.compile(r"""((^|[\s(\[{=])["']|\S[-/_=]|[¿¡]|<[^<>\s]+>)$""")
# Starts that touch the word before: closing punctuation, the rest of a contraction, or a tag.
_TOUCHING_START = re.compile(r"""([.,;:!?…%’]|'(s|t|d|m|ll|re|ve)\b|["']([\s.,;:!?]|$)|<[/|][^<>\s]+>)""")


class Join(NamedTuple):
    context: str
    texts: list[str]
    notes: list[tuple[str, ...]]  # for each text


def join(context: str, texts: Sequence[str]) -> Join:
    """The space between the two belongs to the text: a context's trailing one moves there, and a missing one is put."""
    moves_space = context.endswith(" ") and not context.isspace()
    if moves_space:
        context = context[:-1]
    end = context[-100:]
    joined = Join(context, [], [])
    for text in texts:
        is_spaced = bool(text) and (moves_space or _lacks_space(end, text))
        joined.texts.append(f" {text}" if is_spaced else text)
        joined.notes.append((_note(end, text if len(texts) == 1 else None),) if is_spaced else ())
    return joined


def _lacks_space(context: str, text: str) -> bool:
    last, first = context[-1], text[0]
    if last.isspace() or first.isspace() or UNSPACED.search(last + first):
        return False
    opens = unicodedata.category(last) in ("Ps", "Pi", "Sc")  # a bracket, a quotation mark or a currency's sign
    closes = unicodedata.category(first) in ("Pe", "Pf")
    return not (opens or closes or _TOUCHING_END.search(context) or _TOUCHING_START.match(text))


def _note(context: str, text: str | None) -> str:
    """Many texts share one note, which quotes none of them."""
    before = context if len(context) <= _QUOTED else f"…{context[-_QUOTED:].lstrip()}"
    after = "…" if text is None else text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"
    return (
        f"The context and the text were joined as “{before}␣{after}”, and the space is scored with the text. "
        "To take both as they are, ask for the exact join."
    )
