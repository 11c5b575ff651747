import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from viz import InputError
from viz.core.conversation import Conversation, Turn
from viz.core.errors import StoreError
from viz.store.database import Database
from viz.store.library import Library


@pytest.fixture
def path(tmp_path):
    return tmp_path / "conversations.sqlite"


def chat(library, model, *messages, conversation=None):
    conversation = conversation or Conversation(owner="me")
    for message in messages:
        question = conversation.add(Turn(parent=conversation.leaf, role="user", content=message))
        reply = conversation.add(Turn(parent=question.id, role="assistant", tokens_per_second=3.5))
        reply.set_trace(model.generate(conversation.messages(question.id, "", model.name), max_tokens=8, seed=1))
        library.save(conversation, question, reply)
    return conversation


def test_everything_comes_back(path, tiny):
    library = Library(Database(path))
    conversation = chat(library, tiny, "One \0 🦩", "Two")
    conversation.leaf = conversation.path(conversation.leaf)[1].id
    chat(library, tiny, "Another two", conversation=conversation)
    loaded = Library(Database(path)).open("me", conversation.id)
    assert loaded.leaf == conversation.leaf
    assert loaded.to_dict() == conversation.to_dict()


def test_search_is_literal_and_ignores_case(path, tiny):
    library = Library(Database(path))
    wanted = chat(library, tiny, "First", "Die STRAßE: 100%")
    chat(library, tiny, "1000")
    assert [entry.id for entry in library.search("me", "strasse: 100%")] == [wanted.id]
    assert library.search("me", "' OR 1 --") == library.search("someone else") == []


def test_deleting_leaves_no_trace_on_disk(path, tiny):
    library = Library(Database(path))
    conversation = chat(library, tiny, "my secret plan")
    library.delete("me", conversation.id)
    chat(library, tiny, "a secret, too late", conversation=conversation)
    assert all(b"secret" not in file.read_bytes() for file in path.parent.glob("conversations*"))
    with pytest.raises(InputError, match="no such conversation"):
        library.open("me", conversation.id)


def test_only_the_user_can_read_the_file(path, tiny):
    chat(Library(Database(path)), tiny, "Hi")
    assert path.stat().st_mode & 0o077 == 0


def test_a_newer_file_is_refused_untouched(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer Tokenhue"):
        Library(Database(path)).save(Conversation(owner="me"))
    assert path.read_bytes() == before


def test_two_copies_of_the_app_see_each_others_turns(path, tiny):
    first, second = Library(Database(path)), Library(Database(path))
    conversation = chat(first, tiny, "One")
    chat(second, tiny, "Two", conversation=second.open("me", conversation.id))
    chat(first, tiny, "Three", conversation=conversation)
    assert len(first.open("me", conversation.id).turns) == len(second.open("me", conversation.id).turns) == 6


def test_two_copies_never_overwrite_each_other(path, tiny):
    first, second = Library(Database(path)), Library(Database(path))
    mine = chat(first, tiny, "One")
    theirs, reply = second.open("me", mine.id), mine.turn(mine.leaf)
    original = reply.content
    second.rename(theirs, "Renamed")
    chat(second, tiny, "Two", conversation=theirs)
    reply.set_trace(tiny.score("Continued"))
    first.save(mine, reply)
    saved = first.open("me", mine.id)
    assert (saved.title, saved.path(theirs.leaf)[1].content) == ("Renamed", original)
    assert saved.turn(reply.id).content == "Continued"
    second.delete("me", mine.id)
    chat(first, tiny, "Three", conversation=saved)
    with pytest.raises(InputError, match="deleted"):
        first.open("me", mine.id)


def test_what_could_not_be_saved_goes_with_any_later_save(path, tiny):
    database = Database(path)
    library = Library(database)
    with mock.patch.object(database, "save", side_effect=StoreError("full")), pytest.raises(StoreError):
        chat(library, tiny, "Waiting")
    chat(library, tiny, "Later")
    assert {entry.title for entry in database.search("me", "", 10)} == {"Waiting", "Later"}
