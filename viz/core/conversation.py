"""A conversation is a tree of turns. Nothing in it is overwritten: a retry, an edit or a branch is a new sibling."""

import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field, FiniteFloat, TypeAdapter

from viz.core.errors import InputError, explaining_invalid
from viz.core.prompt import Role
from viz.core.trace import FORMAT_VERSION, Token, Trace, check_version

MAX_TURNS = 5000


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False, kw_only=True)
class Turn:
    id: str = field(default_factory=new_id)
    parent: str | None
    role: Role
    content: str = ""
    trace: Trace | None = None
    system: str = ""  # the system prompt that this turn was written under
    batch: str | None = None  # shared by replies that were drawn together
    tokens_per_second: FiniteFloat | None = None
    stepping: bool = False  # being built by hand, a token at a time
    is_open: bool = False  # still being written

    def to_dict(self) -> dict[str, Any]:
        saved = {name: value for name, value in vars(self).items() if name != "is_open"}
        return saved | {"trace": self.trace and self.trace.to_dict()}

    def set_trace(self, trace: Trace) -> None:
        self.trace, self.content = trace, trace.text

    def as_message(self, model: str) -> dict[str, Any]:
        if self.role == "assistant" and self.trace and self.trace.model == model:
            return self.trace.as_message()
        return {"role": self.role, "content": self.content}


@dataclass(eq=False, kw_only=True)
class Conversation:
    id: str = field(default_factory=new_id)
    owner: str
    title: str = ""
    updated: float = field(default_factory=time.time)
    leaf: str | None = None  # the last turn of the branch on show
    turns: dict[str, Turn] = field(default_factory=dict)  # oldest first

    def to_dict(self) -> dict[str, Any]:
        turns = [turn.to_dict() for turn in list(self.turns.values())]
        return {
            "version": FORMAT_VERSION,
            "kind": "conversation",
            "title": self.title,
            "leaf": self.leaf,
            "turns": turns,
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Conversation":
        """A copy with new ids and no owner yet."""
        check_version(data, "conversation")
        with explaining_invalid("This conversation is damaged"):
            turns = TypeAdapter[list[Turn]](Annotated[list[Turn], Field(min_length=1)]).validate_python(
                data.get("turns")
            )
            title, leaf = TypeAdapter(tuple[str, str]).validate_python((data.get("title"), data.get("leaf")))
        conversation = Conversation(owner="", title=title[:200])
        renamed: dict[str | None, str | None] = {None: None}
        for turn in turns:
            if turn.parent not in renamed:
                raise InputError("This conversation is damaged: a message answers one that isn't there.")
            renamed[turn.id] = conversation.add(
                replace(turn, id=new_id(), parent=renamed[turn.parent], is_open=False)
            ).id
        conversation.leaf = renamed.get(leaf, conversation.leaf)
        return conversation

    def turn(self, turn_id: str) -> Turn:
        if turn_id not in self.turns:
            raise InputError("That message isn't in this conversation. Reload the page.")
        return self.turns[turn_id]

    def add(self, turn: Turn) -> Turn:
        if turn.parent and self.turn(turn.parent).is_open:
            raise InputError("That reply is still being written. Wait for it, or stop it.")
        if len(self.turns) >= MAX_TURNS:
            raise InputError(f"A conversation holds at most {MAX_TURNS:,} messages. Start a new chat.")
        self.turns[turn.id] = turn
        self.leaf = turn.id
        if turn.role == "user":
            self.title = self.title or " ".join(turn.content[:200].split())[:60]
        return turn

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

    def children(self) -> dict[str | None, list[Turn]]:
        children: dict[str | None, list[Turn]] = {}
        for turn in list(self.turns.values()):
            children.setdefault(turn.parent, []).append(turn)
        return children

    def show(self, turn_id: str) -> None:
        """Put on show the newest branch through this turn."""
        below = {self.turn(turn_id).id}
        self.leaf = turn_id
        for turn in list(self.turns.values()):
            if turn.parent in below:
                below.add(turn.id)
                self.leaf = turn.id

    def traces(self) -> list[Trace]:
        """The branch on show, labelled. A message that was never scored is one token of unknown probability."""
        traces = []
        for number, turn in enumerate(self.path(self.leaf), 1):
            whole = Token(id=None, text=turn.content, bytes=turn.content.encode(), origin="given")
            trace = turn.trace or Trace(model="", finish="scored", tokens=(whole,))
            traces.append(replace(trace, labels={"turn": number, "role": turn.role}))
        return traces

    def messages(self, turn_id: str | None, system: str, model: str) -> list[dict[str, Any]]:
        """The prompt for whatever follows that turn."""
        opening = [{"role": "system", "content": system}] if system else []
        return opening + [turn.as_message(model) for turn in self.path(turn_id)]
