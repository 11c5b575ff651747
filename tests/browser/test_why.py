"""Look-ahead, "What else?" and "Why this?" by mouse, keyboard and touch, and in an exported page."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.pages import Viewer
from tests.remote import vllm
from tests.serving import serving_remote
from tests.support.stand_in import stand_in

NOTES = " ".join(f"Boat {number} <b>came</b> in." for number in range(14))
REPLY = "It was the captain who left."


def shaded(page):
    return page.evaluate("[...CSS.highlights.values()].flatMap((ranges) => [...ranges].map(String))")


def can_be_shaded(token):
    colour = token.evaluate("token => getComputedStyle(token, '::highlight(tokenhue-for-1)').backgroundColor")
    return colour != "rgba(0, 0, 0, 0)"


def answered(page, title):
    card = page.locator(".why")
    expect(card.locator("q")).to_have_text(title)
    expect(card).to_have_attribute("aria-busy", "false")
    return card


def test_by_mouse_and_then_in_the_exported_page(app, new_page):
    page = app.page
    app.set(max_tokens=2)
    app.bring_in(NOTES, REPLY)
    word = app.reply.locator(".tok", has_text="the")

    app.hover(word)
    before = app.dropdown.bounding_box()
    expect(app.rows.first.locator(".ahead")).not_to_be_empty()
    assert app.dropdown.bounding_box() == before

    assert not can_be_shaded(word)  # or each new token would cost the browser ten styles
    word.dblclick()
    page.locator(".offer").get_by_text("Why this?").click()
    card = answered(page, "the")
    expect(app.inspector).to_be_hidden()
    assert can_be_shaded(word)
    assert shaded(page) and all(text in NOTES and text.endswith("in.") for text in shaded(page))
    card.locator("summary").click()
    sources = page.evaluate("JSON.parse(document.querySelector('[data-finding]').dataset.finding).sources")
    assert sources[-1]["is_estimate"]
    card.locator(f"[data-sentence='{sources[-1]['start']}']").hover()
    expect(card.locator(".status")).to_contain_text("Without it")
    assert not [one for one in Axe().run(page, ".why").response["violations"] if one["impact"] != "minor"]

    card.get_by_text("What else?").click()
    expect(card.locator("[aria-current]")).to_contain_text("the")
    expect(card.locator(".status")).to_contain_text("These cover")
    assert not shaded(page)

    page.keyboard.press("Escape")
    exported = Viewer(new_page())
    exported.page.set_content(app.export("web page", "conversation").read_text())
    exported.hover(exported.page.locator(".assistant .tok", has_text="the"))
    expect(exported.rows.first.locator(".ahead")).not_to_be_empty()
    exported.page.keyboard.press("Escape")
    exported.button("Why: the").click()
    answered(exported.page, "the")
    assert shaded(exported.page)

    app.button("What else: the").click()
    choice = card.locator("button[data-filling]:not([aria-current])").first
    app.doing(choice.click)
    expect(app.fork).to_contain_text("2/2")
    assert app.text().startswith("It was") and app.reply.locator(".forced").count() > 0


def test_a_question_about_an_earlier_reply_leaves_the_next_one_streaming(app):
    app.set(model="slow", max_tokens=2000)
    app.bring_in("Who left?", REPLY)
    app.send(wait=False)
    app.replies.nth(1).locator(".tok").first.wait_for()
    app.hover(app.replies.first.locator(".tok", has_text="the"))
    app.dropdown.get_by_text("Why this?").click()
    card = answered(app.page, "the")
    app.tokens.nth(app.tokens.count() + 5).wait_for()
    app.press("Stop")
    expect(card).to_contain_text("All sentences (1)")
    app.reload()
    expect(app.button("Why: the")).to_be_visible()
    expect(app.reply).to_contain_text("stopped early")


def test_by_keyboard_and_by_touch_in_a_scored_text(visit):
    app = visit(viewport={"width": 360, "height": 640}, has_touch=True)
    page = app.page
    app.score(f"The ferry came in. {REPLY}")
    word = app.result.locator(".tok", has_text="the").last
    word.tap()
    app.dropdown.get_by_text("Why this?").tap()
    card = answered(page, "the")
    expect(card.locator(".answer")).to_contain_text("All sentences (1)")
    assert card.bounding_box()["width"] <= 360

    page.keyboard.press("Escape")
    expect(card).to_be_hidden()
    expect(app.result.locator(".body")).to_be_focused()
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator(".offer")).to_be_visible()
    page.keyboard.press("e")
    expect(answered(page, "the captain").locator("[aria-current]")).to_contain_text("the captain")


def test_on_a_server_look_ahead_waits_to_be_switched_on(visit, tiny, tmp_path):
    with stand_in(vllm(tiny)) as server, serving_remote(tmp_path, server.url) as running:
        app = visit(running.url)
        app.score(REPLY)
        word = app.result.locator(".tok", has_text="the")
        app.hover(word)
        expect(app.dropdown).not_to_contain_class("looking")
        app.display("a request a row", True)
        app.hover(word)
        expect(app.rows.last.locator(".ahead")).not_to_be_empty()
