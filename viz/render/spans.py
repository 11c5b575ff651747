"""Tokens as HTML: one element each, found by position and never by searching the text."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

from markdown_it.common.utils import escapeHtml

from viz.core.trace import Candidate, Token, Trace, pieces_ending_at
from viz.render import formats
from viz.render.scales import measures_of

Remarks = Callable[[str | None], Mapping[int, str]]  # from a model's revision to why each flagged token id is flagged
_DIGITS = {"p": ".5g", "b": ".3g", "x": ".5g", "r": ".0f", "d": ".3g"}


def no_remarks(revision: str | None) -> Mapping[int, str]:
    return {}


def escape(text: str) -> str:
    """An HTML parser would turn a carriage return into a newline, and drop a null."""
    return escapeHtml(text).replace("\r", "&#13;").replace("\0", "␀")


class Spans:
    """The tokens of one passage. `remarks` says, by token id, why a token is flagged."""

    def __init__(self, tokens: Iterable[Token] = (), remarks: Mapping[int, str] | None = None) -> None:
        self.tokens: list[Token] = []
        self.starts = [0]  # where each token's text starts, and where the last one's ends
        self.parting: int | None = None
        self._remarks = remarks or {}
        self.extend(tokens)

    @classmethod
    def of(cls, trace: Trace, remarks: Mapping[int, str] | None = None) -> Self:
        spans = cls(trace.tokens, remarks)
        if trace.sampling and trace.tokens and trace.tokens[0].origin == "given":  # where the model took over
            spans.parting = next((index for index, token in enumerate(trace.tokens) if token.origin != "given"), None)
        return spans

    @property
    def has_flagged(self) -> bool:
        return any(token.id in self._remarks for token in self.tokens)

    def extend(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            self.tokens.append(token)
            self.starts.append(self.starts[-1] + len(token.text))

    def index_at(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def text_from(self, offset: int) -> str:
        first = self.index_at(offset)
        return "".join(token.text for token in self.tokens[first:])[offset - self.starts[first] :]

    def whole(self, first: int, end: int | None = None) -> str:
        """Tokens by index."""
        return "".join(self._element(index, self.tokens[index].text) for index in range(len(self.tokens))[first:end])

    def between(self, start: int, end: int) -> str:
        """Text by offset, with the textless pieces that lead up to each character."""
        if start >= end:
            return ""
        first = min(self.index_at(start), bisect_left(self.starts, start))
        return "".join(
            self._element(index, self.tokens[index].text[max(start - self.starts[index], 0) : end - self.starts[index]])
            for index in range(first, self.index_at(end - 1) + 1)
        )

    def scattered(self, text: str, offsets: Sequence[int]) -> str:
        """Text whose characters each came from the given offset."""
        parts = []
        for index, run in groupby(zip(text, offsets, strict=True), key=lambda pair: self.index_at(pair[1])):
            characters, sources = zip(*run, strict=True)
            if sources[0] == self.starts[index]:
                parts.append(self.whole(bisect_left(self.starts, sources[0]), index))
            parts.append(self._element(index, "".join(characters)))
        return "".join(parts)

    def ending(self) -> str:
        """The tokens after the last character, such as the one that ended the reply, each with a visible mark."""
        return "".join(
            self._element(index, "", f' data-mark="{escape(formats.label(self.tokens[index]))}"')
            for index in range(bisect_left(self.starts, self.starts[-1]), len(self.tokens))
        )

    def measures(self, index: int) -> dict[str, float]:
        return measures_of(pieces_ending_at(self.tokens, index))

    def _element(self, index: int, text: str, attributes: str = "") -> str:
        token, measures = self.tokens[index], self.measures(index)
        classes = "tok"
        if token.origin == "forced":
            classes += " forced"
        if "p" not in measures:
            classes += " unknown"
        if token.id in self._remarks:
            classes += " flagged"
        if index == self.parting:
            classes += " parting"
        if text and not text.strip("\n"):
            classes += " newline"
        style = ";".join(f"--{name}:{value:{_DIGITS[name]}}" for name, value in measures.items())
        return f'<span class="{classes}" data-i="{index}" style="{style}"{attributes}>{escape(text)}</span>'

    def records(self, first: int = 0) -> list[list[Any]]:
        """What the dropdown shows of each token, already rounded. static/viewer/passage.js names the fields."""
        return [self.record(index) for index in range(first, len(self.tokens))]

    def record(self, index: int) -> list[Any]:
        token = self.tokens[index]
        rows = [_row(candidate) for candidate in token.top]
        chosen = next((place for place, entry in enumerate(token.top) if entry.is_same_token(token)), None)
        bits = None if token.surprisal is None else float(f"{token.surprisal:.5g}")
        torn = "≥" * token.entropy_is_lower_bound + formats.number(token.step_perplexity, 4)
        record = [rows, _row(token) if chosen is None else chosen, token.rank, torn]
        details = dict(self.details(index))
        return [*record, bits, details] if details else [*record, bits]

    def details(self, index: int) -> Iterator[tuple[str, Any]]:
        token = self.tokens[index]
        if token.origin == "forced":
            yield "forced", True
        if (pieces := len(pieces_ending_at(self.tokens, index))) > 1:
            yield "pieces", pieces
        if token.id is not None and token.id in self._remarks:
            yield "remark", self._remarks[token.id]


def _row(candidate: Candidate) -> list[Any]:
    row = [formats.label(candidate), formats.probability(candidate.logprob), formats.sampled(candidate)]
    return row if row[-1] else row[:-1]
