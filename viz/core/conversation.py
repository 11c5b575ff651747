"""A conversation is a tree of turns. Nothing in it is overwritten: a retry, an edit or a branch is a new sibling."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field, JsonValue

from viz.core.errors import InputError
from viz.core.packing import PackedTrace
from viz.core.prompt import Message, Role
from viz.core.sharing import TraceReader, TraceWriter
from viz.core.tokens import Token
from viz.core.trace import Trace, from_export

CONVERSATION_VERSION = 2
MAX_TURNS = 5000
_MESSAGE_FIELDS = ("reasoning_content", "tool_calls", "tool_call_id", "name")  # in a turn's `extras`


def new_id() -> str:
    return secrets.token_hex(8)


def _automatic_title(turns: list[Turn]) -> str:
    openings = (" ".join(turn.content[:200].split())[:60] for turn in turns if turn.role == "user")
    return next(filter(None, openings), "")


@dataclass(eq=False, kw_only=True)
class Turn:
    id: str = field(default_factory=new_id)
    parent: str | None
    role: Role
    content: str = ""
    record: Trace | PackedTrace | None = field(default=None, repr=False)  # still packed, if it came from the store
    system: str = ""  # the system prompt that this turn was written under
    batch: str | None = None  # shared by replies that were drawn together
    tokens_per_second: float | None = None
    stepping: bool = False  # being built by hand, a token at a time
    extras: dict[str, Any] = field(default_factory=dict)  # any JSON; it is saved and exported as it is
    is_open: bool = False  # still being written

    @property
    def trace(self) -> Trace | None:
        return self.record.trace if isinstance(self.record, PackedTrace) else self.record

    @trace.setter
    def trace(self, trace: Trace) -> None:
        self.record = trace

    @property
    def model(self) -> str:
        """Whose numbers the trace holds, if there is one. Nothing is decoded."""
        return self.record.model if self.record else ""

    @property
    def is_damaged(self) -> bool:
        """Its saved trace can't be read, so only `content` is left."""
        return self.record is not None and self.trace is None

    @property
    def text(self) -> str:
        """All that it says, for when it has no trace: a message that was brought in may have reasoning and calls."""
        return self._text_besides("", self.content)

    @property
    def left_out(self) -> str:
        """The reasoning and calls that its trace lacks, as the chat template has no place for them."""
        return self._text_besides(self.record.text, "") if self.record and self.extras else ""

    def _text_besides(self, shown: str, content: str) -> str:
        reasoning = str(self.extras.get("reasoning_content", "")).strip()
        unshown = [function for function in self._functions("tool_calls") if str(function.get("name")) not in shown]
        calls = [json.dumps(function, ensure_ascii=False) for function in unshown]
        return "\n\n".join(filter(None, ("" if reasoning in shown else reasoning, content, *calls)))

    @property
    def tool_names(self) -> list[str]:
        """Of the tools that were brought in with it."""
        return [str(function.get("name", "?")) for function in self._functions("tools")]

    def _functions(self, key: str) -> list[dict[str, Any]]:
        """`extras` may have come from a file, so its shape can't be relied on."""
        listed = self.extras.get(key)
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        return [entry["function"] if isinstance(entry.get("function"), dict) else entry for entry in entries]

    def set_trace(self, trace: Trace) -> None:
        """The trace now says all of it. Its prompt is the turns before it, so that isn't kept again."""
        self.trace, self.content = replace(trace, prompt=None) if trace.prompt else trace, trace.text
        self.extras = {name: value for name, value in self.extras.items() if name not in _MESSAGE_FIELDS}

    def as_message(self, model: str) -> dict[str, Any]:
        given = {name: self.extras[name] for name in _MESSAGE_FIELDS if name in self.extras}
        message = {"role": self.role, "content": self.content} | given
        if given or self.role != "assistant" or not self.record:
            return message
        if self.record.text.strip() != self.content.strip():  # it was scored amid the chat template's own marks
            return message
        message |= self.record.as_message()
        if self.model != model:
            message.pop("ids", None)
        return message


class _ExportedTurn(BaseModel, allow_inf_nan=False):
    id: str
    parent: str | None
    role: Role
    content: str = ""
    trace: Any = None
    system: str = ""
    batch: str | None = None
    tokens_per_second: float | None = None
    stepping: bool = False
    extras: dict[str, JsonValue] = {}


class _Exported(BaseModel):
    title: str
    title_is_typed: bool | None = None  # version 1 doesn't say
    leaf: str | None
    turns: Annotated[list[_ExportedTurn], Field(max_length=MAX_TURNS)]


