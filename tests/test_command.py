import csv
import io
import json
import re
import subprocess
from pathlib import Path

import pytest

import viz
from tests.serving import modules_imported_by
from tests.support.programs import TOKENHUE
from tests.tiny import PROSE, ask, save_tiny


@pytest.fixture
def run(command, tiny_folder):
    return lambda name, *arguments, **options: command(name, *arguments, "--model", tiny_folder, **options)


@pytest.fixture
def text_file(tmp_path):
    (tmp_path / "a.txt").write_text(PROSE + "\n")
    return tmp_path / "a.txt"


def test_generate_gives_what_python_gives(run, tiny, tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, *ask("Hi")]
    (tmp_path / "messages.json").write_text(json.dumps(messages))
    settings = ["--seed", 1, "--max-tokens", 5, "--top-p", 0.9, "--format", "json"]
    for arguments, prompt in (
        (["Hi", "--raw"], "Hi"),
        (["Hi", "--system", "Be brief."], messages),
        (["--messages", tmp_path / "messages.json"], messages),
    ):
        result = run("generate", *arguments, *settings)
        trace, expected = (
            viz.Trace.from_dict(json.loads(result.out)),
            tiny.generate(prompt, seed=1, max_tokens=5, top_p=0.9),
        )
        assert (trace.context_ids, trace.ids, result.code) == (expected.context_ids, expected.ids, 0)
        assert "5 tokens, perplexity" in result.err


def test_verbose_prints_each_steps_top_ten(run, tiny):
    out = run("generate", "Hi", "--raw", "--verbose", "--temperature", 0, "--max-tokens", 2).out
    rows = re.findall(r"logit +(\S+) +(\S+)% +id +(\d+)", out)
    expected = [
        row for token in tiny.generate("Hi", temperature=0, max_tokens=2, alternatives=10).tokens for row in token.top
    ]
    assert [float(number) for row in rows for number in row] == pytest.approx(
        [number for row in expected for number in (row.logit, 100 * row.probability, row.id)], abs=2e-3
    )
    assert out.count("perplexity █") == 2


def test_colour_only_in_a_terminal_and_text_never_controls_it(run, monkeypatch):
    def escapes():
        out = run("score", stdin="a \x1b[2J b").out
        assert "\x1b[2J" not in out and "<U+001B>" in out
        return "\x1b[" in out

    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    assert not escapes()
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    assert escapes()
    monkeypatch.setenv("NO_COLOR", "1")
    assert not escapes()


def test_a_bad_file_is_named_and_the_others_are_done(run, tiny, text_file, tmp_path):
    (tmp_path / "empty.txt").touch()
    result = run(
        "score",
        tmp_path / "empty.txt",
        text_file,
        tmp_path / "gone.txt",
        "-",
        "--by",
        "text",
        "--format",
        "csv",
        stdin="Hello",
    )
    rows = list(csv.DictReader(io.StringIO(result.out.removeprefix("\ufeff"))))
    assert [row["file"] for row in rows] == [str(text_file), "standard input"]
    assert float(rows[0]["perplexity"]) == pytest.approx(tiny.score(PROSE).summary.perplexity, 1e-4)
    assert (result.code, result.err.splitlines()[2:]) == (1, ["Partial: 2 of 4 files could be read."])
    assert "empty.txt is empty" in result.err and "gone.txt can't be read" in result.err


def test_items_by_word_after_a_context(run, tiny):
    result = run(
        "score",
        "--column",
        "answer",
        "--context",
        "Who?",
        "--by",
        "word",
        "--format",
        "json",
        stdin="n;answer\n7;The ferry",
    )
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [(row["n"], row["word"]) for row in rows] == [("7", "The"), ("7", "ferry")]
    expected = tiny.score("The ferry", ask("Who?")).to_dataframe(by="word").logprob
    assert [row["logprob"] for row in rows] == pytest.approx(list(expected), abs=1e-4)


