"""Builds a reply from a server's chunks. Their text decides what is said; entries only add numbers to it."""

from collections import deque
from itertools import islice

from viz.core.reply import Reply
from viz.core.trace import Finish, Token
from viz.readers.responses.chunks import Chunk
from viz.readers.responses.entries import read_entry, unknown_token

_LOOK_AHEAD = 3  # entries
_FARTHEST_GAP = 2**16  # bytes of text with no entries


class Assembly:
    def __init__(self, reply: Reply, alternatives: int | None) -> None:
        self.reply = reply
        self.has_entries = False
        self._alternatives = alternatives
        self._text, self._place = b"", 0
        self._waiting: deque[Token] = deque()  # entries whose text hasn't come
        self._is_reasoning = False
        self._produced = 0

    def add(self, chunk: Chunk) -> None:
        tokens = [read_entry(entry, self._alternatives) for entry in chunk.entries]
        if chunk.produced is not None:
            if len(tokens) == 1 and chunk.produced > self._produced + 1 and not tokens[0].bytes.isascii():
                tokens = [unknown_token(tokens[0].bytes)]  # it carries the bytes of the tokens that got no entry
            self._produced = chunk.produced
        self.has_entries = self.has_entries or bool(tokens)
        self._waiting += tokens
        self._text, self._place = self._text[self._place :] + self._tagged(chunk).encode(errors="replace"), 0
        self._match(is_complete=False)
        if chunk.finish:
            self.close(chunk.finish)

    def close(self, finish: Finish) -> None:
        self._match(is_complete=True)
        end = self._waiting.pop() if self._waiting and finish == "eos" else None
        for token in self._waiting:
            if not token.text:  # half a character; the rest is text that the server held back
                self._emit(token)
        self._waiting.clear()
        if end and not self.reply.finish:
            self.reply.add(end, is_end=True)
        self.reply.close(finish)

    def _tagged(self, chunk: Chunk) -> str:
        """Reasoning goes back between the tags that the server took it from."""
        text = chunk.reasoning
        if chunk.reasoning and not self._is_reasoning:
            text, self._is_reasoning = f"<think>{text}", True
        if chunk.text and self._is_reasoning:
            text, self._is_reasoning = f"{text}</think>", False
        return text + chunk.text

    def _match(self, *, is_complete: bool) -> None:
        while self._waiting and self._place < len(self._text):
            data = self._waiting[0].bytes
            if self._text.startswith(data, self._place):
                self._emit(self._waiting.popleft())
                self._place += len(data)
            elif not is_complete and data.startswith(self._text[self._place : self._place + len(data)]):
                return
            elif (found := self._find_waiting()) > 0:
                self._emit_unknown(found)
            else:
                self._waiting.popleft()  # the server kept this token's text to itself
        self._emit_unknown(len(self._text))

    def _find_waiting(self) -> int:
        """Where the first waiting entry's text is, past some that has no entry."""
        first, *next_few = (token.bytes for token in islice(self._waiting, _LOOK_AHEAD))
        span = (self._place, self._place + _FARTHEST_GAP)
        found = self._text.find(b"".join([first, *next_few]), *span)
        if found < 0 and not any(data and self._text.startswith(data, self._place) for data in next_few):
            return self._text.find(first, *span)
        return found

    def _emit_unknown(self, end: int) -> None:
        if end > self._place:
            self._emit(unknown_token(self._text[self._place : end]))
            self._place = end

    def _emit(self, token: Token) -> None:
        if not self.reply.finish:
            self.reply.add(token)