@dataclass(eq=False, kw_only=True)
class Conversation:
    id: str = field(default_factory=new_id)
    owner: str
    typed_title: str = ""
    updated: float = field(default_factory=time.time)
    leaf: str | None = None  # the last turn of the branch on show
    turns: dict[str, Turn] = field(default_factory=dict)  # oldest first

    @property
    def title(self) -> str:
        """Unless the user typed one, the start of the branch on show."""
        return self.typed_title or _automatic_title(self.path(self.leaf))

    def adopt_title(self, title: str) -> None:
        """For version 1, which doesn't say if a title was typed. Its own came from the oldest message."""
        self.typed_title = "" if title == _automatic_title(list(self.turns.values())) else title

    @property
    def tools(self) -> Any:
        """Those that it was brought in with, on every branch."""
        return next((turn.extras["tools"] for turn in list(self.turns.values()) if "tools" in turn.extras), None)

    def to_dict(self) -> dict[str, Any]:
        writer = TraceWriter()
        turns = [
            {name: getattr(turn, name) for name in _ExportedTurn.model_fields}
            | {"trace": turn.trace and writer.write(turn.id, turn.trace)}
            for turn in list(self.turns.values())
        ]
        return {
            "version": CONVERSATION_VERSION,
            "kind": "conversation",
            "title": self.title,
            "title_is_typed": bool(self.typed_title),
            "leaf": self.leaf,
            "turns": turns,
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Conversation:
        """A copy with new ids and no owner yet."""
        exported = from_export(_Exported, data, "conversation", CONVERSATION_VERSION)
        conversation, reader = Conversation(owner=""), TraceReader()
        renamed: dict[str | None, str | None] = {None: None}
        for turn in exported.turns:
            if turn.parent not in renamed:
                raise InputError("This conversation is damaged: a message answers one that isn't there.")
            trace = None if turn.trace is None else reader.read(turn.id, turn.trace)
            plain = turn.model_dump(exclude={"id", "parent", "trace"})
            renamed[turn.id] = conversation.add(Turn(parent=renamed[turn.parent], record=trace, **plain)).id
        conversation.leaf = renamed.get(exported.leaf) or conversation.leaf
        if exported.title_is_typed is None:
            conversation.adopt_title(exported.title[:200])
        elif exported.title_is_typed:
            conversation.typed_title = exported.title[:200]
        return conversation

    def turn(self, turn_id: str) -> Turn:
        if turn_id not in self.turns:
            raise InputError("That message isn't in this conversation. Reload the page.")
        return self.turns[turn_id]

    def add(self, turn: Turn) -> Turn:
        if turn.parent:
            check_finished(self.turn(turn.parent))
        if len(self.turns) >= MAX_TURNS:
            raise InputError(f"A conversation holds at most {MAX_TURNS:,} messages. Start a new chat.")
        self.turns[turn.id] = turn
        self.leaf = turn.id
        return turn

    def add_messages(self, messages: Sequence[Message], system: str) -> None:
        """Below the branch on show. The first keeps their tools."""
        tools = {"tools": list(messages[0].tools)} if messages[0].tools else {}
        for message in messages:
            extras = {name: value for name, value in message.to_dict().items() if name in _MESSAGE_FIELDS} | tools
            self.add(Turn(parent=self.leaf, role=message.role, content=message.content, system=system, extras=extras))
            tools = {}

    def remove(self, turn_id: str) -> list[Turn]:
        """Take out that turn and all below it. If they were on show, their newest neighbour takes their place."""
        removed = self.subtree(turn_id)
        parent = removed[0].parent
        was_on_show = any(turn.id == self.leaf for turn in removed)
        if was_on_show:
            self.leaf = parent  # at once, as another thread may be reading it
        for turn in reversed(removed):
            del self.turns[turn.id]
        if was_on_show:
            self.leaf = self.subtree(parent)[-1].id if parent else next(reversed(self.turns), None)
        return removed

    def give_new_id(self, turn: Turn) -> None:
        old, turn.id = turn.id, new_id()
        self.turns = {one.id: one for one in list(self.turns.values())}
        self.leaf = turn.id if self.leaf == old else self.leaf
        for child in self.children().get(old, ()):
            child.parent = turn.id

    def ancestry(self, turn_id: str | None) -> Iterator[Turn]:
        """That turn, its parent, and so on."""
        while turn_id:
            turn = self.turn(turn_id)
            yield turn
            turn_id = turn.parent

    def path(self, turn_id: str | None) -> list[Turn]:
        return list(self.ancestry(turn_id))[::-1]

    def subtree(self, turn_id: str) -> list[Turn]:
        """That turn and all below it, oldest first."""
        below: dict[str | None, Turn] = {turn_id: self.turn(turn_id)}
        for turn in list(self.turns.values()):
            if turn.parent in below:
                below[turn.id] = turn
        return list(below.values())

    def children(self) -> dict[str | None, list[Turn]]:
        children: dict[str | None, list[Turn]] = {}
        for turn in list(self.turns.values()):
            children.setdefault(turn.parent, []).append(turn)
        return children

    def show(self, turn_id: str) -> None:
        """Put on show the newest branch through this turn."""
        self.leaf = self.subtree(turn_id)[-1].id

    def traces(self) -> list[Trace]:
        """The branch on show, labelled. A message that was never scored is one token of unknown probability."""
        traces = []
        for number, turn in enumerate(self.path(self.leaf), 1):
            whole = Token(id=None, text=turn.text, bytes=turn.text.encode(), origin="given")
            trace = turn.trace or Trace(model="", finish="scored", tokens=(whole,))
            traces.append(replace(trace, labels={"turn": number, "role": turn.role}))
        return traces

    def with_prompt(self, turn: Turn, trace: Trace) -> Trace:
        """That turn's trace, with the messages that it answered if a server recorded no ids for them."""
        if trace.context_ids or not trace.server:
            return trace
        return replace(trace, prompt=tuple(self.messages(turn.parent, turn.system, trace.model)))

    def messages(self, turn_id: str | None, system: str, model: str, then: Turn | None = None) -> list[dict[str, Any]]:
        """The prompt for whatever follows that turn, or follows `then`, a message to be added below it.

        A reply with no answer and no calls is left out. The user's messages on either side become one, as many
        templates demand that roles alternate.
        """
        messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
        turns = self.path(turn_id)
        if then:
            turns.append(then)
        follows_blank = False
        for turn in turns:
            message = turn.as_message(model)
            is_blank = turn.role == "assistant" and not message["content"].strip() and "tool_calls" not in message
            if follows_blank and turn.role == "user" and messages and messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n\n{turn.content}"
            elif not is_blank:
                messages.append(message)
            follows_blank = is_blank
        if messages and (tools := self.tools):
            messages[0]["tools"] = tools
        return messages


def check_finished(turn: Turn) -> None:
    if turn.is_open:
        raise InputError("That reply is still being written. Wait for it, or stop it.")
