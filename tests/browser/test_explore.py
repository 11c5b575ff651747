import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import Viewer
from tests.tiny import ask
from viz.render.formats import label
from viz.ui.visitors import OWNER


@pytest.fixture
def chat(app):
    app.set(max_tokens=6)
    app.bring_in("Hi", "The harbour was quiet")
    return app


def saved_turns(app, running):
    return list(running.app.library.open(OWNER, app.conversation).turns.values())


def test_clicking_an_alternative_branches_and_keeps_the_original(chat):
    chat.hover(chat.tokens.nth(2))
    alternative = chat.rows.nth(1).inner_text().split()[:2]
    chat.doing(chat.rows.nth(1).click)
    expect(chat.fork).to_contain_text("2/2")
    chat.page.keyboard.press("Escape")
    chat.reply.locator(".body").press("Home")
    for _ in range(2):
        chat.page.keyboard.press("ArrowRight")
    assert chat.dropdown.locator("[aria-current]").inner_text().split()[:2] == alternative
    expect(chat.page.locator(".tok.forced")).to_have_attribute("data-i", "2")
    chat.page.keyboard.press("Escape")
    chat.press("Previous branch")
    assert chat.text() == "The harbour was quiet"


def test_on_a_phone_a_tap_opens_the_dropdown_and_its_rows_branch(visit):
    app = visit(viewport={"width": 320, "height": 700}, has_touch=True, is_mobile=True)
    app.set(max_tokens=3)
    app.bring_in("Hi", "The harbour was quiet")
    app.tokens.nth(2).tap()
    app.doing(app.rows.nth(1).tap)
    expect(app.fork).to_contain_text("2/2")
    app.tokens.first.tap()
    app.button("Inspect").tap()
    expect(app.inspector).to_contain_text("Left in the tail")
    app.tokens.first.tap(trial=True)  # the inspector leaves it in sight
    assert app.page.evaluate("document.documentElement.scrollWidth") <= 320
    assert app.inspector.locator(".scroller").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_retry_and_edit_branch_and_the_overview_lists_them(chat):
    chat.press("Retry")
    chat.press("Retry")
    expect(chat.fork).to_contain_text("3/3")
    chat.button("Edit").click()
    chat.page.get_by_label("Edited message").fill("Edited")
    chat.press("Send, as a new branch")
    expect(chat.transcript.locator(".user .fork")).to_contain_text("2/2")
    chat.button("2/2").click()
    overview = chat.transcript.locator(".branches")
    expect(overview.get_by_text(re.compile(r"perplexity [\d,.]+"))).to_have_count(4)
    overview.get_by_text("The harbour was quiet").click()
    expect(chat.reply.locator(".body")).to_have_text("The harbour was quiet")
    expect(chat.transcript.locator(".plain")).to_have_text("Hi")


def test_a_branch_can_be_deleted(chat, running):
    chat.press("Retry")
    chat.more("Delete").click()
    chat.press("Delete for good")
    expect(chat.fork).to_have_count(0)
    assert (
        [turn.content for turn in saved_turns(chat, running)] == ["Hi", chat.text()] == ["Hi", "The harbour was quiet"]
    )


def test_the_inspector(chat, running):
    model = running.app.models.loaded("tiny")
    step = model.inspect(model.score("The harbour was quiet", ask("Hi")), 2)
    chat.tokens.nth(2).click()
    rows = chat.inspector.locator("#inspection tbody tr")
    expect(rows.nth(9)).to_be_visible()
    rank, _, token_id, logit, percent, _ = rows.first.locator("td").all_inner_texts()
    best = step.top(1)[0]
    assert (rank, rows.first.locator("[data-choice]").inner_text(), int(token_id)) == ("1", label(best), best.id)
    assert re.fullmatch(r"-?\d+\.\d{6} \d+\.\d{3}%", f"{logit} {percent}")
    assert (float(logit), float(percent[:-1])) == pytest.approx((best.logit, 100 * best.probability), abs=2e-3)
    tail = float(chat.inspector.locator(".remainder b").inner_text()[:-1])
    assert tail == pytest.approx(100 - 100 * sum(entry.probability for entry in step.top(10)), abs=2e-3)
    expect(chat.inspector.locator(".is-chosen")).to_have_count(1)
    chat.inspector.get_by_label("Top", exact=True).fill("100")
    expect(rows.nth(99)).to_be_attached()

    chat.inspector.get_by_label("Find another token").fill("the")
    expect(chat.inspector.locator("#found tbody td").first).to_have_text(str(step.rank(step.search("the")[0].id)))
    found = chat.inspector.locator("#found [data-choice]").first
    standard = found.evaluate("button => getComputedStyle(button).backgroundColor")
    chat.display("Colour-blind-safe palette", True)
    expect(found).not_to_have_css("background-color", standard)

    chat.unfold("More cuts", chat.inspector)
    chat.inspector.get_by_label("number input for Top-k").fill("3")
    chat.inspector.get_by_label("number input for Min-p").fill("1")
    expect(chat.inspector.locator("#funnel")).to_contain_text("330 tokens → 3 after top-k → 1 after min-p")
    sampled = rows.locator("td:last-child").all_inner_texts()
    assert sampled[:4] == ["1.0000", "cut by min-p", "cut by min-p", "cut by top-k"]

    chat.inspector.get_by_label("Your own text").fill(" ferry")
    chat.press("Branch")
    assert "".join(chat.page.locator(".tok.forced").all_text_contents()) == " ferry"


