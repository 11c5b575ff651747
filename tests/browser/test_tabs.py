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
    app.set(max_tokens=4)
    app.score("The harbour was quiet")
    trace = tiny.score("The harbour was quiet")
    expect(app.result).to_contain_text(f"perplexity {trace.summary.perplexity:,.2f}"[:-2])
    app.tokens.nth(2).click()
    expect(app.inspector.locator("#inspection tbody tr").nth(9)).to_be_visible()
    app.inspector.locator("[data-choice]").first.click()
    expect(app.result).to_contain_text("7 tokens")
    expect(app.result.locator(".tok.forced")).to_have_attribute("data-i", "2")
    app.button("← Back").click()
    expect(app.result.locator(".body")).to_have_text(trace.text)
    app.button("Continue").click()
    expect(app.result).to_contain_text(f"{len(trace.tokens) + 4} tokens")


def test_a_long_text_fills_in_and_can_be_stopped(app, running, monkeypatch):
    app.set(model="slow")
    monkeypatch.setattr(running.app.models.loaded("slow").network.forward, "chunk_length", 4)
    app.score(PROSE * 500, wait=False)
    expect(app.tokens.first).to_be_visible()
    expect(app.page.locator("#progress .progress-bar")).to_be_visible()
    app.button("Stop").click()
    expect(app.result).to_contain_text("stopped early")


def test_the_plot_and_the_tokens_are_linked_both_ways(app, tiny):
    app.score(PROSE)
    app.result.locator("[data-statistics]").click()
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
    (tmp_path / "items.csv").write_text("group;stimulus\r\nA;The café\r\nB;It came in\r\n", "cp1252")
    app.tab("Text")
    app.pane.locator("#text-file [type=file]").set_input_files(tmp_path / "items.csv")
    expect(app.page.get_by_label("Join rows with the same")).to_have_value("(none)")
    app.page.get_by_label("Column", exact=True).fill("stimulus")  # typed, with no Enter
    app.start("Score")
    expect(app.page.locator("#text-items")).to_contain_text("It came in")
    words = pd.read_csv(app.export("a row for each word"))
    expected = viz.to_dataframe(tiny.score_many(viz.read_items(tmp_path / "items.csv", "stimulus")), "word")
    columns = ["item", "group", "word", "surprisal"]
    pd.testing.assert_frame_equal(words[columns], expected[columns], rtol=1e-4)


def test_words_are_listed_by_surprisal_or_in_order(app, tiny):
    app.score(PROSE)
    words = tiny.score(PROSE).to_dataframe("word")
    app.unfold("Words")
    first_word = app.page.locator('#text-words [data-row="0"][data-col="1"]').last
    expect(first_word).to_contain_text(words.word[words.surprisal.idxmax()])
    app.pane.get_by_label("In the text's order").check()
    expect(first_word).to_contain_text(words.word[0])


def test_compare_loads_no_model_unasked(visit, tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder)) as running:
        app = visit(running.url)
        app.tab("Compare")
        app.pane.get_by_label("Text", exact=True).fill("The harbour")
        app.start("Compare")
        expect(app.toast).to_contain_text("Give a second model, or a different context")
        assert not running.app.models.loaded("slow")
        app.pick("Model B", "slow")
        app.start("Compare")
        expect(app.result.locator(".labels")).to_contain_text(["tiny", "slow"])


def test_comparing_and_the_exported_page(app, new_page, tiny):
    app.compare(PROSE, "Be brief.")
    expected = viz.compare(
        PROSE, tiny, context=ask(""), context_b=[{"role": "system", "content": "Be brief."}, *ask("")]
    )
    app.reload()
    app.tab("Compare")
    app.unfold("Contexts and first word")
    expect(app.page.get_by_label("System prompt B")).to_have_value("Be brief.")
    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("web page").read_text())
    for viewer in (app, offline):
        expect(viewer.page.locator(".figures").first).to_contain_text(f"{expected.summary.mean_kl:.3f}"[:-1])
        viewer.hover(viewer.tokens.nth(3))
        expect(viewer.dropdown.locator("table")).to_have_count(2)
        expect(viewer.dropdown).to_contain_text(f"{abs(expected.stretches[3].difference):.2f} bits likelier")


def test_opening_a_saved_api_response_or_a_damaged_file(app, tmp_path):
    (tmp_path / "cut.json").write_text(json.dumps(CHAT)[:40])
    opener = app.button("Open a saved file…", app.panel("Chats"))
    app.upload(opener, tmp_path / "cut.json")
    expect(app.toast).to_contain_text("cut.json: This isn't valid JSON")
    (tmp_path / "response.json").write_text(json.dumps(CHAT))
    app.upload(opener, tmp_path / "response.json")
    app.hover(app.tokens.first)
    expect(app.rows).to_have_text(["Hi0.5000", "Yo0.2500"])


def test_an_audit_and_meeting_its_tokens(visit, new_page, copier, tmp_path, tiny):
    word = tiny.vocabulary.text_of(PLANTED[0])
    with serving(tmp_path / "home", tiny_loader(copier)) as running:
        app = visit(running.url)
        app.audit()
        headline = app.result.locator(".headline").inner_text()
        assert f"{len(PLANTED)} tokens are verified" in headline
        app.page.locator("#tokens").get_by_text(str(PLANTED[0]), exact=True).last.click()
        expect(app.page.locator("#attempts .passage")).to_have_count(3)

        report = new_page(offline=True)
        report.set_content(app.download(app.button("Save", app.pane)).read_text())
        assert report.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True] * 2
        table = report.locator(".listing").first
        for _ in range(2):
            table.locator("[data-sort]").first.click()
        expect(table.locator("tbody tr:visible .id").first).to_have_text(str(PLANTED[-1]))
        report.get_by_label("Search the tables").fill(str(PLANTED[0]))
        expect(table.locator("tbody tr:visible .id").first).to_have_text(str(PLANTED[0]))

        app.tab("Chat")
        app.set(max_tokens=2)
        app.send(word)
        app.hover(app.transcript.locator(".user .flagged"))
        expect(app.dropdown).to_contain_text("Under-trained")
        app.page.keyboard.press("Escape")
        app.score(word)
        expect(app.result.locator(".flagged")).to_have_count(1)
        app.page.close()

    with serving(tmp_path / "home", tiny_loader(copier)) as running:
        app = visit(running.url)
        app.page.locator("#model-name").wait_for()
        app.tab("Vocabulary")
        expect(app.result.locator(".headline")).to_have_text(headline)
        app.settle(app.result)
        app.page.get_by_label("Candidates to verify").fill("1")
        app.start("Audit")
        expect(app.result.locator(".headline")).to_have_text(headline)


def test_the_page_offers_only_what_a_server_can_do(visit, tmp_path):
    with stand_in(openai(paced(0.001))) as server, serving_remote(tmp_path, server.url) as running:
        app = visit(running.url)
        expect(app.pane.locator(".why-not").first).to_contain_text("can't continue a reply")
        app.send()
        app.hover(app.tokens.last)
        expect(app.dropdown).to_contain_text("≥")
        expect(app.page.locator("[role=tooltip] [data-row], [data-action=continue]:visible")).to_have_count(0)
        app.page.keyboard.press("Escape")
        expect(app.panel("Settings").get_by_text("More cuts")).to_be_hidden()
        for tab in ("Text", "Compare", "Vocabulary"):
            app.tab(tab)
            expect(app.pane.locator(".why-not").first).to_contain_text("This server (OpenAI-compatible)")
            expect(app.pane.locator(".task")).to_be_hidden()
