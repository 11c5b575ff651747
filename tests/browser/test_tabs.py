import json

import pandas as pd
from playwright.sync_api import expect

import viz
from tests.browser.pages import Viewer
from tests.remote import CHAT
from tests.serving import serving, serving_remote, tiny_loader
from tests.support.stand_in import openai, paced, stand_in
from tests.tiny import PLANTED, PROSE, ask


def test_scoring_inspecting_and_continuing_a_text(app, tiny):
    app.set(Length_limit=4)
    app.score("The harbour was quiet")
    trace = tiny.score("The harbour was quiet")
    expect(app.result).to_contain_text(f"perplexity {trace.summary.perplexity:,.2f}"[:-2])
    app.tokens.nth(2).click()
    expect(app.inspector.locator("[data-slot=rows] tbody tr").nth(9)).to_be_visible()
    app.inspector.locator("[data-force]").first.click()
    expect(app.result).to_contain_text("7 tokens")
    expect(app.result.locator(".tok.forced")).to_have_attribute("data-i", "2")
    app.button("← Back").click()
    expect(app.result.locator(".body")).to_have_text(trace.text)
    app.button("Continue").click()
    expect(app.result).to_contain_text(f"{len(trace.tokens) + 4} tokens")


def test_a_long_text_fills_in_and_can_be_stopped(app):
    app.set(Model="slow")
    app.score(PROSE * 500, wait=False)
    expect(app.tokens.first).to_be_visible()
    expect(app.pane.locator("progress[value]")).to_be_visible()
    app.button("Stop").click()
    expect(app.result).to_contain_text("stopped early")


def test_the_plot_and_the_tokens_are_linked_both_ways(app, tiny):
    app.score(PROSE)
    app.button("Statistics").click()
    app.hover(app.tokens.nth(5))
    expect(app.result.locator(".plot i")).to_be_visible()
    app.page.keyboard.press("Escape")
    plot, tokens = app.result.locator("canvas"), tiny.score(PROSE).tokens
    plot.click(position={"x": plot.bounding_box()["width"] - 1, "y": 20})
    expect(app.result.locator(".current")).to_have_attribute("data-i", str(len(tokens) - 1))
    app.page.keyboard.press("Escape")
    app.result.locator(".surprises button").first.click()
    worst = max(range(1, len(tokens)), key=lambda index: tokens[index].surprisal)
    expect(app.result.locator(".current")).to_have_attribute("data-i", str(worst))


def test_a_spreadsheet_of_items_comes_back_with_a_row_a_word(app, tiny, tmp_path):
    (tmp_path / "items.csv").write_text("group;sentence\r\nA;The café\r\nB;It came in\r\n", "cp1252")
    app.button("Text").click()
    app.pane.locator("[type=file]").set_input_files(tmp_path / "items.csv")
    app.page.get_by_label("The column's name").fill("sentence")
    app.button("Score").click()
    expect(app.result.locator(".passage")).to_have_count(2)
    app.button("Words").click()
    expect(app.dialog.locator("tbody tr")).to_have_count(5)
    words = pd.read_csv(app.export("csv word", "Export…"))
    expected = viz.to_dataframe(tiny.score_many(viz.read_items(tmp_path / "items.csv", "sentence")), "word")
    columns = ["item", "group", "word", "surprisal"]
    pd.testing.assert_frame_equal(words[columns], expected[columns], rtol=1e-4)


def test_comparing_and_the_exported_page(app, new_page, tiny):
    app.compare(PROSE, "Be brief.")
    expected = viz.compare(
        PROSE, tiny, context=ask(""), context_b=[{"role": "system", "content": "Be brief."}, *ask("")]
    )
    app.page.reload()
    expect(app.page.get_by_label("System prompt B")).to_have_value("Be brief.")
    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("html").read_text())
    for viewer in (app, offline):
        expect(viewer.page.locator(".figures").first).to_contain_text(f"{expected.summary.mean_kl:.3f}"[:-1])
        viewer.hover(viewer.tokens.nth(3))
        expect(viewer.dropdown.locator("table")).to_have_count(2)
        expect(viewer.dropdown).to_contain_text(f"{abs(expected.stretches[3].difference):.2f} bits likelier")


