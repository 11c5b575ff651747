import json

import pytest
from playwright.sync_api import expect

from tests.browser.pages import AppPage
from tests.serving import serving, tiny_loader
from tests.thinkers import PREFILLED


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
