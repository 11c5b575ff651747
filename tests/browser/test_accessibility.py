import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.serving import serving, tiny_loader


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_nothing_serious(visit, new_page, copier, tmp_path, theme):
    def check(page, where=".gradio-container"):
        violations = Axe().run(page, where).response["violations"]
        serious = [one for one in violations if one["impact"] in ("serious", "critical")]
        found.extend(
            (one["id"], node["html"][:120], node["failureSummary"])
            for one in serious
            for node in one["nodes"]
            # Gradio words its drop zone's name and its text differently, and neither can be set.
            if not (one["id"] == "label-content-name-mismatch" and "upload-container" in node["html"])
        )

    found = []
    with serving(tmp_path, tiny_loader(copier)) as running:
        app = visit(running.url, color_scheme=theme)
        check(app.page)
        app.bring_in("Hi", "The **harbour**, and [a link](https://example.org).\n\n```\ncode\n```")
        app.more("Export")
        app.panel("Settings")
        check(app.page)
        app.panel("Chats")
        app.tokens.first.click()
        expect(app.inspector).to_contain_text("Left in the tail")
        app.hover(app.tokens.nth(1))
        check(app.page)
        app.page.keyboard.press("Escape")
        exported = new_page(color_scheme=theme)
        exported.set_content(app.export("web page").read_text())
        check(exported, "html")
        app.score("The harbour")
        check(app.page)
        app.compare("The harbour", "Be brief.")
        check(app.page)
        app.audit()
        check(app.page)
    assert found == []


def test_the_whole_job_by_keyboard(app):
    keys = app.page.keyboard

    def reach(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(90):
            if target.evaluate("element => element === document.activeElement"):
                return
            keys.press(key)
        raise AssertionError(f"{key} never reaches {target}")

    def press(target, key="Tab"):
        reach(target, key)
        keys.press("Enter")

    press(app.button("Settings"), "Shift+Tab")
    reach(app.page.get_by_label("number input for Length limit"))
    keys.press("Control+a")
    keys.type("5")
    keys.press("Tab")
    keys.press("Escape")
    expect(app.page.locator("#settings")).to_be_hidden()
    reach(app.box)
    keys.type("Hello\n")
    expect(app.reply).to_contain_text("5 tokens")
    reach(app.reply.locator(".body"), "Shift+Tab")
    keys.press("ArrowRight")
    keys.press("2")
    expect(app.reply.locator(".fork")).to_contain_text("2/2")
    app.settle()
    press(app.reply.locator(".body"))
    press(app.inspector.locator("[data-choice]").first)
    expect(app.reply.locator(".fork")).to_contain_text("3/3")
    app.settle()
    press(app.reply.locator("[data-statistics]"))
    press(app.button("Export"))
    with app.page.expect_download() as download:
        press(app.button("Save"), "Shift+Tab")
    assert download.value.suggested_filename.lower() == "hello.html"
    press(app.page.get_by_role("tab", name="Text"))
    reach(app.pane.get_by_label("Text", exact=True))
    keys.type("The harbour")
    press(app.button("Score"))
    reach(app.result.locator(".body"))
    keys.press("End")
    expect(app.dropdown).to_contain_text("Probability")
