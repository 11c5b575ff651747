"""One text scored twice, by two models or after two contexts, and lined up."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter

from viz.core.errors import explaining_invalid
from viz.core.trace import FORMAT_VERSION, Summary, Token, Trace, check_version, summarise
from viz.core.words import sum_if_known

if TYPE_CHECKING:
    from pandas import DataFrame

_RESYNC_CHARACTERS = 200
_TIE_BITS = 0.05  # less would be written as 0.0


@dataclass(frozen=True, slots=True)
class Stretch:
    """The least text that is whole tokens on both sides. With one tokenizer, that is a token or a split character."""

    a: range
    b: range
    text: str
    logprob_a: float | None
    logprob_b: float | None
    kl: float | None
    top1_agrees: bool | None

    @property
    def difference(self) -> float | None:
        """In bits; above 0 where B finds this likelier."""
        if self.logprob_a is None or self.logprob_b is None:
            return None
        return (self.logprob_b - self.logprob_a) / math.log(2)


@dataclass(frozen=True, slots=True)
class ComparisonSummary:
    """`a` and `b` cover only the text that both sides scored, so that their bits per byte can be compared.

    They have perplexities only where both sides scored the same tokens: otherwise those can point the other way.
    """

    a: Summary
    b: Summary
    mean_kl: float | None
    top1_agreement: float | None
    difference: float | None  # over that text, in bits; above 0 where B finds it likelier


@dataclass(frozen=True, repr=False)
class Comparison:
    a: Trace
    b: Trace
    kl: tuple[float | None, ...] = ()  # KL(A ‖ B) in nats for each token of A, where the vocabulary is shared

    @cached_property
    def stretches(self) -> list[Stretch]:
        ends_a, ends_b = _token_ends(self.a.tokens), _token_ends(self.b.tokens)
        stretches, first_a, first_b = [], 0, 0
        for offset_a, offset_b in _same_places(self.a.text, self.b.text):
            end_a, end_b = ends_a.get(offset_a), ends_b.get(offset_b)
            if end_a is not None and end_b is not None and (end_a, end_b) != (first_a, first_b):
                stretches.append(self._stretch(range(first_a, end_a), range(first_b, end_b)))
                first_a, first_b = end_a, end_b
        return stretches

    def _stretch(self, a: range, b: range) -> Stretch:
        ours, theirs = self.a.tokens[a.start : a.stop], self.b.tokens[b.start : b.stop]
        kl = sum_if_known(self.kl[a.start : a.stop])
        pairs = zip(reversed(ours), reversed(theirs), strict=False)  # from the end, as `kl` pairs them
        agreements = (one.top[0].id == other.top[0].id for one, other in pairs if one.top and other.top)
        return Stretch(
            a=a,
            b=b,
            text="".join(token.text for token in ours or theirs),
            logprob_a=sum_if_known(token.logprob for token in ours),
            logprob_b=sum_if_known(token.logprob for token in theirs),
            kl=kl,
            top1_agrees=None if kl is None else all(agreements),
        )

    @cached_property
    def _scored_by_both(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.difference is not None]

    @property
    def has_same_tokens(self) -> bool:
        """Whether one tokenizer cut the text alike on both sides, so that their figures for a token can be compared."""
        is_one_model = (self.a.model, self.a.revision) == (self.b.model, self.b.revision)
        is_cut_alike = all(len(stretch.a) == len(stretch.b) for stretch in self._scored_by_both)
        return (bool(self.kl) or is_one_model) and is_cut_alike

    @property
    def is_partial(self) -> bool:
        return self.a.is_partial or self.b.is_partial

    @cached_property
    def summary(self) -> ComparisonSummary:
        both = self._scored_by_both
        tokens_a = [self.a.tokens[index] for stretch in both for index in stretch.a]
        tokens_b = [self.b.tokens[index] for stretch in both for index in stretch.b]
        size = min(_size(tokens_a), _size(tokens_b))
        divergences = [kl for kl in self.kl if kl is not None]
        agreements = [stretch.top1_agrees for stretch in both if stretch.top1_agrees is not None]
        return ComparisonSummary(
            a=self._side_summary(tokens_a, size),
            b=self._side_summary(tokens_b, size),
            mean_kl=fmean(divergences) if divergences else None,
            top1_agreement=fmean(agreements) if agreements else None,
            difference=sum_if_known(stretch.difference for stretch in both),
        )

    def _side_summary(self, tokens: Sequence[Token], size: int) -> Summary:
        """Both sides divide by one `size`, so that a space which only one was given can't tip the result."""
        summary = summarise(tokens)
        if summary.bits_per_byte is not None and size:
            summary = replace(summary, bits_per_byte=summary.bits_per_byte * (_size(tokens) / size))
        return summary if self.has_same_tokens else replace(summary, perplexity=None, mean_step_perplexity=None)

    @property
    def verdict(self) -> str:
        difference = self.summary.difference
        subject = "the start of this text" if self.is_partial else "this text"
        if difference is None:
            return "There is no verdict: no part of this text was scored by both sides."
        if abs(difference) < _TIE_BITS:
            return f"A and B predict {subject} equally well, to within {_TIE_BITS} bits."
        return f"{'B' if difference > 0 else 'A'} predicts {subject} better, by {abs(difference):,.1f} bits."

    @property
    def covers_both_sides(self) -> bool:
        """Whether every token that one side scored is in the comparison."""
        sides = ((self.a, self.summary.a), (self.b, self.summary.b))
        return all(trace.summary.tokens - trace.summary.unscored == shared.tokens for trace, shared in sides)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the verdict should know. Each side has notes of its own too."""
        notes = []
        if self.is_partial:
            notes.append("This is only the start of the text, and so are these figures.")
        elif not self.covers_both_sides:
            notes.append("These figures cover only what both sides scored.")
        templated = [name for name, side in (("A", self.a), ("B", self.b)) if side.scoring.get("context") == "template"]
        if len(templated) == 1:
            notes.append(
                f"Only {templated[0]} was given a chat template, so the two sides didn't see the same prompt. "
                "For the same one, give the context raw."
            )
        if self._scored_by_both and not self.has_same_tokens:
            notes.append("The two sides' tokens differ, so their perplexities can't be compared, and are left out.")
        return tuple(notes)

    def biggest_differences(self, count: int = 10) -> list[Stretch]:
        differing = (stretch for stretch in self.stretches if stretch.difference)
        return sorted(differing, key=lambda stretch: -abs(stretch.difference or 0))[:count]

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "kind": "comparison",
            "verdict": self.verdict,
            "notes": list(self.notes),
            "summary": asdict(self.summary),
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
            "kl": list(self.kl),
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Comparison":
        check_version(data, "comparison")
        with explaining_invalid("This comparison is damaged"):
            divergence = Annotated[float, Field(ge=0, allow_inf_nan=False)]
            kl = TypeAdapter(tuple[divergence | None, ...]).validate_python(data.get("kl"))
        return Comparison(Trace.from_dict(data.get("a", {})), Trace.from_dict(data.get("b", {})), kl)

    def to_html(self) -> str:
        """A self-contained page."""
        from viz.render.exports import to_html

        return to_html(self)

    def to_dataframe(self, by: str = "token") -> "DataFrame":
        from viz.render.exports import to_dataframe

        return to_dataframe(self, by)

    def _repr_html_(self) -> str:
        from viz.render.exports import to_cell

        return to_cell(self)

    def __repr__(self) -> str:
        return f"Comparison({self.a.text[:60]!r}, a={self.a.model!r}, b={self.b.model!r}, verdict={self.verdict!r})"


def _size(tokens: Sequence[Token]) -> int:
    return sum(len(token.text.encode()) for token in tokens)


def _token_ends(tokens: Sequence[Token]) -> dict[int, int]:
    """By offset in the text, how many tokens lie before it."""
    offsets = accumulate(len(token.text) for token in tokens)
    return {0: 0} | {offset: count for count, offset in enumerate(offsets, 1) if tokens[count - 1].text}


def _same_places(a: str, b: str) -> Iterator[tuple[int, int]]:
    """Pairs of offsets that are one place. The texts differ only where a tokenizer dropped or changed something."""
    i = j = 0
    if a.startswith(" ") != b.startswith(
        " "
    ):  # one side was joined to its context: the space is part of its first word
        i, j = (1, 0) if a.startswith(" ") else (0, 1)
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            i, j = i + 1, j + 1
        else:
            ahead = SequenceMatcher(None, a[i : i + _RESYNC_CHARACTERS], b[j : j + _RESYNC_CHARACTERS], autojunk=False)
            skip = ahead.get_matching_blocks()[0]
            i, j = i + skip.a, j + skip.b
        yield i, j
