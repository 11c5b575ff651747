"""A scripted server on loopback, for the tests and for timing many visitors at once."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Answer:
    """Either one JSON `body`, or `events` to stream. An event that is bytes is sent as it is."""

    body: Any = None
    events: Iterable[Any] | None = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Received:
    path: str
    body: Any
    key: str | None
    was_dropped: bool = False  # the client closed the connection first


class StandIn(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script: Callable[[str, Any], Answer]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.received: list[Received] = []
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    server: StandIn
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        request = Received(self.path, body, self.headers.get("authorization"))
        self.server.received.append(request)
        answer = self.server.script(self.path, body)
        kind = "application/json" if answer.events is None else "text/event-stream"
        try:
            self.send_response(answer.status)
            for name, value in ({"Content-Type": kind} | answer.headers).items():
                self.send_header(name, value)
            self.end_headers()
            if answer.events is None:
                self.wfile.write(json.dumps(answer.body, indent=1).encode())
            for event in answer.events or ():
                line = event if isinstance(event, bytes) else b"data: " + json.dumps(event, ensure_ascii=False).encode()
                self.wfile.write(line + b"\n\n")
        except ConnectionError:
            request.was_dropped = True

    do_GET = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """Silent."""


@contextmanager
def stand_in(script: Callable[[str, Any], Answer]) -> Iterator[StandIn]:
    with StandIn(script) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def entry(
    token: str | bytes, logprob: float, *others: tuple[str | bytes, float], listed: bool = True
) -> dict[str, Any]:
    """A position in the chat shape. Unless it isn't `listed`, the token heads its own top list."""

    def row(text: str | bytes, value: float) -> dict[str, Any]:
        data = text.encode() if isinstance(text, str) else text
        return {"token": data.decode(errors="backslashreplace"), "bytes": list(data), "logprob": value}

    top = [row(*pair) for pair in (*[(token, logprob)] * listed, *others)]
    return row(token, logprob) | {"top_logprobs": top}


def delta(text: str, *entries: Any, finish: str | None = None, part: str = "content") -> dict[str, Any]:
    """A chunk of OpenAI's chat stream."""
    choice = {"index": 0, "delta": {part: text}, "logprobs": {"content": entries} if entries else None}
    return {"id": "reply", "model": "stand-in", "choices": [choice | {"finish_reason": finish}]}


def openai(reply: Callable[[Any], Answer]) -> Callable[[str, Any], Answer]:
    def script(path: str, body: Any) -> Answer:
        if path == "/v1/models":
            return Answer({"object": "list", "data": [{"id": "stand-in", "owned_by": "someone"}]})
        return reply(body) if path.endswith("/completions") else Answer({"error": "no such route"}, status=404)

    return script


def paced(seconds: float) -> Callable[[Any], Answer]:
    """Replies that run to their length limit, with a token every so many seconds."""

    def events(count: int) -> Iterator[Any]:
        start = time.monotonic()
        for place in range(count):
            time.sleep(max(start + place * seconds - time.monotonic(), 0))
            others = ((f" other{n}", -3.0 - n) for n in range(4))
            yield delta(
                f" w{place}", entry(f" w{place}", -0.3, *others), finish="length" if place == count - 1 else None
            )

    return lambda body: Answer(events=events(body["max_tokens"]))
