"""A conversation is a tree of turns. Nothing in it is overwritten: a retry, an edit or a branch is a new sibling."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from viz.backends.prompt import Role
from viz.errors import InputError
from viz.trace import Trace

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
    tokens_per_second: float | None = None
    stepping: bool = False  # being built by hand, a token at a time
    is_open: bool = False  # still being written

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

    def messages(self, turn_id: str | None, system: str, model: str) -> list[dict[str, Any]]:
        """The prompt for whatever follows that turn."""
        opening = [{"role": "system", "content": system}] if system else []
        return opening + [turn.as_message(model) for turn in self.path(turn_id)]
