"""Runs every shell and Python example in the manual, and those of release 0.1.0.

The pages run in the order of their names, in one folder, so an example can use a file that an earlier one made. Tiny
models stand in for the hub's, and a scripted server for any address.
"""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from tests.support.stand_in import openai, paced, stand_in
from tests.tiny import CHATML, save_tiny, tiny_tokenizer
from viz.cli import cli
from viz.cli.options import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]
MANUALS = {
    "today": [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))],
    "0.1.0": [ROOT / "tests" / "released" / "manual.md"],
}
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
HUB_ID = re.compile(r"\b(?:HuggingFaceTB|Qwen|openai-community|distilbert|EleutherAI)/[\w.-]*\w")
ADDRESS = re.compile(r"https?://[^\s\"']+")
COMMAND = re.compile(r"(?:(?P<feeder>.*) \| )?(?:\w+=(?:\"[^\"]*\"|\S+) )*(?:tokenhue|python app\.py)(?P<rest>( .*)?)")
INSTALLERS = ("pip", "git", "cd")  # these need the network, or a clone
FILE_MAKERS = ("echo", "printf")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A folder whose subfolders have the names of the hub's models, which makes them win over the hub."""
    folder = tmp_path_factory.mktemp("hub")
    texts = [page.read_text() for pages in MANUALS.values() for page in pages]
    names = {name for text in texts for _, code in EXAMPLE.findall(text) for name in HUB_ID.findall(code)}
    for seed, name in enumerate(sorted(names | {DEFAULT_MODEL})):
        tokenizer = tiny_tokenizer(CHATML if name.endswith("Instruct") else None)
        tokenizer.add_tokens(["water"])  # which an example searches for
        save_tiny(folder / name, tokenizer=tokenizer, seed=seed)
    return folder


def shell(line):
    return subprocess.run(["bash", "-ec", line], check=True, capture_output=True, text=True).stdout


def run_line(line, command):
    program, *words = shlex.split(line, comments=True)
    if call := COMMAND.fullmatch(line):
        arguments = shlex.split(call["rest"], comments=True)
        if not arguments or arguments[0].startswith("-") or arguments[0] == "serve":  # it would never end
            get_command(cli).commands["serve"].make_context("serve", [word for word in arguments if word != "serve"])
            return
        result = command(*arguments, stdin=shell(call["feeder"]) if call["feeder"] else "")
        assert result.code == 0, result.err
        assert Path(arguments[arguments.index("--output") + 1]).stat().st_size if "--output" in line else result.out
    elif program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python":
        assert (ROOT / words[0]).is_file()
    elif program in FILE_MAKERS:
        shell(line)
    else:
        assert program in INSTALLERS, "This test doesn't know how to run that."


def run_python(code, page, namespace):
    compiled = compile(code, page.name, "exec")
    if "gradio_client" not in code:  # that needs the app running, and has tests of its own
        exec(compiled, namespace)


@pytest.mark.parametrize("manual", MANUALS)
def test_the_examples_run(manual, hub, command, tmp_path, monkeypatch):
    for owner in hub.iterdir():
        (tmp_path / owner.name).symlink_to(owner)
    monkeypatch.chdir(tmp_path)
    for never_ending in ("gradio.Blocks.launch", "uvicorn.run"):
        monkeypatch.setattr(never_ending, lambda *arguments, **options: None)
    languages = set()
    with stand_in(openai(paced(0))) as server:
        for page in MANUALS[manual]:
            namespace = {"__name__": "__main__"}
            for language, code in EXAMPLE.findall(page.read_text()):
                code = ADDRESS.sub(server.url, code).replace("--model smollm2", "--model stand-in")
                languages.add(language)
                try:
                    if language == "python":
                        run_python(code, page, namespace)
                    else:
                        for line in re.findall(r"^[^#\n].*", code.replace("\\\n", ""), re.MULTILINE):
                            run_line(line, command)
                except BaseException as error:
                    error.add_note(f"In this example of {page.name}:\n{code}")
                    raise
    assert languages == {"sh", "python"}
