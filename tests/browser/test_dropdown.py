"""The viewer, on exported pages of made-up traces."""

import json
import math
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.browser.pages import Viewer
from tests.support.markdown import tokens_of
from viz import Candidate, Token, Trace
from viz.render import formats
from viz.render.body import LiveBody, revision
from viz.render.page import document, toolbar, viewer_script, viewer_styles
from viz.render.passage import open_passage, passage
from viz.render.scales import SCALES, measures_of
from viz.render.spans import Spans

HOSTILE = ['"><img src=x onerror=f()>', "${1}", "{{x}}", "</script>", "' onfocus='f()", "&amp;"]
WORDS = [" harbour"] * 500
REPLY = (
    "# Title\n\n1912.\n\n1. **one**\n1. `two`\n   - [three](https://a.example)\n\n> quoted\n\n---\n"
    "| a | b |\n|---|--:|\n| P(A|B) | 2*3*4 |\n\n```py\nif x:\n\n\ty = 1\n```\n" + "a" + " " * 200 + "b"
)
PHONE = {"has_touch": True, "is_mobile": True}


def entry(id_, text, probability, **more):
    data = text if isinstance(text, bytes) else text.encode()
    return {"id": id_, "text": "" if data is text else text, "bytes": data, "logprob": math.log(probability), **more}


def token(text, probability=0.5, perplexity=2.0, rank=1, others=(), id_=1):
    own = entry(id_, text, probability, logit=1.0)
    top = [Candidate(**own)] * (rank <= 5) + [Candidate(**other) for other in others]
    return Token(**own, origin="sampled", rank=rank, entropy=math.log(perplexity), top=tuple(top))


@pytest.fixture
def show(new_page):
    def show(*tokens, **options):
        page = new_page(**options)
        page.set_content(Trace(model=HOSTILE[0], finish="length", tokens=tokens).to_html())
        return Viewer(page)

    return show


@pytest.fixture
def show_html(new_page):
    def show(content, **options):
        page = new_page(**options)
        page.set_content(document("Title", content))
        return Viewer(page)

    return show


def trace_of(tokens):
    return Trace(model="m", finish="length", tokens=tuple(tokens))


def copied(viewer):
    viewer.selected_text(viewer.page.locator(".body"))
    listen = "addEventListener('copy', event => window.copied = event.clipboardData.getData('text/plain'))"
    viewer.page.evaluate(listen)
    viewer.page.keyboard.press("ControlOrMeta+c")
    return viewer.page.evaluate("window.copied")


def background(element):
    return element.evaluate("element => getComputedStyle(element).backgroundColor")


def channels(colour):
    return [float(number) for number in re.findall(r"[\d.]+", colour)]


def test_the_dropdowns_rows(show):
    others = [
        entry(2, " no", 0.25, sampled_probability=0.0, cut_by="top_p"),
        entry(3, b"\xa9", 0.00004),
        entry(4, "\n", 1e-6),
    ]
    viewer = show(token("no", 0.61234, perplexity=2.34567, others=others))
    viewer.hover(viewer.tokens.first)
    expect(viewer.rows).to_have_text(["no0.6123", "␣no0.2500cut by top-p", "<0xA9>4.0e-05", "↵1.0e-06"])
    expect(viewer.dropdown.locator("[aria-current]")).to_have_text("no0.6123")
    expect(viewer.dropdown.locator("table + p")).to_have_text("Perplexity of this step 2.3457")
    assert channels(background(viewer.rows.nth(1)))[:3] == [255, 127, 0]
    assert channels(background(viewer.dropdown.locator("table + p")))[:3] == [255, 234, 234]
    first, second = (viewer.rows.nth(row).locator(".bar").bounding_box()["width"] for row in (0, 1))
    assert first / second == pytest.approx(0.61234 / 0.25, 0.02)


def test_a_lone_token_that_ranks_sixth(show):
    viewer = show(token("rare", 0.01, rank=6, others=[entry(10 + n, f"t{n}", 0.1) for n in range(5)]))
    viewer.hover(viewer.tokens.first)
    expect(viewer.rows).to_have_count(6)
    expect(viewer.rows.last).to_have_text("rarerank 60.0100")
    assert channels(background(viewer.tokens.first))[:3] == [255, 5, 0]


def test_a_split_character_is_whole_and_each_piece_is_reached(show):
    viewer = show(token(b"\xf0\x9f\xa6", 0.2), replace(token(b"\xa9", 0.5), text="🦩"))
    expect(viewer.page.locator(".body")).to_have_text("🦩")
    assert channels(background(viewer.tokens.last))[:3] == [255, 51, 0]  # 0.2 × 0.5
    viewer.hover(viewer.tokens.last)
    expect(viewer.rows).to_have_text(["<0xA9>0.5000"])
    viewer.button("<0xF0><0x9F><0xA6>").click()
    expect(viewer.rows).to_have_text(["<0xF0><0x9F><0xA6>0.2000"])


