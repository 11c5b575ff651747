"""What was worked out about a place in a trace. Spans are token indexes, `start` included and `end` not."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

MATTERS = 1.0  # bits: without such a sentence, the selection is at most half as likely
EXACT = 3  # how many of the strongest sources get exact figures, at least
_KEPT = 20  # fillings, and attributions, for each trace: an attribution repeats the whole context

Probability = Annotated[float, Field(ge=0, le=1)]
Speaker = Literal["system", "user", "assistant", "tool", "context", "text"]  # "text" is the trace's own


@dataclass(frozen=True, kw_only=True)
class LookAhead:
    kind: Literal["look-ahead"] = "look-ahead"
    start: NonNegativeInt
    end: NonNegativeInt
    continuations: tuple[str, ...]  # what follows each row of `token.listed`


@dataclass(frozen=True, slots=True)
class Filling:
    text: str
    probability: Probability | None  # None where a server didn't say
    is_chosen: bool = False  # it is the text that stands there


@dataclass(frozen=True, kw_only=True)
class Fillings:
    """The likeliest texts of as many words as the one that stands in a place."""

    kind: Literal["fillings"] = "fillings"
    start: NonNegativeInt
    end: NonNegativeInt
    text: str
    rows: tuple[Filling, ...]
    is_settled: bool = True  # otherwise the search ran out, and a likelier row may be missing
    is_lower_bound: bool = False  # a server lists only each step's likeliest tokens

    @property
    def covered(self) -> float:
        """The probability that the place is filled by one of the rows."""
        return min(sum(row.probability or 0 for row in self.rows), 1.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """A sentence before the selection. Its span is in the trace's `context_ids` followed by its own ids."""

    text: str  # empty in an export that leaves out the context
    role: Speaker
    start: NonNegativeInt
    end: NonNegativeInt
    bits: float  # that the selection loses without it; below 0, it gains
    is_estimate: bool
    instead: str | None = None  # what the model writes without it, known with the exact figure
    is_question: bool = False
    holds_selection: bool = False  # the selected text stands in it


@dataclass(frozen=True, kw_only=True)
class Attribution:
    """How much each earlier sentence does for the selected tokens."""

    kind: Literal["attribution"] = "attribution"
    start: NonNegativeInt
    end: NonNegativeInt
    text: str
    context_length: NonNegativeInt  # where the trace's own tokens begin, in a source's span
    sources: tuple[Source, ...]  # strongest first
    unmeasured: NonNegativeInt = 0  # sentences that were left when it was stopped

    @property
    def is_complete(self) -> bool:
        """Whether every sentence has a figure, and the strongest have exact ones."""
        return not self.unmeasured and not any(source.is_estimate for source in self.sources[:EXACT])

    @property
    def verdict(self) -> str:
        """Empty if some sentence stands out as a source, or may yet."""
        if self.unmeasured:
            return f"Stopped with {self.unmeasured:,} of the sentences not measured."
        if not self.sources:
            return "No whole sentence comes before this."
        helping = [source for source in self.sources if source.bits >= MATTERS]
        if self.sources[0].is_estimate or any(one.holds_selection or not one.is_question for one in helping):
            return ""
        opening = "Only the question matters here" if helping else "Nothing in the context matters here"
        if any(source.holds_selection for source in self.sources):
            return f"{opening}. These words do stand in the context, but the model gets to them without any one place."
        return f"{opening}: the sign of an answer from the model's memory."

    def without_context(self) -> Attribution:
        """The figures, without the context's words or the model's paraphrases of them."""
        sources = (
            replace(source, instead=None, text=source.text if source.start >= self.context_length else "")
            for source in self.sources
        )
        return replace(self, sources=tuple(sources))


Finding = LookAhead | Fillings | Attribution


def with_finding(findings: Iterable[Finding], new: Finding) -> tuple[Finding, ...]:
    """It takes the place of one about the same tokens or, if there are many of its kind, of the oldest."""
    kept = [one for one in findings if (one.kind, one.start, one.end) != (new.kind, new.start, new.end)]
    alike = [one for one in kept if one.kind == new.kind]
    if len(alike) >= _KEPT and not isinstance(new, LookAhead):
        kept.remove(alike[0])
    return (*kept, new)
