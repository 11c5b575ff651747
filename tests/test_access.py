import socket

import pytest

from benchmarks.client import Client
from tests.serving import serving, tiny_loader
from viz.ui.access import MAX_REQUEST_BYTES


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
)
@pytest.mark.parametrize("path", ["", "config", "tokenhue/api/conversations/search"])
def test_a_foreign_host_or_origin_is_refused(client, headers, path):
    method = "POST" if "api" in path else "GET"
    assert client.request(method, path, json={}).status_code == 200
    assert client.request(method, path, json={}, headers=headers).status_code == 403


@pytest.mark.parametrize("path", ["upload", "queue/join", "component_server"])
def test_gradios_unused_routes_are_shut(client, path):
    assert client.post(f"gradio_api/{path}").status_code == 404


def test_an_oversized_request_is_refused_before_it_is_read(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=10) as connection:
        head = f"POST /tokenhue/api/chat/send HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_REQUEST_BYTES + 1}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)


def assert_out_of_reach(client, reply):
    assert reply.conversation not in client.call("conversations/search").text
    for route in ("open", "overview", "rename"):
        assert client.call(f"conversations/{route}", **reply.on, title="Mine").status_code == 400
    for route in ("send", "retry", "branch", "continue", "step", "rewind"):
        assert "no such conversation" in client.run(f"chat/{route}", **reply.on, keep=1, message="Hi").error
    assert "no such conversation" in client.run("conversations/switch", **reply.on).error
    for route in ("inspect", "prompt"):
        assert "no such conversation" in client.run(f"inspector/{route}", key=reply.key, index=0).error
    client.call("conversations/delete", **reply.on)


@pytest.mark.parametrize("logins", [[], [("owner", "one"), ("second", "two")]], ids=["browsers", "logins"])
def test_visitors_reach_only_their_own(tmp_path, tiny_folder, logins):
    loader = tiny_loader(tiny_folder)
    with serving(tmp_path, loader) as running, Client(running.url) as owner:
        owners = owner.say()
    with (
        serving(tmp_path, loader, shared=True, logins=logins) as running,
        Client(running.url) as first,
        Client(running.url) as second,
    ):
        if logins:
            assert first.call("conversations/search").status_code == 401
        for client, (name, password) in zip((first, second), logins, strict=False):
            client.post("login", data={"username": name, "password": password})
        firsts = first.say()
        assert_out_of_reach(first, owners)
        assert_out_of_reach(second, firsts)
        assert first.call("conversations/open", **firsts.on).status_code == 200
        assert "doesn't offer" in second.say(model=tiny_folder).error
        assert first.post("tokenhue/api/chat/send", headers={"Origin": "http://elsewhere.example"}).status_code == 403

        events = first.events("chat/send", job="same name", model="slow", message="Hi", settings={"max_tokens": 30})
        next(events)
        second.call("control/stop", job="same name")
        assert "reached the length limit" in list(events)[-2]["html"]


def test_listening_beyond_localhost_turns_sharing_on(tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder), host="127.0.0.2") as running, Client(running.url) as client:
        assert "doesn't offer" in client.say(model=tiny_folder).error
