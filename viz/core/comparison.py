"""One text scored twice, by two models or after two contexts, and lined up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field
lazy from pandas import DataFrame

from viz.core.alignment import same_places, token_ends
from viz.core.summary import Summary, mean_of_known, summarise
from viz.core.tokens import Token
from viz.core.trace import FORMAT_VERSION, Trace, from_export
from viz.core.words import sum_if_known
lazy from viz.exports import to_cell, to_dataframe, to_html

_TIE_BITS = 0.05  # less would be written as 0.0
_Divergence = Annotated[float, Field(ge=0, allow_inf_nan=False)]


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
    kl: tuple[_Divergence | None, ...] = ()  # KL(A ‖ B) in nats for each token of A, where the vocabulary is shared

    @cached_property
    def stretches(self) -> list[Stretch]:
        ends_a, ends_b = token_ends(self.a.tokens), token_ends(self.b.tokens)
        stretches, first_a, first_b = [], 0, 0
        for offset_a, offset_b in same_places(self.a.text, self.b.text):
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

    @property
    def kl_is_lower_bound(self) -> bool:
        """A server gives only its likeliest tokens, so all others had to be taken together."""
        return bool(self.kl and (self.a.server or self.b.server))

    @property
    def top1_agreements(self) -> list[bool]:
        """For each token that has a KL, whether both sides' likeliest token was the same."""
        from_end = zip(reversed(self.kl), reversed(self.a.tokens), reversed(self.b.tokens), strict=False)
        if self.is_partial or len(self.kl) != len(self.a.tokens):  # their ends aren't one place
            return [stretch.top1_agrees for stretch in self._scored_by_both if stretch.top1_agrees is not None]
        return [a.top[0].id == b.top[0].id for kl, a, b in from_end if kl is not None and a.top and b.top]

    @cached_property
    def _shared_tokens(self) -> tuple[list[Token], list[Token]]:
        both = self._scored_by_both
        return (
            [self.a.tokens[index] for stretch in both for index in stretch.a],
            [self.b.tokens[index] for stretch in both for index in stretch.b],
        )

    @cached_property
    def compared_bytes(self) -> int:
        """Both sides divide by this one size, so that a space which only one was given can't tip the result."""
        return min(map(_size, self._shared_tokens))

    @cached_property
    def summary(self) -> ComparisonSummary:
        tokens_a, tokens_b = self._shared_tokens
        return ComparisonSummary(
            a=self._side_summary(tokens_a),
            b=self._side_summary(tokens_b),
            mean_kl=mean_of_known(self.kl),
            top1_agreement=mean_of_known(self.top1_agreements),
            difference=sum_if_known(stretch.difference for stretch in self._scored_by_both),
        )

    def _side_summary(self, tokens: Sequence[Token]) -> Summary:
        summary = summarise(tokens)
        if summary.bits_per_byte is not None and self.compared_bytes:
            summary = replace(summary, bits_per_byte=summary.bits_per_byte * (_size(tokens) / self.compared_bytes))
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
        if self.kl_is_lower_bound:
            notes.append("A server lists only its likeliest tokens, so KL is a lower bound.")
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
            "kl_is_lower_bound": self.kl_is_lower_bound,
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Comparison:
        return from_export(Comparison, data)

    def to_html(self) -> str:
        """A self-contained page."""
        return to_html(self)

    def to_dataframe(self, by: str = "token") -> DataFrame:
        return to_dataframe(self, by)

    def _repr_html_(self) -> str:
        return to_cell(self)

    def __repr__(self) -> str:
        return f"Comparison({self.a.text[:60]!r}, a={self.a.model!r}, b={self.b.model!r}, verdict={self.verdict!r})"


def _size(tokens: Sequence[Token]) -> int:
    return sum(len(token.text.encode()) for token in tokens)
