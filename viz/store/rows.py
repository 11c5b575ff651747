"""A conversation to and from its rows, inside the caller's transaction."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from viz.core.conversation import Conversation, Turn
from viz.core.packing import Block, PackedTrace

_PLAIN_COLUMNS = ("id", "parent", "role", "system", "batch", "tokens_per_second", "stepping")


def read(connection: sqlite3.Connection, saved: sqlite3.Row, *, text_only: bool = False) -> Conversation:
    """`saved` is a row of `conversations`. With `text_only`, the turns are good for nothing but a search."""
    title = saved["title"] if saved["title_is_typed"] else ""
    conversation = Conversation(id=saved["id"], owner=saved["owner"], typed_title=title, updated=saved["updated"])
    large = "x'', x''" if text_only else "ids, records"
    query = f"SELECT id, previous, text, {large} FROM blocks WHERE conversation = ?"
    blocks = {row["id"]: Block(*row) for row in connection.execute(query, (conversation.id,))}
    for row in connection.execute("SELECT * FROM turns WHERE conversation = ? ORDER BY rowid", (conversation.id,)):
        turn = add_turn(conversation, row)
        with suppress(ValueError):  # damage here mustn't cost the conversation, and every search
            turn.extras = json.loads(row["extras"])
        context = [] if text_only else _chain(blocks, row["context"])
        packed = PackedTrace(row["header"], _chain(blocks, row["tokens"]), context)
        turn.record = None if row["header"] is None else packed
        turn.content = packed.text if row["content"] is None else row["content"]
    conversation.leaf = last_saved_leaf(conversation, saved["leaf"])
    return conversation


def add_turn(conversation: Conversation, row: sqlite3.Row) -> Turn:
    """With the columns that every version has. Should its parent be gone, it starts a branch of its own."""
    turn = Turn(**{name: row[name] for name in _PLAIN_COLUMNS})
    if turn.parent not in conversation.turns:
        turn.parent = None
    conversation.turns[turn.id] = turn
    return turn


def last_saved_leaf(conversation: Conversation, leaf: str | None) -> str | None:
    """The leaf isn't among the turns if it was a reply that was never finished."""
    return leaf if leaf in conversation.turns else next(reversed(conversation.turns), None)


def _chain(blocks: Mapping[bytes, Block], last: bytes | None) -> list[Block]:
    chain: list[Block] = []
    while last and last in blocks and len(chain) < len(blocks):  # damage could make a loop
        chain.append(blocks[last])
        last = blocks[last].previous
    return chain[::-1]


def write(
    connection: sqlite3.Connection,
    conversation: Conversation,
    turns: Mapping[Turn, PackedTrace | None],
    removed: Iterable[Turn] = (),
    *,
    is_new: bool,
) -> None:
    # An update, unlike an insert, can't bring back a conversation that another copy of the app deleted.
    connection.execute(
        "INSERT INTO conversations VALUES (:id, :owner, :title, :typed_title != '', :updated, :leaf)"
        if is_new
        else """UPDATE conversations SET title = CASE WHEN title_is_typed THEN title ELSE :title END,
            updated = :updated, leaf = :leaf WHERE id = :id""",
        vars(conversation) | {"title": conversation.title},
    )
    ends_before = _chain_ends(connection, conversation.id)
    for turn, packed in turns.items():
        _write_turn(connection, conversation.id, turn, packed)
    if removed:
        _delete_turns(connection, conversation.id, {turn.id for turn in removed})
    ends = _chain_ends(connection, conversation.id)
    for end in ends_before - ends:
        _delete_unused_blocks(connection, conversation.id, end, ends)


def _write_turn(connection: sqlite3.Connection, conversation_id: str, turn: Turn, packed: PackedTrace | None) -> None:
    row = {name: getattr(turn, name) for name in _PLAIN_COLUMNS} | {
        "conversation": conversation_id,
        "content": None if packed and packed.text == turn.content else turn.content,
        "header": packed and packed.header,
        "tokens": packed and _write_chain(connection, conversation_id, packed.tokens),
        "context": packed and _write_chain(connection, conversation_id, packed.context),
        "extras": json.dumps(turn.extras),
    }
    connection.execute(
        """INSERT INTO turns VALUES (:id, :conversation, :parent, :tokens, :context, :content, :role, :system, :batch,
            :tokens_per_second, :stepping, :header, :extras)
        ON CONFLICT (id) DO UPDATE SET tokens = :tokens, context = :context, content = :content,
            tokens_per_second = :tokens_per_second, stepping = :stepping, header = :header, extras = :extras""",
        row,
    )


def _write_chain(connection: sqlite3.Connection, conversation_id: str, chain: Sequence[Block]) -> bytes | None:
    """Returns the id of its last block."""
    for block in reversed(chain):
        size = len(block.text.encode()) + len(block.ids) + len(block.records)
        query = "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?)"
        if not connection.execute(query, (conversation_id, size, *block)).rowcount:
            break  # it is there already, and so are all before it
    return chain[-1].id if chain else None


def _delete_turns(connection: sqlite3.Connection, conversation_id: str, turn_ids: set[str]) -> None:
    """With all below them, which another copy of the app may have added to."""
    query = "SELECT id, parent FROM turns WHERE conversation = ? ORDER BY rowid"
    for turn_id, parent in connection.execute(query, (conversation_id,)).fetchall():
        if turn_id in turn_ids or parent in turn_ids:
            turn_ids.add(turn_id)
            connection.execute("DELETE FROM turns WHERE id = ?", (turn_id,))


def _chain_ends(connection: sqlite3.Connection, conversation_id: str) -> set[bytes]:
    query = "SELECT tokens, context FROM turns WHERE conversation = ?"
    return {end for row in connection.execute(query, (conversation_id,)) for end in row if end}


def _delete_unused_blocks(connection: sqlite3.Connection, conversation_id: str, last: bytes, ends: set[bytes]) -> None:
    """From `last` backwards, as far as no other chain ends in them or runs through them."""
    query = """SELECT previous FROM blocks WHERE conversation = :conversation AND id = :id
        AND NOT EXISTS (SELECT 1 FROM blocks WHERE conversation = :conversation AND previous = :id)"""
    while last not in ends:
        block = {"conversation": conversation_id, "id": last}
        if not (unused := connection.execute(query, block).fetchone()):
            return
        connection.execute("DELETE FROM blocks WHERE conversation = :conversation AND id = :id", block)
        last = unused["previous"]
