"""Each feature through the page, the command and Python. Python's time is the others' baseline."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

import viz
from benchmarks.browser import open_page
from benchmarks.harness import GPT2, PROSE, SMALL, Row
from tests.support.chromium import chromium
from tests.support.measuring import timed
from tests.support.programs import TOKENHUE, app_process

DISTILGPT2 = "distilbert/distilgpt2"


def _command(*arguments: object) -> float:
    return timed(lambda: subprocess.run([TOKENHUE, *map(str, arguments)], check=True, capture_output=True))


def _rows(work: str, python: float, command: float, page: float) -> Iterator[Row]:
    yield Row(f"{work}: command, start-up included", command, python, "s", "", is_cost=True)
    yield Row(f"{work}: page", page, python, "s", "", is_cost=True)


def start_up() -> Iterator[Row]:
    yield Row("`tokenhue --help`", min(_command("--help") for _ in range(3)), None, "s", "0.5")
    yield Row("`tokenhue generate`, one token", _command("generate", "Hi", "--max-tokens", 1), None, "s", "")
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        start = time.perf_counter()
        with app_process(home=home) as (_, url):
            page = browser.new_page()
            page.goto(url)
            page.wait_for_selector("#prompt textarea")
            yield Row("from `tokenhue` to the page", time.perf_counter() - start, None, "s", "")
            page.locator("#model-name", has_text="float32").wait_for(timeout=300_000)
            yield Row("from `tokenhue` to the loaded default model", time.perf_counter() - start, None, "s", "")


def _in_tab(page: Page, tab: str, text: str) -> float:
    page.get_by_role("tab", name=tab.title()).click()
    page.fill(f"#{tab}-text textarea", text)
    start = time.perf_counter()
    page.click(f"#{tab} .start")
    page.wait_for_selector(f"#{tab}-result[aria-busy=true]", state="attached")
    page.wait_for_selector(f"#{tab}-result[aria-busy=false] .summary")
    return time.perf_counter() - start


def scoring() -> Iterator[Row]:
    a, b = viz.load(GPT2), viz.load(DISTILGPT2)
    with (
        tempfile.TemporaryDirectory() as home,
        app_process("--model", GPT2, "--model", DISTILGPT2, home=home) as (_, url),
        chromium() as browser,
    ):
        page, path = open_page(browser, url, GPT2, DISTILGPT2), Path(home, "text.txt")
        page.get_by_role("tab", name="Compare").click()
        page.get_by_label("Model B").click()
        page.get_by_role("option", name=DISTILGPT2).click()
        _in_tab(page, "compare", "Loads both models.")
        pieces = [token.text for token in a.score(PROSE[:60_000]).tokens]
        for count in (1_000, 10_000):
            path.write_text(text := "".join(pieces[-count:]), "utf-8")
            yield from _rows(
                f"scoring {count:,} tokens",
                timed(partial(a.score, text)),
                _command("score", path, "--model", GPT2),
                _in_tab(page, "text", text),
            )
            yield from _rows(
                f"comparing {count:,} tokens",
                timed(partial(viz.compare, text, a, b)),
                _command("compare", path, "--model", GPT2, "--model", DISTILGPT2),
                _in_tab(page, "compare", text),
            )


def _download(page: Page, choice: str) -> None:
    page.locator("#text").get_by_role("button", name="Export").click()
    page.locator("#export").get_by_label(choice).check()
    with page.expect_download() as download:
        page.click("#export .primary")
    download.value.path()


def _open(page: Page, path: Path, count: int) -> None:
    page.locator("#chats input[type=file]").last.set_input_files(path)
    page.wait_for_selector(f"#text .summary b:text-is('{count:,}')", state="attached")


def exports() -> Iterator[Row]:
    """The command's time includes reading the saved JSON."""
    scored = viz.load(SMALL).score(PROSE[:6_000])
    with (
        tempfile.TemporaryDirectory() as home,
        app_process("--model", SMALL, home=home) as (_, url),
        chromium() as browser,
    ):
        page, saved = open_page(browser, url, SMALL), Path(home, "saved.json")
        for count in (1_000, 10_000, 100_000):
            trace = replace(scored, tokens=(scored.tokens[1:] * count)[:count])
            viz.save(trace, saved)
            times = timed(partial(viz.read, saved)), _command("view", saved), timed(partial(_open, page, saved, count))
            yield from _rows(f"opening {count:,} tokens", *times)
            for form, choice in (("html", "web page"), ("json", "JSON, which"), ("csv", "each token")):
                path = Path(home, f"export.{form}")
                yield from _rows(
                    f"{form.upper()} of {count:,} tokens",
                    timed(partial(viz.save, trace, path)),
                    _command("view", saved, "--output", path),
                    timed(partial(_download, page, choice)),
                )
