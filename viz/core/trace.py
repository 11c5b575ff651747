"""The one record that generating, scoring and importing all yield, and its JSON form."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, reduce
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter
lazy from pandas import DataFrame

from viz.core.errors import InputError, explaining_invalid
from viz.core.findings import Finding, with_finding
from viz.core.model_names import public_name
from viz.core.parts import Parts, find_parts
from viz.core.summary import Summary, summarise
from viz.core.tokens import Logprob, Token, token_to_dict
lazy from viz.backends.local.given_logits import trace_from_logits
lazy from viz.exports import to_cell, to_dataframe, to_html

FORMAT_VERSION = 1
SAVED_RESPONSE = "saved response"  # in place of a server's kind

Finish = Literal["eos", "length", "stop", "context", "cancelled", "error", "unknown", "scored"]
Probabilities = Literal["raw", "tempered", "unknown"]  # a server may report them after temperature
Labels = dict[str, str | int]
Rows = tuple[tuple[str, Labels], ...]
Sampling = dict[str, bool | int | float | list[str] | dict[str, float] | None]

adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # each takes milliseconds to build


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
    prompt: str | tuple[dict[str, Any], ...] | None = None  # in their place, from a server that goes on by text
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
        return bisect_left([start for start, _ in self.offsets], self.parts.answer_start)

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

    def with_findings(self, *findings: Finding) -> Trace:
        """With these fillings or attributions, which are then saved with it and shown in its page."""
        return replace(self, findings=reduce(with_finding, findings, self.findings))

    def cut_at(self, length: int) -> Trace:
        """Its first tokens, and what was found about those."""
        findings = tuple(finding for finding in self.findings if finding.end <= length)
        return replace(self, tokens=self.tokens[:length], findings=findings)

    def without_path(self) -> Trace:
        """With no more of a model folder's path than its last part."""
        name = public_name(self.model)
        if name == self.model:
            return self
        return replace(self, model=name, notes=tuple(note.replace(self.model, name) for note in self.notes))

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            **adapter(Trace).dump_python(self.without_path(), mode="json", exclude={"tokens"}),
            "text": self.text,
            **({"reasoning": self.reasoning, "answer": self.answer} if self.parts != Parts() else {}),
            "summary": asdict(self.summary),
            "tokens": [token_to_dict(token, *span) for token, span in zip(self.tokens, self.offsets, strict=True)],
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Trace:
        return from_export(Trace, data)

    @staticmethod
    def from_logits(ids: Any, logits: Any, tokenizer: Any, *, model: str = "logits", alternatives: int = 5) -> Trace:
        """A scored text from a forward pass of your own, in which `logits[i]` predicts `ids[i + 1]`."""
        return trace_from_logits(ids, logits, tokenizer, model, alternatives)

    def to_html(self) -> str:
        """A self-contained page."""
        return to_html(self)

    def to_dataframe(self, by: str = "token", *, space_correction: bool = False) -> DataFrame:
        """A row for each token, for each word, or for the whole text."""
        return to_dataframe([self], by, space_correction=space_correction)

    def _repr_html_(self) -> str:
        return to_cell(self)

    def __repr__(self) -> str:
        return f"Trace({self.text[:60]!r}, tokens={len(self.tokens)}, model={self.model!r})"


def from_export[Kind](kind: type[Kind], data: object, name: str = "", newest: int = FORMAT_VERSION) -> Kind:
    """Checks its version, and then every field. Derived fields, such as a summary, are ignored."""
    name = name or kind.__name__.lower()
    version = data.get("version") if isinstance(data, Mapping) else None
    if not isinstance(version, int):
        raise InputError(f"This is not a Tokenhue {name}: it has no version.")
    if version > newest:
        raise InputError(f"This {name} has format version {version}. Upgrade Tokenhue to open it.")
    with explaining_invalid(f"This {name} is damaged"):
        checked: Kind = adapter(kind).validate_python(data)
    return checked
