"""Builds a reply token by token: bytes become text, and stop strings end it."""

import codecs
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace

from viz.core.errors import TokenhueError, first_line
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.tokens import Token
from viz.core.trace import Finish, Trace

# Work that yields after each short slice, so that the caller can show progress, stop, or let others run.
Work = Generator[None]

FAILURE_NOTE = "This failed: "
DOUBT_NOTE = "This may not be whole: "
ALL_REASONING_NOTE = "This reply is all reasoning: it ended before any answer."
_GO_ON = " Continue it, or raise the length limit (max_tokens)."


class Detokenizer:
    """Gives each token its share of the text: none until a token ends on a whole character."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pending_text = ""

    @property
    def inside_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def spell(self, data: bytes) -> str:
        self.pending_text += self._decoder.decode(data)
        if self.inside_character:
            return ""
        text, self.pending_text = self.pending_text, ""
        return text


class Reply:
    """A trace in the making. `tokens` only grows, and a token in it never changes."""

    def __init__(self, metadata: Trace, settings: Settings, *, drop_space: bool = False) -> None:
        """`drop_space`: the first token starts with a space that the tokenizer added."""
        self._drop_space = drop_space
        self.metadata = metadata
        self.settings = settings
        self.tokens: list[Token] = []
        self.finish: Finish | None = None
        self.drawn = 0
        self.steps: deque[tuple[int, Step]] | None = None  # a comparison's queue of full distributions, by token index
        self.parse: Callable[[Trace], Trace] | None = None  # finds the finished reply's parts
        self._held: list[Token] = []  # may yet turn out to start a stop string, or are half a character
        self._detokenizer = Detokenizer()
        self._first_draw = self._last_draw = 0.0

    def __len__(self) -> int:
        return len(self.tokens) + len(self._held)

    @property
    def tokens_per_second(self) -> float | None:
        """From the first drawn token to the last, so reading the prompt doesn't count."""
        seconds = self._last_draw - self._first_draw
        return (self.drawn - 1) / seconds if seconds else None

    @property
    def trace(self) -> Trace:
        return replace(self.metadata, tokens=tuple(self.tokens), finish=self.finish or "cancelled")

    @property
    def written(self) -> str:
        """All its text so far, with what is still held back."""
        return "".join(token.text for token in self.tokens) + self._held_text()

    def add_notes(self, *notes: str, in_place_of: str = "") -> None:
        kept = tuple(note for note in self.metadata.notes if note != in_place_of)
        self.metadata = replace(self.metadata, notes=tuple(dict.fromkeys(kept + notes)))

    def keep(self, token: Token) -> None:
        """Take over a token of an earlier reply as it is. It doesn't end this one."""
        self._hold(token)
        self._release()

    def add(self, token: Token, *, is_end: bool = False) -> None:
        if token.origin == "sampled":
            self.drawn += 1
            self._last_draw = time.perf_counter()
            self._first_draw = self._first_draw or self._last_draw
        if is_end:
            self.close("eos")
            self.tokens.append(replace(token, text=""))
            return
        searched = len(self._held_text())
        self._hold(token)
        text = self._held_text()
        found = [text.find(stop, max(0, searched - len(stop) + 1)) for stop in self.settings.stop]
        if starts := [start for start in found if start >= 0]:
            self._clip(min(starts))
            self.close("stop")
        else:
            self._release()

    def close(self, finish: Finish) -> None:
        if self.finish:
            return
        if self._detokenizer.pending_text:  # whole characters that were waiting for a half one to complete
            self._held[-1] = replace(self._held[-1], text=self._detokenizer.pending_text)
        self.tokens += self._held
        self._held = []
        self.finish = finish
        trace = self.parse(self.trace) if self.parse else self.trace
        self.metadata = replace(self.metadata, known_parts=trace.known_parts, tool_calls=trace.tool_calls)
        is_step = self.drawn <= 1
        if finish in ("length", "context", "eos") and not is_step and trace.is_all_reasoning:
            self.add_notes(ALL_REASONING_NOTE + (_GO_ON if finish == "length" else ""))

    def _hold(self, token: Token) -> None:
        text = self._detokenizer.spell(token.bytes[1:] if self._drop_space and not len(self) else token.bytes)
        self._held.append(token if text == token.text else replace(token, text=text))

    def _held_text(self) -> str:
        return "".join(token.text for token in self._held)

    def _clip(self, length: int) -> None:
        for index, token in enumerate(self._held):
            self._held[index] = replace(token, text=token.text[: max(length, 0)])
            length -= len(token.text)

    def _release(self) -> None:
        """Let go of the whole characters before the first place where a stop string may be starting."""
        if self._detokenizer.inside_character:
            return
        text = self._held_text()
        stops = self.settings.stop
        doubtful = (start for start in range(len(text)) if any(stop.startswith(text[start:]) for stop in stops))
        safe = next(doubtful, None) if stops else None
        count = len(self._held)
        if safe is not None:
            count = length = 0
            for index, token in enumerate(self._held):
                length += len(token.text)
                if token.text and length <= safe:
                    count = index + 1
        self.tokens += self._held[:count]
        del self._held[:count]


@dataclass
class Generation:
    """Replies being made together. Each `next(work)` does a little of the work."""

    replies: list[Reply]
    work: Work

    def cancel(self, finish: Finish = "cancelled") -> None:
        self.work.close()
        for reply in self.replies:
            reply.close(finish)

    def fail(self, error: BaseException) -> None:
        """End the work. Each unfinished reply keeps the cause, as its last note. An interrupt only cancels them."""
        if not isinstance(error, Exception):
            self.cancel()
            return
        note = f"{FAILURE_NOTE}{error if isinstance(error, TokenhueError) else first_line(error)}"
        for reply in self.replies:
            if not reply.finish:
                reply.add_notes(note)
        self.cancel("error")

    def advance(self) -> bool:
        """Does a little of the work, or returns False if none is left. An error carries the traces so far."""
        try:
            next(self.work)
        except StopIteration:
            return False
        except TokenhueError as error:
            self.fail(error)
            error.traces = self.traces
            raise
        return True

    def complete(self) -> list[Trace]:
        while self.advance():
            pass
        return self.traces

    @property
    def traces(self) -> list[Trace]:
        return [reply.trace for reply in self.replies]


class _Growth:
    """Unlike a plain `object`, it can be referred to weakly."""


class Stream(Iterator[Token]):
    """The tokens of one reply as they come. `trace` holds all that has come so far."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._reply = generation.replies[0]
        self._given = 0
        self._growth = _Growth()

    def __next__(self) -> Token:
        while self._given == len(self._reply.tokens) or self._reply.finish:
            if not self._generation.advance():
                break
        if self._given == len(self._reply.tokens):
            raise StopIteration
        self._given += 1
        return self._reply.tokens[self._given - 1]

    @property
    def trace(self) -> Trace:
        is_growing, trace = not self._reply.finish, self._reply.trace
        if is_growing:
            vars(trace)["_growth"] = self._growth  # no field: it isn't compared, saved, or kept by `replace`
        return trace

    def close(self) -> None:
        self._generation.cancel()
