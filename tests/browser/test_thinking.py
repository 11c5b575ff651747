import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import AppPage
from tests.serving import serving, tiny_loader
from tests.test_thinking import AGENT
from tests.thinkers import PREFILLED, TOOLS


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return PREFILLED.load(tmp_path_factory.mktemp("thinker"))


@pytest.fixture
def app(new_page, thinker, tiny_folder, tmp_path):
    with serving(tmp_path, tiny_loader(tiny_folder), names=(thinker.name, "tiny")) as running:
        yield AppPage(new_page(), running.url)


def test_a_reply_spent_on_reasoning_goes_on_and_the_switch_turns_it_off(app, thinker):
    never = [*thinker.vocabulary.encode("</think>"), *thinker.vocabulary.tokenizer.added_tokens_decoder]
    app.set(max_tokens=4, logit_bias=json.dumps(dict.fromkeys(never, -100)))
    app.send()
    expect(app.reply).to_contain_text("This reply is all reasoning")
    app.press("Continue")
    expect(app.reply.locator(".thinking summary")).to_contain_text("Thinking: 8 tokens")

    app.panel("Settings").get_by_label("Off", exact=True).check()
    app.panel("Settings", False)
    app.press("Retry")
    expect(app.reply.locator(".tok").first).to_be_visible()
    expect(app.reply.locator(".thinking")).to_have_count(0)

    app.set(model="tiny")
    expect(app.panel("Settings").locator("#setting-thinking")).to_be_hidden()


def test_an_agents_transcript_is_brought_in_scored_kept_and_answered(app):
    panel = app.panel("Chats")
    app.unfold("Bring in a conversation", panel)
    panel.get_by_label("Messages as JSON").fill(json.dumps({"messages": AGENT, "tools": TOOLS}))
    app.press("Score it")
    app.reload()
    expect(app.transcript).to_contain_text("Tools get_tide")
    assert "".join(app.reply.locator(".calls .tok:not(.unknown)").all_text_contents()).strip() == PREFILLED.call
    app.set(max_tokens=2)
    app.press("Answer")
    app.more("Prompt").click()
    expect(app.reply).to_contain_text(re.compile(r"Tides.*<function=get_tide>.*4␣m", re.DOTALL))
