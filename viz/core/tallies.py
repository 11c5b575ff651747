"""A data set's figures, gathered one result at a time, so that none of the results has to be kept."""

import heapq
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.errors import InputError, name_of_text
from viz.core.results import Result
from viz.core.trace import Trace

_WORST = 10
_CALIBRATION_BINS = 10
_LEAD_IN = 8  # tokens that are quoted before one of the worst


def _ratio(total: float, count: float) -> float | None:
    return total / count if count else None


class HighLoss(NamedTuple):
    loss: float
    item: str
    text: str  # its scored tokens


class LossTally:
    def __init__(self) -> None:
        self.items = self.tokens = 0
        self.highest: list[HighLoss] = []
        self._nats = 0.0

    def add(self, trace: Trace) -> None:
        self.items += 1
        if (loss := trace.summary.loss) is not None:
            scored = [token for token in trace.tokens if token.logprob is not None]
            self.tokens += len(scored)
            self._nats += loss * len(scored)
            entry = HighLoss(loss, name_of_text(trace.labels), "".join(token.text for token in scored))
            self.highest = heapq.nlargest(_WORST, [*self.highest, entry])

    @property
    def loss(self) -> float | None:
        """Over all scored tokens, so a long text weighs more."""
        return _ratio(self._nats, self.tokens)


@dataclass
class Accuracy:
    items: int = 0
    correct: int = 0
    summed_confidence: float = 0

    def add(self, choice: Choice) -> None:
        self.items += 1
        self.correct += bool(choice.is_correct)
        self.summed_confidence += choice.probabilities[choice.chosen]

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.correct, self.items)

    @property
    def confidence(self) -> float | None:
        """The mean share of the chosen option."""
        return _ratio(self.summed_confidence, self.items)


class ChoiceTally:
    def __init__(self, group_by: str | None = None) -> None:
        self.group_by = group_by
        self.items = 0
        self.are_pairs = False
        self.answered = Accuracy()
        self.groups = defaultdict[str, Accuracy](Accuracy)
        self.calibration = [Accuracy() for _ in range(_CALIBRATION_BINS)]  # by the chosen option's share
        self._covered = 0.0
        self._rather = Counter[bytes]()
        self._rather_probability = defaultdict[bytes, float](float)

    def add(self, choice: Choice) -> None:
        self.items += 1
        self.are_pairs = choice.is_pair
        self._covered += choice.covered
        if choice.rather:
            self._rather[choice.rather.bytes] += 1
            self._rather_probability[choice.rather.bytes] += choice.rather.probability or 0
        if choice.answer is None:
            return
        self.answered.add(choice)
        share = choice.probabilities[choice.chosen]
        self.calibration[min(int(share * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)].add(choice)
        if self.group_by:
            if self.group_by not in choice.labels:
                raise InputError(f"There is no column “{self.group_by}”, only: {', '.join(choice.labels):.200}.")
            self.groups[str(choice.labels[self.group_by])].add(choice)

    @property
    def accuracy(self) -> float | None:
        return self.answered.accuracy

    @property
    def covered(self) -> float | None:
        return None if self.are_pairs else _ratio(self._covered, self.items)

    @property
    def calibration_error(self) -> float | None:
        """The mean gap between confidence and accuracy, over the bins, each weighed by its items."""
        return _ratio(sum(abs(one.correct - one.summed_confidence) for one in self.calibration), self.answered.items)

    @property
    def rather(self) -> list[tuple[bytes, int, float]]:
        """The commonest of the choices' `rather`, each with its count and its mean probability in those items."""
        return [(data, count, self._rather_probability[data] / count) for data, count in self._rather.most_common(3)]


class WorstToken(NamedTuple):
    size: float  # its KL or, where there is none, its difference either way
    item: str
    position: int
    after: str
    text: str
    difference: float
    kl: float | None


class DriftTally:
    def __init__(self) -> None:
        self.items = self.tokens = 0
        self.kl_is_lower_bound = False
        self.worst: list[WorstToken] = []
        self.notes: dict[str, None] = {}  # of the comparisons, each once
        self._divergences = array("f")  # all are kept, for an exact percentile
        self._agreements = Counter[bool]()
        self._bits_a = self._bits_b = 0.0
        self._bytes = 0

    def add(self, comparison: Comparison) -> None:
        self.items += 1
        self.kl_is_lower_bound |= comparison.kl_is_lower_bound
        self.notes |= dict.fromkeys(comparison.notes)
        self._divergences.extend(kl for kl in comparison.kl if kl is not None)
        self._agreements.update(comparison.top1_agreements)
        summary = comparison.summary
        self.tokens += summary.a.tokens
        if summary.a.bits_per_byte is not None and summary.b.bits_per_byte is not None:
            self._bytes += comparison.compared_bytes
            self._bits_a += summary.a.bits_per_byte * comparison.compared_bytes
            self._bits_b += summary.b.bits_per_byte * comparison.compared_bytes
        self.worst = heapq.nlargest(_WORST, [*self.worst, *_tokens_of(comparison)], key=lambda token: token.size)

    @property
    def mean_kl(self) -> float | None:
        return _ratio(math.fsum(self._divergences), len(self._divergences))

    @property
    def p99_kl(self) -> float | None:
        return float(np.percentile(self._divergences, 99)) if self._divergences else None

    @property
    def max_kl(self) -> float | None:
        return max(self._divergences, default=None)

    @property
    def top1_agreement(self) -> float | None:
        return _ratio(self._agreements[True], self._agreements.total())

    @property
    def bits_per_byte_a(self) -> float | None:
        return _ratio(self._bits_a, self._bytes)

    @property
    def bits_per_byte_b(self) -> float | None:
        return _ratio(self._bits_b, self._bytes)

    @property
    def bits_per_byte_change(self) -> float | None:
        """Above 0 where B predicts the texts worse."""
        return _ratio(self._bits_b - self._bits_a, self._bytes)


def _tokens_of(comparison: Comparison) -> Iterable[WorstToken]:
    """The difference is that of all the token's character, or of all the stretch where two tokenizers cut it apart."""
    item, tokens = name_of_text(comparison.a.labels), comparison.a.tokens
    for stretch in comparison.stretches:
        if stretch.difference is None:
            continue
        start = stretch.a.start
        after = "".join(token.text for token in tokens[max(start - _LEAD_IN, 0) : start])
        if not comparison.kl:
            yield WorstToken(abs(stretch.difference), item, start + 1, after, stretch.text, stretch.difference, None)
        for position, kl in enumerate(comparison.kl[start : stretch.a.stop], start + 1):
            if kl is not None:
                yield WorstToken(kl, item, position, after, stretch.text, stretch.difference, kl)


class Tally:
    """Takes results of any kind. The part for their kind has the figures."""

    def __init__(self, group_by: str | None = None) -> None:
        self.losses, self.choices, self.drift = LossTally(), ChoiceTally(group_by), DriftTally()

    def add(self, result: Result) -> None:
        """An unfinished result doesn't count."""
        if result.is_partial:
            return
        if isinstance(result, Comparison):
            self.drift.add(result)
        elif isinstance(result, Choice):
            self.choices.add(result)
        else:
            self.losses.add(result)


def tally(results: Iterable[Result], group_by: str | None = None) -> LossTally | ChoiceTally | DriftTally:
    """The figures for a data set: the loss of traces, the accuracy of choices, or the drift in comparisons."""
    whole = Tally(group_by)
    for result in results:
        whole.add(result)
    return next((part for part in (whole.drift, whole.choices) if part.items), whole.losses)
