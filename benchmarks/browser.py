"""The page in Chromium: how fast tokens arrive, and whether a long history slows it."""

import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, Page

import viz
from benchmarks.harness import DEFAULT, SMALL, STORY, Row, interleaved, short
from tests.support.chromium import chromium
from tests.support.programs import app_process
from viz.core.conversation import Conversation, Turn
from viz.core.trace import Trace
from viz.store.database import Database
from viz.ui.visitors import OWNER

LENGTH, HISTORY = 200, 50_000
_PROBES = Path(__file__).with_name("probes.js")


def open_page(browser: Browser, url: str, *names: str) -> Page:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(300_000)
    memory = {"login": None, "models": names, "fields": {"setting-seed": "1", "setting-max_tokens": LENGTH}}
    page.add_init_script(f"sessionStorage.tokenhue ??= {json.dumps(json.dumps(memory))}")
    page.add_init_script(path=_PROBES)
    page.goto(url)
    page.locator("#model-name", has_text="float32").wait_for()
    return page


def _send(page: Page) -> dict[str, float]:
    page.fill("#prompt textarea", STORY[0]["content"])
    seen: dict[str, float] = page.evaluate("probes.send()")
    return seen


def _python_rate(model: viz.Model) -> float:
    times = [time.perf_counter() for _ in model.stream(STORY, max_tokens=LENGTH, temperature=0.7, top_p=0.9, seed=1)]
    return (len(times) - 1) / (times[-1] - times[0])


def _new_chat(page: Page) -> None:
    page.click("#new-chat")
    page.wait_for_selector("#welcome")
    page.wait_for_selector("#transcript[aria-busy=false]", state="attached")


def _page_rate(page: Page) -> float:
    _new_chat(page)
    return _send(page)["tokensPerSecond"]


def streaming() -> Iterator[Row]:
    for name in (SMALL, DEFAULT):
        model = viz.load(name, device="cpu")
        with (
            tempfile.TemporaryDirectory() as home,
            app_process("--model", name, home=home) as (_, url),
            chromium() as browser,
        ):
            page = open_page(browser, url, name)
            ours, python = interleaved(partial(_page_rate, page), partial(_python_rate, model), rounds=5)
        yield Row(f"in the browser against Python, {short(name)}", ours, python, "tok/s")


def _save_history(home: str, reply: Trace) -> str:
    """The same reply, many times over."""
    conversation = Conversation(owner=OWNER)
    for _ in range(-(-HISTORY // len(reply.tokens))):
        conversation.add(Turn(parent=conversation.leaf, role="user", content="Go on."))
        conversation.add(Turn(parent=conversation.leaf, role="assistant")).set_trace(replace(reply, context_ids=()))
    Database(Path(home, "conversations.sqlite")).save(conversation, conversation.turns.values(), is_new=True)
    return conversation.id


def _busy_per_token(page: Page, url: str) -> float:
    """Milliseconds of the browser's main thread, from Enter to the finished reply."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(float(metric["value"]) for metric in metrics if metric["name"] == "TaskDuration")

    if "#" not in url:
        _new_chat(page)
    page.wait_for_timeout(500)
    before = busy()
    tokens = _send(page)["tokens"]
    return (busy() - before) * 1e3 / tokens


def _reopen(page: Page) -> float:
    address = page.url
    _new_chat(page)
    start = time.perf_counter()
    page.goto(address)
    page.locator(".tok").last.wait_for()
    return time.perf_counter() - start


def history() -> Iterator[Row]:
    reply = viz.load(SMALL, device="cpu").generate(STORY, max_tokens=500, temperature=0.7, top_p=0.9, seed=1)
    with (
        tempfile.TemporaryDirectory() as home,
        app_process("--model", SMALL, home=home) as (_, url),
        chromium() as browser,
    ):
        long_url = f"{url}#{_save_history(home, reply)}"
        empty = open_page(browser, url, SMALL)
        start = time.perf_counter()
        long = open_page(browser, long_url, SMALL)
        long.locator(".tok").first.wait_for(state="attached")
        yield Row("a first visit, to a saved chat of 50,000 tokens", time.perf_counter() - start, None, "s")
        yield Row("the same chat, opened in the page", median(_reopen(long) for _ in range(3)), None, "s")
        ours, none = interleaved(partial(_busy_per_token, long, long_url), partial(_busy_per_token, empty, url))
        yield Row("browser time a token, 50,000 tokens of history", ours, none, "ms", is_cost=True)
        yield Row("hover to dropdown, at 50,000 tokens", median(long.evaluate("probes.hovers()")), None, "ms")
        yield Row("switching scale, at 50,000 tokens", median(long.evaluate("probes.switches()")), None, "ms")
