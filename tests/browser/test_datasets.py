import json

from playwright.sync_api import expect

import viz
from tests.browser.pages import Viewer
from tests.tiny import PROSE, ask

CHATS = [[*ask("Who?"), {"role": "assistant", "content": word}] for word in ("tide", "<b>${1}", "harbour", "ferry")]


def test_chat_data_is_sorted_by_loss_and_a_row_shows_its_tokens(app, new_page, tiny, tmp_path):
    (tmp_path / "train.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in CHATS))
    worst = max(viz.score_each(tiny, CHATS), key=lambda trace: trace.summary.loss)
    assert worst.labels["item"] > 1
    app.tab("Text")
    app.pane.locator("#text-file [type=file]").set_input_files(tmp_path / "train.jsonl")
    expect(app.page.get_by_label("What to score").first).to_have_value("Chat data")
    app.start("Score")
    table = app.page.locator("#text-items")
    heading = table.locator("th", has_text="loss").last
    heading.hover()
    heading.locator(".cell-menu-button").click()
    app.page.get_by_role("menuitem", name="Sort descending").click()
    first = table.locator('[aria-rowindex="2"][data-col="0"]').last
    expect(first).to_contain_text(str(worst.labels["item"]))
    first.click()
    expect(app.result.locator(".body")).to_have_text(worst.text)
    app.result.locator(".tok:not(.unknown)").first.click()
    expect(app.inspector.locator("#inspection tbody tr").nth(9)).to_be_visible()

    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("web page").read_text())
    for _ in range(2):
        offline.page.locator("[data-sort]", has_text="loss").click()
    offline.page.locator("[data-shows]").first.click()
    expect(offline.page.locator(".body:visible")).to_have_text(worst.text)
    offline.hover(offline.page.locator(".tok:not(.unknown):visible").first)


def test_a_run_survives_a_reload_and_is_opened_again_and_deleted(app):
    app.score("An earlier text")
    app.set(model="slow")
    app.pick("What to score", "Each line on its own")
    app.score("\n".join([PROSE] * 200), wait=False)
    overview = app.page.locator("#text-overview")
    expect(overview).to_contain_text("The work goes on")
    app.reload()
    app.tab("Text")
    expect(overview).to_contain_text("Items200")
    app.pick("Saved results", "An earlier text · tiny")
    expect(app.result.locator(".body")).to_have_text("An earlier text")
    app.button("Delete", app.pane).click()
    app.button("Delete for good", app.pane).click()
    expect(app.result.locator(".body")).to_have_count(0)


def test_a_long_list_opens_over_the_toolbar(app):
    app.page.set_viewport_size({"width": 1280, "height": 500})
    for number in range(9):
        app.score(f"Text {number}")
    box = app.page.get_by_label("Saved results", exact=True)
    box.evaluate("box => box.scrollIntoView({block: 'end'})")
    box.click()
    toolbar = app.page.locator("#toolbar").bounding_box()
    is_on_top = "([x, y]) => document.elementFromPoint(x, y).closest('[role=listbox]')"
    app.page.wait_for_function(is_on_top, arg=[640, toolbar["y"] + toolbar["height"] - 4], timeout=5000)