def test_text_stays_text(show):
    viewer = show(*(token(text) for text in HOSTILE))
    for place, text in enumerate(HOSTILE):
        viewer.hover(viewer.tokens.nth(place))
        expect(viewer.rows.locator("code")).to_have_text(text.replace(" ", "␣"))
    viewer.button("Details").click()
    expect(viewer.tokens).to_have_text(HOSTILE)
    expect(viewer.page.locator("img")).to_have_count(0)


def test_probabilities_are_written_as_python_writes_them(show):
    logprobs = [0.0, -0.1, -9.2, -9.3, math.log(9.99e-7), -2000.0, -1e30, None]
    rows = tuple(Candidate(id=place, text="a", bytes=b"a", logprob=one) for place, one in enumerate(logprobs))
    viewer = show(replace(token("a"), top=rows))
    viewer.hover(viewer.tokens.first)
    expect(viewer.rows.locator("td:nth-child(2)")).to_have_text(list(map(formats.probability, logprobs)))


@pytest.mark.parametrize("markdown", [False, True])
def test_copying_gives_the_text_as_written(show_html, markdown):
    text = "a\n\n  b\tc\n" + "x" * 300 + "\n" + f"{REPLY}\n" * 9 + "end"
    viewer = show_html(passage(trace_of(tokens_of(text, 2)), markdown=markdown))
    assert viewer.page.locator(".part").count() > 1
    assert copied(viewer) == text
    assert viewer.page.locator(".body").evaluate("body => body.scrollWidth <= body.clientWidth")


@pytest.mark.parametrize("size", [1, 3])
def test_every_token_of_a_formatted_reply_is_coloured_and_can_be_pointed_at(show_html, size):
    odd = [token(b"\xf0"), token(b"\x9f\xa6"), replace(token(b"\xa9"), text="🦩"), replace(token("<end>"), text="")]
    tokens = [*tokens_of(REPLY, size), *odd]
    viewer = show_html(passage(trace_of(tokens), markdown=True), viewport={"width": 360, "height": 1600})
    reached = viewer.page.evaluate(
        """() => [...document.querySelectorAll(".tok")].filter(token => [...token.getClientRects()].some(box =>
            document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === token)
            && getComputedStyle(token).backgroundColor !== "rgba(0, 0, 0, 0)").map(token => Number(token.dataset.i))"""
    )
    assert set(reached) == set(range(len(tokens)))


@pytest.mark.parametrize("markdown", [False, True])
def test_hebrew_runs_from_right_to_left(show_html, markdown):
    viewer = show_html(passage(trace_of(map(token, ["Hello\n", "שלום", " לכולם", "."])), markdown=markdown))
    english, first, second, stop = (one.bounding_box()["x"] for one in viewer.tokens.all())
    assert english < stop < second < first


def test_a_streamed_and_a_revised_passage_equal_one_drawn_whole(show_html):
    tokens, live = tokens_of(REPLY), LiveBody(Spans(), markdown=True)
    revised = [*tokens[:5], token("new", 0.25)]
    viewer = show_html(
        open_passage("live")
        + passage(trace_of(tokens), markdown=True)
        + passage(trace_of(tokens * 5), "old")
        + passage(trace_of(revised))
    )
    viewer.page.add_script_tag(
        content=f"{viewer_script()}; window.at = (key) => Passage.of(document.querySelector(`[data-key=${{key}}]`))"
    )
    updates = json.dumps([live.update(tokens[: count + 1]) for count in range(len(tokens))])
    viewer.page.evaluate("updates => JSON.parse(updates).forEach(update => at('live').append(update))", updates)
    change = json.dumps([revision(Spans(revised), 5), passage(trace_of(revised), with_body=False)])
    viewer.page.evaluate("change => at('old').revise(...JSON.parse(change))", change)
    streamed, whole, old, new = viewer.page.locator(".passage").all()
    assert streamed.locator(".body").inner_html() == whole.locator(".body").inner_html()
    assert (old.locator(".body").inner_html(), old.inner_text()) == (
        new.locator(".body").inner_html(),
        new.inner_text(),
    )
    assert viewer.page.evaluate("at('old').token(5).bits") == pytest.approx(2)


def test_viewers_share_a_toolbar_and_one_dropdown(new_page):
    views = "".join(f'<div class="tokenhue view">{passage(trace_of([token(text)]), "0")}</div>' for text in "ab")
    start = "for (const root of document.querySelectorAll('.view')) new Viewer(root, {toolbar: document.forms[0]})"
    viewer = Viewer(new_page())
    viewer.page.set_content(
        f'<style>{viewer_styles()}</style><div class="tokenhue">{toolbar()}</div>{views}'
        f"<script>{viewer_script()}{start}</script>"
    )
    for place in (1, 0):
        viewer.tokens.nth(place).hover()
        expect(viewer.rows).to_have_text(["ab"[place] + "0.5000"])
        expect(viewer.page.locator(".current")).to_have_count(1)
    viewer.scale("rank")
    expect(viewer.page.locator(".view[data-scale=rank]")).to_have_count(2)


