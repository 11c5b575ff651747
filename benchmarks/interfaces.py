"""Each feature through Python, the command and the page, at a usual size and at ten times that.

Every figure is one run, with the models loaded, except that the command's include its start-up: see the first row.
`--model tiny` uses random models that cost next to nothing, so that what is left is Tokenhue's own work.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import viz
from benchmarks.browser import open_page
from benchmarks.harness import MODEL_FILTER, PROSE, SMALL, STORY
from tests.browser.pages import AppPage
from tests.support.chromium import chromium
from tests.support.measuring import timed
from tests.support.programs import TOKENHUE, app_process
from tests.tiny import save_tiny
from viz.analysis.why.places import spans_of

Times = tuple[float, float, float]  # Python, the command, the page
BASE = "HuggingFaceTB/SmolLM2-135M"
QUESTION, OPTIONS = "Is this about Python? {text}", ["Yes", "No"]


@dataclass
class Timing:
    heading = "| Seconds, at a usual size and at ten times that | Python | Command | Page |\n|---|--:|--:|--:|"

    work: str
    usual: Times
    tenfold: Times | None = None

    def __str__(self) -> str:
        columns = zip(*filter(None, (self.usual, self.tenfold)), strict=True)
        return f"| {self.work} | {' | '.join(', '.join(f'{s:.2f}' for s in column) for column in columns)} |"


@dataclass
class Bench:
    a: viz.Model
    b: viz.Model
    app: AppPage
    folder: Path

    def __post_init__(self) -> None:
        # No input is used twice, so none is found in a cache.
        self._words = cycle(PROSE.split())
        self.scored = self.a.score(self.text(1000))

    def sentences(self, count: int) -> list[str]:
        """Of 5 to 12 words."""
        words = (word for word in self._words if word.isalpha())
        return [" ".join(islice(words, 5 + number * 5 % 8)).capitalize() + "." for number in range(count)]

    def text(self, words: int) -> str:
        return " ".join(islice(self._words, words))

    def file(self, name: str, *lines: str) -> Path:
        path = self.folder / name
        path.write_text("\n".join(lines), "utf-8")
        return path

    def command(self, name: str, *arguments: object) -> float:
        model = [] if name == "view" else ["--model", self.a.name]
        words = [str(word) for word in (TOKENHUE, name, *model, *arguments)]
        return timed(lambda: subprocess.run(words, check=True, capture_output=True))

    def page(self, tab: str, text: str, split: str = "As one text", **boxes: str) -> float:
        """From the press of the tab's button to its whole result."""
        self.app.page.keyboard.press("Escape")
        self.app.tab(tab)
        self.app.pane.get_by_label("Text", exact=True).fill(text)
        self.app.pane.get_by_label("What to score").click()
        self.app.page.get_by_role("option", name=split, exact=True).click()
        for name, value in boxes.items():
            self.app.pane.locator(f"#{name} textarea").fill(value)
        return timed(partial(self.app.start, "Score" if tab == "Text" else tab))

    def until(self, action: Callable[[], object], selector: str) -> float:
        start = time.perf_counter()
        action()
        self.app.page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        return time.perf_counter() - start


def _reply(bench: Bench, tokens: int) -> Times:
    ends = dict.fromkeys(range(3), -100)  # the control tokens, so that it runs to its limit
    bias = ", ".join(f"{token_id}: {amount}" for token_id, amount in ends.items())
    settings: dict[str, Any] = {"max_tokens": tokens, "temperature": 0.7, "top_p": 0.9, "seed": 1}
    options = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]
    bench.app.tab("Chat")
    bench.app.page.click("#new-chat")
    bench.app.set(logit_bias=bias, **settings)
    return (
        timed(lambda: bench.a.generate(STORY, logit_bias=ends, **settings)),
        bench.command("generate", STORY[0]["content"], "--logit-bias", bias, *options),
        timed(partial(bench.app.send, STORY[0]["content"])),
    )


def _score(bench: Bench, words: int) -> Times:
    text = bench.text(words)
    return (
        timed(partial(bench.a.score, text)),
        bench.command("score", bench.file("a.txt", text)),
        bench.page("Text", text),
    )


def _items(bench: Bench, count: int) -> Times:
    lines = bench.sentences(count)
    return (
        timed(lambda: list(viz.score_each(bench.a, lines))),
        bench.command("score", bench.file("a.txt", *lines), "--lines"),
        bench.page("Text", "\n".join(lines), "Each line on its own"),
    )


def _chat_data(bench: Bench, count: int) -> Times:
    lines = [json.dumps({"prompt": one, "completion": bench.text(20)}) for one in bench.sentences(count)]
    path = bench.file("a.jsonl", *lines)
    return (
        timed(lambda: list(viz.score_each(bench.a, viz.read_chats(path)))),
        bench.command("score", path),
        bench.page("Text", "\n".join(lines), "Chat data"),
    )


def _choices(bench: Bench, count: int) -> Times:
    texts = bench.sentences(count)
    lines = [json.dumps({"text": text}) for text in texts]
    questions = [viz.Question([{"role": "user", "content": QUESTION.format(text=text)}], OPTIONS) for text in texts]
    options = [word for option in OPTIONS for word in ("--option", option)]
    return (
        timed(lambda: list(viz.choose_each(bench.a, questions))),
        bench.command("choose", QUESTION, *options, "--table", bench.file("a.jsonl", *lines)),
        bench.page(
            "Text", "\n".join(lines), "A choice for each row of a table", question=QUESTION, options="\n".join(OPTIONS)
        ),
    )


