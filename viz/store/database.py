"""Conversations in SQLite. Each call is one transaction on a connection of its own."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from viz.core.conversation import Conversation, Turn
from viz.core.errors import InputError, StoreError, first_line
from viz.core.trace import Trace, shared_length

# Entry n takes the schema from version n to n + 1. Released entries never change.
MIGRATIONS = [
    (
        """CREATE TABLE conversations (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, title TEXT NOT NULL, updated REAL NOT NULL, leaf TEXT)""",
        "CREATE INDEX conversations_by_owner ON conversations (owner, updated)",
        """CREATE TABLE turns (
            id TEXT PRIMARY KEY,
            conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
            parent TEXT, role TEXT NOT NULL, content TEXT NOT NULL, system TEXT NOT NULL, batch TEXT,
            tokens_per_second REAL, stepping INTEGER NOT NULL,
            inherited_ids INTEGER NOT NULL, trace BLOB)""",
        "CREATE INDEX turns_by_conversation ON turns (conversation)",
    )
]
_PLAIN_COLUMNS = ("id", "parent", "role", "content", "system", "batch", "tokens_per_second", "stepping")


class NewerStoreError(StoreError):
    """The file was written by a later Tokenhue, and is left as it is."""


class Listing(NamedTuple):
    id: str
    title: str
    updated: float


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            with closing(sqlite3.connect(self.path, timeout=20)) as connection:
                connection.row_factory = sqlite3.Row
                connection.execute("PRAGMA foreign_keys = ON")
                connection.execute("PRAGMA secure_delete = ON")  # deleted text is overwritten, not just unlinked
                with connection:
                    self._migrate(connection)
                    yield connection
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Saved conversations can't be read or written: {first_line(error)}.") from error

    def _migrate(self, connection: sqlite3.Connection) -> None:
        def version() -> int:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])

        if version() > len(MIGRATIONS):
            raise NewerStoreError(
                f"{self.path} was written by a newer Tokenhue, so this one leaves it alone. "
                "Upgrade, or set TOKENHUE_HOME to another folder."
            )
        if version() < len(MIGRATIONS):
            connection.execute("BEGIN IMMEDIATE")  # another copy of the app may be doing the same
            for statements in MIGRATIONS[version() :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def search(self, owner: str, text: str, limit: int) -> list[Listing]:
        wanted = text.casefold()
        with self._transaction() as connection:
            connection.create_function("has_text", 1, lambda content: wanted in content.casefold())
            rows = connection.execute(
                """SELECT id, title, updated FROM conversations WHERE owner = ? AND (has_text(title) OR EXISTS
                    (SELECT 1 FROM turns WHERE conversation = conversations.id AND has_text(content)))
                ORDER BY updated DESC LIMIT ?""",
                (owner, limit),
            )
            return [Listing(*row) for row in rows]

    def updated(self, owner: str, conversation_id: str) -> float | None:
        with self._transaction() as connection:
            query = "SELECT updated FROM conversations WHERE id = ? AND owner = ?"
            row = connection.execute(query, (conversation_id, owner)).fetchone()
            return float(row[0]) if row else None

    def size(self, owner: str) -> int:
        """The bytes in all of an owner's turns."""
        with self._transaction() as connection:
            query = """SELECT total(length(CAST(content || system AS BLOB))) + total(length(trace)) FROM turns
                JOIN conversations ON conversations.id = conversation WHERE owner = ?"""
            return int(connection.execute(query, (owner,)).fetchone()[0])

    def load(self, owner: str, conversation_id: str) -> Conversation | None:
        with self._transaction() as connection:
            query = "SELECT * FROM conversations WHERE id = ? AND owner = ?"
            if not (row := connection.execute(query, (conversation_id, owner)).fetchone()):
                return None
            conversation = Conversation(**row)
            query = "SELECT * FROM turns WHERE conversation = ? ORDER BY rowid"
            rows = connection.execute(query, (conversation_id,)).fetchall()
        for row in rows:
            turn = Turn(**{column: row[column] for column in _PLAIN_COLUMNS})
            if row["trace"]:
                try:
                    trace = Trace.from_dict(json.loads(zlib.decompress(row["trace"])))
                except (zlib.error, InputError) as error:
                    raise StoreError(f"This saved conversation is damaged: {error}") from error
                inherited = _inheritance(conversation, turn)[: row["inherited_ids"]]
                turn.trace = replace(trace, context_ids=inherited + trace.context_ids)
            conversation.turns[turn.id] = turn
        if conversation.leaf not in conversation.turns:  # its last reply was never finished
            conversation.leaf = next(reversed(conversation.turns), None)
        return conversation

    def save(self, conversation: Conversation, turns: Iterable[Turn], *, is_new: bool) -> None:
        rows = [_turn_row(conversation, turn) for turn in turns]
        with self._transaction() as connection:
            # An update, unlike an insert, can't bring back a conversation that another copy of the app deleted.
            connection.execute(
                "INSERT INTO conversations VALUES (:id, :owner, :title, :updated, :leaf)"
                if is_new
                else """UPDATE conversations SET title = coalesce(nullif(title, ''), :title), updated = :updated,
                    leaf = :leaf WHERE id = :id""",
                vars(conversation),
            )
            connection.executemany(
                """INSERT INTO turns VALUES (:id, :conversation, :parent, :role, :content, :system, :batch,
                    :tokens_per_second, :stepping, :inherited_ids, :trace)
                ON CONFLICT (id) DO UPDATE SET content = :content, tokens_per_second = :tokens_per_second,
                    stepping = :stepping, inherited_ids = :inherited_ids, trace = :trace""",
                rows,
            )

    def has_turn(self, turn_id: str) -> bool:
        with self._transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM turns WHERE id = ?", (turn_id,)).fetchone())

    def rename(self, conversation_id: str, title: str) -> None:
        with self._transaction() as connection:
            connection.execute("UPDATE conversations SET title = ? WHERE id = ?", (title, conversation_id))

    def delete(self, owner: str, conversation_id: str) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM conversations WHERE id = ? AND owner = ?", (conversation_id, owner))


def _inheritance(conversation: Conversation, turn: Turn) -> tuple[int, ...]:
    """The previous reply's context, which never changes. A turn stores only what its own context adds to that."""
    replies = (above.trace for above in conversation.ancestry(turn.parent) if above.role == "assistant" and above.trace)
    return next((trace.context_ids for trace in replies), ())


def _turn_row(conversation: Conversation, turn: Turn) -> dict[str, object]:
    row = vars(turn) | {"conversation": conversation.id, "inherited_ids": 0}
    if turn.trace:
        inherited = shared_length(_inheritance(conversation, turn), turn.trace.context_ids)
        own = replace(turn.trace, context_ids=turn.trace.context_ids[inherited:])
        row.update(
            inherited_ids=inherited, trace=zlib.compress(json.dumps(own.to_dict() | {"model": own.model}).encode(), 1)
        )
    return row
