"""What a visitor can't ask for."""

import base64
import gzip
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from benchmarks.client import Client
from tests.serving import serving, tiny_loader
from viz.ui import access, server
from viz.ui.jobs import MAX_JOBS_EACH
from viz.ui.recent import Recent


def upload(data):
    return {"name": "a.txt", "data": base64.b64encode(gzip.compress(data, 1)).decode(), "gzipped": True}


PAST_LIMITS = [
    ("chat/send", lambda: {"message": "a" * 1_000_001}, "at most 1000000"),
    ("chat/send", lambda: {"message": "a", "count": 9}, "less than or equal to 8"),
    ("chat/send", lambda: {"message": "a", "settings": {"max_tokens": 16_385}}, "at most 16,384"),
    ("chat/send", lambda: {"message": "a", "settings": {"alternatives": 21}}, "equal to 20"),
    ("chat/send", lambda: {"message": "a", "settings": {"stop": ["a"] * 17}}, "at most 16"),
    ("inspector/inspect", lambda: {"key": "a/b", "index": 0, "rows": 101}, "equal to 100"),
    ("text/score", lambda: {"source": {"text": "é" * (2**20 + 1)}}, "limit of 2 MB"),
    ("text/score", lambda: {"source": upload(b"a" * 2**26)}, "limit of 2 MB"),
    ("text/score", lambda: {"source": {"text": "a\n" * 100_001}, "split": "lines"}, "100,000 items"),
    ("text/score", lambda: {"source": {"text": "1" * 125_001}, "alternatives": 20}, "takes 125,000"),
    ("text/score", lambda: {"source": {"text": "a\n" * 999}, "split": "lines", "context": "1" * 9999}, "so many"),
    ("documents/open", lambda: {"source": upload(b" " * 2**26)}, "limit of 32 MB"),
    (
        "conversations/import",
        lambda: {"source": {"text": str([{"role": "user", "content": ""}] * 1001).replace("'", '"')}},
        "At most 1,000",
    ),
    ("vocabulary/audit", lambda: {"reference_ids": "0-999999999"}, "up to 10,000"),
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, tiny_folder):
    with serving(tmp_path_factory.mktemp("home"), tiny_loader(tiny_folder), shared=True) as running:
        yield running


@pytest.mark.parametrize(("route", "body", "message"), PAST_LIMITS)
def test_a_request_past_a_limit_is_refused(shared, route, body, message):
    with Client(shared.url) as client:
        assert message in client.run(route, **body()).error


def test_one_visitor_cannot_push_out_anothers_results():
    recent = Recent(5)
    recent.put("modest", 0, "kept")
    for key in range(20):
        recent.put("greedy", key, key)
    assert [recent.get(*key) for key in (("modest", 0), ("greedy", 15), ("greedy", 16))] == ["kept", None, 16]


def test_one_visitor_cannot_take_all_the_room(shared):
    with Client(shared.url, "slow") as greedy, Client(shared.url) as other, ExitStack() as replies:
        for _ in range(MAX_JOBS_EACH):
            next(
                replies.enter_context(closing(greedy.events("chat/send", message="Hi", settings={"max_tokens": 1500})))
            )
        assert "Too much is running" in greedy.say().error
        assert other.say().text


def test_a_visitor_who_asks_too_often_must_wait(tmp_path, tiny_folder, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(access, "time", clock)
    monkeypatch.setattr(access, "MAX_REQUESTS_EACH", 5)
    with (
        serving(tmp_path, tiny_loader(tiny_folder), shared=True) as running,
        Client(running.url) as hasty,
        Client(running.url) as other,
    ):
        assert [hasty.call("conversations/search").status_code for _ in range(6)] == [200] * 5 + [429]
        assert "5 requests in 10 seconds" in hasty.say().error
        assert hasty.call("control/stop", job="any").is_success
        assert other.say().text
        clock.monotonic = lambda: access.RATE_SECONDS
        assert hasty.say().text


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_visitor_over_the_quota_keeps_everything_and_can_make_room(tmp_path, tiny_folder, monkeypatch, is_shared):
    monkeypatch.setattr(server, "MAX_SAVED_BYTES_EACH", 1000)
    with (
        serving(tmp_path, tiny_loader(tiny_folder), shared=is_shared) as running,
        Client(running.url) as full,
        Client(running.url) as other,
    ):
        first = full.say()
        exported = full.call("documents/download", key=first.conversation, format="json").text
        for outcome in (
            full.say(),
            full.run("chat/retry", **first.on, settings={"max_tokens": 1}),
            full.run("documents/open", source={"text": exported}),
        ):
            assert ("reached the limit" in outcome.error) == is_shared
        assert full.run("conversations/switch", **first.on).text == first.text
        assert other.say().text
        full.call("conversations/delete", **first.on)
        assert full.say().text
