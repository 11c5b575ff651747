"""What every back end offers. A back end fills in the abstract methods; the public calls are written once, here."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from viz.backends.prompt import Message, Prefix, Prompt, check_prompt, check_text
from viz.backends.reply import Generation, Reply, Stream
from viz.backends.step import Step
from viz.errors import InputError
from viz.sampling import MAX_SEED, Settings
from viz.trace import Candidate, Trace

MAX_REPLIES = 8

# Called with what is going on and, where it is known, the share that is done.
Progress = Callable[[str, float | None], None]
CheckedPrompt = str | list[Message] | tuple[int, ...]
Result = TypeVar("Result")


@dataclass
class Scoring(Generation):
    """A text being scored, with the number of tokens it will have."""

    total: int


class Model(ABC):
    name: str
    revision: str | None
    arithmetic: str | None
    context_length: int | None

    def generate(self, prompt: Prompt, *, prefix: Prefix = (), **settings: Any) -> Trace:
        """Continue a string or a list of ids as it is, or answer a list of messages. See `Settings`."""
        return self.start(prompt, prefix=prefix, **settings).complete()[0]

    def generate_many(self, prompt: Prompt, count: int, *, prefix: Prefix = (), **settings: Any) -> list[Trace]:
        """Draw several replies in one batch. Reply i has the seed `seed + i`, and is what that seed gives alone."""
        return self.start(prompt, count, prefix=prefix, **settings).complete()

    def stream(self, prompt: Prompt, *, prefix: Prefix = (), **settings: Any) -> Stream:
        """As `generate`, a token at a time."""
        return Stream(self.start(prompt, prefix=prefix, **settings))

    def score(self, text: str, context: Prompt | None = None, bos: bool = False, *, alternatives: int = 5) -> Trace:
        """How likely was each token of `text`? The model sees `context` first, which isn't scored."""
        return self.start_scoring(text, context, bos, alternatives=alternatives).complete()[0]

    def inspect(self, trace: Trace, index: int) -> Step:
        """The full distribution from which `trace.tokens[index]` came; one past the end gives the next step's."""
        return run_to_end(self.start_inspecting(trace, index))

    def gave(self, trace: Trace) -> bool:
        """Whether the trace's numbers are this very model's."""
        return (trace.model, trace.revision, trace.arithmetic) == (self.name, self.revision, self.arithmetic)

    def start(self, prompt: Prompt, count: int = 1, *, prefix: Prefix = (), **options: Any) -> Generation:
        """Check the request and return its work, not yet begun."""
        settings = Settings.checked(options)
        if not 1 <= count <= MAX_REPLIES:
            raise InputError(f"Between 1 and {MAX_REPLIES} replies can be drawn at once, not {count}.")
        if not settings.max_tokens and not prefix:
            raise InputError("Bad setting: max_tokens must be at least 1, unless there is a prefix.")
        seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
        seeded = [settings.model_copy(update={"seed": (seed + row) % (MAX_SEED + 1)}) for row in range(count)]
        return self._start(check_prompt(prompt), [prefix] if isinstance(prefix, str) else prefix, seeded)

    def start_scoring(
        self, text: str, context: Prompt | None = None, bos: bool = False, *, alternatives: int = 5
    ) -> Scoring:
        if not isinstance(text, str) or not text:
            raise InputError("There is no text to score.")
        settings = Settings.checked({"alternatives": alternatives})
        return self._start_scoring(check_text(text), check_prompt(context) if context else None, bos, settings)

    @abstractmethod
    def start_inspecting(self, trace: Trace, index: int) -> Generator[None, None, Step]: ...

    @abstractmethod
    def describe(self, ids: Sequence[int]) -> list[Candidate]:
        """The bytes and text of each id, for example of a trace's `context_ids`."""

    @abstractmethod
    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation: ...

    @abstractmethod
    def _start_scoring(self, text: str, context: CheckedPrompt | None, bos: bool, settings: Settings) -> Scoring: ...

    def _header(self, **details: Any) -> Trace:
        return Trace(
            model=self.name, revision=self.revision, arithmetic=self.arithmetic, tokens=(), finish="length", **details
        )

    def _new_reply(self, settings: Settings, **details: Any) -> Reply:
        return Reply(self._header(sampling=settings.model_dump(mode="json"), **details), settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, arithmetic={self.arithmetic!r})"


def run_to_end(turns: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(turns)
    except StopIteration as end:
        result: Result = end.value
        return result
