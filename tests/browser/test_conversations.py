"""Saved chats, and the system prompt as it moves among them."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import AppPage, Viewer
from tests.serving import serving, tiny_loader
from tests.tiny import PROSE, ask
from viz.ui.visitors import OWNER


@pytest.fixture
def own(tmp_path, tiny_folder):
    """An app with no chats yet."""
    with serving(tmp_path, tiny_loader(tiny_folder)) as running:
        yield running


def open_chat(app, title):
    app.doing(app.panel("Chats").locator("label", has_text=title).click)


def test_the_system_prompt_that_is_shown_is_the_one_that_is_used(visit, own):
    def shows(text):
        app.panel("Settings")
        expect(app.system).to_have_value(text)
        reminder = app.page.locator("#system-reminder")
        expect(reminder).to_have_text(f"System prompt: {text}") if text else expect(reminder).to_be_hidden()

    def used():
        conversation = own.app.library.open(OWNER, app.conversation)
        prompt = own.app.models.loaded("tiny").describe(conversation.turn(conversation.leaf).trace.context_ids)
        return "".join(token.text for token in prompt)

    app = visit(own.url)
    app.set(max_tokens=2)
    app.send("A plain chat")
    app.set(system="Be a pirate.")
    app.reload()
    shows("Be a pirate.")
    app.press("Retry")
    assert "Be a pirate." in used()
    app.press("Previous branch")
    shows("")
    app.send("On the first branch")
    assert "pirate" not in used()
    app.press("Next branch")
    shows("Be a pirate.")

    app.press("New chat")
    shows("")
    app.set(system="Typed for later.")
    open_chat(app, "A plain chat")
    shows("Be a pirate.")
    app.press("New chat")
    shows("Typed for later.")


def test_the_next_login_sees_nothing_of_the_last(new_page, tmp_path, tiny_folder):
    def sign_in(name):
        page.get_by_label("username").fill(name)
        page.get_by_label("password").fill("secret")
        page.keyboard.press("Enter")
        app = AppPage(page)
        expect(page.locator(".account")).to_have_text(f"{name} Sign out")
        return app

    with serving(tmp_path, tiny_loader(tiny_folder), auth=[("first", "secret"), ("second", "secret")]) as running:
        page = new_page()
        page.goto(running.url)
        app = sign_in("first")
        for width in (320, 700, 720, 900, 1440):
            page.set_viewport_size({"width": width, "height": 800})
            tab, name = page.get_by_role("tab").last.bounding_box(), page.locator(".account").bounding_box()
            assert tab["x"] + tab["width"] <= name["x"] or tab["y"] >= name["y"] + name["height"], width
        for following, leave in (
            ("second", page.get_by_text("Sign out").click),
            ("first", lambda: page.goto(f"{running.url}logout")),
        ):
            app.set(system="Private.")
            app.box.fill("A draft")
            leave()
            app = sign_in(following)
            expect(app.box).to_have_value("")
            app.panel("Settings")
            expect(app.system).to_have_value("")


def test_reload_search_rename_and_delete(visit, own):
    app = visit(own.url)
    app.set(max_tokens=4)
    app.bring_in("Hi", "A flamingo stood there")
    app.press("Retry")
    before = app.transcript.inner_text()
    app.box.fill("A draft")
    app.reload()
    expect(app.transcript).to_have_text(before, use_inner_text=True)
    expect(app.box).to_have_value("A draft")
    chats = app.panel("Chats")
    chats.get_by_label("Title").fill("Bird notes")
    app.button("Rename").click()
    expect(chats.locator("#saved-chats label")).to_have_text(["Bird notes"])
    app.press("New chat")
    chats.get_by_label("Search chats").fill("no such words")
    expect(chats).to_contain_text("Nothing matches.")
    chats.get_by_label("Search chats").fill("FLAMINGO")
    open_chat(app, "Bird notes")
    assert app.text() == "A flamingo stood there"  # not the branch that was on show
    app.button("Delete", chats).click()
    app.press("Delete for good")
    expect(chats).to_contain_text("Nothing matches.")
    expect(app.tokens).to_have_count(0)


def test_earlier_replies_are_coloured_as_they_come_into_sight(app):
    app.bring_in(*["Go on.", PROSE] * 20)
    app.reload()
    expect(app.reply.locator(".tok").last).to_be_in_viewport()
    expect(app.replies.first.locator(".tok")).to_have_count(0)
    app.page.mouse.move(700, 400)
    app.page.mouse.wheel(0, -100_000)
    app.hover(app.replies.first.locator(".tok").nth(2))


def test_uploading_messages_and_a_fault_in_them(app, tmp_path):
    path = tmp_path / "request.json"
    messages = [{"role": "developer", "content": "Be brief."}, *ask([{"type": "text", "text": "Café?"}])]
    path.write_text(
        json.dumps({"messages": [*messages, {"role": "assistant", "content": "Oui"}]}, ensure_ascii=False), "utf-16"
    )
    chats = app.panel("Chats")
    app.unfold("Bring in a conversation", chats)
    chats.get_by_label("Messages as JSON").fill("[{")
    app.press("Score it")
    expect(app.toast).to_contain_text("valid JSON")
    app.toast.click(trial=True)  # nothing covers it
    expect(chats.get_by_label("Messages as JSON")).to_have_value("[{")
    chats.locator("#messages-file [type=file]").set_input_files(path)
    expect(chats.locator(".file-preview")).to_be_visible()
    app.press("Score it")
    expect(app.reply.locator(".body")).to_have_text("Oui")
    expect(app.transcript.locator(".user")).to_contain_text("System prompt Be brief. Café?")


def test_an_interrupted_import_is_saved_whole_and_says_what_is_unscored(app):
    app.set(model="slow")
    app.bring_in(*["Go on.", PROSE] * 40, wait=False)
    app.press("Stop")
    app.reload()
    expect(app.transcript.locator(".turn")).to_have_count(80)
    app.set(model="tiny")
    app.press("Not scored yet: score it")
    expect(app.reply.locator(".body")).to_have_text(PROSE)


def test_each_tab_exports_the_branch_that_it_shows(visit, running):
    first = visit()
    first.set(max_tokens=4)
    first.bring_in("About the harbour?", "The harbour was quiet")
    second = visit(first.page.url)
    second.set(max_tokens=4)
    second.press("Retry")
    exported = first.export("web page").read_text()
    offline = Viewer(second.page)
    offline.page.set_content(exported)
    assert "".join(offline.tokens.all_text_contents()) == "The harbour was quiet"
    assert re.fullmatch(r"about-the-harbour.*\.html", first.downloaded_name, re.I)


def test_a_reply_is_exported_without_its_prompt_unless_asked(app):
    app.bring_in("A secret", "The harbour")
    exported = json.loads(app.export("This reply", "JSON, which").read_text())
    assert (exported["text"], exported.get("context_ids") or None) == ("The harbour", None)
    assert json.loads(app.export("This reply", "JSON, which", "Put the prompt").read_text())["context_ids"]


def test_own_messages_are_coloured_and_a_conversation_travels(app, new_page):
    app.bring_in("The ferry", "The harbour")
    app.display("Colour my own messages too", True)
    app.hover(app.transcript.locator(".user .tok").first)
    app.page.keyboard.press("Escape")
    original, shown = app.conversation, app.transcript.inner_text()
    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("web page").read_text())
    assert offline.tokens.all_text_contents() == app.tokens.all_text_contents()
    saved = app.export("JSON, which")
    app.press("New chat")
    app.upload(app.button("Open a saved file…", app.panel("Chats")), saved)
    expect(app.transcript).to_have_text(shown, use_inner_text=True)
    assert app.conversation not in ("", original)
    app.press("New chat")
    app.page.goto(f"{app.page.url.rstrip('#')}#{original}")
    expect(app.transcript).to_have_text(shown, use_inner_text=True)


def test_an_old_conversation_opens_without_its_model(visit, tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder)) as running:
        app = visit(running.url)
        app.bring_in("Hi", "The harbour")
        app.page.close()
    with serving(tmp_path, tiny_loader(tiny_folder), names=["slow"]) as running:
        app = visit(f"{running.url}#{app.conversation}")
        app.set(max_tokens=3)
        app.tokens.first.click()
        expect(app.inspector).to_contain_text("These are the recorded rows")
        app.inspector.locator("[data-choice]").first.click()
        expect(app.transcript).to_contain_text("This needs tiny")
        assert not running.app.models.loaded("tiny")
        app.press("Load it")
        expect(app.fork).to_contain_text("2/2")
