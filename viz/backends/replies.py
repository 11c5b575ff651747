"""Finds the assistant's tokens in a conversation, whatever its chat template makes of it.

Few templates mark them, and many render a turn differently once others follow it. So the whole conversation is encoded
twice more, with every question replaced by "1" and then by "2". Where those two differ, a question stood; between such
places lie a reply and the template's own words, which a short probe shows.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from viz.core.errors import InputError
from viz.core.parts import PROMPT_END_TOKENS, starts_in_reasoning
from viz.core.prompt import Message, Role
from viz.core.tokens import shared_length

Encode = Callable[[list[Message], bool], list[int]]  # the flag adds the prompt for a next reply
_CallEnds = dict[tuple[bool, bool], int]  # the last id of a reply before a tool's, by whether it has calls, and words
_ASKING = ("user", "tool")
_NOT_FOUND = "The replies can't be told apart from the rest in what the model's chat template makes of these messages."


class Prompted(NamedTuple):
    """A reply in a conversation, after all that the model sees before it."""

    place: int
    context_ids: tuple[int, ...]
    ids: list[int]
    dropped_messages: int


class _Frame(NamedTuple):
    """What a template puts around a reply's words."""

    opening: list[int]  # from the question on
    end_of_turn: int | None
    rest: list[int]  # up to the next question, or to the conversation's end


class PlacedReply(NamedTuple):
    """A conversation's last reply, and all that comes before it."""

    context_ids: list[int]
    ids: list[int]
    has_end_of_turn: bool
    starts_in_reasoning: bool | None
    notes: tuple[str, ...] = ()
    dropped_messages: int = 0


class ReplyFinder:
    def __init__(self, encode: Encode, is_control: Callable[[int], bool]) -> None:
        self._encode = encode
        self._is_control = is_control

    def spans(self, messages: list[Message], ids: list[int]) -> dict[int, range]:
        """By each assistant message's place, its share of `ids`: reasoning, calls and end-of-turn token included."""
        outline = _asking_only("1", messages)
        skeleton = self._encode(outline, False)
        marks = _differences(skeleton, self._encode(_asking_only("2", messages), False))
        questions = [place for place, message in enumerate(messages) if message.role in _ASKING]
        if len(marks) != len(questions):
            raise InputError(_NOT_FOUND)
        mark_of = dict(zip(questions, marks, strict=True))
        starts = self._starts(outline, skeleton, mark_of)
        bounds = mark_of | starts
        limits = {place: bounds[following] for place, following in pairwise(sorted(bounds))}
        haystack, spans, found = _as_text(ids), {}, 0
        call_ends: _CallEnds = {}
        for place, start in starts.items():
            reply = skeleton[start : limits.get(place)]
            reply = reply[: self._length(reply, outline, place, call_ends)]
            opening = skeleton[_after_mark(mark_of.get(place - 1), start) : start]
            found = haystack.find(_as_text(opening + reply), found)
            if found < 0:
                raise InputError(_NOT_FOUND)
            found += len(opening)
            spans[place] = range(found, found + len(reply))
            found += len(reply)
        return spans

    def last_reply(self, messages: list[Message], spell: Callable[[list[int]], str]) -> PlacedReply:
        ids = self._encode(messages, False)
        span = self.spans(messages, ids)[len(messages) - 1]
        if not span:
            raise InputError(_NOT_FOUND)
        context, own = ids[: span.start], ids[span.start : span.stop]
        is_open = starts_in_reasoning(messages, spell(context[-PROMPT_END_TOKENS:]))
        return PlacedReply(context, own, self._is_control(own[-1]), is_open)

    def _starts(self, outline: list[Message], skeleton: list[int], mark_of: dict[int, int]) -> dict[int, int]:
        """A reply starts where the skeleton parts from the prompt that would ask for it."""
        starts, tails = {}, {}
        for place, message in enumerate(outline):
            if message.role != "assistant":
                continue
            if (mark := mark_of.get(place - 1)) is None:  # a greeting, or a second reply in a row
                greeting = [Message(role="assistant", content="1")]
                prompt = self._encode(outline[:place], True) if place else self._encode(greeting, False)
                starts[place] = shared_length(prompt, skeleton)
                continue
            role = outline[place - 1].role
            if role not in tails:
                prompt = self._encode(outline[:place], True)
                tails[role] = prompt[_last_place(prompt, skeleton[mark]) :]
            length = shared_length(tails[role], skeleton[mark:])
            if length < len(tails[role]):  # at the end of a prompt, white space may make other tokens
                length = max(length, shared_length(self._before_question.opening, skeleton[mark:]))
            starts[place] = mark + length
        return starts

    def _length(self, stretch: list[int], outline: list[Message], place: int, call_ends: _CallEnds) -> int:
        """Of the reply with which `stretch` starts."""
        following = outline[place + 1].role if place + 1 < len(outline) else None
        frame = self._before_question if following else self._at_end
        end_of_turn = frame.end_of_turn
        if following == "tool" and end_of_turn is not None:  # a call may end with a token of its own
            form = (bool(outline[place].tool_calls), bool(outline[place].content))
            if form not in call_ends:
                called = self._encode(outline[: place + 1], False)
                call_ends[form] = called[-1 - shared_length(called[::-1], self._at_end.rest[::-1])]
            end_of_turn = call_ends[form]
        if following and end_of_turn in stretch:
            return _last_place(stretch, end_of_turn) + 1
        return len(stretch) - shared_length(stretch[::-1], frame.rest[::-1])

    @cached_property
    def _at_end(self) -> _Frame:
        return self._frame(["user", "assistant"])

    @cached_property
    def _before_question(self) -> _Frame:
        return self._frame(["user", "assistant", "user"])

    def _frame(self, roles: list[Role]) -> _Frame:
        one, two = (self._encode([Message(role=role, content=digit) for role in roles], False) for digit in "12")
        marks = [*_differences(one, two), len(one)]
        if len(marks) <= len(roles):
            raise InputError(_NOT_FOUND)
        after = one[marks[1] + 1 : marks[2]]
        first = next((place for place, token_id in enumerate(after) if self._is_control(token_id)), None)
        opening = one[marks[0] : marks[1]]
        return _Frame(opening, None, after) if first is None else _Frame(opening, after[first], after[first + 1 :])


def _asking_only(digit: str, messages: list[Message]) -> list[Message]:
    return [one.model_copy(update={"content": digit}) if one.role in _ASKING else one for one in messages]


def _differences(one: list[int], other: list[int]) -> list[int]:
    if len(one) != len(other):
        raise InputError(_NOT_FOUND)
    return [place for place in range(len(one)) if one[place] != other[place]]


def _after_mark(mark: int | None, start: int) -> int:
    """From where the ids before a reply are the same in the real conversation. The first may merge with a question."""
    return start - 1 if mark is None else min(mark + 2, start)


def _last_place(ids: list[int], wanted: int) -> int:
    if wanted not in ids:
        raise InputError(_NOT_FOUND)
    return len(ids) - 1 - ids[::-1].index(wanted)


def _as_text(ids: Sequence[int]) -> str:
    """A character for each id, so that `str.find` can search them."""
    return "".join(map(chr, ids))
