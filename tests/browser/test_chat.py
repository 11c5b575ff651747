import re
import threading

import pytest
from playwright.sync_api import expect

from benchmarks.client import app_process
from tests.serving import serving, tiny_loader, wait_until
from tests.support.servers import free_port
from tests.tiny import PROSE, SMALL


@pytest.mark.real
def test_a_newcomer_with_a_real_model(visit):
    with app_process("--model", SMALL, "--port", free_port()) as (_, url):
        app = visit(url)
        app.set(Temperature=0)
        app.page.get_by_role("button", name="capital of France").click()
        app.settle()
        app.hover(app.tokens.get_by_text("Paris"))
        expect(app.rows.first).to_have_text(re.compile(r"␣Paris0\.\d{4}1\.0000"))
        expect(app.reply).to_contain_text("ended by the model")
        expect(app.tokens.last).to_have_attribute("data-mark", "<|im_end|>")
        expect(app.page.locator("#model-name")).to_have_text(f"{SMALL} · float32")


def test_turns_copy_continue_and_new_chat(visit):
    app = visit(permissions=["clipboard-read", "clipboard-write"])
    app.set(Length_limit=9, System_prompt="Be brief.", Seed="1")
    app.box.fill("Two")
    app.box.press("Shift+Enter")
    expect(app.box).to_have_value("Two\n")
    app.send("One")
    app.send("Two")
    expect(app.box).to_have_value("")
    expect(app.transcript.locator(".system-prompt")).to_have_text("System prompt Be brief.")
    expect(app.replies).to_have_count(2)
    summary = r"9 tokens\s+perplexity [\d.]+\s+mean step perplexity [\d.]+\s*[\d,]+ tokens/s\s*reached the length limit"
    expect(app.reply.locator(".summary")).to_have_text(re.compile(summary))
    app.press("Continue")
    expect(app.reply).to_contain_text("18 tokens")
    app.button("Copy").click()
    assert app.page.evaluate("navigator.clipboard.readText()") == app.text()
    app.button("New chat").click()
    expect(app.tokens).to_have_count(0)
    expect(app.page.get_by_text("How sure was the model?")).to_be_visible()
    assert "Be brief" not in app.page.evaluate("JSON.stringify(localStorage)")


def test_presets_move_the_sliders(app):
    app.button("Settings").click()
    temperature = app.page.get_by_label("number input for Temperature")
    expect(temperature).to_have_value("0.7")
    app.page.get_by_label("Greedy").check()
    expect(temperature).to_have_value("0")
    temperature.fill("0.3")
    expect(app.page.get_by_label("Greedy")).not_to_be_checked()


def test_the_dropdown_works_while_a_reply_streams_and_stop_keeps_it(app):
    app.set(Model="slow", Length_limit=2000)
    app.send(wait=False)
    app.hover(app.tokens.filter(has_text=re.compile(r"\w")).first)
    expect(app.transcript).to_have_attribute("aria-busy", "true")
    app.press("Stop")
    expect(app.reply).to_contain_text("stopped early")
    assert app.tokens.count() > 0


def test_closing_the_tab_stops_the_reply(app, running):
    app.set(Model="slow", Length_limit=2000)
    app.send(wait=False)
    app.tokens.first.wait_for()
    assert running.app.jobs.running
    app.page.close()
    wait_until(lambda: not running.app.jobs.running, seconds=10)


def test_two_visitors_never_see_each_others_tokens(visit):
    first, second = visit(), visit()
    first.set(Model="slow", Length_limit=2000)
    first.send("From the first", wait=False)
    first.tokens.first.wait_for()
    second.set(Length_limit=7)
    second.send("From the second")
    expect(second.transcript.locator(".turn")).to_have_count(2)
    assert max(second.page.locator(".tok").evaluate_all("all => all.map(one => +one.dataset.i)")) == 6
    expect(first.transcript).not_to_contain_text("From the second")


def test_bad_input_loses_neither_the_chat_nor_the_typed_text(app):
    app.set(Length_limit=5)
    app.send("Kept")
    for settings, message, complaint in [
        ({}, PROSE * 40, "too long"),
        ({"Seed": "many"}, "Typed", "seed"),
        ({"Seed": "1", "Model": "./no/such/model"}, "Typed again", "There is no model"),
    ]:
        app.set(**settings)
        app.send(message)
        expect(app.notice).to_contain_text(complaint)
        expect(app.box).to_have_value(message)
        expect(app.transcript.locator(".turn")).to_have_count(2)


def test_dropped_turns_are_shown(app):
    app.bring_in(PROSE * 9, "One", PROSE * 9, "Two")
    app.send(PROSE * 2)
    expect(app.transcript.locator(".turn")).to_have_class(
        [re.compile("dropped")] * 2 + [re.compile("^(?!.*dropped)")] * 4
    )
    expect(app.reply).to_contain_text("the 2 oldest messages were left out")


def test_the_page_opens_while_the_model_downloads(visit, tmp_path, tiny_folder):
    downloaded = threading.Event()

    def load(name, progress):
        progress("downloading 700 MB", 0.4)
        downloaded.wait(60)
        return tiny_loader(tiny_folder)(name, progress)

    with serving(tmp_path, load) as running:
        app = visit(running.url)
        expect(app.page.locator("#loading")).to_have_text("tiny: downloading 700 MB, 40%")
        app.send(wait=False)
        downloaded.set()
        app.settle()
        expect(app.replies).to_have_count(1)
        expect(app.page.locator("#loading")).to_be_hidden()
