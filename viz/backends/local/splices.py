"""Stretches of a chat whose ids are settled beforehand. They pass through the chat template as placeholders.

There are two kinds: the model's own earlier replies, and text that looks like a control token.
"""

import re
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from viz.backends.local.template import render, with_reasoning_apart
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.probes import QUESTION
from viz.core.parts import find_parts
from viz.core.prompt import Message
from viz.core.tokens import shared_length

_WORD = re.compile(r" ?\S+")


class _Written:
    """What a model wrote, as ids and as text."""

    def __init__(self, vocabulary: Vocabulary, ids: Sequence[int]) -> None:
        texts = vocabulary.spell(ids)
        self.text = "".join(texts)
        self._ids = list(ids)
        self._offsets = list(accumulate(map(len, texts), initial=0))

    def within(self, start: int, end: int) -> tuple[int, int, list[int]]:
        """The whole tokens in that stretch of the text: where they start and end, and their ids."""
        first = bisect_left(self._offsets, start)
        end = self._offsets[bisect_right(self._offsets, end) - 1]
        ids = self._ids[first : bisect_left(self._offsets, end)]
        return (self._offsets[first], end, ids) if ids else (start, start, [])


class Splices:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._mark = secrets.token_hex(8)
        self._ids: list[list[int]] = []
        self._as_written: list[tuple[str, list[int]]] = []  # a reply's marks and calls, should the template write them

    def protect(self, messages: Sequence[Message]) -> list[Message]:
        shared = {"tools": tuple(map(self._json_as_text, messages[-1].tools))} if messages else {}
        split = (with_reasoning_apart(self._vocabulary, message) for message in messages)
        return [message.model_copy(update=self._protected_fields(message) | shared) for message in split]

    def encode(self, rendered: str) -> list[int]:
        for text, own in self._as_written:
            rendered = rendered.replace(text, self._placeholder(own), 1)
        first, *rest = re.split(rf"{self._mark}\[(\d+)\]", rendered)
        ids = self._vocabulary.encode(first)
        for number, text in zip(rest[::2], rest[1::2], strict=True):
            ids += self._ids[int(number)] + self._vocabulary.encode_continuation(text)
        return ids

    def _protected_fields(self, message: Message) -> dict[str, Any]:
        as_text = self._json_as_text if message.role == "tool" else self._as_text
        fields = {name: as_text(getattr(message, name)) for name in ("content", "reasoning", "name", "tool_call_id")}
        fields["tool_calls"] = tuple(map(self._json_as_text, message.tool_calls))
        written = _Written(self._vocabulary, message.ids)
        if not written.text:
            return fields
        is_whole = message.content.startswith(written.text)
        if not (is_whole or message.reasoning or message.tool_calls or find_parts(written.text).answer_start):
            return fields  # it has been edited since
        if not self._survives_template(message):
            return fields
        if not is_whole:
            return fields | self._splice_parts(message, written)
        rest = self._as_text(message.content[len(written.text) :])
        return fields | {"content": self._placeholder(list(message.ids)) + rest}

    def _splice_parts(self, reply: Message, written: _Written) -> dict[str, str]:
        """The reasoning and the answer each keep their ids. So does the whole, if the template writes it alike."""
        parts = find_parts(written.text, bool(reply.reasoning))
        fields, outline, place = {}, "", 0
        for name, expected_at in (("reasoning", parts.reasoning_start), ("content", parts.answer_start)):
            if not (text := getattr(reply, name)):
                continue
            found = (written.text.find(text, origin) for origin in (max(place, expected_at), place))
            at = next((at for at in found if at >= 0), max(place, expected_at))  # a stop string may have clipped it
            start, end, ids = written.within(at, at + shared_length(written.text[at:], text))
            spliced = self._placeholder(ids) if ids else ""
            fields[name] = self._as_text(text[: start - at]) + spliced + self._as_text(text[end - at :])
            outline, place = outline + written.text[place:start] + spliced, end
        if reply.tool_calls or self._mark in outline:
            self._as_written.append((outline + written.text[place:], list(reply.ids)))
        if reply.tool_calls:
            calls = written.text[max(place, parts.answer_start) :].lstrip()
            start, end, ids = written.within(len(written.text) - len(calls), len(written.text))
            self._as_written += [(written.text[start:end], ids)] if ids else []
        return fields

    def _placeholder(self, ids: list[int]) -> str:
        self._ids.append(ids)
        return f"{self._mark}[{len(self._ids) - 1}]"

    def _literal(self, text: str) -> str:
        return self._placeholder(self._vocabulary.encode_continuation(text, literal=True))

    def _lookalikes(self, text: str) -> list[str]:
        return [token for token in self._vocabulary.control_tokens if token in text] if text else []

    def _as_text(self, content: str) -> str:
        if not (lookalikes := self._lookalikes(content)):
            return content

        def literal(stretch: re.Match[str]) -> str:
            return self._literal(stretch[0]) if any(token in stretch[0] for token in lookalikes) else stretch[0]

        # Whole words are set aside, so that they split as they would in plain text.
        spaced = any(character.isspace() for token in lookalikes for character in token)
        return (re.compile(r".+", re.DOTALL) if spaced else _WORD).sub(literal, content)

    def _json_as_text(self, value: Any) -> Any:
        """Only the control token itself is set aside, as a template may have to escape what is around it."""
        if isinstance(value, dict):
            return {self._json_as_text(key): self._json_as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._json_as_text, value))
        if isinstance(value, str):
            for token in self._lookalikes(value):
                value = value.replace(token, self._literal(token))
        return value

    def _survives_template(self, reply: Message) -> bool:
        """Some templates trim a reply or cut it at a mark; then the template's version is the right one."""
        originals = {name: text for name in ("content", "reasoning") if (text := getattr(reply, name))}
        marked = reply.model_copy(update={name: self._mark + name for name in originals})
        after = [] if reply.reasoning or reply.tool_calls else [QUESTION]  # a later question would hide reasoning
        with_marks, plain = (
            render(self._vocabulary, [QUESTION, one, *after], add_generation_prompt=bool(after))
            for one in (marked, reply)
        )
        for name, text in originals.items():
            with_marks = with_marks.replace(self._mark + name, text)
        return with_marks == plain
