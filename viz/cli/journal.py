"""What a run has finished so far, kept beside its output, so that the same command can go on from there."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from viz.core.errors import InputError, StoreError
from viz.core.results import Result
from viz.store.results import pack_result, unpack_result


class Journal:
    def __init__(self, connection: sqlite3.Connection, fingerprint: str) -> None:
        """It is emptied if it is of a run with another fingerprint."""
        self._connection = connection
        self._fingerprint = fingerprint
        connection.executescript("""
            PRAGMA locking_mode = EXCLUSIVE;
            BEGIN EXCLUSIVE;
            CREATE TABLE IF NOT EXISTS run (fingerprint TEXT, partial TEXT);
            CREATE TABLE IF NOT EXISTS steps (result BLOB, error TEXT);
            COMMIT""")
        known = connection.execute("SELECT partial FROM run WHERE fingerprint = ?", [fingerprint]).fetchone()
        self.partial_name: str | None = known and json.loads(known[0])
        if not known:
            connection.execute("DELETE FROM steps")
        self.length: int = connection.execute("SELECT count(*) FROM steps").fetchone()[0]

    def begin(self, partial_name: str) -> None:
        self._connection.execute("DELETE FROM run")
        self._connection.execute("INSERT INTO run VALUES (?, ?)", [self._fingerprint, json.dumps(partial_name)])
        self.save()

    def earlier(self) -> Iterator[Result | InputError]:
        for result, error in self._connection.execute("SELECT result, error FROM steps ORDER BY rowid"):
            yield InputError(json.loads(error)) if error else unpack_result(result)

    def add(self, step: Result | InputError) -> None:
        values = (None, json.dumps(str(step))) if isinstance(step, InputError) else (pack_result(step), None)
        self._connection.execute("INSERT INTO steps VALUES (?, ?)", values)
        self.length += 1

    def save(self) -> None:
        self._connection.commit()


def journal_path(output: Path) -> Path:
    return output.with_name(f".{output.name[-200:]}.resume")


@contextmanager
def journal_for(output: Path, fingerprint: str) -> Iterator[Journal]:
    """It is removed at the end, unless the block failed after something was done."""
    path = journal_path(output)
    path.touch(0o600)
    connection = sqlite3.connect(path, timeout=0)
    journal, is_kept = None, True
    try:
        journal = Journal(connection, fingerprint)
        yield journal
        is_kept = False
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InputError(f"Another run is writing {output}. Wait for it, or give another name.") from None
        raise StoreError(
            f"{path}, which lets a run resume, can't be used: {error}. Delete it, and run again."
        ) from None
    finally:
        connection.close()
        if not is_kept or (journal and not journal.length):
            path.unlink(missing_ok=True)
