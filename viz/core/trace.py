"""The one record that generating, scoring and importing all yield, with its statistics and JSON form."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property, reduce
from itertools import accumulate, pairwise
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter

from viz.core.errors import InputError, explaining_invalid
from viz.core.findings import Attribution, Finding, with_finding
from viz.core.model_names import public_name
from viz.core.parts import Parts, find_parts
from viz.core.settings import CUTS

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 1
SAVED_RESPONSE = "saved response"  # in place of a server's kind

Origin = Literal["sampled", "forced", "given"]
Finish = Literal["eos", "length", "stop", "context", "cancelled", "error", "unknown", "scored"]
Probabilities = Literal["raw", "tempered", "unknown"]  # a server may report them after temperature
Logprob = Annotated[float, Field(le=0)]
Labels = dict[str, str | int]
Rows = tuple[tuple[str, Labels], ...]
Sampling = dict[str, bool | int | float | list[str] | dict[str, float] | None]


def _bytes_from_json(value: object) -> bytes:
    if not isinstance(value, list) or not all(type(byte) is int for byte in value):
        raise ValueError("expected a list of byte values")
    return bytes(value)


def _known_cut(name: str) -> str:
    if name not in CUTS:
        raise ValueError(f"expected one of {', '.join(CUTS)}")
    return name


Bytes = Annotated[bytes, BeforeValidator(_bytes_from_json)]
Stage = Annotated[str, AfterValidator(_known_cut)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """A token that could stand at some position. A number that isn't known is None."""

    id: int | None
    text: str
    bytes: Bytes
    logit: float | None = None
    logprob: Logprob | None = None
    sampled_probability: Annotated[float, Field(ge=0, le=1)] | None = None
    cut_by: Stage | None = None

    @property
    def probability(self) -> float | None:
        """From the raw logits, before any penalty, temperature or cut."""
        return None if self.logprob is None else math.exp(self.logprob)

    @property
    def surprisal(self) -> float | None:
        """In bits."""
        return None if self.logprob is None else abs(self.logprob) / math.log(2)

    @property
    def has_part_of_character(self) -> bool:
        return self.bytes.decode(errors="ignore").encode() != self.bytes

    def is_same_token(self, other: "Candidate") -> bool:
        """By id or, where a server gave none, by what it did give."""
        if self.id is not None and other.id is not None:
            return self.id == other.id
        return self.bytes == other.bytes and math.isclose(self.logprob or 0, other.logprob or 0, abs_tol=1e-3)


@dataclass(frozen=True, slots=True, kw_only=True)
class Token(Candidate):
    """The token that does stand at a position, with what the model thought of that position."""

    origin: Origin
    rank: Annotated[int, Field(ge=1)] | None = None
    entropy: Annotated[float, Field(ge=0, le=100)] | None = None
    space_logprob: Logprob | None = None  # of any token that starts with white space or ends the text
    top: tuple[Candidate, ...] = ()

    @property
    def listed(self) -> tuple[Candidate, ...]:
        """The top list, followed by this token if it is outside it."""
        return self.top if any(map(self.is_same_token, self.top)) else (*self.top, self)

    def swapped_for(self, row: Candidate) -> "Token":
        """The record of this position, had that row of its list been forced."""
        own = {entry.name: getattr(row, entry.name) for entry in fields(Candidate)}
        return replace(self, **own, origin="forced", rank=self.top.index(row) + 1 if row in self.top else self.rank)

    @property
    def entropy_is_lower_bound(self) -> bool:
        """Without the logits there is only the top list to go by."""
        return self.entropy is not None and self.logit is None

    @property
    def step_perplexity(self) -> float | None:
        """The effective number of choices at this step."""
        return None if self.entropy is None else math.exp(self.entropy)


def pieces_ending_at(tokens: Sequence[Token], index: int) -> Sequence[Token]:
    """The token at `index`, after the textless ones before it if it completes the character that they began."""
    first = index
    while first and not tokens[index].text.isascii() and _is_leading_piece(tokens[first - 1]):
        first -= 1
    return tokens[first : index + 1]


