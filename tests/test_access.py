import socket
from contextlib import ExitStack

import pytest

from tests.serving import serving, tiny_loader
from tests.support.client import Client
from viz.ui.limits import MAX_REQUEST_BYTES

LOGINS = [("owner", "one"), ("second", "two")]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        *({name: "127.0.0.1"} for name in ("X-Forwarded-For", "X-Forwarded-Host", "Forwarded", "Via")),
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_and_an_unannounced_proxy_are_refused(client, headers):
    join = {"method": "POST", "url": "gradio_api/queue/join", "json": client.body("chats.list_chats", "tab")}
    for request in ({"method": "GET", "url": ""}, {"method": "GET", "url": "config"}, join):
        assert client.request(**request).status_code == 200
        refused = client.request(**request, headers=headers)
        assert refused.status_code == 403
        assert "Origin" in headers or "--shared" in refused.text


def test_every_route_that_the_page_has_no_use_for_is_shut(client):
    shut = [
        "component_server",
        "run/generate",
        "api/generate",
        "call/generate",
        "vibe-edit",
        "stream/1",
        "queue/status",
    ]
    for path in [
        *(f"gradio_api/{route}" for route in [*shut, "runs", "deep_link", "token"]),
        "monitoring",
        "openapi.json",
    ]:
        for method in ("GET", "POST"):
            response = client.request(method, path)
            assert (response.status_code, response.json()["error"]) == (404, "Not found."), path


def test_an_oversized_request_is_refused_before_it_is_read(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=10) as connection:
        head = f"POST /gradio_api/queue/join HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_REQUEST_BYTES + 2**13}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)


@pytest.fixture(scope="module", params=[None, LOGINS], ids=["browsers", "logins"])
def visitors(request, tmp_path_factory, tiny_folder):
    """Two of them, and a reply that the owner got earlier."""
    home, loader = tmp_path_factory.mktemp("home"), tiny_loader(tiny_folder)
    with serving(home, loader) as running, Client(running.url) as owner:
        owners = owner.say("The owner's")
    with serving(home, loader, shared=True, auth=request.param) as running, ExitStack() as stack:
        clients = [stack.enter_context(Client(running.url)) for _ in range(2)]
        for client, (name, password) in zip(clients, request.param or (), strict=False):
            client.post("login", data={"username": name, "password": password})
        assert all(client.config for client in clients)
        yield *clients, owners


def assert_out_of_reach(client, reply):
    on_turn = {"key": reply.key, "index": 1, "message": "Hi", "turns": [reply.turn]}
    pinned = reply.state | {"pinned_key": reply.key}
    for name in (
        *(f"replying.{name}" for name in ("edit", "retry", "branch", "continue", "score")),
        *(f"stepping.{name}" for name in ("rewind", "step", "step_back", "choices")),
        *(f"browsing.{name}" for name in ("reopen", "draw", "switch", "delete_branch", "overview", "prompt", "export")),
        "inspector.inspect",
    ):
        assert "no such conversation" in client.run(name, on_turn, state=pinned).error, name
    assert "no such conversation" in client.say(after=reply).error
    assert "no such conversation" in client.run("chats.rename", state=reply.state, title="Mine").error
    assert "no such conversation" in client.run("export.save", export_subject=reply.key, export_form="json").error
    client.run("browsing.delete", state=reply.state)


def test_visitors_reach_only_their_own_conversations(visitors, tiny_folder):
    first, second, owners = visitors
    firsts = first.say("The first's")
    assert_out_of_reach(first, owners)
    assert_out_of_reach(second, firsts)
    assert (first.chats("The "), second.chats("The ")) == (["The first's"], [])
    assert first.reopen(firsts.conversation).text == firsts.text
    assert "doesn't offer" in second.say(model=str(tiny_folder)).error
    assert first.post("gradio_api/queue/join", headers={"Origin": "http://elsewhere.example"}).status_code == 403


def test_knowing_anothers_session_neither_reads_nor_stops_its_stream(visitors):
    first, second, _ = visitors
    body = first.body("replying.send", "known", model="slow", prompt="A secret", settings={"max_tokens": 60})
    event_id = first.post("gradio_api/queue/join", json=body).json()["event_id"]
    assert second.get("gradio_api/queue/data", params={"session_hash": "known"}).status_code == 404
    second.stop("known")
    second.post("gradio_api/cancel", json={"session_hash": "known", "fn_index": body["fn_index"], "event_id": event_id})
    own = first.get("gradio_api/queue/data", params={"session_hash": "known"}).text
    assert ("A secret" in own, "reached the length limit" in own) == (True, True)


def test_knowing_the_path_of_anothers_file_gives_nothing(visitors):
    first, second, _ = visitors
    upload = first.upload("A secret text")
    download = first.run("export.save", export_subject=first.say("Hi").conversation, export_form="json")
    for path in (upload["path"], download.outputs["download"]["path"]):
        assert [client.get(f"gradio_api/file={path}").status_code for client in (first, second)] == [200, 404]
        stolen = second.run("text.score", text_file=upload | {"path": path})
        assert "Upload it again" in stolen.error
    assert not first.run("text.score", text_file=upload).error
    own_page = str(second.base_url)  # Gradio would fetch a file that is given as an address
    assert second.get(f"gradio_api/file={own_page}").status_code == 404
    assert "Upload it again" in second.run("text.score", text_file={"path": own_page}).error


@pytest.mark.parametrize("prefix", ["", "app/"])
def test_under_a_root_path_nothing_answers_without_a_login(tmp_path, tiny_folder, monkeypatch, prefix):
    monkeypatch.setenv("GRADIO_ROOT_PATH", "/app")
    with (
        serving(tmp_path, tiny_loader(tiny_folder), auth=LOGINS) as running,
        Client(running.url + prefix) as member,
        Client(running.url + prefix) as stranger,
    ):
        member.post("login", data={"username": "second", "password": "two"})
        assert member.say().text
        stranger.config = member.config
        assert "Sign in first" in stranger.say().error
        for path in (
            "config",
            "gradio_api/info",
            "gradio_api/queue/data",
            "gradio_api/heartbeat/a",
            "gradio_api/file=a",
        ):
            assert stranger.get(path).status_code == 401


@pytest.mark.parametrize("launching", [{"server_name": "127.0.0.2"}, {"root_path": "/app"}], ids=str)
def test_anything_but_plain_localhost_turns_sharing_on(tmp_path, tiny_folder, launching):
    with serving(tmp_path, tiny_loader(tiny_folder), **launching) as running, Client(running.url) as client:
        assert "doesn't offer" in client.say(model=str(tiny_folder)).error
