"""Connections to a server: failures, the key, Stop, and visitors side by side."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

import viz
from tests.remote import DONE, END, HI, answering, completions, refusal
from tests.serving import serving_remote, wait_until
from tests.support.client import Client
from tests.support.stand_in import Answer, delta, openai, paced, stand_in
from tests.tiny import ask
from viz.backends.remote.address import Address

KEY = "sk-very-secret"
GOOD = Answer(events=[HI, END, DONE])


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
        (refusal(401, "Who are you"), 1, "needs a key.*Who are you.*TOKENHUE_API_KEY", ""),
        (refusal(403, "Not in your region"), 1, r"refused the request \(status 403\): Not in your region", ""),
        (Answer(events=[b"RBAC: access denied"], status=403), 1, "RBAC: access denied", ""),
        (Answer(events=[b"<html><title>Blocked</title><p>..."], status=403), 1, r"403\): Blocked\. Check", ""),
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


@pytest.mark.parametrize("start", [lambda model: model.start("a"), lambda model: model.start_scoring(["a"])])
def test_stop_interrupts_tokenising(start):
    def endless():
        while True:
            yield b": working"
            time.sleep(0.01)

    def script(path, body):
        if body is None:
            return Answer({"data": [{"id": "served", "owned_by": "vllm"}]})
        return Answer(events=endless()) if body.get("prompt") == "a" else Answer({"tokens": [1]})

    with stand_in(script) as server:
        generation = start(viz.load(server=server.url))
        while server.received[-1].body.get("prompt") != "a":
            next(generation.work)
        generation.cancel()
        wait_until(lambda: server.received[-1].was_dropped)
    assert generation.traces[0].finish == "cancelled"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_is_not_used_for_this_computer(monkeypatch, host):
    with stand_in(lambda path, body: refusal(502)) as proxy, answering(GOOD) as (_, server):
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert viz.load(server=f"http://{host}:{server.server_port}").generate(ask("Hello")).text == "Hi"
    assert not proxy.received


def test_which_addresses_are_this_computers():
    hosts = {"0.0.0.0": True, "[::1]": True, "llm.localhost": True, "notlocalhost": False, "192.0.2.1": False}
    assert {host: Address(f"http://{host}:8000").is_this_computer for host in hosts} == hosts


def test_a_quoted_refusal_has_no_part_of_the_key_or_the_address(monkeypatch):
    monkeypatch.setenv("TOKENHUE_API_KEY", KEY)
    with (
        answering(refusal(401, "Incorrect key: sk-v******cret at 127.0.0.1:80")) as (model, _),
        pytest.raises(viz.ModelError, match=r"401\): Incorrect key: \[key\] at \[server\]\. Put"),
    ):
        model.generate("a")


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
        exports = [client.export(replies[0].conversation, form) for form in ("json", "html")]
        seen = [str(replies), caplog.text, *exports, client.get("").text]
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
