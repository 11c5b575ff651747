"""Builds a reply from a server's chunks. Their text decides what is said; entries only add numbers to it."""

import re
from collections import deque
from itertools import islice

from viz.core.reply import DOUBT_NOTE, FAILURE_NOTE, Reply
from viz.core.trace import Token
from viz.readers.responses.chunk import Chunk, Ending
from viz.readers.responses.entries import read_entries, respelled, unknown_token
from viz.readers.responses.spelling import OF_PART_OF_CHARACTER, Spelling, vocabulary_spelling

_LOOK_AHEAD = 3  # entries
_FARTHEST_GAP = 2**16  # bytes of text with no entries
_END_TOKEN = re.compile(rb"|<\|[\w.-]+\|>|</s>|<eos>|<end_of_turn>")


class Assembly:
    def __init__(self, reply: Reply, alternatives: int | None) -> None:
        self.reply = reply
        self.has_entries = False
        self._alternatives = alternatives
        self._text, self._place = b"", 0
        self._waiting: deque[Token] = deque()  # entries whose text hasn't come
        self._spelling: Spelling | None = None
        self._is_reasoning = self._has_text = False
        self._produced = 0
        self._left_out, self._left_out_note = 0, ""

    def add(self, chunk: Chunk) -> None:
        tokens = read_entries(chunk.entries, self._alternatives)
        if chunk.produced is not None:
            if len(tokens) == 1 and chunk.produced > self._produced + 1 and not tokens[0].bytes.isascii():
                tokens = [unknown_token(tokens[0].bytes)]  # it carries the bytes of the tokens that got no entry
            self._produced = chunk.produced
        self.has_entries = self.has_entries or bool(tokens)
        text, answer = self._tagged(chunk).encode(errors="replace"), chunk.text.encode(errors="replace")
        if chunk.reasoning and answer and b"".join(token.bytes for token in tokens).startswith(answer):
            self._take([], text.removesuffix(answer))  # else words that the reasoning shares would get their numbers
            text = answer
        self._take(tokens, text)
        if chunk.ending:
            self.close(chunk.ending)

    def close(self, ending: Ending) -> None:
        if self.reply.finish:
            return
        end = self.settle(ending)
        if self.reply.finish:  # at a stop string
            return
        if ending.cause:
            self.reply.add_notes((FAILURE_NOTE if ending.finish == "error" else DOUBT_NOTE) + ending.cause)
        if end:
            self.reply.add(end, is_end=True)
        self.reply.close(ending.finish)

    def settle(self, ending: Ending) -> Token | None:
        """Deal with the entries that still wait, as no more text will come. Returns the end token, if there is one."""
        self._match(is_complete=True)
        # The server made a tool call of these tokens, or only the entries were kept: they spell the text.
        are_the_text = ending.is_tool_call or not self._has_text
        if are_the_text:
            self._find_spelling(b"")
        end = None
        if self._waiting and ending.finish == "eos":
            is_end = not are_the_text or _END_TOKEN.fullmatch(self._waiting[-1].bytes)
            end = self._waiting.pop() if is_end else None
        while self._waiting:
            token = self._waiting.popleft()
            if are_the_text or not token.text:  # the second: half a character
                self._emit(token)
            else:
                self._leave_out(token)
        return end

    def _tagged(self, chunk: Chunk) -> str:
        """Reasoning goes back between the tags that the server took it from."""
        text = chunk.reasoning
        if chunk.reasoning and not self._is_reasoning:
            text, self._is_reasoning = f"<think>{text}", True
        if chunk.text and self._is_reasoning:
            text, self._is_reasoning = f"{text}</think>", False
        return text + chunk.text

    def _take(self, tokens: list[Token], text: bytes) -> None:
        self._waiting += [respelled(token, self._spelling) for token in tokens] if self._spelling else tokens
        self._text, self._place = self._text[self._place :] + text, 0
        if text:
            self._find_spelling(self._text)
            if not self._has_text:
                self._drop_opening_space()
            self._has_text = True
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
