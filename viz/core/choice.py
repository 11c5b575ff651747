"""Options put to a model after a prompt, and how it shares its probability among them. A minimal pair has no prompt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from viz.core.errors import InputError
from viz.core.prompt import Prompt, words_in
from viz.core.tokens import Candidate
from viz.core.trace import FORMAT_VERSION, Labels, Trace, from_export
lazy from viz.exports import to_cell, to_dataframe

MAX_OPTIONS = 100
CHOICE_ALTERNATIVES = 10  # so that the list has room for something besides the options


@dataclass(frozen=True)
class Question:
    """`options` are texts, or texts by name. `answer` is the right one's name or text, in any case."""

    prompt: Prompt | None
    options: Sequence[str] | Mapping[str, str]
    answer: str | None = None
    labels: Labels = field(default_factory=dict)
    is_pair: bool = False  # whole sentences, of which the answer should be the likelier
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.options, str) or not 2 <= len(self.options) <= MAX_OPTIONS:
            raise InputError(f"Give a list of 2 to {MAX_OPTIONS} options.")
        texts = list(self.texts.values())
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError("Every option needs some text.")
        if len(set(texts)) < len(self.options) and not self.is_pair:
            raise InputError("Two of the options are the same.")
        if not (self.prompt or self.is_pair):
            raise InputError("The options need a prompt.")
        if self.answer is not None and self.right is None:
            raise InputError(f"The answer “{self.answer!s:.40}” is none of the options: {', '.join(self.texts):.200}.")

    @property
    def texts(self) -> Mapping[str, str]:
        return self.options if isinstance(self.options, Mapping) else {option: option for option in self.options}

    @property
    def right(self) -> str | None:
        """The answer's name."""
        if self.answer is None or self.answer in self.texts:
            return self.answer
        wanted = str(self.answer).strip().casefold()
        for spellings in ({name: name for name in self.texts}, self.texts):
            if found := [name for name, spelling in spellings.items() if spelling.strip().casefold() == wanted]:
                return found[0]
        return None

    def answered(self, traces: Sequence[Trace]) -> Choice:
        return Choice(dict(zip(self.texts, traces, strict=True)), words_in(self.prompt), self.right, self.is_pair)


@dataclass(frozen=True, repr=False)
class Choice:
    options: dict[str, Trace]  # by name
    prompt: str = ""  # its words, for people to read
    answer: str | None = None
    is_pair: bool = False

    @property
    def labels(self) -> Labels:
        return next(iter(self.options.values())).labels

    @property
    def is_partial(self) -> bool:
        return any(trace.is_partial for trace in self.options.values())

    @cached_property
    def logprobs(self) -> dict[str, float]:
        """Of each option. One with which another starts, such as "1" beside "10", doesn't get that one's share."""
        totals = {name: sum(token.logprob or 0 for token in trace.tokens) for name, trace in self.options.items()}
        if self.is_pair:
            return totals
        ids = {name: trace.ids for name, trace in self.options.items()}
        own: dict[str, float] = {}
        for name in sorted(ids, key=lambda name: -len(ids[name])):
            longer = (other for other in own if ids[other][: len(ids[name])] == ids[name] != ids[other])
            left = 1 - sum(math.exp(min(own[other] - totals[name], 0)) for other in longer)
            own[name] = totals[name] + math.log(max(left, 1e-9))  # float32 can't tell less than that from nothing
        return {name: own[name] for name in totals}

    @cached_property
    def _total_logprob(self) -> float:
        return float(np.logaddexp.reduce(list(self.logprobs.values())))

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """Each option's share. They sum to 1."""
        return {name: math.exp(logprob - self._total_logprob) for name, logprob in self.logprobs.items()}

    @property
    def covered(self) -> float:
        """The probability that the model goes on with any of the options."""
        return min(math.exp(self._total_logprob), 1.0)

    @property
    def chosen(self) -> str:
        return max(self.logprobs, key=self.logprobs.__getitem__)

    @property
    def is_correct(self) -> bool | None:
        """A tie is wrong."""
        if self.answer is None:
            return None
        return all(self.logprobs[self.answer] > other for name, other in self.logprobs.items() if name != self.answer)

    @cached_property
    def rather(self) -> Candidate | None:
        """The likeliest first token with which no option starts."""
        firsts = [trace.tokens[0] for trace in self.options.values() if trace.tokens]
        others = (row for first in firsts[:1] for row in first.top if not any(map(row.is_same_token, firsts)))
        return None if self.is_pair else next(others, None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "kind": "choice",
            "prompt": self.prompt,
            "answer": self.answer,
            "is_pair": self.is_pair,
            "probabilities": None if self.is_partial else self.probabilities,
            "covered": None if self.is_partial else self.covered,
            "options": {name: trace.to_dict() for name, trace in self.options.items()},
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Choice:
        choice = from_export(Choice, data)
        if len(choice.options) < 2 or choice.answer not in (None, *choice.options):
            raise InputError("This choice is damaged: it lacks some of its options.")
        return choice

    def to_dataframe(self, by: str = "text") -> DataFrame:
        return to_dataframe([self], by)

    def _repr_html_(self) -> str:
        return to_cell(self)

    def __repr__(self) -> str:
        shares = {name: round(share, 4) for name, share in self.probabilities.items()}
        return f"Choice({shares}, covered={self.covered:.4g})"
