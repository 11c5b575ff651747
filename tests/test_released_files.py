"""What users stored with release 0.1.0 opens whole.

That release wrote all of released/, with tiny models. expected.json has the values that it held in memory.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import viz
from viz.analysis.audit.results import remarks_for
from viz.core.errors import StoreError
from viz.core.packing import CONTEXT_LOST
from viz.disk import data_folder
from viz.store.database import Database
from viz.store.library import Library

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
BRANCHED = EXPECTED["conversations"][0]


@pytest.fixture
def path():
    shutil.copytree(RELEASED / "home", data_folder())
    return data_folder() / "conversations.sqlite"


def assert_holds(found, recorded):
    """Fields added since are allowed."""
    if isinstance(recorded, dict):
        for name in recorded.keys() - {"version"}:
            assert_holds(found[name], recorded[name])
    elif isinstance(recorded, list):
        for one, other in zip(found, recorded, strict=True):
            assert_holds(one, other)
    else:
        assert found == (pytest.approx(recorded, rel=1e-12, abs=0) if isinstance(recorded, float) else recorded)


def assert_is_whole(conversation, recorded):
    """Ids are matched by position, as an opened export gets new ones."""
    recorded_id = {turn_id: turn["id"] for turn_id, turn in zip(conversation.turns, recorded["turns"], strict=True)}
    assert (conversation.title, recorded_id[conversation.leaf]) == (
        # The automatic title came from a message that has been edited since.
        "Where is the pier?" if recorded["title"] == BRANCHED["title"] else recorded["title"],
        recorded["leaf"],
    )
    for turn, expected in zip(conversation.turns.values(), recorded["turns"], strict=True):
        found = {name: getattr(turn, name) for name in expected}
        found |= {"id": recorded_id[turn.id], "parent": recorded_id.get(turn.parent)}
        assert_holds(found | {"trace": turn.trace and turn.trace.to_dict()}, expected)


@pytest.mark.parametrize("recorded", EXPECTED["conversations"], ids=["branched", "served", "second owner"])
def test_a_saved_conversation(path, recorded):
    assert_is_whole(Library(Database(path)).open(recorded["owner"], recorded["id"]), recorded)


def test_each_owner_lists_their_own_in_the_same_order(path):
    library = Library(Database(path))
    for owner in {one["owner"] for one in EXPECTED["conversations"]}:
        own = [(one["updated"], one["id"]) for one in EXPECTED["conversations"] if one["owner"] == owner]
        assert [(entry.updated, entry.id) for entry in library.search(owner)] == sorted(own, reverse=True)
    assert [entry.title for entry in library.search("owner")] == ["A typed title", "Where is the pier?"]


def test_the_next_prompt_is_the_same(path):
    conversation = Library(Database(path)).open("owner", BRANCHED["id"])
    [last] = [turn for turn in conversation.turns.values() if turn.content == "Go on."]
    assert conversation.messages(last.id, last.system, "tiny") == EXPECTED["prompt"]


def test_an_audits_verdicts(path):
    assert sorted(map(str, remarks_for(EXPECTED["revision"]))) == sorted(EXPECTED["remarks"]) != []
    for token_id, remark in remarks_for(EXPECTED["revision"]).items():
        assert EXPECTED["remarks"][str(token_id)].split()[-3] in remark  # its probability


def test_an_exported_conversation():
    assert_is_whole(viz.read(RELEASED / "conversation.json"), BRANCHED)


def test_exported_traces():
    recorded = [json.loads(line) for line in (RELEASED / "traces.json").read_text().splitlines()]
    assert_holds([trace.to_dict() for trace in viz.read(RELEASED / "traces.json")], recorded)


def test_an_exported_comparison():
    recorded = json.loads((RELEASED / "comparison.json").read_text())
    assert_holds(viz.read(RELEASED / "comparison.json").to_dict(), recorded)


def test_an_exported_audit_is_recognised():
    with pytest.raises(viz.InputError, match="This is an audit"):
        viz.read(RELEASED / "audit.json")


KILLED_HALF_WAY = """
import os, pathlib, sys
from viz.store import database, rows

def write_then_die(connection, *arguments, write=rows.write, **options):
    connection.execute("PRAGMA cache_size = 1")  # so that the changes reach the file
    write(connection, *arguments, **options)
    os._exit(9)

rows.write = write_then_die
database.Database(pathlib.Path(sys.argv[1])).size("owner")
"""


def test_a_migration_that_is_killed_changes_nothing(path):
    def contents():
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("PRAGMA user_version").fetchone(), list(connection.iterdump())

    before, before_bytes = contents(), path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, path], check=False).returncode == 9
    assert path.read_bytes() != before_bytes
    assert contents() == before
    assert_is_whole(Library(Database(path)).open("owner", BRANCHED["id"]), BRANCHED)


def test_a_full_disk_only_puts_the_migration_off(path, monkeypatch):
    connect, before = sqlite3.connect, path.read_bytes()

    def connect_to_full_disk(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # which SQLite takes as "no more than now"
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_to_full_disk)
        with pytest.raises(StoreError, match="full"):
            Library(Database(path)).search("owner")
    assert path.read_bytes() == before


def test_several_copies_of_the_app_can_start_at_once(path):
    with ThreadPoolExecutor(4) as pool:
        for conversation in pool.map(lambda _: Library(Database(path)).open("owner", BRANCHED["id"]), range(4)):
            assert_is_whole(conversation, BRANCHED)


def test_a_damaged_trace_is_carried_over_and_spoils_no_other(path):
    _, reply, _, _, later, *_ = BRANCHED["turns"]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE turns SET trace = ? WHERE id = ?", (b"damaged bytes", reply["id"]))
    conversation = Library(Database(path)).open("owner", BRANCHED["id"])
    assert [(turn.id, turn.content) for turn in conversation.turns.values() if turn.is_damaged] == [
        (reply["id"], reply["content"])
    ]
    assert b"damaged bytes" in path.read_bytes()
    trace = conversation.turn(later["id"]).trace  # its context began with the damaged reply's
    assert_holds(trace.to_dict()["tokens"], later["trace"]["tokens"])
    assert (trace.context_ids, trace.notes) == ((), (CONTEXT_LOST,))


def test_what_is_deleted_after_the_migration_is_gone(path):
    assert b"gulls?" in path.read_bytes()
    Library(Database(path)).delete("owner", BRANCHED["id"])
    assert b"gulls?" not in path.read_bytes()
