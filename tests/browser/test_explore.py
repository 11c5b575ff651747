import json
import re

import pytest
from playwright.sync_api import expect

from tests.serving import serving, tiny_loader
from tests.tiny import ask
from viz.render.formats import label


@pytest.fixture
def chat(app):
    app.set(Length_limit=6)
    app.bring_in("Hi", "The harbour was quiet")
    return app


def fork(app):
    return app.transcript.locator(".fork").last


def test_clicking_an_alternative_branches_and_keeps_the_original(chat):
    chat.hover(chat.tokens.nth(2))
    alternative = chat.rows.nth(1).inner_text().split()[:2]
    chat.rows.nth(1).click()
    expect(fork(chat)).to_contain_text("2/2")
    chat.settle()
    chat.page.keyboard.press("Escape")
    chat.reply.locator(".body").press("Home")
    for _ in range(2):
        chat.page.keyboard.press("ArrowRight")
    assert chat.dropdown.locator("[aria-current]").inner_text().split()[:2] == alternative
    expect(chat.page.locator(".tok.forced")).to_have_attribute("data-i", "2")
    chat.page.keyboard.press("Escape")
    chat.press("Previous branch")
    assert chat.text() == "The harbour was quiet"


def test_retry_edit_and_system_prompt_branch_and_the_overview_lists_them(chat):
    chat.press("Retry")
    chat.set(System_prompt="Be brief.")
    chat.press("Retry")
    expect(fork(chat)).to_contain_text("3/3")
    expect(chat.transcript.locator(".system-prompt")).to_contain_text("Be brief.")
    chat.button("Edit").click()
    chat.dialog.locator("textarea").fill("Edited")
    chat.button("Send", chat.dialog).click()
    expect(chat.transcript.locator(".user .fork")).to_contain_text("2/2")
    chat.settle()
    chat.button("2/2").click()
    expect(chat.dialog.get_by_text(re.compile(r"perplexity [\d,.]+"))).to_have_count(4)
    chat.dialog.get_by_text("The harbour was quiet").click()
    expect(chat.reply.locator(".body")).to_have_text("The harbour was quiet")
    expect(chat.transcript.locator(".plain")).to_have_text("Hi")


def test_the_inspector(chat, running):
    model = running.app.models.loaded("tiny")
    step = model.inspect(model.score("The harbour was quiet", ask("Hi")), 2)
    chat.tokens.nth(2).click()
    rows = chat.inspector.locator("[data-slot=rows] tbody tr")
    expect(rows.nth(9)).to_be_visible()
    rank, text, token_id, logit, percent, _ = rows.first.locator("td").all_inner_texts()
    best = step.top(1)[0]
    assert (rank, text, int(token_id)) == ("1", label(best), best.id)
    assert re.fullmatch(r"-?\d+\.\d{6} \d+\.\d{3}%", f"{logit} {percent}")
    assert (float(logit), float(percent[:-1])) == pytest.approx((best.logit, 100 * best.probability), abs=2e-3)
    tail = float(chat.inspector.locator(".remainder b").inner_text()[:-1])
    assert tail == pytest.approx(100 - 100 * sum(entry.probability for entry in step.top(10)), abs=2e-3)
    expect(chat.inspector.locator(".is-chosen")).to_have_count(1)
    chat.inspector.get_by_label("Top", exact=True).fill("100")
    expect(rows.nth(99)).to_be_attached()

    chat.inspector.get_by_label("Find another token").fill("the")
    expect(chat.inspector.locator("[data-slot=found] tbody td").first).to_have_text(
        str(step.rank(step.search("the")[0].id))
    )

    chat.inspector.get_by_label("Top-k").fill("3")
    chat.inspector.get_by_label("Min-p").fill("1")
    expect(chat.inspector.locator("[data-slot=funnel]")).to_have_text("330 tokens → 3 after top-k → 1 after min-p")
    assert rows.locator("td:last-child").all_inner_texts()[:4] == [
        "1.0000",
        "cut by min-p",
        "cut by min-p",
        "cut by top-k",
    ]

    chat.inspector.get_by_label("Your own text").fill(" ferry")
    chat.press("Branch")
    assert "".join(chat.page.locator(".tok.forced").all_text_contents()) == " ferry"


def test_step_by_step(chat):
    chat.press("Step")
    choices = chat.page.locator(".choices button")
    expect(choices).to_have_count(10)
    choices.nth(3).click()
    expect(chat.reply.locator(".tok.forced")).to_have_count(1)
    chat.press("Let the sampler pick →")
    expect(chat.reply.locator(".tok")).to_have_count(2)
    chat.press("← Step back")
    expect(chat.reply.locator(".tok")).to_have_count(1)
    chat.press("Continue")
    expect(chat.reply).to_contain_text("7 tokens")
    expect(fork(chat)).to_contain_text("2/2")


