"""What is saved outlasts kills, and a second copy of the app. `make stress` runs these, and prints their figures."""

import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from itertools import count, cycle, islice
from pathlib import Path

import httpx
import pandas as pd
import pytest

import viz
from tests.errands import LINES, api_client, finding, lines
from tests.serving import serving, tiny_loader, wait_until
from tests.support.client import Client
from tests.support.programs import TOKENHUE, app_process
from tests.support.servers import free_port
from viz.cli import main
from viz.store.database import Database
from viz.ui.visitors import OWNER

pytestmark = pytest.mark.stress
RUN = lines(0, 3000)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def assert_sound(home):
    with closing(sqlite3.connect(home / "conversations.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def run_command(home, arguments):
    os.environ["TOKENHUE_HOME"] = str(home)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        main(list(map(str, arguments)))


@contextmanager
def forked(home, *arguments):
    """The command, from a process that has done the imports, which are most of a start."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__, "viz.ui.app", "transformers.models.llama.modeling_llama"])
    process = forks.Process(target=run_command, args=[home, arguments])
    process.start()
    try:
        yield process
    finally:
        process.kill()


@contextmanager
def forked_app(home, model):
    port = free_port()
    with (
        forked(home, "serve", "--model", model, "--port", port) as process,
        Client(f"http://127.0.0.1:{port}", model) as client,
    ):
        wait_until(lambda: is_served(client), 300)
        yield process, client


def is_served(client):
    with suppress(httpx.TransportError):
        return client.get("gradio_api/startup-events").is_success


def test_twenty_kills_of_the_app_lose_nothing_finished(home, tiny_folder, tiny):
    def chat(client):
        reply = None
        while (reply := client.say("Go on.", reply, {"max_tokens": 4, "logit_bias": "1: -100"})).is_finished:
            replies.append(reply)

    def ask_why(client):
        for number in count():
            reply = client.say("The ferry came in. Who left?", settings={"logit_bias": "1: -100"})
            if not reply.is_finished:
                return
            name = ("look_ahead", "fillings", "attribution")[number % 3]
            answer = client.run(f"why.{name}", {"id": 1, "key": reply.key, "start": 1, "end": 2})
            if answer.is_finished and "error" not in answer.state["report"]:
                findings.append((reply.key, finding(answer)["kind"]))

    def score(client):
        for outcome in client.events("text.score", text_text=RUN, split=LINES):
            if key := outcome.state.get("text_result"):
                runs.add(key)
            if outcome.outputs.get("text-items", {}).get("data") and key not in listed:
                listed.append(key)

    def until_killed(work):
        with suppress(httpx.TransportError), Client(url, tiny_folder) as client:
            work(client)

    def kill_after_more(finished):
        """The wait is long enough for a run to be saved, or not."""
        before = len(finished)
        try:
            wait_until(lambda: len(finished) > before, 300)
            time.sleep(chance.uniform(0, 2))
        finally:
            process.kill()

    chance, replies, findings, listed, runs = random.Random(0), [], [], [], set()
    for finished in islice(cycle([replies, findings, listed]), 20):
        with forked_app(home, tiny_folder) as (process, client):
            url = client.base_url
            with closing(api_client(client)) as api, ThreadPoolExecutor(4) as pool:
                api.submit("Hi", {"max_tokens": 2000, "logit_bias": {1: -100}}, api_name="/generate")
                killing = pool.submit(kill_after_more, finished)
                list(pool.map(until_killed, [chat, ask_why, score]))
                killing.result()
    assert_sound(home)

    expected = [trace.summary.loss for trace in viz.score_each(tiny, RUN.split("\n"))]
    with serving(home, tiny_loader(tiny_folder)) as running, Client(running.url) as client:
        assert [running.app.trace(OWNER, one.key).text for one in replies] == [one.text for one in replies]
        assert [(key, running.app.trace(OWNER, key).findings[0].kind) for key, _ in findings] == findings
        kept = []
        for key in runs:
            losses = [trace.summary.loss for trace in running.app.results.find(OWNER, key)]
            assert losses == pytest.approx(expected[: len(losses)], abs=1e-3)
            shown = client.run("scoring.open_saved", text_saved=key).html
            assert len(losses) == len(expected) or f"Only the first {len(losses):,} of 3,000" in shown
            kept.append(len(losses))
    print(f"\n20 kills: all {len(replies)} replies and {len(findings)} findings kept; runs kept {sorted(kept)} items")
    assert replies and findings and any(0 < length < len(expected) for length in kept)


@pytest.mark.parametrize(
    "arguments",
    [
        ["score", "in.csv", "--column", "text", "--by", "word"],
        ["compare", "in.csv", "--column", "text", "--context", "One", "--context", "Two", "--by", "text"],
        ["choose", "{text}", "--table", "in.csv", "--option", "a", "--option", "b"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_that_is_killed_again_and_again_writes_the_same_table(
    home, tmp_path, tiny_folder, monkeypatch, arguments
):
    def rows_written():
        return partial.read_bytes().count(b"\n") if partial.exists() else 0

    (tmp_path / "in.csv").write_text("text\n" + lines(0, 2000))
    monkeypatch.chdir(tmp_path)
    command, partial = [*arguments, "--model", tiny_folder, "--output"], tmp_path / "out.partial.csv"
    with forked(home, *command, "calm.csv") as process:
        process.join()
    calm, chance = pd.read_csv(tmp_path / "calm.csv"), random.Random(0)
    stops = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]
    for number, stop in enumerate(stops, 1):
        with forked(home, *command, "out.csv") as process:
            goal = max(rows_written(), len(calm) * number // 8)
            wait_until(lambda goal=goal: rows_written() > goal, 300)
            time.sleep(chance.uniform(0, 0.05))
            os.kill(process.pid, stop)
            process.join()
        assert process.exitcode in (-stop, 128 + stop) and not (tmp_path / "out.csv").exists()
    last = subprocess.run([TOKENHUE, *command, "out.csv"], check=True, capture_output=True, text=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), calm, atol=1e-3, rtol=1e-3)
    assert "Resuming after" in last.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "calm.csv", "out.csv"}
    print(f"\n{arguments[0]}, stopped {len(stops)} times: the same {len(calm):,} rows")


def test_two_copies_share_a_data_folder(home, tiny_folder):
    def chatter(url):
        with Client(url, tiny_folder) as client:
            return [client.say(f"From {url}", after=first) for _ in range(50)]

    with app_process("--model", tiny_folder) as (_, one), app_process("--model", tiny_folder) as (_, other):
        with Client(one, tiny_folder) as client:
            first = client.say()
        with ThreadPoolExecutor(4) as pool:
            replies = [reply for some in pool.map(chatter, [one, other] * 2) for reply in some]
    saved = Database(home / "conversations.sqlite").load(OWNER, first.conversation)
    print(f"\nTwo copies: {len(replies)} replies to one conversation, {len(saved.turns)} messages in it")
    assert not [reply for reply in replies if reply.error or reply.warnings]
    assert [saved.turn(reply.turn).content for reply in replies] == [reply.text for reply in replies]
    assert len(saved.turns) == 2 * (1 + len(replies))
    assert_sound(home)