def _compare(bench: Bench, words: int) -> Times:
    text = bench.text(words)
    return (
        timed(partial(viz.compare, text, bench.a, bench.b)),
        bench.command("compare", bench.file("a.txt", text), "--model", bench.b.name),
        bench.page("Compare", text),
    )


def _drift(bench: Bench, count: int) -> Times:
    lines = bench.sentences(count)
    return (
        timed(lambda: viz.tally(viz.compare_each(lines, bench.a, bench.b))),
        bench.command("compare", bench.file("a.txt", *lines), "--lines", "--model", bench.b.name),
        bench.page("Compare", "\n".join(lines), "Each line on its own"),
    )


def _why(bench: Bench, sentences: int) -> list[Times]:
    """The three questions about a text that was just scored. The command has to read that text again."""
    text = " ".join([*bench.sentences(sentences), "It left the harbour"])
    trace, path, app = bench.a.score(text), bench.folder / "scored.json", bench.app
    start, end = spans_of(trace, "harbour")[0]
    viz.save(trace, path)
    bench.page("Text", text)
    word, answer = app.result.locator(f".tok[data-i='{start}']"), ".why[aria-busy=false] "
    return [
        (
            timed(partial(bench.a.look_ahead, trace, start)),
            bench.command("look-ahead", "harbour", path),
            bench.until(word.hover, "[role=tooltip]:popover-open .ahead:not(:empty)"),
        ),
        (
            timed(partial(bench.a.fillings, trace, start, end)),
            bench.command("fillings", "harbour", path),
            bench.until(app.dropdown.get_by_text("What else?").click, f"{answer} [data-filling]"),
        ),
        (
            timed(partial(bench.a.attribute, trace, start, end)),
            bench.command("attribute", "harbour", path),
            bench.until(app.page.locator(".why").get_by_text("Why this?").click, f"{answer} details"),
        ),
    ]


def _opening(bench: Bench, path: Path) -> Times:
    app = bench.app
    bench.page("Text", "Something else")
    upload = partial(app.upload, app.button("Open a saved file…", app.pane), path)
    return timed(partial(viz.read, path)), bench.command("view", path), timed(partial(app.doing, upload, app.result))


def _files(bench: Bench, tokens: int) -> list[Times]:
    """The command's exports include reading the saved JSON."""
    trace = replace(bench.scored, tokens=tuple(islice(cycle(bench.scored.tokens[1:]), tokens)))
    viz.save(trace, saved := bench.folder / "saved.json")
    times = [_opening(bench, saved)]
    for form, choice in (("html", "web page"), ("json", "JSON, which"), ("csv", "each token")):
        path = bench.folder / f"export.{form}"
        python, command = timed(partial(viz.save, trace, path)), bench.command("view", saved, "--output", path)
        times.append((python, command, timed(partial(bench.app.export, choice))))
    return times


def _response(bench: Bench, tokens: int) -> Times:
    def entry(candidate: viz.Candidate) -> dict[str, Any]:
        return {"token": candidate.text, "bytes": list(candidate.bytes), "logprob": candidate.logprob}

    own = list(islice(cycle(bench.scored.tokens[1:]), tokens))
    entries = [entry(token) | {"top_logprobs": list(map(entry, token.top))} for token in own]
    message = {"role": "assistant", "content": "".join(token.text for token in own)}
    choice = {"message": message, "logprobs": {"content": entries}, "finish_reason": "stop"}
    return _opening(bench, bench.file("response.json", json.dumps({"choices": [choice]})))


# Each with its usual size, and a name for each row that it measures.
FEATURES: list[tuple[Callable[[Bench, int], Any], int, list[str]]] = [
    (_reply, 100, ["a reply of {} tokens"]),
    (_score, 300, ["scoring {} words"]),
    (_items, 50, ["scoring {} sentences, each on its own"]),
    (_chat_data, 10, ["chat data, {} conversations"]),
    (_choices, 20, ["choices, {} rows"]),
    (_compare, 100, ["comparing {} words"]),
    (_drift, 15, ["drift, {} sentences"]),
    (_why, 10, ["look-ahead after {} sentences", "fillings after {} sentences", "attribution over {} sentences"]),
    (_files, 5000, ["opening an export of {} tokens", "saving it as HTML", "as JSON", "as CSV"]),
    (_response, 1000, ["opening an API response of {} tokens"]),
]


def interfaces() -> Iterator[Timing]:
    with TemporaryDirectory() as home, chromium() as browser:
        names = [SMALL, BASE]
        if os.environ.get(MODEL_FILTER) == "tiny":
            names = [save_tiny(Path(home, f"tiny{seed}"), seed=seed, max_position_embeddings=8192) for seed in (0, 1)]
        b = viz.load(names[1])  # downloads it, if need be, and imports all that loading takes
        start = time.perf_counter()
        a = viz.load(names[0])
        loading, start = time.perf_counter() - start, time.perf_counter()
        with app_process("--model", names[0], "--model", names[1], home=home) as (_, url):
            app = AppPage(open_page(browser, url, *names))
            opening, bench = time.perf_counter() - start, Bench(a, b, app, Path(home))
            first = bench.command("generate", "Hi", "--max-tokens", 1)
            yield Timing("starting, with the model (in Python, after the imports)", (loading, first, opening))
            app.tab("Compare")
            app.page.get_by_label("Model B", exact=True).click()
            app.page.get_by_role("option").last.click()
            bench.page("Compare", "Loads the other model.")
            for measure, size, works in FEATURES:
                usual, tenfold = (measure(bench, count) for count in (size, 10 * size))
                rows = zip(works, usual, tenfold, strict=True) if len(works) > 1 else [(works[0], usual, tenfold)]
                yield from (Timing(work.format(f"{size:,}"), *times) for work, *times in rows)
