"""What a visitor can't ask for."""

import base64
import gzip
from contextlib import ExitStack, closing

import pytest

from benchmarks.client import Client
from tests.serving import serving, tiny_loader
from viz.ui.jobs import MAX_JOBS_EACH
from viz.ui.recent import Recent


def upload(data):
    return {"name": "a.txt", "data": base64.b64encode(gzip.compress(data, 1)).decode(), "gzipped": True}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, tiny_folder):
    with serving(tmp_path_factory.mktemp("home"), tiny_loader(tiny_folder), shared=True) as running:
        yield running


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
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
    ],
)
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
