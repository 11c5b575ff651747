import sqlite3
from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tiny import PROSE
from viz import InputError
from viz.core import packing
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


@pytest.fixture(scope="module")
def long(tiny):
    """3,000 tokens."""
    trace = tiny.generate("Once", prefix=PROSE, max_tokens=0, top_k=3)
    return replace(trace, tokens=(trace.tokens * 3000)[:3000])


def add_reply(conversation, parent, trace):
    turn = conversation.add(Turn(parent=parent, role="assistant"))
    turn.set_trace(trace)
    return turn


def reopened(path, conversation):
    return Library(Database(path)).open("me", conversation.id)


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_everything_comes_back(path, tiny):
    library = Library(Database(path))
    conversation = chat(library, tiny, "One \0 🦩", "Two")
    last = conversation.turn(conversation.leaf)
    last.extras["analyses"] = [{"bits": 1.5}]
    library.save(conversation, last)
    conversation.leaf = conversation.path(conversation.leaf)[1].id
    chat(library, tiny, "Another two", conversation=conversation)
    loaded = Library(Database(path)).open("me", conversation.id)
    assert loaded.leaf == conversation.leaf
    assert loaded.to_dict() == conversation.to_dict()
    assert loaded.turn(last.id).model == loaded.turn(last.id).trace.model == tiny.name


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


def test_a_branch_deleted_by_the_other_copy_stays_deleted(path, tiny):
    first, second = Library(Database(path)), Library(Database(path))
    mine = chat(first, tiny, "One", "secret")
    theirs = second.open("me", mine.id)
    chat(first, tiny, "a secret that the other copy hasn't seen", conversation=mine)
    second.delete_branch(theirs, theirs.path(theirs.leaf)[2].id)
    chat(first, tiny, "one more secret", conversation=mine)
    assert [turn.content for turn in first.open("me", mine.id).turns.values() if turn.role == "user"] == ["One"]
    assert b"secret" not in path.read_bytes()


def test_a_reply_that_gave_way_to_the_other_copy_outlasts_a_full_disk(path, tiny):
    database = Database(path)
    first, second = Library(database), Library(Database(path))
    mine = chat(first, tiny, "One")
    chat(second, tiny, "Two", conversation=second.open("me", mine.id))
    reply = mine.turn(mine.leaf)
    reply.set_trace(tiny.score("Continued"))
    with mock.patch.object(database, "save", side_effect=StoreError("full")), pytest.raises(StoreError):
        first.save(mine, reply)
    first.flush()
    assert reopened(path, mine).turn(reply.id).content == "Continued"


def test_search_names_the_turn_and_prefers_the_branch_on_show(path, long):
    library, conversation = Library(Database(path)), Conversation(owner="me")
    question = conversation.add(Turn(parent=None, role="user", content="Go"))
    short, whole = (add_reply(conversation, question.id, replace(long, tokens=long.tokens[:n])) for n in (10, 200))
    conversation.leaf = short.id
    library.save(conversation, question, short, whole)
    found = [library.search("me", text)[0].turn for text in ("the harbour", PROSE.upper(), "")]
    assert found == [short.id, whole.id, None]


def test_deleting_a_branch_erases_it_with_its_title(path, tiny):
    library = Library(Database(path))
    conversation = chat(library, tiny, "Kept")
    kept = list(conversation.turns)
    blocks = sql(path, "SELECT id FROM blocks")
    conversation.leaf = None
    chat(library, tiny, "A secret", "Another secret", conversation=conversation)
    library.delete_branch(conversation, conversation.path(conversation.leaf)[0].id)
    for one in (conversation, reopened(path, conversation)):
        assert (list(one.turns), one.leaf, one.title) == (kept, kept[-1], "Kept")
    assert b"secret" not in path.read_bytes()
    assert sql(path, "SELECT id FROM blocks") == blocks
    library.delete_branch(conversation, kept[0])
    assert (library.search("me"), conversation.leaf) == ([], None)
    chat(library, tiny, "Anew", conversation=conversation)
    assert [entry.title for entry in library.search("me")] == ["Anew"]


def test_a_branch_that_is_being_written_is_not_deleted(path, tiny):
    library = Library(Database(path))
    conversation = chat(library, tiny, "One")
    question, reply = conversation.turns.values()
    reply.is_open = True
    with pytest.raises(InputError, match="still being written"):
        library.delete_branch(conversation, question.id)
    assert len(conversation.turns) == 2


@given(st.lists(st.tuples(st.sampled_from(["add", "change", "delete"]), st.integers(0, 9), st.integers(0, 70))))
def test_any_edits_leave_what_saving_the_result_at_once_would(tmp_path_factory, long, edits):
    edited, fresh = (tmp_path_factory.mktemp("store") / "conversations.sqlite" for _ in range(2))
    library, conversation = Library(Database(edited)), Conversation(owner="me")
    library.save(conversation)
    for edit, choice, length in edits:
        turns = list(conversation.turns.values())
        trace = replace(long, tokens=long.tokens[:length] + long.tokens[choice:4], context_ids=(*range(length * 16),))
        if edit == "add" or not turns:
            library.save(
                conversation, add_reply(conversation, turns[choice].id if choice < len(turns) else None, trace)
            )
        elif edit == "change":
            turns[choice % len(turns)].set_trace(trace)
            library.save(conversation, turns[choice % len(turns)])
        else:
            library.delete_branch(conversation, turns[choice % len(turns)].id)
    assert reopened(edited, conversation).to_dict() == conversation.to_dict()
    Database(fresh).save(conversation, conversation.turns.values(), is_new=True)
    assert set(sql(edited, "SELECT * FROM blocks")) == set(sql(fresh, "SELECT * FROM blocks"))