def test_compare_two_models_or_two_system_prompts(run, command, tiny, tiny_folder, text_file, tmp_path):
    other = save_tiny(tmp_path / "other", seed=1)
    system = [{"role": "system", "content": "Be brief."}]
    for arguments, expected in (
        (["--model", other], viz.compare(PROSE, viz.load(other), tiny)),
        (
            ["--context", "Hi", "--system", "", "--system", "Be brief."],
            viz.compare(PROSE, tiny, context=ask("Hi"), context_b=system + ask("Hi")),
        ),
        (
            ["--system", "", "--system", "Be brief."],
            viz.compare(PROSE, tiny, context=ask(""), context_b=system + ask("")),
        ),
    ):
        run("compare", text_file, *arguments, "--output", tmp_path / "out.json")
        assert viz.read(tmp_path / "out.json").summary.mean_kl == pytest.approx(expected.summary.mean_kl, 1e-4)
        assert f"{expected.summary.mean_kl:.3f}"[:-1] in command("view", tmp_path / "out.json").out


def test_the_join_and_the_encoding_reach_every_command(run, tiny, tmp_path):
    (tmp_path / "a.txt").write_bytes("Париж — столица Франции и её самый большой город.".encode("cp1251"))
    guessed = run("score", tmp_path / "a.txt", "--context", "Он:", "--raw", "--format", "json")
    assert json.loads(guessed.out)["text"].startswith(" Париж")
    assert "Windows-1251" in guessed.err and "“Он:␣Париж" in guessed.err
    given = [tmp_path / "a.txt", "--encoding", "cp1252", "--raw", "--exact-join", "--format", "json", "--context", "A:"]
    assert json.loads(run("score", *given).out)["text"].startswith("Ïàðèæ")
    assert json.loads(run("compare", *given, "--context", "B:").out)["b"]["text"].startswith("Ïàðèæ")
    (tmp_path / "m.json").write_bytes(json.dumps(ask("Да"), ensure_ascii=False).encode("koi8-r"))
    reply = run(
        "generate", "--messages", tmp_path / "m.json", "--encoding", "koi8-r", "--max-tokens", 1, "--format", "json"
    )
    assert tuple(json.loads(reply.out)["context_ids"]) == tiny.generate(ask("Да"), max_tokens=1).context_ids


def test_a_table_in_the_terminal_names_its_model_and_options(run, tiny):
    lines = run("score", "--by", "word", "--bos", "--space-correction", stdin="The ferry").out.splitlines()
    options = "arithmetic=float32 context=none bos=true context_tokens=1 space_correction=true"
    assert lines[3:] == [f"# {Path(tiny.name).name} {options}"]


def test_view_needs_no_torch_and_help_imports_little(tiny, tmp_path):
    viz.save(tiny.score(PROSE), tmp_path / "a.json")
    assert "torch" not in modules_imported_by("view", tmp_path / "a.json", "--output", tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text() == viz.read(tmp_path / "a.json")[0].to_html()
    assert {"numpy", "torch", "gradio", "jinja2"}.isdisjoint(modules_imported_by("score", "--help"))


def test_a_closed_pipe_is_no_error(tiny, tmp_path):
    viz.save(tiny.score(PROSE * 20), tmp_path / "a.json")
    command = [TOKENHUE, "view", tmp_path / "a.json", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"position" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["generate", "Hi", "--top-p", "2"], 1, "Top-p must be"),
        (["generate", "Hi", "--colour"], 2, "See --help"),
        (["score", "FILE", "--output", "FILE"], 1, "would be overwritten"),
        (["score", "FILE", "--output", "no/such/folder.csv"], 1, "can't be written"),
        (["score", "FILE", "--space-correction"], 1, "a row a word"),
        (["compare", "FILE"], 1, "Both sides are the same"),
        (["generate", "--messages", "FILE"], 1, "isn't valid JSON"),
    ],
)
def test_an_error_is_one_line(run, text_file, arguments, code, message):
    result = run(*(text_file if argument == "FILE" else argument for argument in arguments))
    assert (result.code, result.out, result.err.count("\n")) == (code, "", 1)
    assert message in result.err