def _is_leading_piece(token: Token) -> bool:
    """A control token may have no text either. Some servers give a piece no bytes."""
    return not token.text and (token.has_part_of_character or not token.bytes)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


@dataclass(frozen=True, slots=True)
class Summary:
    """Statistics over the tokens that have a probability; `unscored` counts the others."""

    tokens: int
    unscored: int
    perplexity: float | None
    mean_step_perplexity: float | None
    bits_per_byte: float | None
    top1_share: float | None
    entropy_is_lower_bound: bool

    @property
    def loss(self) -> float | None:
        """The mean of -ln(probability), as in training."""
        return None if self.perplexity is None else math.log(self.perplexity)


def summarise(tokens: Sequence[Token]) -> Summary:
    logprobs = [token.logprob for token in tokens if token.logprob is not None]
    nats = -sum(logprobs)
    representable = bool(logprobs) and nats / len(logprobs) < math.log(sys.float_info.max)
    return Summary(
        tokens=len(tokens),
        unscored=len(tokens) - len(logprobs),
        perplexity=math.exp(nats / len(logprobs)) if representable else None,
        mean_step_perplexity=_mean_of_known(token.step_perplexity for token in tokens),
        bits_per_byte=_bits_per_byte(tokens) if representable else None,
        top1_share=_mean_of_known(token.rank == 1 for token in tokens if token.logprob is not None and token.top),
        entropy_is_lower_bound=any(token.entropy_is_lower_bound for token in tokens),
    )


def _bits_per_byte(tokens: Sequence[Token]) -> float | None:
    """Over the text that was scored whole: not the end token, nor what a stop string clipped."""
    nats, size = 0.0, 0
    ends = [count for count, token in enumerate(tokens, 1) if token.text]
    for start, end in pairwise([0, *ends]):
        run, data = tokens[start:end], tokens[end - 1].text.encode()  # textless tokens add to the next text's cost
        logprobs = [token.logprob for token in run if token.logprob is not None]
        if len(logprobs) == len(run) and b"".join(token.bytes for token in run).endswith(data):
            nats, size = nats - sum(logprobs), size + len(data)
    return nats / math.log(2) / size if size else None


def _mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