def test_the_page_colours_as_python_does_and_stays_readable(show):
    cases = [(1.0, 1.0, 1), (0.75, 2.5, 1), (0.5, 9.0, 2), (0.25, 13.0, 11), (0.001, 1.0, 101), (1e-9, 5000.0, 2000)]
    tokens = [token("word ", *case) for case in cases]

    def luminance(colour):
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in (c / 255 for c in colour)]
        return 0.05 + 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    for theme in ("light", "dark"):
        viewer = show(*tokens, color_scheme=theme)
        page = channels(background(viewer.page.locator("body")))
        text = luminance(channels(viewer.tokens.first.evaluate("token => getComputedStyle(token).color")))
        viewer.display("Steepness", 20)
        for safe in (False, True):
            viewer.display("Colour-blind-safe", safe)
            for name in SCALES.keys() - {"difference"}:
                viewer.scale(name)
                expect(viewer.page.locator(".legend:visible")).to_have_attribute("data-for", name)
                found = viewer.tokens.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
                for one, (*colour, alpha) in zip(tokens, map(channels, found), strict=True):
                    assert colour == pytest.approx(
                        SCALES[name].colour(measures_of([one]), safe=safe, steepness=20), abs=1
                    )
                    blend = luminance([alpha * c + (1 - alpha) * p for c, p in zip(colour, page, strict=True)])
                    assert max(blend, text) / min(blend, text) >= 4.5


def test_everything_off_is_plain_text(show):
    viewer = show(token("a"))
    viewer.scale("off")
    viewer.display("Dropdown of alternatives", False)
    viewer.tokens.first.click()
    assert background(viewer.tokens.first) == "rgba(0, 0, 0, 0)"
    expect(viewer.dropdown).to_be_hidden()


def test_keyboard_and_least_sure(show):
    viewer = show(token("one ", 0.9), token("two", 0.1), token("\n", 0.8), token("six ", 0.3), token("ten", 0.7))
    current, keys = viewer.page.locator(".tok.current"), viewer.page.keyboard
    viewer.page.locator("summary").last.focus()
    for key, text in [
        ("Tab", "one"),
        ("ArrowRight", "two"),
        ("ArrowDown", "ten"),
        ("ArrowLeft", "six"),
        ("ArrowUp", "one"),
    ]:
        keys.press(key)
        expect(current).to_have_text(text)
        expect(viewer.rows).to_contain_text(text)
    keys.press("Escape")
    expect(viewer.dropdown).to_be_hidden()
    for direction, text in [("Next", "two"), ("Next", "six"), ("Previous", "two")]:
        viewer.button(f"{direction} of the least sure tokens").click()
        expect(current).to_have_text(text)


def test_the_first_word_of_a_wrapped_line_has_its_dropdown_under_it(show):
    viewer = show(*map(token, WORDS[:60]))
    word = viewer.tokens.evaluate_all("all => all.find(one => one.getClientRects().length > 1).getClientRects()[1]")
    viewer.page.mouse.move(word["left"] + 5, word["top"] + 5)
    box = viewer.dropdown.bounding_box()
    assert box["y"] == pytest.approx(word["bottom"], abs=1)
    assert box["x"] < word["left"] + 5 < box["x"] + box["width"]


@pytest.mark.parametrize(("width", "height", "y"), [(360, 640, 630), (640, 320, 160)])
def test_on_a_phone_the_dropdown_is_whole_and_on_screen_and_the_page_stays_put(show, width, height, y):
    others = [entry(10 + n, f"t{n}", 0.1) for n in range(5)]
    tokens = [token(word, rank=6, others=others) for word in WORDS]
    viewer = show(*tokens, viewport={"width": width, "height": height}, **PHONE)
    viewer.page.evaluate("scrollTo(0, 250)")
    # The last token of the line just above y, wherever the font puts it.
    point = viewer.tokens.evaluate_all(
        """(all, y) => all.flatMap(one => [...one.getClientRects()]).filter(box => box.bottom < y)
            .map(box => [box.x + box.width / 2, box.y + box.height / 2]).at(-1)""",
        y,
    )
    viewer.page.touchscreen.tap(*point)
    expect(viewer.dropdown).to_be_in_viewport(ratio=1)
    assert viewer.dropdown.evaluate("dropdown => dropdown.scrollHeight <= dropdown.clientHeight")
    assert viewer.page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [250, width]
