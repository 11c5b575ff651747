import re
import threading

import pytest
from playwright.sync_api import expect

from tests.serving import serving, tiny_loader, wait_until
from tests.support.programs import app_process
from tests.support.servers import free_port
from tests.tiny import PROSE, SMALL, save_tiny
from viz.ui.visitors import OWNER


def last_trace(app, running):
    conversation = running.app.library.open(OWNER, app.conversation)
    return conversation.turn(conversation.leaf).trace


@pytest.mark.real
def test_a_newcomer_with_a_real_model(visit):
    with app_process("--model", SMALL, "--port", free_port()) as (_, url):
        app = visit(url)
        expect(app.page.locator("#model-name")).to_contain_text(f"{SMALL} · float32", timeout=120_000)
        app.set(temperature=0, max_tokens=30)
        app.doing(app.page.get_by_role("button", name="largest planet").click)
        app.hover(app.tokens.get_by_text("Jupiter").first)
        expect(app.rows.first).to_have_text(re.compile(r"Jupiter0\.\d{4}1\.0000"))


def test_turns_copy_continue_and_new_chat(visit):
    app = visit(permissions=["clipboard-read", "clipboard-write"])
    app.set(max_tokens=9, system="Be brief.", seed=1)
    app.box.fill("Two")
    app.box.press("Shift+Enter")
    expect(app.box).to_have_value("Two\n")
    app.send("One")
    app.send("Two")
    expect(app.box).to_have_value("")
    expect(app.transcript.locator(".system-prompt")).to_have_text("System prompt Be brief.")
    expect(app.replies).to_have_count(2)
    app.press("Continue")
    expect(app.reply).to_contain_text("18 tokens")
    app.button("Copy").click()
    assert app.page.evaluate("navigator.clipboard.readText()") == app.text()
    app.press("New chat")
    expect(app.tokens).to_have_count(0)
    expect(app.page.get_by_text("How sure was the model?")).to_be_visible()
    assert "Be brief" not in app.page.evaluate("JSON.stringify(localStorage)")


def test_a_reply_has_one_quiet_line_which_only_a_phone_may_wrap(app):
    app.set(max_tokens=2)
    app.bring_in("Hi", "The harbour was quiet")
    expect(app.reply.locator(".summary")).to_contain_text(re.compile(r"least sure.*Copy\s*Retry", re.S))
    expect(app.reply.get_by_text("Export")).to_be_hidden()
    app.press("Retry")
    app.press("Previous branch")
    for width, lines in {1440: 1, 820: 1, 600: 1, 390: 2, 320: 2}.items():  # with a fork and Continue
        app.page.set_viewport_size({"width": width, "height": 800})
        under = app.reply.bounding_box()["height"] - app.reply.locator(".body").bounding_box()["height"]
        assert under < 15 + 25 * lines, width


def test_the_toolbar_fits_between_two_panels(app):
    app.panel("Chats")
    app.panel("Settings")
    for width in (1100, 1380):
        app.page.set_viewport_size({"width": width, "height": 800})
        assert app.page.locator("#toolbar form").evaluate("form => form.scrollHeight <= form.offsetHeight"), width


def test_presets_move_the_sliders(app):
    settings = app.panel("Settings")
    temperature = settings.get_by_label("number input for Temperature")
    expect(temperature).to_have_value("0.7")
    settings.get_by_label("Greedy").check()
    expect(temperature).to_have_value("0")
    temperature.fill("0.3")
    expect(settings.get_by_label("Greedy")).not_to_be_checked()


def test_the_hint_on_stop_strings_works_as_it_reads(app, running):
    settings = app.panel("Settings")
    app.unfold("Reply", settings)
    hint = re.search(r"Write (\S+) for a newline", settings.locator("#setting-stop").inner_text())[1]
    app.set(max_tokens=2, stop=f"{hint}Q")
    app.send()
    assert last_trace(app, running).sampling["stop"] == ["\nQ"]


def test_the_dropdown_works_while_a_reply_streams_and_stop_keeps_it(app):
    app.set(model="slow", max_tokens=2000)
    app.send(wait=False)
    app.hover(app.tokens.filter(has_text=re.compile(r"\w")).first)
    expect(app.transcript).to_have_attribute("aria-busy", "true")
    app.display("Colour my own messages too", True)
    app.tokens.nth(app.tokens.count() + 30).wait_for()
    app.press("Stop")
    expect(app.reply).to_contain_text("stopped early")
    expect(app.transcript.locator(".user .tok").first).to_be_visible()
    assert app.tokens.count() > 0


def test_a_double_click_starts_the_work_once_and_does_not_stop_it(app):
    app.set(model="slow", max_tokens=60)
    app.box.fill("Hello")
    app.doing(lambda: app.button("Send").dblclick(delay=60))
    expect(app.reply).to_contain_text("60 tokens")
    expect(app.transcript.locator(".turn")).to_have_count(2)
    app.doing(app.button("Retry").dblclick)
    expect(app.fork).to_contain_text("2/2")
    app.tab("Text")
    app.pane.get_by_label("Text", exact=True).fill(PROSE * 20)
    app.doing(lambda: app.button("Score").dblclick(delay=60), app.result)
    assert "".join(app.result.locator(".tok").all_text_contents()) == PROSE * 20


