"""The app on loopback, in this process or its own, and a client for its HTTP API."""

import html
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx

import viz
from benchmarks.servers import free_port
from viz.ui import server

ROOT = Path(__file__).parents[1]
TOKENHUE = Path(sys.executable).with_name("tokenhue")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def tiny_loader(folder):
    """ "tiny" and "slow" never end a reply themselves, and "slow" takes 20 ms a token. Other names load as usual."""

    def load(name, progress):
        if name not in ("tiny", "slow"):
            return viz.load(name, progress=progress)
        model = viz.load(folder)
        model.name, model.decoder.end_ids = name, frozenset()
        if name == "slow":
            run, model.decoder.use_drafts = model.network.run, False
            model.network.run = lambda *inputs: time.sleep(0.02) or run(*inputs)
        return model

    return load


@contextmanager
def serving(home, loader, names=("tiny", "slow"), **options):
    with mock.patch.dict(os.environ, TOKENHUE_HOME=str(home)):
        running = server.start(names, loader, port=free_port(), **options)
        try:
            yield running
        finally:
            running.app.jobs.stop_all()
            running.page.close(verbose=False)


def serving_remote(home, url):
    return serving(home, lambda name, progress: viz.load(name, server=url), names=["stand-in"], is_remote=True)


@contextmanager
def app_process(*arguments, command=(sys.executable, str(ROOT / "app.py")), **options):
    """Yields the process, and the address that it printed."""
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def modules_imported_by(*arguments):
    """By a run of the command, which must succeed."""
    command = [sys.executable, "-X", "importtime", TOKENHUE, *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "viz.cli" in modules
    return modules


class Client(httpx.Client):
    """One browser, with its own cookies."""

    def __init__(self, url, model="tiny"):
        super().__init__(base_url=url, timeout=120, trust_env=False)
        self.model = model

    def call(self, route, **body):
        return self.post(f"tokenhue/api/{route}", json=body)

    def events(self, route, job="", **body):
        request = {"json": {"model": self.model, **body}, "headers": {"X-Job": job}}
        with self.stream("POST", f"tokenhue/api/{route}", **request) as response:
            if response.is_error:
                yield {"type": "error", "message": json.loads(response.read())["error"]}
            else:
                yield from map(json.loads, response.iter_lines())

    def run(self, route, **body):
        return Outcome(self.events(route, **body))

    def say(self, message="Hello", after=None, settings=None, **body):
        place = {"conversation": after.conversation, "parent": after.turn} if after else {}
        return self.run("chat/send", message=message, settings={"max_tokens": 12} | (settings or {}), **place | body)


class Outcome(list):
    """A job's events."""

    def of(self, kind):
        return [event for event in self if event["type"] == kind]

    @property
    def error(self):
        return "".join(event["message"] for event in self.of("error"))

    @property
    def conversation(self):
        return self.of("turns")[-1]["conversation"]

    @property
    def turn(self):
        return re.findall(r'data-id="(\w+)"', self.of("turns")[-1]["html"])[-1]

    @property
    def text(self):
        return texts_in(self.of("turns")[-1]["html"])[-1]

    @property
    def on(self):
        """The part of a request that points at this reply."""
        return {"conversation": self.conversation, "turn": self.turn}

    @property
    def key(self):
        return f"{self.conversation}/{self.turn}"


def texts_in(markup):
    return [json.loads(html.unescape(text)) for text in re.findall(r"data-text='([^']*)'", markup)]
