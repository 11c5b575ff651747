"""What a visitor can't ask for."""

import json
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.serving import serving, tiny_loader, wait_until
from tests.support.client import Client
from viz.ui import access, limits
from viz.ui.recent import Recent

LINES = "Each line on its own"
PAST_LIMITS = [
    ("replying.send", lambda _: {"prompt": "a" * 1_000_001}, "the limit is 1,000,000"),
    ("replying.send", lambda _: {"prompt": "a", "count": 9}, "from 1 to 8"),
    ("replying.send", lambda _: {"prompt": "a", "settings": {"max_tokens": 16_385}}, "at most 16,384"),
    ("replying.send", lambda _: {"prompt": "a", "settings": {"alternatives": 21}}, "1 to 20"),
    ("replying.send", lambda _: {"prompt": "a", "settings": {"stop": "\n".join("abcdefghijklmnopq")}}, "16"),
    ("inspector.inspect", lambda client: {"state": {"pinned_key": client.say().key}, "rows": 101}, "1 to 100"),
    ("text.score", lambda _: {"text_text": "é" * (2**20 + 1)}, "limit of 2 MB"),
    ("text.score", lambda client: {"text_file": client.upload(b"a" * 2**24)}, "limit of 2 MB"),
    ("text.score", lambda _: {"text_text": "a\n" * 100_001, "split": LINES}, "100,000 items"),
    ("text.score", lambda _: {"text_text": "1" * 125_001, "settings": {"alternatives": 20}}, "takes 125,000"),
    ("text.score", lambda _: {"text_text": "a\n" * 999, "split": LINES, "text_context": "1" * 9999}, "so many"),
    ("browsing.bring_in", lambda _: {"messages": json.dumps([{"role": "user", "content": ""}] * 1001)}, "most 1,000"),
    ("vocabulary.audit", lambda _: {"reference": "0-999999999"}, "up to 10,000"),
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, tiny_folder):
    with serving(tmp_path_factory.mktemp("home"), tiny_loader(tiny_folder), shared=True) as running:
        yield running


@pytest.fixture
def visitor(shared):
    """Makes visitors, who leave at the end of the test."""
    with ExitStack() as stack:

        def arrive(model="tiny"):
            client = stack.enter_context(Client(shared.url, model))
            assert client.config
            return client

        arrive.keep_open = lambda events: stack.enter_context(closing(events))
        yield arrive
    wait_until(lambda: not shared.app.running.tickets)


@pytest.mark.parametrize(("name", "fields", "message"), PAST_LIMITS)
def test_a_request_past_a_limit_is_refused(visitor, name, fields, message):
    client = visitor()
    assert message in client.run(name, **fields(client)).error


def test_uploads_are_limited_in_size_and_number(visitor):
    client = visitor()
    too_large = client.post("gradio_api/upload", files={"files": ("a.json", b" " * 33 * 2**20)})
    assert (too_large.status_code, "32 MB" in too_large.text) == (413, True)
    paths = [Path(client.upload(f"Text {number}")["path"]) for number in range(limits.MAX_FILES_EACH + 1)]
    assert [path.exists() for path in paths] == [False] + [True] * limits.MAX_FILES_EACH
    assert paths[-1].parents[1].stat().st_mode & 0o077 == 0


def test_one_visitor_cannot_push_out_anothers_results():
    recent = Recent(5)
    recent.put("modest", 0, "kept")
    for key in range(20):
        recent.put("greedy", key, key)
    assert [recent.get(*key) for key in (("modest", 0), ("greedy", 15), ("greedy", 16))] == ["kept", None, 16]


def hold_a_slot(visitor, client):
    visitor.keep_open(client.start("replying.send", prompt="Hi", settings={"max_tokens": 1500})[1])


@pytest.mark.parametrize("drops_cookie", [False, True])
def test_one_visitor_cannot_take_all_the_room(visitor, drops_cookie):
    greedy = visitor("slow")
    if drops_cookie:
        greedy.cookies.clear()
    for _ in range(limits.MAX_JOBS_EACH):
        hold_a_slot(visitor, greedy)
    assert "Too much is running" in greedy.say().error
    assert visitor().say().text


def test_nor_can_one_address_with_ever_new_cookies(visitor, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JOBS", 4)
    for _ in range(2):
        hold_a_slot(visitor, visitor("slow"))
    assert "Too much is running" in visitor().say().error
    elsewhere = visitor()
    elsewhere.headers["X-Forwarded-For"] = "127.0.0.9"  # as a proxy on this machine would tell it
    assert elsewhere.say().text


def test_a_visitor_who_asks_too_often_must_wait(visitor, monkeypatch):
    now = access.time.monotonic() + limits.RATE_SECONDS
    monkeypatch.setattr(access, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(limits, "MAX_REQUESTS_EACH", 5)
    hasty = visitor()
    assert [hasty.run("chats.list_chats").error for _ in range(5)] == [""] * 5
    assert "5 requests in 10 seconds" in hasty.say().error
    assert hasty.stop("any").is_success
    assert visitor().say().text
    now += limits.RATE_SECONDS
    assert hasty.say().text


@pytest.mark.parametrize("is_shared", [True, None])
def test_a_visitor_over_the_quota_keeps_everything_and_can_make_room(tmp_path, tiny_folder, monkeypatch, is_shared):
    monkeypatch.setattr(limits, "MAX_SAVED_BYTES_EACH", 500)
    with (
        serving(tmp_path, tiny_loader(tiny_folder), shared=is_shared) as running,
        Client(running.url) as full,
        Client(running.url) as other,
    ):
        first = full.say()
        for outcome in (
            full.say(),
            full.run("replying.retry", {"key": first.key}, settings={"max_tokens": 1}),
            full.run("chats.open_saved", open_saved=full.upload(full.export(first.conversation))),
        ):
            assert ("reached the limit" in outcome.error) == bool(is_shared)
        assert full.run("browsing.switch", {"key": first.key}).text == first.text
        assert other.say().text
        full.run("browsing.delete", state=first.state)
        assert full.say().text