@dataclass(frozen=True, kw_only=True, repr=False)
class Trace:
    """A reply or a scored text: its tokens, and all that is needed to get the same numbers again."""

    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    model: str = field(compare=False)  # an export shortens a folder's path; `revision` tells folders apart
    revision: str | None = None
    arithmetic: str | None = None
    device: str | None = None
    device_note: str | None = None  # why it is the CPU, on a computer that has a GPU
    server: str | None = None  # its kind, never its address
    probabilities: Probabilities = "raw"
    labels: Labels = field(default_factory=dict)  # a file's name, or an item's other columns
    rows: Rows = ()  # of a text that was joined from a table's rows: each one's share of it, and its labels
    context_ids: tuple[int, ...] = ()
    finish: Finish
    sampling: Sampling = field(default_factory=dict)
    earlier_sampling: tuple[tuple[int, Sampling], ...] = ()  # of a branch's kept tokens: up to where, and the settings
    scoring: dict[str, bool | str] = field(default_factory=dict)  # how a scored text was put to the model
    dropped_messages: int = 0
    window: int | None = None
    notes: tuple[str, ...] = ()
    final_space_logprob: Logprob | None = None  # as a token's `space_logprob`, for the position after the last
    starts_in_reasoning: bool | None = None  # whether the prompt opened it; None if that isn't known
    known_parts: Parts | None = None  # from a server or a parser, where the text's own marks don't tell
    tool_calls: tuple[dict[str, Any], ...] = ()
    findings: tuple[Annotated[Finding, Field(discriminator="kind")], ...] = ()  # oldest first
    tokens: tuple[Token, ...]

    @property
    def growth(self) -> object | None:
        """One object for all the traces that a stream gives before its end, so a view can draw just what is new."""
        return vars(self).get("_growth")

    @cached_property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.tokens)

    @cached_property
    def parts(self) -> Parts:
        return self.known_parts or find_parts(self.text, self.starts_in_reasoning)

    @property
    def reasoning(self) -> str:
        """Without the marks around it."""
        return self.parts.reasoning(self.text)

    @property
    def answer(self) -> str:
        """The text, less any reasoning and calls to tools."""
        return self.parts.answer(self.text)

    @cached_property
    def answer_index(self) -> int:
        """How many tokens the reasoning takes, marks included."""
        starts = list(accumulate((len(token.text) for token in self.tokens), initial=0))
        return min(bisect_left(starts, self.parts.answer_start), len(self.tokens))

    @property
    def reasoning_summary(self) -> Summary:
        return summarise(self.tokens[: self.answer_index])

    @property
    def answer_summary(self) -> Summary:
        """Of all that follows the reasoning."""
        return summarise(self.tokens[self.answer_index :])

    @property
    def is_all_reasoning(self) -> bool:
        return bool(self.reasoning) and not self.text[self.parts.answer_start :].strip()

    @cached_property
    def offsets(self) -> list[tuple[int, int]]:
        """Where each token's text starts and ends in `text`, in characters."""
        return list(pairwise(accumulate((len(token.text) for token in self.tokens), initial=0)))

    @property
    def is_chat(self) -> bool:
        """Whether it is a whole conversation, in which only the assistant's tokens are scored."""
        return self.scoring.get("context") == "chat"

    @property
    def is_partial(self) -> bool:
        """Whether its work was stopped, or failed."""
        return self.finish in ("cancelled", "error")

    @property
    def ids(self) -> list[int | None]:
        """One for each token; None where a server gave no id."""
        return [token.id for token in self.tokens]

    @property
    def known_ids(self) -> list[int]:
        """As far as the first token that has none."""
        known = []
        for token in self.tokens:
            if token.id is None:
                break
            known.append(token.id)
        return known

    @property
    def is_context_missing(self) -> bool:
        """Whether something came before the first token, and isn't recorded. Only a text's bare start has nothing."""
        return not self.context_ids and any(first.origin != "given" or first.top for first in self.tokens[:1])

    def ids_before(self, index: int) -> list[int]:
        """All that the model had seen when it came to the token at `index`."""
        if self.is_context_missing:
            raise InputError(
                "The prompt that came before these tokens isn't recorded with them, so the model can't be put back "
                "where it was. Use the original, or an export that includes its context."
            )
        ids = self.known_ids[:index]
        if len(ids) < index:
            raise InputError(f"The server gave no id for token {len(ids) + 1}, so what follows it can't be run again.")
        return [*self.context_ids, *ids]

    def sampling_at(self, index: int) -> Sampling:
        """The settings under which that token was recorded; empty for one that was scored."""
        return next((sampling for end, sampling in self.earlier_sampling if index < end), self.sampling)

    def as_message(self) -> dict[str, Any]:
        """This reply as a turn of the next prompt, with its ids, so that it isn't tokenised again."""
        said = list(self.tokens)
        while said and not (said[-1].text and said[-1].text.encode().endswith(said[-1].bytes)):
            said.pop()  # the end token, half a character, or what a stop string clipped
        message = {"role": "assistant", "content": self.text, "ids": self.known_ids[: len(said)]}
        if self.finish == "scored":  # someone else's words go on as they were given
            return message
        message["content"] = self.answer
        optional = {"reasoning_content": self.reasoning, "tool_calls": deepcopy(list(self.tool_calls))}
        return message | {name: value for name, value in optional.items() if value}

    def with_findings(self, *findings: Finding) -> "Trace":
        """With these fillings or attributions, which are then saved with it and shown in its page."""
        return replace(self, findings=reduce(with_finding, findings, self.findings))

    def without_quoted_context(self) -> "Trace":
        """Its attributions keep their figures, and lose the words of what came before it."""
        findings = (one.without_context() if isinstance(one, Attribution) else one for one in self.findings)
        return replace(self, findings=tuple(findings))

    def cut_at(self, length: int) -> "Trace":
        """Its first tokens, and what was found about those."""
        findings = tuple(finding for finding in self.findings if finding.end <= length)
        return replace(self, tokens=self.tokens[:length], findings=findings)

    def without_path(self) -> "Trace":
        """With no more of a model folder's path than its last part."""
        name = public_name(self.model)
        if name == self.model:
            return self
        return replace(self, model=name, notes=tuple(note.replace(self.model, name) for note in self.notes))

    def to_dict(self) -> dict[str, Any]:
        public = self.without_path()
        return {
            "version": FORMAT_VERSION,
            **{entry.name: getattr(public, entry.name) for entry in fields(self) if entry.name != "tokens"},
            "context_ids": list(self.context_ids),
            "labels": dict(self.labels),
            "rows": [[text, dict(labels)] for text, labels in self.rows],
            "sampling": dict(self.sampling),
            "earlier_sampling": [[end, dict(sampling)] for end, sampling in self.earlier_sampling],
            "scoring": dict(self.scoring),
            "notes": list(public.notes),
            "known_parts": self.known_parts and asdict(self.known_parts),
            "tool_calls": deepcopy(list(self.tool_calls)),
            "findings": _trace_reader().dump_python(self, mode="json", include={"findings"})["findings"],
            "text": self.text,
            **({"reasoning": self.reasoning, "answer": self.answer} if self.parts != Parts() else {}),
            "summary": asdict(self.summary),
            "tokens": [_token_to_dict(token, *span) for token, span in zip(self.tokens, self.offsets, strict=True)],
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Trace":
        check_version(data, "trace")
        with explaining_invalid("This trace is damaged"):
            return _trace_reader().validate_python(data)

    @staticmethod
    def from_logits(ids: Any, logits: Any, tokenizer: Any, *, model: str = "logits", alternatives: int = 5) -> "Trace":
        """A scored text from a forward pass of your own, in which `logits[i]` predicts `ids[i + 1]`."""
        from viz.backends.local.given_logits import trace_from_logits

        return trace_from_logits(ids, logits, tokenizer, model, alternatives)

    def to_html(self) -> str:
        """A self-contained page."""
        from viz.exports import to_html

        return to_html([self])

    def to_dataframe(self, by: str = "token", *, space_correction: bool = False) -> "DataFrame":
        """A row for each token, for each word, or for the whole text."""
        from viz.exports import to_dataframe

        return to_dataframe([self], by, space_correction=space_correction)

    def _repr_html_(self) -> str:
        from viz.exports import to_cell

        return to_cell([self])

    def __repr__(self) -> str:
        return f"Trace({self.text[:60]!r}, tokens={len(self.tokens)}, model={self.model!r})"


def check_version(data: object, kind: str, newest: int = FORMAT_VERSION) -> None:
    version = data.get("version") if isinstance(data, Mapping) else None
    if not isinstance(version, int):
        raise InputError(f"This is not a Tokenhue {kind}: it has no version.")
    if version > newest:
        raise InputError(f"This {kind} has format version {version}. Upgrade Tokenhue to open it.")


@cache
def _trace_reader() -> TypeAdapter[Trace]:
    return TypeAdapter(Trace)


def _candidate_to_dict(candidate: Candidate) -> dict[str, Any]:
    return {
        "id": candidate.id,
        "text": candidate.text,
        "bytes": list(candidate.bytes),
        "logit": candidate.logit,
        "logprob": candidate.logprob,
        "sampled_probability": candidate.sampled_probability,
        "cut_by": candidate.cut_by,
    }


def _token_to_dict(token: Token, start: int, end: int) -> dict[str, Any]:
    return _candidate_to_dict(token) | {
        "start": start,
        "end": end,
        "origin": token.origin,
        "rank": token.rank,
        "entropy": token.entropy,
        "space_logprob": token.space_logprob,
        "top": [_candidate_to_dict(candidate) for candidate in token.top],
    }
