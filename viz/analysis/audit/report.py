"""What an audit found: every token's class, indicators and verdict, and the figures drawn from them."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal

import numpy as np
lazy from pandas import DataFrame

from viz.core.trace import FORMAT_VERSION
lazy from viz.render.audit import to_html, to_markdown

UNDER_TRAINED = 0.01  # a token that no prompt lifts to this probability is verified
NEEDS_WEIGHTS = "A model behind a server can't be audited: that takes its embeddings. Load the model locally."
_NEIGHBOURS = 12

Category = Literal["ok", "ok_special", "unreachable_special", "partial", "unreachable"]


@dataclass(slots=True, kw_only=True)
class AuditedToken:
    id: int
    token: str  # as the vocabulary spells it
    bytes: bytes
    category: Category
    reencoded: list[int] | None = None  # what came back, where it wasn't this id
    byte: int | None = None  # if it is a single-byte token
    special: bool = False  # by its bracketed spelling
    in_other_tokens: list[int] = field(default_factory=list)
    indicator: float = 0
    cosine_distance: float = 0
    l2_distance: float = 0
    bias: float | None = None
    candidate: bool = False
    max_prob: float | None = None
    max_prob_is_lower_bound: bool = False

    @property
    def verified(self) -> bool | None:
        return None if self.max_prob is None else self.max_prob < UNDER_TRAINED

    @property
    def is_ordinary(self) -> bool:
        return not self.special and self.byte is None

    @property
    def byte_type(self) -> str | None:
        if self.byte is None:
            return None
        return (
            "ascii" if self.byte < 0x80 else "unused_utf8" if self.byte in (0xC0, 0xC1) or self.byte >= 0xF5 else "utf8"
        )

    def to_dict(self) -> dict[str, Any]:
        names = (*self.__slots__, "verified", "byte_type")
        return {name: getattr(self, name) for name in names} | {"bytes": list(self.bytes)}


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The model and its tokenizer."""

    model: str
    revision: str
    tied: bool
    head_bias: bool
    embedding_shape: list[int]
    tokenizer_class: str
    tokenizer_type: str
    byte_handling: str
    reference: str  # how the reference tokens were chosen
    reference_ids: list[int]

    @property
    def indicator(self) -> str:
        return "cosine distance from the reference tokens" if self.tied else "L2 norm of the input embedding"


@dataclass(frozen=True)
class Listing:
    """One of the report's tables: the tokens of its kind that are under its threshold, or verified."""

    threshold_name: str
    threshold: float
    tokens: list[AuditedToken]
    out_of: int


@dataclass(repr=False)
class Report:
    subject: Subject
    tokens: dict[int, AuditedToken]
    prompts: dict[str, str]
    controls: dict[int, float] = field(default_factory=dict)  # well-trained tokens, and their max_prob

    @property
    def candidates(self) -> list[AuditedToken]:
        """The most suspect first."""
        return _by_indicator([token for token in self.tokens.values() if token.candidate])

    @property
    def verified(self) -> list[AuditedToken]:
        """The under-trained tokens, other than special and single-byte ones."""
        return [token for token in self.candidates if token.verified and token.is_ordinary]

    @property
    def controls_failed(self) -> int:
        return sum(max_prob < UNDER_TRAINED for max_prob in self.controls.values())

    @property
    def trusted(self) -> bool | None:
        """A model that can't repeat well-trained tokens makes every candidate look under-trained."""
        return self.controls_failed <= len(self.controls) / 4 if self.controls else None

    @property
    def soft_threshold(self) -> float | None:
        """Where, going up the indicator, under two thirds of the candidates around are verified."""
        ordinary = [token for token in self.candidates if token.is_ordinary]
        for k in range(_NEIGHBOURS, len(ordinary)):
            around = ordinary[k - _NEIGHBOURS : k + _NEIGHBOURS + 1]
            if any(token.max_prob is None for token in around):
                return None
            if 3 * sum(bool(token.verified) for token in around) < 2 * len(around):
                return ordinary[k - 1].indicator
        return ordinary[-1].indicator if ordinary and ordinary[-1].max_prob is not None else None

    @property
    def median_threshold(self) -> float | None:
        return median(token.indicator for token in verified) if (verified := self.verified) else None

    def listings(self) -> dict[str, Listing]:
        """Without verdicts to set a threshold, the candidates' own stands in."""
        fallback = ("candidate", max((token.indicator for token in self.candidates), default=0))
        soft = fallback if (threshold := self.soft_threshold) is None else ("soft", threshold)
        middle = fallback if (threshold := self.median_threshold) is None else ("median", threshold)
        ordinary = [token for token in self.tokens.values() if token.is_ordinary]
        kinds = {
            "verification": (soft, [token for token in ordinary if token.candidate]),
            "partial": (soft, [token for token in ordinary if token.category == "partial"]),
            "bytes": (middle, [token for token in self.tokens.values() if token.byte is not None]),
            "special": (middle, [token for token in self.tokens.values() if token.special]),
            "unreachable": (middle, [token for token in ordinary if token.category == "unreachable"]),
        }
        return {
            kind: Listing(
                name, limit, _by_indicator([t for t in tokens if t.indicator <= limit or t.verified]), len(tokens)
            )
            for kind, ((name, limit), tokens) in kinds.items()
        }

    @property
    def summary(self) -> dict[str, Any]:
        listings, candidates = self.listings(), self.candidates
        indicators = np.array([token.indicator for token in self.tokens.values()])
        soft, middle = self.soft_threshold, self.median_threshold

        def count_under(limit: float | None, kind: str) -> int | None:
            return None if limit is None else sum(token.indicator <= limit for token in listings[kind].tokens)

        return vars(self.subject) | {
            "vocabulary_size": len(self.tokens),
            "indicator": self.subject.indicator,
            "indicator_mean": float(indicators.mean()),
            "indicator_std": float(indicators.std()),
            "candidates": len(candidates),
            "tested": sum(token.max_prob is not None for token in candidates),
            "non_special": listings["verification"].out_of,
            "verified": len(self.verified),
            "soft_threshold": soft,
            "under_soft_threshold": count_under(soft, "verification"),
            "median_threshold": middle,
            "single_byte": listings["bytes"].out_of,
            "single_byte_under_median": count_under(middle, "bytes"),
            "special": listings["special"].out_of,
            "special_under_median": count_under(middle, "special"),
            "partial": listings["partial"].out_of,
            "unreachable": listings["unreachable"].out_of,
            "controls": len(self.controls),
            "controls_failed": self.controls_failed,
            "trusted": self.trusted,
        }

    def to_dict(self) -> dict[str, Any]:
        tokens = [token.to_dict() for token in self.tokens.values()]
        return {
            "version": FORMAT_VERSION,
            "kind": "audit",
            "summary": self.summary,
            "prompts": self.prompts,
            "tokens": tokens,
        }

    def to_dataframe(self) -> DataFrame:
        return DataFrame(self.to_dict()["tokens"])

    def to_html(self) -> str:
        """A self-contained page."""
        return to_html(self)

    def to_markdown(self) -> str:
        return to_markdown(self)

    def __repr__(self) -> str:
        return f"Report({self.subject.model!r}, candidates={len(self.candidates)}, verified={len(self.verified)})"


def _by_indicator(tokens: list[AuditedToken]) -> list[AuditedToken]:
    return sorted(tokens, key=lambda token: token.indicator)
