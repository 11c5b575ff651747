"""Many items, each with its own context: in order, as they finish, and resumed."""

import json
import signal
import subprocess
import threading
import time
import weakref
from itertools import count, islice

import pandas as pd
import pytest

import viz
from tests.remote import completions, refusal, vllm
from tests.support.programs import TOKENHUE
from tests.support.stand_in import stand_in
from tests.tiny import PROSE, ask, plain_model, save_tiny, worst_error
from viz.backends.local.network import Network
from viz.cli.journal import journal_for

WORDS = PROSE.split()
LINES = [" ".join(WORDS[number % 17 :][: 2 + number * 7 % 5]) for number in range(600)]


@pytest.fixture
def run(command, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: command(*arguments, "--model", tiny_folder, **options)


@pytest.fixture
def fed(monkeypatch):
    """The ids that go through any model."""
    ids, original = [], Network.run

    def counting(network, rows):
        ids.extend(token_id for row in rows for token_id in row.ids)
        return original(network, rows)

    monkeypatch.setattr(Network, "run", counting)
    return ids


@pytest.mark.parametrize("family", ["llama", "gpt2", "mamba"])
def test_items_with_their_own_contexts_match_transformers(tmp_path, family):
    model, plain = viz.load(save_tiny(tmp_path, family)), plain_model(tmp_path)
    contexts = [None, "The", PROSE, ask("Why?"), PROSE, [5, 6], ask("How?"), PROSE + " And"]
    traces = model.score_many([viz.Item(line, {}, context=one) for line, one in zip(LINES, contexts, strict=False)])
    for trace, line, context in zip(traces, LINES, contexts, strict=False):
        assert trace.context_ids == model.score(line, context).context_ids and trace.text.strip() == line
        assert worst_error(trace, plain) < 1e-4


def test_a_shared_context_is_read_once_and_held_once(tiny_folder, fed):
    model = viz.load(tiny_folder)
    fed.clear()
    traces = model.score_many([viz.Item("a", {}, context=f"{n % 2} {PROSE}") for n in range(40)])
    assert len(fed) < 2 * len(traces[0].context_ids) + 40 * 4
    assert len({id(trace.context_ids) for trace in traces}) == 2


def test_ids_are_scored_as_they_are(tiny):
    trace = tiny.score(PROSE)
    assert [token.logprob for token in tiny.score(trace.ids).tokens] == pytest.approx(
        [token.logprob for token in trace.tokens], abs=1e-4
    )
    with pytest.raises(viz.InputError, match="no token 9999"):
        tiny.score([5, 9999])


def test_an_endless_input_gives_results_in_order_and_keeps_none(tiny):
    results = viz.score_each(tiny, (LINES[number % 600] for number in count()))
    first = weakref.ref(next(results))
    assert [trace.text for trace in islice(results, 599)] == LINES[1:]
    assert first() is None


def test_a_context_column(run, tiny):
    table = "question,answer\nWho?,The ferry\n,The pier\nWhen?,Morning"
    for options, context in (([], ask), (["--raw"], str)):
        out = run(
            "score", "--column", "answer", "--context-column", "question", "--format", "json", *options, stdin=table
        )
        expected = [
            tiny.score("The ferry", context("Who?")),
            tiny.score("The pier"),
            tiny.score("Morning", context("When?")),
        ]
        found = [viz.Trace.from_dict(json.loads(line)) for line in out.out.splitlines()]
        assert [(one.context_ids, one.ids) for one in found] == [(one.context_ids, one.ids) for one in expected]


@pytest.mark.parametrize("options", [[], ["--space-correction"]])
def test_joined_rows_come_back_as_the_same_rows(run, tiny, tmp_path, options):
    rows = [(1, "The"), (1, "old ferry"), (1, ""), (1, "came."), (2, "Só"), (2, "🦩"), (1, "Again")]
    pd.DataFrame([(*row, 300 + n) for n, row in enumerate(rows)], columns=["story", "w", "rt"]).to_csv(
        "in.csv", index=False
    )
    result = run(
        "score", "in.csv", "--column", "w", "--join-by", "story", "--bos", "--by", "word", "--output", "o.csv", *options
    )
    table = pd.read_csv("o.csv", keep_default_na=False, na_values={"logprob": ""})
    assert list(zip(table.story, table.word, strict=True)) == rows and list(table.rt) == list(range(300, 307))
    texts = tiny.score_many(["The old ferry came.", "Só 🦩", "Again"], bos=True)
    words = list(viz.to_dataframe(texts, "word", space_correction=bool(options)).logprob)
    expected = [words[0], words[1] + words[2], float("nan"), *words[3:]]
    assert list(table.logprob) == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert "stand apart" in result.err and "single words" not in result.err
    joined = tiny.score_many(viz.read_items("in.csv", "w", join_by=[]))
    viz.save(joined, "joined.json")
    assert viz.read("joined.json") == joined and len(viz.to_dataframe(joined)) == len(rows)


def test_single_words_that_are_not_joined_get_a_note(run):
    assert "single words" in run("score", "--column", "w", stdin="w\nThe\nold\nferry").err
    assert "single words" not in run("score", "--column", "w", stdin="w\nThe pier\nold man\nferry").err


def test_a_killed_run_has_written_its_first_rows_and_resumes(run, tiny, tiny_folder, tmp_path, fed):
    (tmp_path / "in.txt").write_text("\n".join(LINES * 3))
    arguments = ["score", "in.txt", "--lines", "--by", "text", "--output", "out.csv"]
    partial = tmp_path / "out.partial.csv"
    with subprocess.Popen([TOKENHUE, *arguments, "--model", tiny_folder]) as process:
        while process.poll() is None and not (partial.exists() and partial.read_bytes().count(b"\n") > 900):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "out.csv").exists()
    assert list(pd.read_csv(partial, nrows=600).text) == LINES
    result = run(*arguments)
    table, read = pd.read_csv("out.csv"), len(fed)
    assert (result.code, list(table.text), list(table["item"])) == (0, LINES * 3, list(range(1, 1801)))
    assert "Resuming after" in result.err and read < 0.9 * table.tokens.sum()
    assert list(table.loss[:600]) == pytest.approx([one.summary.loss for one in tiny.score_many(LINES)], abs=1e-4)
    assert {path.name for path in tmp_path.iterdir()} == {"in.txt", "out.csv"}


