"""Work that is stopped, or fails, loses nothing and isn't passed off as whole."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest

import viz
from tests.support.programs import TOKENHUE
from tests.tiny import PROSE, save_tiny
from viz.analysis.audit.running import Audit
from viz.core.reply import Reply
from viz.core.results import traces_in

GOOD = "A good result from last week."
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.txt").write_text("\n".join(PROSE[: 10 + number % 200] for number in range(300)))
    for ending in ("csv", "json"):
        (tmp_path / f"out.{ending}").write_text(GOOD)
    before = {number: signal.signal(number, signal.default_int_handler) for number in SIGNALS}  # even under nohup
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def signal_at(monkeypatch, owner, name, call, *numbers):
    """Sends this process real signals as that function is called for the `call`th time."""
    original, calls = getattr(owner, name), count(1)

    def signalling(*arguments, **options):
        if next(calls) == call:
            for number in numbers:
                os.kill(os.getpid(), number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, signalling)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("number", SIGNALS)
def test_score_keeps_its_part_beside_the_target(command, tiny_folder, tmp_path, monkeypatch, number):
    signal_at(monkeypatch, Reply, "add", 10_000, number)
    result = command("score", "items.txt", "--lines", "--model", tiny_folder, "--by", "word", "--output", "out.csv")
    assert (result.code, (tmp_path / "out.csv").read_text()) == (128 + number, GOOD)
    finishes = {row["item"]: row["finish"] for row in rows_of(tmp_path / "out.partial.csv")}
    scored = list(finishes.values()).count("scored")
    assert 0 < scored < 300 and list(finishes) == [str(item) for item in range(1, len(finishes) + 1)]
    assert set(list(finishes.values())[scored:]) <= {"cancelled"} and len(finishes) <= scored + 1
    assert f"Partial: {scored} of 300 items" in result.err and "out.partial.csv" in result.err


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize(
    "arguments",
    [["generate", "Hi", "--seed", 1, "--top-k", 1], ["compare", "items.txt", "--context", "A", "--context", "B"]],
)
def test_generate_and_compare_do_too(command, tiny_folder, tmp_path, monkeypatch, arguments, number):
    (tmp_path / "out.partial.json").write_text(GOOD)
    signal_at(monkeypatch, Reply, "add", 4, number)
    result = command(*arguments, "--model", tiny_folder, "--output", "out.json")
    assert result.code == 128 + number
    assert (tmp_path / "out.json").read_text() == (tmp_path / "out.partial.json").read_text() == GOOD
    traces = traces_in(viz.read("out.partial-2.json"))
    assert {trace.finish for trace in traces} == {"cancelled"} and traces[0].tokens


@pytest.mark.parametrize("number", SIGNALS)
def test_audit_does_too(command, copier, tmp_path, monkeypatch, number):
    signal_at(monkeypatch, Audit, "_judge", 2, number)
    assert command("audit", "--model", copier, "--output", "out.json").code == 128 + number
    summary = json.loads((tmp_path / "out.partial.json").read_text())["summary"]
    assert 0 < summary["tested"] < summary["candidates"] and (tmp_path / "out.json").read_text() == GOOD


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_and_its_echo_wait_for_a_whole_result_to_be_saved(command, tiny, tmp_path, monkeypatch, number):
    traces = tiny.score_many(["One", "Two", "Three"])
    viz.save(traces, "saved.json")
    signal_at(monkeypatch, viz.Trace, "to_dict", 2, number, number)
    assert command("view", "saved.json", "--output", "out.json").code == 128 + number
    assert viz.read("out.json") == traces and not list(tmp_path.glob(".*.part"))


@pytest.mark.parametrize("number", SIGNALS)
def test_an_echo_does_not_keep_the_app_from_saving_its_replies(command, monkeypatch, number):
    saved = []

    def close():
        signal.raise_signal(number)
        saved.append("replies")

    demo = SimpleNamespace(launch=lambda **options: (None, "url", None), services=SimpleNamespace(close=close))
    monkeypatch.setattr(viz, "build_app", lambda *arguments, **options: demo)
    clock = SimpleNamespace(sleep=lambda seconds: signal.raise_signal(number))
    monkeypatch.setattr(sys.modules["viz.cli.serve"], "time", clock)
    monkeypatch.setattr(os, "_exit", sys.exit)
    monkeypatch.setenv("PYTHONWARNINGS", "")
    assert (command("serve").code, saved) == (0, ["replies"])


def test_nohup_is_obeyed(command, tiny_folder, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal_at(monkeypatch, Reply, "add", 2, signal.SIGHUP)
    assert command("score", "--model", tiny_folder, stdin=PROSE).code == 0


def test_closing_the_terminal_keeps_what_was_scored(tiny_folder, tmp_path):
    (tmp_path / "long.txt").write_text(PROSE * 4000)
    controller, terminal = pty.openpty()
    arguments = [TOKENHUE, "score", "long.txt", "--model", tiny_folder, "--output", "out.json"]
    with subprocess.Popen(arguments, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while shown.count(b"scoring") < 3:
            shown += os.read(controller, 1000)
        os.close(controller)  # from here on, whatever it prints fails
        process.send_signal(signal.SIGHUP)
    [trace] = viz.read("out.partial.json")
    assert (process.returncode, trace.finish, (tmp_path / "out.json").read_text()) == (129, "cancelled", GOOD)
    assert trace.text and (PROSE * 4000).startswith(trace.text)


def test_the_item_that_fails_is_named(command, tiny, tmp_path):
    def spoil(model):
        model.model.embed_tokens.weight[tiny.vocabulary.encode("#")] = float("nan")

    folder = save_tiny(tmp_path / "model", edit=spoil)
    (tmp_path / "items.txt").write_text("\n".join(["The ferry", f"{PROSE * 3}#", "The pier"]))
    result = command("score", "items.txt", "--lines", "--model", folder, "--by", "text", "--output", "out.csv")
    assert (result.code, (tmp_path / "out.csv").read_text()) == (1, GOOD)
    assert "tokenhue: item 2: The model's arithmetic overflowed" in result.err
    assert [row["finish"] for row in rows_of(tmp_path / "out.partial.csv")] == ["scored", "error"]


def test_a_result_that_lacks_a_file_is_partial(command, tiny_folder, tmp_path):
    (tmp_path / "a.txt").write_text(PROSE)
    assert command("score", "a.txt", "gone.txt", "--model", tiny_folder, "--output", "out.json").code == 1
    assert (viz.read("out.partial.json")[0].text, (tmp_path / "out.json").read_text()) == (PROSE, GOOD)


@pytest.mark.parametrize("name", ["score", "compare", "generate", "view", "audit"])
@pytest.mark.parametrize("target", ["/proc/out.csv", "items.txt/out.csv", ".", "x" * 300])
def test_an_output_that_cannot_be_written_is_found_before_the_work(command, name, target):
    options = {"view": [], "compare": ["--model", "./none", "--model", "./neither"]}.get(name, ["--model", "./none"])
    result = command(name, *options, "--output", target)
    assert result.code == 1 and "can't be written" in result.err


def test_the_file_on_standard_input_is_never_replaced(tmp_path):
    with (tmp_path / "out.csv").open() as file:
        arguments = [TOKENHUE, "score", "--model", "./none", "--output", "out.csv"]
        result = subprocess.run(arguments, stdin=file, capture_output=True, text=True)
    assert (result.returncode, (tmp_path / "out.csv").read_text()) == (1, GOOD)
    assert "also an input" in result.stderr
