"""The tables, and the way to them from an older file."""

import json
import sqlite3
import zlib
from collections.abc import Iterable
from dataclasses import replace

from viz.core.conversation import Conversation, Turn
from viz.core.packing import DAMAGE, PackedTrace, pack, without_context
from viz.core.trace import Trace
from viz.store import rows

VERSION = 2

# The columns that are searched come before the large ones, which SQLite then needn't read.
_TABLES = (
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, title TEXT NOT NULL, title_is_typed INTEGER NOT NULL,
        updated REAL NOT NULL, leaf TEXT)""",
    "CREATE INDEX conversations_by_owner ON conversations (owner, updated)",
    # `tokens` and `context` are the last blocks of their chains. `content` is NULL if it is the text of the tokens.
    """CREATE TABLE turns (
        id TEXT PRIMARY KEY, conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        parent TEXT, tokens BLOB, context BLOB, content TEXT, role TEXT NOT NULL, system TEXT NOT NULL, batch TEXT,
        tokens_per_second REAL, stepping INTEGER NOT NULL, header BLOB, extras TEXT NOT NULL)""",
    "CREATE INDEX turns_by_conversation ON turns (conversation)",
    """CREATE TABLE blocks (
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE, size INTEGER NOT NULL,
        id BLOB NOT NULL, previous BLOB, text TEXT NOT NULL, ids BLOB NOT NULL, records BLOB NOT NULL,
        PRIMARY KEY (conversation, id))""",
    "CREATE INDEX blocks_by_previous ON blocks (conversation, previous, size)",  # the quota reads only this
    """CREATE TABLE results (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, kind TEXT NOT NULL, title TEXT NOT NULL, updated REAL NOT NULL,
        state TEXT NOT NULL, length INTEGER NOT NULL, size INTEGER NOT NULL, extras TEXT NOT NULL)""",
    "CREATE INDEX results_by_owner ON results (owner, updated)",
    """CREATE TABLE items (
        result TEXT NOT NULL REFERENCES results ON DELETE CASCADE, position INTEGER NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (result, position))""",
)
_SET_ASIDE_VERSION_1 = (
    "DROP INDEX conversations_by_owner",
    "DROP INDEX turns_by_conversation",
    "ALTER TABLE conversations RENAME TO conversations_1",
    "ALTER TABLE turns RENAME TO turns_1",
    "CREATE INDEX turns_1_by_conversation ON turns_1 (conversation)",
)


def version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def upgrade(connection: sqlite3.Connection) -> None:
    """In one transaction, so that an interruption leaves the file as it was."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        found = version(connection)
        if found >= VERSION:  # another copy of the app got here first
            return
        for statement in _SET_ASIDE_VERSION_1 + _TABLES if found == 1 else _TABLES:
            connection.execute(statement)
        if found == 1:
            for row in connection.execute("SELECT * FROM conversations_1").fetchall():
                _copy_from_version_1(connection, row)
            connection.execute("DROP TABLE turns_1")
            connection.execute("DROP TABLE conversations_1")
        connection.execute(f"PRAGMA user_version = {VERSION}")


def _copy_from_version_1(connection: sqlite3.Connection, saved: sqlite3.Row) -> None:
    conversation = Conversation(id=saved["id"], owner=saved["owner"], updated=saved["updated"])
    packed: dict[Turn, PackedTrace | None] = {}
    latest = None
    for row in connection.execute("SELECT * FROM turns_1 WHERE conversation = ? ORDER BY rowid", (saved["id"],)):
        turn = rows.add_turn(conversation, row)
        turn.content, packed[turn] = row["content"], None
        if row["trace"]:
            try:
                trace = _trace_from_version_1(row, conversation.ancestry(turn.parent))
            except DAMAGE:
                packed[turn] = PackedTrace(row["trace"])  # the bytes are kept, and still read as damaged
            else:
                packed[turn] = latest = pack(trace, latest)
        turn.record = packed[turn]
    conversation.leaf = rows.last_saved_leaf(conversation, saved["leaf"])
    conversation.adopt_title(saved["title"])
    rows.write(connection, conversation, packed, is_new=True)
    connection.execute("DELETE FROM turns_1 WHERE conversation = ?", (saved["id"],))  # the next one reuses the room


def _trace_from_version_1(row: sqlite3.Row, ancestors: Iterable[Turn]) -> Trace:
    """It holds only what its context adds to the first `inherited_ids` of the previous reply's."""
    trace = Trace.from_dict(json.loads(zlib.decompress(row["trace"])))
    previous = next((turn for turn in ancestors if turn.role == "assistant" and turn.record), None)
    inherited = previous.trace.context_ids[: row["inherited_ids"]] if previous and previous.trace else ()
    if len(inherited) < row["inherited_ids"]:
        return without_context(trace)
    return replace(trace, context_ids=inherited + trace.context_ids)