def test_never_this_token(app, running):
    app.set(max_tokens=2, temperature=0)
    app.send()
    first = saved_turns(app, running)[-1].trace.tokens[0]
    app.tokens.first.click()
    row = app.inspector.locator("#inspection tbody tr").first
    row.get_by_label("Never this token").click()
    expect(row).to_contain_text("cut by logit bias")
    app.press("Retry")
    assert saved_turns(app, running)[-1].trace.ids[0] == first.top[1].id


def test_the_inspector_and_the_dropdown_agree_on_a_token_that_a_branch_kept(app):
    app.set(max_tokens=4, temperature=0.5, top_p=1)
    app.send()
    app.set(temperature=2)
    app.reply.locator(".body").press("End")
    app.doing(lambda: app.page.keyboard.press("2"))
    app.reply.locator(".body").press("Home")
    in_dropdown = app.rows.first.locator("td").last.inner_text()
    app.page.keyboard.press("Enter")
    expect(app.inspector.locator("#inspection tbody tr").first.locator("td").last).to_have_text(in_dropdown)


def test_step_by_step(chat, running):
    chat.page.set_viewport_size({"width": 390, "height": 640})
    choices = chat.page.locator(".choices button")
    for _ in range(2):
        chat.doing(chat.more("Step").click)
        expect(choices).to_have_count(10)
        expect(choices.last).to_be_in_viewport(ratio=1)
        expect(chat.button("Let the sampler pick →")).to_be_in_viewport(ratio=1)
        assert len(saved_turns(chat, running)) == 2  # nothing is saved before the first token
    chat.doing(choices.nth(3).click)
    expect(chat.reply.locator(".tok.forced")).to_have_count(1)
    chat.press("Let the sampler pick →")
    expect(chat.reply).to_contain_text("2 tokens")
    expect(choices).to_have_count(10)
    assert chat.text() == saved_turns(chat, running)[-1].content
    chat.button("2/2").click()
    chat.button("Close", chat.reply).click()  # the overview of branches, which leaves the steps' buttons alone
    chat.press("← Step back")
    expect(chat.reply.locator(".tok")).to_have_count(1)
    chat.press("Continue")
    expect(chat.reply).to_contain_text("7 tokens")
    expect(chat.fork).to_contain_text("2/2")


def test_the_sampler_picks_afresh_and_under_the_current_settings(chat, running):
    def picked():
        chat.press("Let the sampler pick →")
        token = saved_turns(chat, running)[-1].trace.tokens[-1]
        chat.press("← Step back")
        return token

    chat.tokens.nth(2).click()
    chat.press("Step", chat.inspector)
    chat.set(temperature=2, top_p=1)
    assert len({picked().id for _ in range(4)}) > 1
    chat.set(temperature=0)
    assert (picked().rank, picked().sampled_probability) == (1, 1)


def test_several_replies_side_by_side(app, new_page):
    app.set(max_tokens=8, count=3, seed=1)
    app.send()
    expect(app.replies).to_have_count(3)
    assert len({app.replies.nth(n).bounding_box()["y"] for n in range(3)}) == 1
    expect(app.page.locator(".tok.parting")).to_have_count(3)
    third = app.text()
    app.press("Use this one")
    offline = Viewer(new_page(offline=True))
    offline.page.set_content(app.export("web page").read_text())
    expect(offline.page.locator(".assistant .message").last).to_contain_text("The chat goes on from this one")
    expect(offline.page.get_by_text("The chat goes on from this one")).to_be_visible()
    app.set(count=1)
    app.send()
    expect(app.replies).to_have_count(2)
    assert app.text(app.replies.first) == third


def test_the_exact_prompt(chat):
    chat.more("Prompt").click()
    expect(chat.reply.locator(".prompt-tokens")).to_have_text("<|im_start|>user↵Hi<|im_end|>↵<|im_start|>assistant↵")


def test_markdown_keeps_its_colours_and_a_switch_shows_it_raw(app):
    text = "- **one**\n\n|a|b|\n|-|-|\n|c|d|\n\n```\nx = 1\n```\n\n![i](http://a.example/i.png) <b>"
    app.bring_in("Hi", text)
    bold = app.reply.locator(".tok", has_text=re.compile("^(o|on|one)$")).first
    app.hover(bold)
    expect(bold).to_have_css("font-weight", "700")
    expect(app.reply.locator(".body img")).to_have_count(0)
    app.doing(lambda: app.display("Raw tokens", True))
    expect(bold).to_have_css("font-weight", "400")
    assert app.selected_text(app.reply.locator(".body")) == text
