"""The viewer, on exported pages of made-up traces, and in the app where the layout matters."""

import math
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.browser.pages import Viewer
from tests.tiny import PROSE
from viz import Candidate, Token, Trace
from viz.render.scales import SCALES, measures_of

HOSTILE = ['"><img src=x onerror=f()>', "${1}", "{{x}}", "</script>", "' onfocus='f()", "&amp;"]


def entry(id_, text, probability, **more):
    data = text if isinstance(text, bytes) else text.encode()
    return {"id": id_, "text": "" if data is text else text, "bytes": data, "logprob": math.log(probability), **more}


def token(text, probability=0.5, torn=2.0, rank=1, others=(), id_=1):
    own = entry(id_, text, probability, logit=1.0)
    top = [Candidate(**own)] * (rank <= 5) + [Candidate(**other) for other in others]
    return Token(**own, origin="sampled", rank=rank, entropy=math.log(torn), top=tuple(top))


@pytest.fixture
def show(new_page):
    def show(*tokens, **options):
        page = new_page(**options)
        page.set_content(Trace(model=HOSTILE[0], finish="length", tokens=tokens).to_html())
        return Viewer(page)

    return show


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
    viewer = show(token("no", 0.61234, torn=2.34567, others=others))
    viewer.hover(viewer.tokens.first)
    expect(viewer.rows).to_have_text(["no0.6123", "␣no0.2500cut by top-p", "<0xA9>4.0e-05", "↵1.0e-06"])
    expect(viewer.dropdown.locator("[aria-current]")).to_have_text("no0.6123")
    expect(viewer.dropdown.locator("tfoot tr")).to_have_text("Perplexity2.3457")
    assert channels(background(viewer.rows.nth(1)))[:3] == [255, 127, 0]
    assert channels(background(viewer.dropdown.locator("tfoot tr")))[:3] == [255, 234, 234]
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
    viewer.button("Statistics").click()
    expect(viewer.tokens).to_have_text(HOSTILE)
    expect(viewer.page.locator("img")).to_have_count(0)


def test_text_stays_text_in_the_app(app):
    app.bring_in(" ".join(HOSTILE), " ".join(HOSTILE[:-1]))
    expect(app.transcript.locator(".plain")).to_have_text(" ".join(HOSTILE))
    expect(app.reply.locator(".body")).to_have_text(" ".join(HOSTILE[:-1]))
    app.button("Chats").click()
    expect(app.page.locator("#chats [aria-current]")).to_contain_text(HOSTILE[0])
    expect(app.page.locator(".tokenhue img")).to_have_count(0)


def test_white_space_is_laid_out_and_copied_as_plain_text(app):
    text = "a\n\n  b\tc\n" + "x" * 300 + "\n" + f"{PROSE}\n" * 9 + "end"
    app.bring_in("Hi", text)
    body = app.reply.locator(".body")
    assert body.locator(".raw").count() > 1
    assert app.selected_text(body) == text
    assert body.evaluate("body => body.scrollWidth <= body.clientWidth")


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


def test_everything_off_is_a_plain_chat_and_needs_no_server(app):
    app.bring_in("Hi", "First", "Hi", "Second")
    coloured, requests = background(app.tokens.first), []
    app.page.on("request", lambda request: requests.append(request.url))
    app.scale("off")
    app.display("Dropdown of alternatives", False)
    app.tokens.first.click()
    assert background(app.tokens.first) == "rgba(0, 0, 0, 0)"
    expect(app.dropdown).to_be_hidden()
    expect(app.inspector).to_be_hidden()
    app.scale("probability")
    app.display("Dropdown of alternatives", True)
    app.hover(app.tokens.nth(1))
    assert (background(app.tokens.first), requests) == (coloured, [])
    expect(app.dropdown).to_have_count(1)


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


def test_on_a_phone_the_dropdown_is_wholly_on_screen_and_the_chat_scrolls(visit):
    app = visit(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    app.bring_in("Hi", f"{PROSE} " * 5)
    scroller = app.page.locator("#chat .scroll")
    scroller.evaluate("scroller => scroller.scrollTop = 150")
    x, y = scroller.evaluate(
        """scroller => [...scroller.querySelectorAll(".tok")].map(token => token.getClientRects()[0])
            .filter(box => box.width > 5 && box.bottom < scroller.getBoundingClientRect().bottom)
            .map(box => [box.right - 3, box.bottom - 5]).sort((a, b) => b[0] + 3 * b[1] - a[0] - 3 * a[1])[0]"""
    )
    app.page.touchscreen.tap(x, y)
    expect(app.dropdown).to_be_in_viewport(ratio=1)
    assert scroller.evaluate("scroller => [scroller.scrollTop, document.documentElement.scrollWidth]") == [150, 360]
    app.button("Inspect").tap()
    expect(app.inspector.locator("tbody tr").first).to_be_in_viewport()
