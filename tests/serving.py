"""The app on loopback, in this process."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import viz
from tests.support.programs import TOKENHUE
from tests.support.servers import free_port


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def tiny_loader(folder):
    """ "tiny" and "slow" never end a reply themselves, and "slow" takes 20 ms a token. Other names load as usual."""

    def load(name, progress, **options):
        if name not in ("tiny", "slow"):
            return viz.load(name, progress=progress, **options)
        model = viz.load(folder, **options)
        model.name, model.decoder.end_ids = name, frozenset()
        if name == "slow":
            run, model.decoder.use_drafts = model.network.run, False
            model.network.run = lambda *inputs: time.sleep(0.02) or run(*inputs)
        return model

    return load


def app_with(home, loader, names=("tiny", "slow"), **options):
    with mock.patch.dict(os.environ, TOKENHUE_HOME=str(home)):
        demo = viz.build_app(names, **options)
    demo.services.models._loader = loader
    return demo


def wind_down(demo):
    demo.services.close()
    wait_until(lambda: all(thread.name != "tokenhue-load" for thread in threading.enumerate()), 300)


@contextmanager
def serving(home, loader, names=("tiny", "slow"), shared=None, **launching):
    """Yields the address as `url`, and the app's services as `app`."""
    demo = app_with(home, loader, names, shared=shared)
    with mock.patch.dict(os.environ, TOKENHUE_HOME=str(home)):
        _, url, _ = demo.launch(server_port=free_port(), quiet=True, prevent_thread_lock=True, **launching)
        try:
            yield SimpleNamespace(url=url, app=demo.services)
        finally:
            wind_down(demo)
            demo.close(verbose=False)


def serving_remote(home, url):
    return serving(home, lambda name, progress: viz.load(name, server=url), names=["stand-in"])


def modules_imported_by(*arguments):
    """By a run of the command, which must succeed."""
    command = [sys.executable, "-X", "importtime", TOKENHUE, *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "viz.cli" in modules
    return modules
