"""Tokens as HTML and as records for their dropdown, found by position and never by searching the text."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from html import escape as escape_html
from itertools import accumulate
from typing import Self, TypedDict

from viz.core.settings import CUTS
from viz.core.tokens import Candidate, Token, pieces_ending_at
from viz.core.trace import Trace
from viz.render import formats
from viz.render.elements import Node
from viz.render.scales import measures_of

Remarks = Callable[[str | None], Mapping[int, str]]  # from a model's revision to why each flagged token id is flagged


class Details(TypedDict, total=False):
    """What few tokens have."""

    forced: bool
    isLowerBound: bool  # of the step perplexity
    pieces: int  # of the character that this token completes
    remark: str
    versus: tuple[int, float, float | None]  # in a comparison: the other side's index, bits, and KL


# Tuples, as names would double an export's size. static/viewer/passage.js reads them.
# A row is a label, a log-probability, and the sampled probability or the name of the stage that cut the token.
Row = tuple[str, float | None] | tuple[str, float | None, float | str]
# The top rows, the chosen one or its place among them, the rank, the step perplexity, and the details.
Record = tuple[list[Row], Row | int, int | None, float | None, Details]

_ZERO_WIDTH = {"Mn", "Me", "Cf", "Cc", "Zl", "Zp"}


def no_remarks(revision: str | None) -> Mapping[int, str]:
    return {}


def escape(text: str) -> str:
    """An HTML parser would turn a carriage return into a newline, and drop a null."""
    return escape_html(text).replace("\r", "&#13;").replace("\0", "␀")


class Spans:
    """The tokens of one passage. `remarks` says, by token id, why a token is flagged."""

    def __init__(self, tokens: Iterable[Token] = (), remarks: Mapping[int, str] | None = None) -> None:
        self.tokens: list[Token] = []
        self.starts = [0]  # where each token's text starts, and where the last one's ends
        self.parting: int | None = None
        self.starts_in_reasoning: bool | None = None
        self.folds = False  # whether its reasoning is folded away even without Markdown
        self._remarks = remarks or {}
        self._elements: list[Node] = []  # of whole tokens, made when first needed
        self.extend(tokens)

    @classmethod
    def of(cls, trace: Trace, remarks: Remarks = no_remarks) -> Self:
        spans = cls(trace.tokens, remarks(trace.revision))
        spans.starts_in_reasoning = trace.starts_in_reasoning
        if trace.sampling and trace.tokens and trace.tokens[0].origin == "given":  # where the model took over
            spans.parting = next((index for index, token in enumerate(trace.tokens) if token.origin != "given"), None)
        return spans

    @property
    def has_flagged(self) -> bool:
        return bool(self._remarks) and any(token.id in self._remarks for token in self.tokens)

    @property
    def length(self) -> int:
        """Of the text."""
        return self.starts[-1]

    def extend(self, tokens: Iterable[Token]) -> None:
        first = len(self.tokens)
        self.tokens += tokens
        self.starts[-1:] = accumulate((len(token.text) for token in self.tokens[first:]), initial=self.length)

    def index_at(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def text_from(self, offset: int) -> str:
        first = self.index_at(offset)
        return "".join([token.text for token in self.tokens[first:]])[offset - self.starts[first] :]

    def between(self, start: int, end: int) -> list[Node]:
        """Text by offset. A textless token goes with the character after it or, at the very end, the one before."""
        if start >= end and self.length:
            return []
        for index in range(len(self._elements), len(self.tokens)):
            self._elements.append(self._element(index, self.tokens[index].text))
        first = min(self.index_at(start), bisect_left(self.starts, start))
        last = len(self.tokens) - 1 if end == self.length else self.index_at(end - 1)
        elements = self._elements[first : last + 1]
        for index in {first, last}:
            if self.starts[index] < start or self.starts[index + 1] > end:
                text = self.tokens[index].text[max(start - self.starts[index], 0) : end - self.starts[index]]
                elements[index - first] = self._element(index, text)
        return elements

    def whole(self, first: int) -> str:
        """The tokens from that index on."""
        return "".join(self._element(index, self.tokens[index].text) for index in range(first, len(self.tokens)))

    def measures(self, index: int) -> dict[str, float]:
        return measures_of(pieces_ending_at(self.tokens, index))

    def _element(self, index: int, text: str) -> str:
        """`text` is the token's, or a part of it where Markdown styles the parts differently."""
        token, measures = self.tokens[index], self.measures(index)
        classes = _classes_of(token.text)
        if token.origin == "forced":
            classes += " forced"
        if "p" not in measures:
            classes += " unknown"
        if token.id in self._remarks:
            classes += " flagged"
        if index == self.parting and token.text.startswith(text):
            classes += " parting"
        style = _style_format(*measures) % tuple(measures.values())
        mark = "" if text or token.has_part_of_character else f' data-mark="{escape(formats.label(token))}"'
        return f'<span class="{classes}" data-i="{index}" style="{style}"{mark}>{_escaped(text)}</span>'

    def records(self, first: int = 0, end: int | None = None) -> list[Record]:
        return [self._record(index) for index in range(len(self.tokens))[first:end]]

    def _record(self, index: int) -> Record:
        token = self.tokens[index]
        for place, candidate in enumerate(token.top):
            if candidate.is_same_token(token):
                chosen: Row | int = place
                break
        else:
            chosen = _row(token)
        perplexity = token.step_perplexity
        rows = list(map(_row, token.top))
        return rows, chosen, token.rank, perplexity and round(perplexity, 4), self.details(index)

    def details(self, index: int) -> Details:
        token = self.tokens[index]
        details: Details = {}
        if token.origin == "forced":
            details["forced"] = True
        if token.entropy_is_lower_bound:
            details["isLowerBound"] = True
        if (pieces := len(pieces_ending_at(self.tokens, index))) > 1:
            details["pieces"] = pieces
        if token.id is not None and token.id in self._remarks:
            details["remark"] = self._remarks[token.id]
        return details


_escaped = lru_cache(maxsize=65536)(escape)


@lru_cache(maxsize=65536)
def _classes_of(text: str) -> str:
    """A token that would take no room needs a mark to be seen by."""
    if "\n" in text and not text.strip("\r\n"):
        return "tok newline"
    if text and "\t" not in text and all(unicodedata.category(character) in _ZERO_WIDTH for character in text):
        return "tok zero-width"
    return "tok"


@lru_cache
def _style_format(*names: str) -> str:
    return ";".join(f"--{name}:%.5g" for name in names)


def _row(candidate: Candidate) -> Row:
    label, logprob = formats.label(candidate), candidate.logprob
    if logprob is not None:
        logprob = round(max(logprob, formats.RULED_OUT) * 1e7) / 1e7  # several times quicker than round(logprob, 7)
    if candidate.cut_by:
        return label, logprob, CUTS[candidate.cut_by]
    sampled = candidate.sampled_probability
    if sampled is None:
        return label, logprob
    return label, logprob, round(sampled * 1e4) / 1e4 if sampled >= 1e-4 else float(f"{sampled:.1e}")
