"""The app in a process of its own, and a client for its HTTP API. The tests use them too."""

import html
import json
import os
import re
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

ROOT = Path(__file__).parents[1]
TOKENHUE = Path(sys.executable).with_name("tokenhue")
Event = dict[str, Any]


@contextmanager
def app_process(*arguments: object, home: str | None = None) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yields the process, and the address that it printed."""
    command = [sys.executable, str(ROOT / "app.py"), *map(str, arguments)]
    environment = os.environ | ({"TOKENHUE_HOME": home} if home else {})
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process, re.findall(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


class Outcome(list[Event]):
    """A job's events."""

    def of(self, kind: str) -> list[Event]:
        return [event for event in self if event["type"] == kind]

    @property
    def error(self) -> str:
        return "".join(event["message"] for event in self.of("error"))

    @property
    def conversation(self) -> str:
        return str(self.of("turns")[-1]["conversation"])

    @property
    def turn(self) -> str:
        return str(re.findall(r'data-id="(\w+)"', self.of("turns")[-1]["html"])[-1])

    @property
    def text(self) -> str:
        return texts_in(self.of("turns")[-1]["html"])[-1]

    @property
    def on(self) -> dict[str, str]:
        """The part of a request that points at this reply."""
        return {"conversation": self.conversation, "turn": self.turn}

    @property
    def key(self) -> str:
        return f"{self.conversation}/{self.turn}"


class Client(httpx.Client):
    """One browser, with its own cookies."""

    def __init__(self, url: str, model: str = "tiny") -> None:
        super().__init__(base_url=url, timeout=120, trust_env=False)
        self.model = model

    def call(self, route: str, **body: Any) -> httpx.Response:
        return self.post(f"tokenhue/api/{route}", json=body)

    def events(self, route: str, job: str = "", **body: Any) -> Generator[Event, None, None]:
        request: dict[str, Any] = {"json": {"model": self.model, **body}, "headers": {"X-Job": job}}
        with self.stream("POST", f"tokenhue/api/{route}", **request) as response:
            if response.is_error:
                yield {"type": "error", "message": json.loads(response.read())["error"]}
            else:
                yield from map(json.loads, response.iter_lines())

    def run(self, route: str, **body: Any) -> Outcome:
        return Outcome(self.events(route, **body))

    def say(
        self, message: str = "Hello", after: Outcome | None = None, settings: Event | None = None, **body: Any
    ) -> Outcome:
        place = {"conversation": after.conversation, "parent": after.turn} if after else {}
        return self.run("chat/send", message=message, settings={"max_tokens": 12} | (settings or {}), **place | body)


def texts_in(markup: str) -> list[str]:
    return [json.loads(html.unescape(text)) for text in re.findall(r"data-text='([^']*)'", markup)]
