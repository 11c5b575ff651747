"""One text scored twice, by two models or after two contexts, and lined up."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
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
    """`a` and `b` cover only the text that both sides scored, so that their bits per byte can be compared."""

    a: Summary
    b: Summary
    mean_kl: float | None
    top1_agreement: float | None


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
        agreements = (
            one.top[0].id == other.top[0].id for one, other in zip(ours, theirs, strict=False) if one.top and other.top
        )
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
    def summary(self) -> ComparisonSummary:
        both = [stretch for stretch in self.stretches if stretch.difference is not None]
        divergences = [kl for kl in self.kl if kl is not None]
        agreements = [stretch.top1_agrees for stretch in both if stretch.top1_agrees is not None]
        return ComparisonSummary(
            a=summarise([self.a.tokens[index] for stretch in both for index in stretch.a]),
            b=summarise([self.b.tokens[index] for stretch in both for index in stretch.b]),
            mean_kl=fmean(divergences) if divergences else None,
            top1_agreement=fmean(agreements) if agreements else None,
        )

    def biggest_differences(self, count: int = 10) -> list[Stretch]:
        differing = (stretch for stretch in self.stretches if stretch.difference)
        return sorted(differing, key=lambda stretch: -abs(stretch.difference or 0))[:count]

    def to_dict(self) -> dict[str, Any]:
        sides = {"a": self.a.to_dict(), "b": self.b.to_dict()}
        return (
            {"version": FORMAT_VERSION, "kind": "comparison", "summary": asdict(self.summary)}
            | sides
            | {"kl": list(self.kl)}
        )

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
        return f"Comparison({self.a.text[:60]!r}, a={self.a.model!r}, b={self.b.model!r})"


def _token_ends(tokens: Sequence[Token]) -> dict[int, int]:
    """By offset in the text, how many tokens lie before it."""
    offsets = accumulate(len(token.text) for token in tokens)
    return {0: 0} | {offset: count for count, offset in enumerate(offsets, 1) if tokens[count - 1].text}


def _same_places(a: str, b: str) -> Iterator[tuple[int, int]]:
    """Pairs of offsets that are one place. The texts differ only where a tokenizer dropped or changed something."""
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            i, j = i + 1, j + 1
        else:
            ahead = SequenceMatcher(None, a[i : i + _RESYNC_CHARACTERS], b[j : j + _RESYNC_CHARACTERS], autojunk=False)
            skip = ahead.get_matching_blocks()[0]
            i, j = i + skip.a, j + skip.b
        yield i, j
