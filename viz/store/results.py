"""Results of Text and Compare. Items are written as they finish and read by range, so a run is never held whole."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from viz.core.columns import from_columns, to_columns
from viz.core.conversation import new_id
from viz.core.errors import InputError, StoreError
from viz.core.packing import DAMAGE, compress
from viz.core.results import Result, traces_of, with_traces
from viz.core.trace import adapter
from viz.store.database import Database

State = Literal["running", "stopped", "failed", "whole"]
_READ_AT_ONCE = 16
_MOST_LISTED = 1000


@dataclass(frozen=True)
class SavedResult:
    id: str
    kind: str  # what made it, such as "text" or "compare"
    title: str
    state: State
    length: int  # in items
    extras: dict[str, Any]  # any JSON, such as the run's options or why it failed


class ResultStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, owner: str, kind: str, title: str, extras: dict[str, Any] | None = None) -> str:
        """Returns the id of an empty result, which is running."""
        result_id = new_id()
        with self._database.transaction(writes=True) as connection:
            query = "INSERT INTO results VALUES (?, ?, ?, ?, ?, 'running', 0, 0, ?)"
            connection.execute(query, (result_id, owner, kind, title, time.time(), json.dumps(extras or {})))
        return result_id

    def append(self, owner: str, result_id: str, items: Iterable[Result]) -> None:
        """All of them or, if that fails, none."""
        encoded = [pack_result(item) for item in items]
        with self._database.transaction(writes=True) as connection:
            first = _find(connection, owner, result_id).length
            connection.executemany(
                "INSERT INTO items VALUES (?, ?, ?)",
                [(result_id, position, data) for position, data in enumerate(encoded, first)],
            )
            query = "UPDATE results SET length = length + ?, size = size + ?, updated = ? WHERE id = ?"
            connection.execute(query, (len(encoded), sum(map(len, encoded)), time.time(), result_id))

    def update(self, owner: str, result_id: str, state: State, extras: dict[str, Any]) -> None:
        with self._database.transaction(writes=True) as connection:
            _find(connection, owner, result_id)
            query = "UPDATE results SET state = ?, extras = ?, updated = ? WHERE id = ?"
            connection.execute(query, (state, json.dumps(extras), time.time(), result_id))

    def find(self, owner: str, result_id: str) -> SavedResult:
        with self._database.transaction() as connection:
            return _find(connection, owner, result_id)

    def items(self, owner: str, result_id: str, start: int = 0, end: int | None = None) -> Iterator[Result]:
        """A few at a time, so that a slow reader neither holds them all nor keeps writers waiting."""
        length = self.find(owner, result_id).length
        end = length if end is None else min(end, length)
        for first in range(start, end, _READ_AT_ONCE):
            with self._database.transaction() as connection:
                _find(connection, owner, result_id)  # deleted meanwhile, it mustn't pass for a shorter one
                query = """SELECT position, data FROM items WHERE result = ? AND position >= ? AND position < ?
                    ORDER BY position"""
                rows = connection.execute(query, (result_id, first, min(first + _READ_AT_ONCE, end))).fetchall()
            yield from (unpack_result(data, f"Item {position + 1:,} of this result") for position, data in rows)

    def replace_item(self, owner: str, result_id: str, position: int, item: Result) -> None:
        data = pack_result(item)
        with self._database.transaction(writes=True) as connection:
            _find(connection, owner, result_id)
            place = {"id": result_id, "position": position, "data": data}
            query = """UPDATE results SET size = size + length(:data)
                - (SELECT length(data) FROM items WHERE result = :id AND position = :position) WHERE id = :id"""
            connection.execute(query, place)
            connection.execute("UPDATE items SET data = :data WHERE result = :id AND position = :position", place)

    def titles(self, owner: str, kind: str) -> dict[str, str]:
        """By id, the newest first."""
        with self._database.transaction() as connection:
            query = "SELECT id, title FROM results WHERE owner = ? AND kind = ? ORDER BY updated DESC LIMIT ?"
            return dict(connection.execute(query, (owner, kind, _MOST_LISTED)).fetchall())

    def delete(self, owner: str, result_id: str) -> None:
        with self._database.transaction(writes=True) as connection:
            connection.execute("DELETE FROM results WHERE id = ? AND owner = ?", (result_id, owner))


def _find(connection: sqlite3.Connection, owner: str, result_id: str) -> SavedResult:
    row = connection.execute("SELECT * FROM results WHERE id = ? AND owner = ?", (result_id, owner)).fetchone()
    if not row:
        raise InputError("There is no such result. It may have been deleted.")
    return SavedResult(row["id"], row["kind"], row["title"], row["state"], row["length"], json.loads(row["extras"]))


def pack_result(item: Result) -> bytes:
    """Its traces' tokens are taken out, and stored as columns."""
    rest = adapter(type(item)).dump_python(with_traces(item, lambda trace: replace(trace, tokens=())))
    return compress({"rest": rest, "tokens": [to_columns(trace.tokens) for trace in traces_of(item)]})


def unpack_result(data: bytes, name: str = "A saved item") -> Result:
    try:
        saved = json.loads(zlib.decompress(data))
        tokens = map(from_columns, saved["tokens"])
        rest = adapter(Result).validate_python(saved["rest"])
        return with_traces(rest, lambda trace: replace(trace, tokens=tuple(next(tokens))))
    except DAMAGE as error:
        raise StoreError(f"{name} is damaged. Score it again.") from error
