from dataclasses import dataclass, replace
from unittest import mock

import pytest

import viz
from viz.core import columns
from viz.core.errors import StoreError
from viz.core.tokens import Token
from viz.store.database import Database
from viz.store.library import Library
from viz.store.results import pack_result


@pytest.fixture
def path(tmp_path):
    return tmp_path / "conversations.sqlite"


@pytest.fixture
def results(path):
    return Library(Database(path)).results


@pytest.fixture(scope="module")
def traces(tiny):
    return tiny.score_many([viz.Item(f"Text {n} 🦩", {"file": f"Straße-{n}.txt"}) for n in range(40)], context="So:")


def test_items_are_appended_and_read_by_range(results, traces):
    result_id = results.create("me", "text", "Forty", {"alternatives": 5})
    results.append("me", result_id, traces[:3])
    assert (results.find("me", result_id).state, results.find("me", result_id).length) == ("running", 3)
    results.append("me", result_id, iter(traces[3:]))
    results.update("me", result_id, "whole", {"seconds": 2})
    assert (results.titles("me", "text"), results.titles("me", "compare")) == ({result_id: "Forty"}, {})
    saved = results.find("me", result_id)
    assert (saved.title, saved.state, saved.extras) == ("Forty", "whole", {"seconds": 2})
    assert list(results.items("me", result_id)) == traces
    assert list(results.items("me", result_id, 2, 37)) == traces[2:37]
    assert [trace.model for trace in results.items("me", result_id, 39, 99)] == [traces[39].model]


def test_a_comparison_comes_back(results, tiny):
    comparison = viz.compare("a 🦩", tiny, context="x", context_b="y")
    result_id = results.create("me", "compare", "Two contexts")
    results.append("me", result_id, [comparison])
    assert list(results.items("me", result_id)) == [comparison]


def test_a_label_that_is_not_valid_unicode_comes_back(results, traces):
    trace, result_id = replace(traces[0], labels={"file": "caf\udce9.txt"}), results.create("me", "text", "One")
    results.append("me", result_id, [trace])
    assert list(results.items("me", result_id)) == [trace]


def test_only_the_owner_gets_at_a_result(results, traces):
    result_id = results.create("me", "text", "Mine")
    results.delete("other", result_id)
    for attempt in (
        lambda: results.append("other", result_id, traces),
        lambda: results.update("other", result_id, "whole", {}),
        lambda: next(results.items("other", result_id)),
    ):
        with pytest.raises(viz.InputError, match="no such result"):
            attempt()
    assert (results.titles("other", "text"), results.find("me", result_id).length) == ({}, 0)


def test_results_count_in_the_quota_until_they_are_erased(path, traces):
    library = Library(Database(path), quota=10_000)
    result_id = library.results.create("me", "text", "Forty")
    library.results.append("me", result_id, traces)
    library.check_room("other")
    with pytest.raises(viz.InputError, match="limit"):
        library.check_room("me")
    stored = pack_result(traces[1])[:60]
    assert stored in path.read_bytes()
    reading = library.results.items("me", result_id)
    next(reading)
    library.results.delete("me", result_id)
    library.check_room("me")
    assert stored not in path.read_bytes()
    with pytest.raises(viz.InputError, match="deleted"):
        list(reading)


def test_a_damaged_item_is_named(path, results, traces):
    result_id = results.create("me", "text", "Three")
    results.append("me", result_id, traces[:3])
    with Database(path).transaction() as connection:
        connection.execute("UPDATE items SET data = x'00' WHERE position = 1")
    with pytest.raises(StoreError, match="Item 2 "):
        list(results.items("me", result_id))
    assert list(results.items("me", result_id, 2)) == traces[2:3]


def test_a_new_field_of_tokens_needs_no_migration(traces):
    @dataclass(frozen=True, slots=True, kw_only=True)
    class LaterToken(Token):
        offsets: tuple[int, int] = (0, 0)

    stored = columns.to_columns(traces[0].tokens)
    with mock.patch.object(columns, "Token", LaterToken):
        old, *_ = columns.from_columns(stored)
        assert (old.offsets, old.top) == ((0, 0), traces[0].tokens[0].top)
        new = replace(old, offsets=(1, 2))
        assert columns.from_columns(columns.to_columns([new])) == [new]
