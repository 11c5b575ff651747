"""Connections to a server: failures, the key, Stop, and visitors side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

import viz
from benchmarks.client import Client
from tests.remote import DONE, END, HI, answering, completions
from tests.serving import serving_remote, wait_until
from tests.support.stand_in import Answer, delta, openai, paced, stand_in
from tests.tiny import ask

KEY = "sk-very-secret"
GOOD = Answer(events=[HI, END, DONE])


def refusal(status, message="no", **headers):
    return Answer({"error": {"message": message}}, status=status, headers={"Retry-After": "0"} | headers)


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("TOKENHUE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def test_a_refused_connection():
    with answering() as (model, _):
        pass
    with pytest.raises(viz.ModelError, match=r"can't be reached.*is running"):
        model.generate("a")


def test_a_busy_server_is_tried_again():
    with answering(refusal(429), refusal(503, **{"Retry-After": formatdate(0, usegmt=True)}), GOOD) as (model, _):
        assert model.generate(ask("Hello")).text == "Hi"


@pytest.mark.parametrize(
    ("answer", "tries", "message", "kept"),
    [
        (refusal(401), 1, "needs a key.*TOKENHUE_API_KEY", ""),
        (refusal(500, "boom"), 3, r"failed \(status 500\): boom", ""),
        (refusal(429, **{"Retry-After": "600"}), 1, "Try again in 600 seconds", ""),
        (refusal(429, "insufficient_quota"), 1, "quota", ""),
        (Answer([{"error": {"message": "unknown field"}}], status=400), 1, "unknown field", ""),
        (Answer({"object": "error", "message": "flat"}, status=400), 1, "flat", ""),
        (refusal(307, Location="/elsewhere"), 1, "redirects", ""),
        (refusal(200, "no credit"), 1, "reported an error: no credit", ""),
        (Answer(events=[b"<html>"]), 1, "isn't JSON", ""),
        (Answer(events=[HI, {"error": {"message": "engine died"}}]), 1, "engine died", "Hi"),
        (Answer(events=[HI]), 1, "closed the connection", "Hi"),
        (Answer(events=[HI, {"choices": 7}]), 1, "shape", "Hi"),
        (Answer(events=[delta("Hi"), END]), 1, "no log-probabilities", "Hi"),
    ],
)
def test_a_failure_is_explained_and_what_came_is_kept(answer, tries, message, kept):
    with answering(*[answer] * 5) as (model, server), pytest.raises(viz.TokenhueError, match=message) as failure:
        model.generate(ask("Hello"))
    assert (len(completions(server)), failure.value.traces[0].text) == (tries, kept)


def test_a_stall(monkeypatch):
    def events():
        yield HI
        is_over.wait(30)

    is_over = threading.Event()
    monkeypatch.setenv("TOKENHUE_STALL_SECONDS", "3")
    with answering(Answer(events=events())) as (model, _):
        with pytest.raises(viz.ModelError, match="sent nothing for 3 seconds") as failure:
            model.generate(ask("Hello"))
        is_over.set()
    assert failure.value.traces[0].text == "Hi"


def test_stop_closes_the_connection():
    with stand_in(openai(paced(0.01))) as server:
        stream = viz.load(server=server.url).stream(ask("Hello"), max_tokens=10_000)
        next(stream)
        stream.close()
        wait_until(lambda: completions(server)[0].was_dropped)
    assert stream.trace.finish == "cancelled"


def test_openais_key_goes_only_to_the_host_it_is_for(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with answering() as (_, meant), answering() as (_, other):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{meant.url}/v1")
        for server in (meant, other):
            viz.load(server=server.url)
    assert [request.key for request in meant.received] == [None, None, f"Bearer {KEY}", f"Bearer {KEY}"]
    assert {request.key for request in other.received} == {None}


def test_the_key_and_the_address_reach_no_page_log_store_or_export(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TOKENHUE_API_KEY", KEY)
    answers = Answer(events=[HI, {"error": f"bad {KEY}"}]), refusal(401, KEY[:9]), refusal(400, f"with {KEY}")
    with (
        answering(*answers) as (_, server),
        serving_remote(tmp_path, server.url) as running,
        Client(running.url, "stand-in") as client,
    ):
        replies = [client.say() for _ in answers]
        exports = [
            client.call("documents/download", key=replies[0].conversation, format=form) for form in ("json", "html")
        ]
        seen = [str(replies), caplog.text, *(response.text for response in (*exports, client.get("")))]
    seen.append((tmp_path / "conversations.sqlite").read_text("latin-1"))
    assert all(reply.error for reply in replies) and replies[0].text == "Hi"
    assert completions(server)[0].key == f"Bearer {KEY}"
    assert not [text for text in seen if KEY[:9] in text or server.url in text]


def test_visitors_replies_run_side_by_side(tmp_path):
    def events():
        yield HI
        all_have_begun.wait()
        yield END

    def visit(_):
        with Client(running.url, "stand-in") as client:
            return client.say()

    all_have_begun = threading.Barrier(8, timeout=30)
    with (
        stand_in(openai(lambda body: Answer(events=events()))) as server,
        serving_remote(tmp_path, server.url) as running,
        ThreadPoolExecutor(8) as pool,
    ):
        assert {(reply.text, reply.error) for reply in pool.map(visit, range(8))} == {("Hi", "")}
