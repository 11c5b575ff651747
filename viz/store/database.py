"""The SQLite file, and the conversations in it. Each call is one transaction on a connection of its own."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from viz.core.conversation import Conversation, Turn
from viz.core.errors import StoreError, first_line
from viz.core.packing import PackedTrace, pack
from viz.store import rows, schema

_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class NewerStoreError(StoreError):
    """The file was written by a later Tokenhue, and is left as it is."""


class Listing(NamedTuple):
    id: str
    title: str
    updated: float
    turn: str | None = None  # one that holds the text searched for


def listing(conversation: Conversation, text: str) -> Listing | None:
    """If the conversation holds that text. A match on the branch on show comes first, and then the newest."""
    wanted = text.casefold()
    turns = [*conversation.ancestry(conversation.leaf), *reversed(list(conversation.turns.values()))]
    match = next((turn.id for turn in turns if wanted and wanted in turn.content.casefold()), None)
    if match or wanted in conversation.title.casefold():
        return Listing(conversation.id, conversation.title, conversation.updated, match)
    return None


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored: WeakKeyDictionary[Turn, PackedTrace | None] = WeakKeyDictionary()  # as last read or written

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            with closing(sqlite3.connect(self.path, timeout=20)) as connection:
                connection.row_factory = sqlite3.Row
                connection.text_factory = lambda data: data.decode(errors="replace")  # a damaged byte costs no more
                connection.execute("PRAGMA foreign_keys = ON")
                connection.execute("PRAGMA secure_delete = ON")  # deleted text is overwritten, not just unlinked
                self._check_version(connection)
                with connection:
                    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    yield connection
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_DAMAGED):
                raise StoreError(
                    f"{self.path} is damaged: {first_line(error)}. "
                    "Put a backup in its place, or move it aside and Tokenhue starts a new one."
                ) from error
            raise StoreError(f"Saved conversations can't be read or written: {first_line(error)}.") from error

    def _check_version(self, connection: sqlite3.Connection) -> None:
        if schema.version(connection) < schema.VERSION:
            schema.upgrade(connection)
        if schema.version(connection) > schema.VERSION:
            raise NewerStoreError(
                f"{self.path} was written by a newer Tokenhue, so this one leaves it alone. "
                "Upgrade, or set TOKENHUE_HOME to another folder."
            )

    def search(self, owner: str, text: str, limit: int) -> list[Listing]:
        found: list[Listing] = []
        with self.transaction() as connection:
            query = """SELECT * FROM conversations WHERE owner = ? AND (leaf NOT NULL OR title_is_typed)
                ORDER BY updated DESC"""
            for row in connection.execute(query, (owner,)):
                if len(found) == limit:
                    break
                if not text:
                    found.append(Listing(row["id"], row["title"], row["updated"]))
                elif match := listing(rows.read(connection, row, text_only=True), text):
                    found.append(match)
        return found

    def updated(self, owner: str, conversation_id: str) -> float | None:
        with self.transaction() as connection:
            query = "SELECT updated FROM conversations WHERE id = ? AND owner = ?"
            row = connection.execute(query, (conversation_id, owner)).fetchone()
            return float(row[0]) if row else None

    def size(self, owner: str) -> int:
        """The bytes in all of an owner's conversations and results."""
        with self.transaction() as connection:
            query = """WITH owned AS (SELECT id FROM conversations WHERE owner = :owner) SELECT
                (SELECT total(length(CAST(coalesce(content, '') || system || extras AS BLOB))) + total(length(header))
                    FROM turns WHERE conversation IN owned)
                + (SELECT total(size) FROM blocks WHERE conversation IN owned)
                + (SELECT total(size + length(extras)) FROM results WHERE owner = :owner)"""
            return int(connection.execute(query, {"owner": owner}).fetchone()[0])

    def load(self, owner: str, conversation_id: str) -> Conversation | None:
        with self.transaction() as connection:
            query = "SELECT * FROM conversations WHERE id = ? AND owner = ?"
            if not (row := connection.execute(query, (conversation_id, owner)).fetchone()):
                return None
            conversation = rows.read(connection, row)
        for turn in conversation.turns.values():
            self.stored[turn] = turn.record if isinstance(turn.record, PackedTrace) else None
        return conversation

    def save(
        self, conversation: Conversation, turns: Iterable[Turn], removed: Iterable[Turn] = (), *, is_new: bool
    ) -> None:
        packed: dict[Turn, PackedTrace | None] = {}
        latest = None
        for turn in turns:
            packed[turn] = self._pack(turn, latest)
            latest = packed[turn] or latest
        with self.transaction(writes=True) as connection:
            rows.write(connection, conversation, packed, removed, is_new=is_new)
        self.stored.update(packed)

    def _pack(self, turn: Turn, similar: PackedTrace | None) -> PackedTrace | None:
        record, stored = turn.record, self.stored.get(turn)
        if record is None or isinstance(record, PackedTrace):
            return record
        if stored and stored.trace is None:
            return stored  # damaged bytes are kept, for whoever wants to mend them
        return pack(record, stored or similar)

    def turn_ids(self, conversation_id: str) -> set[str]:
        with self.transaction() as connection:
            query = "SELECT id FROM turns WHERE conversation = ?"
            return {row["id"] for row in connection.execute(query, (conversation_id,))}

    def rename(self, conversation_id: str, title: str) -> None:
        with self.transaction(writes=True) as connection:
            query = "UPDATE conversations SET title = :title, title_is_typed = :title != '' WHERE id = :id"
            connection.execute(query, {"title": title, "id": conversation_id})

    def delete(self, owner: str, conversation_id: str) -> None:
        with self.transaction(writes=True) as connection:
            connection.execute("DELETE FROM conversations WHERE id = ? AND owner = ?", (conversation_id, owner))