def test_enter_pressed_twice_starts_one_reply(app, running):
    def twice(control):
        control.focus()
        app.doing(lambda: [app.page.keyboard.press("Enter") for _ in range(2)])
        return len(running.app.library.open(OWNER, app.conversation).turns)

    app.set(model="slow", max_tokens=30)
    app.bring_in("One", "Two", "Three", "Four")
    assert twice(app.button("Retry")) == 5
    expect(app.reply.locator(".body")).to_be_focused()  # not the Retry of an earlier reply
    app.button("Edit").click()
    app.page.keyboard.press("Escape")
    expect(app.page.get_by_label("Edited message")).to_have_count(0)
    app.page.keyboard.press("Enter")  # the focus is back on Edit
    assert twice(app.page.get_by_label("Edited message")) == 7


def test_branching_a_reply_that_is_still_coming_stops_it_and_keeps_both(app):
    app.set(model="slow", max_tokens=2000)
    app.send(wait=False)
    app.hover(app.tokens.filter(has_text=re.compile(r"\w")).first)
    app.set(max_tokens=3)
    app.hover(app.tokens.filter(has_text=re.compile(r"\w")).first)
    app.doing(app.rows.nth(1).click)
    expect(app.fork).to_contain_text("2/2")
    app.press("Previous branch")
    expect(app.reply).to_contain_text("stopped early")


def test_a_reload_half_way_stops_the_reply_and_keeps_it(app, running):
    app.set(model="slow", max_tokens=2000)
    app.send(wait=False)
    app.tokens.first.wait_for()
    app.reload()
    wait_until(lambda: not running.app.running.tickets)
    expect(app.reply).to_contain_text("stopped early")


def test_two_visitors_never_see_each_others_tokens(visit):
    first = visit()
    first.set(model="slow", max_tokens=2000)
    first.send("From the first", wait=False)
    first.tokens.first.wait_for()
    second = visit()
    second.set(max_tokens=7)
    second.send("From the second")
    expect(second.transcript.locator(".turn")).to_have_count(2)
    assert max(second.page.locator(".tok").evaluate_all("all => all.map(one => +one.dataset.i)")) == 6
    expect(first.transcript).not_to_contain_text("From the second")


def test_bad_input_gets_a_plain_message_and_loses_nothing(app):
    app.set(max_tokens=5)
    app.send("Kept")
    for settings, message, complaint in [
        ({}, PROSE * 40, "This is too long"),
        ({"seed": "<b>many"}, "Typed", "Seed must be a whole number from 0 to 9,007,199,254,740,991, not '<b>many'."),
    ]:
        app.set(**settings)
        app.send(message)
        expect(app.page.locator(".toast-wrap")).to_contain_text(complaint)
        expect(app.box).to_have_value(message)
        expect(app.transcript.locator(".turn")).to_have_count(2)


def test_a_typed_model_is_the_one_that_loads_and_replies_say_whose_they_are(visit, tmp_path, tiny_folder):
    def load(name, progress):
        model = tiny_loader(tiny_folder)("tiny" if name.startswith("org/") else name, progress)
        model.name = name
        return model

    with serving(tmp_path, load, names=["org/base-Instruct"]) as running:
        app = visit(running.url, viewport={"width": 390, "height": 800})
        app.set(max_tokens=3)
        app.send()
        typed, picker = app.panel("Settings").get_by_label("Another model"), app.page.get_by_label("Model", exact=True)
        typed.fill("./mistyped")
        typed.press("Enter")
        expect(app.toast).to_contain_text("There is no model")
        app.toast.click(trial=True)  # nothing covers it
        expect(picker).to_have_value("org/base-Instruct")
        typed.fill("org/base")
        typed.press("Enter")
        expect(picker).to_have_value("org/base")
        app.panel("Settings", False)
        app.send()
        expect(app.transcript.locator(".byline")).to_have_text(["org/base-Instruct", "org/base"])


def test_continue_is_not_offered_when_the_context_is_full(visit, tmp_path):
    with serving(tmp_path, tiny_loader(save_tiny(tmp_path / "model", max_position_embeddings=48))) as running:
        app = visit(running.url)
        app.send()
        expect(app.reply).to_contain_text("filled the model's context")
        expect(app.reply.get_by_text("Continue")).to_have_count(0)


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
        progress = app.page.locator("#progress .progress-level")
        expect(progress).to_have_text(re.compile(r"tiny: downloading 700 MB.*40"))
        expect(progress).to_be_visible()
        app.send(wait=False)
        app.box.press_sequentially(" and more")
        downloaded.set()
        expect(app.replies).to_have_count(1)
        expect(app.box).to_have_value(" and more")
        app.settle()
        expect(progress).to_be_hidden()