def test_several_replies_side_by_side(app):
    app.set(Length_limit=8, Replies_at_once=3, Seed="1")
    app.send()
    expect(app.replies).to_have_count(3)
    assert len({app.replies.nth(n).bounding_box()["y"] for n in range(3)}) == 1
    expect(app.page.locator(".tok.parting")).to_have_count(3)
    app.reply.locator(".tok").filter(has_text=re.compile(r"\S")).first.click()
    expect(app.inspector).to_contain_text("of 8")
    third = app.text()
    app.press("Use this one")
    app.set(Replies_at_once=1)
    app.send()
    expect(app.replies).to_have_count(2)
    assert app.text(app.replies.first) == third


def test_the_exact_prompt(chat):
    chat.button("Prompt").click()
    expect(chat.dialog.locator(".prompt-tokens")).to_have_text("<|im_start|>user↵Hi<|im_end|>↵<|im_start|>assistant↵")


def test_markdown_keeps_its_colours_and_a_switch_shows_it_raw(app):
    text = "<think>\nHmm.\n</think>\n\n- **one**\n\n|a|b|\n|-|-|\n|c|d|\n\n"
    text += "```\nx = 1\n```\n\n![i](http://a.example/i.png) <b>"
    app.bring_in("Hi", text)
    for selector in ("li strong", "td", "pre code"):
        app.hover(app.reply.locator(f"{selector} .tok").first)
    expect(app.reply.locator(".thinking .tok").first).to_be_hidden()
    expect(app.reply.locator(".body :is(img, b)")).to_have_count(0)
    app.display("Raw tokens", True)
    expect(app.reply.locator(".rich")).to_have_count(0)
    assert app.selected_text(app.reply.locator(".body")) == text


def test_a_closed_block_is_formatted_while_the_reply_streams(app):
    app.set(Model="slow", Length_limit=2000)
    app.bring_in("Hi", "Text")
    app.tokens.first.click()
    app.inspector.get_by_label("Your own text").fill("- one\n\nThen")
    app.button("Branch").click()
    expect(app.transcript.locator("li")).to_have_text("one")
    expect(app.transcript).to_have_attribute("aria-busy", "true")


def test_uploading_messages(app, tmp_path):
    path = tmp_path / "request.json"
    messages = [{"role": "developer", "content": "Be brief."}, *ask([{"type": "text", "text": "Café?"}])]
    path.write_text(
        json.dumps({"messages": [*messages, {"role": "assistant", "content": "Oui"}]}, ensure_ascii=False), "utf-16"
    )
    app.button("Chats").click()
    app.button("Bring in a conversation…").click()
    app.dialog.locator("[type=file]").set_input_files(path)
    app.button("Score it").click()
    expect(app.reply.locator(".body")).to_have_text("Oui")
    expect(app.transcript.locator(".user")).to_contain_text("System prompt Be brief. Café?")


def test_reload_search_rename_and_delete(chat):
    chat.press("Retry")
    before = chat.transcript.inner_text()
    chat.box.fill("A draft")
    chat.page.reload()
    expect(chat.transcript).to_have_text(before, use_inner_text=True)
    expect(chat.box).to_have_value("A draft")
    chat.button("Chats").click()
    entry = chat.page.locator(f'[data-conversation="{chat.conversation}"]')
    chat.button("Rename", entry).click()
    chat.dialog.get_by_label("Title").fill("Flamingo notes")
    chat.page.keyboard.press("Enter")
    expect(entry).to_contain_text("Flamingo notes")
    chat.button("New chat").click()
    chat.page.get_by_label("Search chats").fill("flamingo")
    expect(chat.page.locator("#chats li")).to_have_count(1)
    chat.button("Flamingo notes").click()
    expect(fork(chat)).to_contain_text("2/2")
    chat.button("Delete", entry).click()
    chat.button("Delete", chat.dialog).click()
    expect(chat.page.locator("#chats li")).to_have_text("Nothing matches.")
    expect(chat.tokens).to_have_count(0)


def test_an_old_conversation_opens_without_its_model(visit, tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder)) as running:
        app = visit(running.url)
        app.bring_in("Hi", "The harbour")
    with serving(tmp_path, tiny_loader(tiny_folder), names=["slow"]) as running:
        app = visit(f"{running.url}#{app.conversation}")
        app.set(Length_limit=3)
        app.tokens.first.click()
        expect(app.inspector).to_contain_text("These are the recorded rows")
        assert not running.app.models.loaded("tiny")
        app.inspector.locator("[data-row]").first.click()
        expect(app.dialog).to_contain_text("This needs tiny")
        app.button("Load it").click()
        expect(fork(app)).to_contain_text("2/2")
