"""Builds a reply from a server's chunks. Their text decides what is said; entries only add numbers to it."""

import json
import re
from collections import deque
from dataclasses import replace
from itertools import accumulate, islice

from viz.core.parts import ANY_MARK, find_parts
from viz.core.reply import DOUBT_NOTE, FAILURE_NOTE, Reply
from viz.core.tokens import Token
from viz.readers.responses.calls import CallPiece, joined_calls
from viz.readers.responses.chunk import Chunk, Ending
from viz.readers.responses.entries import read_entries, respelled, unknown_token
from viz.readers.responses.spelling import OF_PART_OF_CHARACTER, Spelling, vocabulary_spelling

_LOOK_AHEAD = 3  # entries
_LONGEST_MARK = 12  # entries
_FARTHEST_GAP = 2**16  # bytes of text with no entries
_END_TOKEN = re.compile(rb"|<\|[\w.-]+\|>|</s>|<eos>|<end_of_turn>|<\|tool_response>")


class Assembly:
    def __init__(self, reply: Reply, alternatives: int | None) -> None:
        self.reply = reply
        self.has_text = self.has_entries = False
        self._alternatives = alternatives
        self._text, self._place = b"", 0
        self._waiting: deque[Token] = deque()  # entries whose text hasn't come
        self._spelling: Spelling | None = None
        self._is_reasoning = False  # in a field of its own
        self._calls: list[CallPiece] = []
        self._produced = 0
        self._left_out, self._left_out_note = 0, ""

    def add(self, chunk: Chunk) -> None:
        tokens = read_entries(chunk.entries, self._alternatives)
        if chunk.produced is not None:
            if len(tokens) == 1 and chunk.produced > self._produced + 1 and not tokens[0].bytes.isascii():
                tokens = [unknown_token(tokens[0].bytes)]  # it carries the bytes of the tokens that got no entry
            self._produced = chunk.produced
        self.has_entries = self.has_entries or bool(tokens)
        self._calls += chunk.calls
        reasoning, text = chunk.reasoning.encode(errors="replace"), chunk.text.encode(errors="replace")
        if self.has_text and not self._is_reasoning:  # a reply has one reasoning, at its start
            reasoning, text = b"", reasoning + text
        if reasoning:
            count = _reasoning_count(tokens, reasoning, text)
            self._take_reasoning(tokens[:count], reasoning)
            tokens = tokens[count:]
        self._wait(tokens)
        if text and self._is_reasoning:
            self._end_reasoning(text)
        self._take(text)
        if chunk.ending:
            self.close(chunk.ending)

    def close(self, ending: Ending) -> None:
        if self.reply.finish:
            return
        end = self._settle(ending)
        if self.reply.finish:  # at a stop string
            return
        if ending.cause:
            self.reply.add_notes((FAILURE_NOTE if ending.finish == "error" else DOUBT_NOTE) + ending.cause)
        if end:
            self.reply.add(end, is_end=True)
        self.reply.close(ending.finish)

    def _settle(self, ending: Ending) -> Token | None:
        """Deal with the entries that still wait, as no more text will come. Returns the end token, if there is one."""
        self._match(is_complete=True)
        # The server made a tool call of these tokens, or only the entries were kept: they spell the text.
        are_the_text = ending.is_tool_call or bool(self._calls) or not self.has_text
        if are_the_text:
            self._find_spelling(b"")
        if self._is_reasoning and are_the_text:
            self._end_reasoning(b"")
        elif self._is_reasoning:
            self._emit_marks(b"")
        end = None
        if self._waiting and ending.finish == "eos":
            is_end = not are_the_text or _END_TOKEN.fullmatch(self._waiting[-1].bytes)
            end = self._waiting.pop() if is_end else None
        self._record_calls()
        while self._waiting:
            token = self._waiting.popleft()
            if are_the_text or not token.text:  # the second: half a character
                self._emit(token)
            else:
                self._leave_out(token)
        return end

    def _take_reasoning(self, tokens: list[Token], text: bytes) -> None:
        self._wait(tokens)
        if not self._is_reasoning:
            self._is_reasoning = True
            self.reply.metadata = replace(self.reply.metadata, starts_in_reasoning=True)
            self._emit_marks(text)
        self._take(text)

    def _end_reasoning(self, answer: bytes) -> None:
        self._match(is_complete=True)
        self._emit_marks(answer)
        self._is_reasoning, written = False, self.reply.written
        parts = replace(find_parts(written, starts_in_reasoning=True), answer_start=len(written))
        self.reply.metadata = replace(self.reply.metadata, known_parts=parts)

    def _emit_marks(self, next_text: bytes) -> None:
        """A server's text lacks the marks around reasoning, and often the space beside them. Its entries may not."""

        def is_left_out(spelled: str) -> bool:
            marks = spelled if next_text[:1].isspace() else spelled.rstrip()
            return bool(spelled) and (not marks or bool(ANY_MARK.fullmatch(marks)))

        spelled = accumulate(token.bytes.decode(errors="replace") for token in islice(self._waiting, _LONGEST_MARK))
        for _ in range(max((count for count, text in enumerate(spelled, 1) if is_left_out(text)), default=0)):
            self._emit(self._waiting.popleft())

    def _record_calls(self) -> None:
        """They start here. With no entries to spell them, they are shown as JSON."""
        calls, self._calls = joined_calls(self._calls), []
        if not calls or self.reply.finish:
            return
        parts = replace(self.reply.trace.parts, calls_start=len(self.reply.written))
        self.reply.metadata = replace(self.reply.metadata, known_parts=parts, tool_calls=calls)
        if not self._waiting:
            lines = (json.dumps(call["function"], ensure_ascii=False) for call in calls)
            self._emit(unknown_token("\n".join(lines).encode()))

    def _wait(self, tokens: list[Token]) -> None:
        self._waiting += [respelled(token, self._spelling) for token in tokens] if self._spelling else tokens

    def _take(self, text: bytes) -> None:
        self._text, self._place = self._text[self._place :] + text, 0
        if text:
            self._find_spelling(self._text)
            if not self.has_text:
                self._drop_opening_space()
            self.has_text = True
        self._match(is_complete=False)

    def _find_spelling(self, text: bytes) -> None:
        if not self._spelling and (found := vocabulary_spelling([token.bytes for token in self._waiting], text)):
            self._spelling, self._waiting = found, deque(respelled(token, found) for token in self._waiting)

    def _drop_opening_space(self) -> None:
        """A SentencePiece model's first token has a space that its text lacks."""
        first = self._waiting[0].bytes if self._waiting else b""
        if first.startswith(b" ") and not self._text.startswith(b" ") and self._text.startswith(first[1:]):
            self._waiting[0] = respelled(self._waiting[0], lambda data: first[1:] if data == first else data)

    def _match(self, *, is_complete: bool) -> None:
        while self._waiting and self._place < len(self._text):
            data = self._waiting[0].bytes
            if token := self._as_in_text(self._waiting[0]):
                self._waiting.popleft()
                self._emit(token)
                self._place += len(token.bytes)
            elif not is_complete and data.startswith(self._text[self._place : self._place + len(data)]):
                return
            elif (found := self._find_waiting()) > 0:
                self._emit_unknown(found)
            else:
                self._leave_out(self._waiting.popleft())  # the server kept this token's text to itself
        self._emit_unknown(len(self._text))

    def _as_in_text(self, token: Token) -> Token | None:
        if self._text.startswith(token.bytes, self._place):
            return token
        for spelling in OF_PART_OF_CHARACTER:
            if self._text.startswith(spelling(token.bytes), self._place):
                return respelled(token, spelling)
        return None

    def _find_waiting(self) -> int:
        """Where the first waiting entry's text is, past some that has no entry."""
        first, *next_few = (token.bytes for token in islice(self._waiting, _LOOK_AHEAD))
        span = (self._place, self._place + _FARTHEST_GAP)
        found = self._text.find(b"".join([first, *next_few]), *span)
        if found < 0 and not any(data and self._text.startswith(data, self._place) for data in next_few):
            return self._text.find(first, *span)
        return found

    def _leave_out(self, token: Token) -> None:
        if self.reply.finish:
            return
        self._left_out += 1
        note = (
            f"{self._left_out:,} of the server's log-probabilities matched nothing in its text and were left out, "
            f"so the statistics cover only the rest. The last was for {token.bytes.decode(errors='replace')[:40]!r}."
        )
        self.reply.add_notes(note, in_place_of=self._left_out_note)
        self._left_out_note = note

    def _emit_unknown(self, end: int) -> None:
        if end > self._place:
            self._emit(unknown_token(self._text[self._place : end]))
            self._place = end

    def _emit(self, token: Token) -> None:
        if not self.reply.finish:
            self.reply.add(token)


def _reasoning_count(tokens: list[Token], reasoning: bytes, answer: bytes) -> int:
    """How many of a chunk's entries come before its answer. Some servers give entries for the answer alone."""
    if not answer:
        return len(tokens)
    spelled = b"".join(token.bytes for token in tokens)
    boundary = spelled.rfind(answer)
    if boundary < 0:
        boundary = spelled.index(reasoning) + len(reasoning) if reasoning in spelled else 0
    return sum(end <= boundary for end in accumulate(len(token.bytes) for token in tokens))