@pytest.mark.parametrize(("text", "options", "resumes"), [("", [], True), ("", ["--bos"], False), ("!", [], False)])
def test_only_the_same_work_is_resumed(run, tmp_path, monkeypatch, text, options, resumes):
    (tmp_path / "in.txt").write_text("\n".join(LINES[:300]))
    original, calls = viz.Model.start_scoring, count()

    def failing_once(*arguments, **more):
        if next(calls) == 1:
            raise viz.ModelError("Gone.")
        return original(*arguments, **more)

    monkeypatch.setattr(viz.Model, "start_scoring", failing_once)
    assert "goes on from there" in run("score", "in.txt", "--lines", "--output", "out.json").err
    (tmp_path / "in.txt").write_text(text + "\n".join(LINES[:300]))
    assert ("Resuming" in run("score", "in.txt", "--lines", "--output", "out.json", *options).err) == resumes
    first, *rest = viz.read("out.json")
    assert (first.text, first.scoring["bos"], len(rest)) == (text + LINES[0], bool(options), 299)


def test_two_runs_do_not_share_an_output(run, tmp_path):
    with journal_for(tmp_path / "out.csv", "another"):
        assert "Another run" in run("score", "--lines", "--output", "out.csv", stdin="a\nb").err


def test_an_export_too_large_to_hold_opens_a_line_at_a_time(command, tiny, tmp_path, monkeypatch):
    viz.save(viz.score_each(tiny, LINES[:20]), tmp_path / "a.json")
    whole = command("view", tmp_path / "a.json", "--format", "csv").out
    monkeypatch.setattr("viz.readers.saved._LARGE_BYTES", 1)
    monkeypatch.setattr("viz.readers.saved.MAX_SAVED_BYTES", (tmp_path / "a.json").stat().st_size // 2)
    assert command("view", tmp_path / "a.json", "--format", "csv").out == whole and LINES[0].split()[0][0] in whole


def test_a_server_gets_bounded_concurrent_requests_and_retries(tiny, monkeypatch):
    monkeypatch.setenv("TOKENHUE_CONCURRENCY", "4")
    script, together, calls, active, peaks = vllm(tiny), threading.Barrier(4, timeout=60), count(), [], []

    def busy(path, body):
        if not path.endswith("completions"):
            return script(path, body)
        active.append(None)
        peaks.append(len(active))
        if (call := next(calls)) < 4:
            together.wait()
        answer = refusal(503) if call == 5 else script(path, body)
        active.pop()
        return answer

    items = [viz.Item(line, {"item": n}, context=["Once:", ask("Why?")][n % 2]) for n, line in enumerate(LINES[:12])]
    with stand_in(busy) as server:
        traces = list(viz.score_each(viz.load(server=server.url), items))
    assert (max(peaks), len(completions(server))) == (4, 13)
    assert (
        sum(
            request.body == {"model": "served", "prompt": "Once:", "add_special_tokens": True}
            for request in server.received
        )
        == 1
    )
    for trace, local in zip(traces, tiny.score_many(items), strict=True):
        assert (trace.text, trace.summary.loss) == (local.text, pytest.approx(local.summary.loss, abs=1e-4))