def test_own_messages_are_coloured_and_a_conversation_travels(app, new_page):
    app.bring_in("The ferry", "The harbour")
    app.display("Colour my own messages too", True)
    app.hover(app.transcript.locator(".user .tok").first)
    app.page.keyboard.press("Escape")
    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("html").read_text())
    assert offline.tokens.all_text_contents() == app.tokens.all_text_contents()
    saved, original, shown = app.export("json"), app.conversation, app.transcript.inner_text()
    app.button("New chat").click()
    app.page.locator("#saved-file").set_input_files(saved)
    expect(app.transcript).to_have_text(shown, use_inner_text=True)
    assert app.conversation not in ("", original)
    app.button("New chat").click()
    app.page.goto(f"{app.page.url.rstrip('#')}#{original}")
    expect(app.transcript).to_have_text(shown, use_inner_text=True)


def test_opening_a_saved_api_response_or_a_damaged_file(app, tmp_path):
    (tmp_path / "cut.json").write_text(json.dumps(CHAT)[:40])
    app.page.locator("#saved-file").set_input_files(tmp_path / "cut.json")
    expect(app.notice).to_contain_text("cut.json: This isn't valid JSON")
    (tmp_path / "response.json").write_text(json.dumps(CHAT))
    app.page.locator("#saved-file").set_input_files(tmp_path / "response.json")
    app.hover(app.tokens.first)
    expect(app.rows).to_have_text(["Hi0.5000", "Yo0.2500"])


def test_an_audit_and_meeting_its_tokens(visit, new_page, copier, tmp_path, tiny):
    word = tiny.vocabulary.text_of(PLANTED[0])
    with serving(tmp_path / "home", tiny_loader(copier)) as running:
        app = visit(running.url)
        app.audit()
        table = app.result.locator(".listing").first
        rows = table.locator("tbody tr:visible")
        expect(table.locator("tr.verified")).to_have_count(len(PLANTED))
        for _ in range(2):
            table.locator("[data-sort]").first.click()
        expect(rows.first.locator(".id")).to_have_text(str(PLANTED[-1]))
        app.page.get_by_label("Search the tables").fill(str(PLANTED[0]))
        expect(rows.first.locator(".id")).to_have_text(str(PLANTED[0]))
        rows.first.locator("button").click()
        expect(app.dialog.locator(".passage")).to_have_count(3)
        app.button("Close").click()

        report = new_page(offline=True)
        report.set_content(app.download("Save as HTML").read_text())
        assert report.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True] * 2

        app.button("Chat").click()
        app.set(Length_limit=2)
        app.send(word)
        app.hover(app.transcript.locator(".user .flagged"))
        expect(app.dropdown).to_contain_text("Under-trained")
        app.page.keyboard.press("Escape")
        app.score(word)
        expect(app.result.locator(".flagged")).to_have_count(1)


def test_the_page_offers_only_what_a_server_can_do(visit, tmp_path):
    with stand_in(openai(paced(0.001))) as server, serving_remote(tmp_path, server.url) as running:
        app = visit(running.url)
        expect(app.pane.locator(".note")).to_contain_text("has no strict top-p")
        app.send()
        app.hover(app.tokens.last)
        expect(app.dropdown).to_contain_text("Perplexity≥")
        expect(app.page.locator("[data-row], [data-action=continue]:visible, .needs-top_k:visible")).to_have_count(0)
        app.page.keyboard.press("Escape")
        for tab in ("Text", "Compare", "Vocabulary"):
            app.button(tab).click()
            expect(app.pane.locator(".note")).to_contain_text("This server (OpenAI-compatible)")
            expect(app.pane.locator("form")).to_be_hidden()
