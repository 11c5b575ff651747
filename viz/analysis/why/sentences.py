"""The sentences in what a model saw, with who said each. A trace records only ids, so both come from the text."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from sentencex import get_sentence_boundaries

from viz.core.findings import Speaker
from viz.core.phrases import word_spans

_ROLES: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "[inst]": "user",
    "assistant": "assistant",
    "model": "assistant",
    "[/inst]": "assistant",
    "tool": "tool",
    "ipython": "tool",
    "functions.": "tool",
}
_ROLE = "|".join(map(re.escape, _ROLES))
_CONTROL_TOKEN = re.compile(r"<[^\s<>]{2,}>|<s>|\[/?[A-Z_]{3,}\]")  # as one token; a user's lookalike is several
_MARK = "\0"  # stands for each character of a control token
_NAMED_ROLE = re.compile(_ROLE, re.IGNORECASE)
_CHANNEL = "analysis|commentary|final|json|thought"  # of gpt-oss and Gemma 4
_ADDRESS = re.compile(r" to=[\w.-]+|(?<=functions\.)[\w.-]+")  # in gpt-oss's calls and results
_HEADER = rf"(?:{_ROLE}|{_CHANNEL})(?:{_ADDRESS.pattern}| json)*+ ?(?=[\n{_MARK}])"
_FRAME = re.compile(rf"{_MARK}+(?:{_HEADER})?|\[/?INST\]|<</?SYS>>")
_TRANSCRIPT_FRAME = re.compile(rf"{_MARK}+|(?:^|(?<={_MARK})) ?(?:System|User|Assistant|Tool):", re.MULTILINE)

_LIST_ITEM = re.compile(r"\s*(?:[-*+•>#|]|\d+[.)]\s|```)")
_NUMBERED = re.compile(r"[\s#*]*\d{1,3}\.\s*")
_CODE = re.compile(r"[={}|\t]|^\s*(?:#|//)|[:(\[]$|\);$")
_SHORTEST_WRAPPED, _LEAST_LETTERS = 40, 0.75  # of a line of prose that an editor broke: characters, and their share
_LONG_SENTENCE = 400  # characters
_NO_QUOTES = str.maketrans(dict.fromkeys("\"'“”‘’«»「」『』()[]", " "))


@dataclass(frozen=True)
class Sentence:
    span: range  # of tokens
    text: str
    role: Speaker | None  # None outside a chat


def sentences_in(texts: Sequence[str]) -> list[Sentence]:
    """`texts` has each token's. A chat template's own tokens, and white space that is a token, are in no sentence."""
    text = "".join(texts)
    marked = "".join(_MARK * len(piece) if _CONTROL_TOKEN.fullmatch(piece) else piece for piece in texts)
    stretches = [
        (start + low, start + high, role)
        for start, end, role in _turns(text, marked)
        for low, high in _sentence_spans(text[start:end])
    ]
    starts, offsets = [start for start, _, _ in stretches], list(accumulate(map(len, texts), initial=0))

    def stretch_of(index: int) -> int | None:
        """A token goes with its first character that isn't white space."""
        offset = offsets[index + 1] - len(texts[index].lstrip())
        place = bisect_right(starts, offset) - 1
        return place if place >= 0 and offset < stretches[place][1] else None

    sentences = []
    for place, group in groupby((index for index, piece in enumerate(texts) if piece.strip()), key=stretch_of):
        first, *rest = group
        end = max(rest, default=first) + 1
        while first and texts[first - 1] in ("", " "):  # the start of a character, or the space before a digit
            first -= 1
        own = text[offsets[first] : offsets[end]].strip()
        if place is not None and word_spans(own):
            sentences.append(Sentence(range(first, end), own, stretches[place][2]))
    return sentences


def _turns(text: str, marked: str) -> Iterator[tuple[int, int, Speaker | None]]:
    """The stretches between the pieces of a chat template or, for a model that has none, of a transcript."""
    frames = list(_FRAME.finditer(marked))
    if not any(_NAMED_ROLE.search(text, *frame.span()) for frame in frames):
        frames = list(_TRANSCRIPT_FRAME.finditer(marked))
    start, role = 0, None
    for frame in frames:
        yield start, frame.start(), role
        if named := _NAMED_ROLE.findall(_ADDRESS.sub("", text[frame.start() : frame.end()])):
            role = _ROLES[named[-1].lower()]
        start = frame.end()
    yield start, len(text), role


def _sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    for start, end in _paragraphs(text):
        paragraph = text[start:end].replace("\r", " ").replace("\n", " ")
        for low, high in _split(paragraph):
            # The library keeps a quotation whole, and a pasted document is often one.
            parts = (
                _split(paragraph[low:high].translate(_NO_QUOTES)) if high - low > _LONG_SENTENCE else [(0, high - low)]
            )
            yield from ((start + low + first, start + low + last) for first, last in parts)


def _split(paragraph: str) -> list[tuple[int, int]]:
    starts = [found["start_index"] for found in get_sentence_boundaries("en", paragraph)]
    numbered = _NUMBERED.match(paragraph)  # "1." opens an item, and isn't a sentence
    later = [start for start in starts if start > (numbered.end() if numbered else 0)]
    return list(pairwise([0, *later, len(paragraph)]))


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    """Each line is one, as in code, lists and logs, unless it runs on into the next as wrapped prose does."""
    start = end = 0
    is_fenced = False
    for line, following in pairwise([*text.splitlines(keepends=True), ""]):
        end += len(line)
        is_fenced ^= line.lstrip().startswith("```")
        if is_fenced or not _runs_on(line.rstrip(), following):
            yield start, end
            start = end


def _runs_on(line: str, following: str) -> bool:
    if len(line.strip()) < _SHORTEST_WRAPPED or not following.strip() or _LIST_ITEM.match(following):
        return False
    letters = sum(character.isalpha() or character == " " for character in line)
    return (
        letters >= _LEAST_LETTERS * len(line) and not _CODE.search(line) and not _CODE.search(following.rstrip(":\r\n"))
    )
