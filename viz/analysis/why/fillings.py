"""What else a word or a phrase could have been: a best-first search through the tree of tokens, in batches.

A filling is all the text from the place to the end of as many words as stand there. No filling is the start of
another, as each includes that its last word ends, so their probabilities add up to at most 1.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from viz.analysis.why.places import replay_at, whole_words
from viz.backends.model import Model
from viz.backends.replay import Fork, Path
from viz.core.errors import InputError
from viz.core.findings import Filling, Fillings
from viz.core.phrases import ends_word, may_go_on, whole_characters, word_spans
from viz.core.reply import Work
from viz.core.tokens import Candidate
from viz.core.trace import Trace

MAX_WORDS, MAX_ROWS = 12, 100
_NEGLIGIBLE = 1e-3  # a spelling with less than this share of its text's probability isn't followed
_OPTIONS_AT_ONCE = 32


@dataclass(eq=False)
class _Node:
    path: Path
    data: bytes
    probability: float
    is_own: bool = False  # spelled as in the trace


@dataclass
class _Parent:
    node: _Node
    options: Iterator[Candidate]
    bound: float  # no option that is left gives a likelier child


class FillingSearch:
    def __init__(self, model: Model, trace: Trace, start: int, end: int, count: int = 8) -> None:
        start, end, self._words = whole_words(trace, start, end)
        if self._words > MAX_WORDS:
            raise InputError(f"This is {self._words:,} words. Select a word, or a phrase of at most {MAX_WORDS}.")
        if not 1 <= count <= MAX_ROWS:
            raise InputError(f"Between 1 and {MAX_ROWS} fillings can be listed, not {count}.")
        self._replay, self._count = replay_at(model, trace, start, end), count
        self._own_text = self._cut(b"".join(token.bytes for token in self._replay.selection))[0]
        self._found: defaultdict[str, float] = defaultdict(float)
        self._waiting = [_Node((), b"", 1.0, is_own=True)]
        self._parents: list[_Parent] = []
        self._asked, self._budget = 0, self._replay.most_paths * max(count // 8, 1)
        self._is_settled = False
        self.work = self._search()

    @property
    def share_done(self) -> float:
        """At worst: most searches end long before their limit."""
        return min(self._asked / self._budget, 1)

    @property
    def finding(self) -> Fillings:
        texts = self._likeliest(self._count)
        rows = [Filling(text, min(self._found[text], 1.0), text == self._own_text) for text in texts]
        if self._own_text not in texts:
            rows.append(Filling(self._own_text, self._found.get(self._own_text), is_chosen=True))
        return Fillings(
            start=self._replay.start,
            end=self._replay.end,
            text=self._own_text,
            rows=tuple(rows),
            is_settled=self._is_settled,
            is_lower_bound=not self._replay.lists_all_options,
        )

    def _search(self) -> Work:
        while batch := self._next_batch():
            forks = yield from self._replay.forks([node.path for node in batch])
            self._asked += len(batch)
            for node, fork in zip(batch, forks, strict=True):
                self._waiting.remove(node)
                self._expand(node, fork)
            yield

    def _next_batch(self) -> list[_Node]:
        """The paths that could still change the list. The trace's own is followed to its end whatever it costs."""
        while True:
            floors, bar = self._floors()
            has_grown = self._take_options(floors, bar)
            wanted = [node for node in self._waiting if node.is_own or node.probability > floors.get(node.data, bar)]
            if wanted or not has_grown:
                break
        self._is_settled = not wanted
        if self._asked >= self._budget:
            return [node for node in wanted if node.is_own]

        def priority(node: _Node) -> tuple[bool, int, float]:
            """Until the list is full the search dives, as a beam search does: only whole fillings set a bar."""
            return node.is_own, 0 if bar else min(len(node.path), self._deepest), node.probability

        return heapq.nlargest(self._replay.paths_at_once, wanted, key=priority)

    @property
    def _deepest(self) -> int:
        """Past this many tokens, a dive has probably fallen into a word that never ends."""
        return len(self._replay.selection) + 3 * self._words

    def _likeliest(self, count: int) -> list[str]:
        return heapq.nlargest(count, self._found, key=self._found.__getitem__)

    def _floors(self) -> tuple[dict[bytes, float], float]:
        """The probability that a path must pass: the last row's, or a lower one on the way to a text that is known."""
        best = self._likeliest(2 * self._count)
        bar = self._found[best[self._count - 1]] if len(best) >= self._count else 0.0
        floors: dict[bytes, float] = {}
        for text in [*best, self._own_text]:
            probability, data = self._found.get(text, 0), text.encode()
            if probability and (probability > bar / 2 or text == self._own_text):
                for length in range(len(data) + 1):
                    floors[data[:length]] = min(floors.get(data[:length], 1), _NEGLIGIBLE * probability)
        return floors, bar

    def _take_options(self, floors: dict[bytes, float], bar: float) -> bool:
        """Makes children of the options that may matter. Returns whether there were any."""
        has_grown = False
        for parent in self._parents:
            floor = floors.get(parent.node.data, bar)
            for _ in range(_OPTIONS_AT_ONCE):
                if parent.bound <= floor:
                    break
                has_grown, option = True, next(parent.options, None)
                parent.bound = self._add(parent.node, option) if option else 0
        return has_grown

    def _expand(self, node: _Node, fork: Fork) -> None:
        options, (text, state) = fork.options, self._cut(node.data)
        if state == "open":
            self._record(text, node.probability * fork.ending)
            options = (option for option in options if not ends_word(option.bytes))
        if node.is_own and len(node.path) < len(self._replay.selection):
            own = self._replay.selection[len(node.path)]
            self._add(node, own, is_own=True)
            options = (option for option in options if not _is_same(option, own))
        self._parents.append(_Parent(node, options, node.probability))

    def _add(self, parent: _Node, option: Candidate, *, is_own: bool = False) -> float:
        node = _Node(
            (*parent.path, option), parent.data + option.bytes, parent.probability * (option.probability or 0), is_own
        )
        text, state = self._cut(node.data)
        if state == "whole" or not option.bytes:
            self._record(text, node.probability)
        elif node.probability and len(node.path) <= (self._replay.room or len(node.path)):
            self._waiting.append(node)
        return node.probability

    def _record(self, text: str, probability: float) -> None:
        if probability:
            self._found[text] += probability

    def _cut(self, data: bytes) -> tuple[str, Literal["short", "open", "whole"]]:
        """The text as far as the last word. It is "open" if it has all its words, and the last may go on."""
        text, is_halfway = whole_characters(data)
        words = word_spans(text)
        if len(words) < self._words:
            return text, "short"
        end = words[self._words - 1][1]
        if end < len(text) or not may_go_on(text):
            return text[:end], "whole"
        return text, "short" if is_halfway else "open"


def _is_same(option: Candidate, own: Candidate) -> bool:
    """A second request may give a slightly other probability, so where a server gave no ids the bytes decide."""
    return option.bytes == own.bytes if None in (option.id, own.id) else option.id == own.id