def test_branches_share_their_start(path, long):
    library, conversation = Library(Database(path)), Conversation(owner="me")
    library.save(conversation, add_reply(conversation, None, replace(long, tokens=long.tokens[:1000])))
    one = Database(path).size("me")
    for keep in range(970, 1000):
        branch = replace(long, tokens=(*long.tokens[:keep], long.tokens[0]))
        library.save(conversation, add_reply(conversation, None, branch))
    assert len(reopened(path, conversation).turns) == 31
    assert Database(path).size("me") < 2 * one


def test_replies_share_the_start_of_their_context(path, long):
    library, conversation = Library(Database(path)), Conversation(owner="me")
    sizes = []
    for length in range(20_000, 21_000, 100):
        trace = replace(long, tokens=(), context_ids=tuple(range(length)))
        library.save(conversation, add_reply(conversation, conversation.leaf, trace))
        sizes.append(Database(path).size("me"))
    assert sizes[-1] < 1.5 * sizes[0]


@pytest.mark.parametrize("change", [1, -1])
def test_a_step_costs_the_same_at_any_length(tmp_path, long, change):
    def cost(length):
        path, conversation = tmp_path / f"{length}.sqlite", Conversation(owner="me")
        turn = add_reply(conversation, None, replace(long, tokens=long.tokens[:length]))
        Library(Database(path)).save(conversation, turn)
        library = Library(Database(path))
        conversation = library.open("me", conversation.id)
        turn, before = conversation.turn(turn.id), path.read_bytes()
        turn.set_trace(replace(turn.trace, tokens=(turn.trace.tokens + long.tokens)[: length + change]))
        with mock.patch.object(packing, "to_columns", wraps=packing.to_columns) as encode:
            library.save(conversation, turn)
        after = path.read_bytes()
        pages = sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(after), 4096))
        return pages, sum(len(call.args[0]) for call in encode.call_args_list)

    (pages, tokens), (later_pages, later_tokens) = cost(300), cost(2988)  # equally far into a block
    assert later_tokens == tokens == 12 + change
    assert later_pages <= pages + 4


def test_opening_and_prompting_decode_no_tokens(path, tiny):
    conversation = chat(Library(Database(path)), tiny, "One", "Two")
    with mock.patch.object(packing, "from_columns", side_effect=AssertionError):
        loaded = reopened(path, conversation)
        assert [(turn.content, turn.model) for turn in loaded.path(loaded.leaf)] == [
            (turn.content, turn.model) for turn in conversation.turns.values()
        ]
        for model in (tiny.name, "another"):
            assert loaded.messages(loaded.leaf, "", model) == conversation.messages(conversation.leaf, "", model)
    assert loaded.messages(loaded.leaf, "", tiny.name)[1]["ids"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turns SET header = CAST('damaged' AS BLOB) WHERE id = ?",
        "UPDATE blocks SET records = CAST('damaged' AS BLOB) WHERE id = (SELECT tokens FROM turns WHERE id = ?)",
    ],
)
def test_a_damaged_trace_becomes_plain_text_and_its_bytes_stay(path, tiny, damage):
    original = chat(Library(Database(path)), tiny, "One", "Two")
    _, first, _, second = original.turns.values()
    sql(path, damage, first.id)
    library = Library(Database(path))
    conversation = library.open("me", original.id)
    damaged = conversation.turn(first.id)
    assert [turn for turn in conversation.turns.values() if turn.is_damaged] == [damaged]
    assert (damaged.trace, damaged.content, conversation.turn(second.id).trace) == (None, first.content, second.trace)
    assert conversation.messages(first.id, "", tiny.name)[-1]["content"] == first.content
    library.save(conversation, damaged)
    damaged.trace = tiny.score(damaged.content)
    library.save(conversation, damaged)
    assert b"damaged" in path.read_bytes()


def test_damaged_extras_stop_neither_a_search_nor_the_chat(path, tiny):
    conversation = chat(Library(Database(path)), tiny, "One")
    sql(path, "UPDATE turns SET extras = '{damaged' WHERE id = ?", conversation.leaf)
    assert [entry.id for entry in Library(Database(path)).search("me", "one")] == [conversation.id]
    assert reopened(path, conversation).traces() == conversation.traces()


def test_a_damaged_context_costs_no_numbers(path, tiny):
    conversation = chat(Library(Database(path)), tiny, "One")
    sql(path, "UPDATE blocks SET ids = x'00' WHERE id = (SELECT context FROM turns WHERE id = ?)", conversation.leaf)
    trace = reopened(path, conversation).turn(conversation.leaf).trace
    assert (trace.tokens, trace.context_ids) == (conversation.turn(conversation.leaf).trace.tokens, ())
    assert trace.notes == (packing.CONTEXT_LOST,)


@pytest.mark.parametrize("intact", [0, 4096])
def test_a_damaged_file_is_named_and_left_alone(path, tiny, intact):
    library = Library(Database(path))
    chat(library, tiny, "One")
    damaged = path.read_bytes()[:intact].ljust(path.stat().st_size, b"x")
    path.write_bytes(damaged)
    with pytest.raises(StoreError, match="move it aside") as refusal:
        chat(library, tiny, "Two")
    assert str(path) in str(refusal.value)
    assert path.rename(path.with_name("aside")).read_bytes() == damaged
    library.flush()
    assert [entry.title for entry in library.search("me")] == ["Two"]
