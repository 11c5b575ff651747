"""A model put back at one place of a trace, to try other futures and other pasts."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from viz.backends.windows import window_start
from viz.core.errors import InputError
from viz.core.reply import Generation, Reply
from viz.core.settings import Settings
from viz.core.tokens import Candidate, Token
from viz.core.trace import Trace

type Task[Result] = Generator[None, None, Result]  # yields after each short slice, and ends with a result
Path = tuple[Candidate, ...]  # tokens that follow the place


@dataclass
class Fork:
    """What can follow a path."""

    options: Iterator[Candidate]  # likeliest first; one that ends the text has no bytes
    ending: float  # the probability of all tokens that end the word before them


@dataclass
class Removal:
    logprob: float  # of the selection
    instead: str


class Replay(ABC):
    """The place is before `trace.tokens[start]`, and the selection runs from there to `end`."""

    lists_all_options = True
    paths_at_once, most_paths = 12, 240

    def __init__(self, trace: Trace, start: int, end: int, context_length: int | None) -> None:
        self.trace, self.start, self.end = trace, start, end
        self.selection = trace.tokens[start:end]
        place = len(trace.context_ids) + start
        # Of a text that was scored in windows, the model sees what it saw for the last selected token.
        self.first_seen = window_start(place + end - start - 1, context_length)
        if self.first_seen and self.first_seen >= place:
            raise InputError("This selection is too long for the model's context. Select less.")
        self.room = context_length and context_length - (place - self.first_seen)  # for tokens after the place
        settled = start
        while settled and not trace.tokens[settled - 1].text:
            settled -= 1
        # What a reply from here must open with: at least the start of a character that the place lies inside.
        self.kept = trace.tokens[settled:start]

    @abstractmethod
    def go_on(self, rows: Sequence[Token], settings: Settings) -> Generation:
        """A greedy reply for each row. It has the `kept` tokens, the row, and then what was drawn."""

    @abstractmethod
    def forks(self, paths: Sequence[Path]) -> Task[list[Fork]]:
        """Each path is empty, or one that was asked about before with one more token."""

    def _new_reply(self, settings: Settings) -> Reply:
        reply = Reply(self.trace, settings)
        for token in self.kept:
            reply.keep(token)
        return reply


class ScoringReplay(Replay):
    """One that can also score the selection. Spans are places in `seen`."""

    can_mask = False

    @cached_property
    def seen(self) -> list[int]:
        """All that the model sees, to the end of the selection."""
        return self.trace.ids_before(self.end)[self.first_seen :]

    @abstractmethod
    def spell(self) -> Task[list[str]]:
        """The text of each id in `seen`."""

    @abstractmethod
    def logprob(self) -> Task[float]:
        """Of the selection, worked out as `without` does it."""

    @abstractmethod
    def without(self, span: range, settings: Settings) -> Task[Removal]:
        """Really takes the span out, and reads what follows it again."""

    def masked(self, spans: Sequence[range]) -> Iterator[list[float]]:
        """With `can_mask`: the selection's log-probability when it can't attend to each span, a few at a time."""
        raise NotImplementedError
